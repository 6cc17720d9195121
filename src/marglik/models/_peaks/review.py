"""Signs that a spectrum breaks the model's assumptions, which it would mend with extra peaks."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import stats

from marglik.arrays import Floats
from marglik.models import series
from marglik.models._peaks.line_checks import check_lines
from marglik.models._peaks.predictor import SpectrumPredictor
from marglik.models._peaks.spectrum import Spectrum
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
# The count is cut short if this much of its posterior is at the limit.
CROWDED = 0.05
# The top of a peak is clipped if this many neighbours equal it, and if the run is this unlikely
# at the rate at which other neighbours tie, as whole numbers do.
CLIPPED_CHANNELS, TIED_CHANCE = 3, 0.001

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
SATURATED = Caveat(
    "saturated",
    "Several neighbouring channels hold exactly the highest value, as when a detector saturates. "
    "The model would build that flat top out of several peaks.",
    "Remove those rows from the table: the line is then measured from its sides.",
)


def is_smoothed(y: Floats) -> bool:
    """Whether the data alone show that neighbouring channels share their noise."""
    if len(y) < SMOOTH_FEWEST_CHANNELS:
        return False
    near, far = (np.median(np.abs(np.diff(y[::stride], SMOOTH_ORDER))) for stride in (1, 2))
    return bool(0 < SMOOTH_RATIO * near < far)


def is_saturated(y: Floats) -> bool:
    below = np.flatnonzero(y < y.max())
    run = np.diff(below, prepend=-1, append=len(y)).max() - 1
    ties = (np.diff(y[below]) == 0).sum() / len(below) if len(below) else 1
    return bool(run >= CLIPPED_CHANNELS and ties ** (run - 1) < TIED_CHANCE)


@dataclass(frozen=True, eq=False)
class SpectrumReview:
    """A noise that is inferred goes down to `least_noise`.

    `most_peaks` is the highest count allowed; `is_cut` says that its prior would have gone on.
    """

    spectrum: Spectrum
    predictor: SpectrumPredictor
    baseline: int | None
    least_noise: float
    widths: tuple[float, float]
    most_peaks: int
    is_cut: bool

    def __call__(self, result: "Result") -> list[Caveat]:
        """Faults in the data come first, as they would cause the others."""
        y = self.spectrum.y
        faults = self.check_data()
        if not series.reached_posterior(result):
            return faults + [SMOOTHED] * is_smoothed(y)
        mock = np.asarray(result.mock)
        misfit = self.check_fit(mock, has_cause=bool(faults))
        if faults or (misfit and is_smoothed(y)):
            return faults + misfit
        counts = result.count_probabilities("peaks")
        if limit := self._count_at_limit(counts, bool(misfit)):
            # Peaks left out pass for noise; but noise that shows between neighbours is no peak.
            scatter = [each for each in misfit if each.code == "excess_scatter"]
            return scatter + limit if scatter and self._is_noisier_than_stated(mock) else limit
        lines = self.predictor.components(result.posterior, "peaks", rough=True)
        return check_lines(lines, self.spectrum.x, self.predictor.shape, self.widths) + misfit

    def check_data(self) -> list[Caveat]:
        return [DIPS] * self._has_dips() + [SATURATED] * is_saturated(self.spectrum.y)

    def check_fit(self, mock: Floats, has_cause: bool = False) -> list[Caveat]:
        """Whether the residuals about `mock` contradict the noise that was assumed."""
        y, sd, poisson = self.spectrum.y, self.spectrum.sd, self.spectrum.poisson
        residuals = (y - mock) / (
            np.sqrt(mock) if poisson else self.least_noise if sd is None else sd
        )
        remedy = f"{SMOOTHED.remedy} If it was not, try another shape or a higher baseline degree."
        caveats = series.correlated_noise(residuals, 1.0, "peaks", remedy)
        if poisson or sd is not None:
            remedy = "Check the errors, or let the noise be inferred."
            if poisson:
                remedy = (
                    "The counts are overdispersed, as when a gain has scaled them. Use the raw "
                    "counts, give their errors, or let the noise be inferred."
                )
            caveats += series.excess_scatter(y, mock, sd, "peaks", remedy)
        if not (poisson or caveats or has_cause):
            caveats += self._uneven_noise(mock, residuals)
        return caveats

    def _count_at_limit(self, counts: dict[int, float], fits_badly: bool) -> list[Caveat]:
        """A limit that the user's own prior sets is a fault only if the fit is bad."""
        mass = counts.get(self.most_peaks, 0.0)
        if mass < CROWDED or not (self.is_cut or fits_badly):
            return []
        cause = (
            f"{mass:.0%} of the posterior has {self.most_peaks} peaks, the most allowed, so the "
            "spectrum may hold more."
        )
        return [Caveat("too_many_peaks", cause, "Raise --max-count or --count, or narrow --range.")]

    def _is_noisier_than_stated(self, mock: Floats) -> bool:
        sd = np.sqrt(mock) if self.spectrum.sd is None else self.spectrum.sd
        return series.typical_noise((self.spectrum.y - mock) / sd, SMOOTH_ORDER) ** 2 > UNEVEN_RATIO

    def _has_dips(self) -> bool:
        x, y, sd = self.spectrum.x, self.spectrum.y, self.spectrum.sd
        rest = y - np.polynomial.Legendre.fit(x, y, min(self.baseline or 0, 1))(x)
        below, above = np.median(rest) - rest.min(), rest.max() - np.median(rest)
        noise = series.typical_noise(y, order=2)
        noise = noise if sd is None else max(noise, sd[rest.argmin()])
        # A curved baseline is lowest at an end, where a dip could not be told from it.
        inside = rest[[0, -1]].min() > np.median(rest) - below / 2
        return bool(inside and below > max(DIP_RATIO * above, DIP_NOISES * noise))

    def _uneven_noise(self, mock: Floats, residuals: Floats) -> list[Caveat]:
        y, middle = self.spectrum.y, np.median(mock)
        high = mock > middle + HIGH_SHARE * (mock.max() - middle)
        if not high.any():
            return []
        if self.spectrum.sd is None and not len(series.not_counts(y)):
            # Split peaks can absorb all the extra noise, so that the residuals do not show it.
            variance, level = np.square(y - mock)[~high].mean(), y[~high].mean()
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
