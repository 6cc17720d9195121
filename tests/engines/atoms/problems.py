"""Models with atoms whose answers are known."""

import numpy as np
from scipy import stats
from scipy.special import logsumexp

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


def spike_in_a_slab():
    """Most of the evidence is in a spike that four atoms must enter together."""

    def log_likelihood(p):
        squares = (np.square(p["atoms"]["x"]).sum(axis=2) * p["atoms"].active).sum(axis=1)
        slab = -0.5 * squares / 0.1**2 - p["atoms"].count * np.log(2 * np.pi * 0.1**2)
        spike = np.log(20) - 0.5 * squares / 0.005**2 - 4 * np.log(2 * np.pi * 0.005**2)
        return np.logaddexp(slab, np.where(p["atoms"].count == 4, spike, -np.inf))

    prior = {"atoms": ml.Atoms({"x": ml.Uniform(-0.5, 0.5, shape=2)}, range(3, 5))}
    return ml.Model(prior, log_likelihood, vectorized=True), np.log(11)


def sticky_places():
    """Atoms gain from sitting in any of three wells of very different widths."""
    centres, widths = np.array([0.2, 0.5, 0.8]), np.array([0.03, 0.003, 0.0005])

    def log_likelihood(p):
        wells = np.exp(-0.5 * ((p["atoms"]["x"][:, :, None] - centres) / widths) ** 2) / widths
        return (np.log(0.2 + wells.sum(axis=2) / np.sqrt(2 * np.pi)) * p["atoms"].active).sum(
            axis=1
        )

    prior = {"atoms": ml.Atoms({"x": ml.Uniform(0, 1)}, stats.poisson(1.5))}
    return ml.Model(prior, log_likelihood, vectorized=True), 1.5 * 2.2


def bump(channel):
    channels = np.arange(30)
    return channels, np.exp(-0.5 * ((channels - channel) / 2.5) ** 2)


def blended_channels():
    """Up to three lines at whole channels with normal fluxes, so that Z is a finite sum."""
    shapes = np.array([bump(channel)[1] for channel in range(30)])
    ramp = np.linspace(-1, 1, 30)
    y = 30 * shapes[11] + 18 * shapes[15] + 4 * ramp + np.random.default_rng(5).normal(size=30)
    whiten = np.linalg.inv(np.linalg.cholesky(np.eye(30) + 25 * np.outer(ramp, ramp)))
    columns, white = 20 * shapes @ whiten.T, whiten @ y
    terms = [0.0]
    for n in (1, 2, 3):
        design = columns[np.indices((30,) * n).reshape(n, -1).T]
        precision, pull = design @ design.transpose(0, 2, 1) + np.eye(n), design @ white
        gain = (pull * np.linalg.solve(precision, pull[:, :, None])[:, :, 0]).sum(axis=1)
        terms.append(logsumexp(0.5 * (gain - np.linalg.slogdet(precision)[1])) - n * np.log(30))
    log_z = (
        logsumexp(terms)
        - np.log(4)
        + stats.norm.logpdf(white).sum()
        + np.log(np.diag(whiten)).sum()
    )
    prior = {"slope": ml.Normal(0, 5), "atoms": ml.Atoms({"channel": ml.Integer(0, 29)}, range(4))}
    options = {
        "flux": "gaussian",
        "flux_unit": 20,
        "background": lambda p: np.outer(p["slope"], ramp),
    }
    return ml.LinearModel(prior, y, bump, **options), log_z


EXACT = {
    "toy": lambda: (toy(), TOY[0.5][0]),
    "linear_toy": lambda: (linear_toy(), TOY[0.5][0]),
    "zero_atoms": lambda: (sum_of_normals(), SUM_OF_NORMALS[0]),
    "spike_in_a_slab": spike_in_a_slab,
    "sticky_places": sticky_places,
    "blended_channels": blended_channels,
}


def assert_close(result, log_z, probabilities=None, first=0, name="atoms", within=0.01):
    assert result.trusted, result.warnings
    assert abs(result.log_z - log_z) < 4 * result.log_z_error + 1e-4
    if probabilities is not None:
        found = result.count_probabilities(name)
        found = [found.get(first + n, 0) for n in range(len(probabilities))]
        np.testing.assert_allclose(found, probabilities, atol=within)
