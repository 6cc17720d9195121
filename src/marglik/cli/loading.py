"""Importing libraries cheaply: that is most of the time of a short command."""

import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader
from typing import Any

# SciPy, Beautiful Soup and formulaic import these for features that a command seldom reaches.
SELDOM_USED = {"asyncio", "numpy.f2py", "numpy.testing", "scipy.sparse.linalg", "soupsieve"}


def shorten_blas_spin() -> None:
    """Each thread that OpenBLAS starts waits busily for 2^28 cycles. Make that 2^16."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")


class _OnFirstUse:
    """An import finder: the code of a seldom used module runs when a name is asked of it."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in SELDOM_USED else None
        if spec and spec.loader:
            spec.loader = LazyLoader(spec.loader)
        return spec


@contextmanager
def quick_imports() -> Iterator[None]:
    """For a command's imports, and nothing else: garbage is not collected meanwhile."""
    n_modules, was_collecting = len(sys.modules), gc.isenabled()
    sys.meta_path.insert(0, _OnFirstUse)
    gc.disable()
    try:
        yield
    finally:
        sys.meta_path.remove(_OnFirstUse)
        if len(sys.modules) > n_modules:
            gc.freeze()  # Modules last to the end, so no later collection need look through them.
        if was_collecting:
            gc.enable()
