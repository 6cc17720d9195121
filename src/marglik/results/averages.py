"""Predictions and coefficients of one result, or averaged over the models of a comparison.

This is Bayesian model averaging (Hoeting, Madigan, Raftery & Volinsky 1999).
"""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from marglik.errors import InputError
from marglik.model import Model
from marglik.results.posterior import statistics_of, tails_of
from marglik.results.predictions.prediction import Part
from marglik.results.predictions.predictor import Predictor
from marglik.results.record import ResultRecord
from marglik.results.standings import Standings
from marglik.text.words import listed

# The least probable models, up to this share in all, would not be given one draw between them.
NEGLIGIBLE = 1e-5
COEFFICIENT_DRAWS = 100_000
COEFFICIENT_COLUMNS = (
    *("name", "probability", "mean", "sd", "low", "median", "high"),
    *("mean_if_present", "sd_if_present"),
)


def predictor_of(result: ResultRecord) -> Predictor | Model | None:
    model = result.live.model
    return result.predictor or (model if model is not None and model.predict else None)


def part_of(result: ResultRecord, share: float = 1.0) -> Part:
    if (predictor := predictor_of(result)) is None:
        raise InputError(
            f"{result.name!r} cannot predict: "
            + (
                "its model has no inputs. Give a Model predict=lambda p, x: the mean at x."
                if result.live.model is not None
                else "it had no predict function, or one that was code, which is not saved. "
                "Predict before saving, or apply the function to result.draws()."
            )
        )
    return result.sampled(), predictor, share


def shares_of(table: Standings) -> dict[str, float]:
    """The probabilities of the models that matter to an average, largest first."""
    if unknown := [name for name in table.ranking if math.isnan(table.probabilities[name])]:
        raise InputError(
            f"The models cannot be averaged, as the errors leave the probability of "
            f"{listed(unknown)} open. Let the runs go on, or use one model's own result."
        )
    shares = np.array([table.probabilities[name] for name in table.ranking])
    matter = np.cumsum(shares[::-1])[::-1] > NEGLIGIBLE
    return {name: table.probabilities[name] for name in table.ranking[: matter.sum()]}


def coefficient_rows(table: Standings, level: float) -> list[tuple[Any, ...]]:
    """A value that a model lacks counts as zero there, as a regression's coefficient does."""
    tails, shares = tails_of(level), shares_of(table)
    found: dict[str, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    for name, share in shares.items():
        posterior, predictor = table[name].sampled(), table[name].predictor
        rows, repeats = np.unique(
            posterior.spread_rows(max(round(share * COEFFICIENT_DRAWS), 1)), return_counts=True
        )
        weights = share / sum(shares.values()) * repeats / repeats.sum()
        for value in posterior.values:
            if predictor is None or value not in predictor.hidden:
                for label, column in posterior.elements(value):
                    found[label].append((column[rows], weights))
    averaged = []
    for label, parts in found.items():
        values, weights = map(np.concatenate, zip(*parts, strict=True))
        present = 1.0 if len(parts) == len(shares) else min(float(weights.sum()), 1.0)
        given = statistics_of(label, values, weights / weights.sum(), tails)
        overall = statistics_of(label, np.append(values, 0), np.append(weights, 1 - present), tails)
        averaged.append((label, present, *overall[1:], given.mean, given.sd))
    return averaged
