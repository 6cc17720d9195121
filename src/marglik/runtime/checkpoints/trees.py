"""Trees of marglik's dataclasses as JSON and arrays, so that a checkpoint needs no pickle."""

import dataclasses
import hashlib
import importlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
SEQUENCES = {"tuple": tuple, "list": list}


class UnknownClass(Exception):
    """A tree holds a class that this version lacks, or that now has other fields."""


def flatten(tree: Any, arrays: Arrays) -> Any:
    """A JSON value for `tree`. Its arrays are added to `arrays`, each one once."""
    names: dict[int, str] = {}

    def store(array: np.ndarray) -> str:
        name = f"a{len(arrays)}"
        arrays[name] = array
        return name

    def walk(node: Any) -> Any:
        if isinstance(node, np.ndarray):
            if id(node) not in names:
                names[id(node)] = store(node)
            return {"array": names[id(node)]}
        if isinstance(node, np.generic):
            return {"scalar": node.item(), "dtype": node.dtype.str}
        if node is None or isinstance(node, str | int | float):
            return node
        if dataclasses.is_dataclass(node) or hasattr(node, "_fields"):
            kind = type(node)
            fields = {name: walk(getattr(node, name)) for name in _field_names(kind)}
            return {"class": f"{kind.__module__}:{kind.__qualname__}", "fields": fields}
        if isinstance(node, Mapping):
            return {"dict": [[walk(key), walk(value)] for key, value in node.items()]}
        if isinstance(node, tuple | list):
            return {"tuple" if isinstance(node, tuple) else "list": [walk(each) for each in node]}
        raise TypeError(f"A checkpoint cannot hold a {type(node).__name__}.")

    return walk(tree)


def rebuild(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]]
    if "scalar" in node:
        return np.dtype(node["dtype"]).type(node["scalar"])
    if "class" in node:
        kind = _own_class(node["class"], set(node["fields"]))
        return kind(**{name: rebuild(each, arrays) for name, each in node["fields"].items()})
    if "dict" in node:
        return {rebuild(key, arrays): rebuild(value, arrays) for key, value in node["dict"]}
    ((name, items),) = node.items()
    return SEQUENCES[name](rebuild(each, arrays) for each in items)


def digest(tree: Any) -> str:
    """Equal for equal contents, however they are laid out or shared in memory."""
    total = hashlib.sha256()

    def add(node: Any) -> None:
        if isinstance(node, np.ndarray):
            total.update(f"{node.dtype.str}{node.shape}".encode())
            total.update(repr(node.tolist()).encode() if node.dtype.hasobject else node.tobytes())
        elif isinstance(node, np.random.Generator):
            add(node.bit_generator.state)
        elif isinstance(node, np.random.SeedSequence):
            add(node.generate_state(4))
        elif dataclasses.is_dataclass(node):
            add([getattr(node, name) for name in _field_names(type(node))])
        elif isinstance(node, Mapping):
            add(list(node.items()))
        elif isinstance(node, tuple | list):
            total.update(f"[{len(node)}".encode())
            for each in node:
                add(each)
        else:
            total.update(json.dumps(flatten(node, {})).encode() + b",")

    add(tree)
    return total.hexdigest()


def _field_names(kind: Any) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind) if field.init]
    return list(kind._fields)


def _own_class(name: str, fields: set[str]) -> Any:
    """Only a record defined inside marglik may be built from a file."""
    module, _, qualified = name.partition(":")
    if not module.startswith("marglik.") or "__" in module:
        raise UnknownClass(name)
    try:
        kind = getattr(importlib.import_module(module), qualified)
        if kind.__module__ == module and set(_field_names(kind)) == fields:
            return kind
    except (ImportError, AttributeError) as error:
        raise UnknownClass(name) from error
    raise UnknownClass(name)
