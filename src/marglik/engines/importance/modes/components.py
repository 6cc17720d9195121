"""Which parameters make up a model's interchangeable components, such as planets or clusters."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.contract import Target
from marglik.engines.weighted.cloud import Cloud
from marglik.priors.families.family import Family
from marglik.priors.families.ordered import Ordered
from marglik.priors.prior import Prior
from marglik.priors.spaces.joint import JointPrior
from marglik.priors.spaces.space import LatentSpace

MOST_COMPONENTS = 30
MOST_ATTRIBUTES = 8  # of one length; every subset of them is tried
APART = 4.0  # latents
ROUNDING = 1e-6  # of log L, which may be in single precision


@dataclass(frozen=True)
class Attribute:
    """What may hold a value for each of `count` components: an array, or numbered scalars.

    With a `prior`, its elements share their latents, so it is their values that change places.
    """

    columns: Ints
    count: int
    prior: Prior | None = None

    def get(self, z: Floats) -> Floats:
        own = z[:, self.columns]
        own = own if self.prior is None else self.prior.from_latent(own)
        return own.reshape(len(z), self.count, -1)

    def put(self, z: Floats, values: Floats) -> None:
        if self.prior is not None:
            values = self.prior.to_latent(values.reshape(len(z), *self.prior.shape), None)
        z[:, self.columns] = values.reshape(len(z), -1)

    def permute(self, z: Floats, orders: Ints) -> None:
        self.put(z, np.take_along_axis(self.get(z), orders[:, :, None], axis=1))


def attributes_of(space: LatentSpace) -> list[Attribute]:
    if not isinstance(space, JointPrior):
        return []
    found, numbered = [], defaultdict(list)
    for name, entry in space.entries.items():
        columns, shape = np.arange(space.ndim)[space.columns[name]], space.shapes[name]
        numbered[re.sub(r"\d+|_[a-z]$", "", name), shape].append(columns)
        if shape and isinstance(entry, Prior) and not isinstance(entry, Family):
            found += [] if entry.is_discrete else [Attribute(columns, shape[0], entry)]
        elif shape and len(columns) == np.prod(shape):
            found.append(Attribute(columns, shape[0]))
    found += [
        Attribute(np.concatenate(each), len(each))
        for each in numbered.values()
        if len(set(map(len, each))) == 1
    ]
    return [each for each in found if 1 < each.count <= MOST_COMPONENTS and len(each.columns)]


def _is_ordered(attribute: Attribute) -> bool:
    return isinstance(attribute.prior, Ordered) and len(attribute.prior.shape) == 1


def find_groups(space: LatentSpace, target: Target, points: Floats) -> tuple[Ints, ...]:
    """The sets of attributes whose first two elements can be swapped without changing log L.

    An ordered attribute cannot be swapped, so its first two elements are made equal.
    """
    attributes, groups = attributes_of(space), []
    for count in {each.count for each in attributes}:
        alike = [i for i, each in enumerate(attributes) if each.count == count]
        keys = [i for i in alike if _is_ordered(attributes[i])]
        others = [i for i in alike if not isinstance(attributes[i].prior, Ordered)]
        others = others[:MOST_ATTRIBUTES]
        subsets = [s for size in range(len(others) + 1) for s in combinations(others, size)]
        if len(subsets) * len(points) > target.calls_left // 10:
            continue
        z, swap = points.copy(), np.tile([1, 0, *range(2, count)], (len(points), 1))
        for each in (
            attributes[i] for i in alike if space.is_discrete[attributes[i].columns].all()
        ):
            # Equal values would hide a swap.
            z[:, each.columns.reshape(count, -1)[:2]] = np.array([[-APART], [APART]])
        for key in keys:
            attributes[key].permute(z, np.maximum(np.arange(count), np.ones_like(swap)))
        swapped = np.repeat(z[None], len(subsets), axis=0)
        for each, subset in zip(swapped, subsets, strict=True):
            for i in subset:
                attributes[i].permute(each, swap)
        log_l = Cloud.evaluate(swapped.reshape(-1, space.ndim), target).log_l.reshape(-1, len(z))
        same = (np.abs(log_l - log_l[0]) <= ROUNDING * (1 + np.abs(log_l[0]))).all(axis=1)
        taken: set[int] = set()
        for subset in (subsets[i] for i in np.flatnonzero(same)[1:]):
            if taken.isdisjoint(subset):
                groups.append(np.array([*([] if taken else keys[:1]), *subset]))
                taken |= set(subset)
    return tuple(groups)


class Components:
    """The groups that `find_groups` found, and coordinates in which one component can move alone.

    Under `Ordered`, one latent moves all the later values. In *unsorted* coordinates each value has
    a latent of its own, and a component that passes another takes its other attributes along.
    """

    def __init__(self, space: LatentSpace, groups: tuple[Ints, ...]) -> None:
        attributes = attributes_of(space)
        self.groups = [[attributes[i] for i in group] for group in groups]
        self.unordered = [group for group in self.groups if not _is_ordered(group[0])]
        followers = {int(group[0]): [attributes[i] for i in group[1:]] for group in groups}
        self._ordered = [
            (each, each.prior.base, followers.get(i, []))
            for i, each in enumerate(attributes)
            if isinstance(each.prior, Ordered) and _is_ordered(each)
        ]

    def unsorted(self, z: Floats) -> Floats:
        points = z.copy()
        for key, base, _ in self._ordered:
            points[:, key.columns] = base.latent(key.get(z)[:, :, 0])
        return points

    def sorted(self, points: Floats) -> Floats:
        z = points.copy()
        for key, base, followers in self._ordered:
            orders = points[:, key.columns].argsort(axis=1)
            key.put(z, base.quantile(np.sort(points[:, key.columns], axis=1)))
            for attribute in followers:
                attribute.permute(z, orders)
        return z

    def are_apart(self, first: int, second: int) -> bool:
        """Do these coordinates belong to different components of one kind?"""
        for group in self.groups:
            owners = {
                column: place * each.count // len(each.columns)
                for each in group
                for place, column in enumerate(each.columns)
            }
            if first in owners and second in owners:
                return owners[first] != owners[second]
        return False
