"""Which marglik prior each PyMC distribution becomes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import inline_symbolic_random_variable
from pytensor.graph import FunctionGraph
from pytensor.tensor.random.op import RandomVariable
from scipy import stats

from marglik import priors
from marglik.interop.priors.censored import Censored, hurdle
from marglik.interop.priors.constrained import (
    CorrelationEntries,
    CorrelationFactor,
    CovarianceFactor,
)
from marglik.interop.priors.counts import DirichletMultinomial, Multinomial
from marglik.interop.priors.mixtures import mixture
from marglik.interop.priors.series import Autoregression, RandomWalk
from marglik.interop.priors.tabulated import Tabulated
from marglik.interop.priors.truncated import Truncated, positive_part
from marglik.interop.pymc.graphs import BatchFunction, drawn, evaluated, is_random
from marglik.interop.translation import recipe, tables
from marglik.interop.translation.recipe import Recipe, Shape, Untranslatable, scalars

# By the name of PyTensor's operation, with its arguments. Each use is checked against PyMC's logp.
SCALARS: dict[str, Callable[..., Any]] = {
    "bernoulli": stats.bernoulli,
    "beta": priors.Beta,
    "beta_binomial": stats.betabinom,
    "binomial": stats.binom,
    "cauchy": priors.Cauchy,
    "diracdelta": lambda c: priors.Integer(c, c),
    "discrete_uniform": priors.Integer,
    "exponential": lambda scale: priors.Exponential(mean=scale),
    "gamma": lambda a, scale: priors.Gamma(a, rate=1 / scale),
    "geometric": stats.geom,
    "gumbel": stats.gumbel_r,
    "halfcauchy": lambda *given: priors.HalfCauchy(given[-1]),  # Some versions pass a 0 first.
    "halfnormal": lambda location, scale: priors.HalfNormal(scale),
    "hypergeometric": lambda good, bad, n: stats.hypergeom(good + bad, good, n),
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
# The operations that make a choice, and which of their inputs holds its chances.
CHANCES = {"BernoulliRV": 2, "CategoricalRV": 2, "MarginalMixtureRV": 1, "MixtureRV": 1}


def recipe_for(rv: Any, shape: Shape, transform: Any = None) -> Recipe:
    """Its leaves are graphs. Only a user's own density takes its support from `transform`."""
    op = rv.owner.op
    if is_builtin(op) and op.name in SCALARS and not (op.name == "diracdelta" and is_real(rv)):
        return scalars(SCALARS[op.name], op.dist_params(rv.owner), shape)
    if is_builtin(op) and (build := OTHERS.get(type(op).__name__.lstrip("_"))):
        return build(rv, shape)
    if (inner := definition(rv)) is not None and is_draw(inner):
        return recipe_for(inner, shape)
    return _tabulated(rv, shape, transform)


def is_builtin(op: Any) -> bool:
    return type(op).__module__.startswith(("pymc.", "pytensor.", "abc")) and not is_custom(op)


def is_custom(op: Any) -> bool:
    return any(kind.__module__ == "pymc.distributions.custom" for kind in type(op).__mro__)


def is_real(rv: Any) -> bool:
    return rv.dtype.startswith("float")


def is_draw(graph: Any) -> bool:
    kinds = RandomVariable | pm.SymbolicRandomVariable
    return hasattr(graph, "dtype") and graph.owner is not None and isinstance(graph.owner.op, kinds)


def definition(rv: Any) -> Any:
    """The graph given as `CustomDist(dist=...)`, if PyMC derives the density from it."""
    op = rv.owner.op
    if not (is_custom(op) and getattr(op, "inline_logprob", False)):
        return None
    return inline_symbolic_random_variable.transform(None, rv.owner)[op.default_output]


def has_draws(rv: Any) -> bool:
    """Users need not give a sampler with a density of their own, and PyMC has none for CAR."""
    op = rv.owner.op
    return op.name != "car" and not (is_custom(op) and isinstance(op, RandomVariable))


def with_equal_chances(rv: Any) -> Any:
    """A copy whose draws show every option of each choice behind it, however rare."""
    graph = FunctionGraph(outputs=[rv], copy_inputs=False)
    for node in graph.toposort():
        kind = type(node.op).__name__
        if (index := CHANCES.get(kind)) is not None:
            chances = node.inputs[index]
            share = 0.5 if kind == "BernoulliRV" else 1 / chances.shape[-1]
            graph.change_node_input(node, index, pt.zeros_like(chances) + share, check=False)
    return graph.outputs[0]


