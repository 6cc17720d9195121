"""Check that a response suits its family."""

import numpy as np
import pandas as pd

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.tables.cells import listed
from marglik.tables.columns import place

FAMILIES = ("gaussian", "logistic", "probit", "poisson")
_SUCCESSES = {"yes", "y", "true", "t", "ja", "oui", "si", "sí", "success", "present", "case"}


def checked_response(column: pd.Series, name: str, family: str, notes: list[str]) -> Floats:
    """The response as numbers. Notes on how it was read are appended to `notes`."""
    if family not in FAMILIES:
        raise InputError(f"family must be one of {listed(FAMILIES)}, not {family!r}.")
    if (column == column.iloc[0]).all():
        raise InputError(f"The response {name!r} is constant: every row has {listed(column[:1])}.")
    if family in ("logistic", "probit"):
        return _outcomes(column, name, family, notes)
    if column.dtype.kind != "f":
        raise InputError(
            f"The response {name!r} holds text ({listed(column.cat.categories, 4)}), but the "
            f"{family} family needs numbers. For two outcomes, use --family logistic."
        )
    values = column.to_numpy()
    if family == "poisson" and (wrong := (values < 0) | (values % 1 != 0)).any():
        at = int(wrong.argmax())
        raise InputError(
            f"The poisson family needs counts (0, 1, 2, ...), but {name!r} is {values[at]:g} on "
            f"{place(column, at)}. For a rate, give the count, and its divisor as --exposure."
        )
    if family == "gaussian" and np.isin(values, (0, 1)).all():
        notes.append(f"{name!r} is always 0 or 1, which suits --family logistic better.")
    return values


def _outcomes(column: pd.Series, name: str, family: str, notes: list[str]) -> Floats:
    is_number = column.dtype.kind == "f"
    levels = (np.unique(column) if is_number else column.cat.categories).tolist()
    if len(levels) != 2:
        raise InputError(
            f"The {family} family needs a response with two outcomes, but {name!r} has "
            f"{len(levels):,}: {listed(levels, 5)}. A condition makes two, as in I({name} > 0) "
            f"or I({name} == 'yes')."
        )
    failure, success = sorted(levels, key=lambda level: str(level).casefold() in _SUCCESSES)
    if levels != [0, 1]:
        notes.append(f"The model is for the chance that {name!r} is {success!r}, not {failure!r}.")
    return (column == success).to_numpy(float)
