"""A normalised density fitted to the posterior: one mixture for each common count."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import gammaln

from marglik.arrays import Bools, Floats, Ints
from marglik.engines.atoms.moves.guide import best_keys, log_normal
from marglik.engines.atoms.references.mixture import (
    ROWS_PER_DIMENSION,
    draw,
    fit_mixture,
    log_density,
)
from marglik.numerics.gaussians import Gaussians
from marglik.priors.atoms.space import AtomSpace

MOST_STRATA = 8
MOST_ROWS_FITTED = 3000


class Reference(Protocol):
    """A density over sets of atoms. It labels them by a rule, and may draw rows that break it."""

    def log_relative(self, space: AtomSpace, points: Floats) -> Floats:
        """log(density / prior) for each row; -inf where the reference does not reach."""

    def draw(
        self, space: AtomSpace, n: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Bools]:
        """Rows, their `log_relative`, and which keep the rule. The rest have weight zero."""


@dataclass(frozen=True)
class Stratum:
    """The density at one set of counts, over atoms sorted by `keys`."""

    counts: Ints
    keys: Ints
    share: float
    mixture: Gaussians

    def log_relative(self, space: AtomSpace, latent: Floats) -> Floats:
        """log(density / prior). Sorting folds the n! labellings of the prior into one."""
        log_counts = sum(
            f.log_count_prior[n] for f, n in zip(space.families, self.counts, strict=True)
        )
        log_prior = log_normal(latent).sum(axis=1) + log_counts + gammaln(self.counts + 1).sum()
        return np.log(self.share) + log_density(self.mixture, latent) - log_prior


@dataclass(frozen=True)
class Strata:
    strata: tuple[Stratum, ...]

    def log_relative(self, space: AtomSpace, points: Floats) -> Floats:
        result = np.full(len(points), -np.inf)
        counts = space.counts(points)
        for stratum in self.strata:
            if (rows := (counts == stratum.counts).all(axis=1)).any():
                latent = space.sorted(points[rows], stratum.keys)[
                    :, space.columns_in_use(stratum.counts)
                ]
                result[rows] = stratum.log_relative(space, latent)
        return result

    def draw(
        self, space: AtomSpace, n: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Bools]:
        capacity = max(1, *(stratum.counts.max() for stratum in self.strata))
        points = space.widened(np.zeros((n, space.header)), capacity)
        log_relative, in_order = np.zeros(n), np.zeros(n, dtype=bool)
        chosen = rng.choice(len(self.strata), size=n, p=[stratum.share for stratum in self.strata])
        for index, stratum in enumerate(self.strata):
            rows = np.flatnonzero(chosen == index)
            latent = draw(stratum.mixture, len(rows), rng)
            points[rows[:, None], space.columns_in_use(stratum.counts)] = latent
            points[rows, space.n_ordinary : space.header] = stratum.counts
            log_relative[rows] = stratum.log_relative(space, latent)
            in_order[rows] = space.is_sorted(points[rows], stratum.keys)
        return points, log_relative, in_order


@dataclass(frozen=True)
class Blend:
    """Two references in equal parts."""

    first: Reference
    second: Reference

    def log_relative(self, space: AtomSpace, points: Floats) -> Floats:
        first, second = (part.log_relative(space, points) for part in (self.first, self.second))
        return np.logaddexp(first, second) - np.log(2)

    def draw(
        self, space: AtomSpace, n: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Bools]:
        first, second = self.first.draw(space, n, rng), self.second.draw(space, n, rng)
        rows = np.arange(n) + n * rng.integers(2, size=n)
        points, in_order = (
            space.joined([first[0], second[0]])[rows],
            np.append(first[2], second[2])[rows],
        )
        return points, np.where(in_order, self.log_relative(space, points), 0), in_order


def fit_strata(
    space: AtomSpace, points: Floats, held_out: Bools, rng: np.random.Generator
) -> Strata | None:
    """Fit the commonest counts among posterior rows. There may be none with rows enough."""
    labels = space.count_labels(points)
    distinct, sizes = np.unique(labels, return_counts=True)
    fitted = []
    for index in np.argsort(-sizes, kind="stable")[:MOST_STRATA]:
        rows = np.flatnonzero(labels == distinct[index])
        counts = space.counts(points[rows[:1]])[0]
        columns = space.columns_in_use(counts)
        if len(rows) >= ROWS_PER_DIMENSION * (len(columns) + 1):
            rows = rng.permutation(rows)[: max(MOST_ROWS_FITTED, 100 * len(columns))]
            keys = best_keys(space, points[rows])
            latent = space.sorted(points[rows], keys)[:, columns]
            fitted.append((counts, keys, sizes[index], fit_mixture(latent, held_out[rows])))
    total = sum(size for _, _, size, _ in fitted)
    strata = tuple(Stratum(c, k, float(size / total), m) for c, k, size, m in fitted)
    return Strata(strata) if strata else None
