"""Fit a triangular map to Laplace's approximation at many values of the hubs (Rue et al. 2009).

Those values are chosen, not drawn, so the map holds far down a funnel that no chain has entered.
And the approximation is a smooth function of them, so the fit has no noise at any size.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from marglik.arrays import Floats, Ints
from marglik.engines.gradient.density import Surface
from marglik.engines.gradient.maps.features import Features
from marglik.engines.gradient.maps.hubs import Hubs
from marglik.engines.gradient.maps.peaks import Peaks, climb
from marglik.engines.gradient.maps.sparsity import Tree
from marglik.engines.gradient.maps.triangular import Triangular

POINTS_PER_HUB, DESIGN_CALLS = 48, 12_000  # the calls are those of one Hessian at each point
FARTHEST, BULK = 4.2, 2.5  # in the hubs' standard normal variables
WIDER_ON_THE_MOVE = 2.0
MOST_HESSIANS, PILOT_POINTS, LEAST_SHARE_FOUND = 7, 3, 0.5
SKEW_PAIRS, SKEW_STEP = 2, 0.5
POINTS_PER_FEATURE = 2.2
CLOSE_ENOUGH = 0.04  # the squared miss of a draw, in its own standard deviations
MOST_GROUPS, ALIKE = 5, 1.0  # of coordinates whose log scales change alike, to within this
DEEPEST = 10.0  # change in a log scale, past which a point weighs no more
SKETCH = 12


def fit_triangular(
    surface: Surface,
    tree: Tree,
    hubs: Hubs,
    guess: Callable[[Floats], Floats],
    widths: Floats,
    is_moving: bool,
    rng: np.random.Generator,
) -> Triangular | None:
    """`guess` gives positions near the peak at some hubs. None if too few peaks are found."""
    x = _design(len(hubs), tree.calls_per_hessian, is_moving, rng)
    values = hubs.forward(x).positions
    if is_moving:
        values = hubs.centre + WIDER_ON_THE_MOVE * (values - hubs.centre)
    starts = guess(values)
    central = np.argsort(np.vecdot(x, x))[:PILOT_POINTS]
    if not climb(surface, starts[central], widths, tree, MOST_HESSIANS).is_found.all():
        return None
    peaks = climb(surface, starts, widths, tree, MOST_HESSIANS)
    if not peaks.is_found.mean() > LEAST_SHARE_FOUND:
        return None
    means = _means(surface, tree, peaks, rng)
    kept = peaks.is_found & np.isfinite(means).all(axis=1)
    if not kept.mean() > LEAST_SHARE_FOUND:
        return None
    weights = 1 / (1 + (np.abs(x).max(axis=1, initial=0) / BULK) ** 6)
    parts = values, weights, means, peaks.log_scales, peaks.links
    span = np.array([values.min(axis=0), values.max(axis=0)])
    return Triangular(tree, *_regressed(tree, rng, *(each[kept] for each in parts)), span)


def _design(k: int, cost: int, is_moving: bool, rng: np.random.Generator) -> Floats:
    """Every other point has one hub far out."""
    if not k:
        return np.empty((1, 0))
    n = max(min(POINTS_PER_HUB * k, DESIGN_CALLS // cost), 12 * k)
    n = max(n // 2, 10 * k) if is_moving else n
    strata = rng.permuted(np.tile(np.arange(n)[:, None], k), axis=0)
    x = 1.15 * special.ndtri((strata + 0.5) / n)
    for hub in range(k):
        pushed = x[2 * hub :: 2 * k, hub]
        pushed[:] = np.linspace(-FARTHEST, FARTHEST, len(pushed))
    return x


def _means(surface: Surface, tree: Tree, peaks: Peaks, rng: np.random.Generator) -> Floats:
    """The peaks, moved by the third derivatives. One set of signs keeps that smooth in the hubs."""
    slopes = np.zeros(peaks.positions.shape)
    for signs in rng.choice([-SKEW_STEP, SKEW_STEP], (SKEW_PAIRS, len(tree))):
        shifts = np.zeros(slopes.shape)
        shifts[:, tree.order] = tree.descended(peaks.links, np.exp(peaks.log_scales) * signs)
        for each in shifts, -shifts:
            slopes += surface.slopes(peaks.positions + each) - peaks.slopes
    slopes = (peaks.slopes + slopes / (2 * SKEW_PAIRS * SKEW_STEP**2)).take(tree.order, axis=1)
    return peaks.positions[:, tree.order] + tree.solved(peaks.links, peaks.log_scales, slopes)


def _regressed(
    tree: Tree,
    rng: np.random.Generator,
    hubs: Floats,
    weights: Floats,
    means: Floats,
    log_scales: Floats,
    links: Floats,
) -> tuple[Features, Floats, Floats, Floats]:
    """An error matters in units of its coordinate's scale, so each group has its own weights."""
    middle, usual = weights.argmax(), weights @ log_scales / weights.sum()
    centre, means = means[middle], means - means[middle]
    groups = [
        (members, weights * np.exp(-2 * profile.clip(-DEEPEST, DEEPEST)))
        for members, profile in _alike(log_scales - usual)
    ]
    # What each coordinate's mean would be if its parents stayed at one draw.
    draw = tree.descended(links[[middle]], np.exp(usual) * rng.standard_normal((1, len(tree))))
    stand_ins = tree.unlinked(links, means - draw) * np.exp(-usual)
    targets = [(own, stand_ins[:, members]) for members, own in groups]
    dictionary = Features.dictionary(hubs)
    chosen = _selected(
        dictionary.at(hubs), [*targets, (weights, 2 * log_scales)], hubs.shape[1], rng
    )
    features = dictionary.only(chosen)
    table = features.at(hubs)
    solvers = [(members, _solver(table, own)) for members, own in groups]
    fitted_links, offsets = (
        np.empty((len(chosen), links.shape[1])),
        np.empty((len(chosen), len(tree))),
    )
    for members, solver in solvers:
        fitted_links[:, members[tree.children]] = solver @ links[:, members[tree.children]]
    # The offsets make up for the errors of the links.
    left = tree.unlinked(table @ fitted_links, means)
    for members, solver in solvers:
        offsets[:, members] = solver @ left[:, members]
    offsets += tree.unlinked(fitted_links, np.broadcast_to(centre, offsets.shape))
    offsets[1:] -= centre
    return features, offsets, _solver(table, weights) @ log_scales, fitted_links


