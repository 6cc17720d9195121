"""Is the error bar true? Run problems over many seeds and compare with the exact answers.

    python -m benchmarks.trust --seeds 20 --jobs 2 --out trust.jsonl
    python -m benchmarks.trust 'funnel*' eggbox --seeds 3
    python -m benchmarks.trust --set signals --first-seed 1000 --seeds 30
    python -m benchmarks.trust --set suite --seeds 4 --max-calls 5000
    python -m benchmarks.trust --summarise trust.jsonl

In a generated set, each seed makes a new instance. Each run has a process of its own, so its peak
memory is its own.
"""

import argparse
import multiprocessing
import os
import sys
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

import marglik as ml
from benchmarks import records
from benchmarks.records import errors_out
from benchmarks.searches import SETS as GENERATED
from benchmarks.searches import planets
from benchmarks.suite import CASES, Case, DataMissing
from benchmarks.suite.held_out import HELD_OUT

SETS = {"suite": CASES, "held_out": HELD_OUT, "planets": planets.CASES} | GENERATED
PROBLEMS = {name: problem for each in SETS.values() for name, problem in each.items()}
PRELOAD = ["benchmarks.searches", "benchmarks.warm_up"]
EFFORTS = ["quick", "normal", "thorough"]

# A problem, a seed, and arguments for `evidence`, where "guess" asks for the problem's own start.
Task = tuple[str, int, dict]


def case_of(name: str, seed: int) -> Case:
    problem = PROBLEMS[name]
    return problem if isinstance(problem, Case) else problem(seed)


def timed(name: str, seed: int, settings: dict, case: Case | None = None) -> dict:
    case = case or case_of(name, seed)
    model, record = case.model(), {"problem": name, "seed": seed} | settings
    options = {key: value for key, value in settings.items() if key != "guess"}
    options |= {"start": case.guess} if settings.get("guess") else {}
    warnings.simplefilter("ignore", ml.UntrustedResultWarning)
    start = time.process_time()
    try:
        result = ml.evidence(model, rng=seed, progress=False, **options)
    except Exception as error:  # A crash counts against us, and must not end a long study.
        return record | {"trusted": False, "codes": ["crash"], "crash": repr(error)}
    return record | {
        "cpu_s": round(time.process_time() - start, 3),
        "log_z": result.log_z,
        "error": result.log_z_error,
        "trusted": result.trusted,
        "codes": [caveat.code for caveat in result.warnings],
        "stop_reason": str(result.stop_reason),
        "calls": result.n_calls,
        "peak_mb": round(records.peak_megabytes()),
    }


def run(name: str, seed: int, settings: dict) -> dict:
    case = case_of(name, seed)
    if "crash" in (record := timed(name, seed, settings, case)):
        return record
    exact = float(max(case.exact(), record["log_z"]) if case.is_lower_bound else case.exact())
    return record | {
        "exact": exact,
        "deviation": record["log_z"] - exact,
        "reference_error": case.reference_error,
    }


def succeeded(record: dict) -> bool:
    return record["trusted"] and record["error"] <= record["tol"]


def table_row(name: str, runs: list[dict]) -> list[str]:
    codes = Counter(code for r in runs for code in r["codes"])
    said = " ".join(f"{code}:{n}" for code, n in codes.most_common())
    start = [name, f"{sum(map(succeeded, runs))}/{len(runs)}"]
    finished = [r for r in runs if "log_z" in r]
    if not finished:
        return [*start, *["-"] * 8, said]
    keys = ["deviation", "error", "calls", "cpu_s", "peak_mb"]
    column = {key: np.array([r[key] for r in finished]) for key in keys}
    out = np.array([errors_out(r) for r in finished if r["trusted"]])
    return [
        *start,
        f"{(abs(out) <= 2).sum()}/{len(out)}",
        f"{max(out, key=abs):+.1f}" if len(out) else "-",
        f"{column['deviation'].mean():+.3f}",
        f"{np.sqrt((column['deviation'] ** 2).mean()):.3f}",
        f"{np.median(column['error']):.4f}",
        records.short_count(np.median(column["calls"])),
        f"{np.median(column['cpu_s']):.2f}",
        f"{column['peak_mb'].max()}",
        said,
    ]


