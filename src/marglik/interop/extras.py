"""Import an optional library, or say how to install it."""

from importlib import import_module
from typing import Any

from marglik.errors import MissingExtraError


def require_extra(name: str, user: str) -> Any:
    """The module of the extra called `name`, which `user` needs."""
    try:
        return import_module(name)
    except ImportError as error:
        raise MissingExtraError(f"{user} needs {name}: pip install 'marglik[{name}]'") from error
