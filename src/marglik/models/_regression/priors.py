"""The priors of a regression, and the linear map from its parameters to its coefficients.

The default for the slopes is normal with covariance scale^2 n (X'X)^-1, for centred X. It has
the shape of Zellner's (1986) g-prior, so nothing depends on units, origins, order or contrasts.
Its scale is fixed and not a multiple of the noise, so it is proper and suits every family.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from marglik.arrays import Floats, Values
from marglik.errors import InputError, PriorError
from marglik.models._regression.design import INTERCEPT, Design
from marglik.models._regression.response import CONTINUOUS
from marglik.priors import Normal
from marglik.priors.base import Prior, as_prior
from marglik.priors.rows import count_rows
from marglik.tables.cells import listed

SLOPES = "slopes"
NOISE_SD, NOISE_VARIANCE = NOISE = ("noise_sd", "noise_variance")
LEVEL = "level_at_means"
WHITENED = "whitened_slopes"
LEVEL_WIDTH = 2.0
CUTPOINTS = "cutpoints"
# Beyond this, a normal latent has less mass than a float can hold.
LATENT_REACH = 37.0


@dataclass(frozen=True)
class Choices:
    """What the user has said about the model, apart from its formula."""

    prior: Mapping[str, Any] = field(default_factory=dict)
    width: float = 1.0
    conjugate: bool = False
    family: str = "gaussian"  # of the model in hand, when several are compared

    def __post_init__(self) -> None:
        if not isinstance(self.prior, Mapping):
            raise PriorError("prior must map names to priors, as in {'slopes': Normal(0, 1)}.")
        if not (isinstance(self.width, Real) and 0 < float(self.width) < np.inf):
            raise PriorError(f"width must be a positive number, not {self.width!r}.")
        noise = [name for name in NOISE if name in self.prior]
        if self.conjugate and self.family == "student-t":
            raise PriorError("Only the gaussian family has a conjugate prior.")
        if self.family not in CONTINUOUS and (noise or self.conjugate):
            raise PriorError(f"The {self.family} family has no noise, so no prior can involve it.")
        if len(noise) > 1:
            raise PriorError(f"Give a prior for {NOISE_SD} or for {NOISE_VARIANCE}, not both.")

    def check_names(self, known: Collection[str]) -> None:
        """A misspelt name must not leave the default silently in force."""
        accepted = {_squeezed(name) for name in (*known, SLOPES, *NOISE)}
        if unknown := [name for name in self.prior if _squeezed(name) not in accepted]:
            raise PriorError(
                f"There is a prior for {unknown[0]!r}, but no such coefficient. Name one of "
                f"{listed([*dict.fromkeys(known), SLOPES, *NOISE], 40)}."
            )

    def stated(self, *names: str, is_matrix: bool = False) -> Prior | None:
        """The user's prior under the first of these names that has one."""
        given = {_squeezed(name): entry for name, entry in self.prior.items()}
        name = next((name for name in names if _squeezed(name) in given), None)
        if name is None:
            return None
        try:
            prior = as_prior(given[_squeezed(name)])
            prior.check()
        except PriorError as error:
            raise PriorError(f"The prior for {name!r}: {error}") from error
        if prior.shape != () and not is_matrix:
            raise PriorError(f"The prior for {name!r} must be for one number: leave out shape=.")
        return prior

    def positive(self, *names: str) -> Prior | None:
        """The same, for a quantity that cannot be negative."""
        prior = self.stated(*names)
        if prior and (prior.is_discrete or prior.from_latent(np.array([[-LATENT_REACH]]))[0] < 0):
            raise PriorError(
                f"{names[0]} needs a continuous prior on positive values, not {prior!r}."
            )
        return prior


