"""What a curve's result should say about its prior and its noise."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import ndtr

from marglik.arrays import Bools, Values
from marglik.models._curves.curve import Arrays, Curve, as_scalars, blocks
from marglik.models._curves.linear import support_of
from marglik.models._curves.noise import POISSON
from marglik.text.words import listed
from marglik.verdict import Caveat

PRIOR_DRAWS, FEWEST_PRIOR_DRAWS, PRIOR_CELLS = 10_000, 300, 4_000_000
POSTERIOR_DRAWS = 500
# A posterior presses on an end of its prior if its median is within one of its sds of that end,
# and it fills under this share of the prior.
PRESSED_SHARE = 0.05
# Nats by which a density may flatter whole numbers before a comparison with counts is unfair.
HARMLESS_FLATTERY = 0.1

TOO_MANY_LABELLINGS = Caveat(
    "labellings_not_counted",
    "The terms can change places in more ways than the run can visit, so log Z may be too low.",
    "Give like terms the same priors, or priors that keep them apart.",
)


def undefined_in_prior(curve: Curve) -> tuple[float, Bools]:
    """The share of the prior that is forbidden, and the rows that are never allowed."""
    rng, n_rows = np.random.default_rng(0), len(curve.y)
    count = int(np.clip(PRIOR_CELLS // n_rows, FEWEST_PRIOR_DRAWS, PRIOR_DRAWS))
    p = {name: curve.priors[name].quantile(rng.normal(size=count)) for name in curve.parameters}
    forbidden, always = [], np.ones(n_rows, dtype=bool)
    for block in blocks(p, n_rows):
        mean = curve.mean(block)
        undefined = ~np.isfinite(mean) | (mean < 0) & (curve.noise.kind == POISSON)
        forbidden.append(undefined.any(axis=1))
        always &= undefined.all(axis=0)
    return float(np.concatenate(forbidden).mean()), always


def undefined_caveat(curve: Curve, share: float) -> Caveat:
    what = "negative or undefined" if curve.noise.kind == POISSON else "undefined or infinite"
    if share < 0.995:
        amount, cost = f"{100 * share:.2g}%", f"{-math.log1p(-share):.2g}"
    else:
        amount, cost = "over 99%", "over 4.6"
    return Caveat(
        "undefined_in_prior",
        f"The curve is {what} in some row for {amount} of the prior. Those points are forbidden, "
        f"which costs log Z {cost} nats.",
        "If you never believed in them, give priors that leave them out.",
        blocks_trust=False,
    )


def review(
    curve: Curve, arrays: Arrays, rivals_counts: bool, known: tuple[Caveat, ...], result: Any
) -> list[Caveat]:
    p = as_scalars(result.posterior.spread_draws(POSTERIOR_DRAWS), arrays)
    p = {name: p[name] for name in curve.priors}
    return [*known, *_pressed(curve, p), *_flattered(curve, p, rivals_counts)]


def _pressed(curve: Curve, p: Values) -> Iterator[Caveat]:
    pressed = []
    for name, prior in curve.priors.items():
        with np.errstate(all="ignore"):
            shares = ndtr(prior.latent(p[name]))
        middle, spread = np.median(shares), shares.std()
        end = support_of(prior)[int(middle > 0.5)]
        # Zero is a natural limit, which nobody would move.
        if min(middle, 1 - middle) < spread < PRESSED_SHARE and 0 < abs(end) < np.inf:
            pressed.append(name)
    if pressed:
        yield Caveat(
            "presses_on_prior",
            f"The data push {listed(pressed)} against an end of its prior.",
            "Unless that end is a true limit, give a wider prior.",
            blocks_trust=False,
        )


def _flattered(curve: Curve, p: Values, rivals_counts: bool) -> Iterator[Caveat]:
    """A density is a fair rival to probabilities only if it sums to 1 over the whole numbers."""
    if curve.noise.kind == POISSON or (curve.y % 1).any() or (curve.y < 0).any():
        return
    if not rivals_counts and np.median(curve.y):  # Sparse counts will meet such a rival.
        return
    typical = {name: values[:: len(values) // 5] for name, values in p.items()}
    mean = curve.mean(typical)
    noise = curve.noise.distribution(typical, mean)
    total = sum(np.exp(noise.logpdf(np.round(mean) + step)) for step in range(-3, 4))
    if (gain := np.median(np.log(np.maximum(total, 1)).sum(axis=1))) > HARMLESS_FLATTERY:
        yield Caveat(
            "noise_finer_than_counts",
            f"The data are whole numbers and the noise is finer than their steps, which gives this "
            f"model up to {gain:.2g} nats against one for counts.",
            "Use poisson noise alone, or for yes and no, a logistic regression.",
        )
