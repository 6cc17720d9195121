"""A rough fit by EM. It chooses an engine and checks a count, and never changes an evidence."""

from typing import NamedTuple

import numpy as np

from marglik.arrays import Floats
from marglik.models._mixtures.allocations import scattered
from marglik.models._mixtures.likelihood import MixtureData
from marglik.numerics.weights import log_sum

MOST_ROWS, RESTARTS = 1000, 24
# All the starts take the first number of steps, and the best of them goes on for the second.
EM_STEPS = 15, 60
# A component with more rows than this gets less of the variance prior's scale.
FEW_ROWS = 10


class RoughFit(NamedTuple):
    """In standardised units. `sizes` count the rows that were used."""

    log_likelihood: float
    sizes: Floats
    covariances: Floats


def rough_fit(data: MixtureData, k: int, scales: Floats) -> RoughFit:
    """The best of many short runs (Biernacki, Celeux & Govaert 2003).

    A little of the default variance prior's `scales` keeps components off single rows.
    """
    rng = np.random.default_rng(0)  # The model must be the same every time it is built.
    rows = data.rows[rng.permutation(data.positions)[:MOST_ROWS]]
    rows = rows + data.steps * rng.uniform(-0.5, 0.5, rows.shape)  # Spreads ties over their cell.
    ridge = np.diag(2 * scales / data.spread**2)
    shares = 1.0 * (scattered(rows, k, RESTARTS, rng)[:, None] == np.arange(k)[:, None])
    for steps in EM_STEPS:
        for _ in range(steps):
            sizes = shares.sum(axis=2)[..., None] + 1e-9
            offsets = rows.T - (shares @ rows / sizes)[..., None]
            squares = (offsets * shares[:, :, None]) @ offsets.mT
            squares += ridge * np.minimum(FEW_ROWS / sizes[..., None], 1)
            covariances = squares / (sizes[..., None] + 1)
            whiteners = np.linalg.inv(np.linalg.cholesky(covariances))
            heights = np.log(np.diagonal(whiteners, axis1=2, axis2=3)).sum(axis=2, keepdims=True)
            terms = heights + np.log(sizes / len(rows))
            terms = terms - 0.5 * np.square(whiteners @ offsets).sum(axis=2)
            totals = log_sum(terms, axis=1)
            shares = np.exp(terms - totals[:, None])
        best = totals.sum(axis=1).argmax()
        shares = shares[[best]]
    return RoughFit(float(totals[best].sum()), sizes[best, :, 0], covariances[best])
