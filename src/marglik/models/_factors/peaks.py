"""The search for modes of a large model of free factors, by way of its concentrated likelihood.

Given the uniquenesses, the best loadings are eigenvectors (Joreskog 1967). So a climb has one
parameter a variable and takes milliseconds, where the engine's own search spends most of a run on
modes that hold nothing. It replaces that search only where one sharp peak towers over the rest.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize

from marglik.arrays import Floats, Values
from marglik.engines.contract import Effort, Leads
from marglik.engines.gradient.engine import GradientEngine
from marglik.engines.gradient.state import State
from marglik.model import Model
from marglik.models._factors.axes import LEAST_UNIQUENESS
from marglik.models._factors.moments import Moments
from marglik.priors.spaces.joint import JointPrior

RANDOM_STARTS = 32
# In nats of log L. Other peaks may be broader, but not by this much.
LEAST_LEAD = 20.0
LEAST_MIRROR_DROP = 10.0  # The mirror image is only the same peak's tail.
SAME_PEAK = 0.02  # the largest difference in a uniqueness
# With fewer of a column's answers than this, sums estimated for complete rows may mislead.
LEAST_ANSWERED = 0.9


class Peak(NamedTuple):
    """With the eigenpairs of the correlations over the noise, the largest first."""

    log_l: float
    noise: Floats
    strengths: Floats
    axes: Floats


class FreeFactors(Model):
    """Every loading is free, and the priors are the defaults, which are too weak to make a mode."""

    def __init__(self, moments: Moments, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.moments = moments

    def own_engine(self, tol: float, effort: Effort) -> GradientEngine:
        assert isinstance(self.space, JointPrior)
        (triangle,) = self.prior["loadings"].arguments["triangles"]
        peak = lone_peak(self.moments, triangle.basis[:, : len(triangle.factors)])
        if peak is None:
            return GradientEngine(self.space, tol, effort)
        latents = self.space.to_latent(peak, np.random.default_rng(0))
        return _FromPeak(self.space, tol, effort, latents)


class _FromPeak(GradientEngine):
    """It searches further only if it is asked to be thorough."""

    def __init__(self, space: JointPrior, tol: float, effort: Effort, peak: Floats) -> None:
        super().__init__(space, tol, effort)
        self.peak, self.is_enough = peak, effort != "thorough"

    def start(self, leads: Leads) -> State:
        searched = leads.searched or self.is_enough
        return super().start(replace(leads, guesses=(*leads.guesses, self.peak), searched=searched))


def lone_peak(moments: Moments, anchors: Floats) -> Values | None:
    """The best fit, if it is the only one that matters. `anchors` (p, k) fix the rotation."""
    (p, k), rows = anchors.shape, moments.incomplete
    if k == p or (rows is not None and rows.observed.min() < LEAST_ANSWERED * moments.n):
        return None
    # A Heywood mode spends a factor on one variable, so one start favours each variable.
    starts = np.random.default_rng(0).uniform(0.1, 1, (p + RANDOM_STARTS, p))
    starts[range(p), range(p)] = LEAST_UNIQUENESS
    peaks = [_climb(moments, k, start) for start in starts]
    best = max(peaks, key=lambda peak: peak.log_l)
    others = [peak.log_l for peak in peaks if np.abs(peak.noise - best.noise).max() > SAME_PEAK]
    # Turning the weakest factor to a right angle with the anchors would reach its mirror image.
    root = np.sqrt(best.noise)[:, None]
    room = np.cos(linalg.subspace_angles(root * anchors, best.axes[:, :k]).max()) ** 2
    weakest, spare = moments.freedom * _gains(best.strengths[k - 1 : k + 1])
    if (
        best.log_l - max(others, default=-np.inf) < LEAST_LEAD
        or room * (weakest - spare) < LEAST_MIRROR_DROP
        or best.noise.min() < 2 * LEAST_UNIQUENESS
    ):
        return None
    sds = np.sqrt(np.diag(moments.sums) / moments.freedom)
    loadings = sds[:, None] * root * best.axes[:, :k] * np.sqrt(best.strengths[:k] - 1)
    return {"loadings": loadings[None], "noise": (sds**2 * best.noise)[None]}


def _gains(strengths: Floats) -> Floats:
    """What a factor along each axis adds to the log likelihood of a row."""
    excess = np.maximum(strengths - 1, 0)
    return (excess - np.log1p(excess)) / 2


def _climb(moments: Moments, k: int, start: Floats) -> Peak:
    correlation = moments.correlation

    def at(log_noise: Floats) -> Peak:
        noise = np.exp(log_noise)
        strengths, axes = np.linalg.eigh(correlation / np.sqrt(np.outer(noise, noise)))
        log_l = _gains(strengths[-k:]).sum() - (log_noise + 1 / noise).sum() / 2
        return Peak(moments.freedom * log_l, noise, strengths[::-1], axes[:, ::-1])

    def fall(log_noise: Floats) -> tuple[float, Floats]:
        log_l, noise, strengths, axes = at(log_noise)
        unexplained = 1 / noise - 1 - axes[:, :k] ** 2 @ np.maximum(strengths[:k] - 1, 0)
        return -log_l / moments.freedom, -unexplained / 2

    bounds = optimize.Bounds(np.log(LEAST_UNIQUENESS), 0)
    return at(optimize.minimize(fall, np.log(start), jac=True, method="L-BFGS-B", bounds=bounds).x)
