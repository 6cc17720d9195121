"""The classic test problems of evidence samplers."""

from functools import reduce
from math import lgamma, log, pi

import numpy as np
from scipy import integrate, special, stats

from benchmarks.suite.case import LOG_2PI, Case, Problem, log_normal


def far_tail(datum: float = 20.0) -> Problem:
    """One datum far out in a unit normal prior's tail."""
    return Problem(
        ("normal", 0.0, 1.0),
        1,
        lambda t, xp=np: log_normal(datum, t[:, 0], 1.0, xp),
        lambda: stats.norm(0, 2**0.5).logpdf(datum),
    )


def gaussian(d: int) -> Problem:
    """Off-centre, correlated, with scales that span a factor of ten."""
    i = np.arange(d)
    sd = np.geomspace(0.03, 0.3, d)
    cov = 0.9 ** abs(i[:, None] - i) * np.outer(sd, sd)
    mean = np.cos(1.0 + i)
    whiten = np.linalg.inv(np.linalg.cholesky(cov))
    const = np.log(np.diag(whiten)).sum() - 0.5 * d * LOG_2PI
    return Problem(
        ("normal", 0.0, 1.0),
        d,
        lambda t, xp=np: const - 0.5 * (((t - mean) @ whiten.T) ** 2).sum(1),
        lambda: stats.multivariate_normal(np.zeros(d), cov + np.eye(d)).logpdf(mean),
    )


def eggbox() -> Problem:
    """Eighteen equal peaks, ten of them cut by the prior's edge."""

    def log_likelihood(t, xp=np):
        return (2 + xp.cos(t[:, 0] / 2) * xp.cos(t[:, 1] / 2)) ** 5

    def exact():
        c = np.cos((np.arange(3000) + 0.5) * 10 * pi / 3000 / 2)
        return special.logsumexp((2 + np.outer(c, c)) ** 5) - 2 * log(3000)

    return Problem(("uniform", 0.0, 10 * pi), 2, log_likelihood, exact)


def shells(d: int) -> Problem:
    """Two thin spherical shells of radius 2."""
    centre = 3.5 * np.eye(d)[0]

    def log_likelihood(t, xp=np):
        radii = (xp.sqrt(((t - c) ** 2).sum(1)) for c in (centre, -centre))
        return xp.logaddexp(*(log_normal(r, 2.0, 0.1, xp) for r in radii))

    def exact():
        radial = integrate.quad(lambda r: r ** (d - 1) * stats.norm.pdf(r, 2, 0.1), 1, 3.5)[0]
        return log(4 * radial) + d / 2 * log(pi) - lgamma(d / 2) - d * log(12)

    return Problem(("uniform", -6.0, 6.0), d, log_likelihood, exact)


def rosenbrock(d: int) -> Problem:
    """A narrow curved valley; exact by one quadrature per link of the chain."""

    def link(a, b):
        return -100 * (b - a**2) ** 2 - (1 - a) ** 2

    def exact(n=4000):
        x = -5 + (np.arange(n) + 0.5) * 10 / n
        step, mass = np.exp(link(x[:, None], x)) / n, np.full(n, 1 / n)
        for _ in range(d - 1):
            mass = mass @ step
        return log(mass.sum())

    return Problem(
        ("uniform", -5.0, 5.0), d, lambda t, xp=np: link(t[:, :-1], t[:, 1:]).sum(1), exact
    )


def funnel(d: int) -> Problem:
    """The first parameter sets the log scale of all the others."""

    def log_likelihood(t, xp=np):
        rest = log_normal(t[:, 1:], 0.0, xp.exp(t[:, :1]), xp).sum(1)
        return log_normal(t[:, 0], 0.0, 1.0, xp) + rest

    def exact():
        def inside(v):
            return stats.norm.pdf(v) * special.erf(10 / np.exp(v) / 2**0.5) ** (d - 1)

        return log(integrate.quad(inside, -10, 10, points=[0, 2])[0]) - d * log(20)

    return Problem(("uniform", -10.0, 10.0), d, log_likelihood, exact)


