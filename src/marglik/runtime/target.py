"""The likelihood as an engine sees it: spread over workers, within a budget, never paid twice."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np

from marglik.arrays import Floats, Values
from marglik.engines.contract import WithValues
from marglik.priors.rows import take_rows
from marglik.priors.spaces.joint import JointPrior
from marglik.priors.spaces.unconstrained import Unconstrained
from marglik.runtime.budget import Budget
from marglik.runtime.checkpoints.trees import digest
from marglik.runtime.parallel import batches
from marglik.runtime.parallel.workers import Function, Pool
from marglik.runtime.signals import Interruption

if TYPE_CHECKING:
    from marglik.model import Model

RECENT_POINTS_KEPT = 16
# Gradients are bulky. A stage that makes more than this repeats the rest when it is resumed.
MOST_GRADIENT_FLOATS = 8_000_000


class Journal:
    """What the current stage has learnt so far.

    A resumed stage starts afresh with the same random numbers, so it makes the same requests and
    finds their answers here.
    """

    def __init__(self, entries: dict[str, Any]) -> None:
        self.entries = entries
        self._requests = self._gradients = 0

    def has_room_for(self, gradients: int) -> bool:
        self._gradients += gradients
        return self._gradients <= MOST_GRADIENT_FLOATS

    def entry(self, request: Any, blank: Any) -> Any:
        self._requests += 1
        return self.entries.setdefault(f"{self._requests}:{digest(request)}", blank)


class ModelTarget:
    """An engine's `Target`. `on_tick` is called several times a second, where calls allow."""

    def __init__(
        self, pool: Pool, budget: Budget, batch_size: int | None, interruption: Interruption
    ) -> None:
        self.budget = budget
        self.journal: Journal | None = None
        self.on_tick: Callable[[], None] = lambda: None
        # Single points with their log L, by which a checkpoint recognises its model.
        self.recent: deque[tuple[Floats, float]] = deque(maxlen=RECENT_POINTS_KEPT)
        self._model: Model = pool.payload
        self._pool, self._batch_size, self._interruption = pool, batch_size, interruption
        self._cutter = batches.TaskCutter()

    @property
    def n_calls(self) -> int:
        return self.budget.n_calls

    @property
    def calls_left(self) -> int:
        return self.budget.calls_left

    def __call__(self, points: Floats) -> Floats:
        n = len(points)
        log_l = np.full(n, np.nan)
        if n == 0:
            return log_l
        self.budget.require(n)
        calls_when_done = self.n_calls + n
        chunk = batches.chunk_size(n, self._model.vectorized, self._batch_size)
        pending = [range(n)]
        if self.journal is not None:
            log_l = self.journal.entry(points, log_l)
            unfinished = np.logical_or.reduceat(np.isnan(log_l), np.arange(0, n, chunk))
            pending = batches.runs_of(unfinished[np.arange(n) // chunk])
            self.budget.spend(n - sum(map(len, pending)), replayed=True)
        inputs = batches.inputs_for(self._model, points)
        tasks = (
            (rows, (batches.part_of(inputs, rows), chunk, self._batch_size))
            for rows in self._spans(pending, chunk)
        )

        def record(rows: slice, outcome: tuple[Floats, float]) -> bool:
            log_l[rows] = outcome[0]
            self._cutter.observe(rows.stop - rows.start, outcome[1])
            self.budget.spend(rows.stop - rows.start)
            return self.n_calls == calls_when_done

        self._run(batches.evaluate_task, tasks, record)
        for row in {int(log_l.argmax()), n - 1}:
            self.recent.append((points[row : row + 1].copy(), float(log_l[row])))
        return log_l.copy()

    def gradients(self, positions: Floats, values: WithValues = None) -> tuple[Floats, Floats]:
        n, space = len(positions), self._model.space
        assert isinstance(space, JointPrior | Unconstrained)
        self.budget.require(n)
        done: dict[int, tuple[Floats, Values]] = {}  # by the first row of each task
        if self.journal is not None and self.journal.has_room_for(positions.size):
            done = self.journal.entry((positions, values), done)
        waiting = np.ones(n, dtype=bool)
        for start, (stated, _) in done.items():
            waiting[start : start + len(stated)] = False
        calls_when_done = self.n_calls + n
        self.budget.spend(n - int(waiting.sum()), replayed=True)
        named, pull_back = space.values_and_pull_back(positions)
        named = batches.in_c_order(named)
        chunk = batches.chunk_size(n, self._model.vectorized, self._batch_size)
        spans = self._spans(batches.runs_of(waiting), chunk)
        tasks = ((at, (take_rows(named, at), chunk, self._batch_size, values)) for at in spans)

        def record(rows: slice, outcome: tuple[tuple[Floats, Values], float]) -> bool:
            done[rows.start] = outcome[0]
            self._cutter.observe(rows.stop - rows.start, outcome[1])
            self.budget.spend(rows.stop - rows.start)
            return self.n_calls == calls_when_done

        self._run(batches.gradient_task, tasks, record)
        stated, slopes = batches.joined([done[start] for start in sorted(done)])
        return stated.copy(), pull_back(slopes)

    def map(
        self, function: Callable[[Any, Any], tuple[Any, int]], tasks: Sequence[Any]
    ) -> list[Any]:
        self.budget.require(1)
        done: dict[int, tuple[Any, int]] = {}
        if self.journal is not None:
            done = self.journal.entry((function.__qualname__, list(tasks)), done)
        self.budget.spend(sum(calls for _, calls in done.values()), replayed=True)

        def record(index: int, outcome: tuple[Any, int]) -> bool:
            done[index] = outcome
            self.budget.spend(outcome[1])
            return len(done) == len(tasks)

        self._run(function, [each for each in enumerate(tasks) if each[0] not in done], record)
        return [done[index][0] for index in range(len(tasks))]

    def _spans(self, pending: list[range], chunk: int) -> Iterator[slice]:
        """The rows of each task."""
        for run in pending:
            for rows in self._cutter.cut(run, chunk, self._pool.size):
                yield slice(rows.start, rows.stop)

    def _run(
        self,
        function: Function,
        tasks: Iterable[tuple[Any, Any]],
        record: Callable[[Any, Any], bool],
    ) -> None:
        """`record` takes each label and outcome, and says whether that was the last."""
        with closing(self._pool.as_completed(function, tasks)) as arrivals:
            for arrival in arrivals:
                self._interruption.check()
                complete = arrival is not None and record(*arrival)
                self.on_tick()
                if not complete:
                    self.budget.require(0)
