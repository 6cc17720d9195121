"""Where the table is, and what its columns are called.

The data are the longest block of rows with one shape. Their names are on a line above that has as
many cells, and words where the data have numbers. Whatever else a file holds is neither.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, takewhile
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

# Line number -> trimmed cells, for the lines that are neither blank nor comments.
Rows = dict[int, list[str]]


@dataclass(frozen=True)
class Shape:
    """That of the rows which hold most values. Only a delimiter can show an empty cell."""

    width: int
    numeric: tuple[int, ...]  # the columns of numbers or dates
    spaced: bool

    def kinds(self, row: list[str]) -> list[str]:
        return [kind_of(row[at]) for at in self.numeric if at < len(row)]

    def has_numbers(self, row: list[str]) -> bool:
        if not self.numeric:
            return self.fits(row)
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
    first_line: int
    last_line: int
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
    """`readings` gives the ways to split a line into names. `header` is a line, or 0."""
    if header and not readings(header):
        raise InputError(f"--header names line {header}, which is blank or far below the top.")
    lines = [line for line in rows if line > (header or 0)]
    block = _longest_block(rows, lines, shape, take_first=bool(header))
    if not block:
        where = f"below line {header}" if header else "in it"
        raise InputError(f"There is no table {where}. See --header and --delimiter.")
    # A text column shows no end to the names, so without numbers the block begins with them.
    start = block[0] + (header is None and not shape.numeric)
    above = [line for line in reversed(lines) if line < start]
    rough = list(takewhile(lambda line: _could_be_data(rows[line], shape), above))
    widths = [len(rows[line]) for line in [block[0], *rough]]
    is_triangle = len(block) == 1 < len(widths) and widths[1] == widths[0] - 1
    data = [rows[line] for line in block]
    if header is None:
        header = _find_header(rows, shape, readings, data, start, rough if shape.numeric else [])
        if not header:
            _refuse_numbered_names(block[0], data[0])
    if header:
        names = max(readings(header), key=lambda row: _merit(row, shape, data) or ())
        names = [""] * (len(names) < shape.width and _has_row_labels(data)) + names
        body = [line for line in lines if line > header]
        first = next((at for at in body if at >= start or not _is_caption(rows[at], shape)), 0)
    else:
        names = [""] * max(shape.width, min(map(len, data)))
        first = min([block[0], *(at for at in rough if is_triangle or len(rows[at]) == widths[0])])
    if not 0 < first <= (last := _last_line(rows, shape, block)):
        raise InputError(
            f"Line {header} has names, but no rows follow. If it is data, pass --header 0."
        )
    return Layout([_tidy(name) for name in names], header, first, last, shape, is_triangle)


def _is_marked(row: list[str]) -> bool:
    """Whether it is a marker such as <<DATA>>, or a key with its value."""
    return "=" in row[1:2] or (kind_of(row[0]) == WORD and _MARKER.fullmatch(row[0]) is not None)


def _could_be_data(row: list[str], shape: Shape) -> bool:
    return shape.has_numbers(row) or not (WORD in shape.kinds(row) or _is_marked(row))


def _longest_block(rows: Rows, lines: list[int], shape: Shape, take_first: bool) -> list[int]:
    """The lines that fit. A slip among them ends no block, so that it is reported and not lost."""
    blocks: list[list[int]] = [[]]
    for before, line in pairwise([0, *lines]):
        row = rows[line]
        if shape.fits(row):
            blocks[-1].append(line)
        elif not _could_be_data(row, shape):
            is_slip = len(row) >= shape.width and line == before + 1 and len(blocks[-1]) > 1
            if _is_marked(row) or not is_slip or len(row) > len(rows[blocks[-1][0]]):
                blocks.append([])
    blocks = [block for block in blocks if block] or [[]]
    best = blocks[0] if take_first else max(reversed(blocks), key=len)
    enough = min(max(_RIVAL_ROWS[0], len(best) / 20), _RIVAL_ROWS[1])
    for block in blocks:
        is_titled = take_first and block[:1] != best[:1] and _is_titled(rows, block[0], shape)
        if block is not best and len(block) >= enough and not is_titled:
            one, two = sorted([best, block])
            raise InputError(
                f"Lines {one[0]} to {one[-1]} and lines {two[0]} to {two[-1]} could each be the "
                "table. Choose one by giving the line of its names to --header. If they are one "
                "table, put # before the text between them."
            )
    return best


def _is_titled(rows: Rows, line: int, shape: Shape) -> bool:
    return _merit(rows[max(at for at in rows if at < line)], shape, []) is not None


def _find_header(
    rows: Rows,
    shape: Shape,
    readings: Callable[[int], list[list[str]]],
    data: list[list[str]],
    start: int,
    rough: list[int],
) -> int:
    """The line that names the columns best, or 0."""
    best: tuple[int, ...] = ()
    found, n_captions, is_wide = 0, 0, shape.width > 2 and not shape.spaced
    for line in range(start - 1, 0, -1):
        if n_captions and shape.width == 2 and VALUE in map(kind_of, rows.get(line, ())):
            break  # at a key and its value
        merit = max((_merit(row, shape, data) or () for row in readings(line)), default=())
        merit = merit and (*merit, line in rows or (line > 2 and not is_wide))
        # Of lines as good, the names are the top one, unless that could be a key and its value.
        is_stacked = line == found - 1 and line in rows and is_wide
        if merit > best or (merit and merit == best and is_stacked):
            best, found = merit, line
        if line in rows and line not in rough:
            n_captions += 1
            if n_captions > _CAPTION_LINES or (shape.numeric and shape.has_numbers(rows[line])):
                break
    return found


def _merit(row: list[str], shape: Shape, data: list[list[str]]) -> tuple[int, ...] | None:
    """How well the cells would serve as names; None if they do not fit."""
    if len(row) == shape.width - 1 and len(data) > 1 and _has_row_labels(data):
        row = ["", *row]
    kinds, words = shape.kinds(row), [cell for cell in row if kind_of(cell) == WORD]
    if len(row) < shape.width or (shape.spaced and len(row) > shape.width) or _is_marked(row):
        return None
    # Names may be numbers after the first, but a title padded with empty cells names nothing.
    named = [kind for kind in map(kind_of, row[: shape.width]) if kind != EMPTY]
    is_setting = "=" in row[0] and "=" not in row[-1]
    if is_setting or WORD not in (kinds or named) or (2 * len(named) <= shape.width and row[0]):
        return None
    if VALUE in kinds[: 1 if not shape.spaced else None] and kinds.count(WORD) < kinds.count(VALUE):
        return None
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


def _last_line(rows: Rows, shape: Shape, block: list[int]) -> int:
    """Rows with gaps or slips run on below the block, until a total, a remark or a blank line."""
    labels = Counter(row[0].lower() for row in rows.values())

    def is_summary(line: int) -> bool:  # a label that also occurs higher up is a category
        label = next(filter(None, rows[line]))
        return bool(_SUMMARY.fullmatch(label)) and labels[label.lower()] <= 1

    last = next((line for line in reversed(block) if not is_summary(line)), block[0])
    for line in (line for line in rows if line > last):
        row = rows[line]
        is_whole = len(row) >= shape.width and line == last + 1 and ": " not in row[0]
        if WORD not in shape.kinds(row):
            is_data = (shape.has_numbers(row) and line == last + 1) or sum(map(bool, row)) > 1
        else:
            is_data = is_whole and shape.has_numbers(row) and len(row) <= len(rows[last])
        if is_summary(line) or not (is_data or _SPOILT_NUMBER.fullmatch(" ".join(row))):
            break
        last = line
    return last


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
    return len(set(labels)) == len(labels) and (is_count or set(map(kind_of, labels)) == {WORD})


def _tidy(name: str) -> str:
    printable = "".join(letter for letter in " ".join(name.split()) if letter.isprintable())
    return unicodedata.normalize("NFC", printable)
