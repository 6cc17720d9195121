"""Where the table is, and what its columns are called.

The data are the longest block of rows with one shape. Their names are on a line above that has as
many cells, and words where the data have numbers. Whatever else a file holds is neither.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from math import inf

from marglik.errors import InputError
from marglik.tables.cells import EMPTY, FIGURES, VALUE, WORD, kind_of, listed

MAX_COLUMNS = 5_000
# Between the names and the data there may be this many lines of units, types, questions or markers.
_CAPTION_LINES = 10
# A second block is a table too, and no mere setting, if it has this many rows or 5% of the first's.
_RIVAL_ROWS = (3, 20)
# Rows of words alone outweigh a few settings, but never a column of measurements.
_MOST_FOR_WORDS = 25
_MARKER = re.compile(r"<<.*|\[\w\w\w[\w ]*\]|(\W)\1\1.*|.*[:=]")
_CAPTION = re.compile(
    r"[(\[{<].*[)\]}>]|\W*|[a-z]+/\w+|[kcmnµu]?[mgs]|[km]?(eV|Hz|V)|°\w|a\.u\.|"
    r"(?i:numeric|string|float\d*|int\d*|integer|double|real|char|text)"
)
_SPOILT_NUMBER = re.compile(r"[a-z.]+ \W*\d[\d\W]*")  # as in "about 3"
_SUMMARY = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|mean|average):?")
# In the letters of `_role`. A slip ends no block, so that it is reported and not lost.
_BLOCK = re.compile("F(?:[RL]*F(?:[RLW]*F)*)?R*")

# Line number -> trimmed cells, for the lines that are neither blank nor comments.
Rows = dict[int, list[str]]
# How well cells would serve as names, to be compared in order; empty if they do not fit.
Merit = tuple[int, ...]


@dataclass(frozen=True)
class Shape:
    """That of the rows which hold most values. Only a delimiter can show an empty cell."""

    width: int
    numeric: tuple[int, ...]  # the columns of numbers or dates
    spaced: bool

    def kinds(self, row: list[str]) -> list[str]:
        return [kind_of(row[at]) for at in self.numeric if at < len(row)]

    def has_numbers(self, row: list[str]) -> bool:
        return not {VALUE, FIGURES}.isdisjoint(self.kinds(row)) and not _is_marked(row)

    def fits(self, row: list[str]) -> bool:
        kinds = self.kinds(row)
        wide = len(row) == self.width or (len(row) > self.width > 1 and not self.spaced)
        filled = set(kinds) != {EMPTY} if kinds else sum(map(bool, row)) >= min(2, self.width)
        return wide and filled and WORD not in kinds


@dataclass(frozen=True)
class Layout:
    names: list[str]  # "" where a column has none
    header_line: int  # 0 if there is none
    span: range  # the lines of the data
    rows: Rows  # those it was found among
    shape: Shape
    is_triangle: bool


def find_shape(rows: Rows, *, spaced: bool) -> tuple[Shape, float]:
    """The shape that holds most, and how much: its values' length, and a little for each cell."""
    totals: dict[str, float] = {}
    for row in rows.values():
        kinds = "".join(map(kind_of, row)).replace(FIGURES, VALUE)
        kinds = kinds if spaced else re.sub(f"(?<!^{VALUE}){EMPTY}+$", "", kinds)  # "7," is split
        size = sum(len(cell) + 1 for cell in row if kind_of(cell) == VALUE) + (len(kinds) - 1) / 2
        size *= 0 if _is_marked(row) else 1 if kinds in totals else 0.5  # titles come singly
        most = inf if VALUE in kinds else _MOST_FOR_WORDS / (10 if spaced else 1)
        totals[kinds] = min(totals.get(kinds, 0) + size, most)
    kinds = max(totals, key=totals.__getitem__, default="")
    if len(kinds) > MAX_COLUMNS:
        raise InputError(f"It has {len(kinds):,} columns; the limit is {MAX_COLUMNS:,}.")
    numeric = tuple(at for at, kind in enumerate(kinds) if kind == VALUE)
    return Shape(len(kinds), numeric, spaced), totals.get(kinds, 0)


