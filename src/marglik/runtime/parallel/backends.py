"""One face for local processes, any Executor, Dask and MPI."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import closing, contextmanager, suppress
from numbers import Integral
from typing import Any

from marglik.errors import InputError
from marglik.runtime.parallel import parcels

MOST_LOCAL_WORKERS = 1024
SIZE_IF_UNKNOWN = 128
SECONDS_BETWEEN_HEADCOUNTS = 5.0
WORKER_ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
    **dict.fromkeys(["NUMBA_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"),
    # loky would take a large model for a leak, and restart the worker that had just loaded it.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
}


class Backend:
    """A `concurrent.futures.Executor` that belongs to the user, who also shuts it down."""

    can_broadcast = False
    deaths: tuple[type[BaseException], ...] = (BrokenExecutor, CancelledError)

    def __init__(self, executor: Any) -> None:
        self._executor = executor

    @property
    def size(self) -> int:
        """How many tasks run at once. It shapes the tasks, never the numbers."""
        return getattr(self._executor, "_max_workers", None) or SIZE_IF_UNKNOWN

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._executor.submit(function, *arguments)

    def abandon(self, futures: Collection[Future[Any]]) -> None:
        for future in futures:
            future.cancel()

    def broadcast(self, token: str, parcel: bytes) -> None:
        raise NotImplementedError

    def release(self, token: str) -> None:
        """Free what `broadcast` left on the workers."""


class LocalProcesses(Backend):
    """Processes of our own, started by the first task."""

    def __init__(self, count: int) -> None:
        super().__init__(None)
        self._count = count

    @property
    def size(self) -> int:
        return self._count

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        if self._executor is None:
            from loky import ProcessPoolExecutor

            self._executor = ProcessPoolExecutor(
                self._count, initializer=_follow, initargs=(os.getpid(),), env=WORKER_ENVIRONMENT
            )
        return self._executor.submit(function, *arguments)

    def abandon(self, futures: Collection[Future[Any]]) -> None:
        self.close(kill=True)  # A call may have minutes to go.

    def close(self, kill: bool = False) -> None:
        executor, self._executor = self._executor, None
        if executor is not None:
            executor.shutdown(kill_workers=kill)


def _follow(parent: int) -> None:
    """In a worker: leave Ctrl-C to the parent, and do not outlive it even if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


class Dask(Backend):
    can_broadcast = True

    def __init__(self, client: Any) -> None:
        from distributed import KilledWorker

        super().__init__(client.get_executor(pure=False))
        self.deaths = (*Backend.deaths, KilledWorker)
        self._client, self._size, self._counted = client, 1, -float("inf")

    @property
    def size(self) -> int:
        if time.monotonic() > self._counted + SECONDS_BETWEEN_HEADCOUNTS:  # Clusters grow.
            self._size = max(1, sum(self._client.nthreads().values()))
            self._counted = time.monotonic()
        return self._size

    def abandon(self, futures: Collection[Future[Any]]) -> None:
        self._executor.shutdown(wait=False)  # Cancels its tasks, and leaves the client open.
        self._executor = self._client.get_executor(pure=False)

    def broadcast(self, token: str, parcel: bytes) -> None:
        """A plugin also reaches the workers that join or restart later."""
        from distributed import WorkerPlugin

        class Delivery(WorkerPlugin):
            def setup(self, worker: Any) -> None:
                parcels.receive(token, parcel)

            def teardown(self, worker: Any) -> None:
                parcels.forget(token)

        self._client.register_plugin(Delivery(), name=token)

    def release(self, token: str) -> None:
        with suppress(Exception):  # The cluster may be gone, and that must not cost the result.
            self._client.unregister_worker_plugin(token)


class Mpi(Backend):
    can_broadcast = True

    def broadcast(self, token: str, parcel: bytes) -> None:
        """Each task blocks its worker until all have begun, so every worker takes just one."""
        given = [parcel, *[None] * (self.size - 1)]
        for future in [self.submit(_share_among_ranks, token, each) for each in given]:
            future.result()


def _share_among_ranks(token: str, parcel: bytes | None) -> None:
    from mpi4py.futures import get_comm_workers

    # The death of one rank ends them all, so the first must be left to save and then dismiss these.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    ranks = get_comm_workers()
    holder = ranks.allgather(parcel is not None).index(True)
    parcels.receive(token, ranks.bcast(parcel, root=holder))


@contextmanager
def open_workers(workers: Any) -> Iterator[Backend | None]:
    """The back end for a `workers` argument; None means this process."""
    if workers is None or isinstance(workers, Backend):
        yield workers
    elif _is_a(workers, "distributed", "Client"):
        yield Dask(workers)
    elif _is_a(workers, "mpi4py.futures", "MPIPoolExecutor"):
        yield Mpi(workers)
    elif isinstance(workers, Executor):
        yield Backend(workers)
    elif (count := _count(workers)) == 1:
        yield None
    else:
        with closing(LocalProcesses(count)) as processes:
            yield processes


def _is_a(thing: Any, module: str, name: str) -> bool:
    """Test for an optional library's class without importing the library."""
    return isinstance(thing, getattr(sys.modules.get(module), name, ()))


def _count(workers: Any) -> int:
    if isinstance(workers, Integral) and not isinstance(workers, bool):
        if workers == -1:
            from loky import cpu_count

            return int(cpu_count())
        if 1 <= int(workers) <= MOST_LOCAL_WORKERS:
            return int(workers)
    raise InputError(
        f"workers must be a number of processes from 1 to {MOST_LOCAL_WORKERS}, -1 for one a core, "
        f"a concurrent.futures.Executor or a Dask Client, not {workers!r}."
    )
