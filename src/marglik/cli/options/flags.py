"""The flags shared by every command that compares models."""

import inspect
import os
import re
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

RUN, OUTPUT, COSTLY = "Run", "Output", "Costly models"
SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
# Whoever gives such a name expects that format, or has named a file that must not be lost.
OTHER_FORMATS = {".csv", ".tsv", ".txt", ".xlsx", ".json", ".md", ".pdf", ".png", ".html", ".py"}


class Effort(StrEnum):
    quick = "quick"
    normal = "normal"
    thorough = "thorough"


class LogAxes(StrEnum):
    x = "x"
    y = "y"
    xy = "xy"
    none = "none"


def parse_count(text: str) -> int:
    """A whole number, which people also type as 1e6."""
    try:
        if float(text).is_integer():
            return int(float(text))
    except ValueError:
        pass
    raise typer.BadParameter(f"{text!r} is not a whole number such as 500000 or 5e5.")


def _duration(text: str) -> float:
    match = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([smhd]?)", text.strip())
    if match is None:
        raise typer.BadParameter(f"{text!r} is not a time such as 90, 30m, 12h or 2d.")
    return float(match[1]) * SECONDS_IN[match[2]]


def _level(text: str) -> float:
    """0.68, 68% or 68."""
    with suppress(ValueError):
        number = float(str(text).removesuffix("%"))
        level = number / 100 if number > 1 or str(text).endswith("%") else number
        if 0 < level < 1:
            return round(level, 12)
    raise typer.BadParameter(f"{text!r} is not a level such as 0.68 or 68%.")


def _table_or_folder(text: str) -> Path:
    path = Path(text).expanduser()
    return path / "predictions.csv" if path.is_dir() or text.endswith(("/", os.sep)) else path


def file_or_folder(default_name: str) -> Callable[[str], Path]:
    """A parser for a file to write. Given a folder, it names `default_name` there."""

    def parse(text: str) -> Path:
        path = Path(text).expanduser()
        if path.is_dir() or str(text).endswith(("/", os.sep)):
            return path / default_name
        suffix = Path(default_name).suffix
        if path.suffix.lower() in OTHER_FORMATS - {suffix}:
            raise typer.BadParameter(
                f"this writes a {suffix} file, so it will not overwrite or make {path.name}. For "
                "tables, use --json, or `marglik report` with --csv or --markdown."
            )
        return path

    return parse


def _picture(text: str) -> Path:
    path = Path(text).expanduser()
    if path.is_dir() or str(text).endswith(("/", os.sep)):
        return path / "fit.pdf"
    if path.suffix.lower() not in (".pdf", ".svg", ".png"):
        raise typer.BadParameter(f"{path.name} must end in .pdf, .svg or .png.")
    return path


def _flag(name: str, kind: Any, default: Any, panel: str, text: str, **more: Any) -> Any:
    spelling = more.pop("spelling", f"--{name.replace('_', '-')}")
    option = typer.Option(spelling, help=text, rich_help_panel=panel, **more)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
    )


# fmt: off
SHARED_FLAGS = (
    _flag("seed", int | None, None, RUN, "Fix the run's random numbers.", min=0, metavar="N"),
    _flag("tol", float, 0.01, RUN, "Target standard error of log Z, in nats.", metavar="ERROR"),
    _flag("effort", Effort, Effort.normal, RUN, "How hard to search for modes."),
    _flag("max_calls", int | None, None, RUN,
          "Most likelihood calls for each model; 10 million if not given.",
          parser=parse_count, metavar="N"),
    _flag("max_time", float | None, None, RUN,
          "Most time for each model: seconds, or 30m, 12h, 2d.", parser=_duration, metavar="TIME"),
    _flag("json", bool, False, OUTPUT, "Print JSON, and nothing else, on stdout."),
    _flag("out", Path | None, None, OUTPUT,
          "Save the results, for marglik.load and marglik report.",
          parser=file_or_folder("results.mlk"), metavar="FILE.mlk"),
    _flag("report", Path | None, None, OUTPUT, "Write an HTML report.",
          parser=file_or_folder("report.html"), metavar="FILE.html"),
    _flag("progress", bool | None, None, OUTPUT,
          "Show progress on stderr; by default, on a terminal and in a batch job.",
          spelling="--progress/--no-progress", show_default=False),
    _flag("workers", int | None, None, COSTLY, "Local processes to use; -1 for one a core.",
          metavar="N"),
    _flag("scheduler", str | None, None, COSTLY,
          "Use a cluster: a Dask scheduler's address or file, or 'mpi' under mpiexec.",
          metavar="ADDRESS"),
    _flag("checkpoint", Path | None, None, COSTLY,
          "Keep each model's progress in this folder; run again to resume.", metavar="FOLDER"),
    _flag("batch_size", int | None, None, COSTLY,
          "Always give a vectorized likelihood exactly this many points.", metavar="N"),
)
PREDICTION_FLAGS = (
    _flag("predict", Path | None, None, OUTPUT,
          "Write predictions, averaged over the models, to this CSV file. If it is a table of "
          "yours, they are made at its rows, and written to FILE-predicted.csv.",
          parser=_table_or_folder, metavar="FILE.csv"),
    _flag("at", Path | None, None, OUTPUT,
          "A table of the rows to predict at; by default, those of the data.", metavar="TABLE"),
    _flag("figure", Path | None, None, OUTPUT,
          "Draw the data, the curves and the residuals in this .pdf, .svg or .png file.",
          parser=_picture, metavar="FILE.pdf"),
    _flag("log_axes", LogAxes | None, None, OUTPUT,
          "The figure's logarithmic axes; by default they follow the data.", show_default=False),
    _flag("level", float, 0.95, OUTPUT, "The probability that each interval holds.",
          parser=_level, metavar="SHARE"),
)
# fmt: on