def _arguments(rv: Any) -> list[Any]:
    return list(rv.owner.op.dist_params(rv.owner))


def _plain(make: Callable[..., Any]) -> Callable[[Any, Shape], Recipe]:
    return lambda rv, shape: Recipe(partial(make, shape), _arguments(rv))


def _multivariate_normal(rv: Any, shape: Shape) -> Recipe:
    mean, covariance = _arguments(rv)
    if not all(covariance.type.broadcastable[:-2]):
        raise Untranslatable("its vectors have unlike covariances")
    return Recipe(partial(recipe.multivariate_normal, shape), [mean, covariance])


def _conditional_autoregression(rv: Any, shape: Shape) -> Recipe:
    mean, adjacent, alpha, tau, _ = _arguments(rv)
    adjacent = adjacent.reshape((shape[-1], shape[-1]))
    precision = pt.diag(adjacent.sum(axis=0)) - alpha[..., None, None] * adjacent
    covariance = pt.linalg.inv(precision) / tau[..., None, None]
    return Recipe(partial(recipe.multivariate_normal, shape), [mean, covariance])


def _half_student_t(rv: Any, shape: Shape) -> Recipe:
    whole = scalars(lambda df, scale: priors.StudentT(df, 0, scale), _arguments(rv), shape)
    return Recipe(positive_part, [whole])


def _truncated(rv: Any, shape: Shape) -> Recipe:
    *inputs, low, high = rv.owner.inputs
    whole = rv.owner.op.base_rv_op.make_node(*inputs).default_output()
    return Recipe(Truncated, [recipe_for(whole, shape), low, high])


def _censored(rv: Any, shape: Shape) -> Recipe:
    whole, low, high = rv.owner.inputs
    if not is_real(whole):  # An infinite bound has turned the counts into floats.
        return tables.listed(_fixed_density(rv), shape)
    return Recipe(Censored, [recipe_for(whole, shape), low, high])


def _hurdle(rv: Any, shape: Shape) -> Recipe:
    if not is_real(rv):
        return _mixture(rv, shape)
    _, weights, _, positive = rv.owner.inputs
    return Recipe(hurdle, [weights, recipe_for(positive, shape)])


def _mixture(rv: Any, shape: Shape) -> Recipe:
    _, weights, *components = rv.owner.inputs
    try:
        if len(components) == 1:
            components = _unstacked(components[0], int(weights.shape[-1].eval(mode="FAST_COMPILE")))
        parts = [recipe_for(each, shape) for each in components]
    except Untranslatable:
        return _tabulated(rv, shape)
    return Recipe(partial(mixture, rv.owner.op.ndim_supp), [weights, *parts])


def _unstacked(stack: Any, count: int) -> list[Any]:
    """The components of a mixture that lie along the last batch axis of one distribution."""
    op = stack.owner.op
    is_plain = isinstance(op, RandomVariable) or op.name in (*SCALARS, "halfstudentt")
    if is_custom(op) or not is_plain:
        raise Untranslatable("its components cannot be taken apart")

    def pick(argument: Any, ndim: int, index: int) -> Any:
        if argument.ndim == ndim:
            return argument
        place = 0 if argument.type.broadcastable[-ndim - 1] else index
        return argument[(..., place, *[slice(None)] * ndim)]

    pairs = list(zip(_arguments(stack), op.ndims_params, strict=True))
    make = getattr(op, "rv_op", op)
    return [make(*(pick(each, ndim, index) for each, ndim in pairs)) for index in range(count)]


def _random_walk(rv: Any, shape: Shape) -> Recipe:
    first, steps, _ = rv.owner.inputs
    axis = -rv.owner.op.ndim_supp
    rest = tuple(np.delete(shape, axis).tolist())
    parts = recipe_for(first, (1, *rest)), recipe_for(steps, (shape[axis] - 1, *rest))
    return Recipe(partial(RandomWalk, shape, axis), parts)


def _autoregression(rv: Any, shape: Shape) -> Recipe:
    weights, sd, first, *_ = rv.owner.inputs
    order, has_constant = rv.owner.op.ar_order, rv.owner.op.constant_term
    constant = weights[..., :1] if has_constant else pt.zeros(())
    innovations = scalars(
        priors.Normal, [constant, sd[..., None]], (*shape[:-1], shape[-1] - order)
    )
    parts = weights[..., int(has_constant) :], recipe_for(first, (*shape[:-1], order)), innovations
    return Recipe(Autoregression, parts)