def _alike(profiles: Floats) -> list[tuple[np.ndarray, Floats]]:
    """Groups of columns about the farthest from each other, each with its mean column."""
    distances = [np.abs(profiles - np.median(profiles, axis=1)[:, None]).max(axis=0)]
    while len(distances) < MOST_GROUPS and (nearest := np.min(distances, axis=0)).max() > ALIKE:
        distances.append(np.abs(profiles - profiles[:, [nearest.argmax()]]).max(axis=0))
    labels = np.argmin(distances, axis=0)
    return [
        (labels == each, profiles[:, labels == each].mean(axis=1)) for each in np.unique(labels)
    ]


def _solver(table: Floats, weights: Floats) -> Floats:
    roots = np.sqrt(weights)
    weighted = table * roots[:, None]
    sizes = np.linalg.norm(weighted, axis=0)
    return np.linalg.pinv(weighted / sizes, 1e-11) * roots / sizes[:, None]


def _selected(
    table: Floats, targets: list[tuple[Floats, Floats]], k: int, rng: np.random.Generator
) -> Ints:
    """Forward selection by orthogonal least squares, on sketches of some weighted targets."""
    n, chosen = len(table), list[int]()
    roots = np.sqrt([weights for weights, _ in targets])[:, :, None]
    sketches = [each @ rng.standard_normal((each.shape[1], SKETCH)) for _, each in targets]
    left, columns = roots * np.array(sketches) / np.sqrt(SKETCH * n), roots * table
    columns /= np.linalg.norm(columns, axis=1, keepdims=True)
    sizes, overlaps = np.ones((len(targets), table.shape[1])), columns.mT @ left
    bases = np.empty((len(targets), n, 0))
    while len(chosen) <= k or len(chosen) < min(n / POINTS_PER_FEATURE, table.shape[1]):
        best = len(chosen)
        if best > k:
            miss = np.square(left).sum() / (1 - best / n) ** 2
            gains = (np.vecdot(overlaps, overlaps) / (np.abs(sizes) + 1e-13)).sum(axis=0)
            gains[chosen] = 0
            best = int(gains.argmax())
            if miss < CLOSE_ENOUGH or not gains[best] > 3 * np.square(left).sum() / (
                n - len(chosen)
            ):
                break
        chosen.append(best)
        basis = columns[:, :, [best]]
        for _ in range(2):  # Once loses the orthogonality to rounding.
            basis = basis - bases @ (bases.mT @ basis)
        basis /= np.linalg.norm(basis, axis=1, keepdims=True) + 1e-150
        bases, shares, explained = np.dstack([bases, basis]), columns.mT @ basis, basis.mT @ left
        left -= basis @ explained
        sizes -= shares[:, :, 0] ** 2
        overlaps -= shares @ explained
    return np.array(chosen)
