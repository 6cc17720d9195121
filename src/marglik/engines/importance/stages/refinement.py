"""The stages that improve the sampler by rounds: a pilot tries it, then it is refitted."""

from dataclasses import dataclass, replace

import numpy as np

from marglik.engines.importance.families import emulated, mixtures, network
from marglik.engines.importance.families.family import Family
from marglik.engines.importance.proposals.network_piece import network_in
from marglik.engines.importance.samplers.sampler import Sampler
from marglik.engines.importance.settings import (
    AIM,
    ANNEALING_VARIANCE,
    FEWEST_DRAWS,
    FOREST_FITS,
    LOOSEST_FIT,
    MOST_FITS,
    MOST_TRAINING_ROUNDS,
    PROGRESS,
    SETTLED_GAIN,
)
from marglik.engines.importance.stages import emulation
from marglik.engines.importance.state import Context, State
from marglik.engines.weighted.audit import UNUSABLE_K
from marglik.engines.weighted.cloud import Cloud
from marglik.engines.weighted.running_estimate import RunningEstimate
from marglik.numerics.weights import effective_size, normalised

FAMILIES: tuple[Family, ...] = (emulated, network, mixtures)

SMALLEST_PILOT = 10
EVEN_TRIAL = 0.93  # its efficiency; a longer pilot would change no decision
# A proposal may be left rough for a large tol only if its weights' variance is below these.
TAME_VARIANCE, TAME_LAPLACE = 1.5, 0.3
TRAINING_ROUND_DRAWS = 70_000  # a round of training costs about as much as this many draws
NEGLECTED_WEIGHT = 20.0  # relative to the mean
UNLEARNT_SHARE = 0.5  # of the last round's gain; what later rounds add is seldom more
FIRST_ANNEALING_MOVES = 24
MOST_ANNEALING_MOVES = 5000
ANNEALING_PILOT = 250
ANNEALED_LOG_VARIANCE = 1.2


@dataclass(frozen=True)
class Pilot:
    is_good: bool  # measuring would now cost less than another fit
    has_stalled: bool  # fits no longer help, or another cannot be afforded
    is_heavy_tailed: bool


def fit(run: Context, state: State) -> State:
    family = next(family for family in FAMILIES if family.suits(run, state))
    return family.fitted(run, state).with_fit(rounds=state.fit.rounds + 1)


