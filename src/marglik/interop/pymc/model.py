"""Build a marglik model from a PyMC model."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from marglik.arrays import Values
from marglik.errors import InputError
from marglik.interop.pymc import checks
from marglik.interop.pymc.graphs import BatchFunction, evaluated, is_random
from marglik.interop.pymc.variables import Variables
from marglik.interop.translation.checks import Check
from marglik.interop.translation.gradients import offer_gradient
from marglik.interop.translation.likelihood import LARGEST_DERIVED, Likelihood, Review
from marglik.interop.translation.stand_ins import stand_in_note
from marglik.model import Model
from marglik.priors.labels import checked_labels
from marglik.priors.rows import count_rows, take_rows

BAMBI_PRIORS = (
    "bambi scales its default priors to the data, and the evidence depends on their widths. State "
    "the priors of any terms that differ between the models that you compare."
)
BAMBI_INTERCEPT = "bambi centres the predictors, so the intercept here is that at their means."
# The dimension of what bambi computes for each row of the data, which is no use in a summary.
BAMBI_ROWS = "__obs__"


def convert(model: Any, name: str | None, likelihood_potentials: Sequence[str]) -> Model:
    notes = []
    bambi_model: Any = getattr(sys.modules.get("bambi"), "Model", ())
    if isinstance(model, bambi_model):
        model.build()  # Again if need be, since its priors may have been changed.
        notes = [BAMBI_PRIORS] * model.auto_scale + [BAMBI_INTERCEPT] * model.center_predictors
        name, model = name or model.formula.main, model.backend.model
    if not isinstance(model, pm.Model):
        raise InputError(f"from_pymc takes a PyMC or bambi model, not a {type(model).__name__}.")
    if isinstance(likelihood_potentials, str):
        likelihood_potentials = [likelihood_potentials]
    checks.check_structure(model, likelihood_potentials)

    variables = Variables(model)
    scored = model.observed_RVs + list(variables.stand_ins)
    graphs = variables.log_densities(scored) + variables.at_values(model.potentials)
    terms = dict(zip(scored + model.potentials, map(pt.as_tensor, graphs), strict=True))
    checks.require_fixed(terms)
    stand_ins = {variables.key(rv): prior for rv, prior in variables.stand_ins.items()}
    total = sum((term.sum() for term in terms.values()), start=pt.constant(0.0, dtype="float64"))
    function = _Total(BatchFunction([total], variables.inputs, mode=None))
    likelihood = Likelihood(function, stand_ins)

    is_single = len(model.observed_RVs) == 1
    converted = Model(
        variables.prior(),
        likelihood,
        vectorized=True,
        name=name or model.name or None,
        data=evaluated(variables.values[model.observed_RVs[0]]) if is_single else None,
        constraint=variables.constraint(),
        notes=[*(stand_in_note(key, "PyMC") for key in stand_ins), *notes],
    )
    check = Check(converted.space, "PyMC")
    checks.check_priors(variables, check)
    checks.check_likelihood(variables, terms, *check.a_few())
    if not check.space.is_discrete.any() and function.function.is_differentiable:
        offer_gradient(converted, likelihood.gradient_from(function.gradient))
    converted.review = Review(converted.space, likelihood, converted.constraint)
    point = take_rows(check.values, [0])
    converted.derived = _derived(variables, point)
    labels = _labels(model, point | converted.derived_of(point))
    converted.labels = checked_labels(labels, converted.space, has_derived=True)
    return converted


@dataclass(frozen=True)
class _Total:
    function: BatchFunction

    def __call__(self, p: Values) -> Any:
        return self.function(p, count_rows(p))[0]

    def gradient(self, p: Values) -> Values:
        return self.function.pull_back(0, p, np.ones(count_rows(p)))


def _derived(variables: Variables, point: Values) -> Any:
    """The deterministics, and on its own scale each variable that has a stand-in."""
    hidden = [rv for rv in variables.stand_ins if variables.key(rv) != rv.name]
    dims = variables.model.named_vars_to_dims
    wanted = hidden + [
        each for each in variables.model.deterministics if BAMBI_ROWS not in dims.get(each.name, ())
    ]
    graphs = dict(zip(wanted, variables.at_values(wanted), strict=True))
    if not (graphs := {each: graph for each, graph in graphs.items() if not is_random([graph])}):
        return None
    outputs = BatchFunction(list(graphs.values()), variables.inputs)(point, 1)
    kept = {
        each.name: graphs[each]
        for each, output in zip(graphs, outputs, strict=True)
        if each in hidden or output.size <= LARGEST_DERIVED
    }
    if not kept:
        return None
    function, names = BatchFunction(list(kept.values()), variables.inputs), list(kept)
    return lambda p: dict(zip(names, function(p, count_rows(p)), strict=True))


def _labels(model: Any, point: Values) -> dict[str, list[Any]]:
    """The coordinates of each variable's dims. An axis that has none is numbered."""
    labels = {}
    for name, value in point.items():
        given = [model.coords.get(dim) for dim in model.named_vars_to_dims.get(name, ())]
        if len(given) == value.ndim - 1 and any(axis is not None for axis in given):
            labels[name] = [
                range(size) if axis is None or len(axis) != size else axis
                for axis, size in zip(given, value.shape[1:], strict=True)
            ]
    return labels
