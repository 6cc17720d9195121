"""A rough fit of a factor model. It chooses coordinates, and so never changes the evidence."""

import numpy as np

from marglik.arrays import Bools, Floats, Ints
from marglik.models._factors.moments import Moments
from marglik.priors.families.loadings import Triangle, lower_form

# Few enough that a needless factor has not yet collapsed on to a single variable.
EM_STEPS = 40
LEAST_UNIQUENESS = 0.01
LEAST_STRENGTH = 0.05
VARIMAX_STEPS = 100
MOST_RIVALS = 6
LEAN = (0.4, 1.0)


def rough_fit(correlation: Floats, nonzero: Bools) -> tuple[Floats, Floats]:
    """Standardised loadings (p, k) and uniquenesses (p,), by EM (Rubin & Thayer 1982)."""
    p, k = nonzero.shape
    noise = 1 / np.diag(np.linalg.inv(correlation + LEAST_UNIQUENESS * np.eye(p)))
    loadings: Floats = np.zeros((p, k))
    for j, rows in enumerate(nonzero.T):
        left = (correlation - loadings @ loadings.T) / np.sqrt(np.outer(noise, noise))
        strengths, vectors = np.linalg.eigh(left[np.ix_(rows, rows)])
        strength = max(strengths[-1] - 1, LEAST_STRENGTH)
        loadings[rows, j] = vectors[:, -1] * np.sqrt(strength * noise[rows])
    both = nonzero[:, :, None] & nonzero[:, None, :]
    for _ in range(EM_STEPS):
        weighted = loadings / noise[:, None]
        uncertainty = np.linalg.inv(np.eye(k) + loadings.T @ weighted)
        scores = weighted @ uncertainty
        cross = correlation @ scores
        square = np.where(both, uncertainty + scores.T @ cross, np.eye(k))
        loadings = np.linalg.solve(square, (cross * nonzero)[:, :, None])[:, :, 0]
        noise = np.maximum(1 - (loadings * cross).sum(axis=1), LEAST_UNIQUENESS)
    return loadings, noise


def fitted_triangle(
    rows: Ints, factors: Ints, moments: Moments, fit: tuple[Floats, Floats], sd: Floats
) -> Triangle:
    """From a rough fit's standardised loadings and uniquenesses, and the prior's sds."""
    guess, noise = fit[0][rows], fit[1][rows]
    residual = moments.correlation[np.ix_(rows, rows)] - guess @ guess.T
    block, width = guess[:, factors], (sd[:, factors[0]] / moments.spread)[rows, None]
    axes = anchor_axes(block, noise, rival_factors(residual, noise, moments.n))
    basis = np.linalg.qr(axes * width, mode="complete").Q
    anchored = width * (basis @ lower_form(basis.T @ (block / width)))
    return Triangle(rows, factors, basis, varimax(anchored))


def anchor_axes(loadings: Floats, noise: Floats, rivals: Floats) -> Floats:
    """Combinations of the variables that measure these factors well, the strongest first.

    In another mode a rival may take a factor's place. Axes at right angles to it would leave that
    mode free to rotate, so each leans towards every rival by an arbitrary amount.
    """
    whitener = 1 / np.sqrt(noise)[:, None]
    best = np.linalg.svd(whitener * loadings, full_matrices=False).U
    rng, shape = np.random.default_rng(0), (rivals.shape[1], best.shape[1])
    lean = rng.uniform(*LEAN, shape) * rng.choice([-1, 1], shape)
    return whitener * (best + rivals @ lean)


def rival_factors(residual: Floats, noise: Floats, n: int) -> Floats:
    """The whitened directions of real factors that a fit left in its `residual` correlations."""
    strengths, vectors = np.linalg.eigh(residual / np.sqrt(np.outer(noise, noise)))
    chance = (1 + np.sqrt(len(noise) / n)) ** 2  # The edge of the Marchenko-Pastur law.
    return vectors[:, strengths > chance][:, -MOST_RIVALS:]


def varimax(loadings: Floats) -> Floats:
    """The rotation that makes loadings simplest (Kaiser 1958), with large, positive ones first."""
    unit = loadings / np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), LEAST_STRENGTH)
    rotation = np.eye(loadings.shape[1])
    for _ in range(VARIMAX_STEPS):
        turned = unit @ rotation
        left, _, right = np.linalg.svd(unit.T @ (turned**3 - turned * (turned**2).mean(axis=0)))
        rotation = left @ right
    turned = loadings @ rotation
    rotation = rotation * np.where((turned**3).sum(axis=0) < 0, -1, 1)
    return rotation[:, np.argsort(-(turned**2).sum(axis=0))]
