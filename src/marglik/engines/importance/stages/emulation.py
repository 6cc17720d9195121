"""Give a sampler an emulator, if the pilot's draws show that one is worth having."""

from dataclasses import replace

import numpy as np

from marglik.engines.importance.emulation.emulator import Regression
from marglik.engines.importance.families import emulated
from marglik.engines.importance.settings import AIM
from marglik.engines.importance.state import Context, State
from marglik.engines.weighted.cloud import Cloud
from marglik.priors.spaces.space import LatentSpace

MOST_DIMENSIONS = 20
ARCHIVE_DEPTH = 10.0  # nats below the posterior's typical draws
FEW_POINTS, MOST_POINTS = 120, 500  # the time of a fit grows with their cube
NEARLY_GAUSSIAN = 0.15  # the variance of the weights, below which a few points will do
MOST_JUDGED = 1000  # draws
NOTABLE_SAVING = 0.15  # of the calls so far; a smaller one is not worth the time
HOPELESS_VARIANCE = 4.0  # of a fitted proposal: what it misses, a smooth emulator misses too
USEFUL_GAIN = 0.6  # the most of the variance that screening may leave
MOST_CANDIDATES = 48


def is_emulable(space: LatentSpace) -> bool:
    return space.ndim <= MOST_DIMENSIONS and not space.is_discrete.any()


def suits(state: State) -> bool:
    """It models one smooth peak, and is not tried again once it has failed on a fitted one."""
    peaks, fit = state.search.peaks, state.fit
    is_funnel = len(fit.walkers) and peaks.tower_over(fit.walkers)
    is_lone = len(peaks.main(peaks.log_z)) == 1 and not is_funnel
    return state.archive is not None and is_lone and not fit.defies_emulation


def with_emulator(run: Context, state: State, draws: Cloud) -> State:
    pilot, is_early = state.fit.pilot, emulated.is_early(state)
    enough = max(run.smallest_measure, pilot.n, NOTABLE_SAVING * run.target.n_calls)
    wanted = enough * (AIM * run.tol) ** 2  # the variance below which nothing more is gained
    is_simple = pilot.variance < NEARLY_GAUSSIAN
    is_hopeful = is_early or is_simple or wanted < pilot.variance < HOPELESS_VARIANCE
    if not (pilot.n_allowed > run.space.ndim and is_hopeful and suits(state)):
        return state
    data = Regression(
        run.space,
        state.sampler.proposal,
        state.fit.seeds[0],
        draws[:MOST_JUDGED],
        state.archived,
        run.rng,
    )
    try:
        emulator = data.fitted(FEW_POINTS if is_simple else MOST_POINTS)
    except np.linalg.LinAlgError:
        return state.with_fit(defies_emulation=True)
    if not np.isfinite(emulator.variance):
        return state.with_fit(defies_emulation=True)
    helps, count = emulator.variance < USEFUL_GAIN * pilot.variance, 1.0
    if helps and pilot.variance > wanted:
        count = pilot.variance / max(emulator.variance / 3, wanted - emulator.variance)
    candidates = int(np.ceil(min(count, MOST_CANDIDATES)))
    sampler = replace(state.sampler, emulator=emulator, candidates=candidates)
    return state.with_fit(sampler=sampler, defies_emulation=not (helps or is_early))
