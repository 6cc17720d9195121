"""From a table and formulas to numbers: the same rows and response for every formula."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.models._regression.formula import (
    MAX_COEFFICIENTS,
    Parsed,
    alias,
    explained,
    parse,
    positions_in,
)
from marglik.models._regression.response import checked_response
from marglik.tables import time_column
from marglik.tables.cells import as_text, listed
from marglik.tables.columns import (
    as_frame,
    complete_rows,
    find_column,
    holds_dates,
    holds_numbers,
    numbers_of,
    place,
)

INTERCEPT = "Intercept"
MIN_ROWS = 3
MAX_DESIGN_CELLS = 250_000_000
# A column is redundant when the ones before it leave less than this share of its length.
COLLINEAR_BELOW = 1e-10
_QR_ROWS = 8192


@dataclass(frozen=True)
class Response:
    name: str
    values: Floats
    log_exposure: Floats
    notes: tuple[str, ...]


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
    triangle: Floats  # (k + 1, k + 1): R of the QR of the matrix beside the centred response

    @property
    def n_rows(self) -> int:
        return len(self.response.values)

    @property
    def response_centre(self) -> float:
        return float(self.response.values.mean()) if self.has_intercept else 0.0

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


class Study:
    """The rows that are complete for all the formulas, and the response that they share."""

    def __init__(
        self,
        data: Any,
        formulas: Sequence[str],
        family: str,
        exposure: str | None = None,
        dates: str | None = None,
    ) -> None:
        frame = as_frame(data)
        if not formulas:
            raise InputError('Give at least one formula, such as "y ~ x".')
        if exposure is not None and family != "poisson":
            raise InputError("An exposure applies only to the poisson family.")
        exposure = None if exposure is None else find_column(frame, exposure)
        not_in_dot = (frame.attrs.get("row_labels"), exposure)
        self.formulas = [parse(text, frame, not_in_dot) for text in formulas]
        _refuse_repeats(self.formulas)

        notes = list(frame.attrs.get("notes", ()))
        everything = " ".join(f"{each.response} {each.predictors}" for each in self.formulas)
        columns = {}
        for at in positions_in(everything):
            name = find_column(frame, frame.columns[at])
            columns[name] = _variable(frame, name, f"C({alias(at)}" in everything, dates, notes)
        if exposure is not None:
            columns[exposure] = numbers_of(frame, exposure)
        used = pd.DataFrame(columns, index=frame.index)
        complete = complete_rows(used, notes, MIN_ROWS)
        self._rows = used = used if complete.all() else used[complete]
        self._variables = pd.DataFrame(
            {alias(list(frame.columns).index(name)): _without_unused(used[name]) for name in used}
        )
        name, values = self._shared_response()
        values = checked_response(values.set_axis(used.index), name, family, notes)
        self.response = Response(name, values, self._log_exposure(exposure), tuple(notes))

    def designs(self) -> Iterator[Design]:
        """One at a time, since each may be large."""
        return map(self._design, self.formulas)

    def _shared_response(self) -> tuple[str, pd.Series]:
        first = self.formulas[0]
        name, values = first.restored(first.response), self._response_of(first)
        for other in self.formulas[1:]:
            if other.response != first.response and not self._response_of(other).equals(values):
                raise InputError(
                    f"{first.text!r} and {other.text!r} have different responses. An evidence is "
                    f"the probability of the response, so that of {name} cannot be compared with "
                    f"that of {other.restored(other.response)}."
                )
        return name, values

    def _response_of(self, formula: Parsed) -> pd.Series:
        if str(formula.response) in self._variables:
            return self._variables[str(formula.response)]
        matrix, names, _ = self._evaluate(formula, formula.response)
        if len(names) != 1:
            raise InputError(f"The response of {formula.text!r} must be one column of numbers.")
        return pd.Series(matrix[:, 0])

    def _log_exposure(self, name: str | None) -> Floats:
        if name is None:
            return np.zeros(len(self._rows))
        exposure = self._rows[name].to_numpy()
        if (exposure <= 0).any():
            where = place(self._rows, int((exposure <= 0).argmax()))
            raise InputError(f"The exposure {name!r} must be positive, but is not on {where}.")
        return np.log(exposure)

    def _design(self, formula: Parsed) -> Design:
        self._check_size(formula)
        matrix, names, terms = self._evaluate(formula, formula.predictors)
        if len(names) + 1 > len(matrix):
            raise InputError(
                f"Too few rows: {formula.text!r} has {len(names)} coefficients, so it needs more "
                f"than the {len(matrix)} rows that can be used."
            )
        has_intercept = terms[0] == "1"
        centres = np.zeros(len(names))
        if has_intercept:
            for at in np.flatnonzero(np.ptp(matrix, axis=0) == 0)[1:2]:
                raise InputError(f"In {formula.text!r}, {names[at]!r} is constant.")
            centres[1:] = matrix[:, 1:].mean(axis=0)
            matrix -= centres
        response = self.response.values
        triangle = _triangle_by_blocks(matrix, response - has_intercept * response.mean())
        _refuse_collinear(triangle[:-1, :-1], names, formula.text)
        return Design(
            formula.text, self.response, names, terms, has_intercept, matrix, centres, triangle
        )

    def _check_size(self, formula: Parsed) -> None:
        """Refuse a column of identifiers before it becomes a column for each row."""
        n_rows, n_columns, levels = len(self._variables), 0, {}
        for at in positions_in(formula.predictors):
            column, name = self._variables[alias(at)], formula.columns[at]
            if column.dtype.kind == "f" and f"C({alias(at)}" not in str(formula.predictors):
                continue
            levels[at] = column.nunique()
            if levels[at] == 1:
                raise InputError(
                    f"Column {name!r} is constant: every row has {listed(column[:1])}."
                )
            if levels[at] >= min(n_rows, MAX_COEFFICIENTS):
                raise InputError(
                    f"Column {name!r} has {levels[at]:,} different values, too many for "
                    f"categories ({listed(column[:3])}, ...). Leave it out, as in 'y ~ . - {name}'."
                )
        for term in formula.predictors:
            n_columns += math.prod(levels.get(at, 2) - 1 for at in positions_in(term))
        if not n_columns:
            raise InputError(f"{formula.text!r} has no terms. For no predictors, write 'y ~ 1'.")
        if n_columns > MAX_COEFFICIENTS or n_columns * n_rows > MAX_DESIGN_CELLS:
            raise InputError(
                f"{formula.text!r} needs {n_columns:,} coefficients on {n_rows:,} rows. The limits "
                f"are {MAX_COEFFICIENTS:,} coefficients and {MAX_DESIGN_CELLS:,} cells."
            )

    def _evaluate(
        self, formula: Parsed, side: Any
    ) -> tuple[Floats, tuple[str, ...], tuple[str, ...]]:
        with explained(formula.text, formula.columns), np.errstate(all="ignore"):
            built = side.get_model_matrix(
                self._variables, na_action="ignore", output="numpy", context={"sqrt": np.sqrt}
            )
            matrix = np.array(built, dtype=float, order="F")
        spec = built.model_spec
        # Every number is a float by now, but a category called 4 should not be shown as 4.0.
        names = tuple(formula.restored(re.sub(r"\.0\]", "]", name)) for name in spec.column_names)
        terms = tuple(
            formula.restored(t) for t, columns in spec.term_indices.items() for _ in columns
        )
        if not np.isfinite(matrix).all():
            row, at = np.argwhere(~np.isfinite(matrix))[0]
            raise InputError(
                f"{names[at]} is not a finite number on {place(self._rows, row)}. "
                "Remove such rows, or change the formula."
            )
        return matrix, names, terms


def _variable(
    frame: pd.DataFrame, name: str, as_categories: bool, dates: str | None, notes: list[str]
) -> Any:
    """A column as floats or as categories."""
    column = frame[name]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array
    if column.dtype.kind in "biufc" or (holds_numbers(frame, name) and not as_categories):
        return numbers_of(frame, name)
    if column.dtype.kind == "m":
        notes.append(f"{name!r} is measured in days.")
        return (column / pd.Timedelta(days=1)).to_numpy()
    if holds_dates(column) and not as_categories:
        times = time_column(frame, name, dates=dates)
        notes += [*times.notes, f"{name!r} is measured in days from {times.label(0)}."]
        return times.values
    return _categories(column, name, notes)


def _categories(column: pd.Series, name: str, notes: list[str]) -> pd.Categorical:
    """Spacing cannot be seen, so it never parts two categories. Case might be meant to."""
    text = as_text(column).str.replace("[\\s\u00a0]+", " ", regex=True)
    categories = pd.Categorical(text.replace("", None))
    levels = categories.categories
    plain = levels.str.normalize("NFKC").str.casefold().str.rstrip(".,;")
    if len(alike := levels[plain.duplicated(keep=False)]):
        notes.append(f"In {name!r}, {listed(alike, 6)} count as different categories.")
    return categories


def _without_unused(column: pd.Series) -> Any:
    return (
        column.to_numpy() if column.dtype.kind == "f" else column.array.remove_unused_categories()
    )


def _refuse_repeats(formulas: Sequence[Parsed]) -> None:
    """A model given twice would take a double share of the prior."""
    seen: dict[tuple[str, frozenset[Any]], Parsed] = {}
    for formula in formulas:
        key = (str(formula.response), frozenset(formula.predictors))
        if (earlier := seen.setdefault(key, formula)) is not formula:
            raise InputError(f"{earlier.text!r} and {formula.text!r} are the same model.")


def triangle_of(matrices: Floats) -> Floats:
    return np.asarray(np.linalg.qr(matrices, mode="r"))


def _triangle_by_blocks(matrix: Floats, response: Floats) -> Floats:
    """QR by blocks of rows, which keeps the digits that X'X would lose."""
    triangle = np.empty((0, matrix.shape[1] + 1))
    for start in range(0, len(matrix), _QR_ROWS):
        rows = slice(start, start + _QR_ROWS)
        block = np.column_stack([matrix[rows], response[rows]])
        triangle = triangle_of(np.vstack([triangle, block]))
    return triangle


def _refuse_collinear(triangle: Floats, names: tuple[str, ...], formula: str) -> None:
    lengths = np.linalg.norm(triangle, axis=0)
    for at in np.flatnonzero(np.abs(triangle.diagonal()) <= COLLINEAR_BELOW * lengths)[:1]:
        if lengths[at] == 0:
            raise InputError(f"In {formula!r}, {names[at]!r} is zero in every row.")
        shares = np.linalg.solve(triangle[:at, :at] / lengths[:at], triangle[:at, at] / lengths[at])
        sources = [names[other] for other in np.flatnonzero(np.abs(shares) > 1e-6)]
        raise InputError(
            f"In {formula!r}, {names[at]!r} duplicates what is in {listed(sources)} (they are "
            "collinear), so the data cannot tell their effects apart. Leave one out."
        )