def find_layout(
    rows: Rows, shape: Shape, readings: Callable[[int], list[list[str]]], header: int | None
) -> Layout:
    """`readings` gives the ways to split a line into names. `rows` lie below any `header` line."""
    if header and not readings(header):
        raise InputError(f"--header names line {header}, which is blank or far below the top.")
    rough, block = _longest_block(rows, shape, header)
    data = [rows[line] for line in block if shape.fits(rows[line])]
    has_labels = _has_row_labels(data)

    def names_on(line: int) -> tuple[Merit, list[str]]:
        ways = [[""] * (has_labels and len(row) == shape.width - 1) + row for row in readings(line)]
        rated = [(_merit(row, shape, data), row) for row in ways]
        return max(rated, key=lambda pair: pair[0], default=((), []))

    # A text column shows no end to the names, so without numbers the block begins with them.
    start = block[0] + (header is None and not shape.numeric)
    is_triangle = len(data) == 1 and bool(rough) and len(rows[rough[-1]]) == len(data[0]) - 1
    if header is None:
        header = _find_header(rows, shape, lambda line: names_on(line)[0], start, rough)
        if not header:
            _refuse_numbered_names(block[0], data[0])
    if header:
        names = [_tidy(name) for name in names_on(header)[1]]
        above = [at for at in rows if header < at < block[0] and not _is_caption(rows[at], shape)]
    else:
        names = [""] * min(map(len, data))
        above = [at for at in rough if is_triangle or len(rows[at]) == len(data[0])]
    if not (lines := above + [line for line in block if line > header]):
        raise InputError(
            f"Line {header} has names, but no rows follow. If it is data, pass --header 0."
        )
    return Layout(names, header, range(lines[0], lines[-1] + 1), rows, shape, is_triangle)


def _is_marked(row: list[str]) -> bool:
    """Whether it is a marker such as <<DATA>>, or a key with its value."""
    return "=" in row[1:2] or (kind_of(row[0]) == WORD and _MARKER.fullmatch(row[0]) is not None)


def _role(row: list[str], shape: Shape, widest: int, follows_a_row: bool) -> str:
    """What a line could be to the table.

    F fits. R is rough, a row with gaps or a slip. L is loose, such as a label alone: a row if rows
    follow it. W has a word for each number: a slip among rows, but names above them. T is text.
    """
    if shape.fits(row):
        return "F"
    if _is_marked(row):
        return "T"
    if WORD not in shape.kinds(row):
        return "R" if sum(map(bool, row)) > 1 or (follows_a_row and shape.has_numbers(row)) else "L"
    is_whole = follows_a_row and len(row) >= shape.width
    if is_whole and _SPOILT_NUMBER.fullmatch(" ".join(row)):  # spaces may have split it
        return "R"
    if shape.has_numbers(row):
        return "R" if is_whole and len(row) <= widest and ": " not in row[0] else "L"
    return "W" if is_whole and len(row) <= widest else "T"


def _longest_block(rows: Rows, shape: Shape, header: int | None) -> tuple[list[int], list[int]]:
    """The rough lines just above the block, and its own. Below a `header`, the first is meant."""
    widest = max(map(len, filter(shape.fits, rows.values())), default=0)
    labels = Counter(row[0].lower() for row in rows.values())
    lines, roles = list(rows), ""
    for line, row in rows.items():
        role, label = _role(row, shape, widest, line - 1 in rows), next(filter(None, row)).lower()
        is_total = _SUMMARY.fullmatch(label) and labels[label] <= 1  # repeated, it is a category
        roles += "L" if is_total and role in "FR" and "F" in roles else role
    if not (blocks := {found.span(): found[0].count("F") for found in _BLOCK.finditer(roles)}):
        where = f"below line {header}" if header else "in it"
        raise InputError(f"There is no table {where}. See --header and --delimiter.")
    best = min(blocks) if header else max(reversed(blocks), key=blocks.__getitem__)
    enough = min(max(_RIVAL_ROWS[0], blocks.pop(best) / 20), _RIVAL_ROWS[1])
    for rival, size in blocks.items():
        if size >= enough and not (header and _merit(rows[lines[rival[0] - 1]], shape, [])):
            one, two = (f"{lines[top]} to {lines[end - 1]}" for top, end in sorted([best, rival]))
            raise InputError(
                f"Lines {one} and lines {two} could each be the table. Choose one by giving the "
                "line of its names to --header. If they are one table, put # before the text "
                "between them."
            )
    top, end = best
    return lines[len(roles[:top].rstrip("RL")) : top], lines[top:end]


