"""Which PyMC distributions have a marglik prior, and which are known to be normalised."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pymc.distributions import transforms
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.tensor.random.op import RandomVariable
from scipy import stats

from marglik import priors
from marglik.priors.base import Prior, as_prior
from marglik.priors.batched import Batched, lined_up

# By the name of PyTensor's operation, with its arguments. Each use is checked against PyMC's logp.
SCALARS: dict[str, Callable[..., Any]] = {
    "bernoulli": stats.bernoulli,
    "beta": priors.Beta,
    "binomial": stats.binom,
    "cauchy": priors.Cauchy,
    "discrete_uniform": priors.Integer,
    "exponential": lambda scale: priors.Exponential(mean=scale),
    "gamma": lambda a, scale: priors.Gamma(a, rate=1 / scale),
    "geometric": stats.geom,
    "gumbel": stats.gumbel_r,
    "halfcauchy": priors.HalfCauchy,
    "halfnormal": lambda location, scale: priors.HalfNormal(scale),
    "invgamma": lambda a, scale: priors.InverseGamma(a, scale=scale),
    "laplace": stats.laplace,
    "logistic": stats.logistic,
    "lognormal": priors.LogNormal,
    "negative_binomial": stats.nbinom,
    "normal": priors.Normal,
    "pareto": lambda a, scale: stats.pareto(a, scale=scale),
    "poisson": priors.Poisson,
    "skewnormal": lambda location, scale, a: stats.skewnorm(a, location, scale),
    "t": priors.StudentT,
    "triangular": lambda low, top, high: stats.triang((top - low) / (high - low), low, high - low),
    "truncated_normal": priors.TruncatedNormal,
    "uniform": priors.Uniform,
    "weibull": lambda a, scale: stats.weibull_min(a, scale=scale),
}
VECTORS: dict[str, Callable[..., Prior]] = {
    "categorical": lambda shape, p: priors.Categorical(_core(p, 1), shape=shape),
    "dirichlet": lambda shape, alpha: priors.Dirichlet(alpha, shape=shape[:-1]),
    "multivariate_normal": lambda shape, mean, covariance: priors.MultivariateNormal(
        mean, _core(covariance, 2), shape=shape[:-1]
    ),
}
IMPROPER = {"flat", "half_flat"}
# Besides PyMC's continuous scalar families, these have a normalised logp if their parts do.
NORMALISED = {
    "AutoRegressiveRV",
    "MarginalMixtureRV",
    "MixtureRV",
    "MvStudentTRV",
    "RandomWalkRV",
    "TruncatedRV",
    "VonMisesRV",
    "ZeroSumNormalRV",
}


def has_equivalent(rv: Any) -> bool:
    op = rv.owner.op
    is_builtin = type(op).__module__.startswith(("pymc.distributions", "pytensor."))
    return is_builtin and op.name in SCALARS.keys() | VECTORS.keys()


def equivalent(
    family: str, arguments: Sequence[Any], shape: tuple[int, ...], ordered: bool
) -> Prior:
    """The prior for a PyTensor family. Its arguments may be batched."""
    if family in VECTORS:
        return VECTORS[family](shape, *arguments)
    if ordered:  # If the elements' arguments differ, the check against PyMC's logp will say so.
        base = SCALARS[family](*(each[(0,) * each.ndim] for each in arguments))
        return priors.Ordered(base, shape[-1], shape=shape[:-1])
    prior: Any = as_prior(SCALARS[family](*(_full_rank(each, len(shape)) for each in arguments)))
    return prior if prior.problem else prior.expanded(shape)


def is_normalised_density(rv: Any, named: Sequence[Any]) -> bool:
    """Whether PyMC's logp for `rv` is known to integrate to 1, given the `named` variables."""
    op = rv.owner.op
    before_truncation = getattr(op, "base_rv_op", op)
    known = (
        has_equivalent(rv)
        or type(op).__name__ in NORMALISED
        or type(op).__module__ == "pymc.distributions.continuous"
    )
    parts = [
        each
        for each in rv.owner.inputs
        if each.owner
        and isinstance(each.owner.op, RandomVariable | SymbolicRandomVariable)
        and hasattr(each, "dtype")
        and each not in named
    ]
    return (
        known
        and before_truncation.name not in IMPROPER
        and not type(before_truncation).__module__.endswith("custom")
        and rv.dtype.startswith("float")
        and all(is_normalised_density(part, named) for part in parts)
    )


def is_circular(transform: Any) -> bool:
    """Such a transform repeats the density along the whole line, so it cannot be sampled there."""
    return isinstance(transform, transforms.CircularTransform)


def is_ordered(transform: Any) -> bool:
    steps = getattr(transform, "transform_list", [transform])
    return any(isinstance(step, transforms.Ordered) for step in steps)


def _full_rank(argument: Any, ndim: int) -> Any:
    if isinstance(argument, Batched):
        return Batched(lined_up([argument], ndim)[0])
    # One number in place of an array of equal ones lets the prior use a table.
    return float(argument.flat[0]) if np.all(argument == argument.flat[0]) else argument


def _core(argument: Any, ndim: int) -> Any:
    """Without the leading axes of length 1 that PyTensor adds."""
    while argument.ndim > ndim and argument.shape[0] == 1:
        argument = argument[0]
    return argument
