"""Step an engine to its end: check the model, keep the checkpoint, report progress."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from marglik.arrays import Floats
from marglik.engines.contract import BudgetSpent, Effort, Engine, Estimate, Status
from marglik.errors import CheckpointError
from marglik.numerics.weights import resample
from marglik.preflight import check_model
from marglik.runtime.budget import Budget
from marglik.runtime.checkpoints import fingerprint
from marglik.runtime.checkpoints.checkpoint import Checkpoint, Outcome, Position, Record
from marglik.runtime.options import DEFAULT_MAX_CALLS, Options, generator
from marglik.runtime.parallel.workers import Pool
from marglik.runtime.progress import Progress, Show, display, logger
from marglik.runtime.signals import interruptible
from marglik.runtime.target import Journal, ModelTarget
from marglik.verdict import Caveat

if TYPE_CHECKING:
    from marglik.model import Model

EngineFactory = Callable[["Model", float, Effort], Engine[Any]]

# Keys of a run's random streams.
STAGES, OPENING_CHECK, CLOSING_CHECK, PRIOR_MASS = range(4)

CHECK_POINTS = 5
MOST_CALLS_IN_A_CHECK = 30
# A sample whose size was fixed in advance may end a little above tol.
SLACK_IN_TOL = 1.5
SECONDS_OF_GRACE = 1.0
SECONDS_BETWEEN_SAVES_IN_A_STAGE = 5.0
SECONDS_BETWEEN_SHOWS = 0.1
# Once glibc has freed a block of this size it keeps smaller ones for reuse (mallopt(3), on the
# dynamic mmap threshold). Otherwise up to a tenth of a run goes on faulting in fresh pages.
LARGEST_REUSED_BYTES = 30_000_000


def drive(
    pool: Pool,
    engine: Engine[Any],
    options: Options,
    record: Record,
    checkpoint: Checkpoint | None,
    started: float,
) -> Outcome:
    """Run the pool's model from `record`, which is new or was loaded from `checkpoint`."""
    np.empty(LARGEST_REUSED_BYTES, np.uint8)
    budget = Budget(max_calls_for(pool.payload, options), options.max_time, started)
    # A run that can be resumed must not skimp on its search to meet this sitting's deadline.
    budget.plans_by_the_clock = checkpoint is None
    with (
        interruptible(sigterm=checkpoint is not None or options.workers is not None) as signals,
        display(options.progress) as show,
    ):
        target = ModelTarget(pool, budget, options.batch_size, signals)
        run = _Run(engine, options, record, checkpoint, pool, target, show)
        try:
            outcome = run.complete()
            signals.check()
            return outcome
        except BaseException as error:
            run.save_on_the_way_out(error)
            if isinstance(error, Exception):
                signals.check()  # The failure may be only the echo of a signal.
            raise


def max_calls_for(model: "Model", options: Options) -> int:
    """A model whose calls are steps of a compiled kernel may set a default of its own."""
    return options.max_calls or getattr(model, "default_max_calls", DEFAULT_MAX_CALLS)


