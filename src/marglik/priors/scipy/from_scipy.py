"""Recognise a SciPy distribution, without importing scipy.stats for users who have not."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from marglik.errors import PriorError
from marglik.priors.families import continuous, discrete, gamma_kin
from marglik.priors.families.truncated import TruncatedNormal
from marglik.priors.families.vectors import Dirichlet, MultivariateNormal
from marglik.priors.prior import Prior
from marglik.priors.scipy.scalar import SciPyContinuous, SciPyDiscrete

# Our own families are faster and reach further into the tails. Each maker takes SciPy's arguments.
WITH_ANY_LOC: dict[str, Callable[..., Prior]] = {
    "cauchy": continuous.Cauchy,
    "norm": continuous.Normal,
    "randint": lambda low, high, loc, scale: discrete.Integer(low + loc, high + loc - 1),
    "t": gamma_kin.StudentT,
    "truncnorm": lambda a, b, loc, scale: TruncatedNormal(
        loc, scale, loc + a * scale, loc + b * scale
    ),
    "uniform": lambda loc, scale: continuous.Uniform(loc, loc + scale),
}
WITH_LOC_ZERO: dict[str, Callable[..., Prior]] = {
    "chi": gamma_kin.Chi,
    "chi2": lambda df, scale: gamma_kin.Gamma(df / 2, rate=0.5 / scale),
    "expon": lambda scale: continuous.Exponential(mean=scale),
    "gamma": lambda a, scale: gamma_kin.Gamma(a, rate=1 / scale),
    "halfcauchy": continuous.HalfCauchy,
    "halfnorm": continuous.HalfNormal,
    "invgamma": lambda a, scale: gamma_kin.InverseGamma(a, scale=scale),
    "lognorm": lambda s, scale: continuous.LogNormal(np.log(scale), s),
    "loguniform": lambda a, b, scale: continuous.LogUniform(a * scale, b * scale),
    "poisson": lambda mu, scale: discrete.Poisson(mu),
    "rayleigh": lambda scale: gamma_kin.Chi(2, scale),
    "reciprocal": lambda a, b, scale: continuous.LogUniform(a * scale, b * scale),
}


def wrap(entry: Any) -> Prior:
    """The prior for a SciPy distribution: frozen, new-style, multivariate normal or Dirichlet."""
    stats = sys.modules.get("scipy.stats")
    kinds = {kind.__name__ for kind in type(entry).__mro__ if kind.__module__.startswith("scipy.")}
    if stats is None or not kinds:
        raise PriorError(_not_a_prior(entry))
    if "rv_frozen" in kinds:
        return _classic(stats, entry.dist, entry.args, entry.kwds)
    if "rv_generic" in kinds:
        if entry.shapes:
            raise PriorError(f"scipy.stats.{entry.name} needs its arguments ({entry.shapes}).")
        return _classic(stats, entry, (), {})
    if "multivariate_normal_frozen" in kinds:
        return MultivariateNormal(entry.mean, entry.cov)
    if "dirichlet_frozen" in kinds:
        return Dirichlet(entry.alpha)
    if isinstance(entry, stats.Normal):
        return continuous.Normal(entry.mu, entry.sigma)
    if isinstance(entry, stats.Uniform):
        return continuous.Uniform(entry.a, entry.b)
    if hasattr(entry, "icdf"):
        kind = SciPyDiscrete if "DiscreteDistribution" in kinds else SciPyContinuous
        return kind(entry, None, np.shape(entry.support()[0]) or None, loc=0.0, scale=1.0)
    raise PriorError(
        f"SciPy's {type(entry).__name__} has no quantile function to build a prior from. State it "
        "one parameter at a time, with priors that depend on earlier ones."
    )


def _classic(stats: Any, family: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Prior:
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0.0, "scale": 1.0, **dict(zip(names, args, strict=False)), **keywords}
    arguments = {name: _array_if_list(given[name]) for name in names}
    if hasattr(family, "xk"):
        return discrete.Categorical(family.pk, values=family.xk + given["loc"])
    is_scipys = type(getattr(stats, family.name, ())) is type(family)
    name = family.name if is_scipys else None
    with np.errstate(all="ignore"):
        own = _own_family(name or "", *arguments.values())
    if own is not None and own.problem is None:
        return own
    # This also words a mistake in SciPy's terms, which are the ones that the user wrote.
    kind = SciPyDiscrete if isinstance(family, stats.rv_discrete) else SciPyContinuous
    wrapped = kind(family, name, None, **arguments)
    return own if own is not None and wrapped.problem is None else wrapped


def _own_family(name: str, *arguments: Any) -> Prior | None:
    *shapes, loc, scale = arguments
    try:
        if name in WITH_ANY_LOC:
            return WITH_ANY_LOC[name](*arguments)
        if name in WITH_LOC_ZERO and _is_number(loc, 0):
            return WITH_LOC_ZERO[name](*shapes, scale)
    except (ArithmeticError, TypeError):
        return None
    if name == "beta" and _is_number(loc, 0) and _is_number(scale, 1):
        return gamma_kin.Beta(*shapes)
    return None


def _is_number(value: Any, number: float) -> bool:
    return isinstance(value, int | float | np.number) and value == number


def _array_if_list(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, list | tuple) else value


def _not_a_prior(entry: Any) -> str:
    if isinstance(entry, type):
        return f"{entry.__name__} needs to be called with its arguments."
    if isinstance(entry, tuple | list) and len(entry) == 2:
        return f"{entry!r} is not a prior. For a range, write Uniform(low, high)."
    if isinstance(entry, int | float | np.number):
        return f"{entry} is not a prior. Give a fixed value to the likelihood directly."
    return (
        f"{repr(entry)[:80]} is not a prior. Use one of marglik's, a SciPy distribution, or a "
        "function of earlier parameters that returns one."
    )
