"""Fit a map to draws and their gradients, by the Fisher divergence (Hyvarinen 2005).

Where the map is exact, each draw's gradient is minus its standard normal variable. The fit
minimises the squares of their sums. Its noise vanishes as the fit improves, whereas a fit to draws
alone loses half a nat for each of its parameters over each draw.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.gradient.maps.curvature import Curvature
from marglik.engines.gradient.maps.roots import Pulls, SparseRoot, SpectralRoot
from marglik.engines.gradient.maps.transport import Hubs, Transport
from marglik.engines.gradient.maps.warps import Skews

FIRST_SWEEPS, LATER_SWEEPS = 5, 8
EXACT_FIT, GOOD_FIT = 0.3, 3.0  # losses past which no further sweep, or no other form, is tried
WORTHWHILE_FORM = 1.5  # how many times less loss a costlier form must have
WORTHWHILE_SWEEP = 0.85  # one that keeps more of the loss than this is the last
STEP_LENGTHS = (1.0, 0.3)
LARGEST_CHANGE = 1.5  # of a log scale, in one step
STEEPEST_AXIS = 3.0
RIDGE = 1e-9
WORTHWHILE_SKEW = 0.1  # of the variance of the log weights; less does not repay the arithmetic
POOR_FIT = 0.15  # the loss for each coordinate at which the curvature may be doing harm


@dataclass(frozen=True)
class Sample:
    """Draws and gradients of the coordinates that are not hubs, and the features of the hubs."""

    values: Floats
    slopes: Floats
    features: Floats


class Trial:
    """A map, and the sample as it sees it."""

    def __init__(self, transport: Transport, sample: Sample) -> None:
        self.transport, self.sample = transport, sample
        self.scales = np.exp(sample.features @ transport.log_scales)
        self.shaped = (sample.values - sample.features @ transport.means) / self.scales
        self.shaped_slopes = sample.slopes * self.scales
        self.x = transport.root.solve(self.shaped, sample.features)
        self.slopes = transport.root.times(self.shaped_slopes, sample.features, transposed=True)
        self.misses = self.x + self.slopes
        # Lengths and not their squares, so that a few draws deep in a tail do not decide the fit.
        lengths = np.sqrt(np.vecdot(self.misses, self.misses))
        self.weights = 1 / (lengths + 1e-3)
        self.loss = np.nan_to_num(lengths.mean() ** 2, nan=np.inf)
        self.tail_loss = np.quantile(lengths, 0.98) ** 2

    @property
    def stiffness(self) -> Floats:
        """The gradient that the map expects at one fixed offset from each draw's mean."""
        offset = np.broadcast_to(np.cos(np.arange(self.x.shape[1]) ** 2), self.x.shape)
        return self.transport.root.solve(offset, self.sample.features, True) / self.scales

    @cached_property
    def skewed(self) -> Transport:
        skews = Skews.fit(self.x, self.slopes)
        return replace(self.transport, skews=skews if skews.gain > WORTHWHILE_SKEW else None)


def fit_transport(
    draws: Floats,
    slopes: Floats,
    log_p: Floats,
    hubs: Ints,
    shape: Hubs,
    curvatures: Iterator[Curvature],
) -> Transport:
    """The draws need be fair only given their hubs, whose `shape` is already known."""
    best = None
    for curvature in curvatures:
        best = _better(_fitted(draws, slopes, hubs, shape, curvature), best)
        if best.loss < GOOD_FIT or best.skewed.skews is not None:
            break
    if best is None or not best.loss < POOR_FIT * draws.shape[1]:
        # The gradients are ruled by a few stiff places, so moments may be the better guide.
        plain = _from_moments(draws, hubs, shape)
        if best is None or not _misfit(best.skewed, draws, log_p) < _misfit(plain, draws, log_p):
            return plain
    return best.skewed


def _from_moments(draws: Floats, hubs: Ints, shape: Hubs) -> Transport:
    rest = np.setdiff1d(np.arange(draws.shape[1]), hubs)
    features = shape.features.at(shape.standardised(draws[:, hubs]))
    means = np.zeros((features.shape[1], len(rest)))
    lines, log_scales = features[:, : 1 + len(hubs)], np.zeros(means.shape)
    means[: 1 + len(hubs)] = _regress(lines, draws[:, rest], np.ones(len(draws)))
    log_scales[0] = np.log((draws[:, rest] - features @ means).std(axis=0))
    root = SpectralRoot.identity(len(rest), len(means))
    return Transport(np.concatenate([rest, hubs]), shape, means, log_scales, root)


def _misfit(transport: Transport, draws: Floats, log_p: Floats) -> float:
    """The spread of the log weights, which sets the length of the annealing."""
    log_w = log_p[::2] - transport.log_density(draws[::2])
    return float(np.subtract(*np.quantile(log_w, [0.9, 0.1])))


def _better(trial: Trial, best: Trial | None) -> Trial:
    return best if best is not None and best.loss < WORTHWHILE_FORM * trial.loss else trial


