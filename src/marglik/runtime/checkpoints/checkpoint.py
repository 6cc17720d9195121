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
from marglik.engines.contract import Estimate, Leads
from marglik.errors import CheckpointError, InputError
from marglik.results.files.archive import damaged, read_archive, write_archive
from marglik.runtime.checkpoints import format_1, trees
from marglik.runtime.checkpoints.fingerprint import Probe
from marglik.runtime.checkpoints.lock import locked
from marglik.verdict import Caveat

KIND, FORMAT = "checkpoint", 2
OF_THE_ENGINE = ("state", "journal")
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

    Only `position.state` and `journal` depend on an engine's classes. A version that cannot rebuild
    them starts its own engine from `leads`, and still reads the rest, `outcome` included.
    """

    seed: int | None
    entropy: int
    effort: str
    tol: float
    position: Position | None = None
    journal: dict[str, Any] = field(default_factory=dict)
    leads: Leads = field(default_factory=Leads)
    description: dict[str, Any] = field(default_factory=dict)
    probes: list[Probe] = field(default_factory=list)
    caveats: tuple[Caveat, ...] = ()
    outcome: Outcome | None = None
    written_by: str = __version__
    draws: str | None = None  # A digest of the user's draws, if the run began from them.


class Checkpoint:
    """One file, held by one run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_of_another_version = False  # Known once it is loaded.
        self._saved_at, self._cost = -float("inf"), 0.0
        self._unbuilt: tuple[list[Any], trees.Arrays] = [], {}

    def refusal(self, reason: str) -> CheckpointError:
        return CheckpointError(
            f"Cannot resume from {self.path}: {reason}. The file was left alone; to start afresh, "
            "delete it or give another path."
        )

    def is_due(self, least_interval: float = 0.0) -> bool:
        wait = max(least_interval, self._cost / LARGEST_SHARE_OF_TIME)
        return time.monotonic() >= self._saved_at + wait

    def save(self, record: Record, records: trees.Records) -> None:
        started = time.monotonic()
        try:
            arrays: trees.Arrays = {}
            parts = _parts(record)
            # In one tree, so that arrays which the parts share are stored once.
            meta = dict(trees.flatten(parts, arrays, records)["dict"])
            write_archive(self.path, KIND, FORMAT, meta, arrays)
        except InputError as error:
            raise CheckpointError(f"The checkpoint was not saved. {error}") from error
        finally:
            self._saved_at = time.monotonic()
            self._cost = self._saved_at - started

    def load(self) -> Record | None:
        """None if there is nothing to resume. The engine's state waits for `rebuild`."""
        # An empty file is what mktemp leaves; a save never does.
        if not self.path.exists() or self.path.stat().st_size == 0:
            return None
        try:
            version, meta, arrays = read_archive(self.path, KIND, FORMAT)
            try:
                meta = format_1.migrated(meta, arrays) if version == 1 else meta
                self._unbuilt = [meta.pop(key) for key in OF_THE_ENGINE], arrays
                record = _record(meta, arrays)
                self.is_of_another_version = (version, record.written_by) != (FORMAT, __version__)
                return record
            except (LookupError, TypeError, ValueError, trees.UnknownRecord) as error:
                raise damaged(self.path, KIND, error) from error
        except InputError as error:
            raise self.refusal(str(error).removesuffix(".")) from error

    def rebuild(self, records: trees.Records) -> tuple[Any, dict[str, Any]] | None:
        """The loaded state and journal; None if an engine with these records cannot use them."""
        parts, arrays = self._unbuilt
        try:
            state, journal = (trees.rebuild(part, arrays, records) for part in parts)
        except trees.UnknownRecord:
            return None
        except (LookupError, TypeError, ValueError) as error:
            raise self.refusal(str(damaged(self.path, KIND, error)).removesuffix(".")) from error
        return state, journal


@contextmanager
def open_checkpoint(path: str | os.PathLike[str] | None) -> Iterator[Checkpoint | None]:
    """Hold the path against other runs."""
    if path is None:
        yield None
        return
    file = Path(path).expanduser().resolve()
    if file.exists() and not file.is_file():
        raise CheckpointError(f"The checkpoint {path} must be a file, not a folder or a device.")
    with locked(file, str(path)):
        for left_by_a_kill in file.parent.glob(f".{glob.escape(file.name)}.????????.partial"):
            left_by_a_kill.unlink(missing_ok=True)
        yield Checkpoint(file)


def _parts(record: Record) -> dict[str, Any]:
    """Plain fields, so that renaming a class of this module cannot spoil users' files."""
    parts = _fields(record) | {"caveats": [_fields(each) for each in record.caveats]}
    position = _fields(record.position)
    parts |= {"state": position.pop("state"), "position": position, "leads": _fields(record.leads)}
    if record.outcome is not None:
        outcome, estimate = _fields(record.outcome), _fields(record.outcome.estimate)
        for holder in (outcome, estimate):
            holder["caveats"] = [_fields(each) for each in holder["caveats"]]
        parts["outcome"] = outcome | {"estimate": estimate}
    return parts | {"written_by": __version__}


def _record(meta: dict[str, Any], arrays: trees.Arrays) -> Record:
    parts = _with_caveats({key: trees.rebuild(meta[key], arrays) for key in meta})
    parts |= {"position": Position(None, **parts["position"]), "leads": Leads(**parts["leads"])}
    record = Record(**parts)
    if record.outcome is not None:
        outcome = _with_caveats(record.outcome)
        outcome["estimate"] = Estimate(**_with_caveats(outcome["estimate"]))
        record.outcome = Outcome(**outcome)
    return record


def _fields(record: Any) -> dict[str, Any]:
    return {each.name: getattr(record, each.name) for each in dataclasses.fields(record)}


def _with_caveats(fields: Any) -> dict[str, Any]:
    return fields | {"caveats": tuple(Caveat(**each) for each in fields["caveats"])}
