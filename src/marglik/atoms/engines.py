"""Choose the engine for a model with atoms."""

from marglik.atoms.annealing import AnnealingEngine
from marglik.atoms.baseline import noise_coordinates
from marglik.atoms.linear import LinearModel
from marglik.atoms.sweep import GeneralMover
from marglik.engine.contract import Effort
from marglik.model import Model


def engine_for(model: Model, tol: float, effort: Effort) -> AnnealingEngine:
    if not isinstance(model, LinearModel):
        return AnnealingEngine(
            model.space, GeneralMover(model.space, model.vectorized), tol, effort
        )
    from marglik.atoms.linear_mover import linear_mover  # It loads Numba.

    mover = linear_mover(model) or GeneralMover(model.space)
    noise = noise_coordinates(model)
    anchored = noise[~model.space.ordinary.is_discrete[noise]]
    return AnnealingEngine(model.space, mover, tol, effort, anchored)
