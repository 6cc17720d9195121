"""Run a NumPyro model with its latent sites set from marglik's parameters."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.interpreters.partial_eval import dce_jaxpr
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.primitives import Messenger

from marglik.arrays import Values
from marglik.errors import PriorError
from marglik.interop.jax.precision import require_fine
from marglik.interop.numpyro.recipes import RESHAPERS, parts, unwrapped, with_equal_chances

Trace = Mapping[str, Any]
MASKS = (*RESHAPERS, dist.MaskedDistribution)


class Scale(Enum):
    """The scale on which marglik samples a site. The value ends the parameter's name."""

    OWN = ""
    BASE = "_base"  # before the transforms of a TransformedDistribution
    UNCONSTRAINED = "_unconstrained"  # under a stand-in prior


@dataclass(frozen=True)
class Latent:
    """How one latent site is sampled. `shape` is on that scale."""

    name: str
    shape: tuple[int, ...]
    is_discrete: bool
    scale: Scale = Scale.OWN

    @property
    def key(self) -> str:
        return self.name + self.scale.value

    def value(self, x: Any, fn: Any) -> Any:
        if self.scale is Scale.UNCONSTRAINED:
            return dist.biject_to(fn.support)(x)
        for transform in unwrapped(fn, MASKS).transforms if self.scale is Scale.BASE else ():
            x = transform(x)
        return x

    def distribution(self, trace: Trace) -> Any:
        """That of the parameter, unless it is unconstrained, with the parameter's shape."""
        fn = unwrapped(trace[self.name]["fn"], MASKS)
        fn = fn.base_dist if self.scale is Scale.BASE else fn
        return fn.expand(self.shape[: len(self.shape) - fn.event_dim])


@dataclass(frozen=True)
class Program:
    """A model with its arguments. Its methods are for JAX to trace, at one point."""

    model: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    latents: dict[str, Latent] = field(default_factory=dict)

    def zeros(self) -> Values:
        return {
            each.key: jnp.zeros(each.shape, int if each.is_discrete else float)
            for each in self.latents.values()
        }

    def trace(self, p: Values) -> Trace:
        """Parameters that `p` leaves out are 0, which serves where they are not needed."""
        p = self.zeros() | p

        def value(site: Any) -> Any:
            latent = self.latents.get(site["name"]) if site["type"] == "sample" else None
            return None if latent is None else latent.value(p[latent.key], site["fn"])

        return self._run(handlers.substitute(self.model, substitute_fn=value))

    def drawn(self, seed: Any) -> Trace:
        """A draw from the prior, in which every option of a choice is as likely as the others."""

        def choice(site: Any) -> Any:
            if site["type"] != "sample" or site["value"] is not None:
                return None
            fn = site["fn"].expand_by(site["kwargs"]["sample_shape"])
            return with_equal_chances(fn, numpyro.prng_key())

        model = handlers.substitute(self.model, substitute_fn=choice)
        return self._run(handlers.seed(model, jax.random.key(seed)))

    def survey(self) -> dict[str, Latent]:
        """The latent sites, in order. Whatever leaves the model without an evidence is refused."""
        names = set()

        def placeholder(site: Any) -> Any:
            if site["type"] != "sample" or site["value"] is not None:
                return None
            names.add(site["name"])
            fn = site["fn"]
            shape = site["kwargs"]["sample_shape"] + fn.shape()
            return jnp.zeros(shape, int if fn.support.is_discrete else float)

        trace = self._run(handlers.substitute(_Guard(self.model), substitute_fn=placeholder))
        for name, site in trace.items():
            if site["type"] == "sample":
                _check_site(site, name in names, trace)
        return {
            name: Latent(name, site["value"].shape, site["fn"].support.is_discrete)
            for name, site in trace.items()
            if name in names
        }

    def parents(self, pick: Callable[[Trace], Any]) -> Any:
        """For each array in the tree that `pick` gives, the parameters that it depends on."""
        point = jax.eval_shape(self.zeros)
        traced, shapes = jax.make_jaxpr(lambda p: pick(self.trace(p)), return_shape=True)(point)
        arrays, tree = jax.tree.flatten(shapes)
        found = []
        for index in range(len(arrays)):
            _, used = dce_jaxpr(traced.jaxpr, [each == index for each in range(len(arrays))])
            found.append({key for key, is_used in zip(sorted(point), used, strict=True) if is_used})
        return jax.tree.unflatten(tree, found)

    def _run(self, model: Callable[..., Any]) -> Trace:
        # Only with validation does NumPyro give a value outside the support no density.
        with numpyro.validation_enabled(True):
            return handlers.trace(model).get_trace(*self.args, **self.kwargs)


class _Guard(Messenger):
    def process_message(self, msg: Any) -> None:
        if msg["type"] in ("param", "mutable"):
            refuse(msg["name"], "is fitted, not sampled, so it has no prior. Use numpyro.sample")
        if msg["type"] == "plate" and msg["args"][1] not in (None, msg["args"][0]):
            refuse(msg["name"], "takes a random subsample, but the evidence needs all the data")
        if msg["type"] == "prng_key":
            raise PriorError(
                "The NumPyro model calls prng_key, so its likelihood is random. Give each random "
                "quantity a sample site."
            )


def _check_site(site: Any, is_latent: bool, trace: Trace) -> None:
    name, kinds = site["name"], set(map(type, parts(site["fn"])))
    if site.get("scale") is not None:
        refuse(name, "is scaled, so its density is not normalised")
    if dist.ImproperUniform in kinds:
        refuse(name, "has an improper prior, so the model has no evidence")
    # obs_mask makes a site that is masked only where nothing reads it.
    is_imputed = name.removesuffix("_unobserved") + "_observed" in trace
    if is_latent and dist.MaskedDistribution in kinds and not is_imputed:
        refuse(name, "is masked, which leaves its prior flat. For missing data, use obs_mask")


def own_copy(argument: Any) -> Any:
    """An argument of the model, safe from later changes."""
    is_array = isinstance(argument, np.ndarray | jax.Array)
    require_fine(argument if is_array else None)
    return widened(argument) if is_array else copy.deepcopy(argument)


def widened(array: Any) -> Any:
    """A copy in 64 bits. JAX would otherwise take the factorials of int32 counts in float32."""
    for narrow, wide in (np.floating, np.float64), (np.integer, np.int64):
        if jnp.issubdtype(array.dtype, narrow):
            return array.astype(wide)
    return array.copy()


def refuse(name: str, reason: str) -> NoReturn:
    raise PriorError(f"The NumPyro site {name!r} {reason}.")
