"""Find the hubs: the few coordinates, such as the scale of many effects, that bend the posterior.

A normal density has a linear gradient. So the sum of the gradients on either side of the centre
varies only along coordinates that take part in a bend. The worst is held fixed, and the test is
repeated until none stands out.
"""

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.gradient.density import Density

MOST_HUBS = 12
PROBES = 32
LEAST_BEND = 0.15  # ignoring a bend costs about half its square, in nats
# Where dozens of coordinates bend alike, no few of them can explain it.
CROWD, STANDING_OUT = 2 * MOST_HUBS, 2.0


def find_hubs(density: Density, draws: Floats, rng: np.random.Generator) -> Ints:
    probes, hubs = rng.choice(len(draws), PROBES, replace=False), []
    while len(hubs) < min(MOST_HUBS, draws.shape[1] - 1):
        merits = _merits(density, draws, probes, hubs)
        if not merits.any():
            break
        hubs.append(int(merits.argmax()))
    # An early choice may have bent only together with a later one, as a mean does with a scale.
    for hub in hubs[:-1]:
        others = [each for each in hubs if each != hub]
        if not _merits(density, draws, probes, others)[hub]:
            hubs = others
    return np.array(sorted(hubs), dtype=int)


def _merits(density: Density, draws: Floats, probes: Ints, hubs: list[int]) -> Floats:
    """The bend of each coordinate that stands out once these hubs are fixed, and otherwise zero."""
    centre = draws.mean(axis=0)
    offsets = draws - centre
    offsets -= offsets[:, hubs] @ (np.linalg.pinv(offsets[:, hubs]) @ offsets)
    offsets[:, hubs] = 0
    slopes = density.slopes(centre + np.concatenate([offsets[probes], -offsets[probes]]))
    bends = (slopes[:PROBES] + slopes[PROBES:]) / 2
    bends = bends[np.isfinite(bends).all(axis=1)]
    if len(bends) < PROBES // 4:
        return np.zeros(len(centre))
    bends -= bends.mean(axis=0)
    spread = offsets.std(axis=0)
    alone = spread * bends.std(axis=0)
    # An intercept bends only until the effects move to make up for it.
    followed = (bends @ offsets.T @ offsets).std(axis=0) / (len(draws) * spread)
    rank = -min(CROWD, len(alone) // 2 + 1)
    stands_out = [each > STANDING_OUT * np.sort(each)[rank] for each in (alone, followed)]
    matters = np.minimum(alone, followed) > LEAST_BEND
    return np.where(matters & np.any(stands_out, axis=0), alone, 0.0)
