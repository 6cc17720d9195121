"""Fold the n! labellings of a group of terms into one, even if their priors differ.

The likelihood is the same under every labelling, so the evidence is unchanged if the prior is
averaged over them. The run then keeps the terms in order, under one prior that covers them all, and
each point is weighted by that average over the cover.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np

from marglik.arrays import Floats, Ints, Values
from marglik.models._curves.labellings import Group, are_alike
from marglik.models._curves.linear import support_of
from marglik.numerics.weights import log_sum
from marglik.priors import LogNormal, LogUniform, Normal, Uniform
from marglik.priors.families.family import Family

MOST_UNLIKE_TERMS = 5  # Every call sums over their labellings.
# A prior this many times as dense as its cover would be a narrow peak for the run to find.
DENSEST_PRIOR = 10.0
PRIOR_GRID = np.linspace(-3, 3, 25)  # latents


@dataclass(frozen=True, eq=False)
class Fold:
    """The terms are in order of the role `key`. `covers` has the roles whose priors differ."""

    group: Group
    key: tuple[str, ...]
    priors: Mapping[str, Family]
    covers: Mapping[str, Family]

    @classmethod
    def of(cls, group: Group, key: tuple[str, ...], priors: Mapping[str, Family]) -> "Fold | None":
        covers: dict[str, Family] = {}
        for role in group.roles:
            if not are_alike(own := [priors[name] for name in role]):
                if group.size > MOST_UNLIKE_TERMS or (cover := _cover(own)) is None:
                    return None
                covers |= dict.fromkeys(role, cover)
        return cls(group, key, priors, covers)

    def log_weight(self, p: Values) -> Floats | float:
        if not self.covers:
            return 0.0
        covered = sum(cover.log_pdf(p[name]) for name, cover in self.covers.items())
        return log_sum(self._log_priors(p), axis=0) - np.log(len(self._orders)) - covered

    def unfolded(self, p: Values, rng: np.random.Generator) -> Values:
        """Each point under a labelling that is drawn by its prior."""
        if not self.covers:
            shape = len(p[self.key[0]]), self.group.size
            return self.group.reordered(p, rng.random(shape).argsort(axis=1))
        log_priors = self._log_priors(p)
        chosen = (log_priors + rng.gumbel(size=log_priors.shape)).argmax(axis=0)
        return self.group.reordered(p, self._orders[chosen])

    @cached_property
    def _orders(self) -> Ints:
        return np.array(list(permutations(range(self.group.size))))

    def _log_priors(self, p: Values) -> Floats:
        """(labellings, points), for the roles that differ."""
        unlike = tuple(role for role in self.group.roles if role[0] in self.covers)
        suits = Group(unlike).suitability(p, self.priors)
        return suits[np.arange(self.group.size), self._orders].sum(axis=1)


def _cover(priors: Sequence[Family]) -> Family | None:
    """A prior that is much like each of these, if there is one."""
    kinds, supports = set(map(type, priors)), np.array([support_of(each) for each in priors])
    cover: Family
    if kinds in ({Uniform}, {LogUniform}):
        cover = (Uniform if Uniform in kinds else LogUniform)(supports.min(), supports.max())
    elif kinds in ({Normal}, {LogNormal}):
        centres, widths = np.array([each.parameters for each in priors]).T
        family = Normal if Normal in kinds else LogNormal
        cover = family(centres.mean(), np.hypot(widths.max(), centres.std()))
    else:
        return None
    for prior in priors:
        grid = prior.quantile(PRIOR_GRID)
        if (prior.log_pdf(grid) - cover.log_pdf(grid)).max() > np.log(DENSEST_PRIOR):
            return None
    return cover
