"""MassInf's priors on the flux of an atom (Skilling 2004)."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, ndtri_exp

from marglik.arrays import Floats
from marglik.priors.families.family import Family, Shape
from marglik.priors.special.tails import log_normal_density

KINDS = ("fixed", "exponential", "two_sided", "gaussian")
SIGNED = ("two_sided", "gaussian")


class Flux(Family):
    """Zero with probability 1 - `prob_on`, and otherwise `unit` times a standard variable.

    Zero takes the bottom of the latent's range, or its middle when the flux has a sign.
    """

    natural = None
    positive = ("unit",)

    def __init__(self, unit: ArrayLike, kind: str, prob_on: float, shape: Shape = None) -> None:
        self.kind, self.prob_on = kind, prob_on
        super().__init__(shape, unit=unit)
        self.arguments |= {"kind": kind, "prob_on": prob_on}
        self.is_discrete = kind == "fixed" or prob_on < 1
        self._log_side = np.log(prob_on / 2 if kind in SIGNED else prob_on)

    @property
    def fusion_key(self) -> Hashable:
        return type(self), self.kind, self.prob_on

    def widened(self, factor: float) -> "Flux | None":
        if self.kind == "fixed":
            return None
        return Flux(self.parameters[0] * factor, self.kind, self.prob_on, self.shape or None)

    def quantile(self, z: Floats) -> Any:
        return self._quantile(z)

    def _quantile(self, z: Floats) -> Floats:
        signed = self.kind in SIGNED
        log_tail = log_ndtr(-np.abs(z) if signed else -z) - self._log_side
        if self.kind == "fixed":
            return self.parameters[0] * (log_tail <= 0)
        log_tail = np.minimum(log_tail, 0)
        size = -ndtri_exp(log_tail - np.log(2)) if self.kind == "gaussian" else -log_tail
        return self.parameters[0] * (np.sign(z) * size if signed else size) + 0.0

    def _latent(self, x: Floats) -> Floats:
        return self._to_latent(x, np.random.default_rng(0)).reshape(x.shape)

    def _to_latent(self, x: Floats, rng: np.random.Generator) -> Floats:
        size, chance = np.abs(x) / self.parameters[0], 1 - rng.random(x.shape)
        log_tail = -size
        if self.kind == "fixed":
            log_tail = np.log(chance)
        elif self.kind == "gaussian":
            log_tail = log_ndtr(-size) + np.log(2)
        z = -ndtri_exp(np.minimum(log_tail + self._log_side, -1e-300))
        z = np.where(x < 0, -z, z)
        if self.prob_on < 1:
            lowest = self.prob_on / 2 if self.kind in SIGNED else 0
            z = np.where(x == 0, ndtri_exp(np.log(lowest + chance * (1 - self.prob_on))), z)
        return np.where(self._log_pdf(x) > -np.inf, z, np.nan).reshape(len(x), self.n_latent)

    def _log_pdf(self, x: Floats) -> Floats:
        unit = self.parameters[0]
        if self.kind == "fixed":
            on = np.where(x == unit, 0.0, -np.inf)
        elif self.kind == "exponential":
            on = np.where(x >= 0, -x / unit - np.log(unit), -np.inf)
        elif self.kind == "two_sided":
            on = -np.abs(x) / unit - np.log(2 * unit)
        else:
            on = log_normal_density(x / unit) - np.log(unit)
        if self.prob_on == 1:
            return on
        return np.where(x == 0, np.log1p(-self.prob_on), on + np.log(self.prob_on))
