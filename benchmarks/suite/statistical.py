"""Models of generated data, each exact through conjugacy and a low-dimensional sum."""

from itertools import product
from math import lgamma, log, pi

import numpy as np
from scipy import special, stats

import marglik as ml
from benchmarks.suite.case import (
    Case,
    log_centred_gaussian,
    log_integral,
    log_normal,
    midpoints,
)

# Rubin (1981)
EIGHT_SCHOOLS = (
    np.array([28.0, 8, -3, 7, -1, 1, 18, 12]),
    np.array([15.0, 10, 16, 11, 9, 11, 10, 18]),
)
PRECISE_GROUPS = (np.random.default_rng(1).normal(4, 3, 16), np.geomspace(0.05, 0.3, 16))


def hierarchy(y: np.ndarray, sigma: np.ndarray, centred: bool, half_width: float = 200.0) -> Case:
    """Group effects around a common mean.

    Centred, as unit-cube samplers need it: the effects have a flat prior, and the likelihood
    holds their population law. That is a funnel for weak data; the other form is one for strong.
    """

    def log_likelihood(p):
        terms = log_normal(y, p["effect"], sigma)
        if centred:
            terms += log_normal(p["effect"], p["mean"][:, None], p["spread"][:, None])
        return terms.sum(1)

    def model():
        flat = ml.Uniform(-half_width, half_width, shape=len(y))
        prior = {
            "mean": ml.Normal(0, 10),
            "spread": ml.HalfCauchy(5),
            "effect": flat
            if centred
            else lambda p: ml.Normal(p["mean"], p["spread"], shape=len(y)),
        }
        return ml.Model(prior, log_likelihood, vectorized=True)

    def exact():
        u = midpoints(-16, 8, 600)
        covariance = 100 + np.eye(len(y)) * (sigma**2 + np.exp(2 * u)[:, None, None])
        log_prior = stats.halfcauchy(scale=5).logpdf(np.exp(u)) + u
        log_z = log_integral(log_prior + log_centred_gaussian(y, covariance), u)
        return log_z - centred * len(y) * log(2 * half_width)

    return Case(model, exact)


def aliased_periods(n: int = 30, lowest: float = 0.02, highest: float = 3.0) -> Case:
    """A sinusoid observed near midnight, so that each daily alias fits nearly as well."""
    rng = np.random.default_rng(2)
    t = np.sort(rng.choice(100, n, replace=False)) + rng.normal(0, 0.015, n)
    y = 2 * np.cos(2 * pi * 0.27 * t + 1) + rng.normal(size=n)

    def log_likelihood(p):
        wave = np.cos(2 * pi * t / p["period"][:, None] + p["phase"][:, None])
        return log_normal(y, p["offset"][:, None] + p["amplitude"][:, None] * wave, 1.0).sum(1)

    def model():
        prior = {
            "period": ml.LogUniform(1 / highest, 1 / lowest),
            "amplitude": stats.rayleigh(scale=2),
            "phase": ml.Uniform(0, 2 * pi),
            "offset": ml.Normal(0, 2),
        }
        return ml.Model(prior, log_likelihood, vectorized=True)

    def exact():
        # A Rayleigh amplitude with a uniform phase is a pair of normal coefficients.
        frequency = midpoints(lowest, highest, 20000)
        angle = 2 * pi * np.outer(frequency, t)
        design = 2 * np.stack([np.cos(angle), np.sin(angle), np.ones_like(angle)], 1)
        precision, pull = np.eye(3) + design @ design.mT, design @ y
        gain = (pull * np.linalg.solve(precision, pull[..., None])[..., 0]).sum(1)
        given = log_normal(y, 0.0, 1.0).sum() + 0.5 * (gain - np.linalg.slogdet(precision)[1])
        return log_integral(given - np.log(frequency * log(highest / lowest)), frequency)

    return Case(model, exact)


