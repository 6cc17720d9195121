"""Take columns from a table, with a message that names whichever one cannot be used."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from marglik.arrays import Bools, Floats, Ints
from marglik.errors import InputError
from marglik.tables.cells import DATE, MISSING_NUMBER, as_text, counted, listed, parse_numbers

# In fewer rows than this, measurements might go up in ones by chance.
FEWEST_COUNTED = 10
# With more different cells than this, one like 25-29 is a slip among numbers, and not a category.
MOST_BANDS = 25
_NUMBER_LIKE = "[-+\u2212<>~($€£ ]*[.,]?[0-9][0-9.,' \u00a0]*([eE][-+]?[0-9]+)?[-)%€ ]*"
_BAND = "[$€£]?[0-9.,]+ ?(?:(?:-|\u2013|to) ?[$€£]?[0-9.,]+|[+])"  # as in 25-29 or 65+


@dataclass(frozen=True)
class Columns:
    """Finite numbers from complete rows. `notes` are to be shown to the user."""

    values: Floats  # (n, k)
    names: tuple[str, ...]
    notes: tuple[str, ...]
    rows: Ints  # (n,): the position in the table of each row kept


def numeric_columns(
    data: Any,
    names: Sequence[str] | None = None,
    *,
    min_rows: int = 1,
    allow_constant: bool = False,
) -> Columns:
    """The named columns of a DataFrame, mapping or array; by default, every column of numbers."""
    frame = as_frame(data)
    notes = list(frame.attrs.get("notes", ()))
    if names is None:
        names = _default_names(frame, notes)
    names = [find_column(frame, name) for name in ([names] if isinstance(names, str) else names)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Column {repeated[0]!r} is asked for twice.")
    if not names:
        raise InputError(" ".join(["There are no columns of numbers to use.", *notes]))
    numbers = pd.DataFrame({name: numbers_of(frame, name) for name in names}, index=frame.index)
    complete = complete_rows(numbers, notes, min_rows)
    values = numbers.to_numpy(float)[complete]
    if len(values) > 1 and not allow_constant:
        _refuse_redundant(values, names)
    return Columns(values, tuple(names), tuple(notes), np.flatnonzero(complete))


def covariance_table(data: Any, names: Sequence[str] | None = None) -> Columns:
    """A symmetric matrix, with or without row labels. One triangle may be left empty."""
    frame = as_frame(data)
    labels = None
    if frame.shape[1] == len(frame) + 1:
        labels, frame = [str(label) for label in frame.iloc[:, 0]], frame.iloc[:, 1:]
    if frame.shape[1] != len(frame):
        raise InputError(
            f"A covariance matrix is square, but this has {counted(len(frame), 'row')} and "
            f"{counted(frame.shape[1], 'column')}."
        )
    if labels and frame.columns[0] == "column2":
        frame = frame.set_axis(labels, axis=1)
    elif labels and sorted(labels) == sorted(frame.columns):
        frame = frame[labels]
    matrix = np.column_stack([numbers_of(frame, find_column(frame, n)) for n in frame.columns])
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)
    scale = np.sqrt(np.abs(np.outer(matrix.diagonal(), matrix.diagonal())))
    for i, j in np.argwhere(~(np.abs(matrix - matrix.T) <= 1e-6 * scale))[:1]:
        raise InputError(
            f"The covariance of {frame.columns[i]!r} and {frame.columns[j]!r} must be one number, "
            f"but it is given as {matrix[i, j]:g} and {matrix[j, i]:g}."
        )
    chosen = [find_column(frame, name) for name in (frame.columns if names is None else names)]
    rows = frame.columns.get_indexer(chosen)
    values = ((matrix + matrix.T) / 2)[np.ix_(rows, rows)]
    return Columns(values, tuple(chosen), tuple(frame.attrs.get("notes", ())), rows)


def as_frame(data: Any) -> pd.DataFrame:
    """A DataFrame with text names. An array's columns are column1, column2, and so on."""
    if isinstance(data, str | PathLike):
        raise InputError(
            f"The first argument must be the data, such as a DataFrame, not {str(data)[:80]!r}. "
            "Read a file with marglik.tables.read_table."
        )
    try:
        if isinstance(data, pd.Series):
            data = data.to_frame("column1" if data.name is None else data.name)
        elif isinstance(data, Mapping) or getattr(getattr(data, "dtype", None), "names", None):
            data = pd.DataFrame(data)
        elif hasattr(data, "to_pandas"):
            data = pd.DataFrame(data.to_pandas())
        elif not isinstance(data, pd.DataFrame):
            data = pd.DataFrame(data).rename(columns=lambda at: f"column{at + 1}")
    except (TypeError, ValueError) as error:
        raise InputError(
            "The data must be a DataFrame, a mapping of equally long columns, or an array with "
            f"one row an observation ({error})."
        ) from error
    return data.rename(columns=str)


