"""Posterior summaries for a command's own tables."""

import numpy as np

from marglik.arrays import Floats
from marglik.results.result import Result
from marglik.text.digits import to_spread

# The median, and the points one standard deviation either side of it for a normal.
LEVELS = (0.5, 0.1587, 0.8413)

LEGEND = "posterior medians ± half the central 68%"


def median_and_spread(result: Result, name: str) -> Floats:
    """(2, *shape). Unlike a mean and an sd, these exist however heavy the posterior's tails are."""
    draws, weights = result.posterior.values[name], result.posterior.weights
    median, low, high = np.quantile(draws, LEVELS, axis=0, weights=weights, method="inverted_cdf")
    return np.array([median, (high - low) / 2])


def cells(result: Result, name: str) -> np.ndarray:
    """The same as text, in the parameter's shape."""
    return np.vectorize(_cell, otypes=[object])(*median_and_spread(result, name))


def _cell(median: float, spread: float) -> str:
    return f"{to_spread(median, spread)} ± {to_spread(spread, spread)}" if spread else f"{median:g}"
