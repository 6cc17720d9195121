"""Fit a proposal to a weighted sample of the posterior."""

from dataclasses import replace

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.engines.importance.proposals.charts import bounded_chart, choose_chart, to_chart
from marglik.engines.importance.proposals.proposal import Piece
from marglik.engines.importance.proposals.recipes import Recipe, best_warps, is_rotated, recipes_for
from marglik.engines.importance.proposals.triangular import Triangular
from marglik.engines.importance.proposals.warps import LogOdds, Margins
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.clustering import clusters, from_shares, grow, responsibilities
from marglik.numerics.gaussians import Gaussians, squared_norm
from marglik.numerics.weights import log_mixture, log_sum
from marglik.priors.spaces.space import LatentSpace

HELD_OUT_SHARE = 0.15
SMALLEST_SHARE = 0.08  # the worse of two fits still guards the tails of the better
MOST_WARPED_CLUSTERS = 12
MIXTURE_ROWS = 3000
EXTRAPOLATED_SHARE = 0.6  # relative to the cluster's other pieces
LARGEST_STRETCH = 4.0
NECK_LATENT = -0.5  # a scale that stays above it is far from zero
NECK_ALLOWANCE = 0.1  # nats a point


def fit_plain(space: LatentSpace, cloud: Cloud, seeds: list[Piece], overlapping: bool) -> Piece:
    """A Gaussian mixture in the best chart, started from the components of `seeds`."""
    counts = np.exp(cloud.log_w)
    terms = np.vstack([piece.log_terms(space, cloud.z) for piece in seeds])
    shares = counts * responsibilities(np.maximum(terms, -1e300))
    chart = choose_chart(space, cloud.z, shares, seeds[0].chart)
    like = seeds[0].gaussians if len(seeds) == 1 and (chart == seeds[0].chart).all() else None
    x = to_chart(space, cloud.z, chart)[0]
    return Piece(chart, (), grow(from_shares(x, shares, like), x, counts, overlapping))


def followed(space: LatentSpace, cloud: Cloud, plain: Piece) -> Piece:
    """The same chart and components, moved to these points."""
    x, shares = to_chart(space, cloud.z, plain.chart)[0], np.exp(cloud.log_w)[None]
    if len(plain.gaussians) > 1:
        shares = shares * responsibilities(plain.gaussians.log_terms(x))
    return Piece(plain.chart, (), from_shares(x, shares, plain.gaussians))


def fit_pieces(
    space: LatentSpace,
    cloud: Cloud,
    seeds: list[Piece],
    ambitious: bool,
    wide: bool,
    rng: np.random.Generator,
) -> list[Piece]:
    """A plain mixture first, then a warped piece for each cluster that held-out points prefer.

    An `ambitious` fit also tries overlapping components, and a `wide` one tries rotations.
    """
    held = rng.random(len(cloud)) < HELD_OUT_SHARE
    if held.all() or not held.any():
        return [fit_plain(space, cloud, seeds, ambitious)]
    plain = fit_plain(space, cloud[~held].subset(_mixture_rows(space), rng), seeds, ambitious)
    terms, counts = np.maximum(plain.log_terms(space, cloud.z), -1e300), np.exp(cloud.log_w)
    cluster_of = clusters(responsibilities(terms), counts)
    home = cluster_of[terms.argmax(axis=0)]
    sizes = np.bincount(home, counts)
    kept, warped = np.zeros(len(cluster_of)), []
    recipes = recipes_for(space.ndim, wide)
    for cluster in np.argsort(-sizes)[:MOST_WARPED_CLUSTERS]:
        train, test = (home == cluster) & ~held, (home == cluster) & held
        if sizes[cluster] < 60 + 4 * space.ndim or not test.any():
            break
        members = cluster_of == cluster
        log_mass = log_sum(plain.gaussians.log_weights[members])
        winner, (piece, *extrapolated) = _fit_warped(
            space, cloud[train], plain.chart, recipes, ambitious
        )
        recipes = list(dict.fromkeys([winner, recipes[0]]))  # clusters tend to share a shape
        piece = piece.scaled(log_mass)
        warped += [extra.scaled(log_mass + np.log(EXTRAPOLATED_SHARE)) for extra in extrapolated]
        advantage = log_mixture(piece.log_terms(space, cloud.z[test]))
        advantage -= log_mixture(terms[members][:, test])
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


