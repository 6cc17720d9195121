"""How many times did a rate or a level change, and when?"""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy import stats
from scipy.special import gammaln

from marglik.arrays import Floats, Ints, Values
from marglik.errors import InputError, PriorError
from marglik.model import Model
from marglik.models import series
from marglik.models._changepoints.partitions import Partitions
from marglik.models._changepoints.segments import (
    VARIANCE_SHAPE,
    CountSegments,
    GammaRate,
    LevelSegments,
)
from marglik.priors import Exponential, Gamma, Normal, Uniform
from marglik.priors.atoms.entry import Atoms
from marglik.priors.atoms.values import AtomValues
from marglik.verdict import Caveat

if TYPE_CHECKING:
    from marglik.results.result import Result

Kind = Literal["events", "counts", "levels"]
KINDS = ("events", "counts", "levels")
FEWEST_POINTS = 3
# Terms in the exact sum, about half a minute's worth. A longer series is sampled.
MOST_EXACT_TERMS = 2e9
# Whole numbers are taken as counts if neighbours differ by this multiple of the Poisson variance.
POISSON_DISPERSION = (0.5, 1.6)
LARGEST_DISPERSION_TERM = 9.0  # so that the changes themselves count for little

POSITION_PRIOR = (
    "Given their count, changes are placed with probability proportional to the product of the "
    "segments' lengths (Green 1995). That factor is part of log L."
)


def changepoints(
    times: Any = None,
    values: Any = None,
    *,
    kind: Kind | None = None,
    window: tuple[float, float] | None = None,
    noise: Any = None,
    level_prior: Any = None,
    count: Any = None,
    max_count: int = 30,
    name: str = "changepoints",
) -> Model:
    """A rate or a level that is constant between an unknown number of changes.

    The changes are the atoms "changes", with the attribute "time". Each segment's level is
    integrated out. For a series, so are the changes: its evidence is exact, unless it is very long.

    Args:
        times: when each event happened, or when each value was observed (default 0, 1, 2, ...).
            NumPy or pandas dates become days since 1970.
        values: the series; leave it out for event times.
        kind: "events", "counts" (Poisson, equal exposures) or "levels" (Gaussian noise). By
            default, values are counts if they are whole and scatter as Poisson counts do.
        window: for events, when observation began and ended. By default, one mean waiting time
            before the first event and after the last.
        noise: for levels, the known sd, as one number or one a value. By default each segment
            has an unknown sd of its own.
        level_prior: a Gamma or Exponential prior on a segment's rate, or a Normal on its level.
        count: the prior on the number of changes, as for Atoms. By default each further change
            is half as likely.
        max_count: where that prior is cut.
    """
    if times is None and values is None:
        raise InputError("changepoints needs the times of events, or a series of values.")
    if values is not None:
        values = series.vector(values, "The values")
        times = np.arange(len(values)) if times is None else times
    times = _as_numbers(times, "The times")
    if values is not None and len(values) != len(times):
        raise InputError(f"There are {len(times):,} times but {len(values):,} values.")
    if (distinct := len(np.unique(times))) < FEWEST_POINTS:
        raise InputError(f"At least {FEWEST_POINTS} different times are needed; got {distinct}.")
    order = np.argsort(times, kind="stable")
    if kind is None:
        kind = default_kind(None if values is None else values[order], noise)
    _check_options(kind, values, window, noise)
    count = stats.geom(0.5, loc=-1) if count is None else count
    if values is None:
        return _event_model(times[order], window, level_prior, count, max_count, name)
    sd = None if noise is None else series.noise_levels(noise, len(values))[order]
    fit = _Series(times[order], values[order], kind, sd, level_prior)
    return fit.model(count, max_count, name)


def default_kind(values: Floats | None, noise: Any) -> Kind:
    """What values in order of time appear to be."""
    if values is None:
        return "events"
    if noise is not None or len(series.not_counts(values)):
        return "levels"
    totals, steps = values[1:] + values[:-1], np.diff(values)
    terms = np.minimum(steps[totals > 0] ** 2 / totals[totals > 0], LARGEST_DISPERSION_TERM)
    low, high = POISSON_DISPERSION
    return "counts" if len(terms) and low < terms.mean() < high else "levels"


def _as_numbers(times: Any, name: str) -> Floats:
    if getattr(getattr(times, "dtype", None), "kind", "") == "M":
        days = np.asarray(times, dtype="datetime64[us]") - np.datetime64("1970-01-01")
        times = days / np.timedelta64(1, "D")
    return series.vector(times, name)


