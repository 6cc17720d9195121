"""The trapezoid rule on randomly shifted grids, for a few parameters.

On a smooth integrand its error falls exponentially with the step (Trefethen & Weideman 2014).
A random shift makes it unbiased on any integrand (Cranley & Patterson 1976), so the scatter
between shifts measures the error.
"""

import math
from collections.abc import Iterator

import numpy as np

from marglik.arrays import Floats
from marglik.occam.integrand import REACH, REPLICATES, Integral, Integrand, weighted_sum

MAX_GRID_DIMENSIONS = 4
# The grid fills a ball whose rim is stretched out to REACH, so that few nodes go to the tails.
RADIUS, STRETCH_POWER = 2.5, 4
FEWEST_NODES = 1024
SLAB_NODES = 2**15
# With a median relative error above this, the finest grid is no match for adaptive sampling.
USEFUL_ERROR = 1e-3


def on_grid(
    integrand: Integrand, tol: float, budget: float, rng: np.random.Generator
) -> Integral | None:
    """Double the nodes until every evidence meets `tol`. None if no affordable grid is of use."""
    finest = max(budget / integrand.node_cost / REPLICATES, FEWEST_NODES / 2)
    for halvings in range(max(0, int(math.log2(finest / FEWEST_NODES))), -1, -1):
        step = _step_for(finest / 2**halvings, integrand.ndim)
        pilot = [_shifted_sum(integrand, step, rng) for _ in range(2)]
        with np.errstate(invalid="ignore"):
            spread = np.abs(pilot[0] - pilot[1]) / (pilot[0] + pilot[1])
        foreseen = spread * math.sqrt(2 / REPLICATES)
        last_chance = halvings == 0 and np.nanmedian(foreseen) < USEFUL_ERROR
        if not (last_chance or (foreseen <= tol).all()):
            continue
        others = [_shifted_sum(integrand, step, rng) for _ in range(REPLICATES - len(pilot))]
        node_mass = (step / math.sqrt(2 * math.pi)) ** integrand.ndim / REPLICATES
        integral = Integral.from_replicates(np.array(pilot + others), node_mass)
        if last_chance or integral.within(tol).all():
            return integral
    return None


def _step_for(n_nodes: float, ndim: int) -> float:
    unit_ball = math.pi ** (ndim / 2) / math.gamma(ndim / 2 + 1)
    return RADIUS * (unit_ball / n_nodes) ** (1 / ndim)


def _shifted_sum(integrand: Integrand, step: float, rng: np.random.Generator) -> Floats:
    total, mass = np.zeros(integrand.n_data_sets), 0.0
    for latent, weights in _nodes(step, rng.random(integrand.ndim)):
        total += weighted_sum(integrand, latent, weights)
        mass += weights.sum()
    return total / mass


def _nodes(step: float, shift: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Latents and their unnormalised weights, a slab of the ball at a time."""
    reach = math.ceil(RADIUS / step)
    first, *others = (step * (np.arange(-reach, reach) + offset) for offset in shift)
    face = np.reshape(np.meshgrid(*others), (len(others), len(first) ** len(others)))
    face_squared = np.square(face).sum(axis=0)
    thickness = max(1, SLAB_NODES // len(face_squared))
    for start in range(0, len(first), thickness):
        layers = first[start : start + thickness]
        squared = np.square(layers)[:, None] + face_squared
        layer, place = inside = np.nonzero(squared < RADIUS**2)
        squared = squared[inside]
        excess = (REACH / RADIUS - 1) * (squared / RADIUS**2) ** (STRETCH_POWER // 2)
        stretch = 1 + excess
        jacobian = stretch ** len(others) * (1 + (STRETCH_POWER + 1) * excess)
        latent = np.vstack([layers[layer], face.take(place, axis=1)]) * stretch
        yield latent.T, jacobian * np.exp(-0.5 * squared * stretch**2)
