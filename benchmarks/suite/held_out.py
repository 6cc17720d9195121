"""Problems kept from the engine's tuning, so that their first results are a fair test.

Once one has been used for tuning, move it to the main suite and write another.
"""

from math import log

import numpy as np
from scipy import special, stats

import marglik as ml
from benchmarks.suite.applied import log_gaussian_by_axes
from benchmarks.suite.case import Case, log_integral, log_normal, midpoints


def rank_one(rows: int = 8, sigma: float = 0.3) -> Case:
    """A table as the product of a column and a row: a curved ridge of scales, and two signs."""
    rng = np.random.default_rng(21)
    y = np.outer(rng.normal(size=rows), [1.2, -0.7]) + rng.normal(0, sigma, (rows, 2))

    def log_likelihood(p):
        return log_normal(y, p["column"][:, :, None] * p["row"][:, None], sigma).sum((1, 2))

    def model():
        prior = {"column": ml.Normal(0, 1, shape=rows), "row": ml.Normal(0, 2, shape=2)}
        return ml.Model(prior, log_likelihood, vectorized=True)

    def exact():
        angle, radius = midpoints(0, 2 * np.pi, 1000), midpoints(0, 12, 1500)
        along = ((y @ np.array([np.cos(angle), np.sin(angle)])) ** 2).sum(0)[:, None]
        variance = sigma**2 + radius**2
        given = -0.5 * (along / variance + ((y**2).sum() - along) / sigma**2)
        given -= rows * np.log(2 * np.pi * sigma * np.sqrt(variance))
        given += np.log(radius / (8 * np.pi)) - radius**2 / 8
        return log_integral(log_integral(given, radius), angle)

    return Case(model, exact)


def horseshoe() -> Case:
    """Six means, most of them near zero, each with a half-Cauchy scale under a common one."""
    y = np.array([0.3, -0.8, 5.5, 0.1, -3.9, 1.2])

    def log_likelihood(p):
        return log_normal(y, p["common"][:, None] * p["own"] * p["unit"], 1.0).sum(1)

    def model():
        prior = {
            "common": ml.HalfNormal(1),
            "own": ml.HalfCauchy(1, shape=len(y)),
            "unit": ml.Normal(0, 1, shape=len(y)),
        }
        return ml.Model(prior, log_likelihood, vectorized=True)

    def exact():
        common, u = midpoints(0, 7, 1400), midpoints(-15, 20, 1000)
        sd, log_prior = np.hypot(1, common[:, None] * np.exp(u)), -np.log(np.pi * np.cosh(u))
        given = sum(log_integral(log_normal(each, 0.0, sd) + log_prior, u) for each in y)
        return log_integral(given + stats.halfnorm.logpdf(common), common)

    return Case(model, exact)


def pooled_rates(groups: int = 15, trials: int = 25) -> Case:
    """A chance of success for each group, from a beta distribution of unknown mean and spread."""
    rng = np.random.default_rng(23)
    wins = rng.binomial(trials, rng.beta(2, 10, groups))

    def log_likelihood(p):
        rate = p["rate"]
        return (special.xlogy(wins, rate) + special.xlog1py(trials - wins, -rate)).sum(1)

    def model():
        prior = {
            "mean": ml.Uniform(0.02, 0.98),
            "size": ml.LogUniform(1, 1000),
            "rate": lambda p: ml.Beta(
                p["mean"] * p["size"], (1 - p["mean"]) * p["size"], shape=groups
            ),
        }
        return ml.Model(prior, log_likelihood, vectorized=True)

    def exact(steps=500):
        mean, size = midpoints(0.02, 0.98, steps)[:, None], np.exp(midpoints(0, log(1000), steps))
        a, b = mean * size, (1 - mean) * size
        given = sum(special.betaln(a + k, b + trials - k) - special.betaln(a, b) for k in wins)
        return special.logsumexp(given) - 2 * log(steps)

    return Case(model, exact)


def two_neurons(n: int = 30, sigma: float = 0.1) -> Case:
    """A network with two tanh units, for data that need little more than one."""
    x = np.linspace(-3, 3, n)
    y = np.tanh(1.5 * x) + 0.05 * x + np.random.default_rng(24).normal(0, sigma, n)

    def log_likelihood(p):
        curve = (p["outer"][..., None] * np.tanh(p["inner"][..., None] * x)).sum(1)
        return log_normal(y, curve, sigma).sum(1)

    def model():
        prior = {"inner": ml.Normal(0, 2, shape=2), "outer": ml.Normal(0, 1, shape=2)}
        return ml.Model(prior, log_likelihood, vectorized=True)

    def exact():
        inner = midpoints(-11, 11, 2200)
        design = np.tanh(np.outer(inner, x)) / sigma
        cross, pull = design @ design.T, design @ y / sigma
        own, log_prior = 1 + np.diag(cross), log_normal(inner, 0.0, 2.0)
        determinant, half = np.outer(own, own) - cross**2, np.outer(pull**2, own)
        gain = (half + half.T - 2 * cross * np.outer(pull, pull)) / determinant
        given = log_integral(0.5 * (gain - np.log(determinant)) + log_prior, inner)
        return log_integral(given + log_prior, inner) + log_normal(y, 0.0, sigma).sum()

    return Case(model, exact)


def hidden_autoregression(n: int = 25, sigma: float = 0.5) -> Case:
    """A decaying memory of random shocks, seen through noise, with every shock a parameter."""
    rng, lags = np.random.default_rng(25), np.subtract.outer(np.arange(n), np.arange(n))

    def response(memory):
        return np.where(lags >= 0, memory ** np.abs(lags), 0.0)

    y = response(0.8) @ rng.normal(0, 0.7, n) + rng.normal(0, sigma, n)

    def log_likelihood(p):
        level, total = 0.0, 0.0
        for datum, shock in zip(y, p["shock"].T, strict=True):
            level = p["memory"] * level + p["size"] * shock
            total += log_normal(datum, level, sigma)
        return total

    def model():
        prior = {
            "memory": ml.Uniform(-1, 1),
            "size": ml.HalfNormal(1),
            "shock": ml.Normal(0, 1, shape=n),
        }
        return ml.Model(prior, log_likelihood, vectorized=True)

    def exact():
        memories, size, given = midpoints(-1, 1, 1000), midpoints(0, 5, 1000), []
        for memory in memories:
            values, axes = np.linalg.eigh(response(memory) @ response(memory).T)
            log_l = log_gaussian_by_axes(y @ axes, size[:, None] ** 2 * values + sigma**2)
            given.append(log_integral(log_l + stats.halfnorm.logpdf(size), size))
        return log_integral(np.array(given), memories) - log(2)

    return Case(model, exact)


HELD_OUT = {
    "rank_one": rank_one(),
    "horseshoe": horseshoe(),
    "pooled_rates": pooled_rates(),
    "two_neurons": two_neurons(),
    "hidden_autoregression": hidden_autoregression(),
}
