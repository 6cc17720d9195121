"""Fit a proposal to a weighted sample of the posterior."""

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.engine.charts import bounded_chart, choose_chart, to_chart
from marglik.engine.cloud import Cloud, squared_norm
from marglik.engine.clustering import from_shares, grow, islands, responsibilities
from marglik.engine.gaussians import Gaussians
from marglik.engine.proposal import Piece
from marglik.engine.recipes import best_warps
from marglik.engine.triangular import Triangular
from marglik.engine.weights import log_sum
from marglik.priors.space import Space

HELD_OUT_SHARE = 0.15
SMALLEST_SHARE = 0.08  # the worse of two fits still guards the tails of the better
MOST_WARPED_ISLANDS = 12
MIXTURE_ROWS = 3000
EXTRAPOLATED_SHARE = 0.6  # relative to the island's other pieces
LARGEST_STRETCH = 4.0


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
    plain = fit_plain(space, cloud[~held].subset(_mixture_rows(space), rng), seeds, ambitious)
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
        log_mass = log_sum(plain.gaussians.log_weights[members])
        piece, *extrapolated = _fit_warped(space, cloud[train], plain.chart, ambitious)
        piece = piece.scaled(log_mass)
        warped += [extra.scaled(log_mass + np.log(EXTRAPOLATED_SHARE)) for extra in extrapolated]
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


def _fit_warped(space: Space, cloud: Cloud, chart: Bools, ambitious: bool) -> list[Piece]:
    """The island's piece and, if the density says that the sample fell short, a second."""
    counts = np.exp(cloud.log_w)
    chart = choose_chart(space, cloud.z, counts[None], chart | bounded_chart(space))
    warps, base = best_warps(to_chart(space, cloud.z, chart)[0], counts, ambitious)
    mixture = from_shares(base, counts[None])
    if ambitious:
        stride = 1 + len(base) // _mixture_rows(space)
        mixture = grow(mixture, base[::stride], counts[::stride], True)
    pieces = [Piece(chart, warps, mixture)]
    if len(warps) > 1 and isinstance(warps[1], Triangular) and np.isfinite(cloud.log_l).all():
        pieces += _extrapolated(space, cloud, Piece(chart, warps[:2], mixture))
    return pieces


def _extrapolated(space: Space, cloud: Cloud, piece: Piece) -> list[Piece]:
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


def _mixture_rows(space: Space) -> int:
    return MIXTURE_ROWS + 100 * space.ndim
