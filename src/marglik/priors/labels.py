"""Labels for the elements of array parameters, such as the names of groups."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from marglik.errors import InputError
from marglik.priors.spaces.space import Space

Labels = dict[str, tuple[tuple[str, ...], ...]]


def checked_labels(labels: Any, space: Space, has_derived: bool) -> Labels:
    """The labels as text. A name that is no parameter's may be that of a derived quantity."""
    if labels is None:
        return {}
    if not isinstance(labels, Mapping):
        raise InputError(f"labels must map names to labels, not be {repr(labels)[:80]}.")
    checked = {name: _axes(name, axes) for name, axes in labels.items()}
    values = space.values(space.sample(1, np.random.default_rng(0))) if checked else {}
    for name, axes in checked.items():
        if name not in values and not has_derived:
            raise InputError(f"labels names {name!r}, which is not a parameter.")
        counts = tuple(map(len, axes))
        if isinstance(value := values.get(name), np.ndarray) and value.shape[1:] != counts:
            raise InputError(
                f"The labels of {name!r} fit the shape {counts}, but its shape is "
                f"{value.shape[1:]}. Give one sequence for each axis, with one label an element."
            )
    return checked


def _axes(name: str, given: Any) -> tuple[tuple[str, ...], ...]:
    axes: list[Any] = list(given) if _is_sequence(given) else [None]
    if not all(map(_is_sequence, axes)):
        raise InputError(
            f"The labels of {name!r} must be one sequence for each axis, as in "
            f"{{{name!r}: [['north', 'south']]}}."
        )
    return tuple(tuple(map(str, axis)) for axis in axes)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | set | Mapping)
