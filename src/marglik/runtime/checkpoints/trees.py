"""Trees of marglik's dataclasses as JSON and arrays, so that a checkpoint needs no pickle."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
Records = Mapping[str, type]  # by names that stay the same wherever the classes move
NO_RECORDS: Records = {}
SEQUENCES = {"tuple": tuple, "list": list}


class UnknownRecord(Exception):
    """A tree holds a record that this version lacks, or that now has other fields."""


def flatten(tree: Any, arrays: Arrays, records: Records = NO_RECORDS) -> Any:
    """A JSON value for `tree`. Its arrays are added to `arrays`, each one once."""
    names: dict[int, str] = {}
    record_names = {kind: name for name, kind in records.items()}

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
        if (kind := type(node)) in record_names:
            fields = {name: walk(getattr(node, name)) for name in _field_names(kind)}
            return {"record": record_names[kind], "fields": fields}
        if isinstance(node, Mapping):
            return {"dict": [[walk(key), walk(value)] for key, value in node.items()]}
        if kind in (tuple, list):
            return {kind.__name__: [walk(each) for each in node]}
        raise TypeError(f"A checkpoint cannot hold a {kind.__name__}: list it in `records`.")

    return walk(tree)


def rebuild(tree: Any, arrays: Mapping[str, np.ndarray], records: Records = NO_RECORDS) -> Any:
    """The inverse of `flatten`. Only the classes in `records` are ever built from a file."""

    def walk(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "array" in node:
            return arrays[node["array"]]
        if "scalar" in node:
            return np.dtype(node["dtype"]).type(node["scalar"])
        if "record" in node:
            fields = {name: walk(each) for name, each in node["fields"].items()}
            try:
                return records[node["record"]](**fields)
            except (KeyError, TypeError) as error:
                raise UnknownRecord(node["record"]) from error
        if "dict" in node:
            return {walk(key): walk(value) for key, value in node["dict"]}
        ((name, items),) = node.items()
        return SEQUENCES[name](map(walk, items))

    return walk(tree)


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
