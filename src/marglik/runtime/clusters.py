"""Connecting to a cluster named on the command line."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from marglik.errors import MissingExtraError


@contextmanager
def connect(scheduler: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError as error:
        raise MissingExtraError("Install Dask with: pip install 'marglik[dask]'") from error
    with Client(scheduler) as client:
        yield client
