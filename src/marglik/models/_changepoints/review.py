"""Checks that steps and independent noise describe the data, so that the count means something."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, special

from marglik.arrays import Bools, Floats, Ints
from marglik.models import series
from marglik.models._changepoints.kinds import CONCENTRATION, Kind
from marglik.verdict import Caveat

# The largest error of log Z that is trusted. Beyond it a few trials carry the correction.
LARGEST_ERROR = 0.05
# Standard errors by which slopes within segments must follow the steps: together, or one alone.
ALIGNED_SLOPES, LONE_SLOPE = 3.0, 5.0
# In chi-squared: what choosing a sine's period costs beyond BIC's log n; by how much a rival must
# beat the steps; and how much a step must explain to be one in level, not in scatter.
PERIOD_PENALTY, RIVAL_ADVANTAGE, LEAST_STEP = 5.0, 5.0, 6.0
# A trend is the commonest rival, and needs less. At 0, a faint true step would often be doubted.
TREND_ADVANTAGE = 4.0
# Where a trend may begin or end, as time runs from -1 to 1.
BENDS = (-0.5, -0.25, 0.0, 0.25, 0.5)
# Against a sine, only this many steps pay for their levels. More may repeat, as the sine does.
FREE_LEVELS = 2
OVERSAMPLING = 8  # of the periodogram
# A shorter segment cannot tell its own variance.
FEWEST_FOR_VARIANCE = 15
# More outliers than this are the noise itself, when its size is supposed to be known.
MOST_OUTLIERS = 0.1
EVENTS_PER_BIN = 4
# Pearson's statistic is erratic in bins that expect fewer events than this.
LEAST_EXPECTED = 0.2
# Short gaps lower the mean log gap. It counts at this many standard errors, and at this size.
MORAN_ERRORS, LEAST_MORAN = 3.0, 0.1
# Runs of these many gaps are a burst if chance would make one as tight this seldom.
BURST_GAPS, BURST_FALSE_ALARM = (3, 4, 6, 8, 12, 16, 24, 32), 1e-3


@dataclass(frozen=True)
class Staircase:
    """Values in order. `firsts` holds each segment's first row, and then the number of rows."""

    times: Floats
    values: Floats
    firsts: Ints

    def only(self, rows: Bools) -> "Staircase":
        firsts = np.unique(np.append(0, rows.cumsum())[self.firsts])
        return Staircase(self.times[rows], self.values[rows], firsts)

    def means(self, terms: Floats) -> Floats:
        return np.add.reduceat(terms, self.firsts[:-1]) / np.diff(self.firsts)

    def by_row(self, of_segments: Floats) -> Floats:
        return np.repeat(of_segments, np.diff(self.firsts))

    def centred(self, terms: Floats) -> Floats:
        terms = terms - self.by_row(terms[self.firsts[:-1]])  # Exactly 0 where all are equal.
        return terms - self.by_row(self.means(terms))

    def standardised(self, terms: Floats) -> Floats:
        terms = self.centred(terms)
        sd = np.sqrt(self.means(terms**2))
        return terms / self.by_row(np.where(sd > 0, sd, 1))


def count_at_limit(most: int) -> Caveat:
    return Caveat(
        "count_at_limit",
        f"The data call for more than {most:,} changes, the most that the prior allows.",
        "Allow more (max_count, count), or fit the data in parts.",
    )


def unresolved(error: float) -> list[Caveat]:
    caveat = Caveat(
        "sum_unresolved",
        "The changes are too many and too vague for the sum over their places to be accurate.",
        "Fit the data in parts, or average over longer intervals.",
    )
    return [] if error <= LARGEST_ERROR else [caveat]


def of_series(steps: Staircase, outliers: Bools, kind: Kind, sd: Floats | None) -> list[Caveat]:
    caveats = []
    if kind == "counts" or sd is not None:
        rows = ~outliers | (outliers.mean() > MOST_OUTLIERS)
        remedy = "Treat the values as levels with unknown noise."
        caveats = _excess_scatter(steps.only(rows), None if sd is None else sd[rows], remedy)
    steps = steps.only(~outliers)
    # Wiggles far below a stated noise cannot raise the count.
    least = 0 if sd is None else series.NEGLIGIBLE_RESIDUAL * sd.min()
    if steps.centred(steps.values).std() < least:
        return caveats
    return _drift(steps, "Remove any trend or season, or average over longer intervals.") + caveats


