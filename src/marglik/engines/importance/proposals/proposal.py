"""The density that draws come from: a mixture whose parts each have a chart and some warps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np

from marglik.arrays import Bools, Floats, Ints
from marglik.engines.importance.proposals.charts import from_chart, to_chart, to_charts
from marglik.engines.importance.proposals.triangular import Triangular
from marglik.engines.importance.proposals.warps import Affine, LogOdds, Margins, Radial
from marglik.numerics.gaussians import Gaussians, draw_scales, draw_scales_given, squared_norm
from marglik.numerics.weights import log_mixture, log_sum, resample
from marglik.priors.spaces.space import LatentSpace

Warp = Affine | LogOdds | Triangular | Margins | Radial

# A likelihood may overflow at values that its author never imagined, so draws stay within this
# many prior standard deviations, or a margin beyond the farthest point known to matter.
USUAL_REACH = 6.0
REACH_MARGIN = 3.0
CHUNK_FLOATS = 120_000


def reach_of(z: Floats) -> Floats:
    return np.maximum(USUAL_REACH, REACH_MARGIN + 1.1 * np.abs(z).max(axis=0, initial=0.0))


class OtherPart(Protocol):
    """Components that share a chart and are no Gaussian mixture. `labels` pick among them."""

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
    moved = rng.standard_normal(white.shape)
    moved *= (scales * steps)[:, None]
    if drift:
        moved += np.sqrt(1 - steps**2)[:, None] * white
        return moved, np.zeros(len(white))
    moved += white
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

    def simplified(self) -> "Piece":
        """The same density, with the warps taken into the Gaussians if they are all linear."""
        means, roots = self.gaussians.means, self.gaussians.roots
        for warp in reversed(self.warps):
            if isinstance(warp, Triangular) and not warp.is_curved:
                warp = warp.as_affine()
            if not isinstance(warp, Affine):
                return self
            means, roots = warp.inverse(means), warp.root @ roots
        return Piece(self.chart, (), Gaussians.of(self.log_weights, means, roots))

    def to_base(self, space: LatentSpace, z: Floats) -> tuple[Floats, Floats]:
        return self.warped(*to_chart(space, z, self.chart))

    def warped(self, x: Floats, log_jacobian: Floats) -> tuple[Floats, Floats]:
        for warp in self.warps:
            x, change = warp.forward(x)
            log_jacobian = log_jacobian + change
        return x, log_jacobian

    def from_base(self, space: LatentSpace, x: Floats) -> Floats:
        return from_chart(space, self.unwarped(x), self.chart)

    def unwarped(self, x: Floats) -> Floats:
        for warp in reversed(self.warps):
            x = warp.inverse(x)
        return x

    def log_terms(self, space: LatentSpace, z: Floats) -> Floats:
        return self.log_terms_in_chart(space, *to_chart(space, z, self.chart))

    def log_terms_in_chart(
        self, space: LatentSpace, points: Floats, log_jacobian: Floats
    ) -> Floats:
        return self.log_terms_in_base(*self.warped(points, log_jacobian))

    def log_terms_in_base(self, x: Floats, log_jacobian: Floats) -> Floats:
        terms = self.gaussians.log_terms(x)
        terms += np.where(log_jacobian < np.inf, log_jacobian, -np.inf)
        return np.fmax(terms, -np.inf, out=terms)

    def draw(
        self, space: LatentSpace, noise: Floats, labels: Ints, rng: np.random.Generator
    ) -> Floats:
        return self.from_base(space, self.gaussians.unwhiten(noise, labels))


Part = Piece | OtherPart


def _merged(parts: Sequence[Part]) -> list[Part]:
    """Join the plain mixtures that share a chart, since each piece has a fixed cost."""
    merged: list[Part] = []
    plain: dict[bytes, list[Piece]] = {}
    for part in parts:
        if isinstance(part, Piece) and not part.warps:
            plain.setdefault(part.chart.tobytes(), []).append(part)
        else:
            merged.append(part)
    for group in plain.values():
        merged.append(Piece(group[0].chart, (), Gaussians.join([each.gaussians for each in group])))
    return merged


class Located(NamedTuple):
    """Points as a proposal sees them."""

    terms: Floats  # (components, n): the weighted log density of every component of every piece
    bases: list[Floats]  # for each mixture, the points behind its chart and its warps


class _Joined:
    """All of a proposal's Gaussians as one mixture, so that a step handles them at once."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.pieces = [part for part in parts if isinstance(part, Piece)]
        self.gaussians = Gaussians.join([piece.gaussians for piece in self.pieces])
        self.owners = np.repeat(range(len(self.pieces)), [len(p.gaussians) for p in self.pieces])
        is_gaussian = np.concatenate(
            [np.full(len(part.log_weights), isinstance(part, Piece)) for part in parts]
        )
        self.places = np.where(is_gaussian, is_gaussian.cumsum() - 1, -1)
        charts = np.array([piece.chart for piece in self.pieces])
        distinct = {chart.tobytes(): chart for chart in charts if chart.any()}
        self.charts = [(chart, (charts == chart).all(axis=1)) for chart in distinct.values()]

    def latents(self, space: LatentSpace, white: Floats, labels: Ints) -> Floats:
        x, owners = self.gaussians.unwhiten(white, labels), self.owners[labels]
        if len(self.pieces) == 1:
            return self.pieces[0].from_base(space, x)
        for index, piece in enumerate(self.pieces):
            if piece.warps and len(rows := np.flatnonzero(owners == index)):
                x[rows] = piece.unwarped(x.take(rows, axis=0))
        for chart, members in self.charts:
            if len(rows := np.flatnonzero(members[owners])):
                x[rows] = from_chart(space, x.take(rows, axis=0), chart)
        return x


