"""Build a marglik model from a NumPyro model."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist

from marglik.arrays import Values
from marglik.errors import InputError, MarglikError, ModelError, PriorError
from marglik.interop.jax.batches import BatchFunction, described, gradient_of
from marglik.interop.jax.precision import in_float64
from marglik.interop.numpyro import recipes
from marglik.interop.numpyro.labels import labels_of
from marglik.interop.numpyro.program import MASKS, Program, Scale, Trace, own_copy, widened
from marglik.interop.numpyro.sites import Sites
from marglik.interop.translation.checks import Check, check_data, check_terms
from marglik.interop.translation.gradients import offer_gradient
from marglik.interop.translation.likelihood import LARGEST_DERIVED, Likelihood, Review
from marglik.interop.translation.stand_ins import stand_in_note
from marglik.model import Model
from marglik.priors.spaces.joint import JointPrior


def convert(
    model: Callable[..., Any],
    args: Any,
    kwargs: Mapping[str, Any],
    factors: Collection[str],
    plate_labels: Mapping[str, Sequence[Any]],
) -> Model:
    if not callable(model):
        raise InputError(f"from_numpyro takes a model function, not a {type(model).__name__}.")
    with jax.enable_x64(True):
        kwargs = {name: own_copy(each) for name, each in kwargs.items()}
        program = _surveyed(Program(model, tuple(map(own_copy, args)), kwargs))
        data = _observed_data(program, [factors] if isinstance(factors, str) else factors)
        sites = Sites(program)
        derived = _derived_names(sites.program)
        labels = labels_of(sites.program, derived, plate_labels)
    program = sites.program
    total = partial(_log_likelihood, program)
    likelihood = Likelihood(
        BatchFunction(in_float64(total, JointPrior(sites.prior))), sites.stand_ins
    )
    converted = Model(
        sites.prior,
        likelihood,
        vectorized=True,
        name=getattr(model, "__name__", None),
        data=next(iter(data.values())) if len(data) == 1 else None,
        derived=BatchFunction(partial(_site_values, program, derived)) if derived else None,
        notes=[stand_in_note(key, "NumPyro") for key in sites.stand_ins],
        labels=labels,
    )
    check = Check(converted.space, "NumPyro")
    sites.check(check)
    terms = BatchFunction(partial(_terms, program))(check.a_few()[0])
    check_terms(terms, {name: each.size for name, each in data.items() if each is not None})
    offer_gradient(converted, likelihood.gradient_from(gradient_of(total, converted.space)))
    converted.review = Review(converted.space, likelihood)
    return converted


def _surveyed(program: Program) -> Program:
    latents = {}
    try:
        jax.eval_shape(lambda: latents.update(program.survey()))
    except MarglikError:
        raise
    except Exception as error:
        raise ModelError(f"The NumPyro model raised {described(error)}") from error
    return replace(program, latents=latents)


def _observed(trace: Trace) -> dict[str, Any]:
    return {
        k: site for k, site in trace.items() if site["type"] == "sample" and site["is_observed"]
    }


def _observed_data(program: Program, factors: Collection[str]) -> dict[str, Any]:
    """The values of each observed site; None if it is masked or is one of the `factors`."""
    kinds = {}

    def values(trace: Trace) -> Values:
        sites = _observed(trace)
        kinds.update({k: set(map(type, recipes.parts(site["fn"]))) for k, site in sites.items()})
        return {name: jnp.asarray(site["value"]) for name, site in sites.items()}

    parents = program.parents(values)
    if not parents:
        raise InputError(
            "The NumPyro model observes nothing. Pass its data after it, as you would to "
            "MCMC.run: from_numpyro(model, x, y=y)."
        )
    if unknown := [name for name in factors if name not in parents]:
        raise InputError(f"The NumPyro model has no factor called {unknown[0]!r}.")
    # A site whose "data" are computed from the parameters is a factor in all but name.
    unclear = [name for name in kinds if dist.Unit in kinds[name] or parents[name]]
    if undeclared := [name for name in unclear if name not in factors]:
        raise PriorError(
            f"The site {undeclared[0]!r} is a factor, or observes a value that depends on the "
            "parameters, so it may leave the prior unnormalised. If it is a normalised log "
            f"likelihood, pass likelihood_factors={undeclared!r}."
        )
    found = jax.jit(lambda: values(program.trace({})))()
    plain = [k for k in kinds if k not in unclear and dist.MaskedDistribution not in kinds[k]]
    for name in plain:
        check_data(name, np.asarray(found[name]), "sample(..., obs_mask=~np.isnan(data))")
    return {name: np.asarray(found[name]) if name in plain else None for name in kinds}


def _terms(program: Program, p: Values) -> Values:
    """The log density of each observed site, and the true one of each that has a stand-in."""
    trace = program.trace(p)
    terms = {name: _log_density(site) for name, site in _observed(trace).items()}
    for each in program.latents.values():
        if each.scale is Scale.UNCONSTRAINED:
            site = trace[each.name]
            slope = dist.biject_to(site["fn"].support).log_abs_det_jacobian(
                p[each.key], site["value"]
            )
            fn = recipes.unwrapped(site["fn"], MASKS)
            terms[each.name] = _log_density({**site, "fn": fn}).sum() + slope.sum()
    return terms


def _log_density(site: Any) -> Any:
    """An invalid argument forbids the point. NumPyro checks none while JAX is tracing."""
    fn = recipes.unwrapped(site["fn"])
    log_density, valid = site["fn"].log_prob(widened(jnp.asarray(site["value"]))), True
    for name, constraint in fn.arg_constraints.items():
        is_simple = not dist.constraints.is_dependent(constraint) and constraint.event_dim == 0
        if is_simple and name in vars(fn):
            # At its limits, such as a Poisson rate of 0, the density speaks for itself.
            x = vars(fn)[name]
            valid &= jnp.all(constraint(x) | (x == 0) | ~jnp.isfinite(x))
    return jnp.where(valid, log_density, -jnp.inf)


def _log_likelihood(program: Program, p: Values) -> Any:
    return sum(term.sum() for term in _terms(program, p).values())


def _derived_names(program: Program) -> list[str]:
    """The deterministic sites, and each latent one that is sampled on another scale."""
    sizes = {}

    def measure() -> None:
        sites = program.trace({}).items()
        sizes.update({k: jnp.size(v["value"]) for k, v in sites if v["type"] == "deterministic"})

    jax.eval_shape(measure)
    hidden = [each.name for each in program.latents.values() if each.scale is not Scale.OWN]
    return hidden + [name for name, size in sizes.items() if size <= LARGEST_DERIVED]


def _site_values(program: Program, names: Collection[str], p: Values) -> Values:
    trace = program.trace(p)
    return {name: jnp.asarray(trace[name]["value"]) for name in names}
