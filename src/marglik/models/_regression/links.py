"""A family as a log likelihood in the linear predictor, and the families with no parameters."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from scipy import special

from marglik.arrays import Floats, Values
from marglik.priors import Prior

Derivatives = tuple[Floats, Floats, Floats, Floats]


class Link:
    """A row's log likelihood in its linear predictor `eta`, whose first axis is the batch."""

    scale = 1.0  # the size of a large effect on the linear predictor
    priors: Mapping[str, Prior] = MappingProxyType({})  # of the family's own parameters

    def at(self, values: Values) -> "Link":
        """The link with its own parameters set, for a batch."""
        return self

    def predictor_for(self, mean: float) -> float:
        return mean

    def mean(self, eta: Floats) -> Floats:
        return eta

    def log_terms(self, eta: Floats, y: Floats) -> Floats:
        """Each row's log likelihood, apart from its share of `constant`."""
        raise NotImplementedError

    def constant(self, y: Floats, counts: Floats) -> Any:
        """What does not depend on `eta`, given how often each `y` occurs."""
        return 0.0

    def derivatives(self, eta: Floats, y: Floats) -> Derivatives:
        """The first four derivatives of `log_terms`, for links with no parameters."""
        raise NotImplementedError

    def slope_and_weight(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        """The first derivative, and minus the second or a positive stand-in for it."""
        first, second, _, _ = self.derivatives(eta, y)
        return first, -second

    def typical_weight(self, level: float, y: Floats) -> Floats:
        """Roughly that weight at the best fit, before any fit is made."""
        return 0.75 * self.slope_and_weight(np.full(len(y), level), y)[1]  # The fit spreads eta.

    def gradient(self, eta: Floats, y: Floats, weights: Floats) -> Values:
        """Of the whole log likelihood, in the family's own parameters. `eta` is (batch, rows)."""
        return {}

    def derived(self, coefficients: Values) -> Values:
        """The coefficients, with what the family adds to them."""
        return coefficients


class Logistic(Link):
    scale = np.pi / np.sqrt(3)  # the sd of the logistic distribution

    def predictor_for(self, mean: float) -> float:
        return float(special.logit(mean))

    def mean(self, eta: Floats) -> Floats:
        return special.expit(eta)

    def log_terms(self, eta: Floats, y: Floats) -> Floats:
        return log_expit(eta * (2 * y - 1))

    def derivatives(self, eta: Floats, y: Floats) -> Derivatives:
        hit, miss = special.expit(eta), special.expit(-eta)
        spread = hit * miss
        return np.where(y, miss, -hit), -spread, spread * (hit - miss), spread * (6 * spread - 1)

    def slope_and_weight(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        hit = expit(eta)
        return y - hit, hit * (1 - hit)


class Probit(Link):
    def predictor_for(self, mean: float) -> float:
        return float(special.ndtri(mean))

    def mean(self, eta: Floats) -> Floats:
        return special.ndtr(eta)

    def log_terms(self, eta: Floats, y: Floats) -> Floats:
        return special.log_ndtr(eta * (2 * y - 1))

    def slope_and_weight(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        sign = 2 * y - 1
        slope = sign * np.sqrt(2 / np.pi) / special.erfcx(eta * (sign / -np.sqrt(2)))
        return slope, slope * (eta + slope)

    def derivatives(self, eta: Floats, y: Floats) -> Derivatives:
        sign = 2 * y - 1
        x = eta * sign
        first = np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))
        second = -first * (x + first)
        third = -second * (x + 2 * first) - first
        fourth = -third * (x + 2 * first) - 2 * second * (1 + second)
        return sign * first, second, sign * third, fourth


class Poisson(Link):
    def predictor_for(self, mean: float) -> float:
        return float(np.log(mean))

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def log_terms(self, eta: Floats, y: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return y * eta - np.exp(eta)

    def constant(self, y: Floats, counts: Floats) -> Any:
        return -special.gammaln(y + 1) @ counts

    def typical_weight(self, level: float, y: Floats) -> Floats:
        return y + 0.2

    def derivatives(self, eta: Floats, y: Floats) -> Derivatives:
        falling = -np.exp(eta)
        return y + falling, falling, falling, falling


LINKS: dict[str, Link] = {
    "logistic": Logistic(),
    "binomial": Logistic(),
    "probit": Probit(),
    "poisson": Poisson(),
}


# NumPy's vector exp and log1p make these two several times faster than SciPy's.
def expit(x: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


def log_expit(x: Floats) -> Floats:
    return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))
