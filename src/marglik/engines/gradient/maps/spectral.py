"""Coordinates that are all tied together: the identity, stretched along some orthonormal axes.

values = means(hubs) + scales(hubs) * stretched(x)
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.gradient.maps.features import Features
from marglik.engines.gradient.maps.image import Given


@dataclass(frozen=True)
class Spectral:
    columns: Ints
    features: Features
    means: Floats  # (features, coordinates)
    log_scales: Floats  # (features, coordinates)
    axes: Floats  # (axes, coordinates)
    log_stretches: Floats  # (features, axes)

    @classmethod
    def diagonal(
        cls, columns: Ints, features: Features, means: Floats, log_scales: Floats
    ) -> "Spectral":
        none = np.empty((0, len(columns))), np.empty((len(features), 0))
        return cls(columns, features, means, log_scales, *none)

    @cached_property
    def _log_det(self) -> Floats:
        return self.log_scales.sum(axis=1) + self.log_stretches.sum(axis=1)

    def forward(self, x: Floats, hubs: Floats) -> Given:
        features, through_features = self.features.forward(hubs)
        scales = np.exp(features @ self.log_scales if hubs.size else self.log_scales)
        stretches, along_axes = np.exp(features @ self.log_stretches), x @ self.axes.T
        excess = stretches - 1
        offsets = scales * (x + (along_axes * excess) @ self.axes if len(self.axes) else x)

        def pull_back(slopes: Floats) -> tuple[Floats, Floats]:
            along = slopes @ self.means.T + (slopes * offsets) @ self.log_scales.T + self._log_det
            slopes *= scales
            if len(self.axes):
                rates = slopes @ self.axes.T
                along += (rates * along_axes * stretches) @ self.log_stretches.T
                slopes += (rates * excess) @ self.axes
            return slopes, through_features(along)

        return Given(features @ self.means + offsets, lambda: features @ self._log_det, pull_back)

    def inverse(self, values: Floats, hubs: Floats) -> Floats:
        features = self.features.at(hubs)
        shaped = (values - features @ self.means) * np.exp(-features @ self.log_scales)
        return self.stretched(shaped, -features)

    def stretched(self, x: Floats, features: Floats) -> Floats:
        """Negative features undo it."""
        if not len(self.axes):
            return x
        return x + (x @ self.axes.T * np.expm1(features @ self.log_stretches)) @ self.axes
