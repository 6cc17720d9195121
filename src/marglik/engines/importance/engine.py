"""The whole course of a run with a fixed set of parameters, and the reason for each turn.

    survey -> climb -> [temper] -> search -> fit <-> pilot -> [anneal] -> audit -> measure -> done
                                              ^                            |         |
                                              +------- missed ground ------+---------+

Leads, if there are any, come first: `adopt` takes draws, and `guess` climbs from guesses. A quick
run goes from `climb` to `pilot` if its user's guess has led to a Gaussian peak.
Each function below runs one stage and picks the next. It gives None if the budget is too small.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from marglik.engines.contract import Effort, Estimate, Leads, Status, Target
from marglik.engines.importance.answer import answer_of, estimate_of, leads_of
from marglik.engines.importance.checks.check import Finding
from marglik.engines.importance.emulation.archive import ArchivingTarget
from marglik.engines.importance.modes.angles import TurnedTarget
from marglik.engines.importance.records import RECORDS
from marglik.engines.importance.settings import MOST_KEPT_PEAKS, MOST_RETRIES, SIZES
from marglik.engines.importance.stages import (
    emulation,
    exploration,
    first_climbs,
    measurement,
    mode_search,
    refinement,
    targeted_search,
)
from marglik.engines.importance.state import Context, Stage, State
from marglik.priors.spaces.space import LatentSpace


def adopt(run: Context, state: State) -> State:
    # Given draws take the place of tempering. They show only the modes that their sampler met.
    return _after_leads(exploration.adopt(run, state), "guess")


def guess(run: Context, state: State) -> State:
    return _after_leads(exploration.follow_guesses(run, state), None)


def _after_leads(state: State, then: Stage | None) -> State:
    if then and state.search.leads.guesses:
        return state.then(then)
    return state.then("fit" if state.search.leads.searched else "survey")


def survey(run: Context, state: State) -> State:
    state, enough = exploration.survey(run, state)
    if not enough:
        return state
    return state.then("search" if len(state.fit.pool) else "climb")


def climb(run: Context, state: State) -> State | None:
    if first_climbs.may_go_straight(run, state):
        guided, is_plain = first_climbs.judged(run, state)
        if is_plain:
            return _begin_fitting(run, guided)
    state, is_plain = first_climbs.judged(run, first_climbs.climbed(run, state))
    # Tempering would teach nothing about a few Gaussian peaks.
    return state.then("search" if is_plain else "temper")


def temper(run: Context, state: State) -> State | None:
    if not exploration.can_temper(run, state):
        return _begin_fitting(run, exploration.last_climbs(run, state))
    before = state.search
    state, arrived = exploration.temper(run, state)
    if state.search.improves_on(before):
        state = targeted_search.repeat_all_but(None, state)
    return state.then("search" if arrived else "temper")


def search(run: Context, state: State) -> State | None:
    """Targeted searches come first: they find cheaply what multistart needs luck for."""
    before = state.search
    if len(state.search.peaks) and not state.search.tasks:
        return targeted_search.plan(run, state)
    task = state.search.agenda[0] if state.search.agenda else None
    state = (targeted_search.next_task if task else mode_search.search_round)(run, state)
    if state.search.improves_on(before):
        state = targeted_search.repeat_all_but(task, state).with_search(settled=False)
    if state.search.agenda:
        return state
    if not len(state.fit.pool) and not first_climbs.is_still_plain(run, state):
        return state.then("temper")
    return _begin_fitting(run, state) if state.search.settled else state


def _begin_fitting(run: Context, state: State) -> State | None:
    state = exploration.with_angles_turned(run, exploration.without_false_modes(run, state))
    if len(state.fit.pool):
        return state.then("fit")
    if not len(state.search.peaks):
        return None
    # With no sample to fit, the peaks are tried as they are.
    return exploration.with_laplace_proposal(run, state).then("pilot")


def fit(run: Context, state: State) -> State:
    return refinement.fit(run, state).then("pilot")


def pilot(run: Context, state: State) -> State | None:
    if (tried := refinement.pilot(run, state)) is None:
        return None
    state, found = tried
    if found.is_good:
        return state.then("audit")
    if not found.has_stalled:
        return state.then("fit")
    # No proposal fits, so either the draws are annealed or their number makes up for it.
    return state.then("anneal" if found.is_heavy_tailed else "audit")


def anneal(run: Context, state: State) -> State:
    state, is_done = refinement.anneal(run, state)
    return state.then("audit" if is_done else "anneal")


def audit(run: Context, state: State) -> State | None:
    if not state.fit.pilot.n_allowed:
        return None
    caveats = []
    for finding in measurement.check(run, state):
        if finding.missed is not None and _may_retry(run, state):
            return measurement.learn_from(run, state, finding).then("fit")
        caveats += [finding.caveat] if finding.caveat else []
    if (audited := measurement.audit(run, state)) is None:
        return None
    state, finding = audited
    if finding.missed is not None and _may_retry(run, state):
        return measurement.learn_from(run, state, finding).then("fit")
    return state.with_measurement(caveats=tuple(caveats)).then("measure")


def measure(run: Context, state: State) -> State | None:
    if state.stage == "done" and state.search.cut_short:
        return None  # More draws cannot make up for the search.
    if (measured := measurement.measure(run, state)) is None:
        return None
    state = measured
    if state.measurement.draws.n < state.measurement.planned:
        return state
    found, is_doubted = measurement.review(run, state), bool(answer_of(state).doubts)
    if not found.is_done and found.needs_refit and _may_retry(run, state):
        state = state.with_fit(pilot=state.measurement.draws)
        return measurement.learn_from(run, state, Finding(found.heaviest)).then("fit")
    if found.is_done or ((found.is_hopeless or is_doubted) and not found.is_unlucky):
        # A run that is untrusted whatever its error gains nothing from more draws.
        gave_up = (found.is_hopeless or is_doubted) and not state.search.cut_short
        return state.with_measurement(gave_up=gave_up).then("done")
    return state.with_measurement(planned=found.draws_wanted).then("measure")


def _may_retry(run: Context, state: State) -> bool:
    """A refit throws the measurement away, so there must be calls left for both."""
    cost = min(state.measurement.planned * state.sampler.cost, run.target.n_calls)
    return state.measurement.retries < MOST_RETRIES and run.target.calls_left > 2 * cost


def _archive_floor(state: State) -> float:
    return state.typical_floor - emulation.ARCHIVE_DEPTH


# Each stage, with the phase that users see. A finished run measures on if tol is made smaller.
STAGES: dict[Stage, tuple[Callable[[Context, State], State | None], str]] = {
    "adopt": (adopt, "fit"),
    "guess": (guess, "fit"),
    "survey": (survey, "explore"),
    "climb": (climb, "explore"),
    "temper": (temper, "explore"),
    "search": (search, "search"),
    "fit": (fit, "fit"),
    "pilot": (pilot, "fit"),
    "anneal": (anneal, "fit"),
    "audit": (audit, "check"),
    "measure": (measure, "measure"),
    "done": (measure, "done"),
}


class ImportanceEngine:
    records = RECORDS

    def __init__(self, space: LatentSpace, tol: float, effort: Effort) -> None:
        self.space, self.tol, self.sizes = space, tol, SIZES[effort]

    def start(self, leads: Leads) -> State:
        state = State.blank("adopt", self.space.ndim, leads)
        if emulation.is_emulable(self.space):
            state = replace(state, archive=state.fit.pool)
        return state if leads.draws is not None else _after_leads(state, "guess")

    def step(self, state: State, target: Target, rng: np.random.Generator) -> State | None:
        search = state.search
        if search.cut_short and target.calls_left > max(search.budget, target.n_calls):
            # The budget has been raised, so the search is made again, with its peaks as guesses.
            return self.start(Leads(leads_of(state).guesses[:MOST_KEPT_PEAKS]))
        archiving = None
        if state.archive is not None:
            target = archiving = ArchivingTarget(target, state.archive, _archive_floor(state))
        run = Context(self.space, TurnedTarget(target, state.turn), rng, self.tol, self.sizes)
        # Forbidden points are -inf throughout, and every step masks what follows from that.
        with np.errstate(all="ignore"):
            stepped = STAGES[state.stage][0](run, state)
        if stepped and archiving:
            stepped = replace(stepped, archive=archiving.archive(_archive_floor(stepped)))
        if stepped and stepped.search.cut_short and not search.cut_short:
            return stepped.with_search(budget=target.n_calls + target.calls_left)
        return stepped

    def finished(self, state: State) -> bool:
        gave_up = state.measurement.gave_up
        return state.stage == "done" and (gave_up or answer_of(state).error <= self.tol)

    def status(self, state: State) -> Status:
        answer, to_go = answer_of(state), None
        if state.stage in ("measure", "done"):
            due = state.measurement.planned - state.measurement.draws.n
            to_go = max(0, due) * state.sampler.cost
        return Status(STAGES[state.stage][1], answer.log_z, answer.error, to_go)

    def leads(self, state: State) -> Leads:
        return leads_of(state)

    def conclude(self, state: State) -> Estimate:
        return estimate_of(self.space, state)
