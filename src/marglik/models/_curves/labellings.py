"""Terms that can change places, such as two exponentials: the evidence counts every labelling."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats, Ints, Values
from marglik.models._curves.expression import (
    LEAVES,
    PARAMETER,
    Tree,
    leaves,
    names_in,
    with_parameters,
)
from marglik.priors.families.family import Family

# A term cannot take another's place if that place's priors make it this many nats less likely.
UNLIKELY_PLACE = 20.0


@dataclass(frozen=True)
class Group:
    """Each role, such as the rate, has the name of its parameter in each of the terms."""

    roles: tuple[tuple[str, ...], ...]

    @property
    def size(self) -> int:
        return len(self.roles[0])

    def has_like_priors(self, priors: Mapping[str, Family]) -> bool:
        return all(are_alike([priors[name] for name in role]) for role in self.roles)

    def reordered(self, p: Values, orders: Ints) -> Values:
        """Each point's terms in the order of its row of `orders`."""
        moved = dict(p)
        for role in self.roles:
            taken = np.take_along_axis(_table(p, role), orders, axis=1)
            moved |= zip(role, taken.T, strict=True)
        return moved

    def sorted(self, p: Values, key: tuple[str, ...]) -> Values:
        return self.reordered(p, _table(p, key).argsort(axis=1))

    def suitability(self, p: Values, priors: Mapping[str, Family]) -> Floats:
        """(places, terms, points): the log prior of each term's values in each place."""
        total = np.zeros((self.size, self.size, 1))
        for role in self.roles:
            values = _table(p, role).T
            total = total + [np.broadcast_to(priors[n].log_pdf(values), values.shape) for n in role]
        return total

    def orders(self, point: Values, priors: Mapping[str, Family]) -> Iterator[list[int]]:
        """The labellings of one point that the priors give a chance."""
        fits = self.suitability(point, priors)[:, :, 0]
        allowed = fits >= np.diagonal(fits) - UNLIKELY_PLACE

        def completed(order: list[int]) -> Iterator[list[int]]:
            spare = [term for term in range(self.size) if term not in order]
            if not spare:
                yield order
            elif allowed[len(order) :, spare].any(axis=0).all():
                for term in spare:
                    yield from completed([*order, term]) if allowed[len(order), term] else ()

        return completed([])


def groups_in(tree: Tree) -> list[Group]:
    """The operands of a sum or product that are written alike, but for parameters of their own."""
    uses = Counter(name for kind, name in leaves(tree) if kind == PARAMETER)

    def within(node: Tree) -> Iterator[Group]:
        if node[0] in LEAVES:
            return
        is_chain = node[0] in ("+", "-", "*")
        alike = defaultdict(list)
        for at, operand in enumerate(_chained(node, node[0] == "*") if is_chain else node[1:]):
            here = Counter(name for kind, name in leaves(operand) if kind == PARAMETER)
            own = [name for name in names_in(operand, PARAMETER) if here[name] == uses[name]]
            form = with_parameters(operand, {name: (PARAMETER, i) for i, name in enumerate(own)})
            alike[form if is_chain else at].append((operand, own))
        for members in alike.values():
            if len(members) > 1 and members[0][1]:
                yield Group(tuple(zip(*(own for _, own in members), strict=True)))
            else:
                yield from within(members[0][0])

    return list(within(tree))


def _chained(node: Tree, is_product: bool) -> list[Tree]:
    if node[0] == ("*" if is_product else "+"):
        return [*_chained(node[1], is_product), *_chained(node[2], is_product)]
    if node[0] == "-" and not is_product:
        return [*_chained(node[1], is_product), ("negative", node[2])]
    return [node]


def _table(p: Values, role: tuple[str, ...]) -> Floats:
    return np.column_stack([p[name] for name in role])


def are_alike(priors: Sequence[Family]) -> bool:
    first = priors[0]
    return all(
        each is first
        or (
            (each.fusion_key or each) == (first.fusion_key or first)
            and np.array_equal(each.parameters, first.parameters)
        )
        for each in priors
    )
