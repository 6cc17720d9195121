"""The cases in MacKay's notes "Using BayeSys" (2004): one Gaussian, and factor analysis."""

from math import e

import numpy as np

import marglik as ml
from benchmarks.suite.case import LOG_2PI, Case, log_normal

N_POINTS = 152
SUMS = np.array(
    [
        [3.2469e6, 2.81641e6, 5.69258e6],
        [2.81641e6, 3.75222e6, 4.88881e6],
        [5.69258e6, 4.88881e6, 2.13158e7],
    ]
)
FACTOR_REFERENCE_ERROR = 0.003


def one_gaussian(datum: float, accuracy: float) -> Case:
    def model():
        return ml.Model(
            {"mu": ml.Normal(0, 1)},
            lambda p: log_normal(datum, p["mu"], 1 / accuracy),
            vectorized=True,
        )

    return Case(model, lambda: log_normal(datum, 0.0, np.hypot(1, 1 / accuracy)))


def factor_log_likelihood(p):
    """x ~ N(0, D + s^2 V V'), through the adjugate, whose terms cannot cancel."""
    d, strength, v = p["noise"], p["strength"][:, None], p.get("loading", np.ones((1, 3)))
    i, j = [1, 2, 0], [2, 0, 1]
    others, vi, vj = d[:, i] * d[:, j], v[:, i], v[:, j]
    determinant = d.prod(1) + (strength * v**2 * others).sum(1)
    crossed = vi**2 * SUMS[j, j] + vj**2 * SUMS[i, i] - 2 * vi * vj * SUMS[i, j]
    trace = (np.diag(SUMS) * others + strength * d * crossed).sum(1) / determinant
    return -0.5 * (trace + N_POINTS * (np.log(determinant) + 3 * LOG_2PI))


def factor(free_loading: bool, sd_log_strength: float, log_z: float) -> Case:
    def model():
        prior = {"noise": ml.LogNormal(0, 2, shape=3), "strength": ml.LogNormal(0, sd_log_strength)}
        if free_loading:
            prior["loading"] = ml.Normal(0, 1, shape=3)
        return ml.Model(prior, factor_log_likelihood, vectorized=True)

    return Case(model, lambda: log_z, FACTOR_REFERENCE_ERROR)


CASES = {
    "mackay_datum2": one_gaussian(2, 1),
    "mackay_datum4": one_gaussian(4, 10),
    "mackay_datum20": one_gaussian(20, 1),
    "mackay_fixed": factor(False, 2, -3008.156),
    "mackay_free": factor(True, 2, -3000.441),
    "mackay_fixed_wide": factor(False, 2 * e**2, -2997.984),
    "mackay_free_wide": factor(True, 2 * e**2, -2990.042),
}
