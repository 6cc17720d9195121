"""Designs and the user's choices, joined into models."""

from collections.abc import Iterable

from marglik.model import Model
from marglik.models._regression.design import Design
from marglik.models._regression.gaussian import gaussian_model
from marglik.models._regression.glm import glm_model
from marglik.models._regression.priors import Choices


def model_for(design: Design, choices: Choices) -> Model:
    return (gaussian_model if choices.family == "gaussian" else glm_model)(design, choices)


def models_for(designs: Iterable[Design], choices: Choices) -> dict[str, Model]:
    models, known = {}, []
    for design in designs:
        models[design.formula] = model_for(design, choices)
        known += [*design.names, *(term for term in design.terms if term != "1")]
    choices.check_names(known)
    return models
