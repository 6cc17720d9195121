"""Which file a run keeps its progress in, when an upgrade has changed the model itself."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from marglik.runtime.checkpoints import fingerprint
from marglik.runtime.checkpoints.checkpoint import Checkpoint, Record, open_checkpoint
from marglik.runtime.options import Options
from marglik.runtime.parallel.workers import Pool
from marglik.verdict import Caveat

# These write a model's priors and likelihood for the user, so an upgrade may change either.
BUILDERS = ("marglik.models.", "marglik.interop.")


@contextmanager
def open_progress(
    pool: Pool, options: Options
) -> Iterator[tuple[Checkpoint | None, Record | None, list[Caveat]]]:
    """The checkpoint for the pool's model, what it holds, and a note on any that was passed over.

    A refusal would stop a job that its owner has not changed, and the old run's answer is for
    another model. So that file is left alone, and the run uses one beside it.
    """
    with ExitStack() as files:
        path = options.checkpoint
        caveats: list[Caveat] = []
        while checkpoint := files.enter_context(open_checkpoint(path)):
            saved = checkpoint.load()
            change = saved and _change_by_upgrade(checkpoint, saved, pool, options.batch_size)
            if not change:
                yield checkpoint, saved, caveats
                return
            path = checkpoint.path.with_stem(f"{checkpoint.path.stem}.new")
            caveats = [_superseded(checkpoint.path, path, change)]
        yield None, None, []


def _change_by_upgrade(
    checkpoint: Checkpoint, saved: Record, pool: Pool, batch_size: int | None
) -> str | None:
    author = str(getattr(pool.payload.log_likelihood, "__module__", ""))
    if not (checkpoint.is_of_another_version and author.startswith(BUILDERS)):
        return None
    return fingerprint.change(saved.description, saved.probes, pool, batch_size)


def _superseded(old: Path, new: Path, change: str) -> Caveat:
    return Caveat(
        "checkpoint_superseded",
        f"Another version of marglik made {old.name}, for a model unlike this one: {change}. "
        f"This run began afresh in {new.name}, and that file was left alone.",
        f"To be rid of this note, rename {new.name} to {old.name}.",
        blocks_trust=False,
    )