def _fitted(draws: Floats, slopes: Floats, hubs: Ints, shape: Hubs, curvature: Curvature) -> Trial:
    rest, root = curvature.order, curvature.root
    features = shape.features.at(shape.standardised(draws[:, hubs]))
    sample = Sample(draws.take(rest, axis=1), slopes.take(rest, axis=1), features)
    means = _regress(features, sample.values, np.ones(len(draws)))
    log_scales = np.zeros(means.shape)
    root = replace(root, log_scales=np.pad(root.log_scales, [(0, len(means) - 1), (0, 0)]))
    transport = Transport(np.concatenate([rest, hubs]), shape, means, log_scales, root)
    return _descended(Trial(transport, sample), FIRST_SWEEPS)


def refit_transport(draws: Floats, slopes: Floats, shape: Hubs, old: Transport) -> Transport:
    """Carry on from a map with the same hubs, and keep its curvature."""
    values, rest = draws[:, old.hub_columns], old.order[: old.n_rest]
    features = shape.features.at(shape.standardised(values))
    former = old.hubs.features.at(old.hubs.standardised(values))
    change = _regress(features, former, np.ones(len(draws)))
    root = replace(old.root, log_scales=change @ old.root.log_scales)
    transport = Transport(old.order, shape, change @ old.means, change @ old.log_scales, root)
    sample = Sample(draws.take(rest, axis=1), slopes.take(rest, axis=1), features)
    return _descended(Trial(transport, sample), LATER_SWEEPS).skewed


def _descended(trial: Trial, sweeps: int) -> Trial:
    memo: list[Any] = []
    scales_help = True
    for _ in range(sweeps):
        before = trial
        if isinstance(trial.transport.root, SpectralRoot) and len(trial.transport.root.axes):
            trial = _improved(trial, _axis_step(trial))
        if scales_help:
            trial, last = _improved(trial, _scale_step(trial, memo)), trial
            scales_help = trial is not last or isinstance(trial.transport.root, SparseRoot)
        trial = _improved(trial, _mean_step(trial))
        kept = min(trial.loss / before.loss, trial.tail_loss / before.tail_loss)
        if not kept < WORTHWHILE_SWEEP or trial.tail_loss < EXACT_FIT:
            break
    return trial


Step = Callable[[float], Transport]  # the map after that share of a Gauss-Newton step


def _improved(trial: Trial, step: Step) -> Trial:
    for length in STEP_LENGTHS:
        if (moved := Trial(step(length), trial.sample)).loss < trial.loss:
            return moved
    return trial


def _mean_step(trial: Trial) -> Step:
    """A Newton step from each draw lands on the conditional mean."""
    transport = trial.transport
    landings = trial.scales * transport.root.times(trial.misses, trial.sample.features)
    # Where the scales are small, the mean must be the more exact.
    weights = trial.weights * np.square(trial.stiffness).sum(axis=1)
    change = _regress(trial.sample.features, landings, weights)
    return lambda length: replace(transport, means=transport.means + length * change)


def _axis_step(trial: Trial) -> Step:
    """The axes' scales alone. They do not interact, so this step holds however stiff they are."""
    transport, root, features = trial.transport, trial.transport.root, trial.sample.features
    values, slopes = root.along_axes(trial.x) ** 2, root.along_axes(trial.slopes) ** 2
    sizes = values + slopes
    pull = (values - slopes) / (1.5 * sizes.mean(axis=0) + 0.5 * sizes.mean(axis=1, keepdims=True))
    change = _bounded(_regress(features, pull, trial.weights), features)
    return lambda length: replace(
        transport, root=replace(root, log_scales=root.log_scales + length * change)
    )


def _scale_step(trial: Trial, memo: list[Any]) -> Step:
    transport, root, features = trial.transport, trial.transport.root, trial.sample.features
    outer = trial.shaped * root.solve(trial.misses, features, transposed=True)
    outer -= trial.shaped_slopes * root.times(trial.misses, features)
    values, slopes = root.along_axes(trial.x) ** 2, root.along_axes(trial.slopes) ** 2
    if isinstance(root, SparseRoot):
        # Otherwise an axis shrinks to nothing, to hide the misfit of the many that move with it.
        slopes = np.minimum(slopes, STEEPEST_AXIS**2)
    # Far from the fit, the step would grow exponentially. These divisors make it level off.
    size = np.vecdot(trial.x, trial.x) + np.vecdot(trial.slopes, trial.slopes)
    divisor = np.maximum(size / trial.x.shape[1], 2)[:, None]
    inner = (values - slopes) / np.maximum(divisor, (values + slopes).mean(axis=0))
    regress = partial(_regress, features, weights=trial.weights)
    changes = root.scale_steps(Pulls(outer / divisor, inner, trial.shaped, features, regress, memo))
    outer, inner = (_bounded(change, features) for change in changes)
    return lambda length: replace(
        transport,
        log_scales=transport.log_scales + length * outer,
        root=replace(root, log_scales=root.log_scales + length * inner),
    )


def _bounded(change: Floats, features: Floats) -> Floats:
    return change / np.maximum(1, np.abs(features[::4] @ change).max(axis=0) / LARGEST_CHANGE)


def _regress(features: Floats, targets: Floats, weights: Floats) -> Floats:
    weighted = features.T * (weights / weights.sum())
    gram = weighted @ features
    gram[np.diag_indices_from(gram)] *= 1 + RIDGE * (np.arange(len(gram)) > 0)
    return np.linalg.solve(gram, weighted) @ targets
