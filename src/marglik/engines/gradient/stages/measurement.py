"""The stages that give the answer: choose how long to anneal, audit that, then measure."""

import math
from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Floats
from marglik.engines import caveats
from marglik.engines.gradient.annealing import Annealer, Run
from marglik.engines.gradient.answer import verdict_on
from marglik.engines.gradient.density import as_latents
from marglik.engines.gradient.settings import (
    AIM,
    ANNEALED_VARIANCE,
    BLIND_SPOT,
    CHAINS,
    FEWEST_DRAWS,
    FEWEST_TRANSITIONS,
    FROZEN_SHARE,
    LONGEST_EXTENSION,
    MOST_DIVERGENT,
    MOST_PILOTS,
    MOST_TRANSITIONS,
    USUAL_TOL,
)
from marglik.engines.gradient.state import Context, Measurement, Mode, State
from marglik.engines.weighted.audit import Audit
from marglik.engines.weighted.cloud import Cloud
from marglik.engines.weighted.float_limits import limit_met
from marglik.engines.weighted.running_estimate import RunningEstimate
from marglik.numerics.bridge import bridged
from marglik.numerics.weights import normalised

RETUNING = 12  # transitions
DIVERGENCE_COST = 5.0  # in rejections; a place that breaks trajectories is one that draws avoid
FIRST_PILOT_TRANSITIONS = 48  # at most; a longer one is planned from what this one shows
DRAWS_TO_AFFORD = 1000  # pilots and the audit take about half of them
AUDIT_CALLS = 8000
FEWEST_AUDITS, MOST_AUDITS = 4, 8  # of each chain
TRANSITIONS_BETWEEN_AUDITS = 5
BATCH_FLOATS, LARGEST_BATCH = 40_000, 512  # a batch's arrays stay in the processor's cache
BLOCK_CALLS = 20_000
ROUGH_DRAWS = 256
HOPELESS_SHARE = 0.01  # of the draws, that are effective


