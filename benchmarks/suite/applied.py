"""Small models of the kinds that people fit, with synthetic data and answers by quadrature."""

from math import log

import numpy as np
from scipy import special, stats

import marglik as ml
from benchmarks.suite.case import LOG_2PI, Case, log_integral, log_normal, midpoints


def log_gaussian_by_axes(coordinates, variances):
    """A centred Gaussian's log density, given the data along its principal axes."""
    return -0.5 * (coordinates**2 / variances + np.log(variances) + LOG_2PI).sum(-1)


def gaussian_process(n: int = 25) -> Case:
    """Amplitude, length and noise of a Gaussian process: wiggly and clean, or smooth and noisy."""
    rng = np.random.default_rng(11)
    x = np.sort(rng.uniform(0, 10, n))
    y = np.sin(0.6 * x) + 0.4 * np.sin(4 * x) + rng.normal(0, 0.22, n)
    squares = np.subtract.outer(x, x) ** 2

    def log_likelihood(p):
        size, length, noise = (p[name][:, None, None] for name in ("size", "length", "noise"))
        covariance = size**2 * np.exp(-0.5 * squares / length**2) + noise**2 * np.eye(n)
        spread = np.linalg.solve(covariance, y[:, None])[..., 0] @ y
        return -0.5 * (spread + np.linalg.slogdet(covariance)[1] + n * LOG_2PI)

    def model():
        prior = {
            "size": ml.LogUniform(0.01, 100),
            "length": ml.LogUniform(0.01, 100),
            "noise": ml.LogUniform(0.001, 10),
        }
        return ml.Model(prior, log_likelihood, vectorized=True)

    def exact(steps=140):
        wide, narrow = (np.exp(midpoints(log(a), log(1e4 * a), steps)) for a in (0.01, 0.001))
        planes = []
        for length in wide:
            values, axes = np.linalg.eigh(np.exp(-0.5 * squares / length**2))
            variances = wide[:, None, None] ** 2 * values.clip(0) + narrow[:, None] ** 2
            planes.append(special.logsumexp(log_gaussian_by_axes(y @ axes, variances)))
        return special.logsumexp(planes) - 3 * log(steps)

    return Case(model, exact, 0.001)


def local_level(n: int = 40) -> Case:
    """A random walk seen through noise, with every step a parameter."""
    rng = np.random.default_rng(12)
    y = 3 + rng.normal(0, 0.4, n).cumsum() + rng.normal(0, 0.7, n)

    def log_likelihood(p):
        level = p["start"][:, None] + p["step"].cumsum(1)
        return log_normal(y, level, p["noise"][:, None]).sum(1)

    def model():
        prior = {
            "noise": ml.LogNormal(0, 1),
            "drift": ml.HalfNormal(1),
            "start": ml.Normal(0, 10),
            "step": lambda p: ml.Normal(0, p["drift"], shape=n),
        }
        return ml.Model(prior, log_likelihood, vectorized=True)

    def exact():
        drifts, u, time = midpoints(0, 3, 300), midpoints(-6, 3, 400), np.arange(1, n + 1)
        given = []
        for drift in drifts:
            values, axes = np.linalg.eigh(100 + drift**2 * np.minimum.outer(time, time))
            log_l = log_gaussian_by_axes(y @ axes, values + np.exp(2 * u)[:, None])
            given.append(log_integral(log_l + log_normal(u, 0.0, 1.0), u))
        return log_integral(given + stats.halfnorm.logpdf(drifts), drifts)

    return Case(model, exact)


