"""The flags and the output common to every command that compares models."""

from __future__ import annotations

import functools
import inspect
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from marglik.cli.loading import quick_imports
from marglik.cli.options.flags import PREDICTION_FLAGS, SHARED_FLAGS
from marglik.cli.options.predicting import Request
from marglik.cli.terminal import as_json, say, stdout_to_stderr
from marglik.errors import InputError, UntrustedResultWarning
from marglik.runtime.parallel.clusters import connect

if TYPE_CHECKING:
    from marglik.engines.contract import Effort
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
    effort: Effort = "normal"
    out: Path | None = None
    report: Path | None = None
    progress: bool | None = None
    workers: Any = None  # Once --scheduler is connected, the cluster.
    scheduler: str | None = None
    max_calls: int | None = None
    max_time: float | None = None
    checkpoint: Path | None = None
    batch_size: int | None = None
    predict: Path | None = None
    at: Path | None = None
    figure: Path | None = None
    log_axes: str | None = None
    level: float = 0.95
    _request: Request | None = field(default=None, repr=False)
    _diversion: ExitStack = field(default_factory=ExitStack, repr=False)

    def compare(
        self, models: Mapping[str, Model | Result], model_prior: Mapping[str, float] | None = None
    ) -> Comparison:
        """Run the models under the shared flags."""
        with quick_imports():
            from marglik.inference import compare

        self.check_predictions(models)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UntrustedResultWarning)  # The table says so.
            return compare(
                models,
                model_prior=model_prior,
                tol=self.tol,
                rng=self.seed,
                effort=self.effort,
                max_calls=self.max_calls,
                max_time=self.max_time,
                workers=self.workers,
                checkpoint=self.checkpoint,
                progress=self.progress,
                batch_size=self.batch_size,
            )

    def check_predictions(self, models: Mapping[str, Model | Result]) -> None:
        """Refuse models that cannot do what --predict asks. `compare` calls this first."""
        if self._request is not None:
            self._request.check(models)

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
        """Print the table or the JSON, write the files asked for, and set the exit status."""
        document = comparison.to_json()
        for row in document["models"]:
            if "compare_seed" in (settings := comparison.results[row["name"]].settings):
                document["seed"] = settings["compare_seed"]
            row.update((rows or {}).get(row["name"], {}))
        blocks = [comparison.summary()] if len(comparison.results) > 1 or not show_winner else []
        if show_winner:
            blocks.append(comparison.results[comparison.best].summary(self.level))
        try:
            self.show({**document, **(extra or {})}, "\n\n".join([*blocks, *sections]), notes)
        finally:  # A closed pipe must not cost the files.
            self.write(comparison)

    def show(self, document: Mapping[str, Any], text: str, notes: Sequence[str] = ()) -> None:
        """The first half of `finish`: notes on stderr, then the JSON or the text."""
        self._diversion.close()
        for note in notes:
            say(note, err=True)
        say(as_json(document) if self.json else text)

    def write(self, comparison: Comparison, pooled: Comparison | None = None) -> None:
        """The second half: --out, --report, --predict and the exit status.

        `pooled` predicts instead, where `comparison` holds only the best of many models.
        """
        # These call the model's functions again, and what they print must stay out of the JSON.
        with stdout_to_stderr() if self.json else nullcontext():
            self._write_files(comparison, pooled)
        if not comparison.trusted:
            raise typer.Exit(NOT_TRUSTED)

    def _write_files(self, comparison: Comparison, pooled: Comparison | None) -> None:
        if self.out:
            comparison.save(self.out)
            say(f"Saved the results in {self.out}", err=True)
        if self.report:
            from marglik.report import write_report

            write_report(comparison, self.report, level=self.level)
            say(f"Wrote the report to {self.report}", err=True)
        if self.figure:
            self._draw(comparison, self.figure)
        if self._request is not None:
            try:
                self._request.write(pooled or comparison, self.level, pooled is not None)
            except InputError as error:
                if comparison.trusted:
                    raise
                say(f"No predictions were written. {error}", err=True)

    def _draw(self, comparison: Comparison, path: Path) -> None:
        """Which model wins decides whether there is a curve, so that is no error in the input."""
        from marglik.report.fit_plot import write_fit

        try:
            write_fit(comparison, path, self.level, self.log_axes)
            say(f"Drew the fit in {path}", err=True)
        except InputError as error:
            say(f"No figure was drawn. {error}", err=True)

    def _check(self, arguments: Mapping[str, Any]) -> None:
        """Refuse now what would otherwise fail, or do harm, only after the run."""
        if self.workers is not None and self.scheduler is not None:
            raise InputError("Give --workers or --scheduler, not both: a cluster has its own size.")
        request = self._request = Request.of(self.predict, self.at, arguments)
        sources = (*_inputs(arguments), self.checkpoint, request and request.source)
        taken = {os.path.realpath(path) for path in sources if path}
        predictions = request.target if request else None
        targets = {"--out": self.out, "--report": self.report, "--predict": predictions}
        for flag, path in (targets | {"--figure": self.figure}).items():
            if path is None:
                continue
            if os.path.realpath(path) in taken:
                raise InputError(f"{flag} {path} would overwrite another file of this command.")
            taken.add(os.path.realpath(path))
            folder = next(each for each in path.expanduser().resolve().parents if each.exists())
            if not folder.is_dir() or not os.access(folder, os.W_OK):
                raise InputError(f"{flag} {path}: cannot write in {folder}.")


def _inputs(arguments: Mapping[str, Any]) -> Iterator[str]:
    """The command's own arguments that might name a file."""
    for value in arguments.values():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, str | Path):
                yield re.sub(r"(?<=\.py):.*", "", str(each))


def comparing(
    command: Callable[..., None] | None = None, *, predicts: bool = False, **defaults: Any
) -> Any:
    """Replace a command's last parameter, `run: RunOptions`, by the shared flags.

    `@comparing(tol=0.1)` gives a flag another default. `predicts=True` adds --predict, --figure and
    their kin, for models that have `predict=`; the command's own tables should follow `run.level`.
    """
    if command is None:
        return functools.partial(comparing, predicts=predicts, **defaults)
    flags = (*SHARED_FLAGS, *(PREDICTION_FLAGS if predicts else ()))
    return with_run_options(
        command, [flag.replace(default=defaults.get(flag.name, flag.default)) for flag in flags]
    )


def with_run_options(command: Callable[..., None], flags: Sequence[inspect.Parameter]) -> Any:
    """The same for any of the flags that `RunOptions` holds."""
    *own, last = inspect.signature(command, eval_str=True).parameters.values()

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> None:
        run = RunOptions(**{flag.name: arguments.pop(flag.name) for flag in flags})
        run._check(arguments)
        with ExitStack() as cluster, run._diversion:
            if run.json:
                run._diversion.enter_context(stdout_to_stderr())
            if run.scheduler is not None:
                run.workers = cluster.enter_context(connect(run.scheduler))
                if run.workers is None:
                    return  # An MPI rank that has done its work.
            command(**arguments, **{last.name: run})

    parameters = [*own, *flags]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_flags
