"""For each kind of data: its noise, its default priors, and the running totals that follow."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import stats
from scipy.special import gammaln

from marglik.arrays import Bools, Floats, Ints
from marglik.errors import InputError, PriorError
from marglik.models import series
from marglik.models._changepoints import evidence, noise, skew
from marglik.models._changepoints.evidence import Family
from marglik.models._changepoints.outliers import Suspects, find_suspects, without_spikes
from marglik.models._changepoints.segments import Segments
from marglik.priors import Exponential, Gamma, Normal

Kind = Literal["events", "counts", "levels", "categories"]

# Whole numbers may be counts if neighbours differ by this multiple of the Poisson variance,
POISSON_DISPERSION = (0.5, 1.6)
# and are if it is this close to 1, or within this many standard errors.
CLOSE_DISPERSION, DISPERSION_ERRORS = 0.1, 2.5
LARGEST_DISPERSION_TERM = 9.0  # so that the changes themselves count for little
OVERLAP = 1.5  # Neighbouring terms share a value, which multiplies the variance of their mean.
DISPERSION_BLOCK, BLOCK_FALSE_ALARM = 30, 1e-4
# Skewed values with this share of equal neighbours, such as dry days, have no symmetric scale.
SKEWED_TIES = 0.05
# A suspect enters the sums no farther out than this many of the level's prior sds. One such as
# 1e30 would leave no digits for the values after it. Its density falls on beyond, as the power
# of the Student's t that a segment of one value has.
FARTHEST_SUSPECT, TAIL_POWER = 1e3, 3
# Of the Dirichlet prior on categories' shares, which makes it uniform for yes/no.
CONCENTRATION = 2.0
# The log factorial of a larger number leaves no digits for log Z.
LARGEST_COUNT = 1e10


@dataclass(frozen=True)
class Fit:
    """A series under one kind of noise.

    `scores` are the values on the scale that the model sees, and `level(starts, stops)` is each
    segment's fitted level on the user's.
    """

    kind: Kind
    scores: Floats
    segments: Segments
    level: Callable[[Ints, Ints], Floats]
    suspects: Bools
    note: str


def default_kind(values: Floats | None, sd: Any, level_prior: Any = None) -> Kind:
    """What values in order of time appear to be."""
    if values is None:
        return "events"
    if sd is not None or isinstance(level_prior, Normal) or len(series.not_counts(values)):
        return "levels"
    if isinstance(level_prior, Gamma | Exponential):
        return "counts"
    if len(np.unique(values)) == 2 or values.max() > LARGEST_COUNT:
        return "levels"
    totals, steps = values[1:] + values[:-1], np.diff(values)
    terms = np.minimum(steps[totals > 0] ** 2 / totals[totals > 0], LARGEST_DISPERSION_TERM)
    if not len(terms):
        return "levels"
    if blocks := len(terms) // DISPERSION_BLOCK:  # The whole may pass by averaging two failures.
        means = terms[: blocks * DISPERSION_BLOCK].reshape(blocks, -1).mean(axis=1)
        degrees = DISPERSION_BLOCK / OVERLAP
        if stats.chi2.cdf(means.min() * degrees, degrees) < BLOCK_FALSE_ALARM / blocks:
            return "levels"
    low, high = POISSON_DISPERSION
    allowed = max(CLOSE_DISPERSION, DISPERSION_ERRORS * terms.std() * np.sqrt(OVERLAP / len(terms)))
    return "counts" if max(low, 1 - allowed) < terms.mean() < min(high, 1 + allowed) else "levels"


def fit_series(
    values: Floats, bounds: Ints, kind: Kind, sd: Floats | None, prior: Any, outliers: bool
) -> Fit:
    """The values at one time are `values[bounds[i] : bounds[i + 1]]`, and no cut parts them."""
    if kind == "counts":
        return _counts(values, bounds, prior, outliers)
    free = sd is None and prior is None
    if kind == "categories" or (free and noise.is_coarse(values)):
        return _categories(values, bounds)
    if not (free and skew.is_skewed(without_spikes(values, noise.local_noise(values)))):
        return _levels(values, bounds, sd, prior, outliers)
    tied = np.mean(values[1:] == values[:-1]) > SKEWED_TIES
    if tied and noise.categories(values).max() < noise.MOST_CATEGORIES:
        return _categories(values, bounds)
    return _skewed_levels(values, bounds, outliers)


def event_segments(knots: Floats, prior: Any) -> tuple[Segments, str]:
    """`knots` holds the start of the window, the events in order, and its end."""
    elapsed, events = knots - knots[0], len(knots) - 2
    family, text = _poisson(prior, events / elapsed[-1])
    gaps = np.append(np.diff(elapsed), 0)

    def totals(places: Floats) -> Floats:
        before = places.astype(np.intp)
        time = elapsed[before] + (places - before) * gaps[before]
        return np.column_stack([time / elapsed[-1], time, np.minimum(before, events)])

    note = f"Each segment's rate has the prior {text}, and is integrated out."
    return Segments(family, totals, events + 1, continuous=True), note


def _poisson(prior: Any, mean_rate: float) -> tuple[Family, str]:
    if prior is None:
        shape, rate = 1.0, 1 / mean_rate
    elif not isinstance(prior, Gamma | Exponential) or prior.problem or prior.shape:
        raise PriorError(f"The prior on a rate must be one valid Gamma or Exponential: {prior!r}.")
    elif isinstance(prior, Exponential):
        shape, rate = 1.0, 1 / float(prior.arguments["mean"])
    else:
        shape, rate = float(prior.arguments["a"]), float(prior.arguments["rate"])
    parameters = np.array([shape, rate, shape * np.log(rate) - gammaln(shape)])
    return Family(evidence.POISSON, parameters, 2), f"Gamma({shape:.4g}, rate={rate:.4g})"


def _counts(values: Floats, bounds: Ints, prior: Any, outliers: bool) -> Fit:
    series.require_counts(values)
    suspects = Suspects.none(len(values))
    if outliers:
        roots = np.sqrt(values + 3 / 8)  # Twice these have a sd of 1 (Anscombe 1948).
        found = find_suspects(2 * roots, np.ones(len(values)), known=True)
        suspects = Suspects(found.mask, found.log_densities - np.log(roots[found.mask]))
    family, text = _poisson(prior, values[~suspects.mask].mean() or values.mean())
    shape, rate = family.parameters[:2]
    note = (
        "The values are taken as Poisson counts. Each segment's mean has the prior "
        f"{text}, and is integrated out."
    )
    segments = _summed(
        family, [np.ones(len(values)), values], -gammaln(values + 1), bounds, suspects
    )
    level = _level(segments, lambda sums: (shape + sums[:, 1]) / (rate + sums[:, 0]))
    return Fit("counts", values, segments, level, suspects.mask, note)


def _levels(values: Floats, bounds: Ints, sd: Floats | None, prior: Any, outliers: bool) -> Fit:
    suspects = Suspects.none(len(values))
    if outliers:
        scale = noise.local_noise(values) if sd is None else sd
        suspects = find_suspects(values, scale, known=sd is not None)
    kept = values[~suspects.mask]
    kept = kept if np.ptp(kept) else values
    if prior is None:
        prior = Normal(kept.mean(), np.ptp(kept) / 2)
    if not isinstance(prior, Normal) or prior.problem or prior.shape:
        raise PriorError(f"The prior on a level must be one valid Normal: {prior!r}.")
    mean, spread = (float(prior.arguments[key]) for key in ("mean", "sd"))
    note = "The values are taken as levels with Gaussian noise. Each segment's level has the prior "
    if sd is None:
        family, text = _unknown_noise(kept, spread)
        note += f"Normal({mean:.6g}, {spread:.4g} f) and {text}"
        sd = np.full(len(values), spread)
        # The level's prior is as wide as this many values' worth of the typical noise.
        prior_weight = 1 / family.parameters[1::3][family.parameters[3::3].argmax()]
    else:
        family, prior_weight = Family(evidence.KNOWN_NOISE, np.empty(0), 3), 1.0
        note += f"Normal({mean:.6g}, {spread:.4g}), and is integrated out."
    standard, weights = (values - mean) / spread, (spread / sd) ** 2
    farthest = FARTHEST_SUSPECT * max(np.abs(kept - mean).max() / spread, 1)
    terms = [weights * standard.clip(-farthest, farthest) ** power for power in range(3)]
    beyond = TAIL_POWER * np.log(np.maximum(np.abs(standard) / farthest, 1))
    segments = _summed(family, terms, -np.log(np.sqrt(2 * np.pi) * sd) - beyond, bounds, suspects)
    level = _level(segments, lambda sums: mean + spread * sums[:, 1] / (prior_weight + sums[:, 0]))
    return Fit("levels", values, segments, level, suspects.mask, note)


def _skewed_levels(values: Floats, bounds: Ints, outliers: bool) -> Fit:
    scale = skew.symmetric_scale(values)
    fit = _levels(scale(values), bounds, None, None, outliers)
    constant = fit.segments.log_constant + scale.log_jacobian(values)
    note = (
        f"The noise is skewed, so each value y is replaced by log(1 + (y - {scale.origin:.6g}) / "
        f"{scale.unit:.4g}); log Z is that of y. {fit.note}"
    )
    segments = replace(fit.segments, log_constant=constant)
    return replace(fit, segments=segments, level=_average(values, bounds, fit.suspects), note=note)


def _unknown_noise(values: Floats, spread: float) -> tuple[Family, str]:
    step = noise.rounding_step(values)
    least = max(step / 2, noise.LEAST_NOISE * float(np.ptp(values)))
    typical = max(series.typical_noise(values, order=1, least_share=0), least)
    scales, weights = noise.noise_scales(values, typical, least)
    rows = np.column_stack([(spread / scales) ** 2, np.log(scales / spread), np.log(weights)])
    sizes = " or ".join(f"{scale:.4g} f" for scale in scales)
    if len(scales) > 1:
        sizes += f" (with weights {', '.join(f'{weight:.2g}' for weight in weights)})"
    text = f"its noise is {sizes}, where f^2 is InverseGamma(1, scale=1). Both are integrated out."
    if step:
        text += f" The values are rounded to {step:.4g}, so the noise is at least half of that."
    return Family(evidence.UNKNOWN_NOISE, np.append((step / 2 / spread) ** 2, rows), 3), text


def _categories(values: Floats, bounds: Ints) -> Fit:
    which = noise.categories(values)
    if (size := int(which.max()) + 1) > noise.MOST_CATEGORIES:
        raise InputError(
            f"The values fall in {size:,} categories, and at most {noise.MOST_CATEGORIES} are "
            "allowed. Treat them as levels, or merge some."
        )
    # One sorted array counts every category, where a table of running totals would be huge.
    origins = np.arange(size) * (len(values) + 1)
    keys = np.sort(origins[which] + np.arange(len(values)))

    def totals(places: Floats) -> Floats:
        counts = keys.searchsorted(origins[:, None] + bounds[places.astype(np.intp)])
        return np.ascontiguousarray(np.vstack([places, counts]).T, dtype=float)

    # Within a pooled category, each value has its overall share.
    of_values, of_categories = np.unique(values, return_counts=True)[1], np.bincount(which)
    constant = of_values @ np.log(of_values) - of_categories @ np.log(of_categories)
    share = CONCENTRATION / size
    parameters = np.array([share, -gammaln(share), gammaln(CONCENTRATION)])
    family = Family(evidence.CATEGORIES, parameters, size)
    note = (
        f"The values are taken as {size} categories, as yes/no answers and coarse readings are. "
        f"Each segment's shares of them have the prior Dirichlet({share:.3g}), and are "
        "integrated out."
    )
    none = np.zeros(len(values), dtype=bool)
    segments = Segments(family, totals, len(bounds) - 1, log_constant=float(constant))
    return Fit(
        "categories", stats.rankdata(values), segments, _average(values, bounds, none), none, note
    )


def _summed(
    family: Family, terms: list[Floats], log_constants: Floats, bounds: Ints, suspects: Suspects
) -> Segments:
    """Running totals of each value's `terms`, in the order that evidence.py reads them."""
    mask, columns, constant = suspects.mask, terms, log_constants.sum()
    if mask.any():
        log_ordinary = np.log1p(-mask.mean())
        as_outliers = np.zeros(len(mask))
        as_outliers[mask] = suspects.log_densities - log_constants[mask] - log_ordinary
        columns = [*(np.where(mask, 0, each) for each in terms), mask, as_outliers, *terms]
        constant += len(mask) * log_ordinary
    table = np.empty((len(bounds), 1 + len(columns)))
    table[:, 0] = np.arange(len(bounds))
    for at, column in enumerate(columns, 1):
        table[:, at] = np.append(0, np.cumsum(column))[bounds]
    return Segments(
        family,
        lambda places: table[places.astype(np.intp)],
        len(bounds) - 1,
        False,
        float(constant),
    )


def _level(
    segments: Segments, mean_of: Callable[[Floats], Floats]
) -> Callable[[Ints, Ints], Floats]:
    """A posterior mean from a family's statistics, averaged over the suspects' two cases."""
    width = segments.family.width

    def level(starts: Ints, stops: Ints) -> Floats:
        sums = segments.sums(starts, stops)
        without, whole = mean_of(sums[:, 1 : 1 + width]), mean_of(sums[:, -width:])
        return whole + segments.outlier_shares(sums) * (without - whole)

    return level


def _average(values: Floats, bounds: Ints, suspects: Bools) -> Callable[[Ints, Ints], Floats]:
    """The plain average without the suspects, or the overall median if there are only suspects."""
    centre = np.median(values)
    totals, sizes = (
        np.append(0, np.cumsum(terms))[bounds]
        for terms in (np.where(suspects, 0, values - centre), ~suspects)
    )
    return lambda starts, stops: (
        centre + (totals[stops] - totals[starts]) / np.maximum(sizes[stops] - sizes[starts], 1)
    )
