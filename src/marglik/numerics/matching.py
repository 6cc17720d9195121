"""Recognise the same component in different draws.

After Roodaki, Bect & Fleury (2014): each draw is taken as some of a few recurring components, each
present at most once, plus clutter. Matching and fitting alternate.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from marglik.arrays import Bools, Floats, Ints

LEAST_PROBABILITY = 0.05
ROUNDS = 5
# Components have Student's t tails, so that a skewed posterior is not cut into pieces.
DEGREES = 4.0
# No component is narrower than this share of the step between possible values.
LEAST_SCALE = 0.4
NUMBERS_AT_ONCE = 100_000


def recurring_labels(features: Floats, active: Bools) -> Ints:
    """For (draws, atoms, ndim) features, each atom's component; -1 for clutter and padding."""
    if not active.any():
        return np.full(active.shape, -1)
    varies = np.ptp(features[active], axis=0) > 0
    features = features[:, :, varies] if varies.any() else features
    steps = _steps(features[active])
    labels = _seeded(features, active, steps)
    for _ in range(ROUNDS):
        labels = _matched(features, active, labels, steps)
    return labels


def common_labels(labels: Ints, least: float = LEAST_PROBABILITY) -> Ints:
    return np.flatnonzero(np.bincount(labels[labels >= 0]) >= least * len(labels))


def _steps(values: Floats) -> Floats:
    """For each column, the gap between possible values: 1 for whole numbers, else the floats'."""
    return np.maximum((values % 1 == 0).all(axis=0), np.spacing(np.abs(values).min(axis=0)))


def _seeded(features: Floats, active: Bools, steps: Floats) -> Ints:
    """A label for each atom, or -1: take the densest cluster of those that are left, and repeat."""
    counts = active.sum(axis=1)
    usual = np.bincount(counts, weights=counts > 1).argmax()
    typical = features[active & (counts == usual)[:, None]]
    column = best_key(typical.reshape(-1, usual, features.shape[2])) if usual > 1 else 0
    key = features[:, :, column]
    labels, rows = np.full(active.shape, -1), np.arange(len(active))
    for label in range(2 * counts.max()):
        free = active & (labels < 0)
        values = np.sort(key[free])
        if len(values) < LEAST_PROBABILITY * len(active):
            break
        held = max(1, min(len(values) // 4, len(active) // 3))
        widths = values[held:] - values[:-held]
        start = widths.argmin()
        distances = np.where(free, np.abs(key - values[start] - widths[start] / 2), np.inf)
        nearest = distances.argmin(axis=1)
        close = distances[rows, nearest] <= 3.5 * (widths[start] + steps[column])
        labels[rows[close], nearest[close]] = label
    return labels


def _matched(features: Floats, active: Bools, labels: Ints, steps: Floats) -> Ints:
    """Fit each component to its atoms, then give each draw its likeliest one-to-one matching."""
    everything, unmatched = features[active], (active & (labels < 0)).sum()
    spread = np.where(np.ptp(everything, axis=0) > 0, everything.std(axis=0), 1.0)
    members = [features[labels == label] for label in common_labels(labels)]
    matched = np.full(active.shape, -1)
    if not members:
        return matched
    centres = np.array([np.median(each, axis=0) for each in members])
    scales = np.array(
        [np.abs(each - centre).mean(axis=0) for each, centre in zip(members, centres, strict=True)]
    )
    scales = np.maximum(scales, np.maximum(LEAST_SCALE * steps, 1e-9 * spread))
    sizes = np.array([len(each) for each in members])
    log_odds = np.log((sizes + 0.5) / (len(active) - sizes + 0.5))
    clutter = np.log((unmatched + 1) / len(active)) + _log_t(
        features, everything.mean(axis=0), 2 * spread
    )
    step = max(1, NUMBERS_AT_ONCE // (features[0].size * len(centres)))
    for row, slots in enumerate(map(np.flatnonzero, active)):
        if row % step == 0:
            block = slice(row, row + step)
            every = log_odds + _log_t(features[block, :, None], centres, scales)
            every -= clutter[block, :, None]
        gains = every[row % step, slots]
        atoms, components = linear_sum_assignment(np.maximum(gains, 0), maximize=True)
        worthwhile = gains[atoms, components] > 0
        matched[row, slots[atoms[worthwhile]]] = components[worthwhile]
    return matched


def _log_t(x: Floats, centre: Floats, scale: Floats) -> Floats:
    distances = np.square((x - centre) / scale).sum(axis=-1)
    return -0.5 * (DEGREES + x.shape[-1]) * np.log1p(distances / DEGREES) - np.log(scale).sum(
        axis=-1
    )


def best_key(atoms: Floats) -> int:
    """Given (members, count, ndim) atoms, the coordinate whose order lines them up best."""
    scatter = [
        np.log(
            np.take_along_axis(atoms, atoms[:, :, [key]].argsort(axis=1), 1).var(axis=0) + 1e-300
        ).sum()
        for key in range(atoms.shape[2])
    ]
    return int(np.argmin(scatter))