def _find_header(
    rows: Rows, shape: Shape, merit_of: Callable[[int], Merit], start: int, rough: list[int]
) -> int:
    """The line that names the columns best, or 0."""
    best: Merit = ()
    found, n_captions, is_wide = 0, 0, shape.width > 2 and not shape.spaced
    for line in range(start - 1, 0, -1):
        if n_captions and shape.width == 2 and VALUE in map(kind_of, rows.get(line, ())):
            break  # at a key and its value
        merit = merit_of(line)
        merit = merit and (*merit, line in rows or (line > 2 and not is_wide))
        # Of lines as good, the names are the top one, unless that could be a key and its value.
        is_stacked = line == found - 1 and line in rows and is_wide
        if merit > best or (merit and merit == best and is_stacked):
            best, found = merit, line
        if line in rows and line < (rough or [start])[0]:
            n_captions += 1
            if n_captions > _CAPTION_LINES or shape.has_numbers(rows[line]):
                break
    return found


def _merit(row: list[str], shape: Shape, data: list[list[str]]) -> Merit:
    kinds, words = shape.kinds(row), [cell for cell in row if kind_of(cell) == WORD]
    if len(row) < shape.width or (shape.spaced and len(row) > shape.width) or _is_marked(row):
        return ()
    # Names may be numbers after the first, but a title padded with empty cells names nothing.
    named = [kind for kind in map(kind_of, row[: shape.width]) if kind != EMPTY]
    is_setting = "=" in row[0] and "=" not in row[-1]
    if is_setting or WORD not in (kinds or named) or (2 * len(named) <= shape.width and row[0]):
        return ()
    if VALUE in kinds[: 1 if not shape.spaced else None] and kinds.count(WORD) < kinds.count(VALUE):
        return ()
    return (
        len(row) in {shape.width, *map(len, data[:20])},
        not all(map(_CAPTION.fullmatch, row)),
        len(set(words[: shape.width])),
        -sum(
            cell.endswith("?") or ": " in cell or bool(_SPOILT_NUMBER.fullmatch(cell))
            for cell in words
        ),
    )


def _is_caption(row: list[str], shape: Shape) -> bool:
    """Whether a row below the names holds units or the like, and is not data with gaps or slips."""
    has_numbers = VALUE in map(kind_of, row) or any(map(_SPOILT_NUMBER.fullmatch, row))
    is_wordy = WORD in shape.kinds(row) or all(map(_CAPTION.fullmatch, row))
    return _is_marked(row) or (is_wordy and not has_numbers and not shape.has_numbers(row))


def _refuse_numbered_names(line: int, row: list[str]) -> None:
    """Years, or pandas' 0, 1, 2, make a header that looks like data."""
    values = [cell for cell in row if kind_of(cell) == VALUE]
    if len(values) >= (3 if len(values) == len(row) else 2) and all(
        a.isdecimal() and b == str(int(a) + 1) for a, b in pairwise(values)
    ):
        raise InputError(
            f"Line {line} ({listed(row, 4)}) could be column names or data. "
            f"Pass --header {line} if it holds names, or --header 0 if it holds data."
        )


def _has_row_labels(data: list[list[str]]) -> bool:
    """R and pandas print row labels with no name above them."""
    labels = [row[0] for row in data]
    is_count = labels[0] in ("0", "1") and all(map(str.isdecimal, labels))
    return len(set(labels)) == len(labels) > 1 and (is_count or {*map(kind_of, labels)} == {WORD})


def _tidy(name: str) -> str:
    printable = "".join(letter for letter in " ".join(name.split()) if letter.isprintable())
    return unicodedata.normalize("NFC", printable)
