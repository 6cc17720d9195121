"""A Gaussian mixture whose number of components is itself unknown."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import marglik as ml
from marglik.arrays import Floats, Values


def mixture_of_unknown_size(
    data: ArrayLike, *, max_components: int = 30, count: Any = None, name: str | None = None
) -> ml.Model:
    """Richardson & Green's (1997) mixture for one column of numbers, with their priors.

    With R the range of the data: means are normal about its middle with standard deviation R;
    precisions are Gamma(2, rate b), and b is Gamma(0.2, rate 10 / R^2); the weights, which are the
    atoms' `weight` over its sum, are Dirichlet(1). The count is uniform from 1 to `max_components`
    unless `count` gives another prior. The atoms are named "components".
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
    count = range(1, max_components + 1) if count is None else count
    prior = {
        "b": ml.Gamma(0.2, rate=10 / span**2),
        "components": ml.Atoms(attributes, count, min_count=1, max_count=max_components),
    }
    return ml.Model(
        prior, _Likelihood(y), vectorized=True, name=name or "mixture of unknown size", data=y
    )


class _Likelihood:
    # Far below any density that matters, and exp is slow where it underflows.
    LOWEST_EXPONENT = -600.0

    def __init__(self, y: Floats) -> None:
        self.y = y

    def __call__(self, p: Values) -> Floats:
        atoms = p["components"]
        weights = atoms["weight"] * atoms.active
        order = np.argsort(-atoms.count, kind="stable")
        shares = (weights / weights.sum(axis=1, keepdims=True))[order]
        means, precisions = atoms["mean"][order], atoms["precision"][order]
        heights = shares * np.sqrt(precisions / (2 * np.pi))
        density = np.zeros((len(order), len(self.y)))
        # With the fullest rows first, each slot is worked only where it holds an atom.
        for slot, rows in enumerate(atoms.active.sum(axis=0)):
            term = np.square(self.y - means[:rows, slot, None])
            with np.errstate(over="ignore"):
                term *= -0.5 * precisions[:rows, slot, None]
            np.exp(np.maximum(term, self.LOWEST_EXPONENT, out=term), out=term)
            term *= heights[:rows, slot, None]
            density[:rows] += term
        log_l = np.empty(len(order))
        with np.errstate(divide="ignore"):
            log_l[order] = np.log(density).sum(axis=1)
        return log_l
