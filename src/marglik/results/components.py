"""A summary of atoms that does not depend on how they are labelled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.numerics.matching import common_labels, recurring_labels
from marglik.priors.atoms.values import AtomValues

# Draws are chosen to hold about this many atoms, within these limits.
ATOMS_USED, FEWEST_DRAWS, MOST_DRAWS = 40_000, 100, 4000


@dataclass(frozen=True)
class Component:
    """The chance that a component exists, and each of its attributes given that it does.

    `low` and `high` bound the central 95%.
    """

    probability: float
    mean: Mapping[str, Any]
    sd: Mapping[str, Any]
    median: Mapping[str, Any]
    low: Mapping[str, Any]
    high: Mapping[str, Any]

    def __str__(self) -> str:
        def text(value: Any, digits: int) -> str:
            return np.array2string(np.asarray(value), formatter={"all": f"{{:.{digits}g}}".format})

        parts = [
            f"{name} = {text(mean, 6)} +- {text(self.sd[name], 2)}"
            for name, mean in self.mean.items()
        ]
        return f"probability {self.probability:.2f}: {', '.join(parts)}"


def summarise_components(
    atoms: AtomValues, weights: Floats, matched_on: Sequence[str] = (), n_draws: int | None = None
) -> tuple[Component, ...]:
    """The components with a probability of 0.05 or more, in the order of their first attribute.

    Atoms are matched across draws by the attributes `matched_on`, or else by all.
    """
    edges = np.cumsum(weights)
    size = n_draws or int(
        np.clip(
            ATOMS_USED / (1 + np.average(atoms.count, weights=weights)), FEWEST_DRAWS, MOST_DRAWS
        )
    )
    draws = atoms.take(np.searchsorted(edges, (np.arange(size) + 0.5) / size * edges[-1]))
    features = np.concatenate(
        [draws[name].reshape(*draws.active.shape, -1) for name in matched_on or draws],
        axis=2,
        dtype=float,
    )
    labels = recurring_labels(features, draws.active)
    found = sorted(common_labels(labels), key=lambda label: np.median(features[labels == label, 0]))
    return tuple(_described(draws, labels == label) for label in found)


def _described(draws: AtomValues, members: Bools) -> Component:
    def each(statistic: Any, *arguments: float) -> dict[str, Any]:
        found = {
            name: statistic(v[members].astype(float), *arguments, axis=0)
            for name, v in draws.items()
        }
        return {name: float(value) if value.ndim == 0 else value for name, value in found.items()}

    quantiles = (each(np.quantile, level) for level in (0.5, 0.025, 0.975))
    return Component(float(members.sum() / len(members)), each(np.mean), each(np.std), *quantiles)
