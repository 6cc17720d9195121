"""Turn the `start` of `evidence` into points for an engine to search from."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.priors.families.ordered import Ordered
from marglik.priors.rows import each_point, take_rows
from marglik.priors.spaces.joint import JointPrior
from marglik.priors.spaces.space import LatentSpace, Space
from marglik.priors.spaces.unconstrained import Unconstrained
from marglik.results.result import Result

COMPLETIONS = 200  # of a guess that leaves something out, drawn from the prior
MOST_GUESSES = 10_000


def guesses_from(start: Any, space: Space) -> tuple[Floats, ...]:
    """A set of points for each guess, in which whatever the guess leaves out varies."""
    if start is None:
        return ()
    is_list = isinstance(start, Iterable) and not isinstance(start, Mapping | str)
    given = list(start) if is_list else [start]
    if len(given) > MOST_GUESSES:
        raise InputError(f"start takes up to {MOST_GUESSES:,} guesses, not {len(given):,}.")
    rng = np.random.default_rng(0)
    return tuple(_points(space, _as_values(each, space), rng) for each in given)


def _as_values(guess: Any, space: Space) -> Mapping[str, Any]:
    known = ", ".join(map(repr, space.names))
    if isinstance(guess, Result):
        posterior = guess.posterior
        if not len(posterior) or not (shared := [n for n in space.names if n in posterior.values]):
            raise InputError(
                f"The result in start has no draws of any of this model's parameters: {known}."
            )
        best = take_rows(posterior.values, np.array([posterior.log_likelihoods.argmax()]))
        return next(each_point({name: best[name] for name in shared}, 1))
    if not isinstance(guess, Mapping):
        raise InputError(
            "start takes a guess such as {'a': 0.5}, a list of guesses, or an earlier Result, "
            f"not a {type(guess).__name__}."
        )
    if unknown := [name for name in guess if name not in space.names]:
        raise InputError(f"start names {unknown[0]!r}, but the model's parameters are {known}.")
    return guess


def _points(space: Space, guess: Mapping[str, Any], rng: np.random.Generator) -> Floats:
    if not isinstance(space, LatentSpace):
        from marglik.engines.atoms.guesses import completions
        from marglik.priors.atoms.space import AtomSpace

        assert isinstance(space, AtomSpace)
        return completions(space, guess, rng)
    if not isinstance(space, JointPrior | Unconstrained):
        raise InputError(
            "A unit-cube model has no map back from parameters to the cube, so it cannot take "
            "start. State its priors by name."
        )
    values = {k: np.array(v) for k, v in space.values(space.sample(COMPLETIONS, rng)).items()}
    lengths = {name: _fill(name, values, given) for name, given in guess.items()}
    for name, length in lengths.items():
        if isinstance(space.entries.get(name), Ordered) and values[name].ndim == 2:
            # A component that changes its place in the order takes its other values along.
            rows, order = np.arange(COMPLETIONS)[:, None], values[name].argsort(axis=1)
            for other in lengths:
                if lengths[other] == length and values[other].shape[1:2] == order.shape[1:]:
                    values[other] = values[other][rows, order]
    latent = space.to_latent(values, rng)
    if not (inside := np.isfinite(latent).all(axis=1)).any():
        culprit = space.label(int((~np.isfinite(latent)).all(axis=0).argmax()))
        raise InputError(f"start puts {culprit!r} outside its prior, or on its very edge.")
    return np.unique(latent[inside], axis=0)


def _fill(name: str, values: dict[str, np.ndarray], given: Any) -> int | None:
    """Write a guess into every row. An array may be short, as from a fit with fewer components."""
    shape = values[name].shape[1:]
    try:
        given = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"start needs numbers for {name!r}, not {given!r}.") from None
    given = given[None] if given.ndim == len(shape) - 1 else given
    if given.shape[1:] != shape[1:] or given.ndim != len(shape) or given.shape > shape:
        hint = "" if shape else " For several guesses, give a list of them."
        raise InputError(f"start gives {name!r} the shape {given.shape}, not {shape}.{hint}")
    values[name] = values[name].astype(float)
    values[name][(slice(None), *map(slice, given.shape))] = given
    return len(given) if shape else None
