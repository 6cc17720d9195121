"""Read a table from a file, as people and their programs save it."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from marglik.errors import InputError
from marglik.tables import formats
from marglik.tables.cells import MISSING, as_text, counted, listed, parse_numbers
from marglik.tables.delimited import read_delimited
from marglik.tables.layout import Layout
from marglik.tables.times import compact_dates

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    decimal: str | None = None,
    delimiter: str | None = None,
    header: int | None = None,
) -> pd.DataFrame:
    """Read a text table, an .xlsx sheet, or a Parquet, SPSS, Stata or SAS file.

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
                return formats.read_parquet(path)
            case suffix if suffix in formats.STATISTICAL:
                return formats.read_statistical(path)
            case ".xlsx" | ".xlsm":
                return _finish(*formats.read_sheet(path, sheet, decimal, header))
            case ".xls" | ".ods" | ".numbers":
                raise InputError("This format is not read. Save it as .xlsx or CSV.")
            case _:
                return _finish(*read_delimited(_read_bytes(path), decimal, delimiter, header))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _read_bytes(path: Path) -> bytes:
    formats.check_size(path.stat().st_size)
    with path.open("rb") as file:
        raw = file.read(formats.MAX_BYTES + 1)  # a pipe has no size until it is read
    formats.check_size(len(raw))
    return raw


def _finish(frame: pd.DataFrame, layout: Layout, decimal: str | None) -> pd.DataFrame:
    """Turn spelt numbers into numbers, name the columns, and say what was left out."""
    notes = [*frame.attrs.get("notes", ()), *_describe(layout, frame.attrs.get("comments"))]
    frame.attrs = {}
    for position in [at for at, dtype in frame.dtypes.items() if dtype.kind in "OU"]:
        codes, cells = pd.factorize(frame[position])  # each spelling is read once
        text = as_text(pd.Series(cells))
        text = text.mask(text.isin(MISSING))
        numbers, is_other = parse_numbers(text, decimal)
        is_text = is_other.any() or numbers.isna().all()
        read = text.str.normalize("NFC").astype(text.dtype) if is_text else numbers
        frame[position] = read.reindex(codes).set_axis(frame.index)
    if not (filled := frame.notna().any(axis=1)).all():
        notes.append(f"Skipped {counted(int((~filled).sum()), 'row')} with no values.")
        frame = frame[filled]
    if frame.empty:
        raise InputError("It has no rows of data.")

    names = layout.names
    kept = [at for at, name in enumerate(names) if name or frame[at].notna().any()]
    frame = frame[kept].set_axis([names[at] or f"column{at + 1}" for at in kept], axis=1)
    for at, name in enumerate(frame.columns):
        if (dates := compact_dates(frame.iloc[:, at], name, notes)) is not None:
            frame.isetitem(at, dates)
    frame.attrs = {"notes": (*notes, *_note_unlabelled_total(frame)), "decimal": decimal}
    if layout.header_line and not names[kept[0]] and len(kept) > 1:
        frame.attrs["row_labels"] = frame.columns[0]
    return frame


def _describe(layout: Layout, comments: list[int] | None) -> list[str]:
    """Which lines were used, unless that is all of them."""
    rows, first, last, header = layout.rows, layout.span[0], layout.span[-1], layout.header_line
    notes = []
    for where, lines in [
        ("above", [at for at in rows if at < first and at != header]),
        ("below", [at for at in rows if at > last]),
    ]:
        if lines:
            notes.append(
                f"Skipped {counted(len(lines), 'line')} {where} the data, from line {lines[0]}: "
                f"{listed(filter(None, rows[lines[0]]), 4)}."
            )
    if comments:
        count = counted(len(comments), "comment line")
        notes.append(f"Skipped {count} among the rows, from line {comments[0]}.")
    if notes or header != 1:
        names = f"with names from line {header}" if header else "which have no header"
        called = "" if header else ", so the columns are called column1, column2, and so on"
        notes.insert(0, f"Read lines {first} to {last}, {names}{called}; see --header.")
    return notes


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
