"""Text tables: CSV, TSV and columns separated by white space."""

import csv
import io
import re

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
) -> tuple[pd.DataFrame, Rows, Layout, str | None]:
    """The data indexed by line, the rows at each end, their layout, and the decimal mark."""
    text = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    text = text.replace("\0", "")  # the padding of fixed-width fields
    if re.search(r"[\x01-\x08]|\x1a\n.", text[:1000]):
        raise InputError("It is not text. Save it as CSV, .xlsx or .parquet.")
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    lines = ["", *text.rstrip("\x1a").split("\n")]  # numbered from 1
    wrapped = _join_wrapped_cells(lines) if '"' in text else {}
    reach = sorted([*_SAMPLE_LINES, _SAMPLE_CHARACTERS * len(lines) // (len(text) + 1)])[1]
    has_comments = "#" in text
    del text  # it is as large as the file
    while True:
        tail = range(max(reach, len(lines) - reach), len(lines))
        sample = {at: lines[at] for at in [*range(min(reach, len(lines))), *tail]}
        try:
            separator, rows, layout = _survey(sample, decimal, delimiter, header)
            if 2 * reach >= len(lines) or layout.first_line < reach <= tail[0] < layout.last_line:
                break
        except InputError:
            if 2 * reach >= len(lines) or reach > _SAMPLE_CHARACTERS:
                raise
        reach *= 8
    span = range(layout.first_line, layout.last_line + 1)
    body = {line: row for line, row in rows.items() if line in span}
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
    decimal = decimal or decimal_mark(
        ((line, cell) for line, row in body.items() for cell in row),
        points_may_group=separator == ";",
    )
    if len(layout.names) == 1 and separator == " ":
        separator, width = _ONE_COLUMN, 1
    comments = _blank_comments(lines, span, layout, separator) if has_comments else []
    data = "\n".join([*lines[span.start : span.stop], ""]).encode(errors="replace")
    del lines
    frame = _parse(data, span, separator, decimal, width)
    if separator == " " and not layout.is_triangle:
        _refuse_short_rows(frame, data, len(layout.names))
    joined = [at + 1 + n for at, parts in wrapped.items() for n in range(len(parts) - 1)]
    frame = frame.drop(comments + joined, errors="ignore") if comments or joined else frame
    frame.attrs["comments"] = comments
    return frame, rows, layout, decimal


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
) -> tuple[str, Rows, Layout]:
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

    return separator, rows, find_layout(rows, shape, readings, header)


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").partition(" #")[0].strip()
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


def _blank_comments(lines: list[str], span: range, layout: Layout, separator: str) -> list[int]:
    """A row may start with # too, if its first column holds labels and not measurements."""
    is_id = re.search(r"(?i)id$|^(no|nr|num|number)\b", layout.names[0])
    marked = [at for at in span if "#" in lines[at]]
    first = next((lines[at] for at in span if lines[at].strip() and "#" not in lines[at]), "x")
    has_labels = is_id or kind_of(_split(first, separator)[0]) != VALUE
    comments = []
    for at in marked:
        row = _split(lines[at], separator)
        if _COMMENT.match(lines[at]) and not (
            has_labels and _NUMBERED_ROW.match(lines[at]) and layout.shape.fits(["0", *row[1:]])
        ):
            lines[at] = ""
            comments.append(at)
        elif separator in (" ", _ONE_COLUMN):
            lines[at] = re.sub(rf"[ \t]{_NO_ERROR}#.*", "", lines[at])
    return comments


def _parse(
    data: bytes, span: range, separator: str, decimal: str | None, width: int
) -> pd.DataFrame:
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
        )
    except pd.errors.ParserError as error:
        if found := re.search(r"in line (\d+), saw (\d+)", str(error)):
            raise InputError(
                f"Line {span[int(found[1]) - 1]} has {found[2]} cells, not {width}. A cell that "
                "holds the delimiter needs quotes. If the table was misread, pass --delimiter."
            ) from error
        frame = pd.DataFrame()
    if len(frame) != len(span):
        at = span[next((n for n, row in enumerate(data.split(b"\n")) if row.count(b'"') % 2), 0)]
        raise InputError(f"A quote is left open on line {at}. Close it, or remove it.")
    return frame.set_axis(pd.RangeIndex(span.start, span.stop, name="line"))


def _refuse_short_rows(frame: pd.DataFrame, data: bytes, width: int) -> None:
    """White space cannot show which cell is empty, so a short row may have shifted values."""
    suspects = frame.index[frame[width - 1].isna() & frame.notna().any(axis=1)]
    lines = data.split(b"\n") if len(suspects) else []
    for at in suspects:
        row = _split(lines[at - frame.index[0]].decode(), " ")
        if len(row) < width and set(map(kind_of, row)) != {WORD}:
            raise InputError(
                f"Line {at} has {len(row)} values for {width} columns. Write NA for a missing one. "
                "If the table was misread, pass --delimiter or --header."
            )
