"""Whether draws made under one prior reach everywhere that another prior needs them.

Weights cannot show this: U(0, 1) widened to U(-1, 1) has equal weights, yet half of a peak at 0
was never seen.
"""

import numpy as np
from scipy.special import log_ndtr

from marglik.arrays import Bools, Floats, Ints
from marglik.numerics.weights import effective_size, log_sum
from marglik.priors.atoms.entry import Atoms
from marglik.priors.families.discrete import Categorical
from marglik.results.posterior import quantiles
from marglik.results.reweighting.row_priors import RowPrior, log_count_prior

# Posterior mass within one sd of an old edge that counts as approaching it: a peak 4 sd away.
MASS_NEAR_EDGE = 1e-3
FARTHEST_LATENT = 30.0
MOST_UNSEEN_SHARE = 0.01
# A tail's likelihood has stopped falling if, of its outermost draws, several lie in the last third
# of the prior mass that they span. A flat likelihood puts ten there, a falling one none.
OUTERMOST = 30
LAST_SHARE = 1 / 3
SEVERAL = 4
# Otherwise the level is read from the last few draws, if they lie where a normal has no weight.
MOST_STRAYS = 3
STRAY_SDS = 6.0
ONE_SD_QUANTILES = (0.16, 0.5, 0.84)


def approaches_old_edge(old: RowPrior, new: RowPrior, weights: Floats) -> bool:
    """Whether a step of one posterior sd takes many draws to where only the new prior allows."""
    if isinstance(new.typical, Categorical):
        return _favours_unseen_category(old, new, effective_size(np.log(weights[weights > 0])))
    inside = np.asarray(np.isfinite(new.latent).all(axis=1))
    shares = np.where(inside, weights[new.owners], 0.0)
    if not shares.any():
        return False
    latent = np.where(inside[:, None], new.latent, 0.0)
    centre = np.average(latent, axis=0, weights=shares)
    sd = np.sqrt(np.average(np.square(latent - centre), axis=0, weights=shares))
    step = sd * np.random.default_rng(0).choice([-1.0, 1.0], latent.shape)
    crossed = _outside(old, new, latent + step) | _outside(old, new, latent - step)
    return bool(shares[crossed].sum() > MASS_NEAR_EDGE)


def reaches_further(old: RowPrior, new: RowPrior) -> bool:
    """Whether a tail of the new prior, near or far, lies beyond the same tail of the old."""
    scan = _scan(new)
    for scale in (1.0, 0.5, 0.25):
        before, after = old.from_latent(scale * scan), new.from_latent(scale * scan)
        if np.any(
            (after.min(axis=0) < before.min(axis=0)) | (after.max(axis=0) > before.max(axis=0))
        ):
            return True
    return False


def log_unseen_share(
    old: RowPrior, new: RowPrior, old_weights: Floats, log_weights: Floats
) -> float:
    """The evidence beyond the outermost draws, relative to the rest, if the likelihood stays level.

    A tail that is plainly still falling where the draws end counts for nothing.
    """
    if len(old.owners) <= OUTERMOST:
        return -np.inf
    # For each coordinate, the weights with every change made but its own.
    with np.errstate(invalid="ignore"):
        others = log_weights[old.owners, None] - (
            new.column_log_densities - old.column_log_densities
        )
    others[~np.isfinite(others)] = -np.inf
    unseen, weights = [], old_weights[old.owners]
    for before, after, own in zip(np.nan_to_num(old.latent).T, new.latent.T, others.T, strict=True):
        low, middle, high = quantiles(before, weights, ONE_SD_QUANTILES)
        stray = STRAY_SDS * (high - low) / 2
        unseen.append(_log_unseen_tail(before, after, own, middle + stray))
        unseen.append(_log_unseen_tail(-before, -after, own, stray - middle))
    return float(log_sum(np.array(unseen)))


