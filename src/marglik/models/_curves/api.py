"""Curves: which one do the data support?"""

from collections.abc import Iterable, Mapping
from typing import Any

from marglik.model import Model
from marglik.models._curves.study import Study


def curve(
    data: Any,
    formula: str,
    *,
    prior: Mapping[str, Any] | None = None,
    errors: str | float | None = None,
    noise: str | None = None,
) -> Model:
    """The model of a curve such as "y ~ a * exp(-k * t)". To compare several, use `curves`.

    Args:
        data: a DataFrame or a mapping of columns.
        formula: a column, ~, and arithmetic on columns and parameters, or named shapes such as
            "y ~ exponential(t) + constant". It is parsed, and never executed.
        prior: name -> a prior, or a number that fixes it. A named shape and the noise have
            defaults. Any other parameter needs one, and the error gives its best fit.
        errors: the column of standard errors, or one number for all rows.
        noise: "inferred", "errors", "scatter" (the errors and more), "poisson" or "student-t".
            By default it is "errors" if there are any, and otherwise "inferred".
    """
    (model,) = Study(data, [formula], prior, errors, [noise]).models().values()
    return model


def curves(
    data: Any,
    formulas: Iterable[str],
    *,
    prior: Mapping[str, Any] | None = None,
    errors: str | float | None = None,
    noise: str | Iterable[str] | None = None,
) -> dict[str, Model]:
    """Name -> Model for each formula under each `noise`, for `compare`. See `curve`.

    All the models have the same rows: those complete for every formula. A prior applies to every
    formula that has its name.
    """
    texts = [formulas] if isinstance(formulas, str) else list(formulas)
    noises: list[str | None] = [noise] if noise is None or isinstance(noise, str) else list(noise)
    return Study(data, texts, prior, errors, noises or [None]).models()
