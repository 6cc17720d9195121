"""The bridge estimate from independent chains, its error, and the checks on it."""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.caveats import MORE_BUDGET
from marglik.numerics.bridge import reference_share
from marglik.verdict import Caveat

# Chains weigh the modes rightly only by jumping between them. On average they must jump this often,
# and all but this share of them at least once.
FEWEST_JUMPS, MOST_STUCK = 4, 0.05
# The first jumps may still show where the chains began. About this share is left out.
BURN_IN = 0.25
# Earlier and later walks may differ by this many errors.
MOST_DRIFT = 3.5
# Chains that have not mixed after this many offers each are given up.
LONGEST_UNMIXED = 1500
# The error is itself an estimate, so aim a little below the target.
SPARE = 1.1
GROUPS = 16


@dataclass(frozen=True)
class Measurement:
    """For each walk and chain, the sums of the bridge's two sides at a fixed `log_pivot`."""

    log_pivot: float
    lengths: Ints
    offered: Floats
    own: Floats
    jumps: Ints

    @classmethod
    def empty(cls, log_pivot: float, chains: int) -> "Measurement":
        none = np.empty((0, chains))
        return cls(log_pivot, np.empty(0, dtype=int), none, none, np.zeros(chains, dtype=int))

    def adding(self, own: Floats, offered: Floats, jumps: Ints) -> "Measurement":
        """From a walk's log weights, (jumps, chains). Its two halves are kept apart."""
        starts = [0, len(own) // 2]
        sums = [
            np.add.reduceat(each, starts)
            for each in (
                reference_share(-offered, -self.log_pivot),
                reference_share(own, self.log_pivot),
            )
        ]
        return Measurement(
            self.log_pivot,
            np.append(self.lengths, np.diff([*starts, len(own)])),
            np.vstack([self.offered, sums[0]]),
            np.vstack([self.own, sums[1]]),
            self.jumps + jumps,
        )

    @property
    def length(self) -> int:
        return int(self.lengths.sum())

    def _sides(self) -> tuple[Floats, Floats]:
        """Each chain's means. The offers are independent draws, so they need no burn-in."""
        settled = self.lengths.cumsum() > BURN_IN * self.length
        own = self.own[settled].sum(axis=0) / self.lengths[settled].sum()
        return self.offered.sum(axis=0) / self.length, own

    @property
    @np.errstate(all="ignore")
    def estimate(self) -> tuple[float, float]:
        """log Z and its error, which allows for the chains that never jumped."""
        offered, own = self._sides()
        influence = offered / offered.mean() - own / own.mean()
        error = np.hypot(influence.std(ddof=1) / np.sqrt(len(own)), np.mean(self.jumps == 0))
        log_z = self.log_pivot + np.log(offered.mean() / own.mean())
        return float(log_z), float(error) if np.isfinite(error) else np.inf

    @np.errstate(all="ignore")
    def group_log_z(self) -> Floats:
        offered, own = (each.reshape(GROUPS, -1).mean(axis=1) for each in self._sides())
        return self.log_pivot + np.log(offered / own)

    @property
    def has_mixed(self) -> bool:
        early = self.lengths.cumsum() <= self.length / 2
        before, after = (
            self.own[each].sum(axis=0) / self.lengths[each].sum() for each in (early, ~early)
        )
        change = after - before
        steady = abs(change.mean()) <= MOST_DRIFT * change.std() / np.sqrt(len(change))
        moving = self.jumps.mean() >= FEWEST_JUMPS and np.mean(self.jumps == 0) <= MOST_STUCK
        return bool(steady and moving)

    def length_to_go(self, tol: float) -> int:
        """How many more offers each chain needs; 0 when the measurement is done."""
        if not self.length:
            return 1
        if not self.has_mixed:
            return 0 if self.length >= LONGEST_UNMIXED else self.length // 2
        ratio = self.estimate[1] / tol
        return 0 if ratio <= 1 else int(self.length * min(SPARE * ratio**2 - 1, 1e6)) + 1

    def doubts(self) -> list[Caveat]:
        if self.has_mixed:
            return []
        cause = (
            "The chains have not moved often enough between the ways to cluster the rows to weigh "
            "them, so log Z may be off by more than its error."
        )
        remedy = f"{MORE_BUDGET} Or try fewer components or columns, or common variances."
        return [Caveat("chains_not_mixed", cause, remedy)]
