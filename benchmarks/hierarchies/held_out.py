"""Families that were written after the gradient engine was tuned."""

import numpy as np
from scipy import special, stats

import marglik as ml
from benchmarks.hierarchies.exact import integrate
from benchmarks.hierarchies.tuning import case, density_case, log_half_normal_of_log
from benchmarks.suite.case import LOG_2PI, log_normal


def frailties(clinics=250, patients=4):
    """Censored survival times, as a log density with centred log-gamma effects."""
    rng = np.random.default_rng(21)
    treated = rng.integers(2, size=(clinics, patients))
    times = rng.exponential(1 / (rng.gamma(3, 1 / 3, (clinics, 1)) * np.exp(-0.5 * treated)))
    died, times = times < 2, np.minimum(times, 2)
    deaths, treated_deaths = died.sum(axis=1), np.sum(died * treated)
    without, under = (np.sum(times * (treated == arm), axis=1) for arm in (0, 1))

    def parts(x):
        base, effect, log_shape, logs = x[:, :1], x[:, 1:2], x[:, 2:3], x[:, 3:]
        hazards = np.exp(base + logs)
        return np.exp(log_shape), logs, hazards * without, hazards * np.exp(effect) * under

    def log_joint(x):
        shape, logs, first, second = parts(x)
        prior = shape * (x[:, 2:3] + logs - np.exp(logs)) - special.gammaln(shape)
        terms = prior + deaths * (x[:, :1] + logs) - first - second
        return terms.sum(axis=1) + treated_deaths * x[:, 1] + log_normal(x[:, :3], 0, 2).sum(axis=1)

    def gradient(x):
        shape, logs, first, second = parts(x)
        misses = deaths - first - second
        by_shape = shape * (x[:, 2:3] + 1 + logs - np.exp(logs) - special.digamma(shape))
        tops = [misses.sum(axis=1), treated_deaths - second.sum(axis=1), by_shape.sum(axis=1)]
        return np.hstack([np.transpose(tops) - x[:, :3] / 4, misses - shape * np.expm1(logs)])

    def summed(base, effect, log_shape):
        shape = np.exp(log_shape)[:, None]
        exposures = np.exp(base)[:, None] * (without + np.exp(effect)[:, None] * under)
        terms = special.gammaln(shape + deaths) - special.gammaln(shape) + shape * np.log(shape)
        terms -= (shape + deaths) * np.log(shape + exposures)
        return terms.sum(axis=1) + deaths.sum() * base + treated_deaths * effect

    return density_case(
        log_joint, clinics + 3, gradient, lambda: integrate(summed, [stats.norm(0, 2)] * 3, reach=9)
    )


def ratings(judges=100, wines=40):
    """Crossed effects as a centred log density, where each judge rates only a few of the wines."""
    rng, each = np.random.default_rng(25), 4
    pairs = np.repeat(np.arange(judges), each), judges + rng.integers(wines, size=judges * each)
    x = np.eye(judges + wines)[pairs[0]] + np.eye(judges + wines)[pairs[1]]
    kinds = np.repeat(np.eye(2), [judges, wines], axis=0)
    y = x @ (kinds @ [0.3, 1] * rng.normal(size=judges + wines)) + rng.normal(size=len(x))

    def parts(v):
        sds = np.exp(v[:, :3])
        return v[:, 3:], sds[:, :2] @ kinds.T, y - v[:, 3:] @ x.T, sds[:, 2:]

    def log_joint(v):
        effects, sds, misses, noise = parts(v)
        terms = log_normal(effects, 0, sds), log_normal(misses, 0, noise)
        return np.hstack([*terms, log_half_normal_of_log(v[:, :3])[0]]).sum(axis=1)

    def gradient(v):
        effects, sds, misses, noise = parts(v)
        by_noise = ((misses / noise) ** 2 - 1).sum(axis=1)
        tops = np.column_stack([((effects / sds) ** 2 - 1) @ kinds, by_noise])
        prior = log_half_normal_of_log(v[:, :3])[1]
        return np.hstack([tops + prior, misses @ x / noise**2 - effects / sds**2])

    # Each judge's ratings split into their mean and what is left, which leaves only the wines.
    both = np.column_stack([x[:, judges:], y]).reshape(judges, each, -1)
    means = both.mean(axis=1)
    between = each * means.T @ means
    within = np.einsum("jra,jrb->ab", both, both) - between

    def summed(judge, wine, noise):
        wide, narrow = each * judge**2 + noise**2, noise**2
        sums = between / wide[:, None, None] + within / narrow[:, None, None]
        sums[:, range(wines), range(wines)] += wine[:, None] ** -2
        pivots = np.linalg.diagonal(np.linalg.cholesky(sums)) ** 2
        log_det = np.log(pivots[:, :-1] * wine[:, None] ** 2).sum(axis=1)
        log_det += judges * (np.log(wide) + (each - 1) * np.log(narrow))
        return -(pivots[:, -1] + log_det + len(y) * LOG_2PI) / 2

    priors = [stats.halfnorm()] * 3
    return density_case(
        log_joint, judges + wines + 3, gradient, lambda: integrate(summed, priors, reach=16)
    )


