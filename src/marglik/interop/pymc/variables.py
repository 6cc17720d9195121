"""Decide what each free variable of a PyMC model becomes, and state its graphs in those terms."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
from pymc.distributions import transforms
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph import ancestors

from marglik import priors
from marglik.arrays import Bools, Values
from marglik.errors import PriorError
from marglik.interop.priors.series import Increasing
from marglik.interop.pymc import recipes
from marglik.interop.pymc.graphs import BatchFunction, drawn, evaluated, is_random
from marglik.interop.translation import stand_ins
from marglik.interop.translation.recipe import Recipe, Untranslatable, entry_of

# Their densities cannot be normalised.
IMPROPER = {"flat", "half_flat", "icar"}
# PyMC's densities for these lack a constant, or have a wrong one.
UNNORMALISED = {"CARRV", "LKJCorrRV", "_LKJCholeskyCovRV"}
# These have point masses, or no transform that keeps them valid.
NO_STAND_IN = {"CensoredRV", "DiracDeltaRV", "WishartRV", "_HurdleRV", *UNNORMALISED}


class Variables:
    """A variable is *translated* to a marglik prior on its own scale, or else has a stand-in.

    `inputs` holds the PyTensor variable that takes the value of each marglik parameter.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.values, self.transforms = dict(model.rvs_to_values), dict(model.rvs_to_transforms)
        self.shapes = {k: tuple(map(int, v)) for k, v in model.eval_rv_shapes().items()}
        self.translated: dict[Any, Recipe] = {}
        self.stand_ins: dict[Any, priors.Prior] = {}
        # Variables whose order is left to a constraint, with the sign of their steps.
        self.constrained: dict[str, int] = {}
        for rv in model.free_RVs:
            if any(part.owner.op.name in IMPROPER for part in self.parts(rv)):
                refuse(rv, "has a flat or improper prior, so the model has no evidence")
            try:
                self.translated[rv] = self._recipe(rv)
            except Untranslatable as reason:
                self.stand_ins[rv] = self._stand_in(rv, str(reason))
            if rv in self.translated or _is_circular(self.transforms[rv]):
                self.values[rv], self.transforms[rv] = rv.type(rv.name), None
        self.inputs = {self.key(rv): self.values[rv] for rv in model.free_RVs}

    def key(self, rv: Any) -> str:
        return self.values[rv].name

    def at_values(self, graphs: Sequence[Any]) -> list[Any]:
        return replace_rvs_by_values(
            list(graphs), rvs_to_values=self.values, rvs_to_transforms=self.transforms
        )

    def log_densities(self, rvs: Sequence[Any]) -> list[Any]:
        if not rvs:
            return []
        try:
            return transformed_conditional_logp(
                rvs, rvs_to_values=self.values, rvs_to_transforms=self.transforms, jacobian=True
            )
        except ValueError as error:
            raise PriorError(f"PyMC cannot give this model one fixed density: {error}") from error

    def prior(self) -> dict[str, Any]:
        return {
            self.key(rv): self.stand_ins[rv] if rv in self.stand_ins else self._entry(rv)
            for rv in self.model.free_RVs
        }

    def constraint(self) -> Any:
        return partial(_in_order, self.constrained) if self.constrained else None

    def _entry(self, rv: Any) -> Any:
        graphs = self.at_values(self.translated[rv].leaves())
        if is_random(graphs):
            refuse(rv, "has an argument that is random, but is not a variable of the model")
        leaves = BatchFunction(graphs, self.inputs)
        try:
            return entry_of(self.translated[rv], leaves, recipes.family_name(rv))
        except PriorError as error:
            refuse(rv, f"cannot be used: {str(error).rstrip('.')}")

    def _recipe(self, rv: Any) -> Recipe:
        shape, step = self.shapes[rv.name], order_of(self.transforms[rv])
        recipe = recipes.recipe_for(rv, shape, None if step else self.transforms[rv])
        if not step:
            return recipe
        leaves, is_scalar = recipe.leaves(), rv.owner.op.ndim_supp == 0
        if not is_scalar and isinstance(self.transforms[rv], transforms.ChainedTransform):
            refuse(rv, "is ordered after another transform, which is not an order of its values")
        if is_scalar and step > 0 and all(map(_is_uniform, leaves)):
            one = recipes.recipe_for(rv, ())
            one = one.with_leaves(leaf[(0,) * leaf.ndim] for leaf in one.leaves())
            return Recipe(partial(priors.Ordered, n=shape[-1], shape=shape[:-1]), [one])
        if is_scalar and step > 0 and len(shape) == 1 and not is_random(leaves):
            return Recipe(Increasing, [recipe])
        self.constrained[rv.name] = step
        return recipe

    def parts(self, rv: Any) -> list[Any]:
        """The variable, and the unnamed distributions that it is built from."""
        inner, named = recipes.definition(rv), [v for v in self.model.basic_RVs if v is not rv]
        found = [
            each
            for each in ancestors([rv if inner is None else inner], blockers=named)
            if recipes.is_draw(each) and each not in named
        ]
        bases = [each for each in found if hasattr(each.owner.op, "base_rv_op")]
        wholes = [
            v.owner.op.base_rv_op.make_node(*v.owner.inputs[:-2]).default_output() for v in bases
        ]
        return found + wholes

    def _stand_in(self, rv: Any, reason: str) -> priors.Prior:
        """`reason` says why the variable could not be translated."""
        family, transform = recipes.family_name(rv), self.transforms[rv]
        if not all(map(_has_normalised_density, self.parts(rv))) or not recipes.is_real(rv):
            refuse(rv, f"has a prior ({family}) that cannot be used: {reason}")
        if _is_circular(transform):
            return priors.Angle(-np.pi, shape=self.shapes[rv.name])
        free = back = draw = recipes.with_equal_chances(rv)
        if transform is not None:
            free = transform.forward(draw, *draw.owner.inputs)
            back = transform.backward(free, *draw.owner.inputs)
        draws, free_draws, again = drawn([draw, free, back], {}, {}, stand_ins.DRAWS)
        is_default = type(transform) is type(transforms._default_transform(rv.owner.op, rv))
        if not (is_default or np.allclose(again, draws, equal_nan=True)):
            refuse(rv, f"has a transform ({transform.name}) that leaves its prior unnormalised")
        try:
            return stand_ins.fit_stand_in(free_draws)
        except Untranslatable as problem:
            refuse(rv, f"has a prior ({family}) that marglik cannot sample: {problem}")


