"""What marglik adds to each call of a scalar Python likelihood, in time and in memory.

    python -m benchmarks.overhead

Overhead is the CPU time of a whole run, less that of as many bare calls, so it includes fitting.
"""

import math
import multiprocessing
import os
import time
import timeit
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import marglik as ml
from benchmarks import records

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


def measure(form: str, tol: float) -> list[str]:
    if form == "named priors":
        model = ml.Model(dict.fromkeys(NAMES, ml.Uniform(-5, 5)), by_name)
        bare, point = by_name, dict.fromkeys(NAMES, 0.3)
    else:
        model = ml.Model.from_unit_cube(by_position, from_cube, len(NAMES))
        bare, point = (lambda u: by_position(from_cube(u))), np.full(len(NAMES), 0.3)
    evidence = ml.evidence  # Imported before the clock starts.
    start = time.process_time()
    result = evidence(model, tol=tol, rng=0, progress=False)
    each = (time.process_time() - start) / result.n_calls
    own = timeit.Timer("f(x)", timer=time.process_time, globals={"f": bare, "x": point})
    overhead = each - own.timeit(50_000) / 50_000
    calls, peak = records.short_count(result.n_calls), records.peak_megabytes()
    return [form, f"{tol:g}", calls, f"{overhead * 1e6:.1f}", f"{peak:.0f}"]


def main() -> None:
    os.environ.update(records.ONE_THREAD)
    runs = [("unit cube", TOLS[0]), *(("named priors", tol) for tol in TOLS)]
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        rows = list(pool.map(measure, *zip(*runs, strict=True)))
    print(records.markdown(["Model", "tol", "Calls", "Overhead, µs a call", "Peak MB"], rows))


if __name__ == "__main__":
    main()
