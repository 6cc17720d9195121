"""Named priors joined into one map from latents."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from marglik.arrays import Bools, Floats, Values
from marglik.errors import PriorError
from marglik.numerics.rows import all_finite, finite_rows
from marglik.priors.base import as_prior, is_dependent
from marglik.priors.batched import slopes_of_inputs
from marglik.priors.families.family import Family, fused
from marglik.priors.prior import Prior
from marglik.priors.rows import count_rows
from marglik.priors.spaces.dependent import Dependent, Part
from marglik.priors.spaces.space import LatentSpace, PullBack
from marglik.priors.special.derivatives import pulled_back

# Dependent priors are tried on this many typical points when a model is made.
PROBE_POINTS = 7
# A dependent prior may be undefined once an earlier latent is past this (a mass of 2e-9).
FAR_OUT = 6.0
# For a larger array, gathering its latents with others' costs more than a call of its own.
MOST_FUSED = 64


@dataclass(frozen=True)
class Block:
    """Fixed scalar priors of one family, evaluated as one array."""

    prior: Family
    columns: slice | np.ndarray
    # Name -> where its elements lie in the block, and its shape.
    members: dict[str, tuple[int | slice, tuple[int, ...]]]


class JointPrior(LatentSpace):
    """The `Space` of a mapping from names to priors, SciPy distributions or functions.

    `entries` holds a Prior for each name, or the user's function where it is dependent; `columns`
    gives each name's latents, in the order declared, and `shapes` its shape.
    """

    def __init__(self, mapping: Mapping[str, Any]) -> None:
        self.entries: dict[str, Any] = {}
        self.columns: dict[str, slice] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._dependents: dict[str, Dependent] = {}
        self.ndim = 0
        natural: list[bool] = []
        discrete: list[bool] = []
        for name, entry in mapping.items():
            if not isinstance(name, str):
                raise PriorError(f"A parameter's name must be a string, not {name!r}.")
            if is_dependent(entry):
                with np.errstate(all="ignore"):
                    dependent = Dependent(name, entry, self._probe(), PROBE_POINTS)
                self._dependents[name], self.entries[name] = dependent, entry
                prior, flags = dependent.typical, (dependent.has_natural, dependent.is_discrete)
            else:
                prior = self.entries[name] = named_prior(name, entry)
                flags = prior.natural is not None and not prior.natural_is_linear, prior.is_discrete
            self.columns[name] = slice(self.ndim, self.ndim + prior.n_latent)
            self.shapes[name] = prior.shape
            self.ndim += prior.n_latent
            natural += [flags[0]] * prior.n_latent
            discrete += [flags[1]] * prior.n_latent
        self.names = tuple(self.entries)
        self.has_natural: Bools = np.array(natural, dtype=bool)
        self.is_discrete: Bools = np.array(discrete, dtype=bool)
        self._fuse()

    def _fuse(self) -> None:
        groups = defaultdict(list)
        self._unfused: dict[str, Prior] = {}
        for name, entry in self.entries.items():
            if isinstance(entry, Family) and entry.fusion_key is not None:
                groups[entry.fusion_key, name if entry.n_latent > MOST_FUSED else None].append(name)
            elif isinstance(entry, Prior):
                self._unfused[name] = entry
        self._blocks = [self._block(names) for names in groups.values()]

    def _block(self, names: list[str]) -> Block:
        members: dict[str, tuple[int | slice, tuple[int, ...]]] = {}
        indices: list[int] = []
        for name in names:
            start, shape = len(indices), self.shapes[name]
            indices += range(self.columns[name].start, self.columns[name].stop)
            members[name] = (slice(start, len(indices)) if shape else start, shape)
        adjacent = indices[-1] - indices[0] == len(indices) - 1
        columns = slice(indices[0], indices[-1] + 1) if adjacent else np.array(indices)
        return Block(fused([self.entries[name] for name in names]), columns, members)

    def _probe(self) -> Values:
        """Typical values of the parameters declared so far, starting with their centre."""
        self._fuse()
        latent = np.random.default_rng(0).normal(size=(PROBE_POINTS, self.ndim))
        latent[0] = 0
        return self.values(latent)

    @np.errstate(all="ignore")
    def values(self, latent: Floats) -> Values:
        """Map (n, ndim) latents to parameter values."""
        values = self._fixed_values(latent)
        for name in self._dependents:
            parts, _ = self._parts(name, values, latent)
            values[name] = _apply(parts, _from_latent, latent[:, self.columns[name]])
        return values

    def values_and_pull_back(self, latent: Floats) -> tuple[Values, PullBack]:
        """The values, and the chain rule from them back to these latents."""
        with np.errstate(all="ignore"):
            values, priors = self._fixed_values(latent), {}
            for name in self._dependents:
                priors[name], _ = self._parts(name, values, latent)
                values[name] = _apply(priors[name], _from_latent, latent[:, self.columns[name]])
        return values, partial(self._pull_back, latent, values, priors)

    @np.errstate(all="ignore")
    def _pull_back(
        self, latent: Floats, values: Values, priors: dict[str, list[Part]], given: Values
    ) -> Floats:
        along, slopes, n = np.zeros(latent.shape), dict(given), len(latent)
        for name in reversed(self._dependents):
            columns = self.columns[name]
            parts = [
                (rows, prior, (latent[rows, columns], values[name][rows], slopes[name][rows]))
                for rows, prior in priors[name]
            ]
            for rows, prior, at in parts:
                along[rows, columns] += prior.pull_back(*at)
            # Beside a batched prior there are only rows so far out that no sampler keeps them.
            rows, prior, at = parts[0]
            outputs = prior.argument_slopes(*at) if self._dependents[name].takes_batches else None
            if outputs is None or (passed := slopes_of_inputs(outputs)) is None:
                along += self._through_ancestors(name, latent, slopes[name])
                continue
            for parent, slope in passed.items():
                slopes[parent] = slopes[parent].copy()
                slopes[parent][rows] += slope
        for block in self._blocks:
            x, slope = (
                np.concatenate([each[name].reshape(n, -1) for name in block.members], axis=1)
                for each in (values, slopes)
            )
            along[:, block.columns] += block.prior.pull_back(latent[:, block.columns], x, slope)
        for name, prior in self._unfused.items():
            columns = self.columns[name]
            along[:, columns] += prior.pull_back(latent[:, columns], values[name], slopes[name])
        return along

    def _through_ancestors(self, name: str, latent: Floats, slope: Floats) -> Floats:
        """By differences, at the cost of two batches for each latent that the prior depends on."""
        ancestors = set(self._dependents[name].parents)
        for other in reversed(self._dependents):
            if other in ancestors:
                ancestors |= self._dependents[other].parents
        columns = [i for each in ancestors for i in range(self.ndim)[self.columns[each]]]
        return pulled_back(lambda moved: self.values(moved)[name], latent, slope, columns)

    def _fixed_values(self, latent: Floats) -> Values:
        values: Values = dict.fromkeys(self.entries)
        for block in self._blocks:
            flat = block.prior.quantile(latent[:, block.columns])
            for name, (where, shape) in block.members.items():
                value = flat[:, where]
                values[name] = value.reshape(len(flat), *shape) if len(shape) > 1 else value
        for name, prior in self._unfused.items():
            values[name] = prior._from_latent(latent[:, self.columns[name]])
        return values

    def _parts(self, name: str, values: Values, latent: Floats) -> tuple[list[Part], Any]:
        """The priors of one parameter, given the values and latents of those before it."""
        if name not in self._dependents:
            return [(slice(None), self.entries[name])], None
        earlier = {}
        for other in self.entries:
            if other == name:
                break
            earlier[other] = values[other]
        if len(latent) == 0:
            return [(slice(None), self._dependents[name].typical)], None
        before = latent[:, : self.columns[name].start]
        return self._dependents[name].parts(
            earlier, lambda: ~(np.abs(before) < FAR_OUT).all(axis=1), len(latent)
        )

    def to_chart(self, latent: Floats, mask: Bools) -> tuple[Floats, Floats]:
        """Chart points, and the log of the diagonal of d chart / d latent."""
        return self._convert(latent, mask & self.has_natural, forward=True)

    def from_chart(self, points: Floats, mask: Bools) -> tuple[Floats, Floats]:
        """Latents, and the same log diagonal. A row outside the prior's support holds NaN."""
        latent, log_slope = self._convert(points, mask & self.has_natural, forward=False)
        if not all_finite(latent):
            outside = ~finite_rows(latent)
            latent[outside] = log_slope[outside] = np.nan
        return latent, log_slope

    @np.errstate(all="ignore")
    def _convert(self, source: Floats, mask: Bools, forward: bool) -> tuple[Floats, Floats]:
        target, log_slope = np.array(source, dtype=float), np.zeros(source.shape)

        def convert(prior: Prior, rows: Any, columns: Any) -> None:
            step = prior.to_chart if forward else prior.from_chart
            converted = step(source[rows, columns], mask[columns])
            target[rows, columns], log_slope[rows, columns] = converted

        for block in self._blocks:
            if np.count_nonzero(mask[block.columns]):
                convert(block.prior, slice(None), block.columns)
        for name, prior in self._unfused.items():
            if np.count_nonzero(mask[self.columns[name]]):
                convert(prior, slice(None), self.columns[name])
        if charted := [name for name in self._dependents if mask[self.columns[name]].any()]:
            for name, parts in self._walk(source if forward else target, last=charted[-1]):
                for rows, prior in parts if name in charted else ():
                    convert(prior, rows, self.columns[name])
        return target, log_slope

    def _walk(self, latent: Floats, last: str) -> Iterator[tuple[str, list[Part]]]:
        """The priors of each dependent entry. The caller may fill in its latents meanwhile."""
        values = self._fixed_values(_finite(latent))
        for name in self._dependents:
            parts, _ = self._parts(name, values, latent)
            yield name, parts
            if name == last:
                return
            values[name] = _apply(parts, _from_latent, _finite(latent[:, self.columns[name]]))

    def beyond_limit(self, latent: Floats) -> Bools:
        """(n, ndim): where floats have run out, so that the value no longer follows its latent."""
        stuck = np.zeros(latent.shape, dtype=bool)
        values = self.values(latent) if self._dependents else {}
        with np.errstate(all="ignore"):
            for name, columns in self.columns.items():
                parts, undefined = self._parts(name, values, latent)
                stuck[:, columns] = _apply(parts, _beyond_limit, latent[:, columns])
                if undefined is not None:
                    stuck[undefined, columns] = True
        return stuck

    def label(self, coordinate: int) -> str:
        """The parameter that a latent belongs to, with its index if it is one element."""
        name = next(name for name, columns in self.columns.items() if coordinate < columns.stop)
        entry = self._dependents[name].typical if name in self._dependents else self.entries[name]
        if not (isinstance(entry, Family) and entry.shape):
            return name
        index = np.unravel_index(coordinate - self.columns[name].start, entry.shape)
        return f"{name}[{', '.join(map(str, index))}]"

    def describe_limit(self, coordinate: int) -> str:
        """Name the parameter and the limit that it met, as a clause for a warning."""
        return (
            f"{self.label(coordinate)!r} is so far into a tail of its prior that floating-point "
            "numbers cannot follow it"
        )

    def log_densities(self, values: Values) -> dict[str, Floats]:
        """The log prior density of each parameter, given those before it."""
        # Values drawn under another prior may be ones at which a dependent prior is undefined.
        anywhere = np.full((count_rows(values), self.ndim), np.inf)
        densities = {}
        with np.errstate(all="ignore"):
            for name in self.names:
                parts, undefined = self._parts(name, values, anywhere)
                densities[name] = _apply(parts, Prior.log_density, np.asarray(values[name]))
                if undefined is not None:
                    densities[name][undefined] = -np.inf
        return densities

    def to_latent(self, values: Values, rng: np.random.Generator) -> Floats:
        """(n, ndim) latents that map to `values`, with NaN where one is outside its prior."""
        latent = np.zeros((count_rows(values), self.ndim))
        for name in self.names:
            self._invert(name, values, latent, rng)
        return latent

    def giving(self, chosen: Values, latent: Floats, rng: np.random.Generator) -> Floats:
        """The same for some parameters alone. The others keep their latents."""
        latent = latent.copy()
        for name in filter(chosen.__contains__, self.names):
            earlier = self.values(_finite(latent)) if name in self._dependents else {}
            self._invert(name, earlier | {name: chosen[name]}, latent, rng)
        return latent

    @np.errstate(all="ignore")
    def _invert(self, name: str, values: Values, latent: Floats, rng: np.random.Generator) -> None:
        parts, given = self._parts(name, values, latent)[0], np.asarray(values[name])
        latent[:, self.columns[name]] = _apply(parts, lambda p, x: p.to_latent(x, rng), given)


def named_prior(name: str, entry: Any) -> Prior:
    """`entry` as a valid prior, or a PriorError that names the parameter."""
    try:
        prior = as_prior(entry)
        prior.check()
    except PriorError as error:
        raise PriorError(f"The prior of {name!r}: {error}") from None
    return prior


def _from_latent(prior: Prior, z: Floats) -> Any:
    return prior._from_latent(z)


def _beyond_limit(prior: Prior, z: Floats) -> Bools:
    return prior.beyond_limit(z)


def _finite(latent: Floats) -> Floats:
    return np.where(np.isfinite(latent), latent, 0.0)


def _apply(parts: list[Part], function: Callable[[Prior, Any], Any], batch: Any) -> Any:
    """`function` of each part's prior and rows, put back in the order of the batch."""
    pieces = [function(prior, batch[rows]) for rows, prior in parts]
    if len(parts) == 1:
        return pieces[0]
    return np.concatenate(pieces)[np.argsort(np.concatenate([rows for rows, _ in parts]))]
