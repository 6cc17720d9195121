"""Keep two runs off one checkpoint."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from marglik.errors import CheckpointError

# How file systems without locks, common on clusters, answer a request for one.
NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS)


@contextmanager
def locked(file: Path, shown: str) -> Iterator[None]:
    """The system frees the lock however the process ends.

    Where it has no locks the run goes on without one. Saves are atomic, so two runs can then waste
    each other's work but not damage the file; a lock file would instead outlive a killed run.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(file.with_name(f".{file.name}.lock"))
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        if _has_locks(file.parent):
            raise CheckpointError(
                f"The checkpoint {shown} is in use by another run. Wait for that run to end, or "
                "give another path."
            ) from None
    except NotImplementedError:  # filelock's word for ENOSYS
        pass
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise CheckpointError(
                f"Cannot write the checkpoint {shown}: {error.strerror}."
            ) from error
    try:
        yield
    finally:
        lock.release()


def _has_locks(folder: Path) -> bool:
    """Older releases of filelock report any failure as a lock that is held, so try a new one."""
    from filelock import FileLock, Timeout

    try:
        with TemporaryDirectory(dir=folder) as own, FileLock(Path(own) / "lock", timeout=0):
            return True
    except Timeout:
        return False
