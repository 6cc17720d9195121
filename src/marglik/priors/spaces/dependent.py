"""A prior that depends on earlier parameters."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from marglik.arrays import Floats, Values
from marglik.errors import PriorError
from marglik.priors.base import as_prior
from marglik.priors.batched import Batched
from marglik.priors.families.family import Family
from marglik.priors.prior import Prior, require
from marglik.priors.rows import describe_row, each_point, take_rows

# The rows of a batch that one prior serves.
Part = tuple[slice | np.ndarray, Prior]


class Dependent:
    """Turns the user's function of one point into priors for a batch.

    The function is tried on the whole batch at once. That route is kept only if it matches the
    function called row by row on `probe`, a few typical values of the earlier parameters. The
    first of them is the prior's centre.
    """

    def __init__(self, name: str, function: Callable[[Any], Any], probe: Values, n: int) -> None:
        self.name, self.function = name, function
        points = [_Watched(point) for point in each_point(probe, n)]
        singly = [self._at(point, probe, row) for row, point in enumerate(points)]
        self.parents = set().union(*(point.read for point in points)) or set(probe)
        self.typical = singly[0]
        self._require_valid(self.typical, probe, 0)
        singly = [_marked(prior, for_one_point=True) for prior in singly]
        for row, prior in enumerate(singly):
            self._require_valid(prior, probe, row)
        self.has_natural = all(p.natural is not None for p in singly)
        self.is_discrete = any(p.is_discrete for p in singly)
        self.takes_batches = self._matches(singly, probe)

    def parts(self, earlier: Values, far_out: Callable[[], Any], n: int) -> tuple[list[Part], Any]:
        """The priors for a batch, and the rows (if any) at which the function gave no valid one.

        That is an error unless the row is `far_out`, where a prior such as Normal(10, 1) on a
        scale has a negligible mass below zero. The prior at the centre stands in there.
        """
        if self.takes_batches and (prior := self._for_batch(earlier)) is not None:
            return [(slice(None), prior)], None
        far = far_out()
        if self.takes_batches and far.any() and not far.all():
            near = np.flatnonzero(~far)
            if (prior := self._for_batch(take_rows(earlier, near))) is not None:
                parts, undefined = self._by_row(earlier, np.flatnonzero(far), far)
                return [(near, prior), *parts], undefined
        return self._by_row(earlier, np.arange(n), far)

    def _for_batch(self, earlier: Values) -> Prior | None:
        try:
            batch = {name: Batched(values, name=name) for name, values in earlier.items()}
            prior = _marked(as_prior(self.function(batch)), for_one_point=False)
        except Exception:  # The loop over rows reports any failure that is the user's.
            return None
        return prior if prior.problem is None and prior.shape == self.typical.shape else None

    def _by_row(self, earlier: Values, rows: np.ndarray, far: Any) -> tuple[list[Part], Any]:
        undefined = np.zeros(len(far), dtype=bool)
        priors = []
        for row, point in zip(rows, each_point(take_rows(earlier, rows), len(rows)), strict=True):
            try:
                prior = _marked(self._at(point, earlier, row), for_one_point=True)
                self._require_valid(prior, earlier, row)
            except PriorError:
                if not far[row]:
                    raise
                prior, undefined[row] = self.typical, True
            priors.append(prior)
        return list(_stacked(rows, priors)), undefined

    def _at(self, point: Values, earlier: Values, row: int) -> Prior:
        try:
            return as_prior(self.function(point))
        except KeyError as error:
            raise PriorError(
                f"The prior of {self.name!r} asks for {error}, but it may use only the parameters "
                f"listed before it: {', '.join(earlier) or 'none'}."
            ) from error
        except Exception as error:
            raise PriorError(
                f"The prior of {self.name!r} failed at {describe_row(earlier, row)}: "
                f"{type(error).__name__}: {error}"
            ) from error

    def _require_valid(self, prior: Prior, earlier: Values, row: int) -> None:
        try:
            prior.check()
            require(
                (prior.shape, prior.n_latent) == (self.typical.shape, self.typical.n_latent),
                f"its shape is {prior.shape} here but {self.typical.shape} elsewhere. "
                "For an unknown number of components, use Atoms.",
            )
        except PriorError as error:
            where = describe_row(earlier, row)
            raise PriorError(f"The prior of {self.name!r} at {where}: {error}") from None

    def _matches(self, singly: list[Prior], probe: Values) -> bool:
        batched = self._for_batch(probe)
        if batched is None:
            return False
        z: Floats = np.random.default_rng(0).normal(size=(len(singly), batched.n_latent))
        expected = np.concatenate([p.from_latent(z[[row]]) for row, p in enumerate(singly)])
        try:
            return np.allclose(batched.from_latent(z), expected, rtol=1e-6, atol=0)
        except (TypeError, ValueError):
            return False


class _Watched(dict[str, Any]):
    """A point that notes which of its parameters are read."""

    def __init__(self, point: Values) -> None:
        super().__init__(point)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)


def _marked(prior: Prior, for_one_point: bool) -> Prior:
    prior = copy.copy(prior)  # The function may return one that the user also uses elsewhere.
    prior.mark_dependent(for_one_point)
    return prior


def _stacked(rows: np.ndarray, priors: list[Prior]) -> Iterator[Part]:
    """Join the rows whose priors are of one family, so that only making them needs a loop."""
    groups: Mapping[Any, list[tuple[int, Any]]] = defaultdict(list)
    for row, prior in zip(rows, priors, strict=True):
        key = prior.fusion_key if isinstance(prior, Family) else None
        groups[row if key is None else key].append((row, prior))
    for members in groups.values():
        first = members[0][1]
        if len(members) > 1:
            parameters = [
                np.stack([np.broadcast_to(v, first.shape) for v in same] if first.shape else same)
                for same in zip(*(prior.parameters for _, prior in members), strict=True)
            ]
            first = first.with_parameters(parameters, first.shape)
            first.is_batched = True
        yield np.array([row for row, _ in members]), first
