"""Shrink or stretch a point's distance from the apex of a funnel.

Steps shaped by a fitted density stall where the sample ends, and this one does not.
"""

import numpy as np

from marglik.engines.importance.moves.chains import Chains, Offer
from marglik.engines.importance.proposals.charts import from_chart, to_chart

LOG_STEP_RANGE = (-1.5, 0.7)  # log of the standard deviation of the log stretch


class Stretch:
    def share(self, chains: Chains, guided: bool) -> float:
        return 0.0 if chains.funnel is None else 1 / 4 if guided else 1 / 2

    def propose(self, chains: Chains) -> Offer:
        space, funnel, rng, size = chains.space, chains.funnel, chains.rng, len(chains.z)
        assert funnel is not None
        y, log_jacobian = to_chart(space, chains.z, funnel.chart)
        log_stretch = rng.normal(size=size) * np.exp(rng.uniform(*LOG_STEP_RANGE, size))
        y = y + np.expm1(log_stretch)[:, None] * ((y - funnel.apex) @ funnel.projector.T)
        moved = from_chart(space, y + np.outer(log_stretch, funnel.drift), funnel.chart)
        log_jacobian -= to_chart(space, np.nan_to_num(moved), funnel.chart)[1]
        return Offer(chains.proposal.within_reach(moved), funnel.rank * log_stretch + log_jacobian)

    def forgetting(self, chains: Chains) -> float:
        return 0.3
