"""Which marglik prior each NumPyro distribution becomes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from numpyro import distributions as dist
from scipy import stats

from marglik import priors
from marglik.interop.priors.constrained import CorrelationFactor
from marglik.interop.priors.counts import DirichletMultinomial, Multinomial
from marglik.interop.priors.mixtures import mixture
from marglik.interop.priors.series import RandomWalk
from marglik.interop.priors.truncated import Truncated
from marglik.interop.translation import recipe
from marglik.interop.translation.recipe import Recipe, Shape, Untranslatable, scalars

# By the name of the class: the prior, and the attributes that are its arguments. Each use is
# checked against NumPyro's own density and draws.
SCALARS: dict[str, tuple[Callable[..., Any], str]] = {
    **dict.fromkeys(["BernoulliLogits", "BernoulliProbs"], (stats.bernoulli, "probs")),
    **dict.fromkeys(["Beta", "BetaProportion"], (priors.Beta, "concentration1 concentration0")),
    **dict.fromkeys(["BinomialLogits", "BinomialProbs"], (stats.binom, "total_count probs")),
    **dict.fromkeys(
        ["Chi2", "Gamma"], (lambda a, rate: priors.Gamma(a, rate=rate), "concentration rate")
    ),
    **dict.fromkeys(
        ["GammaPoisson", "NegativeBinomial2", "NegativeBinomialLogits", "NegativeBinomialProbs"],
        (lambda a, rate: stats.nbinom(a, rate / (1 + rate)), "concentration rate"),
    ),
    **dict.fromkeys(["GeometricLogits", "GeometricProbs"], (lambda p: stats.nbinom(1, p), "probs")),
    "BetaBinomial": (stats.betabinom, "total_count concentration1 concentration0"),
    "Cauchy": (priors.Cauchy, "loc scale"),
    "DiscreteUniform": (priors.Integer, "low high"),
    "Exponential": (lambda rate: priors.Exponential(mean=1 / rate), "rate"),
    "Gumbel": (stats.gumbel_r, "loc scale"),
    "HalfCauchy": (priors.HalfCauchy, "scale"),
    "HalfNormal": (priors.HalfNormal, "scale"),
    "InverseGamma": (lambda a, rate: priors.InverseGamma(a, scale=rate), "concentration rate"),
    "Laplace": (stats.laplace, "loc scale"),
    "LogNormal": (priors.LogNormal, "loc scale"),
    "LogUniform": (priors.LogUniform, "low high"),
    "Logistic": (stats.logistic, "loc scale"),
    "Normal": (priors.Normal, "loc scale"),
    "Pareto": (lambda a, scale: stats.pareto(a, scale=scale), "alpha scale"),
    "Poisson": (priors.Poisson, "rate"),
    "StudentT": (priors.StudentT, "df loc scale"),
    "Uniform": (priors.Uniform, "low high"),
    "Weibull": (lambda a, scale: stats.weibull_min(a, scale=scale), "concentration scale"),
}
# These only change a distribution's shape, or what counts as one draw of it.
RESHAPERS = (dist.ExpandedDistribution, dist.Independent)


def recipe_for(fn: Any, shape: Shape) -> Recipe:
    """Its leaves are JAX arrays."""
    fn = unwrapped(fn)
    name = type(fn).__name__ if is_builtin(fn) else ""
    if name in SCALARS:
        family, attributes = SCALARS[name]
        return scalars(family, _leaves(fn, attributes), shape)
    if name in OTHERS:
        return OTHERS[name](fn, shape)
    raise Untranslatable("marglik has no prior like it")


def unwrapped(fn: Any, wrappers: Any = RESHAPERS) -> Any:
    while isinstance(fn, wrappers):
        fn = fn.base_dist
    return fn


def with_equal_chances(fn: Any, key: Any) -> Any:
    """A draw in which no option of a choice is rare; None if `fn` makes no choice."""
    shape, fn = fn.shape(), unwrapped(fn)
    if isinstance(fn, dist.BernoulliLogits | dist.BernoulliProbs):
        return jax.random.randint(key, shape, 0, 2)
    if isinstance(fn, dist.CategoricalLogits | dist.CategoricalProbs):
        return jax.random.randint(key, shape, 0, fn.probs.shape[-1])
    if not hasattr(fn, "component_sample"):
        return None
    first, second = jax.random.split(key)
    index = jax.random.randint(first, (), 0, fn.mixture_size)
    return jnp.broadcast_to(jnp.take(fn.component_sample(second), index, fn.mixture_dim), shape)


def is_builtin(fn: Any) -> bool:
    return type(fn).__module__.startswith("numpyro.distributions")


def parts(fn: Any) -> Iterator[Any]:
    """The distribution, and all that it is built from."""
    yield fn
    held = vars(fn)
    inner = [held.get("base_dist"), held.get("_component_distribution")]
    for each in *inner, *held.get("_component_distributions", ()):
        if each is not None:
            yield from parts(each)


def _leaves(fn: Any, attributes: str) -> list[Any]:
    return [jnp.asarray(getattr(fn, name), float) for name in attributes.split()]


def _plain(make: Callable[..., Any], attributes: str) -> Callable[[Any, Shape], Recipe]:
    return lambda fn, shape: Recipe(partial(make, shape), _leaves(fn, attributes))


def _multivariate_normal(fn: Any, shape: Shape) -> Recipe:
    mean, covariance = _leaves(fn, "loc covariance_matrix")
    if covariance.size > shape[-1] ** 2:
        raise Untranslatable("its vectors have unlike covariances")
    return Recipe(partial(recipe.multivariate_normal, shape), [mean, covariance])


def _truncated(fn: Any, shape: Shape) -> Recipe:
    bounds = [jnp.asarray(getattr(fn, "low", -jnp.inf), float)]
    bounds.append(jnp.asarray(getattr(fn, "high", jnp.inf), float))
    if type(fn.base_dist) is dist.Normal:
        return scalars(priors.TruncatedNormal, _leaves(fn.base_dist, "loc scale") + bounds, shape)
    return Recipe(Truncated, [recipe_for(fn.base_dist, shape), *bounds])


def _general_mixture(fn: Any, shape: Shape) -> Recipe:
    return _mixture(fn, [recipe_for(each, shape) for each in fn.component_distributions])


def _same_family_mixture(fn: Any, shape: Shape) -> Recipe:
    """Its components lie along the last batch axis of each argument."""
    stack, count = unwrapped(fn.component_distribution), fn.mixture_size
    if type(stack) is dist.MultivariateNormal:
        whole = Recipe(
            partial(recipe.multivariate_normal, shape), _leaves(stack, "loc covariance_matrix")
        )
        ranks = [1, 2]
    elif type(stack).__name__ in (*SCALARS, *TRUNCATED, "Dirichlet"):
        whole = recipe_for(stack, shape)
        ranks = [fn.event_dim] * len(whole.leaves())
    else:
        raise Untranslatable("its components cannot be taken apart")

    def pick(leaf: Any, rank: int, index: int) -> Any:
        return jnp.take(leaf, index, axis=-rank - 1, mode="clip") if leaf.ndim > rank else leaf

    pairs = list(zip(whole.leaves(), ranks, strict=True))
    return _mixture(
        fn, [whole.with_leaves(pick(*pair, index) for pair in pairs) for index in range(count)]
    )


def _mixture(fn: Any, components: list[Recipe]) -> Recipe:
    weights = _leaves(unwrapped(fn.mixing_distribution), "probs")
    return Recipe(partial(mixture, fn.event_dim), [*weights, *components])


def _zero_inflated(fn: Any, shape: Shape) -> Recipe:
    (gate,) = _leaves(fn, "gate")
    parts = recipe.ready(priors.Integer(0, 0), shape), recipe_for(fn.base_dist, shape)
    return Recipe(partial(mixture, 0), [jnp.stack([gate, 1 - gate], axis=-1), *parts])


def _random_walk(fn: Any, shape: Shape) -> Recipe:
    steps = scalars(partial(priors.Normal, 0), _leaves(fn, "scale"), (shape[-1], *shape[:-1]))
    return Recipe(partial(RandomWalk, shape, -1), [steps])


def _zero_sum(fn: Any, shape: Shape) -> Recipe:
    return recipe.zero_sum(shape, fn.event_dim, *_leaves(fn, "scale"))


def _correlations(fn: Any, shape: Shape) -> Recipe:
    if jnp.size(fn.concentration) > 1:
        raise Untranslatable("its matrices have unlike priors")
    return Recipe(partial(recipe.lkj, shape[-1], shape[:-2]), _leaves(fn, "concentration"))


TRUNCATED = [
    f"{side}Truncated{family}"
    for side in ("Left", "Right", "TwoSided")
    for family in ("Distribution", "Gamma")
]
OTHERS: dict[str, Callable[[Any, Shape], Recipe]] = {
    **dict.fromkeys(TRUNCATED, _truncated),
    **dict.fromkeys(
        ["CategoricalLogits", "CategoricalProbs", "OrderedLogistic"],
        _plain(recipe.categorical, "probs"),
    ),
    **dict.fromkeys(["LowRankMultivariateNormal", "MultivariateNormal"], _multivariate_normal),
    **dict.fromkeys(
        ["MultinomialLogits", "MultinomialProbs"], _plain(Multinomial, "total_count probs")
    ),
    **dict.fromkeys(
        ["ZeroInflatedLogits", "ZeroInflatedPoisson", "ZeroInflatedProbs"], _zero_inflated
    ),
    "Dirichlet": _plain(recipe.dirichlet, "concentration"),
    "DirichletMultinomial": _plain(DirichletMultinomial, "total_count concentration"),
    "GaussianRandomWalk": _random_walk,
    "LKJ": _correlations,
    "LKJCholesky": lambda fn, shape: Recipe(CorrelationFactor, [_correlations(fn, shape)]),
    "MixtureGeneral": _general_mixture,
    "MixtureSameFamily": _same_family_mixture,
    "ZeroSumNormal": _zero_sum,
}
