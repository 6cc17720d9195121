"""Priors as plain JSON data, so that a saved result needs no pickle."""

import importlib
import inspect
import pkgutil
from typing import Any

import numpy as np

from marglik.errors import InputError
from marglik.priors import families
from marglik.priors.atoms.flux import Flux
from marglik.priors.base import as_prior
from marglik.priors.families.loadings import Triangle
from marglik.priors.prior import Prior
from marglik.priors.scipy.scalar import SciPyPrior

# Every prior in a file of `families` can be saved, under the name of its class.
FAMILIES: dict[str, Any] = {"Flux": Flux} | {
    name: kind
    for file in pkgutil.iter_modules(families.__path__, f"{families.__name__}.")
    for name, kind in vars(importlib.import_module(file.name)).items()
    if inspect.isclass(kind) and issubclass(kind, Prior) and not inspect.isabstract(kind)
}


def to_spec(prior: Any) -> dict[str, Any] | None:
    """JSON data for `from_spec`; None for a prior that only the user's code can make again."""
    if isinstance(prior, SciPyPrior) and prior.problem is None and prior.standard.name:
        head = {"family": "scipy", "name": prior.standard.name}
    elif FAMILIES.get(type(prior).__name__) is type(prior):
        head = {"family": type(prior).__name__}
    else:
        return None
    arguments = {k: _encoded(v) for k, v in prior.arguments.items() if v is not None}
    return None if None in arguments.values() else {**head, "arguments": arguments}


def from_spec(spec: dict[str, Any]) -> Prior:
    """The prior that `to_spec` described."""
    try:
        arguments = {name: _decoded(value) for name, value in spec["arguments"].items()}
        if spec["family"] == "scipy":
            return _scipy_prior(spec["name"], **arguments)
        return FAMILIES[spec["family"]](**arguments)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"This saved prior cannot be read: {repr(spec)[:200]}") from error


def _scipy_prior(name: str, shape: Any = None, **arguments: Any) -> Prior:
    from scipy import stats  # Slow to import, and rarely needed.

    family = getattr(stats, name)
    if isinstance(family, stats.rv_discrete):
        del arguments["scale"]
    elif not isinstance(family, stats.rv_continuous):
        raise ValueError(name)
    prior: Any = as_prior(family(**arguments))
    return prior if shape is None else prior.expanded(shape)


def _encoded(value: Any) -> Any:
    if isinstance(value, Prior):
        return to_spec(value)
    if isinstance(value, list) and value and isinstance(value[0], Triangle):
        return {"triangles": [[part.tolist() for part in each] for each in value]}
    array = np.asarray(value)
    if array.dtype.kind == "f" and not np.isfinite(array).all():  # JSON has no infinity.
        return {"floats": array.astype(str).tolist()}
    return array.tolist()


def _decoded(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "triangles" in value:
        return [Triangle(*map(np.array, each)) for each in value["triangles"]]
    return np.array(value["floats"]).astype(float) if "floats" in value else from_spec(value)
