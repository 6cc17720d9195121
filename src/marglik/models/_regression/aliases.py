"""Formulas over columns with any names.

formulaic reads a name as Python would, so `M.F` is an attribute and `body mass` an error. Each
column therefore goes in under a plain alias, and comes back under its own name. This module
does without formulaic, so that a mistyped column is refused before that is loaded.
"""

import re
from collections.abc import Collection, Sequence

import pandas as pd

from marglik.errors import InputError
from marglik.tables.columns import find_column

ALIAS = re.compile(r"_column(\d+)_")
_NOT_A_COLUMN = r"""'[^']*'|"[^"]*"|\b(?:np|contr)\.[\w.]+|\b(?:True|False|None)\b"""
# A name followed by one of these is a function or a keyword.
_END_OF_NAME = r"(?!\w|\s*\(|\s*=(?!=))"
_CONTRASTS = "sum|treatment|poly|helmert|diff"
QUOTED = r"""`[^`]*`|'[^']*'|"[^"]*\""""


def alias(position: int) -> str:
    return f"_column{position}_"


def positions_in(part: object) -> list[int]:
    """The columns that a term, or a side of a formula, uses."""
    return list(dict.fromkeys(map(int, ALIAS.findall(str(part)))))


def aliased_parts(text: str, frame: pd.DataFrame) -> tuple[str, str, str]:
    """The two sides of a formula, in aliases, and its hypothesis as written."""
    if not isinstance(text, str):
        raise InputError(
            f"A formula is text, not a {type(text).__name__}. Give arrays by name, as in "
            "regression({'x': x, 'y': y}, 'y ~ x')."
        )
    equation, hypothesis = _split_off_hypothesis(text)
    if equation.count("~") != 1 or not all(equation.strip().split("~")):
        raise InputError(f'A formula is written "response ~ predictors", unlike {text!r}.')
    with_aliases = _aliased(_from_r(equation, tuple(frame.columns)), frame)
    left, _, right = with_aliases.partition("~")
    return left, right, hypothesis


def _split_off_hypothesis(text: str) -> tuple[str, str]:
    found = re.fullmatch(r"(?s)(.*~.*[^\s~+*:-])\s+where\s+(?![+*:])(.+)", text.strip())
    return (found[1], found[2]) if found else (text, "")


def _from_r(text: str, columns: Collection[str]) -> str:
    """`factor(x)` as `C(x)`, `C(x, Sum)` as `C(x, contr.sum)`, and TRUE as True."""

    def substitute(found: re.Match[str]) -> str:
        if found["factor"]:
            return "C("
        if found["truth"] and found[0] not in columns:
            return found[0].title()
        is_contrast = found["contrast"] and found["contrast"] not in columns
        return f", contr.{found['contrast'].lower()}" if is_contrast else found[0]

    pattern = (
        rf"{QUOTED}|(?P<factor>(?<![\w.])(?:as\.)?factor\()"
        r"|(?P<truth>\b(?:TRUE|FALSE)\b)"
        rf"|,\s*(?P<contrast>(?i:{_CONTRASTS}))(?=\s*[,)])"
    )
    return re.sub(pattern, substitute, text)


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
