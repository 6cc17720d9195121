"""What a ready-made model supplies so that its results predict, even from a saved file."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np

from marglik.arrays import Floats, Values
from marglik.errors import InputError
from marglik.results.posterior import Posterior

# Column name -> one value for each row: floats, text or datetime64.
Rows = Mapping[str, np.ndarray]


class Predictor(ABC):
    """The mean and the noise of a response at any rows. Give one as `Model(predict=...)`.

    With it, and with `Model(data=)` holding the response as one number a row, a result gains
    `predict` for the mean and for new observations, `best_fit`, chi-squared, the posterior
    predictive check, and the figure with labelled axes. The model needs no `simulate`.

    In every method, `p` is a batch of posterior draws: each parameter and each derived quantity,
    with a leading axis. So whatever was summed out of the likelihood must come back as a derived
    quantity. `x` holds some of the rows, and no row's answer may depend on which others are there.
    Its columns are those of `inputs`, of the same types and with no missing values, and those of
    `noise_inputs` that were given. Raise `InputError` for a value that cannot be used, such as an
    unknown category.

    A saved file holds `kind` and `state()`, never code. To load it, marglik calls the function
    `restore(state) -> Predictor` in the module `marglik/models/_<kind>/predictor.py`.

        class Line(Predictor):
            kind, free = "lines", ("a", "b", "noise_sd")

            def __init__(self, t):
                self.inputs = {"t": t}

            def __call__(self, p, x):
                return p["a"][:, None] + p["b"][:, None] * x["t"]

            def noise(self, p, x, mean):
                return scipy.stats.norm(mean, p["noise_sd"][:, None])

            def state(self):
                return {"t": self.inputs["t"]}

    Attributes:
        kind: the stable name in saved files: the model's package, less its underscore.
        response: the name of the predicted column, for axes and tables.
        inputs: the columns that the mean needs, as the user named them, at the rows of the data.
        noise_inputs: the same for columns that only the noise needs, such as stated errors.
        error_bars: the stated error of each datum, to be drawn; None if there is none.
        repeats: how many observations each row of the data stands for; None if one each.
        free: the values in `p` that are varied to find the best fit. They must be all that the
            mean and the noise read, and be independent. If empty, the best stored draw serves.
        hidden: the values in `p` that only carry the prior, which tables of coefficients omit.
    """

    kind: ClassVar[str]
    response: str = "y"
    inputs: Rows
    noise_inputs: Rows = MappingProxyType({})
    error_bars: Floats | None = None
    repeats: Floats | None = None
    free: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()

    @abstractmethod
    def __call__(self, p: Values, x: Rows) -> Floats:
        """The mean of the response: (draws, rows), or (draws, 1) if it is the same in each row."""

    @abstractmethod
    def noise(self, p: Values, x: Rows, mean: Floats) -> Any:
        """The distribution of an observation about `mean`, which is (draws, rows).

        It is a frozen SciPy distribution, such as `scipy.stats.poisson(mean)`, whose arguments
        broadcast to that shape. Chi-squared applies if it is a Poisson, or a normal whose sd is the
        same in every draw. `NormalNoise` spares a normal the import of `scipy.stats`.
        All of `noise_inputs` are in `x`.
        """

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """All that `restore` needs: NumPy arrays and JSON values, in dicts and lists."""

    def components(self, posterior: Posterior, family: str) -> tuple[Any, ...] | None:
        """The model's own summary of a family of atoms, if it has more to say than the usual."""
        return None

    def exact_best_fit(self, start: Values, data: Floats) -> Values | None:
        """The `free` values of highest likelihood, if no climb from the draw `start` is needed."""
        return None

    def observe(self, p: Values, x: Rows, mean: Floats, rng: np.random.Generator) -> Floats:
        """One new observation for each draw and row."""
        return self.noise(p, x, mean).rvs(size=mean.shape, random_state=rng)


@dataclass(frozen=True, eq=False)
class SavedPredictor:
    """A predictor as a file holds it. Its model's code is imported only when it is used."""

    kind: str
    state: dict[str, Any]

    @cached_property
    def restored(self) -> Predictor:
        try:
            if not self.kind.isidentifier():
                raise ValueError("its kind is not a name")
            return import_module(f"marglik.models._{self.kind}.predictor").restore(self.state)
        except (ImportError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"The saved model, of the kind {self.kind!r}, cannot be rebuilt ({error}). The "
                "file is damaged, or needs a later version of marglik."
            ) from error


def data_rows(predictor: Predictor) -> Rows:
    return {**predictor.noise_inputs, **predictor.inputs}


def means_at(predictor: Predictor, p: Values, x: Rows, shape: tuple[int, int]) -> Floats:
    with np.errstate(all="ignore"):
        return np.broadcast_to(np.asarray(predictor(p, x), dtype=float), shape)
