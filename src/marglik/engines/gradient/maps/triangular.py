"""Coordinates that are each normal given the hubs and a few parents.

value = offset(hubs) + sum of links(hubs) * parents' values + scale(hubs) * x
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.gradient import loops
from marglik.engines.gradient.maps.features import Features
from marglik.engines.gradient.maps.image import Given
from marglik.engines.gradient.maps.sparsity import Tree


@dataclass(frozen=True)
class Triangular:
    tree: Tree
    features: Features
    offsets: Floats  # (features, coordinates)
    log_scales: Floats  # (features, coordinates)
    links: Floats  # (features, links)
    span: Floats  # (2, hubs), within which it was fitted

    @property
    def columns(self) -> Ints:
        return self.tree.order

    @cached_property
    def _log_det(self) -> Floats:
        return self.log_scales.sum(axis=1)

    def forward(self, x: Floats, hubs: Floats) -> Given:
        features, through_features = self.features.forward(hubs)
        scales, links = features @ self.log_scales, features @ self.links
        own = np.exp(scales, out=scales) * x
        values = features @ self.offsets
        values += own
        loops.descend(*self.tree.layout, links, values)

        def pull_back(slopes: Floats) -> tuple[Floats, Floats]:
            loops.ascend(*self.tree.layout, links, slopes, values)
            along = slopes @ self.offsets.T + links @ self.links.T + self._log_det
            along += np.multiply(own, slopes, out=own) @ self.log_scales.T
            return np.multiply(slopes, scales, out=slopes), through_features(along)

        return Given(values, lambda: features @ self._log_det, pull_back)

    def inverse(self, values: Floats, hubs: Floats) -> Floats:
        features = self.features.at(hubs)
        own = self.tree.unlinked(features @ self.links, values) - features @ self.offsets
        return own * np.exp(-features @ self.log_scales)
