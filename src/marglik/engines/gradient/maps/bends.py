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
STRONG_BEND = 1.0  # a crowd of such may all owe theirs to one hub
# Where dozens of coordinates bend alike, no few of them can explain it.
CROWD, STANDING_OUT = 12, 1.6
STAYING = 0.7  # of the bend that makes a hub, for one to stay so
# Times the inverse variances of the draws. The margin keeps a flat direction from ruling.
RIDGES, MARGIN, FIXED = (0.0, 0.2, 0.6, 2.0, 10.0, 100.0), 0.15, 1e8


def find_hubs(
    surface: Surface,
    curvature: Curvature,
    spreads: Floats,
    earlier: Ints,
    barred: Ints,
    rng: np.random.Generator,
) -> Ints:
    noise = rng.standard_normal((PROBES, len(spreads)))

    def bends(hubs: list[int]) -> tuple[Floats, float]:
        """Also the least that stands out."""
        found = _bends(surface, curvature, spreads, hubs, noise)
        found[hubs] = 0
        crowd = np.sort(found)[-min(CROWD, len(found) // 2 + 1)]
        return found, max(LEAST_BEND, STANDING_OUT * crowd)

    hubs = [int(each) for each in np.setdiff1d(earlier, barred)]
    while True:
        found, least = bends(hubs)
        found[barred] = 0
        if len(hubs) >= MOST_HUBS or not found.max() > min(least, STRONG_BEND):
            break
        hubs.append(int(found.argmax()))
    # One may have bent only together with another, as a mean does with a scale.
    for hub in hubs[::-1]:
        others = [each for each in hubs if each != hub]
        if bends(others)[0][hub] < least * (STAYING if hub in earlier else 1):
            hubs = others
    return np.array(sorted(hubs), dtype=int)


def _bends(
    surface: Surface, curvature: Curvature, spreads: Floats, hubs: list[int], noise: Floats
) -> Floats:
    """NaN if they cannot be measured."""
    fixed = np.zeros(len(spreads))
    fixed[hubs] = FIXED
    enough = (each for each in RIDGES if curvature.covariance((each + fixed) / spreads**2))
    ridge = next(enough, RIDGES[-1]) + MARGIN
    if (covariance := curvature.covariance((ridge + fixed) / spreads**2)) is None:
        return np.nan * fixed
    offsets = covariance.root_times(noise)
    slopes = surface.slopes(curvature.centre + PROBE_STEP * np.concatenate([offsets, -offsets]))
    sums = (slopes[:PROBES] + slopes[PROBES:]) / (2 * PROBE_STEP**2)
    is_finite = np.isfinite(sums).all(axis=1)
    if is_finite.sum() < PROBES // 4:
        return np.nan * fixed
    moves = covariance.times(sums[is_finite] - sums[is_finite].mean(axis=0))
    # What follows from a coordinate's own value is only a skew.
    squares = offsets[is_finite] ** 2
    own = squares - squares.mean(axis=0)
    moves -= own * ((own * moves).sum(axis=0) / (own * own).sum(axis=0))
    return np.nan_to_num(moves.std(axis=0) / np.sqrt(squares.mean(axis=0)))