def order_of(transform: Any) -> int:
    """1 if the transform keeps a vector increasing, -1 if decreasing, and otherwise 0."""
    for step in getattr(transform, "transform_list", [transform]):
        if isinstance(step, transforms.Ordered):
            return 1 if getattr(step, "ascending", True) else -1
    return 0


def refuse(rv: Any, reason: str) -> NoReturn:
    raise PriorError(f"The PyMC variable {rv.name!r} {reason}.")


def _has_normalised_density(rv: Any) -> bool:
    op = rv.owner.op
    known = recipes.is_builtin(op) or recipes.definition(rv) is not None
    return known and type(op).__name__ not in NO_STAND_IN


def _is_circular(transform: Any) -> bool:
    """Such a transform repeats the density along the whole line, so it cannot be sampled there."""
    return isinstance(transform, transforms.CircularTransform)


def _is_uniform(argument: Any) -> bool:
    """Whether an argument is the same for every element."""
    if all(argument.type.broadcastable):
        return True
    return not is_random([argument]) and len(np.unique(evaluated(argument))) == 1


def _in_order(steps: dict[str, int], p: Values) -> Bools:
    rising = [step * np.diff(p[name]) > 0 for name, step in steps.items()]
    return np.all([each.all(axis=tuple(range(1, each.ndim))) for each in rising], axis=0)
