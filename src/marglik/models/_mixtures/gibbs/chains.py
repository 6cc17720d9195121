"""Markov chains on a mixture's exact posterior, and the reference density that they build."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import special
from scipy.optimize import linear_sum_assignment

from marglik.arrays import Bools, Floats, Ints
from marglik.models._mixtures.gibbs.conditionals import (
    PRIOR_FEATURES,
    Conditionals,
    Family,
    Points,
    dirichlet_draws,
    log_dirichlet_constant,
)
from marglik.models._mixtures.likelihood import NEGLIGIBLE, Components, MixtureData

# In rows. Components that hold none are told apart by their weights.
TIE_BREAK = 1e-3
# A chain sticks where the posterior's tail is heavier than the conditional's. So this share of the
# offers are wide: they count only this share of the rows.
WIDE_OFFERS, WIDE_SHARE = 0.08, 0.3

Batch = TypeVar("Batch", Points, Conditionals)


def take(batch: Batch, rows: Any) -> Batch:
    return type(batch)(*(each[rows] for each in batch))


def joined(batches: Sequence[Batch]) -> Batch:
    return type(batches[0])(*map(np.concatenate, zip(*batches, strict=True)))


class Posterior:
    """The rows and the priors, in the standardised units that the chains work in."""

    def __init__(self, data: MixtureData, family: Family, k: int) -> None:
        self.data, self.family, self.k = data, family, k
        self.rows = data.rows[data.positions]
        self.design = np.column_stack([np.ones(len(self.rows)), self.rows])

    def components(self, points: Points) -> Components:
        data, variances = self.data, np.vecdot(points.roots, points.roots)
        means, roots = data.centre + data.spread * points.means, points.roots
        return Components(
            points.weights, means, variances * data.spread**2, roots / np.sqrt(variances)[..., None]
        )

    def points(self, components: Components) -> Points:
        weights, means, variances, roots = components
        roots = (np.sqrt(variances) / self.data.spread)[..., None] * roots
        roots = np.broadcast_to(roots, (*means.shape, means.shape[2])).copy()
        return Points(weights, (means - self.data.centre) / self.data.spread, roots)

    def log_densities(self, points: Points) -> Floats:
        """(n, k, rows): each component's own density."""
        alone = self.components(points)._replace(weights=np.ones(points.weights.shape))
        terms = np.concatenate([terms for _, terms in self.data.log_terms(alone)], axis=1)
        return terms.swapaxes(0, 1).take(self.data.positions, axis=2)

    def mixed(self, weights: Floats, log_densities: Floats) -> tuple[Floats, Floats]:
        """Each component's share of each row, and log L."""
        terms = log_densities + np.log(weights)[..., None]
        largest = terms.max(axis=1, keepdims=True)
        terms -= largest
        np.exp(np.maximum(terms, NEGLIGIBLE, out=terms), out=terms)
        total = terms.sum(axis=1, keepdims=True)
        terms /= total
        return terms, (largest + np.log(total)).sum(axis=(1, 2)) + self.data.constant

    def log_prior(self, weights: Floats, features: Floats) -> Floats:
        """Times k!, since one labelling stands for them all."""
        alpha = self.family.concentration
        constant = log_dirichlet_constant(np.full(self.k, alpha)) + special.gammaln(self.k + 1)
        of_weights = (alpha - 1) * np.log(weights).sum(axis=1) + constant
        return of_weights + features[..., PRIOR_FEATURES].sum(axis=(1, 2))

    def given(self, members: Floats, rng: np.random.Generator) -> Conditionals:
        """From (n, k, rows) indicators."""
        flat, size = members.reshape(-1, members.shape[2]), self.design.shape[1]
        sums = np.stack([flat @ (self.design * column[:, None]) for column in self.design.T], 1)
        sums = sums.reshape(*members.shape[:2], size, size)
        wide = (rng.random((len(sums), 1)) < WIDE_OFFERS) & (WIDE_SHARE * sums[..., 0, 0] > size)
        sums[wide] *= WIDE_SHARE
        return self.family.given(sums, rng)

    def members(self, labels: Ints) -> Floats:
        return (labels[:, None] == np.arange(self.k)[:, None]).astype(float)


class Reference:
    """An even mixture of conditionals (Gelfand & Smith 1990)."""

    def __init__(self, family: Family, conditionals: Conditionals) -> None:
        self.conditionals, alpha = conditionals, family.concentration + conditionals.sizes
        coefficients = family.coefficients(conditionals)
        coefficients[:, 0, -1] += log_dirichlet_constant(alpha) - np.log(len(alpha))
        self._matrix = np.column_stack([coefficients.reshape(len(alpha), -1), alpha - 1]).T.copy()

    def log_density(self, weights: Floats, features: Floats) -> Floats:
        terms = (
            np.column_stack([features.reshape(len(weights), -1), np.log(weights)]) @ self._matrix
        )
        largest = terms.max(axis=1)
        terms -= largest[:, None]
        # Single precision is ample once the largest is taken out, and several times as fast.
        small = np.maximum(terms, NEGLIGIBLE, out=terms).astype(np.float32)
        return largest + np.log(np.exp(small, out=small).sum(axis=1))


