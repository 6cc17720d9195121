"""Fit the network to points at which the posterior's density is known.

The loss is a robust square of the log weight (compare Richter et al. 2020). Unlike a likelihood, it
learns from each point's height as well as its place, and its noise vanishes as the fit improves.
"""

import math
from collections.abc import Sequence

import numpy as np

from marglik.arrays import Floats, Singles
from marglik.engines.importance.proposals.network import (
    LARGEST_LOG_SCALE,
    Network,
    as_columns,
    masks,
)
from marglik.numerics.weights import resample

BATCH = 128
LEARNING_RATE = 0.013
WARM_UP_STEPS = 12
MOMENTUM, SQUARE_MOMENTUM = 0.7, 0.97  # short memories reach the same loss in two thirds the steps
LOWEST_RESIDUAL, HIGHEST_RESIDUAL = -2.0, 4.0  # nats; too little density does the more harm
LONGEST_GRADIENT = 5.0


def trained(
    network: Network, x: Floats, log_p: Floats, log_w: Floats, steps: int, rng: np.random.Generator
) -> Network:
    """Adam (Kingma & Ba 2015). `log_p` is normalised, and `log_w` says how often to use a point."""
    weights, allowed = _flat(network.layers), _flat(masks(x.shape[1], network.units))
    parts = np.split(weights, np.cumsum([layer.size for layer in network.layers[:-1]]))
    network = Network(tuple(map(np.reshape, parts, [layer.shape for layer in network.layers])))
    mean, square, x = np.zeros_like(weights), np.zeros_like(weights), x.astype(np.float32, "C")
    batches = rng.permutation(resample(log_w, steps * BATCH, rng)).reshape(steps, -1)
    for step, rows in enumerate(batches):
        slope = _flat(ascent(network, as_columns(x.take(rows, axis=0)), log_p[rows]))
        slope *= allowed
        if not math.isfinite(length := math.sqrt(slope @ slope)):
            continue
        slope *= LONGEST_GRADIENT / max(length, LONGEST_GRADIENT)
        mean *= MOMENTUM
        mean += slope
        square *= SQUARE_MOMENTUM
        square += slope * slope + 1e-16
        rate = LEARNING_RATE * min((step + 1) / WARM_UP_STEPS, 1, 2 * (1 - step / steps))
        rate *= (1 - MOMENTUM) * math.sqrt(
            (1 - SQUARE_MOMENTUM ** (step + 1)) / (1 - SQUARE_MOMENTUM)
        )
        weights += rate * mean / np.sqrt(square)
    return Network(tuple(layer.copy() for layer in network.layers))


def _flat(layers: Sequence[Singles]) -> Singles:
    return np.concatenate([layer.ravel() for layer in layers])


def ascent(network: Network, x: Singles, log_p: Floats) -> list[Singles]:
    """For each layer, the mean over points of the residual times the gradient of log q."""
    kernels, table, factors = network.run(x)
    white = kernels.whiten(x)
    squares = white * white
    log_q, parts, total = kernels.weigh(squares)
    residuals = np.minimum(np.maximum(log_p - log_q, LOWEST_RESIDUAL), HIGHEST_RESIDUAL)
    residuals = (residuals / len(log_p)).astype(np.float32)
    parts *= residuals / total
    by_output = np.empty((3, *parts.shape), np.float32)
    np.multiply(parts * white, kernels.precisions, out=by_output[0])
    taper = 1 - kernels.log_scales**2 * LARGEST_LOG_SCALE**-2
    np.multiply(parts * (squares - 1), taper, out=by_output[1])
    np.subtract(parts, residuals * np.exp(kernels.log_shares), out=by_output[2])
    by_sum, first_unit, units = by_output.reshape(-1, len(log_p)), 1 + len(x), network.units
    slopes, by_unit = [by_sum @ table.T], network.layers[-1][:, first_unit:].T @ by_sum
    for layer, (values, gates) in zip(network.layers[-2::-1], factors[::-1], strict=True):
        by_unit, own = by_unit[:-units], by_unit[-units:]
        by_sum = np.empty((2 * units, len(log_p)), np.float32)
        by_value = np.multiply(own, gates, out=by_sum[:units])
        np.multiply(own - by_value * gates, values, out=by_sum[units:])
        slopes.append(by_sum @ table[: layer.shape[1]].T)
        if len(by_unit):
            by_unit += layer[:, first_unit:].T @ by_sum
    return slopes[::-1]
