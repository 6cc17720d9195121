"""Zellner's g-prior, as in Liang, Paulo, Molina, Clyde & Berger (2008), section 2.1.

Its priors on the intercept and the noise are improper. They cancel from a Bayes factor, but
leave no log Z.
"""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.models._regression.design import Design
from marglik.models._regression.priors import Choices
from marglik.models._regression.ranking import Ranking
from marglik.models._regression.study import Study


def rank_by_g_prior(study: Study, choices: Choices, g: float | str) -> Ranking:
    n_rows, g = study.response.n_rows, checked_g(g, choices, study)
    scores, estimates, notes = [], [], list(study.response.notes)
    for design in study.designs():
        if not design.has_intercept:
            raise InputError(f"The g-prior needs an intercept, which {design.formula!r} lacks.")
        squares = np.square(design.triangle[:, -1])
        scores.append(log_bayes_factors(squares[-1] / squares.sum(), len(squares) - 2, n_rows, g))
        estimates.append(g_estimates(design, g))
        notes += design.notes
    return Ranking(
        [formula.text for formula in study.formulas].__getitem__,
        np.array(scores),
        np.zeros(len(scores)),
        has_log_z=False,
        estimates=estimates[np.argmax(scores)],
        notes=(*dict.fromkeys(notes), g_note(g)),
    )


def checked_g(g: float | str, choices: Choices, study: Study) -> float:
    if choices != Choices() or study.families != ("gaussian",):
        raise InputError("The g-prior is for the gaussian family, and replaces every other prior.")
    formulas = study.formulas
    if "errors" in study.roles or any(each.groups or each.hypothesis for each in formulas):
        raise InputError(
            "The g-prior takes no group terms, hypotheses or known errors. Use the default priors, "
            "or --jzs."
        )
    if len({str(each.offset) for each in formulas}) > 1:
        raise InputError("Under the g-prior, every formula must have the same offset.")
    if g == "n":
        return float(study.response.n_rows)
    if not (isinstance(g, Real) and 0 < float(g) < np.inf):
        raise InputError(f"g must be a positive number, or n for the number of rows, not {g!r}.")
    return float(g)


def log_bayes_factors(unexplained: Any, n_slopes: Any, n_rows: int, g: Any) -> Floats:
    """Against the intercept alone. `unexplained` is 1 - R^2."""
    return ((n_rows - 1 - n_slopes) * np.log1p(g) - (n_rows - 1) * np.log1p(g * unexplained)) / 2


def g_estimates(design: Design, g: float) -> pd.DataFrame:
    """The coefficients' posterior, which is Student's t."""
    triangle, free = design.triangle, design.n_rows - 1
    shrinkage = np.r_[1, np.full(len(design.names) - 1, g / (1 + g))]
    to_user = linalg.solve_triangular(triangle[:-1, :-1], np.eye(len(shrinkage)))
    to_user[0] -= design.centres @ to_user
    mean = to_user @ (shrinkage * triangle[:-1, -1])
    mean[0] += design.response_centre
    squares = triangle[-1, -1] ** 2 + np.square(triangle[:-1, -1]).sum() / (1 + g)
    scale = np.sqrt(squares / free * (np.square(to_user) @ shrinkage))
    sd = scale * (np.sqrt(free / (free - 2)) if free > 2 else np.inf)
    reach = scale * special.stdtrit(free, 0.975)
    columns = {"mean": mean, "sd": sd, "low": mean - reach, "median": mean, "high": mean + reach}
    return pd.DataFrame(columns, index=pd.Index(design.names, name="name"))


def g_note(g: float) -> str:
    return (
        f"The prior is Zellner's, with g = {g:g}. It is improper for the intercept and the noise, "
        "so there are Bayes factors but there is no log Z."
    )
