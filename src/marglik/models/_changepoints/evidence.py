"""A segment's evidence from its sums, with its level and noise integrated out. Compiled.

A row of sums is the segment's length and then the statistics of its family. If any value is
suspected of being an outlier, those leave the suspects out, and three things follow them: the
number of suspects, their log density as outliers, and the statistics with the suspects put back.
"""

from math import exp, inf, lgamma, log, log1p
from typing import NamedTuple

import numpy as np
from numba import njit

from marglik.arrays import Floats

POISSON, KNOWN_NOISE, UNKNOWN_NOISE, CATEGORIES = range(4)
# exp of anything lower is lost when it is added to 1.
LOG_ROUNDING = -37.0

compiled = njit(cache=True, error_model="numpy")
# These allocate nothing, and counting references to their arrays would double their cost.
inner = njit(cache=True, error_model="numpy", _nrt=False)


class Family(NamedTuple):
    """Which closed form applies, the numbers that it takes, and how many statistics it reads."""

    code: int
    parameters: Floats
    width: int


@inner
def log_add(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    return high + log1p(exp(low - high)) if low - high > LOG_ROUNDING else high


@inner
def _poisson(parameters: Floats, exposure: float, events: float) -> float:
    shape, rate, log_normaliser = parameters[0], parameters[1], parameters[2]
    return log_normaliser + lgamma(shape + events) - (shape + events) * log(rate + exposure)


@inner
def _known_noise(weight: float, pull: float, square: float) -> float:
    """Values are in units of the level's prior, and weighted by their precision."""
    return -(max(square - pull**2 / (1 + weight), 0.0) + log1p(weight)) / 2


@inner
def _unknown_noise(parameters: Floats, size: float, total: float, square: float) -> float:
    """A mixture of normal-inverse-gamma models of shape 1, one for each scale of the noise.

    `parameters` holds the least variance, then each scale's precision, log sd and log weight.
    Below the least variance, the likelihood is that of a normal with that variance.
    """
    least, evidence = parameters[0], -inf
    for at in range(1, len(parameters), 3):
        precision, log_sd, log_weight = parameters[at], parameters[at + 1], parameters[at + 2]
        misfit = max(square - total**2 / (size + 1 / precision), 0.0)
        shortfall = max(size * least - misfit, 0.0)
        term = log_weight - size * log_sd - log(1 + size * precision) / 2
        term -= (1 + size / 2) * log(1 + precision * (misfit + shortfall) / 2)
        evidence = log_add(evidence, term + shortfall / (2 * least) if shortfall else term)
    return evidence + lgamma(1 + size / 2)


@inner
def _categories(parameters: Floats, sums: Floats, at: int, width: int) -> float:
    """Dirichlet-multinomial, with an equal share of the concentration for each category."""
    share, log_normaliser, concentration = parameters[0], parameters[1], parameters[0] * width
    size = evidence = 0.0
    for column in range(at, at + width):
        if sums[column]:
            size += sums[column]
            evidence += lgamma(share + sums[column]) + log_normaliser
    return evidence + parameters[2] - lgamma(concentration + size)


@inner
def _log_evidence(family: Family, sums: Floats, at: int) -> float:
    if family.code == POISSON:
        return _poisson(family.parameters, sums[at], sums[at + 1])
    if family.code == KNOWN_NOISE:
        return _known_noise(sums[at], sums[at + 1], sums[at + 2])
    if family.code == UNKNOWN_NOISE:
        return _unknown_noise(family.parameters, sums[at], sums[at + 1], sums[at + 2])
    return _categories(family.parameters, sums, at, family.width)


@inner
def log_evidence(family: Family, sums: Floats) -> float:
    """Summed over two cases: a segment's suspects are all outliers, or none is."""
    evidence, suspects = _log_evidence(family, sums, 1), 1 + family.width
    if len(sums) == suspects or sums[suspects] == 0:
        return evidence
    return log_add(evidence + sums[suspects + 1], _log_evidence(family, sums, suspects + 2))


@compiled
def log_evidences(family: Family, sums: Floats) -> Floats:
    evidences = np.empty(len(sums))
    for row in range(len(sums)):
        evidences[row] = log_evidence(family, sums[row])
    return evidences
