"""CPU time and memory of reading tables and comparing regressions.

python -m benchmarks.regression [--rows N]
"""

import argparse
import os
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

import marglik as ml
from marglik.models import all_subsets, regressions
from marglik.tables import read_table

DATA = Path(os.environ.get("MARGLIK_DATA", Path(__file__).parents[2] / "shared" / "data"))
PREDICTORS = ["x1", "x1 + x2", "x1 + x2 + x3 + x4 + x5"]
RESPONSES = {"gaussian": "y", "logistic": "hit", "probit": "hit", "poisson": "count"}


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


def us_crime() -> None:
    if not (DATA / "uscrime.csv").exists():
        print(f"Skipped US crime: uscrime.csv is not in MARGLIK_DATA ({DATA})")
        return
    crime = read_table(DATA / "uscrime.csv")
    logged = np.log(crime.drop(columns="So")).assign(So=crime["So"])
    for label, g in {"g-prior": 47, "default prior": None}.items():
        ranking = timed(f"2^15 US crime subsets, {label}", all_subsets, logged, "y ~ .", g=g, rng=0)
        print(f"  best: {ranking.best}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    n_rows = parser.parse_args().rows
    us_crime()
    many_rows(n_rows)
