"""The evidence of every data set under every model."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import entr

from marglik.arrays import Floats, Ints, Seed
from marglik.engines.contract import Effort
from marglik.errors import InputError, MarglikError
from marglik.occam.data_sets import check_count, row_of
from marglik.occam.finite import FiniteModel
from marglik.occam.integrand import REPLICATES, UNRESOLVED, Integral
from marglik.occam.listed import ListedModel, ModelIntegrand, check_total
from marglik.occam.ordering import order_data_sets
from marglik.occam.quadrature import BUDGETS, integrate, simple_monte_carlo
from marglik.occam.recovery import Contest, Recovery, build_recovery, recovery_blocks, shown
from marglik.text.blocks import Block, Table, as_html, as_text
from marglik.verdict import Caveat

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DEFAULT_TOL = 1e-5


class EvidenceTable:
    """What `tabulate` returns. Each model's arrays follow the rows of `data_sets`."""

    def __init__(self, data_sets: NDArray[Any], integrals: Mapping[str, Integral]) -> None:
        self.data_sets, self.names = data_sets, tuple(integrals)
        self._integrals = dict(integrals)
        self._values = np.array([integral.value for integral in integrals.values()])
        self._errors = np.array([integral.error for integral in integrals.values()])
        self._values.flags.writeable = self._errors.flags.writeable = False

    @property
    def evidence(self) -> dict[str, Floats]:
        return dict(zip(self.names, self._values, strict=True))

    @property
    def error(self) -> dict[str, Floats]:
        """The standard error of each evidence."""
        return dict(zip(self.names, self._errors, strict=True))

    @property
    def relative_error(self) -> dict[str, Floats]:
        return dict(zip(self.names, self._relative_to(self._values), strict=True))

    @property
    def entropy(self) -> dict[str, float]:
        """The entropy of each model's distribution over data sets, in bits."""
        return dict(zip(self.names, _entropy(self._values).tolist(), strict=True))

    @property
    def entropy_error(self) -> dict[str, float]:
        return dict(zip(self.names, self._jackknife(_entropy).tolist(), strict=True))

    @property
    def wins(self) -> dict[str, float]:
        """How many data sets each model wins; tied models share a win."""
        return dict(zip(self.names, self._contest.shares.sum(axis=1).tolist(), strict=True))

    @cached_property
    def recovery(self) -> Recovery:
        """If one model is true, how often each model wins and by how much."""
        means, _, unresolved = self._contest.averages(self._values)
        scatter = self._jackknife(lambda values: self._contest_of(values).averages(values)[0])
        undecided = self._values @ self._contest.undecided
        return build_recovery(self.names, means, np.hypot(scatter, unresolved), undecided)

    @property
    def warnings(self) -> tuple[Caveat, ...]:
        """Which models have evidences that are known only to an absolute error."""
        unresolved = self._errors > UNRESOLVED * self._values
        return tuple(
            Caveat(
                "unresolved_data_sets",
                f"Under {name}, {rows.sum():,} data sets have a relative error above "
                f"{UNRESOLVED:.0%}; they hold {values[rows].sum():.2g} of its probability.",
                "Their errors allow for prior mass that no node reached. Raise the effort or the "
                "samples, or run marglik.evidence on model.given(data) for one that matters.",
                blocks_trust=False,
            )
            for name, rows, values in zip(self.names, unresolved, self._values, strict=True)
            if rows.any()
        )

    def row(self, data: ArrayLike) -> int:
        """Where one data set stands in `data_sets`."""
        return row_of(self.data_sets, data)

    def order(self, distance: str = "euclidean") -> Ints:
        """The rows of `data_sets` from left to right of the plot."""
        return order_data_sets(self._values.T, self._errors.T, distance)

    def to_frame(self) -> pd.DataFrame:
        """The evidences, with a column for each model and a row for each data set."""
        flat = self.data_sets.reshape(len(self.data_sets), -1)
        return pd.DataFrame(self.evidence, pd.MultiIndex.from_arrays(list(flat.T)))

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        distance: str = "euclidean",
        first: int | None = None,
        log: bool = False,
    ) -> "Axes":
        """Each model's evidence across the data sets, or across the `first` in plotted order."""
        from marglik.occam.plots import plot_evidence

        if first is not None:
            check_count("first", first, 1)
        shown_rows = self.order(distance)[:first]
        curves = {name: values[shown_rows] for name, values in self.evidence.items()}
        return plot_evidence(curves, ax, log=log)

    def __repr__(self) -> str:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        return as_html(self._blocks())

    def _blocks(self) -> list[Block]:
        entropy, entropy_error, wins = self.entropy, self.entropy_error, self.wins
        worst = self._relative_to(self._values).max(axis=1)
        rows = [
            [name, shown(entropy[name], entropy_error[name]), f"{wins[name]:g}", f"{error:.1g}"]
            for name, error in zip(self.names, worst, strict=True)
        ]
        header = ["model", "entropy (bits)", "data sets won", "largest relative error"]
        contests = recovery_blocks(self.recovery) if len(self.names) > 1 else []
        return [Table(header, rows), *contests, *map(str, self.warnings)]

    @cached_property
    def _contest(self) -> Contest:
        return self._contest_of(self._values)

    def _contest_of(self, values: Floats) -> Contest:
        with np.errstate(divide="ignore"):
            return Contest(np.log(values), np.log1p(self._relative_to(values)))

    def _relative_to(self, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.where(self._errors > 0, self._errors / values, 0)

    def _jackknife(self, statistic: Callable[[Floats], Floats]) -> Floats:
        """A statistic's standard error. Evidences share nodes, so their errors do not just add."""
        replicates = [integral.replicates for integral in self._integrals.values()]
        estimates = [
            statistic(np.array([np.delete(rows, left_out, 0).mean(axis=0) for rows in replicates]))
            for left_out in range(REPLICATES)
        ]
        with np.errstate(invalid="ignore"):
            return np.std(estimates, axis=0) * np.sqrt(REPLICATES - 1)


def tabulate(
    models: Mapping[str, ListedModel],
    *,
    tol: float = DEFAULT_TOL,
    effort: Effort = "normal",
    samples: int | None = None,
    rng: Seed = 0,
) -> EvidenceTable:
    """Compute the evidence of every possible data set under each model.

    Nodes are added until every evidence has a relative standard error of `tol`, or the budget of
    `effort` is spent. With `samples`, the simple Monte Carlo estimator is used instead, on that
    many draws from the prior, shared by all data sets and models.
    """
    _check_arguments(models, tol, effort, samples)
    named = dict(sorted(models.items(), key=lambda item: not isinstance(item[1], FiniteModel)))
    data_sets = next(iter(named.values())).data_sets
    rows = {}
    for name, model in models.items():
        with naming(name):
            rows[name] = model._rows_for(data_sets)
    # One seed serves all models, so that a model's values do not depend on its company.
    seed = int(np.random.default_rng(rng).integers(2**63))
    done: dict[ListedModel, Integral] = {}
    integrals = {}
    for name, model in models.items():
        if model not in done:
            with naming(name):
                done[model] = _integral(model, tol, effort, samples, seed)
        integrals[name] = done[model].take(rows[name])
    return EvidenceTable(data_sets, integrals)


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Say which model an error belongs to."""
    try:
        yield
    except MarglikError as error:
        error.add_note(f"In the model {name!r}.")
        raise


def check_names(models: Any) -> None:
    if not (isinstance(models, Mapping) and models and all(isinstance(n, str) for n in models)):
        raise InputError("models must be a mapping from names to models, with at least one.")


def _integral(
    model: ListedModel, tol: float, effort: Effort, samples: int | None, seed: int
) -> Integral:
    integrand = ModelIntegrand(model)
    if samples is None:
        integral = integrate(integrand, tol, BUDGETS[effort], np.random.default_rng(seed))
    else:
        integral = simple_monte_carlo(integrand, samples, seed)
    check_total(integral.value.sum())
    return integral


def _check_arguments(models: Any, tol: float, effort: str, samples: int | None) -> None:
    check_names(models)
    for name, model in models.items():
        if not isinstance(model, ListedModel):
            raise InputError(
                f"{name!r} is a {type(model).__name__}, which cannot score every data set. Use "
                "BinaryRegression, IndependentModel or FiniteModel, or marglik.occam.simulate."
            )
    if not (isinstance(tol, Real) and 0 < float(tol) < UNRESOLVED):
        raise InputError(f"tol is a relative error between 0 and {UNRESOLVED}; got {tol!r}.")
    if effort not in BUDGETS:
        raise InputError(f"effort must be one of {', '.join(BUDGETS)}; got {effort!r}.")
    if samples is not None:
        check_count("samples", samples, REPLICATES)


def _entropy(values: Floats) -> Floats:
    return entr(values).sum(axis=1) / np.log(2)
