import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import marglik as ml
from marglik.cli.main import app
from tests.results.made import bare, cut_short

DEMO = Path(__file__).parents[2] / "examples" / "demo.py"


def marglik(*arguments, folder):
    command = [sys.executable, "-m", "marglik", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=False)


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, ["report", *arguments])


def test_the_demo_explains_its_winner_and_ends_with_a_report(tmp_path):
    done = marglik("run", DEMO, "--seed", 0, "--report", "demo.html", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert 'The data favour "damped" over' in done.stdout
    page = (tmp_path / "demo.html").read_text("utf-8")
    for words in ("Trusted.", "Fit against penalty", "stays ahead", "Data against Mock", "numpy"):
        assert words in page


def test_saved_runs_are_joined_and_exported(report):
    bare(0.0, name="model").save("first.mlk")
    ml.Comparison({"model": bare(-1.0), "other": bare(-2.0)}).save("second.mlk")
    done = report(
        "first.mlk", "second.mlk", "first.mlk", "--json", "--csv", "t.csv", "--markdown", "t.md"
    )
    assert done.exit_code == 0
    names = [model["name"] for model in json.loads(done.stdout)["models"]]
    assert names == ["model (first)", "model (second)", "other"]
    for file in ("report.html", "t.csv", "t.md"):
        assert "model (second)" in Path(file).read_text("utf-8")


def test_an_untrusted_run_is_reported_with_status_3(report):
    cut_short().save("run.mlk")
    assert report("run.mlk", "-o", "page.html").exit_code == 3
    assert "Not trusted" in Path("page.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.mlk", "absent.mlk"], "absent.mlk"),
        (["empty"], "no .mlk files"),
        (["a.mlk", "b.mlk"], "different data"),
        (["a.mlk", "--out", "b.mlk"], "saved results"),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(arguments, message, tmp_path):
    bare(0.0, data=np.zeros(2)).save(tmp_path / "a.mlk")
    bare(1.0, data=np.ones(2)).save(tmp_path / "b.mlk")
    (tmp_path / "empty").mkdir()
    done = marglik("report", *arguments, folder=tmp_path)
    assert done.returncode == 2
    assert message in " ".join(done.stderr.split())
    assert "Traceback" not in done.stderr
    assert ml.load(tmp_path / "b.mlk").log_z == 1
