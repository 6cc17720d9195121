"""Scatter points for climbers to start from."""

import numpy as np

from marglik.arrays import Floats
from marglik.engines.contract import Target
from marglik.engines.importance.modes.multistart import CANDIDATES_PER_CLIMB, MOST_COMPARED
from marglik.engines.importance.modes.peaks import Peaks
from marglik.engines.importance.modes.surprise import MOST_MODELLED, unexplained
from marglik.engines.importance.proposals.proposal import reach_of
from marglik.engines.weighted.cloud import Cloud
from marglik.priors.spaces.space import LatentSpace

SWEEP_FLOATS = 300_000
MOST_ALTERED = 30_000  # points; the rest of a dense sweep is for needles, which lie anywhere
MOST_TRANSLATED = 60  # summits


def sweep(
    space: LatentSpace,
    target: Target,
    peaks: Peaks,
    walkers: Cloud,
    size: int,
    climbs: int,
    rng: np.random.Generator,
) -> Cloud:
    """Evaluate scattered points, keeping the most surprising of each batch and a few others.

    They come from the prior, from tempered Laplace approximations, and from altering good points.
    """
    parents = np.vstack([walkers.z, peaks.main(peaks.log_z).z, peaks.z[:1]])
    found, rows = Cloud.empty(space.ndim), max(1000, SWEEP_FLOATS // space.ndim)
    for start in range(0, size, rows):
        third = min(rows, size - start) // 3
        z = np.vstack(
            [
                rng.standard_normal((third, space.ndim)),
                _tempered_laplace(peaks, third, rng),
                _mutants(parents, third if start < MOST_ALTERED else 0, rng),
            ]
        )
        z[(np.abs(z) > reach_of(np.vstack([peaks.z, parents]))).any(axis=1)] = np.nan
        if start < MOST_ALTERED:
            images = _images(peaks.main(peaks.log_z).z, third // 2, rng)
            z = np.vstack([z, images, _translations(peaks[peaks.converged].z, third // 2, rng)])
        found += Cloud.evaluate(z, target).allowed()
        if size > rows and len(found):
            best = [
                order[: CANDIDATES_PER_CLIMB * climbs] for order in unexplained(space, peaks, found)
            ]
            found = found[
                np.unique(np.concatenate([*best, rng.permutation(len(found))[:MOST_COMPARED]]))
            ]
    return found


def _tempered_laplace(peaks: Peaks, size: int, rng: np.random.Generator) -> Floats:
    z = rng.standard_normal((size, peaks.z.shape[1]))
    for k, rows in enumerate(np.array_split(np.arange(size), min(len(peaks), MOST_MODELLED))):
        axes, widths, _ = np.linalg.svd(peaks.roots[k])
        curvature = np.maximum(np.maximum(widths, 1e-50) ** -2 - 1, 1e-3)
        # Broad settings search more ground, so they get more of the draws.
        beta = (0.3 / max(curvature.max(), 1.0)) ** np.sqrt(rng.random((len(rows), 1)))
        precision = 1 + beta * curvature
        centre = beta * (1 + curvature) * (peaks.z[k] @ axes) / precision
        z[rows] = (centre + z[rows] / np.sqrt(precision)) @ axes.T
    return z


def _mutants(parents: Floats, size: int, rng: np.random.Generator) -> Floats:
    """Parents with a few coordinates redrawn, reflected, borrowed or swapped."""
    z, donors = parents[rng.integers(len(parents), size=(2, size))]
    chosen = rng.random(z.shape) < rng.random((size, 1)) ** 3
    chosen[np.arange(size), rng.integers(z.shape[1], size=size)] = True
    kind = rng.random((size, 1))
    crossed = (kind > 0.8) & (len(parents) > 1)
    fresh = np.where(kind < 0.2, -z, np.where(crossed, donors, rng.standard_normal(z.shape)))
    mutants = np.where(chosen, fresh, z)
    # Swapping two coordinates leads to another labelling of a mixture.
    rows = np.arange(size // 4)
    first, second = rng.integers(z.shape[1], size=(2, len(rows)))
    mutants[rows] = z[rows]
    mutants[rows, first], mutants[rows, second] = z[rows, second], z[rows, first]
    return mutants


def _images(modes: Floats, most: int, rng: np.random.Generator) -> Floats:
    """Guess the relabelling or reflection between two modes, and apply it to a third."""
    size = min(most, (len(modes) - 1) * len(modes) ** 2, SWEEP_FLOATS // modes.shape[1] ** 2)
    source, image, other = modes[rng.integers(max(len(modes), 1), size=(3, size))]
    gaps = np.abs(np.abs(image)[:, :, None] - np.abs(source)[:, None, :])
    # Of two equally good matches, prefer the one of the same sign.
    match = (gaps + 0.01 * (image[:, :, None] * source[:, None, :] < 0)).argmin(axis=2)
    source, other = np.take_along_axis(source, match, 1), np.take_along_axis(other, match, 1)
    return np.unique(other * np.sign(source * image), axis=0)


def _translations(summits: Floats, most: int, rng: np.random.Generator) -> Floats:
    """Add the step between two summits to one of the best, as aliases and ripples form lattices."""
    count = min(len(summits), MOST_TRANSLATED)
    size = min(most, count**2 * (count - 1))
    ends = summits[rng.integers(max(count, 1), size=(2, size))]
    return np.unique(
        summits[(count * rng.random(size) ** 3).astype(int)] + ends[0] - ends[1], axis=0
    )
