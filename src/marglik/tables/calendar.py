"""A time that is spread over several columns, such as year, month and day, or date and hour."""

import re
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.tables.cells import as_text, listed
from marglik.tables.columns import place

# A column with a unit's name holds that unit if this share of its cells can: "mm" may be rain.
LEAST_VALID = 0.8
_MONTHS = {f"{date(2000, n, 1):%b}".lower(): str(n) for n in range(1, 13)}


@dataclass(frozen=True)
class Unit:
    """Its cells run from `first` to `last`, after any `letter`, and each adds months or days."""

    names: str
    first: int
    last: int
    then: tuple[str, ...] = ()
    months: int = 0
    days: float = 0
    letter: str = ""


UNITS = {
    "year": Unit("year|yyyy|yy|yr", 1, 2200, ("month", "quarter", "week", "day of the year"), 12),
    "month": Unit("month|mon?|mm|period", 1, 12, ("day",), months=1, letter="m"),
    "quarter": Unit("quarter|qtr|period", 1, 4, months=3, letter="q"),
    "week": Unit("week|wk", 1, 53, days=7, letter="w"),
    "day of the year": Unit("doy|yday|day.of.year", 1, 366, ("hour",), days=1),
    "day": Unit("day|dd|dy", 1, 31, ("hour",), days=1),
    "hour": Unit("hour|hh|hr", 0, 24, ("minute",), days=1 / 24),
    "minute": Unit("minute|min|mn|mm", 0, 59, ("second",), days=1 / 1440),
    "second": Unit("second|sec|ss", 0, 60, days=1 / 86_400),
}


def calendar_dates(frame: pd.DataFrame) -> tuple[Floats, list[str]]:
    """Days since 1970 from a column of years and those of finer units, and the columns used."""
    months, days, names = _add_units(frame, ("year",))
    month = (np.nan_to_num(months) - 12 * 1969).astype(int).astype("datetime64[M]")
    start, end = (each.astype("datetime64[D]").astype(float) for each in (month, month + 1))
    if len(names) > 2 and re.fullmatch(UNITS["day"].names, names[2].lower()):
        beyond = pd.to_numeric(frame[names[2]], errors="coerce") > end - start
        for at in np.flatnonzero(beyond)[:1]:
            raise InputError(f"The day on {place(frame, at)} is beyond the end of {month[at]}.")
    return np.where(np.isnan(months), np.nan, start + days), names


def time_of_day(frame: pd.DataFrame) -> tuple[Floats, list[str]]:
    """Shares of a day from columns of hours and finer units, or one such as 1330 or 133000."""
    _, days, names = _add_units(frame, ("hour",))
    for name, column in () if names else frame.items():
        if re.fullmatch(r"(?i)time|hour|hhmm(ss)?", name) and column.dtype.kind in "iuf":
            digits = column.to_numpy(float, na_value=np.nan) * (1 if column.max() > 2400 else 100)
            parts = np.array([digits // 10_000, digits // 100 % 100, digits % 100])
            if column.max() >= 100 and not (parts.T > [24, 59, 59]).any() and column.min() >= 0:
                return [1 / 24, 1 / 1440, 1 / 86_400] @ parts, [name]
    return days, names


def _add_units(frame: pd.DataFrame, wanted: tuple[str, ...]) -> tuple[Floats, Floats, list[str]]:
    months, days, names = np.zeros(len(frame)), np.zeros(len(frame)), list[str]()
    while found := _next_unit(frame, wanted, names):
        unit, name, steps = found
        months, days = months + unit.months * steps, days + unit.days * steps
        wanted, names = unit.then, [*names, name]
    return months, days, names


def _next_unit(
    frame: pd.DataFrame, wanted: tuple[str, ...], used: list[str]
) -> tuple[Unit, str, Floats] | None:
    for key in wanted:
        unit = UNITS[key]
        for name, column in frame.items():
            if name in used or not re.fullmatch(unit.names, name.lower()):
                continue
            codes, cells = pd.factorize(column)
            text = as_text(pd.Series(cells)).str.lower()
            text = text.str.replace(rf"^{unit.letter}(\d)", r"\1", regex=True)
            text = text.str[:3].replace(_MONTHS) if key == "month" else text
            read = pd.to_numeric(text.astype(object), errors="coerce").reindex(codes)
            numbers = read.to_numpy(float, na_value=np.nan)
            valid = np.isin(numbers, range(unit.first, unit.last + 1))
            # A period of 1 to 12 is as likely a lesson as a month.
            is_bare = name.lower() == "period" and column.dtype.kind in "iuf"
            if is_bare or valid.sum() <= LEAST_VALID * column.count():
                continue
            for at in np.flatnonzero(~valid & (codes >= 0))[:1]:
                raise InputError(
                    f"In column {name!r}, {listed([cells[codes[at]]])} on {place(frame, at)} is "
                    f"no {key}. Mend it, or name another column with --time."
                )
            return unit, name, numbers - unit.first
    return None
