"""Fit the network to points at which the posterior's density is known.

The loss is a robust square of the log weight (compare Richter et al. 2020). Unlike a likelihood, it
learns from each point's height as well as its place, and its noise vanishes as the fit improves.
"""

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
LEARNING_RATE = 0.008
WARM_UP_STEPS = 30
MOMENTUM, SQUARE_MOMENTUM = 0.9, 0.99
RESIDUAL_RANGE = (-2.0, 4.0)  # nats; too little density does more harm than too much
LONGEST_GRADIENT = 5.0


def trained(
    network: Network, x: Floats, log_p: Floats, log_w: Floats, steps: int, rng: np.random.Generator
) -> Network:
    """Adam (Kingma & Ba 2015). `log_p` is normalised, and `log_w` says how often to use a point."""
    network = Network(tuple(layer.copy() for layer in network.layers))
    allowed = masks(x.shape[1], network.units)
    means, squares = ([np.zeros_like(mask) for mask in allowed] for _ in range(2))
    for step, rows in enumerate(
        rng.permutation(resample(log_w, steps * BATCH, rng)).reshape(steps, -1)
    ):
        slopes = ascent(network, as_columns(x[rows]), log_p[rows])
        for slope, mask in zip(slopes, allowed, strict=True):
            slope *= mask
        length = float(np.sqrt(sum(np.vdot(slope, slope) for slope in slopes)))
        if not np.isfinite(length):
            continue
        rate = LEARNING_RATE * min((step + 1) / WARM_UP_STEPS, 1, 2 * (1 - step / steps))
        rate *= (
            (1 - SQUARE_MOMENTUM ** (step + 1)) ** 0.5
            * (1 - MOMENTUM)
            / (1 - SQUARE_MOMENTUM) ** 0.5
        )
        for layer, slope, mean, square in zip(network.layers, slopes, means, squares, strict=True):
            slope *= LONGEST_GRADIENT / max(length, LONGEST_GRADIENT)
            mean *= MOMENTUM
            mean += slope
            square *= SQUARE_MOMENTUM
            square += slope * slope
            layer += rate * mean / np.sqrt(square + 1e-14)
    return network


def ascent(network: Network, x: Singles, log_p: Floats) -> list[Singles]:
    """For each layer, the mean over points of the residual times the gradient of log q."""
    kernels, table, factors = network.run(x)
    white = kernels.whiten(x)
    log_q, parts = kernels.weigh(white)
    residuals = (np.clip(log_p - log_q, *RESIDUAL_RANGE) / len(log_p)).astype(np.float32)
    parts *= residuals
    by_mean = parts * white * np.exp(-kernels.log_scales)
    by_scale = parts * (white**2 - 1) * (1 - (kernels.log_scales / LARGEST_LOG_SCALE) ** 2)
    by_share = parts - residuals * np.exp(kernels.log_shares)
    by_sum = np.concatenate([by_mean, by_scale, by_share]).reshape(-1, len(log_p))
    first_unit = 1 + len(x)
    slopes, by_unit = [by_sum @ table.T], network.layers[-1][:, first_unit:].T @ by_sum
    for layer, (values, gates) in zip(network.layers[-2::-1], factors[::-1], strict=True):
        by_unit, own = by_unit[: -network.units], by_unit[-network.units :]
        by_sum = np.concatenate([own * gates, own * values * (1 - gates**2)])
        slopes.append(by_sum @ table[: layer.shape[1]].T)
        by_unit += layer[:, first_unit:].T @ by_sum
    return slopes[::-1]
