"""Refuse a PyMC model that has no evidence, or whose translation is not the same model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.variational.minibatch_rv import MinibatchRandomVariable

from marglik.arrays import Values
from marglik.errors import InputError, PriorError
from marglik.interop.pymc import recipes
from marglik.interop.pymc.graphs import BatchFunction, drawn, evaluated, is_random
from marglik.interop.pymc.variables import IMPROPER, UNNORMALISED, Variables, order_of, refuse
from marglik.interop.translation.checks import Check, check_data, check_terms

# A transform must reach this many standard deviations into each tail of its prior.
TRANSFORM_REACH, TRANSFORM_TOLERANCE = 4.5, 1e-4
RANDOM = (
    "is random, as a minibatch or a simulator is, so its likelihood has no one value. The evidence "
    "needs all the data, and a density that draws no random numbers"
)


def check_structure(model: Any, declared: Sequence[str]) -> None:
    """What can be told before translating. `declared` names the potentials that are likelihoods."""
    names = [potential.name for potential in model.potentials]
    if unknown := [name for name in declared if name not in names]:
        raise InputError(f"The PyMC model has no potential called {unknown[0]!r}.")
    if undeclared := [name for name in names if name not in declared]:
        raise PriorError(
            f"The potential {undeclared[0]!r} may leave the prior unnormalised. If it is a "
            f"normalised log likelihood, pass likelihood_potentials={undeclared!r}."
        )
    for rv in model.basic_RVs:
        if isinstance(rv.owner.op, MinibatchRandomVariable):
            refuse(rv, "is scaled by total_size, so it is not normalised. Give it all the data")
    for rv in model.observed_RVs:
        if rv.owner.op.name in IMPROPER or type(rv.owner.op).__name__ in UNNORMALISED:
            refuse(rv, "is observed, but PyMC's density for it is not normalised")
        if is_random([model.rvs_to_values[rv]]):
            refuse(rv, RANDOM)
        check_data(rv.name, evaluated(model.rvs_to_values[rv]), "pm.Normal(..., observed=data)")


def require_fixed(terms: dict[Any, Any]) -> None:
    for variable, term in terms.items():
        if is_random([term]):
            refuse(variable, RANDOM)


def check_likelihood(variables: Variables, terms: dict[Any, Any], values: Values, n: int) -> None:
    found = BatchFunction(list(terms.values()), variables.inputs)(values, n)
    sizes = {rv.name: evaluated(variables.values[rv]).size for rv in variables.model.observed_RVs}
    check_terms(dict(zip((each.name for each in terms), found, strict=True)), sizes)


def check_priors(variables: Variables, check: Check) -> None:
    """Each prior must match PyMC's density and draws, and each transform must reach all of it."""
    rvs, original = list(variables.translated), variables.model.rvs_to_transforms
    if not rvs:
        return
    # PyMC neither renormalises an ordered variable nor draws it in order.
    ordered = {rv for rv in rvs if order_of(original[rv]) and rv.name not in variables.constrained}
    sums = [term.sum() for term in variables.log_densities(rvs)]
    theirs = BatchFunction(sums, variables.inputs)(check.values, check.n)
    check.densities(
        {rv.name: each for rv, each in zip(rvs, theirs, strict=True)},
        [rv.name for rv in rvs if rv in ordered or type(rv.owner.op).__name__ in UNNORMALISED],
    )
    if sampled := [rv for rv in rvs if rv not in ordered and _can_be_drawn(variables, rv)]:
        graphs = [_given_parents(variables, rv) for rv in sampled]
        draws = drawn(graphs, variables.inputs, check.values, check.n)
        check.draws({rv.name: each for rv, each in zip(sampled, draws, strict=True)})
    for rv in rvs:
        if original[rv] is not None:
            _check_transform(variables, rv, original[rv], check)


def _can_be_drawn(variables: Variables, rv: Any) -> bool:
    return all(map(recipes.has_draws, variables.parts(rv)))


def _given_parents(variables: Variables, rv: Any) -> Any:
    inputs = variables.at_values(rv.owner.inputs)
    return rv.owner.clone_with_new_inputs(inputs, strict=False).outputs[rv.index]


def _check_transform(variables: Variables, rv: Any, transform: Any, check: Check) -> None:
    latent, columns = check.latent[:8].copy(), check.space.columns[rv.name]
    is_vector = rv.owner.op.ndim_supp > 0  # All its latents far out at once would overflow.
    if not is_vector:
        latent[0, columns], latent[1, columns] = -TRANSFORM_REACH, TRANSFORM_REACH
    values = check.space.values(latent)
    if step := variables.constrained.get(rv.name):
        values[rv.name] = np.sort(values[rv.name])[..., ::step]
    inputs, x = rv.owner.inputs, values[rv.name]
    there_and_back = transform.backward(transform.forward(variables.values[rv], *inputs), *inputs)
    graphs = variables.at_values([pt.as_tensor(there_and_back)])
    (back,) = BatchFunction(graphs, variables.inputs)(values, len(latent))
    # Where floats have run out, a value may sit on its bound.
    kept = ~check.space.beyond_limit(latent)[:, columns].any(axis=1)
    if not np.allclose(back[kept], x[kept], rtol=0, atol=TRANSFORM_TOLERANCE * np.abs(x).max()):
        refuse(
            rv,
            f"has a transform ({transform.name}) that cuts off part of its distribution and "
            "leaves it unnormalised. State the bounded distribution, as with pm.Truncated",
        )
