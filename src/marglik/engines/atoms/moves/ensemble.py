"""Steps along the difference of two members of an ensemble (ter Braak 2006)."""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats
from marglik.engines.atoms.moves.guide import Guide
from marglik.engines.atoms.moves.walk import Walk, log_prior_change

# With more atoms than this, sorting seldom matches them, and steps of them all are tiny.
FEW_ATOMS = 10


@dataclass(frozen=True)
class DifferentialEvolution:
    """Move every atom and every ordinary parameter at once, along the posterior's ridges.

    The two members have the same counts as the particle. Atoms are matched by sorting, so a step
    that changes their order could not be undone, and is refused.
    """

    n_scales: int = 1

    def repeats(self, guide: Guide, rates: Floats) -> float:
        return (2 + min(guide.space.n_ordinary, 8) / 2) * min(
            1, FEW_ATOMS / (1 + guide.mean_counts.sum())
        ) ** 2

    def __call__(self, walk: Walk, scales: Floats) -> float:
        space, guide = walk.space, walk.guide
        walk.make_room(space.capacity(guide.ensemble))
        labels = space.count_labels(guide.ordered)
        order = np.argsort(labels, kind="stable")
        own = space.count_labels(walk.points)
        start = np.searchsorted(labels[order], own)
        peers = np.searchsorted(labels[order], own, side="right") - start
        rows = np.flatnonzero(peers > 1)
        start, peers = start[rows], peers[rows]
        first = walk.pick(peers)
        second = (first + 1 + walk.pick(peers - 1)) % peers
        direction = guide.ordered[order[start + first]] - guide.ordered[order[start + second]]
        current = space.sorted(walk.points[rows], guide.keys)
        proposed = current.copy()
        proposed[:, : direction.shape[1]] += walk.step_sizes(scales, len(rows)) * direction
        in_order = space.is_sorted(proposed, guide.keys)
        return walk.offer(
            rows, proposed, np.where(in_order, log_prior_change(current, proposed), -np.inf)
        )


@dataclass(frozen=True)
class OrdinaryDifferentialEvolution:
    """Move some ordinary coordinates together, leaving the atoms."""

    coordinates: tuple[int, ...]
    n_scales: int = 1

    def repeats(self, guide: Guide, rates: Floats) -> float:
        return len(self.coordinates) / 2

    def __call__(self, walk: Walk, scales: Floats) -> float:
        n, columns = len(walk.points), list(self.coordinates)
        ensemble = walk.guide.ensemble[:, columns]
        first, second = ensemble[walk.rng.integers(len(ensemble), size=(2, n))]
        proposed = walk.points.copy()
        proposed[:, columns] += walk.step_sizes(scales, n) * (first - second)
        log_ratio = log_prior_change(walk.points[:, columns], proposed[:, columns])
        return walk.offer(np.arange(n), proposed, log_ratio)