@dataclass(frozen=True)
class Proposal:
    """Some of its mass may lie outside the prior or the reach; such draws hold NaN."""

    pieces: tuple[Part, ...]
    reach: Floats

    @classmethod
    def of(cls, pieces: Sequence[Part], reach: Floats) -> "Proposal":
        total = log_sum(np.concatenate([piece.log_weights for piece in pieces]))
        return cls(tuple(piece.scaled(-total) for piece in _merged(pieces)), reach)

    @cached_property
    def log_weights(self) -> Floats:
        return np.concatenate([piece.log_weights for piece in self.pieces])

    @property
    def mixtures(self) -> list[Piece]:
        return [piece for piece in self.pieces if isinstance(piece, Piece)]

    @cached_property
    def _joined(self) -> _Joined:
        return _Joined(self.pieces)

    def locate(self, space: LatentSpace, z: Floats) -> Located:
        charted = to_charts(space, z, [piece.chart for piece in self.pieces])
        terms, bases = [], []
        for piece, points in zip(self.pieces, charted, strict=True):
            if isinstance(piece, Piece):
                base, log_jacobian = piece.warped(*points)
                terms.append(piece.log_terms_in_base(base, log_jacobian))
                bases.append(base)
            else:
                terms.append(piece.log_terms_in_chart(space, *points))
        return Located(terms[0] if len(terms) == 1 else np.concatenate(terms), bases)

    def log_terms(self, space: LatentSpace, z: Floats) -> Floats:
        """(components, n): the weighted log density of every component of every piece."""
        return self.locate(space, z).terms

    def log_density(self, space: LatentSpace, z: Floats) -> Floats:
        rows = max(1024, CHUNK_FLOATS // (len(self.log_weights) + space.ndim))
        chunks = (z[start : start + rows] for start in range(0, max(len(z), 1), rows))
        return np.concatenate([log_mixture(self.log_terms(space, chunk)) for chunk in chunks])

    def draw(self, space: LatentSpace, size: int, rng: np.random.Generator) -> Floats:
        labels = resample(self.log_weights, size, rng)
        z = rng.standard_normal((size, space.ndim))
        z *= draw_scales(size, rng)[:, None]
        for piece, own in self._spans():
            rows = slice(*labels.searchsorted([own.start, own.stop]))
            if rows.start < rows.stop:
                z[rows] = piece.draw(space, z[rows], labels[rows] - own.start, rng)
        if len(self.log_weights) > 1:
            z = z.take(rng.permutation(size), axis=0)
        return self.within_reach(z)

    def perturb(
        self,
        space: LatentSpace,
        z: Floats,
        bases: Floats,
        labels: Ints,
        steps: Floats,
        rng: np.random.Generator,
        drift: bool = True,
    ) -> tuple[Floats, Floats]:
        """Step within each row's component. Returns the points and the log Hastings ratio.

        The ratio is relative to this density. With `drift` the step is preconditioned
        Crank-Nicolson (Cotter et al. 2013), whose ratio is one; without, it is a random walk.
        `bases` are those that `locate` gives for `z`.
        """
        moved, log_ratio = np.empty(z.shape), np.empty(len(z))
        for part, own in self._spans():
            if isinstance(part, Piece):
                continue
            if len(rows := np.flatnonzero((labels >= own.start) & (labels < own.stop))):
                moved[rows], log_ratio[rows] = part.perturb(
                    space, z[rows], labels[rows] - own.start, steps[rows], rng, drift
                )
        if len(bases):
            joined = self._joined
            rows = np.flatnonzero(joined.places[labels] >= 0)
            places = joined.places[labels[rows]]
            base = bases.reshape(-1, space.ndim).take(joined.owners[places] * len(z) + rows, axis=0)
            white = joined.gaussians.whiten(base, places)
            scales = draw_scales_given(white, rng)
            white, log_ratio[rows] = shifted(white, scales, steps[rows], rng, drift)
            moved[rows if len(rows) < len(z) else ...] = joined.latents(space, white, places)
        return self.within_reach(moved), log_ratio

    def within_reach(self, z: Floats) -> Floats:
        if np.fmax.reduce(np.abs(z), axis=None, initial=0.0) > self.reach.min():
            z[np.flatnonzero(np.abs(z) > self.reach) // z.shape[1]] = np.nan
        return z

    def _spans(self) -> Iterator[tuple[Part, range]]:
        """Each piece, and the labels of its components."""
        first = 0
        for piece in self.pieces:
            yield piece, range(first, first := first + len(piece.log_weights))
