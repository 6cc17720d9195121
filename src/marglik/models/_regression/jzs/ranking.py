"""Integrate over the g's: on a grid if there is one g, by Sobol points if few, or by a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from marglik.arrays import Floats, Ints, Seed
from marglik.errors import InputError
from marglik.model import Model
from marglik.models._regression.closed_forms import ZellnerSiow
from marglik.models._regression.estimates import estimates_of
from marglik.models._regression.formula import Parsed
from marglik.models._regression.jzs.coding import CONTINUOUS, Coded, Scales, coded
from marglik.models._regression.jzs.fit import Fit, g_prior_of
from marglik.models._regression.jzs.integral import integral_of
from marglik.models._regression.mixed.spreads import effect_labels
from marglik.models._regression.noise import Noise
from marglik.models._regression.predictor import predictor_of
from marglik.models._regression.priors import Choices
from marglik.models._regression.ranking import Ranking, Runner
from marglik.models._regression.study import Study
from marglik.models._regression.subsets import Subsets
from marglik.results.result import Result

LEAST_SCALE_FOR_ONE_PEAK = 0.1


@dataclass(frozen=True)
class Integrator:
    """The user's tolerance and seed, and what runs a model under them."""

    compare: Runner
    tol: float
    rng: Seed


def rank_by_jzs(
    study: Study, choices: Choices, stated: Mapping[str, Any], run: Integrator
) -> Ranking:
    """Bayes factors are shown against the first formula."""
    _check(study, choices)
    scales = Scales(stated)
    results = _results(study, study.formulas, scales, run)
    scores = np.array([each.log_z for each in results.values()])
    best = results[list(results)[np.argmax(np.nan_to_num(scores, nan=-np.inf))]]
    # In a one-sample test, the scores are against no mean, and the intercept is the alternative.
    null_score = 0.0
    if not all(each.has_intercept for each in study.formulas):
        alone = (
            results[f.text].log_z for f in study.formulas if f.has_intercept and not f.hypothesis
        )
        null_score = next(alone, np.nan)
    return Ranking(
        list(results).__getitem__,
        scores,
        np.zeros(len(scores)),
        has_log_z=False,
        _estimates=partial(estimates_of, best),
        notes=(*dict.fromkeys(n for each in results.values() for n in each.notes), scales.note()),
        results=results,
        _null_score=null_score,
        _reference=0,
    )


def rank_subsets_by_jzs(
    study: Study, choices: Choices, stated: Mapping[str, Any], model_prior: str, run: Integrator
) -> Ranking:
    _check(study, choices)
    if "paired" in study.roles:
        raise InputError("A paired test has one term, so there are no subsets to try.")
    subsets, scales = Subsets(study, model_prior), Scales(stated)
    form = None
    if not subsets.design.groupings and not subsets.has_categories:
        prior = g_prior_of(scales.of(CONTINUOUS, CONTINUOUS))
        form = ZellnerSiow(subsets.design.n_rows, subsets.total, prior)
    scores = subsets.scores(form)
    chosen = subsets.to_calculate(scores)
    results = _results(study, [subsets.formula_of(at) for at in chosen], scales, run)
    if np.isnan(scores).any():
        scores = np.array([each.log_z for each in results.values()])
    best = results[subsets.name(subsets.best(scores))]
    notes = (*best.notes, scales.note())
    ranking = subsets.ranking(scores, form, False, partial(estimates_of, best), notes, results)
    return replace(ranking, _null_score=0.0, _reference=0)


def _check(study: Study, choices: Choices) -> None:
    if choices != Choices() or study.families != ("gaussian",) or "errors" in study.roles:
        raise InputError(
            "The JZS priors are for the gaussian family with unknown noise, and replace every "
            "other prior. To change their widths, use --jzs-scale."
        )


def _results(
    study: Study, formulas: Sequence[Parsed], scales: Scales, run: Integrator
) -> dict[str, Result]:
    """Results whose log Z is the log Bayes factor."""
    if len({str(each.offset) for each in formulas}) > 1:
        raise InputError("Under the JZS priors, every formula must have the same offset.")
    rng, models = np.random.default_rng(run.rng), {}
    for formula in formulas:
        problem = coded(study, formula, scales)
        # Under a narrow prior, the g's can have a peak for "no effect" far from the other.
        is_wide = min(problem.scales.values(), default=1) >= LEAST_SCALE_FOR_ONE_PEAK
        for name, model in _models(problem, "paired" in study.roles).items():
            models[name] = model
            if model.exact_log_z is not None or not is_wide:
                continue
            if integral := integral_of(model.log_likelihood, model.prior, run.tol, rng):
                model.exact_log_z, model.exact_draws = integral.log_value, integral.draws
                model.exact_log_z_error = integral.error
    scales.note()  # Refuses an idle scale before any run.
    found = run.compare(models).results
    return {f.text: _over_prior(found[f.text], found.get(_prior_name(f.text))) for f in formulas}


def _over_prior(result: Result, chance: Result | None) -> Result:
    if chance is None:
        return result
    error = float(np.hypot(result.log_z_error, chance.log_z_error))
    result = replace(result, log_z=result.log_z - chance.log_z, log_z_error=error)
    return result.with_caveats(*chance.warnings)


def _models(problem: Coded, is_paired: bool) -> dict[str, Model]:
    """The formula's model and, under a hypothesis, one whose evidence is its prior chance."""
    fit, design = Fit(problem), problem.design
    # A model with no effects has no g. One that nothing depends on keeps it on the same path.
    priors = fit.priors or {"g()": g_prior_of(1)}
    options: dict[str, Any] = {
        "derived": fit.derived,
        "notes": (*design.response.notes, *design.notes, *problem.notes),
        "review": fit.review,
    }
    if not is_paired:
        inner = [*priors, *(f"cov({each.name})" for each in design.groupings)]
        options["predict"] = predictor_of(design, "gaussian", inner)
        options |= {"data": design.response.values, "labels": effect_labels(design)}
    if len(priors) == 1:
        grid = Noise(*next(iter(priors.items())))
        heights = partial(_on_grid, fit, grid.name)
        (log_factor,), (span,) = grid.integrate(heights, 1)
        if np.isfinite(log_factor):
            options["exact_log_z"] = log_factor if fit.priors else 0.0
            options["exact_draws"] = partial(grid.draws, heights, span)
    models = {design.formula: Model(priors, fit.log_bayes_factor, vectorized=True, **options)}
    if len(fit.inequalities):
        known = np.log(0.5) if len(fit.inequalities) == 1 else None
        models[_prior_name(design.formula)] = Model(
            priors, fit.log_prior_chance, vectorized=True, exact_log_z=known
        )
    return models


def _prior_name(formula: str) -> str:
    return f"the prior of {formula}"


def _on_grid(fit: Fit, name: str, _models: Ints, gs: Floats) -> Floats:
    return fit.log_bayes_factor({name: gs.ravel()}).reshape(gs.shape)
