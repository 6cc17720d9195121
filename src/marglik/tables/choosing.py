"""Which columns did the user mean? One is chosen only where the choice is clear."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.tables.cells import as_text, listed, parse_numbers
from marglik.tables.columns import as_frame, find_column, holds_numbers, numeric_columns

_ERROR_NAME = re.compile(r"(?i)(^|[^a-z])(y?err(ors?)?|e?sd|std|se|sigma|unc\w*|dy|e)($|[^a-z])")
# Words in three cells or more, among no more different cells than this, make a column of labels.
_MOST_LABELS = 12


@dataclass(frozen=True)
class XY:
    """Complete rows, in order of x. `notes` are to be shown to the user."""

    x: Floats
    y: Floats
    errors: Floats | None
    x_name: str
    y_name: str
    notes: tuple[str, ...]


def xy_columns(
    data: Any, x: str | None = None, y: str | None = None, errors: str | None = None
) -> XY:
    """Values against positions. Columns that are not named are chosen, or listed in an error.

    Columns called x and y are those. Otherwise x only rises or falls, and y is the one column that
    does not. A lone column is y, against the row number.
    """
    frame = as_frame(data)
    spare = candidates(frame, x, y, errors)
    if {"x", "y"} <= set(map(str.lower, frame.columns)):
        x, y = x or ("x" if "x" in spare else None), y or ("y" if "y" in spare else None)
    spare = [name for name in spare if name not in (x, y)]
    axes = [name for name in spare if _is_in_order(rough_numbers(frame, name))]
    others = without_errors([name for name in spare if name not in axes])
    if not (x or y or axes) and len(others) == 2:
        x, y = others
    y = y or only_one(others or axes[0 if x else 1 :], "values", "--y")
    if y is None:
        only = f"Only {axes[0]!r} holds numbers, and is in order" if axes else "No numbers vary"
        raise InputError(f"{only}. Name the values with --y, from {listed(frame.columns)}.")
    axes, others = ([name for name in names if name != y] for names in (axes, others))
    # A channel's number comes before its calibrated position, and corrections after the values.
    leading = [
        name
        for name in axes
        if frame.columns.get_loc(name) < frame.columns.get_loc(find_column(frame, y))
    ]
    x = x or next(iter(leading[:2][::-1] or axes), None) or only_one(others, "positions", "--x")

    columns = numeric_columns(frame, [name for name in (x, y, errors) if name], allow_constant=True)
    values = columns.values if x else np.column_stack([columns.rows + 1.0, columns.values])
    names = columns.names if x else ("row", *columns.names)
    used = f"Using {names[1]!r} against {repr(names[0]) if x else 'the row number'}."
    if unused := [name for name in spare if name not in (x, y)]:
        used += f" Not used: {listed(unused)}; see --x, --y and --errors."
    values = values[values[:, 0].argsort(kind="stable")].T
    sd = values[2] if errors else None
    return XY(values[0], values[1], sd, names[0], names[1], (*columns.notes, used))


def candidates(frame: pd.DataFrame, *taken: str | None) -> list[str]:
    """The columns of numbers that vary, other than row labels and those already `taken`."""
    skipped = [find_column(frame, name) for name in taken if name] + [frame.attrs.get("row_labels")]
    return [
        name
        for name in frame.columns
        if name not in skipped
        and holds_numbers(frame, find_column(frame, name))
        and frame[name].nunique() > 1
        and not _holds_labels(frame[name])
    ]


def only_one(names: list[str], role: str, flag: str) -> str | None:
    if len(names) > 1:
        raise InputError(f"Any of {listed(names)} could hold the {role}. Choose one with {flag}.")
    return next(iter(names), None)


def without_errors(names: list[str]) -> list[str]:
    return names[:1] + [name for name in names[1:] if not _ERROR_NAME.search(name)]


def rough_numbers(frame: pd.DataFrame, name: str) -> Floats:
    """With NaN for any text, which is no fault until the column is used."""
    if frame[name].dtype.kind in "biuf":
        return frame[name].to_numpy(float, na_value=np.nan)
    return parse_numbers(as_text(frame[name]), frame.attrs.get("decimal"))[0].to_numpy(float)


def _holds_labels(column: pd.Series) -> bool:
    if column.dtype.kind not in "OU" or column.nunique() > _MOST_LABELS:
        return False
    return bool(as_text(column).str.fullmatch("[^0-9]{3,}").sum() >= 3)


def _is_in_order(values: Floats) -> bool:
    steps = np.diff(values[~np.isnan(values)])
    return bool(
        ((steps >= 0).all() or (steps <= 0).all()) and 2 * np.count_nonzero(steps) > len(steps) / 4
    )
