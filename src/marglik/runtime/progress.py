"""Showing where a run stands: a bar on a terminal, one line in a notebook, else `logging`."""

import logging
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta

from marglik.text.blocks import printable

logger = logging.getLogger("marglik")

BATCH_SCHEDULER_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")
SECONDS_BETWEEN_LOG_LINES = 30.0
SECONDS_BEFORE_NOTEBOOK_LINE = 1.0
NOTEBOOK_LINE_WIDTH = 110


@dataclass(frozen=True)
class Progress:
    """What a callback is given after each stage. Times are in seconds.

    `log_z` is NaN, `log_z_error` infinite and `time_left` None until the run can tell.
    """

    name: str
    stage: str
    n_calls: int
    log_z: float
    log_z_error: float
    elapsed: float
    time_left: float | None

    def __str__(self) -> str:
        parts = [f"{printable(self.name)}: {self.stage}", f"{self.n_calls:,} calls"]
        if math.isfinite(self.log_z):
            error = f" +/- {self.log_z_error:.3f}" if math.isfinite(self.log_z_error) else " so far"
            parts.append(f"log Z {self.log_z:.3f}{error}")
        if self.time_left is not None:
            parts.append(f"{timedelta(seconds=math.ceil(self.time_left))} left")
        return ", ".join(parts)


Show = Callable[[Progress], None]


def display(wanted: bool | None) -> AbstractContextManager[Show]:
    """With None, stay silent off a terminal unless logging is set up or this is a batch job."""
    if wanted is False:
        return nullcontext(lambda progress: None)
    if sys.stderr is not None and sys.stderr.isatty():
        return _bar()
    if "ipykernel" in sys.modules and not logger.isEnabledFor(logging.INFO):
        return _notebook_line()
    return _log(to_stderr=wanted or any(name in os.environ for name in BATCH_SCHEDULER_VARIABLES))


@contextmanager
def _bar() -> Iterator[Show]:
    from rich import progress as rich
    from rich.console import Console
    from rich.table import Column

    text = Column(no_wrap=True, overflow="ellipsis", ratio=1)
    with rich.Progress(
        rich.BarColumn(bar_width=12),
        rich.TextColumn("{task.description}", markup=False, table_column=text),
        console=Console(file=sys.stderr),
        transient=True,
        expand=True,
        redirect_stdout=sys.stdout.isatty(),  # Redirected prints come out on stderr.
    ) as bar:
        task = bar.add_task("", total=None)

        def show(progress: Progress) -> None:
            total = None if progress.time_left is None else progress.elapsed + progress.time_left
            bar.update(task, description=str(progress), completed=progress.elapsed, total=total)

        yield show


@contextmanager
def _notebook_line() -> Iterator[Show]:
    shown = False

    def write(text: str) -> None:
        print(f"\r{text:{NOTEBOOK_LINE_WIDTH}}", end="", file=sys.stderr, flush=True)

    def show(progress: Progress) -> None:
        nonlocal shown
        if progress.elapsed > SECONDS_BEFORE_NOTEBOOK_LINE:
            shown = True
            write(str(progress))

    try:
        yield show
    finally:
        if shown:
            write("")


@contextmanager
def _log(to_stderr: bool) -> Iterator[Show]:
    stage, when = "", 0.0

    def show(progress: Progress) -> None:
        nonlocal stage, when
        if progress.stage != stage or progress.elapsed > when + SECONDS_BETWEEN_LOG_LINES:
            stage, when = progress.stage, progress.elapsed
            logger.info("%s", progress)

    if not to_stderr or logger.isEnabledFor(logging.INFO):
        yield show
        return
    level, handler = logger.level, logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger.setLevel(logging.INFO)
    if not logger.hasHandlers():
        logger.addHandler(handler)
    try:
        yield show
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
