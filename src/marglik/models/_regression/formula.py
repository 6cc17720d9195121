"""Formulas over columns with any names.

formulaic reads a name as Python would, so `M.F` is an attribute and `body mass` an error. Each
column therefore goes in under a plain alias, and comes back under its own name.
"""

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
from marglik.models._regression.spellings import (
    AS_NUMBER,
    from_r,
    response_and_trials,
    special_terms,
    with_counted_conditions,
)
from marglik.tables.columns import find_column

MAX_COEFFICIENTS = 1000
_ALIAS = re.compile(r"_column(\d+)_")
_NOT_A_COLUMN = r"""'[^']*'|"[^"]*"|\b(?:np|contr)\.[\w.]+|\b(?:True|False|None)\b"""
# A name followed by one of these is a function or a keyword.
_END_OF_NAME = r"(?!\w|\s*\(|\s*=(?!=))"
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


def alias(position: int) -> str:
    return f"_column{position}_"


def positions_in(part: object) -> list[int]:
    """The columns that a term, or a side of a formula, uses."""
    return list(dict.fromkeys(map(int, _ALIAS.findall(str(part)))))


def parse(text: str, frame: pd.DataFrame, not_in_dot: Sequence[str | None] = ()) -> Parsed:
    """Read `y ~ terms`. A dot stands for every other column but those in `not_in_dot`."""
    if not isinstance(text, str):
        raise InputError(
            f"A formula is text, not a {type(text).__name__}. Give arrays by name, as in "
            "regression({'x': x, 'y': y}, 'y ~ x')."
        )
    equation, hypothesis = _split_off_hypothesis(text)
    if equation.count("~") != 1 or not all(equation.strip().split("~")):
        raise InputError(f'A formula is written "response ~ predictors", unlike {text!r}.')
    columns = tuple(frame.columns)
    with explained(text, columns):
        left, right = _aliased(from_r(equation, columns), frame).split("~")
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


def _split_off_hypothesis(text: str) -> tuple[str, str]:
    found = re.fullmatch(r"(?s)(.*~.*[^\s~+*:-])\s+where\s+(?![+*:])(.+)", text.strip())
    return (found[1], found[2]) if found else (text, "")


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
        if not all(map(_ALIAS.fullmatch, names)):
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
    return _ALIAS.sub(lambda found: columns[int(found[1])], aliased.replace(AS_NUMBER, ""))


def _aliased(text: str, frame: pd.DataFrame) -> str:
    columns = list(frame.columns)
    unusual = sorted((n for n in columns if _needs_no_quotes(n, columns)), key=len, reverse=True)
    bare = "|".join([*map(re.escape, unusual), r"[^\W\d]\w*(?:\.\w+\b(?!\s*\())*"])
    pattern = (
        rf"`(?P<quoted>[^`]*)`|\bQ\([\"'](?P<patsy>.*?)[\"']\)|{_NOT_A_COLUMN}"
        rf"|(?<![\w.])(?P<bare>(?i:{bare})){_END_OF_NAME}|(?P<caret>\^)"
    )

    def substitute(found: re.Match[str]) -> str:
        if found["caret"]:
            return "**"  # Inside I(...), Python would take ^ for exclusive or.
        name = found["quoted"] or found["patsy"] or found["bare"]
        return alias(columns.index(find_column(frame, name))) if name else found[0]

    return re.sub(pattern, substitute, text)


def _needs_no_quotes(name: str, columns: Sequence[str]) -> bool:
    """Whether an unusual name, written bare, could not also be read as a piece of formula."""
    pieces = re.split(r"\s*[-+*/:^()~|]\s*", name)
    is_expression = all(piece in columns or piece in ("", "0", "1") for piece in pieces)
    return (
        not name.isidentifier()
        and any(map(str.isalpha, name))
        and not (len(pieces) > 1 and is_expression)
    )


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
