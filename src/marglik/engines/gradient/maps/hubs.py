"""Find the hubs: the few coordinates, such as the scale of many effects, that bend the posterior.

A normal density has a linear gradient. So the sum of the gradients on either side of the centre
varies only along coordinates that take part in a bend. The worst is held fixed, and the test is
repeated until none stands out.
"""

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.gradient.density import Density

MOST_HUBS = 12
PROBES, OUTLYING = 32, 4.0
LEAST_BEND = 0.35  # ignoring a bend costs about half its square, in nats
UNDERSPREAD = 0.45  # chains that are still spreading show only this much of a bend
# Where dozens of coordinates bend alike, no few of them can explain it.
CROWD, STANDING_OUT = 2 * MOST_HUBS, 2.5


def find_hubs(
    density: Density, draws: Floats, earlier: Ints, is_moving: bool, rng: np.random.Generator
) -> Ints:
    probes, hubs = rng.choice(len(draws), PROBES, replace=False), list(earlier)
    least = LEAST_BEND * (UNDERSPREAD if is_moving else 1)
    while len(hubs) < MOST_HUBS:
        alone, followed = _bends(density, draws, probes, hubs)
        rank = -min(CROWD, len(alone) // 2 + 1)
        stands_out = [each > STANDING_OUT * np.sort(each)[rank] for each in (alone, followed)]
        eligible = (np.minimum(alone, followed) > least) & np.any(stands_out, axis=0)
        if not eligible.any():
            break
        hubs.append(np.where(eligible, alone, 0).argmax())
    else:
        hubs = hubs[:1]  # The others are only the first of a crowd.
    # One may have bent only together with another, as a mean does with a scale.
    for hub in hubs:
        others = [each for each in hubs if each != hub]
        if np.minimum(*_bends(density, draws, probes, others))[hub] < least / 2:
            hubs = others
    return np.array(sorted(hubs), dtype=int)


def _bends(density: Density, draws: Floats, probes: Ints, hubs: list[int]) -> tuple[Floats, Floats]:
    """With these hubs fixed: along each coordinate alone, and as the others follow it."""
    centre = draws.mean(axis=0)
    offsets = draws - centre
    offsets -= offsets[:, hubs] @ (np.linalg.pinv(offsets[:, hubs]) @ offsets)
    offsets[:, hubs] = 0
    slopes = density.slopes(centre + np.concatenate([offsets[probes], -offsets[probes]]))
    bends = (slopes[:PROBES] + slopes[PROBES:]) / 2
    bends = bends[np.isfinite(bends).all(axis=1)]
    if len(bends) < PROBES // 4:
        return np.zeros(len(centre)), np.zeros(len(centre))
    bends -= np.median(bends, axis=0)
    # A funnel of one coordinate's own gives it a rare, huge bend, which is no sign of a hub.
    limits = OUTLYING * np.median(np.abs(bends), axis=0)
    bends = bends.clip(-limits, limits)
    spread = offsets.std(axis=0)
    alone = spread * bends.std(axis=0)
    # An intercept bends only until the effects move to make up for it.
    followed = (bends @ offsets.T @ offsets).std(axis=0) / (len(draws) * spread)
    return alone, np.nan_to_num(followed)
