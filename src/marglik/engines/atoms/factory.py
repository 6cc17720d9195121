"""Choose the engine for a model with atoms."""

from marglik.engines.atoms.compiled.baseline import noise_coordinates
from marglik.engines.atoms.engine import AnnealingEngine
from marglik.engines.atoms.moves.sweep import GeneralMover
from marglik.engines.contract import Effort
from marglik.linear.model import LinearModel
from marglik.model import Model
from marglik.priors.atoms.space import AtomSpace


def engine_for(model: Model, tol: float, effort: Effort) -> AnnealingEngine:
    assert isinstance(model.space, AtomSpace)
    if not isinstance(model, LinearModel):
        return AnnealingEngine(
            model.space, GeneralMover(model.space, model.vectorized), tol, effort
        )
    from marglik.engines.atoms.compiled.mover import linear_mover  # It loads Numba.

    mover = linear_mover(model) or GeneralMover(model.space)
    noise = noise_coordinates(model)
    anchored = noise[~model.space.ordinary.is_discrete[noise]]
    return AnnealingEngine(model.space, mover, tol, effort, anchored)
