"""A column of times: plain numbers, or dates turned into days."""

import math
import re
from dataclasses import dataclass
from typing import Any

import pandas as pd

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.tables.cells import (
    DATE,
    MISSING_NUMBER,
    NUMBERED_DATE,
    WORDED_DATE,
    YEAR_FIRST_DATE,
    as_text,
    listed,
)
from marglik.tables.columns import as_frame, find_column, holds_dates, numbers_of, place

DATE_ORDERS = ("dmy", "mdy", "ymd")
_DAY = pd.Timedelta(days=1)


@dataclass(frozen=True)
class Times:
    """One time for each row, NaN where it is missing. Dates count days from `origin`."""

    values: Floats
    name: str
    origin: pd.Timestamp | None = None
    notes: tuple[str, ...] = ()

    def label(self, value: float) -> str:
        """A time as the user would write it."""
        if self.origin is None or not math.isfinite(value):
            return f"{value:.8g}"
        moment = self.origin + pd.Timedelta(round(value * 86_400), "s").as_unit("s")
        has_clock = (self.values % 1 > 0).any()
        return moment.isoformat(" ") if has_clock else moment.round("D").date().isoformat()


def time_column(data: Any, name: str, *, dates: str | None = None) -> Times:
    """Read a column of numbers or dates. `dates` ("dmy", "mdy" or "ymd") settles 01/02/2024."""
    if dates not in (None, *DATE_ORDERS):
        raise InputError(f"The order of dates must be one of {listed(DATE_ORDERS)}, not {dates!r}.")
    frame = as_frame(data)
    name = find_column(frame, name)
    column = frame[name]
    notes: list[str] = []
    if column.dtype.kind == "M":
        moments = pd.to_datetime(column, utc=True)
    elif not holds_dates(column):
        return Times(numbers_of(frame, name), name)
    else:
        moments = _parse_dates(frame, name, dates, notes)
    if moments.isna().all():
        raise InputError(f"Column {name!r} has no values.")
    origin = moments.min().normalize()
    days = ((moments - origin) / _DAY).to_numpy(float)
    return Times(days, name, origin.tz_localize(None).as_unit("s"), tuple(notes))


def _parse_dates(frame: pd.DataFrame, name: str, order: str | None, notes: list[str]) -> pd.Series:
    text = as_text(frame[name])
    text = text.mask(text.isin(MISSING_NUMBER))
    first = next(filter(DATE.fullmatch, text.dropna()))
    if re.fullmatch(NUMBERED_DATE, first):
        readings = _numbered_readings(text, order, notes)
    elif re.fullmatch(WORDED_DATE, first):
        readings = {"dmy": _to_moments(text, WORDED_DATE)}
    else:
        readings = {"ymd": _to_moments(text, YEAR_FIRST_DATE)}

    best = max(readings, key=lambda key: readings[key].count())
    if (failed := (readings[best].isna() & text.notna()).to_numpy()).any():
        at = int(failed.argmax())
        raise InputError(
            f"Column {name!r} holds dates like {first!r}, but {listed([text.iloc[at]])} on "
            f"{place(frame, at)} is not one in {best} order."
        )
    for rival, moments in readings.items():
        if moments.count() == text.count() and not moments.equals(readings[best]):
            at = int(((moments != readings[best]) & moments.notna()).to_numpy().argmax())
            raise InputError(
                f"In column {name!r}, {text.iloc[at]!r} on {place(frame, at)} could be "
                f"{readings[best].iloc[at]:%d %B %Y} or {moments.iloc[at]:%d %B %Y}. "
                f"Pass --dates {best} or --dates {rival}."
            )
    return readings[best]


def _numbered_readings(
    text: pd.Series, order: str | None, notes: list[str]
) -> dict[str, pd.Series]:
    """Read dates such as 01/02/2024 in each order that they allow."""
    parts = text.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d),?(.*)$")
    short_years = bool((parts[2].str.len() == 2).any())
    if short_years:
        notes.append("Two-digit years are taken to lie between 1969 and 2068.")
    readings = {}
    for key in [order] if order else DATE_ORDERS[: 3 if short_years else 2]:
        day, month, year = (parts[key.index(letter)] for letter in "dmy")
        year = year.mask(year.str.len() == 2, ("19" + year).where(year >= "69", "20" + year))
        spelt = year + "-" + month + "-" + day + parts[3]
        moments = _to_moments(spelt, YEAR_FIRST_DATE)
        # Left to itself, the lenient parser would swap an impossible month with the day.
        readings[key] = moments.where(month.astype("Float64").le(12).fillna(False))
    return readings


def _to_moments(text: pd.Series, pattern: str) -> pd.Series:
    fitting = text.where(text.str.fullmatch(f"(?:{pattern})").fillna(False))
    spelling = "mixed" if fitting.str.contains("[A-Za-z]{2}").any() else "ISO8601"
    return pd.to_datetime(fitting, format=spelling, utc=True, errors="coerce")
