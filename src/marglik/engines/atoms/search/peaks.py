"""The distinct local maxima of the gain in log L from a newborn atom."""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Bools, Floats, Ints
from marglik.engines.atoms import settings
from marglik.engines.atoms.moves.peak_density import near_pairs
from marglik.engines.atoms.search.climb import no_wider_than
from marglik.numerics.gaussians import Gaussians, squared_norm
from marglik.numerics.weights import normalised

# A climb has reached a higher peak if its squared distance from it, in standard deviations, is
# below the first number plus the second times the nats by which it falls short.
SAME_PEAK, SAME_SLOPE = 6.0, 3.0
# Each proposal is this much wider than its peak. The leading peaks also get wider copies, with
# these shares, since annealing needs them at temperatures where they are broad.
WIDENINGS, WIDENED_SHARES = np.array([1.3, 4.0, 12.0]), np.array([0.7, 0.2, 0.1])
LEADING_SHARE = 0.3


@dataclass(frozen=True)
class Peaks:
    """Highest gain first. `frames` are roots of covariances; `hits` are draws that led there."""

    centres: Floats
    frames: Floats
    gains: Floats
    hits: Floats
    converged: Bools

    @staticmethod
    def none(ndim: int) -> "Peaks":
        empty = np.zeros(0)
        return Peaks(np.zeros((0, ndim)), np.zeros((0, ndim, ndim)), empty, empty, empty > 0)

    def __len__(self) -> int:
        return len(self.gains)

    def __getitem__(self, rows: Ints | Bools | slice) -> "Peaks":
        return Peaks(*(values[rows] for values in vars(self).values()))

    @property
    def log_volumes(self) -> Floats:
        """The share of the prior that each fills, by Laplace's method."""
        return np.linalg.slogdet(self.frames)[1] - squared_norm(self.centres) / 2

    @property
    def log_masses(self) -> Floats:
        return self.gains + self.log_volumes

    def merged(self, other: "Peaks") -> "Peaks":
        """Each peak once, with the hits of all the climbs that reached it."""
        both = Peaks(
            *map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        )
        if not len(both):
            return both
        heights = both.gains - squared_norm(both.centres) / 2
        both, heights = both[np.argsort(-heights)], -np.sort(-heights)
        shapes = Gaussians.of(heights, both.centres, both.frames)
        radii = np.sqrt(SAME_PEAK + SAME_SLOPE * (heights - np.median(heights)).clip(0))
        higher, lower, squares = near_pairs(shapes, radii, both.centres)
        # The slope of a peak with a plateau around it ends where it meets the median of the rest.
        fall = (heights[higher] - np.maximum(heights[lower], np.median(heights))).clip(0)
        same = squares < SAME_PEAK + SAME_SLOPE * fall
        owners = np.arange(len(both))
        np.minimum.at(owners, lower[same], higher[same])
        while (owners[owners] != owners).any():
            owners = owners[owners]
        hits = np.bincount(owners, both.hits, minlength=len(both)).astype(float)
        both = Peaks(both.centres, both.frames, both.gains, hits, both.converged)[np.unique(owners)]
        return both[np.argsort(-both.gains)[: settings.MOST_PEAKS]]

    def proposal(self) -> Gaussians | None:
        """Normal densities on the peaks too narrow for ordinary births, by their mass."""
        if not len(self):
            return None
        shares = (1 - LEADING_SHARE) * normalised(self.log_masses)
        leading = np.argsort(-shares)[: settings.LEADING_PEAKS]
        shares[leading] += LEADING_SHARE / len(leading)
        narrow = self.log_volumes < np.log(settings.NARROW)
        rows = np.flatnonzero(narrow & (shares > settings.NEGLIGIBLE_PEAK))
        if not len(rows):
            return None
        copied = np.intersect1d(rows, leading)
        parts = [
            Gaussians.of(
                np.log(share * shares[each]),
                self.centres[each],
                no_wider_than(widening * self.frames[each], WIDENINGS[0]),
            )
            for each, widening, share in zip(
                (rows, copied, copied), WIDENINGS, WIDENED_SHARES, strict=True
            )
        ]
        return Gaussians.join(parts)
