"""Regression: which predictors do the data support?"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from marglik.arrays import Seed
from marglik.errors import InputError
from marglik.inference import compare
from marglik.model import Model
from marglik.models._regression.jzs.ranking import Integrator, rank_by_jzs, rank_subsets_by_jzs
from marglik.models._regression.models import models_of
from marglik.models._regression.priors import Choices
from marglik.models._regression.ranking import Ranking
from marglik.models._regression.response import family_names
from marglik.models._regression.study import Roles, Study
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
    trials: str | None = None,
    weights: str | None = None,
    errors: str | None = None,
    levels: Sequence[str] | None = None,
) -> Model:
    """The model that a formula such as "y ~ x + (1 | g)" states. To compare, use `regressions`.

    Args:
        data: a DataFrame or a mapping of columns. An array's are column1, column2, and so on.
        formula: in formulaic's language, with lme4's group terms, `offset(...)`, and inequalities
            after "where". It may run Python, so it must come from you.
        family: "gaussian", "student-t", "logistic", "probit", "binomial", "poisson",
            "negative-binomial" or "ordinal".
        prior: replaces defaults. A key is a coefficient, a term, "Intercept", "slopes" (all those
            not named), "sd(g)", "cor(g)", a parameter of the family, or "noise_sd" or
            "noise_variance", which may also be known numbers.
        width: multiplies the width of the default prior on the slopes.
        conjugate: the sd of each Normal prior on a coefficient is a multiple of the noise sd.
        exposure: for counts, the column to which the expected count is proportional.
        trials: the column that says how many trials the response's successes are out of.
        weights: the column that says how often each row occurred.
        errors: for "gaussian", the column of each row's known standard error.
        levels: for "ordinal", the response's levels from lowest to highest.
    """
    if len(family_names(family)) > 1:
        raise InputError("A model has one family. To compare several, use regressions.")
    study = Study(data, [formula], family, Roles(exposure, trials, weights, errors, levels))
    (model,) = models_of(study, Choices(prior or {}, width, conjugate)).values()
    return model


def regressions(
    data: Any,
    formulas: Iterable[str],
    *,
    family: str | Sequence[str] = "gaussian",
    prior: Mapping[str, Any] | None = None,
    width: float = 1.0,
    conjugate: bool = False,
    exposure: str | None = None,
    trials: str | None = None,
    weights: str | None = None,
    errors: str | None = None,
    levels: Sequence[str] | None = None,
) -> dict[str, Model]:
    """Formula -> Model, for `compare`. Options are those of `regression`.

    All the models have the same response and the same rows: those complete for every formula.
    With a list of families there is a model for each formula in each, named "formula [family]".
    """
    roles = Roles(exposure, trials, weights, errors, levels)
    study = Study(data, _as_list(formulas), family, roles)
    return models_of(study, Choices(prior or {}, width, conjugate))


def all_subsets(
    data: Any,
    formula: str,
    *,
    family: str = "gaussian",
    prior: Mapping[str, Any] | None = None,
    width: float = 1.0,
    conjugate: bool = False,
    exposure: str | None = None,
    trials: str | None = None,
    weights: str | None = None,
    errors: str | None = None,
    levels: Sequence[str] | None = None,
    g: float | str | None = None,
    jzs: bool | Mapping[str, float | str] = False,
    model_prior: str = "uniform",
    tol: float = 0.01,
    rng: Seed = None,
    workers: Any = None,
) -> Ranking:
    """Rank every subset of a formula's terms. An interaction comes only with its parts.

    Group terms and offsets are in every subset. `g`, a number or "n", selects Zellner's g-prior.
    `jzs` selects the JZS priors: True, or the `scales` of the function `jzs`. `model_prior` is
    "uniform" over subsets, or "by-size", which makes each number of terms equally likely. `tol`,
    `rng` and `workers` are as in `compare`, and the other options as in `regression`.
    """
    choices = Choices(prior or {}, width, conjugate)
    study = Study(data, [formula], family, Roles(exposure, trials, weights, errors, levels))
    run = partial(compare, tol=tol, rng=rng, workers=workers)
    if jzs is False:
        return rank_subsets(study, choices, g, model_prior, run)
    if g is not None:
        raise InputError("Give g or jzs, not both.")
    scales = {} if jzs is True else jzs
    return rank_subsets_by_jzs(study, choices, scales, model_prior, Integrator(run, tol, rng))


def g_prior(
    data: Any, formulas: Iterable[str], *, g: float | str = "n", weights: str | None = None
) -> Ranking:
    """Rank linear models under Zellner's g-prior, which gives Bayes factors but no log Z."""
    study = Study(data, _as_list(formulas), roles=Roles(weights=weights))
    return rank_by_g_prior(study, Choices(), g)


def jzs(
    data: Any,
    formulas: Iterable[str],
    *,
    scales: Mapping[str, float | str] | None = None,
    paired: str | None = None,
    weights: str | None = None,
    tol: float = 0.01,
    rng: Seed = None,
    workers: Any = None,
) -> Ranking:
    """The default Bayes factors of BayesFactor and JASP: t-tests, ANOVA and regression.

    Args:
        data: as in `regression`, as is `weights`.
        formulas: the models. Bayes factors are shown against the first.
        scales: a term, or "t", "fixed", "random" or "continuous" -> the scale r of its prior: a
            number, "medium", "wide" or "ultrawide".
        paired: for a paired t-test, the column that names each pair.

    `tol`, `rng` and `workers` are as in `compare`.
    """
    study = Study(data, _as_list(formulas), roles=Roles(weights=weights, paired=paired))
    run = partial(compare, tol=tol, rng=rng, workers=workers)
    return rank_by_jzs(study, Choices(), scales or {}, Integrator(run, tol, rng))


def _as_list(formulas: Iterable[str]) -> Sequence[str]:
    return [formulas] if isinstance(formulas, str) else list(formulas)
