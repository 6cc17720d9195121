"""Text tables: CSV, TSV and columns separated by white space."""

import csv
import io
import re
from collections.abc import Iterable

import pandas as pd
from bs4 import UnicodeDammit

from marglik.errors import InputError
from marglik.tables.cells import MISSING, SPREADSHEET_ERRORS, VALUE, WORD, decimal_mark, kind_of
from marglik.tables.layout import Layout, Rows, Shape, find_layout, find_shape

_ONE_COLUMN = "\x1f"
# Commas and spaces come last because they also occur inside numbers and names.
DELIMITERS = [";", "\t", "|", ",", " ", _ONE_COLUMN]
# The layout is sought in about this much of each end of a long file.
_SAMPLE_CHARACTERS, _SAMPLE_LINES = 50_000, (30, 300)
_NO_ERROR = f"(?!{'|'.join(map(re.escape, SPREADSHEET_ERRORS))})"
_COMMENT = re.compile(rf" *{_NO_ERROR}#|```|sep=.$")
_REMARK = re.compile(rf"[ \t]{_NO_ERROR}#.*")
_NUMBERED_ROW = re.compile(r"#[\w-]+[,;|\t ].*\d")  # as in "#17,3.5"
_PREFIX = re.compile(r"^\s*(?:[#%!*]+|//)?\s*(?:[\w ]+[:=]\s+)?")
_NAMES_FOLLOW = re.compile(r"(?i)^(data|col(umn)?s?|fields|names|variables|labels) ?[:=]\s*")
_GAPS = (r"\s+(?![(\[])", r"\s\s+|\t|,\s*")
_RARER = re.compile(r"[,;|\t]")
_OPEN_QUOTE = re.compile(r'(?:^|[,;|\t ])"(?:[^"]|"")*$')
# Before 3.1, pandas by default drops every digit after the seventeenth, zeros included.
_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_PRECISION = {} if _IS_EXACT else {"float_precision": "round_trip"}


