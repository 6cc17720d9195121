"""What a formula may say in R, lme4 and brms, and formulaic does not read."""

import ast
import re

from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token

from marglik.models._regression.aliases import QUOTED

# The function that makes a condition 0 or 1. It is left out of the names that users see.
AS_NUMBER = "_as_number_"


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Like `re.split` with a group, but blind to what is in brackets or quotes."""
    pieces, depth, start = [], 0, 0
    for found in re.finditer(rf"{QUOTED}|[(\[{{]|[)\]}}]|(?P<cut>{separator})", text):
        depth += (found[0] in ("(", "[", "{")) - (found[0] in (")", "]", "}"))
        if found["cut"] and not depth:
            pieces += [text[start : found.start()].strip(), found[0].strip()]
            start = found.end()
    return [*pieces, text[start:].strip()]


def response_and_trials(left: str) -> tuple[str, str]:
    """From `cbind(successes, failures)` or `successes | trials(n)`; otherwise no trials."""
    if found := re.fullmatch(r"\s*(.+?)\s*\|\s*trials\((.+)\)\s*", left):
        return found[1], found[2]
    if found := re.fullmatch(r"\s*cbind\((.+)\)\s*", left):
        counts = split_outside_brackets(found[1], ",")[::2]
        if len(counts) == 2:
            successes = counts[0] if counts[0].isidentifier() else f"I({counts[0]})"
            return successes, f"({counts[0]}) + ({counts[1]})"
    return left, ""


def special_terms(right: str) -> tuple[str, list[list[str]], list[str]]:
    """The ordinary terms; each group term as its effects, bar and grouping; and the offsets."""
    pieces = ["+", *split_outside_brackets(right, "[-+]")]
    ordinary, bars, offsets = "", [], []
    for sign, term in zip(pieces[::2], pieces[1::2], strict=True):
        found = re.fullmatch(r"(?s)(offset)?\s*\((.*)\)", term)
        if found and _closes_last(term):
            parts = split_outside_brackets(found[2], r"\|\|?")
            if found[1]:
                offsets.append(found[2] if sign == "+" else f"-({found[2]})")
                continue
            if sign == "+" and len(parts) == 3:
                bars.append(parts)
                continue
        ordinary += f" {sign} {term}"
    ordinary = ordinary.removeprefix(" + ")
    return ordinary if ordinary.strip() or not (bars or offsets) else "1", bars, offsets


def _closes_last(term: str) -> bool:
    """Whether the first bracket to open is the last to close, unlike in `(a + b):(c + d)`."""
    return len(split_outside_brackets(term, r"[^\s\w]")) == 1


def with_counted_conditions(formula: str) -> str:
    """Make conditions count as 0 or 1 in sums, where NumPy would take + for "or"."""
    for code in {each.token for each in tokenize(formula) if each.kind is Token.Kind.PYTHON}:
        tree = ast.parse(code.strip(), mode="eval")
        counted = ast.unparse(_CountConditions().visit(tree))
        if AS_NUMBER in counted and AS_NUMBER not in code:
            formula = formula.replace(code, counted)
    return formula


class _CountConditions(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        is_sum = isinstance(node.op, ast.Add | ast.Sub)
        if is_sum and _may_be_condition(node.left) and _may_be_condition(node.right):
            node.left, node.right = _counted(node.left), _counted(node.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.USub) and _may_be_condition(node.operand):
            node.operand = _counted(node.operand)
        return node


def _may_be_condition(node: ast.expr) -> bool:
    match node:
        case ast.BinOp(op=ast.BitAnd() | ast.BitOr() | ast.Mult()):
            return _may_be_condition(node.left) and _may_be_condition(node.right)
        case ast.Call(func=ast.Attribute() | ast.Name(id="I")):  # such as g.isin([...])
            return True
    return isinstance(node, ast.Compare)


def _counted(node: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(AS_NUMBER), [node], [])
