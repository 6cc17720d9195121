"""Priors for one number that marglik has no family for, tabulated from the library's density."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from marglik import priors
from marglik.arrays import Floats
from marglik.errors import PriorError
from marglik.interop.priors.tabulated import Tabulated
from marglik.interop.translation.recipe import Recipe, Shape, Untranslatable, ready

# A total of 1 shows both that the density is normalised and that the table missed none of it.
MASS_TOLERANCE = 3e-4
# Draws that show the table where to start looking.
SEED_DRAWS = 64
COUNTS = np.arange(-(2**12), 2**16)
# Rarer counts would only slow every look-up.
LEAST_LOG_CHANCE = -300.0


def tabulated(
    label: str, log_density: Callable[[Floats], Floats], shape: Shape, *seeds_and_bounds: Any
) -> Recipe:
    """`log_density` gives one row for each point, with the density of every element there."""
    try:
        table = Tabulated(label, lambda x: _shared(log_density(x)), *seeds_and_bounds)
    except PriorError as error:
        raise Untranslatable(str(error)) from None
    _require_total_of_one(table.log_mass)
    return ready(table, shape)


def listed(log_chances: Callable[[Any], Floats], shape: Shape) -> Recipe:
    """The same for a prior on whole numbers."""
    with np.errstate(all="ignore"):
        logs = _shared(log_chances(COUNTS))
    kept = logs > LEAST_LOG_CHANCE
    _require_total_of_one(special.logsumexp(logs[kept]) if kept.any() else -np.inf)
    chances = special.softmax(logs[kept])
    return Recipe(lambda: priors.Categorical(chances, values=COUNTS[kept], shape=shape))


def _shared(densities: Floats) -> Floats:
    columns = np.asarray(densities, dtype=float).reshape(len(densities), -1)
    if not np.allclose(columns, columns[:, :1], rtol=1e-12, atol=1e-12, equal_nan=True):
        raise Untranslatable("its elements have unlike densities")
    return columns[:, 0]


def _require_total_of_one(log_mass: float) -> None:
    if not abs(log_mass) < MASS_TOLERANCE:
        with np.errstate(over="ignore"):
            raise Untranslatable(f"its density integrates to {np.exp(log_mass):.4g}, not to 1")
