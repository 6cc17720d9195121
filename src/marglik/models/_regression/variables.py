"""A table's columns as a formula's variables, and a formula's terms as columns of numbers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor
from formulaic.transforms import C

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.models._regression.formula import Parsed, explained
from marglik.models._regression.spellings import AS_NUMBER
from marglik.tables import time_column
from marglik.tables.cells import as_text, listed
from marglik.tables.columns import holds_dates, holds_numbers, numbers_of, place


@dataclass(frozen=True)
class Evaluated:
    """One side of a formula, as numbers."""

    matrix: Floats
    names: tuple[str, ...]
    terms: tuple[str, ...]  # the term that each column belongs to
    spec: Any  # formulaic's record, which gives the same columns for other rows

    def is_category(self, factor: Any) -> bool:
        kind, _ = self.spec.encoder_state.get(factor.expr, (None, None))
        return kind is Factor.Kind.CATEGORICAL


def evaluate(
    formula: Parsed, side: Any, variables: pd.DataFrame, must_be_finite: bool = True
) -> Evaluated:
    """`side` is a part of the formula, or the `spec` of one that was evaluated before."""
    with explained(formula.text, formula.columns), np.errstate(all="ignore"):
        built = side.get_model_matrix(
            variables.reset_index(drop=True), na_action="ignore", output="numpy", context=_FUNCTIONS
        )
        matrix = np.array(built, dtype=float, order="F")
    spec = built.model_spec
    # Every number is a float by now, but a category called 4 should not be shown as 4.0.
    names = tuple(formula.restored(re.sub(r"\.0\]", "]", name)) for name in spec.column_names)
    terms = tuple(formula.restored(t) for t, columns in spec.term_indices.items() for _ in columns)
    if must_be_finite and not np.isfinite(matrix).all():
        row, at = np.argwhere(~np.isfinite(matrix))[0]
        raise InputError(
            f"{names[at]} is not a finite number on {place(variables, row)}. "
            "Remove such rows, or change the formula."
        )
    return Evaluated(matrix, names, terms, spec)


def label(value: Any) -> str:
    """A category as the table has it."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def variable(
    frame: pd.DataFrame, name: str, as_categories: bool, dates: str | None, notes: list[str]
) -> tuple[Any, pd.Timestamp | None]:
    """A column as floats or as categories and, for dates, the day from which they count."""
    column = frame[name]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array, None
    if column.dtype.kind in "biufc" or (holds_numbers(frame, name) and not as_categories):
        return numbers_of(frame, name), None
    if column.dtype.kind == "m":
        notes.append(f"{name!r} is measured in days.")
        return (column / pd.Timedelta(days=1)).to_numpy(), None
    if holds_dates(column) and not as_categories:
        times = time_column(frame, name, dates=dates)
        notes += [*times.notes, f"{name!r} is measured in days from {times.label(0)}."]
        return times.values, times.origin
    return _categories(column, name, notes), None


def spaced_alike(column: pd.Series) -> pd.Series:
    return as_text(column).str.replace("[\\s\u00a0]+", " ", regex=True)


def _categories(column: pd.Series, name: str, notes: list[str]) -> pd.Categorical:
    """Spacing cannot be seen, so it never parts two categories. Case might be meant to."""
    categories = pd.Categorical(spaced_alike(column).replace("", None))
    levels = categories.categories
    plain = levels.str.normalize("NFKC").str.casefold().str.rstrip(".,;")
    if len(alike := levels[plain.duplicated(keep=False)]):
        notes.append(f"In {name!r}, {listed(alike, 6)} count as different categories.")
    return categories


def without_unused(column: pd.Series) -> Any:
    return (
        column.to_numpy() if column.dtype.kind == "f" else column.array.remove_unused_categories()
    )


def _as_categories(
    data: Any, contrasts: Any = None, *, levels: Iterable[Any] | None = None, **options: Any
) -> Any:
    """formulaic's `C`, which would merge a level that is not listed into the baseline."""
    if levels is not None:
        levels = list(levels)
        if others := [each for each in pd.Series(data).unique().tolist() if each not in levels]:
            raise InputError(
                f"levels= leaves out {listed(others)}. List every level, or remove those rows "
                "from the table."
            )
    return C(data, contrasts, levels=levels, **options)


_FUNCTIONS = {
    "C": _as_categories,
    "sqrt": np.sqrt,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "pmax": np.maximum,
    "pmin": np.minimum,
    "ifelse": np.where,
    "c": lambda *items: list(items),
    AS_NUMBER: lambda condition: condition * 1.0,
}