class Jump(NamedTuple):
    """The log weights of the chains and of their offers, and which offers were taken."""

    own: Floats
    offered: Floats
    taken: Bools


class Chains:
    """Points with what is known of them. `calls` counts the likelihood's evaluations."""

    def __init__(self, posterior: Posterior, points: Points, rng: np.random.Generator) -> None:
        self.posterior, self.family, self.rng = posterior, posterior.family, rng
        self.weights, self.means, self.roots = (each.copy() for each in points)
        self.features = self.family.features(points)
        self.log_densities = posterior.log_densities(points)
        self.calls = len(self.weights)
        self._share_rows()

    @property
    def points(self) -> Points:
        return Points(self.weights.copy(), self.means.copy(), self.roots.copy())

    @property
    def log_posterior(self) -> Floats:
        return self.log_l + self.posterior.log_prior(self.weights, self.features)

    def _share_rows(self) -> None:
        self.shares, self.log_l = self.posterior.mixed(self.weights, self.log_densities)

    def sweep(self, exact: bool = True, scores: list[Floats] | None = None) -> Conditionals:
        """Allocate the rows, then draw the weights and offer each component a new place.

        A sweep that is not `exact` takes every offer, and so forgets a poor start. `scores` gains
        the offers' log importance weights, whose mean lies below the log mass of a chain's mode.
        """
        posterior, family, (n, k, rows) = self.posterior, self.family, self.shares.shape
        left, labels = self.rng.random((n, rows)), np.zeros((n, rows), dtype=np.int8)
        for j in range(k - 1):
            left -= self.shares[:, j]
            labels += left > 0
        members = posterior.members(labels)
        given = posterior.given(members, self.rng)
        offer, coefficients = family.draw(given, self.rng), family.coefficients(given)
        features, log_densities = family.features(offer), posterior.log_densities(offer)
        if scores is not None:
            alpha = family.concentration + given.sizes
            log_q = np.vecdot(alpha - 1, np.log(offer.weights)) + log_dirichlet_constant(alpha)
            log_q += np.vecdot(coefficients, features).sum(axis=1)
            log_l = posterior.mixed(offer.weights, log_densities)[1]
            scores.append(log_l + posterior.log_prior(offer.weights, features) - log_q)
        change = features - self.features
        gain = np.vecdot(members, log_densities - self.log_densities)
        gain += change[..., PRIOR_FEATURES].sum(axis=2) - np.vecdot(coefficients, change)
        if family.common:
            gain = gain.sum(axis=1, keepdims=True)
        taken = np.broadcast_to(not exact or gain > -self.rng.exponential(size=gain.shape), (n, k))
        self.weights = dirichlet_draws(family.concentration + members.sum(axis=2), self.rng)
        self.means[taken], self.roots[taken] = offer.means[taken], offer.roots[taken]
        self.features[taken], self.log_densities[taken] = features[taken], log_densities[taken]
        self.calls += n
        self._share_rows()
        return given

    def best_order(self, pivot: Floats) -> Ints:
        """(n, k): the labelling in which each chain's shares of the rows best match `pivot`'s.

        Of a mixture's k! labellings exactly one is best, so those in their best order make up a
        region with 1 / k! of the posterior.
        """
        overlaps = self.shares @ pivot.T
        overlaps += TIE_BREAK * self.weights[..., None] * np.arange(self.posterior.k)
        overlaps = np.nan_to_num(overlaps.mT)
        return np.array([linear_sum_assignment(each, maximize=True)[1] for each in overlaps])

    def relabel(self, pivot: Floats) -> None:
        order = np.arange(len(self.weights))[:, None], self.best_order(pivot)
        for name in _BY_COMPONENT:
            setattr(self, name, getattr(self, name)[order])

    def jump(self, reference: Reference, pivot: Floats) -> Jump:
        """Offer each chain a fresh draw from the reference, which may lie in any mode."""
        n, rng = len(self.weights), self.rng
        chosen = take(reference.conditionals, rng.integers(len(reference.conditionals[0]), size=n))
        offer = Chains(self.posterior, self.family.draw(chosen, rng), rng)
        self.calls += n
        self.relabel(pivot)
        own, offered = (
            each.log_posterior - reference.log_density(each.weights, each.features)
            for each in (self, offer)
        )
        in_order = (offer.best_order(pivot) == np.arange(self.posterior.k)).all(axis=1)
        offered = np.where(in_order & np.isfinite(offered), offered, -np.inf)
        taken = offered - own > -rng.exponential(size=n)
        for name in (*_BY_COMPONENT, "log_l"):
            getattr(self, name)[taken] = getattr(offer, name)[taken]
        return Jump(own, offered, taken)


_BY_COMPONENT = ("weights", "means", "roots", "features", "log_densities", "shares")
