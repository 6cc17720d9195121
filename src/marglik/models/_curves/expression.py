"""Arithmetic on columns and parameters, as a tree that a saved file can hold."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

# A leaf, such as (COLUMN, "t"), or the name of an operation followed by its operands.
Tree = Sequence[Any]
NUMBER, COLUMN, PARAMETER = LEAVES = "number", "column", "parameter"
# In a value that is linear in some parameters, the key of the part that multiplies none of them.
OFFSET = ""


def _as_number(comparison: np.ufunc) -> Callable[[Any, Any], Any]:
    """1 or 0, so that comparisons add up. What is undefined stays so."""
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, comparison(a, b))


def _where(condition: Any, then: Any, otherwise: Any) -> Any:
    return np.where(np.isnan(condition), np.nan, np.where(condition, then, otherwise))


OPERATORS: dict[str, Callable[..., Any]] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power},
    "%": np.mod,
    "negative": np.negative,
    **{"<": _as_number(np.less), "<=": _as_number(np.less_equal), "==": _as_number(np.equal)},
    **{">": _as_number(np.greater), ">=": _as_number(np.greater_equal)},
    "!=": _as_number(np.not_equal),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log10", "log2", "log1p")},
    **{name: getattr(np, name) for name in ("sqrt", "abs", "sign", "floor", "hypot")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "atan2", "asinh")},
    **{name: getattr(special, name) for name in ("erf", "erfc", "expit", "gamma", "j0", "j1")},
    **{"min": np.minimum, "max": np.maximum, "where": _where},
}
OPERATIONS = OPERATORS | FUNCTIONS


class NotLinearError(Exception):
    """The expression is not linear in all of those parameters at once."""


def evaluate(tree: Tree, columns: Mapping[str, Any], parameters: Mapping[str, Any]) -> Any:
    """The value, which is NaN where it is undefined. Columns and parameters must broadcast."""
    return linear_parts(tree, columns, parameters, ())[OFFSET]


@np.errstate(all="ignore")
def linear_parts(
    tree: Tree, columns: Mapping[str, Any], parameters: Mapping[str, Any], linear: Sequence[str]
) -> dict[str, Any]:
    """What multiplies each of the `linear` parameters, and the `OFFSET` if there is one."""

    def parts(node: Tree) -> dict[str, Any]:
        kind, first = node[:2]
        if kind not in LEAVES:
            return _combined(kind, [parts(each) for each in node[1:]])
        if kind == PARAMETER:
            return {first: 1.0} if first in linear else {OFFSET: parameters[first]}
        return {OFFSET: columns[first] if kind == COLUMN else float(first)}

    return parts(tree)


def _combined(kind: str, operands: list[dict[str, Any]]) -> dict[str, Any]:
    operation = OPERATIONS[kind]
    varying = {at for at, each in enumerate(operands) if each.keys() != {OFFSET}}
    is_sum = kind in ("+", "-", "negative")
    if is_sum or (kind == "where" and varying and 0 not in varying):
        varying = set(range(not is_sum, len(operands)))
    elif varying and not ((kind == "*" and len(varying) == 1) or (kind, varying) == ("/", {0})):
        raise NotLinearError

    def part(key: str) -> Any:
        if kind == "+" and (key in operands[0]) != (key in operands[1]):
            return (operands[0] | operands[1])[key]
        keys = [key if at in varying else OFFSET for at in range(len(operands))]
        return operation(*(each.get(own, 0.0) for each, own in zip(operands, keys, strict=True)))

    return {key: part(key) for key in [k for at in varying for k in operands[at]] or [OFFSET]}


def linear_among(tree: Tree, candidates: Sequence[str]) -> tuple[str, ...]:
    """As many as the expression is linear in at once, with preference to the earlier ones."""
    ones = [dict.fromkeys(names_in(tree, kind), 1.0) for kind in (COLUMN, PARAMETER)]
    found: tuple[str, ...] = ()
    for name in candidates:
        try:
            linear_parts(tree, ones[0], ones[1], (*found, name))
        except NotLinearError:
            continue
        found += (name,)
    return found


def leaves(tree: Tree) -> Iterator[Tree]:
    if tree[0] in LEAVES:
        yield tree
    else:
        for operand in tree[1:]:
            yield from leaves(operand)


def names_in(tree: Tree, kind: str) -> tuple[str, ...]:
    """The columns or the parameters, in the order in which they appear."""
    return tuple(dict.fromkeys(name for own, name in leaves(tree) if own == kind))


def replaced(tree: Tree, new_leaf: Callable[[str, Any], Tree]) -> Tree:
    if tree[0] in LEAVES:
        return new_leaf(*tree)
    return tree[0], *(replaced(operand, new_leaf) for operand in tree[1:])


def with_parameters(tree: Tree, trees: Mapping[str, Tree]) -> Tree:
    """The tree with those parameters replaced by these trees."""
    return replaced(
        tree,
        lambda kind, name: trees[name] if kind == PARAMETER and name in trees else (kind, name),
    )
