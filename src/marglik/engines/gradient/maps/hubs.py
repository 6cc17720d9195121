"""The joint shape of the hubs: a Gaussian copula."""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.gradient.maps.image import Image
from marglik.engines.gradient.maps.warps import Margins


@dataclass(frozen=True)
class Hubs:
    columns: Ints
    centre: Floats
    spread: Floats
    mixing: Floats
    margins: Margins

    def __len__(self) -> int:
        return len(self.columns)

    @classmethod
    def none(cls) -> "Hubs":
        return cls.fit(np.empty((1, 0)), np.empty(0, dtype=int), np.ones(1))

    @classmethod
    def fit(cls, positions: Floats, columns: Ints, weights: Floats) -> "Hubs":
        draws = positions[:, columns]
        centre = weights @ draws
        spread = np.sqrt(weights @ (draws - centre) ** 2)
        standard = (draws - centre) / spread
        margins = Margins.fit(standard, weights)
        scores = margins.inverse(standard)
        scores /= np.sqrt(weights @ scores**2)
        # The ridge keeps a root for hubs whose draws all lie on one line.
        mixing = np.linalg.cholesky(scores.T * weights @ scores + 1e-8 * np.eye(len(centre)))
        return cls(columns, centre, spread, mixing, margins)

    def standardised(self, values: Floats) -> Floats:
        return (values - self.centre) / self.spread

    def forward(self, x: Floats) -> Image:
        standard, stretch, bend = self.margins.forward(x @ self.mixing.T)
        stretch *= self.spread
        return Image(
            self.centre + self.spread * standard,
            lambda: np.log(stretch * np.diagonal(self.mixing)).sum(axis=1),
            lambda slopes: (slopes * stretch + bend) @ self.mixing,
        )

    def inverse(self, values: Floats) -> Floats:
        return np.linalg.solve(self.mixing, self.margins.inverse(self.standardised(values)).T).T
