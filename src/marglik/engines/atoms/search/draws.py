"""Where a scan looks, and which of its draws it climbs from."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, ndtri

from marglik.arrays import Floats, Ints
from marglik.engines.atoms.search.peaks import Peaks

FOCUSED_SHARE = 0.7
# A coordinate is focused on if this many peaks agree on it, to within this many of their widths.
FEWEST_AGREEING, AGREEMENT = 4, 2.5
WIDEST_FOCUS = 0.6
# Two atoms born together are this close, or less so, in at least one coordinate.
CLOSEST_PAIR = 1e-5
SLABS = 8


@dataclass(frozen=True)
class Focus:
    """Independent normals that most draws come from; the rest come from the prior.

    Peaks differ in position but share an amplitude, that of the noise. It may be a small part of
    its prior, and is also the best one for showing up a signal (a matched filter).
    """

    mean: Floats
    sd: Floats

    @staticmethod
    def on(peaks: Peaks) -> "Focus":
        ndim = peaks.centres.shape[1]
        if len(peaks) < FEWEST_AGREEING:
            return Focus(np.zeros(ndim), np.ones(ndim))
        widths = np.median(np.linalg.norm(peaks.frames, axis=2), axis=0)
        low, middle, high = np.quantile(peaks.centres, [0.16, 0.5, 0.84], axis=0)
        sd = np.hypot((high - low) / 2, 1.5 * widths)
        shared = ((high - low) / 2 < AGREEMENT * widths) & (sd < WIDEST_FOCUS)
        return Focus(np.where(shared, middle, 0), np.where(shared, sd, 1))

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        latent, focused = _even_normals(n, len(self.mean), rng), int(FOCUSED_SHARE * n)
        latent[:focused] = self.mean + self.sd * latent[:focused]
        return latent

    def chance_within(self, peaks: Peaks, radii: Floats) -> Floats:
        """That a draw lies within so many standard deviations of each peak.

        The ellipsoid is replaced by a Gaussian bump of the same volume, which has a closed form.
        """
        ndim = len(self.mean)
        scales = radii / np.sqrt(2) / np.exp(gammaln(ndim / 2 + 1) / ndim)
        roots = scales[:, None, None] * peaks.frames
        chance = np.zeros(len(peaks))
        for share, mean, sd in ((FOCUSED_SHARE, self.mean, self.sd), (1 - FOCUSED_SHARE, 0, 1)):
            total = roots @ roots.transpose(0, 2, 1) + np.square(sd) * np.eye(ndim)
            offsets = (peaks.centres - mean)[:, :, None]
            squares = (offsets * np.linalg.solve(total, offsets)).sum(axis=(1, 2))
            log_ratio = np.linalg.slogdet(roots)[1] - np.linalg.slogdet(total)[1] / 2
            chance += share * np.exp(log_ratio - squares / 2)
        return chance


def _even_normals(n: int, ndim: int, rng: np.random.Generator) -> Floats:
    """A randomly shifted Kronecker sequence, which leaves smaller gaps than independent draws."""
    ratio = 2.0
    for _ in range(30):  # The golden ratio, generalised to more dimensions.
        ratio = (1 + ratio) ** (1 / (ndim + 1))
    cube = (rng.random(ndim) + np.arange(n)[:, None] / ratio ** np.arange(1, ndim + 1)) % 1
    return ndtri(np.clip(cube, 1e-15, 1 - 1e-15))


def draw_together(n: int, atoms: int, ndim: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """(n, atoms x ndim) latents whose second atom resembles the first; and the log of their gap."""
    latent = rng.standard_normal((n, atoms, ndim))
    gaps = CLOSEST_PAIR ** rng.random((n, ndim))
    kind = rng.random((n, ndim))
    kind[np.arange(n), rng.integers(ndim, size=n)] = 0
    # A step up that is undone by a step down has the opposite amplitude.
    like = np.where(kind < 0.2, 1, -1) * latent[:, 0] + gaps * latent[:, 1]
    latent[:, 1] = np.where(kind < 0.5, like, latent[:, 1])
    return latent.reshape(n, -1), np.log(np.where(kind < 0.2, gaps, 1).min(axis=1))


@dataclass(frozen=True)
class Selection:
    """The best draws in each of a few slabs along each feature, so that no one peak takes them all.

    For each feature, `edges` part the slabs and `cuts` holds the gain that a draw needed in each.
    """

    rows: Ints
    edges: Floats
    cuts: Floats

    @staticmethod
    def of(features: Floats, gains: Floats, each: int, most: int) -> "Selection":
        size = len(gains) // SLABS
        slabs = np.argsort(features.T, axis=1)[:, : SLABS * size].reshape(-1, SLABS, size)
        best = np.take_along_axis(slabs, np.argsort(-gains[slabs], axis=2)[:, :, :each], axis=2)
        ranks = np.broadcast_to(np.arange(each), best.shape).ravel()
        rows = best.ravel()[np.lexsort((-gains[best.ravel()], ranks))]
        rows = rows[np.sort(np.unique(rows, return_index=True)[1])]
        edges = np.take_along_axis(features.T, slabs[:, 1:, 0], axis=1)
        return Selection(rows[gains[rows] > -np.inf][:most], edges, gains[best[:, :, -1]])

    def cut_at(self, points: Floats) -> Floats:
        """The gain with which a draw at each point would have been climbed from."""
        slabs = (points[:, :, None] > self.edges).sum(axis=2)
        return self.cuts[np.arange(len(self.cuts)), slabs].min(axis=1)
