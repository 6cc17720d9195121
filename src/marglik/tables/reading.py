"""Read a table from a file, as people and their programs save it."""

import os
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from marglik.errors import InputError
from marglik.tables.cells import MISSING, as_text, counted, decimal_mark, listed, parse_numbers
from marglik.tables.delimited import read_delimited
from marglik.tables.layout import SAMPLE_ROWS, Layout, find_layout

MAX_BYTES = 2**30
MAX_PARQUET_CELLS = 250_000_000
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_SUMMARY_LABEL = re.compile(r"((grand )?totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    decimal: str | None = None,
    delimiter: str | None = None,
    header: int | None = None,
) -> pd.DataFrame:
    """Read a text table, an .xlsx sheet or a Parquet file.

    The keywords are needed only where the file is ambiguous, and the error then says which:
    `sheet` is a name or a number from 1, and `header` is the line of the column names, or 0 for
    none. The index holds each row's line in the file, and `attrs["notes"]` says what was skipped.
    """
    path = Path(path)
    delimiter = _DELIMITER_NAMES.get(delimiter or "", delimiter)
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
        raise InputError(f"The delimiter must be one character, tab or space, not {delimiter!r}.")
    try:
        match path.suffix.lower():
            case ".parquet" | ".pq":
                return _read_parquet(path)
            case ".xlsx" | ".xlsm":
                return _finish(*_read_sheet(path, sheet, decimal, header))
            case ".xls" | ".ods" | ".numbers":
                raise InputError("This format is not read. Save it as .xlsx or CSV.")
            case _:
                return _finish(*read_delimited(_read_bytes(path), decimal, delimiter, header))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _check_size(n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise InputError(f"It holds over {MAX_BYTES >> 20:,} MiB of text. Save it as Parquet.")


def _read_bytes(path: Path) -> bytes:
    _check_size(path.stat().st_size)
    with path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)  # a pipe has no size until it is read
    _check_size(len(raw))
    return raw


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow
    import pyarrow.parquet

    try:
        shape = pyarrow.parquet.read_metadata(path)
        if (n_cells := shape.num_rows * shape.num_columns) > MAX_PARQUET_CELLS:
            raise InputError(f"It has {n_cells:,} cells; the limit is {MAX_PARQUET_CELLS:,}.")
        frame = pd.read_parquet(path)
    except pyarrow.ArrowException as error:
        raise InputError(f"It is not a readable Parquet file: {error}") from error
    is_data = any(frame.index.names) or isinstance(frame.index, pd.DatetimeIndex)
    frame = frame.reset_index(drop=not is_data, allow_duplicates=True).rename(columns=str)
    frame.attrs = {}
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def _read_sheet(
    path: Path, sheet: str | int | None, decimal: str | None, header: int | None
) -> tuple[pd.DataFrame, Layout, str | None]:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(sum(member.file_size for member in archive.infolist()))
        with pd.ExcelFile(path, engine="openpyxl") as book:
            sheets = [str(name) for name in book.sheet_names]
            chosen = _choose_sheet(sheets, sheet)
            grid = pd.read_excel(book, chosen, header=None, dtype=object, na_filter=False)
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"It is not a readable .xlsx workbook: {error}") from error
    grid.index = pd.RangeIndex(1, len(grid) + 1, name="line")
    grid = grid.mask(grid.isin(MISSING)).dropna(axis=1, how="all")
    grid.columns = pd.RangeIndex(grid.shape[1])

    top = grid.dropna(how="all").head(SAMPLE_ROWS).fillna("")
    rows = {line: [str(cell).strip() for cell in row] for line, *row in top.itertuples()}
    layout = find_layout(rows, {}, header, spaced=False)
    if sheet is None and len(sheets) > 1:
        layout.notes.append(f"Read the first of the sheets {listed(sheets)}; --sheet picks one.")
    typed = top.loc[layout.first_line :].stack()
    decimal = decimal or decimal_mark(
        ((line, cell.strip()) for (line, _), cell in typed.items() if isinstance(cell, str)),
        points_may_group=False,
    )
    body = grid.loc[layout.first_line :].infer_objects()
    # Numbers that share a column with text are parsed with it, so they must be spelt like it.
    for position in body.columns[body.dtypes == np.dtype(object)]:
        body[position] = body[position].map(
            lambda cell: str(cell).replace(".", decimal or ".") if type(cell) is float else cell,
            na_action="ignore",
        )
    return body, layout, decimal


