"""Speed, accuracy and memory of the evidence of every data set.

python -m benchmarks.occam report     the default against 10^8 simple Monte Carlo samples
python -m benchmarks.occam scale      wide priors, and 2^16 data sets
python -m benchmarks.occam coverage   how often the reported errors cover the truth
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import betaln
from threadpoolctl import threadpool_limits

import marglik as ml
from benchmarks.records import markdown, peak_megabytes
from marglik.occam import BinaryRegression, IndependentModel, murray, tabulate

REFERENCE = Path(__file__).parent.parent / "tests" / "occam" / "reference" / "evidence.csv"
REQUIRED_SPEEDUP = 20


def timed(function, *arguments, **keywords):
    start = time.process_time()
    outcome = function(*arguments, **keywords)
    return outcome, time.process_time() - start


def report(samples: int) -> None:
    exact = pd.read_csv(REFERENCE, index_col=0).loc[list(murray.spellings())]
    rows, seconds, worst = [], [], []
    for method, count in (("default", None), (f"{samples:.0e} samples", samples)):
        table, spent = timed(murray.example_table, samples=count)
        misses = np.array([abs(table.evidence[name] / exact[name] - 1) for name in exact])
        seconds.append(spent)
        worst.append(misses.max())
        cells = f"{spent:.2f}", f"{misses.max():.1e}", f"{np.median(misses):.1e}"
        rows.append([method, *cells, f"{peak_megabytes():.0f}"])
    print(markdown(["Method", "CPU s", "Largest miss", "Median miss", "Peak MB so far"], rows))
    speedup = seconds[1] / seconds[0]
    print(f"Default: {speedup:.0f} times faster, {worst[1] / worst[0]:.0f} times more accurate.")
    if speedup < REQUIRED_SPEEDUP or worst[0] >= worst[1]:
        raise SystemExit(f"It should be {REQUIRED_SPEEDUP} times faster, and more accurate.")


def scale() -> None:
    features = np.random.default_rng(0).normal(size=(16, 8))
    cases = {f"H3, prior sd {sd:g}": murray.example_models(sd)["H3"] for sd in (1, 30, 1e3, 1e6)}
    for weights in (2, 3, 8):
        model = BinaryRegression(features[:, :weights], ml.Normal(0, 1))
        cases[f"2^16 data sets, {weights} weights, prior sd 1"] = model
    rows = []
    for name, model in cases.items():
        table, spent = timed(tabulate, {"model": model})
        errors = table.relative_error["model"]
        cells = f"{spent:.2f}", f"{errors.max():.0e}", f"{np.median(errors):.0e}"
        rows.append([name, *cells, f"{peak_megabytes():.0f}"])
    print(markdown(["Model", "CPU s", "Largest error", "Median error", "Peak MB so far"], rows))
    models = {str(k): BinaryRegression(features[:, k : k + 2], ml.Normal(0.3, 1)) for k in range(3)}
    _, spent = timed(tabulate(models).order)
    print(f"Ordering 2^16 data sets under 3 models: {spent:.1f} CPU s, {peak_megabytes():.0f} MB.")


def coverage(seeds: int) -> None:
    """Independent coins, in groups that share a Beta prior: the evidences are Beta functions."""
    rows = []
    for groups, size, a in ((2, 4, 1.0), (3, 3, 0.02), (6, 2, 0.5), (10, 1, 0.1)):
        prior = {"chance": ml.Beta(a, a, shape=groups)}
        model = IndependentModel(
            prior, lambda p, size=size: p["chance"].repeat(size, axis=-1), vectorized=True
        )
        heads = model.data_sets.reshape(-1, groups, size).sum(axis=2)
        exact = np.exp((betaln(a + heads, a + size - heads) - betaln(a, a)).sum(axis=1))
        tables = [tabulate({"m": model}, effort="quick", rng=seed) for seed in range(seeds)]
        out = np.array([abs(table.evidence["m"] - exact) / table.error["m"] for table in tables])
        shares = (f"{(out <= errors).mean():.1%}" for errors in (1, 2, 4))
        rows.append([f"{groups} parameters, Beta({a:g}, {a:g})", *shares])
    print(markdown(["Model", "Within 1 error", "Within 2", "Within 4"], rows))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "study", nargs="?", choices=["report", "scale", "coverage"], default="report"
    )
    parser.add_argument("--samples", type=float, default=1e8)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    with threadpool_limits(1):
        if options.study == "report":
            report(int(options.samples))
        elif options.study == "scale":
            scale()
        else:
            coverage(options.seeds)


if __name__ == "__main__":
    main()
