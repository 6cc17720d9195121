import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import marglik as ml
from marglik.cli.main import app
from marglik.models import regression


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    mass, age = rng.normal(size=(2, 40))
    y = 2 * mass + rng.normal(size=40)
    frame = pd.DataFrame(
        {"y": y, "body mass": mass, "age": age, "sick": np.where(y > 0, "yes", "no")}
    )
    frame.loc[5, "age"] = np.nan
    return frame


@pytest.fixture
def regress(table, tmp_path):
    path = tmp_path / "birds.csv"
    path.write_text("Birds;;;\n" + table.to_csv(sep=";", decimal=",", index=False), "cp1252")
    return lambda *words: CliRunner().invoke(app, ["regress", str(path), *words, "--seed", "0"])


def test_it_prints_the_ranking_the_estimates_the_priors_and_the_dropped_rows(regress):
    done = regress("y ~ age", "y ~ body mass")
    assert done.exit_code == 0
    assert done.stdout.splitlines()[1].startswith("y ~ body mass")
    for words in ("trusted", "Estimates for y ~ body mass", "LogUniform", "on 39 rows"):
        assert words in done.stdout
    assert "Dropped 1 of 40 rows" in done.stderr


def test_priors_on_the_command_line_are_those_of_python(regress, table):
    formula = "y ~ body mass + poly(age, degree=2)"
    flags = ["body mass=Normal(1, 2)", "poly(age, degree=2) = Normal(0, 3)"]
    flags += ["noise_variance=InverseGamma(2, scale=3)"]
    arguments = [formula, "--conjugate", *(f"--prior={flag}" for flag in flags)]
    (row,) = json.loads(regress(*arguments, "--json").stdout)["models"]
    prior = {
        "body mass": ml.Normal(1, 2),
        "slopes": ml.Normal(0, 3),
        "noise_variance": ml.InverseGamma(2, scale=3),
    }
    assert row["log_z"] == pytest.approx(
        regression(table, formula, prior=prior, conjugate=True).exact_log_z
    )
    assert row["priors"]["body mass"] == "Normal(mean=1, sd=2 * noise_sd)"
    assert abs(row["estimates"]["body mass"]["mean"] - 2) < 0.5


def test_a_yes_or_no_response(regress):
    done = regress("sick ~ 1", "sick ~ body mass", "--family", "logistic", "--tol=0.05", "--json")
    assert json.loads(done.stdout)["best"] == "sick ~ body mass"
    assert "'sick' is 'yes'" in done.stderr


def test_all_subsets_are_listed_and_saved(regress, tmp_path):
    out = tmp_path / "run.mlk"
    flags = ["--all-subsets", "--model-prior=by-size", "--top=0", "--json", f"--out={out}"]
    document = json.loads(regress("y ~ . - sick", *flags).stdout)
    assert document["inclusion_probabilities"]["body mass"] > 0.999
    shares = {row["name"]: row["probability"] for row in document["models"]}
    assert ml.load(out).probabilities == pytest.approx(shares)


@pytest.mark.parametrize("words", [["y ~ age", "y ~ body mass"], ["y ~ . - sick", "--all-subsets"]])
def test_the_g_prior_emits_no_log_z(regress, words):
    rows = json.loads(regress(*words, "--g-prior", "n", "--json").stdout)["models"]
    assert {(row["log_z"], row["log_z_error"]) for row in rows} == {(None, None)}
    assert "log B vs intercept" in regress(*words, "--g-prior", "39").stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["y ~ age", "exp(y) ~ age"], "different responses"),
        (["y ~ age", "y ~ 1", "--all-subsets"], "one formula"),
        (["y ~ age", "--prior", "Normal(0, sd=1)"], "NAME=PRIOR"),
        (["y ~ age", "--g-prior", "many"], "positive number"),
        (["y ~ age", "--prior", "noise_sd=Gamma(2, 1)"], "Gamma(a, rate=...)"),
        (["y ~ age", "--g-prior", "n", "--out", "run.mlk"], "--json"),
        (["y ~ age", "--model-prior", "by-size"], "--all-subsets"),
    ],
)
def test_bad_input_exits_with_status_2(regress, words, message):
    done = regress(*words)
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize("flags", [[], ["--jzs"], ["--g-prior=n"]])
@pytest.mark.parametrize("words", [["y ~ age", "y ~ body mass"], ["y ~ . - sick", "--all-subsets"]])
def test_predictions_and_averages(regress, table, tmp_path, words, flags):
    (tmp_path / "new.csv").write_text("age,body mass\n0,1\n")
    done = regress(*words, *flags, "--predict", str(tmp_path / "new.csv"), "--average", "--json")
    slope, level = np.polyfit(*table.dropna()[["body mass", "y"]].T.to_numpy(), 1)
    (row,) = pd.read_csv(tmp_path / "new-predicted.csv").to_dict("records")
    assert row["mean"] == pytest.approx(level + slope, abs=0.12)
    assert row["new_low"] < row["low"] < row["mean"] < row["high"] < row["new_high"]
    averages = json.loads(done.stdout)["averaged_coefficients"]
    assert averages["body mass"]["mean"] == pytest.approx(slope, abs=0.1)