def find_column(frame: pd.DataFrame, name: str) -> str:
    """The table's own spelling of a name. Case and spacing matter only where they must."""
    if frame.columns.is_unique and name in frame.columns:
        return name
    names = frame.columns.tolist()
    matches = [own for own in names if own == name] or [
        own for own in names if _folded(own) == _folded(str(name))
    ]
    if len(matches) > 1:
        raise InputError(f"{len(matches)} columns are called {name!r}. Rename all but one.")
    if not matches:
        known = f"There is no column {name!r}. The columns are {listed(frame.columns)}."
        raise InputError(" ".join([known, *frame.attrs.get("notes", ())]))
    return matches[0]


def holds_numbers(frame: pd.DataFrame, name: str) -> bool:
    """Whether a column is meant as numbers, even if a few of its cells are not."""
    column = frame[name]
    if column.dtype.kind in "biufc":
        return True
    if column.dtype.kind in "mM" or isinstance(column.dtype, pd.CategoricalDtype):
        return False
    # Currency, per cent and the other decimal mark must end in a message, not in categories.
    text = as_text(column).dropna()
    text = text[~text.isin(MISSING_NUMBER)]
    if not len(text) or text.str.fullmatch(_NUMBER_LIKE).mean() < 0.5 or holds_dates(column):
        return False
    is_band = text.str.fullmatch(_BAND).any() or text.str.match("[<>]").all()
    return not (is_band and text.nunique() <= min(MOST_BANDS, len(text) / 2))


def holds_dates(column: pd.Series) -> bool:
    if column.dtype.kind in "biufcM":
        return column.dtype.kind == "M"
    text = as_text(column.dropna().iloc[:20])
    return 2 * sum(map(bool, map(DATE.fullmatch, text))) >= max(
        1, (~text.isin(MISSING_NUMBER)).sum()
    )


def numbers_of(frame: pd.DataFrame, name: str) -> Floats:
    """One column as floats, with NaN where it is missing."""
    column = frame[name]
    if column.dtype.kind in "biuf":
        numbers = column.to_numpy(float, na_value=np.nan)
    else:
        text = as_text(column)
        parsed, is_other = parse_numbers(text, frame.attrs.get("decimal"))
        if is_other.any():
            at = int(is_other.to_numpy().argmax())
            hint = "pass --decimal" if "," in text.iloc[at] else "write NA if it is missing"
            if at == 0 and frame.index.name == "line":
                hint += f". If the data begin below it, pass --header {frame.index[0]}"
            raise InputError(
                f"Column {name!r} must hold numbers, but {place(frame, at)} has the text "
                f"{listed([text.iloc[at]])} ({counted(is_other.sum(), 'such cell')}). "
                f"Mend it, or {hint}."
            )
        numbers = parsed.to_numpy(float)
    if np.isinf(numbers).any():
        at = int(np.isinf(numbers).argmax())
        raise InputError(f"Column {name!r} is infinite on {place(frame, at)}.")
    return numbers


def complete_rows(frame: pd.DataFrame, notes: list[str], min_rows: int) -> Bools:
    """Mark the rows with no missing value, and add a note that counts the others."""
    missing = frame.isna()
    counts = missing.sum()
    if len(frame) and (empty := list(counts.index[counts == len(frame)])):
        raise InputError(f"Column {empty[0]!r} has no values.")
    complete = ~missing.any(axis=1).to_numpy()
    dropped = []
    if not complete.all():
        causes = ", ".join(f"{name!r} in {n:,}" for name, n in counts.items() if n)
        dropped.append(
            f"Dropped {(~complete).sum():,} of {len(frame):,} rows for missing values "
            f"({causes}; the first is {place(frame, int(complete.argmin()))})."
        )
    if complete.sum() < min_rows:
        too_few = f"Too few rows: {complete.sum()} can be used, and at least {min_rows} are needed."
        raise InputError(" ".join([too_few, *dropped]))
    notes += dropped
    return complete


def place(frame: pd.DataFrame, position: int) -> str:
    return f"{'line' if frame.index.name == 'line' else 'row'} {frame.index[position]}"


def _default_names(frame: pd.DataFrame, notes: list[str]) -> list[str]:
    names = [
        name
        for name in frame.columns
        if name != frame.attrs.get("row_labels")
        and holds_numbers(frame, find_column(frame, name))
        and frame[name].notna().any()
    ]
    if others := [name for name in frame.columns if name not in names]:
        notes.append(f"Left out {listed(others)}: text, dates, row labels or empty.")
    counters = [name for name in names if counts_rows(frame[name])]
    if 0 < len(counters) < len(names):
        notes.append(f"Left out {listed(counters)}, which only numbers the rows.")
        return [name for name in names if name not in counters]
    return names


def counts_rows(column: pd.Series) -> bool:
    if column.dtype.kind not in "iuf" or len(column) < FEWEST_COUNTED:
        return False
    return bool((np.diff(column.to_numpy(float, na_value=np.nan)) == 1).all())


def _refuse_redundant(values: Floats, names: list[str]) -> None:
    seen: dict[bytes, list[int]] = {}
    for at, column in enumerate(values.T):
        if (column == column[0]).all():
            raise InputError(f"Column {names[at]!r} is constant: every value is {column[0]:g}.")
        alike = seen.setdefault(column[:64].tobytes(), [])
        for other in alike:
            if np.array_equal(column, values[:, other]):
                raise InputError(f"Column {names[at]!r} duplicates column {names[other]!r}.")
        alike.append(at)


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
