"""The posterior of the noise-free data, in bounded time and memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri

from marglik.arrays import Floats, Values
from marglik.priors.rows import take_rows
from marglik.results.posterior import INTERVAL, Posterior

FEWEST_DRAWS = 200
MOST_NUMBERS_HELD = 2_000_000
NUMBERS_PER_CHUNK = 100_000
MOST_ROWS_PER_CHUNK = 500


def summarise_mock(
    mock_of: Callable[[Values], Any], posterior: Posterior, most_draws: int
) -> tuple[Floats, Floats, Floats]:
    """The mean, the sd and the central 95% band of the mock data.

    When even the fewest draws are too large to hold at once, the band is that of a normal.
    """
    best = int(posterior.log_weights.argmax())
    centre = np.asarray(mock_of(take_rows(posterior.values, [best])), dtype=float)[0]
    size = max(centre.size, 1)
    n_draws = max(FEWEST_DRAWS, min(MOST_NUMBERS_HELD // size, most_draws))
    rows, repeats = np.unique(posterior.spread_rows(n_draws), return_counts=True)
    hold = len(rows) * size <= MOST_NUMBERS_HELD
    step = int(np.clip(NUMBERS_PER_CHUNK // size, 1, MOST_ROWS_PER_CHUNK))
    shift, square, held = np.zeros_like(centre), np.zeros_like(centre), []
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        mocks = mock_of(take_rows(posterior.values, rows[part]))
        with np.errstate(over="ignore", invalid="ignore"):
            offsets = mocks - centre
            shift += np.tensordot(repeats[part] / n_draws, offsets, 1)
            square += np.tensordot(repeats[part] / n_draws, offsets**2, 1)
        if hold:
            held.append(offsets)
    with np.errstate(over="ignore", invalid="ignore"):
        mean, sd = centre + shift, np.sqrt(np.maximum(square - shift**2, 0))
        if hold:
            offsets = np.repeat(np.concatenate(held), repeats, axis=0)
            band = centre + np.quantile(offsets, INTERVAL, axis=0, overwrite_input=True)
        else:
            band = mean + np.multiply.outer(ndtri(INTERVAL), sd)
    return np.asarray(mean), np.asarray(sd), band