def of_categories(categories: Ints, log_evidence: float) -> list[Caveat]:
    """A caveat if a Markov chain with the same Dirichlet prior beats the steps' `log_evidence`.

    Steps can make every run of one answer a segment, which leaves no residuals to check.
    """
    size = categories.max() + 1
    share = CONCENTRATION / size
    moves = np.bincount(size * categories[:-1] + categories[1:], minlength=size**2)
    visits = np.bincount(categories[:-1])
    chain = (special.gammaln(share + moves) - special.gammaln(share)).sum() - np.log(size)
    chain -= (special.gammaln(CONCENTRATION + visits) - special.gammaln(CONCENTRATION)).sum()
    caveat = Caveat(
        "correlated_noise",
        "Each value depends on the one before, as wet days do, but the model takes them to be "
        "independent. It explains their runs with extra changes, so the count is unreliable.",
        "Keep every few values only, or average over longer intervals.",
    )
    return [caveat] if 2 * (chain - log_evidence) > RIVAL_ADVANTAGE else []


def of_events(knots: Floats, events: Floats, cuts: Floats) -> list[Caveat]:
    """`knots` holds the window's ends and the events, with their ties spread."""
    steps, gaps = _binned(knots, events, cuts), _rescaled_gaps(knots, cuts)
    caveats = (
        _drift(steps, "Fit a rate that varies smoothly, or a shorter window.") if steps else []
    )
    if _are_bunched(gaps) or (steps and _excess_scatter(steps, None, "")):
        cause = (
            "The events come in clusters, as aftershocks do, but the model takes them to be "
            "independent. It makes changes of some clusters and misses others, so the count of "
            "changes is unreliable."
        )
        remedy = (
            "Keep one event from each cluster, or fit counts in equal intervals. If the clusters "
            "are what you seek, give a prior on the rate that reaches theirs."
        )
        caveats.append(Caveat("clustered_events", cause, remedy))
    return caveats


def _rescaled_gaps(knots: Floats, cuts: Floats) -> Floats:
    """Gaps within segments, over their segment's mean gap: exponential if the model holds."""
    segment = cuts.searchsorted(knots[1:-1])
    within = np.diff(segment) == 0
    gaps, segment = np.diff(knots[1:-1])[within], segment[1:][within]
    return gaps * np.bincount(segment)[segment] / np.bincount(segment, gaps)[segment]


def _are_bunched(gaps: Floats) -> bool:
    """By Moran's (1951) test of the gaps, or by the tightest run of them (a scan statistic)."""
    if len(gaps) <= BURST_GAPS[0]:
        return False
    # The floor keeps one pair of events that all but coincide from deciding the matter.
    shortfall = -np.euler_gamma - np.log(np.maximum(gaps, 0.1 / len(gaps))).mean()
    chance = MORAN_ERRORS * np.sqrt((np.pi**2 / 6 - 1) / len(gaps))
    elapsed = np.append(0, gaps.cumsum())
    rarest = min(
        special.gammainc(run, (elapsed[run:] - elapsed[:-run]).min(initial=np.inf))
        for run in BURST_GAPS
    )
    is_burst = rarest * len(gaps) * len(BURST_GAPS) < BURST_FALSE_ALARM
    return bool(is_burst or shortfall > max(chance, LEAST_MORAN))


def _binned(knots: Floats, events: Floats, cuts: Floats) -> Staircase | None:
    """Counts in those equal bins that hold no cut."""
    width = np.ptp(knots) / len(events) * EVENTS_PER_BIN
    if (gaps := np.diff(events)).min() == 0:  # A bin must hold whole ticks of the clock.
        tick = gaps[gaps > 0].min()
        width = np.ceil(width / tick) * tick
        start = events[0] - tick / 2
    else:
        start = knots[0]
    edges = np.arange(start, knots[-1], width)
    if len(edges) < 3:
        return None
    counts = np.diff(knots[1:-1].searchsorted(edges)).astype(float)
    segment = cuts.searchsorted(edges)
    steps = Staircase(edges[1:], counts, np.append(np.unique(segment[:-1], True)[1], len(counts)))
    return steps.only(whole) if (whole := np.diff(segment) == 0).any() else None


def _excess_scatter(steps: Staircase, sd: Floats | None, remedy: str) -> list[Caveat]:
    weights = np.ones(len(steps.values)) if sd is None else sd**-2.0
    mock = steps.by_row(steps.means(weights * steps.values) / steps.means(weights))
    rows = mock >= LEAST_EXPECTED if sd is None else np.ones(len(mock), dtype=bool)
    if not rows.any():
        return []
    return series.excess_scatter(steps.values[rows], mock[rows], sd, "changes", remedy)


