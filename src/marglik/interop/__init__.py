"""Adapters for other libraries. Each library is imported only when its adapter is used.

`pymc`, `numpyro`, `jax` and `bilby` each hold one adapter. `translation` is what they share, and
`priors` holds the priors that only they need. `draws` reads other samplers' draws.
"""

from typing import TYPE_CHECKING, Any

from marglik.interop.extras import require_extra

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from marglik.model import Model

__all__ = ["from_jax", "from_numpyro", "from_pymc"]


def from_pymc(
    model: Any, *, name: str | None = None, likelihood_potentials: "Sequence[str]" = ()
) -> "Model":
    """A marglik model with the priors, data, constants and gradient of a PyMC or bambi model.

    Each prior is checked against PyMC's own density and draws. An ordered one is normalised.
    Whatever else leaves the model unnormalised or random, such as a flat prior, a potential or a
    minibatch, is refused by name.

    Args:
        model: a `pymc.Model` or a `bambi.Model`. Its data are copied as they stand.
        name: a label for tables and plots.
        likelihood_potentials: the names of potentials that are normalised log likelihoods.
    """
    require_extra("pymc", "from_pymc")
    from marglik.interop.pymc.model import convert

    return convert(model, name, likelihood_potentials)


def from_numpyro(
    model: "Callable[..., Any]",
    /,
    *args: Any,
    likelihood_factors: "Sequence[str]" = (),
    plate_labels: "Mapping[str, Sequence[Any]] | None" = None,
    **kwargs: Any,
) -> "Model":
    """A marglik model with the priors, data, constants and gradient of a NumPyro model.

    Each prior is checked against NumPyro's own density and draws. Whatever leaves the model
    unnormalised or random, such as an improper prior, a factor or a subsample, is refused by name.

    Args:
        model: the model function. The other arguments go to it, as they would from `MCMC.run`.
        likelihood_factors: the names of factors that are normalised log likelihoods.
        plate_labels: the name of a plate -> a label for each of its members.
    """
    require_extra("numpyro", "from_numpyro")
    from marglik.interop.numpyro.model import convert

    return convert(model, args, kwargs, likelihood_factors, plate_labels or {})


def from_jax(
    prior: "Mapping[str, Any]", log_likelihood: "Callable[[Any], Any]", **options: Any
) -> "Model":
    """A marglik model from a likelihood written for one point in `jax.numpy`.

    It is compiled, run on batches in float64, and differentiated.

    Args:
        prior: as for `Model`.
        log_likelihood: takes name -> value and returns one number.
        options: those of `Model`. `mock`, `constraint`, `derived` and `predict` are also written
            for one point in `jax.numpy`.
    """
    require_extra("jax", "from_jax")
    from marglik.interop.jax.model import convert

    return convert(prior, log_likelihood, options)
