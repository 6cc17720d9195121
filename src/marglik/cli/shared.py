"""The flags and the output common to every command that compares models."""

from __future__ import annotations

import functools
import inspect
import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from marglik.cli.flags import SHARED_FLAGS
from marglik.cli.terminal import say, stdout_to_stderr
from marglik.errors import InputError, UntrustedResultWarning

if TYPE_CHECKING:
    from marglik.model import Model
    from marglik.results.comparison import Comparison
    from marglik.results.result import Result

NOT_TRUSTED = 3


@dataclass
class RunOptions:
    """The shared flags, as given, and the two things that every command does with them."""

    json: bool = False
    seed: int | None = None
    tol: float = 0.01
    effort: str = "normal"
    out: Path | None = None
    report: Path | None = None
    workers: int | None = None
    scheduler: str | None = None
    max_calls: int | None = None
    max_time: float | None = None
    checkpoint: Path | None = None
    batch_size: int | None = None
    _diversion: ExitStack = field(default_factory=ExitStack, repr=False)

    def compare(
        self, models: Mapping[str, Model | Result], model_prior: Mapping[str, float] | None = None
    ) -> Comparison:
        """Run the models under the shared flags."""
        from marglik.inference import compare

        with self.keywords() as keywords, warnings.catch_warnings():
            warnings.simplefilter("ignore", UntrustedResultWarning)  # The table says so.
            return compare(models, model_prior=model_prior, **keywords)

    @contextmanager
    def keywords(self) -> Iterator[dict[str, Any]]:
        """The flags as keywords of `evidence`, with any cluster connected meanwhile."""
        from marglik.runtime.clusters import connect

        with ExitStack() as stack:
            cluster = stack.enter_context(connect(self.scheduler)) if self.scheduler else None
            yield {
                "tol": self.tol,
                "rng": self.seed,
                "effort": self.effort,
                "max_calls": self.max_calls,
                "max_time": self.max_time,
                "workers": self.workers if cluster is None else cluster,
                "checkpoint": self.checkpoint,
                "batch_size": self.batch_size,
            }

    def finish(
        self,
        comparison: Comparison,
        *,
        rows: Mapping[str, Mapping[str, Any]] | None = None,
        extra: Mapping[str, Any] | None = None,
        sections: Sequence[str] = (),
        notes: Sequence[str] = (),
        show_winner: bool = True,
    ) -> None:
        """Print the table or the JSON, write --out and --report, and set the exit status."""
        self._diversion.close()
        for note in notes:
            say(note, err=True)
        if self.json:
            document = comparison.to_json()
            for row in document["models"]:
                row.update((rows or {}).get(row["name"], {}))
            typer.echo(_as_json({**document, **(extra or {})}))
        else:
            winner = [comparison.results[comparison.best].summary()] if show_winner else []
            say("\n\n".join(str(block) for block in (comparison, *winner, *sections)))
        if self.out:
            comparison.save(self.out)
            say(f"Saved the results in {self.out}", err=True)
        if self.report:
            from marglik.report import write_report

            write_report(comparison, self.report)
            say(f"Wrote the report to {self.report}", err=True)
        if not comparison.trusted:
            raise typer.Exit(NOT_TRUSTED)

    def _check(self) -> None:
        """Refuse now what would otherwise fail only after the run."""
        if self.workers is not None and self.scheduler is not None:
            raise InputError("Give --workers or --scheduler, not both: a cluster has its own size.")
        for flag, path in (("--out", self.out), ("--report", self.report)):
            if path is not None and not path.parent.is_dir():
                raise InputError(f"{flag} {path}: the folder {path.parent} does not exist.")


def comparing(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's last parameter, `run: RunOptions`, by the shared flags."""
    *own, last = inspect.signature(command, eval_str=True).parameters.values()

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> None:
        run = RunOptions(**{flag.name: arguments.pop(flag.name) for flag in SHARED_FLAGS})
        run._check()
        with run._diversion:
            if run.json:
                run._diversion.enter_context(stdout_to_stderr())
            command(**arguments, **{last.name: run})

    parameters = [*own, *SHARED_FLAGS]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_flags


def _as_json(document: Mapping[str, Any]) -> str:
    """Strict JSON: NumPy values become plain ones, and NaN and infinities become null."""
    loose = json.dumps(document, default=lambda value: value.tolist())
    return json.dumps(json.loads(loose, parse_constant=lambda _: None), indent=2)
