"""How the data scatter about the curve."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import special

from marglik.arrays import Floats, Values
from marglik.errors import InputError
from marglik.priors import LogUniform
from marglik.priors.families.family import Family
from marglik.priors.special.tails import LOG_ROOT_2PI
from marglik.results.predictions.normal_noise import NormalNoise

INFERRED, STATED, SCATTER, POISSON, STUDENT = KINDS = (
    "inferred",
    "errors",
    "scatter",
    "poisson",
    "student-t",
)
NOISE_SD, SCATTER_SD, NOISE_DF = "noise_sd", "scatter_sd", "noise_df"

# In sds of the response, as for a regression, so that the two kinds of model compare fairly.
LEAST_NOISE, MOST_NOISE = 1e-9, 10.0
LEAST_SCATTER = 0.1  # of the median error; any less could not be told from none
LEAST_DF, MOST_DF = 1.0, 100.0


def kind_of(noise: str | None, has_errors: bool) -> str:
    kind = {"student": STUDENT, "t": STUDENT}.get(str(noise).lower(), str(noise).lower())
    if noise is None or kind in ("normal", "gaussian"):
        return STATED if has_errors else INFERRED
    if kind not in KINDS:
        raise InputError(f"There is no noise {noise!r}. Choose from {', '.join(KINDS)}.")
    if kind in (STATED, SCATTER) and not has_errors:
        raise InputError(f"The noise {kind!r} needs the column of errors: name it with --errors.")
    return kind


@dataclass(frozen=True, eq=False)
class Noise:
    """`errors` are those stated, one for all rows or one for each. `known` fixes parameters."""

    kind: str
    errors: Floats | None = None
    known: dict[str, float] = field(default_factory=dict)

    @property
    def is_normal(self) -> bool:
        return self.kind not in (POISSON, STUDENT)

    def default_priors(self, y: Floats) -> dict[str, Family]:
        priors: dict[str, Family] = {}
        if self.errors is None and self.kind != POISSON:
            priors[NOISE_SD] = LogUniform(LEAST_NOISE * y.std(), MOST_NOISE * y.std())
        if self.errors is not None and self.kind == SCATTER:
            error = np.median(self.errors)
            priors[SCATTER_SD] = LogUniform(LEAST_SCATTER * error, MOST_NOISE * max(y.std(), error))
        if self.kind == STUDENT:
            priors[NOISE_DF] = LogUniform(LEAST_DF, MOST_DF)
        return priors

    def only(self, rows: np.ndarray) -> "Noise":
        if self.errors is None or not self.errors.ndim:
            return self
        return replace(self, errors=self.errors[rows])

    def scales(self, p: Values) -> tuple[Floats, Floats]:
        """Two factors of each datum's scale: one by row, and one that is common to all rows."""
        if self.errors is None:
            return np.ones((1, 1)), self._value(p, NOISE_SD)
        if self.kind == SCATTER:
            return np.sqrt(self.errors**2 + self._value(p, SCATTER_SD) ** 2), np.ones((1, 1))
        return np.atleast_2d(self.errors), np.ones((1, 1))

    @np.errstate(all="ignore")
    def log_likelihood(self, p: Values, mean: Floats, y: Floats) -> Floats:
        """Of each row of `mean`; -inf where the curve is undefined, or is a negative rate."""
        if self.kind == POISSON:
            terms = special.xlogy(y, mean) - np.where(mean < 0, np.nan, mean)
            return forbidding_nan(terms.sum(axis=1) - special.gammaln(y + 1).sum())
        by_row, common = self.scales(p)
        squares = np.square((y - mean) / (by_row * common))
        if self.kind != STUDENT:
            return self.of_squares(squares.sum(axis=1), by_row, common, len(y))
        df = self._value(p, NOISE_DF)
        each = -special.betaln(df / 2, 0.5) - np.log(df) / 2 - _mean_log(by_row, common)
        tails = (df + 1) / 2 * np.log1p(squares / df).sum(axis=1, keepdims=True)
        return forbidding_nan(len(y) * each - tails)[:, 0]

    @staticmethod
    def of_squares(chi_squared: Floats, by_row: Floats, common: Floats, n: int) -> Floats:
        """log L under normal noise."""
        log_scale = _mean_log(by_row, common)[:, 0]
        return forbidding_nan(-chi_squared / 2 - n * (log_scale + LOG_ROOT_2PI))

    def distribution(self, p: Values, mean: Floats) -> Any:
        if self.kind not in (POISSON, STUDENT):
            return NormalNoise(mean, np.multiply(*self.scales(p)))
        from scipy import stats  # Slow to import.

        if self.kind == POISSON:
            return stats.poisson(mean)
        return stats.t(self._value(p, NOISE_DF), mean, np.multiply(*self.scales(p)))

    def _value(self, p: Values, name: str) -> Floats:
        return np.reshape(self.known[name] if name in self.known else p[name], (-1, 1))


def forbidding_nan(log_l: Floats) -> Floats:
    return np.where(log_l < np.inf, log_l, -np.inf)


def _mean_log(by_row: Floats, common: Floats) -> Floats:
    return np.log(by_row).mean(axis=1, keepdims=True) + np.log(common)