def _drift(steps: Staircase, remedy: str) -> list[Caveat]:
    residuals = steps.standardised(steps.values)
    caveats = series.correlated_noise(residuals, 0.0, "changes", remedy)
    if len(steps.firsts) > 2 and (_slopes_follow(steps, residuals) or _drift_fits_better(steps)):
        cause = (
            "The level moves between the changes as well as at them. The model fits a gradual "
            "change as a staircase, so the number of its steps and their times mean little."
        )
        caveats.append(Caveat("gradual_change", cause, remedy))
    return caveats


def _slopes_follow(steps: Staircase, residuals: Floats) -> bool:
    """Whether segments lean the way of the steps around them, as a staircase on a slope does."""
    sizes = np.diff(steps.firsts)
    scores = steps.means(residuals * steps.standardised(steps.times)) * np.sqrt(sizes)
    levels = np.pad(steps.means(steps.values), 1, mode="edge")
    aligned = scores @ np.sign(levels[2:] - levels[:-2]) / np.sqrt(len(sizes))
    return bool(aligned > ALIGNED_SLOPES or np.abs(scores).max() > LONE_SLOPE)


def _drift_fits_better(steps: Staircase) -> bool:
    """Whether a trend, a cubic, a sine, or a level that wanders as AR(1), beats the steps by BIC.

    Steps are placed to flatten their segments, so they hide a gentle drift from the residuals.
    """
    sizes, squares = np.diff(steps.firsts), steps.centred(steps.values) ** 2
    if not squares.any():
        return False
    variances = steps.means(squares)
    own = (sizes >= FEWEST_FOR_VARIANCE) & (variances > 0)
    variances = np.where(own, variances, squares.mean())
    errors = variances / sizes
    jumps = np.diff(steps.means(steps.values)) ** 2 / (errors[1:] + errors[:-1])
    n, count = len(squares), int(np.count_nonzero(jumps > LEAST_STEP))
    roots = steps.by_row(variances**-0.5)
    y = steps.values - np.median(steps.values)
    x = np.interp(steps.times, steps.times[[0, -1]], [-1, 1])

    def score(columns: list[Floats]) -> float:
        design = np.column_stack([roots, *(each * roots for each in columns)])
        misfit = np.sum((y * roots - design @ np.linalg.lstsq(design, y * roots)[0]) ** 2)
        return n * np.log(max(misfit, 1e-300)) + len(columns) * np.log(n)

    misfit = squares @ roots**2
    to_beat = n * np.log(misfit) + count * np.log(n)
    to_beat -= 2 * _log_occam_of_places(steps, roots**2 * n / misfit, jumps > LEAST_STEP)
    bent = [score([side(x, at)]) for at in BENDS for side in (np.minimum, np.maximum)]
    trend = min(score([x]), -2 * special.logsumexp(np.divide(bent, -2), b=1 / len(bent)))
    seasonal = score(_strongest_wave(y)) + PERIOD_PENALTY
    seasonal += (1 + max(count - FREE_LEVELS, 0)) * np.log(n)
    curve = min(seasonal, score([x, x * x]), score([x, x * x, x * x * x]))
    wandering = score([np.append(y[0], y[:-1])])  # It needs no advantage: on true steps it is poor.
    best = min(trend + TREND_ADVANTAGE, curve + RIVAL_ADVANTAGE, wandering)
    return bool(count > 0 and best < min(to_beat, score([])))


def _log_occam_of_places(steps: Staircase, weights: Floats, counted: Bools) -> float:
    """The likelihood of the `counted` cuts over their prior places, relative to where they are.

    Each is moved between its neighbours, under Green's (1995) prior. The best place of a step on a
    slope owes much to the noise, and this takes that gain back.
    """
    n, cuts = len(weights), steps.firsts[1:-1][counted]
    lengths = np.diff(cuts, prepend=0, append=n)
    total = special.gammaln(2 * len(cuts) + 2) + np.log(lengths / n).sum()
    for at in np.flatnonzero(counted):
        start, cut, stop = steps.firsts[at : at + 3]
        own, values = weights[start:stop], steps.values[start:stop]
        sums = (own * (values - np.average(values, weights=own))).cumsum()[:-1]
        explained = sums**2 * (1 / own.cumsum()[:-1] + 1 / own[::-1].cumsum()[-2::-1])
        total += special.logsumexp((explained - explained[cut - start - 1]) / 2) - np.log(n)
    return float(total)


def _strongest_wave(values: Floats) -> list[Floats]:
    size = fft.next_fast_len(OVERSAMPLING * len(values), real=True)
    frequency = np.abs(fft.rfft((values - values.mean()).astype(np.float32), size)).argmax() / size
    phases = 2 * np.pi * frequency * np.arange(len(values))
    return [np.sin(phases), np.cos(phases)]
