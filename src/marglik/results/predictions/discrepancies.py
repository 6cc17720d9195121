"""A posterior predictive check by realised discrepancies (Gelman, Meng & Stern 1996).

At each posterior draw, a statistic of the data's residuals is set beside the same statistic of
data simulated there.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from marglik.arrays import Floats

# Shared among the statistics. Such checks are conservative, so fewer true models than this fail.
FALSE_ALARMS = 0.02
# No model is exact, so with enough data every check is significant. A fault must also be this big:
LEAST_EXCESS_VARIANCE = 0.25
LEAST_TREND = 0.05  # the share of the residuals' variance
LEAST_CORRELATION = 0.2
LEAST_UNEVENNESS = 0.3  # the correlation of the residuals' size with the rank of an input
LEAST_SHAPE_GAP = 0.3  # the rms gap between quantiles, in sds; rounding to one sd gives 0.29
# A trend is sought among the first few cosines along an input, and among more of them.
TREND_TERMS = (3, 8)
MOST_COLUMNS = 8


class Discrepancy(NamedTuple):
    """A statistic at each draw, for the data and for their replicates; larger is worse."""

    observed: Floats
    replicated: Floats
    least_excess: float
    words: str

    @property
    def p_value(self) -> float:
        excess = self.observed - self.replicated
        if beaten := int((excess <= 0).sum()):
            return beaten / len(excess)
        with np.errstate(divide="ignore"):  # Past the last replicate, only a tail can tell.
            return min(1 / len(excess), float(ndtr(-excess.mean() / excess.std())))

    @property
    def is_large(self) -> bool:
        return bool(np.median(self.observed - self.replicated) > self.least_excess)


def judged(discrepancies: list[Discrepancy]) -> tuple[float, tuple[str, ...]]:
    """The smallest p-value, with Bonferroni's correction, and the faults in words, worst first."""
    ranked = sorted(discrepancies, key=lambda each: each.p_value)
    faults = [
        each.words for each in ranked if each.is_large and each.p_value * len(ranked) < FALSE_ALARMS
    ]
    return min(1.0, ranked[0].p_value * len(ranked)), tuple(dict.fromkeys(faults))


def of_residuals(
    observed: Floats, replicated: Floats, inputs: Mapping[str, Floats]
) -> Iterator[Discrepancy]:
    """Residuals are (draws, data). `inputs` are the quantities along which to look for patterns."""
    # The data count as one more replicate, so that a rare count is no more extreme in them.
    power = np.square(replicated).sum(axis=0) + np.square(observed).mean(axis=0)
    scale = np.sqrt(np.where(power > 0, power, 1) / (len(replicated) + 1))
    both = np.stack([observed, replicated]) / scale
    variance = np.square(both).mean(axis=2)
    ratio = np.sqrt(np.median(variance[0]) / np.median(variance[1]) if variance[1].any() else 1)
    words = f"the residuals are {ratio:.2g} times as large as the noise allows"
    yield Discrepancy(variance[0], variance[1], LEAST_EXCESS_VARIANCE, words)
    both = both / np.sqrt(np.where(variance > 0, variance, 1))[..., None]
    yield _shape(both, "the residuals have outliers, or another shape than the noise should have")
    n, shuffled = both.shape[2], np.random.default_rng(0).permutation(both.shape[2])
    for name, values in list(inputs.items())[:MOST_COLUMNS]:
        if np.ptp(values) == 0:
            continue
        # Ties go in a random order, since a table is often sorted by its response.
        along = both[..., shuffled[np.argsort(values[shuffled], kind="stable")]]
        pattern = f"the residuals follow a pattern along {name}"
        tests: list[tuple[Callable[[Floats], Floats], float, str]] = [
            *((partial(_trend, k), LEAST_TREND, pattern) for k in TREND_TERMS if 2 * k <= n),
            (_correlation, LEAST_CORRELATION, pattern),
            (_unevenness, LEAST_UNEVENNESS, f"the scatter changes with {name}"),
        ]
        for statistic, least, words in tests:
            found = statistic(along)
            yield Discrepancy(found[0], found[1], least, words)


def of_samples(data: Floats, replicates: Floats) -> Iterator[Discrepancy]:
    """For rows that are alike beforehand, as in a mixture: data are (rows, columns)."""
    for at in range(min(data.shape[1], MOST_COLUMNS)):
        both = np.stack(np.broadcast_arrays(data[:, at], replicates[:, :, at]))
        which = f"column {at + 1} has" if data.shape[1] > 1 else "the data have"
        yield _shape(both / (both[0, 0].std() or 1), f"{which} another distribution than simulated")


def _shape(both: Floats, words: str) -> Discrepancy:
    """The distance of the sorted values from those that are expected."""
    ordered = np.sort(both, axis=2)
    gaps = np.square(ordered - ordered[1].mean(axis=0)).mean(axis=2)
    return Discrepancy(gaps[0], gaps[1], LEAST_SHAPE_GAP**2, words)


def _trend(n_terms: int, along: Floats) -> Floats:
    n = along.shape[2]
    cosines = np.cos(np.outer(np.arange(n) + 0.5, np.arange(n_terms)) * np.pi / n)
    return np.square(along @ (cosines / np.linalg.norm(cosines, axis=0))).sum(axis=2) / n


def _correlation(along: Floats) -> Floats:
    return np.einsum("...i,...i->...", along[..., 1:], along[..., :-1]) / along.shape[2]


def _unevenness(along: Floats) -> Floats:
    sizes, ranks = np.abs(along), np.linspace(-1, 1, along.shape[2])
    spread = np.sqrt(np.maximum(1 - np.square(sizes.mean(axis=2)), 1e-12))
    return np.abs(sizes @ ranks) / (len(ranks) * ranks.std() * spread)