def _choose_sheet(sheets: list[str], wanted: str | int | None) -> str:
    by_number = {str(number): name for number, name in enumerate(sheets, start=1)}
    choices = by_number | {name: name for name in sheets}
    if (key := str(1 if wanted is None else wanted)) not in choices:
        raise InputError(f"It has no sheet {wanted!r}. Its sheets are {listed(sheets)}.")
    return sheets[0] if wanted is None else choices[key]


def _finish(frame: pd.DataFrame, layout: Layout, decimal: str | None) -> pd.DataFrame:
    """Drop what is not data, turn spelt numbers into numbers, and name the columns."""
    notes = list(layout.notes)
    for position in _text_columns(frame):
        text = as_text(frame[position])
        frame[position] = text.mask(text.isin(MISSING))
    frame = _drop_footer(_drop_empty_rows(frame, notes), notes)
    if frame.empty:
        raise InputError("It has no rows of data.")
    for position in _text_columns(frame):
        numbers, is_other = parse_numbers(frame[position], decimal)
        if not is_other.any() and numbers.notna().any():
            frame[position] = numbers
        elif not frame[position].str.isascii().all():
            frame[position] = frame[position].str.normalize("NFC")

    names = dict(enumerate(layout.names))
    kept = [at for at in frame.columns if names.get(at) or frame[at].notna().any()]
    if kept[-1] not in names:
        line = frame[kept[-1]].first_valid_index()
        raise InputError(
            f"Line {line} has {kept[-1] + 1} cells, but line "
            f"{layout.header_line or layout.first_line} has {len(names)}. A cell that holds the "
            "delimiter needs quotes. If the table was misread, pass --delimiter or --header."
        )
    frame = frame[kept].set_axis([names[at] or f"column{at + 1}" for at in kept], axis=1)
    notes += _note_unlabelled_total(frame)
    frame.attrs = {"notes": tuple(notes), "decimal": decimal}
    if layout.header_line and not names[kept[0]] and len(kept) > 1:
        frame.attrs["row_labels"] = frame.columns[0]
    return frame


def _text_columns(frame: pd.DataFrame) -> list[int]:
    return [position for position, dtype in frame.dtypes.items() if dtype.kind in "OU"]


def _drop_empty_rows(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    filled = frame.notna().any(axis=1).to_numpy()
    if filled.all():
        return frame
    if n_gaps := int((~np.trim_zeros(filled, "b")).sum()):
        notes.append(f"Skipped {counted(n_gaps, 'row')} with no values.")
    return frame[filled].copy()


def _drop_footer(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Drop totals, and lines such as "Source: ...", from below the data."""
    n_rows = len(frame)
    while n_rows > max(1, len(frame) - 10):
        cells = frame.iloc[n_rows - 1].dropna()
        first = cells.iloc[0]
        if not isinstance(first, str):
            break
        # A label that also occurs higher up is a category.
        is_summary = _SUMMARY_LABEL.fullmatch(first) and frame[cells.index[0]].eq(first).sum() == 1
        is_remark = len(cells) == 1 < frame.shape[1] and re.match(r"[\W_]*[^\W\d]{2}", first)
        if not (is_summary or is_remark):
            break
        n_rows -= 1
        notes.append(f"Skipped line {frame.index[n_rows]}, below the data: {listed([first])}.")
    return frame if n_rows == len(frame) else frame.iloc[:n_rows].copy()


def _note_unlabelled_total(frame: pd.DataFrame) -> list[str]:
    numbers = frame.select_dtypes("number")
    for position, name in enumerate(numbers.columns):
        values = np.nan_to_num(numbers.iloc[:, position].to_numpy(float), posinf=0)
        last = values[-1]
        if (
            np.count_nonzero(values) > 4
            and abs(last) > np.abs(values[:-1]).max()
            and np.isclose(last, values[:-1].sum(), rtol=1e-6, atol=0)
        ):
            return [
                f"Line {frame.index[-1]} was kept as data, but its {name!r} is the sum of the "
                "rows above. If it is a total, delete it."
            ]
    return []
