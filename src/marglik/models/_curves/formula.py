"""Read "y ~ a * exp(-k * t)". Python's parser finds the structure, and nothing is executed."""

import ast
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from marglik.errors import InputError
from marglik.models._curves.expression import COLUMN, FUNCTIONS, NUMBER, PARAMETER, Tree
from marglik.models._curves.shapes import SHAPES, Call

LONGEST_FORMULA = 4000
DEEPEST_NESTING = 120  # Each term of a sum is one level; the code that walks a tree recurses.

_SYMBOLS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^", ast.Mod: "%"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
}
_SPELLINGS = str.maketrans(
    {"^": "**", "[": "(", "]": ")", "\u2212": "-", "\u00d7": "*", "·": "*", "²": "**2", "³": "**3"}
)
_SYNONYMS = {
    **{"ln": "log", "minimum": "min", "maximum": "max", "ifelse": "where", "pow": "^"},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh")},
    **{"poly": "polynomial", "exponentials": "exponential", "power": "power_law"},
}
_NUMERAL = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_NAME = r"[^\W\d²³](?:[^\W²³]|\.(?=\w))*"
_QUOTED = "`[^`]+`|'[^']+'|\"[^\"]+\""
_UNIT = re.compile(r"\s*([(\uff08][^()\uff08]*[)\uff09]|\[[^][]*\])$")
_MODULE = re.compile(r"^(np|numpy|math)\.")


@dataclass(frozen=True)
class Formula:
    """A sum of named shapes and of whatever else was written, which is `free`."""

    text: str
    response: str
    shapes: tuple[Call, ...]
    free: Tree | None


def read_formula(text: str, columns: Sequence[str], parameters: Collection[str]) -> Formula:
    """A name is a column if the table has it and it is not among `parameters`."""
    if not isinstance(text, str):
        raise InputError(f'A formula is text, such as "y ~ a * exp(-k * t)", not {text!r}.')
    if len(text) > LONGEST_FORMULA:
        raise InputError(f"A formula may have {LONGEST_FORMULA:,} characters, not {len(text):,}.")
    return _Reader(text.strip(), columns, parameters).formula()


def short_names(columns: Sequence[str]) -> dict[str, str]:
    """What may be typed -> the column. A heading such as "t (s)" also answers to t."""
    stems = [_UNIT.sub("", name) for name in columns]
    unique = {
        stem: name for stem, name in zip(stems, columns, strict=True) if stems.count(stem) == 1
    }
    return {stem: name for stem, name in unique.items() if stem} | {name: name for name in columns}


def read_expression(text: str) -> Tree:
    """Every name in it is a parameter."""
    reader = _Reader(text, (), ())
    return reader.tree(reader.parsed(text))


