"""Coordinates in which a group's effect has about unit spread, whatever the groups' sd.

A well-measured effect over its sd lies on a curved ridge, and a poorly measured one, undivided, in
a funnel. Partial centring (Papaspiliopoulos, Roberts & Skold 2007) avoids both.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from marglik.arrays import Bools, Floats, Values
from marglik.model import Model
from marglik.models._regression.mixed.joint import Joint
from marglik.priors.spaces.joint import JointPrior


class PartlyCentred:
    """A `Reduction`: the same integral, with each standard effect over its rough posterior sd."""

    guesses: tuple[Floats, ...] = ()

    def __init__(
        self,
        joint: Joint,
        priors: Mapping[str, Any],
        weights: Floats,
        constraint: Callable[[Values], Bools] | None,
    ) -> None:
        """`weights` are what each row tells of its linear predictor. They affect only the speed."""
        self.joint, self.priors, self.constraint = joint, priors, constraint
        self.information = {
            name: (design.power(2).T @ weights).reshape(joint.priors[name].shape)
            for name, design in joint.designs.items()
        }

    @property
    def model(self) -> Model:
        return Model(
            self.priors,
            self.log_likelihood,
            gradient=self.gradient,
            vectorized=True,
            constraint=self.constraint,
        )

    def lifted(self, values: Values, count: int, rng: np.random.Generator) -> tuple[Values, Floats]:
        stated = values | {name: values[name] * sds for name, sds in self._sds(values).items()}
        return stated, self.joint(stated)

    def lowered(self, values: Values) -> Floats:
        own = values | {name: values[name] / sds for name, sds in self._sds(values).items()}
        return JointPrior(self.priors).to_latent(own, np.random.default_rng(0))

    def log_likelihood(self, values: Values) -> Floats:
        """With the Jacobian, and the stated prior over the one that these coordinates have."""
        stated, change = dict(values), np.zeros(())
        with np.errstate(all="ignore"):
            for name, sds in self._sds(values).items():
                stated[name] = values[name] * sds
                terms = np.log(sds) + (np.square(values[name]) - np.square(stated[name])) / 2
                change = change + terms.sum(axis=(1, 2))
            log_l = self.joint(stated) + change
        return np.where(np.isnan(log_l), -np.inf, log_l)

    def gradient(self, values: Values) -> Values:
        with np.errstate(all="ignore"):
            sds = self._sds(values)
            stated = values | {name: values[name] * each for name, each in sds.items()}
            gradient = self.joint.gradient(stated)
            for name, spread in self.joint.spreads.items():
                slope = gradient[name] - stated[name]
                gradient[name] = slope * sds[name] + values[name]
                by_log_sd = ((slope * stated[name] + 1) * (np.square(sds[name]) - 1)).sum(axis=1)
                for key, each in spread.gradient(values, by_log_sd / spread.sds(values)).items():
                    gradient[key] = gradient[key] + each
        return gradient

    def _sds(self, values: Values) -> Values:
        return {
            name: 1 / np.sqrt(1 + self.information[name] * np.square(spread.sds(values))[:, None])
            for name, spread in self.joint.spreads.items()
        }