def pilot(run: Context, mode: Mode) -> Mode:
    """Anneal a few draws each way, and set the number of transitions by their variance."""
    fit, wanted = mode.fit, ANNEALED_VARIANCE / 2**mode.fit.retries
    start = fit.kernel.points_at(run.density, fit.chains)
    if mode.measurement is None:  # So far the step has had to suit chains in the tails.
        for _ in range(RETUNING):
            start, chances, diverged = fit.kernel.move(run.density, start, run.rng)
            success = chances.mean() - DIVERGENCE_COST * diverged.mean()
            fit = replace(fit, kernel=fit.kernel.adapted(success))
    most = min(MOST_TRANSITIONS, run.calls_left // (DRAWS_TO_AFFORD * fit.kernel.steps))
    if (trial := mode.measurement) is None:
        first = _transitions(fit.variance / wanted, min(most, FIRST_PILOT_TRANSITIONS))
        annealer = Annealer(fit.kernel, np.linspace(0, 1, first + 2))
        trial = Measurement(annealer, RunningEstimate.empty(run.density.space.ndim))
    annealer, stretches = trial.annealer, len(trial.annealer.betas) - 1
    forward = annealer.forward(run.density, CHAINS, run.rng)
    backward = annealer.backward(run.density, start, run.rng)
    variance = (_upper_variance(forward.log_w) + _upper_variance(backward.log_w)) / 2
    transitions = _transitions(stretches * min(variance / wanted, 20), most)
    change = (transitions + 1) / stretches
    trial = replace(
        trial,
        annealer=annealer.respaced(forward.spreads + backward.spreads, transitions),
        variance=variance / change,
        pilot_log_z=bridged(backward.log_w, forward.log_w)[1],
        pilots=trial.pilots + 1,
        is_tuned=change < 2 or trial.pilots + 1 >= MOST_PILOTS,
    )
    return Mode(fit, trial)


def _transitions(stretches: float, most: int) -> int:
    return max(FEWEST_TRANSITIONS, math.ceil(min(stretches - 1, most)))


def _upper_variance(log_w: Floats) -> float:
    """From the upper half alone, since weights far below the rest do no harm."""
    log_w = log_w[np.isfinite(log_w)]
    if not len(log_w):
        return np.inf
    return float(2 * np.square(np.maximum(log_w - np.median(log_w), 0)).mean())


def audit(run: Context, mode: Mode) -> Mode:
    """Let the chains wander, and anneal backward from where they stand."""
    assert mode.measurement is not None
    annealer, kernel, space = mode.measurement.annealer, mode.fit.kernel, run.density.space
    points = kernel.points_at(run.density, mode.fit.chains)
    looks = np.clip(AUDIT_CALLS // (CHAINS * annealer.cost), FEWEST_AUDITS, MOST_AUDITS)
    # Where annealing is slow, so is the chains' mixing.
    interval = max(TRANSITIONS_BETWEEN_AUDITS, len(annealer.betas) // 8)
    diverged, centre = 0.0, points.positions.mean(axis=0)
    sums, squares, log_w, seen = np.zeros(points.x.shape), np.zeros(space.ndim), [], []
    for _ in range(looks):
        for _ in range(interval):
            points, _, failures = kernel.move(run.density, points, run.rng)
            diverged += float(failures.mean()) / (looks * interval)
            offsets = points.positions - centre
            sums += offsets / (looks * interval)
            squares += np.square(offsets).mean(axis=0) / (looks * interval)
        log_w.append(annealer.backward(run.density, points, run.rng).log_w)
        seen.append(Cloud(*as_latents(space, points.positions, points.stated), np.zeros(CHAINS)))
    between = sums.var(axis=0) / (squares - sums.mean(axis=0) ** 2)
    found = [limit_met(space, run.density.target, sum(seen[1:], seen[0]))]
    if not between.max() < FROZEN_SHARE:
        found.append(caveats.chains_disagree(space.label(int(between.argmax()))))
    if diverged > MOST_DIVERGENT:
        found.append(caveats.divergences(diverged))
    mode = replace(mode, fit=replace(mode.fit, chains=points.positions))
    assert mode.fit.last is not None
    return mode.with_measurement(
        audit=Audit(np.array(log_w)),
        unseen=mode.fit.last.share_unseen,
        caveats=tuple(filter(None, found)),
    )


def measurements(state: State) -> dict[int, Measurement]:
    return {i: mode.measurement for i, mode in enumerate(state.modes) if mode.measurement}


def plan(run: Context, state: State, is_rough: bool) -> State:
    """The numbers are fixed, because stopping when the error dips under tol would bias log Z."""
    trials = measurements(state)
    rough = np.array([state.modes[index].fit.rough_log_z for index in trials])
    pilots = np.array([trial.pilot_log_z for trial in trials.values()])
    shares = normalised(np.where(np.isfinite(pilots), pilots, rough))
    for share, (index, trial) in zip(shares, trials.items(), strict=True):
        needed = share * math.expm1(min(trial.variance, 5)) / (AIM * run.tol) ** 2
        planned = ROUGH_DRAWS if is_rough else int(min(max(needed, FEWEST_DRAWS), 1e12))
        state = state.with_mode(index, state.modes[index].with_measurement(planned=planned))
    return state


def measure(run: Context, state: State, index: int) -> State | None:
    """Add a block of one mode's planned draws. None if the budget allows none."""
    trial, space = measurements(state)[index], run.density.space
    cost, estimate = trial.annealer.cost, trial.draws
    size = int(np.clip(BATCH_FLOATS // space.ndim // CHAINS * CHAINS, CHAINS, LARGEST_BATCH))
    size = min(size, max(CHAINS, BLOCK_CALLS // cost), run.calls_left // cost)
    if size < 1:
        return None
    due = math.ceil((trial.planned - estimate.n) / size)
    most = min(BLOCK_CALLS, run.calls_left, 1_000_000 // space.ndim * cost) // (size * cost)
    runs = [
        trial.annealer.forward(run.density, size, run.rng) for _ in range(np.clip(most, 1, due))
    ]
    clouds = [_weighed(run, state, index, each) for each in runs]
    estimate = estimate.adding(sum(clouds[1:], clouds[0]), run.rng)
    assert trial.audit is not None
    blind_spot = BLIND_SPOT * max(min(run.tol, USUAL_TOL), estimate.sampling_error / AIM)
    report = replace(trial.audit, blind_spot=blind_spot)
    return state.with_mode(index, state.modes[index].with_measurement(draws=estimate, audit=report))


def _weighed(run: Context, state: State, index: int, annealed: Run) -> Cloud:
    """Each place belongs to the mode that expects most mass there, so none is counted twice."""
    ends, log_w, fits = annealed.ends, annealed.log_w, [state.modes[i].fit for i in state.weighty]
    if len(fits) > 1:
        claims = [
            fit.rough_log_z + fit.kernel.transport.log_density(ends.positions) for fit in fits
        ]
        owners = np.array(state.weighty)[np.nan_to_num(claims, nan=-np.inf).argmax(axis=0)]
        log_w = np.where(owners == index, log_w, -np.inf)
    return Cloud(*as_latents(run.density.space, ends.positions, ends.stated), log_w)


@dataclass(frozen=True)
class Review:
    needs_refit: bool
    is_hopeless: bool  # more draws would not mend it


def is_due(trial: Measurement) -> bool:
    draws = trial.draws
    is_failing = draws.n >= FEWEST_DRAWS and draws.effective_size < HOPELESS_SHARE * draws.n
    return draws.n < trial.planned and not is_failing


def review(run: Context, trial: Measurement) -> Review:
    assert trial.audit is not None
    draws, doubts = trial.draws, verdict_on(trial)[1]
    missing = math.hypot(trial.audit.missing(draws), trial.unseen)
    is_heavy_tailed = max(draws.tail_error, missing) > max(draws.sampling_error, run.tol / 2)
    return Review(
        needs_refit=bool(doubts) or is_heavy_tailed,
        is_hopeless=bool(doubts) or (missing > 0.7 * run.tol and draws.error < run.tol),
    )


def extended(run: Context, state: State, error: float) -> State:
    growth = np.clip((error / (0.95 * run.tol)) ** 2, 1.2, LONGEST_EXTENSION)
    for index, trial in measurements(state).items():
        planned = int(trial.draws.n * growth)
        state = state.with_mode(index, state.modes[index].with_measurement(planned=planned))
    return state


def reopened(state: State, index: int) -> State:
    """Fit that mode again, from its test chains. The modes' borders move, so all draws are void."""
    fit = state.modes[index].fit
    others = tuple(Mode(mode.fit) for i, mode in enumerate(state.modes) if i != index)
    assert fit.last is not None
    fit = replace(fit, last=replace(fit.last, unseen=()), rounds=0, retries=fit.retries + 1)
    return replace(state, fit=fit, modes=others)
