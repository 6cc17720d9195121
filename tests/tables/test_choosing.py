import numpy as np
import pandas as pd
import pytest

from marglik import InputError
from marglik.tables import read_table, xy_columns
from marglik.tables.timeline import read_timeline

N = 48
WAVY = np.sin(np.arange(N) ** 2)
SPECTRUM = pd.DataFrame(
    {
        "pixel": np.arange(N),
        "nm": 500 - np.arange(N) / 4,
        "flux": WAVY,
        "dark": WAVY[::-1],
        "flux_err": 1 + WAVY**2,
        "gain": 2,
        "lamp": "on",
    }
)
HOURS = pd.date_range("2024-03-01", periods=N, freq="h")


def timeline(columns, **options):
    unset = dict.fromkeys(["time", "value", "errors", "kind", "dates"])
    return read_timeline(pd.DataFrame(columns), **unset | options)


@pytest.mark.parametrize(
    "order",
    ["nm flux", "flux nm", "pixel nm flux", "nm flux pixel", "gain lamp nm flux flux_err"],
)
def test_a_clear_choice_is_made(order):
    chosen = xy_columns(SPECTRUM[order.split()])
    assert (chosen.x_name, chosen.y_name) == ("nm", "flux")
    assert chosen.y.tolist() == WAVY[::-1].tolist()


def test_an_unclear_choice_is_the_users():
    with pytest.raises(InputError, match=r"'flux', 'dark' could hold the values.*--y"):
        xy_columns(SPECTRUM)
    chosen = xy_columns(SPECTRUM, y="FLUX", errors="flux_err")
    assert (chosen.x_name, chosen.errors.tolist()) == ("nm", (1 + WAVY[::-1] ** 2).tolist())


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ({"t": [1, 2, 3], "mass": [9, 5, 2]}, ("t", "mass")),
        ({"y": [1, 2, 3], "x": [9, 5, 2]}, ("x", "y")),
        ({"dose": [1, 3, 2], "rate": [9, 5, 7]}, ("dose", "rate")),
        ({"counts": [9, 5, 7]}, ("row", "counts")),
    ],
)
def test_curves_that_rise_or_come_in_no_order(columns, names):
    chosen = xy_columns(columns)
    assert (chosen.x_name, chosen.y_name) == names


@pytest.mark.parametrize("time", [None, "Date", "Time"])
@pytest.mark.parametrize("spelling", ["%H:%M", "%H:%M:%S", "%I:%M %p"])
def test_the_time_of_day_joins_its_date(time, spelling):
    columns = {"Date": HOURS.strftime("%Y-%m-%d"), "Time": HOURS.strftime(spelling), "v": WAVY}
    line = timeline(columns, time=time)
    assert line.times * 24 == pytest.approx(np.arange(N))
    assert "'Date' and 'Time'" in line.notes[-1]


def test_a_calendar_in_several_columns():
    parts = {"Year": HOURS.year, "Month": HOURS.month, "Day": HOURS.day, "Hour": HOURS.hour}
    for columns in (parts, {"date": HOURS.normalize(), "hour": HOURS.hour}):
        assert timeline(columns | {"v": WAVY}).times * 24 == pytest.approx(np.arange(N))
    months = pd.date_range("2020-01-01", periods=N, freq="MS")
    line = timeline({"year": months.year, "month": months.month_name(), "v": WAVY})
    assert line.clock.label(line.times[-1]) == "2023-12-01"


MINUTES = pd.date_range("2023-12-31 20:00", periods=N, freq="15min")
QUARTERS = pd.date_range("2001-01-01", periods=N, freq="QS")
WEEKS = pd.date_range("2021-01-01", periods=N, freq="7D")


@pytest.mark.parametrize(
    ("moments", "spellings"),
    [
        (MINUTES, {"YYYY": "%Y", "MM": "%m", "DD": "%d", "hh": "%H", "mm": "%M"}),
        (MINUTES, {"Minute": "%M", "Hour": "%H", "DOY": "%j", "Year": "%Y"}),
        (MINUTES, {"Date": "%Y-%m-%d", "Time": "%H%M"}),
        (MINUTES, {"Date": "%Y%m%d", "Time": "%H%M%S"}),
        (MINUTES, {"Date": "%Y-%m-%d", "hour": "%H", "minute": "%M"}),
        (QUARTERS, {"Year": "%Y", "Period": "M%m"}),
        (QUARTERS, {"Year": "%Y", "Quarter": [f"Q{n}" for n in QUARTERS.quarter]}),
        (WEEKS, {"year": "%Y", "week": range(1, N + 1)}),
    ],
)
@pytest.mark.parametrize("value", [None, "v"])
def test_no_part_of_a_time_is_dropped(moments, spellings, value, tmp_path):
    columns = {k: moments.strftime(v) if isinstance(v, str) else v for k, v in spellings.items()}
    pd.DataFrame(columns | {"v": WAVY}).to_csv(tmp_path / "t.csv", index=False)
    line = timeline(read_table(tmp_path / "t.csv"), value=value)
    assert [pd.Timestamp(line.clock.label(time)) for time in line.times] == list(moments)


def test_a_column_that_only_shares_a_units_name_is_a_value():
    assert timeline({"year": 1950 + np.arange(N), "mm": 600 + WAVY}).values[0] == 600


@pytest.mark.parametrize(
    ("slip", "message"),
    [({"month": 13}, "13 on row 9 is no month"), ({"day": 31}, "row 9.*2001-04")],
)
def test_a_date_that_does_not_exist_is_named(slip, message):
    table = pd.DataFrame({"year": 2001, "month": 4, "day": np.arange(1, 21), "v": WAVY[:20]})
    table.loc[9, list(slip)] = list(slip.values())
    with pytest.raises(InputError, match=message):
        timeline(table)


def test_a_clock_alone_runs_past_midnight():
    line = timeline({"time": HOURS.strftime("%H:%M"), "v": WAVY})
    assert line.times == pytest.approx(np.arange(N))


@pytest.mark.parametrize(
    ("more", "flag"), [({"w": -WAVY}, "--value"), ({"end": HOURS[::-1]}, "--time")]
)
def test_a_series_with_rival_columns_is_not_guessed_at(more, flag):
    with pytest.raises(InputError, match=f"Choose one with {flag}"):
        timeline({"start": HOURS, "v": WAVY} | more)


def test_a_lone_column_in_order_is_an_axis_and_no_spectrum():
    with pytest.raises(InputError, match=r"Only 'energy' holds numbers.*--y"):
        xy_columns(pd.DataFrame({"energy": np.arange(100.0, 300, 2)}))
