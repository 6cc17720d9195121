"""A formula's columns and terms as plain data, from which its design is made again at new rows."""

import ast
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import DataMismatchWarning
from formulaic.parser.types import Factor, Term

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.models._regression.aliases import alias, positions_in
from marglik.models._regression.formula import Parsed
from marglik.models._regression.spellings import AS_NUMBER
from marglik.models._regression.variables import Evaluated, evaluate, label, spaced_alike
from marglik.tables.cells import listed

# Each term as the expressions of its factors.
Terms = Sequence[Sequence[str]]

# All that a saved formula may call. Each works a row at a time, or remembers what it learnt.
_FUNCTIONS = {
    *("I", "C", "c", "abs", "round", "sqrt", "log", "log1p", "log2", "log10", "exp", "exp2"),
    *("exp10", "center", "scale", "standardize", "poly", "bs", "cc", "cr", "cs", AS_NUMBER),
    *("Treatment", "Poly", "Sum", "Helmert", "Diff", "sin", "cos", "pmax", "pmin", "ifelse"),
}
_METHODS = {"isin", "between", "clip", "abs", "round"}
_OF_NUMPY = {"where", "clip", "round", "isin", "digitize", "pi", "e", "inf"}
_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class Input:
    """One column at the rows of the data: numbers, days from `origin`, or places in `levels`."""

    position: int
    name: str
    values: np.ndarray
    levels: list[Any] | None = None
    is_number: bool = True  # to the formula
    is_ordered: bool = False
    origin: str | None = None

    @classmethod
    def of(
        cls, position: int, name: str, column: pd.Series, is_label: bool, origin: Any
    ) -> "Input":
        if column.dtype.kind != "f":
            levels = column.cat.categories.tolist()
            levels = [each if isinstance(each, str | int | float) else str(each) for each in levels]
            codes, is_ordered = column.cat.codes.to_numpy(), bool(column.cat.ordered)
            return cls(position, name, codes, levels, False, is_ordered)
        if is_label and origin is None:
            codes, numbers = pd.factorize(column, sort=True)
            return cls(position, name, codes, numbers.tolist())
        return cls(position, name, column.to_numpy(), origin=origin and origin.isoformat())

    def as_given(self) -> np.ndarray:
        if self.levels is not None:
            return np.array([label(each) for each in self.levels])[self.values]
        if self.origin is not None:
            return (pd.Timestamp(self.origin) + pd.to_timedelta(self.values, "D")).to_numpy()
        return self.values

    def variable(self, given: np.ndarray | None = None) -> Any:
        """What the formula sees, at the rows of the data or at those given."""
        if self.levels is None:
            if given is None:
                return self.values
            return given if self.origin is None else (given - np.datetime64(self.origin)) / _DAY
        codes = self.values
        if given is not None:
            texts, known = self.labels(given), [label(each) for each in self.levels]
            codes = pd.Index(known).get_indexer(texts)
            if (codes < 0).any():
                raise InputError(
                    f"{self.name!r} is {listed(texts[codes < 0][:1].tolist())} in a new row, but "
                    f"the data have only {listed(known, 12)}."
                )
        if self.is_number:
            return np.array(self.levels, dtype=float)[codes]
        return pd.Categorical.from_codes(codes, self.levels, self.is_ordered)

    def labels(self, given: np.ndarray) -> np.ndarray:
        """New values as text, spelt as the data's are."""
        if self.levels is None:
            return np.array([label(each) for each in self.variable(given).tolist()])
        known = {label(each) for each in self.levels}
        by_number = {each: label(each) for each in self.levels if not isinstance(each, str)}
        by_number |= {"True": "1", "False": "0"} if self.is_number else {}
        distinct, codes = np.unique(given.astype(str), return_inverse=True)
        numbers = pd.to_numeric(distinct, errors="coerce")
        tidied = spaced_alike(pd.Series(distinct))
        texts = [
            text if text in known else by_number.get(number, by_number.get(tidy, tidy))
            for text, number, tidy in zip(distinct.tolist(), numbers, tidied, strict=True)
        ]
        return np.array(texts)[codes]