def _zero_sum(rv: Any, shape: Shape) -> Recipe:
    return recipe.zero_sum(shape, rv.owner.op.ndim_supp, _arguments(rv)[0])


def _correlations(rv: Any, shape: Shape) -> Recipe:
    """PyMC 5 gives the entries above the diagonal, and PyMC 6 the Cholesky factor."""
    (size, eta), ndim = _arguments(rv), rv.owner.op.ndim_supp
    matrix = Recipe(partial(recipe.lkj, evaluated(size).item(), shape[:-ndim]), [eta])
    return Recipe(CorrelationEntries if ndim == 1 else CorrelationFactor, [matrix])


def _covariance_factor(rv: Any, shape: Shape) -> Recipe:
    _, size, eta, sd = rv.owner.inputs
    size = evaluated(size).item()
    sds = Recipe(positive_part, [recipe_for(sd, (size,))])
    return Recipe(CovarianceFactor, [Recipe(partial(recipe.lkj, size, ()), [eta]), sds])


def _interpolated(rv: Any, shape: Shape) -> Recipe:
    x, density = (evaluated(each).ravel() for each in _arguments(rv)[:2])
    table = Tabulated("Interpolated", lambda at: np.log(np.interp(at, x, density)), x, x[0], x[-1])
    return recipe.ready(table, shape)


def _fixed_density(rv: Any) -> Callable[[Any], Any]:
    """The log density of a scalar with fixed arguments, as a function of an array of values."""
    if rv.owner.op.ndim_supp or type(rv.owner.op).__name__ == "PartialObservedRV":
        raise Untranslatable("marglik has no prior like it")
    value = pt.tensor(dtype=rv.dtype, shape=(1,) * rv.ndim)
    graph = pm.logp(rv, value, warn_rvs=False)
    if is_random([graph]):
        raise Untranslatable("its arguments depend on other variables")
    function = BatchFunction([graph], {"x": value})
    return lambda x: function({"x": x.reshape(-1, *value.type.shape)}, len(x))[0]


def _tabulated(rv: Any, shape: Shape, transform: Any = None) -> Recipe:
    """A scalar with fixed arguments needs nothing but its density."""
    op, log_density = rv.owner.op, _fixed_density(rv)
    if not is_real(rv):
        return tables.listed(log_density, shape)
    seeds: Any = ()
    if has_draws(rv):
        (draws,) = drawn([with_equal_chances(rv)], {}, {}, tables.SEED_DRAWS)
        seeds = draws.reshape(len(draws), -1)[:, 0]
    bounds = _range_of(transform, rv) if is_custom(op) and transform is not None else ()
    return tables.tabulated(family_name(rv), log_density, shape, seeds, *bounds)


def _range_of(transform: Any, rv: Any) -> tuple[float, float]:
    far = np.array([-1e300, 1e300])
    ends = np.nan_to_num(evaluated(transform.backward(pt.as_tensor(far), *rv.owner.inputs)))
    low, high = np.where(np.abs(ends) < far[1], ends, np.copysign(np.inf, ends))
    return min(low, high), max(low, high)


def family_name(rv: Any) -> str:
    return rv.owner.op._print_name[0].strip("_")


# By the class of the operation.
OTHERS: dict[str, Callable[[Any, Shape], Recipe]] = {
    "AutoRegressiveRV": _autoregression,
    "CARRV": _conditional_autoregression,
    "CategoricalRV": _plain(recipe.categorical),
    "CensoredRV": _censored,
    "DirichletMultinomialRV": _plain(DirichletMultinomial),
    "DirichletRV": _plain(recipe.dirichlet),
    "HalfStudentTRV": _half_student_t,
    "HurdleRV": _hurdle,
    "InterpolatedRV": _interpolated,
    "LKJCholeskyCovRV": _covariance_factor,
    "LKJCorrRV": _correlations,
    "MarginalMixtureRV": _mixture,
    "MixtureRV": _mixture,
    "MultinomialRV": _plain(Multinomial),
    "MvNormalRV": _multivariate_normal,
    "RandomWalkRV": _random_walk,
    "TruncatedRV": _truncated,
    "ZeroSumNormalRV": _zero_sum,
}
