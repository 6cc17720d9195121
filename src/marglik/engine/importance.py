"""The engine for a fixed set of parameters: explore, scout, fit, measure, judge."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Floats
from marglik.engine import caveats, judge, measurement, refinement, search
from marglik.engine.cloud import Cloud
from marglik.engine.contract import Effort, Estimate, Status, Target
from marglik.engine.effort import SIZES
from marglik.engine.state import Context, Stage, Start, State
from marglik.engine.tally import Tally
from marglik.priors.space import Space
from marglik.verdict import Caveat

__all__ = ["ImportanceEngine", "Start"]

STAGES: dict[Stage, tuple[Callable[[Context, State], State], str]] = {
    "survey": (search.survey, "explore"),
    "adopt": (search.adopt, "fit"),
    "climb": (search.first_climbs, "explore"),
    "temper": (search.temper, "explore"),
    "scout": (search.scout_round, "scout"),
    "pilot": (refinement.pilot, "fit"),
    "fit": (refinement.fit, "fit"),
    "anneal": (refinement.anneal, "fit"),
    "audit": (measurement.audit, "judge"),
    "measure": (measurement.measure, "measure"),
    "done": (measurement.measure, "done"),
}


class ImportanceEngine:
    def __init__(
        self, space: Space, tol: float, effort: Effort, start: Start | None = None
    ) -> None:
        self.space, self.tol, self.sizes, self.given = space, tol, SIZES[effort], start

    def start(self) -> State:
        return State.blank("survey" if self.given is None else "adopt", self.space.ndim)

    def step(self, state: State, target: Target, rng: np.random.Generator) -> State:
        run = Context(self.space, target, rng, self.tol, self.sizes, self.given)
        # Forbidden points are -inf throughout, and every step masks what follows from that.
        with np.errstate(all="ignore"):
            return STAGES[state.stage][0](run, state)

    def finished(self, state: State) -> bool:
        return state.stage == "done" and (state.gave_up or self._answer(state).error <= self.tol)

    def status(self, state: State) -> Status:
        answer, to_go = self._answer(state), None
        if state.sampler is not None and state.stage in ("measure", "done"):
            to_go = max(0, state.planned - state.measure.n) * state.sampler.cost
        return Status(STAGES[state.stage][1], answer.log_z, answer.error, to_go)

    def conclude(self, state: State) -> Estimate:
        answer = self._answer(state)
        posterior, doubts = answer.posterior, [*state.caveats, *answer.doubts]
        if self.given is not None and len(posterior):
            with np.errstate(all="ignore"):
                if not judge.resembles(search.given_cloud(self.given), posterior):
                    doubts.append(caveats.draws_mismatch())
        diagnostics: dict[str, float | Floats] = {}
        if state.measure.n_allowed:
            diagnostics["effective_size"] = state.measure.effective_size
            diagnostics["pareto_k"] = state.measure.k
        if state.tempering is not None:
            names = "path_beta", "path_log_z", "path_mean_log_likelihood"
            diagnostics.update(zip(names, state.tempering.path.T, strict=True))
        return Estimate(
            answer.log_z,
            answer.error,
            posterior.z,
            posterior.log_w,
            posterior.log_l,
            tuple(doubts),
            diagnostics,
        )

    def _answer(self, state: State) -> "_Answer":
        with np.errstate(all="ignore"):
            tally = state.measure
            if state.audit is None or tally.effective_size < min(50, state.pilot.effective_size):
                return _best_guess(state)
            error, doubts = judge.verdict(tally, state.audit)
            if gap := judge.annealing_excess(state.tempering, tally.log_z, error):
                error, doubts = max(error, gap), [*doubts, caveats.annealing_disagrees(gap)]
            log_l = np.concatenate([state.survey.kept.log_l, tally.kept.log_l])
            if state.survey.n_allowed == state.survey.n > 0 and np.ptp(log_l) == 0:
                # A flat likelihood is its own average, but for a patch too small to have been hit.
                return _Answer(float(log_l[0]), min(error, 1 / state.survey.n), tally.kept, doubts)
            return _Answer(tally.log_z, error, tally.kept, doubts)


@dataclass(frozen=True)
class _Answer:
    log_z: float
    error: float
    posterior: Cloud
    doubts: list[Caveat]


def _best_guess(state: State) -> _Answer:
    """For a run that ended before it measured: the sharpest of its rough estimates.

    Each can fall far short of the truth but hardly above it, so the error spans up to the highest.
    """
    doubts = [caveats.cut_short(STAGES[state.stage][1])]
    guesses = [
        _from_tally(tally, doubts) for tally in (state.survey, state.pilot) if tally.n_allowed
    ]
    if not guesses:
        return _Answer(np.nan, np.inf, state.walkers, doubts)
    if state.survey.effective_size < 10 and state.survey.n_allowed:
        guesses[0] = replace(guesses[0], error=np.inf)
    ndim, peaks, tempering = state.walkers.z.shape[1], state.peaks, state.tempering
    if len(peaks):
        error = 1 + ndim / 2 if peaks.converged[0] else np.inf
        guesses.append(replace(guesses[-1], log_z=peaks.log_z, error=error))
    if tempering is not None and tempering.beta > 0:
        particles, rest = tempering.particles, 1 - tempering.beta
        log_z = tempering.log_z + rest * particles.log_l.max()
        error = 0.3 + 3 * np.sqrt(tempering.variance) + rest * np.ptp(particles.log_l)
        guesses.append(_Answer(log_z, error, particles.weighted(rest * particles.log_l), doubts))
    best = min(guesses, key=lambda guess: (guess.error, -guess.log_z))
    shortfall = max(guess.log_z - min(guess.error, 1.0) for guess in guesses) - best.log_z
    return replace(best, error=float(max(best.error, shortfall)))


def _from_tally(tally: Tally, doubts: list[Caveat]) -> _Answer:
    return _Answer(tally.log_z, judge.rough_error(tally), tally.kept, doubts)
