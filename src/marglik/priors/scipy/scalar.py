"""Priors for the SciPy distributions that have no counterpart of our own."""

import copy
import sys
import warnings
from collections.abc import Hashable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import special

from marglik.arrays import Floats
from marglik.priors.families.discrete import Counting, Steps, edges_of
from marglik.priors.families.family import Family, Shape
from marglik.priors.prior import Prior, require, show
from marglik.priors.special.quantile_table import fit_cells, look_up
from marglik.priors.special.tails import latent_of_tails

NEW_STYLE_NAMES = {"ppf": "icdf", "isf": "iccdf", "logsf": "logccdf"}
TABLE_REACH = 6
TABLE_TOLERANCE = 1e-9
# Tail probabilities are ordinary floats up to the last of these latents.
TRIAL_LATENTS = np.concatenate([np.arange(TABLE_REACH, 9, 0.25), np.arange(9.0, 38)]).astype(float)
ROUND_TRIP_TOLERANCE = 0.01
# Where there is no time to try: a quantile computed from 1 - q is still good to 1e-4 here.
UNTRIED_REACH = 7.0
COUNTS_EACH_SIDE = 2**15


class Standard:
    """A SciPy distribution of either style, with its shapes but without loc and scale.

    `name` is set for SciPy's own families. Tables are built on first use, and only if `is_kept`
    says that this object will serve more than one batch.
    """

    def __init__(self, source: Any, shapes: tuple[Any, ...] = (), name: str | None = None) -> None:
        self.source, self.shapes, self.name = source, shapes, name
        self.low, self.high = (np.asarray(end, dtype=float) for end in self.call("support"))
        self.is_scalar = self.low.ndim == 0 and all(np.ndim(shape) == 0 for shape in shapes)
        self.is_kept = True

    def call(self, method: str, *x: Any) -> Any:
        if not hasattr(self.source, "rvs"):
            method = NEW_STYLE_NAMES.get(method, method)
        # Far tails upset SciPy's integrators and root finders. Their results are checked instead.
        with warnings.catch_warnings(action="ignore"):
            return getattr(self.source, method)(*x, *self.shapes)

    def latent(self, x: Floats) -> Floats:
        return latent_of_tails(self.call("logcdf", x), self.call("logsf", x))

    def quantile(self, z: Floats) -> Floats:
        if not (self.is_scalar and self.is_kept):
            return self._within_reach(z)
        x = self._bounded(look_up(self._cells, TABLE_REACH, z))
        if (missing := np.isnan(x)).any():
            x[missing] = self._within_reach(z[missing])
        return x

    def _exact(self, z: Any) -> Floats:
        # SciPy spends nothing on a NaN, so each element goes through just its nearer tail.
        tail = special.ndtr(-np.abs(z))
        below = self.call("ppf", np.where(z < 0, tail, np.nan))
        return np.where(z < 0, below, self.call("isf", np.where(z < 0, np.nan, tail)))

    def _within_reach(self, z: Floats) -> Floats:
        if not self.is_kept:
            z = np.clip(z, -UNTRIED_REACH, UNTRIED_REACH)
        elif (np.abs(z) > TABLE_REACH).any():
            z = np.clip(z, *self._reach)
        return self._exact(z)

    @cached_property
    def _reach(self) -> tuple[Floats, Floats]:
        """The latents between which SciPy's quantile agrees with its own distribution function."""
        return self._last_good(-TRIAL_LATENTS), self._last_good(TRIAL_LATENTS)

    def _last_good(self, trials: Floats) -> Floats:
        reach, good = trials[0], np.True_
        for z in trials[1:]:
            try:
                good = good & (np.abs(self.latent(self._exact(z)) - z) < ROUND_TRIP_TOLERANCE)
            except (ArithmeticError, RuntimeError, ValueError):
                break
            if not good.any():
                break
            reach = np.where(good, z, reach)
        return reach

    @cached_property
    def _cells(self) -> Floats:
        return fit_cells(lambda z: self._unbounded(self._exact(z)), TABLE_REACH, TABLE_TOLERANCE)

    @cached_property
    def _centre_and_width(self) -> tuple[float, float]:
        lower, centre, upper = self._exact(np.array([-1.0, 0.0, 1.0]))
        return centre, upper - lower

    def _unbounded(self, x: Floats) -> Floats:
        """A form of the value that grows gently with the latent, and so is easy to tabulate."""
        if np.isinf(self.low) and np.isinf(self.high):
            centre, width = self._centre_and_width
            return np.arcsinh((x - centre) / width)
        from_low = np.log(x - self.low) if np.isfinite(self.low) else 0.0
        return from_low - (np.log(self.high - x) if np.isfinite(self.high) else np.zeros_like(x))

    def _bounded(self, y: Floats) -> Floats:
        if np.isinf(self.low) and np.isinf(self.high):
            centre, width = self._centre_and_width
            return centre + width * np.sinh(y)
        if np.isinf(self.high):
            return self.low + np.exp(y)
        if np.isinf(self.low):
            return self.high - np.exp(-y)
        inset = (self.high - self.low) * special.expit(-np.abs(y))
        return np.where(y < 0, self.low + inset, self.high - inset)

    @cached_property
    def median(self) -> Floats:
        return np.asarray(self.call("ppf", 0.5), dtype=float)

    @cached_property
    def steps(self) -> Steps:
        """A table of the counts near the median, summed in logs to reach far into the tails."""
        first = float(max(self.low, self.median - COUNTS_EACH_SIDE))
        last = float(min(self.high, self.median + COUNTS_EACH_SIDE))
        before, after = self.call("logcdf", first - 1), self.call("logsf", last)
        log_masses = self.call("logpmf", np.arange(first, last + 1))
        return first, edges_of(log_masses, np.fmax(before, -np.inf), np.fmax(after, -np.inf))

    @property
    def sums_its_masses(self) -> bool:
        """Whether SciPy finds a tail probability by adding up every mass, however many."""
        method = getattr(type(self.source), "_cdf", None)
        return getattr(method, "__qualname__", "") == "rv_discrete._cdf"


