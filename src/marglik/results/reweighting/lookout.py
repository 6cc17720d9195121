"""A look at the likelihood on the new ground itself, for a prior that the user has asked for.

Nothing inside the old prior can show a peak that lies far outside it. A sweep does not look, since
its priors are not the user's, and the likelihood may be undefined under them.
"""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.errors import MarglikError
from marglik.priors.rows import take_rows
from marglik.priors.spaces.joint import JointPrior
from marglik.results import landscape
from marglik.results.posterior import Posterior
from marglik.results.record import ResultRecord
from marglik.results.reweighting.doubts import MANY_PEAKS, NOT_FALLING, UNKNOWN_SHAPE

# Each point is this much further from the best draw than the last, from one posterior sd on.
GROWTH, FEWEST_POINTS = 1.1, 12
# Level, here, is losing nats at under this share of the fastest pace so far.
LEVEL_SHARE = 0.1
# A level stretch hides no peak like the known one if its steps are this share of that one's reach.
RESOLVED_SHARE = 0.5


def doubt(
    origin: ResultRecord, priors: Mapping[str, Any], posterior: Posterior, name: str, sides: Bools
) -> str | None:
    """The code of any fault on those `sides` of `name`. `posterior` is under the new `priors`."""
    model = origin.live.model
    if model is None or not isinstance(model.space, JointPrior):
        return None
    deadline = time.monotonic() + landscape.LONGEST_SECONDS
    try:
        space = JointPrior({**model.space.entries, **priors})
        for column, points in _rays(space, posterior, name, sides):
            if time.monotonic() > deadline:
                return UNKNOWN_SHAPE
            places, _, moves = landscape.places_along(space, name, column, points)
            values = space.values(points[moves])
            log_l = model.evaluate_values(values, batch_size=origin.settings.get("batch_size"))
            before = model.space.to_latent(values, np.random.default_rng(0))[:, column]
            if _rises(log_l, np.abs(before) <= landscape.SEARCHED_LATENT):
                return MANY_PEAKS
            if _is_level_unseen(np.abs(places - places[0]), log_l):
                return NOT_FALLING
    except MarglikError:
        return UNKNOWN_SHAPE
    return None


def _rays(
    space: JointPrior, posterior: Posterior, name: str, sides: Bools
) -> Iterator[tuple[int, Floats]]:
    """Points along one latent at a time, from the best draw to the end of the new prior."""
    rng, part = np.random.default_rng(0), space.columns[name]
    best = space.to_latent(take_rows(posterior.values, [posterior.log_likelihoods.argmax()]), rng)
    sds = np.std(space.to_latent(posterior.spread_draws(100), rng), axis=0)
    for column in landscape.chosen_columns(part):
        for way in np.array([-1, 1])[sides[:, column - part.start]]:
            reach = max(landscape.SEARCHED_LATENT - way * best[0, column], 1)
            first = np.clip(
                np.nan_to_num(sds[column]), reach * 1e-12, reach / GROWTH**FEWEST_POINTS
            )
            offsets = np.geomspace(first, reach, int(np.log(reach / first) / np.log(GROWTH)))
            points = np.repeat(best, len(offsets) + 1, axis=0)
            points[1:, column] += way * offsets
            yield column, points


@np.errstate(invalid="ignore")
def _rises(log_l: Floats, searched: Bools) -> bool:
    """Whether log L, once it has left the searched ground, regains a marked share of its fall."""
    beyond = log_l[np.flatnonzero(searched).max(initial=0) :]
    floor = np.minimum.accumulate(beyond)
    rises = beyond - floor
    is_real = rises > landscape.LEAST_DIP + landscape.DIP_ROUNDING * np.abs(beyond)
    return bool((is_real & ~(rises < landscape.LEAST_RISE * (log_l[0] - floor))).any())


@np.errstate(all="ignore")
def _is_level_unseen(distances: Floats, log_l: Floats) -> bool:
    """Whether log L levels off where a peak could lie between the points."""
    allowed = np.logical_and.accumulate(np.isfinite(log_l))
    distances, log_l = distances[allowed], log_l[allowed]
    steps = np.diff(distances)
    if not len(paces := -np.diff(log_l) / steps * distances[1:]):
        return False
    is_level = paces < LEVEL_SHARE * np.maximum.accumulate(paces)
    if not (is_level & (steps > RESOLVED_SHARE * distances[1 + paces.argmax()])).any():
        return False
    ends = range(2, len(log_l) + 1)
    return not any(landscape.levels_as_a_log(distances[:end], log_l[:end]) for end in ends)