def _fit_warped(
    space: LatentSpace, cloud: Cloud, chart: Bools, recipes: list[Recipe], ambitious: bool
) -> tuple[Recipe, list[Piece]]:
    """The winning recipe, its piece and, if the sample seems to fall short, a second."""
    counts = np.exp(cloud.log_w)
    chart = choose_chart(space, cloud.z, counts[None], chart | bounded_chart(space))
    winner, warps, base = best_warps(to_chart(space, cloud.z, chart)[0], counts, recipes)
    piece = Piece(chart, warps, Gaussians.standard(space.ndim))
    if necked := _with_straight_necks(space, cloud, piece, winner):
        piece, base = necked, necked.to_base(space, cloud.z)[0]
    mixture = from_shares(base, counts[None])
    if ambitious:
        stride = 1 + len(base) // _mixture_rows(space)
        mixture = grow(mixture, base[::stride], counts[::stride], True)
    pieces = [replace(piece, gaussians=mixture)]
    if (depth := _triangular_depth(piece)) and np.isfinite(cloud.log_l).all():
        pieces += _extrapolated(space, cloud, replace(piece, warps=piece.warps[:depth]))
    return winner, [each.simplified() for each in pieces]


def _triangular_depth(piece: Piece) -> int:
    """How many warps there are up to the triangular map; 0 if margins are bent before it."""
    for depth, warp in enumerate(piece.warps):
        if isinstance(warp, Triangular | Margins):
            return depth + 1 if isinstance(warp, Triangular) else 0
    return 0


def _with_straight_necks(
    space: LatentSpace, cloud: Cloud, piece: Piece, recipe: Recipe
) -> Piece | None:
    """Refit with any funnel's scale parameters as logs, unless that is clearly worse."""
    triangular = next((warp for warp in piece.warps if isinstance(warp, Triangular)), None)
    if triangular is None or is_rotated(recipe):
        return None
    scales = np.bincount(triangular.scale_columns, minlength=space.ndim) >= min(2, space.ndim - 1)
    scales &= space.has_natural & (cloud.z.min(axis=0) < NECK_LATENT)
    if not scales.any():
        return None
    counts, chart, odds = (
        np.exp(cloud.log_w),
        piece.chart & ~scales,
        LogOdds(np.flatnonzero(scales)),
    )
    warps = best_warps(odds.forward(to_chart(space, cloud.z, chart)[0])[0], counts, [recipe])[1]
    necked = Piece(chart, (odds, *warps), piece.gaussians)
    gain = (necked.log_terms(space, cloud.z) - piece.log_terms(space, cloud.z))[0] @ counts
    return necked if gain > -NECK_ALLOWANCE * counts.sum() else None


def _extrapolated(space: LatentSpace, cloud: Cloud, piece: Piece) -> list[Piece]:
    """Regress the log density on each warped coordinate and its square.

    A sample that has yet to spread, as down a funnel, still shows which way the density leans.
    """
    base, log_jacobian = piece.to_base(space, cloud.z)
    root_counts, ndim = np.exp(cloud.log_w / 2), space.ndim
    design = np.hstack([base, -0.5 * base**2, np.ones((len(base), 1))]) * root_counts[:, None]
    excess = cloud.log_p - log_jacobian + 0.5 * squared_norm(base)
    excess = (excess - np.median(excess)) * root_counts
    if not (np.isfinite(design).all() and np.isfinite(excess).all()):
        return []
    coefficients = np.linalg.lstsq(design.T @ design, design.T @ excess)[0]
    precision = np.clip(1 + coefficients[ndim:-1], LARGEST_STRETCH**-2, 2.0)
    mean = np.clip(coefficients[:ndim] / precision, -LARGEST_STRETCH, LARGEST_STRETCH)
    divergence = 0.5 * (mean**2 + 1 / precision - 1 + np.log(precision))
    unexplained = np.sum((excess - design @ coefficients) ** 2) / np.sum(root_counts**2)
    if divergence.max() < 0.15 + unexplained / 2:
        return []
    gaussian = Gaussians.of(np.zeros(1), mean[None], np.diag(precision**-0.5)[None])
    return [Piece(piece.chart, piece.warps, gaussian)]


def _mixture_rows(space: LatentSpace) -> int:
    return MIXTURE_ROWS + 100 * space.ndim
