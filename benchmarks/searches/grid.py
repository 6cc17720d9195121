"""Exact evidences of searches: amplitudes in closed form, and the rest on a grid."""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy import special

POINTS_PER_ELEMENT = 4
CHUNK = 5000


def log_integral(
    log_f: Callable, ranges: list[tuple[float, float]], elements: list[float]
) -> float:
    """The midpoint rule, made finer wherever the integrand could matter.

    A peak of height H is about 1/sqrt(2H) of an element wide, which sets the finer step.
    """
    low, high = np.transpose(ranges)
    counts = np.ceil(POINTS_PER_ELEMENT * np.array(elements)).astype(int)
    step = (high - low) / counts
    centres = low + (np.indices(counts).reshape(len(counts), -1).T + 0.5) * step
    coarse = _chunked(log_f, centres)
    height = coarse.max() - np.median(coarse)
    near = coarse > coarse.max() - 16 - 0.3 * height
    split = max(2, int(np.ceil(np.sqrt(2 * height) / 2.5)))
    offsets = np.array(list(product((np.arange(split) + 0.5) / split - 0.5, repeat=len(step))))
    fine = [special.logsumexp(_chunked(log_f, centres[near] + each * step)) for each in offsets]
    total = special.logsumexp([*(np.array(fine) - np.log(len(offsets))), *coarse[~near]])
    return float(total + np.log(step).sum())


def _chunked(log_f: Callable, points: np.ndarray) -> np.ndarray:
    return np.concatenate([log_f(points[i : i + CHUNK]) for i in range(0, len(points), CHUNK)])


def normal_amplitudes(pull: np.ndarray, gram: np.ndarray, sd: float) -> np.ndarray:
    """log E exp(a.pull - a.gram.a / 2), for independent amplitudes a ~ N(0, sd^2)."""
    precision = sd**2 * gram + np.eye(pull.shape[1])
    gain = sd**2 * (pull * np.linalg.solve(precision, pull[..., None])[..., 0]).sum(axis=1)
    return 0.5 * (gain - np.linalg.slogdet(precision)[1])


def half_normal_amplitude(pull: np.ndarray, gram: np.ndarray, sd: float) -> np.ndarray:
    positive = special.log_ndtr(pull[:, 0] / np.sqrt(gram[:, 0, 0] + sd**-2))
    return normal_amplitudes(pull, gram, sd) + np.log(2) + positive


def log_uniform_nodes(low: float, high: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and log weights for the mean under a log-uniform prior."""
    nodes, weights = special.roots_legendre(count)
    return low * (high / low) ** ((nodes + 1) / 2), np.log(weights / 2)
