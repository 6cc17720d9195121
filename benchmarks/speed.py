"""Run marglik and six published samplers on the same problems; print a table and draw a plot.

    python -m venv .venv-peers
    .venv-peers/bin/pip install -r benchmarks/requirements.txt -e .
    .venv-peers/bin/python -m benchmarks.speed

Each run has one process and one thread. A peer is stopped at the cap, or once it has used more CPU
than a peer that was right; JAX peers run on to the cap, as their time is also shown without
compiling. Runs are appended to --out, where the latest of each sampler on each problem counts, so
`--samplers marglik` measures marglik again beside the stored peers.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from benchmarks import records
from benchmarks.peers import PEERS
from benchmarks.speed_report import calls_table, draw, latest, peer_table, time_table
from benchmarks.suite import PROBLEMS, DataMissing, reference

ROOT = Path(__file__).parent.parent
DEFAULT_PROBLEMS = [*reference.PROBLEMS, "pima"]
ONE_XLA_THREAD = {"XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"}


def run(sampler: str, problem: str, seed: int, cap: float) -> dict:
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.peers", sampler, problem, str(seed), f"--cap={cap}"],
        cwd=ROOT,
        env=os.environ | records.ONE_THREAD | ONE_XLA_THREAD | {"JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    record = {"peer": sampler, "problem": problem, "seed": seed}
    if done.returncode == 0:
        return json.loads(done.stdout.splitlines()[-1])
    if done.returncode == -signal.SIGPROF:
        return record | {"stopped_at_s": cap}
    return record | {"failed": done.stderr.strip().rpartition("\n")[2] or str(done.returncode)}


def cap_for(sampler: str, problem: str, args: argparse.Namespace) -> float:
    if sampler == "marglik" or "jax" in sampler or args.to_cap or not args.out.exists():
        return args.cap
    rivals = latest(records.read(args.out)).get(problem, {})
    others = [r for name, runs in rivals.items() if name not in ("marglik", sampler) for r in runs]
    return min([args.cap, *(r["cpu_s"] for r in others if records.is_right(r))])


def race(args: argparse.Namespace) -> None:
    for problem in args.problems:
        try:
            PROBLEMS[problem].load_data()
        except DataMissing as missing:
            print(f"Skipping {problem}: {missing}", file=sys.stderr)
            continue
        for sampler in args.samplers:
            for seed in range(args.seeds if sampler == "marglik" else 1):
                record = run(sampler, problem, seed, cap_for(sampler, problem, args))
                records.append(args.out, record)
                print(json.dumps(record), file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--samplers", nargs="+", choices=PEERS, default=list(PEERS))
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
