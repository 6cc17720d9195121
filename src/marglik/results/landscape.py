"""The shape of the likelihood far from the posterior, where the stored draws say nothing.

It is traced along each latent, through the best draw and across the whole prior. That shows whether
the likelihood has one peak and falls toward the prior's ends, which a wider prior relies on.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from marglik.arrays import Bools, Floats, Ints
from marglik.errors import MarglikError
from marglik.model import Model
from marglik.priors.families.discrete import Categorical
from marglik.priors.rows import take_rows
from marglik.priors.spaces.joint import JointPrior
from marglik.results.posterior import Posterior

# A search by draws from the prior ends about where 1e-4 of the prior is left.
SEARCHED_LATENT = 3.72
TAIL = np.array([2.4, 2.8, 3.2, SEARCHED_LATENT])
# Unevenly spaced, so that a periodic likelihood cannot keep step with them.
LATENTS = np.concatenate([-TAIL[::-1], ndtri(np.linspace(0.02, 0.98, 28) ** 1.1), TAIL])
BEYOND_THE_BEST = np.array([-1.5, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5])
OUTER_STEPS = 3
# A normal's log L only steepens, and a line's eases off as it nears its floor. A Cauchy's eases off
# too, but keeps its pace, which shows by this many times the distance at which it was steepest.
LEAST_SHARE_OF_SLOPE, LEAST_SHARE_OF_PACE, HEAVY_TAIL_REACH = 0.98, 0.8, 3.0
# A loading's pace settles below its fastest. A Lorentzian line's dies as 1 / distance or faster.
LEAST_SETTLED_SHARE, MOST_SETTLED_POWER = 0.25, 0.85
# The log of an sd, a variance or a rate levels off at one of these rates as that quantity vanishes.
# All the ground beyond is then one point, at which the model has lost a part, and hides no peak.
RATES_OF_A_LOG, RATE_PRECISION = (0.5, 1.0, 2.0), 0.05
# The rate is read over a long enough stretch that the wing of a peak cannot keep to it.
RATE_POINTS, LEAST_LOG_STEP = 5, 0.6
# It may settle only past the searched ground, so an end that is in doubt is followed further.
FURTHER = np.arange(4.2, 8.0, 0.5)
MOST_ELEMENTS = 12  # of one array; they speak for the rest
# The trace has no workers, and must not hold up the saving of a costly run.
MOST_POINTS, LONGEST_SECONDS = 20_000, 20.0
# A dip between two peaks is deeper than the noise of single precision; a fall, than that of double.
LEAST_DIP, DIP_ROUNDING, FALL_ROUNDING = 0.01, 1e-6, 1e-13

# Where an end lies this many times deeper than any dip, the dips are bumps on one peak's flank, as
# when a loading changes sign. Peaks that recur, as a period's do, stand on a level floor.
FLANK_DEPTH = 2.0
# A ripple that regains less than this share of its depth tells only against its own side.
LEAST_RISE = 0.05


@dataclass(frozen=True, eq=False)
class Landscape:
    """`falls` gives each entry (2, latents): whether log L falls toward the lower and upper end."""

    has_one_peak: bool
    falls: Mapping[str, Bools]


def traced(model: Model, posterior: Posterior, batch_size: int | None) -> Landscape | None:
    """None where the latents are not fixed, or the likelihood is too costly or fails."""
    space = model.space
    if not isinstance(space, JointPrior) or not len(posterior) or not space.ndim:
        return None
    chosen = {
        name: chosen_columns(part)
        for name, part in space.columns.items()
        if not isinstance(space.entries[name], Categorical)
    }
    n_points = sum(map(len, chosen.values())) * (len(LATENTS) + len(BEYOND_THE_BEST))
    if n_points > MOST_POINTS:
        return None
    row = int(posterior.log_likelihoods.argmax())
    best = space.to_latent(take_rows(posterior.values, [row]), np.random.default_rng(0))
    deadline = time.monotonic() + LONGEST_SECONDS
    has_one_peak, falls = True, {}
    try:
        if not _is_unchanged(model, best, posterior.log_likelihoods[row], batch_size):
            return None
        if not _is_quick(model, best, n_points, batch_size, deadline):
            return None
        for name, columns in chosen.items():
            lines = []
            for column in columns:
                if time.monotonic() > deadline:
                    return None
                lines.append(_examined(partial(_line, model, best, name, column, batch_size)))
            has_one_peak &= all(is_single for is_single, _ in lines)
            ends = np.array([found for _, found in lines]).T
            part = space.columns[name]
            falls[name] = np.repeat(ends.all(axis=1, keepdims=True), part.stop - part.start, axis=1)
            falls[name][:, columns - part.start] = ends
    except MarglikError:
        return None
    return Landscape(has_one_peak, falls)


def chosen_columns(part: slice) -> Ints:
    return np.unique(np.linspace(part.start, part.stop - 1, MOST_ELEMENTS).astype(int))


def _is_unchanged(model: Model, best: Floats, log_l: float, batch_size: int | None) -> bool:
    """A function may refer to a variable that has been given other data since the run."""
    if not np.isfinite(best).all():
        return False
    again = model.evaluate(best, batch_size=batch_size)[0]
    return bool(abs(again - log_l) <= LEAST_DIP + DIP_ROUNDING * abs(log_l))


def _is_quick(
    model: Model, best: Floats, n_points: int, batch_size: int | None, deadline: float
) -> bool:
    """Judged by a second call, since the first may have had to compile."""
    if (started := time.monotonic()) > deadline:
        return False
    model.evaluate(best, batch_size=batch_size)
    n_calls = n_points / len(LATENTS) if model.vectorized else n_points
    return started + n_calls * (time.monotonic() - started) < deadline


def _examined(trace: Callable[[Floats], Floats]) -> tuple[bool, list[bool]]:
    """Whether a line has one peak, and whether it falls toward each end."""
    line, falls = trace(LATENTS), []
    for way in (-1, 1):
        falls.append(_falls(*line[:, ::way]))
        if not falls[-1]:
            with suppress(MarglikError):
                falls[-1] = _falls(*trace(np.append(LATENTS, way * FURTHER))[:, ::way])
    return _has_one_peak(line[1]), falls


def _line(
    model: Model, best: Floats, name: str, column: int, batch_size: int | None, grid: Floats
) -> Floats:
    """(3, points): a place along one latent, log L there, and the place on a linear scale."""
    space: Any = model.space
    around = best[0, column] + BEYOND_THE_BEST
    is_far = np.abs(best[0, column]) > TAIL[0]
    latents = np.unique(np.append(grid, around if is_far else best[0, column]))
    points = np.repeat(best, len(latents), axis=0)
    points[:, column] = latents
    places, linear, moves = places_along(space, name, column, points)
    return np.array([places, model.evaluate(points[moves], batch_size=batch_size), linear])


def places_along(
    space: JointPrior, name: str, column: int, points: Floats
) -> tuple[Floats, Floats, Bools]:
    """Places along one latent, on the prior's scale and a linear one, and the points they are of.

    Discrete values come once each.
    """
    own = space.values(points)[name].reshape(len(points), -1)
    moves = np.append(True, (own[1:] != own[:-1]).any(axis=1))
    places = own[moves, min(column - space.columns[name].start, own.shape[1] - 1)].astype(float)
    latents = points[moves, column]
    if not (np.diff(places) * np.sign(np.diff(latents)) > 0).all():  # As on a sphere.
        return latents, latents, moves
    is_log = getattr(space.entries[name], "natural", None) == "log"
    return np.log(places) if is_log else places, places, moves


@np.errstate(invalid="ignore")
def _deepest_dip(log_l: Floats, least_share: float = 0.0) -> float:
    """How far below the top lies the lowest point from which log L rises by that share again."""
    rim = np.minimum(np.maximum.accumulate(log_l), np.maximum.accumulate(log_l[::-1])[::-1])
    depths, rises = log_l.max() - log_l, rim - log_l
    is_dip = (rises > LEAST_DIP + DIP_ROUNDING * np.abs(rim)) & ~(rises < least_share * depths)
    return float(depths[is_dip].max(initial=0))


def _has_one_peak(log_l: Floats) -> bool:
    return bool(log_l.max() - log_l[[0, -1]].min() >= FLANK_DEPTH * _deepest_dip(log_l, LEAST_RISE))


@np.errstate(all="ignore")
def _falls(places: Floats, log_l: Floats, linear: Floats) -> bool:
    """Whether log L is still going down at the end of a line, and has not levelled off."""
    top = int(log_l.argmax())
    distances, log_l = np.abs(places[top:] - places[top]), log_l[top:]
    if len(log_l) < 2 or np.isneginf(log_l[-1]):  # Forbidden ground is as low as can be.
        return len(log_l) > 1
    if log_l[0] - log_l[-1] < FLANK_DEPTH * _deepest_dip(log_l):
        return False
    drops, middles = -np.diff(log_l), (distances[1:] + distances[:-1]) / 2
    if not (drops > FALL_ROUNDING * np.abs(log_l[1:]))[-OUTER_STEPS:].all():
        return False
    slopes = drops / np.diff(distances)
    # Nats lost as the distance grows by e. It never shrinks for a normal, nor for a Cauchy.
    paces = slopes * middles
    is_steepening = any(
        each[-1] >= LEAST_SHARE_OF_SLOPE * each.max()
        for each in (slopes, drops / np.abs(np.diff(linear[top:])))
    )
    is_far = distances[-1] >= HEAVY_TAIL_REACH * middles[slopes.argmax()]
    is_heavy_tail = is_far and _keeps_pace(middles, paces)
    return bool(is_steepening or is_heavy_tail) or levels_as_a_log(distances, log_l)


def _keeps_pace(distances: Floats, paces: Floats) -> bool:
    if paces[-1] >= LEAST_SHARE_OF_PACE * paces.max():
        return True
    power = np.log(paces[-2] / paces[-1]) / np.log(distances[-1] / distances[-2])
    return bool(paces[-1] >= LEAST_SETTLED_SHARE * paces.max() and power <= MOST_SETTLED_POWER)


def levels_as_a_log(distances: Floats, log_l: Floats) -> bool:
    kept = [len(distances) - 1]
    for at in range(len(distances) - 2, -1, -1):
        if len(kept) < RATE_POINTS and distances[kept[0]] - distances[at] >= LEAST_LOG_STEP:
            kept.insert(0, at)
    places = distances[kept]
    slopes, middles = -np.diff(log_l[kept]) / np.diff(places), (places[1:] + places[:-1]) / 2
    rates = -np.diff(np.log(slopes)) / np.diff(middles)
    return len(kept) == RATE_POINTS and any(
        np.allclose(rates, each, rtol=RATE_PRECISION) for each in RATES_OF_A_LOG
    )