def _check_options(kind: str, values: Floats | None, window: Any, noise: Any) -> None:
    if kind not in KINDS:
        raise InputError(f"The kind must be one of {', '.join(KINDS)}; got {kind!r}.")
    if (kind == "events") != (values is None):
        raise InputError("Events are times alone; counts and levels need values as well.")
    if window is not None and kind != "events":
        raise InputError(f"A window of observation applies to events, not to {kind}.")
    if noise is not None and kind != "levels":
        raise InputError(f"A known noise applies to levels, not to {kind}.")


def _gamma_rate(prior: Any, mean_rate: float) -> GammaRate:
    if prior is None:
        return GammaRate(1.0, 1 / mean_rate)
    if not isinstance(prior, Gamma | Exponential) or prior.problem or prior.shape:
        raise PriorError(f"The prior on a rate must be one valid Gamma or Exponential: {prior!r}.")
    if isinstance(prior, Exponential):
        return GammaRate(1.0, 1 / float(prior.arguments["mean"]))
    return GammaRate(float(prior.arguments["a"]), float(prior.arguments["rate"]))


def _edges(changes: AtomValues, start: float, stop: float) -> Floats:
    """(n, segments + 1) ends of the segments. Padding makes empty ones at the end."""
    edges = np.full((len(changes.active), changes.active.shape[1] + 2), stop)
    edges[:, 0] = start
    np.copyto(edges[:, 1:-1], changes["time"], where=changes.active)
    edges.sort(axis=1)
    return edges


def _sum_over_segments(terms: Floats, counts: Ints) -> Floats:
    return np.where(np.arange(terms.shape[1]) <= counts[:, None], terms, 0).sum(axis=1)


def _event_model(
    times: Floats, window: Any, level_prior: Any, count: Any, max_count: int, name: str
) -> Model:
    if window is None:
        wait = np.ptp(times) / (len(times) - 1)
        window = times[0] - wait, times[-1] + wait
    start, stop = series.vector(_as_numbers(np.asarray(window), "The window"), "The window", 2)
    if outside := int(((times < start) | (times > stop)).sum()):
        raise InputError(f"{outside:,} of the {len(times):,} events lie outside the window.")
    events = _untied(times)
    start, stop = min(start, events[0]), max(stop, events[-1])
    rate = _gamma_rate(level_prior, len(events) / (stop - start))
    changes = Atoms({"time": Uniform(start, stop)}, count, max_count=max_count)
    k = np.arange(changes.max_count + 1)
    log_normaliser = gammaln(2 * k + 2) - gammaln(k + 1)

    def log_likelihood(p: Values) -> Floats:
        edges, counts = _edges(p["changes"], start, stop), p["changes"].count
        before = np.searchsorted(events, edges, side="right")
        before[:, 0] = 0
        lengths = np.diff(edges)
        with np.errstate(divide="ignore"):
            terms = rate.log_evidence(np.diff(before), lengths) + np.log(lengths / (stop - start))
        return _sum_over_segments(terms, counts) + log_normaliser[counts]

    notes = [
        f"Each segment's rate has the prior Gamma({rate.shape:.4g}, rate={rate.rate:.4g}), and is "
        "integrated out.",
        POSITION_PRIOR,
    ]
    return Model(
        {"changes": changes}, log_likelihood, vectorized=True, name=name, data=times, notes=notes
    )


def _untied(times: Floats) -> Floats:
    """Equal times spread over one tick of the clock, since a tie would pass for a burst."""
    distinct, first, which, size = np.unique(times, True, True, True)
    rank = np.arange(len(times)) - first[which]
    return times + np.diff(distinct).min() * ((rank + 0.5) / size[which] - 0.5)


