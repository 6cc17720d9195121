"""Give each latent site of a NumPyro model its marglik prior, and check that against NumPyro."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist

from marglik.arrays import Floats, Values
from marglik.errors import PriorError
from marglik.interop.jax.batches import BatchFunction
from marglik.interop.numpyro import recipes
from marglik.interop.numpyro.program import MASKS, Latent, Program, Scale, Trace, refuse
from marglik.interop.translation import stand_ins, tables
from marglik.interop.translation.checks import Check
from marglik.interop.translation.recipe import Recipe, Untranslatable, entry_of

# Those with a point mass have no density for a stand-in to follow.
POINT_MASSES = ("Censored", "Delta", "Hurdle", "ZeroInflated")


class Sites:
    """`program` samples each site on the scale chosen for it, under the entry in `prior`."""

    def __init__(self, program: Program) -> None:
        self._original = program
        self._tables: dict[str, Recipe] = {}
        self._recipes: dict[str, Recipe] = {}
        self.program = replace(program, latents=self._choose_scales())
        self.translated = [
            each for each in self.program.latents.values() if each.scale is not Scale.UNCONSTRAINED
        ]
        parents = self.program.parents(self._all_leaves)
        fixed = jax.jit(lambda: self._all_leaves(self.program.trace({})))()
        self.stand_ins = self._fit_stand_ins()
        self.prior = {
            each.key: self.stand_ins.get(each.key) or self._entry(each, parents, fixed)
            for each in self.program.latents.values()
        }

    def _choose_scales(self) -> dict[str, Latent]:
        program, plans = self._original, dict[str, _Plan]()
        parents = program.parents(
            lambda trace: {name: jax.tree.leaves(trace[name]["fn"]) for name in program.latents}
        )

        def plan() -> None:
            trace = program.trace({})
            for name, latent in program.latents.items():
                plans[name] = _plan(latent, trace, set().union(*parents[name]), set(plans))

        jax.eval_shape(plan)
        self._families = {name: each.family for name, each in plans.items()}
        return {name: self._carry_out(program.latents[name], each) for name, each in plans.items()}

    def _carry_out(self, latent: Latent, plan: "_Plan") -> Latent:
        reason = "marglik has no prior like it"
        if plan.try_table:
            try:
                self._tables[latent.name] = _tabulated(self._original, latent, plan.family)
            except Untranslatable as problem:
                reason = str(problem)
            else:
                return latent
        if plan.otherwise is None:
            refuse(latent.name, f"has a prior ({plan.family}) that cannot be used: {reason}")
        return plan.otherwise

    def _all_leaves(self, trace: Trace) -> dict[str, list[Any]]:
        for each in self.translated:
            self._recipes[each.name] = self._tables.get(each.name) or _recipe(each, trace)
        return {name: recipe.leaves() for name, recipe in self._recipes.items()}

    def _entry(self, latent: Latent, parents: Any, fixed: Any) -> Any:
        name = latent.name
        order = [each.key for each in self.program.latents.values()]
        leaves = _Leaves(self.program, latent, parents[name], fixed[name], order)
        try:
            return entry_of(self._recipes[name], leaves, self._families[name])
        except PriorError as error:
            refuse(name, f"cannot be used: {str(error).rstrip('.')}")

    def _fit_stand_ins(self) -> dict[str, Any]:
        wanted = [each for each in self.program.latents.values() if each not in self.translated]
        if not wanted:
            return {}

        def unconstrained(seed: Any) -> Values:
            trace = self._original.drawn(seed)
            sites = {each.name: trace[each.name] for each in wanted}
            return {k: dist.biject_to(v["fn"].support).inv(v["value"]) for k, v in sites.items()}

        draws, fitted = BatchFunction(unconstrained)(np.arange(stand_ins.DRAWS)), {}
        for each in wanted:
            try:
                fitted[each.key] = stand_ins.fit_stand_in(draws[each.name])
            except Untranslatable as problem:
                refuse(each.name, f"has a prior that marglik cannot sample: {problem}")
        return fitted

    def check(self, check: Check) -> None:
        def theirs(p: Values, seed: Any) -> tuple[Values, Values]:
            trace, densities, draws = self.program.trace(p), {}, {}
            for index, each in enumerate(self.translated):
                fn = each.distribution(trace)
                densities[each.key] = fn.log_prob(p[each.key]).sum()
                if _has_draws(fn):
                    draws[each.key] = fn.sample(jax.random.fold_in(jax.random.key(seed), index))
            return densities, draws

        densities, draws = BatchFunction(theirs, 2)(check.values, np.arange(check.n))
        check.densities(densities)
        check.draws(draws)


class _Plan(NamedTuple):
    """For one site: whether to try a table first, and how else it can be sampled, if at all."""

    family: str
    try_table: bool
    otherwise: Latent | None


def _plan(latent: Latent, trace: Trace, parents: set[str], earlier: set[str]) -> _Plan:
    fn = latent.distribution(trace)
    inner = recipes.unwrapped(fn)
    is_ordinary = parents <= earlier  # In a scan, a site may depend on its own earlier values.
    if is_ordinary and _has_recipe(latent, trace):
        return _Plan(type(inner).__name__, False, latent)
    plan = partial(_Plan, type(inner).__name__, not parents and inner.event_dim == 0)
    if is_ordinary and type(inner) is dist.TransformedDistribution:
        batch = latent.shape[: len(latent.shape) - inner.event_dim]
        base = replace(latent, shape=batch + inner.base_dist.event_shape, scale=Scale.BASE)
        if _has_recipe(base, trace):
            return plan(base)
    if latent.is_discrete or not all(map(_has_normalised_density, recipes.parts(fn))):
        return plan(None)
    try:
        shape = dist.biject_to(fn.support).inverse_shape(latent.shape)
    except NotImplementedError:
        return plan(None)
    return plan(replace(latent, shape=shape, scale=Scale.UNCONSTRAINED))


class _Leaves:
    """Computes the leaves of one site's recipe that vary. `fixed` holds the others."""

    is_differentiable = True

    def __init__(
        self, program: Program, latent: Latent, parents: Any, fixed: Any, order: Sequence[str]
    ) -> None:
        self.names = tuple(key for key in order if any(key in each for each in parents))
        self.fixed = [None if own else np.asarray(x) for own, x in zip(parents, fixed, strict=True)]
        self.varies = list(map(bool, parents))
        varying = [index for index, own in enumerate(parents) if own]
        self._function = BatchFunction(_Pick(program, latent, varying))
        self._pull_backs = {
            index: BatchFunction(_Pick(program, latent, [index]).pull_back, 2) for index in varying
        }

    def __call__(self, values: Values, n: int) -> list[np.ndarray]:
        found = self._function({key: values[key] for key in self.names}) if self.names else {}
        return [
            found[index] if x is None else np.broadcast_to(x, (n, *x.shape))
            for index, x in enumerate(self.fixed)
        ]

    def pull_back(self, index: int, values: Values, slope: Floats) -> Values:
        return self._pull_backs[index]({key: values[key] for key in self.names}, {index: slope})


