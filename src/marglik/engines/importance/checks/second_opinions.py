"""What the test chains, and the tempering run, make of an estimate."""

import numpy as np

from marglik.engines.importance.moves.chains import Chains
from marglik.engines.importance.moves.glide import STEPS, Glide
from marglik.engines.importance.moves.independence import Independence
from marglik.engines.importance.moves.redraw import Redraw
from marglik.engines.importance.moves.schedule import spread
from marglik.engines.importance.samplers.sampler import Sampler
from marglik.engines.importance.samplers.tempering import Tempering
from marglik.engines.weighted.audit import Audit
from marglik.engines.weighted.cloud import Cloud

ANNEALING_ERRORS = 6.0  # its error assumes perfect mixing, so it is too small
ANNEALING_SLACK = 0.2  # nats
WELL_MIXED = 0.6


def run_test_chains(chains: Chains, sampler: Sampler, steps: int) -> tuple[Audit, Cloud]:
    """Let the chains wander, and weigh them."""
    chains.make(Independence())  # lets a chain leave a mode that is covered but holds little mass
    seen = spread(chains, steps)[steps // 2 :]
    if len(sampler.steps) or sampler.candidates > 1:
        seen = sampler.log_weights_at(chains.space, chains.target, chains.cloud, chains.rng)[None]
    return Audit(seen), chains.cloud.weighted(seen[-1])


def glide_test_chains(chains: Chains, sampler: Sampler, steps: int) -> tuple[Audit, Cloud]:
    """The same, with the local steps made on the emulator."""
    assert sampler.emulator is not None
    chains.make(Redraw())  # The emulator knows of no other mode.
    for _ in range(steps // STEPS):
        chains.make(Glide(sampler.emulator))
    seen = chains.log_weights
    if sampler.candidates > 1:
        seen = sampler.log_weights_at(chains.space, chains.target, chains.cloud, chains.rng)
    return Audit(seen[None]), chains.cloud.weighted(seen)


def annealing_excess(tempering: Tempering | None, log_z: float, error: float) -> float:
    """How much more mass annealing saw, if that is beyond its noise; otherwise zero.

    Less is no alarm, since annealing loses narrow modes that the search finds.
    """
    if tempering is None or tempering.beta < 1 or tempering.worst_memory > WELL_MIXED:
        return 0.0
    gap = tempering.log_z - log_z
    allowed = ANNEALING_ERRORS * np.sqrt(tempering.variance) + ANNEALING_SLACK + 3 * error
    return gap if gap > allowed else 0.0
