"""Integrate over the g's: on a grid where there is one, and otherwise by a run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.errors import InputError
from marglik.model import Model
from marglik.models._regression.estimates import estimates_of
from marglik.models._regression.formula import Parsed
from marglik.models._regression.jzs.coding import CONTINUOUS, Coded, Scales, coded
from marglik.models._regression.jzs.fit import Fit, g_prior_of
from marglik.models._regression.noise import Noise
from marglik.models._regression.priors import Choices
from marglik.models._regression.ranking import Ranking, Runner
from marglik.models._regression.study import Study
from marglik.models._regression.subsets import Subsets, batches
from marglik.models._regression.zellner import log_bayes_factors


def rank_by_jzs(study: Study, choices: Choices, stated: Mapping[str, Any], run: Runner) -> Ranking:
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
        estimates=estimates_of(best),
        notes=(*dict.fromkeys(n for each in results.values() for n in each.notes), scales.note()),
        results=results,
        _null_score=null_score,
        _reference=0,
    )


def rank_subsets_by_jzs(
    study: Study, choices: Choices, stated: Mapping[str, Any], model_prior: str, run: Runner
) -> Ranking:
    _check(study, choices)
    if "paired" in study.roles:
        raise InputError("A paired test has one term, so there are no subsets to try.")
    subsets, scales = Subsets(study, model_prior), Scales(stated)
    scores = np.full(len(subsets.codes), np.nan)
    if not subsets.design.groupings and not subsets.has_categories:
        scores = _zellner_siow(subsets, scales.of(CONTINUOUS, CONTINUOUS))
    chosen = subsets.to_calculate(scores)
    results = _results(study, [subsets.formula_of(at) for at in chosen], scales, run)
    if np.isnan(scores).any():
        scores = np.array([each.log_z for each in results.values()])
    best = results[subsets.name(subsets.best(scores))]
    notes = (*best.notes, scales.note())
    ranking = subsets.ranking(scores, False, estimates_of(best), notes, results)
    return replace(ranking, _null_score=0.0, _reference=0)


def _check(study: Study, choices: Choices) -> None:
    if choices != Choices() or study.families != ("gaussian",) or "errors" in study.roles:
        raise InputError(
            "The JZS priors are for the gaussian family with unknown noise, and replace every "
            "other prior. To change their widths, use --jzs-scale."
        )


def _results(
    study: Study, formulas: Sequence[Parsed], scales: Scales, run: Runner
) -> dict[str, Any]:
    """Results whose log Z is the log Bayes factor."""
    if len({str(each.offset) for each in formulas}) > 1:
        raise InputError("Under the JZS priors, every formula must have the same offset.")
    models = {}
    for formula in formulas:
        models |= _models(coded(study, formula, scales))
    scales.note()
    found, results = run(models).results, {}
    for name in (formula.text for formula in formulas):
        results[name] = result = found[name]
        if (chance := found.get(_prior_name(name))) is not None:
            error = float(np.hypot(result.log_z_error, chance.log_z_error))
            result = replace(result, log_z=result.log_z - chance.log_z, log_z_error=error)
            results[name] = result.with_caveats(*chance.warnings)
    return results


def _models(problem: Coded) -> dict[str, Model]:
    """The formula's model and, under a hypothesis, one whose evidence is its prior chance."""
    fit, design = Fit(problem), problem.design
    notes = (*design.response.notes, *design.notes, *problem.notes)
    # A model with no effects has no g. One that nothing depends on keeps it on the same path.
    priors, exact = fit.priors or {"g()": g_prior_of(1)}, {}
    if len(priors) == 1:
        grid = Noise(*next(iter(priors.items())))
        heights = partial(_on_grid, fit, grid.name)
        (log_factor,), (span,) = grid.integrate(heights, 1)
        if np.isfinite(log_factor):
            draws = partial(grid.draws, heights, span)
            exact = {"exact_log_z": log_factor if fit.priors else 0.0, "exact_draws": draws}
    options = {"vectorized": True, "derived": fit.derived, "notes": notes, "review": fit.review}
    models = {design.formula: Model(priors, fit.log_bayes_factor, **options, **exact)}
    if len(fit.inequalities):
        known = np.log(0.5) if len(fit.inequalities) == 1 else None
        chance = Model(priors, fit.log_prior_chance, vectorized=True, exact_log_z=known)
        models[_prior_name(design.formula)] = chance
    return models


def _prior_name(formula: str) -> str:
    return f"the prior of {formula}"


def _on_grid(fit: Fit, name: str, _models: Ints, gs: Floats) -> Floats:
    return fit.log_bayes_factor({name: gs.ravel()}).reshape(gs.shape)


def _zellner_siow(subsets: Subsets, scale: float) -> Floats:
    """With numbers alone, a Bayes factor depends only on the number of slopes and their fit."""
    residuals, sizes = subsets.least_squares()
    n_rows, grid = subsets.design.n_rows, Noise("g", g_prior_of(scale))

    def heights(batch: Ints, models: Ints, gs: Floats) -> Floats:
        at = batch[models, None]
        return log_bayes_factors(residuals[at] / residuals[0], sizes[at], n_rows, n_rows * gs)

    parts = (
        grid.integrate(partial(heights, each), len(each))[0]
        for each in batches(np.arange(len(sizes)))
    )
    return np.where(sizes == 0, 0.0, np.concatenate(list(parts)))
