"""Connecting to a cluster that is named on the command line."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from marglik.errors import InputError, MissingExtraError


@contextmanager
def connect(scheduler: str) -> Iterator[Any]:
    """A value for `workers`. Under MPI, ranks above 0 serve until rank 0 is done and get None."""
    with _mpi() if scheduler.lower() == "mpi" else _dask(scheduler) as cluster:
        yield cluster


def _mpi() -> Any:
    try:
        from mpi4py import MPI
        from mpi4py.futures import MPICommExecutor
    except (ImportError, RuntimeError) as error:  # RuntimeError: mpi4py found no MPI library.
        raise MissingExtraError(
            "--scheduler mpi needs an MPI library and mpi4py: pip install 'marglik[mpi]'"
        ) from error
    if MPI.COMM_WORLD.size < 2:
        raise InputError(
            "--scheduler mpi needs at least two ranks, since the first only directs the others: "
            "start it with mpiexec -n N, from the MPI that mpi4py uses."
        )
    return MPICommExecutor()


def _dask(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise MissingExtraError("--scheduler needs Dask: pip install 'marglik[dask]'") from error
    is_file = Path(scheduler).is_file()
    if not is_file and ":" not in scheduler:
        raise InputError(
            f"--scheduler {scheduler} is not 'mpi', a Dask scheduler file that exists, or an "
            "address such as tcp://host:8786."
        )
    try:
        if is_file:
            return Client(scheduler_file=scheduler, set_as_default=False)
        return Client(scheduler, set_as_default=False)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error