def share(flags: list[bool]) -> str:
    return f"{sum(flags)}/{len(flags)} = {np.mean(flags):.1%}" if flags else "no runs"


def summary(runs: list[dict]) -> str:
    """A row for each problem, then the overall figures beside their targets."""
    header = ["problem", "trusted at tol", "within 2", "worst", "bias", "rms", "error"]
    header += ["calls", "CPU s", "MB", "warnings"]
    by_problem = records.grouped(runs, "problem")
    lines = [records.markdown(header, [table_row(*item) for item in by_problem.items()]), ""]
    trusted = [r for r in runs if r["trusted"]]
    far = [f"{r['problem']}#{r['seed']}" for r in trusted if abs(errors_out(r)) > 5]
    within = share([abs(errors_out(r)) <= 2 for r in trusted])
    lines += [
        f"Trusted: {share([r['trusted'] for r in runs])} (target 95%)",
        f"Trusted and at tol: {share([succeeded(r) for r in runs])}",
        f"Trusted runs within two errors: {within} (target 90%)",
        f"Trusted runs beyond five errors: {len(far)} (target 0) {' '.join(far)}",
    ]
    if doubted := [abs(errors_out(r)) for r in runs if not r["trusted"] and "log_z" in r]:
        lines.append(f"Untrusted runs within four errors: {share([out <= 4 for out in doubted])}")
    lines.append(f"Peak memory: {max(r.get('peak_mb', 0) for r in runs)} MB (target 1000)")
    crashes = {f"{r['problem']} crashed: {r['crash']}" for r in runs if "crash" in r}
    return "\n".join(lines + sorted(crashes))


def runnable(patterns: list[str], offered: list[str]) -> list[str]:
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in offered):
            sys.exit(f"No problem matches {pattern}. Choose from: {' '.join(offered)}")
    names = []
    for name in dict.fromkeys(n for p in patterns for n in offered if fnmatch(n, p)):
        try:
            if isinstance(problem := PROBLEMS[name], Case):
                problem.model()
            names.append(name)
        except DataMissing as missing:
            print(f"Skipping {name}: {missing}", file=sys.stderr)
    return names


def add_arguments(parser: argparse.ArgumentParser, seeds: int, sets: list[str]) -> None:
    parser.add_argument("names", nargs="*", help="problems, or patterns (default: all in the sets)")
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--effort", choices=EFFORTS, default="normal")
    parser.add_argument("--tol", type=float, default=0.01)
    parser.add_argument("--max-calls", type=int)
    parser.add_argument("--max-time", type=float)
    parser.add_argument("--set", choices=SETS, action="append", help=f"default: {' '.join(sets)}")
    parser.add_argument("--out", type=Path, help="append a JSON line for each run")
    parser.add_argument("--summarise", type=Path, metavar="FILE", help="run nothing")
    parser.set_defaults(usual_sets=sets)


def tasks_of(args: argparse.Namespace) -> list[Task]:
    """Seed by seed, so that a study cut short still covers every problem."""
    offered = [name for each in args.set or args.usual_sets for name in SETS[each]]
    names = runnable(args.names or ["*"], offered)
    given = {key: getattr(args, key) for key in ("effort", "tol", "max_calls", "max_time")}
    settings = {key: value for key, value in given.items() if value is not None}
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    return [(name, seed, settings) for seed in seeds for name in names]


def study(tasks: list[Task], jobs: int, out: Path | None) -> list[dict]:
    os.environ.update(records.ONE_THREAD)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOAD)
    with ProcessPoolExecutor(jobs, context, max_tasks_per_child=1) as pool:
        futures = [pool.submit(run, *task) for task in tasks]
        for future in as_completed(futures):
            if out:
                records.append(out, future.result())
    return [future.result() for future in futures]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_arguments(parser, seeds=20, sets=list(SETS))
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    if args.summarise:
        runs = records.read(args.summarise)
    else:
        runs = study(tasks_of(args), args.jobs, args.out)
    print(summary(runs) if runs else "Nothing was run.")


if __name__ == "__main__":
    main()
