"""Points that fill the unit cube more evenly than random ones do."""

import numpy as np

from marglik.arrays import Floats


def kronecker(first: int, count: int, shift: Floats) -> Floats:
    """Points of the additive recurrence on the generalised golden ratio, with a random shift."""
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (len(shift) + 1))
    steps = ratio ** -np.arange(1.0, len(shift) + 1)
    points = shift + np.outer(np.arange(first, first + count), steps)
    return np.clip(points - np.floor(points), 1e-12, 1 - 1e-12)
