"""Arithmetic on log importance weights."""

import numpy as np

from marglik.arrays import Floats, Ints, Singles

SMALLEST_TAIL = 5
BISECTIONS = 50
LOWEST = -np.finfo(float).max
FAINTEST_TERM = -60.0  # log; much smaller ones are subnormal in single precision, and very slow


@np.errstate(divide="ignore", over="ignore")
def log_sum(log_values: Floats, axis: int | None = None) -> Floats:
    """log(sum(exp(.))). SciPy's logsumexp costs ten times as much on the small arrays used here."""
    top = np.maximum.reduce(log_values, axis=axis, keepdims=True, initial=LOWEST)
    return np.log(np.exp(log_values - top).sum(axis=axis)) + top.squeeze(axis)


@np.errstate(invalid="ignore", over="ignore")
def relative_terms(log_terms: Floats) -> tuple[Floats, Singles]:
    """For (components, n) log densities: the largest of each column, and the densities over it.

    Single precision is three times as fast, and leaves their sum good to 1e-7.
    """
    top = log_terms.max(axis=0)
    ratios = np.subtract(log_terms, top, out=np.empty(log_terms.shape, np.float32))
    return top, np.exp(np.fmax(ratios, FAINTEST_TERM, out=ratios), out=ratios)


def log_mixture(log_terms: Floats) -> Floats:
    """The log density of a mixture, from the (components, n) logs of its terms."""
    if len(log_terms) == 1:
        return log_terms[0].copy()
    top, ratios = relative_terms(log_terms)
    return top + np.log(ratios.sum(axis=0, dtype=float))


def log_mean(log_weights: Floats) -> float:
    return float(log_sum(log_weights) - np.log(len(log_weights)))


def normalised(log_weights: Floats) -> Floats:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def effective_size(log_weights: Floats) -> float:
    """Kish's effective sample size; 0 when every weight is zero."""
    if not np.isfinite(log_weights).any():
        return 0.0
    return float(1 / np.square(normalised(log_weights)).sum())


def resample(log_weights: Floats, size: int, rng: np.random.Generator) -> Ints:
    """Systematic resampling: sorted indices, each appearing in proportion to its weight."""
    edges = np.cumsum(normalised(log_weights))
    return np.searchsorted(edges, (rng.random() + np.arange(size)) / size * edges[-1], side="right")


def next_beta(log_l: Floats, beta: float, keep: float, limit: float = 1.0) -> float:
    """The largest beta up to `limit` that keeps a share `keep` of the effective sample size.

    Forbidden points are lost at any step, however small, so only the allowed ones count.
    """
    drop = log_l[np.isfinite(log_l)]
    drop = drop - drop.max()
    wanted = keep * len(drop)

    def keeps_enough(step: float) -> bool:
        weights = np.exp(step * drop)
        return bool(weights.sum() ** 2 >= wanted * (weights @ weights))

    if keeps_enough(limit - beta):
        return limit
    # Steps range over dozens of decades, so bisect their logarithm.
    low, high = np.log(1e-3 / -drop.min()), np.log(limit - beta)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        if keeps_enough(np.exp(middle)):
            low = middle
        else:
            high = middle
        if high - low < 0.01:
            break
    return min(limit, max(beta + float(np.exp(low)), float(np.nextafter(beta, np.inf))))


def tail_length(n: int) -> int:
    """How many of n weights the Pareto fit looks at."""
    return int(min(n / 5, 3 * np.sqrt(n)))


def pareto_k(log_weights: Floats, n: int | None = None) -> float:
    """The shape of the weights' upper tail: their variance is finite below 0.5, their mean below 1.

    The fit of Zhang & Stephens (2009), with the weak prior of Vehtari et al. (2024). Give `n` when
    `log_weights` holds only the largest of n weights. A tail of equal weights gives -inf, and
    too few weights give inf.
    """
    finite = np.sort(log_weights[np.isfinite(log_weights)])
    size = min(tail_length(n or len(finite)), len(finite) - 1)
    if size < SMALLEST_TAIL:
        return np.inf
    tail = np.exp(finite[-size - 1 :] - finite[-1])
    excess = tail[1:] - tail[0]
    excess = excess[excess > 1e-9 * tail[0]]
    if len(excess) < SMALLEST_TAIL:
        return -np.inf if tail[0] > 1e-3 else np.inf
    size = len(excess)
    nodes = 30 + int(np.sqrt(size))
    quartile = max(excess[int(size / 4 + 0.5) - 1], 1e-300)
    theta = 1 / excess[-1] + (1 - np.sqrt(nodes / (np.arange(nodes) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-theta[:, None] * excess).mean(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        profile = size * (np.log(-theta / shapes) - shapes - 1)
    best = theta @ normalised(np.where(np.isnan(profile), -np.inf, profile))
    return float((size * np.log1p(-best * excess).mean() + 5) / (size + 10))
