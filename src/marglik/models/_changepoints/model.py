"""How many times did a rate or a level change, and when?"""

from typing import Any, get_args

import numpy as np

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.models import series
from marglik.models._changepoints.fitted import ChangeModel, EventModel, SeriesModel
from marglik.models._changepoints.kinds import Kind, default_kind, event_segments, fit_series
from marglik.models._changepoints.placement import AmongEvents
from marglik.priors.atoms.entry import MOST_ATOMS

KINDS = get_args(Kind)
FEWEST_POINTS = 3


def changepoints(
    times: Any = None,
    values: Any = None,
    *,
    kind: Kind | None = None,
    window: tuple[float, float] | None = None,
    noise: Any = None,
    outliers: bool = True,
    level_prior: Any = None,
    count: Any = None,
    max_count: int = MOST_ATOMS,
    name: str = "changepoints",
) -> ChangeModel:
    """A rate or a level that is constant between an unknown number of changes.

    The changes are the atoms "changes", with the attribute "time". They and each segment's level
    are summed out here, so `evidence` has nothing to search for. `model.summarise(result)` gives
    the changes, the segments between them and the outliers.

    Args:
        times: when each event happened, or when each value was observed (default 0, 1, 2, ...).
            NumPy or pandas dates become days since 1970.
        values: the series; leave it out for event times.
        kind: "events", "counts" (Poisson, equal exposures), "levels" (Gaussian noise) or
            "categories" (yes/no, or a few codes). By default, values are counts if they are whole
            and scatter as Poisson counts do. Levels that are mostly ties are taken as categories.
        window: for events, when observation began and ended. By default, one mean waiting time
            before the first event and after the last.
        noise: for levels, the known sd, as one number or one a value. By default each segment
            has an unknown sd of its own.
        outliers: whether counts or levels may hold outliers. If not, a spike is two changes.
        level_prior: a Gamma or Exponential prior on a segment's rate, or a Normal on its level.
        count: the prior on the number of changes, as for Atoms. By default each further change
            is half as likely (a fifth, among categories), and beyond 6 less so.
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
        kind = default_kind(None if values is None else values[order], noise, level_prior)
    _check_options(kind, values, window, noise, level_prior)
    options: dict[str, Any] = {"count": count, "max_count": max_count, "name": name}
    times = times[order]
    if values is None:
        knots = _knots(times, window)
        segments, note = event_segments(knots, level_prior)
        return EventModel(segments, AmongEvents(knots), notes=[note], data=times, **options)
    if np.ptp(values) == 0:
        raise InputError(f"Every value is {values[0]:g}, so nothing changed.")
    sd = None if noise is None else series.noise_levels(noise, len(values))[order]
    values, bounds = values[order], np.flatnonzero(np.diff(times, prepend=-np.inf, append=np.inf))
    fit = fit_series(values, bounds, kind, sd, level_prior, outliers)
    return SeriesModel(times, values, bounds, sd, fit, **options)


def _as_numbers(times: Any, name: str) -> Floats:
    if getattr(getattr(times, "dtype", None), "kind", "") == "M":
        days = np.asarray(times, dtype="datetime64[us]") - np.datetime64("1970-01-01")
        times = days / np.timedelta64(1, "D")
    return series.vector(times, name)


def _check_options(kind: str, values: Floats | None, window: Any, noise: Any, prior: Any) -> None:
    if kind not in KINDS:
        raise InputError(f"The kind must be one of {', '.join(KINDS)}; got {kind!r}.")
    if (kind == "events") != (values is None):
        raise InputError("Events are times alone; counts and levels need values as well.")
    if window is not None and kind != "events":
        raise InputError(f"A window of observation applies to events, not to {kind}.")
    if noise is not None and kind != "levels":
        raise InputError(f"A known noise applies to levels, not to {kind}.")
    if prior is not None and kind == "categories":
        raise InputError("A prior on the level applies to rates and levels, not to categories.")


def _knots(times: Floats, window: Any) -> Floats:
    """The start of the window, the events, and its end."""
    if window is None:
        wait = np.ptp(times) / (len(times) - 1)
        window = times[0] - wait, times[-1] + wait
    start, stop = series.vector(_as_numbers(np.asarray(window), "The window"), "The window", 2)
    if outside := int(((times < start) | (times > stop)).sum()):
        raise InputError(f"{outside:,} of the {len(times):,} events lie outside the window.")
    events = _untied(times)
    return np.concatenate([[min(start, events[0])], events, [max(stop, events[-1])]])


def _untied(times: Floats) -> Floats:
    """Equal times spread over one tick of the clock, since a tie would pass for a burst."""
    distinct, first, which, size = np.unique(times, True, True, True)
    rank = np.arange(len(times)) - first[which]
    return times + np.diff(distinct).min() * ((rank + 0.5) / size[which] - 0.5)
