"""The CPU time of short commands, side by side with an earlier commit.

    python -m benchmarks.startup 374aac8
    python -m benchmarks.startup 374aac8 'regress*' --repeats 9

A time is the median for a whole process with all its threads. Byte code is cached, and variables
that limit threads are unset, as for a user. Install that commit's dependencies too: 374aac8 needs
charset-normalizer.
"""

import argparse
import resource
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import commits, records

DONE, REFUSED = 0, 2
EVIDENCE = (
    "import marglik as ml\n"
    "ml.evidence(ml.Model({'x': ml.Normal(0, 1)}, lambda p: -p['x'] ** 2, vectorized=True), rng=0)"
)
# name: (arguments, exit status)
COMMANDS = {
    "regress, closed form": (["regress", "data.csv", "y ~ x", "y ~ x + group"], DONE),
    "regress, g-prior": (["regress", "data.csv", "y ~ x", "y ~ x + z", "--g-prior=n"], DONE),
    "regress, no such file": (["regress", "absent.csv", "y ~ x"], REFUSED),
    "regress, not a table": (["regress", "binary.csv", "y ~ x"], REFUSED),
    "regress, no such column": (["regress", "data.csv", "y ~ w"], REFUSED),
    "regress, bad formula": (["regress", "data.csv", "y ~ x +* z"], REFUSED),
    "factors, no such column": (["factors", "data.csv", "--columns=x,y,w"], REFUSED),
    "mixture, no such column": (["mixture", "data.csv", "--columns=w"], REFUSED),
    "peaks, no such column": (["peaks", "data.csv", "--x=x", "--y=w"], REFUSED),
    "changepoints, no such column": (["changepoints", "data.csv", "--value=w"], REFUSED),
    "run, no such file": (["run", "absent.py"], REFUSED),
    "report, no such file": (["report", "absent.mlk"], REFUSED),
    "--version": (["--version"], DONE),
}
TASKS = {name: (["-m", "marglik", *words], status) for name, (words, status) in COMMANDS.items()}
TASKS["evidence, from Python"] = ["-c", EVIDENCE], DONE


def write_files(folder: Path) -> None:
    x, z, noise = np.random.default_rng(1).normal(size=(3, 100))
    rows = [f"{x[i] + noise[i]:.4f},{x[i]:.4f},{z[i]:.4f},{'abc'[i % 3]}" for i in range(100)]
    (folder / "data.csv").write_text("\n".join(["y,x,z,group", *rows]))
    (folder / "binary.csv").write_bytes(bytes(range(256)))


def cpu_seconds(task: str, source: Path, folder: Path) -> float:
    arguments, status = TASKS[task]
    variables = {k: v for k, v in commits.environment(source).items() if "_THREAD" not in k}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=variables, capture_output=True, text=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode != status:
        sys.exit(f"{task}: {source} ended with status {done.returncode}\n{done.stderr}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def table_row(task: str, sides: dict[str, Path], folder: Path, repeats: int) -> list[str]:
    times = {side: [] for side in sides}
    for turn in range(repeats):
        for side in commits.in_turns(sides, turn):
            times[side].append(cpu_seconds(task, sides[side], folder))
    old, new = median(times["old"]), median(times["new"])
    return [task, f"{old:.2f}", f"{new:.2f}", f"{new / old:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("commit")
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the tasks (default: all)")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    tasks = [task for task in TASKS if any(fnmatch(task, each) for each in args.patterns)]
    with commits.sources(args.commit) as sides, TemporaryDirectory() as folder:
        write_files(Path(folder))
        rows = [table_row(task, sides, Path(folder), args.repeats) for task in tasks]
    print(records.markdown(["Task", f"CPU s at {args.commit}", "CPU s now", "Ratio"], rows))


if __name__ == "__main__":
    main()
