"""What a series shows of its noise before any change is fitted: its scales, and its rounding."""

import numpy as np
from scipy import ndimage, special

from marglik.arrays import Floats, Ints

# No noise is taken to be less than this share of the range: sums of squares would lose it.
LEAST_NOISE = 1e-6
# The median absolute difference of two standard normals.
MEDIAN_DIFFERENCE = np.sqrt(2) * special.ndtri(0.75)
# Windows of differences: to notice a short quiet spell, to judge an outlier, and to steady that.
SHORT_WINDOW, LOCAL_WINDOW, WIDE_WINDOW = 15, 41, 401
# Under heavy tails, chance alone puts the local noise between these multiples of the wide one.
CHANCE_RATIOS = (0.5, 3.0)
# The prior on a segment's noise has components this far apart. Each covers about that range.
SCALE_RATIO = 6.0
# Values are coarse if this share of neighbours are equal, as with a sd of 0.9 rounding steps,
TIED_SHARE = 0.3
# and if this share of their moves are undone within a few rows, unlike steps without noise.
FLICKERING_SHARE, LONGEST_FLICKER = 0.1, 4
# A value is a category of its own if it is followed by itself this often.
STICKY_SHARE = 0.2
POOLED_CATEGORIES = 4
MOST_CATEGORIES = 64


def running_noise(values: Floats, window: int) -> Floats:
    """The noise's sd around each value, from differences, which steps hardly disturb."""
    differences = np.abs(np.diff(values))
    window = min(window, len(differences) - 1 + len(differences) % 2)
    medians = ndimage.median_filter(differences, window, mode="mirror") / MEDIAN_DIFFERENCE
    return np.append(medians, medians[-1])


def local_noise(values: Floats) -> Floats:
    """The same for judging outliers. It errs high beside a noisier stretch.

    If it followed chance, stretches would keep unequal shares of their tails and differ in scatter.
    """
    local = ndimage.maximum_filter1d(running_noise(values, LOCAL_WINDOW), LOCAL_WINDOW // 4)
    wide = running_noise(values, WIDE_WINDOW)
    local = np.where(
        (local > CHANCE_RATIOS[0] * wide) & (local < CHANCE_RATIOS[1] * wide), wide, local
    )
    bulk = np.subtract(*np.quantile(values, [0.95, 0.05])) or np.ptp(values)
    return np.maximum(local, max(rounding_step(values) / 2, LEAST_NOISE * bulk))


def noise_scales(values: Floats, typical: float, least: float) -> tuple[Floats, Floats]:
    """The typical noise and any far from it that some stretch shows, with their prior weights."""
    local = np.maximum(running_noise(values, SHORT_WINDOW), least)
    rungs = np.round(np.log(local / typical) / np.log(SCALE_RATIO))
    # Chance strays from the typical scale for less than a window.
    lasting = ndimage.minimum_filter1d(np.abs(rungs), SHORT_WINDOW * 2 // 3) > 0
    found, sizes = np.unique(np.append(rungs[lasting], 0), return_counts=True)
    sizes[found == 0] = len(values) - lasting.sum() + 1
    # A segment counts once however long it is, so short stretches weigh more than their share.
    return typical * SCALE_RATIO**found, np.sqrt(sizes) / np.sqrt(sizes).sum()


def rounding_step(values: Floats) -> float:
    """The gap between possible readings, if they flicker between neighbouring ones; or else 0."""
    step = np.diff(np.unique(values)).min()
    blips = (values[2:] == values[:-2]) & (np.abs(np.abs(np.diff(values[1:])) / step - 1) < 0.5)
    return float(step) if blips.sum() > 1 else 0.0


def is_coarse(values: Floats) -> bool:
    """Whether ties are so common that a normal density would take each run of them for a change."""
    firsts = np.flatnonzero(np.diff(values, prepend=np.inf))
    runs, lengths = values[firsts], np.diff(firsts, append=len(values))
    flickers = np.count_nonzero((runs[2:] == runs[:-2]) & (lengths[1:-1] <= LONGEST_FLICKER))
    return bool(
        (len(runs) < (1 - TIED_SHARE) * len(values) or len(np.unique(runs)) == 2)
        and flickers > FLICKERING_SHARE * len(runs)
        and categories(values).max() < MOST_CATEGORIES
    )


def categories(values: Floats) -> Ints:
    """Each value's category, in order. Values that seldom repeat are pooled with those nearest."""
    _, which, sizes = np.unique(values, return_inverse=True, return_counts=True)
    repeats = np.bincount(which[1:][which[1:] == which[:-1]], minlength=len(sizes))
    sticky = (repeats > 1) & (repeats >= STICKY_SHARE * sizes)
    others = np.where(sticky, 0, sizes)
    pools = POOLED_CATEGORIES * (others.cumsum() - others / 2) // max(others.sum(), 1)
    begins = sticky[1:] | sticky[:-1] | (np.diff(pools) > 0)
    return np.append(0, begins.cumsum())[which]
