"""The Bayes factor at given g's, with the effects and the noise integrated out exactly."""

from typing import Any

import numpy as np
from scipy import special

from marglik.arrays import Floats, Values
from marglik.models._regression.design import triangle_of
from marglik.models._regression.jzs.coding import Coded
from marglik.models._regression.jzs.orthants import orthant
from marglik.models._regression.mixed.batches import chunks, joined, normals_for
from marglik.models._regression.mixed.elimination import (
    CHUNK_CELLS,
    MOST_SIGNAL,
    NEAR_THE_LIMIT,
    TOO_LITTLE_NOISE,
    Elimination,
)
from marglik.models._regression.mixed.spreads import effect_name, keeps_effects
from marglik.models._regression.priors import NOISE_SD
from marglik.priors import InverseGamma, Normal, Prior
from marglik.priors.rows import count_rows
from marglik.verdict import Caveat

# The latents with which the chance of several inequalities is measured.
ORDER = "order"
NORMAL_DF = 1e8


def g_prior_of(scale: float) -> Prior:
    """Under it, each effect is Cauchy with this scale."""
    return InverseGamma(0.5, scale=scale**2 / 2)


class Fit:
    """The factor is against the flat mean alone or, in a one-sample test, against no mean."""

    def __init__(self, coded: Coded) -> None:
        self.coded, self.flat = coded, int(coded.has_flat_mean)
        self.n_rows = coded.weights.sum()
        self.df, self.unit = self.n_rows - self.flat, np.sqrt(coded.weights @ np.square(coded.y))
        columns = np.column_stack([coded.columns, coded.y / self.unit])
        self.products = (columns.T * coded.weights) @ columns
        self.inequalities = coded.inequalities @ coded.to_user
        self.inequalities[:, : self.flat] = 0
        self.priors = {name: g_prior_of(scale) for name, scale in coded.scales.items()}
        if len(self.inequalities) > 1:
            self.priors[ORDER] = Normal(0, 1, shape=len(self.inequalities) - 1)
        self.algebra, self.chunk = None, CHUNK_CELLS // self.products.size
        if coded.groupings:
            self.algebra = Elimination(list(coded.groupings.values()), coded.weights, columns)
            self.chunk = self.algebra.chunk
        self.keeps = bool(coded.groupings) and keeps_effects(coded.design)
        self.to_formula = [
            {
                g: np.linalg.lstsq(grouping.matrix, each.matrix)[0]
                for g, each in coded.groupings.items()
                if set(each.columns) == set(grouping.columns)
            }
            for grouping in coded.design.groupings
        ]

    def log_bayes_factor(self, values: Values) -> Floats:
        """Times the posterior chance of the hypothesis, if there is one."""
        return np.concatenate(list(map(self._log_bayes_factor, chunks(values, self.chunk))))

    def log_prior_chance(self, values: Values) -> Floats:
        rows = self.inequalities[:, self.flat :] * np.sqrt(self._gs(values))[:, None]
        root = triangle_of(rows.mT).mT
        root *= np.sign(np.diagonal(root, axis1=1, axis2=2))[:, None]
        return orthant(np.zeros(root.shape[:2]), root, NORMAL_DF, _latents(values))[0]

    def derived(self, values: Values) -> Values:
        size = (
            min(self.chunk, CHUNK_CELLS // self.algebra.n_normals) if self.algebra else self.chunk
        )
        return joined(map(self._derived, chunks(values, size)))

    def review(self, result: Any) -> list[Caveat]:
        values = result.posterior.values
        signal = self._signal(self._gs(values))
        if self.algebra is not None:
            signal += self.algebra.signal(self._penalties(values))
        return [TOO_LITTLE_NOISE] * bool(result.posterior.weights @ signal > NEAR_THE_LIMIT)

    def _log_bayes_factor(self, values: Values) -> Floats:
        log_factor, root = self._solved(values)
        if len(self.inequalities):
            mean, spread = _posterior(root)
            log_factor += self._orthant(mean, spread, root[:, -1, -1], _latents(values))[0]
        return np.where(np.isnan(log_factor), -np.inf, log_factor)

    def _solved(self, values: Values) -> tuple[Floats, Floats]:
        """The log Bayes factor, and the Cholesky factor of the equations beside the response."""
        gs = self._gs(values)
        usable = self._signal(gs) < 1
        gs = np.where(usable[:, None], gs, 1.0)
        if self.algebra is not None:
            log_det, products = self.algebra.reduced(self._penalties(values))
        else:
            log_det, products = np.zeros(len(gs)), np.tile(self.products, (len(gs), 1, 1))
        at = np.arange(self.flat, len(self.products) - 1)
        products[:, at, at] += 1 / gs
        root = np.linalg.cholesky(products)
        log_pivots = 2 * np.log(np.diagonal(root, axis1=1, axis2=2))
        log_det += log_pivots[:, :-1].sum(axis=1) + np.log(gs).sum(axis=1)
        log_factor = (self.flat * np.log(self.n_rows) - log_det - self.df * log_pivots[:, -1]) / 2
        return np.where(usable, log_factor, -np.inf), root

    def _orthant(
        self, mean: Floats, spread: Floats, residual: Floats, latents: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The log weight, the standard t variables, and what each adds to the effects."""
        axes, root = np.linalg.qr((self.inequalities @ spread).mT)
        signs = np.sign(np.diagonal(root, axis1=1, axis2=2))[:, None]
        root = root.mT * signs * (residual / np.sqrt(self.df))[:, None, None]
        return *orthant(mean @ self.inequalities.T, root, self.df, latents), axes * signs

    def _derived(self, values: Values) -> Values:
        root, m = self._solved(values)[1], len(self.inequalities)
        (mean, spread), residual = _posterior(root), root[:, -1, -1]
        size = mean.shape[1]
        n_effects = self.algebra.n_normals if self.algebra and self.keeps else 0
        normals = normals_for(values, size + 2 + n_effects)
        if m:
            _, x, axes = self._orthant(mean, spread, residual, _latents(values, normals[:, 0]))
        else:
            x, axes = np.empty((len(mean), 0)), np.empty((*mean.shape, 0))
        chi_squared = special.chdtri(self.df + m, special.ndtr(normals[:, 1]))
        sd = residual * np.sqrt((1 + np.square(x).sum(axis=1) / self.df) / chi_squared)
        scatter = (sd[:, None] * normals[:, 2 : size + 2])[..., None]
        held = (x * (residual / np.sqrt(self.df))[:, None])[..., None]
        effects = mean + (spread @ (scatter + axes @ (held - axes.mT @ scatter)))[..., 0]
        in_user_units = self.unit * effects @ self.coded.to_user.T + self.coded.user_origin
        derived = dict(zip(self.coded.names, in_user_units.T, strict=True))
        for name in self.coded.groupings:
            derived[f"sd{name.removeprefix('g')}"] = self.unit * sd * np.sqrt(values[name])
        if self.keeps:
            shares = np.column_stack([-effects, np.ones(len(sd))])
            noise = sd[:, None] * normals[:, size + 2 :]
            derived |= self._of_groups(values, sd, shares, noise)
        return derived | {NOISE_SD: self.unit * sd}

    def _of_groups(self, values: Values, sd: Floats, shares: Floats, noise: Floats) -> Values:
        """Each grouping's effects as the formula has them, and their covariance."""
        assert self.algebra is not None
        drawn = self.algebra.draws(self._penalties(values), shares, noise)
        by_g, derived = dict(zip(self.coded.groupings, drawn, strict=True)), {}
        for grouping, maps in zip(self.coded.design.groupings, self.to_formula, strict=True):
            effects = self.unit * sum(by_g[g] @ each.T for g, each in maps.items())
            for name, column in zip(grouping.effects, np.moveaxis(effects, 2, 0), strict=True):
                derived[effect_name(name, grouping.name)] = column.astype(np.float32)
            derived[f"cov({grouping.name})"] = sum(
                np.multiply.outer(values[g] * np.square(self.unit * sd), each @ each.T)
                for g, each in maps.items()
            )
        return derived

    def _gs(self, values: Values) -> Floats:
        """(batch, columns with a g)"""
        gs = np.array([values[name] for name in self.coded.owners])
        return np.maximum(gs.reshape(-1, count_rows(values)).T, 1e-100)

    def _signal(self, gs: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return gs @ self.products.diagonal()[self.flat : -1] / MOST_SIGNAL

    def _penalties(self, values: Values) -> list[Floats]:
        return [
            np.eye(len(each.effects)) / np.maximum(values[name], 1e-100)[:, None, None]
            for name, each in self.coded.groupings.items()
        ]


def _posterior(root: Floats) -> tuple[Floats, Floats]:
    """The effects' mean, and a root of their covariance in units of the noise's variance."""
    spread = np.linalg.inv(root[:, :-1, :-1]).mT
    return (spread @ root[:, -1, :-1, None])[..., 0], spread


def _latents(values: Values, last: Floats | None = None) -> Floats:
    last = np.zeros(count_rows(values)) if last is None else last
    return np.column_stack([values[ORDER], last]) if ORDER in values else last[:, None]
