"""How few calls buy an answer? marglik and PyVBMC on the same smooth problems.

    python -m benchmarks.few_calls --seeds 20 --jobs 2
    python -m benchmarks.few_calls lynx_hare --setting 0.05,quick,guess --setting 0.01,normal
    .venv-peers/bin/python -m benchmarks.few_calls --pyvbmc

A setting is a tol, an effort and, if the problem's good guess is to be given as `start`, "guess".
Only lynx_hare has one. PyVBMC takes minutes, so its stored runs are shown unless --pyvbmc repeats
them. It gets that guess, and a plausible box a quarter of the prior's sd to each side of it. With
no guess it gets the prior's median and central 68%, as its documentation advises. Its figure is a
lower bound on log Z, and its error leaves out the gap.
"""

import argparse
from pathlib import Path
from statistics import fmean, median

from benchmarks import peers, records, trust
from benchmarks.suite import CASES

PROBLEMS = ["gaussian5", "pima", "lynx_hare"]
SETTINGS = ["0.05,quick,guess", "0.05,quick", "0.01,quick", "0.01,normal"]
PYVBMC_RECORDS, PYVBMC_CAP = records.RESULTS / "pyvbmc.jsonl", 240


def setting(text: str) -> dict:
    tol, effort, *rest = text.split(",")
    if effort not in trust.EFFORTS or rest not in ([], ["guess"]):
        raise ValueError(text)
    return {"tol": float(tol), "effort": effort, "guess": bool(rest)}


def method_of(record: dict) -> str:
    method = "PyVBMC" if "peer" in record else f"tol={record['tol']}, {record['effort']}"
    is_guessed = record.get("guess", True) and CASES[record["problem"]].guess
    return method + (", from the guess" if is_guessed else "")


def figures(runs: list[dict]) -> list[str]:
    share = f"{sum(records.is_right(r) and r['trusted'] for r in runs)}/{len(runs)}"
    share = "-" if "peer" in runs[0] else share  # A bound is not meant to be within its error.
    if not (done := [r for r in runs if "log_z" in r]):
        stopped = runs[0].get("stopped_at_s")
        return [share, "-", "-", "-", "-", f"over {stopped}" if stopped else "failed"]
    miss = fmean((r["log_z"] - r["exact"]) ** 2 for r in done) ** 0.5
    error, calls, cpu_s = (median(r[key] for r in done) for key in ("error", "calls", "cpu_s"))
    counts = map(records.short_count, [calls, max(r["calls"] for r in done)])
    return [share, f"{miss:.3f}", f"{error:.4f}", *counts, f"{cpu_s:.3g}"]


def summary(runs: list[dict]) -> str:
    """The miss is a root mean square; the error, the calls and the time are medians."""
    rows = [
        [name, method, *figures(series)]
        for name, of_problem in records.grouped(runs, "problem").items()
        for method, series in records.grouped(
            (r | {"method": method_of(r)} for r in of_problem), "method"
        ).items()
    ]
    header = ["Problem", "Method", "Right and trusted", "Miss", "Error", "Calls", "Most", "CPU s"]
    return records.markdown(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=PROBLEMS, help="problems, or patterns")
    parser.add_argument("--setting", type=setting, action="append", metavar="TOL,EFFORT[,guess]")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--pyvbmc", action="store_true", help="run PyVBMC too, and store that")
    parser.add_argument("--out", type=Path, help="append a JSON line for each run of marglik")
    parser.add_argument("--summarise", type=Path, metavar="FILE", help="run nothing")
    args = parser.parse_args()
    if args.summarise:
        runs = records.read(args.summarise)
        names = [r["problem"] for r in runs]
    else:
        names = trust.runnable(args.names, list(CASES))
        for name in names if args.pyvbmc else ():
            records.append(PYVBMC_RECORDS, peers.in_a_process("pyvbmc", name, 0, PYVBMC_CAP))
        tasks = [
            (name, seed, settings)
            for seed in range(args.first_seed, args.first_seed + args.seeds)
            for name in names
            for settings in args.setting or map(setting, SETTINGS)
            if CASES[name].guess or not settings["guess"]
        ]
        runs = trust.study(tasks, args.jobs, args.out)
    latest = {r["problem"]: r for r in records.read(PYVBMC_RECORDS) if r["problem"] in names}
    print(summary([*runs, *latest.values()]))


if __name__ == "__main__":
    main()
