"""Keep the value of every call near the posterior, whichever stage made it."""

from typing import Any

import numpy as np

from marglik.arrays import Floats
from marglik.engines.contract import Target
from marglik.engines.weighted.cloud import Cloud

MOST_ARCHIVED = 2000
MOST_UNSIFTED = 30_000


class ArchivingTarget:
    """A target that remembers its latest calls whose log posterior density is above a floor."""

    def __init__(self, target: Target, archive: Cloud, floor: float) -> None:
        self._target, self._floor = target, floor
        self._clouds, self._unsifted = [archive], 0

    def __call__(self, points: Floats) -> Floats:
        log_l = self._target(points)
        rows = np.flatnonzero(log_l > self._floor)  # A normal prior's log density is negative.
        self._clouds.append(Cloud(points.take(rows, axis=0), log_l[rows], np.zeros(len(rows))))
        self._unsifted += len(rows)
        if self._unsifted > MOST_UNSIFTED:
            self._clouds, self._unsifted = [self.archive(self._floor)], 0
        return log_l

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

    def archive(self, floor: float) -> Cloud:
        z = np.concatenate([cloud.z for cloud in self._clouds])
        log_l = np.concatenate([cloud.log_l for cloud in self._clouds])
        calls = Cloud(z, log_l, np.zeros(len(z)))
        return calls[np.flatnonzero(calls.log_p > floor)[-MOST_ARCHIVED:]]
