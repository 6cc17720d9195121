"""Formulas, read by formulaic and checked for what it would silently misread."""

import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token

from marglik.errors import InputError
from marglik.models._regression.aliases import ALIAS, alias, aliased_parts, positions_in
from marglik.models._regression.spellings import (
    AS_NUMBER,
    response_and_trials,
    special_terms,
    with_counted_conditions,
)

MAX_COEFFICIENTS = 1000
_FUNCTIONS = "There are I, C, log, exp, sqrt, center, scale, poly, bs, and NumPy's, as in np.tanh."
_INSTEAD = {
    "Error": "For repeated measures, write (1 | id).",
    "relevel": "To choose the baseline, write C(g, Treatment('b')).",
    **dict.fromkeys(["s", "ns"], "For a smooth curve, write bs(x, df=5) or poly(x, 3)."),
}


@dataclass(frozen=True)
class GroupTerm:
    """`(effects | grouping)`, or with `||` if the effects are not correlated."""

    effects: Any
    grouping: tuple[str, ...]  # the aliases whose combinations are the groups
    correlated: bool


@dataclass(frozen=True)
class Parsed:
    """A formula whose parts are written in aliases."""

    text: str
    response: Any
    predictors: Any
    columns: tuple[str, ...]
    groups: tuple[GroupTerm, ...] = ()
    offset: Any = None
    trials: Any = None
    hypothesis: str = ""  # in the user's own names
    kept_terms: tuple[str, ...] = ()  # the group terms and offsets, likewise

    def restored(self, aliased: object) -> str:
        return restored(str(aliased), self.columns)

    @property
    def has_intercept(self) -> bool:
        return "1" in map(str, self.predictors)

    @property
    def expressions(self) -> str:
        """Everything that is evaluated, which leaves out the columns that only form groups."""
        effects = (term.effects for term in self.groups)
        return " ".join(
            map(str, (self.response, self.predictors, *effects, self.offset, self.trials))
        )

    @property
    def meaning(self) -> Hashable:
        """Equal for two spellings of one model."""
        groups = frozenset(
            (frozenset(term.effects), frozenset(term.grouping), term.correlated)
            for term in self.groups
        )
        hypothesis = "".join(self.hypothesis.split())
        return str(self.response), frozenset(self.predictors), groups, str(self.offset), hypothesis


def parse(text: str, frame: pd.DataFrame, not_in_dot: Sequence[str | None] = ()) -> Parsed:
    """Read `y ~ terms`. A dot stands for every other column but those in `not_in_dot`."""
    left, right, hypothesis = aliased_parts(text, frame)
    columns = tuple(frame.columns)
    with explained(text, columns):
        left, trials = response_and_trials(left)
        right, bars, offsets = special_terms(right)
        aliased = with_counted_conditions(f"{left} ~ {right}")
        _refuse_arithmetic(aliased, text, columns)
        groups = tuple(term for bar in bars for term in _group_terms(bar, text, columns))
        in_response = positions_in(f"{left} {trials}")
        taken = in_response + positions_in([offsets, [term.grouping for term in groups]])
        others = [
            alias(at)
            for at, name in enumerate(columns)
            if name not in not_in_dot and at not in taken
        ]
        if len(others) > MAX_COEFFICIENTS and any(each.token == "." for each in tokenize(aliased)):
            raise InputError(
                f"The dot in {text!r} stands for {len(others):,} columns, and the limit is "
                f"{MAX_COEFFICIENTS:,}. Name the predictors."
            )
        formula = Formula(aliased, _context={"__formulaic_variables_available__": others})
        offset, total = _one_column(" + ".join(offsets)), _one_column(trials)
    if isinstance(formula.rhs, tuple) or len(formula.lhs) != 1 or not in_response:
        raise InputError(
            f"{text!r} must have one response, and one list of predictors. A group term goes in "
            "brackets, as in 'y ~ x + (1 | g)'."
        )
    if set(positions_in(left)) <= set(positions_in([formula.rhs, bars])):
        raise InputError(f"{text!r} has its response among its predictors.")
    kept = [f"({' '.join(bar)})" for bar in bars] + [f"offset({each})" for each in offsets]
    return Parsed(
        *(text.strip(), formula.lhs, formula.rhs, columns, groups, offset, total, hypothesis),
        kept_terms=tuple(restored(each, columns) for each in kept),
    )


def _one_column(expression: str) -> Any:
    return Formula(with_counted_conditions(f"0 + I({expression})")) if expression else None


def _group_terms(pieces: Sequence[str], text: str, columns: Sequence[str]) -> Iterator[GroupTerm]:
    """One for each grouping: `a/b` stands for `a` and `a:b`."""
    effects, bar, grouping = pieces
    _refuse_arithmetic(f"~ {effects}", text, columns)
    side = Formula(with_counted_conditions(effects))
    groupings = Formula("0 + " + re.sub(r"\bC\((\w+)\)", r"\1", grouping))
    if not effects.strip() or not len(side) or not len(groupings):
        raise InputError(f"In {text!r}, a group term is written (1 | g) or (x | g).")
    for term in groupings:
        names = tuple(factor.expr for factor in term.factors)
        if not all(map(ALIAS.fullmatch, names)):
            raise InputError(
                f"In {text!r}, groups are given by columns, as in (1 | a), (1 | a:b) or "
                f"(1 | a/b), and not by {restored(str(term), columns)}."
            )
        yield GroupTerm(side, names, correlated=bar == "|" and bool(positions_in(side)))


@contextmanager
def explained(text: str, columns: Sequence[str]) -> Iterator[None]:
    """Report formulaic's errors in the user's own names."""
    try:
        yield
    except InputError:
        raise
    except (FormulaicError, SyntaxError, TypeError, ValueError) as error:
        if isinstance(error.__cause__, InputError):
            raise InputError(f"In {text!r}, {restored(str(error.__cause__), columns)}") from error
        if isinstance(error.__cause__, NameError):
            raise InputError(
                f"In {text!r}, there is no function {error.__cause__.name!r}. "
                + _INSTEAD.get(str(error.__cause__.name), _FUNCTIONS)
            ) from error
        cause = restored(str(error).partition("\n")[0], columns)
        raise InputError(f"Cannot use the formula {text!r}: {cause}") from error


def restored(aliased: str, columns: Sequence[str]) -> str:
    return ALIAS.sub(lambda found: columns[int(found[1])], aliased.replace(AS_NUMBER, ""))


def _refuse_arithmetic(aliased: str, text: str, columns: Sequence[str]) -> None:
    """A formula silently reads x^2 and x * x as x, and a - b as a."""
    response, predictors = aliased.split("~")
    if any(each.kind is Token.Kind.OPERATOR for each in tokenize(response)):
        raise InputError(
            f"{text!r} must have one response. To calculate it, write "
            f"I({text.partition('~')[0].strip()})."
        )
    tokens = ["", *(each.token for each in tokenize(predictors)), ""]
    for before, operator, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        is_power = operator == "**" or (operator in ("*", ":") and after == before)
        if is_power and positions_in(before):
            name = restored(before, columns)
            raise InputError(
                f"In {text!r}, a power of {name} would mean {name} itself. Write I({name}^2) for "
                f"its square, or poly({name}, 2) for a quadratic."
            )
        is_lone = positions_in(after) and tokens.count(after) == 1
        if operator == "-" and is_lone and "." not in tokens:
            name = restored(after, columns)
            raise InputError(
                f"In {text!r}, a minus removes a term, but there is no {name} to remove. For a "
                f"difference, write I(... - {name}); for a negative slope, just + {name}."
            )
