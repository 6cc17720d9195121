"""The density that draws come from: a mixture whose parts each have a chart and some warps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from marglik.arrays import Bools, Floats, Ints
from marglik.engines.importance.proposals.charts import from_chart, to_chart, to_charts
from marglik.engines.importance.proposals.triangular import Triangular
from marglik.engines.importance.proposals.warps import Affine, LogOdds, Margins, Radial
from marglik.numerics.gaussians import Gaussians, draw_scales, draw_scales_given, squared_norm
from marglik.numerics.weights import log_sum, resample
from marglik.priors.spaces.space import LatentSpace

Warp = Affine | LogOdds | Triangular | Margins | Radial

# A likelihood may overflow at values that its author never imagined, so draws stay within this
# many prior standard deviations, or a margin beyond the farthest point known to matter.
USUAL_REACH = 6.0
REACH_MARGIN = 3.0
CHUNK_FLOATS = 500_000


def reach_of(z: Floats) -> Floats:
    return np.maximum(USUAL_REACH, REACH_MARGIN + 1.1 * np.abs(z).max(axis=0, initial=0.0))


class Part(Protocol):
    """Some components of a proposal, which share a chart. `labels` pick among them."""

    @property
    def chart(self) -> Bools: ...

    @property
    def log_weights(self) -> Floats: ...

    def scaled(self, log_factor: Floats | float) -> Self: ...

    def log_terms_in_chart(
        self, space: LatentSpace, points: Floats, log_jacobian: Floats
    ) -> Floats: ...

    def draw(
        self, space: LatentSpace, noise: Floats, labels: Ints, rng: np.random.Generator
    ) -> Floats:
        """`noise` holds draws from a whitened Gaussian component."""

    def perturb(
        self,
        space: LatentSpace,
        z: Floats,
        labels: Ints,
        steps: Floats,
        rng: np.random.Generator,
        drift: bool,
    ) -> tuple[Floats, Floats]: ...


def shifted(
    white: Floats, scales: Floats, steps: Floats, rng: np.random.Generator, drift: bool
) -> tuple[Floats, Floats]:
    """A step for rows that are normal with these scales, and its log Hastings ratio."""
    noise = (scales * steps)[:, None] * rng.standard_normal(white.shape)
    if drift:
        return np.sqrt(1 - steps**2)[:, None] * white + noise, np.zeros(len(white))
    moved = white + noise
    return moved, (squared_norm(white) - squared_norm(moved)) / (2 * scales**2)


@dataclass(frozen=True)
class Piece:
    """A Gaussian mixture behind a chart and some warps."""

    chart: Bools
    warps: tuple[Warp, ...]
    gaussians: Gaussians

    @property
    def log_weights(self) -> Floats:
        return self.gaussians.log_weights

    def scaled(self, log_factor: Floats | float) -> "Piece":
        return replace(self, gaussians=self.gaussians.scaled(log_factor))

    def normalised(self) -> "Piece":
        return self.scaled(-log_sum(self.log_weights))

    def to_base(self, space: LatentSpace, z: Floats) -> tuple[Floats, Floats]:
        return self.warped(*to_chart(space, z, self.chart))

    def warped(self, x: Floats, log_jacobian: Floats) -> tuple[Floats, Floats]:
        for warp in self.warps:
            x, change = warp.forward(x)
            log_jacobian = log_jacobian + change
        return x, log_jacobian

    def from_base(self, space: LatentSpace, x: Floats) -> Floats:
        for warp in reversed(self.warps):
            x = warp.inverse(x)
        return from_chart(space, x, self.chart)

    def log_terms(self, space: LatentSpace, z: Floats) -> Floats:
        return self.log_terms_in_chart(space, *to_chart(space, z, self.chart))

    def log_terms_in_chart(
        self, space: LatentSpace, points: Floats, log_jacobian: Floats
    ) -> Floats:
        x, log_jacobian = self.warped(points, log_jacobian)
        terms = self.gaussians.log_terms(x) + log_jacobian
        return np.where(np.isfinite(terms), terms, -np.inf)

    def draw(
        self, space: LatentSpace, noise: Floats, labels: Ints, rng: np.random.Generator
    ) -> Floats:
        return self.from_base(space, self.gaussians.unwhiten(noise, labels))

    def perturb(
        self,
        space: LatentSpace,
        z: Floats,
        labels: Ints,
        steps: Floats,
        rng: np.random.Generator,
        drift: bool,
    ) -> tuple[Floats, Floats]:
        white = self.gaussians.whiten(self.to_base(space, z)[0], labels)
        white, log_ratio = shifted(white, draw_scales_given(white, rng), steps, rng, drift)
        return self.draw(space, white, labels, rng), log_ratio


@dataclass(frozen=True)
class Proposal:
    """Some of its mass may lie outside the prior or the reach; such draws are rows of NaN."""

    pieces: tuple[Part, ...]
    reach: Floats

    @classmethod
    def of(cls, pieces: Sequence[Part], reach: Floats) -> "Proposal":
        total = log_sum(np.concatenate([piece.log_weights for piece in pieces]))
        return cls(tuple(piece.scaled(-total) for piece in pieces), reach)

    @property
    def log_weights(self) -> Floats:
        return np.concatenate([piece.log_weights for piece in self.pieces])

    @property
    def mixtures(self) -> list[Piece]:
        return [piece for piece in self.pieces if isinstance(piece, Piece)]

    def log_terms(self, space: LatentSpace, z: Floats) -> Floats:
        """(components, n): the weighted log density of every component of every piece."""
        charted = to_charts(space, z, [piece.chart for piece in self.pieces])
        pairs = zip(self.pieces, charted, strict=True)
        return np.vstack([piece.log_terms_in_chart(space, *points) for piece, points in pairs])

    def log_density(self, space: LatentSpace, z: Floats) -> Floats:
        rows = max(256, CHUNK_FLOATS // (len(self.log_weights) + space.ndim))
        chunks = (z[start : start + rows] for start in range(0, max(len(z), 1), rows))
        return np.concatenate([log_sum(self.log_terms(space, chunk), axis=0) for chunk in chunks])

    def draw(self, space: LatentSpace, size: int, rng: np.random.Generator) -> Floats:
        labels = rng.permutation(resample(self.log_weights, size, rng))
        z = rng.standard_normal((size, space.ndim)) * draw_scales(size, rng)[:, None]
        for piece, rows, own in self._groups(labels):
            z[rows] = piece.draw(space, z[rows], own, rng)
        return self.within_reach(z)

    def perturb(
        self,
        space: LatentSpace,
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
            moved[rows], log_ratio[rows] = piece.perturb(
                space, z[rows], own, steps[rows], rng, drift
            )
        return self.within_reach(moved), log_ratio

    def within_reach(self, z: Floats) -> Floats:
        z[~(np.abs(z) <= self.reach).all(axis=1)] = np.nan
        return z

    def _groups(self, labels: Ints) -> Iterator[tuple[Part, Ints, Ints]]:
        """Each piece, the rows whose labels fall in it, and their labels within it."""
        first = 0
        for piece in self.pieces:
            rows = np.flatnonzero((labels >= first) & (labels < first + len(piece.log_weights)))
            if len(rows):
                yield piece, rows, labels[rows] - first
            first += len(piece.log_weights)
