"""A marglik model from a bilby sampler's priors and likelihood."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from bilby.core import prior as theirs

from marglik import priors as ours
from marglik.model import Model

# Only these exact classes: a subclass may change the distribution.
EQUIVALENTS: dict[type, Callable[[Any], ours.Prior]] = {
    theirs.Uniform: lambda p: ours.Uniform(p.minimum, p.maximum),
    theirs.LogUniform: lambda p: ours.LogUniform(p.minimum, p.maximum),
    theirs.Exponential: lambda p: ours.Exponential(mean=p.mu),
    theirs.Gamma: lambda p: ours.Gamma(p.k, rate=1 / p.theta),
    theirs.StudentT: lambda p: ours.StudentT(p.df, p.mu, p.scale),
    theirs.Cauchy: lambda p: ours.Cauchy(p.alpha, p.beta),
    theirs.LogNormal: lambda p: ours.LogNormal(p.mu, p.sigma),
    **dict.fromkeys([theirs.Gaussian, theirs.Normal], lambda p: ours.Normal(p.mu, p.sigma)),
    **dict.fromkeys(
        [theirs.TruncatedGaussian, theirs.TruncatedNormal, theirs.HalfGaussian, theirs.HalfNormal],
        lambda p: ours.TruncatedNormal(p.mu, p.sigma, p.minimum, p.maximum),
    ),
}


def model_of(sampler: Any) -> Model:
    """Named priors where each has an equivalent, as they reach further; else bilby's unit cube.

    Constraints are part of the prior, which is renormalised to the region that they allow.
    """
    problem = _Problem(sampler)
    keys, priors = sampler.search_parameter_keys, sampler.priors
    constraint = problem.allows if sampler.constraint_parameter_keys else None
    options: Any = {"name": sampler.label, "constraint": constraint}
    rescales_each_alone = type(priors).rescale is theirs.PriorDict.rescale
    if rescales_each_alone and all(type(priors[key]) in EQUIVALENTS for key in keys):
        named = {key: EQUIVALENTS[type(priors[key])](priors[key]) for key in keys}
        return Model(named, problem.log_likelihood, **options)
    return Model.from_unit_cube(
        problem.log_likelihood, problem.transform, len(keys), names=keys, **options
    )


class _Problem:
    """What the workers need. Its functions take a mapping or a vector of the sampled parameters."""

    def __init__(self, sampler: Any) -> None:
        self.keys, self.priors = sampler.search_parameter_keys, sampler.priors
        self.fixed = {key: self.priors[key].peak for key in sampler.fixed_parameter_keys}
        # The sampler knows how its version of bilby calls a likelihood. The rest stays behind.
        self.caller = copy.copy(sampler)
        vars(self.caller).update(_kwargs={}, result=None, meta_data=None, likelihood_count=None)
        self.caller.likelihood_benchmark = False
        self.rescaler = self.priors
        if type(self.priors) is theirs.PriorDict and any(
            isinstance(prior, theirs.JointPrior) for prior in self.priors.values()
        ):  # Only this class gives the values of a joint prior back in the order asked for.
            self.rescaler = theirs.ConditionalPriorDict(dict(self.priors))

    def transform(self, u: np.ndarray) -> np.ndarray:
        return np.hstack(self.rescaler.rescale(self.keys, u))

    def log_likelihood(self, point: Any) -> float:
        return self.caller.log_likelihood(self._vector(point))

    def allows(self, point: Any) -> bool:
        sample = {**dict(zip(self.keys, self._vector(point), strict=True)), **self.fixed}
        return bool(self.priors.evaluate_constraints(sample))

    def _vector(self, point: Any) -> Any:
        return [point[key] for key in self.keys] if isinstance(point, dict) else point