def draws_needed(run: Context, pilot: RunningEstimate, sampler: Sampler) -> float:
    """Never fewer than the pilot, which grows with the trouble that the posterior has given."""
    variance = sampler.variance_given(pilot.variance)
    for_tails = min(FEWEST_DRAWS * (1 + variance), 1e5)
    smallest = max(run.smallest_measure // sampler.cost, pilot.n, for_tails)
    return max(variance / (AIM * run.tol) ** 2, smallest)


def pilot(run: Context, state: State) -> tuple[State, Pilot] | None:
    """Try the proposal, and weigh a better one against its cost. None if the budget is spent."""
    rounds = state.fit.rounds
    size = min(state.fit.pilot_size(run), run.target.calls_left // 4)
    if emulated.is_early(state) and emulation.suits(state):
        size = min(size, emulation.MOST_POINTS)  # The emulator could learn from no more.
    if size < SMALLEST_PILOT:
        return None
    draws = _pilot_draws(run, state, size)
    estimate, size = RunningEstimate.empty(run.space.ndim).adding(draws, run.rng), len(draws)
    variances = (*state.fit.variances, estimate.variance)
    state = emulation.with_emulator(run, state.with_fit(pilot=estimate, variances=variances), draws)

    is_tame = state.sampler.variance_given(estimate.variance) < TAME_VARIANCE
    if not is_tame or (not rounds and estimate.variance > TAME_LAPLACE):
        run = replace(run, tol=min(run.tol, LOOSEST_FIT))
    needed, gained = draws_needed(run, estimate, state.sampler), _gained(run, state)
    steady = estimate.tail_error < max(estimate.sampling_error, run.tol)
    steady &= estimate.effective_size > size / 30
    if trained := network_in(state.sampler.proposal):
        good = trained.rounds > 1 and needed <= TRAINING_ROUND_DRAWS + size
        good &= gained < SETTLED_GAIN * run.tol
        stalled = len(variances) > 6 and min(variances[-3:]) > PROGRESS * min(variances[:-3])
        stalled |= trained.rounds >= MOST_TRAINING_ROUNDS
    else:
        # A refit costs about as much as some thousands of draws, and more as the rounds go on.
        cost = 5 * size + 250 * max(run.space.ndim, 10) * rounds * max(1, rounds - 2)
        if emulated.suits(run, state):
            cost = FEWEST_DRAWS + 3 * size  # That fit makes no calls; only its pilot does.
        good = needed <= max(cost, run.smallest_measure)
        stalled = len(variances) > 4 and min(variances[-2:]) > PROGRESS * min(variances[:-2])
        stalled &= needed < 25 * size or estimate.effective_size < 20 or len(variances) > 6
        stalled |= (
            rounds >= (FOREST_FITS if state.search.is_a_forest else MOST_FITS)
            and len(variances) > 1
        )
    # Annealing also shortens a heavy tail, which more draws would do only slowly.
    heavy = estimate.variance * (3 if estimate.k > UNUSABLE_K else 1) > ANNEALING_VARIANCE
    found = Pilot(steady and good, stalled or run.target.calls_left < 4 * size, heavy)
    return state.with_fit(unlearnt=0.0 if stalled else UNLEARNT_SHARE * gained), found


def _pilot_draws(run: Context, state: State, size: int) -> Cloud:
    """The trial of the first peaks counts toward the first pilot, if they have not changed."""
    search, trial = state.search, state.search.trial
    is_same = abs(search.peaks.log_z - search.plain_log_z) < 1e-3 and not len(state.turn.columns)
    if trial is None or state.fit.rounds or not is_same:
        return state.sampler.draw(run.space, run.target, size, run.rng)
    if len(trial) >= size or effective_size(trial.log_w) > EVEN_TRIAL * len(trial):
        return trial
    return trial + state.sampler.draw(run.space, run.target, size - len(trial), run.rng)


def _gained(run: Context, state: State) -> float:
    """The share of the posterior that the pilot reaches and the proposal before it neglected.

    The network creeps along a ridge, and its weights look even all the while. Only when it stops
    gaining ground is there reason to think that none is left.
    """
    draws, estimate = state.fit.pilot.kept, state.fit.pilot
    if state.fit.replaced is None or not estimate.n_allowed:
        return 0.0
    log_w = draws.log_p - state.fit.replaced.log_density(run.space, draws.z)
    return float(normalised(draws.log_w) @ (log_w > estimate.log_z + np.log(NEGLECTED_WEIGHT)))


def anneal(run: Context, state: State) -> tuple[State, bool]:
    """Where no proposal fits, lengthen an annealing path from it.

    Also says whether that is done: the weights are even, or no longer path can be afforded.
    """
    moves = FIRST_ANNEALING_MOVES
    if len(state.sampler.steps):
        wanted = _log_variance(state.fit.pilot) / ANNEALED_LOG_VARIANCE
        moves = int(len(state.sampler.steps) * np.clip(1.2 * wanted, 1.5, 8))
    most = min(MOST_ANNEALING_MOVES, run.target.calls_left // (6 * ANNEALING_PILOT))
    if most <= max(len(state.sampler.steps), 4):
        return state, True
    sampler, draws = state.sampler.tuned(
        run.space, run.target, ANNEALING_PILOT, min(moves, most), run.rng
    )
    estimate = RunningEstimate.empty(run.space.ndim).adding(draws, run.rng)
    even = _log_variance(estimate) < 1.5 * ANNEALED_LOG_VARIANCE
    even |= effective_size(estimate.kept.log_w) > 0.3 * estimate.n_allowed
    return state.with_fit(sampler=sampler, pilot=estimate), even


def _log_variance(estimate: RunningEstimate) -> float:
    """Judged from the upper half, since chains that end badly cost little."""
    if estimate.n_allowed < 10:
        return np.inf
    middle, upper = np.quantile(estimate.kept.log_w, [0.5, 0.95])
    return float(((upper - middle) / 1.645) ** 2)
