"""How each column was recorded: the step that it was rounded to, and the ends of its scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.errors import InputError

# The share of the rows that must lie on a grid. The rest may be imputed, or recorded more finely.
ON_GRID = 0.9
# A grid with fewer occupied points must hold every row: its strays could be the real variation.
FEWEST_POINTS_WITH_STRAYS = 4
# How far off its grid a value may be, in steps, as after a change of units and a second rounding.
GRID_SLACK = 0.12
# An end holds all that lay beyond it if it has this many rows, and their trend would put this many
# at the next step. Should the scale go on after all, that only forgets a little about those rows.
FEWEST_AT_END, MISSING_BEYOND_END = 5, 1.0


@dataclass(frozen=True, eq=False)
class Rounding:
    """For each column, its step (0 if exact) and the values past which a cell has no edge."""

    steps: Floats
    floors: Floats
    ceilings: Floats

    @classmethod
    def of(cls, values: Floats, steps: Floats) -> "Rounding":
        floors = [-_ceiling(-column, step) for column, step in zip(values.T, steps, strict=True)]
        ceilings = [_ceiling(column, step) for column, step in zip(values.T, steps, strict=True)]
        return cls(steps, np.array(floors), np.array(ceilings))

    def cells(self, values: Floats) -> tuple[Floats, Floats]:
        """The edges of the interval that each value stands for."""
        low = np.where(values <= self.floors, -np.inf, values - self.steps / 2)
        return low, np.where(values >= self.ceilings, np.inf, values + self.steps / 2)

    def applied(self, exact: Floats, origin: Floats) -> Floats:
        """Exact rows as they would be recorded, on the grid through the row `origin`."""
        steps = np.where(self.steps > 0, self.steps, 1)
        rounded = origin + steps * np.round((exact - origin) / steps)
        return np.clip(np.where(self.steps > 0, rounded, exact), self.floors, self.ceilings)

    def notes(self, names: tuple[str, ...]) -> list[str]:
        parts = []
        for name, step, floor, ceiling in zip(
            names, self.steps, self.floors, self.ceilings, strict=True
        ):
            ends = [f", where {floor:g} includes all below it"] * bool(np.isfinite(floor))
            ends += [f", where {ceiling:g} includes all above it"] * bool(np.isfinite(ceiling))
            parts += [f"{name!r} to steps of {step:.4g}{''.join(ends)}"] * bool(step)
        return [f"Taken as rounded: {'; '.join(parts)}."] if parts else []


def given_steps(rounding: Any, d: int) -> Floats:
    try:
        steps = np.broadcast_to(np.asarray(rounding, dtype=float), (d,))
        if (np.isfinite(steps) & (steps >= 0)).all():
            return steps
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"rounding must be the step between recorded values, or 0 for exact ones: one number or "
        f"one for each of the {d} columns, not {rounding!r}."
    )


def grid_step(column: Floats) -> float:
    """The spacing of the even grid that a column's values lie on; 0 without ties or a grid."""
    values, counts = np.unique(column, return_counts=True)
    if len(values) in (1, len(column)):
        return 0.0
    return _step_of_most(values, counts) or _step_of_all(values)


def _step_of_most(values: Floats, counts: Ints) -> float:
    """The usual gap, if most rows lie one such gap from another value."""
    gaps, paired = np.diff(values), np.minimum(counts[:-1], counts[1:])
    guess = np.quantile(gaps, 0.5, weights=paired**2, method="inverted_cdf")
    # Of two values in one cell, the rarer is a stray.
    crowded = np.flatnonzero(gaps < guess / 2)
    rarer = crowded + (counts[crowded + 1] < counts[crowded])
    points, held = np.delete(values, rarer), np.delete(counts, rarer)
    single = np.abs(np.diff(points) / guess - 1) < GRID_SLACK
    on_grid = np.append(single, False) | np.append(False, single)
    if on_grid.sum() < FEWEST_POINTS_WITH_STRAYS or held[on_grid].sum() < ON_GRID * counts.sum():
        return 0.0
    return float(np.diff(points)[single].mean())


def _step_of_all(values: Floats) -> float:
    """The smallest gap, if every other is a multiple of it."""
    gaps = np.diff(values)
    smallest = gaps[gaps < (1 + 2 * GRID_SLACK) * gaps.min()]
    multiples = gaps / smallest.mean()
    # The step is a little uncertain, and so a long gap is more so.
    slack = GRID_SLACK + multiples * np.ptp(smallest) / smallest.mean()
    return float(smallest.mean()) if (np.abs(multiples - multiples.round()) < slack).all() else 0.0


def _ceiling(column: Floats, step: float) -> float:
    """The largest value, if the counts run into it as into the top of a rating scale."""
    values, counts = np.unique(column, return_counts=True)
    if not step or len(values) < 3 or values[-1] - values[-2] > 1.5 * step:
        return np.inf
    beyond = counts[-1] ** 2 / counts[-2]
    is_cut = counts[-1] >= FEWEST_AT_END and beyond >= MISSING_BEYOND_END
    return float(values[-1]) if is_cut else np.inf
