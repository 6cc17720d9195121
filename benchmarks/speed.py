"""Run marglik and six published samplers on the same problems; print a table and draw a plot.

    python -m venv .venv-peers
    .venv-peers/bin/pip install -r benchmarks/requirements.txt -e .
    .venv-peers/bin/python -m benchmarks.speed

Each run has one process and one thread, and its time leaves out compiling. A peer is stopped at the
cap, or once it has taken longer than a peer that was right. Runs are appended to --out, where the
latest of each sampler on each problem counts, so `--samplers marglik` measures marglik again beside
the stored peers. For a fresh race, name a new file.
"""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import records
from benchmarks.commits import ROOT
from benchmarks.peers import RACERS, in_a_process
from benchmarks.speed_report import calls_table, draw, fastest_right, latest, peer_table, time_table
from benchmarks.suite import PROBLEMS, DataMissing, reference

DEFAULT_PROBLEMS = [*reference.PROBLEMS, "pima"]


def cap_for(sampler: str, problem: str, args: argparse.Namespace) -> float:
    if sampler == "marglik" or args.to_cap or not args.out.exists():
        return args.cap
    rivals = latest(records.read(args.out)).get(problem, {})
    best = fastest_right({name: runs for name, runs in rivals.items() if name != sampler})
    return min(args.cap, round(best[0], 3)) if best else args.cap


def race(args: argparse.Namespace) -> None:
    for problem in args.problems:
        try:
            PROBLEMS[problem].load_data()
        except DataMissing as missing:
            print(f"Skipping {problem}: {missing}", file=sys.stderr)
            continue
        for sampler in args.samplers:
            for seed in range(args.seeds if sampler == "marglik" else 1):
                record = in_a_process(sampler, problem, seed, cap_for(sampler, problem, args))
                records.append(args.out, record)
                print(json.dumps(record), file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--samplers", nargs="+", choices=RACERS, default=list(RACERS))
    parser.add_argument(
        "--problems", nargs="+", choices=PROBLEMS, default=DEFAULT_PROBLEMS, metavar="NAME"
    )
    parser.add_argument("--cap", type=float, default=120, help="CPU seconds a run (default 120)")
    parser.add_argument("--to-cap", action="store_true", help="never stop a peer before the cap")
    parser.add_argument("--seeds", type=int, default=3, help="runs of marglik a problem")
    parser.add_argument("--out", type=Path, default=records.RESULTS / "speed.jsonl")
    parser.add_argument("--plot", type=Path, default=ROOT / "docs/images/error_against_time.png")
    parser.add_argument("--summarise", action="store_true", help="run nothing; report on --out")
    args = parser.parse_args()
    if not args.summarise:
        race(args)
    runs = latest(records.read(args.out))
    nautilus = records.read(records.RESULTS / "nautilus_calls.jsonl")
    print(time_table(runs), peer_table(runs), calls_table(runs, nautilus), sep="\n\n")
    draw(runs, args.plot)


if __name__ == "__main__":
    main()
