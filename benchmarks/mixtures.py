"""Mixtures: reference values, counts in several columns, and the calibration of their errors.

python -m benchmarks.mixtures [references | iris | cigars | calibration] [--seed N]
"""

import numpy as np

import marglik as ml
from benchmarks.factors import DATA, counted, main, show
from marglik.models import mixture
from marglik.tables import read_table

GALAXIES = {(2, "common"): -239.762, (3, "common"): -226.813, (3, "free"): -226.789}
SEEDS = 10


def galaxies(path, k, variances):
    """The model of Chib (1995)."""
    return mixture(
        read_table(path),
        k,
        variances=variances,
        mean=ml.Normal(20, 10),
        variance=ml.InverseGamma(3, scale=20),
        concentration=1,
        name=f"galaxies, {k}, {variances}",
    )


def parallel_cigars(n=300):
    """Three clusters thirty times as long as they are wide, side by side."""
    along, across = np.random.default_rng(0).normal(size=(2, n))
    across = 0.3 * across + 3 * (np.arange(n) % 3)
    return np.column_stack([10 * along + across, 10 * along - across])


def has_data():
    if not DATA.is_dir():
        print(f"Skipped: there is no MARGLIK_DATA ({DATA}).")
    return DATA.is_dir()


def references(seed):
    if has_data():
        for case, log_z in GALAXIES.items():
            show(galaxies(DATA / "galaxy.csv", *case), log_z, rng=seed)


def iris(seed):
    if has_data():
        rows = read_table(DATA / "iris.csv")
        counted((mixture(rows, k) for k in range(1, 5)), "iris", rng=seed)


def cigars(seed):
    counted((mixture(parallel_cigars(), k) for k in range(1, 5)), "True: 3 clusters", rng=seed)


def calibration(seed):
    """A spare component gives many modes, so the scatter across seeds tests the error."""
    model = mixture(parallel_cigars(90), 4)
    results = [show(model, tol=0.03, rng=seed + at)[0] for at in range(SEEDS)]
    log_z, errors = np.array([(each.log_z, each.log_z_error) for each in results]).T
    print(f"Scatter {log_z.std(ddof=1):.3f}; reported {np.sqrt(np.mean(errors**2)):.3f}.")


if __name__ == "__main__":
    main(__doc__, references, iris, cigars, calibration)
