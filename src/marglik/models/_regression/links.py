"""The families without a noise parameter, each as a log likelihood in the linear predictor."""

from typing import Protocol

import numpy as np
from scipy import special

from marglik.arrays import Floats

Derivatives = tuple[Floats, Floats, Floats, Floats]


class Link(Protocol):
    @property
    def scale(self) -> float:
        """The size of a large effect on the linear predictor."""

    def predictor_for(self, mean: float) -> float: ...

    def mean(self, eta: Floats) -> Floats: ...

    def log_terms(self, eta: Floats, y: Floats) -> Floats:
        """Each row's log likelihood, apart from its share of `constant`."""

    def constant(self, y: Floats) -> float: ...

    def derivatives(self, eta: Floats, y: Floats) -> Derivatives:
        """The first four derivatives of `log_terms` in eta."""


class Logistic:
    scale = np.pi / np.sqrt(3)  # the sd of the logistic distribution

    def predictor_for(self, mean: float) -> float:
        return float(special.logit(mean))

    def mean(self, eta: Floats) -> Floats:
        return special.expit(eta)

    def log_terms(self, eta: Floats, y: Floats) -> Floats:
        # NumPy's vector exp and log1p make this several times faster than special.log_expit.
        return np.minimum(eta * (2 * y - 1), 0) - np.log1p(np.exp(-np.abs(eta)))

    def constant(self, y: Floats) -> float:
        return 0.0

    def derivatives(self, eta: Floats, y: Floats) -> Derivatives:
        hit, miss = special.expit(eta), special.expit(-eta)
        spread = hit * miss
        return np.where(y, miss, -hit), -spread, spread * (hit - miss), spread * (6 * spread - 1)


class Probit:
    scale = 1.0

    def predictor_for(self, mean: float) -> float:
        return float(special.ndtri(mean))

    def mean(self, eta: Floats) -> Floats:
        return special.ndtr(eta)

    def log_terms(self, eta: Floats, y: Floats) -> Floats:
        return special.log_ndtr(eta * (2 * y - 1))

    def constant(self, y: Floats) -> float:
        return 0.0

    def derivatives(self, eta: Floats, y: Floats) -> Derivatives:
        sign = 2 * y - 1
        x = eta * sign
        first = np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))
        second = -first * (x + first)
        third = -second * (x + 2 * first) - first
        fourth = -third * (x + 2 * first) - 2 * second * (1 + second)
        return sign * first, second, sign * third, fourth


class Poisson:
    scale = 1.0

    def predictor_for(self, mean: float) -> float:
        return float(np.log(mean))

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def log_terms(self, eta: Floats, y: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return y * eta - np.exp(eta)

    def constant(self, y: Floats) -> float:
        return -float(special.gammaln(y + 1).sum())

    def derivatives(self, eta: Floats, y: Floats) -> Derivatives:
        falling = -np.exp(eta)
        return y + falling, falling, falling, falling


LINKS: dict[str, Link] = {"logistic": Logistic(), "probit": Probit(), "poisson": Poisson()}
