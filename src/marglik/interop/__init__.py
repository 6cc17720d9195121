"""Adapters for other libraries. Each library is imported only when its adapter is used."""

from typing import TYPE_CHECKING, Any

from marglik.interop.extras import require_extra

if TYPE_CHECKING:
    from collections.abc import Sequence

    from marglik.model import Model

__all__ = ["from_pymc"]


def from_pymc(
    model: Any, *, name: str | None = None, likelihood_potentials: "Sequence[str]" = ()
) -> "Model":
    """A marglik model with the priors, data and normalising constants of a PyMC model.

    An ordered transform on identical priors is normalised. Whatever else leaves a prior
    unnormalised, such as a flat prior, a potential or a transform that cuts off part of a
    distribution, is refused by name.

    Args:
        model: a `pymc.Model`. Its data are copied as they stand.
        name: a label for tables and plots.
        likelihood_potentials: the names of potentials that are normalised log likelihoods.
    """
    require_extra("pymc", "from_pymc")
    from marglik.interop.pymc_model import convert

    return convert(model, name, likelihood_potentials)
