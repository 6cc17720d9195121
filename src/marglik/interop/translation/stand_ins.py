"""A prior to sample under, for a variable whose own prior cannot be made from normal latents.

The variable is taken on its library's unconstrained scale, and the ratio of its true density to the
stand-in's joins the likelihood. The evidence is the same, provided that the search reaches all of
the true prior. So the stand-in is fitted to the library's own draws, and must cover them.
"""

from typing import Any

import numpy as np
from scipy import special

from marglik import priors
from marglik.arrays import Floats
from marglik.interop.translation.recipe import Untranslatable
from marglik.priors.prior import Prior

DRAWS, FEWEST_DRAWS = 500, 100
DEGREES_OF_FREEDOM = (1, 3, 10)
# The scale, over half the interquartile range. For a normal, it gives the standard deviation.
WIDTH = 1.5
# A draw with a larger latent is where the search would not look.
REACH = 6.0
# This many neighbouring draws may be at most this much denser than the stand-in would make them.
CLUSTER, DENSEST = 8, 200.0


def fit_stand_in(draws: Floats) -> Prior:
    """Independent Student-t variables that cover `draws`."""
    draws = draws[np.isfinite(draws).reshape(len(draws), -1).all(axis=1)]
    if len(draws) < FEWEST_DRAWS:
        raise Untranslatable("most of its prior draws are not finite")
    lower, centre, upper = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
    if (lower < upper).all():
        options = [
            priors.StudentT(df, centre, WIDTH * (upper - lower) / 2) for df in DEGREES_OF_FREEDOM
        ]
        for prior in sorted(options, key=lambda each: -each.log_density(draws).sum()):
            if _covers(prior.to_latent(draws)):
                return prior
    raise Untranslatable(
        "some of its mass is in a spike or far from the rest, where a search could miss it. Write "
        "it as a deterministic function of simpler variables"
    )


def stand_in_score(prior: Any, x: Floats) -> Floats:
    """The gradient of the log density of a stand-in. One that is not a Student-t is uniform."""
    if not isinstance(prior, priors.StudentT):
        return np.zeros(x.shape)
    df, location, scale = prior.parameters
    t = (x - location) / scale
    return -(df + 1) * t / (scale * (df + t * t))


def stand_in_note(name: str, library: str) -> str:
    return (
        f"{name} is sampled under a stand-in prior. log Z and the posterior are those of the "
        f"{library} model; the Information and the prior's sensitivity refer to the stand-in."
    )


def _covers(latent: Floats) -> bool:
    shares = np.sort(special.ndtr(latent), axis=0)
    narrowest = (shares[CLUSTER:] - shares[:-CLUSTER]).min()
    return bool(np.abs(latent).max() < REACH and narrowest * len(latent) > CLUSTER / DENSEST)
