import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import marglik as ml
from marglik.cli.counting import count_prior
from marglik.tables.timeline import read_timeline

DAYS = pd.date_range("2024-01-01", periods=90)
LEVELS = np.where(DAYS < "2024-02-20", 10, 20) + np.sin(np.arange(90) ** 2)


def changepoints(table, folder, *flags):
    table.to_csv(folder / "table.csv", index=False)
    command = [sys.executable, "-m", "marglik", "changepoints", "table.csv", "--seed=0", *flags]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_a_dated_series_is_answered_in_dates(tmp_path):
    table = pd.DataFrame({"sales": LEVELS, "day": DAYS.strftime("%d/%m/%Y")})[::-1]
    done = changepoints(table, tmp_path, "--json")
    assert done.returncode == 0, done.stderr
    (model,) = json.loads(done.stdout)["models"]
    assert model["count_probabilities"]["1"] > 0.9
    change = max(model["components"], key=lambda each: each["probability"])
    assert change["time"] == change["earliest"] == change["latest"] == "2024-02-20"
    assert [(s["from"], s["to"]) for s in model["segments"]] == [
        ("2024-01-01", "2024-02-19"),
        ("2024-02-20", "2024-03-30"),
    ]
    assert model["segments"][1]["mean"] == pytest.approx(LEVELS[50:].mean())
    assert "changes" in model["priors"]


def test_events_in_a_window_of_dates(tmp_path):
    days = np.append(np.arange(2, 300, 30), np.arange(300, 365))
    table = pd.DataFrame({"when": np.datetime64("2023-01-01") + days, "what": "outage"})
    done = changepoints(table, tmp_path, "--window", "2022-12-01", "2024-01-01", "--tol=0.1")
    assert done.returncode == 0, done.stderr
    assert "Each row is an event" in done.stderr
    for expected in ["number of changes: 1", "2023-10-2", "2022-12-01", "Gamma(1,"]:
        assert expected in done.stdout


def test_an_ambiguous_date_is_refused(tmp_path):
    table = pd.DataFrame({"day": ["01/02/2024", "01/03/2024", "01/04/2024"], "y": [1, 5, 2]})
    done = changepoints(table, tmp_path)
    assert done.returncode == 2
    assert "--dates" in done.stderr


RISING = np.random.default_rng(0).exponential(size=90).cumsum()
ROW = np.arange(1, 91)


@pytest.mark.parametrize(
    ("columns", "options", "time", "values"),
    [
        ({"t": RISING}, {}, "t", None),
        ({"y": LEVELS}, {}, "row", LEVELS),
        ({"y": LEVELS}, {"kind": "events"}, "y", None),
        ({"t": RISING}, {"kind": "levels"}, "row", RISING),
        ({"y": LEVELS, "t": RISING}, {}, "t", LEVELS),
        ({"id": ROW, "t": RISING}, {}, "t", None),
        ({"id": ROW, "y": LEVELS}, {}, "id", LEVELS),
        ({"id": ROW, "day": DAYS, "y": LEVELS}, {}, "day", LEVELS),
        ({"year": RISING / 365, "day": RISING}, {}, "year", None),
        ({"day": DAYS, "size": LEVELS}, {"kind": "events"}, "day", None),
        ({"day": DAYS, "wet": np.where(LEVELS > 15, "Yes", "no")}, {}, "day", LEVELS > 15),
        ({"a": -LEVELS, "b": LEVELS}, {"value": "B"}, "row", LEVELS),
    ],
)
def test_the_columns_are_told_apart(columns, options, time, values):
    unset = dict.fromkeys(["time", "value", "errors", "kind", "dates"])
    line = read_timeline(pd.DataFrame(columns), **unset | options)
    assert line.clock.name == time
    np.testing.assert_array_equal(line.values, values)


def test_no_column_in_order_is_not_guessed_at():
    with pytest.raises(ml.InputError, match="--time"):
        read_timeline(pd.DataFrame({"a": LEVELS, "b": -LEVELS}), None, None, None, None, None)


def test_a_series_that_lost_its_values_is_not_taken_for_events():
    with pytest.raises(ml.InputError, match="evenly spaced"):
        read_timeline(pd.DataFrame({"day": DAYS, "y": np.nan}), None, None, None, None, None)


def test_priors_on_the_count():
    assert count_prior("2") == range(2, 3)
    assert count_prior("0-10") == range(11)
    atoms = ml.Atoms({"x": ml.Uniform(0, 1)}, count_prior("Poisson(3)"), max_count=30)
    assert atoms.log_count_prior[0] == pytest.approx(-3)
    with pytest.raises(ml.InputError, match="--count"):
        count_prior("many")


def test_large_times_and_levels_keep_the_digits_that_differ(tmp_path):
    table = pd.DataFrame({"ms": 1_700_000_000_000 + np.arange(90), "hertz": 1e9 + LEVELS})
    done = changepoints(table, tmp_path)
    for expected in ["1700000000050", f"{1e9 + LEVELS[:50].mean():.1f}"[:-1]]:
        assert expected in done.stdout


def test_a_step_without_noise_is_trusted():
    assert ml.evidence(ml.models.changepoints(values=[1.5] * 10 + [2.5] * 10), rng=0).trusted
