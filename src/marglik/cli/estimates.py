"""Estimates as the cells of a command's own tables."""

import numpy as np

from marglik.results.result import Result
from marglik.text.digits import to_spread

LEGEND = "posterior medians ± half the central 68%"


def cells(result: Result, name: str) -> np.ndarray:
    """Each median and its spread as text, in the parameter's shape."""
    return np.vectorize(_cell, otypes=[object])(*result.posterior.median_and_spread(name))


def _cell(median: float, spread: float) -> str:
    return f"{to_spread(median, spread)} ± {to_spread(spread, spread)}" if spread else f"{median:g}"
