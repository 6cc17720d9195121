"""Pick the engine that suits a model. Each is imported only when it is needed."""

import warnings
from typing import Any, Protocol, runtime_checkable

from marglik.engines.contract import Effort, Engine
from marglik.errors import InputError
from marglik.model import Model
from marglik.priors.spaces.space import LatentSpace

# Up to here the importance engine can fit curved posteriors, and its search for modes is stronger.
MOST_FOR_THE_WIDER_SEARCH = 64
# A run of this size needs about a gigabyte.
MOST_WITH_GRADIENT = 10_000
# Past this, a run without a gradient succeeds only if the posterior is close to normal.
HARD_WITHOUT_GRADIENT = 100
# Its proposals hold dense matrices, which past this take gigabytes and hours.
MOST_WITHOUT_GRADIENT = 1500

WHAT_WOULD_HELP = (
    "Give it a gradient, with Model(gradient=...) or marglik.interop.from_jax, from_numpyro or "
    "from_pymc, and sum any discrete parameters out of the likelihood."
)


@runtime_checkable
class BringsEngine(Protocol):
    """A ready-made model whose structure allows a method of its own."""

    def own_engine(self, tol: float, effort: Effort) -> Engine[Any]: ...


def choose_engine(model: Model, tol: float, effort: Effort) -> Engine[Any]:
    if isinstance(model, BringsEngine):
        return model.own_engine(tol, effort)
    if not isinstance(model.space, LatentSpace):
        from marglik.engines.atoms.factory import engine_for

        return engine_for(model, tol, effort)
    has_gradient = model.gradient is not None and not model.space.is_discrete.any()
    if has_gradient and model.space.ndim > MOST_FOR_THE_WIDER_SEARCH:
        if model.space.ndim > MOST_WITH_GRADIENT:
            raise InputError(
                f"This model has {model.space.ndim:,} parameters; the limit is "
                f"{MOST_WITH_GRADIENT:,}. Sum some of them out of the likelihood."
            )
        from marglik.engines.gradient.engine import GradientEngine

        return GradientEngine(model.space, tol, effort)
    _check_size(model.space.ndim)
    from marglik.engines.importance.engine import ImportanceEngine

    return ImportanceEngine(model.space, tol, effort)


def _check_size(ndim: int) -> None:
    size = f"This model has {ndim:,} parameters and no gradient that covers them all"
    if ndim > MOST_WITHOUT_GRADIENT:
        raise InputError(f"{size}; the limit is {MOST_WITHOUT_GRADIENT:,}. {WHAT_WOULD_HELP}")
    if ndim > HARD_WITHOUT_GRADIENT:
        outlook = "so the run may take millions of calls and end untrusted"
        warnings.warn(f"{size}, {outlook}. {WHAT_WOULD_HELP}", stacklevel=5)
