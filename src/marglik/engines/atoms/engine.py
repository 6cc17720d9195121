"""The engine for atoms: a pilot, then batches of independent runs until `tol` is met."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Ints
from marglik.engines.atoms.estimate import estimate_from_pilot, estimate_from_runs
from marglik.engines.atoms.finished_runs import Tally
from marglik.engines.atoms.moves.sweep import Mover
from marglik.engines.atoms.pooling import Answer, Figure, judge, mean_of_runs
from marglik.engines.atoms.records import RECORDS
from marglik.engines.atoms.stages import batch as batches
from marglik.engines.atoms.stages import pilot as pilots
from marglik.engines.atoms.stages.batch import Batch, Schedule
from marglik.engines.atoms.stages.cooling import Scout, advance_scout, begin_scout
from marglik.engines.atoms.stages.pilot import SAMPLE_SIZE_KEPT, Pace, Pilot, Plan
from marglik.engines.contract import Effort, Estimate, Leads, Status, Target
from marglik.priors.atoms.space import AtomSpace

PATIENCE = {"quick": 0.5, "normal": 1.0, "thorough": 3.0}
# After a failed check everything starts again, this many times slower.
SLOWING = 3
ATTEMPTS = 3
# Sweeps at each rung; bridged runs take one or two, for about CLIMB_SWEEPS in all.
UNBRIDGED_SWEEPS, CLIMB_SWEEPS = 3, 100
RUNS = 32
# The pilot's population is that of this many runs.
PILOT_RUNS = 16
# Past this many atoms a particle, the work goes into longer runs and not more of them.
MANY_ATOMS, FEWEST_RUNS, FEWEST_PARTICLES = 12, 16, 6
MOST_RUNS_AT_ONCE = 128
FEWEST_RECORDED = 16
# The probability of each count is measured to this share of `tol`.
COUNT_TOLERANCE = 1 / 3
# An error from 32 runs is itself uncertain, so plan for more work than it asks for.
MARGIN = 1.4


@dataclass(frozen=True)
class Findings:
    """The finished runs of one attempt."""

    plan: Plan
    tally: Tally
    answer: Answer


@dataclass(frozen=True)
class State:
    """`earlier` is the last failed attempt; `heating` is a batch on its way back to the prior."""

    attempt: int = 0
    pilot: Pilot | None = None
    plan: Plan | None = None
    scout: Scout | None = None
    batch: Batch | None = None
    heating: Batch | None = None
    reverse: Figure | None = None
    findings: Findings | None = None
    earlier: Findings | None = None
    calls_per_row: float = 0.0


class AnnealingEngine:
    """Each step is one sweep. `anchored` lists the ordinary coordinates that set a noise level."""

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

    @property
    def records(self) -> Mapping[str, type]:
        return RECORDS | {"atoms.state": State, "atoms.findings": Findings}

    def start(self, leads: Leads) -> State:
        return State()

    def leads(self, state: State) -> Leads:
        if state.plan:
            return Leads(draws=state.plan.posterior.ensemble)
        return Leads((state.pilot.points,) if state.pilot else ())

    def step(self, state: State, target: Target, rng: np.random.Generator) -> State:
        if state.plan is None:
            return self._pilot_step(state, target, rng)
        if state.scout:
            plan, scout = advance_scout(
                self.space, self.mover, state.plan, state.scout, target, rng
            )
            return replace(state, plan=plan, scout=scout)
        if state.heating:
            return self._heating_step(state, state.plan, state.heating, target, rng)
        if state.batch:
            return self._batch_step(state, state.plan, state.batch, target, rng)
        if state.findings and state.findings.answer.flaws:
            return State(state.attempt + 1, earlier=state.findings)
        schedule = self._schedule(state, state.plan)
        return replace(
            state, batch=batches.begin_batch(self.space, state.plan, schedule, target, rng)
        )

    def finished(self, state: State) -> bool:
        if state.findings is None or state.heating:
            return False
        answer = state.findings.answer
        if answer.flaws:
            return state.attempt + 1 >= ATTEMPTS
        return self._shortfall(answer) <= 1

    def status(self, state: State) -> Status:
        stage = "scouting" if state.scout else "annealing" if state.plan else "pilot"
        to_go = None
        if state.plan and (batch := state.batch):
            stage = "sampling" if batch.tally else stage
            to_go = int(batch.sweeps_left(state.plan) * len(batch.points) * state.calls_per_row)
        if findings := state.findings or state.earlier:
            return Status(stage, findings.answer.best.log_z, findings.answer.best.error, to_go)
        return Status(stage, calls_to_go=to_go)

    def conclude(self, state: State) -> Estimate:
        findings, batch = state.findings, state.batch
        if state.plan and batch and batch.tally and batch.tally.sweeps[0] >= FEWEST_RECORDED:
            findings = self._with_runs(state, state.plan, batch.tally)
        if findings:
            checked = findings.answer.bridged is not None or state.reverse is not None
        else:
            findings, checked = state.earlier, True
        if findings is None:
            return estimate_from_pilot(self.space, state.pilot)
        return estimate_from_runs(
            self.space, findings.plan.ladder, findings.tally, findings.answer, checked
        )

    def _patience(self, state: State) -> float:
        return PATIENCE[self.effort] * SLOWING**state.attempt

    def _shortfall(self, answer: Answer) -> float:
        """How many times more work the errors ask for."""
        return (max(answer.best.error, answer.count_error / COUNT_TOLERANCE) / self.tol) ** 2

    def _pilot_step(self, state: State, target: Target, rng: np.random.Generator) -> State:
        space, pilot, patience = self.space, state.pilot, self._patience(state)
        if pilot is None:
            anchor = state.earlier.plan.ladder.anchor if state.earlier else None
            pilot = pilots.begin_pilot(
                space, self.mover, anchor, target, rng, first=not state.attempt
            )
            return replace(state, pilot=pilot)
        rough = len(self.anchored) > 0 and pilot.ladder.anchor is None
        if rough and len(pilot.snapshots) >= FEWEST_RECORDED:
            anchor = pilots.anchor_at(space, pilot, self.anchored)
            return replace(state, pilot=pilots.begin_pilot(space, self.mover, anchor, target, rng))
        if not rough and pilots.has_enough_snapshots(space, pilot, patience):
            plan = pilots.make_plan(space, pilot, target, rng)
            return replace(state, plan=plan, scout=begin_scout(pilot, rng))
        # A long ladder has fine rungs, which the particles can follow with fewer sweeps on each.
        sweeps = round(patience * (2 if len(pilot.ladder.betas) < CLIMB_SWEEPS / 2 else 1))
        pace = Pace(max(1, sweeps), SAMPLE_SIZE_KEPT, PILOT_RUNS * self.mover.particles_per_run)
        pace = pilots.ROUGH if rough else pace
        return replace(
            state, pilot=pilots.advance_pilot(space, self.mover, pilot, pace, target, rng)
        )

    def _schedule(self, state: State, plan: Plan) -> Schedule:
        """Runs are all alike up to beta = 1. How many and how long is fixed before they start."""
        rungs = len(plan.ladder.tunings)
        many = self.space.counts(plan.posterior.ensemble).sum(axis=1).mean() > MANY_ATOMS
        runs, particles = (
            (FEWEST_RUNS, FEWEST_PARTICLES) if many else (RUNS, self.mover.particles_per_run)
        )
        # With a bridge, annealing has only to find the posterior and check the answer roughly.
        sweeps = np.clip(CLIMB_SWEEPS / rungs, 1, 2) if plan.reference else UNBRIDGED_SWEEPS
        per_rung = max(1, round(self._patience(state) * sweeps))
        climb = per_rung * rungs
        recorded = max(2 * FEWEST_RECORDED, climb // 3)
        if state.findings:
            answer, tally = state.findings.answer, state.findings.tally
            more = max(MARGIN * self._shortfall(answer) - 1, 0.25)
            if answer.best == answer.annealed and answer.best.error > self.tol:
                runs = int(np.clip(more * len(tally.log_z), runs, MOST_RUNS_AT_ONCE))
            else:
                wanted = more * tally.sweeps.sum()
                runs = int(np.clip(wanted / (4 * climb), runs, 2 * runs))
                recorded = max(recorded, int(wanted / runs))
        return Schedule(
            runs, particles, per_rung, int(np.clip(recorded // 5, 8, max(8, climb))), recorded
        )

    def _batch_step(
        self, state: State, plan: Plan, batch: Batch, target: Target, rng: np.random.Generator
    ) -> State:
        calls = target.n_calls
        batch = batches.advance_batch(self.space, self.mover, plan, batch, target, rng)
        state = replace(
            state, batch=batch, calls_per_row=(target.n_calls - calls) / len(batch.points)
        )
        if batch.tally is None or batch.sweeps_left(plan):
            return state
        findings = self._with_runs(state, plan, batch.tally)
        heating = None
        if not (findings.answer.bridged or findings.answer.flaws or state.reverse):
            heating = Batch(
                batch.schedule, batch.points, batch.log_l, np.zeros_like(batch.log_weights)
            )
        return replace(state, batch=None, heating=heating, findings=findings)

    def _heating_step(
        self, state: State, plan: Plan, heating: Batch, target: Target, rng: np.random.Generator
    ) -> State:
        """With no bridge to check it, annealing is checked in reverse (Grosse et al. 2015)."""
        heating = batches.anneal(self.mover, plan, heating, target, rng, reverse=True)
        if heating.sweeps_done < heating.climb_sweeps(plan):
            return replace(state, heating=heating)
        assert state.findings
        inverse = mean_of_runs(heating.log_z)
        reverse = Figure(float(plan.ladder.log_z[0]) - inverse.log_z, inverse.error)
        tally, state = (
            state.findings.tally,
            replace(state, heating=None, reverse=reverse, findings=None),
        )
        return replace(state, findings=self._with_runs(state, plan, tally))

    def _with_runs(self, state: State, plan: Plan, tally: Tally) -> Findings:
        if state.findings:
            tally = state.findings.tally.merged(self.space, tally)
        earlier, pilot_log_z = (
            state.earlier.answer if state.earlier else None,
            plan.ladder.log_z[-1],
        )
        return Findings(
            plan, tally, judge(tally, plan.log_pivot, pilot_log_z, state.reverse, earlier)
        )
