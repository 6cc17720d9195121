"""The settings of a run, checked before any work is done."""

import math
import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, cast, get_args

import numpy as np

from marglik.arrays import Seed
from marglik.engines.contract import Effort
from marglik.errors import InputError
from marglik.runtime.progress import Progress

DEFAULT_MAX_CALLS = 10_000_000
LARGEST_BATCH_SIZE = 10_000_000


@dataclass
class Options:
    """The keywords of `evidence`."""

    tol: float = 0.01
    rng: Seed = None
    effort: Effort = "normal"
    max_calls: int | None = None
    max_time: float | None = None
    workers: Any = None
    checkpoint: str | os.PathLike[str] | None = None
    progress: bool | None = None
    callback: Callable[[Progress], Any] | None = None
    batch_size: int | None = None

    def __post_init__(self) -> None:
        self.tol = _positive("tol", self.tol, "a target standard error such as 0.01")
        if self.effort not in get_args(Effort):
            raise InputError(
                f"effort must be 'quick', 'normal' or 'thorough', not {self.effort!r}."
            )
        self.effort = cast(Effort, str(self.effort))
        if self.max_calls is not None:
            self.max_calls = _whole("max_calls", self.max_calls)
        if self.max_time == math.inf:
            self.max_time = None
        if self.max_time is not None:
            self.max_time = _positive("max_time", self.max_time, "a number of seconds")
        if self.batch_size is not None:
            self.batch_size = _whole("batch_size", self.batch_size)
            if self.batch_size > LARGEST_BATCH_SIZE:
                raise InputError(f"batch_size must be at most {LARGEST_BATCH_SIZE:,}.")
        if not isinstance(self.checkpoint, str | os.PathLike | None) or self.checkpoint == "":
            raise InputError(f"checkpoint must be a path, not {self.checkpoint!r}.")
        if self.callback is not None and not callable(self.callback):
            raise InputError(f"callback must be a function, not {self.callback!r}.")
        if self.progress not in (None, True, False):
            raise InputError(f"progress must be True, False or None, not {self.progress!r}.")


def seed_and_entropy(rng: Seed) -> tuple[int | None, int]:
    """The seed that repeats a run, where an integer can, and the root of its random numbers."""
    if rng is None:
        rng = secrets.randbits(32)
    try:
        entropy = int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"rng must be a whole number from 0 up, a NumPy Generator or None, not {rng!r}."
        ) from error
    return (int(rng) if isinstance(rng, int | np.integer) else None), entropy


def generator(entropy: int, *key: int) -> np.random.Generator:
    """A stream of its own for each key, so that a checkpoint needs no generator state."""
    return np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=key))


def _positive(name: str, value: Any, meaning: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be {meaning}, above 0 and finite, not {value!r}.")
    return float(value)


def _whole(name: str, value: Any) -> int:
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not is_whole or int(value) < 1:
        raise InputError(f"{name} must be a whole number, at least 1, not {value!r}.")
    return int(value)
