"""CPU time and memory of reading tables and comparing regressions.

python -m benchmarks.regression [PART ...] [--rows N] [--sets N]

The parts are subsets, mixed, race, crossed, groups, rows and calibration.
The race needs R with the BayesFactor package, which Debian has as r-cran-bayesfactor.
"""

import argparse
import os
import resource
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

import marglik as ml
from marglik.models import all_subsets, jzs, regression, regressions
from marglik.tables import read_table

DATA = Path(os.environ.get("MARGLIK_DATA", Path(__file__).parents[2] / "shared" / "data"))
PREDICTORS = ["x1", "x1 + x2", "x1 + x2 + x3 + x4 + x5"]
RESPONSES = {"gaussian": "y", "logistic": "hit", "probit": "hit", "poisson": "count"}
PUZZLES = ["", "shape + ", "shape + color + ", "shape * color + "]
# Prints CPU seconds and the largest proportional error, as BayesFactor reports it.
IN_R = """
suppressMessages(library(BayesFactor)); data(puzzles); set.seed(0)
ranked <- function(n) sapply(commandArgs(TRUE), function(terms) extractBF(lmBF(
    as.formula(terms), puzzles, whichRandom = "ID", iterations = n, progress = FALSE))$error)
invisible(ranked(100))
for (n in c(1e4, 1e5, 1e6)) cat(n, sum(system.time(errors <- ranked(n))[1:2]), max(errors), "\\n")
"""


