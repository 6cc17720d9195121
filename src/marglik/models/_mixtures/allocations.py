"""Ways to deal rows out to components, from which fits and chains begin."""

import numpy as np

from marglik.arrays import Floats, Ints


def scattered(rows: Floats, k: int, size: int, rng: np.random.Generator) -> Ints:
    """(size, rows): each row joins the nearest of k seed rows, in a randomly chosen view.

    Plain distance finds round clusters. Long parallel ones part only in a whitened view of fewer
    dimensions.
    """
    n, d = rows.shape
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(rows.T)))
    whitened = rows @ axes / np.sqrt(np.maximum(variances, 1e-12 * variances.max()))
    labels = np.empty((size, n), dtype=int)
    for start in range(size):
        view = whitened @ rng.normal(size=(d, rng.integers(1, d + 1))) if start % 2 else rows
        distances = np.square(view - view[rng.integers(n)]).sum(axis=1)
        labels[start] = 0
        for j in range(1, k):  # Seeds keep apart, as in k-means++ (Arthur & Vassilvitskii 2007).
            seed = np.searchsorted(distances.cumsum(), rng.random() * distances.sum())
            to_seed = np.square(view - view[min(seed, n - 1)]).sum(axis=1)
            labels[start, to_seed < distances] = j
            distances = np.minimum(distances, to_seed)
    return labels


def reshuffled(rows: Floats, log_terms: Floats, rng: np.random.Generator) -> Ints:
    """From one mixture's (k, rows) terms: dissolve a component, and put it somewhere else.

    It takes part of another, cut at a random angle, or the core or the fringe of another, or a few
    neighbouring rows, or none (compare Ueda et al. 2000).
    """
    k, d = len(log_terms), rows.shape[1]
    moved = rng.integers(k)
    scores = log_terms + rng.gumbel(size=log_terms.shape)
    scores[moved] = -np.inf
    labels = scores.argmax(axis=0)
    members = np.flatnonzero(labels == rng.choice(np.unique(labels)))
    if len(members) <= d + 1:
        return labels
    offsets = rows[members] - rows[members].mean(axis=0)
    whitened = np.linalg.svd(offsets, full_matrices=False).U
    share = rng.uniform(0.15, 0.6)
    kind = rng.choice(["side", "radius", "neighbours", "none"], p=[0.55, 0.15, 0.25, 0.05])
    if kind == "side":
        order = whitened @ rng.normal(size=d)
    elif kind == "radius":
        order = rng.choice([-1, 1]) * np.square(whitened).sum(axis=1)
    else:
        order = np.square(whitened - rng.choice(whitened)).sum(axis=1)
        share = 0 if kind == "none" else share / 3
    labels[members[np.argsort(order)[: round(share * len(members))]]] = moved
    return labels
