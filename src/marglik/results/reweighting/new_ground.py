"""Whether another prior may be trusted on ground that the run never searched.

No draw can reveal a peak out there. It is safe to assume none only for a likelihood that has one
peak, and falls toward that ground.
"""

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.priors.atoms.entry import Atoms
from marglik.priors.families.discrete import Categorical
from marglik.priors.families.family import Family
from marglik.results.landscape import SEARCHED_LATENT
from marglik.results.record import ResultRecord
from marglik.results.reweighting.doubts import MANY_PEAKS, NOT_FALLING, UNKNOWN_SHAPE
from marglik.results.reweighting.row_priors import RowPrior, log_count_prior

# A tail of the new prior counts if it has ten times the 1e-4 that the run left of the old one.
MOST_NEW_MASS, NEW_LATENT = 1e-3, 3.09
# Where the old prior had nothing at all, far less is enough.
OUTERMOST_LATENT = 5.0
# The last 1e-4 of a flat prior is no less searched than the rest; a tail has also thinned out.
THIN_DENSITY_DROP = float(np.log(100))
# A dependent prior reaches new ground if it does so at this share of the posterior.
SHARE_OF_DRAWS = 0.05
# A smooth posterior often has far lower maxima where a variance vanishes, which a search also
# meets. A peak with under a millionth of the mass counts only if the traced likelihood shows one.
MINOR_PEAK_DROP = float(np.log(1e6))


def sides_reached(old: RowPrior, new: RowPrior, weights: Floats) -> Bools:
    """(2, latents): whether the new prior has mass below, and above, what was searched."""
    if isinstance(new.typical, Categorical):  # Categories have no near and far.
        return np.zeros((2, old.typical.n_latent), dtype=bool)
    shares = weights[old.owners] / (weights[old.owners].sum() or 1)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], old.latent.shape)
    return shares @ (_beyond(old, new, signs) | _beyond(old, new, -signs)) > SHARE_OF_DRAWS


def _beyond(old: RowPrior, new: RowPrior, signs: Floats) -> Bools:
    """(2, rows, latents), for the tails of the new prior that lie in these directions."""
    drawn = np.nan_to_num(old.latent)
    lowest, highest = (
        drawn.min(axis=0, initial=-SEARCHED_LATENT),
        drawn.max(axis=0, initial=SEARCHED_LATENT),
    )
    tail = new.from_latent(NEW_LATENT * signs)
    latent, is_thin = old.latent_of(tail), old.density_drops_at(tail) > THIN_DENSITY_DROP
    beyond = np.stack([latent < lowest, latent > highest]) & is_thin
    outermost = new.from_latent(OUTERMOST_LATENT * signs)
    outside = np.isnan(old.latent_of(outermost))
    if isinstance(old.typical, Family):
        is_above = (outermost > old.values).reshape(signs.shape)
        beyond |= np.stack([~is_above, is_above]) & outside
    else:
        beyond |= outside
    return beyond


def has_new_counts(old: Atoms, new: Atoms) -> bool:
    counts = np.arange(len(new.log_count_prior))
    ruled_out = np.isneginf(log_count_prior(old, counts))
    return bool(np.exp(new.log_count_prior[ruled_out]).sum() > MOST_NEW_MASS)


def doubt(origin: ResultRecord, name: str, sides: Bools | None = None) -> str | None:
    """The code of the reason why a peak may lie on those `sides` of `name`, or among its draws."""
    met = origin.diagnostics
    if met.get("n_peaks", 1) > 1 and met.get("second_peak_drop", 0) < MINOR_PEAK_DROP:
        return MANY_PEAKS
    if (landscape := origin.landscape) is None:
        return UNKNOWN_SHAPE
    if not landscape.has_one_peak:
        return MANY_PEAKS
    falls = landscape.falls.get(name)
    if sides is not None and falls is not None and (sides & ~falls).any():
        return NOT_FALLING
    return None
