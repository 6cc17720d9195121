"""A run's progress on disk."""

import dataclasses
import glob
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from marglik._version import __version__
from marglik.engines.contract import Estimate
from marglik.errors import CheckpointError, InputError
from marglik.results.files.archive import damaged, read_archive, write_archive
from marglik.runtime.checkpoints import trees
from marglik.runtime.checkpoints.fingerprint import Probe
from marglik.verdict import Caveat

KIND, FORMAT = "checkpoint", 1
LARGEST_SHARE_OF_TIME = 0.05


@dataclass(frozen=True)
class Position:
    """A run between two stages."""

    state: Any
    stage: int
    n_calls: int


@dataclass(frozen=True)
class Outcome:
    """How a run ended."""

    estimate: Estimate
    n_calls: int
    stop_reason: str
    caveats: tuple[Caveat, ...]


@dataclass
class Record:
    """What a checkpoint holds.

    Only `position` and `journal` depend on an engine's classes. A version that cannot rebuild them
    finds `position` None, and can still read the rest, `outcome` included.
    """

    seed: int | None
    entropy: int
    effort: str
    tol: float
    position: Position | None = None
    journal: dict[str, Any] = field(default_factory=dict)
    description: dict[str, Any] = field(default_factory=dict)
    probes: list[Probe] = field(default_factory=list)
    caveats: tuple[Caveat, ...] = ()
    outcome: Outcome | None = None
    written_by: str = __version__
    draws: str | None = None  # A digest of the user's draws, if they took the place of the search.


class Checkpoint:
    """One file, held by one run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._saved_at, self._cost = -float("inf"), 0.0

    def refusal(self, reason: str) -> CheckpointError:
        return CheckpointError(
            f"Cannot resume from {self.path}: {reason}. The file was left alone; to start afresh, "
            "delete it or give another path."
        )

    def is_due(self, least_interval: float = 0.0) -> bool:
        wait = max(least_interval, self._cost / LARGEST_SHARE_OF_TIME)
        return time.monotonic() >= self._saved_at + wait

    def save(self, record: Record) -> None:
        started = time.monotonic()
        try:
            arrays: trees.Arrays = {}
            meta = {key: trees.flatten(part, arrays) for key, part in _parts(record).items()}
            write_archive(self.path, KIND, FORMAT, meta, arrays)
        except InputError as error:
            raise CheckpointError(f"The checkpoint was not saved. {error}") from error
        finally:
            self._saved_at = time.monotonic()
            self._cost = self._saved_at - started

    def load(self) -> Record | None:
        """None if there is nothing to resume."""
        # An empty file is what mktemp leaves; a save never does.
        if not self.path.exists() or self.path.stat().st_size == 0:
            return None
        try:
            _, meta, arrays = read_archive(self.path, KIND, FORMAT)
            try:
                return _record(meta, arrays)
            except (LookupError, TypeError, ValueError, trees.UnknownClass) as error:
                raise damaged(self.path, KIND, error) from error
        except InputError as error:
            raise self.refusal(str(error).removesuffix(".")) from error


@contextmanager
def open_checkpoint(path: str | os.PathLike[str] | None) -> Iterator[Checkpoint | None]:
    """Hold the path against other runs. The system frees the lock however the process ends."""
    if path is None:
        yield None
        return
    from filelock import FileLock, Timeout

    file = Path(path).expanduser().resolve()
    if file.exists() and not file.is_file():
        raise CheckpointError(f"The checkpoint {path} must be a file, not a folder or a device.")
    lock = FileLock(file.with_name(f".{file.name}.lock"), blocking=False)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise CheckpointError(
            f"The checkpoint {path} is in use by another run. Wait for that run to end, or give "
            "another path."
        ) from None
    except OSError as error:
        raise CheckpointError(f"Cannot write the checkpoint {path}: {error.strerror}.") from error
    try:
        for left_by_a_kill in file.parent.glob(f".{glob.escape(file.name)}.????????.partial"):
            left_by_a_kill.unlink(missing_ok=True)
        yield Checkpoint(file)
    finally:
        lock.release()


def _parts(record: Record) -> dict[str, Any]:
    """Plain fields, so that renaming a class of this module cannot spoil users' files."""
    parts = _fields(record) | {"caveats": [_fields(each) for each in record.caveats]}
    if record.position is not None:
        parts["position"] = _fields(record.position)
    if record.outcome is not None:
        outcome, estimate = _fields(record.outcome), _fields(record.outcome.estimate)
        for holder in (outcome, estimate):
            holder["caveats"] = [_fields(each) for each in holder["caveats"]]
        parts["outcome"] = outcome | {"estimate": estimate}
    return parts | {"written_by": __version__}


def _record(meta: dict[str, Any], arrays: trees.Arrays) -> Record:
    of_the_engine = {key: meta.pop(key) for key in ("position", "journal")}
    record = Record(**_with_caveats({key: trees.rebuild(meta[key], arrays) for key in meta}))
    if record.outcome is not None:
        outcome = _with_caveats(record.outcome)
        outcome["estimate"] = Estimate(**_with_caveats(outcome["estimate"]))
        record.outcome = Outcome(**outcome)
    try:
        position, journal = (trees.rebuild(part, arrays) for part in of_the_engine.values())
    except trees.UnknownClass:
        return record
    return dataclasses.replace(record, position=Position(**position), journal=journal)


def _fields(record: Any) -> dict[str, Any]:
    return {each.name: getattr(record, each.name) for each in dataclasses.fields(record)}


def _with_caveats(fields: Any) -> dict[str, Any]:
    return fields | {"caveats": tuple(Caveat(**each) for each in fields["caveats"])}
