"""Find the times, and any values, in the table given to `marglik changepoints`."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.tables.calendar import UNITS, calendar_dates, time_of_day
from marglik.tables.cells import as_text, listed
from marglik.tables.choosing import candidates, only_one, rough_numbers, without_errors
from marglik.tables.columns import complete_rows, find_column, holds_dates, numbers_of
from marglik.tables.times import Times, clock_times, time_column

# A column that runs one way is a clock if it moves on this share of its rows, or this many times.
MOVING_SHARE = 0.5
ENOUGH_TICKS = 20
_CALENDAR_NAME = f"{UNITS['year'].names}|{UNITS['month'].names}"

_ANSWERS = {"yes": 1, "no": 0, "y": 1, "n": 0, "true": 1, "false": 0}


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
        given = time_column({self.clock.name: list(ends)}, self.clock.name, dates=dates)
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
    """The arguments are the command's flags. A column is chosen only where the choice is clear."""
    frame = _answers_as_numbers(frame)
    spare = candidates(frame, time, value, errors)
    frame, time, joined = _join_calendar(frame, time)
    spare = [name for name in spare if name not in joined]
    time = time or _default_time(frame, spare, value is not None, kind)
    clock = Times(np.arange(1.0, len(frame) + 1), "row")
    if time:
        clock, parts = _read_clock(frame, find_column(frame, time), dates)
        spare = [name for name in spare if name not in parts]
        joined = joined or parts
    if value is None and kind != "events":
        order = np.argsort(clock.values, kind="stable")
        measured = [name for name in spare if not _is_clock(rough_numbers(frame, name)[order])]
        value = only_one(without_errors(measured or (spare if kind else [])), "values", "--value")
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
    against = (
        (" and " if len(joined) < 3 else ", ").join(map(repr, joined)) if time else "the row number"
    )
    used = (
        f"Using {value!r} against {against}." if value else f"Each row is an event, at {against}."
    )
    if unused := [name for name in spare if name not in named]:
        used += f" Not used: {listed(unused)}; see --time, --value and --kind."
    if value and (shared := int((gaps == 0).sum())):
        used += (
            f" Times repeat ({shared:,} of {len(gaps) + 1:,}), and no change can part equal ones."
        )
    values, sd = columns[1] if value else None, columns[-1] if errors else None
    return Timeline(clock, columns[0], values, sd, [*notes, used])


def _answers_as_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for at, (_, column) in enumerate(frame.items()):
        if column.dtype.kind in "OU" and column.nunique() <= 2 * len(_ANSWERS):
            text = as_text(column).str.lower()
            if text.dropna().isin(_ANSWERS).all():
                frame.isetitem(at, text.map(_ANSWERS).astype(float))
    return frame


def _join_calendar(
    frame: pd.DataFrame, time: str | None
) -> tuple[pd.DataFrame, str | None, list[str]]:
    """Make dates of columns called year, month and so on, unless another holds the times."""
    is_dated = any(holds_dates(column) for _, column in frame.items())
    if not re.fullmatch(_CALENDAR_NAME, time.lower()) if time else is_dated:
        return frame, time, []
    days, parts = calendar_dates(frame)
    if len(parts) < 2:
        return frame, time, []
    moments = np.round(days * 86_400).astype("datetime64[s]")
    return frame.assign(**{parts[0]: moments}), parts[0], parts


def _read_clock(frame: pd.DataFrame, name: str, dates: str | None) -> tuple[Times, list[str]]:
    """The times, and their columns: a date that repeats takes the time of day from beside it."""
    dated = [other for other, column in frame.items() if holds_dates(column)]
    if (of_day := clock_times(frame, name)) is not None:
        if day := only_one(_varying(frame, dated) or dated[:1], "dates", "--time"):
            return time_column(frame, day, dates=dates, clock=of_day), [day, name]
        hours = 24 * of_day
        hours += 24 * np.append(0, np.cumsum(np.diff(hours) < -12))  # past midnight
        return Times(hours, name, notes=(f"{name!r} is measured in hours.",)), [name]
    times = time_column(frame, name, dates=dates)
    if times.origin is None or (times.values % 1 > 0).any() or frame[name].is_unique:
        return times, [name]
    found = {
        other: clock_times(frame, other) for other in frame.columns.drop_duplicates(keep=False)
    }
    clocks = [other for other, days in found.items() if days is not None]
    if beside := only_one(clocks, "times of day", "--time"):
        return time_column(frame, name, dates=dates, clock=found[beside]), [name, beside]
    days, parts = time_of_day(frame.drop(columns=name))
    return time_column(frame, name, dates=dates, clock=days) if parts else times, [name, *parts]


def _varying(frame: pd.DataFrame, names: list[str]) -> list[str]:
    return [name for name in names if frame[find_column(frame, name)].nunique() > 1]


def _default_time(
    frame: pd.DataFrame, numeric: list[str], has_value: bool, kind: str | None
) -> str | None:
    """The column of dates or times of day, or else the first of numbers that can be times."""
    dated = [name for name, column in frame.items() if holds_dates(column)]
    if dated := _varying(frame, dated):
        return only_one(dated, "times", "--time")
    for name in frame.columns.drop_duplicates(keep=False):
        if clock_times(frame, name) is not None and frame[name].nunique() > 1:
            return name
    clocks = [name for name in numeric if _is_clock(rough_numbers(frame, name))]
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
