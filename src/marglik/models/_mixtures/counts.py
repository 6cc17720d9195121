"""How many components are worth trying, and whether a given limit is too low."""

from typing import Any

import numpy as np

from marglik.arrays import Floats
from marglik.models._mixtures.likelihood import MixtureData
from marglik.models._mixtures.rough_fit import rough_fit
from marglik.models._mixtures.rounding import Rounding
from marglik.models._mixtures.widths import steps_and_scales
from marglik.verdict import Caveat

USUAL_MOST = 4


def counts_to_try(values: Floats) -> tuple[int, int]:
    """How far to count at first, and how far the rows allow."""
    distinct = len(np.unique(values, axis=0))
    return min(USUAL_MOST, distinct), distinct


def limit_caveats(values: Floats, k: int, rounding: Any) -> list[Caveat]:
    """For a comparison that `k` wins as its largest count.

    The limit binds if another component gains over twice what BIC charges for it (Schwarz 1978).
    """
    steps, scales = steps_and_scales(values, rounding)
    data, d = MixtureData(values, Rounding.of(values, steps)), len(scales)
    fit, larger = rough_fit(data, k, scales), rough_fit(data, k + 1, scales)
    if larger.log_likelihood - fit.log_likelihood < (d + 1) * (d + 2) / 2 * np.log(fit.sizes.sum()):
        return []
    cause = f"The count stopped at {k}, but a rough fit of {k + 1} components is far better."
    return [Caveat("count_at_limit", cause, "Raise --max, or leave it out.")]
