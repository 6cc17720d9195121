"""How many factors are worth trying, and whether a given limit is too low."""

import numpy as np

from marglik.models._factors.axes import rough_fit
from marglik.models._factors.moments import Moments
from marglik.models._factors.structure import MOST_LOADINGS, most_identifiable
from marglik.verdict import Caveat

USUAL_MOST = 3


def counts_to_try(p: int) -> tuple[int, int]:
    """How far to count at first, and how far `p` variables allow."""
    possible = max(1, min(most_identifiable(p), MOST_LOADINGS // p))
    return min(USUAL_MOST, possible), possible


def limit_caveats(moments: Moments, k: int) -> list[Caveat]:
    """For a comparison that `k` wins as its largest count.

    The limit binds if another factor gains over twice what BIC charges for it (Schwarz 1978).
    """
    gain = _rough_log_likelihood(moments, k + 1) - _rough_log_likelihood(moments, k)
    if gain < (len(moments.names) - k) * np.log(moments.n):
        return []
    cause = f"The count stopped at {k}, but a rough fit of {k + 1} factors is far better."
    return [Caveat("count_at_limit", cause, "Raise --max, or leave it out.")]


def _rough_log_likelihood(moments: Moments, k: int) -> float:
    loadings, noise = rough_fit(moments.correlation, np.ones((len(moments.names), k), dtype=bool))
    covariance = loadings @ loadings.T + np.diag(noise)
    misfit = np.trace(np.linalg.solve(covariance, moments.correlation))
    return float(-moments.freedom / 2 * (np.linalg.slogdet(covariance).logabsdet + misfit))
