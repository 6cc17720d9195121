"""Formulas over columns with any names.

formulaic reads a name as Python would, so `M.F` is an attribute and `body mass` an error. Each
column therefore goes in under a plain alias, and comes back under its own name.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token

from marglik.errors import InputError
from marglik.tables.columns import find_column

MAX_COEFFICIENTS = 1000
_ALIAS = re.compile(r"_column(\d+)_")
_NOT_A_COLUMN = r"""'[^']*'|"[^"]*"|\b(?:np|contr)\.[\w.]+|\b(?:True|False|None)\b"""
# A name followed by one of these is a function or a keyword.
_END_OF_NAME = r"(?!\w|\s*\(|\s*=(?!=))"


@dataclass(frozen=True)
class Parsed:
    """A formula whose sides are written in aliases."""

    text: str
    response: Any
    predictors: Any
    columns: tuple[str, ...]

    def restored(self, aliased: object) -> str:
        return _restored(str(aliased), self.columns)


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
    if text.count("~") != 1 or not all(text.strip().split("~")):
        raise InputError(f'A formula is written "response ~ predictors", unlike {text!r}.')
    columns = tuple(frame.columns)
    aliased = _aliased(text, frame)
    in_response = positions_in(aliased.partition("~")[0])
    others = [
        alias(at)
        for at, name in enumerate(columns)
        if name not in not_in_dot and at not in in_response
    ]
    with explained(text, columns):
        _refuse_arithmetic(aliased, text, columns)
        if len(others) > MAX_COEFFICIENTS and any(each.token == "." for each in tokenize(aliased)):
            raise InputError(
                f"The dot in {text!r} stands for {len(others):,} columns, and the limit is "
                f"{MAX_COEFFICIENTS:,}. Name the predictors."
            )
        formula = Formula(aliased, _context={"__formulaic_variables_available__": others})
    if isinstance(formula.rhs, tuple) or len(formula.lhs) != 1 or not in_response:
        raise InputError(f"{text!r} must have one response, and one list of predictors.")
    if set(in_response) <= set(positions_in(formula.rhs)):
        raise InputError(f"{text!r} has its response among its predictors.")
    return Parsed(text.strip(), formula.lhs, formula.rhs, columns)


@contextmanager
def explained(text: str, columns: Sequence[str]) -> Iterator[None]:
    """Report formulaic's errors in the user's own names."""
    try:
        yield
    except InputError:
        raise
    except (FormulaicError, SyntaxError, TypeError, ValueError) as error:
        cause = _restored(str(error).partition("\n")[0], columns)
        raise InputError(f"Cannot use the formula {text!r}: {cause}") from error


def _restored(aliased: str, columns: Sequence[str]) -> str:
    return _ALIAS.sub(lambda found: columns[int(found[1])], aliased)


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
    pieces = re.split(r"\s*[-+*/:^()~]\s*", name)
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
            name = _restored(before, columns)
            raise InputError(
                f"In {text!r}, a power of {name} would mean {name} itself. Write I({name}^2) for "
                f"its square, or poly({name}, 2) for a quadratic."
            )
        is_lone = positions_in(after) and tokens.count(after) == 1
        if operator == "-" and is_lone and "." not in tokens:
            name = _restored(after, columns)
            raise InputError(
                f"In {text!r}, a minus removes a term, but there is no {name} to remove. For a "
                f"difference, write I(... - {name}); for a negative slope, just + {name}."
            )
