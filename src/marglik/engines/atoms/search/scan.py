"""Rounds of draws and climbs over the atoms that could be added to one state.

Noise makes peaks as narrow as a signal's, so they measure the likelihood's resolution even where
nothing is there. A scan is finished when the leading peaks, but for the narrowest quarter, have
each had `settings.HITS` draws land high enough on them to be climbed from. A higher peak of like
width has a larger such basin, so the chance that it had none is below exp(-HITS).
"""

from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Floats
from marglik.engines.atoms import settings
from marglik.engines.atoms.moves.sweep import Mover, Newborns
from marglik.engines.atoms.search.climb import calls_per_climb, climb
from marglik.engines.atoms.search.draws import FOCUSED_SHARE, SLABS, Focus, Selection, draw_together
from marglik.engines.atoms.search.peaks import Peaks
from marglik.engines.contract import Target
from marglik.numerics.gaussians import squared_norm

# No peak that matters lies further out than this in the prior's latents.
FARTHEST = 10.0
# The basin of a peak that barely passes the cut is taken to reach this many standard deviations.
LEAST_RADIUS = 2.0
FEWEST_CLIMBS = 8


@dataclass(frozen=True)
class Scan:
    """The gain from adding `atoms` atoms of a family to the row `base`, whose log L is `log_l`.

    `hints` are climbed from in the first round. If `replaces`, the first is an atom that was taken
    out of `base`, and `own` is the peak that it leads to. A `light` scan looks only for rivals to
    that atom, such as its aliases, since another scan covers the rest. `wanted` is the number of
    draws that the scan needs in all, and `tried` the log mass of the last peak followed up.
    """

    base: Floats
    log_l: float
    family: int
    atoms: int
    hints: Floats
    peaks: Peaks
    wanted: int
    replaces: bool = False
    light: bool = False
    draws: int = 0
    own: Peaks | None = None
    tried: float = -np.inf

    @property
    def next_draws(self) -> int:
        """Rounds grow gradually, since the first peaks to be met overstate what is needed."""
        if not self.draws:
            return self.wanted
        left = max(self.wanted - self.draws, self.draws // 4, SLABS * FEWEST_CLIMBS)
        return min(left, settings.GROWTH * self.draws, settings.MOST_DRAWS_AT_ONCE)

    @property
    def smallest_basin(self) -> float:
        """The share of one atom's prior that the draws would have hit 95 times in 100."""
        return min(1.0, 3 / ((1 - FOCUSED_SHARE) * max(self.draws, 1)))

    def newborns(self, latent: Floats) -> Newborns:
        atoms = np.clip(latent, -FARTHEST, FARTHEST).reshape(len(latent), self.atoms, -1)
        return Newborns(self.base, self.log_l, self.family, atoms)


def scan_further(
    mover: Mover, scan: Scan, singles_allowed: bool, target: Target, rng: np.random.Generator
) -> Scan:
    """One more round. With `singles_allowed`, a pair counts only if it beats its atoms alone."""

    def gains_at(latent: Floats, of: Scan = scan) -> Floats:
        return mover.gains(of.newborns(latent), target) if len(latent) else np.zeros(0)

    n, ndim = scan.next_draws, scan.hints.shape[1]
    focus = Focus.on(_leading(scan.peaks))
    if scan.atoms == 1:
        features = latent = focus.draw(n, rng)
    else:
        latent, log_gaps = draw_together(n, scan.atoms, ndim // scan.atoms, rng)
        features = np.column_stack([latent, log_gaps])
    hints = scan.hints[:0] if scan.draws else scan.hints
    latent = np.vstack([latent, hints])
    gains = gains_at(latent)
    each = max(2, n // (SLABS * settings.DRAWS_PER_CLIMB))
    chosen = Selection.of(features, gains[:n], each, max(FEWEST_CLIMBS, n // calls_per_climb(ndim)))
    rows = np.append(n + np.flatnonzero(gains[n:] > -np.inf), chosen.rows)
    if not len(rows):
        return replace(scan, draws=scan.draws + n, wanted=0)

    heights = gains[rows] - squared_norm(latent[rows]) / 2
    ends = climb(lambda z: gains_at(z) - squared_norm(z) / 2, latent[rows], heights)
    tops = ends.heights + squared_norm(ends.points) / 2
    found = Peaks(ends.points, ends.frames, tops, 1.0 * (rows < n), ends.converged)
    own = found[:1] if scan.replaces and rows[0] == n else scan.own
    if scan.atoms == 2 and singles_allowed:
        alone = gains_at(found.centres.reshape(-1, ndim // 2), replace(scan, atoms=1))
        alone = alone.reshape(-1, 2)
        found = found[tops > np.maximum(alone.sum(axis=1), alone.max(axis=1)) + settings.MATERIAL]
    scan = replace(scan, peaks=scan.peaks.merged(found), draws=scan.draws + n, own=own)
    return replace(scan, wanted=_draws_wanted(scan, focus, chosen))


def _leading(peaks: Peaks) -> Peaks:
    """A climb that is still rising is on some ridge or slope, and shows no resolution."""
    return peaks[peaks.converged][: settings.LEADING_PEAKS]


def _draws_wanted(scan: Scan, focus: Focus, chosen: Selection) -> int:
    peaks = _leading(scan.peaks)
    if scan.atoms > 1:
        # Pairs are too many to resolve, so they are only sought while new ones keep turning up.
        # Their height is no guide: under a wide prior, those of the noise all lower log L.
        hits = scan.peaks.hits[: settings.LEADING_PEAKS]
        return settings.MOST_PAIR_DRAWS if len(hits) and np.median(hits) < 2 else 0
    if not len(peaks):
        return 0
    heights = peaks.gains - chosen.cut_at(peaks.centres)
    radii = np.sqrt(2 * np.clip(heights, LEAST_RADIUS**2 / 2, 1e12))
    basins = focus.chance_within(peaks, radii)
    # A slope toward a peak widens its basin beyond anything that its top can show.
    basins = np.maximum(basins, np.where(peaks.hits >= settings.HITS, peaks.hits / scan.draws, 0))
    # A needle that only a guess led to is no sign of a rugged likelihood.
    counted = (peaks.hits > 0) | (basins * settings.MOST_DRAWS_FOR_A_HINT > settings.HITS)
    if scan.light:
        above = peaks.gains - chosen.cuts.max(axis=1).min()
        counted &= above >= min(above.max(), settings.RIVAL * above.max())
    if not counted.any():
        return 0
    return int(settings.HITS / max(np.quantile(basins[counted], 0.25, method="lower"), 1e-15))
