"""One family of atoms within the rows of an AtomSpace."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marglik.arrays import Bools, Floats, Ints, Values
from marglik.errors import PriorError
from marglik.priors.atoms.entry import Atoms
from marglik.priors.atoms.values import AtomValues
from marglik.priors.base import Prior
from marglik.priors.families.continuous import Exponential
from marglik.priors.rows import take_rows
from marglik.priors.spaces.dependent import Dependent, Part
from marglik.priors.spaces.joint import (
    FAR_OUT,
    PROBE_POINTS,
    JointPrior,
    _apply,
    is_dependent,
    named_prior,
)


@dataclass(frozen=True)
class Size:
    """A coordinate that may add up when atoms merge, and the prior in whose units it would."""

    coordinate: int
    prior: Prior


class AtomFamily:
    """Reads one `Atoms` entry out of rows, and maps its latents to values.

    `header`, `slot_size` and `start` place it in a row; AtomSpace sets them.
    """

    header: int
    slot_size: int
    start: int

    def __init__(
        self, name: str, atoms: Atoms, index: int, ordinary: JointPrior, earlier: list[str]
    ) -> None:
        self.name, self.index, self.ordinary = name, index, ordinary
        self.count_column = ordinary.ndim + index
        self.log_count_prior = atoms.log_count_prior
        self.min_count, self.max_count = atoms.min_count, atoms.max_count
        self.columns: dict[str, slice] = {}
        self.priors: dict[str, Prior | Dependent] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.sizes: list[Size] = []
        self.ndim = 0
        self._earlier = earlier
        rng = np.random.default_rng(0)
        spread = np.minimum(np.arange(PROBE_POINTS), 1)[:, None]  # The first probe is the centre.
        probe = self._given(
            ordinary.values(spread * rng.normal(size=(PROBE_POINTS, ordinary.ndim)))
        )
        for attribute, entry in atoms.attributes.items():
            if not isinstance(attribute, str) or isinstance(entry, Atoms):
                raise PriorError(
                    f"The attributes of {name!r} must map names to priors for one atom."
                )
            typical = self._add(attribute, entry, probe)
            latent = spread * rng.normal(size=(PROBE_POINTS, typical.n_latent))
            probe[attribute] = _apply(
                self._parts(attribute, probe, spread < 0), Prior.from_latent, latent
            )
        self.is_dependent = any(isinstance(prior, Dependent) for prior in self.priors.values())

    @cached_property
    def parents(self) -> list[int]:
        """The ordinary coordinates that the attributes' priors depend on, found by varying each."""
        ndim = self.ordinary.ndim
        if not (self.is_dependent and ndim):
            return []
        points = np.full((ndim + 1, ndim), 0.1)
        points[1:] += np.eye(ndim)
        latent, rows = np.full((ndim + 1, self.ndim), FAR_OUT / 2), np.arange(ndim + 1)
        flat = self._flat_values(latent, points, self.ordinary.values(points), rows)
        table = np.hstack([each.reshape(ndim + 1, -1) for each in flat.values()])
        return np.flatnonzero((table[1:] != table[0]).any(axis=1)).tolist()

    def _add(self, attribute: str, entry: object, probe: Values) -> Prior:
        label = f"{self.name}.{attribute}"
        if is_dependent(entry):
            with np.errstate(all="ignore"):
                dependent = Dependent(label, entry, probe, PROBE_POINTS)  # type: ignore[arg-type]
            self.priors[attribute], typical = dependent, dependent.typical
        else:
            self.priors[attribute] = typical = named_prior(label, entry)
        if typical.shape == () and typical.n_latent == 1 and not typical.is_discrete:
            # A dependent size is most often a scale family, of which this is a fair stand-in.
            self.sizes.append(
                Size(self.ndim, Exponential(mean=1) if is_dependent(entry) else typical)
            )
        self.columns[attribute] = slice(self.ndim, self.ndim + typical.n_latent)
        self.shapes[attribute] = typical.shape
        self.ndim += typical.n_latent
        return typical

    def counts(self, points: Floats) -> Ints:
        return points[:, self.count_column].astype(np.intp)

    def atoms(self, points: Floats) -> Floats:
        """A writable (n, capacity, ndim) view of the latents."""
        capacity = (points.shape[1] - self.header) // self.slot_size
        slots = points[:, self.header :].reshape(len(points), capacity, self.slot_size)
        return slots[:, :, self.start : self.start + self.ndim]

    def active(self, points: Floats) -> Bools:
        return np.arange(self.atoms(points).shape[1]) < self.counts(points)[:, None]

    def values(self, points: Floats, ordinary: Values) -> AtomValues:
        """Padded values. Only atoms that exist are transformed, and one more a row for padding."""
        counts = self.counts(points)
        active = np.arange(counts.max(initial=1)) < counts[:, None]
        rows, slots = np.nonzero(active)
        padded_rows = np.arange(len(points) if self.is_dependent else 1)
        latent = np.concatenate(
            [self.atoms(points)[rows, slots], np.zeros((len(padded_rows), self.ndim))]
        )
        flat = self._flat_values(latent, points, ordinary, np.concatenate([rows, padded_rows]))
        where = np.empty(active.shape, dtype=np.intp)
        where[:] = len(rows) + padded_rows[:, None]
        where[rows, slots] = np.arange(len(rows))
        return AtomValues({name: each[where] for name, each in flat.items()}, active)

    def log_density(self, atoms: AtomValues, ordinary: Values) -> Floats:
        """The log prior of each row's count and of its atoms' values."""
        rows = np.nonzero(atoms.active)[0]
        flat = {name: np.asarray(each)[atoms.active] for name, each in atoms.items()}
        total = np.zeros(len(rows))
        for name, parts in self._walk(
            flat, take_rows(self._given(ordinary), rows), np.ones((len(rows), 1), bool)
        ):
            total += _apply(parts, Prior.log_density, flat[name])
        log_count = np.append(self.log_count_prior, -np.inf)[
            np.minimum(atoms.count, self.max_count + 1)
        ]
        return log_count + np.bincount(rows, total, minlength=len(atoms.active))

    def hold_values(self, old: Floats, new: Floats, rng: np.random.Generator) -> Floats:
        """Rewrite the latents of `new`, whose ordinary parameters differ, to keep `old`'s values.

        Returns the change in the log prior density of those values.
        """
        rows, slots = np.nonzero(self.active(old))
        if not (self.is_dependent and len(rows)):
            return np.zeros(len(old))
        before, after = (self.ordinary.values(p[:, : self.ordinary.ndim]) for p in (old, new))
        flat = self._flat_values(self.atoms(old)[rows, slots], old, before, rows)
        change = np.zeros(len(rows))
        for sign, points, ordinary in ((-1, old, before), (1, new, after)):
            given, far = take_rows(self._given(ordinary), rows), self._far_out(points)[rows]
            for name, parts in self._walk(flat, given, far):
                if isinstance(self.priors[name], Dependent):
                    with np.errstate(invalid="ignore"):
                        change += sign * _apply(parts, Prior.log_density, flat[name])
                    if points is new:
                        latent = _apply(parts, lambda prior, x: prior.to_latent(x, rng), flat[name])
                        self.atoms(new)[rows, slots, self.columns[name]] = latent
        total = np.bincount(rows, change, minlength=len(old))
        return np.where(np.isfinite(total) & np.isfinite(new).all(axis=1), total, -np.inf)

    def assign(self, points: Floats, name: str, values: Floats, rng: np.random.Generator) -> None:
        """Give one attribute of each row's first atoms these values: NaN latents if it cannot."""
        rows, slots = np.indices((len(points), len(values))).reshape(2, -1)
        ordinary = self.ordinary.values(points[:, : self.ordinary.ndim])
        flat = self._flat_values(self.atoms(points)[rows, slots], points, ordinary, rows)
        given, anywhere = take_rows(self._given(ordinary), rows), np.ones((len(rows), 1), bool)
        parts = dict(self._walk(flat, given, anywhere))[name]
        latent = _apply(parts, lambda prior, x: prior.to_latent(x, rng), values[slots])
        self.atoms(points)[rows, slots, self.columns[name]] = latent

    def _flat_values(self, latent: Floats, points: Floats, ordinary: Values, rows: Ints) -> Values:
        """The values of a list of atoms, each of which belongs to one of `rows`."""
        flat: Values = {}
        given, far = {}, np.zeros((0, 1), dtype=bool)
        if self.is_dependent:
            given = take_rows(self._given(ordinary), rows)
            far = np.hstack([self._far_out(points)[rows], np.abs(latent) > FAR_OUT])
        for name, parts in self._walk(flat, given, far):
            flat[name] = _apply(parts, Prior.from_latent, latent[:, self.columns[name]])
        return flat

    def _walk(self, flat: Values, given: Values, far: Bools) -> Iterator[tuple[str, list[Part]]]:
        """The priors of each attribute in turn. The caller may fill in `flat` meanwhile."""
        for name in self.priors:
            yield name, self._parts(name, given, far)
            given = {**given, name: flat[name]}

    def _parts(self, name: str, given: Values, far: Bools) -> list[Part]:
        prior = self.priors[name]
        if isinstance(prior, Prior):
            return [(slice(None), prior)]
        if not len(far):
            return [(slice(None), prior.typical)]
        with np.errstate(all="ignore"):
            return prior.parts(given, lambda: far.any(axis=1), len(far))[0]

    def _given(self, ordinary: Values) -> Values:
        return {name: ordinary[name] for name in self._earlier}

    def _far_out(self, points: Floats) -> Bools:
        return np.abs(points[:, : self.ordinary.ndim]).max(axis=1, initial=0)[:, None] > FAR_OUT
