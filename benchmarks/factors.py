"""Factor models: reference values, a questionnaire with gaps, twenty variables, and a million rows.

python -m benchmarks.factors [references | bfi | twenty | million] [--seed N]
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import marglik as ml
from marglik.models import factor_analysis
from marglik.tables import read_table

DATA = Path(os.environ.get("MARGLIK_DATA", Path(__file__).parents[2] / "shared" / "data"))

# MacKay (2004), "Using BayeSys": sums of products of 152 points whose mean is known to be zero.
SUMS = np.array(
    [
        [3.2469e6, 2.81641e6, 5.69258e6],
        [2.81641e6, 3.75222e6, 4.88881e6],
        [5.69258e6, 4.88881e6, 2.13158e7],
    ]
)
WIDE = 2 * np.e**2
# (whether the loading is free, the prior sd of log s^2) -> log Z and Information.
MACKAY = {
    (False, 2): (-3008.156, 45.86),
    (True, 2): (-3000.441, 51.76),
    (False, WIDE): (-2997.984, 35.71),
    (True, WIDE): (-2990.042, 41.46),
}
EXCHANGE_RATES = {1: -1014.271, 2: -903.210, 3: -905.36}


def mackay(free, sd_log):
    return factor_analysis(
        covariance=SUMS,
        n=152,
        divisor=1,
        mean="known",
        loadings=[np.nan if free else 1] * 3,
        loading_sd=1,
        noise=ml.LogNormal(0, 2),
        factor_variance=ml.LogNormal(0, sd_log),
        name=f"MacKay, {'free' if free else 'fixed'}, sd {sd_log:.3g}",
    )


def exchange_rates(path, k):
    """The model of Lopes & West (2004)."""
    return factor_analysis(
        read_table(path),
        mean=0,
        loadings=np.tril(np.full((6, k), np.nan)),
        loading_sd=1,
        noise=ml.InverseGamma(1.1, scale=0.05),
        name=f"exchange rates, {k}",
    )


def simulated(n, seed, variables=20, factors=3):
    rng = np.random.default_rng(seed)
    loadings = 0.6 * rng.normal(size=(factors, variables))
    noise = rng.normal(size=(n, variables)) * rng.uniform(0.5, 1, variables)
    return rng.normal(size=(n, factors)) @ loadings + noise


def timed(function, *arguments, **keywords):
    start = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start


def show(model, reference="", **keywords):
    result, seconds = timed(ml.evidence, model, progress=False, **keywords)
    print(
        f"{model.name:24} {result.log_z:14.3f} +- {result.log_z_error:.3f} {reference:>10} "
        f"H {result.information:6.2f} {result.n_calls:10,} calls {seconds:6.1f} CPU s "
        f"{'trusted' if result.trusted else 'NOT TRUSTED'}",
        flush=True,
    )
    return result, seconds


def references(seed):
    for case, (log_z, _) in MACKAY.items():
        show(mackay(*case), log_z, rng=seed)
    if not DATA.is_dir():
        print(f"Skipped the exchange rates: there is no MARGLIK_DATA ({DATA}).")
        return
    for k, log_z in EXCHANGE_RATES.items():
        show(exchange_rates(DATA / "exchange_rates.csv", k), log_z, rng=seed)


def counted(models, label, **keywords):
    runs = [show(model, **keywords) for model in models]
    best = ml.compare({result.name: result for result, _ in runs}).best
    print(f"{label}. Found: {best}, in {sum(seconds for _, seconds in runs):.0f} CPU s.")


def bfi(seed):
    if not DATA.is_dir():
        print(f"Skipped bfi: there is no MARGLIK_DATA ({DATA}).")
        return
    rows = read_table(DATA / "bfi.csv")
    counted((factor_analysis(rows, k) for k in range(9)), "bfi", tol=0.1, rng=seed)


def twenty(seed):
    rows = simulated(500, seed)
    counted((factor_analysis(rows, k) for k in range(5)), "True: 3 factors", tol=0.1, rng=seed)


def million(seed):
    rows = pd.DataFrame(simulated(10**6, seed)).add_prefix("x")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.csv"
        rows.to_csv(path, index=False, float_format="%.6f")
        table, reading = timed(read_table, path)
    model, reducing = timed(factor_analysis, table, 3)
    print(f"A million rows of 20: read in {reading:.1f} CPU s, reduced in {reducing:.1f}.")
    for label, each in {"500": factor_analysis(rows[:500], 3), "A million": model}.items():
        print(f"{label} rows:")
        show(each, tol=0.1, rng=seed)


def main(description, *studies):
    named = {study.__name__: study for study in studies}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("study", nargs="?", choices=named)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with threadpool_limits(1):
        for name in [given.study] if given.study else named:
            named[name](given.seed)


if __name__ == "__main__":
    main(__doc__, references, bfi, twenty, million)
