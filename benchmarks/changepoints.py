"""How often is the number of changes right, and what does a million rows cost?

python -m benchmarks.changepoints counts [--seeds 50] [--first-seed 0] [--only TEXT]
python -m benchmarks.changepoints scale [--rows 100000 1000000] [--only TEXT]

`counts` uses only the public interface, so it runs on any release that is first on the path.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import marglik as ml


def steps(*levels, n=300):
    return np.repeat(np.array(levels, dtype=float), n // len(levels))


def noisy(r, level):
    return level + r.normal(size=len(level))


def spiked(r, level, share=0.02):
    n = len(level)
    return noisy(r, level) + (r.random(n) < share) * r.choice([-1, 1], n) * r.uniform(5, 30, n)


def glitches(r, share, n=300):
    return (r.random(n) < share) * r.uniform(6, 40, n)


def raised(r, n, size, by):
    return noisy(r, by * (abs(np.arange(n) - r.integers(n // 10, n - n // 10) - 0.5) < size / 2))


def autoregressive(r, correlation, n=300):
    return lfilter([1], [1, -correlation], r.normal(size=n))


def events(r, rates):
    """A Poisson process whose rate is `rates[i]` from time i to i + 1."""
    whole = np.repeat(np.arange(len(rates)), r.poisson(rates))
    return {"times": whole + r.random(len(whole))}


def clusters(r, size):
    parents = np.repeat(r.random(100), 1 + r.poisson(size - 1, 100))
    return {"times": parents + r.exponential(5e-4, len(parents))}


# Name -> the true number of changes, and the values (or the keywords) from a generator.
CASES = {
    "Gaussian, no step": (0, lambda r: noisy(r, steps(0))),
    "Gaussian, no step, 20 values": (0, lambda r: noisy(r, steps(0, n=20))),
    "Gaussian, step of 0.4 sd": (1, lambda r: noisy(r, steps(0, 0.4))),
    "Gaussian, step of 0.6 sd": (1, lambda r: noisy(r, steps(0, 0.6))),
    "Gaussian, steps of 1 sd": (2, lambda r: noisy(r, steps(0, 1, 0))),
    "Gaussian, step of 2 sd in 20": (1, lambda r: noisy(r, steps(0, 2, n=20))),
    "Gaussian, two rises of 1 sd": (2, lambda r: noisy(r, steps(0, 1, 2))),
    "Gaussian, sd up by half": (1, lambda r: r.normal(0, steps(1, 1.5))),
    "Gaussian, 6 raised by 3 sd": (2, lambda r: raised(r, 300, 6, 3)),
    "Gaussian, 4 raised by 6 sd": (2, lambda r: raised(r, 300, 4, 6)),
    "Gaussian, 45 steps of 5 sd": (45, lambda r: noisy(r, steps(*[0, 5] * 23, n=920))),
    "Gaussian, 8 in 12,000 raised by 3.5 sd": (2, lambda r: raised(r, 12_000, 8, 3.5)),
    "noise differs 1,000-fold": (2, lambda r: r.normal(steps(0, 0, 3), steps(1000, 1, 1))),
    "yes/no, no step": (0, lambda r: r.random(300) < steps(0.3)),
    "yes/no, rare, no step": (0, lambda r: r.random(300) < steps(0.04)),
    "yes/no, 0.1 to 0.8": (1, lambda r: r.random(200) < steps(0.1, 0.8, n=200)),
    "yes/no, 0.2, 0.7, 0.2": (2, lambda r: r.random(300) < steps(0.2, 0.7, 0.2)),
    "yes/no, 4 steps": (4, lambda r: r.random(300) < steps(0.15, 0.8, 0.15, 0.8, 0.15)),
    "rounded, sd 0.3, no step": (0, lambda r: r.normal(steps(20.2), 0.3).round()),
    "rounded, sd 1, no step": (0, lambda r: r.normal(steps(20.2), 1).round()),
    "rounded, sd 0.3, step of 1": (1, lambda r: r.normal(steps(20.2, 21.2), 0.3).round()),
    "rounded, sd 0.7, steps of 1.5": (2, lambda r: r.normal(steps(2, 3.5, 2), 0.7).round()),
    "rounded, quiet then noisy": (1, lambda r: r.normal(20.2, steps(0.25, 5, 5, 5)).round()),
    "spiked, no step": (0, lambda r: spiked(r, steps(0))),
    "spiked, steps of 2 sd": (2, lambda r: spiked(r, steps(0, 2, 0))),
    "spiked 10%, step of 2 sd": (1, lambda r: spiked(r, steps(0, 2), 0.1)),
    "spiked upward, steps of 2 sd": (2, lambda r: noisy(r, steps(0, 2, 0)) + glitches(r, 0.06)),
    "spiked, no step, 16 values": (0, lambda r: noisy(r, 12 * (np.arange(16) == r.integers(16)))),
    "Student's t(3), no step": (0, lambda r: r.standard_t(3, 600)),
    "Cauchy, step of 3": (1, lambda r: steps(0, 3) + r.standard_cauchy(300)),
    "exponential, no step": (0, lambda r: r.exponential(size=600)),
    "log-normal, no step": (0, lambda r: r.lognormal(size=600)),
    "log-normal, tripled": (1, lambda r: steps(1, 3) * r.lognormal(size=300)),
    "dry on 60% of days, no step": (0, lambda r: (r.random(600) > 0.6) * r.exponential(size=600)),
    "dry on 30% of days, no step": (0, lambda r: (r.random(600) > 0.3) * r.exponential(size=600)),
    "Poisson, no step": (0, lambda r: r.poisson(steps(4))),
    "Poisson, 4 to 7": (1, lambda r: r.poisson(steps(4, 7))),
    "Poisson, spiked, 4 to 7": (1, lambda r: r.poisson(steps(4, 7) + 40 * (r.random(300) < 0.01))),
    "overdispersed, mean 2, no step": (0, lambda r: r.negative_binomial(1, 1 / 3, 300)),
    "overdispersed, mean 40, no step": (0, lambda r: r.negative_binomial(1, 1 / 41, 300)),
    "overdispersed 1.4-fold, no step": (0, lambda r: r.negative_binomial(25, 1 / 1.4, 300)),
    "overdispersed, 10 to 20": (1, lambda r: r.negative_binomial(5, 5 / (5 + steps(10, 20)))),
    "events, no step": (0, lambda r: events(r, [300])),
    "events, rate doubled": (1, lambda r: events(r, [150, 300])),
    # These have no steps, and no model here describes them: the verdict must say so.
    "trend of 1.5 sd": (0, lambda r: noisy(r, np.linspace(0, 1.5, 300))),
    "trend of 4 sd": (0, lambda r: noisy(r, np.linspace(0, 4, 300))),
    "trend of 100 sd": (0, lambda r: noisy(r, np.linspace(0, 100, 300))),
    "season": (0, lambda r: noisy(r, 1.5 * np.sin(np.arange(300) / 15))),
    "correlation 0.3": (0, lambda r: autoregressive(r, 0.3)),
    "correlation 0.8": (0, lambda r: autoregressive(r, 0.8)),
    "correlation 0.8, 60 values": (0, lambda r: autoregressive(r, 0.8, 60)),
    "random walk": (0, lambda r: autoregressive(r, 1)),
    "random walk, 60 values": (0, lambda r: autoregressive(r, 1, 60)),
    "yes/no in streaks": (0, lambda r: autoregressive(r, 0.8) > 0),
    "ramp, then level": (0, lambda r: noisy(r, np.minimum(np.arange(300), 150) / 30)),
    "level, then ramp": (0, lambda r: noisy(r, np.maximum(np.arange(300) - 190, 0) / 40)),
    "events, growing rate": (0, lambda r: events(r, np.linspace(1, 10, 100))),
    "events, in clusters of 3": (0, lambda r: clusters(r, 3)),
}

FEW, MANY = (0, 1, 0.5, 2), (0, 3) * 100
LARGE = {
    "levels, no step": lambda r, n: noisy(r, steps(0, n=n)),
    "levels, spiked, 3 steps": lambda r, n: spiked(r, steps(*FEW, n=n), 0.001),
    "levels, 199 steps": lambda r, n: noisy(r, steps(*MANY, n=n)),
    "counts, 3 steps": lambda r, n: r.poisson(3 + steps(*FEW, n=n)),
    "yes/no, 3 steps": lambda r, n: (r.random(n) < 0.2 + steps(*FEW, n=n) / 5).astype(int),
    "events, 3 steps": lambda r, n: events(r, (1 + np.array(FEW)) * n / 7.5),
    "random walk": lambda r, n: autoregressive(r, 1, n),
}


def counts(args: argparse.Namespace) -> None:
    warnings.simplefilter("ignore", ml.UntrustedResultWarning)
    print(f"{'':40} right  untrusted  wrong and trusted")
    for name, (truth, make) in CASES.items():
        if not any(text in name for text in args.only):
            continue
        right = untrusted = 0
        wrong: Counter[int] = Counter()
        for seed in range(args.first_seed, args.first_seed + args.seeds):
            data = make(np.random.default_rng(seed))
            model = ml.models.changepoints(**data if isinstance(data, dict) else {"values": data})
            result = ml.evidence(model, rng=seed)
            shares = result.count_probabilities("changes")
            best = max(shares, key=shares.__getitem__)
            right += best == truth
            untrusted += not result.trusted
            wrong[best] += best != truth and result.trusted
        print(
            f"{name:40} {right:5} {untrusted:10} {wrong.total():6} {dict(+wrong) or ''}", flush=True
        )


def scale(args: argparse.Namespace) -> None:
    for name, make in LARGE.items():
        for n in args.rows if any(text in name for text in args.only) else ():
            data = make(np.random.default_rng(args.first_seed), n)
            columns = {"t": np.arange(n), "y": data}
            if isinstance(data, dict):
                columns = {"t": np.sort(data["times"])}
            with tempfile.TemporaryDirectory() as folder:
                pd.DataFrame(columns).to_csv(table := Path(folder) / "table.csv", index=False)
                print(f"{name:26} {n:>9,} rows  {_through_the_command(table)}", flush=True)


def _through_the_command(table: Path) -> str:
    command = [sys.executable, "-m", "marglik", "changepoints", table, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        (model,) = json.load(child.stdout)["models"]
        usage = os.wait4(child.pid, 0)[2]
    shares = model["count_probabilities"]
    return (
        f"{usage.ru_utime + usage.ru_stime:5.1f} CPU s  {usage.ru_maxrss / 1024:4.0f} MB  "
        f"{max(shares, key=shares.get)} changes  {[each['code'] for each in model['warnings']]}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["counts", "scale"])
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--only", nargs="+", default=[""], help="Cases whose names hold this text.")
    args = parser.parse_args()
    {"counts": counts, "scale": scale}[args.study](args)


if __name__ == "__main__":
    main()
