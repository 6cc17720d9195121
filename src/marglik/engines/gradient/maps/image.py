"""What every map gives, and the map that changes nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from marglik.arrays import Floats


@dataclass(frozen=True)
class Image:
    """Where a map sends some points."""

    positions: Floats
    log_det: Callable[[], Floats | float]
    # From the gradient of a log density over positions to that of the density over the points.
    # It may be called only once.
    pull_back: Callable[[Floats], Floats]


@dataclass(frozen=True)
class Given:
    """The same for coordinates that follow the hubs. It also pulls back to a slope along those."""

    values: Floats
    log_det: Callable[[], Floats]
    pull_back: Callable[[Floats], tuple[Floats, Floats]]


class Map(Protocol):
    def forward(self, x: Floats) -> Image: ...


class Identity:
    def forward(self, x: Floats) -> Image:
        return Image(x.copy(), float, np.copy)


def log_normal(x: Floats) -> Floats:
    return -0.5 * (np.vecdot(x, x) + x.shape[-1] * np.log(2 * np.pi))
