"""A column of times: plain numbers, or dates turned into days."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.tables.cells import (
    CLOCK,
    DATE,
    MISSING_NUMBER,
    NUMBERED_DATE,
    PERIOD,
    WORDED_DATE,
    YEAR_FIRST_DATE,
    as_text,
    listed,
)
from marglik.tables.columns import as_frame, find_column, holds_dates, numbers_of, place

DATE_ORDERS = ("dmy", "mdy", "ymd")
_DAY = pd.Timedelta(days=1)
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_DATE_NAME = re.compile(r"(?i)date|datum|fecha|month|period|yyyy|^day$")
# One number in 27 with eight digits is a date, so this many different ones are no accident.
_ENOUGH_DATES = 5
# Excel counts days from here. In a column called date, its numbers for 1955 to 2064 are dates.
_EXCEL_EPOCH, _EXCEL_DAYS = "1899-12-30", (20_000, 60_000)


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


def time_column(data: Any, name: str, *, dates: str | None = None, clock: Any = None) -> Times:
    """Read a column of numbers or dates. `dates` ("dmy", "mdy" or "ymd") settles 01/02/2024.

    `clock` holds the time of day of each date, in days.
    """
    if dates not in (None, *DATE_ORDERS):
        raise InputError(f"The order of dates must be one of {listed(DATE_ORDERS)}, not {dates!r}.")
    frame = as_frame(data)
    name = find_column(frame, name)
    notes: list[str] = []
    if frame[name].dtype.kind == "M":
        moments = frame[name]
    elif holds_dates(frame[name]):
        if (years := _split_years(frame[name])) is not None:
            return Times(years, name, notes=(f"Each year in {name!r} is named by its start.",))
        moments = _parse_dates(frame, name, dates, notes)
    else:
        numbers = pd.Series(numbers_of(frame, name))
        if (
            re.search("(?i)^(?!.*(jul|jd)).*dat[eu]", name)
            and numbers.dropna().between(*_EXCEL_DAYS).all()
        ):
            notes.append(f"The numbers in {name!r} are taken for a spreadsheet's dates.")
            moments = pd.to_datetime(numbers, unit="D", origin=_EXCEL_EPOCH).dt.round("ms")
        elif (moments := compact_dates(numbers, name, notes)) is None:
            return Times(numbers.to_numpy(), name)
    if moments.isna().all():
        raise InputError(f"Column {name!r} has no values.")
    moments = pd.to_datetime(moments, utc=True).dt.as_unit("us")
    origin = moments.min().normalize().as_unit("us")
    days = ((moments - origin) / _DAY).to_numpy(float) + (0 if clock is None else clock)
    return Times(days, name, origin.tz_localize(None).as_unit("s"), tuple(notes))


def compact_dates(column: pd.Series, name: str, notes: list[str]) -> pd.Series | None:
    """Numbers such as 20190312 as dates, if all of them are dates, and not by accident."""
    if column.dtype.kind not in "iuf" or not 180_000 < column.min() <= column.max() < 2.2e13:
        return None
    digits = len(str(int(column.min())))
    if digits not in _COMPACT or column.max() >= 22 * 10 ** (digits - 2) or (column % 1).any():
        return None
    text = column.astype("Int64").astype("string")
    moments = pd.to_datetime(text, format=_COMPACT[digits], errors="coerce")
    is_sure = _DATE_NAME.search(name) or column.nunique() >= (_ENOUGH_DATES if digits > 6 else 13)
    if not is_sure or moments.count() < column.count() or moments.min().year < 1800:
        return None
    notes.append(f"The numbers in {name!r}, such as {text.dropna().iloc[0]}, are taken for dates.")
    return moments


def clock_times(frame: pd.DataFrame, name: str) -> Floats | None:
    """A column of times of day such as 13:30, as shares of a day; None if it holds other things."""
    if frame[name].dtype.kind not in "OU":
        return None
    text = as_text(frame[name])
    text = text.mask(text.isin(MISSING_NUMBER))
    if not any(re.fullmatch(CLOCK, cell) for cell in text.dropna()[:20]):
        return None
    late = text.str.startswith("24:").fillna(False).to_numpy(bool)
    moments = _to_moments("2000-01-01 " + text.str.replace("^24:", "00:", regex=True))
    if (failed := (moments.isna() & text.notna()).to_numpy(bool)).any():
        at = int(failed.argmax())
        raise InputError(
            f"Column {name!r} holds times of day, but {listed([text.iloc[at]])} on "
            f"{place(frame, at)} is not one."
        )
    return ((moments - pd.Timestamp("2000-01-01", tz="UTC")) / _DAY).to_numpy(float) + late


def _split_years(column: pd.Series) -> Floats | None:
    """The first years of cells such as 2001/02, if all span two years and so are not months."""
    text = as_text(column)
    if not text.dropna().str.fullmatch(r"\d{4}[-/]\d\d").all():
        return None
    first, second = (part.astype("Float64") for part in (text.str[:4], text.str[5:]))
    return first.to_numpy(float, na_value=np.nan) if ((first + 1) % 100 == second).all() else None


def _parse_dates(frame: pd.DataFrame, name: str, order: str | None, notes: list[str]) -> pd.Series:
    text = as_text(frame[name])
    text = text.mask(text.isin(MISSING_NUMBER))
    first = next(filter(DATE.fullmatch, text.dropna()))
    if re.fullmatch(NUMBERED_DATE, first):
        readings = _numbered_readings(text, order, notes)
    elif re.fullmatch(WORDED_DATE, first):
        parts = text.str.extract(r"^(.*?[A-Za-z].*?)(\d{4}|\d\d)(,?[ T]\d\d?:.*|)$")
        spelt = parts[0].str.rstrip("-, ") + " " + _full_years(parts[1], notes) + parts[2]
        readings = {
            "dmy": _to_moments(spelt.str.replace(r"(\d)([A-Za-z]{3})", r"\1 \2", regex=True))
        }
    elif re.fullmatch(PERIOD, first):
        # Agencies list years, quarters and months in one column, which is no series.
        alike = text.str.fullmatch(PERIOD) & (text.str.contains("Q") == ("Q" in first))
        for at in np.flatnonzero(~alike.fillna(True).to_numpy(bool))[:1]:
            raise InputError(
                f"Column {name!r} holds periods like {first!r}, but {listed([text.iloc[at]])} on "
                f"{place(frame, at)} is not one. Keep one kind of period, or pass another --time."
            )
        for quarter in range(4):
            text = text.str.replace(f"Q{quarter + 1}", f"M{3 * quarter + 1}")
        spelt = text.str.replace(r"[- ]?M(\d)", r"-\1", regex=True)
        readings = {
            "ymd": _to_moments(spelt.str.replace(r"^(\d\d?)\D(\d{4})$", r"\2-\1", regex=True))
        }
    else:
        readings = {
            "ymd": _to_moments(text.where(text.str.fullmatch(YEAR_FIRST_DATE).fillna(False)))
        }

    best = max(readings, key=lambda key: readings[key].count())
    if (failed := (readings[best].isna() & text.notna()).to_numpy()).any():
        at = int(failed.argmax())
        raise InputError(
            f"Column {name!r} holds dates like {first!r}, but {listed([text.iloc[at]])} on "
            f"{place(frame, at)} is not one in {best} order. Mend it, or pass another --dates."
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
    readings = {}
    # Backwards, so that the note on years is that of the usual orders.
    for key in [order] if order else DATE_ORDERS[: 2 + (parts[2].str.len() == 2).any()][::-1]:
        day, month, year = (parts[key.index(letter)] for letter in "dmy")
        spelt = _full_years(year, notes) + "-" + month + "-" + day + parts[3]
        # Left to itself, the lenient parser would swap an impossible month with the day.
        readings[key] = _to_moments(spelt).where(month.astype("Float64").le(12).fillna(False))
    return dict(sorted(readings.items()))


def _full_years(years: pd.Series, notes: list[str]) -> pd.Series:
    """Two digits mean 1950 to 2049, but a series across that seam is kept in one piece."""
    is_short = (years.str.len() == 2).fillna(False)
    if not is_short.any():
        return years
    seen, first = np.unique(years[is_short].astype(int)), 50
    while first > 0 and np.isin(seen, range(first - 3, first)).any() and first <= seen.max():
        first -= 1
    notes[:] = [f"Two-digit years are taken to lie between {1900 + first} and {1999 + first}."]
    return years.mask(is_short, ("19" + years).where(years >= f"{first:02}", "20" + years))


def _to_moments(text: pd.Series) -> pd.Series:
    text = text.str.replace(r"(GMT|UTC)([-+])", r"\2", regex=True)  # dateutil would turn the sign
    spelling = "mixed" if text.str.contains("[A-Za-z]{2}").any() else "ISO8601"
    return pd.to_datetime(text, format=spelling, utc=True, errors="coerce")