def small_mixture(k: int = 3, sd: float = 0.4, prior_sd: float = 5.0) -> Case:
    """Few enough points that every allocation to components can be summed."""
    y = np.array([-4.3, -3.9, -3.6, -4.1, 0.2, 0.9, 1.3, 1.9, 2.2, 0.5])

    def log_likelihood(p):
        terms = np.log(p["weight"])[..., None] + log_normal(y, p["mean"][..., None], sd)
        return np.logaddexp.reduce(terms, 1).sum(1)

    def model():
        prior = {"weight": ml.Dirichlet(np.ones(k)), "mean": ml.Normal(0, prior_sd, shape=k)}
        return ml.Model(prior, log_likelihood, vectorized=True)

    def exact():
        member = np.array(list(product(range(k), repeat=len(y))))[:, None] == np.arange(k)[:, None]
        size, shrink = member.sum(2), (prior_sd / sd) ** 2
        gain = shrink * (member @ y / sd) ** 2 / (1 + size * shrink) - np.log1p(size * shrink)
        total = special.logsumexp((0.5 * gain + special.gammaln(1 + size)).sum(1))
        return total + log_normal(y, 0.0, sd).sum() + lgamma(k) - lgamma(k + len(y))

    return Case(model, exact)


def switch_year(n: int = 100) -> Case:
    """Counts whose rate changes once, at a whole-numbered time."""
    counts = np.random.default_rng(3).poisson(np.where(np.arange(n) < 40, 3.0, 1.6))
    before, const = np.append(0, counts.cumsum()), -special.gammaln(counts + 1).sum()

    def segments(switch):
        events = np.stack([before[switch], before[n] - before[switch]], 1)
        return events, np.stack([switch, n - switch], 1)

    def log_likelihood(p):
        events, length = segments(p["switch"].astype(int))
        return const + (events * np.log(p["rate"]) - length * p["rate"]).sum(1)

    def model():
        prior = {"switch": stats.randint(1, n), "rate": ml.Exponential(mean=1, shape=2)}
        return ml.Model(prior, log_likelihood, vectorized=True)

    def exact():
        events, length = segments(np.arange(1, n))
        given = (special.gammaln(events + 1) - (events + 1) * np.log1p(length)).sum(1)
        return const + special.logsumexp(given) - log(n - 1)

    return Case(model, exact)


def indicators(k: int = 6, n: int = 30) -> Case:
    """Regression with an on-off switch for each of k correlated predictors."""
    rng = np.random.default_rng(4)
    x = rng.normal(size=(k, n)) + rng.normal(size=n)
    y = 1.2 * x[0] - 0.5 * x[1] + 0.4 * x[2] + rng.normal(size=n)

    def model():
        prior = {"on": ml.Categorical([0.5, 0.5], shape=k), "slope": ml.Normal(0, 1, shape=k)}
        return ml.Model(
            prior, lambda p: log_normal(y, (p["on"] * p["slope"]) @ x, 1.0).sum(1), vectorized=True
        )

    def exact():
        on = np.array(list(product([0, 1], repeat=k)))
        covariance = np.eye(n) + (x.T * on[:, None]) @ x
        return special.logsumexp(log_centred_gaussian(y, covariance)) - k * log(2)

    return Case(model, exact)


def overdispersed_counts(d: int) -> Case:
    """Small Poisson counts, each with its own log rate around a common mean: skewed in d ways."""
    rng = np.random.default_rng(5)
    counts = rng.poisson(np.exp(rng.normal(0.5, 1.0, d - 1)))
    const = -special.gammaln(counts + 1).sum()

    def model():
        prior = {
            "mean": ml.Normal(0, 2),
            "log_rate": lambda p: ml.Normal(p["mean"], 1, shape=d - 1),
        }
        return ml.Model(
            prior,
            lambda p: const + p["log_rate"] @ counts - np.exp(p["log_rate"]).sum(1),
            vectorized=True,
        )

    def exact():
        mean, u = midpoints(-1.5, 2.5, 200), midpoints(-10, 7, 1000)
        population = stats.norm.pdf(u, mean[:, None]) * (u[1] - u[0])
        given = np.log(population @ stats.poisson.pmf(counts, np.exp(u)[:, None])).sum(1)
        return log_integral(given + log_normal(mean, 0.0, 2.0), mean)

    return Case(model, exact)


CASES = {
    "centred_weak": hierarchy(*EIGHT_SCHOOLS, centred=True),
    "centred_strong": hierarchy(*PRECISE_GROUPS, centred=True),
    "hierarchy_weak": hierarchy(*EIGHT_SCHOOLS, centred=False),
    "hierarchy_strong": hierarchy(*PRECISE_GROUPS, centred=False),
    "aliased_periods": aliased_periods(),
    "small_mixture": small_mixture(),
    "switch_year": switch_year(),
    "indicators": indicators(),
    "counts100": overdispersed_counts(100),
}
