"""The direction in which to order a mixture's means. It never changes the evidence."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from marglik.arrays import Floats

MOST_ROWS = 2000
RESTARTS = 5
DIRECTIONS = 1000


def ordering_basis(rows: Floats, k: int, prior_sd: Floats) -> Floats:
    """Orthonormal rows, for means over `prior_sd`, of which the first parts k clusters best.

    Two means that tie along the ordering direction would each come first in a mode of their own.
    """
    d = rows.shape[1]
    if k == 1:
        return np.eye(d)
    rng = np.random.default_rng(0)  # The model must be the same every time it is built.
    rows = rows[rng.permutation(len(rows))[:MOST_ROWS]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # An empty cluster only makes that restart lose.
        fits = [kmeans2(rows, k, minit="++", rng=rng) for _ in range(RESTARTS)]
    centres, labels = min(fits, key=lambda fit: np.square(vq(rows, fit[0])[1]).sum())
    directions = (centres - centres.mean(axis=0)).T @ rng.normal(size=(k, DIRECTIONS))
    within = ((rows - centres[labels]) @ directions).std(axis=0)
    gaps = np.diff(np.sort(centres @ directions, axis=0), axis=0).min(axis=0)
    best = directions[:, np.argmax(gaps / (within + gaps))] * prior_sd
    basis = np.linalg.qr(best[:, None], mode="complete").Q.T
    return basis * np.sign(basis[0, np.abs(basis[0]).argmax()])
