"""The container behind every saved file: a zip of one JSON header and NumPy arrays, no pickles."""

import json
import os
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from marglik._version import __version__
from marglik.errors import InputError

PathLike = str | os.PathLike[str]
HEADER = "marglik.json"


class Archive(NamedTuple):
    version: int
    meta: dict[str, Any]
    arrays: dict[str, np.ndarray]


@contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete, so a failure loses nothing."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device, not a file.")
    partial = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_archive(
    path: PathLike,
    kind: str,
    version: int,
    meta: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
) -> None:
    """Write atomically. Raises InputError, leaving any older file whole, if that fails."""
    header = {"kind": kind, "version": version, "written_by": __version__, "meta": dict(meta)}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so equal contents give equal bytes.
        archive.writestr(zipfile.ZipInfo(HEADER), json.dumps(header, indent=1))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_archive(path: PathLike, kind: str, newest: int | None = None) -> Archive:
    """Read a file of the given kind, in a format version up to `newest`, or raise InputError."""
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            header = json.loads(archive.read(HEADER))
            _check_header(path, header, kind, newest)
            arrays = {}
            for name in archive.namelist():
                if name.endswith(".npy"):
                    with archive.open(name) as member:
                        array = np.lib.format.read_array(member, allow_pickle=False)
                        member.read()  # The checksum is only tested at the end of a member.
                    arrays[name.removesuffix(".npy")] = array
            return Archive(header["version"], header["meta"], arrays)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:  # Damage surfaces as a dozen types, from zipfile, json and NumPy.
        raise damaged(path, kind, error) from error


def damaged(path: PathLike, kind: str, error: Exception) -> InputError:
    return InputError(f"{path} is damaged, or is not a marglik {kind} file ({error}).")


def _check_header(path: PathLike, header: dict[str, Any], kind: str, newest: int | None) -> None:
    if header["kind"] != kind:
        raise InputError(f"{path} is a marglik {header['kind']} file, not a {kind} file.")
    if newest is not None and header["version"] > newest:
        raise InputError(
            f"{path} is in format {header['version']}, written by marglik {header['written_by']}. "
            f"This is marglik {__version__}, which reads formats up to {newest}: upgrade it."
        )
