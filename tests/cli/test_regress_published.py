"""Textbook data sets through the command line, against values calculated in other ways."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from marglik.cli.main import app

SLEEPSTUDY = ["Intercept=Normal(250, 100)", "Days=Normal(0, 20)", "cor(Subject)=LKJ(2)"]
SLEEPSTUDY += ["sd(Subject)=HalfNormal(50)", "noise_sd=HalfNormal(50)"]
TURTLES = ["Intercept=Normal(0, 3.162278)", "x=Normal(0, 3.162278)", "var(clutch)=stats.lomax(1)"]
CBPP = ["Intercept=Normal(0, 2.5)", "slopes=Normal(0, 2.5)", "sd(herd)=HalfNormal(1)"]
CASES = {
    "sleep": (
        ["--jzs", "--paired=ID"],
        {"extra ~ 1": 0, "extra ~ group": np.log(17.2589)}
        | {"extra ~ group where group > 0": np.log(34.4165)},
    ),
    "puzzles": (
        ["--jzs"],
        {
            "RT ~ (1 | ID)": 11.6219,
            "RT ~ shape + (1 | ID)": 11.6219 + np.log(2.865),
            "RT ~ shape + color + (1 | ID)": 11.6219 + np.log(11.89),
            "RT ~ shape * color + (1 | ID)": 11.6219 + np.log(4.440),
        },
    ),
    "sleepstudy": (
        [f"--prior={each}" for each in SLEEPSTUDY],
        {
            "Reaction ~ Days + (1 | Subject)": -907.250,
            "Reaction ~ Days + (Days || Subject)": -888.924,
            "Reaction ~ Days + (Days | Subject)": -889.512,
        },
    ),
    "turtles": (
        ["--family=probit", *(f"--prior={each}" for each in TURTLES)],
        {"y ~ x": -156.479, "y ~ x + (1 | clutch)": -156.720},
    ),
    "cbpp": (
        ["--family=binomial", "--trials=size", *(f"--prior={each}" for each in CBPP)],
        {"incidence ~ C(period)": -108.886, "incidence ~ C(period) + (1 | herd)": -102.201},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_checked_values(name, data_file):
    flags, expected = CASES[name]
    words = ["regress", str(data_file(f"{name}.csv")), *expected, *flags, "--seed=0", "--json"]
    done = CliRunner().invoke(app, words)
    assert done.exit_code == 0
    key = "log_bayes_factor_vs_intercept" if "--jzs" in flags else "log_z"
    found = {row["name"]: row[key] for row in json.loads(done.stdout)["models"]}
    assert found == pytest.approx(expected, abs=0.03)