@dataclass(frozen=True, eq=False)
class _Pick:
    program: Program
    latent: Latent
    indices: Sequence[int]

    def __call__(self, p: Values) -> dict[int, Any]:
        leaves = _recipe(self.latent, self.program.trace(p)).leaves()
        return {index: leaves[index] for index in self.indices}

    def pull_back(self, p: Values, slopes: dict[int, Any]) -> Values:
        return jax.vjp(self, p)[1](slopes)[0]


def _recipe(latent: Latent, trace: Trace) -> Recipe:
    return recipes.recipe_for(latent.distribution(trace), latent.shape)


def _has_recipe(latent: Latent, trace: Trace) -> bool:
    try:
        _recipe(latent, trace)
    except Untranslatable:
        return False
    return True


def _has_normalised_density(fn: Any) -> bool:
    return recipes.is_builtin(fn) and not any(word in type(fn).__name__ for word in POINT_MASSES)


def _has_draws(fn: Any) -> bool:
    """Users need not give a sampler with a density of their own."""
    return all(type(each).sample is not dist.Distribution.sample for each in recipes.parts(fn))


def _tabulated(program: Program, latent: Latent, family: str) -> Recipe:
    """A scalar with fixed arguments needs nothing but its density."""

    def log_density(x: Any) -> Any:
        fn = recipes.unwrapped(program.trace({})[latent.name]["fn"], MASKS)
        return jnp.where(fn.support(x), fn.log_prob(x), -jnp.inf)

    def draw(seed: Any) -> Any:
        fn = recipes.unwrapped(program.trace({})[latent.name]["fn"], MASKS)
        if not _has_draws(fn):
            return 0.0
        other = recipes.with_equal_chances(fn, key := jax.random.key(seed))
        return (fn.sample(key) if other is None else other).ravel()[0]

    if latent.is_discrete:
        return tables.listed(BatchFunction(log_density), latent.shape)
    seeds = BatchFunction(draw)(np.arange(tables.SEED_DRAWS))
    return tables.tabulated(family, BatchFunction(log_density), latent.shape, seeds)
