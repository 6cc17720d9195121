"""Another width for a prior that has ends, whose middle seldom means anything."""

from typing import Any

import numpy as np

from marglik.arrays import Floats
from marglik.priors.families.continuous import LogUniform, Uniform
from marglik.priors.families.ordered import Ordered
from marglik.priors.scipy.scalar import SciPyContinuous


def rescaled(prior: Any, factor: float, bulk: Floats | None = None) -> Any:
    """`prior`, `factor` times as wide; None if it has no width.

    A parameter keeps its sign. A flat prior closes in on `bulk`, the ends of the posterior.
    """
    if isinstance(prior, Ordered):
        whole = None if bulk is None else np.array([bulk[0].min(), bulk[1].max()])
        base = rescaled(prior.base, factor, whole)
        return base and Ordered(**{**prior.arguments, "prior": base})
    if type(prior) is LogUniform and factor < 1 and bulk is not None:
        low, high = map(np.log, prior.parameters)
        return _with_ends(prior, *np.exp(_narrowed(low, high, factor, np.log(bulk))))
    if type(prior) is Uniform:
        low, high = prior.parameters
        if factor >= 1 or bulk is None:
            start = _widened_start(low, high, factor)
            return Uniform(
                **{**prior.arguments, "low": start, "high": start + factor * (high - low)}
            )
        # A range that holds zero is a guess at a size, and shrinks toward zero as far as it can.
        wanted = np.where((low <= 0) & (high >= 0), factor * low, np.nan)
        return _with_ends(prior, *_narrowed(low, high, factor, bulk, wanted))
    wider = prior.widened(factor)
    if isinstance(prior, SciPyContinuous) and factor > 1:
        (loc, scale), ends = prior.parameters, (prior.standard.low, prior.standard.high)
        if np.isfinite(ends[0]).all() and np.isfinite(ends[1]).all():
            start = _widened_start(loc + scale * ends[0], loc + scale * ends[1], factor)
            loc, scale = start - factor * scale * ends[0], factor * scale
            wider = prior.with_parameters((loc, scale), prior.shape)
            wider.arguments = {**prior.arguments, "loc": loc, "scale": scale}
    return wider


def _widened_start(low: Any, high: Any, factor: float) -> Floats:
    """About the middle, except that an end goes no nearer to zero than 1 / `factor` of the way."""
    width = factor * (high - low)
    start = (low + high - width) / 2
    if factor > 1:
        start = np.where(low >= 0, np.maximum(start, low / factor), start)
        start = np.where(high <= 0, np.minimum(start, high / factor - width), start)
    return start[()] if isinstance(start, np.ndarray) else start


def _narrowed(low: Any, high: Any, factor: float, bulk: Floats, wanted: Any = np.nan) -> Floats:
    """Ends inside the old ones, around the bulk, and as near to the `wanted` start as that lets."""
    width = factor * (high - low)
    centred = (bulk[0] + bulk[1] - width) / 2
    is_free = np.isfinite(wanted) & (width > bulk[1] - bulk[0])
    start = np.where(is_free, np.clip(wanted, bulk[1] - width, bulk[0]), centred)
    start = np.clip(start, low, high - width)
    return np.array([start, start + width])


def _with_ends(prior: Any, low: Floats, high: Floats) -> Any:
    """Rounding must not carry an end past the old one."""
    low, high = np.maximum(low, prior.parameters[0]), np.minimum(high, prior.parameters[1])
    return type(prior)(**{**prior.arguments, "low": low[()], "high": high[()]})
