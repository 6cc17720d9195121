"""A small autoregressive network: each coordinate is a Gaussian mixture given those before it.

See Uria et al. (2013) for the density, and Germain et al. (2015) for the masks. The network works
on a *table* with a column for each point: a row of ones, the coordinates, then the hidden units.
Each layer reads all the rows above its own. Single precision is twice as fast, and far finer than
any conditional width.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marglik.arrays import Floats, Ints, Singles
from marglik.numerics.gaussians import LOG_2PI

LAYERS = 2
KERNELS = 3
LARGEST_INPUT = 30.0
LARGEST_LOG_SCALE = 5.0
CACHE_COLUMNS = 512
FAINTEST = -25.0  # log share; smaller ones make subnormal numbers, which are very slow


class Kernels:
    """The conditional mixtures. Each array is (kernels, coordinates, points)."""

    def __init__(self, outputs: Singles) -> None:
        self.means, raw_scales, logits = outputs.reshape(3, KERNELS, -1, outputs.shape[-1])
        self.log_scales, self.log_shares = _log_scales(raw_scales), _log_shares(logits)
        self.precisions = np.exp(-self.log_scales)  # one over each width
        self._log_heights = self.log_shares - self.log_scales

    def whiten(self, x: Singles) -> Singles:
        return (x - self.means) * self.precisions

    def weigh(self, squares: Singles) -> tuple[Floats, Singles, Singles]:
        """From whitened squares: each point's log density, each kernel's part, and their total."""
        terms = -0.5 * squares
        terms += self._log_heights
        top = terms.max(axis=0)
        terms -= top
        parts = np.exp(np.maximum(terms, FAINTEST, out=terms), out=terms)
        total = parts.sum(axis=0)
        top += np.log(total)
        return top.sum(axis=0, dtype=float) - len(top) * LOG_2PI / 2, parts, total


def _log_scales(raw: Singles) -> Singles:
    return LARGEST_LOG_SCALE * np.tanh(raw / LARGEST_LOG_SCALE)


def _log_shares(logits: Singles) -> Singles:
    logits = np.maximum(logits - logits.max(axis=0), FAINTEST)
    logits -= np.log(np.exp(logits).sum(axis=0))
    return logits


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
        table[1 : 1 + len(x)] = _tamed(x)
        for layer in self.layers[:-1]:
            above = layer.shape[1]
            sums = layer @ table[:above]
            factors.append((sums[:units], np.tanh(sums[units:])))
            np.multiply(*factors[-1], out=table[above : above + units])
        return Kernels(self.layers[-1] @ table), table, factors

    def log_densities(self, x: Floats, widths: tuple[float, ...]) -> Floats:
        """(widths, n): with every kernel that many times as wide."""
        densities = np.empty((len(widths), len(x)))
        for start in range(0, len(x), CACHE_COLUMNS):
            columns = as_columns(x[start : start + CACHE_COLUMNS])
            kernels = self.run(columns)[0]
            squares = kernels.whiten(columns) ** 2
            for row, width in zip(densities, widths, strict=True):
                row[start : start + CACHE_COLUMNS] = kernels.weigh(squares * width**-2)[0]
        return densities - x.shape[1] * np.log(widths)[:, None]

    def whiten(
        self, x: Floats, widths: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Ints, Floats]:
        """Draw the kernels that made `x`: its noise, those kernels, and their log probability."""
        columns = as_columns(x)
        kernels = self.run(columns)[0]
        white = kernels.whiten(columns)
        parts, total = kernels.weigh(np.divide(white, widths, dtype=np.float32) ** 2)[1:]
        chosen = _choose(parts / total, rng)
        places = chosen * chosen.size + np.arange(chosen.size).reshape(chosen.shape)
        log_chances = kernels.log_shares.take(places).sum(axis=0)
        return white.take(places).T.astype(float), chosen.T, log_chances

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
        log_chance, filled = np.zeros(size), 1
        for i, (output, *hidden) in enumerate(self._by_coordinate):
            means, raw_scales, logits = (output @ table[:filled]).reshape(3, KERNELS, size)
            log_shares = _log_shares(logits)
            kernel = _choose(np.exp(log_shares), rng) if chosen is None else chosen[:, i]
            places = kernel * size + points
            x[i] = means.take(places) + np.exp(_log_scales(raw_scales.take(places))) * noise[:, i]
            log_chance += log_shares.take(places)
            table[filled], filled = _tamed(x[i]), filled + 1
            for layer in hidden:
                values, gates = (layer @ table[:filled]).reshape(2, -1, size)
                np.multiply(values, np.tanh(gates), out=table[filled : filled + len(values)])
                filled += len(values)
        return x.T, log_chance

    @cached_property
    def _by_coordinate(self) -> list[list[Singles]]:
        """The weights of each coordinate's kernels, then of the units that it is the last input of.

        They read a table whose rows are in the order in which drawing fills them.
        """
        ndim, order, stages = len(self.layers[-1]) // (3 * KERNELS), [0], []
        last_inputs = _last_inputs(ndim, self.units)
        for i in range(ndim):
            stages.append([self.layers[-1][i::ndim, order]])
            order.append(1 + i)
            units = np.flatnonzero(last_inputs == i)
            for layer in self.layers[:-1] if len(units) else ():
                rows = np.zeros((2 * len(units), self.layers[-1].shape[1]), np.float32)
                rows[:, : layer.shape[1]] = layer[np.concatenate([units, self.units + units])]
                stages[-1].append(rows[:, order])
                order += (layer.shape[1] + units).tolist()
        return stages

    def _blank_table(self, size: int) -> Singles:
        table = np.empty((self.layers[-1].shape[1], size), np.float32)
        table[0] = 1
        return table


def _tamed(x: Floats) -> Floats:
    return np.minimum(np.maximum(x, -LARGEST_INPUT), LARGEST_INPUT)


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
    left, chosen = rng.random(shares.shape[1:]), np.zeros(shares.shape[1:], int)
    for share in shares[:-1]:
        left -= share
        chosen += left > 0
    return chosen
