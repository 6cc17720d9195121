"""Write out a formula's named shapes as one expression, with the priors that they bring."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.models._curves.expression import (
    PARAMETER,
    Tree,
    evaluate,
    names_in,
    with_parameters,
)
from marglik.models._curves.formula import Formula, read_expression
from marglik.models._curves.shapes import AMPLITUDE_WIDTH, SHAPES, Call, Scales, Term, polynomial
from marglik.priors import Normal
from marglik.priors.families.family import Family

BASELINE = "c"
_WORD = r"\b[A-Za-z_]\w*"


@dataclass
class Expansion:
    """`families` gives the numbered parameters that a name such as k stands for."""

    tree: Tree = ()
    written: list[str] = field(default_factory=list)
    priors: dict[str, Family] = field(default_factory=dict)
    derived: dict[str, Tree] = field(default_factory=dict)
    families: dict[str, tuple[str, ...]] = field(default_factory=dict)
    ordered: list[str] = field(default_factory=list)

    def add(self, tree: Tree) -> None:
        self.tree = ("+", self.tree, tree) if self.tree else tree

    def add_term(self, term: Term, names: dict[str, str], call: Call) -> None:
        trees = {old: (PARAMETER, new) for old, new in names.items()} | {"x": call.argument or ()}
        self.add(with_parameters(read_expression(term.text), trees))
        self.priors |= {names[name]: prior for name, prior in term.priors.items()}
        for name, text in term.derived.items():
            self.derived[names[name]] = with_parameters(read_expression(text), trees)
        x = call.argument_text
        words = names | {"x": f"({x})" if re.search(r"[-+*/]", x) else x}
        self.written.append(re.sub(_WORD, lambda word: words.get(word[0], word[0]), term.text))


def expanded(formula: Formula, columns: Mapping[str, Floats], y: Floats) -> Expansion:
    found = Expansion()
    taken = set(names_in(formula.free, PARAMETER) if formula.free else ())
    has_baseline = any(SHAPES[call.name].has_baseline for call in formula.shapes)
    size = float(np.ptp(y) if has_baseline else np.abs(y).max())
    baseline = {BASELINE: BASELINE + _suffix([BASELINE], taken)} if has_baseline else {}
    if has_baseline:
        prior = Normal((y.min() + y.max()) / 2, AMPLITUDE_WIDTH * size)
        found.add_term(Term(BASELINE, {BASELINE: prior}), baseline, Call("constant"))
    for call in formula.shapes:
        try:
            term, copies = _term_of(call, columns, size)
        except InputError as error:
            raise InputError(f"In {formula.text!r}, {call.name} cannot be used: {error}.") from None
        if term is None:
            continue
        own, numbers = [*term.priors, *term.derived], range(1, copies + 1) if copies > 1 else [""]
        suffix = _suffix([*own, *(f"{name}{i}" for name in own for i in numbers)], taken)
        for i in numbers:
            found.add_term(term, baseline | {name: f"{name}{i}{suffix}" for name in own}, call)
        if copies > 1:
            for name in term.priors:
                found.families[name + suffix] = tuple(f"{name}{i}{suffix}" for i in numbers)
                # Tables then list a1, a2, k1, k2.
                found.priors |= {n: found.priors.pop(n) for n in found.families[name + suffix]}
            found.ordered.append(f"{term.ordered}{suffix}")
    if formula.free:
        found.add(formula.free)
    return found


def _term_of(call: Call, columns: Mapping[str, Floats], size: float) -> tuple[Term | None, int]:
    """The term, unless it is only a baseline, and how many copies of it are asked for."""
    shape = SHAPES[call.name]
    if shape.term is None or call.argument is None:
        return None, 0
    n = 1 if call.count is None and shape.term is not polynomial else call.count
    if n is None or n not in shape.counts:
        raise InputError(f"write {shape.usage(call.name)}")
    x = evaluate(call.argument, columns, {})
    if not np.isfinite(x).all():
        raise InputError(f"{call.argument_text} is undefined in some rows")
    if np.ptp(x) == 0:
        raise InputError(f"{call.argument_text} is the same in every row")
    if shape.term is polynomial:
        return polynomial(Scales(x, size), n) if n else None, 1
    return shape.term(Scales(x, size)), n


def _suffix(names: list[str], taken: set[str]) -> str:
    """What keeps these names apart from those that are taken, to which they are then added."""
    suffixes = (f"_{i}" if i > 1 else "" for i in count(1))
    suffix = next(each for each in suffixes if taken.isdisjoint(name + each for name in names))
    taken.update(name + suffix for name in names)
    return suffix
