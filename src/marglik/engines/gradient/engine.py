"""The whole course of a run with a gradient, and the reason for each turn.

                          +----- a stray -----+
                          v                   |
    scatter -> temper -> fit -> gather -> winnow -> tune -> audit -> measure -> done
                          ^                                             |
                          +--------------- missed ground ---------------+

Each function below runs one stage and picks the next. It gives None if the budget is too small.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from marglik.engines.contract import Effort, Estimate, Leads, Status, Target
from marglik.engines.gradient.answer import answer_of, estimate_of, leads_of
from marglik.engines.gradient.density import Density
from marglik.engines.gradient.records import RECORDS
from marglik.engines.gradient.settings import MOST_RETRIES, SIZES
from marglik.engines.gradient.stages import measurement, refinement, search
from marglik.engines.gradient.state import Context, Search, Stage, State
from marglik.engines.gradient.walkers import Walkers
from marglik.priors.spaces.space import LatentSpace


def scatter(run: Context, state: State) -> State:
    return search.scatter(run, state).then("temper")


def temper(run: Context, state: State) -> State:
    state, arrived = search.temper(run, state)
    return search.follow_a_stray(run, state).then("fit") if arrived else state


def fit(run: Context, state: State) -> State:
    assert state.fit is not None
    if not state.search.is_over and (known := search.known_mode(run, state)) is not None:
        return search.merged(state, known).then("gather")  # The stray was only slow.
    refined, is_done = refinement.refine(run, state.fit, state.floor)
    state = replace(state, fit=refined)
    if not is_done:
        return state
    state = search.with_new_mode(state)
    return state.then("tune" if state.search.is_over else "gather")


def gather(run: Context, state: State) -> State:
    state, is_done = search.gather(run, state)
    return state.then("winnow") if is_done else state


def winnow(run: Context, state: State) -> State:
    if not search.strays_may_be_left(state):
        state = search.winnow(run, state)
    if search.strays_may_be_left(state) or state.search.passes >= run.sizes.passes:
        return state.with_search(is_over=True, homing=None).then("tune")
    return search.follow_a_stray(run, state).then("fit")


def tune(run: Context, state: State) -> State:
    for index in state.weighty:
        mode = state.modes[index]
        if mode.measurement is None or not mode.measurement.is_tuned:
            return state.with_mode(index, measurement.pilot(run, mode))
    return state.then("audit")


def audit(run: Context, state: State) -> State:
    for index, trial in measurement.measurements(state).items():
        if trial.audit is None:
            return state.with_mode(index, measurement.audit(run, state.modes[index]))
    # A run that is untrusted whatever its error needs only a rough one.
    return measurement.plan(run, state, is_rough=search.is_unsettled(state)).then("measure")


def measure(run: Context, state: State) -> State | None:
    trials = measurement.measurements(state)
    if due := [index for index, trial in trials.items() if measurement.is_due(trial)]:
        # The modes advance together, in case the budget ends the run.
        behind = min(due, key=lambda index: trials[index].draws.n / trials[index].planned)
        return measurement.measure(run, state, behind)
    answer = answer_of(state)
    if answer.error <= run.tol and not answer.doubts:
        return state.then("done")
    reviews = {index: measurement.review(run, trial) for index, trial in trials.items()}
    for index, review in reviews.items():
        if review.needs_refit and _may_retry(run, state, index):
            return measurement.reopened(state, index).then("fit")
    if answer.doubts or any(review.is_hopeless for review in reviews.values()):
        return replace(state, gave_up=True).then("done")
    return measurement.extended(run, state, answer.error).then("measure")


def _may_retry(run: Context, state: State, index: int) -> bool:
    """A refit throws the measurement away, and the next one is longer."""
    has_calls = run.calls_left > 2 * run.density.target.n_calls
    return (
        has_calls
        and state.modes[index].fit.retries < MOST_RETRIES
        and not search.is_unsettled(state)
    )


# Each stage, with the phase that users see. A finished run measures on if tol is made smaller.
STAGES: dict[Stage, tuple[Callable[[Context, State], State | None], str]] = {
    "scatter": (scatter, "explore"),
    "temper": (temper, "explore"),
    "fit": (fit, "fit"),
    "gather": (gather, "search"),
    "winnow": (winnow, "search"),
    "tune": (tune, "fit"),
    "audit": (audit, "check"),
    "measure": (measure, "measure"),
    "done": (measure, "done"),
}


class GradientEngine:
    records = RECORDS

    def __init__(self, space: LatentSpace, tol: float, effort: Effort) -> None:
        self.space, self.tol, self.sizes = space, tol, SIZES[effort]

    def start(self, leads: Leads) -> State:
        return State("scatter", Search(leads, Walkers.none(self.space.ndim)))

    def step(self, state: State, target: Target, rng: np.random.Generator) -> State | None:
        run = Context(Density(self.space, target), rng, self.tol, self.sizes)
        # A trajectory that diverges fills its own row with NaN, and is then rejected.
        with np.errstate(all="ignore"):
            return STAGES[state.stage][0](run, state)

    def finished(self, state: State) -> bool:
        return state.stage == "done" and (state.gave_up or answer_of(state).error <= self.tol)

    def status(self, state: State) -> Status:
        answer, to_go = answer_of(state), None
        if state.stage in ("measure", "done"):
            trials = measurement.measurements(state).values()
            to_go = sum(max(0, t.planned - t.draws.n) * t.annealer.cost for t in trials)
        return Status(STAGES[state.stage][1], answer.log_z, answer.error, to_go)

    def leads(self, state: State) -> Leads:
        return leads_of(self.space, state)

    def conclude(self, state: State) -> Estimate:
        return estimate_of(self.space, state)
