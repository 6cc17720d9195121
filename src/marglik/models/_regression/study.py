"""From a table and formulas to designs: the same rows and response for every formula."""

import math
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.models._regression.aliases import alias, positions_in
from marglik.models._regression.design import Design, weighted_triangle
from marglik.models._regression.formula import MAX_COEFFICIENTS, Parsed, parse
from marglik.models._regression.groupings import groupings_of, identifier_notes
from marglik.models._regression.hypotheses import hypothesis_of
from marglik.models._regression.response import (
    COUNTS,
    OUTCOMES,
    Response,
    checked_response,
    family_names,
    ordered_response,
)
from marglik.models._regression.variables import Evaluated, evaluate, variable, without_unused
from marglik.tables.cells import listed
from marglik.tables.columns import as_frame, complete_rows, find_column, numbers_of, place

MIN_ROWS = 3
MAX_DESIGN_CELLS = 250_000_000
_FAMILIES_WITH = {"exposure": COUNTS, "trials": OUTCOMES, "errors": ("gaussian",)}


@dataclass(frozen=True)
class Roles:
    """The columns that have a part other than response or predictor, and how to read some."""

    exposure: str | None = None
    trials: str | None = None
    weights: str | None = None
    errors: str | None = None
    levels: Sequence[str] | None = None
    paired: str | None = None
    dates: str | None = None


