"""The density that draws come from: Gaussian mixtures, each behind a chart and some warps."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Bools, Floats, Ints
from marglik.engine.charts import from_chart, to_chart, to_charts
from marglik.engine.cloud import squared_norm
from marglik.engine.gaussians import Gaussians, draw_scales, draw_scales_given
from marglik.engine.triangular import Triangular
from marglik.engine.warps import Affine, LogOdds, Margins, Radial
from marglik.engine.weights import log_sum, resample
from marglik.priors.space import Space

Warp = Affine | LogOdds | Triangular | Margins | Radial

# A likelihood may overflow at values that its author never imagined, so draws stay within this
# many prior standard deviations, or a margin beyond the farthest point known to matter.
USUAL_REACH = 6.0
REACH_MARGIN = 3.0
CHUNK_FLOATS = 500_000


def reach_of(z: Floats) -> Floats:
    return np.maximum(USUAL_REACH, REACH_MARGIN + 1.1 * np.abs(z).max(axis=0, initial=0.0))


@dataclass(frozen=True)
class Piece:
    chart: Bools
    warps: tuple[Warp, ...]
    gaussians: Gaussians

    def scaled(self, log_factor: Floats | float) -> "Piece":
        return replace(self, gaussians=self.gaussians.scaled(log_factor))

    def to_base(self, space: Space, z: Floats) -> tuple[Floats, Floats]:
        return self._warped(*to_chart(space, z, self.chart))

    def _warped(self, x: Floats, log_jacobian: Floats) -> tuple[Floats, Floats]:
        for warp in self.warps:
            x, change = warp.forward(x)
            log_jacobian = log_jacobian + change
        return x, log_jacobian

    def from_base(self, space: Space, x: Floats) -> Floats:
        for warp in reversed(self.warps):
            x = warp.inverse(x)
        return from_chart(space, x, self.chart)

    def log_terms(self, space: Space, z: Floats) -> Floats:
        return self.log_terms_in_chart(*to_chart(space, z, self.chart))

    def log_terms_in_chart(self, points: Floats, log_jacobian: Floats) -> Floats:
        x, log_jacobian = self._warped(points, log_jacobian)
        terms = self.gaussians.log_terms(x) + log_jacobian
        return np.where(np.isfinite(terms), terms, -np.inf)


@dataclass(frozen=True)
class Proposal:
    """Some of its mass may lie outside the prior or the reach; such draws are rows of NaN."""

    pieces: tuple[Piece, ...]
    reach: Floats

    @classmethod
    def of(cls, pieces: list[Piece], reach: Floats) -> "Proposal":
        total = log_sum(np.concatenate([piece.gaussians.log_weights for piece in pieces]))
        return cls(tuple(piece.scaled(-total) for piece in pieces), reach)

    @property
    def log_weights(self) -> Floats:
        return np.concatenate([piece.gaussians.log_weights for piece in self.pieces])

    def log_terms(self, space: Space, z: Floats) -> Floats:
        """(components, n): the weighted log density of every component of every piece."""
        charted = to_charts(space, z, [piece.chart for piece in self.pieces])
        pairs = zip(self.pieces, charted, strict=True)
        return np.vstack([piece.log_terms_in_chart(*points) for piece, points in pairs])

    def log_density(self, space: Space, z: Floats) -> Floats:
        rows = max(256, CHUNK_FLOATS // (len(self.log_weights) + space.ndim))
        chunks = (z[start : start + rows] for start in range(0, max(len(z), 1), rows))
        return np.concatenate([log_sum(self.log_terms(space, chunk), axis=0) for chunk in chunks])

    def draw(self, space: Space, size: int, rng: np.random.Generator) -> Floats:
        labels = rng.permutation(resample(self.log_weights, size, rng))
        z = rng.standard_normal((size, space.ndim)) * draw_scales(size, rng)[:, None]
        for piece, rows, own in self._groups(labels):
            z[rows] = piece.from_base(space, piece.gaussians.colour(z[rows], own))
        return self.within_reach(z)

    def perturb(
        self,
        space: Space,
        z: Floats,
        labels: Ints,
        steps: Floats,
        rng: np.random.Generator,
        drift: bool = True,
    ) -> tuple[Floats, Floats]:
        """Step within each row's component. Returns the points and the log Hastings ratio.

        The ratio is relative to this density. With `drift` the step is preconditioned
        Crank-Nicolson (Cotter et al. 2013), whose ratio is one; without, it is a random walk.
        """
        moved, log_ratio = np.empty_like(z), np.zeros(len(z))
        for piece, rows, own in self._groups(labels):
            white = piece.gaussians.whiten(piece.to_base(space, z[rows])[0], own)
            scales, step = draw_scales_given(white, rng), steps[rows]
            noise = (scales * step)[:, None] * rng.standard_normal(white.shape)
            if drift:
                shifted = np.sqrt(1 - step**2)[:, None] * white + noise
            else:
                shifted = white + noise
                log_ratio[rows] = (squared_norm(white) - squared_norm(shifted)) / (2 * scales**2)
            moved[rows] = piece.from_base(space, piece.gaussians.colour(shifted, own))
        return self.within_reach(moved), log_ratio

    def within_reach(self, z: Floats) -> Floats:
        z[~(np.abs(z) <= self.reach).all(axis=1)] = np.nan
        return z

    def _groups(self, labels: Ints) -> Iterator[tuple[Piece, Ints, Ints]]:
        """Each piece, the rows whose labels fall in it, and their labels within it."""
        first = 0
        for piece in self.pieces:
            rows = np.flatnonzero((labels >= first) & (labels < first + len(piece.gaussians)))
            if len(rows):
                yield piece, rows, labels[rows] - first
            first += len(piece.gaussians)
