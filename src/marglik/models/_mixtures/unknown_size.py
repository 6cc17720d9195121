"""A Gaussian mixture whose number of components is itself unknown."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

import marglik as ml
from marglik.arrays import Floats, Values
from marglik.models._mixtures.likelihood import MixtureData
from marglik.models._mixtures.review import FEWEST_IN_HEAP, fits_ties, heaped_values
from marglik.models._mixtures.rounding import Rounding, grid_step
from marglik.models._mixtures.widths import steps_and_scales
from marglik.results.result import Result
from marglik.verdict import Caveat

# The count's limit binds when it holds this much of the posterior, and more than of the prior.
MOST_AT_LIMIT = 0.05


def mixture_of_unknown_size(
    data: ArrayLike,
    *,
    max_components: int = 30,
    count: Any = None,
    rounding: Any = None,
    name: str | None = None,
) -> ml.Model:
    """Richardson & Green's (1997) mixture for one column of numbers, with their priors.

    With R the range of the data: means are normal about its middle with standard deviation R;
    precisions are Gamma(2, rate b), and b is Gamma(0.2, rate 10 / R^2); the weights, which are the
    atoms' `weight` over its sum, are Dirichlet(1). The count is uniform from 1 to `max_components`
    unless `count` gives another prior. The atoms are named "components". Rounded values are treated
    as in `mixture`, and `rounding` gives their step.
    """
    try:
        y = np.asarray(data, dtype=float)
    except (TypeError, ValueError) as error:
        raise ml.InputError(f"A mixture needs numbers: {error}") from None
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.ndim != 1 or len(y) < 2 or not np.isfinite(y).all() or np.ptp(y) == 0:
        raise ml.InputError(
            "A mixture of unknown size needs one column of finite numbers that vary."
        )
    span = np.ptp(y)
    attributes = {
        "mean": ml.Normal(y.min() + span / 2, span),
        "precision": lambda p: ml.Gamma(2, rate=p["b"]),
        "weight": ml.Exponential(mean=1),
    }
    limit = max_components if count is None and max_components > 1 else None
    count = range(1, max_components + 1) if count is None else count
    prior = {
        "b": ml.Gamma(0.2, rate=10 / span**2),
        "components": ml.Atoms(attributes, count, min_count=1, max_count=max_components),
    }
    steps, _ = steps_and_scales(y[:, None], rounding)
    if rounding is None and np.unique(y, return_counts=True)[1].max() >= FEWEST_IN_HEAP:
        steps = np.array([grid_step(y)])  # These priors set no floor that could hide a fine step.
    rows = MixtureData(y[:, None], Rounding.of(y[:, None], steps))
    return ml.Model(
        prior,
        _Likelihood(rows),
        vectorized=True,
        name=name or "mixture of unknown size",
        data=y,
        notes=rows.rounding.notes(("the data",)),
        review=_Review(rows, limit),
    )


class _Likelihood:
    # Far below any density that matters, and exp is slow where it underflows.
    LOWEST_EXPONENT = -600.0

    def __init__(self, rows: MixtureData) -> None:
        self.y, self.counts, self.step = rows.distinct[:, 0], rows.counts, rows.rounding.steps[0]
        self.low, self.high = (edge[:, 0] for edge in rows.rounding.cells(rows.distinct))

    def __call__(self, p: Values) -> Floats:
        atoms = p["components"]
        weights = atoms["weight"] * atoms.active
        order = np.argsort(-atoms.count, kind="stable")
        shares = (weights / weights.sum(axis=1, keepdims=True))[order]
        means, precisions = atoms["mean"][order], atoms["precision"][order]
        density_of = self._over_cells if self.step else self._at_points
        density = np.zeros((len(order), len(self.y)))
        # With the fullest rows first, each slot is worked only where it holds an atom.
        for slot, rows in enumerate(atoms.active.sum(axis=0)):
            held = (slice(rows), slot, None)
            density[:rows] += density_of(shares[held], means[held], precisions[held])
        log_l = np.empty(len(order))
        with np.errstate(divide="ignore"):
            log_l[order] = np.log(density) @ self.counts
        return log_l

    def _at_points(self, shares: Floats, means: Floats, precisions: Floats) -> Floats:
        term = np.square(self.y - means)
        with np.errstate(over="ignore"):
            term *= -0.5 * precisions
        np.exp(np.maximum(term, self.LOWEST_EXPONENT, out=term), out=term)
        term *= shares * np.sqrt(precisions / (2 * np.pi))
        return term

    def _over_cells(self, shares: Floats, means: Floats, precisions: Floats) -> Floats:
        # A cell above the mean is mirrored, since the lower tail keeps its precision.
        slope = np.where(self.y > means, -1, 1) * np.sqrt(precisions)
        with np.errstate(over="ignore"):
            high, low = (special.ndtr((edge - means) * slope) for edge in (self.high, self.low))
        return np.maximum(np.abs(high - low), np.exp(self.LOWEST_EXPONENT)) * (shares / self.step)


class _Review:
    def __init__(self, rows: MixtureData, limit: int | None) -> None:
        self.rows, self.limit = rows, limit

    def __call__(self, result: Result) -> list[Caveat]:
        # The precisions share a scale that can shrink without end, so every heap gets a component.
        if len(heaps := heaped_values(self.rows, 0)):
            return [fits_ties([f"{value:g}" for value in heaps[:5]])]
        if self.limit is None:
            return []
        mass = result.count_probabilities("components").get(self.limit, 0)
        cause = f"{mass:.0%} of the posterior has {self.limit} components, the most allowed."
        remedy = "Raise max_components; or give count=, if there cannot be more."
        crowded = mass > max(MOST_AT_LIMIT, 1 / self.limit)
        return [Caveat("count_at_limit", cause, remedy)] if crowded else []
