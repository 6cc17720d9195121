"""Importing this makes one small run, so that no timed run pays to load modules or kernels."""

import numpy as np

import marglik as ml


def two_bananas(p):
    x, y = p["theta"].T
    return -8 * (np.abs(x) - 1.5) ** 2 - 8 * (y - x**2 / 2) ** 2


ml.evidence(
    ml.Model({"theta": ml.Uniform(-4, 4, shape=2)}, two_bananas, vectorized=True),
    rng=0,
    progress=False,
)