class Study:
    """The rows that are complete for all the formulas, and the response that they share."""

    def __init__(
        self,
        data: Any,
        formulas: Sequence[str],
        family: str | Sequence[str] = "gaussian",
        roles: Roles | None = None,
    ) -> None:
        frame, roles = as_frame(data), roles or Roles()
        if not formulas:
            raise InputError('Give at least one formula, such as "y ~ x".')
        self.families = family_names(family)
        self.roles = {
            role: find_column(frame, name)
            for role in ("exposure", "trials", "weights", "errors", "paired")
            if (name := getattr(roles, role)) is not None
        }
        not_in_dot = (frame.attrs.get("row_labels"), *self.roles.values())
        self.formulas = [parse(text, frame, not_in_dot) for text in formulas]
        _refuse_repeats(self.formulas)
        self._refuse_idle(roles)

        notes = list(frame.attrs.get("notes", ()))
        self.origins: dict[str, pd.Timestamp] = {}
        self._rows = self._complete_rows(frame, roles.dates, notes)
        self.variables = pd.DataFrame(
            {
                alias(list(frame.columns).index(name)): without_unused(column)
                for name, column in self._rows.items()
            },
            index=self._rows.index,
        )
        self.response = self._response(roles.levels, notes)

    def designs(self) -> Iterator[Design]:
        """One at a time, since each may be large."""
        return map(self.design, self.formulas)

    def design(self, formula: Parsed) -> Design:
        whole, built = self.whole_design(formula)
        design = whole.identified()
        if not formula.hypothesis:
            return design
        return replace(design, hypothesis=hypothesis_of(formula, design, built, self.variables))

    def whole_design(self, formula: Parsed) -> tuple[Design, Evaluated]:
        """With every column, whether or not the rows can tell them apart."""
        self._check_size(formula)
        built, response = self.evaluate(formula, formula.predictors), self.response
        matrix, has_intercept = built.matrix, built.terms[:1] == ("1",)
        centres, offset = np.zeros(len(built.names)), self._offset(formula)
        if has_intercept:
            means = response.weights @ matrix / response.n_rows
            centres[1:] = np.where(np.ptp(matrix, axis=0) == 0, matrix[0], means)[1:]
            matrix -= centres
        target = response.values - offset
        target -= has_intercept * response.mean(target)
        reducible = frozenset(
            formula.restored(term)
            for term in formula.predictors
            if len(term.factors) > 1 and any(map(built.is_category, term.factors))
        )
        groupings, notes = groupings_of(formula, self.variables, response, self.families)
        notes += identifier_notes(formula, built, self.variables)
        triangle = weighted_triangle(matrix, target, response.weights)
        design = Design(
            formula.text,
            response,
            built.names,
            built.terms,
            has_intercept,
            matrix,
            centres,
            offset,
            triangle,
            formula,
            self.variables,
            self.origins,
            reducible=reducible,
            groupings=groupings,
            notes=tuple(notes),
        )
        return design, built

    def evaluate(self, formula: Parsed, side: Any) -> Evaluated:
        return evaluate(formula, side, self.variables)

    def column(self, role: str) -> pd.Series:
        return self._rows[self.roles[role]]

    def _refuse_idle(self, roles: Roles) -> None:
        given = {*self.roles, *("trials" for each in self.formulas if each.trials is not None)}
        for role, families in _FAMILIES_WITH.items():
            if role in given and not set(families) & set(self.families):
                raise InputError(
                    f"A column of {role} applies only to the {' or '.join(families)} family."
                )
        if "errors" in given and len(self.families) > 1:
            raise InputError("A column of errors applies only to the gaussian family.")
        if roles.levels is not None and "ordinal" not in self.families:
            raise InputError("An order of levels applies only to the ordinal family.")

    def _complete_rows(self, frame: pd.DataFrame, dates: str | None, notes: list[str]) -> Any:
        everything = " ".join(each.expressions for each in self.formulas)
        grouping = [term.grouping for each in self.formulas for term in each.groups]
        columns = {}
        for at in positions_in([everything, grouping]):
            name = find_column(frame, frame.columns[at])
            as_categories = f"C({alias(at)}" in everything or alias(at) not in everything
            columns[name], origin = variable(frame, name, as_categories, dates, notes)
            if origin is not None:
                self.origins[name] = origin
        for role, name in self.roles.items():
            if role == "paired":
                columns[name], _ = variable(frame, name, True, dates, notes)
            else:
                columns[name] = numbers_of(frame, name)
        used = pd.DataFrame(columns, index=frame.index)
        complete = complete_rows(used, notes, 2 if self.roles else MIN_ROWS)
        if "weights" in self.roles:
            complete = complete & (used[self.roles["weights"]] != 0).to_numpy()
            if not complete.any():
                raise InputError(f"The weights {self.roles['weights']!r} are all zero.")
        return used if complete.all() else used[complete]

    def _response(self, order: Sequence[str] | None, notes: list[str]) -> Response:
        name, column = self._shared_response()
        trials, readings = self._trials(), []
        levels: tuple[str, ...] = ()
        for family in self.families:
            if family == "ordinal":
                values, levels = ordered_response(column, name, order, notes)
            else:
                values = checked_response(column, name, family, trials, notes)
            readings.append(values)
        if not all(np.array_equal(each, values) for each in readings):
            raise InputError(
                f"The families {listed(self.families)} read {name!r} differently, so they cannot "
                "be compared."
            )
        weights, errors = self._positive("weights"), self._positive("errors")
        if weights is not None and (weights % 1).any():
            raise InputError(
                f"Weights count how often a row occurred, but {self.roles['weights']!r} is not a "
                f"whole number on {place(self._rows, int((weights % 1 != 0).argmax()))}. For "
                "measurements of known precision, give their standard errors as --errors."
            )
        counts = trials is not None or set(self.families) == {"poisson"}
        return Response(
            name,
            values,
            np.ones(len(values)) if weights is None else weights,
            tuple(dict.fromkeys(notes)),
            trials,
            errors,
            self._positive("exposure"),
            levels,
            needs_a_spare_row=errors is None and not counts,
            role_names=self._trials_name(trials) | self.roles,
        )

    def _trials_name(self, trials: Floats | None) -> dict[str, str]:
        """In new rows, the trials of `cbind(hits, n - hits)` are `n`."""
        if trials is None:
            return {}
        alike = (name for name, column in self._rows.items() if np.array_equal(column, trials))
        return {"trials": next(alike, "trials")}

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
        plain = re.sub(r"^C\((\w+)\)$", r"\1", str(formula.response))
        if plain in self.variables:
            return self.variables[plain]
        built = self.evaluate(formula, formula.response)
        if len(built.names) != 1:
            raise InputError(f"The response of {formula.text!r} must be one column of numbers.")
        return pd.Series(built.matrix[:, 0], self._rows.index)

    def _trials(self) -> Floats | None:
        given = [self.column("trials").to_numpy()] if "trials" in self.roles else []
        given += [self._numbers(f, f.trials) for f in self.formulas if f.trials is not None]
        if not all(np.array_equal(each, given[0]) for each in given):
            raise InputError("The formulas have different trials, and so different responses.")
        return given[0] if given else None

    def _offset(self, formula: Parsed) -> Floats:
        if formula.offset is None:
            return np.zeros(len(self._rows))
        return self._numbers(formula, formula.offset)

    def _numbers(self, formula: Parsed, side: Any) -> Floats:
        return self.evaluate(formula, side).matrix[:, 0]

    def _positive(self, role: str) -> Floats | None:
        if role not in self.roles:
            return None
        values = self.column(role).to_numpy()
        if (values <= 0).any():
            where = place(self._rows, int((values <= 0).argmax()))
            raise InputError(
                f"The column of {role}, {self.roles[role]!r}, must be positive, but is not on "
                f"{where}."
            )
        return values

    def _check_size(self, formula: Parsed) -> None:
        """Refuse a column of identifiers before it becomes a column for each row."""
        n_rows, levels = len(self.variables), {}
        sides = [formula.predictors, *(term.effects for term in formula.groups)]
        for at in positions_in(sides):
            column, name = self.variables[alias(at)], formula.columns[at]
            if column.dtype.kind == "f" and f"C({alias(at)}" not in str(sides):
                continue
            levels[at] = column.nunique()
            if levels[at] == 1:
                raise InputError(
                    f"Column {name!r} is constant: every row has {listed(column[:1])}."
                )
            most = self.response.n_rows + (not self.response.needs_a_spare_row)
            if levels[at] >= min(most, MAX_COEFFICIENTS):
                raise InputError(
                    f"Column {name!r} has {levels[at]:,} different values, too many for "
                    f"categories ({listed(column[:3])}, ...). Leave it out, as in "
                    f"'y ~ . - {name}', or, if it names groups, write (1 | {name})."
                )
        n_columns = sum(
            math.prod(levels.get(at, 2) - 1 for at in positions_in(term))
            for side in sides
            for term in side
        )
        if not n_columns and len(self.formulas) == 1:
            raise InputError(f"{formula.text!r} has no terms. For no predictors, write 'y ~ 1'.")
        if n_columns > MAX_COEFFICIENTS or n_columns * n_rows > MAX_DESIGN_CELLS:
            raise InputError(
                f"{formula.text!r} needs {n_columns:,} coefficients on {n_rows:,} rows. The limits "
                f"are {MAX_COEFFICIENTS:,} coefficients and {MAX_DESIGN_CELLS:,} cells."
            )


def _refuse_repeats(formulas: Sequence[Parsed]) -> None:
    """A model given twice would take a double share of the prior."""
    seen: dict[Hashable, Parsed] = {}
    for formula in formulas:
        if (earlier := seen.setdefault(formula.meaning, formula)) is not formula:
            raise InputError(f"{earlier.text!r} and {formula.text!r} are the same model.")
