"""The map from standard normal variables to a posterior's positions.

hubs = margins(mixing @ x_hubs)
rest = mean(hubs) + scales(hubs) * root(hubs) @ skews(x_rest)
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.gradient.maps.features import Features
from marglik.engines.gradient.maps.roots import Root, SpectralRoot
from marglik.engines.gradient.maps.warps import Margins, Skews


@dataclass(frozen=True)
class Hubs:
    """The joint shape of the hubs: a Gaussian copula."""

    centre: Floats
    spread: Floats
    mixing: Floats
    margins: Margins
    features: Features

    def __len__(self) -> int:
        return len(self.centre)

    @classmethod
    def fit(cls, draws: Floats, weights: Floats, knots: int, probes: Floats) -> "Hubs":
        """The features span the `probes` too."""
        centre = weights @ draws
        spread = np.sqrt(weights @ (draws - centre) ** 2)
        standard = (draws - centre) / spread
        margins = Margins.fit(standard, weights)
        scores = margins.inverse(standard)
        scores /= np.sqrt(weights @ scores**2)
        # The ridge keeps a root for hubs whose draws all lie on one line.
        mixing = np.linalg.cholesky(scores.T * weights @ scores + 1e-8 * np.eye(len(centre)))
        features = Features.spanning(np.vstack([standard, (probes - centre) / spread]), knots)
        return cls(centre, spread, mixing, margins, features)

    def standardised(self, values: Floats) -> Floats:
        return (values - self.centre) / self.spread

    def inverse(self, values: Floats) -> Floats:
        return np.linalg.solve(self.mixing, self.margins.inverse(self.standardised(values)).T).T


@dataclass(frozen=True)
class Image:
    """Where the map sends some points."""

    positions: Floats
    log_det: Callable[[], Floats]
    # From the gradient of a log density over positions to that of the density over the points.
    pull_back: Callable[[Floats], Floats]


@dataclass(frozen=True)
class Transport:
    order: Ints  # the coordinates, as the root lists them and then the hubs
    hubs: Hubs
    means: Floats  # (features, rest)
    log_scales: Floats  # (features, rest)
    root: Root
    skews: Skews | None = None

    @classmethod
    def diagonal(cls, centre: Floats, scales: Floats) -> "Transport":
        size, none, square = len(centre), np.empty(0), np.empty((0, 0))
        margins = Margins(none, none, np.empty((0, 1)))
        hubs = Hubs(none, none, square, margins, Features(none, none, square, none))
        root = SpectralRoot.identity(size, 1)
        return cls(np.arange(size), hubs, centre[None], np.log(scales)[None], root)

    @property
    def n_rest(self) -> int:
        return self.means.shape[1]

    @property
    def hub_columns(self) -> Ints:
        return self.order[self.n_rest :]

    @cached_property
    def _places(self) -> Ints:
        return np.argsort(self.order)

    def forward(self, x: Floats) -> Image:
        hubs, n_rest = self.hubs, self.n_rest
        standard, stretch, bend = hubs.margins.forward(x[:, n_rest:] @ hubs.mixing.T)
        features, through_features = hubs.features.forward(standard)
        skewed = None if self.skews is None else self.skews.forward(x[:, :n_rest])
        shaped, through_root = self.root.forward(skewed[0] if skewed else x[:, :n_rest], features)
        scales = np.exp(features @ self.log_scales if len(hubs) else self.log_scales)
        offsets = scales * shaped
        listed = np.empty(x.shape)
        np.add(features @ self.means, offsets, out=listed[:, :n_rest])
        listed[:, n_rest:] = hubs.centre + hubs.spread * standard

        def log_det() -> Floats:
            total = np.log(stretch * hubs.spread * np.diagonal(hubs.mixing)).sum(axis=1)
            total += features @ self._log_scale_sums + self.root.log_det(features)
            return total + np.log(skewed[1]).sum(axis=1) if skewed else total

        def pull_back(slope: Floats) -> Floats:
            slope = slope.take(self.order, axis=1)
            rest = slope[:, :n_rest]
            inner, along_root = through_root(rest * scales)
            along = rest @ self.means.T + (rest * offsets) @ self.log_scales.T
            along += self._log_scale_sums + along_root
            along = through_features(along) + slope[:, n_rest:] * hubs.spread
            slope[:, n_rest:] = (along * stretch + bend) @ hubs.mixing
            slope[:, :n_rest] = inner * skewed[1] + skewed[2] if skewed else inner
            return slope

        return Image(listed.take(self._places, axis=1), log_det, pull_back)

    @cached_property
    def _log_scale_sums(self) -> Floats:
        return self.log_scales.sum(axis=1)

    def inverse(self, positions: Floats) -> Floats:
        rest, values = np.split(positions.take(self.order, axis=1), [self.n_rest], axis=1)
        standard = self.hubs.standardised(values)
        features = self.hubs.features.at(standard)
        shaped = (rest - features @ self.means) * np.exp(-features @ self.log_scales)
        x = self.root.solve(shaped, features)
        x = x if self.skews is None else self.skews.inverse(x)
        return np.concatenate([x, self.hubs.inverse(values)], axis=1)

    def log_density(self, positions: Floats) -> Floats:
        """Of the map's draws."""
        x = self.inverse(positions)
        return log_normal(x) - self.forward(x).log_det()


def log_normal(x: Floats) -> Floats:
    return -0.5 * (np.vecdot(x, x) + x.shape[-1] * np.log(2 * np.pi))
