"""The course of a run with atoms. `AnnealingEngine.step` alone chooses the next stage."""

from dataclasses import replace

import numpy as np

from marglik.arrays import Ints
from marglik.engines.atoms import settings
from marglik.engines.atoms.caveats import SEARCH_CUT_SHORT
from marglik.engines.atoms.estimate import estimate_from_pilot, estimate_from_runs
from marglik.engines.atoms.moves.sweep import Mover
from marglik.engines.atoms.pooling import Figure, mean_of_runs, pool_runs
from marglik.engines.atoms.records import RECORDS
from marglik.engines.atoms.run_sums import RunSums
from marglik.engines.atoms.stages import batch as batches
from marglik.engines.atoms.stages import pilot as pilots
from marglik.engines.atoms.stages.batch import Batch
from marglik.engines.atoms.stages.cooling import advance_cooling, begin_cooling, unreached_modes
from marglik.engines.atoms.stages.pilot import Pilot
from marglik.engines.atoms.stages.plan import Plan, make_plan
from marglik.engines.atoms.stages.search import Search, advance_search, begin_search, holding
from marglik.engines.atoms.state import Findings, State
from marglik.engines.contract import Effort, Estimate, Leads, Status, Target
from marglik.priors.atoms.space import AtomSpace


class AnnealingEngine:
    """Each step is one sweep. `anchored` lists the ordinary coordinates that set a noise level."""

    records = RECORDS

    def __init__(
        self,
        space: AtomSpace,
        mover: Mover,
        tol: float,
        effort: Effort,
        anchored: Ints | None = None,
    ) -> None:
        self.space, self.mover, self.tol, self.effort = space, mover, tol, effort
        self.anchored = np.zeros(0, dtype=int) if anchored is None else anchored

    def start(self, leads: Leads) -> State:
        guesses = leads.guesses
        if leads.draws is not None and len(leads.draws):
            rows = np.linspace(0, len(leads.draws) - 1, settings.PARTICLES).astype(int)
            guesses = (*guesses, leads.draws[np.unique(rows)])
        return State(guesses=tuple(self.space.widened(rows, 1) for rows in guesses if len(rows)))

    def leads(self, state: State) -> Leads:
        guesses = state.guesses
        if search := state.search:
            guesses = (*search.guesses, search.held.best(self.space)[0], *search.hints[:, None])
        if state.plan:
            return Leads(guesses, draws=state.plan.posterior.ensemble)
        return Leads((*guesses, state.pilot.points) if state.pilot else guesses)

    def step(self, state: State, target: Target, rng: np.random.Generator) -> State:
        space, mover, pilot, plan = self.space, self.mover, state.pilot, state.plan
        search, births = state.search, state.births
        patience = settings.PATIENCE[self.effort] * settings.SLOWING**state.attempt
        if pilot is None:
            anchor = state.earlier.plan.ladder.anchor if state.earlier and state.attempt else None
            pilot = pilots.begin_pilot(space, mover, anchor, births, target, rng, first=not search)
            return replace(state, pilot=pilot)
        if len(self.anchored) and pilot.ladder.anchor is None:
            # A free noise level sets off an avalanche, so a rough pilot first finds where it ends.
            if len(pilot.snapshots) < settings.FEWEST_RECORDED:
                pilot = pilots.advance_pilot(space, mover, pilot, pilots.ROUGH, target, rng)
            else:
                anchor = pilots.anchor_at(space, pilot, self.anchored)
                pilot = pilots.begin_pilot(space, mover, anchor, births, target, rng)
            return replace(state, pilot=pilot)
        if search is None and len(pilot.snapshots) >= settings.SWEEPS_BEFORE_SEARCH:
            # Annealing finds only atoms with a slope toward them, so its word is never taken.
            held, reserve = pilot.posterior(space), settings.RESERVE * target.n_calls
            search = begin_search(space, mover, held, state.guesses, patience, reserve, rng)
            return replace(state, search=search, guesses=())
        if search and not search.finished and (state.findings or not search.paused):
            return self._after_searching(state, pilot, search, target, rng)
        if plan is None and not (search and pilots.has_enough_snapshots(space, pilot, patience)):
            pace = pilots.pace_for(mover, pilot, patience)
            pilot = pilots.advance_pilot(space, mover, pilot, pace, target, rng)
            return replace(state, pilot=pilot)
        assert search
        if plan is None and (sample := pilot.posterior(space)).level(space) > search.ceiling(space):
            # The pilot has passed the state that was scanned, and other atoms may show beside it.
            return replace(state, search=holding(space, mover, search, sample, rng))
        if plan is None:
            # Everything adaptive is frozen here, so that the runs are independent and unbiased.
            plan = make_plan(space, pilot, target, rng)
            modes = unreached_modes(space, plan, pilot, search.modes)
            return replace(state, plan=plan, cooling=begin_cooling(pilot, rng), modes=modes)
        if state.cooling:
            # Annealing walks past a narrow mode inside a broad one; the reference must hold it.
            plan, cooling = advance_cooling(space, mover, plan, state.cooling, target, rng)
            return replace(state, plan=plan, cooling=cooling)
        if state.modes:
            # Nor does it reach a mode that only several atoms together, or a guess, lead to.
            return replace(state, cooling=state.modes[0], modes=state.modes[1:])
        if state.batch:
            return self._after_sweep(state, plan, state.batch, target, rng)
        if state.heating:
            return self._after_heating(state, plan, state.heating, target, rng)
        if state.findings and state.findings.answer.flaws:
            # Most failed checks mean that the chains were too short.
            return state.restarted(state.attempt + 1, state.findings)
        # There are no runs yet, or their error is above tol.
        done = (state.findings.sums, state.findings.answer) if state.findings else None
        schedule = batches.schedule_runs(space, mover, plan, patience, done, self.tol)
        return replace(state, batch=batches.begin_batch(space, plan, schedule, target, rng))

    def _after_searching(
        self, state: State, pilot: Pilot, search: Search, target: Target, rng: np.random.Generator
    ) -> State:
        if not state.findings and search.outgrows(target.calls_left):
            # Measure first, so that there is an answer, and then search on with what is left.
            search = replace(search, paused=True)
        else:
            search = advance_search(self.space, self.mover, search, target, rng)
            if not search.finished:
                return replace(state, search=search)
        births, improved = search.births(self.space), search.improved
        state = replace(state, search=replace(search, improved=False), births=births)
        if not (births or improved or search.modes):
            return state
        # Any runs so far lacked what the search has found.
        findings = state.findings and state.findings.with_flaw(SEARCH_CUT_SHORT)
        state = state.restarted(state.attempt, findings or state.earlier)
        # A ladder and a tuning that never met the best state do not suit it.
        return state if improved else replace(state, pilot=pilot.proposing(births))

    def _after_sweep(
        self, state: State, plan: Plan, batch: Batch, target: Target, rng: np.random.Generator
    ) -> State:
        calls = target.n_calls
        batch = batches.advance_batch(self.space, self.mover, plan, batch, target, rng)
        per_row = (target.n_calls - calls) / len(batch.points)
        if batch.sums is None or batch.sweeps_left(plan):
            return replace(state, batch=batch, calls_per_row=per_row)
        findings = self._with_runs(state, plan, batch.sums)
        state = replace(state, batch=None, findings=findings)
        if findings.answer.bridged or findings.answer.flaws or state.reverse:
            return state
        # With no bridge to check it, annealing is checked in reverse (Grosse et al. 2015).
        level = np.zeros_like(batch.log_weights)
        return replace(state, heating=Batch(batch.schedule, batch.points, batch.log_l, level))

    def _after_heating(
        self, state: State, plan: Plan, heating: Batch, target: Target, rng: np.random.Generator
    ) -> State:
        heating = batches.anneal(self.mover, plan, heating, target, rng, reverse=True)
        if heating.sweeps_done < heating.climb_sweeps(plan):
            return replace(state, heating=heating)
        assert state.findings
        inverse, sums = mean_of_runs(heating.log_z), state.findings.sums
        reverse = Figure(float(plan.ladder.log_z[0]) - inverse.log_z, inverse.error)
        state = replace(state, heating=None, reverse=reverse, findings=None)
        return replace(state, findings=self._with_runs(state, plan, sums))

    def _with_runs(self, state: State, plan: Plan, sums: RunSums) -> Findings:
        if state.findings:
            sums = state.findings.sums.merged(self.space, sums)
        earlier = state.earlier.answer if state.earlier else None
        pilot_log_z, reverse = plan.ladder.log_z[-1], state.reverse
        answer = pool_runs(sums, plan.log_pivot, pilot_log_z, reverse, earlier, plan.has_added_mode)
        return Findings(plan, sums, answer)

    def finished(self, state: State) -> bool:
        if state.findings is None or state.heating or not state.searched:
            return False
        if state.findings.answer.flaws:
            return state.attempt + 1 >= settings.ATTEMPTS
        return state.findings.answer.shortfall(self.tol) <= 1

    def status(self, state: State) -> Status:
        stage = "cooling" if state.cooling else "annealing" if state.plan else "pilot"
        if state.search and not (state.search.finished or state.search.paused):
            stage = "searching"
        to_go = None
        if state.plan and (batch := state.batch):
            stage = "sampling" if batch.sums else stage
            to_go = int(batch.sweeps_left(state.plan) * len(batch.points) * state.calls_per_row)
        if findings := state.findings or state.earlier:
            return Status(stage, findings.answer.best.log_z, findings.answer.best.error, to_go)
        return Status(stage, calls_to_go=to_go)

    def conclude(self, state: State) -> Estimate:
        findings, sums = state.findings, state.batch.sums if state.batch else None
        if state.plan and sums and sums.sweeps[0] >= settings.FEWEST_RECORDED:
            findings = self._with_runs(state, state.plan, sums)
        if findings:
            checked = findings.answer.bridged is not None or state.reverse is not None
        else:
            findings, checked = state.earlier, True
        if findings is None:
            return estimate_from_pilot(self.space, state.pilot)
        if not (state.searched or SEARCH_CUT_SHORT in findings.answer.flaws):
            findings = findings.with_flaw(SEARCH_CUT_SHORT)
        coverage = state.search.diagnostics if state.search else {}
        return estimate_from_runs(self.space, findings, checked, coverage)
