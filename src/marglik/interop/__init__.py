"""Adapters for other libraries. Each library is imported only when its adapter is used.

`pymc` and `bilby` each hold one adapter. `translation` is what they share, and
`priors` holds the priors that only they need. `draws` reads other samplers' draws.
"""

from typing import TYPE_CHECKING, Any

from marglik.interop.extras import require_extra

if TYPE_CHECKING:
    from collections.abc import Sequence

    from marglik.model import Model

__all__ = ["from_pymc"]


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
