"""Regression: which predictors do the data support?"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from marglik.arrays import Seed
from marglik.inference import compare
from marglik.model import Model
from marglik.models._regression.design import Study
from marglik.models._regression.models import models_for
from marglik.models._regression.priors import Choices
from marglik.models._regression.ranking import Ranking
from marglik.models._regression.subsets import rank_subsets
from marglik.models._regression.zellner import rank_by_g_prior


def regression(
    data: Any,
    formula: str,
    *,
    family: str = "gaussian",
    prior: Mapping[str, Any] | None = None,
    width: float = 1.0,
    conjugate: bool = False,
    exposure: str | None = None,
) -> Model:
    """The model that a formula such as "y ~ x + group" states. To compare, use `regressions`.

    Args:
        data: a DataFrame or a mapping of columns. An array's are column1, column2, and so on.
        formula: in formulaic's language. It may run Python, so it must come from you.
        family: "gaussian", "logistic", "probit" or "poisson".
        prior: replaces defaults. A key is a coefficient, a term, "Intercept", "slopes" (all those
            not named), or "noise_sd" or "noise_variance", which may also be known numbers.
        width: multiplies the width of the default prior on the slopes.
        conjugate: the sd of each Normal prior on a coefficient is a multiple of the noise sd.
        exposure: for "poisson", the column to which the expected count is proportional.
    """
    choices = Choices(family, prior or {}, width, conjugate)
    (model,) = models_for(Study(data, [formula], family, exposure).designs(), choices).values()
    return model


def regressions(
    data: Any,
    formulas: Iterable[str],
    *,
    family: str = "gaussian",
    prior: Mapping[str, Any] | None = None,
    width: float = 1.0,
    conjugate: bool = False,
    exposure: str | None = None,
) -> dict[str, Model]:
    """Formula -> Model, for `compare`. Options are those of `regression`.

    All the models have the same response and the same rows: those complete for every formula.
    """
    choices = Choices(family, prior or {}, width, conjugate)
    return models_for(Study(data, _as_list(formulas), family, exposure).designs(), choices)


def all_subsets(
    data: Any,
    formula: str,
    *,
    family: str = "gaussian",
    prior: Mapping[str, Any] | None = None,
    width: float = 1.0,
    conjugate: bool = False,
    exposure: str | None = None,
    g: float | str | None = None,
    model_prior: str = "uniform",
    tol: float = 0.01,
    rng: Seed = None,
    workers: Any = None,
) -> Ranking:
    """Rank every subset of a formula's terms. An interaction comes only with its parts.

    `g`, a number or "n", selects Zellner's g-prior. `model_prior` is "uniform" over subsets, or
    "by-size", which makes each number of terms equally likely. `tol`, `rng` and `workers` are as
    in `compare`, and the other options as in `regression`.
    """
    choices = Choices(family, prior or {}, width, conjugate)
    run = partial(compare, tol=tol, rng=rng, workers=workers)
    return rank_subsets(Study(data, [formula], family, exposure), choices, g, model_prior, run)


def g_prior(data: Any, formulas: Iterable[str], *, g: float | str = "n") -> Ranking:
    """Rank linear models under Zellner's g-prior, which gives Bayes factors but no log Z."""
    return rank_by_g_prior(Study(data, _as_list(formulas), "gaussian"), Choices(), g)


def _as_list(formulas: Iterable[str]) -> Sequence[str]:
    return [formulas] if isinstance(formulas, str) else list(formulas)