class _Reader:
    def __init__(self, text: str, columns: Sequence[str], parameters: Collection[str]) -> None:
        self.text, self.names = text, list[str]()
        self.columns = {k: v for k, v in short_names(columns).items() if k not in parameters}
        self.parameters = parameters
        # A heading such as Time (s) needs no quotes.
        odd = [c for c in self.columns if re.search(_NAME, c) and not re.fullmatch(_NAME, c)]
        headings = [rf"{re.escape(each)}(?!\w)" for each in sorted(odd, key=len, reverse=True)]
        self.token = "|".join([_QUOTED, *headings, f"(?P<numeral>{_NUMERAL})", _NAME])

    def formula(self) -> Formula:
        marks = re.finditer(f"{self.token}|(?P<mark>~|(?<![<>=!])=(?!=))", self.text)
        mark = next((each for each in marks if each["mark"]), None)
        if mark is None or not (response := self.text[: mark.start()].strip()):
            raise self.refusal(
                'it needs a column, then ~, then the curve, as in "y ~ a * exp(-k * t)"'
            )
        response = response[1:-1] if re.fullmatch(_QUOTED, response) else response
        body = self.parsed(self.text[mark.end() :])
        if not any(name in self.columns for name in self.names):
            # K and k may well differ, so case is ignored only if no column is found otherwise.
            folded = {typed.casefold(): name for typed, name in self.columns.items()}
            folded.pop(response.casefold(), None)
            spare = [name for name in self.names if name not in self.parameters]
            self.columns |= {n: folded[n.casefold()] for n in spare if n.casefold() in folded}
        shapes, free = [], None
        for term in _terms(body):
            if (call := self.shape(term)) is not None:
                shapes.append(call)
            else:
                free = self.tree(term) if free is None else ("+", free, self.tree(term))
        return Formula(self.text, response, tuple(shapes), free)

    def parsed(self, text: str) -> ast.expr:
        """Names are set aside first, so that `lambda`, `body.mass` and µ are names like others."""

        def set_aside(match: re.Match[str]) -> str:
            if match["numeral"]:
                return f" {float(match[0])!r} " if math.isfinite(float(match[0])) else "?"
            self.names.append(match[0][1:-1] if re.fullmatch(_QUOTED, match[0]) else match[0])
            return f" _{len(self.names) - 1} "

        code = " ".join(re.sub(self.token, set_aside, text).translate(_SPELLINGS).split())
        if code.count("(") != code.count(")"):
            raise self.refusal("its brackets do not match")
        try:
            body = ast.parse(code.replace("#", "?"), mode="eval").body  # There are no comments.
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            reason = "it is not arithmetic. Write every product with *, as in 2 * a * x"
            raise self.refusal(reason) from None
        level = [body]
        for _ in range(DEEPEST_NESTING):
            level = [c for n in level for c in ast.iter_child_nodes(n) if isinstance(c, ast.expr)]
        if level:
            raise self.refusal(f"it has more than {DEEPEST_NESTING} terms or levels of brackets")
        return body

    def tree(self, node: ast.expr) -> Tree:
        match node:
            case ast.Constant(value=float(value) | int(value)):
                return NUMBER, float(value)
            case ast.Name():
                return self.leaf(self.spelt(node))
            case ast.UnaryOp(op=ast.UAdd()):
                return self.tree(node.operand)
            case ast.UnaryOp(op=ast.USub()):
                return "negative", self.tree(node.operand)
            case ast.BinOp(left=ast.Name(), op=ast.Pow()) if self.is_constant(node.left, "e"):
                return "exp", self.tree(node.right)
            case ast.BinOp() if type(node.op) in _SYMBOLS:
                return _SYMBOLS[type(node.op)], self.tree(node.left), self.tree(node.right)
            case ast.Compare(ops=[op], comparators=[right]) if type(op) in _SYMBOLS:
                return _SYMBOLS[type(op)], self.tree(node.left), self.tree(right)
            case ast.Call(func=ast.Name(), keywords=[]):
                return self.call(self.function(node.func), node.args)
        raise self.refusal(f"{self.spelt(node)!r} is not arithmetic")

    def leaf(self, name: str) -> Tree:
        if name in self.columns:
            return COLUMN, self.columns[name]
        if _MODULE.sub("", name) in ("pi", "π") and name not in self.parameters:
            return NUMBER, math.pi
        return PARAMETER, name

    def call(self, name: str, arguments: list[ast.expr]) -> Tree:
        if name in SHAPES:
            raise self.refusal(
                f"the shape {name} can only be added, as in y ~ {name}(x) + constant"
            )
        if name not in FUNCTIONS and name != "^":
            raise self.refusal(
                f"there is no function {name!r}; is a * missing? The functions are "
                f"{', '.join(FUNCTIONS)}. The shapes are {', '.join(SHAPES)}"
            )
        count = 2 if name == "^" else getattr(FUNCTIONS[name], "nin", 3)
        if len(arguments) != count:
            raise self.refusal(
                f"{name} takes {count} argument{'s' * (count > 1)}, not {len(arguments)}"
            )
        return name, *map(self.tree, arguments)

    def shape(self, node: ast.expr) -> Call | None:
        match node:
            case ast.Name() if self.is_constant(node, "constant"):
                return Call("constant")
            case ast.Call(func=ast.Name(), keywords=[]) if self.function(node.func) in SHAPES:
                name = self.function(node.func)
            case _:
                return None
        match node.args:
            case [] if name == "constant":
                return Call(name)
            case [x] if name != "constant":
                return Call(name, self.tree(x), self.spelt(x))
            case [x, ast.Constant(value=float(n))] if name != "constant" and n.is_integer():
                return Call(name, self.tree(x), self.spelt(x), int(n))
        raise self.refusal(f"write {SHAPES[name].usage(name)}")

    def function(self, node: ast.expr) -> str:
        name = _MODULE.sub("", self.spelt(node)).lower()
        return _SYNONYMS.get(name, name)

    def is_constant(self, node: ast.expr, name: str) -> bool:
        return self.spelt(node) == name and not (name in self.columns or name in self.parameters)

    def spelt(self, node: ast.expr) -> str:
        code = re.sub(r"\.0\b", "", ast.unparse(node))
        return re.sub(r"_(\d+)", lambda match: self.names[int(match[1])], code)

    def refusal(self, reason: str) -> InputError:
        return InputError(f"Cannot read {self.text[:200]!r}: {reason}.")


def _terms(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        yield from _terms(node.left)
        yield node.right if isinstance(node.op, ast.Add) else ast.UnaryOp(ast.USub(), node.right)
    else:
        yield node
