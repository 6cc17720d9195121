"""What a worker does with one group of chains. Each function also gives the calls that it made."""

from typing import Any, NamedTuple

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.models._mixtures.allocations import reshuffled, scattered
from marglik.models._mixtures.gibbs.chains import Chains, Posterior, Reference, joined
from marglik.models._mixtures.gibbs.conditionals import Conditionals, Points

SEARCH_SWEEPS = 30
# A search takes every offer in its first sweeps, and judges each chain by its last.
FREE_SWEEPS, SCORED_SWEEPS = 10, 8
CALLS_A_STEP = 2  # a sweep and a jump
# The most times in one walk at which the chains are kept as posterior draws.
SNAPSHOTS = 16


class Found(NamedTuple):
    points: Points
    log_l: Floats
    scores: Floats  # a little below the log mass of each chain's mode


class Walk(NamedTuple):
    """Chains at the end of a walk. The log weights are (jumps, chains)."""

    points: Points
    own: Floats
    offered: Floats
    jumps: Ints
    conditionals: Conditionals | None
    draws: Points
    log_l: Floats


@np.errstate(all="ignore")
def search(model: Any, task: tuple[Points | int, bool, int]) -> tuple[Found, int]:
    """Settle into a mode: from scratch if given a count, or from points, which may be shaken."""
    (parents, shake, seed), posterior, calls = task, model.posterior, 0
    rng = np.random.default_rng(seed)
    if isinstance(parents, int):
        parents = _drawn_for(posterior, scattered(posterior.rows, posterior.k, parents, rng), rng)
    elif shake:
        terms = posterior.log_densities(parents) + np.log(parents.weights)[..., None]
        labels = np.array([reshuffled(posterior.rows, each, rng) for each in terms])
        parents, calls = _drawn_for(posterior, labels, rng), len(labels)
    chains = Chains(posterior, parents, rng)
    scores: list[Floats] = []
    for at in range(SEARCH_SWEEPS):
        chains.sweep(at >= FREE_SWEEPS, scores if at >= SEARCH_SWEEPS - SCORED_SWEEPS else None)
    return Found(chains.points, chains.log_l, np.median(scores, axis=0)), calls + chains.calls


def _drawn_for(posterior: Posterior, labels: Ints, rng: np.random.Generator) -> Points:
    return posterior.family.draw(posterior.given(posterior.members(labels), rng), rng)


@np.errstate(all="ignore")
def shares_of(model: Any, point: Points) -> tuple[Floats, int]:
    return Chains(model.posterior, point, np.random.default_rng(0)).shares[0], 1


@np.errstate(all="ignore")
def walk(
    model: Any, task: tuple[Points, Conditionals | None, Floats, int, bool, int]
) -> tuple[Walk, int]:
    """Sweep and, if there is a reference, jump. Conditionals are gathered if `gathers`."""
    points, conditionals, pivot, length, gathers, seed = task
    chains = Chains(model.posterior, points, np.random.default_rng(seed))
    reference = None if conditionals is None else Reference(chains.family, conditionals)
    own, offered = np.zeros((2, length, len(points.weights)))
    jumps, gathered, draws, log_l = np.zeros(len(points.weights), dtype=int), [], [], []
    for step in range(length):
        if gathers:
            chains.relabel(pivot)
            gathered.append(chains.sweep())
        else:
            chains.sweep()
        if reference is not None:
            own[step], offered[step], taken = chains.jump(reference, pivot)
            jumps += taken
        if (length - 1 - step) % -(-length // SNAPSHOTS) == 0:
            draws.append(chains.points)
            log_l.append(chains.log_l.copy())
    fresh = joined(gathered) if gathers else None
    outcome = Walk(chains.points, own, offered, jumps, fresh, joined(draws), np.concatenate(log_l))
    return outcome, chains.calls
