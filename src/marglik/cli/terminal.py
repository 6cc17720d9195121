"""Writing to the user's terminal."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any

import typer

from marglik.text.encoding import encodable

STDOUT, STDERR = 1, 2
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(text: str, *, err: bool = False) -> None:
    """Print plain text. Control characters in users' names are shown, not obeyed."""
    text = CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)
    typer.echo(encodable(text, sys.stderr if err else sys.stdout), err=err)


def as_json(document: Mapping[str, Any]) -> str:
    from marglik.text.plain import plain

    return json.dumps(plain(document), indent=2)


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Divert whatever a model prints, from Python, compiled code or a worker process."""
    sys.stdout.flush()
    original = os.dup(STDOUT)
    os.dup2(STDERR, STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original, STDOUT)
        os.close(original)
