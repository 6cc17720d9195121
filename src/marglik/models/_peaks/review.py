"""Signs that a spectrum breaks the model's assumptions, which it would mend with extra peaks."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import stats

from marglik.arrays import Floats
from marglik.models import series
from marglik.verdict import Caveat

if TYPE_CHECKING:
    from marglik.results.result import Result

# Differences of a high order are blind to peaks, and white noise gives the same at any stride.
SMOOTH_ORDER, SMOOTH_RATIO, SMOOTH_FEWEST_CHANNELS = 6, 2.0, 200
# A channel is high if the fit there has risen this share of the way from its median to its top.
HIGH_SHARE = 0.1
# Noise is uneven if its variance differs by this factor, and by more than chance this often would.
UNEVEN_RATIO, UNEVEN_CHANCE = 2.0, 0.001
# Dips reach this many times as far below the trend as anything above it, and as the noise.
DIP_RATIO, DIP_NOISES = 2.5, 6.0

SMOOTHED = Caveat(
    "correlated_noise",
    "The noise is correlated between neighbouring channels, but the model takes it to be "
    "independent. It would explain the wiggles with extra peaks, so any count is unreliable, and "
    "the default budget was cut.",
    "If the spectrum was smoothed or resampled, use the raw one, or average neighbouring channels "
    "(--bin).",
)
LIKE_COUNTS = Caveat(
    "uneven_noise",
    "The values look like counts, whose noise grows with the signal, but the model gives every "
    "channel the same noise. It would split a peak to fit the noise on it.",
    'Use --noise poisson (noise="poisson"), or state the noise if these are not counts.',
)
DIPS = Caveat(
    "dips",
    "The strongest features point down, but the model's peaks point up. It would build the level "
    "around a dip out of peaks, so their count means nothing.",
    "For absorption lines, use --dips (or pass -y). Remove any dead channels.",
)


def is_smoothed(y: Floats) -> bool:
    """Whether the data alone show that neighbouring channels share their noise."""
    if len(y) < SMOOTH_FEWEST_CHANNELS:
        return False
    near, far = (np.median(np.abs(np.diff(y[::stride], SMOOTH_ORDER))) for stride in (1, 2))
    return bool(0 < SMOOTH_RATIO * near < far)


@dataclass(frozen=True, eq=False)
class SpectrumReview:
    """`sd` is None for counts, and for a noise that is inferred, down to `least_noise`."""

    x: Floats
    y: Floats
    sd: Floats | None
    poisson: bool
    baseline: int | None
    least_noise: float

    def __call__(self, result: "Result") -> list[Caveat]:
        dips = [DIPS] if self._has_dips() else []
        if not series.reached_posterior(result):
            return dips + ([SMOOTHED] if is_smoothed(self.y) else [])
        mock, stated = np.asarray(result.mock), self.poisson or self.sd is not None
        scale = np.sqrt(mock) if self.poisson else self.least_noise if self.sd is None else self.sd
        residuals = (self.y - mock) / scale
        remedy = f"{SMOOTHED.remedy} If it was not, try another shape or a higher baseline degree."
        caveats = series.correlated_noise(residuals, 1.0, "peaks", remedy)
        if stated:
            remedy = "Check the errors, or let the noise be inferred."
            caveats += series.excess_scatter(self.y, mock, self.sd, "peaks", remedy)
        if not (self.poisson or caveats or dips):
            caveats += self._uneven_noise(mock, residuals)
        return dips + caveats

    def _has_dips(self) -> bool:
        trend = np.polynomial.Legendre.fit(self.x, self.y, min(self.baseline or 0, 1))
        rest = self.y - trend(self.x)
        below, above = np.median(rest) - rest.min(), rest.max() - np.median(rest)
        noise = series.typical_noise(self.y, order=2)
        noise = noise if self.sd is None else max(noise, self.sd[rest.argmin()])
        # A curved baseline is lowest at an end, where a dip could not be told from it.
        inside = rest[[0, -1]].min() > np.median(rest) - below / 2
        return bool(inside and below > max(DIP_RATIO * above, DIP_NOISES * noise))

    def _uneven_noise(self, mock: Floats, residuals: Floats) -> list[Caveat]:
        middle = np.median(mock)
        high = mock > middle + HIGH_SHARE * (mock.max() - middle)
        if not high.any():
            return []
        if self.sd is None and not len(series.not_counts(self.y)):
            # Split peaks can absorb all the extra noise, so that the residuals do not show it.
            variance, level = np.square(self.y - mock)[~high].mean(), self.y[~high].mean()
            like_counts = level / UNEVEN_RATIO <= variance <= UNEVEN_RATIO * level or not level
            if like_counts and mock.max() > UNEVEN_RATIO * variance:
                return [LIKE_COUNTS]
        squares = np.square(residuals)
        ratio = squares[high].mean() / max(squares[~high].mean(), 1.0)
        if ratio < max(UNEVEN_RATIO, stats.f.isf(UNEVEN_CHANCE, high.sum(), (~high).sum())):
            return []
        cause = (
            f"Where the spectrum is high, the residuals are {np.sqrt(ratio):.2g} times as large as "
            "the noise elsewhere implies. The model explains some of that with extra peaks, so "
            "their count is unreliable."
        )
        remedy = "Give each value's error, use --noise poisson for counts, or try another shape."
        return [Caveat("uneven_noise", cause, remedy)]
