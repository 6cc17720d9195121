"""Stand in for a slow quantile function with piecewise polynomials in the latent."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from marglik.arrays import Floats

CELL_WIDTH = 0.25
DEGREE = 7
# Chebyshev points on [-1, 1] to interpolate, and other points at which to check the result.
NODES = np.cos(np.pi * (np.arange(DEGREE + 1) + 0.5) / (DEGREE + 1))
CHECKS = np.array([-0.999, 0.01, 0.999])
REACH = 12
TOLERANCE = 1e-12
MOST_TABLES_A_PRIOR = 64


def fit_cells(exact: Callable[[Floats], Floats], reach: int, tolerance: float) -> Floats:
    """(DEGREE + 1, cells) coefficients, NaN for a cell that is off by `tolerance` in the latent.

    The first and last cells are NaN too, and stand for everything outside (-reach, reach).
    """
    centres = np.arange(-reach, reach, CELL_WIDTH) + 0.5 * CELL_WIDTH
    values = exact(centres + 0.5 * CELL_WIDTH * np.concatenate([NODES, CHECKS])[:, None])
    level = values[-2]
    fitted, checked = np.split(values - level, [DEGREE + 1])
    coefficients = np.linalg.inv(np.vander(NODES)) @ fitted
    error = np.abs(np.vander(CHECKS, DEGREE + 1) @ coefficients - checked).max(axis=0)
    slope = np.abs(checked[-1] - checked[0]) / CELL_WIDTH
    rounding = 16 * np.finfo(float).eps * np.maximum(1, np.abs(level))
    coefficients[-1] += level
    coefficients[:, ~(error <= tolerance * slope + rounding)] = np.nan
    return np.pad(coefficients, ((0, 0), (1, 1)), constant_values=np.nan)


def look_up(cells: Floats, reach: int, z: Floats, table: Any = 0) -> Floats:
    """The tabulated values, NaN where there are none. `cells` may hold tables side by side."""
    count = round(2 * reach / CELL_WIDTH) + 2
    position = np.fmin(np.fmax(z / CELL_WIDTH + count // 2, 0), count - 1)
    index = position.astype(np.intp)
    t = 2 * (z / CELL_WIDTH - (index - count // 2)) - 1
    coefficients = cells.take(index + table * count, axis=1)
    value = coefficients[0]
    for coefficient in coefficients[1:]:
        value = value * t + coefficient
    return value


def tabulated(exact: Callable[..., Floats], shapes: Sequence[Floats], z: Floats) -> Floats:
    """`exact(*shapes, z)`, through tables that are built once for each distinct set of shapes."""
    found = _tables(exact, tuple((shape.shape, shape.tobytes()) for shape in shapes))
    if found is None:
        return exact(*shapes, z)
    value = look_up(found[0], REACH, z, found[1])
    if (missing := np.isnan(value)).any():
        value[missing] = exact(*(np.broadcast_to(a, value.shape)[missing] for a in (*shapes, z)))
    return value


@lru_cache(maxsize=128)
def _tables(exact: Callable[..., Floats], key: Any) -> tuple[Floats, np.ndarray] | None:
    shapes = np.broadcast_arrays(*(np.frombuffer(data).reshape(shape) for shape, data in key))
    rows = np.stack([shape.ravel() for shape in shapes], axis=1)
    distinct, which = np.unique(rows, axis=0, return_inverse=True)
    if len(distinct) > MOST_TABLES_A_PRIOR:
        return None
    cells = np.hstack([_table(exact, *row) for row in distinct.tolist()])
    return cells, which.reshape(shapes[0].shape)


@lru_cache(maxsize=1024)
def _table(exact: Callable[..., Floats], *shapes: float) -> Floats:
    return fit_cells(partial(exact, *shapes), REACH, TOLERANCE)
