"""Checks that a fitted mixture's components are clusters, and as narrow as the rows ask."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from marglik.arrays import Floats
from marglik.models._mixtures.gaussians import components_of
from marglik.models._mixtures.likelihood import MixtureData
from marglik.results.result import Result
from marglik.verdict import Caveat

REVIEW_DRAWS = 40
# A heap is a value that this many rows share, and far more than share its neighbours.
FEWEST_IN_HEAP = 5
HEAP_CONTRAST = 2.0
FALSE_ALARMS = 1e-3
# A narrow cluster also towers over the next values, but has no others beyond them. A heap has.
BACKGROUND_VALUES, BACKGROUND_SHARE = FEWEST_IN_HEAP + 1, 0.25
# A component sits on a heap when that value holds this share of its rows.
ON_HEAP = 0.6
# The prior sets a component's width when it multiplies the variance of this many rows by this.
FEWEST_IN_CLUSTER, PRIOR_INFLATION = 8, 20.0


class Review:
    """`scales` are those of the default variance prior, or None if the user chose the prior."""

    def __init__(self, data: MixtureData, names: tuple[str, ...], scales: Floats | None) -> None:
        self.data, self.names, self.scales = data, names, scales

    def __call__(self, result: Result) -> list[Caveat]:
        components = components_of(result.draws(REVIEW_DRAWS, rng=0))
        if components.weights.shape[1] == 1:
            return []
        data = self.data
        heaps = [heaped_values(data, j) for j in range(len(self.names))]
        on_heaps = [np.zeros(len(each)) for each in heaps]
        too_wide = np.zeros(len(self.names))
        for shares in data.responsibilities(components):
            members = shares * data.counts
            for column, values, votes in zip(data.distinct.T, heaps, on_heaps, strict=True):
                held = members @ (column[:, None] == values)
                enough = np.maximum(ON_HEAP * members.sum(axis=1, keepdims=True), 1)
                votes += (held > enough).any(axis=0) / REVIEW_DRAWS
            if components.variances.shape[1] > 1:
                too_wide += self._held_wide(members) / REVIEW_DRAWS
        ties = [
            f"{values[votes.argmax()]:g} in {name!r}"
            for name, values, votes in zip(self.names, heaps, on_heaps, strict=True)
            if votes.max(initial=0) > 0.5
        ]
        if ties:
            return [fits_ties(ties)]
        return list(_prior_too_wide([self.names[j] for j in np.flatnonzero(too_wide > 0.5)]))

    def _held_wide(self, members: Floats) -> Floats:
        """For each column, whether the prior and not the rows sets some component's variance."""
        members = members[members.sum(axis=1) >= FEWEST_IN_CLUSTER]
        if self.scales is None or not len(members):
            return np.zeros(len(self.names))
        rows, sizes = self.data.rows, members.sum(axis=1, keepdims=True)
        squares = members @ rows**2 - (members @ rows) ** 2 / sizes
        squares += sizes * self.data.steps**2 / 12
        return (2 * self.scales / self.data.spread**2 > PRIOR_INFLATION * squares).any(axis=0)


def heaped_values(data: MixtureData, j: int) -> Floats:
    """The values of column `j` that more rows share than its rounding explains."""
    values, at = np.unique(data.distinct[:, j], return_inverse=True)
    counts = np.bincount(at, data.counts).astype(int)
    around = np.lib.stride_tricks.sliding_window_view(
        np.pad(counts, BACKGROUND_VALUES), 2 * BACKGROUND_VALUES + 1
    )
    beside = around[:, [BACKGROUND_VALUES - 1, BACKGROUND_VALUES + 1]]
    share = HEAP_CONTRAST / (1 + HEAP_CONTRAST)
    chance = special.bdtrc(counts - 1, counts + beside.max(axis=1), share)
    heaped = counts >= FEWEST_IN_HEAP
    if data.steps[j]:
        background = around.sum(axis=1) - counts - beside.sum(axis=1)
        heaped &= chance < FALSE_ALARMS
        heaped &= background >= np.maximum(FEWEST_IN_HEAP, BACKGROUND_SHARE * beside.sum(axis=1))
        heaped &= (values > data.rounding.floors[j]) & (values < data.rounding.ceilings[j])
    return values[heaped]


def fits_ties(places: list[str]) -> Caveat:
    return Caveat(
        "fits_ties",
        f"A component sits on one repeated value ({', '.join(places)}), which more rows share than "
        "rounding explains, so it describes ties and not a cluster.",
        "If that value is a code for missing data, a detection limit or a true zero, leave out "
        "those rows. If some values were rounded more coarsely, give that step as rounding= "
        "(--rounding). Leave out columns of categories.",
    )


def _prior_too_wide(names: list[str]) -> Iterator[Caveat]:
    if names:
        yield Caveat(
            "variance_prior_too_wide",
            f"In {', '.join(map(repr, names))}, a component's rows lie far closer together than "
            "the default variance prior allows, so it may hide several clusters.",
            "Give a variance prior with a smaller scale, as variance= (--variance-prior).",
        )