def two_decays(n: int = 40, sigma: float = 0.02) -> Case:
    """A sum of two exponentials with close rates, the standard example of a sloppy model."""
    t = np.linspace(0, 6, n)
    y = np.exp(-0.7 * t) + 0.8 * np.exp(-2 * t) + np.random.default_rng(13).normal(0, sigma, n)

    def log_likelihood(p):
        curve = (p["amount"][..., None] * np.exp(-p["rate"][..., None] * t)).sum(1)
        return log_normal(y, curve, sigma).sum(1)

    def model():
        prior = {"amount": ml.Normal(0, 2, shape=2), "rate": ml.LogUniform(0.01, 100, shape=2)}
        return ml.Model(prior, log_likelihood, vectorized=True)

    def exact(steps=1500):
        design = 2 / sigma * np.exp(-np.outer(np.exp(midpoints(log(0.01), log(100), steps)), t))
        cross, pull = design @ design.T, design @ y / sigma
        own = 1 + np.diag(cross)
        determinant, half = np.outer(own, own) - cross**2, np.outer(pull**2, own)
        gain = (half + half.T - 2 * cross * np.outer(pull, pull)) / determinant
        total = special.logsumexp(0.5 * (gain - np.log(determinant))) - 2 * log(steps)
        return total + log_normal(y, 0.0, sigma).sum()

    return Case(model, exact)


def capture_recapture(most: int = 5000) -> Case:
    """An unknown whole number of animals, and a chance of capture on each of six nights."""
    caught, distinct = np.array([14, 22, 9, 17, 25, 12]), 88

    def log_arrangements(total):
        return special.gammaln(total + 1) - special.gammaln(total - distinct + 1)

    def log_likelihood(p):
        total, chance = p["total"], p["chance"]
        missed = total[:, None] - caught
        nights = caught * np.log(chance) + missed * np.log1p(-chance)
        return log_arrangements(total) + nights.sum(1)

    def model():
        prior = {"total": stats.randint(distinct, most + 1), "chance": ml.Beta(0.5, 2, shape=6)}
        return ml.Model(prior, log_likelihood, vectorized=True)

    def exact():
        total = np.arange(distinct, most + 1)
        nights = special.betaln(0.5 + caught, 2 + total[:, None] - caught) - special.betaln(0.5, 2)
        return special.logsumexp(log_arrangements(total) + nights.sum(1)) - log(len(total))

    return Case(model, exact)


def errors_in_variables(n: int = 20, sigma_x: float = 0.5, sigma_y: float = 0.2) -> Case:
    """A line with intrinsic scatter, through points whose true abscissae are parameters."""
    rng = np.random.default_rng(15)
    truth = rng.normal(0, 2, n)
    x, y = rng.normal(truth, sigma_x), rng.normal(1 + 1.5 * truth, np.hypot(sigma_y, 0.3))

    def log_likelihood(p):
        line = p["intercept"][:, None] + p["slope"][:, None] * p["true_x"]
        width = np.hypot(sigma_y, p["scatter"])[:, None]
        return (log_normal(x, p["true_x"], sigma_x) + log_normal(y, line, width)).sum(1)

    def model():
        prior = {
            "true_x": ml.Normal(0, 2, shape=n),
            "slope": ml.Cauchy(0, 1),
            "intercept": ml.Normal(0, 10),
            "scatter": ml.Exponential(mean=1),
        }
        return ml.Model(prior, log_likelihood, vectorized=True)

    def exact():
        slope, scatter = midpoints(0, 3.5, 300), midpoints(0, 5, 1000)
        shrink = 4 / (4 + sigma_x**2)
        residual = y - shrink * slope[:, None] * x
        variance = (shrink * (slope * sigma_x) ** 2)[:, None] + sigma_y**2 + scatter**2
        within, mean = n * residual.var(1)[:, None], residual.mean(1)[:, None]
        given = -0.5 * (within / variance + (n - 1) * (np.log(variance) + LOG_2PI) + log(n))
        given += log_normal(mean, 0.0, np.sqrt(100 + variance / n))
        over_slope = log_integral(given - scatter, scatter) + stats.cauchy.logpdf(slope)
        return log_integral(over_slope, slope) + log_normal(x, 0.0, np.hypot(2, sigma_x)).sum()

    return Case(model, exact)


CASES = {
    "gaussian_process": gaussian_process(),
    "local_level": local_level(),
    "two_decays": two_decays(),
    "capture_recapture": capture_recapture(),
    "errors_in_variables": errors_in_variables(),
}
