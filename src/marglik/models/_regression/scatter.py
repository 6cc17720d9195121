"""Do the rows scatter as much as a family with no free noise says that they must?

If they scatter more, every Bayes factor is too strong by about that ratio, and a useless
predictor can win by many nats. If they scatter much less, real effects are missed.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from marglik.arrays import Floats
from marglik.models._regression.links import Link, Poisson
from marglik.models._regression.response import Response
from marglik.verdict import Caveat

# A misfit must be both large enough to matter and too large for chance.
TOO_MUCH, TOO_LITTLE, CHANCE = 1.2, 0.5, 1e-3
_REMEDIES = {
    "counts": "Use --family negative-binomial, or compare the two with --family "
    "poisson,negative-binomial.",
    "trials": "Add a group term for what the trials share, or (1 | row), where the column 'row' "
    "names each row.",
    "noise": "Add a term that is missing; or let the data set the noise; or, with --errors, add "
    "(1 | row), where the column 'row' names each row.",
}
_ALLOWED_BY = {"counts": "the poisson family", "trials": "a binomial", "noise": "the stated noise"}


@dataclass(frozen=True)
class Scatter:
    """Pearson's statistic as a ratio to its mean, and the degrees of freedom of that ratio."""

    ratio: float
    df: float
    kind: str
    may_be_low: bool = True  # because the fit behind it was looser than the model's own

    @classmethod
    def of_known_noise(cls, chi_squared: float, free: float) -> "Scatter | None":
        return cls(chi_squared / free, free, "noise") if free > 0 else None

    @classmethod
    def of_counts(
        cls, response: Response, link: Link, eta: Floats, n_fitted: float, may_be_low: bool = False
    ) -> "Scatter":
        """At the best fit `eta`. Single trials can show nothing, and get no degrees of freedom."""
        mean = variance = link.mean(eta)
        kind, weights, kurtosis = "counts", response.weights, np.ones(len(eta))
        if not isinstance(link, Poisson):
            trials = np.ones(len(eta)) if response.trials is None else response.trials
            kind, weights, kurtosis = "trials", weights * (trials > 1), 1 - 6 * mean * (1 - mean)
            mean, variance = trials * mean, trials * mean * (1 - mean)
        # Rows that expect almost nothing give Pearson's statistic a long tail, so they count less.
        damping = 1 / (1 + variance)
        expected = weights @ (damping * variance) * (1 - n_fitted / response.n_rows)
        if not expected > 0:
            return cls(1.0, 0.0, kind)
        statistic = weights @ (damping * np.square(response.values - mean))
        spread = weights @ (damping**2 * variance * (2 * variance + kurtosis))
        df = 2 * expected * (weights @ (damping * variance)) / spread  # Satterthwaite (1946)
        return cls(float(statistic / expected), float(df), kind, may_be_low)

    def caveat(self, formula: str) -> Caveat | None:
        if not self.df > 0:
            return None
        cause = (
            f"About {formula!r}, the rows have {self.ratio:.3g} times the variance that "
            f"{_ALLOWED_BY[self.kind]} allows"
        )
        if self.ratio > TOO_MUCH and special.chdtrc(self.df, self.ratio * self.df) < CHANCE:
            cause += " (overdispersion), which makes Bayes factors too strong."
            return Caveat("overdispersed", cause, _REMEDIES[self.kind])
        is_low = self.ratio < TOO_LITTLE and special.chdtr(self.df, self.ratio * self.df) < CHANCE
        if is_low and not self.may_be_low:
            cause += " (underdispersion), which hides real effects."
            return Caveat("underdispersed", cause, "Use --family ordinal, or gaussian.")
        return None
