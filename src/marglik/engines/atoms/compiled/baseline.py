"""What the ordinary parameters of a LinearModel do, found by varying each in turn."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from marglik.arrays import Floats, Ints, Values
from marglik.errors import MarglikError
from marglik.linear.model import LinearModel

MOST_TERMS = 32
# Each coordinate takes these steps, each from a different point.
STEPS = np.array([1.0, -0.3, 0.6, 3.0, -3.0, 12.0, -12.0, 40.0, -40.0])


@dataclass(frozen=True)
class Baseline:
    """Coordinates that only add a row of `basis` to the background, and can be integrated out.

    Broad atoms and a baseline can stand in for each other, so neither moves far while the other
    is held still.
    """

    coordinates: Ints
    basis: Floats

    def whiteners(self, weights: Floats) -> Floats:
        """The inverse Cholesky factor of the coefficients' precision, for each row of weights."""
        if weights.shape[1] == 1:
            precisions = weights[:, :, None] * (self.basis @ self.basis.T)
        else:
            precisions = np.array([(self.basis * row) @ self.basis.T for row in weights])
        # The factor keeps rounding from breaking a basis with two rows alike.
        identity = np.eye(len(self.basis))
        return np.linalg.inv(np.linalg.cholesky(precisions * (1 + 1e-14 * identity) + identity))


def find_baseline(model: LinearModel) -> Baseline:
    linear = model.linear
    found: dict[int, Floats] = {}
    if callable(linear.background) and not linear.poisson:
        taken = {*noise_coordinates(model).tolist(), *model.space.families[0].parents}
        if linear.shared:
            taken |= set(_affecting(model, linear.shared_table).tolist())
        for coordinate in sorted(set(range(model.space.n_ordinary)) - taken):
            slopes = _slopes(model, partial(linear.table, "background"), coordinate, STEPS)
            size = np.abs(slopes[0]).max()
            if (
                len(found) < MOST_TERMS
                and 0 < size < np.inf
                and np.ptp(slopes, axis=0).max() < 1e-9 * size
            ):
                found[coordinate] = np.broadcast_to(slopes[-1], linear.data.shape)
    basis = np.reshape(list(found.values()), (len(found), len(linear.data)))
    return Baseline(np.array(list(found), dtype=np.intp), basis)


def noise_coordinates(model: LinearModel) -> Ints:
    """The ordinary coordinates that change the noise."""
    if not callable(model.linear.noise):
        return np.zeros(0, dtype=np.intp)
    return _affecting(model, partial(model.linear.table, "noise"))


def _affecting(model: LinearModel, table: Callable[[Values], Floats]) -> Ints:
    coordinates = range(model.space.n_ordinary)
    return np.flatnonzero([(_slopes(model, table, c, STEPS[:5]) != 0).any() for c in coordinates])


def _slopes(
    model: LinearModel, table: Callable[[Values], Floats], coordinate: int, steps: Floats
) -> Floats:
    """NaN if the model does not hold out that far."""
    ordinary = model.space.ordinary
    start = np.random.default_rng(0).standard_normal((len(steps), ordinary.ndim))
    end = start + steps[:, None] * np.eye(ordinary.ndim)[coordinate]
    try:
        with np.errstate(all="ignore"):
            before, after = (table(ordinary.values(z)) for z in (start, end))
            return np.where(after == before, 0.0, after - before) / steps[:, None]
    except MarglikError:
        return np.full((len(steps), 1), np.nan)
