"""Awkward shapes: rotated, reordered, heavy-tailed, ill-conditioned, cut by an edge, or large.

A round normal prior is unchanged by a rotation, and a cube by a reordering, so the evidence of a
turned problem is that of the upright one.
"""

from dataclasses import replace
from itertools import permutations
from math import lgamma, log, pi

import numpy as np
from scipy import special, stats

from benchmarks.suite.case import LOG_2PI, Problem, log_integral, log_normal, midpoints
from benchmarks.suite.reference import funnel, gaussian, loggamma, rosenbrock


def rotation(d: int) -> np.ndarray:
    return np.linalg.qr(np.random.default_rng(d).normal(size=(d, d)))[0]


def rotated(problem: Problem) -> Problem:
    kind, centre, _ = problem.prior
    assert kind == "normal"
    turn, upright = rotation(problem.ndim), problem.log_likelihood
    return replace(
        problem, log_likelihood=lambda t, xp=np: upright(centre + (t - centre) @ turn, xp)
    )


def reordered(problem: Problem) -> Problem:
    """Shuffled, with the first parameter declared last."""
    d, upright = problem.ndim, problem.log_likelihood
    order = np.append(d - 1, np.random.default_rng(d).permutation(d - 1))
    return replace(problem, log_likelihood=lambda t, xp=np: upright(t[:, order], xp))


def normal_funnel(d: int, sd: float = 5.0) -> Problem:
    def exact():
        v = midpoints(-12, 12, 2000)
        rest = (d - 1) * log_normal(0.0, 0.0, np.hypot(np.exp(v), sd))
        return log_integral(log_normal(v, 0.0, 1.0) + log_normal(v, 0.0, sd) + rest, v)

    return Problem(("normal", 0.0, sd), d, funnel(d).log_likelihood, exact)


def bananas(d: int, sd: float = 3.0, width: float = 0.1) -> Problem:
    """Independent pairs, each in a narrow parabolic valley."""

    def log_likelihood(t, xp=np):
        along, across = t[:, ::2], t[:, 1::2]
        return (log_normal(along, 0.5, 0.7, xp) + log_normal(across, along**2, width, xp)).sum(1)

    def exact():
        x = midpoints(-8, 8, 2000)
        along = log_normal(x, 0.5, 0.7) + log_normal(x, 0.0, sd)
        return d // 2 * log_integral(along + log_normal(x**2, 0.0, np.hypot(sd, width)), x)

    return Problem(("normal", 0.0, sd), d, log_likelihood, exact)


def normal_loggamma(d: int, sd: float = 0.3) -> Problem:
    log_likelihood = loggamma(d).log_likelihood

    def exact():
        # The likelihood is a product over axes, so integrate along each through one point.
        x, point = midpoints(-1.5, 1.5, 3000), np.full((1, d), 2 / 3)
        lines = (np.where(np.arange(d) == axis, x[:, None], point) for axis in range(d))
        total = sum(log_integral(log_likelihood(t) + log_normal(x, 0.5, sd), x) for t in lines)
        return total - (d - 1) * log_likelihood(point)[0]

    return Problem(("normal", 0.5, sd), d, log_likelihood, exact)


def student(d: int, dof: float = 2.0, sd: float = 100.0) -> Problem:
    """A multivariate t of infinite variance; exact as a scale mixture of Gaussians."""
    mean, scales = 20 * np.cos(1.0 + np.arange(d)), np.geomspace(0.1, 1.0, d)
    const = lgamma((dof + d) / 2) - lgamma(dof / 2) - d / 2 * log(dof * pi) - np.log(scales).sum()

    def log_likelihood(t, xp=np):
        return const - (dof + d) / 2 * xp.log1p((((t - mean) / scales) ** 2).sum(1) / dof)

    def exact():
        u = midpoints(-30, 6, 3000)
        mixing = stats.gamma(dof / 2, scale=2 / dof).logpdf(np.exp(u)) + u
        widths = np.sqrt(sd**2 + scales**2 * np.exp(-u)[:, None])
        return log_integral(mixing + log_normal(mean, 0.0, widths).sum(1), u)

    return Problem(("normal", 0.0, sd), d, log_likelihood, exact)


