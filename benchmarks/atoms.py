"""Accuracy and speed of the engine for atoms.

python -m benchmarks.atoms toy          error^2 x CPU seconds on BayeSys's toy, by the linear path
python -m benchmarks.atoms footprint    the cost of a move as the spectrum and the lines grow
python -m benchmarks.atoms coverage     do the reported errors cover exact answers?
python -m benchmarks.atoms galaxies     Richardson & Green's P(k); needs MARGLIK_DATA
"""

import argparse
import os
import time
import warnings
from pathlib import Path

import numpy as np

import marglik as ml
from marglik.engines.atoms.compiled.mover import linear_mover
from marglik.engines.atoms.moves.guide import Guide
from marglik.engines.atoms.moves.walk import Walk
from tests.engines.atoms import problems

GALAXY_COUNTS = {3: 0.061, 4: 0.128, 5: 0.182, 6: 0.199, 7: 0.160, 8: 0.109}


def timed(model, **options):
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=ml.UntrustedResultWarning):
        result = ml.evidence(model, progress=False, **options)
    return result, time.process_time() - start


def toy(args) -> None:
    model, (log_z, probabilities) = problems.linear_toy(), problems.TOY[0.5]
    timed(model, tol=1, rng=0, effort="quick")  # Compiles.
    results, seconds = zip(*(timed(model, rng=seed) for seed in range(args.seeds)), strict=True)
    squared = np.mean([(result.log_z - log_z) ** 2 for result in results])
    counts = [[r.count_probabilities("atoms")[n] for n in (1, 2, 3, 4)] for r in results]
    print(f"rms error {squared**0.5:.4f}; reported {np.mean([r.log_z_error for r in results]):.4f}")
    print(f"worst P(n) off by {np.abs(np.subtract(counts, probabilities)).max():.4f}")
    print(f"{np.mean(seconds):.2f} CPU s; error^2 x CPU s = {squared * np.mean(seconds):.6f}")


def footprint(args) -> None:
    print("channels  width  microseconds a move")
    for channels, width in [(500, 10), (5000, 10), (50_000, 10), (5000, 100)]:
        x, rng = np.arange(float(channels)), np.random.default_rng(0)
        attributes = {"centre": ml.Uniform(0, channels), "width": ml.Uniform(width, 1.1 * width)}
        prior = {"lines": ml.Atoms(attributes, range(5, 15))}
        model = ml.LinearModel(prior, rng.normal(size=channels), "gaussian", constants=x)
        points, chain = model.space.sample(4, rng), linear_mover(model).chain
        chain.menu[:] *= 300  # So that building the mock data once does not count.
        guide = Guide(model.space, points)
        for _ in range(2):  # The first time compiles.
            walk = Walk(
                model.space, model.evaluate, points.copy(), np.zeros(4), 1, None, guide, rng
            )
            start = time.process_time()
            chain(walk, np.full(chain.n_scales, 0.01))
        print(f"{channels:8} {width:6} {(time.process_time() - start) / walk.n_calls * 1e6:8.2f}")


def coverage(args) -> None:
    print("problem             trusted  within 2 errors  worst  rms error  CPU s")
    for name in args.only or problems.EXACT:
        model, log_z = problems.EXACT[name]()
        runs = [timed(model, tol=args.tol or 0.05, rng=seed) for seed in range(args.seeds)]
        misses = np.array([(r.log_z - log_z, r.log_z_error) for r, _ in runs if r.trusted])
        misses = misses if len(misses) else np.array([[np.nan, np.nan]])
        scores = np.abs(misses[:, 0] / misses[:, 1])
        print(
            f"{name:20} {sum(r.trusted for r, _ in runs):3}/{args.seeds:<3} {sum(scores < 2):10} "
            f"{scores.max():11.1f} {np.mean(misses[:, 0] ** 2) ** 0.5:10.4f} "
            f"{np.mean([seconds for _, seconds in runs]):6.1f}",
            flush=True,
        )


def galaxies(args) -> None:
    folder = Path(os.environ.get("MARGLIK_DATA", "../shared/data"))
    model = ml.models.mixture_of_unknown_size(np.loadtxt(folder / "galaxy.csv", skiprows=1))
    result, seconds = timed(model, tol=args.tol or 0.01, rng=0)
    found = result.count_probabilities("components")
    print(result, f"{result.n_calls:,} calls, {seconds:.0f} CPU s, stopped by {result.stop_reason}")
    for count, published in GALAXY_COUNTS.items():
        print(f"P(k = {count}) = {found[count]:.3f}; published {published:.3f}")
    print(*result.warnings, *result.components("components"), sep="\n")


def main() -> None:
    studies = {study.__name__: study for study in (toy, footprint, coverage, galaxies)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=studies)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--tol", type=float)
    parser.add_argument("--only", nargs="+", choices=problems.EXACT, help="problems for coverage")
    args = parser.parse_args()
    studies[args.study](args)


if __name__ == "__main__":
    main()