class _Series:
    """Counts or levels in order of time. A change falls in a gap between two different times."""

    def __init__(
        self, times: Floats, values: Floats, kind: Kind, sd: Floats | None, level_prior: Any
    ) -> None:
        self.values, self.kind, self.sd = values, kind, sd
        self.times, first = np.unique(times, return_index=True)
        self.n, bounds = len(self.times), np.append(first, len(times))
        # Indexed by the item that follows the gap; the padding, at n, adds nothing.
        self.log_gaps = np.pad(np.log(np.diff(self.times) / np.ptp(self.times)), 1)
        if np.ptp(values) == 0:
            raise InputError(f"Every value is {values[0]:g}, so nothing changed.")
        self.segments: CountSegments | LevelSegments
        build = self._counts if kind == "counts" else self._levels
        self.segments, self.note = build(bounds, level_prior)

    def _counts(self, bounds: Ints, prior: Any) -> tuple[CountSegments, str]:
        series.require_counts(self.values)
        rate = _gamma_rate(prior, float(self.values.mean()))
        note = (
            "The values are taken as Poisson counts. Each segment's mean has the prior "
            f"Gamma({rate.shape:.4g}, rate={rate.rate:.4g}), and is integrated out."
        )
        return CountSegments(self.values, bounds, rate), note

    def _levels(self, bounds: Ints, prior: Any) -> tuple[LevelSegments, str]:
        values = self.values
        if prior is None:
            prior = Normal(values.mean(), np.ptp(values) / 2)
        if not isinstance(prior, Normal) or prior.problem or prior.shape:
            raise PriorError(f"The prior on a level must be one valid Normal: {prior!r}.")
        mean, spread = (float(prior.arguments[key]) for key in ("mean", "sd"))
        note = "The values are taken as levels with Gaussian noise. Each segment's level has the "
        if (noise := self.sd) is None:
            noise = np.full(len(values), series.typical_noise(values, order=1))
            note += (
                f"prior Normal({mean:.6g}, {spread:.4g} f) and its noise is {noise[0]:.4g} f, "
                f"where f^2 is InverseGamma({VARIANCE_SHAPE:g}, scale={VARIANCE_SHAPE:g}). Both "
                "are integrated out."
            )
        else:
            note += f"prior Normal({mean:.6g}, {spread:.4g}), and is integrated out."
        return LevelSegments(values, bounds, mean, spread, noise, self.sd is not None), note

    def model(self, count: Any, max_count: int, name: str) -> Model:
        time = Uniform(self.times[0], self.times[-1])
        changes = Atoms({"time": time}, count, max_count=min(max_count, self.n - 1))
        k = np.arange(changes.max_count + 1)
        # The product of the lengths, summed over all partitions, is (n + k) choose (2k + 1).
        self.log_normaliser = gammaln(2 * k + 2) + gammaln(self.n - k) - gammaln(self.n + k + 1)
        self.log_normaliser += self.segments.log_constant
        exact: dict[str, Any] = {}
        if len(k) * self.n**2 / 2 <= MOST_EXACT_TERMS:
            by_count = changes.log_count_prior + self.log_normaliser
            self.partitions = Partitions(self.n, self.log_weight, by_count)
            exact = {"exact_log_z": self.partitions.log_total, "exact_draws": self.draws}
        return Model(
            {"changes": changes},
            self.log_likelihood,
            vectorized=True,
            name=name,
            data=self.values,
            data_x=np.repeat(self.times, np.diff(self.segments.bounds)),
            mock=self.mock,
            review=self.review,
            notes=[self.note, POSITION_PRIOR],
            **exact,
        )

    def log_weight(self, start: Any, stop: Any) -> Floats:
        with np.errstate(divide="ignore"):
            return self.segments.log_evidence(start, stop) + np.log(stop - start)

    def cuts(self, changes: AtomValues) -> Ints:
        return np.searchsorted(self.times, _edges(changes, -np.inf, np.inf))

    def log_likelihood(self, p: Values) -> Floats:
        cuts, counts = self.cuts(p["changes"]), p["changes"].count
        # The atoms' own prior is uniform in time and unordered, so both are divided out.
        terms = self.log_weight(cuts[:, :-1], cuts[:, 1:]) - self.log_gaps[cuts[:, 1:]]
        return _sum_over_segments(terms, counts) + self.log_normaliser[counts] - gammaln(counts + 1)

    def mock(self, p: Values) -> Floats:
        cuts = self.cuts(p["changes"])
        levels = self.segments.level(cuts[:, :-1], cuts[:, 1:])
        sizes = np.diff(self.segments.bounds[cuts])
        return np.repeat(levels, sizes.ravel()).reshape(len(cuts), -1)

    def draws(self, size: int, rng: np.random.Generator) -> Values:
        counts, cuts = self.partitions.draw(size, rng)
        before, after = self.times[cuts - 1], self.times[cuts]
        times = np.maximum(rng.uniform(before, after), np.nextafter(before, np.inf))
        return {"changes": AtomValues({"time": times}, np.arange(cuts.shape[1]) < counts[:, None])}

    def review(self, result: "Result") -> list[Caveat]:
        if not series.reached_posterior(result):
            return []
        mock = np.asarray(result.mock)
        noise = series.typical_noise(self.values, order=1) if self.sd is None else self.sd.min()
        caveats = series.correlated_noise(
            self.values - mock,
            np.sqrt(mock.min()) if self.kind == "counts" else noise,
            "changes",
            "Remove any trend or season, or average over longer intervals.",
        )
        if self.kind == "counts" or self.sd is not None:
            remedy = "Treat the values as levels with unknown noise."
            caveats += series.excess_scatter(self.values, mock, self.sd, "changes", remedy)
        return caveats