class Side:
    """One list of terms, which has learnt its centres, knots and categories from the data."""

    def __init__(self, text: str, terms: Terms, inputs: Iterable[Input]) -> None:
        if unknown := not_row_wise(terms):
            raise ValueError(f"its formula has {unknown}")
        self.terms, used = terms, positions_in(terms)
        self.inputs = [each for each in inputs if each.position in used]
        names = {each.position: each.name for each in self.inputs}
        columns = tuple(names.get(at, "") for at in range(max(used, default=0) + 1))
        self.formula = Parsed(text, None, None, columns)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self._learnt[0]

    def at_data(self) -> Evaluated:
        terms = Formula([Term(map(_factor, each)) for each in self.terms], _ordering="none")
        n_rows = len(self.inputs[0].values) if self.inputs else 1
        variables = {alias(each.position): each.variable() for each in self.inputs}
        return evaluate(self.formula, terms, pd.DataFrame(variables, index=range(n_rows)))

    def at(self, rows: Mapping[str, np.ndarray]) -> Floats:
        """(rows, columns), or (1, columns) if no term has an input."""
        variables = {alias(each.position): each.variable(rows[each.name]) for each in self.inputs}
        frame = pd.DataFrame(variables, index=None if variables else [0])
        with warnings.catch_warnings():
            # formulaic would take a category that it has not met for the baseline.
            warnings.simplefilter("error", DataMismatchWarning)
            try:
                return evaluate(self.formula, self._learnt[1], frame, must_be_finite=False).matrix
            except DataMismatchWarning as error:
                raise InputError(
                    f"In {self.formula.text!r}, a new row has a category that the data lack."
                ) from error

    @cached_property
    def _learnt(self) -> tuple[tuple[str, ...], Any]:
        built = self.at_data()
        return built.names, built.spec


def terms_of(side: Iterable[Any]) -> list[list[str]]:
    return [[factor.expr for factor in term.factors] for term in side]


def is_only_a_label(position: int, terms: Terms) -> bool:
    """Whether a column forms categories or groups, and is nowhere a number."""
    uses = (expr for term in terms for expr in term if position in positions_in(expr))
    return all(re.match(rf"C\({alias(position)}[,)]", expr) for expr in uses)


def not_row_wise(terms: Terms) -> str:
    """The first expression that is more than arithmetic and known functions, if there is one."""
    expressions = (expr for term in terms for expr in term)
    return next((each for each in expressions if not _is_row_wise(_tree(each))), "")


def _tree(expression: str) -> ast.expr:
    try:
        return ast.parse(expression.strip(), mode="eval").body
    except SyntaxError as error:
        raise ValueError(f"{expression!r} is not an expression") from error


def _is_row_wise(node: ast.expr) -> bool:
    match node:
        case ast.Constant():
            return True
        case ast.Name(id=name):
            return name in _FUNCTIONS or [name] == [alias(at) for at in positions_in(name)]
        case ast.Attribute(value=ast.Name(id="np"), attr=name):
            found = vars(np).get(name)
            return name in _OF_NUMPY or (isinstance(found, np.ufunc) and not found.signature)
        case ast.Attribute(value=ast.Name(id="contr"), attr=name):
            return name.isalpha()
        case ast.Attribute(value=value, attr=name):
            return name in _METHODS and _is_row_wise(value)
        case ast.Call(func=function, args=arguments, keywords=words):
            return all(map(_is_row_wise, [function, *arguments, *(each.value for each in words)]))
        case ast.BinOp(op=ast.MatMult()):
            return False
        case ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.List() | ast.Tuple():
            parts = (each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr))
            return all(map(_is_row_wise, parts))
    return False


def _factor(expression: str) -> Factor:
    methods: dict[type, str] = {ast.Constant: "literal", ast.Name: "lookup"}
    return Factor(expression, eval_method=methods.get(type(_tree(expression)), "python"))
