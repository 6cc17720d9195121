"""The easier model on which a curve's run is made. It has the same evidence.

Its linear parameters are summed out or straightened, and the labellings of like terms are folded
into one. `lifted` undoes both.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from marglik.arrays import Floats, Values
from marglik.model import Model
from marglik.models._curves.curve import (
    Arrays,
    Curve,
    as_arrays,
    as_scalars,
    batch_size,
    blocks,
)
from marglik.models._curves.folding import Fold
from marglik.models._curves.labellings import Group
from marglik.models._curves.linear import Draw, LinearPart, is_normal
from marglik.models._curves.noise import SCATTER, forbidding_nan
from marglik.priors import Normal, Ordered
from marglik.priors.spaces.joint import JointPrior

Keys = Mapping[Group, tuple[str, ...]]  # the role by which each group of terms is in order


class ReducedCurve:
    """`stated` are the model's own groups that are in order, and `arrays` its arrays."""

    def __init__(
        self,
        curve: Curve,
        linear: Sequence[str],
        sds: Floats,
        folds: Sequence[Fold],
        stated: Keys,
        arrays: Arrays,
    ) -> None:
        covers = {name: cover for fold in folds for name, cover in fold.covers.items()}
        self.curve = curve = replace(curve, priors=curve.priors | covers)
        self.sds, self.folds, self.stated, self.stated_arrays = sds, folds, stated, arrays
        exact = [name for name in linear if is_normal(curve.priors[name]) and name not in covers]
        self.summed = exact if curve.noise.is_normal else []
        self.part = LinearPart(curve, sorted(linear, key=lambda name: name not in exact))
        self.guesses: tuple[Floats, ...] = ()
        self._arrays = {
            ", ".join(role): role
            for fold in folds
            for role in fold.group.roles
            if set(role).isdisjoint(linear)
        }
        self.space = JointPrior(self._priors())
        self._triangle = None
        if len(linear) == len(curve.parameters) and curve.noise.kind != SCATTER:
            # The design never changes, so the number of rows costs nothing more.
            with np.errstate(all="ignore"):
                self._triangle = self.part.triangle({}, self._scales(self._anywhere())[0])

    @property
    def model(self) -> Model:
        return Model(self.space.entries, self.log_likelihood, vectorized=True, data=self.curve.y)

    def log_likelihood(self, values: Values) -> Floats:
        return np.concatenate([*map(self._weighed, self._blocks(as_scalars(values, self._arrays)))])

    def lifted(self, values: Values, count: int, rng: np.random.Generator) -> tuple[Values, Floats]:
        p = as_scalars(values, self._arrays) | {n: rng.standard_normal(count) for n in self.summed}
        draws, log_l = zip(*map(self._drawn, self._blocks(p)), strict=True)
        p |= {name: np.concatenate([d.values[name] for d in draws]) for name in self.part.names}
        for fold in self.folds:
            key = self.stated.get(fold.group)
            p = fold.unfolded(p, rng) if key is None else fold.group.sorted(p, key)
        names = array_names(self.curve, self.stated_arrays)
        return as_arrays(p, names, self.stated_arrays), np.concatenate(log_l)

    def lowered(self, values: Values) -> Floats:
        """The linear parameters go to where least squares would put them."""
        p = as_scalars(values, self.stated_arrays)
        for fold in self.folds:
            p = fold.group.sorted(p, fold.key)
        return self.points_at(p)

    def points_at(self, p: Values) -> Floats:
        p = p | {name: np.zeros(batch_size(p)) for name in self.part.names}
        values = as_arrays(p, self.space.names, self._arrays)
        return self.space.to_latent(values, np.random.default_rng(0))

    def _priors(self) -> dict[str, Any]:
        priors: dict[str, Any] = {}
        for name in array_names(self.curve, self._arrays):
            if name in self._arrays:
                role = self._arrays[name]
                each, is_key = self.curve.priors[role[0]], any(role == f.key for f in self.folds)
                priors[name] = Ordered(each, len(role)) if is_key else each.expanded(len(role))
            elif name not in self.summed:
                priors[name] = Normal(0, 1) if name in self.part.names else self.curve.priors[name]
        return priors

    def _anywhere(self) -> Values:
        return {name: np.ones(1) for name in self.curve.priors}

    def _blocks(self, p: Values) -> list[Values]:
        is_small = self._triangle is not None and self.curve.noise.is_normal
        return list(blocks(p, (len(self.part.names) + 1) ** 2 if is_small else len(self.curve.y)))

    def _scales(self, p: Values) -> tuple[Floats, Floats]:
        noise = self.curve.noise
        return noise.scales(p) if noise.is_normal else (self.sds[None], np.ones((1, 1)))

    @np.errstate(all="ignore")
    def _weighed(self, p: Values) -> Floats:
        draw, log_l = self._drawn(p)
        log_folds = sum(fold.log_weight(p | draw.values) for fold in self.folds)
        return forbidding_nan(log_l + draw.log_weight + log_folds)

    @np.errstate(all="ignore")
    def _drawn(self, p: Values) -> tuple[Draw, Floats]:
        """In `p`, the linear parameters' names hold their latents."""
        curve, (by_row, common) = self.curve, self._scales(p)
        if not self.part.names:
            return Draw({}, np.zeros(1), np.zeros(1)), curve.log_likelihood(p)
        triangle = self.part.triangle(p, by_row) if self._triangle is None else self._triangle
        triangle = triangle / common[:, :, None]
        draw = self.part.draw(np.broadcast_to(triangle, (batch_size(p), *triangle.shape[1:])), p)
        if not curve.noise.is_normal:
            return draw, curve.log_likelihood(p | draw.values)
        return draw, curve.noise.of_squares(draw.chi_squared, by_row, common, len(curve.y))


def array_names(curve: Curve, arrays: Arrays) -> tuple[str, ...]:
    """The names of the priors, with each array's in place of those of its elements."""
    owners = {member: name for name, members in arrays.items() for member in members}
    return tuple(dict.fromkeys(owners.get(name, name) for name in curve.priors))
