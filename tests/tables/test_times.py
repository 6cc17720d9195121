import numpy as np
import pandas as pd
import pytest

from marglik import InputError
from marglik.tables import read_table, time_column

DAYS = pd.to_datetime(["2024-01-02", "2024-01-31", "2024-03-01"])


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%m/%d/%y",
        "%d %b %Y",
        "%d-%b-%y",
        "%B %d, %Y",
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%SZ",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%Y-%m-%d %I:%M %p",
    ],
)
@pytest.mark.parametrize("others", [{}, {"count": [3, 1, 2]}])
def test_the_usual_spellings(tmp_path, spelling, others):
    pd.DataFrame({"the day": DAYS.strftime(spelling), **others}).to_csv(tmp_path / "t", index=False)
    times = time_column(read_table(tmp_path / "t"), "the day")
    assert times.values.tolist() == [0, 29, 59]
    assert times.label(29.2) == "2024-01-31"


def test_dates_in_workbooks_and_parquet(tmp_path):
    table = pd.DataFrame({"day": DAYS, "count": [3, 1, 2]})
    table.to_excel(tmp_path / "t.xlsx", index=False)
    table.assign(day=DAYS.date).to_parquet(tmp_path / "t.parquet")
    for name in ("t.xlsx", "t.parquet"):
        assert time_column(read_table(tmp_path / name), "day").values.tolist() == [0, 29, 59]


def test_ambiguous_dates_need_an_order():
    table = {"t": ["01/02/2024", "01/03/2024"]}
    with pytest.raises(InputError, match=r"01 February 2024 or 02 January 2024. Pass --dates"):
        time_column(table, "t")
    assert time_column(table, "t", dates="dmy").values.tolist() == [0, 29]
    assert time_column(table, "t", dates="mdy").values.tolist() == [0, 1]


@pytest.mark.parametrize(
    "cells",
    [["13/01/2024", "01/13/2024"], ["2024-01-31", "2024-02-31"], ["2024-01-31", "soon"]],
)
def test_a_cell_that_breaks_the_pattern_is_named(cells):
    with pytest.raises(InputError, match=f"'{cells[1]}' on row 1"):
        time_column({"t": cells}, "t")


def test_numbers_gaps_clocks_and_old_dates():
    assert time_column({"t": [1851.5, 1852]}, "t").origin is None
    times = time_column({"t": ["1600-01-01 00:00+00:00", None, "1600-01-01 14:00+02:00"]}, "t")
    np.testing.assert_equal(times.values, [0, np.nan, 0.5])
    assert times.label(0.25) == "1600-01-01 06:00:00"
    assert time_column({"t": ["1600-01", "2024-01"]}, "t").label(154_863) == "2024-01-01"
