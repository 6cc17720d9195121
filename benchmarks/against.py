"""CPU time and calls on the problems of the trust study, side by side with an earlier commit.

    python -m benchmarks.against 374aac8 --out against.jsonl
    python -m benchmarks.against 374aac8 'funnel*' eggbox --seeds 3
    python -m benchmarks.against --summarise against.jsonl
    python -m benchmarks.trust --summarise against.jsonl

Today's problems are run by the old and the new source in turns, each run in a fork of a process
that has loaded its modules. A record is that of benchmarks/trust.py for the new source, with the
old one's figures under "old".
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, redirect_stdout
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks import commits, records, trust

MEASURES = {"cpu_s": "{:.2f}".format, "calls": records.short_count}


def serve(side: str) -> None:
    """Answer each line of stdin, a task, with a record. Only the new side needs exact answers."""
    answers, run = sys.stdout, trust.run if side == "new" else trust.timed
    with redirect_stdout(sys.stderr):
        import_module("benchmarks.warm_up")
        for line in sys.stdin:
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fork:
                record = fork.submit(run, *json.loads(line)).result()
            print(json.dumps(record), file=answers, flush=True)


def server(side: str, source: Path) -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-c", f"from benchmarks.against import serve; serve({side!r})"],
        env=commits.environment(source) | records.ONE_THREAD,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def ask(process: subprocess.Popen, task: trust.Task) -> dict:
    print(json.dumps(task), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline() or sys.exit(f"The process for {task} died."))


def study(commit: str, tasks: list[trust.Task], out: Path | None) -> list[dict]:
    runs = []
    with commits.sources(commit) as sides, ExitStack() as stack:
        servers = {side: stack.enter_context(server(side, sides[side])) for side in sides}
        for turn, task in enumerate(tasks):
            pair = {side: ask(servers[side], task) for side in commits.in_turns(sides, turn)}
            runs.append(pair["new"] | {"old": pair["old"] | {"commit": commit}})
            if out:
                records.append(out, runs[-1])
    return runs


def summary(runs: list[dict]) -> str:
    """Medians over the seeds on which neither side crashed, and new over old."""
    rows, ratios = [], {key: [] for key in MEASURES}
    for name, pairs in records.grouped(runs, "problem").items():
        trusted = [sum(r["old"]["trusted"] for r in pairs), sum(r["trusted"] for r in pairs)]
        row = [name, *(f"{n}/{len(pairs)}" for n in trusted)]
        if not (done := [r for r in pairs if "log_z" in r and "log_z" in r["old"]]):
            rows.append([*row, *["crash", "", ""] * len(MEASURES)])
            continue
        for key, shown in MEASURES.items():
            old, new = median(r["old"][key] for r in done), median(r[key] for r in done)
            ratios[key].append(new / old)
            row += [shown(old), shown(new), f"{new / old:.2f}"]
        rows.append(row)
    if ratios["cpu_s"]:
        for label, measure in [("geometric mean", geometric_mean), ("largest", max)]:
            cpu, calls = (f"{measure(found):.2f}" for found in ratios.values())
            rows.append([label, "", "", "", "", cpu, "", "", calls])
    header = ["problem", "old trusted", "new", "old CPU s", "new", "ratio", "old calls", "new"]
    return records.markdown([*header, "ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("commit", nargs="?")
    trust.add_arguments(parser, seeds=1, sets=["suite"])
    args = parser.parse_intermixed_args()
    if args.summarise:
        runs = records.read(args.summarise)
    elif args.commit:
        runs = study(args.commit, trust.tasks_of(args), args.out)
    else:
        parser.error("name a commit, or a file to summarise")
    print(summary(runs) if runs else "Nothing was run.")


if __name__ == "__main__":
    main()
