"""A small autoregressive network: each coordinate is a Gaussian mixture given those before it.

See Uria et al. (2013) for the density, and Germain et al. (2015) for the masks. The network works
on a *table* with a column for each point: a row of ones, the coordinates, then the hidden units.
Each layer reads all the rows above its own. Single precision is twice as fast, and far finer than
any conditional width.
"""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats, Ints, Singles
from marglik.numerics.gaussians import LOG_2PI

LAYERS = 2
KERNELS = 3
LARGEST_INPUT = 30.0
LARGEST_LOG_SCALE = 5.0
CACHE_COLUMNS = 512
FAINTEST = -25.0  # log share; smaller ones make subnormal numbers, which are very slow


@dataclass(frozen=True)
class Kernels:
    """The conditional mixtures. Each array is (kernels, coordinates, points)."""

    means: Singles
    log_scales: Singles
    log_shares: Singles

    @classmethod
    def of(cls, outputs: Singles) -> "Kernels":
        means, raw_scales, logits = outputs.reshape(3, KERNELS, -1, outputs.shape[-1])
        logits = np.maximum(logits - logits.max(axis=0), FAINTEST)
        log_scales = LARGEST_LOG_SCALE * np.tanh(raw_scales / LARGEST_LOG_SCALE)
        return cls(means, log_scales, logits - np.log(np.exp(logits).sum(axis=0)))

    def whiten(self, x: Singles) -> Singles:
        return (x - self.means) * np.exp(-self.log_scales)

    def weigh(self, white: Singles) -> tuple[Floats, Singles]:
        """The log density of each point, and each kernel's part in it."""
        terms = self.log_shares - self.log_scales - 0.5 * white**2
        top = terms.max(axis=0)
        parts = np.exp(np.maximum(terms - top, FAINTEST))
        total = parts.sum(axis=0)
        constant = len(top) * LOG_2PI / 2
        return (top + np.log(total)).sum(axis=0, dtype=float) - constant, parts / total


