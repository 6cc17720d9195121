"""The channels of a spectrum: checked, sorted, cut to a range and binned."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.models import series

FEWEST_CHANNELS = 10
MOST_CHANNELS = 1_000_000


@dataclass(frozen=True, eq=False)
class Spectrum:
    """In order of x. `sd` is None for counts, and for a noise that is to be inferred."""

    x: Floats
    y: Floats
    sd: Floats | None
    poisson: bool
    notes: tuple[str, ...] = ()

    def binned(self, size: int) -> "Spectrum":
        """Means of neighbouring channels; but counts are summed, so that they stay Poisson."""
        n_bins, left = divmod(len(self.x), size)

        def sums(values: Floats) -> Floats:
            return values[: n_bins * size].reshape(n_bins, size).sum(axis=1)

        dropped = f"Dropped the last {left} of {len(self.x):,} channels, which fill no bin."
        return Spectrum(
            sums(self.x) / size,
            sums(self.y) / (1 if self.poisson else size),
            None if self.sd is None else np.sqrt(sums(self.sd**2)) / size,
            self.poisson,
            self.notes + (dropped,) * bool(left),
        )


def prepare(x: Any, y: Any, noise: Any, x_range: Any, bin_size: int, dips: bool) -> Spectrum:
    """From the arguments of `peaks`."""
    x = series.vector(x, "x")
    y = series.vector(y, "y", len(x))
    poisson = isinstance(noise, str)
    if poisson and noise != "poisson":
        raise InputError(f'The noise must be None, numbers or "poisson"; got {noise!r}.')
    if poisson and dips:
        raise InputError("Dips need Gaussian noise. For counts, give their errors by --errors.")
    if not (isinstance(bin_size, Integral) and bin_size >= 1):
        raise InputError(f"The bin size must be a whole number from 1 up; got {bin_size!r}.")
    low, high = (
        (-np.inf, np.inf) if x_range is None else np.sort(series.vector(x_range, "The range", 2))
    )
    order = np.argsort(x, kind="stable")
    order = order[(low <= x[order]) & (x[order] <= high)]
    if len(x) and not len(order):
        raise InputError(f"No x lies in that range: they run from {x.min():g} to {x.max():g}.")
    if np.shape(noise) == x.shape:  # An error outside the range need not be valid.
        noise = np.asarray(noise)[order]
    sd = None if noise is None or poisson else series.noise_levels(noise, len(order))
    negated = "The values were negated, so a height is a depth, and predictions are of minus y."
    spectrum = Spectrum(x[order], -y[order] if dips else y[order], sd, poisson, (negated,) * dips)
    if poisson:
        series.require_counts(spectrum.y)
    if bin_size > 1:
        spectrum = spectrum.binned(bin_size)

    if (size := len(spectrum.x)) > MOST_CHANNELS:
        raise InputError(f"{size:,} channels are too many: bin them to {MOST_CHANNELS:,}.")
    if (distinct := len(np.unique(spectrum.x))) < FEWEST_CHANNELS:
        raise InputError(f"At least {FEWEST_CHANNELS} different x are needed; got {distinct}.")
    if np.ptp(spectrum.y) == 0:
        raise InputError(f"Every y is {spectrum.y[0]:g}, so there are no peaks.")
    return spectrum
