"""Fit a proposal to a weighted sample of the posterior."""

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.engine.charts import choose_chart, to_chart
from marglik.engine.cloud import Cloud, squared_norm
from marglik.engine.clustering import (
    covariance_root,
    from_shares,
    grow,
    islands,
    moments,
    responsibilities,
)
from marglik.engine.proposal import Piece, Warp
from marglik.engine.triangular import causal_order, fit_triangular
from marglik.engine.warps import Affine, fit_margins, fit_radial
from marglik.engine.weights import log_sum
from marglik.priors.space import Space

HELD_OUT_SHARE = 0.15
SMALLEST_SHARE = 0.08  # the worse of two fits still guards the tails of the better
MOST_WARPED_ISLANDS = 12
MOST_ROTATED_DIMENSIONS = 40
ICA_ITERATIONS = 25


def fit_plain(space: Space, cloud: Cloud, seeds: list[Piece], overlapping: bool) -> Piece:
    """A Gaussian mixture in the best chart, started from the components of `seeds`."""
    counts = np.exp(cloud.log_w)
    terms = np.vstack([piece.log_terms(space, cloud.z) for piece in seeds])
    shares = counts * responsibilities(np.maximum(terms, -1e300))
    chart = choose_chart(space, cloud.z, shares, seeds[0].chart)
    like = seeds[0].gaussians if len(seeds) == 1 and (chart == seeds[0].chart).all() else None
    x = to_chart(space, cloud.z, chart)[0]
    return Piece(chart, (), grow(from_shares(x, shares, like), x, counts, overlapping))


def fit_pieces(
    space: Space, cloud: Cloud, seeds: list[Piece], ambitious: bool, rng: np.random.Generator
) -> list[Piece]:
    """A plain mixture first, then a warped piece for each island that held-out points prefer.

    An `ambitious` fit also tries rotations, and overlapping components behind each warp.
    """
    held = rng.random(len(cloud)) < HELD_OUT_SHARE
    if held.all() or not held.any():
        return [fit_plain(space, cloud, seeds, ambitious)]
    plain = fit_plain(space, cloud[~held], seeds, ambitious)
    terms, counts = np.maximum(plain.log_terms(space, cloud.z), -1e300), np.exp(cloud.log_w)
    island_of = islands(responsibilities(terms), counts)
    home = island_of[terms.argmax(axis=0)]
    sizes = np.bincount(home, counts)
    kept, warped = np.zeros(len(island_of)), []
    for island in np.argsort(-sizes)[:MOST_WARPED_ISLANDS]:
        train, test = (home == island) & ~held, (home == island) & held
        if sizes[island] < 60 + 4 * space.ndim or not test.any():
            break
        members = island_of == island
        piece = _fit_warped(space, cloud[train], plain.chart, ambitious)
        piece = piece.scaled(log_sum(plain.gaussians.log_weights[members]))
        advantage = log_sum(piece.log_terms(space, cloud.z[test]), axis=0)
        advantage -= log_sum(terms[members][:, test], axis=0)
        share = _stacking_share(advantage, counts[test])
        if share > 0.3:
            kept[members] = np.log(1 - share)
            warped.append(piece.scaled(np.log(share)))
    return [plain.scaled(kept), *warped]


def _stacking_share(advantage: Floats, counts: Floats) -> float:
    """The share to give a second density, from its log ratio to the first at held-out points."""
    shares = np.linspace(SMALLEST_SHARE, 1 - SMALLEST_SHARE, 8)[:, None]
    scores = np.logaddexp(np.log(shares) + advantage, np.log(1 - shares)) @ counts
    return float(shares[scores.argmax(), 0])


def _fit_warped(space: Space, cloud: Cloud, chart: Bools, ambitious: bool) -> Piece:
    counts = np.exp(cloud.log_w)
    chart = choose_chart(space, cloud.z, counts[None], chart)
    x = to_chart(space, cloud.z, chart)[0]
    mean, covariance = moments(x, counts)
    standardise = Affine.of(mean, np.diag(np.sqrt(covariance.diagonal()) + 1e-150))
    frames = [standardise]
    if ambitious and 1 < space.ndim <= MOST_ROTATED_DIMENSIONS:
        whiten = Affine.of(mean, covariance_root(covariance, counts.sum()))
        rotations = _rotations(whiten.forward(x)[0], counts / counts.sum())
        frames += [Affine.of(mean, whiten.root @ rotation) for rotation in rotations]
    candidates = []
    for frame in frames:
        y, log_jacobian = frame.forward(x)
        orders = [causal_order(y, counts)]
        if ambitious and frame is standardise and (np.diff(orders[0]) != 1).any():
            orders.append(np.arange(space.ndim))
        for order in orders:
            triangular = fit_triangular(y, counts, order)
            base, change = triangular.forward(y)
            # Each coefficient would gain half a nat by chance, and lose as much on new points.
            score = counts @ (log_jacobian + change) - np.count_nonzero(triangular.linear)
            candidates += _finishes((frame, triangular), base, score, counts)
    _, warps, base = max(candidates, key=lambda candidate: np.nan_to_num(candidate[0], nan=-np.inf))
    mixture = from_shares(base, counts[None])
    return Piece(chart, warps, grow(mixture, base, counts, True) if ambitious else mixture)


def _finishes(
    warps: tuple[Warp, ...], x: Floats, score: float, counts: Floats
) -> list[tuple[float, tuple[Warp, ...], Floats]]:
    """The warps alone and followed by marginal and radial maps, each with its log likelihood."""
    stages = [(score, warps, x)]
    for fit in (fit_margins, fit_radial):
        for score, warps, x in list(stages):
            if warp := fit(x, counts):
                y, log_jacobian = warp.forward(x)
                stages.append((score + counts @ log_jacobian, (*warps, warp), y))
    return [(score - 0.5 * counts @ squared_norm(y), warps, y) for score, warps, y in stages]


def _rotations(white: Floats, weights: Floats) -> list[Floats]:
    """Axes in which a rotated posterior may be simple.

    The first come from its third moments, which point along bananas and funnels. The second are
    independent components (Hyvarinen 1999), started from the first.
    """
    # Taming the far tail keeps a few points from deciding every direction.
    tame = white / (1 + squared_norm(white) / (4 * white.shape[1]))[:, None] ** 0.5
    tame -= weights @ tame
    third = np.array([((tame.T * (weights * column)) @ tame).ravel() for column in tame.T])
    skewed = axes = np.linalg.eigh(third @ third.T)[1][:, ::-1]
    for _ in range(ICA_ITERATIONS):
        views = white @ axes
        bent, slope = np.tanh(views), 1 / np.cosh(np.clip(views, -20, 20)) ** 2
        kurtic = white.T @ (weights[:, None] * bent) - axes * (weights @ slope)
        lopsided = white.T @ (weights[:, None] * slope) - axes * (weights @ (-2 * bent * slope))
        pull = sum(term * (term * axes).sum(axis=0) for term in (kurtic, lopsided))
        left, _, right = np.linalg.svd(pull + 1e-6 * axes)
        axes = left @ right
    return [skewed, axes]