def read_delimited(
    raw: bytes, decimal: str | None, delimiter: str | None, header: int | None
) -> tuple[pd.DataFrame, Layout, str | None]:
    """The data indexed by line, their layout, and the decimal mark."""
    lines = _decode(raw)
    wrapped = _join_wrapped_cells(lines) if b'"' in raw else {}
    reach = sorted([*_SAMPLE_LINES, _SAMPLE_CHARACTERS * len(lines) // (len(raw) + 1)])[1]
    while True:
        tail = range(max(reach, len(lines) - reach), len(lines))
        sample = {at: lines[at] for at in [*range(min(reach, len(lines))), *tail]}
        try:
            separator, layout = _survey(sample, decimal, delimiter, header)
            if len(sample) == len(lines) or layout.span[0] < reach <= tail[0] < layout.span[-1]:
                break
        except InputError:
            if len(sample) == len(lines) or reach > _SAMPLE_CHARACTERS:
                raise
        reach *= 8
    span = layout.span
    body = {line: row for line, row in layout.rows.items() if line in span}
    width = max(len(layout.names), *map(len, body.values()))
    for at, parts in wrapped.items():
        bare = (_split(part.replace('"', ""), separator) for part in parts)
        if at in span and sum(len(row) == width and layout.shape.fits(row) for row in bare) > 1:
            raise InputError(
                f"A quote opens on line {at} and closes on line {at + len(parts) - 1}, which makes "
                "one cell of the rows between. Remove the quotes, or double them."
            )
    if separator == "," and not delimiter and decimal != ".":
        _refuse_split_decimals(body, layout)
    decimal = decimal or decimal_mark(body, points_may_group=separator == ";")
    if len(layout.names) == 1 and separator == " ":
        separator, width = _ONE_COLUMN, 1
    comments = _blank_comments(lines, layout, separator) if b"#" in raw else []
    data = "\n".join([*lines[span.start : span.stop], ""]).encode(errors="replace")
    del lines  # they are larger than the file
    frame = _parse(data, layout, separator, decimal, width)
    joined = [at + n for at, parts in wrapped.items() for n in range(1, len(parts))]
    frame = frame.drop(comments + joined, errors="ignore") if comments or joined else frame
    frame.attrs["comments"] = comments
    return frame, layout, decimal


def _decode(raw: bytes) -> list[str]:
    """The lines, numbered from 1."""
    text = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    text = text.replace("\0", "")  # the padding of fixed-width fields
    if re.search(r"[\x01-\x08]|\x1a\n.", text[:1000]):
        raise InputError("It is not text. Save it as CSV, .xlsx or .parquet.")
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    return ["", *text.rstrip("\x1a").split("\n")]


def _join_wrapped_cells(lines: list[str]) -> dict[int, list[str]]:
    """Put each row with line breaks inside quotes on its first line. Returns the rows as were."""
    wrapped = {}
    odd = iter([at for at, line in enumerate(lines) if line.count('"') % 2])
    for at in odd:
        if _OPEN_QUOTE.search(lines[at]) and lines[at][0] != "#" and (end := next(odd, 0)):
            wrapped[at] = lines[at : end + 1]
            lines[at : end + 1] = [" ".join(wrapped[at])] + [""] * (end - at)
    return wrapped


def _survey(
    lines: dict[int, str], decimal: str | None, delimiter: str | None, header: int | None
) -> tuple[str, Layout]:
    """The delimiter is the one that leaves most values in rows of one shape."""
    plain = {at: s for at, s in lines.items() if not _COMMENT.match(s) or _NUMBERED_ROW.match(s)}
    text = "".join(plain.values())
    if decimal == ",":
        text = re.sub(r"(?<=\d),(?=\d)", "", text)
    trials: list[tuple[float, str, Rows, Shape]] = []
    for separator in [delimiter] if delimiter else DELIMITERS:
        if delimiter or separator in text + _ONE_COLUMN or (separator == " " and "\t" in text):
            cells = ((at, _split(line, separator)) for at, line in plain.items())
            rows = {at: row for at, row in cells if any(row) and at > (header or 0)}
            shape, total = find_shape(rows, spaced=separator in (" ", _ONE_COLUMN))
            fitting = [at for at, row in rows.items() if shape.fits(row)][-20:]
            # A rarer delimiter left inside the cells suggests that they were split too little.
            if separator in (" ", _ONE_COLUMN) and _RARER.search(
                "".join(plain[at] for at in fitting)
            ):
                words = ("".join(c for c in rows[at] if kind_of(c) == WORD) for at in fitting)
                total *= 0.1 if all(map(_RARER.search, words)) else 0.6
            total *= 0.8 if separator == _ONE_COLUMN else 1  # a few dates above make no table
            if shape.width > 1 or delimiter or separator in (" ", _ONE_COLUMN):
                trials.append((total, separator, rows, shape))
    _, separator, rows, shape = max(trials, key=lambda trial: trial[0])

    def readings(at: int) -> list[list[str]]:
        line = lines.get(at, "")
        texts = [_NAMES_FOLLOW.sub("", line.lstrip("# ")), _PREFIX.sub("", line)]
        splits = [_split(each, separator) for each in texts]
        if separator == "\t" and at not in rows:
            splits.append(re.split(r"\t+#?", texts[0]))
        if separator == " ":  # names may hold single spaces, or be followed by a unit
            splits += [re.split(gap, each.strip()) for gap in _GAPS for each in texts]
            splits = [[name.rstrip(",") for name in row] for row in splits]
        return [row for row in splits if any(row)]

    return separator, find_layout(rows, shape, readings, header)


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = _REMARK.sub("", line).replace("\t", " ").strip()
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise InputError(f"It has a line that is not a row of a table: {error}.") from error
    return [cell.strip() for cell in cells]


def _refuse_split_decimals(body: Rows, layout: Layout) -> None:
    """Without a name for each half, the comma in 9,172 could be a decimal mark."""
    line, row = next(iter(body.items()))
    if (not layout.header_line or len(layout.names) < len(row)) and all(
        re.fullmatch(r"-?\d+(,\d+)?(\s+-?\d+(,\d+)?)*", ",".join(cells)) for cells in body.values()
    ):
        raise InputError(
            f"The comma in {','.join(row)!r} on line {line} could be a decimal mark or could "
            "separate columns. Pass --decimal , or --delimiter ,"
        )


def _blank_comments(lines: list[str], layout: Layout, separator: str) -> list[int]:
    """A row may start with # too, if its first column holds labels and not measurements."""
    is_id = re.search(r"(?i)id$|^(no|nr|num|number)\b", layout.names[0])
    firsts = (row[0] for at, row in layout.rows.items() if at in layout.span and "#" not in row[0])
    has_labels = is_id or kind_of(next(firsts, "")) != VALUE
    comments = []
    for at in [at for at in layout.span if "#" in lines[at]]:
        row = _split(lines[at], separator)
        if _COMMENT.match(lines[at]) and not (
            has_labels and _NUMBERED_ROW.match(lines[at]) and layout.shape.fits(["0", *row[1:]])
        ):
            lines[at] = ""
            comments.append(at)
        elif separator in (" ", _ONE_COLUMN):
            lines[at] = _REMARK.sub("", lines[at])
    return comments


def _parse(
    data: bytes, layout: Layout, separator: str, decimal: str | None, width: int
) -> pd.DataFrame:
    """One row a line, and one column a name. `width` also counts empty cells beyond the names."""
    span, n_names = layout.span, len(layout.names)
    try:
        frame = pd.read_csv(
            io.BytesIO(data),
            sep=r"\s+" if separator == " " else separator,
            decimal=decimal or ".",
            header=None,
            names=range(width),
            na_values=MISSING,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            **_PRECISION,
        ).set_axis(pd.Index(span, name="line"))
    except ValueError as error:  # a line is too long, or a quote made one row of several
        _refuse_ragged_rows(data, span, layout, separator, width)
        at = span[next((n for n, row in enumerate(data.split(b"\n")) if row.count(b'"') % 2), 0)]
        raise InputError(f"A quote is left open on line {at}. Close it, or remove it.") from error
    is_ragged = frame.iloc[:, n_names:].notna().any(axis=1)
    if separator == " ":
        is_ragged |= frame[n_names - 1].isna() & frame.notna().any(axis=1)
    if is_ragged.any():
        _refuse_ragged_rows(data, frame.index[is_ragged], layout, separator, width)
    return frame.iloc[:, :n_names]


def _refuse_ragged_rows(
    data: bytes, suspects: Iterable[int], layout: Layout, separator: str, width: int
) -> None:
    """White space cannot show which cell is empty, so there a short row may have shifted values."""
    lines, n_names = data.split(b"\n"), len(layout.names)
    fewest = n_names if separator == " " and not layout.is_triangle else 0
    for at in suspects:
        row = _split(lines[at - layout.span.start].decode(), separator)
        if len(row) > width or any(cell not in MISSING for cell in row[n_names:]):
            fault = f"cells, not {n_names}. A cell that holds the delimiter needs quotes"
        elif len(row) < fewest and any(kind_of(cell) != WORD for cell in row):
            fault = f"values for {n_names} columns. Write NA for a missing one"
        else:
            continue
        raise InputError(
            f"Line {at} has {len(row)} {fault}. "
            "If the table was misread, pass --delimiter or --header."
        )
