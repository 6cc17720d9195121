"""Is the gradient engine's error bar true, and what does it cost?

    python -m benchmarks.hierarchies --seeds 10 --out hierarchies.jsonl
    python -m benchmarks.hierarchies crossed volatility --seeds 3 --tol 0.01
    python -m benchmarks.hierarchies --summarise hierarchies.jsonl

The peak memory is that of the whole process, so name one family to measure it.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np

import marglik as ml
from benchmarks import records
from benchmarks.hierarchies import held_out, tuning, varied

FAMILIES = {
    family.__name__: family for family in tuning.FAMILIES + varied.FAMILIES + held_out.FAMILIES
}
LARGE, TOL, TOL_IF_LARGE = 2000, 0.02, 0.05


def run(model, seed, **settings):
    inside = [0.0]

    def timed(function):
        def call(p):
            start = time.process_time()
            try:
                return function(p)
            finally:
                inside[0] += time.process_time() - start

        return call

    model.log_likelihood, model.gradient = timed(model.log_likelihood), timed(model.gradient)
    start = time.process_time()
    result = ml.evidence(model, rng=seed, progress=False, **settings)
    return settings | {
        "seed": seed,
        "ndim": model.space.ndim,
        "log_z": result.log_z,
        "error": result.log_z_error,
        "trusted": result.trusted,
        "codes": [caveat.code for caveat in result.warnings],
        "calls": result.n_calls,
        "cpu_s": round(time.process_time() - start, 2),
        "model_s": round(inside[0], 2),
        "peak_mb": round(records.peak_megabytes()),
    }


def summary(runs):
    rows = []
    for name, own in records.grouped(runs, "family").items():
        keys = "ndim", "error", "calls", "cpu_s", "model_s"
        ndim, error, calls, cpu, inside = (np.median([r[key] for r in own]) for key in keys)
        miss = np.sqrt(np.mean([(r["log_z"] - r["exact"]) ** 2 for r in own]))
        trusted = f"{sum(r['trusted'] for r in own)}/{len(own)}"
        figures = f"{miss:.3f}", f"{error:.3f}", records.short_count(calls), f"{cpu:.1f}"
        rows.append([name, f"{ndim:.0f}", trusted, *figures, f"{inside / cpu:.0%}"])
    header = ["Family", "Size", "Trusted", "RMS miss", "Error", "Calls", "CPU s", "In the model"]
    out = np.abs([records.errors_out(r) for r in runs if r["trusted"]])
    return (
        f"{records.markdown(header, rows)}\n\n{len(out)} of {len(runs)} runs were trusted. Of "
        f"those, {np.sum(out <= 2)} lay within two errors, and the worst {max(out, default=0):.1f}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", help=", ".join(FAMILIES))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=500, help="lower ones served in tuning")
    parser.add_argument("--tol", type=float)
    parser.add_argument("--max-calls", type=int)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--summarise", type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ml.UntrustedResultWarning)
    runs = records.read(args.summarise) if args.summarise else []
    for name in () if args.summarise else args.families or FAMILIES:
        case = FAMILIES[name]()
        with np.errstate(all="ignore"):
            known = {"family": name, "exact": float(case.exact())}
        for seed in range(args.first_seed, args.first_seed + args.seeds):
            model = case.model()
            tol = args.tol or (TOL_IF_LARGE if model.space.ndim > LARGE else TOL)
            runs.append(known | run(model, seed, tol=tol, max_calls=args.max_calls))
            if args.out:
                records.append(args.out, runs[-1])
    print(summary(runs))


if __name__ == "__main__":
    main()
