"""Independent runs, side by side: each climbs the pilot's ladder, then samples the posterior.

A run is a small sequential Monte Carlo sampler (Del Moral, Doucet & Jasra 2006) that resamples only
among its own particles. Its schedule and tuning are fixed, so its Z is unbiased.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from marglik.arrays import Floats
from marglik.engines.atoms import settings
from marglik.engines.atoms.moves.sweep import Mover, Sweep
from marglik.engines.atoms.pooling import Answer
from marglik.engines.atoms.run_sums import RunSums
from marglik.engines.atoms.stages.pilot import allowed_draws
from marglik.engines.atoms.stages.plan import Plan, weighted_draws
from marglik.engines.contract import Target
from marglik.numerics.bridge import reference_share
from marglik.numerics.weights import log_sum
from marglik.priors.atoms.space import AtomSpace


@dataclass(frozen=True)
class Schedule:
    """Sweeps: at each rung, then unrecorded at beta = 1, then recorded."""

    runs: int
    particles: int
    per_rung: int
    burn_in: int
    recorded: int


@dataclass(frozen=True)
class Batch:
    """`log_weights` is (runs, particles), and its mean along a run estimates Z so far."""

    schedule: Schedule
    points: Floats
    log_l: Floats
    log_weights: Floats
    sweeps_done: int = 0
    sums: RunSums | None = None

    @property
    def log_z(self) -> Floats:
        return log_sum(self.log_weights, axis=1) - np.log(self.schedule.particles)

    def climb_sweeps(self, plan: Plan) -> int:
        return self.schedule.per_rung * len(plan.ladder.tunings)

    def sweeps_left(self, plan: Plan) -> int:
        return (
            self.climb_sweeps(plan)
            + self.schedule.burn_in
            + self.schedule.recorded
            - self.sweeps_done
        )


def schedule_runs(
    space: AtomSpace,
    mover: Mover,
    plan: Plan,
    patience: float,
    done: tuple[RunSums, Answer] | None,
    tol: float,
) -> Schedule:
    """Runs are all alike up to beta = 1. How many and how long is fixed before they start."""
    rungs, runs, particles = len(plan.ladder.tunings), settings.RUNS, mover.particles_per_run
    if space.counts(plan.posterior.ensemble).sum(axis=1).mean() > settings.MANY_ATOMS:
        runs, particles = settings.FEWEST_RUNS, settings.FEWEST_RUN_PARTICLES
    elif tol >= settings.LOOSE_TOL and plan.overlap >= settings.GOOD_OVERLAP:
        runs = settings.FEWEST_RUNS
    # With a bridge, annealing has only to find the posterior and check the answer roughly.
    bridged_sweeps = np.clip(settings.CLIMB_SWEEPS / rungs, 1, 2)
    sweeps = bridged_sweeps if plan.reference else settings.UNBRIDGED_SWEEPS
    per_rung = max(1, round(patience * sweeps))
    climb = per_rung * rungs
    recorded = max(2 * settings.FEWEST_RECORDED, climb // 3)
    if done:
        sums, answer = done
        more = max(settings.MARGIN * answer.shortfall(tol) - 1, 0.25)
        if answer.best == answer.annealed and answer.best.error > tol:
            runs = int(np.clip(more * len(sums.log_z), runs, settings.MOST_RUNS_AT_ONCE))
        else:
            wanted = more * sums.sweeps.sum()
            runs = int(np.clip(wanted / (4 * climb), runs, 2 * runs))
            recorded = max(recorded, int(wanted / runs))
    burn_in = int(np.clip(recorded // 5, 8, max(8, climb)))
    return Schedule(runs, particles, per_rung, burn_in, recorded)


def begin_batch(
    space: AtomSpace, plan: Plan, schedule: Schedule, target: Target, rng: np.random.Generator
) -> Batch:
    size = schedule.particles
    points, log_l, tries = allowed_draws(
        space, plan.ladder.anchor, schedule.runs * size, target, rng
    )
    # Haldane's (1945) unbiased estimate of the allowed share, from the draws that each run took.
    log_allowed = np.log((size - 1) / (np.diff(tries[size - 1 :: size], prepend=0) - 1))
    return Batch(schedule, points, log_l, np.repeat(log_allowed[:, None], size, axis=1))


def advance_batch(
    space: AtomSpace,
    mover: Mover,
    plan: Plan,
    batch: Batch,
    target: Target,
    rng: np.random.Generator,
) -> Batch:
    """One more sweep."""
    if batch.sweeps_done < batch.climb_sweeps(plan):
        return anneal(mover, plan, batch, target, rng)
    swept = mover(Sweep(batch.points, batch.log_l, 1.0, 1.0, plan.posterior), target, rng)
    points, log_l, sides = _independence_steps(space, plan, swept.points, swept.log_l, target, rng)
    schedule, sums = batch.schedule, batch.sums
    if batch.sweeps_left(plan) <= schedule.recorded:
        sums = sums or RunSums.empty(space, batch.log_z, len(points) * schedule.recorded)
        centred = log_l - plan.ladder.mean_log_l[-1]
        features = np.column_stack([centred, space.counts(points).sum(axis=1), *sides])
        sums = sums.added(space, points, log_l, features, rng)
    visits = len(points) // len(batch.points)
    points, log_l = points[visits - 1 :: visits].copy(), log_l[visits - 1 :: visits].copy()
    return Batch(schedule, points, log_l, batch.log_weights, batch.sweeps_done + 1, sums)


def anneal(
    mover: Mover,
    plan: Plan,
    batch: Batch,
    target: Target,
    rng: np.random.Generator,
    reverse: bool = False,
) -> Batch:
    """One sweep up the ladder, or down it from the top."""
    ladder, per_rung, total = plan.ladder, batch.schedule.per_rung, batch.climb_sweeps(plan)
    place = total - 1 - batch.sweeps_done if reverse else batch.sweeps_done
    ends = np.interp(
        [place / per_rung, (place + 1) / per_rung], np.arange(len(ladder.betas)), ladder.betas
    )
    start, end = ends[::-1] if reverse else ends
    tuning = ladder.tunings[place // per_rung]
    swept = mover(Sweep(batch.points, batch.log_l, start, end, tuning, ladder.anchor), target, rng)
    log_weights = batch.log_weights + swept.log_weights.reshape(batch.log_weights.shape)
    moved = Batch(batch.schedule, swept.points, swept.log_l, log_weights, batch.sweeps_done + 1)
    return _resampled(moved, np.inf if moved.sweeps_done == total else settings.RESAMPLE_BELOW, rng)


def _resampled(batch: Batch, below: float, rng: np.random.Generator) -> Batch:
    """Systematic resampling within each run that needs it."""
    runs, size = batch.log_weights.shape
    log_z = batch.log_z[:, None]
    weights = np.exp(batch.log_weights - log_z)
    weights /= weights.sum(axis=1, keepdims=True)
    due = 1 / np.square(weights).sum(axis=1, keepdims=True) < below * size
    marks = (rng.random((runs, 1)) + np.arange(size)) / size
    chosen = (marks[:, :, None] >= weights.cumsum(axis=1)[:, None, :-1]).sum(axis=2)
    rows = (np.where(due, chosen, np.arange(size)) + size * np.arange(runs)[:, None]).ravel()
    log_weights = np.where(due, log_z, batch.log_weights)
    return replace(
        batch, points=batch.points[rows], log_l=batch.log_l[rows], log_weights=log_weights
    )


def _independence_steps(
    space: AtomSpace,
    plan: Plan,
    points: Floats,
    log_l: Floats,
    target: Target,
    rng: np.random.Generator,
) -> tuple[Floats, Floats, Floats]:
    """Offer each particle a few independent draws from the reference, one after another.

    Gives the rows that each particle visits, its last one last, and the two sides of the bridge.
    """
    n = len(points)
    if plan.reference is None:
        return points, log_l, np.zeros((2, n))
    drawn, drawn_log_l, drawn_weights = weighted_draws(
        space, plan.reference, settings.INDEPENDENCE_STEPS * n, target, rng
    )
    weights = np.append(log_l - plan.reference.log_relative(space, points), drawn_weights)
    visited = np.arange((settings.INDEPENDENCE_STEPS + 1) * n).reshape(-1, n)
    for before, offered in pairwise(visited):
        refused = weights[offered] - weights[before] < -rng.standard_exponential(n)
        offered[refused] = before[refused]
    rows = visited[1:].T.ravel()
    # A draw sways both sides, so it must count for the run that it was offered to.
    by_particle = drawn_weights.reshape(settings.INDEPENDENCE_STEPS, n).T.ravel()
    pivot = plan.log_pivot
    sides = np.array([reference_share(weights[rows], pivot), reference_share(-by_particle, -pivot)])
    return space.joined([points, drawn])[rows], np.append(log_l, drawn_log_l)[rows], sides
