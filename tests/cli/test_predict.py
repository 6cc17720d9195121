import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import marglik as ml
from marglik.cli.main import app
from marglik.cli.options.predicting import Request
from tests.results import polynomials

DATA = polynomials.simulated()
MODELS = """\
import marglik as ml
from tests.results import polynomials

ready = polynomials.model(*polynomials.simulated())
plain = polynomials.model(*polynomials.simulated(), ready_made=False)
silent = ml.Model({}, lambda p: 1 / 0)
"""


@pytest.fixture
def marglik(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setitem(sys.modules, "marglik.models._polynomials.predictor", polynomials)
    Path("models.py").write_text(MODELS)
    Path("new.csv").write_text("t\n-3\n0.2\n5\n")
    return lambda line: CliRunner().invoke(app, line, catch_exceptions=False)


def assert_right(file, at, level=0.95, noise=None):
    frame, (mean, sd) = pd.read_csv(file), polynomials.predicted(DATA, 1, at)
    np.testing.assert_allclose(frame["t"], at)
    assert ("new_low" in frame) == (noise is not None)
    for prefix, spread in [("", sd), *([("new_", np.hypot(sd, noise))] if noise else [])]:
        ends = frame[[f"{prefix}low", f"{prefix}high"]].to_numpy().T
        assert (np.abs(ends - stats.norm.interval(level, mean, spread)) < 0.18 * spread).all()


def test_predictions_are_at_the_rows_of_the_data_and_replace_earlier_ones(marglik):
    for level in (95, 68):
        done = marglik(f"run models.py:ready --seed 0 --predict out.csv --level {level}%")
        assert_right("out.csv", DATA[0], level / 100, noise=0.3)
    assert "84%" in done.stdout


@pytest.mark.parametrize(("model", "noise"), [("ready", None), ("plain", 0.3)])
def test_a_table_of_new_rows_is_never_overwritten(model, noise, marglik):
    done = marglik(f"run models.py:{model} --seed 0 --predict new.csv")
    assert_right("new-predicted.csv", [-3, 0.2, 5], noise=noise)
    assert Path("new.csv").read_text() == "t\n-3\n0.2\n5\n"
    assert ('need "dy"' in done.stderr) == (noise is None)


def test_a_saved_file_predicts_at_rows_as_a_spreadsheet_saves_them(marglik):
    marglik("run models.py:ready --seed 0 --out run.mlk")
    Path("rows.csv").write_text("T;dy\r\n0,5;0,1\r\n-2,5;0,1\r\n", encoding="utf-8-sig")
    assert marglik("report run.mlk --at rows.csv --predict out/").exit_code == 0
    assert_right("out/predictions.csv", [0.5, -2.5], noise=0.1)


def test_dates_are_read_as_the_command_reads_them(tmp_path):
    class Days(polynomials.Polynomial):
        def __call__(self, p, x):
            return ((x["t"] - np.datetime64("2024-01-01")) / np.timedelta64(1, "D"))[None]

    days = np.datetime64("2024-01-01", "s") + np.arange(30) * 86_400
    model = polynomials.model(*DATA)
    model.predict = Days(days, DATA[2])
    (tmp_path / "new.csv").write_text("t\n01/02/2024\n03/02/2024\n")
    request = Request.of(tmp_path / "out.csv", tmp_path / "new.csv", {"dates": "dmy"})
    request.write(ml.compare([model], rng=0), 0.95)
    assert pd.read_csv(tmp_path / "out.csv")["mean"].tolist() == [31, 33]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("silent --predict out.csv", "cannot predict"),
        ("ready,silent --predict out.csv --at other.csv", "other.csv: To predict height, the new"),
        ("ready --at new.csv", "add --predict"),
        ("ready --at new.csv --predict other.csv", "overwrite"),
        ("ready --predict absent.xlsx", "no such table"),
        ("ready --level 100", "not a level"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(line, message, marglik):
    Path("other.csv").write_text("time\n1\n2\n")
    done = marglik(f"run models.py:{line}")
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in " ".join(done.stderr.split())
