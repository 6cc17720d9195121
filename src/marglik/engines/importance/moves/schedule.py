"""The list of moves, and the three ways in which chains are run."""

from collections.abc import Iterator

import numpy as np

from marglik.arrays import Floats
from marglik.engines.importance.moves.chains import Chains, Move
from marglik.engines.importance.moves.independence import Independence
from marglik.engines.importance.moves.local import LocalStep, adapted
from marglik.engines.importance.moves.redraw import Redraw
from marglik.engines.importance.moves.stretch import Stretch

MOVES: tuple[Move, ...] = (Redraw(), Stretch(), Independence())

USEFUL_JUMP_RATE = 0.04
HEAVY_CHAINS = 0.1


def turns(chains: Chains, guided: bool, count: int) -> Iterator[Move | None]:
    """Each move as often as its share, evenly spaced; None where a local step is due."""
    shares = np.array([move.share(chains, guided) for move in MOVES])
    owed = np.where(shares > 0, 0.5 - shares / 2, 0.0)
    for _ in range(count):
        owed += shares
        if owed[due := owed.argmax()] < 1:
            yield None
        else:
            owed[due] -= 1
            yield MOVES[due]


def mix(chains: Chains, step: float, memory: float, most_moves: int) -> tuple[float, float, float]:
    """Move until about `memory` of the starting points is left.

    Chains of heavy weight are watched apart: they are the slowest to move, and they stand where
    the proposal is thinnest. Returns the adapted step, the acceptance of independent draws, and
    the memory really left.
    """
    log_weights = chains.log_weights
    heavy = log_weights >= np.sort(log_weights)[int((1 - HEAVY_CHAINS) * len(log_weights))]
    heavy, taken = heavy / heavy.sum(), chains.make(Independence())
    jump_rate, heavy_rate, left = taken.mean(), taken @ heavy, 1.0 - taken
    for move in turns(chains, True, most_moves - 1):
        if left.sum() < memory * len(left) and left @ heavy < memory**0.5:
            break
        if move is None or (isinstance(move, Independence) and heavy_rate <= USEFUL_JUMP_RATE):
            move = LocalStep(step)
        taken = chains.make(move)
        left *= 1 - taken * move.forgetting(chains)
        if isinstance(move, LocalStep):
            step = adapted(step, (taken + taken @ heavy) / 2)
    return step, float(jump_rate), float(left.mean())


def spread(chains: Chains, moves: int) -> Floats:
    """Move by steps that feel no pull from the proposal; returns the weights on the way."""
    step, seen = chains.space.ndim**-0.5, []
    for move in turns(chains, False, moves):
        taken = chains.make(move or LocalStep(2 * step, drift=False))
        step = step if move else adapted(step, taken)
        seen.append(chains.log_weights)
    return np.array(seen)


def scatter(chains: Chains, moves: int) -> None:
    """Part copies of points, each with a step of its own. This is for fits: it is not exact."""
    steps = np.full(len(chains.z), 2 * chains.space.ndim**-0.5)
    for move in turns(chains, False, moves):
        taken = chains.make(move or LocalStep(steps, drift=False))
        steps = steps if move else np.minimum(steps * np.where(taken, 1.8, 0.6), 2.0)
