"""Ways to chain warps, and the choice between them for one cluster of the posterior."""

from collections.abc import Callable

import numpy as np

from marglik.arrays import Floats
from marglik.engines.importance.proposals.proposal import Warp
from marglik.engines.importance.proposals.triangular import causal_order, fit_triangular
from marglik.engines.importance.proposals.warps import Affine, fit_margins, fit_radial
from marglik.numerics.clustering import covariance_root, moments
from marglik.numerics.gaussians import squared_norm
from marglik.numerics.rows import median

Fitter = Callable[[Floats, Floats], Warp | None]
Recipe = tuple[Fitter, ...]
Chain = tuple[float, tuple[Warp, ...], Floats]  # a score, some warps, and their output

ROTATION_HANDICAP = 0.15  # nats a point
CONTEST_ROWS = 1200  # recipes compete on this many points, and the winner is refitted to all
MOST_ROTATED_DIMENSIONS = 30
MOST_QUADRATIC_DIMENSIONS = 16
ICA_ITERATIONS = 20
ROBUST_ITERATIONS = 12
SETTLED_TRUST = 0.03  # the typical change in a point's log weight, at which those iterations end


def recipes_for(ndim: int, wide: bool) -> list[Recipe]:
    recipes: list[Recipe] = [
        (_standardise, _causal, fit_margins, fit_radial),
        (_whiten_robustly, fit_radial),
    ]
    if ndim <= MOST_ROTATED_DIMENSIONS:
        recipes.append((_standardise, fit_margins, _causal, fit_margins, fit_radial))
    if wide and 1 < ndim <= MOST_ROTATED_DIMENSIONS:
        axes = (
            (_curving_axes, _as_declared)
            if ndim <= MOST_QUADRATIC_DIMENSIONS
            else (_skewed_axes, _causal)
        )
        recipes += [
            (_standardise, _as_declared, fit_margins, fit_radial),
            (*axes, fit_margins, fit_radial),
            (_independent_axes, fit_margins, _as_declared, fit_radial),
        ]
    return recipes


def is_rotated(recipe: Recipe) -> bool:
    return recipe[0] not in (_standardise, _whiten_robustly)


