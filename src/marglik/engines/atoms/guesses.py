"""Turn a user's guess, which may leave anything out, into rows of an AtomSpace."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np

from marglik.arrays import Floats, Values
from marglik.errors import InputError
from marglik.priors.atoms.family import AtomFamily
from marglik.priors.atoms.space import AtomSpace
from marglik.priors.atoms.values import AtomValues

COMPLETIONS = 128
# The share of rows with just the atoms guessed, where the prior allows so few. The rest have more.
NO_MORE_ATOMS = 0.75


def completions(space: AtomSpace, guess: Mapping[str, Any], rng: np.random.Generator) -> Floats:
    """Rows that agree with `guess`; whatever it leaves out is drawn from the prior.

    A family is a mapping from attributes to one value for each atom, as in a posterior draw.
    """
    _check_names(guess, space.names, "the model")
    points = space.sample(COMPLETIONS, rng)
    for name in space.ordinary.names:  # In order, since a prior may depend on those before it.
        if name in guess:
            values = space.ordinary.values(points[:, : space.n_ordinary])
            shape = space.ordinary.shapes[name]
            value = _numbers(guess[name], repr(name))
            if value.shape not in ((), shape):
                raise InputError(f"start gives {name!r} the shape {value.shape}, not {shape}.")
            values[name] = np.broadcast_to(value, (COMPLETIONS, *shape))
            columns = space.ordinary.columns[name]
            points[:, columns] = space.ordinary.to_latent(values, rng)[:, columns]
            points = _inside(points, repr(name))
    for family in space.families:
        if family.name in guess:
            points = _with_atoms(space, family, guess[family.name], points, rng)
    return space.trimmed(points)


def _with_atoms(
    space: AtomSpace, family: AtomFamily, guess: Any, points: Floats, rng: np.random.Generator
) -> Floats:
    given, count = _attributes(family, guess)
    allowed = np.flatnonzero(np.isfinite(family.log_count_prior))
    if count > family.max_count:
        raise InputError(
            f"start gives {count} atoms for {family.name!r}, whose prior allows at most "
            f"{family.max_count}. Give several guesses, as a list, with fewer atoms in each."
        )
    fewest = allowed[allowed >= count][0]
    counts = np.maximum(family.counts(points), fewest)
    counts[rng.random(len(points)) < NO_MORE_ATOMS] = fewest
    points = space.widened(points, counts.max())
    points[:, family.count_column] = counts
    family.atoms(points)[:] = rng.standard_normal(family.atoms(points).shape)
    for attribute in family.priors:
        if attribute in given and count:
            family.assign(points, attribute, given[attribute], rng)
            points = _inside(points, f"{attribute!r} of {family.name!r}")
    return points


def _attributes(family: AtomFamily, guess: Any) -> tuple[Values, int]:
    """Each attribute's values as (atoms, *shape), and the number of atoms."""
    if not isinstance(guess, Mapping):
        raise InputError(
            f"start must give {family.name!r} as a mapping from its attributes to one value for "
            f"each atom, such as {{{next(iter(family.priors))!r}: [0.2, 0.7]}}; got {guess!r}."
        )
    _check_names(guess, tuple(family.priors), repr(family.name))
    given = {}
    for name, each in guess.items():
        values, shape = _numbers(each, f"{name!r} of {family.name!r}"), family.shapes[name]
        given[name] = values = values[None] if values.shape == shape else values
        if values.size and (values.ndim == 0 or values.shape[1:] != shape):
            raise InputError(
                f"start must give {name!r} of {family.name!r} one value of shape {shape} for each "
                f"atom, but it has the shape {np.shape(each)}."
            )
    if isinstance(guess, AtomValues):
        given = {name: values[guess.active] for name, values in given.items()}
    lengths = {name: len(values) for name, values in given.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(
            f"start must give every attribute of {family.name!r} for the same number of atoms, or "
            f"leave it out; the numbers are {lengths}."
        )
    return given, max(lengths.values(), default=0)


def _check_names(guess: Mapping[str, Any], names: tuple[str, ...], owner: str) -> None:
    for name in guess:
        if name not in names:
            close = get_close_matches(str(name), names, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"It has {', '.join(names)}."
            raise InputError(f"start names {name!r}, which {owner} does not have. {remedy}")


def _numbers(value: Any, label: str) -> Floats:
    try:
        return np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"start must give numbers for {label}; got {value!r}.") from None


def _inside(points: Floats, label: str) -> Floats:
    """Rows that the prior allows, repeated to make up the number. An end of a range is allowed."""
    rows = np.flatnonzero(~np.isnan(points).any(axis=1))
    if not len(rows):
        raise InputError(f"start puts {label} outside its prior. Move it, or leave it out.")
    return np.nan_to_num(points[np.resize(rows, len(points))], posinf=8.0, neginf=-8.0)
