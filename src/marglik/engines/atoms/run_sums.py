"""What is remembered of independent runs once they have reached the posterior."""

from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.priors.atoms.space import AtomSpace

MOST_ROWS_KEPT = 20_000
# What is followed along each run. The last two are the bridge's denominator and numerator.
LOG_L, COUNT, POSTERIOR_SIDE, REFERENCE_SIDE = range(4)


@dataclass(frozen=True)
class RunSums:
    """Sums over each run's sweeps at beta = 1, of means over its particles.

    `sums`, `squares` and `trends` (sums times the sweep's number) are (runs, 4). `counts` is
    (runs, families, most atoms + 1). Each row visited had a chance `keep` of joining `points`.
    """

    log_z: Floats
    sweeps: Floats
    sums: Floats
    squares: Floats
    trends: Floats
    counts: Floats
    points: Floats
    log_l: Floats
    run_of_point: Ints
    keep: float

    @staticmethod
    def empty(space: AtomSpace, log_z: Floats, rows_to_come: int) -> "RunSums":
        runs, keep = len(log_z), min(1.0, MOST_ROWS_KEPT / rows_to_come)
        sums, counts = np.zeros((runs, 4)), np.zeros((runs, len(space.families), 1))
        points = np.zeros((0, space.header + space.slot_size))
        return RunSums(
            log_z,
            np.zeros(runs),
            sums,
            sums,
            sums,
            counts,
            points,
            np.zeros(0),
            np.zeros(0, int),
            keep,
        )

    def added(
        self,
        space: AtomSpace,
        points: Floats,
        log_l: Floats,
        features: Floats,
        rng: np.random.Generator,
    ) -> "RunSums":
        """With one more sweep: rows in order of run, and their (rows, 4) features."""
        runs = len(self.log_z)
        size = len(points) // runs
        run_of_row = np.arange(len(points)) // size
        features = features.reshape(runs, size, -1)
        means, seen = features.mean(axis=1), space.counts(points)
        counts = _padded(self.counts, seen.max() + 1)
        np.add.at(counts, (run_of_row[:, None], np.arange(seen.shape[1]), seen), 1 / size)
        # The first sweep always leaves a row, so that a run cut short still has a sample.
        kept = rng.random(len(points)) < self.keep
        kept[0] |= not len(self.points)
        return RunSums(
            self.log_z,
            self.sweeps + 1,
            self.sums + means,
            self.squares + np.square(features).mean(axis=1),
            self.trends + self.sweeps[:, None] * means,
            counts,
            space.joined([self.points, space.trimmed(points[kept])]),
            np.concatenate([self.log_l, log_l[kept]]),
            np.concatenate([self.run_of_point, run_of_row[kept]]),
            self.keep,
        )

    def merged(self, space: AtomSpace, other: "RunSums") -> "RunSums":
        rows = len(self.points) / self.keep + len(other.points) / other.keep
        keep = min(self.keep, other.keep, MOST_ROWS_KEPT / rows)
        first, second = self._thinned(keep), other._thinned(keep)
        width = max(first.counts.shape[2], second.counts.shape[2])
        stacked = {
            name: np.concatenate([getattr(first, name), getattr(second, name)])
            for name in ("log_z", "sweeps", "sums", "squares", "trends", "log_l")
        }
        return RunSums(
            counts=np.concatenate([_padded(first.counts, width), _padded(second.counts, width)]),
            points=space.joined([first.points, second.points]),
            run_of_point=np.concatenate(
                [first.run_of_point, second.run_of_point + len(first.log_z)]
            ),
            keep=keep,
            **stacked,
        )

    def _thinned(self, keep: float) -> "RunSums":
        # Steps of the golden ratio are even, yet never fall in step with the rows of a sweep.
        rows = np.arange(len(self.points)) * (np.sqrt(5) - 1) / 2 % 1 < keep / self.keep
        return replace(
            self,
            points=self.points[rows],
            log_l=self.log_l[rows],
            run_of_point=self.run_of_point[rows],
        )


def _padded(counts: Floats, width: int) -> Floats:
    padded = np.zeros((*counts.shape[:2], max(width, counts.shape[2])))
    padded[:, :, : counts.shape[2]] = counts
    return padded
