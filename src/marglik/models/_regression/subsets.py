"""Every subset of a formula's terms."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import compress, permutations
from typing import Any

import numpy as np

from marglik.arrays import Bools, Floats, Ints
from marglik.errors import InputError
from marglik.model import Model
from marglik.models._regression.design import Design, Study, triangle_of
from marglik.models._regression.models import model_for
from marglik.models._regression.noise import Noise
from marglik.models._regression.priors import LEVEL_WIDTH, NOISE, Choices
from marglik.models._regression.ranking import TOP, Ranking, estimates_of, posterior_shares
from marglik.models._regression.zellner import checked_g, g_estimates, g_note, log_bayes_factors
from marglik.results.comparison import Comparison

MAX_TERMS = 22
MAX_SEPARATE_MODELS = 2**10
MODEL_PRIORS = {
    "uniform": "Every subset is equally likely beforehand.",
    "by-size": "Every number of terms is equally likely beforehand.",
}
_BATCH = 1024

Runner = Callable[[Mapping[str, Model]], Comparison]


class Subsets:
    """The subsets, numbered, with the intercept alone first."""

    def __init__(self, study: Study) -> None:
        (formula,), (self.design,) = study.formulas, study.designs()
        if not self.design.has_intercept:
            raise InputError(f"To try all subsets, {formula.text!r} needs its intercept.")
        terms = list(formula.predictors)[1:]
        if len(terms) > MAX_TERMS:
            raise InputError(
                f"All subsets of {len(terms)} terms is too many; the limit is {MAX_TERMS}."
            )
        self.terms = [formula.restored(term) for term in terms]
        codes = np.arange(2 ** len(terms))
        # Without its parts, an interaction's meaning would depend on origins and base categories.
        for (part, inner), (whole, outer) in permutations(enumerate(terms), 2):
            if set(inner.factors) < set(outer.factors):
                codes = codes[(codes >> whole & 1) <= (codes >> part & 1)]
        self.codes = codes
        self._column_bits = np.array([1 << self.terms.index(t) for t in self.design.terms[1:]], int)

    def name(self, at: int) -> str:
        present = (self.codes[at] >> bit & 1 for bit in range(len(self.terms)))
        return f"{self.design.response.name} ~ {' + '.join(compress(self.terms, present)) or 1}"

    def slopes(self, which: Any) -> Bools:
        """Which of the columns after the intercept each chosen subset has."""
        return self.codes[which, None] & self._column_bits != 0

    def design_of(self, at: int) -> Design:
        return self.design.only([0, *(1 + np.flatnonzero(self.slopes(at)))], self.name(at))

    def least_squares(self) -> tuple[Floats, Ints]:
        """Each subset's residual sum of squares, and its number of slopes."""
        sizes = sum((self.codes & bit != 0 for bit in self._column_bits), np.zeros_like(self.codes))
        residuals = np.empty(len(sizes))
        columns = self.design.triangle[1:, 1:].T
        for size in np.unique(sizes):
            for batch in _batches(np.flatnonzero(sizes == size)):
                chosen = np.nonzero(self.slopes(batch))[1].reshape(len(batch), size)
                beside_response = columns[np.column_stack([chosen, np.full(len(batch), -1)])]
                residuals[batch] = triangle_of(beside_response.mT)[:, -1, -1] ** 2
        return residuals, sizes

    def log_prior(self, model_prior: str) -> Floats:
        sizes = np.bitwise_count(self.codes)
        return -np.log(np.bincount(sizes))[sizes] * (model_prior == "by-size")

    def inclusion(self, shares: Floats) -> dict[str, float]:
        return {
            term: min(float(shares @ (self.codes >> bit & 1)), 1.0)
            for bit, term in enumerate(self.terms)
        }


def rank_subsets(
    study: Study, choices: Choices, g: float | str | None, model_prior: str, run: Runner
) -> Ranking:
    if model_prior not in MODEL_PRIORS:
        raise InputError(f"model_prior must be 'uniform' or 'by-size', not {model_prior!r}.")
    subsets = Subsets(study)
    design = subsets.design
    choices.check_names([*design.names, *subsets.terms])
    log_prior = subsets.log_prior(model_prior)
    results: Mapping[str, Any] = {}
    if g is not None:
        g = checked_g(g, choices, design.n_rows)
        residuals, sizes = subsets.least_squares()
        scores = log_bayes_factors(residuals / residuals[0], sizes, design.n_rows, g)
        estimates = g_estimates(subsets.design_of(int(np.argmax(scores + log_prior))), g)
        notes = [*design.response.notes, g_note(g)]
    else:
        scores, results = _evidences(subsets, choices, log_prior, run)
        best = results[subsets.name(int(posterior_shares(scores, log_prior).argmax()))]
        estimates, notes = estimates_of(best), list(best.notes)
    return Ranking(
        subsets.name,
        scores,
        log_prior,
        has_log_z=g is None,
        estimates=estimates,
        notes=(*notes, MODEL_PRIORS[model_prior]),
        inclusion_probabilities=subsets.inclusion(posterior_shares(scores, log_prior)),
        results=results,
        _null_score=float(scores[0]),
    )


def _evidences(
    subsets: Subsets, choices: Choices, log_prior: Floats, run: Runner
) -> tuple[Floats, Mapping[str, Any]]:
    """Every log Z, and full results for the best few subsets or, if each needs a run, for all."""
    scores = np.full(len(subsets.codes), np.nan)
    if choices.family == "gaussian" and choices.prior.keys() <= set(NOISE):
        scores = _default_log_z(subsets, choices)
    if not np.isnan(scores).any():
        chosen = np.argsort(-(scores + log_prior), kind="stable")[:TOP]
    elif len(scores) <= MAX_SEPARATE_MODELS:
        chosen = np.arange(len(scores))
    else:
        raise InputError(
            f"With this family and these priors, each of the {len(scores):,} subsets is a separate "
            f"calculation, and the limit is {MAX_SEPARATE_MODELS:,}. Give fewer terms."
        )
    designs = map(subsets.design_of, chosen)
    results = run({each.formula: model_for(each, choices) for each in designs}).results
    if np.isnan(scores).any():
        scores = np.array([result.log_z for result in results.values()])
    return scores, dict(results)


def _default_log_z(subsets: Subsets, choices: Choices) -> Floats:
    """Under the default prior on the slopes, log Z depends only on their number and their fit."""
    residuals, sizes = subsets.least_squares()
    n_rows, total = subsets.design.n_rows, residuals[0]
    noise = Noise.chosen(choices, np.sqrt(total / n_rows))

    def log_marginal(batch: Ints, models: Ints, variance: Floats) -> Floats:
        residual, size = residuals[batch[models], None], sizes[batch[models], None]
        unit = n_rows * variance if choices.conjugate else total
        along_slopes = variance + choices.width**2 * unit
        return -0.5 * (
            n_rows * np.log(2 * np.pi)
            + np.log(variance + LEVEL_WIDTH**2 * unit)
            + size * np.log(along_slopes)
            + (total - residual) / along_slopes
            + (n_rows - 1 - size) * np.log(variance)
            + residual / variance
        )

    batches = _batches(np.arange(len(sizes)))
    return np.concatenate([noise.integrate(partial(log_marginal, b), len(b))[0] for b in batches])


def _batches(numbers: Ints) -> list[Ints]:
    return np.split(numbers, range(_BATCH, len(numbers), _BATCH))
