"""Designs and the user's choices, joined into models."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from marglik.arrays import Bools, Floats, Values
from marglik.errors import InputError, PriorError
from marglik.model import Model
from marglik.models._regression.design import Design, Hypothesis
from marglik.models._regression.gaussian import gaussian_parts
from marglik.models._regression.glm import glm_parts
from marglik.models._regression.mixed.generalised import generalised_parts
from marglik.models._regression.mixed.linear import linear_parts
from marglik.models._regression.mixed.spreads import effect_name
from marglik.models._regression.noise import Noise
from marglik.models._regression.parts import Parts
from marglik.models._regression.predictor import predictor_of, why_no_predictor
from marglik.models._regression.priors import CUTPOINTS, LEVEL, Choices, Coefficients
from marglik.models._regression.response import COUNTS
from marglik.models._regression.study import Study
from marglik.results.predictions.predictor import Predictor
from marglik.verdict import Caveat

MOST_MOCK_ROWS = 2000


def models_of(study: Study, choices: Choices) -> dict[str, Model]:
    """Each formula in each family."""
    if "paired" in study.roles:
        raise InputError(f"--paired is for --jzs. Without it, write (1 | {study.roles['paired']}).")
    return models_for(study.designs(), choices, study.families)


def models_for(
    designs: Iterable[Design], choices: Choices, families: Sequence[str], known: Sequence[str] = ()
) -> dict[str, Model]:
    """`known` are names that a prior may have, although none of these designs uses them."""
    models, reviews, misfits, known = {}, {}, {}, list(known)
    for whole in designs:
        for family in families:
            name = whole.formula if len(families) == 1 else f"{whole.formula} [{family}]"
            design = _with_exposure(whole) if family in COUNTS else whole
            own = replace(choices, family=family)
            parts = _parts_for(design, own)
            predictor = _predictor(whole, own, parts)
            models[name], reviews[name] = _model(name, design, parts, predictor), parts.reviews
            misfits[name] = parts.scatter and parts.scatter.caveat(name)
            known += [*parts.coefficients.names, *parts.link.priors, *parts.other_prior_names]
            known += [CUTPOINTS] * (family == "ordinal")
        known += [term for term in whole.terms if term != "1"]
    choices.check_names(known)

    # A model that lacks a real effect also scatters too much, and rightly loses to one that fits.
    none_fits = all(misfits.values())
    for name, model in models.items():
        misfit = misfits[name]
        model.review = partial(_review, reviews[name], [misfit] if misfit and none_fits else [])
        if misfit and not none_fits:
            model.notes += (misfit.cause,)
    return models


def _parts_for(design: Design, choices: Choices) -> Parts:
    if choices.family == "gaussian":
        return (linear_parts if design.groupings else gaussian_parts)(design, choices)
    return (generalised_parts if design.groupings else glm_parts)(design, choices)


def _with_exposure(design: Design) -> Design:
    exposure = design.response.exposure
    return design if exposure is None else replace(design, offset=design.offset + np.log(exposure))


def _predictor(design: Design, choices: Choices, parts: Parts) -> Predictor | None:
    inner = [name for name, prior in parts.priors.items() if prior.shape or LEVEL in name]
    noise = Noise.chosen(choices, 1.0)
    known_sd = float(np.sqrt(noise.known_variance)) if noise.prior is None else None
    return predictor_of(design, choices.family, inner, known_sd)


def _model(name: str, design: Design, parts: Parts, predictor: Predictor | None) -> Model:
    response, options = design.response, dict(parts.options)
    notes = [*response.notes, *design.notes, *parts.coefficients.notes, *parts.notes]
    if design.hypothesis is not None:
        options["constraint"] = _constraint(design.formula, design.hypothesis, parts.coefficients)
    if len(response.values) <= MOST_MOCK_ROWS and parts.priors:
        options["mock"] = partial(_fitted, design, parts)
    model = Model(
        parts.priors,
        parts.log_likelihood,
        vectorized=True,
        name=name,
        data=response.values,
        derived=parts.derived if parts.priors else None,
        notes=notes if predictor else [*notes, why_no_predictor(design)],
        predict=predictor,
        **options,
    )
    if parts.reduction is not None:
        model.reduction = parts.reduction(model.constraint)
    return model


def _constraint(
    formula: str, hypothesis: Hypothesis, coefficients: Coefficients
) -> Callable[[Values], Bools]:
    rows = hypothesis.rows @ coefficients.to_user
    if LEVEL in coefficients.priors and rows[:, 0].any():
        raise PriorError(
            f"{formula!r} bounds the level of the response, whose default prior is centred on the "
            'data and so already knows the answer. State one, as in --prior "Intercept=Normal(0, '
            '1)", or use --jzs.'
        )
    return partial(_holds, coefficients, rows, hypothesis.bounds)


def _holds(coefficients: Coefficients, rows: Floats, bounds: Floats, values: Values) -> Bools:
    return np.asarray((coefficients.stacked(values) @ rows.T > bounds).all(axis=1))


def _fitted(design: Design, parts: Parts, values: Values) -> Floats:
    coefficients = parts.coefficients
    eta = coefficients.stacked(values) @ (design.matrix @ coefficients.to_centred).T + design.offset
    derived = parts.derived(values) if design.groupings else {}
    for grouping in design.groupings:
        for effect, column in zip(grouping.effects, grouping.matrix.T, strict=True):
            eta += derived[effect_name(effect, grouping.name)][:, grouping.codes] * column
    with np.errstate(over="ignore"):
        mean = parts.link.at(values).mean(eta)
    return mean if design.response.trials is None else mean * design.response.trials


def _review(
    reviews: Sequence[Callable[[Any], Sequence[Caveat]]], known: list[Caveat], result: Any
) -> list[Caveat]:
    return known + [caveat for review in reviews for caveat in review(result)]
