"""What marglik adds to each call of a scalar Python likelihood, in time and in memory.

    python -m benchmarks.overhead

Both figures are CPU time a call, less that of a bare call. "Calling" is the way from the engine's
points to checked values of log L. "Whole run" also counts the search and the fitting.
"""

import math
import multiprocessing
import os
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import patch

import numpy as np

import marglik as ml
from benchmarks import records
from marglik.runtime.target import ModelTarget

NAMES = "abcde"
TOLS = (0.01, 0.003, 0.001)


def banana(a, b, c, d, e):
    """Curved, so that no proposal is perfect and a smaller tol needs many more calls."""
    return -0.5 * (a * a + 4 * (b - math.sin(2 * a)) ** 2) - 3 * (abs(c) + abs(d) + abs(e))


def by_name(p):
    return banana(p["a"], p["b"], p["c"], p["d"], p["e"])


def by_position(theta):
    return banana(theta[0], theta[1], theta[2], theta[3], theta[4])


def from_cube(u):
    return 10 * u - 5


def bell(p):
    return -(p["a"] ** 2 + p["b"] ** 2 + p["c"] ** 2 + p["d"] ** 2 + p["e"] ** 2)


def model_and_bare_call(form: str):
    if form == "curved, unit cube":
        model = ml.Model.from_unit_cube(by_position, from_cube, len(NAMES))
        return model, (lambda u: by_position(from_cube(u))), np.full(len(NAMES), 0.3)
    prior, bare = (ml.Normal(0, 5), bell) if form == "Gaussian" else (ml.Uniform(-5, 5), by_name)
    return ml.Model(dict.fromkeys(NAMES, prior), bare), bare, dict.fromkeys(NAMES, 0.3)


def measure(form: str, tol: float) -> list[str]:
    model, bare, point = model_and_bare_call(form)
    evaluate, calling = ModelTarget.__call__, []

    def timed_batch(target, points):
        started = time.process_time()
        log_l = evaluate(target, points)
        calling.append(time.process_time() - started)
        return log_l

    ml.evidence(model, rng=1, effort="quick", progress=False)  # Loads the modules.
    with patch.object(ModelTarget, "__call__", timed_batch):
        start = time.process_time()
        result = ml.evidence(model, tol=tol, rng=0, progress=False)
        whole = time.process_time() - start
    timer = timeit.Timer("f(x)", timer=time.process_time, globals={"f": bare, "x": point})
    own = timer.timeit(50_000) / 50_000
    overheads = [f"{(total / result.n_calls - own) * 1e6:.1f}" for total in (sum(calling), whole)]
    calls, peak = records.short_count(result.n_calls), records.peak_megabytes()
    return [form, f"{tol:g}", calls, *overheads, f"{peak:.0f}"]


def main() -> None:
    os.environ.update(records.ONE_THREAD)
    runs = [("Gaussian", TOLS[0]), ("curved, unit cube", TOLS[0]), *(("curved", t) for t in TOLS)]
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        rows = list(pool.map(measure, *zip(*runs, strict=True)))
    header = ["Model", "tol", "Calls", "Calling, µs", "Whole run, µs", "Peak MB"]
    print(records.markdown(header, rows))


if __name__ == "__main__":
    main()
