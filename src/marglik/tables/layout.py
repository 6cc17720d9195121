"""Where the table is among titles, comments and units, and what its columns are called."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import pairwise, zip_longest

from marglik.errors import InputError
from marglik.tables.cells import counted, is_text, is_value, listed

SAMPLE_ROWS = 500
MAX_COLUMNS = 5_000
_UNIT = re.compile(r"[(\[].*[)\]]|-*")
_SPOILT_NUMBER = re.compile(r"(.*\s)?\W*\d[\d\W]*")  # as in "<0.1" or "about 3"

# Line number -> trimmed cells, for the first rows that are not blank.
Rows = dict[int, list[str]]


@dataclass(frozen=True)
class Layout:
    names: list[str]  # "" where a column has none
    header_line: int | None
    first_line: int
    notes: list[str]


def find_layout(rows: Rows, comments: Rows, header: int | None, *, spaced: bool) -> Layout:
    """Find the names and the first row of data. `header` is the user's word: a line, or 0.

    `spaced` says that cells are separated by white space, which cannot show an empty first name.
    """
    if not rows:
        raise InputError("There is no table in it.")
    if (widest := max(map(len, rows.values()))) > MAX_COLUMNS:
        raise InputError(f"It has {widest:,} columns; the limit is {MAX_COLUMNS:,}.")
    value_columns = _value_columns(rows)
    first_clean = _first_clean_row(rows, value_columns)
    if header is None:
        header = _find_header(rows, comments, first_clean)
    elif header and header not in rows and header not in comments:
        raise InputError(f"--header names line {header}, which is blank or far below the top.")

    body = [line for line in rows if line > header]
    if not body:
        raise InputError(f"It has column names on line {header}, but no rows of data.")
    first_line = next(
        line
        for line in body
        if line >= (first_clean or 0) or (header and not _is_caption(rows[line], value_columns))
    )
    notes = []
    if skipped := [line for line in rows if line < first_line and line != header]:
        notes.append(
            f"Skipped {counted(len(skipped), 'line')} above the data, "
            f"from line {skipped[0]}: {listed(filter(None, rows[skipped[0]]), 4)}."
        )
    if header and (skipped or header in comments):
        notes.append(f"Took the column names from line {header}; --header names another line.")
    data = [rows[line] for line in body if line >= first_line]
    width = sorted(map(len, data))[len(data) // 2]
    if not header:
        notes.append("There is no header, so the columns are called column1, column2, and so on.")
        return Layout([""] * width, None, first_line, notes)

    names = [_tidy(name) for name in (rows | comments)[header]]
    if spaced and len(names) == width - 1 and data[0][-1] and _has_row_labels(data):
        names.insert(0, "")
    return Layout(names, header, first_line, notes)


def _value_columns(rows: Rows) -> list[int]:
    """The columns that mostly hold numbers or dates."""
    lower_half = list(rows.values())[len(rows) // 2 :][:20]
    return [
        position
        for position, cells in enumerate(zip_longest(*lower_half, fillvalue=""))
        if sum(map(is_value, cells)) >= max(1, sum(map(is_text, cells)))
    ]


def _first_clean_row(rows: Rows, value_columns: list[int]) -> int | None:
    """The first line with values, and no text, in those columns."""
    for line, row in rows.items():
        cells = [row[position] for position in value_columns if position < len(row)]
        n_values = sum(map(is_value, cells))
        # A line such as "Year,2024" above a wider table is a caption, not a row with gaps.
        sparse = 2 * n_values <= len(value_columns) and not _follows_names(rows, line)
        if n_values and not sparse and not any(map(is_text, cells)):
            return line
    return None


def _follows_names(rows: Rows, line: int) -> bool:
    width = max(map(len, rows.values()))
    return any(_name_count(row) >= max(2, width - 1) for at, row in rows.items() if at < line)


def _name_count(row: list[str]) -> int:
    return sum(map(is_text, row))


def _is_caption(row: list[str], value_columns: list[int]) -> bool:
    """Whether a row below the names holds units or the like, and is not data with gaps or slips."""
    has_words = any(is_text(row[at]) for at in value_columns if at < len(row))
    has_numbers = any(is_value(cell) or _SPOILT_NUMBER.fullmatch(cell) for cell in row)
    return not has_numbers and (has_words or all(map(_UNIT.fullmatch, row)))


def _find_header(rows: Rows, comments: Rows, first_clean: int | None) -> int:
    """The line above the data that names most columns, or 0."""
    if first_clean is None:
        return max(rows, key=lambda line: _name_count(rows[line]))
    width = len(rows[first_clean])

    def merit(line: int) -> tuple[bool, bool, int, bool, int]:
        row = rows[line]
        is_units = all(map(_UNIT.fullmatch, row))
        is_spoilt = any(map(_SPOILT_NUMBER.fullmatch, row))
        fits = abs(len(row) - width) <= 1
        return fits, not is_units, min(_name_count(row), width), not is_spoilt, line

    above = [line for line in rows if line < first_clean and _name_count(rows[line])]
    if above:
        return max(above, key=merit)
    # numpy.savetxt and many instruments write the names as a comment.
    for line in sorted(comments, reverse=True):
        row = comments[line]
        if line < first_clean and len(row) == width and _name_count(row) >= max(1, width - 1):
            return line
    _refuse_numbered_names(first_clean, rows[first_clean])
    return 0


def _refuse_numbered_names(line: int, row: list[str]) -> None:
    """Years, or pandas' 0, 1, 2, make a header that looks like data."""
    values = [cell for cell in row if is_value(cell)]
    enough = 3 if len(values) == len(row) else 2
    if len(values) >= enough and _count_upwards(values):
        raise InputError(
            f"Line {line} ({listed(row, 4)}) could be column names or data. "
            f"Pass --header {line} if it holds names, or --header 0 if it holds data."
        )


def _count_upwards(cells: list[str]) -> bool:
    return all(map(str.isdecimal, cells)) and all(int(b) == int(a) + 1 for a, b in pairwise(cells))


def _has_row_labels(data: list[list[str]]) -> bool:
    """R and pandas print row labels with no name above them."""
    labels = [row[0] for row in data]
    return len(set(labels)) == len(labels) and (
        all(map(is_text, labels)) or all(map(str.isdecimal, labels))
    )


def _tidy(name: str) -> str:
    printable = "".join(letter for letter in " ".join(name.split()) if letter.isprintable())
    return unicodedata.normalize("NFC", printable)
