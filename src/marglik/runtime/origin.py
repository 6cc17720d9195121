"""Finding the line of the user's own code behind an error."""

import linecache
import sysconfig
import traceback
from pathlib import Path
from typing import Any

NOTE_START = "  File "
LIBRARY_FOLDERS = (Path(__file__).parent.parent, Path(sysconfig.get_path("stdlib")))


def note_origin(error: BaseException, otherwise: Any = None) -> None:
    """Note on `error` the user's innermost line, or else where the function `otherwise` starts."""
    if any(note.startswith(NOTE_START) for note in getattr(error, "__notes__", ())):
        return
    places: list[tuple[str, int | None]] = []
    if (code := getattr(otherwise, "__code__", None)) is not None:
        places.append((code.co_filename, code.co_firstlineno))
    cause: BaseException | None = error
    while cause is not None:
        places += [
            (each.filename, each.lineno) for each in traceback.extract_tb(cause.__traceback__)
        ]
        if isinstance(cause, SyntaxError) and cause.filename:
            places.append((cause.filename, cause.lineno))
        cause = cause.__cause__
    for file, line in reversed(places):
        if line and _is_the_users(Path(file)):
            text = linecache.getline(file, line).strip()
            error.add_note(f'{NOTE_START}"{file}", line {line}\n    {text}')
            return


def _is_the_users(file: Path) -> bool:
    installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return file.is_file() and not installed and not any(map(file.is_relative_to, LIBRARY_FOLDERS))
