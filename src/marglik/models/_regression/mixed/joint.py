"""A mixed model whose effects stay parameters, with the gradient that so many of them need."""

from dataclasses import replace

import numpy as np

from marglik.arrays import Floats, Values
from marglik.models._regression.glm import Setup
from marglik.models._regression.mixed.batches import chunks, joined
from marglik.models._regression.mixed.elimination import sparse_design
from marglik.models._regression.mixed.spreads import RIDGE, Spread
from marglik.models._regression.rows import BLOCK_CELLS
from marglik.priors import Normal

STANDARD = "standard_effects"


class Joint:
    """The parameters are standard normal, and the sds and correlations make effects of them."""

    def __init__(self, setup: Setup, spreads: list[Spread]) -> None:
        self.coefficients, self.link, self.constant = setup.coefficients, setup.link, setup.constant
        self.rows, self.columns = setup.rows, setup.rows.matrix @ setup.coefficients.to_centred
        self.spreads = {f"{STANDARD}({each.grouping.name})": each for each in spreads}
        self.priors, self.designs = {}, {}
        for name, each in self.spreads.items():
            grouping = replace(each.grouping, matrix=each.matrix)
            places = np.arange(grouping.n_effects).reshape(len(grouping.labels), -1)
            self.priors[name] = Normal(0, 1, shape=places.shape)
            self.designs[name] = sparse_design(grouping, places, places.size)[setup.source]
        self.chunk = 4 * BLOCK_CELLS // len(self.rows.y)

    def __call__(self, values: Values) -> Floats:
        with np.errstate(all="ignore"):
            log_l = np.concatenate(list(map(self._log_likelihood, chunks(values, self.chunk))))
        return np.where(np.isnan(log_l), -np.inf, log_l)  # Where a parameter leaves the floats.

    def gradient(self, values: Values) -> Values:
        with np.errstate(all="ignore"):
            return joined(map(self._gradient, chunks(values, self.chunk)))

    def effects(self, values: Values) -> list[Floats]:
        """Each grouping's (batch, groups, q) effects."""
        return [
            values[name] @ _root(spread, values).mT * spread.sds(values)[:, None]
            for name, spread in self.spreads.items()
        ]

    def _predictor(self, values: Values) -> Floats:
        eta = self.coefficients.stacked(values) @ self.columns.T + self.rows.offset
        for design, effects in zip(self.designs.values(), self.effects(values), strict=True):
            eta += (design @ effects.reshape(len(eta), -1).T).T
        return eta

    def _log_likelihood(self, values: Values) -> Floats:
        link = self.link.at(values)
        terms = link.log_terms(self._predictor(values), self.rows.y)
        return terms @ self.rows.weights + self.constant(link)

    def _gradient(self, values: Values) -> Values:
        link, rows, eta = self.link.at(values), self.rows, self._predictor(values)
        by_eta = link.slope_and_weight(eta, rows.y)[0] * rows.weights
        gradient = self.coefficients.unstacked(by_eta @ self.columns)
        gradient |= link.gradient(eta, rows.y, rows.weights)
        for name, spread in self.spreads.items():
            standard, root, sds = values[name], _root(spread, values), spread.sds(values)[:, None]
            by_effect = (self.designs[name].T @ by_eta.T).T.reshape(standard.shape)
            gradient[name] = (by_effect * sds) @ root
            by_sd = (by_effect * (standard @ root.mT)).sum(axis=1)
            gradient |= spread.gradient(values, by_sd)
            if spread.correlations:
                by_matrix = (1 - RIDGE) * _through_cholesky(root, (by_effect * sds).mT @ standard)
                for key, block in spread.correlations.items():
                    gradient[key] = by_matrix[:, block][:, :, block]
        return gradient


def _root(spread: Spread, values: Values) -> Floats:
    return np.linalg.cholesky(spread.correlation(values))


def _through_cholesky(root: Floats, by_root: Floats) -> Floats:
    """A gradient in a Cholesky factor, as a symmetric one in its matrix (Murray 2016)."""
    inner = np.tril(root.mT @ np.tril(by_root)) * (1 - np.eye(root.shape[-1]) / 2)
    inverse = np.linalg.inv(root)
    by_matrix = inverse.mT @ inner @ inverse
    return (by_matrix + by_matrix.mT) / 2
