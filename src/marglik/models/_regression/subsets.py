"""Every subset of a formula's terms."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress, permutations
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula

from marglik.arrays import Bools, Floats, Ints
from marglik.errors import InputError
from marglik.models._regression.closed_forms import ClosedForm, Default, Zellner, batches
from marglik.models._regression.design import Design, redundant, triangle_of
from marglik.models._regression.estimates import estimates_of
from marglik.models._regression.formula import Parsed
from marglik.models._regression.models import models_for
from marglik.models._regression.pooled import drawn_result, pooled
from marglik.models._regression.priors import NOISE, Choices
from marglik.models._regression.ranking import (
    TOP,
    Ranking,
    Runner,
    posterior_shares,
    supported_shares,
)
from marglik.models._regression.study import Study
from marglik.models._regression.zellner import checked_g, g_estimates, g_note

MAX_TERMS = 22
MAX_SEPARATE_MODELS = 2**10
MODEL_PRIORS = {
    "uniform": "Every subset is equally likely beforehand.",
    "by-size": "Every number of terms is equally likely beforehand.",
}


class Subsets:
    """The subsets that the rows can fit, numbered, with the smallest first.

    Each has the formula's intercept, group terms and offset.
    """

    def __init__(self, study: Study, model_prior: str) -> None:
        if model_prior not in MODEL_PRIORS:
            raise InputError(f"model_prior must be 'uniform' or 'by-size', not {model_prior!r}.")
        (self.formula,) = (formula,) = study.formulas
        if formula.hypothesis or len(study.families) > 1:
            raise InputError("All subsets are tried in one family, and with no 'where'.")
        self.design, built = study.whole_design(formula)
        if not self.design.has_intercept:
            raise InputError(f"To try all subsets, {formula.text!r} needs its intercept.")
        terms = list(formula.predictors)[1:]
        if len(terms) > MAX_TERMS:
            raise InputError(
                f"All subsets of {len(terms)} terms is too many; the limit is {MAX_TERMS}."
            )
        self.terms = [formula.restored(term) for term in terms]
        self.has_categories = any(built.is_category(f) for term in terms for f in term.factors)
        codes = np.arange(2 ** len(terms))
        # Without its parts, an interaction's meaning would depend on origins and base categories.
        for (part, inner), (whole, outer) in permutations(enumerate(terms), 2):
            if set(inner.factors) < set(outer.factors):
                codes = codes[(codes >> whole & 1) <= (codes >> part & 1)]
        self.codes, self.notes = codes, [MODEL_PRIORS[model_prior]]
        self._column_bits = np.array([1 << self.terms.index(t) for t in self.design.terms[1:]], int)
        self._fits: tuple[Floats, Ints] | None = None
        self._dropped: Mapping[str, str] = {}
        self.total = float(np.square(self.design.triangle[1:, -1]).sum())  # about the mean
        self._most_slopes = self.design.n_rows - 1 - self.design.response.needs_a_spare_row
        if len(self._column_bits) > self._most_slopes:
            self._keep_those_that_fit()
        else:
            self._dropped = self.design.identified().dropped  # Refuses duplicated terms.
        sizes = np.bitwise_count(self.codes)
        self.log_prior = -np.log(np.bincount(sizes)[sizes]) * (model_prior == "by-size")

    def name(self, at: int) -> str:
        terms = [*compress(self.terms, self._present(at)), *self.formula.kept_terms]
        return f"{self.design.response.name} ~ {' + '.join(terms) or 1}"

    def formula_of(self, at: int) -> Parsed:
        terms = compress(self.formula.predictors, [True, *self._present(at)])
        return replace(self.formula, text=self.name(at), predictors=Formula(list(terms)))

    def design_of(self, at: int) -> Design:
        columns = [0, *(1 + np.flatnonzero(self._slopes(at)))]
        return self.design.only(columns, self.name(at)).identified()

    def least_squares(self) -> tuple[Floats, Ints]:
        """Each subset's residual sum of squares, NaN if it cannot be fitted; and its slopes."""
        if self._fits is not None:
            return self._fits
        sizes = sum((self.codes & bit != 0 for bit in self._column_bits), np.zeros_like(self.codes))
        residuals, is_doubtful = np.full(len(sizes), np.nan), sizes > self._most_slopes
        columns = self.design.triangle[1:, 1:].T
        for size in np.unique(sizes[~is_doubtful]):
            for batch in batches(np.flatnonzero(sizes == size)):
                chosen = np.nonzero(self._slopes(batch))[1].reshape(len(batch), size)
                beside_response = columns[np.column_stack([chosen, np.full(len(batch), -1)])]
                triangles = triangle_of(beside_response.mT)
                is_doubtful[batch] = redundant(triangles)[:, :-1].any(axis=1)
                residuals[batch] = np.where(is_doubtful[batch], np.nan, triangles[:, -1, -1] ** 2)
        reducible = sum(1 << at for at, t in enumerate(self.terms) if t in self.design.reducible)
        for at in np.flatnonzero(is_doubtful & (self.codes & reducible != 0)):
            with suppress(InputError):
                design = self.design_of(at)
                residuals[at], sizes[at] = design.triangle[-1, -1] ** 2, len(design.names) - 1
        self._fits = residuals, sizes
        return self._fits

    def scores(self, form: ClosedForm | None) -> Floats:
        """NaN, for not known, if there is no closed form."""
        return form.scores(*self.least_squares()) if form else np.full(len(self.codes), np.nan)

    def to_calculate(self, scores: Floats) -> Ints:
        """The best few subsets or, if the scores are not all known, every one."""
        if not np.isnan(scores).any():
            return np.argsort(-(scores + self.log_prior), kind="stable")[:TOP]
        if len(scores) > MAX_SEPARATE_MODELS:
            raise InputError(
                f"With this family and these priors, each of the {len(scores):,} subsets is a "
                f"separate calculation, and the limit is {MAX_SEPARATE_MODELS:,}. Give fewer terms."
            )
        return np.arange(len(scores))

    def best(self, scores: Floats) -> int:
        return int(posterior_shares(scores, self.log_prior).argmax())

    def ranking(
        self,
        scores: Floats,
        form: ClosedForm | None,
        has_log_z: bool,
        estimates: Callable[[float], pd.DataFrame],
        notes: Sequence[str],
        results: Mapping[str, Any],
    ) -> Ranking:
        shares = supported_shares(self.name, scores, self.log_prior, results)
        inclusion = {
            term: min(float(shares @ (self.codes >> bit & 1)), 1.0)
            for bit, term in enumerate(self.terms)
        }
        average = None
        if form is not None and len(results) < len(scores):
            whole = replace(self.design, dropped=self._dropped)
            average = partial(pooled, whole, form, shares, self._columns_of)
        return Ranking(
            *(self.name, scores, self.log_prior, has_log_z, estimates, (*notes, *self.notes)),
            inclusion_probabilities=inclusion,
            results=dict(results),
            _null_score=float(scores[0]),
            _reference=0 if self.formula.groups else None,
            _average=average,
        )

    def _columns_of(self, at: int) -> list[int]:
        columns = [0, *(1 + np.flatnonzero(self._slopes(at))).tolist()]
        if len(columns) == 1 + self.least_squares()[1][at]:
            return columns
        return [self.design.names.index(name) for name in self.design_of(at).names]

    def _present(self, at: int) -> list[bool]:
        return [bool(self.codes[at] >> bit & 1) for bit in range(len(self.terms))]

    def _slopes(self, which: Any) -> Bools:
        """Which of the columns after the intercept each chosen subset has."""
        return self.codes[which, None] & self._column_bits != 0

    def _keep_those_that_fit(self) -> None:
        residuals, sizes = self.least_squares()
        fits = ~np.isnan(residuals)
        self.codes, self._fits = self.codes[fits], (residuals[fits], sizes[fits])
        if not fits.all():
            self.notes.append(
                f"Left out {(~fits).sum():,} of the {len(fits):,} subsets, whose coefficients "
                f"{self.design.n_rows} rows are too few to tell apart."
            )