def lasso(predictors=64):
    """A sparse prior, as normal slopes of exponential variances, with an orthogonal design."""
    rng, rows = np.random.default_rng(23), 2 * predictors
    x = np.linalg.qr(rng.normal(size=(rows, predictors)))[0]
    y = x[:, :6] @ [9, -7, 5, 4, -3, 2] + rng.normal(size=rows)
    prior = {
        "scale": ml.HalfNormal(2),
        "variance": ml.Exponential(mean=2, shape=predictors),
        "slopes": lambda p: ml.Normal(0, p["scale"] * np.sqrt(p["variance"])),
    }
    fits = y @ x

    def summed(scale):  # A Laplace density, blurred by the noise.
        rate = 1 / scale[:, None]
        sides = [special.log_ndtr(side * fits - rate) - side * fits * rate for side in (-1, 1)]
        blurred = np.logaddexp(*sides) + rate**2 / 2 + np.log(rate / 2)
        return blurred.sum(axis=1) - (y @ y - fits @ fits + (rows - predictors) * LOG_2PI) / 2

    return case(
        prior,
        lambda p: log_normal(y, p["slopes"] @ x.T, 1).sum(axis=1),
        lambda p: {"slopes": fits - p["slopes"]},
        lambda: integrate(summed, [stats.halfnorm(scale=2)], spacing=0.4, reach=12),
    )


def errors_in_x(rows=400):
    """A line through points whose true positions are unknown, and have a spread of their own."""
    rng = np.random.default_rng(24)
    true = 1.5 * rng.normal(size=rows)
    errors = rng.uniform(0.2, 0.8, rows)
    x, y = true + errors * rng.normal(size=rows), 1 + 0.8 * true + 0.5 * rng.normal(size=rows)
    prior = {
        "intercept": ml.Normal(0, 5),
        "slope": ml.Normal(0, 2),
        "noise": ml.HalfNormal(1),
        "sd": ml.HalfNormal(3),
        "true": lambda p: ml.Normal(0, p["sd"], shape=rows),
    }

    def line(p):
        return p["intercept"][:, None] + p["slope"][:, None] * p["true"], p["noise"][:, None]

    def gradient(p):
        mean, noise = line(p)
        pulls = (y - mean) / noise**2
        return {
            "intercept": pulls.sum(axis=1),
            "slope": np.vecdot(pulls, p["true"]),
            "noise": (np.vecdot(pulls, y - mean) - rows) / p["noise"],
            "true": pulls * p["slope"][:, None] + (x - p["true"]) / errors**2,
        }

    def summed(*columns):
        intercept, slope, noise, sd = (each[:, None] for each in columns)
        kept = sd**2 / (sd**2 + errors**2)
        spread = np.sqrt(noise**2 + slope**2 * kept * errors**2)
        given_x = log_normal(y, intercept + slope * kept * x, spread)
        return (log_normal(x, 0, np.hypot(sd, errors)) + given_x).sum(axis=1)

    priors = [stats.norm(0, 5), stats.norm(0, 2), stats.halfnorm(), stats.halfnorm(scale=3)]
    return case(
        prior,
        lambda p: (log_normal(y, *line(p)) + log_normal(x, p["true"], errors)).sum(axis=1),
        gradient,
        lambda: integrate(summed, priors, spacing=1.1, reach=7),
    )


FAMILIES = [frailties, ratings, lasso, errors_in_x]
