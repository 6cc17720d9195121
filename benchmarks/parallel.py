"""How well a costly likelihood uses workers.

python -m benchmarks.parallel cores      a busy likelihood on one core, then on two
python -m benchmarks.parallel sleeping   a sleeping one on 32 workers, which needs no 32 cores
python -m benchmarks.parallel limits     the serial share, and the speed-up that the batches allow
"""

import argparse
import os
import time
from unittest.mock import patch

import numpy as np

import marglik as ml
from benchmarks.suite import CASES
from marglik.runtime.parallel.backends import open_workers
from marglik.runtime.parallel.workers import open_pool
from marglik.runtime.target import ModelTarget

WORKER_COUNTS = (8, 32, 128, 512, 2048)
LIMIT_RUNS = [(name, "normal") for name in ("gaussian5", "eggbox", "gaussian20", "funnel10")]
LIMIT_RUNS += [("gaussian5", "quick")]


def costly_model(wait):
    """Five parameters with a correlated normal posterior, and `wait()` before each call."""
    whiten = 10 * (np.eye(5) - 0.9 * np.eye(5, k=-1))

    def log_likelihood(p):
        wait()
        return -0.5 * np.sum((whiten @ (p["x"] - 0.5)) ** 2)

    return ml.Model({"x": ml.Normal(0, 1, shape=5)}, log_likelihood)


def timed(model, workers):
    started = time.perf_counter()
    result = ml.evidence(model, rng=0, workers=workers, progress=False)
    return result, time.perf_counter() - started


def cores(seconds=0.005, workers=2):
    def spin():
        until = time.process_time() + seconds
        while time.process_time() < until:
            pass

    (one, serial), (many, parallel) = (timed(costly_model(spin), n) for n in (None, workers))
    print(f"{one.n_calls:,} calls of {1000 * seconds:g} ms; same bits: {one.log_z == many.log_z}")
    print(f"1 core: {serial:.1f} s; {workers} workers, with start-up: {parallel:.1f} s")
    print(f"{serial / parallel:.2f} times faster")


def sleeping(seconds=0.1, workers=32):
    model = costly_model(lambda: time.sleep(seconds))
    started = time.perf_counter()
    with open_workers(workers) as backend:
        with open_pool(backend, model) as pool:
            seen = set()
            while len(seen) < workers:
                seen.update(pool.map(_process_id, range(workers)))
        start_up = time.perf_counter() - started
        result, wall = timed(model, backend)
    ideal = result.n_calls * seconds / workers
    print(f"{result.n_calls:,} calls of {1000 * seconds:g} ms on {workers} workers: {wall:.1f} s")
    print(f"efficiency {ideal / wall:.0%}")
    print(f"with {start_up:.1f} s to start the processes: {ideal / (wall + start_up):.0%}")


def _process_id(model, task):
    time.sleep(0.05)
    return os.getpid()


def limits(seconds=0.1):
    """A batch of n points takes ceil(n / workers) turns, and the engine's own time is serial."""
    print(f"Speed-up with a scalar likelihood of {1000 * seconds:g} ms, by number of workers\n")
    columns = ["Problem", "Calls", "Batches", "Engine's CPU s", "Serial share", *WORKER_COUNTS]
    print("| " + " | ".join(map(str, columns)) + " |\n" + "|---" * len(columns) + "|")
    evaluate = ModelTarget.__call__
    for name, effort in LIMIT_RUNS:
        model = CASES[name].model()
        ml.evidence(model, rng=1, progress=False)  # Loads the modules.
        with patch.object(ModelTarget, "__call__", autospec=True, side_effect=evaluate) as spy:
            started = time.process_time()
            result = ml.evidence(model, rng=0, effort=effort, progress=False)
            own = time.process_time() - started
        sizes = np.array([len(call.args[1]) for call in spy.call_args_list])
        checks = 4 * seconds  # Before the run and after it, some points are evaluated twice.
        total = own + result.n_calls * seconds
        gains = [total / (own + checks + np.ceil(sizes / n).sum() * seconds) for n in WORKER_COUNTS]
        print(
            f"| {name}, {effort} | {result.n_calls:,} | {len(sizes)} | {own:.1f} | "
            f"{(own + checks) / total:.2%} | " + " | ".join(f"{gain:.0f}" for gain in gains) + " |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("study", choices=["cores", "sleeping", "limits"])
    parser.add_argument("--seconds", type=float, help="the cost of one call")
    parser.add_argument("--workers", type=int, help="for cores and sleeping")
    given = {key: value for key, value in vars(parser.parse_args()).items() if value is not None}
    {"cores": cores, "sleeping": sleeping, "limits": limits}[given.pop("study")](**given)
