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
        "%Y/%m/%d 1:00:00 AM GMT+1",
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


@pytest.mark.skipif(pd.__version__ < "3", reason="pandas 2 parses no date before 1678")
def test_numbers_gaps_clocks_and_old_dates():
    assert time_column({"t": [1851.5, 1852]}, "t").origin is None
    times = time_column({"t": ["1600-01-01 00:00+00:00", None, "1600-01-01 14:00+02:00"]}, "t")
    np.testing.assert_equal(times.values, [0, np.nan, 0.5])
    assert times.label(0.25) == "1600-01-01 06:00:00"
    assert time_column({"t": ["1600-01", "2024-01"]}, "t").label(154_863) == "2024-01-01"


@pytest.mark.parametrize(
    ("cells", "first", "last"),
    [
        (["01-Jan-70", "01-Jan-75"], "1970-01-01", "1975-01-01"),
        (["01JAN65", "01JAN24"], "1965-01-01", "2024-01-01"),
        (["31/01/46", "31/01/48", "31/01/51"], "1946-01-31", "1951-01-31"),
        (["Dec-99", "Jan-00"], "1999-12-01", "2000-01-01"),
        (["March 2019", "April 2020"], "2019-03-01", "2020-04-01"),
        (["3/2019", "11/2019"], "2019-03-01", "2019-11-01"),
        (["2019M03", "2019M11"], "2019-03-01", "2019-11-01"),
        (["2019 MAR", "2019 MAY"], "2019-03-01", "2019-05-01"),
        (["2019-Q1", "2019-Q4"], "2019-01-01", "2019-10-01"),
        ([20190312, 20200101], "2019-03-12", "2020-01-01"),
        ([201903, 202001], "2019-03-01", "2020-01-01"),
        ([201903121230, 201903130000], "2019-03-12 12:30:00", "2019-03-13 00:00:00"),
        ([45292, 45322.5], "2024-01-01 00:00:00", "2024-01-31 12:00:00"),
    ],
)
def test_short_and_compact_dates(cells, first, last):
    times = time_column({"date": cells}, "date", dates="dmy")
    assert (times.label(times.values[0]), times.label(times.values[-1])) == (first, last)


@pytest.mark.parametrize(
    "table",
    [
        {"t": [45292, 45322]},
        {"hertz": [20190312, 20190412]},
        {"date": [20190312, 20190399]},
        {"Julian date": [55000, 55010]},
    ],
)
def test_numbers_that_only_resemble_dates_stay_numbers(table):
    assert time_column(table, *table).origin is None


def test_years_that_span_two_are_not_months():
    assert time_column({"t": ["1999/00", "2001/02"]}, "t").values.tolist() == [1999, 2001]
    assert time_column({"t": ["2001-02", "2001-03"]}, "t").values.tolist() == [0, 28]


@pytest.mark.parametrize("other", ["2019", "2019 Q1"])
def test_periods_of_several_lengths_are_no_series(other):
    with pytest.raises(InputError, match=f"'{other}' on row 2"):
        time_column({"t": ["2019 JAN", "2019 FEB", other]}, "t")