class SciPyPrior(Family):
    """`loc + scale *` a Standard distribution. `arguments` also holds its shapes."""

    positive = ("scale",)

    def __init__(self, source: Any, name: str | None, shape: Shape, **arguments: Any) -> None:
        self.label = name or getattr(source, "name", None) or repr(source)
        self.unbounded = tuple(set(arguments) - {"loc", "scale"})
        super().__init__(shape, **arguments)
        if self.problem is not None:
            return
        *shapes, loc, scale = self.parameters
        self.parameters = loc, scale
        with self._deferring_problems():
            if name is not None and not any(shape.ndim for shape in shapes):
                self.standard = _known(name, *map(float, shapes))
            else:
                self.standard = Standard(source, tuple(shapes), name)
            low, high = self.standard.low, self.standard.high
            require(~np.isnan(low) & ~np.isnan(high), "SciPy rejects its arguments")

    def mark_dependent(self, for_one_point: bool) -> None:
        if self.problem is not None:
            return
        standard = self.standard
        if not (standard.name and standard.is_scalar) or (for_one_point and standard.shapes):
            self.standard = copy.copy(standard)
            self.standard.is_kept = False

    @property
    def fusion_key(self) -> Hashable | None:
        return self.standard if self.standard.is_scalar else None

    def _support(self) -> tuple[Any, Any]:
        loc, scale = self.parameters
        return loc + scale * self.standard.low, loc + scale * self.standard.high

    def argument_slopes(self, z: Floats, x: Floats, slope: Floats) -> None:
        return None  # Its shapes are not among its parameters.

    def _standardised(self, x: Floats) -> Floats:
        loc, scale = self.parameters
        return (x - loc) / scale

    def _latent(self, x: Floats) -> Floats:
        return self.standard.latent(self._standardised(x))

    def __repr__(self) -> str:
        plain = {"loc": "0", "scale": "1", "shape": "None"}
        shown = {name: show(value) for name, value in self.arguments.items()}
        given = ", ".join(f"{k}={v}" for k, v in shown.items() if v != plain.get(k))
        return self.label if "(" in self.label else f"{self.label}({given})"


class SciPyContinuous(SciPyPrior):
    """A continuous SciPy distribution, followed as far into its tails as SciPy is reliable."""

    def _quantile(self, z: Floats) -> Floats:
        loc, scale = self.parameters
        return loc + scale * self.standard.quantile(z)

    def _log_pdf(self, x: Floats) -> Floats:
        return self.standard.call("logpdf", self._standardised(x)) - np.log(self.parameters[1])

    def widened(self, factor: float) -> Prior:
        low, high = self.standard.low, self.standard.high
        anchor = np.where(np.isfinite(low), low, self.standard.median)
        anchor = np.where(np.isfinite(high) & np.isinf(low), high, anchor)
        anchor = np.where(np.isfinite(high) & np.isfinite(low), self.standard.median, anchor)
        loc, scale = self.parameters
        loc, scale = loc + (1 - factor) * scale * anchor, scale * factor
        wider = self.with_parameters((loc, scale), self.shape)
        wider.arguments = {**self.arguments, "loc": loc, "scale": scale}
        return wider


class SciPyDiscrete(SciPyPrior, Counting):
    """A SciPy distribution on whole numbers."""

    def _validate(self, strict: bool) -> None:
        super()._validate(strict)
        require(self.parameters[-2] == np.round(self.parameters[-2]), "loc must be a whole number")

    @property
    def fusion_key(self) -> None:
        return None

    @property
    def _ends(self) -> tuple[Any, Any]:
        least, most = super()._ends
        if self.standard.sums_its_masses:
            most = np.minimum(most, self._guess(np.zeros(())) + COUNTS_EACH_SIDE)
        return least, most

    def _guess(self, z: Floats) -> Floats:
        return self.parameters[0] + self.standard.median + np.zeros_like(z)

    def _steps(self) -> Steps | None:
        loc = self.parameters[0]
        if loc.ndim or not (self.standard.is_scalar and self.standard.is_kept):
            return None
        first, edges = self.standard.steps
        return first + float(loc), edges

    def _log_pdf(self, x: Floats) -> Floats:
        return self.standard.call("logpmf", self._standardised(x))


@lru_cache(maxsize=64)
def _known(name: str, *shapes: float) -> Standard:
    """One of SciPy's own families, shared so that a dependent prior finds its tables again."""
    return Standard(getattr(sys.modules["scipy.stats"], name), shapes, name)
