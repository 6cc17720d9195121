"""A sweep: every move, about as often as there are things for it to move."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from marglik.arrays import Floats
from marglik.engines.atoms.moves.birth import BirthOrDeath
from marglik.engines.atoms.moves.ensemble import (
    DifferentialEvolution,
    OrdinaryDifferentialEvolution,
)
from marglik.engines.atoms.moves.guide import Births, Guide
from marglik.engines.atoms.moves.ordinary import RandomWalk
from marglik.engines.atoms.moves.shift import Jump, Shift
from marglik.engines.atoms.moves.split import SplitOrMerge
from marglik.engines.atoms.moves.walk import Anchor, Move, Walk
from marglik.engines.contract import Target
from marglik.priors.atoms.family import AtomFamily
from marglik.priors.atoms.space import AtomSpace

FIRST_SCALE = 0.7
LARGEST_SCALE = 3.0
WANTED_ACCEPTANCE = 0.33
# The weight of the latest sweep in a move's running acceptance rate.
RATE_MEMORY = 0.4
# A likelihood that copes with the batches of a sweep must not run out of memory in the search.
TRIALS_AT_ONCE = 2048


@dataclass(frozen=True)
class Tuning:
    """Everything that shapes proposals at one temperature. Runs get it frozen from the pilot."""

    scales: Floats
    rates: Floats
    ensemble: Floats
    births: Births = ()

    @staticmethod
    def untuned(moves: list[Move], ensemble: Floats, births: Births) -> "Tuning":
        size = sum(move.n_scales for move in moves)
        return Tuning(
            np.full(size, FIRST_SCALE), np.full(size, WANTED_ACCEPTANCE), ensemble, births
        )

    def adapted(self, rates: Floats, ensemble: Floats) -> "Tuning":
        """After a sweep with these acceptance rates (NaN for a move that was not tried)."""
        tried = ~np.isnan(rates)
        miss = np.where(tried, rates - WANTED_ACCEPTANCE, 0)
        scales = np.clip(self.scales * np.exp(3 * miss), 1e-14, LARGEST_SCALE)
        return Tuning(
            scales,
            self.rates + RATE_MEMORY * np.where(tried, rates - self.rates, 0),
            ensemble,
            self.births,
        )


@dataclass(frozen=True)
class Sweep:
    """Move these particles once over, while beta goes from `beta_from` to `beta_to`."""

    points: Floats
    log_l: Floats
    beta_from: float
    beta_to: float
    tuning: Tuning
    anchor: Anchor | None = None


@dataclass(frozen=True)
class Swept:
    points: Floats
    log_l: Floats
    log_weights: Floats
    rates: Floats
    n_calls: int


@dataclass(frozen=True)
class Newborns:
    """Trials of adding (trials, atoms, ndim) latents to the one row `base`, with its `log_l`."""

    base: Floats
    log_l: float
    family: int
    latent: Floats

    def rows(self, space: AtomSpace) -> Floats:
        family, (n, atoms, _) = space.families[self.family], self.latent.shape
        count = int(family.counts(self.base)[0])
        points = np.repeat(space.widened(self.base, count + atoms), n, axis=0)
        family.atoms(points)[:, count : count + atoms] = self.latent
        points[:, family.count_column] += atoms
        return points


class Mover(Protocol):
    """How an engine gets its sweeps and its trial births done."""

    particles_per_run: int

    @property
    def moves(self) -> list[Move]: ...

    def __call__(self, job: Sweep, target: Target, rng: np.random.Generator) -> Swept: ...

    def searched_ndim(self, family: AtomFamily) -> int:
        """How many of an atom's latents, the first, are searched. The rest are integrated out."""

    def gains(self, job: Newborns, target: Target) -> Floats:
        """The change in log L from each trial."""

    def completed(self, job: Newborns, target: Target, rng: np.random.Generator) -> Floats:
        """The trials as rows, with draws of whatever was integrated out."""


