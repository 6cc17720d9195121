"""The scale of the default variance prior, which must not hide a column's tight clusters."""

from typing import Any

import numpy as np
from scipy import special

from marglik.arrays import Floats
from marglik.models._mixtures.rounding import given_steps, grid_step

# The default prior of a variance is inverse gamma, with a scale that is a share of its column's.
# Its sharp lower end keeps a component from collapsing on to a few rows.
VARIANCE_SHAPE, VARIANCE_SHARE = 1.0, 0.02
# That scale gives way to a tight group's squared width when it is this many times as large.
TOO_WIDE = 10.0
# A component that holds m tied rows has a variance of about 2 scale / m. Rounding is ignored where
# its own variance is under this share of that, for the largest m or for FEW_TIES.
NEGLIGIBLE_ROUNDING, FEW_TIES = 0.005, 10

# A window is a tight group if it holds a large share of the rows in a much wider one about it.
FEWEST_IN_GROUP = 6
SURROUNDINGS = 20
LEAST_SHARE = 0.2
FALSE_ALARMS = 1e-3


def steps_and_scales(values: Floats, rounding: Any) -> tuple[Floats, Floats]:
    """Each column's rounding step, where it matters, and the scale of its variance prior."""
    if rounding is not None:
        steps = given_steps(rounding, values.shape[1])
        return steps, _variance_scales(values, steps)
    steps = np.array([grid_step(column) for column in values.T])
    scales = _variance_scales(values, steps)
    ties = [np.unique(column, return_counts=True)[1].max(initial=FEW_TIES) for column in values.T]
    return np.where(steps**2 / 12 > NEGLIGIBLE_ROUNDING * 2 * scales / ties, steps, 0), scales


def _variance_scales(values: Floats, steps: Floats) -> Floats:
    """Far clusters and outliers inflate a column's variance, but not a group's width."""
    variances = values.var(axis=0, ddof=1)
    usual = VARIANCE_SHARE * variances
    tight = np.square([_tightest_width(*each) for each in zip(values.T, steps, strict=True)])
    # On a scale of few cells, components narrower than a cell would copy any histogram cheaply. So
    # the floor is a squared step where that is as large as the variance, and fades on finer grids.
    floor = np.minimum(steps**3 / np.sqrt(variances), variances)
    return np.maximum(np.where(usual > TOO_WIDE * tight, tight, usual), floor)


def _tightest_width(column: Floats, step: float) -> float:
    """The narrowest window too full for a smooth density; about one sd of the tightest cluster."""
    x = np.sort(column) if step else np.unique(column)
    tightest, size = np.inf, FEWEST_IN_GROUP
    while size <= len(x):
        low, high = x[: len(x) - size + 1], x[size - 1 :]
        width = high - low + step
        reach = (SURROUNDINGS - 1) / 2 * width + step / 2
        around = np.searchsorted(x, high + reach, "right") - np.searchsorted(x, low - reach)
        full = size >= LEAST_SHARE * around
        chance = special.bdtrc(size - 3, around[full] - 2, 1 / SURROUNDINGS)
        tightest = min(tightest, width[full][chance * len(x) < FALSE_ALARMS].min(initial=np.inf))
        size += size // 2
    return tightest
