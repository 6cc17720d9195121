"""A prior for one number, known only by its log density."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from marglik.arrays import Floats
from marglik.interop.priors.composite import ScalarComposite
from marglik.priors.prior import require
from marglik.priors.special.tails import latent_of_tails

# A cell is halved until the log density is this close to a straight line across it.
TOLERANCE = 1e-5
# The table ends this far below its top, which for a normal is 55 standard deviations out.
DEPTH = 1500.0
MOST_HALVINGS, MOST_POINTS = 70, 400_000
# Only a cell at the edge of the support is steeper, and it holds no mass to speak of.
STEEPEST = 700.0
SIZES = np.logspace(-40, 40, 801)
# A known prior's quantiles at these latents make good seeds.
SEED_LATENTS = np.linspace(-8, 8, 65)


class Tabulated(ScalarComposite):
    """The density is exponential within each cell of a grid that is refined until that is so.

    The search for its mass covers 80 decades from 0 and from each bound, and any `seeds`.
    `log_mass` is the log of the integral of the given density, by which it has been divided.
    """

    def __init__(
        self,
        label: str,
        log_density: Callable[[Floats], Any],
        seeds: Any = (),
        low: float = -np.inf,
        high: float = np.inf,
    ) -> None:
        super().__init__(())
        self.label = label
        x = np.concatenate(
            [np.ravel(seeds), [0, low, high], SIZES, -SIZES, low + SIZES, high - SIZES]
        )
        x = np.unique(x[np.isfinite(x) & (x >= low) & (x <= high)])
        self.x, log_pdf = _refined(log_density, x)
        self._floor = log_pdf.max() - DEPTH
        self._log_pdfs = np.maximum(log_pdf, self._floor)
        self._left = _Tail(self.x, self._log_pdfs)
        self._right = _Tail(-self.x[::-1], self._log_pdfs[::-1])
        self.log_mass = self._left.log_total

    def _support(self) -> tuple[Any, Any]:
        return self.x[0], self.x[-1]

    def _quantile(self, z: Floats) -> Floats:
        log_tail = special.log_ndtr(-np.abs(z))
        return np.where(z < 0, self._left.end(log_tail), -self._right.end(log_tail))

    def _latent(self, x: Floats) -> Floats:
        return latent_of_tails(self._left.log_share(x), self._right.log_share(-x))

    def _log_pdf(self, x: Floats) -> Floats:
        log_pdf = np.interp(x, self.x, self._log_pdfs)
        return np.where(log_pdf > self._floor, log_pdf - self.log_mass, -np.inf)

    def __repr__(self) -> str:
        return self.label


class _Tail:
    """The mass to the left of a point, kept in logs so that the far tail is precise."""

    def __init__(self, x: Floats, log_pdf: Floats) -> None:
        self.x, self.widths, rises = x, np.diff(x), np.diff(log_pdf)
        log_masses = np.log(self.widths) + np.log(special.exprel(-np.abs(rises)))
        log_masses += np.maximum(log_pdf[:-1], log_pdf[1:])
        self.log_total = float(special.logsumexp(log_masses))
        self.log_masses, self.rises = log_masses - self.log_total, rises.clip(-STEEPEST, STEEPEST)
        self.log_before = np.logaddexp.accumulate(np.append(-np.inf, self.log_masses[:-1]))

    def log_share(self, x: Floats) -> Floats:
        cell = (np.searchsorted(self.x, x) - 1).clip(0, len(self.widths) - 1)
        t, rise = (x - self.x[cell]) / self.widths[cell], self.rises[cell]
        within = t * special.exprel(t * rise) / special.exprel(rise)
        return np.logaddexp(self.log_before[cell], self.log_masses[cell] + np.log(within))

    def end(self, log_share: Floats) -> Floats:
        cell = (np.searchsorted(self.log_before, log_share) - 1).clip(min=0)
        log_mass, rise = self.log_masses[cell], self.rises[cell]
        within = (np.exp(log_share - log_mass) - np.exp(self.log_before[cell] - log_mass)).clip(
            0, 1
        )
        t = np.where(rise == 0, within, np.log1p(within * np.expm1(rise)) / rise)
        return self.x[cell] + self.widths[cell] * t.clip(0, 1)


def _refined(log_density: Callable[[Floats], Any], x: Floats) -> tuple[Floats, Floats]:
    def at(points: Floats) -> Floats:
        return np.nan_to_num(log_density(points), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

    with np.errstate(all="ignore"):
        log_pdf, rough = at(x), np.arange(len(x) - 1)
        require(log_pdf.max() > -np.inf, "its density is 0 wherever it was tried")
        for _ in range(MOST_HALVINGS):
            middle = 0.5 * (x[rough] + x[rough + 1])
            apart = (x[rough] < middle) & (middle < x[rough + 1])
            if not apart.any() or len(x) > MOST_POINTS:
                break
            rough, middle = rough[apart], middle[apart]
            found = at(middle)
            floor = max(log_pdf.max(), found.max()) - DEPTH
            left, centre, right = (
                np.fmax(v, floor) for v in (log_pdf[rough], found, log_pdf[rough + 1])
            )
            bent = np.abs(centre - 0.5 * (left + right)) > TOLERANCE
            x, log_pdf = np.insert(x, rough + 1, middle), np.insert(log_pdf, rough + 1, found)
            first = (rough + np.arange(len(rough)))[bent]
            rough = np.column_stack([first, first + 1]).ravel()
    inside = np.flatnonzero(log_pdf > log_pdf.max() - DEPTH)
    require(len(inside) > 1, "its density is 0 at all but one point")
    kept = slice(inside[0], inside[-1] + 1)
    return x[kept], log_pdf[kept]
