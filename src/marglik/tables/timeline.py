"""Find the times, and any values, in the table given to `marglik changepoints`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.tables.cells import listed
from marglik.tables.columns import (
    complete_rows,
    find_column,
    holds_dates,
    numbers_of,
    other_numeric_columns,
)
from marglik.tables.times import Times, time_column

# A column that runs one way is a clock if it moves on this share of its rows, or this many times.
MOVING_SHARE = 0.5
ENOUGH_TICKS = 20


@dataclass(frozen=True)
class Timeline:
    """Complete rows in order of time. `clock` turns a time back into the user's words."""

    clock: Times
    times: Floats
    values: Floats | None
    errors: Floats | None
    notes: list[str]

    def window(self, ends: tuple[str, str], dates: str | None) -> tuple[float, float]:
        """Two times typed as the column has them."""
        given = time_column({"--window": list(ends)}, "--window", dates=dates)
        if (given.origin is None) != (self.clock.origin is None):
            wanted = "numbers" if self.clock.origin is None else "dates"
            raise InputError(f"--window takes two {wanted}, as in column {self.clock.name!r}.")
        shift = 0 if given.origin is None else (given.origin - self.clock.origin).days
        return given.values[0] + shift, given.values[1] + shift


def read_timeline(
    frame: pd.DataFrame,
    time: str | None,
    value: str | None,
    errors: str | None,
    kind: str | None,
    dates: str | None,
) -> Timeline:
    spare = other_numeric_columns(frame, time, value, errors)
    time = time or _default_time(frame, spare, value is not None, kind)
    spare = [name for name in spare if name != time]
    rows = Times(np.arange(1.0, len(frame) + 1), "row")
    clock = time_column(frame, time, dates=dates) if time else rows
    if value is None and kind != "events":
        order = np.argsort(clock.values, kind="stable")
        measured = [name for name in spare if not _is_clock(numbers_of(frame, name)[order])]
        value = next(iter(measured or (spare if kind else [])), None)
    if time is None and value is None:
        raise InputError(f"None of the columns holds dates or numbers: {listed(frame.columns)}.")

    named = {find_column(frame, name): None for name in (value, errors) if name}
    table = pd.DataFrame({name: numbers_of(frame, name) for name in named}, index=frame.index)
    table.insert(0, clock.name, clock.values, allow_duplicates=True)
    notes = [*frame.attrs.get("notes", ()), *clock.notes]
    columns = table.to_numpy(float)[complete_rows(table, notes, 1)]
    columns = columns[columns[:, 0].argsort(kind="stable")].T
    gaps = np.diff(columns[0])
    if not (value or kind) and len(gaps) > 1 and gaps[0] > 0 and np.allclose(gaps, gaps[0], atol=0):
        raise InputError(
            f"The times in {clock.name!r} are evenly spaced, but no column holds values to go with "
            "them. Name one with --value, or pass --kind events if each row is an event."
        )
    against = f"{clock.name!r}" if time else "the row number"
    used = (
        f"Using {value!r} against {against}." if value else f"Each row is an event, at {against}."
    )
    if unused := [name for name in spare if name not in named]:
        used += f" Not used: {listed(unused)}; see --time, --value and --kind."
    values, sd = columns[1] if value else None, columns[-1] if errors else None
    return Timeline(clock, columns[0], values, sd, [*notes, used])


def _default_time(
    frame: pd.DataFrame, numeric: list[str], has_value: bool, kind: str | None
) -> str | None:
    """The first column of dates, or else of numbers that can be times."""
    for name in frame.columns:
        column = frame[find_column(frame, name)]
        if name not in numeric and column.notna().any() and holds_dates(column):
            return name
    clocks = [name for name in numeric if _is_clock(numbers_of(frame, name))]
    if len(clocks) > 1 and np.array_equal(frame[clocks[0]], np.arange(1, len(frame) + 1)):
        return clocks[1]
    if len(numeric) == 1 and not has_value and kind != "events":
        return clocks[0] if clocks and kind is None else None
    if clocks or has_value:
        return next(iter(clocks), None)
    if kind != "events" and numeric:
        raise InputError(
            f"None of {listed(numeric)} is in order, so it is unclear which holds the times. Name "
            "it with --time, or give --value alone to use the order of the rows."
        )
    return next(iter(numeric), None)


def _is_clock(values: Floats) -> bool:
    steps = np.diff(values[~np.isnan(values)])
    one_way = (steps >= 0).all() or (steps <= 0).all()
    return bool(one_way and np.count_nonzero(steps) >= min(MOVING_SHARE * len(steps), ENOUGH_TICKS))
