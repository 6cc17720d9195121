"""What a benchmark problem is, and the small tools that the problems share."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from math import log, pi
from pathlib import Path
from typing import Literal

import numpy as np
from scipy import special

import marglik as ml

LOG_2PI = log(2 * pi)


class DataMissing(Exception):
    """A third-party data set, which the project may not ship, is absent."""


@dataclass(frozen=True)
class Case:
    """A model as a user would write it, its log Z, and the standard error of that value."""

    model: Callable[[], "ml.Model"]
    exact: Callable[[], float]
    reference_error: float = 0.0
    is_lower_bound: bool = False  # so that only a shortfall counts as a miss
    guess: dict | None = None  # what an informed user would give as `start`


@dataclass(frozen=True)
class Problem:
    """A case in a form that any sampler can take.

    Every parameter has the same prior: ("uniform", low, high) or ("normal", mean, sd).
    `log_likelihood(theta, xp)` maps an (n, ndim) array to n values; xp is numpy or jax.numpy.
    """

    prior: tuple[Literal["uniform", "normal"], float, float]
    ndim: int
    log_likelihood: Callable
    exact: Callable[[], float]
    reference_error: float = 0.0

    def model(self) -> "ml.Model":
        kind, a, b = self.prior
        self.load_data()
        prior = (ml.Uniform if kind == "uniform" else ml.Normal)(a, b, shape=self.ndim)
        return ml.Model(
            {"theta": prior}, lambda p: self.log_likelihood(p["theta"]), vectorized=True
        )

    def case(self) -> Case:
        return Case(self.model, self.exact, self.reference_error)

    def load_data(self) -> None:
        """Make a likelihood read its data now, before any clock starts. May raise DataMissing."""
        self.log_likelihood(np.zeros((1, self.ndim)))


def read_data(name: str, **options) -> np.ndarray:
    """A CSV file of the MARGLIK_DATA folder, as an array with named columns."""
    default = Path(__file__).resolve().parents[3] / "shared" / "data"
    folder = Path(os.environ.get("MARGLIK_DATA", default))
    if not (folder / name).exists():
        raise DataMissing(f"{name} is not in MARGLIK_DATA ({folder})")
    return np.genfromtxt(folder / name, delimiter=",", names=True, **options)


def log_normal(x, mean, sd, xp=np):
    return -0.5 * ((x - mean) / sd) ** 2 - xp.log(sd) - 0.5 * LOG_2PI


def log_centred_gaussian(y, covariance):
    """log N(y; 0, covariance), over any leading axes of the covariance."""
    spread = np.linalg.solve(covariance, y[:, None])[..., 0] @ y
    return -0.5 * (spread + np.linalg.slogdet(covariance)[1] + len(y) * LOG_2PI)


def midpoints(low: float, high: float, n: int) -> np.ndarray:
    return low + (np.arange(n) + 0.5) * (high - low) / n


def log_integral(log_values, grid, axis=-1):
    """The midpoint rule on an even grid, in logs."""
    return special.logsumexp(log_values, axis=axis) + log(grid[1] - grid[0])
