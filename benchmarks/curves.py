"""NIST's nonlinear regressions, from priors alone: trusted, at the certified fit, and how soon?

python -m benchmarks.curves [NAME ...] [--seeds 3] [--plain]

The six files are looked for in the folder nist of MARGLIK_DATA. Each prior is log-uniform from 1/30
to 100 times the size of the certified value, the noise sd's too, and the signs are known. `--plain`
runs the same models with no help from least squares.
"""

import argparse
import os
import re
import time
import warnings
from pathlib import Path

import numpy as np

import marglik as ml

# A parameter whose certified value is negative has its sign written in.
FORMULAS = {
    "Misra1a": "y ~ b1 * (1 - exp(-b2 * x))",
    "BoxBOD": "y ~ b1 * (1 - exp(-b2 * x))",
    "MGH17": "y ~ b1 + b2 * exp(-x * b4) - b3 * exp(-x * b5)",
    "Lanczos3": "y ~ b1 * exp(-b2 * x) + b3 * exp(-b4 * x) + b5 * exp(-b6 * x)",
    "Thurber": "y ~ (b1 + b2*x + b3*x^2 + b4*x^3) / (1 + b5*x + b6*x^2 + b7*x^3)",
    "Bennett5": "y ~ -b1 * (b2 + x)^(-1 / b3)",
}


def problem(path: Path):
    """The model, the size and sd of each certified value, and the certified sum of squares."""
    text = path.read_text(encoding="ascii")
    rows = re.findall(r"(?m)^ +(b\d) = +\S+ +\S+ +(\S+) +(\S+)", text)
    certified = {name: (abs(float(value)), float(sd)) for name, value, sd in rows}
    squares, noise = (
        float(re.search(rf"Residual {label}: +(\S+)", text)[1])
        for label in ("Sum of Squares", "Standard Deviation")
    )
    sizes = {name: value for name, (value, _) in certified.items()} | {"noise_sd": noise}
    prior = {name: ml.LogUniform(size / 30, size * 100) for name, size in sizes.items()}
    y, x = np.loadtxt(path, skiprows=60, unpack=True)
    return ml.models.curve({"x": x, "y": y}, FORMULAS[path.stem], prior=prior), certified, squares


def distance_from_certified(result, certified) -> float:
    """In certified sds. Values are matched in order of size, since terms may change places."""
    best = result.best_fit()
    found, known = sorted(best[name] for name in certified), sorted(certified.values())
    return max(abs(own - value) / sd for own, (value, sd) in zip(found, known, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FORMULAS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--plain", action="store_true")
    parser.add_argument("--max-time", type=float)
    args = parser.parse_args()
    folder = Path(os.environ.get("MARGLIK_DATA", "../shared/data")) / "nist"
    warnings.simplefilter("ignore", ml.UntrustedResultWarning)
    print("set       seed      log Z   error  trusted    calls  CPU s  sds from certified")
    for name in args.names:
        for seed in range(args.seeds):
            start = time.process_time()
            model, certified, _ = problem(folder / f"{name}.dat")
            if args.plain:
                model.reduction = None
            result = ml.evidence(model, rng=seed, max_time=args.max_time)
            seconds = time.process_time() - start
            print(
                f"{name:9} {seed:4} {result.log_z:10.3f} {result.log_z_error:7.3f} "
                f"{result.trusted!s:>8} {result.n_calls:8} {seconds:6.1f} "
                f"{distance_from_certified(result, certified):19.4f}",
                *(caveat.code for caveat in result.warnings),
                flush=True,
            )


if __name__ == "__main__":
    main()
