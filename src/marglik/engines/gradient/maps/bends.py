"""Find the hubs: the few coordinates, such as the scale of many effects, that bend the posterior.

A normal density has a linear gradient, so its gradients on either side of the centre have a fixed
sum. A coordinate's *bend* is how far changes in that sum would move it, in its own standard
deviations, as the others follow. The worst is held fixed, and the test repeated.
"""

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.gradient.density import Surface
from marglik.engines.gradient.maps.curvature import Curvature

MOST_HUBS = 10
PROBES, PROBE_STEP = 48, 0.3
LEAST_BEND = 0.3  # ignoring a bend costs about half its square, in nats
STRONG_BEND = 0.5  # a crowd of such may all owe theirs to one hub
# Where dozens of coordinates bend alike, no few of them can explain it.
CROWD, STANDING_OUT = 12, 1.6
RIVAL = 0.6  # of the largest bend; among such rivals, the one that bends most alone is the cause
STAYING = 0.7  # of the bend that makes a hub, for one to stay so


def find_hubs(
    surface: Surface,
    curvature: Curvature,
    spreads: Floats,
    earlier: Ints,
    barred: Ints,
    rng: np.random.Generator,
) -> Ints:
    noise = rng.standard_normal((PROBES, len(spreads)))

    def bends(hubs: list[int]) -> tuple[Floats, Floats, float]:
        """Also those of coordinates alone, and the least bend that stands out."""
        found, alone = _bends(surface, curvature, spreads, hubs, noise)
        if np.isnan(found).all():
            found, alone = _bends(surface, curvature, spreads / 5, hubs, noise / 2)
        found[hubs] = 0
        crowd = np.sort(found)[-min(CROWD, len(found) // 2 + 1)]
        return found, alone, max(LEAST_BEND, STANDING_OUT * crowd)

    hubs = [int(each) for each in np.setdiff1d(earlier, barred)]
    while True:
        found, alone, least = bends(hubs)
        found[barred] = 0
        if len(hubs) >= MOST_HUBS or not found.max() > min(least, STRONG_BEND):
            break
        hubs.append(int(np.where(found > RIVAL * found.max(), alone, 0).argmax()))
    # One may have bent only together with another, as a mean does with a scale.
    for hub in hubs[::-1]:
        others = [each for each in hubs if each != hub]
        if bends(others)[0][hub] < least * (STAYING if hub in earlier else 1):
            hubs = others
    return np.array(sorted(hubs), dtype=int)


def _bends(
    surface: Surface, curvature: Curvature, spreads: Floats, hubs: list[int], noise: Floats
) -> tuple[Floats, Floats]:
    """NaN if they cannot be measured."""
    covariance = curvature.covariance(spreads, hubs)
    offsets = covariance.root_times(noise)
    slopes = surface.slopes(curvature.centre + PROBE_STEP * np.concatenate([offsets, -offsets]))
    sums = (slopes[:PROBES] + slopes[PROBES:]) / (2 * PROBE_STEP**2)
    is_finite = np.isfinite(sums).all(axis=1)
    if is_finite.sum() < PROBES // 4:
        return np.nan * spreads, spreads
    moves = covariance.times(sums[is_finite] - sums[is_finite].mean(axis=0))
    # What follows from a coordinate's own value is only a skew.
    squares = offsets[is_finite] ** 2
    own = squares - squares.mean(axis=0)
    moves -= own * ((own * moves).sum(axis=0) / (own * own).sum(axis=0))
    sds = np.sqrt(squares.mean(axis=0))
    return np.nan_to_num(moves.std(axis=0) / sds), sums[is_finite].std(axis=0) * sds