def cauchy(d: int, half_width: float = 1000.0) -> Problem:
    """Independent Cauchy peaks: a star with long arms along the axes."""
    mean = 100 * np.cos(1.0 + np.arange(d))
    inside = stats.cauchy(mean).cdf(half_width) - stats.cauchy(mean).cdf(-half_width)
    return Problem(
        ("uniform", -half_width, half_width),
        d,
        lambda t, xp=np: -xp.log1p((t - mean) ** 2).sum(1) - d * log(pi),
        lambda: np.log(inside / (2 * half_width)).sum(),
    )


def ill_conditioned(d: int, kind: str) -> Problem:
    """A rotated Gaussian whose covariance has a condition number of 10^12."""
    mean, sd, turn = np.cos(1.0 + np.arange(d)), np.geomspace(1e-6, 1.0, d), rotation(d)
    const, whiten = -np.log(sd).sum() - d / 2 * LOG_2PI, turn / sd

    def log_likelihood(t, xp=np):
        return const - 0.5 * (((t - mean) @ whiten) ** 2).sum(1)

    if kind == "uniform":  # The nearest wall is over nine sd away.
        return Problem(("uniform", -10.0, 10.0), d, log_likelihood, lambda: -d * log(20))
    exact = log_normal(mean @ turn, 0.0, np.hypot(sd, 1.0)).sum()
    return Problem(("normal", 0.0, 1.0), d, log_likelihood, lambda: exact)


def corner(d: int, own: float = 0.02, shared: float = 0.03) -> Problem:
    """A correlated Gaussian centred on, or up to four sd beyond, the walls of a cube."""
    mean = np.resize([0.0, -0.05, 1.0, 0.02, 1.08], d)
    whiten = np.linalg.inv(np.linalg.cholesky(own**2 * np.eye(d) + shared**2))
    const = np.log(np.diag(whiten)).sum() - d / 2 * LOG_2PI

    def exact():
        factor = midpoints(-8, 8, 2000)
        from_middle = abs(mean + shared * factor[:, None] - 0.5)
        inside = special.log_ndtr((0.5 - from_middle) / own)  # The far wall adds nothing.
        return log_integral(log_normal(factor, 0.0, 1.0) + inside.sum(1), factor)

    return Problem(
        ("uniform", 0.0, 1.0),
        d,
        lambda t, xp=np: const - 0.5 * (((t - mean) @ whiten.T) ** 2).sum(1),
        exact,
    )


def upper_limits(d: int) -> Problem:
    """No counts in any of d searches: each rate piles up against zero."""
    exposure = np.geomspace(3.0, 1e6, d)
    return Problem(
        ("uniform", 0.0, 1.0),
        d,
        lambda t, xp=np: -t @ exposure,
        lambda: np.log(-np.expm1(-exposure) / exposure).sum(),
    )


def label_switching(k: int, width: float = 0.1, sd: float = 3.0) -> Problem:
    """k unlabelled sources in a plane: k! equal modes."""
    places = 3 * np.sin(np.outer(1.0 + np.arange(k), [1.0, 2.3]))
    modes = np.array(list(permutations(places))).reshape(-1, 2 * k)
    const = -lgamma(k + 1) - 2 * k * log(width) - k * LOG_2PI

    def log_likelihood(t, xp=np):
        squares = (t**2).sum(1)[:, None] - 2 * t @ modes.T + (places**2).sum()
        terms = -0.5 * squares / width**2
        top = terms.max(1)
        return const + top + xp.log(xp.exp(terms - top[:, None]).sum(1))

    exact = log_normal(places, 0.0, np.hypot(sd, width)).sum()
    return Problem(("normal", 0.0, sd), 2 * k, log_likelihood, lambda: exact)


PROBLEMS = {
    "funnel10_reordered": reordered(funnel(10)),
    "funnel10_rotated": rotated(normal_funnel(10)),
    "rosenbrock10_reordered": reordered(rosenbrock(10)),
    "bananas6_rotated": rotated(bananas(6)),
    "loggamma10_rotated": rotated(normal_loggamma(10)),
    "student10_rotated": rotated(student(10)),
    "cauchy5": cauchy(5),
    "ill_conditioned20": ill_conditioned(20, "normal"),
    "ill_conditioned10_box": ill_conditioned(10, "uniform"),
    "corner10": corner(10),
    "upper_limits8": upper_limits(8),
    "label_switching8": label_switching(4),
    "gaussian100": gaussian(100),
    "gaussian200": gaussian(200),
}