class _Run:
    def __init__(
        self,
        engine: Engine[Any],
        options: Options,
        record: Record,
        checkpoint: Checkpoint | None,
        pool: Pool,
        target: ModelTarget,
        show: Show,
    ) -> None:
        self.engine, self.options, self.record = engine, options, record
        self.pool, self.target, self.budget, self.show = pool, target, target.budget, show
        self.model: Model = pool.payload
        self.checkpoint = checkpoint
        self.may_save = False  # Not until the file is known to belong to this model.
        self.status, self.status_calls, self.shown_at = Status("checking the model"), 0, 0.0
        self.first_probes: list[fingerprint.Probe] = []

    def complete(self) -> Outcome:
        record = self.record
        self.show(self._progress())
        if record.description:
            self._confirm_same_run()
            if record.outcome is not None and self.options.tol >= record.tol:
                return record.outcome
        position = self._resume(record.position) if record.position else self._begin()
        self.budget.n_calls = position.n_calls
        self.budget.start_pace()
        self.budget.reserved = MOST_CALLS_IN_A_CHECK
        record.position, record.outcome, record.tol = position, None, self.options.tol
        self.may_save, self.target.on_tick = True, self._tick
        self._save(must=True)
        position, stop_reason = self._advance(position)
        self.budget.reserved, self.target.journal = 0, None
        estimate = self.engine.conclude(position.state)
        self._set_status(Status("checking the result", estimate.log_z, estimate.log_z_error))
        caveats = _by_code(*record.caveats, *self._closing_check(estimate))
        outcome = Outcome(estimate, self.budget.n_calls, stop_reason, caveats)
        if self.engine.finished(position.state):
            record.outcome, record.position = outcome, replace(position, n_calls=outcome.n_calls)
        self._save()
        return outcome

    def _advance(self, position: Position) -> tuple[Position, str]:
        self._set_status(self.engine.status(position.state))
        while not self.engine.finished(position.state):
            if self.checkpoint is not None:
                self.target.journal = Journal(self.record.journal)
            try:
                self.budget.require(0)
                rng = generator(self.record.entropy, STAGES, position.stage)
                state = self.engine.step(position.state, self.target, rng)
            except BudgetSpent as spent:
                return position, str(spent) or self.budget.tighter_limit
            if state is None:
                return position, self.budget.tighter_limit
            position = Position(state, position.stage + 1, self.budget.n_calls)
            self.record.position, self.record.journal = position, {}
            self._set_status(self.engine.status(state))
            if self.checkpoint is not None and self.checkpoint.is_due():
                self._save()
            callback = self.options.callback
            if callback and callback(self._progress()) and not self.engine.finished(state):
                return position, "callback"
        reached = self.status.log_z_error <= SLACK_IN_TOL * self.options.tol
        return position, "tol" if reached else "stalled"

    def _begin(self) -> Position:
        rng = generator(self.record.entropy, OPENING_CHECK)
        points = self.model.space.sample(CHECK_POINTS, rng)
        self.record.caveats = self._check(points, at_posterior=False)
        if self.checkpoint is not None:
            self.record.description = fingerprint.describe(self.model)
        self.first_probes = list(self.target.recent)
        return Position(self.engine.start(self.record.leads), 0, self.budget.n_calls)

    def _resume(self, saved: Position) -> Position:
        assert self.checkpoint is not None
        rebuilt = self.checkpoint.rebuild(self.engine.records)
        state, self.record.journal = rebuilt or (self.engine.start(self.record.leads), {})
        return replace(saved, state=state)

    def _closing_check(self, estimate: Estimate) -> tuple[Caveat, ...]:
        """Noise and rounding matter where the posterior is, and the first points may miss it."""
        seconds = MOST_CALLS_IN_A_CHECK * (self.budget.seconds_per_call or 0)
        if not np.isfinite(estimate.log_weights).any():
            return ()
        if seconds > self.budget.seconds_left + SECONDS_OF_GRACE:
            return ()
        self.budget.max_time = float("inf")
        rng = generator(self.record.entropy, CLOSING_CHECK)
        rows = resample(estimate.log_weights, CHECK_POINTS, rng)
        return self._check(estimate.points[rows], at_posterior=True)

    def _check(self, points: Floats, *, at_posterior: bool) -> tuple[Caveat, ...]:
        if self.budget.calls_allowed < MOST_CALLS_IN_A_CHECK:
            return ()
        # Where the check needs no batch, each point can go to another worker.
        whole = self.model.vectorized or self.model.constraint is not None
        settings = self.options.tol, self.options.batch_size, at_posterior
        tasks = [(part, *settings) for part in np.split(points, 1 if whole else len(points))]
        found = []
        with suppress(BudgetSpent):
            found = self.target.map(_check_task, tasks)
            self.target(points)  # Gives a checkpoint points to know the model by.
        return tuple(caveat for caveats in found for caveat in caveats)

    def _confirm_same_run(self) -> None:
        assert self.checkpoint is not None
        record = self.record
        change = fingerprint.change(
            record.description, record.probes, self.pool, self.options.batch_size
        )
        if change:
            raise self.checkpoint.refusal(f"it belongs to another model: {change}")
        if record.effort != self.options.effort:
            raise self.checkpoint.refusal(f"that run was made with effort={record.effort!r}")
        self.first_probes = record.probes[:2]
        self.target.recent.extend(record.probes[2:])

    def _save(self, must: bool = False) -> bool:
        """Once a run is under way, a full disk must not cost the work done."""
        if self.checkpoint is None or not self.may_save:
            return False
        self.record.probes = [*self.first_probes, *self.target.recent]
        assert self.record.position is not None
        self.record.leads = self.engine.leads(self.record.position.state)
        try:
            self.checkpoint.save(self.record, self.engine.records)
        except CheckpointError as error:
            if must:
                self.may_save = False
                raise
            logger.warning("%s The run goes on, and any earlier checkpoint is intact.", error)
            return False
        return True

    def save_on_the_way_out(self, error: BaseException) -> None:
        if self.checkpoint is not None and self._save():
            error.add_note(f"Progress is saved in {self.checkpoint.path}: run again to resume.")

    def _tick(self) -> None:
        if self.checkpoint is not None and self.checkpoint.is_due(SECONDS_BETWEEN_SAVES_IN_A_STAGE):
            self._save()
        if time.monotonic() > self.shown_at + SECONDS_BETWEEN_SHOWS:
            self.shown_at = time.monotonic()
            self.show(self._progress())

    def _set_status(self, status: Status) -> None:
        self.status, self.status_calls = status, self.budget.n_calls
        self.show(self._progress())

    def _progress(self) -> Progress:
        status, budget, time_left = self.status, self.budget, None
        if status.calls_to_go is not None and (pace := budget.seconds_per_call) is not None:
            to_go = max(0, status.calls_to_go - (budget.n_calls - self.status_calls))
            time_left = min(min(to_go, budget.calls_allowed) * pace, budget.seconds_left)
        return Progress(
            self.model.name or "model",
            status.stage,
            budget.n_calls,
            float(status.log_z),
            float(status.log_z_error),
            budget.elapsed,
            time_left,
        )


def _check_task(model: "Model", task: tuple[Floats, float, int | None, bool]) -> tuple[Any, int]:
    points, tol, batch_size, at_posterior = task
    return check_model(model, points, tol=tol, batch_size=batch_size, at_posterior=at_posterior)


def _by_code(*caveats: Caveat) -> tuple[Caveat, ...]:
    """Of two caveats on one matter, keep the graver, or else the later."""
    ranked = sorted(caveats, key=lambda caveat: caveat.blocks_trust)
    return tuple({caveat.code: caveat for caveat in ranked}.values())