def log_left_behind_share(old: RowPrior, new: RowPrior, weights: Floats, n_draws: float) -> float:
    """The evidence that may lie unseen in the new prior's bulk, relative to the rest.

    A prior that leaves the draws in its tail favours its own bulk over them. A floor or a faint
    mode there, worth less than one of `n_draws` before, can then matter, whatever the weights.
    """
    shares = weights[new.owners]
    if not shares.any():
        return -np.inf

    def mean(columns: Floats) -> Floats:
        return np.average(np.where(np.isfinite(columns), columns, 0.0), axis=0, weights=shares)

    # Both are asked for: a flat prior has far latents at its edges, and a log-uniform one a steep
    # density throughout.
    by_mass = mean(np.square(new.latent) - np.square(old.latent)) / 2
    if by_mass.max() < np.log(MOST_UNSEEN_SHARE * n_draws):
        return -np.inf
    by_density = mean(new.density_drops) - np.maximum(mean(old.density_drops), 0)
    return float(np.minimum(by_mass, by_density).max() - np.log(n_draws))


def approaches_count_limit(old: Atoms, new: Atoms, counts: Ints, weights: Floats) -> bool:
    """Whether many draws are one atom away from a count that only the new prior allows."""
    near = np.zeros(len(counts), dtype=bool)
    for beside in (np.maximum(counts - 1, 0), counts + 1):
        near |= np.isinf(log_count_prior(old, beside)) & np.isfinite(log_count_prior(new, beside))
    return bool(weights[near].sum() > MASS_NEAR_EDGE)


def log_unseen_counts(old: Atoms, new: Atoms, counts: Ints, log_weights: Floats) -> float:
    """The same for the counts just beyond those drawn, were each as likely as a single draw."""
    beside = np.array([counts.min() - 1, counts.max() + 1])
    beside = beside[(beside >= 0) & np.isfinite(log_count_prior(old, beside))]
    gains = log_count_prior(new, beside) - log_count_prior(old, beside)
    mean_gain = log_sum(log_weights + log_count_prior(new, counts) - log_count_prior(old, counts))
    return float(log_sum(gains[gains > 0]) - mean_gain - np.log(effective_size(log_weights)))


def _log_unseen_tail(before: Floats, after: Floats, log_weights: Floats, stray: float) -> float:
    """The upper tail of one latent, under the old prior and the new. Past `stray` lie strays."""
    outer = np.argpartition(before, -OUTERMOST)[-OUTERMOST:]
    outer = outer[np.argsort(-before[outer])]
    if not np.isfinite(after[outer[0]]):
        return -np.inf  # The new prior ends before the draws do.
    log_beyond = log_ndtr(-before[outer])
    log_last = log_beyond[-1] + np.log(LAST_SHARE)
    last = outer[log_beyond < log_last]
    if len(np.unique(before[last])) < SEVERAL:
        last = outer[:MOST_STRAYS][before[outer[:MOST_STRAYS]] > stray]
        log_last = log_beyond[len(last)]
    log_level = log_sum(log_weights[last]) - log_last
    return float(log_level + log_ndtr(-np.nanmax(after)))


def _favours_unseen_category(old: RowPrior, new: RowPrior, n_effective: float) -> bool:
    """Categories have no near and far: any that was never drawn may be worth about one draw."""
    tried = new.from_latent(_scan(new))
    with np.errstate(invalid="ignore"):
        gains = new.log_density(tried) - old.log_density(tried)
    unseen = ~np.isin(tried, new.values).reshape(len(tried), -1).all(axis=1)
    return bool((gains[unseen] > np.log(max(MOST_UNSEEN_SHARE * n_effective, 1))).any())


def _scan(prior: RowPrior) -> Floats:
    """One latent for each row, from the prior's centre to well into its tails."""
    return 2 * np.random.default_rng(0).normal(size=(len(prior.values), prior.typical.n_latent))


def _outside(old: RowPrior, new: RowPrior, latent: Floats) -> Bools:
    values = new.from_latent(np.clip(latent, -FARTHEST_LATENT, FARTHEST_LATENT))
    return np.isneginf(old.log_density(values))
