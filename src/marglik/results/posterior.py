"""Weighted posterior draws, and statistics of them."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from marglik.arrays import Floats, Ints, Values
from marglik.errors import InputError
from marglik.numerics.weights import normalised, resample
from marglik.priors.atoms.values import AtomValues
from marglik.priors.rows import take_rows

LEVEL = 0.95
INTERVAL = (0.025, 0.975)
ONE_SD_LEVELS = (0.1587, 0.5, 0.8413)
# How much of a long array a table shows, when it cannot show everything.
FIRST_ELEMENTS = 8

# One sequence of names for each axis of an array.
AxisLabels = Sequence[Sequence[str]]


class Statistics(NamedTuple):
    """One scalar's posterior. `low` and `high` bound its central interval."""

    name: str
    mean: float
    sd: float
    low: float
    median: float
    high: float


@dataclass(frozen=True, eq=False)
class Posterior:
    """Rows of parameter values with importance weights.

    `values` holds the parameters and then the derived quantities; `log_priors` holds each prior
    entry's log density at each row. `independent` is false for the particles of an annealing run.
    `labels` names the places along the axes of some of the values.
    """

    values: Values = field(default_factory=dict)
    log_weights: Floats = field(default_factory=lambda: np.empty(0))
    log_likelihoods: Floats = field(default_factory=lambda: np.empty(0))
    log_priors: Mapping[str, Floats] = field(default_factory=dict)
    independent: bool = True
    labels: Mapping[str, AxisLabels] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.log_weights)

    @property
    def weights(self) -> Floats:
        return normalised(self.log_weights) if len(self) else np.empty(0)

    @property
    def mean_log_likelihood(self) -> float:
        if not len(self):
            return float("nan")
        top = self.log_likelihoods.max()  # Recentred, since log L may carry a huge offset.
        return float(top + self.weights @ (self.log_likelihoods - top))

    def draws(self, n: int, rng: np.random.Generator) -> Values:
        return take_rows(self.values, rng.permutation(resample(self.log_weights, n, rng)))

    def spread_draws(self, n: int) -> Values:
        return take_rows(self.values, self.spread_rows(n))

    def spread_rows(self, n: int) -> Ints:
        """The same `n` equal-weight rows at every call, so that a summary never changes.

        Sorting first spreads them evenly along one parameter, which cuts their noise.
        """
        order = np.argsort(next(self.scalars(), ("", self.log_likelihoods))[1])
        return order[resample(self.log_weights[order], n, np.random.default_rng(0))]

    def element_label(self, name: str, index: tuple[int, ...]) -> str:
        axes = self.labels.get(name)
        return element_label(
            name, [axes[axis][at] for axis, at in enumerate(index)] if axes else index
        )

    def elements(self, name: str) -> Iterator[tuple[str, np.ndarray]]:
        """Each numeric element under a label such as `effect[3]`; atoms give their count."""
        values = self.values[name]
        if isinstance(values, AtomValues):
            yield f"count of {name}", values.count
        elif is_numeric(values):
            for index in np.ndindex(values.shape[1:]):
                yield self.element_label(name, index), values[(slice(None), *index)]

    def scalars(self) -> Iterator[tuple[str, np.ndarray]]:
        """The elements of every value."""
        for name in self.values:
            yield from self.elements(name)

    @property
    def sizes(self) -> dict[str, int]:
        """How many elements each numeric value has."""
        return {
            name: 1 if isinstance(values, AtomValues) else math.prod(values.shape[1:])
            for name, values in self.values.items()
            if isinstance(values, AtomValues) or is_numeric(values)
        }

    def leading_scalars(self, most: int) -> list[tuple[str, np.ndarray]]:
        """At most this many, in order. Long arrays are cut first, so that they hide no other."""
        sizes = self.sizes
        each = next(
            (k for k in range(most, 1, -1) if sum(min(n, k) for n in sizes.values()) <= most), 1
        )
        if sum(sizes.values()) > most:
            each = min(each, FIRST_ELEMENTS)
        names = set(sorted(sizes, key=lambda name: sizes[name] > 1)[:most])
        return [
            pair for name in sizes if name in names for pair in islice(self.elements(name), each)
        ]

    def statistics(self, most: int | None = None, level: float = LEVEL) -> list[Statistics]:
        columns = self.scalars() if most is None else self.leading_scalars(most)
        weights, tails = self.weights, tails_of(level)
        return [statistics_of(label, column, weights, tails) for label, column in columns]

    def median_and_spread(self, name: str) -> Floats:
        """(2, *shape): the median, and half the central 68%. Any posterior has these."""
        low, median, high = np.quantile(
            self.values[name], ONE_SD_LEVELS, axis=0, weights=self.weights, method="inverted_cdf"
        )
        return np.array([median, (high - low) / 2])

    def categories(self, coded: Container[str] = ()) -> Iterator[tuple[str, dict[str, float]]]:
        """Each label's probability, largest first, for text and the numbers named in `coded`."""
        for name, values in self.values.items():
            if not isinstance(values, AtomValues) and (name in coded or not is_numeric(values)):
                for index in np.ndindex(values.shape[1:]):
                    labels = [str(value) for value in values[(slice(None), *index)]]
                    ranked = sorted(shares(labels, self.weights).items(), key=lambda row: -row[1])
                    yield self.element_label(name, index), dict(ranked)


def tails_of(level: float) -> tuple[float, float]:
    """The probabilities below the two ends of a central interval."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"An interval's level lies between 0 and 1, as 0.68 does; got {level!r}.")
    return round((1 - level) / 2, 15), round((1 + level) / 2, 15)


def statistics_of(
    label: str, column: np.ndarray, weights: Floats, tails: tuple[float, float]
) -> Statistics:
    values = column.astype(float)
    low, median, high = quantiles(values, weights, (tails[0], 0.5, tails[1]))
    with np.errstate(over="ignore", invalid="ignore"):
        mean = median + weights @ (values - median)
        sd = np.sqrt(weights @ np.square(values - mean))
    return Statistics(label, *map(float, (mean, sd, low, median, high)))


def is_numeric(values: np.ndarray) -> bool:
    return values.dtype.kind in "biuf"


def element_label(name: str, index: Sequence[int | str]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def shares(labels: Any, weights: Floats) -> dict[Any, float]:
    """The total weight of each distinct label, in the labels' order."""
    distinct, codes = np.unique(labels, return_inverse=True)
    return dict(zip(distinct.tolist(), np.bincount(codes, weights).tolist(), strict=True))


def quantiles(values: Floats, weights: Floats, levels: Any) -> Floats:
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")
