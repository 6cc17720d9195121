"""Gamma and beta distributions in logs, far past where their tail probabilities underflow.

SciPy serves wherever floats can hold its answer. Past that come the continued fractions of DLMF
8.9 and 8.17(v), inverted by Newton's method. Both densities are log-concave in the variables used
here, so the steps approach the root from one side.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from marglik.arrays import Floats
from marglik.priors.special.tails import latent_of_tails

SMALLEST_TRUSTED = 1e-250
LOG_SMALLEST_TRUSTED = float(np.log(SMALLEST_TRUSTED))
# SciPy's own inverses are relied on for latents within this range.
LIBRARY_REACH = 12.5
# The fractions are used only 30 sd out or more, where they converge within a few terms.
FRACTION_TERMS = 20
MOST_NEWTON_STEPS = 200

Tails = tuple[Floats, Floats]


def gamma_tails(a: Any, log_x: Any) -> Tails:
    """The log probabilities below and above x, for a unit-rate gamma variable."""
    a, log_x = np.broadcast_arrays(a, log_x)
    x = np.exp(log_x)
    below = special.gammainc(a, x)
    above, small = 1 - below, below > 0.9
    above[small] = special.gammaincc(a[small], x[small])
    log_below, log_above = np.log(below), np.log(above)
    if (deep := (below < SMALLEST_TRUSTED) | (log_x < LOG_SMALLEST_TRUSTED)).any():
        log_below[deep] = _far_below_gamma(a[deep], log_x[deep])
        log_above[deep] = np.log(-np.expm1(log_below[deep]))
    if (far := (above < SMALLEST_TRUSTED) & np.isfinite(x)).any():
        log_above[far] = _far_above_gamma(a[far], log_x[far])
    return log_below, log_above


def latent_of_log_gamma(a: Any, log_x: Floats) -> Floats:
    return latent_of_tails(*gamma_tails(a, log_x))


def log_gamma_quantile(a: Any, z: Floats) -> Floats:
    """The log of the unit-rate gamma quantile."""
    a, z = np.broadcast_arrays(a, z)
    tail, log_x = special.ndtr(-np.abs(z)), np.full(z.shape, np.nan)
    near = np.abs(z) < LIBRARY_REACH
    for side, inverse in (z < 0, special.gammaincinv), (z >= 0, special.gammainccinv):
        log_x[side & near] = np.log(inverse(a[side & near], tail[side & near]))

    # The leading term of the series is a lower bound, and exact where x underflows.
    lower_bound = (special.log_ndtr(z) + special.gammaln(a + 1)) / a
    underflows = lower_bound < LOG_SMALLEST_TRUSTED
    log_x[underflows] = lower_bound[underflows]
    if (far := ~near & ~underflows & np.isfinite(z)).any():
        a, z = a[far], z[far]
        depth = -special.log_ndtr(-np.abs(z))
        upper_bound = np.log(a + np.sqrt(2 * a * depth) + depth)

        def step(t: Floats) -> Floats:
            log_tail = np.where(z < 0, *gamma_tails(a, t))
            return -np.sign(z) * (log_tail + depth) * np.exp(log_tail - log_gamma_density(a, t))

        log_x[far] = _newton(step, np.where(z < 0, lower_bound[far], upper_bound))
    return log_x


def log_gamma_density(a: Any, log_x: Any) -> Floats:
    """The log density of log x."""
    return a * log_x - np.exp(log_x) - special.gammaln(a)


def beta_tails(a: Any, b: Any, logit: Any) -> Tails:
    """The log probabilities below and above x, for a beta variable."""
    # Work from the nearer end of (0, 1), where x keeps its precision.
    flip = logit > 0
    a, b, t = np.broadcast_arrays(np.where(flip, b, a), np.where(flip, a, b), -np.abs(logit))
    x = special.expit(t)
    below = special.betainc(a, b, x)
    above, small = 1 - below, below > 0.9
    above[small] = special.betaincc(a[small], b[small], x[small])
    log_below, log_above = np.log(below), np.log(above)
    if (deep := (below < SMALLEST_TRUSTED) | (t < LOG_SMALLEST_TRUSTED)).any():
        log_below[deep] = _far_below_beta(a[deep], b[deep], t[deep])
        log_above[deep] = np.log(-np.expm1(log_below[deep]))
    if (far := above < SMALLEST_TRUSTED).any():
        log_above[far] = _far_below_beta(b[far], a[far], -t[far])
    return np.where(flip, log_above, log_below), np.where(flip, log_below, log_above)


def latent_of_logit_beta(a: Any, b: Any, logit: Floats) -> Floats:
    return latent_of_tails(*beta_tails(a, b, logit))


def logit_beta_quantile(a: Any, b: Any, z: Floats) -> Floats:
    """log(x / (1 - x)) of the beta quantile."""
    flip = z > 0
    a, b, z = np.broadcast_arrays(np.where(flip, b, a), np.where(flip, a, b), -np.abs(z))
    tail, near = special.ndtr(z), z > -LIBRARY_REACH
    x = np.full(z.shape, np.nan)
    x[near] = special.betaincinv(a[near], b[near], tail[near])
    rest, small = 1 - x, x > 0.9
    rest[small] = special.betainccinv(b[small], a[small], tail[small])
    logit = np.log(x) - np.log(rest)
    if (far := ~(np.minimum(x, rest) > SMALLEST_TRUSTED) & np.isfinite(z)).any():
        a, b, target = a[far], b[far], special.log_ndtr(z[far])

        def step(t: Floats) -> Floats:
            log_tail = beta_tails(a, b, t)[0]
            return (log_tail - target) * np.exp(log_tail - logit_beta_density(a, b, t))

        logit[far] = _newton(step, (target + np.log(a) + special.betaln(a, b)) / a)
    return np.where(flip, -logit, logit)


def logit_beta_density(a: Any, b: Any, logit: Any) -> Floats:
    """The log density of log(x / (1 - x))."""
    return a * special.log_expit(logit) + b * special.log_expit(-logit) - special.betaln(a, b)


def _newton(step: Callable[[Floats], Floats], t: Floats) -> Floats:
    moving = np.ones(t.shape, dtype=bool)
    for _ in range(MOST_NEWTON_STEPS):
        change = step(t)
        moving &= np.isfinite(change)
        t = np.where(moving, t - change, t)
        # Convergence is quadratic, so the step after one this small would be lost in rounding.
        moving &= np.abs(change) > 1e-10 * np.maximum(1, np.abs(t))
        if not moving.any():
            break
    return t


def _far_below_gamma(a: Floats, log_x: Floats) -> Floats:
    x, rest = np.exp(log_x), np.zeros_like(a)
    for m in range(FRACTION_TERMS, 0, -1):
        rest = -(a + (m - 1)) * x / (a + (2 * m - 1) + m * x / (a + 2 * m + rest))
    return log_gamma_density(a, log_x) - np.log(a + rest)


def _far_above_gamma(a: Floats, log_x: Floats) -> Floats:
    x, rest = np.exp(log_x), np.zeros_like(a)
    for m in range(FRACTION_TERMS, 0, -1):
        rest = m * (a - m) / (x - a + (2 * m + 1) + rest)
    return log_gamma_density(a, log_x) - np.log(x - a + 1 + rest)


def _far_below_beta(a: Floats, b: Floats, logit: Floats) -> Floats:
    x, rest = special.expit(logit), np.zeros_like(a)
    for m in range(FRACTION_TERMS, -1, -1):
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        odd = -(a + m) / (a + 2 * m) * (a + b + m) * x / (a + 2 * m + 1)
        rest = odd / (1 + even / (1 + rest))
    return logit_beta_density(a, b, logit) - np.log(a) - np.log1p(rest)
