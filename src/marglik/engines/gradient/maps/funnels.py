"""Coordinates that each have a scale of their own, as a coefficient has under a horseshoe prior.

Such a child is nearly normal given its partner and a few shared scales, so

child = anchor + exp(a(partner, shared)) * (b(partner, shared) + straight)

leaves a coordinate with no funnel, whether the child was stated centred or not.
"""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.gradient import loops
from marglik.engines.gradient.loops import FUNNEL_KNOTS
from marglik.engines.gradient.maps.image import Image

FARTHEST = 12.0  # standard deviations of a partner or a shared scale, past which nothing changes
# Times the sum of the squared misses, so that an exact fit is not held back; and its share.
RIDGE, RIDGE_ON_LINES = 0.05, 0.1
SWEEPS = 6
LOG_SIZE = -0.635  # the mean log size of a standard normal variable
CHILDREN_AT_ONCE = 16
GROUPS = 6
LEAST_SPREAD = 0.2  # Scales are logs or latents, so less only shows chains that have yet to spread.


@dataclass(frozen=True)
class Pairs:
    children: Ints
    partners: Ints
    shared: Ints

    def extent(self) -> int:
        return len(self.children) * (1 + len(self.shared))


@dataclass(frozen=True)
class Funnels:
    """a and b are sums of terms: a line and hinges in the partner, and of each shared scale its
    value, its square, and its products with the partner and with the middle hinge."""

    pairs: Pairs
    centre: Floats  # of every coordinate
    spread: Floats
    anchors: Floats
    terms: Floats  # (children, 2, terms), for a and b

    @classmethod
    def fit(
        cls, pairs: Pairs, draws: Floats, slopes: Floats, probes: tuple[Floats, Floats]
    ) -> "Funnels":
        """By the Fisher divergence of each child, given all else.

        `probes` are more positions and gradients. Each row serves one group of children in turn.
        """
        n, bends = len(pairs.children), np.ones(len(FUNNEL_KNOTS))
        penalty = np.r_[0, RIDGE_ON_LINES, bends, [RIDGE_ON_LINES, 1, 1, 1] * len(pairs.shared)]
        blanks = np.empty(n), np.empty((n, 2, len(penalty)))
        funnels = cls(pairs, draws.mean(axis=0), draws.std(axis=0).clip(LEAST_SPREAD), *blanks)
        for group in range(min(GROUPS, n)):
            members, more = np.arange(group, n, GROUPS), np.array(probes)[:, group::GROUPS]
            values, pulls = np.vstack([draws, more[0]]), np.vstack([slopes, more[1]])
            for at in np.array_split(members, -(-len(members) // CHILDREN_AT_ONCE)):
                features, children = funnels._features(values, at), pairs.children[at]
                found = _fitted(features, penalty, values.T[children], pulls.T[children])
                funnels.anchors[at], funnels.terms[at] = found
        return funnels

    def _features(self, x: Floats, at: Ints) -> Floats:
        own, shared = (
            self._standard(x, each)[0] for each in (self.pairs.partners[at], self.pairs.shared)
        )
        hinges = [np.sqrt(1 + (own - knot) ** 2) for knot in FUNNEL_KNOTS]
        one, middle = np.ones(own.shape), hinges[len(hinges) // 2]
        products = [each * by for each in shared for by in (one, one * each, own, middle)]
        return np.stack([one, own, *hinges, *products], axis=1)

    def _standard(self, x: Floats, columns: Ints) -> tuple[Floats, Floats]:
        """A row for each column, and its slope."""
        spread = self.spread[columns, None]
        standard = (np.ascontiguousarray(x.T[columns]) - self.centre[columns, None]) / spread
        return standard.clip(-FARTHEST, FARTHEST), (np.abs(standard) < FARTHEST) / spread

    def _sums(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """a and b, their slopes along the partners, and those along the shared scales."""
        own, own_rate = self._standard(x, self.pairs.partners)
        shared, shared_rate = self._standard(x, self.pairs.shared)
        sums, by_own = np.empty((2, 2, *own.shape))
        by_shared = np.empty((len(shared), *sums.shape))
        loops.funnel_sums(self.terms, own, shared, sums, by_own, by_shared)
        by_shared *= shared_rate[:, None, None]
        return sums, by_own * own_rate, by_shared

    def forward(self, x: Floats) -> Image:
        ((a, b), by_own, by_shared), pairs = self._sums(x), self.pairs
        scales, positions = np.exp(a), x.copy()
        offsets = scales * (b + x.T[pairs.children])
        positions[:, pairs.children] = self.anchors + offsets.T

        def pull_back(slopes: Floats) -> Floats:
            given, slopes = slopes.T[pairs.children], slopes.copy()
            along = np.array([given * offsets + 1, given * scales])
            slopes[:, pairs.children] = along[1].T
            slopes[:, pairs.partners] += (along * by_own).sum(axis=0).T
            slopes[:, pairs.shared] += np.einsum("kscn,scn->nk", by_shared, along)
            return slopes

        return Image(positions, lambda: a.sum(axis=0), pull_back)

    def inverse(self, positions: Floats) -> Floats:
        (a, b), x, children = self._sums(positions)[0], positions.copy(), self.pairs.children
        x[:, children] = (x[:, children] - self.anchors) * np.exp(-a.T) - b.T
        return x


def _fitted(
    features: Floats, penalty: Floats, values: Floats, slopes: Floats
) -> tuple[Floats, Floats]:
    """Levenberg-Marquardt steps on a and the anchor, with b solved for at each."""
    (m, size, n), gram = features.shape, features @ features.mT

    def times(terms: Floats) -> Floats:
        return (terms[:, None] @ features)[:, 0]

    def regress(targets: Floats, strength: Floats) -> Floats:
        ridged = gram + strength[:, None, None] * np.diag(penalty) + 1e-9 * np.eye(size)
        return np.linalg.solve(ridged, features @ targets[..., None])[..., 0]

    def judged(a: Floats, anchors: Floats) -> tuple[Floats, Floats, Floats]:
        scales = np.exp(times(a))
        landings = (values - anchors[:, None]) / scales + slopes * scales
        b = regress(landings, strength)
        misses = landings - times(b)
        return b, misses, np.vecdot(misses, misses) + strength * ((a * a + b * b) @ penalty)

    anchors, strength, damping = np.zeros(m), np.full(m, RIDGE * n / 10), np.full(m, 1e-4)
    a = regress(LOG_SIZE - np.log(np.abs(slopes) + 1e-300), strength)
    # A child that lies far from zero, for its scale, shows that scale better by its own size.
    sized = regress(np.log(np.abs(values) + 1e-300), strength / 100)
    sized[:, 0] -= np.log((slopes * np.exp(times(sized))).std(axis=1))
    a = np.where((judged(sized, anchors)[2] < judged(a, anchors)[2])[:, None], sized, a)
    for _ in range(SWEEPS):
        b, misses, loss = judged(a, anchors)
        scales = np.exp(times(a))
        rates = slopes * scales - (values - anchors[:, None]) / scales
        design = np.hstack([features * rates[:, None], -features, -1 / scales[:, None]])
        ridge = strength[:, None] * np.r_[penalty, penalty, 0]
        normal, index = design @ design.mT, np.arange(2 * size + 1)
        normal[:, index, index] += ridge + n * damping[:, None] + 1e-12 * normal[:, index, index]
        pull = (design @ misses[..., None])[..., 0] + ridge * np.column_stack([a, b, anchors])
        step = -np.linalg.solve(normal, pull[..., None])[..., 0]
        moved = a + step[:, :size], anchors + step[:, -1]
        helps = judged(*moved)[2] < loss
        a[helps], anchors[helps] = moved[0][helps], moved[1][helps]
        damping *= np.where(helps, 0.2, 100)
        strength = np.fmin(strength, RIDGE * np.vecdot(misses, misses) + 1e-6)
    return anchors, np.stack([a, judged(a, anchors)[0]], axis=1)
