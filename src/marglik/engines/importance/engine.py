"""The engine for a fixed set of parameters: explore, scout, fit, measure, judge."""

from collections.abc import Callable

import numpy as np

from marglik.arrays import Floats
from marglik.engines import caveats
from marglik.engines.contract import Effort, Estimate, Leads, Status, Target
from marglik.engines.importance.answer import answer_of, with_survey
from marglik.engines.importance.checks import audit
from marglik.engines.importance.records import RECORDS
from marglik.engines.importance.settings import SIZES
from marglik.engines.importance.stages import (
    exploration,
    measurement,
    mode_search,
    refinement,
    training,
)
from marglik.engines.importance.state import Context, Stage, Start, State
from marglik.priors.spaces.space import LatentSpace

__all__ = ["ImportanceEngine", "Start"]

STAGES: dict[Stage, tuple[Callable[[Context, State], State], str]] = {
    "survey": (exploration.survey, "explore"),
    "adopt": (exploration.adopt, "fit"),
    "climb": (exploration.first_climbs, "explore"),
    "temper": (exploration.temper, "explore"),
    "scout": (mode_search.scout_round, "scout"),
    "pilot": (refinement.pilot, "fit"),
    "fit": (refinement.fit, "fit"),
    "train": (training.train, "fit"),
    "anneal": (refinement.anneal, "fit"),
    "audit": (measurement.audit, "judge"),
    "measure": (measurement.measure, "measure"),
    "done": (measurement.measure, "done"),
}


class ImportanceEngine:
    def __init__(
        self, space: LatentSpace, tol: float, effort: Effort, start: Start | None = None
    ) -> None:
        self.space, self.tol, self.sizes, self.given = space, tol, SIZES[effort], start

    records = RECORDS

    def leads(self, state: State) -> Leads:
        return Leads(tuple(state.peaks.z[:, None]))

    def start(self, leads: Leads) -> State:
        return State.blank("survey" if self.given is None else "adopt", self.space.ndim)

    def step(self, state: State, target: Target, rng: np.random.Generator) -> State:
        run = Context(self.space, target, rng, self.tol, self.sizes, self.given)
        # Forbidden points are -inf throughout, and every step masks what follows from that.
        with np.errstate(all="ignore"):
            return STAGES[state.stage][0](run, state)

    def finished(self, state: State) -> bool:
        return state.stage == "done" and (state.gave_up or answer_of(state).error <= self.tol)

    def status(self, state: State) -> Status:
        answer, to_go = answer_of(state), None
        if state.sampler is not None and state.stage in ("measure", "done"):
            to_go = max(0, state.planned - state.measure.n) * state.sampler.cost
        return Status(STAGES[state.stage][1], answer.log_z, answer.error, to_go)

    def conclude(self, state: State) -> Estimate:
        answer = answer_of(state)
        posterior = with_survey(self.space, state, answer.posterior)
        doubts = [*state.caveats, *answer.doubts]
        if self.given is not None and len(posterior):
            with np.errstate(all="ignore"):
                if not audit.resembles(exploration.given_cloud(self.given), posterior):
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
