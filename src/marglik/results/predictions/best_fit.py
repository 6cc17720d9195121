"""The point of highest likelihood, climbed to from the best stored draw."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from marglik.arrays import Floats, Values
from marglik.model import Model
from marglik.priors.rows import count_rows, take_rows
from marglik.priors.spaces.joint import JointPrior
from marglik.results.posterior import Posterior
from marglik.results.predictions.predictor import Predictor, data_rows, means_at

# A gradient by differences costs two calls a parameter, and a hierarchy's maximum means little.
MOST_PARAMETERS = 100
MOST_STEPS = 100
DRAWS_FOR_SCALES = 1000
STEP_IN_SDS, STEP_IN_SIZES = 1e-4, 1e-6
NUMBERS_AT_ONCE = 2_000_000


def best_draw(posterior: Posterior) -> Values:
    """As a batch of one."""
    return take_rows(posterior.values, [int(posterior.log_likelihoods.argmax())])


def of_predictor(predictor: Predictor, posterior: Posterior, data: Floats) -> Values:
    """A batch of one, within the range of the draws, which keeps it inside the prior."""
    start, x = best_draw(posterior), data_rows(predictor)
    sizes = [start[name].size for name in predictor.free]
    if not 0 < sum(sizes) <= MOST_PARAMETERS:
        return start

    def vectors(values: Values) -> Floats:
        return np.hstack([values[name].reshape(len(values[name]), -1) for name in predictor.free])

    every = vectors(posterior.values)
    low, high = every.min(axis=0), every.max(axis=0)

    def values_at(points: Floats) -> Values:
        parts = np.split(np.clip(points, low, high), np.cumsum(sizes)[:-1], axis=1)
        return {
            name: part.reshape(len(points), *start[name].shape[1:])
            for name, part in zip(predictor.free, parts, strict=True)
        }

    if exact := predictor.exact_best_fit(start, data):
        point = vectors(exact)
        if ((low <= point) & (point <= high)).all():
            return values_at(point)

    def log_likelihoods(points: Floats) -> Floats:
        totals = []
        n_parts = min(1 + len(points) * len(data) // NUMBERS_AT_ONCE, len(points))
        for part in np.array_split(points, n_parts):
            p = take_rows(start, np.zeros(len(part), dtype=int)) | values_at(part)
            noise = predictor.noise(p, x, means_at(predictor, p, x, (len(part), len(data))))
            log_density = noise.logpmf if hasattr(noise, "logpmf") else noise.logpdf
            totals.append(log_density(data).sum(axis=1))
        return np.concatenate(totals)

    def means(points: Floats) -> Floats:
        p = take_rows(start, np.zeros(len(points), dtype=int)) | values_at(points)
        return means_at(predictor, p, x, (len(points), len(data)))

    draws, top = vectors(posterior.spread_draws(DRAWS_FOR_SCALES)), vectors(start)
    noise = predictor.noise(start, x, means(top))
    if noise.dist.name == "norm" and top.size * len(data) <= NUMBERS_AT_ONCE:
        fitted = _least_squares(lambda at: (means(at) - data) / noise.std(), top[0], low, high)
        top = max(top, fitted[None], key=lambda point: log_likelihoods(point)[0])
    return values_at(_climbed(log_likelihoods, top[0], draws)[None])


def of_model(model: Model, posterior: Posterior, batch_size: int | None) -> Values:
    """A batch of one, climbed to in the latents, so that it stays inside any kind of prior."""
    start, space, rng = best_draw(posterior), model.space, np.random.default_rng(0)
    if not isinstance(space, JointPrior) or not 0 < space.ndim <= MOST_PARAMETERS:
        return start
    top = space.to_latent(start, rng)[0]
    draws = space.to_latent(posterior.spread_draws(DRAWS_FOR_SCALES), rng)
    if not np.isfinite(top).all():
        return start
    draws = np.where(np.isfinite(draws) & ~space.is_discrete, draws, top)
    top = _climbed(lambda points: model.evaluate(points, batch_size=batch_size), top, draws)
    values = space.values(top[None])
    return values | model.derived_of(values)


def as_point(values: Values) -> dict[str, Any]:
    assert count_rows(values) == 1
    return {
        name: batch[0] if isinstance(batch, np.ndarray) else batch.point(0)
        for name, batch in values.items()
    }


def _least_squares(
    residuals: Callable[[Floats], Floats], start: Floats, low: Floats, high: Floats
) -> Floats:
    """It follows a curved ridge, along which BFGS only creeps."""
    from scipy.optimize import least_squares  # Slow to import.

    steps = STEP_IN_SIZES * np.diag(np.clip(np.abs(start), STEP_IN_SDS * (high - low), high - low))
    steps += np.diag(16 * np.spacing(np.abs(start)))

    def slopes(point: Floats) -> Floats:
        return (residuals(point + steps) - residuals(point - steps)).T / (2 * steps.diagonal())

    with np.errstate(all="ignore"), suppress(ValueError):  # The mean may be undefined nearby.
        return least_squares(lambda at: residuals(at[None])[0], start, slopes, x_scale="jac").x
    return start


def _climbed(log_l: Callable[[Floats], Floats], start: Floats, draws: Floats) -> Floats:
    """By BFGS, along the axes of the posterior, where even a thin ridge is round."""
    from scipy.optimize import minimize  # Slow to import.

    scales = np.ptp(draws, axis=0)
    standard = (draws - draws.mean(axis=0)) / np.where(scales > 0, scales, 1)
    _, spreads, directions = np.linalg.svd(standard / np.sqrt(len(draws)), full_matrices=False)
    axes = spreads[:, None] * directions * scales
    steps = STEP_IN_SDS * np.eye(len(axes))
    offsets = np.vstack([np.zeros(len(axes)), steps, -steps])

    def objective(position: Floats) -> tuple[float, Floats]:
        heights = log_l(start + (position + offsets) @ axes) - base
        if not np.isfinite(heights).all():
            return np.inf, np.zeros(len(axes))
        ahead, behind = heights[1:].reshape(2, -1)
        return -heights[0], (behind - ahead) / (2 * STEP_IN_SDS)

    with np.errstate(all="ignore"):
        base = log_l(start[None])[0]
        found = minimize(objective, np.zeros(len(axes)), jac=True, options={"maxiter": MOST_STEPS})
    return start + found.x @ axes if found.fun < 0 else start
