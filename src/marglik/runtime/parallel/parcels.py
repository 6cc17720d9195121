"""How a payload, such as a model, reaches a worker once and is then found there by its token."""

import hashlib
import importlib
import io
import marshal
import os
import pickle
import sys
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle

from marglik.errors import InputError, ModelError
from marglik.runtime.origin import note_origin
from marglik.runtime.parallel.threads import one_thread

# A worker cannot be told that a run has ended, so it keeps the payloads that it used last.
PAYLOADS_KEPT = 4

# In the process that opened a pool, so that threads and forked workers need no copy.
at_home: dict[str, Any] = {}
_unopened: dict[str, bytes] = {}
_opened: dict[str, Any] = {}
_lock = threading.Lock()
_process = uuid.uuid4().hex


@dataclass(frozen=True)
class Missing:
    """A worker's answer when it lacks the payload."""

    worker: str


@dataclass(frozen=True)
class OnDisk:
    """A packed payload, for the workers that can see the sender's files."""

    path: Path
    digest: str

    @classmethod
    def write(cls, folder: Path, parcel: bytes) -> "OnDisk":
        (folder / "model").write_bytes(parcel)
        return cls(folder / "model", hashlib.sha256(parcel).hexdigest())

    def read(self) -> bytes | None:
        try:
            parcel = self.path.read_bytes()
        except OSError:
            return None
        # On another machine the path is not ours, and anyone could have written there.
        return parcel if hashlib.sha256(parcel).hexdigest() == self.digest else None


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, CodeType):  # cloudpickle drops the file name, which errors need.
            return marshal.loads, (marshal.dumps(thing),)
        return super().reducer_override(thing)


def pack(payload: Any) -> bytes:
    try:
        pickled = io.BytesIO()
        _Pickler(pickled).dump(payload)
        jax = sys.modules.get("jax")
        return pickle.dumps((sys.path, jax and jax.config.jax_enable_x64, pickled.getvalue()))
    except Exception as error:
        raise InputError(
            f"The model cannot be sent to the workers ({type(error).__name__}: {error}). Keep "
            "open files, locks and library handles in a module that the likelihood imports, or "
            "run without workers."
        ) from error


def receive(token: str, parcel: bytes) -> None:
    _keep(_unopened, token, parcel)


def forget(token: str) -> None:
    _unopened.pop(token, None)
    _opened.pop(token, None)


def run_task(
    token: str,
    source: OnDisk | bytes | None,
    function: Callable[[Any, Any], Any],
    task: Any,
    serial: int,
) -> Any:
    """On a worker: `function(payload, task)`, or Missing.

    `serial` keeps an executor that caches by arguments from repeating a Missing.
    """
    payload = at_home[token] if token in at_home else _find(token, source)
    if isinstance(payload, Missing):
        return payload
    try:
        with one_thread():
            return function(payload, task)
    except ModelError as error:
        note_origin(error)  # Its traceback will not survive the trip back.
        raise
    except SystemExit as error:
        raise ModelError(f"The model called exit({error.code!r}) on a worker.") from error


def _find(token: str, source: OnDisk | bytes | None) -> Any:
    with _lock:
        if token not in _opened:
            parcel = _unopened.get(token) or (
                source.read() if isinstance(source, OnDisk) else source
            )
            if parcel is None:
                return Missing(f"{_process}-{os.getpid()}")
            _opened[token] = _unpack(parcel)
            _unopened.pop(token, None)
        payload = _opened.pop(token)
        _keep(_opened, token, payload)
        return payload


def _keep(shelf: dict[str, Any], token: str, item: Any) -> None:
    shelf[token] = item
    for old in list(shelf)[:-PAYLOADS_KEPT]:
        shelf.pop(old, None)


def _unpack(parcel: bytes) -> Any:
    folders, jax_in_float64, pickled = pickle.loads(parcel)
    try:
        if jax_in_float64:  # Otherwise the worker would quietly compute in float32.
            with suppress(ImportError):
                importlib.import_module("jax").config.update("jax_enable_x64", True)
        try:
            return pickle.loads(pickled)
        except ModuleNotFoundError:  # A module beside the user's script, on a shared disk.
            sys.path.extend([folder for folder in folders if folder not in sys.path])
            return pickle.loads(pickled)
    except Exception as error:
        raise ModelError(
            f"A worker could not load the model ({type(error).__name__}: {error}). Every module "
            "that the model uses must be installed on the workers, in the same version."
        ) from error
