"""Hold each translated prior against its library's own density and draws."""

from collections.abc import Collection, Mapping
from typing import Any, NoReturn

import numpy as np

from marglik.arrays import Floats, Values
from marglik.errors import InputError, PriorError
from marglik.interop.translation.recipe import DependentEntry
from marglik.interop.translation.samples import differ
from marglik.priors.batched import Batched
from marglik.priors.prior import Prior
from marglik.priors.rows import take_rows

MOST_POINTS, FEWEST_POINTS, MOST_NUMBERS = 200, 32, 100_000
# In nats for each element, and as a share of the log density. PyMC keeps constants in float32.
TOLERANCE, RELATIVE_TOLERANCE = 1e-4, 1e-6
# Where a vague prior overflows, the two libraries round differently.
SHARE_THAT_MAY_DIFFER, SHARE_THAT_MAY_BE_STUCK = 0.1, 0.01


class Check:
    """`values` are draws from the translation. Each prior is judged given those of its parents."""

    def __init__(self, space: Any, library: str) -> None:
        self.space, self.library = space, library
        self.n = int(np.clip(MOST_NUMBERS // max(space.ndim, 1), FEWEST_POINTS, MOST_POINTS))
        self.rng = np.random.default_rng(0)
        self.latent: Floats = space.sample(self.n, self.rng)
        self.values: Values = space.values(self.latent)
        self.stuck = space.beyond_limit(self.latent)

    def densities(self, theirs: Mapping[str, Floats], unnormalised: Collection[str] = ()) -> None:
        """For the names in `unnormalised`, the library's density is short of a constant."""
        ours = self.space.log_densities(self.values)
        for name, log_density in theirs.items():
            stuck = self.stuck[:, self.space.columns[name]]
            usable = np.isfinite(log_density) & ~stuck.any(axis=1)
            if not usable.any():
                continue
            gap = ours[name][usable] - log_density[usable]
            gap = np.abs(gap - np.median(gap) if name in unnormalised else gap)
            allowed = TOLERANCE * max(stuck.shape[1], 1)
            allowed += RELATIVE_TOLERANCE * np.abs(log_density[usable])
            if (gap <= allowed).mean() < 1 - SHARE_THAT_MAY_DIFFER:
                self._refuse(name, "density")

    def draws(self, theirs: Values) -> None:
        """Draws are compared as latents, which are alike for every element and every parent."""
        for name, drawn in theirs.items():
            drawn = np.asarray(drawn, dtype=float)
            usable = np.isfinite(drawn).reshape(self.n, -1).all(axis=1)
            stuck = self.stuck[:, self.space.columns[name]]
            if not (usable.any() and stuck.size) or stuck.mean() > SHARE_THAT_MAY_BE_STUCK:
                continue
            prior, ours = self._prior(name), self.values[name]
            drawn = np.where(usable, drawn.T, ours.T).T
            if differ(*(prior.to_latent(each, self.rng)[usable] for each in (ours, drawn))):
                self._refuse(name, "draws")

    def a_few(self) -> tuple[Values, int]:
        """Enough of the draws to try the likelihood on, and their number."""
        return take_rows(self.values, slice(FEWEST_POINTS)), FEWEST_POINTS

    def _prior(self, name: str) -> Prior:
        entry = self.space.entries[name]
        if not isinstance(entry, DependentEntry):
            return entry
        return entry.for_batch({key: Batched(self.values[key]) for key in entry.leaves.names})

    def _refuse(self, name: str, what: str) -> NoReturn:
        raise PriorError(
            f"marglik's translation of the prior of {name!r} does not match {self.library}'s own "
            f"{what}, so it would give a wrong evidence. State that prior in another way."
        )


def check_data(name: str, data: Any, how_to_leave_out: str) -> None:
    if missing := int(np.isnan(data).sum()):
        raise InputError(
            f"The data observed for {name!r} hold {missing:,} NaN. Drop the missing values, or "
            f"state them in the way that the library provides for: {how_to_leave_out}."
        )


def check_terms(terms: Mapping[str, Floats], sizes: Mapping[str, int]) -> None:
    """`terms` holds each part of the log likelihood at a few points; `sizes`, its count of data."""
    for name, term in terms.items():
        if name in sizes and term[0].size > sizes[name] > 1:
            raise InputError(
                f"The {sizes[name]:,} values observed for {name!r} were broadcast against its "
                f"arguments to the shape {term.shape[1:]}, so each counts several times. Give the "
                "data and the arguments the same shape."
            )
        with np.errstate(invalid="ignore"):
            totals = term.reshape(len(term), -1).sum(axis=1)
        if (totals == np.inf).any() and not np.isfinite(totals).any():
            raise InputError(
                f"The density of {name!r} is infinite. Look for a value on the edge of its "
                "support, such as a 0 in data that must be positive."
            )
        if np.isnan(totals).all():
            raise InputError(
                f"The density of {name!r} is NaN at every point tried. Look for missing values "
                "in the predictors or other data that it uses."
            )