@dataclass(frozen=True)
class Network:
    """A hidden layer's rows are its units' values, then their gates. The last layer is linear."""

    layers: tuple[Singles, ...]

    @classmethod
    def random(cls, ndim: int, units: int, rng: np.random.Generator) -> "Network":
        """About a standard normal density, with the kernels set a little apart."""
        *hidden, last = masks(ndim, units)
        layers = [
            rng.standard_normal(mask.shape, np.float32) * mask / np.sqrt(mask.sum(1, keepdims=True))
            for mask in hidden
        ]
        output = np.zeros_like(last).reshape(3, KERNELS, ndim, -1)
        output[0, :, :, 0], output[1, :, :, 0] = np.linspace(-0.8, 0.8, KERNELS)[:, None], -0.3
        return cls((*layers, output.reshape(last.shape)))

    @property
    def units(self) -> int:
        """In each hidden layer."""
        return len(self.layers[0]) // 2

    def run(self, x: Singles) -> tuple[Kernels, Singles, list[tuple[Singles, Singles]]]:
        """For (coordinates, points): the kernels, the table, and each layer's values and gates."""
        table, factors, units = self._blank_table(x.shape[1]), [], self.units
        np.clip(x, -LARGEST_INPUT, LARGEST_INPUT, out=table[1 : 1 + len(x)])
        for layer in self.layers[:-1]:
            above = layer.shape[1]
            sums = layer @ table[:above]
            factors.append((sums[:units], np.tanh(sums[units:])))
            np.multiply(*factors[-1], out=table[above : above + units])
        return Kernels.of(self.layers[-1] @ table), table, factors

    def log_densities(self, x: Floats, widths: tuple[float, ...]) -> Floats:
        """(widths, n): with every kernel that many times as wide."""
        densities = np.empty((len(widths), len(x)))
        for start in range(0, len(x), CACHE_COLUMNS):
            columns = as_columns(x[start : start + CACHE_COLUMNS])
            kernels = self.run(columns)[0]
            white = kernels.whiten(columns)
            for row, width in zip(densities, widths, strict=True):
                row[start : start + CACHE_COLUMNS] = kernels.weigh(white / width)[0]
        return densities - x.shape[1] * np.log(widths)[:, None]

    def whiten(
        self, x: Floats, widths: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Ints, Floats]:
        """Draw the kernels that made `x`: its noise, those kernels, and their log probability."""
        columns = as_columns(x)
        kernels = self.run(columns)[0]
        white = kernels.whiten(columns)
        chosen = _choose(kernels.weigh(np.divide(white, widths, dtype=np.float32))[1], rng)[None]
        noise = np.take_along_axis(white, chosen, 0)[0].T.astype(float)
        return noise, chosen[0].T, np.take_along_axis(kernels.log_shares, chosen, 0)[0].sum(axis=0)

    def unwhiten(
        self, noise: Floats, rng: np.random.Generator, chosen: Ints | None = None
    ) -> tuple[Floats, Floats]:
        """Points from noise, by kernels given or drawn, and those kernels' log probability."""
        chunks = [
            slice(at, at + 2 * CACHE_COLUMNS) for at in range(0, len(noise), 2 * CACHE_COLUMNS)
        ]
        parts = [
            self._unwhiten_rows(noise[c], rng, None if chosen is None else chosen[c])
            for c in chunks
        ]
        x, log_chance = map(np.concatenate, zip(*parts, strict=True))
        return x, log_chance

    def _unwhiten_rows(
        self, noise: Floats, rng: np.random.Generator, chosen: Ints | None
    ) -> tuple[Floats, Floats]:
        size, ndim = noise.shape
        table, x, points = self._blank_table(size), np.empty((ndim, size)), np.arange(size)
        edges, log_chance = (
            _last_inputs(ndim, self.units).searchsorted(np.arange(ndim + 1)),
            np.zeros(size),
        )
        for i in range(ndim):
            kernels = Kernels.of(self.layers[-1][i::ndim] @ table)
            k = _choose(np.exp(kernels.log_shares), rng)[0] if chosen is None else chosen[:, i]
            scale = np.exp(kernels.log_scales[k, 0, points])
            x[i] = kernels.means[k, 0, points] + scale * noise[:, i]
            log_chance += kernels.log_shares[k, 0, points]
            table[1 + i] = np.clip(x[i], -LARGEST_INPUT, LARGEST_INPUT)
            units = np.arange(edges[i], edges[i + 1])
            for layer in self.layers[:-1] if len(units) else ():
                above = layer.shape[1]
                sums = layer[np.concatenate([units, self.units + units])] @ table[:above]
                table[above + units] = sums[: len(units)] * np.tanh(sums[len(units) :])
        return x.T, log_chance

    def _blank_table(self, size: int) -> Singles:
        table = np.zeros((self.layers[-1].shape[1], size), np.float32)
        table[0] = 1
        return table


def as_columns(x: Floats) -> Singles:
    return np.ascontiguousarray(x.T, dtype=np.float32)


def masks(ndim: int, units: int) -> list[Singles]:
    """For each layer, the weights that keep a coordinate's kernels blind to it and later ones."""
    seen = _last_inputs(ndim, units)
    rows = np.concatenate([[-1], np.arange(ndim), np.tile(seen, LAYERS)])
    hidden = [np.tile(seen, 2)[:, None] >= rows[: 1 + ndim + k * units] for k in range(LAYERS)]
    output = np.tile(np.arange(ndim), 3 * KERNELS)[:, None] > rows
    return [mask.astype(np.float32) for mask in (*hidden, output)]


def _last_inputs(ndim: int, units: int) -> Ints:
    """The last coordinate that each unit sees. Early ones govern more, so they get more units."""
    return ((ndim - 1) * (np.arange(units) / units) ** 1.3).astype(int)


def _choose(shares: Singles, rng: np.random.Generator) -> Ints:
    return (shares[:-1].cumsum(axis=0) < rng.random(shares.shape[1:])).sum(axis=0)
