"""The source of an earlier commit, to be run side by side with the working tree's."""

import compileall
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent


@contextmanager
def sources(commit: str) -> Iterator[dict[str, Path]]:
    """The folders that hold the "old" and the "new" package, both with their byte code."""
    archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
    with TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        sides = {"old": Path(folder) / "src", "new": ROOT / "src"}
        for source in sides.values():
            compileall.compile_dir(source, quiet=1)
        yield sides


def environment(source: Path) -> dict[str, str]:
    """Variables under which Python imports marglik from `source`, and today's benchmarks."""
    path = [str(source), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return kept | {"PYTHONPATH": os.pathsep.join(path)}


def in_turns(sides: dict[str, Path], turn: int) -> list[str]:
    """Each side goes first every other time, so that a drift in speed favours neither."""
    return list(sides)[:: -1 if turn % 2 else 1]