class GeneralMover:
    """Every move is a batch of calls to the likelihood."""

    def __init__(self, space: AtomSpace, vectorized: bool = True) -> None:
        self.space = space
        # Wide batches spread NumPy's cost for each operation, unless each row is a call anyway.
        self.particles_per_run = 16 if vectorized else 8
        self.moves = moves_for(space)

    def __call__(self, job: Sweep, target: Target, rng: np.random.Generator) -> Swept:
        return sweep(self.space, self.moves, target, job, rng)

    def searched_ndim(self, family: AtomFamily) -> int:
        return family.ndim

    def gains(self, job: Newborns, target: Target) -> Floats:
        parts = np.array_split(job.latent, -(-len(job.latent) // TRIALS_AT_ONCE))
        rows = (replace(job, latent=part).rows(self.space) for part in parts)
        return np.concatenate([target(each) for each in rows]) - job.log_l

    def completed(self, job: Newborns, target: Target, rng: np.random.Generator) -> Floats:
        return job.rows(self.space)


def moves_for(space: AtomSpace, compiled: Sequence[int] | None = None) -> list[Move]:
    """The one list of moves. A compiled chain takes the atoms and the `compiled` coordinates."""
    moves: list[Move] = []
    for family in space.families if compiled is None else ():
        moves += [Jump(family), *(Shift(family, coordinate) for coordinate in range(family.ndim))]
        if family.max_count > family.min_count:
            moves += [BirthOrDeath(family)]
            moves += [SplitOrMerge(family, size) for size in [None, *family.sizes]]
    coordinates = tuple(c for c in range(space.n_ordinary) if c not in (compiled or ()))
    moves += [DifferentialEvolution(), *map(RandomWalk, coordinates)]
    moves += [OrdinaryDifferentialEvolution(coordinates)] if len(coordinates) > 1 else []
    parents = sorted({c for family in space.families for c in family.parents})
    return moves + [RandomWalk(coordinate, hold_atoms=True) for coordinate in parents]


def sweep(
    space: AtomSpace,
    moves: list[Move],
    evaluate: Callable[[Floats], Floats],
    job: Sweep,
    rng: np.random.Generator,
) -> Swept:
    """Annealed importance sampling (Neal 2001), with a small step in beta before each move."""
    guide = Guide(space, job.tuning.ensemble, job.tuning.births)
    walk = Walk(
        space,
        evaluate,
        space.trimmed(job.points),
        job.log_l.copy(),
        job.beta_from,
        job.anchor,
        guide,
        rng,
    )
    ends = np.cumsum([move.n_scales for move in moves])
    places = [slice(end - move.n_scales, end) for move, end in zip(moves, ends, strict=True)]
    repeats = [
        move.repeats(guide, job.tuning.rates[at]) for move, at in zip(moves, places, strict=True)
    ]
    turns = rng.permutation(
        np.repeat(np.arange(len(moves)), (repeats + rng.random(len(moves))).astype(int))
    )
    # A move that does the work of many earns as large a share of the step in beta.
    work = np.array([move.n_scales for move in moves])[turns]
    betas = job.beta_to - (job.beta_to - job.beta_from) * (1 - work.cumsum() / work.sum())
    log_weights = np.zeros(len(job.points))
    accepted, tried = np.zeros((2, ends[-1]))
    for turn, beta in zip(turns, betas, strict=True):
        if beta != walk.beta:
            log_weights += (beta - walk.beta) * walk.energy()
            walk.beta = beta
        rates = moves[turn](walk, job.tuning.scales[places[turn]])
        accepted[places[turn]] += np.nan_to_num(rates)
        tried[places[turn]] += ~np.isnan(rates)
    rates = np.divide(accepted, tried, out=np.full(len(tried), np.nan), where=tried > 0)
    return Swept(space.trimmed(walk.points), walk.log_l, log_weights, rates, walk.n_calls)