def loggamma(d: int) -> Problem:
    """Four modes with skewed, heavy tails."""
    scale, skewed = 1 / 30, d // 2 + 1

    def log_gamma(x, loc, xp):
        y = (x - loc) / scale
        return y - xp.exp(y) - log(scale)

    def log_likelihood(t, xp=np):
        first = xp.logaddexp(*(log_gamma(t[:, 0], m, xp) for m in (1 / 3, 2 / 3)))
        second = xp.logaddexp(*(log_normal(t[:, 1], m, scale, xp) for m in (1 / 3, 2 / 3)))
        rest = log_gamma(t[:, 2:skewed], 2 / 3, xp).sum(1)
        return first + second - log(4) + rest + log_normal(t[:, skewed:], 2 / 3, scale, xp).sum(1)

    def exact():
        low, high = (stats.loggamma(1, m, scale).sf(0) for m in (1 / 3, 2 / 3))
        return log((low + high) / 2) + (skewed - 2) * log(high)

    return Problem(("uniform", 0.0, 1.0), d, log_likelihood, exact)


def spike_and_slab(d: int) -> Problem:
    """A first-order phase transition: tempering alone reports 0 instead of log 101."""

    def log_likelihood(t, xp=np):
        spike, slab = (log_normal(t, 0.0, sd, xp).sum(1) for sd in (0.01, 0.1))
        return xp.logaddexp(log(100) + spike, slab)

    return Problem(
        ("uniform", -0.5, 0.5),
        d,
        log_likelihood,
        lambda: log(100 + special.erf(5 / 2**0.5) ** d),
    )


def separated_modes(weights, means, widths) -> Problem:
    """A mixture of round Gaussians under a prior of sd 5."""
    modes = list(zip(weights, means, widths, strict=True))

    def log_likelihood(t, xp=np):
        return reduce(xp.logaddexp, (log(w) + log_normal(t, m, s, xp).sum(1) for w, m, s in modes))

    def exact():
        return special.logsumexp(
            [log(w) + log_normal(m, 0.0, (25 + s * s) ** 0.5).sum() for w, m, s in modes]
        )

    return Problem(("normal", 0.0, 5.0), len(means[0]), log_likelihood, exact)


def unequal_modes(d: int) -> Problem:
    """Four separated modes of different mass and width."""
    means = [5 * np.sin((k + 1) * (1.0 + np.arange(d))) for k in range(4)]
    return separated_modes((0.4, 0.3, 0.2, 0.1), means, (0.3, 1.0, 0.5, 0.2))


def random_unequal_modes(seed: int, d: int = 6) -> Case:
    """A fresh layout like `unequal_modes`: its weights and widths reshuffled, at new places."""
    rng = np.random.default_rng(seed)
    means = 5 * np.sin(rng.uniform(0, 2 * pi, (4, d)))
    widths = rng.permutation([0.3, 1.0, 0.5, 0.2]) * rng.uniform(0.85, 1.15, 4)
    return separated_modes((0.4, 0.3, 0.2, 0.1), means, widths).case()


def plateau() -> Problem:
    """A flat floor, a flat step and a forbidden region: ties everywhere."""

    def log_likelihood(t, xp=np):
        r2 = (t**2).sum(1)
        return xp.where(r2 > 1, -xp.inf, xp.where(r2 > 0.01, 0.0, log(200)))

    return Problem(("uniform", -2.0, 2.0), 2, log_likelihood, lambda: log(pi * 2.99 / 16))


PROBLEMS = {
    "far_tail": far_tail(),
    "plateau": plateau(),
    "eggbox": eggbox(),
    "gaussian5": gaussian(5),
    "gaussian20": gaussian(20),
    "gaussian50": gaussian(50),
    "shells10": shells(10),
    "rosenbrock10": rosenbrock(10),
    "funnel10": funnel(10),
    "loggamma10": loggamma(10),
    "loggamma30": loggamma(30),
    "unequal_modes6": unequal_modes(6),
    "spike_and_slab20": spike_and_slab(20),
}
