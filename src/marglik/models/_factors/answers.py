"""The table of answers: which rows count, and whether a few of them decide the correlations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from marglik.errors import InputError
from marglik.tables import Columns, numeric_columns
from marglik.tables.cells import listed
from marglik.tables.columns import as_frame, find_column, numbers_of
from marglik.verdict import Caveat

FEWEST_ROWS = 3
# A value is wild this many times the width of its column's central 80% from the median.
WILD = 5.0
# Wild rows decide the answer if leaving them out moves a correlation by this many errors.
DECISIVE = 4.0


def answers_of(data: Any, columns: Sequence[str] | None, missing: str) -> Columns:
    """The columns as numbers. Rows that are kept with missing values hold NaN."""
    if missing not in ("keep", "drop"):
        raise InputError(f'missing must be "keep" or "drop", not {missing!r}.')
    frame = as_frame(data)
    if missing == "drop":
        return numeric_columns(frame, columns, min_rows=FEWEST_ROWS)
    chosen = numeric_columns(frame, columns, min_rows=0, allow_constant=True)
    if len(chosen.values) == len(frame):
        return numeric_columns(frame, columns, min_rows=FEWEST_ROWS)
    values = np.column_stack([numbers_of(frame, find_column(frame, n)) for n in chosen.names])
    for name, column in zip(chosen.names, values.T, strict=True):
        numeric_columns({name: column}, [name], min_rows=FEWEST_ROWS)  # Refuses a constant one.
    gaps = np.isnan(values)
    rows = np.flatnonzero(~gaps.all(axis=1))
    notes = list(chosen.notes[:-1])  # The last says that the incomplete rows were dropped.
    if len(rows) < len(values):
        notes.append(f"Dropped {len(values) - len(rows):,} of {len(values):,} rows as empty.")
    if gaps[rows].any():
        notes.append(
            f"{gaps[rows].any(axis=1).sum():,} of {len(rows):,} rows lack some values "
            f"({gaps[rows].sum():,} in all), and count by those that they hold."
        )
    return Columns(values[rows], chosen.names, tuple(notes), rows)


def outlier_caveats(table: Columns) -> tuple[Caveat, ...]:
    """One row that is wild in several columns, as with a code of 999, makes a factor by itself."""
    values = table.values
    low, middle, high = np.nanquantile(values, [0.1, 0.5, 0.9], axis=0)
    wild = (np.abs(values - middle) > WILD * (high - low)) & (high > low)
    tame = ~wild.any(axis=1)
    if tame.all() or tame.sum() < FEWEST_ROWS:
        return ()
    filled = np.where(np.isnan(values), middle, values)
    with np.errstate(all="ignore"):  # A column may be constant without those rows.
        shift = np.abs(np.corrcoef(filled.T) - np.corrcoef(filled[tame].T))
    if not (shift > DECISIVE / np.sqrt(len(values))).any():
        return ()
    row, column = np.argwhere(wild)[0]
    names = listed(name for name, each in zip(table.names, wild.T, strict=True) if each.any())
    cause = (
        f"{(~tame).sum():,} of {len(values):,} rows decide the correlations, with values far "
        f"beyond the rest in {names}, such as {values[row, column]:g}. No normal factors describe "
        "that, and such rows can make a factor or hide one."
    )
    remedy = "Leave cells empty where a number means missing, mend errors, or take logs."
    return (Caveat("outlying_rows", cause, remedy),)