def rank_subsets(
    study: Study, choices: Choices, g: float | str | None, model_prior: str, run: Runner
) -> Ranking:
    subsets = Subsets(study, model_prior)
    design, known = subsets.design, [*subsets.design.names, *subsets.terms]
    form: ClosedForm | None = None
    if g is not None:
        form = Zellner(design.n_rows, subsets.total, g := checked_g(g, choices, study))
        scores = subsets.scores(form)
        best = subsets.design_of(subsets.best(scores))
        notes = [*design.response.notes, *best.notes, g_note(g)]
        ranking = subsets.ranking(scores, form, False, partial(g_estimates, best, g), notes, {})
        return replace(ranking, _winner=partial(drawn_result, best, form))
    is_plain = study.families == ("gaussian",) and not design.groupings
    if is_plain and design.response.errors is None and choices.prior.keys() <= set(NOISE):
        form = Default(design.n_rows, subsets.total, choices)
    scores = subsets.scores(form)
    designs = map(subsets.design_of, subsets.to_calculate(scores))
    results = run(models_for(designs, choices, study.families, known)).results
    if np.isnan(scores).any():
        scores = np.array([result.log_z for result in results.values()])
    best_result = results[subsets.name(subsets.best(scores))]
    estimates = partial(estimates_of, best_result)
    return subsets.ranking(scores, form, True, estimates, best_result.notes, results)
