"""Run `function(payload, task)` for many tasks, here or on workers."""

import queue
import tempfile
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count, islice
from pathlib import Path
from typing import Any

from marglik.errors import ModelError
from marglik.runtime.parallel import parcels
from marglik.runtime.parallel.backends import Backend, open_workers
from marglik.runtime.parallel.threads import one_thread

Function = Callable[[Any, Any], Any]
# A task's label and its outcome, or None when a moment has passed with nothing done.
Arrivals = Generator[tuple[Any, Any] | None, None, None]

TASKS_QUEUED_PER_WORKER = 3
SECONDS_BETWEEN_TICKS = 0.1


class Pool:
    """Runs tasks in this process."""

    def __init__(self, payload: Any) -> None:
        self.payload = payload

    @property
    def size(self) -> int:
        return 1

    def map(self, function: Function, tasks: Iterable[Any]) -> list[Any]:
        """The outcomes, in order. For workers, `function` must be importable."""
        done = dict(filter(None, self.as_completed(function, enumerate(tasks))))
        return [done[index] for index in range(len(done))]

    def as_completed(self, function: Function, tasks: Iterable[tuple[Any, Any]]) -> Arrivals:
        """Run (label, task) pairs, drawn only as needed. Closing this abandons the rest."""
        for label, task in tasks:
            yield label, function(self.payload, task)


class _WorkerPool(Pool):
    """Sends the payload only once a worker says that it lacks it.

    A plain Executor cannot address its workers. So tasks then name a temporary file, and a worker
    that cannot see the file is sent the payload with a task.
    """

    def __init__(self, payload: Any, backend: Backend) -> None:
        super().__init__(payload)
        self._backend, self._token = backend, f"marglik-{uuid.uuid4().hex}"
        self._parcel: bytes | None = None
        self._file: parcels.OnDisk | None = None
        self._cleanup, self._serials = ExitStack(), count()
        parcels.at_home[self._token] = payload

    @property
    def size(self) -> int:
        return self._backend.size

    def close(self) -> None:
        del parcels.at_home[self._token]
        self._cleanup.close()

    def as_completed(self, function: Function, tasks: Iterable[tuple[Any, Any]]) -> Arrivals:
        waiting = iter(tasks)
        running: dict[Future[Any], tuple[Any, Any, bool]] = {}
        carriers: dict[str, Future[Any]] = {}  # For each worker, the task that brings its payload.
        finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()

        def submit(label: Any, task: Any, source: parcels.OnDisk | bytes | None) -> Future[Any]:
            future = self._backend.submit(
                parcels.run_task, self._token, source, function, task, next(self._serials)
            )
            running[future] = label, task, self._parcel is not None
            future.add_done_callback(finished.put)
            return future

        try:
            while True:
                room = max(0, TASKS_QUEUED_PER_WORKER * self.size - len(running))
                for label, task in islice(waiting, room):
                    submit(label, task, self._file)
                if not running:
                    return
                try:
                    future = finished.get(timeout=SECONDS_BETWEEN_TICKS)
                except queue.Empty:
                    yield None
                    continue
                outcome = future.result()
                label, task, was_published = running.pop(future)
                if not isinstance(outcome, parcels.Missing):
                    yield label, outcome
                    continue
                self._publish()
                if was_published and carriers.get(outcome.worker) not in running:
                    carriers[outcome.worker] = submit(label, task, self._parcel)
                else:
                    submit(label, task, self._file)
                yield None
        except self._backend.deaths as error:
            raise ModelError(
                f"A worker died or its task was cancelled ({type(error).__name__}). The usual "
                "causes are a crash in compiled code and running out of memory: try fewer workers, "
                "or none to see the crash itself."
            ) from error
        finally:
            if running:
                self._backend.abandon(running)

    def _publish(self) -> None:
        if self._parcel is not None:
            return
        self._parcel = parcels.pack(self.payload)
        if self._backend.can_broadcast:
            self._cleanup.callback(self._backend.release, self._token)
            self._backend.broadcast(self._token, self._parcel)
            return
        with suppress(OSError):  # With no room for the file, tasks carry the payload.
            folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="marglik-"))
            self._file = parcels.OnDisk.write(Path(folder), self._parcel)


@contextmanager
def open_pool(workers: Any, payload: Any) -> Iterator[Pool]:
    """A pool whose workers each receive `payload` once. `workers=None` stays in this process."""
    with open_workers(workers) as backend, one_thread():
        if backend is None:
            yield Pool(payload)
        else:
            with closing(_WorkerPool(payload, backend)) as pool:
                yield pool
