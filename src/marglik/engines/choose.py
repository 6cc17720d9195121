"""Pick the engine that suits a model. Each is imported only when it is needed."""

from typing import Any

from marglik.engines.contract import Effort, Engine
from marglik.model import Model
from marglik.priors.spaces.space import LatentSpace


def choose_engine(model: Model, tol: float, effort: Effort) -> Engine[Any]:
    if isinstance(model.space, LatentSpace):
        from marglik.engines.importance.engine import ImportanceEngine

        return ImportanceEngine(model.space, tol, effort)
    from marglik.engines.atoms.factory import engine_for

    return engine_for(model, tol, effort)
