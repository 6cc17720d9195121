"""The response, the columns that go with it, and the check that it suits its family."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.tables.cells import listed
from marglik.tables.columns import place

CONTINUOUS = ("gaussian", "student-t")
OUTCOMES = ("logistic", "probit", "binomial")
COUNTS = ("poisson", "negative-binomial")
FAMILIES = ("gaussian", *OUTCOMES, *COUNTS, "ordinal", "student-t")
MOST_ORDERED_LEVELS = 50
_OTHER_NAMES = {
    "normal": "gaussian",
    "student": "student-t",
    "t": "student-t",
    "bernoulli": "logistic",
    "negbin": "negative-binomial",
    "negbinomial": "negative-binomial",
    "negativebinomial": "negative-binomial",
    "cumulative": "ordinal",
}
_SUCCESSES = {"yes", "y", "true", "t", "ja", "oui", "si", "sí", "success", "present", "case"}
# Words whose order is not in doubt.
_SCALES = (
    ("none", "very low", "low", "medium", "moderate", "high", "very high"),
    ("none", "mild", "moderate", "severe"),
    ("strongly disagree", "disagree", "neutral", "agree", "strongly agree"),
    ("never", "rarely", "sometimes", "often", "always"),
    ("very poor", "poor", "fair", "good", "very good", "excellent"),
)


@dataclass(frozen=True)
class Response:
    name: str
    values: Floats
    weights: Floats  # how many observations each row stands for
    notes: tuple[str, ...] = ()
    trials: Floats | None = None
    errors: Floats | None = None
    exposure: Floats | None = None
    levels: tuple[str, ...] = ()  # of an ordinal response, lowest first
    needs_a_spare_row: bool = True  # from which to learn the noise
    role_names: Mapping[str, str] = field(default_factory=dict)  # "trials" -> its column, and so on

    @cached_property
    def n_rows(self) -> int:
        return int(self.weights.sum())

    def mean(self, values: Floats) -> float:
        return float(self.weights @ values / self.n_rows)

    def spread(self, values: Floats) -> float:
        return float(np.sqrt(self.mean(np.square(values - self.mean(values)))))


def family_names(given: str | Sequence[str]) -> tuple[str, ...]:
    """One family or several, in their own spellings."""
    words = [str(each) for each in (given if isinstance(given, list | tuple) else [given])]
    names = []
    for word in ",".join(words).split(","):
        name = "-".join(word.casefold().replace("_", " ").split())
        names.append(_OTHER_NAMES.get(name, name))
        if names[-1] not in FAMILIES:
            raise InputError(f"family must be one of {listed(FAMILIES)}, not {word!r}.")
    if len({name in CONTINUOUS for name in names}) > 1:
        raise InputError(
            f"The families {listed(names)} cannot be compared: {listed(CONTINUOUS)} give a "
            "density, and the others a probability."
        )
    if {"logistic", "binomial"} <= set(names):
        raise InputError("The logistic and binomial families are the same model.")
    return tuple(dict.fromkeys(names))


def checked_response(
    column: pd.Series, name: str, family: str, trials: Floats | None, notes: list[str]
) -> Floats:
    """The response as numbers. Notes on how it was read are appended to `notes`."""
    if (column == column.iloc[0]).all() and trials is None:
        raise InputError(f"The response {name!r} is constant: every row has {listed(column[:1])}.")
    if family in OUTCOMES and trials is None:
        return _outcomes(column, name, family, notes)
    if column.dtype.kind != "f":
        raise InputError(
            f"The response {name!r} holds text ({listed(column.cat.categories, 4)}), but the "
            f"{family} family needs numbers. For two outcomes, use --family logistic; for ranked "
            "ones, --family ordinal."
        )
    values = column.to_numpy()
    if family not in CONTINUOUS and (wrong := (values < 0) | (values % 1 != 0)).any():
        at = int(wrong.argmax())
        divisor = "--exposure" if family in COUNTS else "--trials"
        raise InputError(
            f"The {family} family needs counts (0, 1, 2, ...), but {name!r} is {values[at]:g} on "
            f"{place(column, at)}. For a rate, give the count, and its divisor as {divisor}."
        )
    if family in OUTCOMES and trials is not None:
        _check_trials(column, name, trials)
    if family == "gaussian" and np.isin(values, (0, 1)).all():
        notes.append(f"{name!r} is always 0 or 1, which suits --family logistic better.")
    return values


def ordered_response(
    column: pd.Series, name: str, order: Sequence[str] | None, notes: list[str]
) -> tuple[Floats, tuple[str, ...]]:
    """Numbers that rise with the response, and the names of its levels."""
    is_number = column.dtype.kind == "f"
    found = (np.unique(column) if is_number else column.cat.categories).tolist()
    labels = [f"{level:g}" if is_number else str(level) for level in found]
    if not 2 <= len(found) <= MOST_ORDERED_LEVELS:
        raise InputError(
            f"The ordinal family takes 2 to {MOST_ORDERED_LEVELS} levels, but {name!r} has "
            f"{len(found):,}."
        )
    if order is None and is_number:
        return column.to_numpy(), tuple(labels)
    if order is None:
        order = labels if column.cat.ordered else _evident_order(labels, name)
    ranks = {str(level).strip().casefold(): rank for rank, level in enumerate(order)}
    if unlisted := [each for each in labels if each.casefold() not in ranks]:
        raise InputError(f"The levels given for {name!r} leave out {listed(unlisted)}.")
    rank_of = {level: ranks[each.casefold()] for level, each in zip(found, labels, strict=True)}
    used = sorted(set(rank_of.values()))
    levels = tuple(str(order[rank]).strip() for rank in used)
    notes.append(f"The order of {name!r} is {' < '.join(levels)}.")
    return np.searchsorted(used, column.map(rank_of).to_numpy(int)).astype(float), levels


def _evident_order(labels: list[str], name: str) -> list[str]:
    for scale in _SCALES:
        if all(each.casefold() in scale for each in labels):
            return sorted(labels, key=lambda each: scale.index(each.casefold()))
    raise InputError(
        f"The order of the levels of {name!r} is not known. Give them from lowest to highest, "
        f'as in --levels "{",".join(labels)}".'
    )


def _check_trials(column: pd.Series, name: str, trials: Floats) -> None:
    values = column.to_numpy()
    if (wrong := (trials < values) | (trials % 1 != 0)).any():
        at = int(wrong.argmax())
        raise InputError(
            f"The trials must be a whole number, and no fewer than the successes, but on "
            f"{place(column, at)} {name!r} is {values[at]:g} out of {trials[at]:g}."
        )
    if not values.any() or (values == trials).all():
        raise InputError(f"The response {name!r} is constant: every trial has the same outcome.")


def _outcomes(column: pd.Series, name: str, family: str, notes: list[str]) -> Floats:
    is_number = column.dtype.kind == "f"
    levels = (np.unique(column) if is_number else column.cat.categories).tolist()
    if len(levels) != 2:
        raise InputError(
            f"The {family} family needs a response with two outcomes, but {name!r} has "
            f"{len(levels):,}: {listed(levels, 5)}. A condition makes two, as in I({name} > 0) "
            f"or I({name} == 'yes'). For successes out of so many, give --trials COLUMN."
        )
    failure, success = sorted(levels, key=lambda level: str(level).casefold() in _SUCCESSES)
    if levels != [0, 1]:
        notes.append(f"The model is for the chance that {name!r} is {success!r}, not {failure!r}.")
    return (column == success).to_numpy(float)
