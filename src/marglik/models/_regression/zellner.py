"""Zellner's g-prior, as in Liang, Paulo, Molina, Clyde & Berger (2008), section 2.1.

Its priors on the intercept and the noise are improper. They cancel from a Bayes factor, but
leave no log Z.
"""

from dataclasses import replace
from functools import partial
from numbers import Real

import numpy as np
import pandas as pd
from scipy import linalg, special

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.models._regression.closed_forms import Zellner
from marglik.models._regression.design import Design
from marglik.models._regression.pooled import drawn_result
from marglik.models._regression.priors import Choices
from marglik.models._regression.ranking import Ranking
from marglik.models._regression.study import Study
from marglik.results.comparison import Comparison
from marglik.results.posterior import tails_of


def rank_by_g_prior(study: Study, choices: Choices, g: float | str) -> Ranking:
    g, scores, notes = checked_g(g, choices, study), [], list(study.response.notes)
    for design in study.designs():
        if not design.has_intercept:
            raise InputError(f"The g-prior needs an intercept, which {design.formula!r} lacks.")
        residual, size = design.triangle[-1, -1] ** 2, len(design.names) - 1
        scores.append(_form(design, g).scores(np.array(residual), np.array(size)))
        notes += design.notes
    best = study.design(study.formulas[np.argmax(scores)])
    return Ranking(
        [formula.text for formula in study.formulas].__getitem__,
        np.array(scores),
        np.zeros(len(scores)),
        has_log_z=False,
        _estimates=partial(g_estimates, best, g),
        notes=(*dict.fromkeys(notes), g_note(g)),
        _winner=partial(drawn_result, best, _form(best, g)),
        _average=partial(_average, study, g, scores),
    )


def _form(design: Design, g: float) -> Zellner:
    return Zellner(design.n_rows, np.square(design.triangle[:, -1]).sum(), g)


def _average(study: Study, g: float, scores: list[Floats]) -> Comparison:
    return Comparison(
        {
            design.formula: replace(drawn_result(design, _form(design, g)), log_z=float(score))
            for design, score in zip(study.designs(), scores, strict=True)
        }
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


def g_estimates(design: Design, g: float, level: float) -> pd.DataFrame:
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
    reach = scale * special.stdtrit(free, tails_of(level)[1])
    columns = {"mean": mean, "sd": sd, "low": mean - reach, "median": mean, "high": mean + reach}
    return pd.DataFrame(columns, index=pd.Index(design.names, name="name"))


def g_note(g: float) -> str:
    return (
        f"The prior is Zellner's, with g = {g:g}. It is improper for the intercept and the noise, "
        "so there are Bayes factors but there is no log Z."
    )
