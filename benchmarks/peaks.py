"""Thirty peaks in 5,000 channels: how many are recovered, and how soon?

python -m benchmarks.peaks [--peaks 30] [--channels 5000] [--tol 1] [--seed 0]
python -m benchmarks.peaks --gamma    three lines of a real spectrum; needs MARGLIK_DATA
python -m benchmarks.peaks --clean 8  the warnings on so many small, clean spectra of each kind
"""

import argparse
import time
import warnings
from collections import Counter

import numpy as np

import marglik as ml
from benchmarks.suite.case import read_data

WIDTHS = (8, 30)  # full widths at half maximum, in channels
HEIGHTS = (5, 50)  # in units of the noise
# Kind -> the centres, widths and heights of lines in 100 channels, and options that fit them.
CLEAN = {
    "no line": ([], [], [], {}),
    "faint": ([50], [6], [3], {}),
    "three lines": ([20, 50, 80], [4, 8, 6], [10, 30, 6], {}),
    "blend": ([46, 54], [7, 9], [20, 12], {}),
    "two channels wide": ([30, 70], [2, 2.5], [12, 20], {}),
    "broad": ([50], [22], [15], {}),
    "near an end": ([9, 60], [8, 6], [15, 10], {}),
    "counts": ([30, 65], [6, 10], [25, 60], {"noise": "poisson"}),
    "rounded": ([50], [18], [20], {}),
}


def spectrum(n_peaks: int, n_channels: int, rng: np.random.Generator):
    """x, y and the true centres: jittered about even places, on a curved baseline."""
    x = np.arange(float(n_channels))
    centres = (np.arange(n_peaks) + rng.uniform(0.1, 0.9, n_peaks)) * n_channels / n_peaks
    widths, heights = rng.uniform(*WIDTHS, n_peaks), rng.uniform(*HEIGHTS, n_peaks)
    lines = heights @ 0.5 ** (4 * ((x - centres[:, None]) / widths[:, None]) ** 2)
    baseline = 20 + 5 * (x / n_channels) ** 2
    return x, baseline + lines + rng.normal(size=n_channels), centres


def gamma(seed: int) -> None:
    table = read_data("gamma_hpge.csv")
    options = {"noise": "poisson", "x_range": (570, 680), "width_law": "shared"}
    model = ml.models.peaks(table["keV"], table["counts"], **options)
    start = time.process_time()
    result = ml.evidence(model, tol=0.3, rng=seed)
    print(result, *result.components("peaks"), sep="\n")
    print(f"{time.process_time() - start:.1f} CPU seconds, {result.n_calls:,} calls")


def clean(seeds: range, tol: float, max_time: float | None) -> None:
    """The model is true of these spectra, so each warning is a false alarm."""
    warnings.simplefilter("ignore", ml.UntrustedResultWarning)
    x = np.arange(100.0)
    for kind, (centres, widths, heights, options) in CLEAN.items():
        codes = Counter()
        for seed in seeds:
            rng = np.random.default_rng(seed)
            places = np.add(centres, rng.uniform(-1, 1, len(centres)))
            mean = 20 + x / 30 + 0.5 ** (4 * ((x[:, None] - places) / widths) ** 2) @ heights
            y = rng.poisson(mean) if options else rng.normal(mean)
            model = ml.models.peaks(x, y.round() if kind == "rounded" else y, **options)
            result = ml.evidence(model, tol=tol, rng=seed, max_time=max_time)
            codes.update(each.code for each in result.warnings)
        print(f"{kind:20} {dict(codes) or 'no warnings'}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peaks", type=int, default=30)
    parser.add_argument("--channels", type=int, default=5000)
    parser.add_argument("--tol", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--known-noise", action="store_true")
    parser.add_argument("--max-time", type=float)
    parser.add_argument("--gamma", action="store_true")
    parser.add_argument("--clean", type=int, metavar="SEEDS")
    args = parser.parse_args()
    if args.clean:
        clean(range(args.seed, args.seed + args.clean), args.tol, args.max_time)
        return
    if args.gamma:
        gamma(args.seed)
        return
    x, y, centres = spectrum(args.peaks, args.channels, np.random.default_rng(args.seed))
    model = ml.models.peaks(x, y, noise=1.0 if args.known_noise else None)
    start = time.process_time()
    result = ml.evidence(model, tol=args.tol, rng=args.seed, max_time=args.max_time)
    cpu_s = time.process_time() - start
    found = np.array([c.mean["centre"] for c in result.components("peaks") if c.probability > 0.5])
    near = abs(found[:, None] - centres) < WIDTHS[0] / 2
    counts = {k: round(p, 3) for k, p in result.count_probabilities("peaks").items() if p > 0.005}
    print(f"log Z = {result.log_z:.2f} +- {result.log_z_error:.2f}; trusted: {result.trusted}")
    print(f"Recovered {near.any(axis=0).sum()} of {args.peaks}; {(~near.any(axis=1)).sum()} false")
    print(f"P(count): {counts}")
    print(f"{cpu_s:.1f} CPU seconds, {result.n_calls:,} calls", *result.warnings, sep="\n")


if __name__ == "__main__":
    main()
