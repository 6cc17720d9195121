"""Any fixed scalar prior as a table, so that compiled code can map latents to values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.priors.base import Prior

# Compiled moves stay within this many standard deviations; other moves may go further.
LATENT_LIMIT = 12
NODES_PER_UNIT = 128
# Out to CHECKED_TO, interpolation must be right to this change in the latent.
CHECKED_TO, ACCURACY = 5, 1e-7
MOST_STEPS = 1_000_000


class AttributeTable(NamedTuple):
    """A row holds values on a grid of latents or, for whole numbers, the latent at each step."""

    rows: Floats
    is_step: Bools
    lowest: Floats


def tabulate(priors: Sequence[Prior]) -> AttributeTable | None:
    """None if some prior is not smooth enough, nor a range of whole numbers."""
    grid = (
        np.arange(-LATENT_LIMIT * NODES_PER_UNIT - 1, LATENT_LIMIT * NODES_PER_UNIT + 3)
        / NODES_PER_UNIT
    )
    rows, lowest = [], []
    for prior in priors:
        values = prior.from_latent(grid[:, None]).astype(float)
        if not (np.diff(values) >= 0).all():
            return None
        row = _steps(prior, values) if prior.is_discrete else _smooth(prior, grid, values)
        if row is None:
            return None
        rows.append(row)
        lowest.append(values[0])
    width = max(map(len, rows))
    table = np.array([np.append(row, np.full(width - len(row), np.inf)) for row in rows])
    return AttributeTable(
        table, np.array([prior.is_discrete for prior in priors]), np.array(lowest)
    )


def _smooth(prior: Prior, grid: Floats, values: Floats) -> Floats | None:
    node = np.flatnonzero(np.abs(grid) < CHECKED_TO)
    exact = prior.from_latent(grid[node, None] + 0.5 / NODES_PER_UNIT)
    cubic = (9 * (values[node] + values[node + 1]) - values[node - 1] - values[node + 2]) / 16
    allowed = ACCURACY * NODES_PER_UNIT * (values[node + 1] - values[node]) + 1e-14 * np.abs(exact)
    return values if (np.abs(cubic - exact) <= allowed).all() else None


def _steps(prior: Prior, values: Floats) -> Floats | None:
    if (values % 1).any() or values[-1] - values[0] > MOST_STEPS:
        return None
    below = np.arange(values[0], values[-1])
    low, high = np.full((2, len(below)), [[-LATENT_LIMIT - 1.0], [LATENT_LIMIT + 1.0]])
    for _ in range(55):
        middle = (low + high) / 2
        past = prior.from_latent(middle[:, None]) > below
        low, high = np.where(past, low, middle), np.where(past, middle, high)
    return high
