"""Posterior summaries for a command's own tables."""

import numpy as np

from marglik.arrays import Floats
from marglik.results.result import Result
from marglik.text.digits import to_spread

LEGEND = "posterior medians ± half the central 68%"


def median_and_spread(result: Result, name: str) -> Floats:
    return result.posterior.median_and_spread(name)


def cells(result: Result, name: str) -> np.ndarray:
    """The same as text, in the parameter's shape."""
    return np.vectorize(_cell, otypes=[object])(*median_and_spread(result, name))


def _cell(median: float, spread: float) -> str:
    return f"{to_spread(median, spread)} ± {to_spread(spread, spread)}" if spread else f"{median:g}"
