"""One BLAS and OpenMP thread: workers then do not fight for cores, and sums keep their bits."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import scipy.linalg  # noqa: F401  SciPy brings a BLAS of its own, which must be loaded to be held.
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_holders: list[Any] = []


@lru_cache(maxsize=1)
def _controller(n_modules: int) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so look again only after an import."""
    return ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """The limit belongs to the whole process, so it is lifted only when its last user leaves."""
    with _lock:
        _holders.append(_controller(len(sys.modules)).limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            # Whoever leaves undoes the newest limit, so the original values are restored last.
            _holders.pop().restore_original_limits()
