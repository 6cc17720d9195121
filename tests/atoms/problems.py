"""Models with atoms whose answers are known."""

import numpy as np
from scipy import stats

import marglik as ml

# BayeSys's toy: ratio of the geometric prior -> log Z, and P(n) for n = 1 to 4.
TOY = {
    0.5: (-7.9708, [0.0891, 0.2384, 0.2807, 0.2084]),
    0.375: (-8.3196, [0.1579, 0.3168, 0.2798, 0.1558]),
}
SUM_OF_NORMALS = -2.310093, [0.1360, 0.2614, 0.2979, 0.3047]


def toy(ratio=0.5):
    def log_likelihood(p):
        flux = p["atoms"]["flux"] * p["atoms"].active
        total, moment = flux.sum(axis=-1), (flux * p["atoms"]["x"]).sum(axis=-1)
        return -0.5 * ((total - 40) ** 2 + (moment - 12) ** 2) - np.log(2 * np.pi)

    attributes = {"x": ml.Uniform(0, 0.75), "flux": ml.Exponential(mean=10)}
    prior = {"atoms": ml.Atoms(attributes, count=stats.geom(1 - ratio))}
    return ml.Model(prior, log_likelihood, vectorized=True)


def total_and_moment(x):
    return np.array([0, 1]), np.array([1.0, x])


def linear_toy(ratio=0.5):
    atoms = ml.Atoms({"x": ml.Uniform(0, 0.75)}, count=stats.geom(1 - ratio))
    return ml.LinearModel({"atoms": atoms}, [40, 12], total_and_moment, flux_unit=10)


def sum_of_normals(count=range(4), datum=2.0, vectorized=True):
    def log_likelihood(p):
        total = (p["atoms"]["size"] * p["atoms"].active).sum(axis=-1)
        return -0.5 * (datum - total) ** 2 - 0.5 * np.log(2 * np.pi)

    prior = {"atoms": ml.Atoms({"size": ml.Normal(0, 1)}, count)}
    return ml.Model(prior, log_likelihood, vectorized=vectorized)


def gaussian_lines(x, centres, widths, heights):
    offsets = (x - np.asarray(centres)[..., None]) / np.asarray(widths)[..., None]
    return (np.asarray(heights)[..., None] * np.exp(-4 * np.log(2) * offsets**2)).sum(axis=-2)


def assert_close(result, log_z, probabilities=None, first=0, name="atoms", within=0.01):
    assert result.trusted, result.warnings
    assert abs(result.log_z - log_z) < 4 * result.log_z_error + 1e-4
    if probabilities is not None:
        found = result.count_probabilities(name)
        found = [found.get(first + n, 0) for n in range(len(probabilities))]
        np.testing.assert_allclose(found, probabilities, atol=within)
