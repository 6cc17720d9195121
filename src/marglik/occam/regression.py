"""Binary outcomes whose chances follow a weighted sum of features."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit, log_ndtr, ndtr

from marglik.arrays import Floats, Ints, Values
from marglik.errors import InputError
from marglik.occam.independent import IndependentModel
from marglik.priors.base import as_prior
from marglik.priors.rows import count_rows
from marglik.priors.spaces.joint import JointPrior

LARGEST_EXPONENT = 700.0


def _logistic(activation: Floats) -> Floats:
    chances = np.empty((2, *activation.shape))
    odds = np.exp(np.minimum(activation, LARGEST_EXPONENT, out=chances[1]), out=chances[1])
    np.divide(1, np.add(1, odds, out=chances[0]), out=chances[0])
    odds *= chances[0]
    return chances


def _probit(activation: Floats) -> Floats:
    return ndtr([-activation, activation])


def _cloglog(activation: Floats) -> Floats:
    rate = np.exp(activation.clip(max=LARGEST_EXPONENT))
    return np.array([np.exp(-rate), -np.expm1(-rate)])


# Each gives the chances of both outcomes, since 1 - p loses the smaller one.
LINKS = {"logistic": _logistic, "probit": _probit, "cloglog": _cloglog}
SYMMETRIC_LOG_LINKS = {"logistic": log_expit, "probit": log_ndtr}


class BinaryRegression(IndependentModel):
    """P(outcome 1 at point n) = link(features[n] @ w).

    `features` is (points, weights); a bias is a column of ones. `prior` is one distribution for
    each weight, one of shape (weights,), or a mapping of priors with such an entry named "w".
    `link` is "logistic", "probit", "cloglog", or a function from arrays to probabilities.
    """

    def __init__(
        self,
        features: ArrayLike,
        prior: Any,
        *,
        link: str | Callable[[Floats], ArrayLike] = "logistic",
    ) -> None:
        if not (callable(link) or (isinstance(link, str) and link in LINKS)):
            raise InputError(f"link must be {', '.join(LINKS)} or a function; got {link!r}.")
        self._features, self._link = _as_features(features), link
        n_weights = self._features.shape[1]
        if isinstance(prior, Mapping) or as_prior(prior).shape:
            self._weight_names = ["w"]
            prior = prior if isinstance(prior, Mapping) else {"w": prior}
            if math.prod(JointPrior(prior).shapes.get("w", (0,))) != n_weights or "w" not in prior:
                raise InputError(
                    f"features has {n_weights} columns, so w needs a prior with that many values."
                )
        else:
            self._weight_names = [f"w{column}" for column in range(n_weights)]
            prior = dict.fromkeys(self._weight_names, prior)
        super().__init__(prior, self._chance_of_one, vectorized=True)

    def _activation(self, values: Values) -> Floats:
        """(points, count)."""
        count = count_rows(values)
        weights = [np.reshape(values[name], (count, -1)).T for name in self._weight_names]
        return self._features @ np.concatenate([np.empty((0, count)), *weights])

    def _chance_of_one(self, values: Values) -> Any:
        activation = self._activation(values)
        link = self._link
        chances = np.transpose(link(activation) if callable(link) else LINKS[link](activation)[1])
        return chances if values else chances[0]

    def _chances(self, values: Values) -> Floats:
        if callable(self._link):
            return super()._chances(values)
        return LINKS[self._link](self._activation(values))

    def _log_likelihood(self, data_set: Ints, values: Values) -> Floats:
        if self._link not in ("logistic", "probit"):
            return super()._log_likelihood(data_set, values)
        # In logs, a search can still tell which way to go where the probability underflows.
        agreement = (2 * data_set[:, None] - 1) * self._activation(values)
        return SYMMETRIC_LOG_LINKS[str(self._link)](agreement).sum(axis=0)


def _as_features(features: ArrayLike) -> Floats:
    try:
        matrix = np.array(features, float)
    except (TypeError, ValueError):
        raise InputError("features must be an array of numbers, (points, weights).") from None
    if matrix.ndim not in (1, 2) or len(matrix) == 0 or not np.isfinite(matrix).all():
        raise InputError("features must be finite numbers, with a row for each point.")
    return matrix[:, None] if matrix.ndim == 1 else matrix
