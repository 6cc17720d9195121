"""Weighted posterior draws, and statistics of them."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from marglik.arrays import Floats, Values
from marglik.numerics.weights import normalised, resample
from marglik.priors.atoms.values import AtomValues
from marglik.priors.rows import take_rows

INTERVAL = (0.025, 0.975)


class Statistics(NamedTuple):
    """One scalar's posterior. `low` and `high` bound its central 95%."""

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
    """

    values: Values = field(default_factory=dict)
    log_weights: Floats = field(default_factory=lambda: np.empty(0))
    log_likelihoods: Floats = field(default_factory=lambda: np.empty(0))
    log_priors: Mapping[str, Floats] = field(default_factory=dict)
    independent: bool = True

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

    def scalars(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each numeric element under a label such as `effect[3]`; atoms give their count."""
        for name, values in self.values.items():
            if isinstance(values, AtomValues):
                yield f"count of {name}", values.count
            elif is_numeric(values):
                for index in np.ndindex(values.shape[1:]):
                    yield element_label(name, index), values[(slice(None), *index)]

    def statistics(self, most: int | None = None) -> list[Statistics]:
        weights, rows = self.weights, []
        for label, column in islice(self.scalars(), most):
            values = column.astype(float)
            low, median, high = quantiles(values, weights, (INTERVAL[0], 0.5, INTERVAL[1]))
            with np.errstate(over="ignore", invalid="ignore"):
                mean = median + weights @ (values - median)
                sd = np.sqrt(weights @ np.square(values - mean))
            rows.append(Statistics(label, *map(float, (mean, sd, low, median, high))))
        return rows

    def categories(self, coded: Container[str] = ()) -> Iterator[tuple[str, dict[str, float]]]:
        """Each label's probability, largest first, for text and the numbers named in `coded`."""
        for name, values in self.values.items():
            if not isinstance(values, AtomValues) and (name in coded or not is_numeric(values)):
                for index in np.ndindex(values.shape[1:]):
                    labels = [str(value) for value in values[(slice(None), *index)]]
                    ranked = sorted(shares(labels, self.weights).items(), key=lambda row: -row[1])
                    yield element_label(name, index), dict(ranked)


def is_numeric(values: np.ndarray) -> bool:
    return values.dtype.kind in "biuf"


def element_label(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def shares(labels: Any, weights: Floats) -> dict[Any, float]:
    """The total weight of each distinct label, in the labels' order."""
    distinct, codes = np.unique(labels, return_inverse=True)
    return dict(zip(distinct.tolist(), np.bincount(codes, weights).tolist(), strict=True))


def quantiles(values: Floats, weights: Floats, levels: Any) -> Floats:
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")
