"""The `marglik` command. Each command imports what it needs only when it runs."""

import functools
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, NoReturn

import typer

from marglik._version import __version__
from marglik.cli.commands import (
    changepoints,
    factors,
    fit,
    mixture,
    occam,
    peaks,
    regress,
    report,
    run,
)
from marglik.cli.loading import quick_imports, shorten_blas_spin
from marglik.cli.terminal import STDERR, STDOUT, say
from marglik.errors import MarglikError, ModelError
from marglik.runtime.signals import Terminated

MODEL_FAILED, BAD_INPUT, INTERRUPTED, TERMINATED = 1, 2, 130, 143

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        say(f"marglik {__version__}")
        raise typer.Exit


@app.callback(
    epilog="Exit status: 0 done, 1 the model failed, 2 bad input, 3 done but not trusted."
)
def marglik(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Which model do the data support, and why? Compare models by their Bayesian evidence."""


def _with_plain_errors(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def guarded(**arguments: Any) -> None:
        try:
            command(**arguments)
        except BrokenPipeError:
            raise  # Typer ends quietly when a pager closes.
        except (MarglikError, OSError) as error:
            status = MODEL_FAILED if isinstance(error, ModelError) else BAD_INPUT
            _leave(f"Error: {error}", error, status)
        except KeyboardInterrupt as error:
            _leave("Interrupted.", error, INTERRUPTED)
        except Terminated as error:
            _leave("Terminated.", error, TERMINATED)

    return guarded


def _leave(message: str, error: BaseException, status: int) -> NoReturn:
    say("\n".join([message, *getattr(error, "__notes__", ())]), err=True)
    raise typer.Exit(status) from None


for command in (
    run.run,
    occam.occam,
    factors.factors,
    fit.fit,
    regress.regress,
    mixture.mixture,
    peaks.peaks,
    changepoints.changepoints,
    report.report,
):
    app.command(command.__name__)(_with_plain_errors(command))


def main() -> None:
    shorten_blas_spin()
    # Typer builds the flags of every command that it holds, which is slow.
    asked = [each for each in app.registered_commands if [each.name] == sys.argv[1:2]]
    app.registered_commands = asked or app.registered_commands
    try:
        with quick_imports():
            commands = typer.main.get_command(app)
        commands(prog_name="marglik")
    finally:
        # A model's C or Fortran code empties its own buffers at exit; keep that out of the JSON.
        with suppress(BrokenPipeError):
            sys.stdout.flush()
        os.dup2(STDERR, STDOUT)