def timed(label: str, work: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    start = time.process_time()
    outcome = work(*arguments, **keywords)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{label:<44}{time.process_time() - start:7.2f} s   peak so far {peak:5.0f} MiB")
    return outcome


def simulated(n_rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    table = pd.DataFrame({f"x{number}": rng.normal(size=n_rows) for number in range(1, 6)})
    signal = table["x1"] / 2 + table["x2"] / 10
    return table.assign(
        y=signal + rng.normal(size=n_rows),
        hit=rng.binomial(1, special.expit(signal)),
        count=rng.poisson(np.exp(signal)),
    )


def compare_formulas(table: pd.DataFrame, family: str) -> ml.Comparison:
    formulas = [f"{RESPONSES[family]} ~ {predictors}" for predictors in PREDICTORS]
    return ml.compare(regressions(table, formulas, family=family), rng=0)


def many_rows(n_rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.csv"
        simulated(n_rows).to_csv(path, index=False, float_format="%.8g")
        timed("pandas.read_csv, for scale", pd.read_csv, path)
        table = timed(f"read {n_rows:,} rows ({path.stat().st_size >> 20} MiB)", read_table, path)
    for family in RESPONSES:
        comparison = timed(f"three {family} models", compare_formulas, table, family)
        print(f"  best: {comparison.best}; trusted: {comparison.trusted}")


def published(name: str) -> pd.DataFrame | None:
    if (DATA / name).exists():
        return read_table(DATA / name)
    print(f"Skipped: {name} is not in MARGLIK_DATA ({DATA})")
    return None


def one_model(label: str, table: Any, formula: str, **options: Any) -> None:
    result = timed(label, lambda: ml.evidence(regression(table, formula, **options), rng=0))
    answer = f"{result.log_z:.3f} +- {result.log_z_error:.3f}"
    print(f"  log Z {answer} in {result.n_calls:,} calls; trusted: {result.trusted}")


def us_crime() -> None:
    if (crime := published("uscrime.csv")) is None:
        return
    logged = np.log(crime.drop(columns="So")).assign(So=crime["So"])
    for label, g in {"g-prior": 47, "default prior": None}.items():
        ranking = timed(f"2^15 US crime subsets, {label}", all_subsets, logged, "y ~ .", g=g, rng=0)
        print(f"  best: {ranking.best}")


def sleepstudy() -> None:
    if (table := published("sleepstudy.csv")) is None:
        return
    stated = {"Intercept": ml.Normal(250, 100), "Days": ml.Normal(0, 20)}
    stated |= dict.fromkeys(["sd", "noise_sd"], ml.HalfNormal(50))
    for label, prior in {"stated": stated, "default": None}.items():
        for term in ("(1 | Subject)", "(Days || Subject)", "(Days | Subject)"):
            one_model(f"{term}, {label} priors", table, f"Reaction ~ Days + {term}", prior=prior)


def crossed() -> None:
    rng = np.random.default_rng(0)
    subjects, items = np.divmod(np.arange(50_000), 100)
    designs = {"every pair once": (subjects, items)}
    designs["pairs at random"] = rng.integers(0, 500, 50_000), rng.integers(0, 100, 50_000)
    for label, (subject, item) in designs.items():
        x, noise = rng.normal(size=(2, 50_000))
        y = x / 4 + rng.normal(0, 0.7, 500)[subject] + rng.normal(0, 0.4, 100)[item] + noise
        table = {"y": y, "x": x, "subject": subject, "item": item}
        one_model(f"500 x 100 crossed, {label}", table, "y ~ x + (1 | subject) + (1 | item)")


def many_groups() -> None:
    rng = np.random.default_rng(0)
    for size in (10, 20):
        group, x = np.repeat(np.arange(1000), size), rng.normal(size=1000 * size)
        hit = rng.binomial(1, special.expit(x / 2 + rng.normal(size=1000)[group]))
        table, label = {"hit": hit, "x": x, "g": group}, f"logistic, 1,000 groups of {size}"
        one_model(label, table, "hit ~ x + (1 | g)", family="logistic")


def race() -> None:
    """Both are timed after a first call, so that neither pays for loading its libraries."""
    if (table := published("puzzles.csv")) is None:
        return
    formulas = [f"RT ~ {terms}(1 | ID)" for terms in PUZZLES]
    jzs(table, formulas, rng=1)
    ranking = timed("puzzles, four JZS models", jzs, table, formulas, rng=0)
    print(f"  largest error {max(each.log_z_error for each in ranking.results.values()):.5f}")
    if shutil.which("Rscript") is None:
        print("Skipped BayesFactor: there is no Rscript")
        return
    command = ["Rscript", "-e", IN_R, *(f"RT ~ {terms}ID" for terms in PUZZLES)]
    for line in subprocess.check_output(command, text=True).splitlines():
        n, seconds, error = map(float, line.split())
        print(f"{f'BayesFactor, {n:,.0f} iterations':<44}{seconds:7.2f} s   error {error:.5f}")


def calibration(n_sets: int) -> None:
    """Whether intervals cover new rows, and how often the check of fit fires, rightly or not."""
    rng, group = np.random.default_rng(0), np.resize(np.arange(10), 300)
    responses: dict[str, Callable[[Any], Any]] = {
        "gaussian": rng.normal,
        "gaussian, with groups": lambda eta: rng.normal(eta + rng.normal(size=10)[group]),
        "student-t": lambda eta: eta + rng.standard_t(3, 300),
        "logistic": lambda eta: rng.binomial(1, special.expit(eta)),
        "poisson": lambda eta: rng.poisson(np.exp(eta + 2)),
        "negative-binomial": lambda eta: rng.negative_binomial(3, 3 / (3 + np.exp(eta + 2))),
        "ordinal": lambda eta: np.digitize(eta + rng.logistic(size=300), [-1, 0, 1]),
    }
    print(f"{'':<24}in 68%  in 95%  alarms: true model  curve left out")
    for label, respond in responses.items():
        family, terms = label.partition(",")[0], "y ~ x" + " + (1 | g)" * ("," in label)
        covered, alarms = [], np.zeros(2)
        for _ in range(n_sets):
            x = rng.uniform(-2, 2, 300)
            for is_wrong in (0, 1):
                y = respond(x / 2 + is_wrong * (1 - 0.75 * x**2))
                table = pd.DataFrame({"x": x, "g": group, "y": y})
                model = regression(table[:150], terms, family=family)
                # Poisson counts about a wrong curve are already untrusted, as overdispersed.
                result = ml.compare({"": model}, tol=0.1, rng=rng)[""]
                alarms[is_wrong] += result.fit is None or result.fit.is_poor
                if not is_wrong:
                    new = result.predict(table[150:], observations=True)
                    ends = np.array([new.interval(0.68), new.interval(0.95)])
                    covered.append(((ends[:, 0] <= y[150:]) & (y[150:] <= ends[:, 1])).mean(axis=1))
        narrow, wide = np.mean(covered, axis=0)
        print(f"{label:<24}{narrow:6.1%}{wide:8.1%}{alarms[0]:14.0f} of {n_sets}{alarms[1]:10.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="all of them by default")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--sets", type=int, default=50)
    given = parser.parse_args()
    parts = {
        "subsets": us_crime,
        "mixed": sleepstudy,
        "race": race,
        "crossed": crossed,
        "groups": many_groups,
        "rows": lambda: many_rows(given.rows),
        "calibration": lambda: calibration(given.sets),
    }
    for part in given.parts or parts:
        parts[part]()