def best_warps(
    x: Floats, counts: Floats, recipes: list[Recipe]
) -> tuple[Recipe, tuple[Warp, ...], Floats]:
    """The recipe that best makes these points standard normal, its warps, and their output."""
    stride = max(1, len(x) // (CONTEST_ROWS + 20 * x.shape[1])) if len(recipes) > 2 else 1
    known: dict[Recipe, Chain | None] = {}
    fits = [_follow(recipe, x[::stride], counts[::stride], known) for recipe in recipes]
    # The user's own axes extrapolate better than fitted ones, so those must win clearly.
    turned = np.array([is_rotated(recipe) for recipe in recipes])
    scores = [score for score, _, _ in fits] - turned * ROTATION_HANDICAP * counts[::stride].sum()
    winner = int(np.fmax(scores, -np.inf).argmax())
    _, warps, base = fits[winner] if stride == 1 else _follow(recipes[winner], x, counts, {})
    return recipes[winner], warps, base


def _follow(recipe: Recipe, x: Floats, counts: Floats, known: dict[Recipe, Chain | None]) -> Chain:
    """Fit each warp to the output of the last. The score is Akaike's.

    Recipes share their first steps, the more so when one finds nothing to do, so these are `known`.
    """
    chain: Chain = (0.0, (), x)
    used: Recipe = ()
    for fit in recipe:
        if (steps := (*used, fit)) not in known:
            known[steps] = _extended(chain, fit, counts)
        if longer := known[steps]:
            used, chain = steps, longer
    score, warps, x = chain
    return score - 0.5 * float(counts @ squared_norm(x)), warps, x


def _extended(chain: Chain, fit: Fitter, counts: Floats) -> Chain | None:
    score, warps, x = chain
    if not (warp := fit(x, counts)):
        return None
    x, log_jacobian = warp.forward(x)
    return score + float(counts @ log_jacobian) - warp.n_parameters, (*warps, warp), x


def _standardise(x: Floats, counts: Floats) -> Affine:
    mean = counts @ x / counts.sum()
    return Affine.of(mean, np.diag(np.sqrt(counts @ (x - mean) ** 2 / counts.sum()) + 1e-150))


def _causal(x: Floats, counts: Floats) -> Warp:
    return fit_triangular(x, counts, causal_order(x, counts))


def _as_declared(x: Floats, counts: Floats) -> Warp:
    return fit_triangular(x, counts, np.arange(x.shape[1]))


def _whiten(x: Floats, counts: Floats) -> Affine:
    mean, covariance = moments(x, counts)
    return Affine.of(mean, covariance_root(covariance, counts.sum()))


def _whiten_robustly(x: Floats, counts: Floats) -> Affine:
    """By the scatter of a multivariate Cauchy fit, which heavy tails do not upset."""
    frame, ndim = _whiten(x, counts), x.shape[1]
    trust = np.ones(len(x))
    for _ in range(ROBUST_ITERATIONS if ndim <= MOST_ROTATED_DIMENSIONS else 2):
        distances = squared_norm(frame.forward(x)[0])
        before, trust = trust, 1 / (1 + ndim * distances / median(distances))
        if np.log(trust / before).std() < SETTLED_TRUST:
            break
        mean, covariance = moments(x, counts * trust)
        frame = Affine.of(mean, covariance_root(covariance, counts.sum()))
    spread = np.sqrt(counts @ squared_norm(frame.forward(x)[0]) / (ndim * counts.sum()))
    return Affine.of(frame.mean, frame.root * spread)


def _skewed_axes(x: Floats, counts: Floats) -> Affine:
    """Axes from the third moments, which point along bananas and funnels."""
    frame, weights = _whiten(x, counts), counts / counts.sum()
    white = frame.forward(x)[0]
    # Taming the far tail keeps a few points from deciding every direction.
    tame = white / np.sqrt(1 + squared_norm(white) / (4 * white.shape[1]))[:, None]
    tame -= weights @ tame
    third = np.array([((tame.T * (weights * column)) @ tame).ravel() for column in tame.T])
    return Affine.of(frame.mean, frame.root @ np.linalg.eigh(third @ third.T)[1][:, ::-1])


def _curving_axes(x: Floats, counts: Floats) -> Affine:
    """Axes along curved valleys first: those whose squares and products best predict the rest."""
    frame, weights = _whiten(x, counts), counts / counts.sum()
    white, ndim = frame.forward(x)[0], x.shape[1]
    first, second = np.triu_indices(ndim)
    products = white[:, first] * white[:, second]
    products -= weights @ products
    gram = (products.T * weights) @ products + 1e-6 * np.eye(len(first))
    fits = np.linalg.solve(gram, (products.T * weights) @ white)
    unexplained, directions = np.linalg.eigh(moments(white - products @ fits, counts)[1])
    forms = np.zeros((ndim, ndim, ndim))
    forms[:, first, second] = (fits @ directions / np.maximum(unexplained, 1e-9)).T
    forms += forms.swapaxes(1, 2)
    axes = np.linalg.eigh((forms @ forms).sum(axis=0))[1][:, ::-1]
    return Affine.of(frame.mean, frame.root @ axes)


def _independent_axes(x: Floats, counts: Floats) -> Affine:
    """Independent components (Hyvarinen 1999), by one even and one odd contrast together."""
    frame, weights = _skewed_axes(x, counts), counts / counts.sum()
    white, axes = frame.forward(x)[0], np.eye(x.shape[1])
    weighted = white.T * weights
    for _ in range(ICA_ITERATIONS):
        bent = np.tanh(white @ axes, dtype=np.float32)
        slope = 1 - bent**2
        kurtic = weighted @ bent - axes * (weights @ slope)
        lopsided = weighted @ slope + axes * (weights @ (2 * bent * slope))
        pull = sum(term * (term * axes).sum(axis=0) for term in (kurtic, lopsided))
        left, _, right = np.linalg.svd(pull + 1e-6 * axes)
        axes = left @ right
    return Affine.of(frame.mean, frame.root @ axes)
