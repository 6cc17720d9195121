"""A marglik model from a bilby sampler's priors and likelihood."""

import copy
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from bilby.core import prior as theirs
from scipy import special

from marglik import priors as ours
from marglik.errors import ModelError, PriorError
from marglik.interop.bilby.transform import Transform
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
BILBYS_OWN_RESCALES = (theirs.PriorDict.rescale, theirs.ConditionalPriorDict.rescale)
CHECK_QUANTILES, CHECK_TOLERANCE = np.array([0.01, 0.2, 0.5, 0.8, 0.99]), 1e-6


def model_of(sampler: Any) -> Model:
    """Named priors where each has an equivalent, as they reach further; else the unit cube.

    Constraints are part of the prior, which is renormalised to the region that they allow.
    """
    problem = _Problem(sampler)
    keys, priors, transform = problem.keys, problem.priors, problem.transform
    shared = _CopyForEachThread(problem)
    constrained = sampler.constraint_parameter_keys or (transform and transform.bounds)
    options: Any = {"name": sampler.label, "constraint": shared.allows if constrained else None}
    if transform is not None:
        transform.check()
        named = {key: _equivalent(priors[key]) for key in keys}
        if None not in named.values():
            return Model(named, shared.log_likelihood, **options)
    names = keys if transform is None else transform.names
    return Model.from_unit_cube(
        shared.log_likelihood, shared.rescale, len(names), names=names, **options
    )


def _equivalent(prior: Any) -> ours.Prior | None:
    """The marglik prior of the same family, if it has the same quantiles."""
    if type(prior) not in EQUIVALENTS:
        return None
    found, wanted = EQUIVALENTS[type(prior)](prior), prior.rescale(CHECK_QUANTILES)
    if found.problem is not None:
        return found  # The model will say what is wrong with it.
    gap = np.abs(found.from_latent(special.ndtri(CHECK_QUANTILES)[:, None]) - wanted)
    return found if (gap <= CHECK_TOLERANCE * np.ptp(wanted)).all() else None


class _Problem:
    """What the workers need. Its functions take a mapping or a vector of the sampled parameters."""

    def __init__(self, sampler: Any) -> None:
        self.keys, self.priors = sampler.search_parameter_keys, sampler.priors
        for key in sampler.fixed_parameter_keys:
            if getattr(self.priors[key], "required_variables", None):
                raise PriorError(
                    f"The bilby prior of {key!r} is a conditional delta function, which bilby "
                    "holds at one value. Compute it in the likelihood instead."
                )
        self.fixed = {key: self.priors[key].peak for key in sampler.fixed_parameter_keys}
        # The sampler knows how its version of bilby calls a likelihood. The rest stays behind.
        self.caller = copy.copy(sampler)
        vars(self.caller).update(_kwargs={}, result=None, meta_data=None, likelihood_count=None)
        self.caller.likelihood_benchmark = False
        # A user who has written the dictionary's `rescale` has stated the prior by it.
        is_bilbys = type(self.priors).rescale in BILBYS_OWN_RESCALES
        self.transform = Transform(self.priors, self.keys, self.fixed) if is_bilbys else None

    def rescale(self, u: np.ndarray) -> np.ndarray:
        if self.transform is None:
            return np.hstack(self.priors.rescale(self.keys, u))
        return self.transform(u)

    def log_likelihood(self, point: Any) -> float:
        return self.caller.log_likelihood(self._vector(point))

    def allows(self, point: Any) -> bool:
        sample = {**dict(zip(self.keys, self._vector(point), strict=True)), **self.fixed}
        inside = self.transform is None or self.transform.within_bounds(sample)
        return inside and bool(self.priors.evaluate_constraints(sample))

    def _vector(self, point: Any) -> Any:
        if isinstance(point, dict):
            return [point[key] for key in self.keys]
        return point[: len(self.keys)]


class _CopyForEachThread:
    """bilby's likelihoods and conditional priors keep the current point in themselves."""

    def __init__(self, problem: _Problem) -> None:
        self._problem, self._local = problem, threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._problem,)

    def _own(self) -> _Problem:
        if threading.current_thread() is threading.main_thread():
            return self._problem
        if not hasattr(self._local, "problem"):
            try:
                self._local.problem = copy.deepcopy(self._problem)
            except TypeError as error:
                raise ModelError(
                    f"each thread needs its own copy of a bilby likelihood, and this one cannot "
                    f"be copied ({error}). Run it without a pool of threads"
                ) from error
        return self._local.problem

    def rescale(self, u: np.ndarray) -> np.ndarray:
        return self._own().rescale(u)

    def log_likelihood(self, point: Any) -> float:
        return self._own().log_likelihood(point)

    def allows(self, point: Any) -> bool:
        return self._own().allows(point)
