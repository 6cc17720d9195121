"""Text tables: CSV, TSV and columns separated by white space."""

import csv
import io
import re
from collections import Counter
from itertools import accumulate

import charset_normalizer
import pandas as pd

from marglik.errors import InputError
from marglik.tables.cells import (
    DATE,
    MISSING,
    SPREADSHEET_ERRORS,
    counted,
    decimal_mark,
    is_text,
    listed,
)
from marglik.tables.layout import SAMPLE_ROWS, Layout, Rows, find_layout

# In order of trust: nearly any bytes are valid Windows-1252.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Commas and spaces come last because they also occur inside numbers and names.
DELIMITERS = [";", "\t", "|", ",", " "]
_ONE_COLUMN = "\x1f"
_SAMPLE_CHARACTERS = 2_000_000
_SNIFFED_LINES = 60
_QUOTED_CELL = re.compile(r'(?<![^,;|\t\n ])"(?:[^"]|""){0,1000}"')
_ERRORS = "|".join(re.escape(error) for error in SPREADSHEET_ERRORS)
_COMMENT = re.compile(rf"^(?: *(?!{_ERRORS})#|```|sep=.$).*", re.MULTILINE)


def read_delimited(
    raw: bytes, decimal: str | None, delimiter: str | None, header: int | None
) -> tuple[pd.DataFrame, Layout, str | None]:
    """The rows of data indexed by line, their layout, and their decimal mark."""
    text = _decode(raw)
    lines = _first_lines(text)
    plain = {at: line for at, line in lines.items() if line.strip() and not _COMMENT.match(line)}
    separator = delimiter or _sniff_delimiter(list(plain.values()), decimal)
    remarks = {at: line.lstrip("# ") for at, line in lines.items() if line.lstrip().startswith("#")}
    rows = _split(plain, separator)
    comments = _split({at: remarks[at] for at in remarks if at not in plain}, separator)
    layout = find_layout(rows, comments, header, spaced=separator.isspace())
    body = {line: row for line, row in rows.items() if line >= layout.first_line}
    if separator == "," and not delimiter and decimal != ".":
        _refuse_split_decimals(body, layout)
    decimal = decimal or decimal_mark(
        ((line, cell) for line, row in body.items() for cell in row),
        points_may_group=separator == ";",
    )

    text = text.split("\n", layout.first_line - 1)[-1]
    if "#" in text or "`" in text:
        text, n_comments = _COMMENT.subn("", text)
        if n_comments:
            layout.notes.append(f"Skipped {counted(n_comments, 'comment line')} among the rows.")
    width = max(len(layout.names), *map(len, body.values()))
    frame = _parse(text, separator, decimal, width, layout.first_line)
    if separator == " ":
        _refuse_short_rows(frame, text, layout)
    return frame, layout, decimal


def _decode(raw: bytes) -> str:
    # The threshold is lifted because rows of digits and punctuation look like noise to it.
    matches = charset_normalizer.from_bytes(
        raw, cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False
    )
    match = min(matches, key=lambda each: ENCODINGS.index(each.encoding), default=None)
    if match is None or "\0" in (text := str(match)):
        raise InputError(
            "It is not text in UTF-8, Windows-1252 or UTF-16 with a byte-order mark, or it holds "
            "NUL characters. Save it as CSV, .xlsx or .parquet."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _first_lines(text: str) -> dict[int, str]:
    """By number. A row with line breaks inside quotes, as in a wrapped heading, is one line."""
    sample = _QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", "\r"), text[:_SAMPLE_CHARACTERS])
    lines = sample.split("\n")
    if len(text) > _SAMPLE_CHARACTERS:
        if len(lines) < 3:
            raise InputError("Its lines are too long for a table with one observation a row.")
        lines.pop()
    start = next((at for at, line in enumerate(lines) if line and not _COMMENT.match(line)), 0)
    lines = lines[: start + SAMPLE_ROWS]
    numbers = accumulate((1 + line.count("\r") for line in lines), initial=1)
    return {at: line.replace("\r", " ") for at, line in zip(numbers, lines, strict=False)}


def _sniff_delimiter(lines: list[str], decimal: str | None) -> str:
    """Let each line vote, since a title or a footnote defeats the sniffer on a whole sample."""
    sniffer = csv.Sniffer()
    sniffer.preferred = DELIMITERS
    votes: Counter[str] = Counter()
    for line in reversed(lines[-_SNIFFED_LINES:]):
        bare = re.sub(r'"[^"]*"|["\']', "q", DATE.sub("0", line[:1000])).partition(" #")[0]
        if decimal == ",":
            bare = re.sub(r"(?<=\d),(?=\d)", ".", bare)
        try:
            found = sniffer.sniff(bare.strip(" "), "".join(DELIMITERS)).delimiter
        except csv.Error:
            found = _ONE_COLUMN
        votes[found] += 2 if re.search(r"\d", line) else 1
    return max(votes, key=votes.__getitem__, default=_ONE_COLUMN)


def _split(lines: dict[int, str], separator: str) -> Rows:
    rows = {}
    for at, line in lines.items():
        if separator == " ":
            line = line.replace("\t", " ").partition(" #")[0].strip()
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        except csv.Error as error:
            raise InputError(f"Line {at} is not a row of a table: {error}.") from error
        if any(cells := [cell.strip() for cell in cells]):
            rows[at] = cells
    return rows


def _refuse_split_decimals(body: Rows, layout: Layout) -> None:
    """Without a name for each half, the comma in 9,172 could be a decimal mark."""
    line, row = next(iter(body.items()))
    if (layout.header_line is None or len(layout.names) < len(row)) and all(
        re.fullmatch(r"-?\d+(,\d+)?(\s+-?\d+(,\d+)?)*", ",".join(cells)) for cells in body.values()
    ):
        raise InputError(
            f"The comma in {','.join(row)!r} on line {line} could be a decimal mark or could "
            "separate columns. Pass --decimal , or --delimiter ,"
        )


def _parse(text: str, separator: str, decimal: str | None, width: int, start: int) -> pd.DataFrame:
    spaced = separator == " "
    if spaced and "#" in text:
        text = re.sub(rf"[ \t](?!{_ERRORS})#.*", "", text)
    try:
        frame = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=r"\s+" if spaced else separator,
            decimal=decimal or ".",
            header=None,
            names=range(width),
            na_values=MISSING,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        if found := re.search(r"in line (\d+), saw (\d+)", str(error)):
            line = start + int(found[1]) - 1
            raise InputError(f"Line {line} has {found[2]} cells, not {width}.") from error
        raise InputError(f"A quote may have been left open: {str(error).strip()}.") from error
    return frame.set_axis(pd.RangeIndex(start, start + len(frame), name="line"))


def _refuse_short_rows(frame: pd.DataFrame, text: str, layout: Layout) -> None:
    """White space cannot show which cell is empty, so a short row may have shifted values."""
    width = len(layout.names)
    suspects = frame.index[frame[width - 1].isna() & frame.notna().any(axis=1)]
    lines = text.split("\n") if len(suspects) else []
    for at, row in _split({at: lines[at - layout.first_line] for at in suspects}, " ").items():
        if len(row) < width and not all(map(is_text, row)):
            named = f" ({listed(layout.names, 8)})" if layout.header_line else ""
            raise InputError(
                f"Line {at} has {counted(len(row), 'value')} for {width} columns{named}. Write NA "
                "for a missing value, and put quotes around a name that has spaces in it."
            )
