"""One formula's numbers: its columns, its groups, and the QR factor that sums up its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from marglik.arrays import Floats, Ints
from marglik.errors import InputError
from marglik.models._regression.formula import Parsed
from marglik.models._regression.response import Response
from marglik.tables.cells import listed

INTERCEPT = "Intercept"
# A column is redundant when the ones before it leave less than this share of its length.
COLLINEAR_BELOW = 1e-10
_QR_ROWS = 8192


@dataclass(frozen=True)
class Grouping:
    """All the effects that vary between the groups of one column, or of one combination."""

    name: str
    labels: tuple[str, ...]
    codes: Ints  # (n,): each row's group
    effects: tuple[str, ...]
    matrix: Floats  # (n, q)
    blocks: tuple[tuple[int, ...], ...]  # the effects that are correlated with each other
    columns: tuple[str, ...] = ()  # the aliases whose combinations are the groups

    @property
    def n_effects(self) -> int:
        return len(self.labels) * len(self.effects)


@dataclass(frozen=True)
class Hypothesis:
    """`rows @ coefficients > bounds`, for the coefficients as the formula has them."""

    rows: Floats
    bounds: Floats


@dataclass(frozen=True)
class Design:
    """One formula's columns. With an intercept, that is column 0 and the others are centred."""

    formula: str
    response: Response
    names: tuple[str, ...]
    terms: tuple[str, ...]  # the term that each column belongs to
    has_intercept: bool
    matrix: Floats  # (n, k)
    centres: Floats  # (k,): what was subtracted from each column
    offset: Floats  # (n,)
    triangle: Floats  # (k + 1, k + 1): R of the QR of the matrix beside the centred `target`
    # What the columns were made from, and the day from which each column of dates counts.
    parsed: Parsed
    variables: pd.DataFrame
    origins: Mapping[str, pd.Timestamp]
    # Interactions with a category, which lose the columns that have no rows to estimate them.
    reducible: frozenset[str] = frozenset()
    groupings: tuple[Grouping, ...] = ()
    hypothesis: Hypothesis | None = None
    notes: tuple[str, ...] = ()
    dropped: Mapping[str, str] = field(default_factory=dict)  # empty cells' columns -> their terms

    @property
    def n_rows(self) -> int:
        return self.response.n_rows

    @property
    def target(self) -> Floats:
        """What a linear model has to fit."""
        return self.response.values - self.offset

    @property
    def response_centre(self) -> float:
        return self.response.mean(self.target) if self.has_intercept else 0.0

    def only(self, columns: Sequence[int], formula: str) -> "Design":
        return replace(
            self,
            formula=formula,
            names=tuple(self.names[at] for at in columns),
            terms=tuple(self.terms[at] for at in columns),
            matrix=self.matrix[:, columns],
            centres=self.centres[list(columns)],
            triangle=triangle_of(self.triangle[:, [*columns, -1]]),
        )

    def identified(self) -> "Design":
        """Without the columns of empty cells. Any other column that is redundant is refused."""
        design, dropped = self, {}
        while (at := first_redundant(design.triangle[:, :-1])) is not None:
            if design.terms[at] not in self.reducible:
                design._require_rows()
                raise InputError(design._redundancy(at))
            dropped[design.names[at]] = design.terms[at]
            design = design.only([i for i in range(len(design.names)) if i != at], self.formula)
        design._require_rows()
        if not dropped:
            return design
        note = (
            f"In {self.formula!r}, the rows cannot tell {listed(dropped, 6)} from the other "
            "terms, as when a combination of categories is empty, so that is left out."
        )
        return replace(design, notes=(*self.notes, note), dropped=dropped)

    def _require_rows(self) -> None:
        needed = len(self.names) + self.response.needs_a_spare_row
        if needed > self.n_rows:
            raise InputError(
                f"Too few rows: {self.formula!r} has {len(self.names)} coefficients, so it needs "
                f"more than the {self.n_rows} rows that can be used."
            )

    def _redundancy(self, at: int) -> str:
        triangle, name = self.triangle[:-1, :-1], self.names[at]
        lengths = np.linalg.norm(triangle, axis=0)
        if lengths[at] == 0:
            state = "constant" if self.has_intercept else "zero in every row"
            return f"In {self.formula!r}, {name!r} is {state}."
        shares = np.linalg.solve(triangle[:at, :at] / lengths[:at], triangle[:at, at] / lengths[at])
        sources = [self.names[other] for other in np.flatnonzero(np.abs(shares) > 1e-6)]
        return (
            f"In {self.formula!r}, {name!r} duplicates what is in {listed(sources)} (they are "
            "collinear), so the data cannot tell their effects apart. Leave one out."
        )


def triangle_of(matrices: Floats) -> Floats:
    return np.asarray(np.linalg.qr(matrices, mode="r"))


def weighted_triangle(matrix: Floats, target: Floats, weights: Floats) -> Floats:
    """A square R, by QR of blocks of rows, which keeps the digits that X'X would lose."""
    size = matrix.shape[1] + 1
    triangle = np.empty((0, size))
    for start in range(0, len(matrix), _QR_ROWS):
        rows = slice(start, start + _QR_ROWS)
        block = np.column_stack([matrix[rows], target[rows]]) * np.sqrt(weights[rows, None])
        triangle = triangle_of(np.vstack([triangle, block]))
    return np.pad(triangle, ((0, size - len(triangle)), (0, 0)))


def redundant(triangles: Floats) -> np.ndarray:
    """Which columns of each triangle add nothing. Only the first such is sure to be right."""
    diagonal = np.diagonal(triangles, axis1=-2, axis2=-1)
    return np.abs(diagonal) <= COLLINEAR_BELOW * np.linalg.norm(triangles, axis=-2)


def first_redundant(triangle: Floats) -> int | None:
    return next(map(int, np.flatnonzero(redundant(triangle))), None)
