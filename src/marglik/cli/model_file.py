"""Finding the models that a Python file defines."""

import inspect
import sys
import types
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from marglik.errors import InputError, MarglikError
from marglik.model import Model
from marglik.runtime.origin import note_origin


class Found(NamedTuple):
    """A model, with its possible names from the most to the least wanted."""

    model: Model
    names: tuple[str, ...]


def load_models(sources: Sequence[str]) -> dict[str, Model]:
    """The models of each FILE.py[:NAME[,NAME...]], by name."""
    modules: dict[Path, types.ModuleType] = {}
    found: dict[int, Found] = {}
    for source in sources:
        path, wanted = _split(source)
        if path not in modules:
            modules[path] = _execute(path, f"_marglik_models_{len(modules)}")
        for each in _select(vars(modules[path]), wanted, path):
            longest = (f"{path.stem}:{each.names[-1]}", f"{path}:{each.names[-1]}")
            found.setdefault(id(each.model), Found(each.model, (*each.names, *longest)))
    uses = Counter(name for each in found.values() for name in set(each.names))
    return {next(n for n in names if uses[n] == 1): model for model, names in found.values()}


def _split(source: str) -> tuple[Path, list[str]]:
    file, wanted = source, ""
    if not Path(source).exists() and ".py:" in source:
        stem, _, wanted = source.partition(".py:")
        file = f"{stem}.py"
    path = Path(file).expanduser()
    if not path.is_file():
        raise InputError(f"{file} is a folder." if path.is_dir() else f"There is no file {file}.")
    if path.suffix not in (".py", ""):
        raise InputError(
            f"{file} is not a Python file. `marglik run` takes a .py file that defines models; "
            "see `marglik --help` for the commands that take tables and saved results."
        )
    return path, [name.strip() for name in wanted.split(",") if name.strip()]


def _execute(path: Path, module_name: str) -> types.ModuleType:
    """As `python FILE` would, but for the `__main__` block."""
    module = sys.modules[module_name] = types.ModuleType(module_name)
    module.__file__ = file = str(path.resolve())
    cloudpickle.register_pickle_by_value(module)  # Workers cannot import it.
    sys.path.insert(0, str(path.resolve().parent))
    arguments, sys.argv = sys.argv, [str(path)]
    try:
        with _users_code(f"Loading {path}"):
            exec(compile(path.read_bytes(), file, "exec"), vars(module))
    finally:
        sys.argv = arguments
    return module


@contextmanager
def _users_code(doing: str) -> Iterator[None]:
    try:
        yield
    except MarglikError as error:
        note_origin(error)
        raise
    except (Exception, SystemExit) as error:
        detail = error.msg if isinstance(error, SyntaxError) else error
        failure = InputError(f"{doing} raised {type(error).__name__}: {detail}")
        failure.__cause__ = error
        note_origin(failure)
        raise failure from error


def _select(variables: Mapping[str, Any], wanted: list[str], path: Path) -> list[Found]:
    public = [(name, value) for name, value in variables.items() if not name.startswith("_")]
    # A collection names its members better than the variable of the loop that filled it.
    public.sort(key=lambda pair: isinstance(pair[1], Model))
    everything = [each for name, value in public for each in _within(name, value)]
    if not wanted and not everything:
        raise InputError(
            f"{path} defines no models. Assign a marglik.Model, or a dict of them, to a variable "
            "outside any function and any `if __name__ == '__main__'` block; or name a function "
            f"that returns them, as in {path}:make_models."
        )
    chosen = [] if wanted else everything
    for name in wanted:
        matches = _within(name, variables.get(name)) or [e for e in everything if name in e.names]
        if not matches and callable(function := variables.get(name)) and _takes_nothing(function):
            with _users_code(f"Calling {name}()"):
                matches = _within(name, function())
        if not matches:
            known = ", ".join(dict.fromkeys(each.names[0] for each in everything)) or "none"
            raise InputError(f"{name!r} is not a model in {path}. Its models: {known}.")
        chosen += matches
    return chosen


def _within(variable: str, value: Any) -> list[Found]:
    if isinstance(value, Model):
        return [Found(value, (value.name or variable, variable))]
    if isinstance(value, dict):
        members = [(key, each) for key, each in value.items() if isinstance(each, Model)]
        return [
            Found(
                each,
                (key if isinstance(key, str) else each.name or str(key), f"{variable}[{key!r}]"),
            )
            for key, each in members
        ]
    if isinstance(value, list | tuple):
        members = [
            (f"{variable}[{i}]", each) for i, each in enumerate(value) if isinstance(each, Model)
        ]
        return [Found(each, (each.name or place, place)) for place, each in members]
    return []


def _takes_nothing(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return False
    return True
