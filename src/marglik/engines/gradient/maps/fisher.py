"""Fit a spectral map to draws and their gradients, by the Fisher divergence (Hyvarinen 2005).

Where the map is exact, each draw's gradient is minus its standard normal variable. The fit
minimises the squares of their sums. Its noise vanishes as the fit improves, whereas a fit to draws
alone loses half a nat for each of its parameters over each draw.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from marglik.arrays import Floats, Ints
from marglik.engines.gradient.maps.features import Features
from marglik.engines.gradient.maps.spectral import Spectral

FIRST_SWEEPS, LATER_SWEEPS = 5, 8
EXACT_FIT = 0.3  # a loss past which no further sweep is made
WORTHWHILE_SWEEP = 0.85  # one that keeps more of the loss than this is the last
STEP_LENGTHS = (1.0, 0.3)
LARGEST_CHANGE = 1.5  # of a log scale, in one step
RIDGE, DAMPING = 1e-9, 0.05
LOSS_FROM_DROPPED_AXES = 0.03  # nats
UNTOUCHED, SPARE_AXES = 1e-4, 100
WIDEST_GUESS = 3.0  # times the draws' spread, along an axis that is flat or curves upward


@dataclass(frozen=True)
class Sample:
    """Draws and gradients of the coordinates that are not hubs, and the features of the hubs.

    The draws need be fair only given their hubs.
    """

    columns: Ints
    values: Floats
    slopes: Floats
    hubs: Floats
    basis: Features
    features: Floats

    @classmethod
    def of(cls, draws: Floats, slopes: Floats, hub_columns: Ints, knots: int) -> "Sample":
        rest, hubs = np.setdiff1d(np.arange(draws.shape[1]), hub_columns), draws[:, hub_columns]
        basis = Features.spanning(hubs, knots)
        values, slopes = draws.take(rest, axis=1), slopes.take(rest, axis=1)
        return cls(rest, values, slopes, hubs, basis, basis.at(hubs))


class Trial:
    """A map, and the sample as it sees it."""

    def __init__(self, body: Spectral, sample: Sample) -> None:
        self.body, self.sample = body, sample
        self.scales = np.exp(sample.features @ body.log_scales)
        self.shaped = (sample.values - sample.features @ body.means) / self.scales
        self.shaped_slopes = sample.slopes * self.scales
        self.x = body.stretched(self.shaped, -sample.features)
        self.slopes = body.stretched(self.shaped_slopes, sample.features)
        self.misses = self.x + self.slopes
        # Lengths and not their squares, so that a few draws deep in a tail do not decide the fit.
        lengths = np.sqrt(np.vecdot(self.misses, self.misses))
        self.weights = 1 / (lengths + 1e-3)
        self.loss = np.nan_to_num(lengths.mean() ** 2, nan=np.inf)
        self.tail_loss = np.quantile(lengths, 0.98) ** 2

    def regress(self, targets: Floats) -> Floats:
        return _regress(self.sample.features, targets, self.weights)


def from_moments(sample: Sample) -> Spectral:
    """Where the gradients are ruled by a few stiff places, moments may be the better guide."""
    lines = sample.features[:, : 1 + sample.hubs.shape[1]]
    means, log_scales = np.zeros((2, len(sample.basis), len(sample.columns)))
    means[: lines.shape[1]] = _regress(lines, sample.values, np.ones(len(lines)))
    log_scales[0] = np.log((sample.values - sample.features @ means).std(axis=0))
    return Spectral.diagonal(sample.columns, sample.basis, means, log_scales)


def fit_spectral(sample: Sample, precision: Floats | None) -> Spectral:
    """Along the eigenvectors of the precision, which this overwrites."""
    body = from_moments(sample)
    if precision is not None:
        axes, log_scales = _constrained_axes(precision, sample.values)
        stretches = np.pad(log_scales[None], [(0, len(sample.basis) - 1), (0, 0)])
        means = _regress(sample.features, sample.values, np.ones(len(sample.values)))
        body = Spectral(sample.columns, sample.basis, means, np.zeros(means.shape), axes, stretches)
    return _descended(Trial(body, sample), FIRST_SWEEPS)


def refit_spectral(sample: Sample, old: Spectral) -> Spectral:
    """Carry on from a map with the same hubs, and keep its axes."""
    change = _regress(sample.features, old.features.at(sample.hubs), np.ones(len(sample.hubs)))
    body = replace(
        old,
        features=sample.basis,
        means=change @ old.means,
        log_scales=change @ old.log_scales,
        log_stretches=change @ old.log_stretches,
    )
    trial = Trial(body, sample)
    for _ in range(2):  # Probes may be many widths from the old means, which would mislead scales.
        trial = _improved(trial, _mean_step(trial))
    return _descended(trial, LATER_SWEEPS)


def _constrained_axes(precision: Floats, draws: Floats) -> tuple[Floats, Floats]:
    """Latents have a unit prior, so only the axes that the data constrain need keeping."""
    values, vectors = linalg.eigh(precision.T, overwrite_a=True, check_finite=False, driver="evd")
    floor = np.minimum(1, (WIDEST_GUESS * (draws[::4] @ vectors).std(axis=0)) ** -2)
    log_scales = -0.5 * np.log(np.maximum(np.abs(values), floor))
    ranked = np.argsort(np.abs(log_scales))
    kept = ranked[np.cumsum(log_scales[ranked] ** 2) > LOSS_FROM_DROPPED_AXES]
    # Axes that the data touch at all may grow stiff elsewhere, so they are kept if they are few.
    touched = ranked[np.abs(log_scales[ranked]) > UNTOUCHED]
    kept = touched if len(touched) < 1.5 * len(kept) + SPARE_AXES else kept
    return vectors.T[kept], log_scales[kept]


def _descended(trial: Trial, sweeps: int) -> Spectral:
    metric, scales_help = None, True
    for _ in range(sweeps):
        before = trial
        if len(trial.body.axes):
            trial = _improved(trial, _axis_step(trial))
        if scales_help:
            metric = metric or _metric(trial)  # It is costly, and hardly changes.
            trial, last = _improved(trial, _scale_step(trial, metric)), trial
            scales_help = trial is not last
        trial = _improved(trial, _mean_step(trial))
        kept = min(trial.loss / before.loss, trial.tail_loss / before.tail_loss)
        if not kept < WORTHWHILE_SWEEP or trial.tail_loss < EXACT_FIT:
            break
    return trial.body


Step = Callable[[float], Spectral]  # the map after that share of a Gauss-Newton step


def _improved(trial: Trial, step: Step) -> Trial:
    for length in STEP_LENGTHS:
        if (moved := Trial(step(length), trial.sample)).loss < trial.loss:
            return moved
    return trial


def _mean_step(trial: Trial) -> Step:
    """A Newton step from each draw lands on the conditional mean."""
    body, features = trial.body, trial.sample.features
    landings = trial.scales * body.stretched(trial.misses, features)
    # Where the scales are small, the mean must be the more exact.
    narrowness = np.exp(-2 * features @ body.log_stretches).sum(axis=1) + len(body.columns)
    weights = trial.weights * (narrowness - len(body.axes)) * (trial.scales**-2).mean(axis=1)
    change = _regress(features, landings, weights)
    return lambda length: replace(body, means=body.means + length * change)


def _axis_step(trial: Trial) -> Step:
    """The stretches alone. They do not interact, so this step holds however stiff they are."""
    body = trial.body
    values, slopes = (trial.x @ body.axes.T) ** 2, (trial.slopes @ body.axes.T) ** 2
    sizes = values + slopes
    pull = (values - slopes) / (1.5 * sizes.mean(axis=0) + 0.5 * sizes.mean(axis=1, keepdims=True))
    change = _bounded(trial.regress(pull), trial.sample.features)
    return lambda length: replace(body, log_stretches=body.log_stretches + length * change)


def _metric(trial: Trial) -> Any:
    """The information on the log scales, once the stretches have done what they can, factored.

    Alone it is I + precision * covariance, element by element, and that on the stretches 2 I.
    """
    body = trial.body
    if not len(body.axes):
        return None
    log_variances, shares = (
        2 * trial.sample.features.mean(axis=0) @ body.log_stretches,
        body.axes**2,
    )
    metric, other = (body.axes.T * np.expm1(s * log_variances) @ body.axes for s in (-1, 1))
    diagonal = np.diag_indices_from(metric)
    metric[diagonal] += 1
    other[diagonal] += 1
    metric *= other
    metric -= 2 * np.matmul(shares.T, shares, out=other)
    metric[diagonal] += 1 + DAMPING
    return linalg.lu_factor(metric.T, overwrite_a=True, check_finite=False)


def _scale_step(trial: Trial, metric: Any) -> Step:
    """Scales and stretches can nearly stand in for each other, so are solved together."""
    body, features = trial.body, trial.sample.features
    outer = trial.shaped * body.stretched(trial.misses, -features)
    outer -= trial.shaped_slopes * body.stretched(trial.misses, features)
    values, slopes = (trial.x @ body.axes.T) ** 2, (trial.slopes @ body.axes.T) ** 2
    # Far from the fit, the step would grow exponentially. These divisors make it level off.
    size = np.vecdot(trial.x, trial.x) + np.vecdot(trial.slopes, trial.slopes)
    divisor = np.maximum(size / trial.x.shape[1], 2)[:, None]
    inner = trial.regress((values - slopes) / np.maximum(divisor, (values + slopes).mean(axis=0)))
    outer, shares = trial.regress(outer / divisor), body.axes**2
    if metric is None:
        outer /= 2
    else:
        outer = linalg.lu_solve(metric, (outer - inner @ shares).T, check_finite=False).T
    outer, inner = _bounded(outer, features), _bounded(inner / 2 - outer @ shares.T, features)
    return lambda length: replace(
        body,
        log_scales=body.log_scales + length * outer,
        log_stretches=body.log_stretches + length * inner,
    )


def _bounded(change: Floats, features: Floats) -> Floats:
    return change / np.maximum(1, np.abs(features[::4] @ change).max(axis=0) / LARGEST_CHANGE)


def _regress(features: Floats, targets: Floats, weights: Floats) -> Floats:
    weighted = features.T * (weights / weights.sum())
    gram = weighted @ features
    gram[np.diag_indices_from(gram)] *= 1 + RIDGE * (np.arange(len(gram)) > 0)
    return np.linalg.solve(gram, weighted) @ targets
