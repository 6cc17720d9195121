"""bilby's priors as a map from the unit cube, checked against their own density and draws.

`PriorDict.rescale` is not used: it returns a joint prior's values in the wrong order, hands them
to conditional priors half made, ignores their bounds, and picks among their modes at random.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from bilby.core import prior as theirs
from bilby.core.utils import random

from marglik.arrays import Floats
from marglik.errors import PriorError
from marglik.interop.translation.samples import differing_columns

CHECK_DRAWS, CHECK_POINTS = 500, 15
CUBE_STEP = 1e-6
# A typical gap, in nats. An `Interped` prior's `rescale` follows its density only roughly.
DENSITY_TOLERANCE = 0.02

Point = dict[str, Any]


@dataclass(frozen=True)
class Single:
    """One parameter, perhaps conditional on others."""

    keys: tuple[str]
    prior: Any

    @property
    def needs(self) -> Sequence[str]:
        return getattr(self.prior, "required_variables", ())

    def rescale(self, u: Floats, point: Point) -> Floats:
        return np.ravel(self.prior.rescale(u[0], **{key: point[key] for key in self.needs}))

    def log_density(self, x: Floats, point: Point) -> Any:
        return self.prior.ln_prob(x[0], **{key: point[key] for key in self.needs})


@dataclass(frozen=True)
class Joint:
    """The parameters of a joint prior in its own order, then its mode if it has several."""

    keys: tuple[str, ...]
    dist: Any
    needs = ()

    @property
    def has_modes(self) -> bool:
        return len(self.keys) > len(self.dist)

    def rescale(self, u: Floats, point: Point) -> Floats:
        if not self.has_modes:
            return np.ravel(self.dist.rescale(u))
        mode = int(np.searchsorted(self.dist.cumweights[:-1], u[-1]))
        return np.append(self.dist.rescale(u[:-1], mode=mode), mode)

    def log_density(self, x: Floats, point: Point) -> Any:
        # bilby's density leaves out the weights of the modes.
        return np.nan if self.has_modes else self.dist.ln_prob(x)


class Transform:
    """Maps the unit cube to the values of `names`: the sampled keys, then any joint modes."""

    def __init__(self, priors: Any, keys: Sequence[str], fixed: Mapping[str, Any]) -> None:
        self.priors, self.keys, self.fixed = priors, list(keys), dict(fixed)
        self.blocks = _parents_first(list(_blocks(priors, keys)), set(fixed))
        every = [key for block in self.blocks for key in block.keys]
        self.names = self.keys + [key for key in every if key not in self.keys]
        self.columns = [[self.names.index(key) for key in block.keys] for block in self.blocks]
        self.bounds = {
            key: (priors[key].minimum, priors[key].maximum)
            for key in keys
            if isinstance(priors[key], theirs.MultivariateGaussian)
            and np.isfinite([priors[key].minimum, priors[key].maximum]).any()
        }

    def __call__(self, u: Floats) -> Floats:
        point, x = dict(self.fixed), np.empty(len(self.names))
        for block, columns in zip(self.blocks, self.columns, strict=True):
            x[columns] = block.rescale(u[columns], point)
            point.update(zip(block.keys, x[columns], strict=True))
        return x

    def within_bounds(self, point: Point) -> bool:
        return all(low <= point[key] <= high for key, (low, high) in self.bounds.items())

    def check(self) -> None:
        """Raise PriorError unless this map gives bilby's own prior."""
        cube = np.random.default_rng(0).uniform(0, 1, (CHECK_DRAWS, len(self.names)))
        ours = np.array([self(u) for u in cube])
        points = [dict(zip(self.names, x, strict=True)) | self.fixed for x in ours]
        for block, columns in zip(self.blocks, self.columns, strict=True):
            _check_density(block, cube[:CHECK_POINTS, columns], points[:CHECK_POINTS])
        ours = ours[[self.within_bounds(point) for point in points], : len(self.keys)]
        if len(ours) >= CHECK_POINTS and (odd := differing_columns(ours, self._their_draws())):
            _refuse(self.keys[odd[0]], "gives other draws by `rescale` than by `sample`")

    def _their_draws(self) -> Floats:
        state = random.rng.bit_generator.state
        if any(block.needs for block in self.blocks):
            # A condition need not take arrays, and a plain PriorDict would ignore it.
            source = theirs.ConditionalPriorDict(dict(self.priors))
            draws = [source.sample_subset(self.keys) for _ in range(CHECK_DRAWS)]
            table = np.array([np.hstack([draw[key] for key in self.keys]) for draw in draws])
        else:  # One at a time, bilby draws within a joint prior's bounds mode by mode.
            columns = self.priors.sample_subset(self.keys, size=CHECK_DRAWS)
            table = np.column_stack([columns[key] for key in self.keys])
        random.rng.bit_generator.state = state
        return table


def _blocks(priors: Any, keys: Sequence[str]) -> Iterator[Single | Joint]:
    joint = {priors[key].name: key for key in keys if isinstance(priors[key], theirs.JointPrior)}
    for key in keys:
        prior = priors[key]
        if not isinstance(prior, theirs.JointPrior):
            yield Single((key,), prior)
        elif absent := [name for name in prior.dist.names if name not in joint]:
            _refuse(key, f"is joint with {absent[0]!r}, which is not sampled from that joint prior")
        elif prior.name == prior.dist.names[0]:
            members = tuple(joint[name] for name in prior.dist.names)
            mode = (f"{'_'.join(members)}_mode",) if getattr(prior.dist, "nmodes", 1) > 1 else ()
            yield Joint(members + mode, prior.dist)


def _parents_first(waiting: list[Single | Joint], known: set[str]) -> list[Single | Joint]:
    ordered = []
    while waiting:
        ready = [block for block in waiting if known.issuperset(block.needs)]
        if not ready:
            absent = next(key for key in waiting[0].needs if key not in known)
            _refuse(waiting[0].keys[0], f"depends on {absent!r}, which cannot be drawn before it")
        ordered += ready
        known = known.union(*(block.keys for block in ready))
        waiting = [block for block in waiting if block.keys[0] not in known]
    return ordered


def _check_density(block: Single | Joint, cube: Floats, points: Sequence[Point]) -> None:
    """The slope of `rescale` must undo the density, up to a constant.

    Users' own priors often state no density or an unnormalised one, and discrete ones no slope.
    """
    point, gaps = points[0], []
    steps = CUBE_STEP * np.eye(cube.shape[1])
    for u in cube:
        slopes = [block.rescale(u + h, point) - block.rescale(u - h, point) for h in steps]
        with np.errstate(all="ignore"):
            density = np.ravel(block.log_density(block.rescale(u, point), point))[0]
            gaps.append(np.linalg.slogdet(slopes).logabsdet + density)
    finite = np.array(gaps)[np.isfinite(gaps)]
    if len(finite) and np.median(np.abs(finite - np.median(finite))) > DENSITY_TOLERANCE:
        remedy = " (give it a finer grid)" if hasattr(getattr(block, "prior", None), "yy") else ""
        _refuse(block.keys[0], f"has a `rescale` that does not follow its density{remedy}")


def _refuse(key: str, reason: str) -> NoReturn:
    raise PriorError(f"The bilby prior of {key!r} {reason}.")