@dataclass(frozen=True)
class Coefficients:
    """Parameters with independent priors, and the coefficients that they stand for."""

    priors: dict[str, Prior]
    names: tuple[str, ...]
    to_centred: Floats  # (k, k): stacked parameters -> coefficients of the centred columns
    to_user: Floats  # (k, k): stacked parameters -> coefficients as the formula has them
    notes: tuple[str, ...]

    @property
    def all_normal(self) -> bool:
        return all(isinstance(prior, Normal) for prior in self.priors.values())

    def stacked(self, values: Values) -> Floats:
        if not self.priors:
            return np.empty((count_rows(values) if values else 1, 0))
        return np.column_stack([values[name] for name in self.priors])

    def unstacked(self, parameters: Floats) -> Values:
        ends = np.cumsum([prior.n_latent for prior in self.priors.values()], dtype=int)
        blocks = np.split(parameters, ends, axis=1)[:-1]
        return {
            name: block.reshape(len(block), *prior.shape)
            for (name, prior), block in zip(self.priors.items(), blocks, strict=True)
        }

    def centres_and_widths(self) -> tuple[Floats, Floats]:
        """Each parameter's prior mean and sd, if it is normal; else the like, from quantiles."""
        if not self.priors:
            return np.zeros(0), np.zeros(0)
        latent = np.array([[-1.0], [0.0], [1.0]])
        low, centre, high = self.stacked(
            {
                name: prior.from_latent(latent.repeat(prior.n_latent, axis=1))
                for name, prior in self.priors.items()
            }
        )
        return centre, (high - low) / 2

    def derived(self, values: Values) -> Values:
        named = zip(self.names, self.in_user_units(values).T, strict=True)
        return {name: column for name, column in named if name not in self.priors}

    def in_user_units(self, values: Values) -> Floats:
        return self.stacked(values) @ self.to_user.T


def coefficients_for(design: Design, choices: Choices, level: float, scale: float) -> Coefficients:
    """`level` and `scale` are the centre and the natural size of the linear predictor."""
    if clashes := {LEVEL, WHITENED, SLOPES, *NOISE, INTERCEPT} & set(design.terms):
        raise InputError(f"The name {clashes.pop()!r} has its own meaning here. Rename the column.")
    size = len(design.names)
    to_centred, order = np.eye(size), []
    priors: dict[str, Prior] = {}
    if choices.family == "ordinal":  # The cutpoints take the intercept's place.
        if not design.has_intercept:
            raise InputError(
                f"The ordinal family needs the intercept that {design.formula!r} lacks."
            )
    elif design.has_intercept:
        order.append(0)
        if (intercept := choices.stated(INTERCEPT)) is None:
            priors[LEVEL] = Normal(level, LEVEL_WIDTH * scale)
        else:
            priors[INTERCEPT] = intercept
    else:
        scale = float(np.hypot(scale, level))  # The slopes must also supply the level.

    by_default = []
    for at in range(design.has_intercept, size):
        if (stated := choices.stated(design.names[at], design.terms[at], SLOPES)) is None:
            by_default.append(at)
        else:
            order.append(at)
            priors[design.names[at]] = stated
    notes = []
    if by_default:
        priors[WHITENED] = Normal(0, choices.width * scale, shape=len(by_default))
        whitening = _whitening(design.triangle[:, by_default]) * np.sqrt(design.n_rows)
        to_centred[np.ix_(by_default, by_default)] = whitening
        notes.append(
            f"{WHITENED} are the slopes after the predictors are made uncorrelated, with unit "
            "variance. Their prior is indifferent to units and order."
        )
    to_centred = to_centred[:, order + by_default]
    to_user = to_centred.copy()
    shift = design.centres @ to_centred
    if INTERCEPT in priors or (choices.family == "ordinal" and choices.stated(CUTPOINTS)):
        to_centred[0] += shift
    elif design.has_intercept:
        to_user[0] -= shift
    return Coefficients(priors, design.names, to_centred, to_user, tuple(notes))


def _whitening(columns: Floats) -> Floats:
    """The symmetric choice, which keeps each new column nearest to the old one."""
    lengths = np.linalg.norm(columns, axis=0)
    _, singular, axes = np.linalg.svd(columns / lengths, full_matrices=False)
    return (axes.T / singular) @ axes / lengths[:, None]


def _squeezed(name: str) -> str:
    return re.sub(r"[\s`]", "", str(name)).replace("**", "^").replace("intercept", INTERCEPT)
