"""A ranking of regressions that are too many for a Comparison, or that have no log Z."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from marglik.arrays import Floats, Ints, Seed
from marglik.model import Model
from marglik.models._regression.estimates import estimate_blocks
from marglik.results.comparison import Comparison
from marglik.results.posterior import LEVEL
from marglik.results.predictions.fit import FitCheck
from marglik.results.predictions.prediction import Prediction
from marglik.results.result import Result
from marglik.results.text import caveat_line, prior_blocks
from marglik.text.blocks import Block, Table, as_html, as_text
from marglik.text.digits import UNKNOWN, percent, with_error
from marglik.text.plain import plain
from marglik.text.words import quoted

TOP = 10

Runner = Callable[[Mapping[str, Model]], Comparison]


@dataclass(frozen=True, repr=False)
class Ranking:
    """Models by posterior probability. Under the g-prior and the JZS priors, none has a log Z."""

    _name_of: Callable[[int], str]
    _scores: Floats  # log Z if `has_log_z`, and otherwise log B against the intercept alone
    _log_prior: Floats
    has_log_z: bool
    _estimates: Callable[[float], pd.DataFrame]  # of the best model, for an interval's level
    notes: Sequence[str]
    inclusion_probabilities: Mapping[str, float] = field(default_factory=dict)
    # Full results by formula: for every model that needed a run, or else for the best few.
    results: Mapping[str, Result] = field(default_factory=dict)
    _null_score: float = 0.0
    _reference: int | None = None  # a model against which Bayes factors are also given
    # The best model's posterior and all the models', where `results` does not hold them.
    _winner: Callable[[], Result] | None = None
    _average: Callable[[], Comparison] | None = None

    def __len__(self) -> int:
        return len(self._scores)

    @property
    def best(self) -> str:
        return self._name_of(self._order[0])

    @property
    def trusted(self) -> bool:
        return all(result.trusted for result in self.results.values())

    @property
    def prior_weights(self) -> dict[str, float]:
        """The relative prior probability of each model in `results`."""
        best = self._order[: len(self.results)]
        return {self._name_of(at): float(np.exp(self._log_prior[at])) for at in best}

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """The best model's coefficients, as in `Result.to_frame`."""
        return self._estimates(LEVEL)

    @cached_property
    def fit(self) -> FitCheck | None:
        """Whether the best model fits the data, as in `Result.fit`."""
        return (self._winner() if self._winner else self.results[self.best]).fit

    def predict(self, x: Any = None, *, observations: bool = False, rng: Seed = 0) -> Prediction:
        """As `Comparison.predict`: averaged over all the models, however many."""
        return self.averaged.predict(x, observations=observations, rng=rng)

    def coefficients(self, level: float = LEVEL) -> pd.DataFrame:
        """As `Comparison.coefficients`: averaged over all the models, however many."""
        return self.averaged.coefficients(level)

    @cached_property
    def averaged(self) -> Comparison:
        """The posterior behind `predict` and `coefficients`. It holds no evidence to be quoted."""
        return self._average() if self._average else Comparison(self.results, self.prior_weights)

    def to_frame(self, top: int | None = None) -> pd.DataFrame:
        """One row a model, best first: all of them, or the `top` few."""
        frame = pd.DataFrame(self._rows(top)).set_index("name")
        return frame if self.has_log_z else frame.drop(columns=["log_z", "log_z_error"])

    def to_json(self, top: int | None = TOP, level: float = LEVEL) -> dict[str, Any]:
        """Strict JSON values. Under the g-prior, `log_z` and `log_z_error` are None."""
        return plain(
            {
                "models": self._rows(top),
                "n_models": len(self),
                "best": self.best,
                "reference": None if self._reference is None else self._name_of(self._reference),
                "trusted": self.trusted,
                "inclusion_probabilities": dict(self.inclusion_probabilities),
                "estimates": self._estimates(level).to_dict("index"),
                "fit": self.fit and plain(self.fit) | {"is_poor": self.fit.is_poor},
                "notes": list(self.notes),
            }
        )

    def summary(self, top: int | None = TOP, level: float = LEVEL) -> str:
        return as_text(self._blocks(top, level))

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return as_html(self._blocks(TOP, LEVEL))

    @cached_property
    def _probabilities(self) -> Floats:
        return supported_shares(self._name_of, self._scores, self._log_prior, self.results)

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(-(self._scores + self._log_prior), kind="stable")

    def _error(self, at: int) -> float:
        result = self.results.get(self._name_of(at))
        return 0.0 if result is None else result.log_z_error

    def _rows(self, top: int | None) -> list[dict[str, Any]]:
        rows = []
        for at in self._order[:top]:
            name, score = self._name_of(at), float(self._scores[at])
            result = self.results.get(name)
            error = self._error(at)
            rows.append(
                {
                    "name": name,
                    "probability": float(self._probabilities[at]),
                    "log_z": score if self.has_log_z else None,
                    "log_z_error": error if self.has_log_z else None,
                    "log_bayes_factor": score - float(self._scores[self._order[0]]),
                    "log_bayes_factor_vs_intercept": score - self._null_score,
                    "trusted": result is None or result.trusted,
                }
            )
            if self._reference is not None:
                own = (
                    0.0 if at == self._reference else np.hypot(error, self._error(self._reference))
                )
                rows[-1]["log_bayes_factor_vs_reference"] = score - self._scores[self._reference]
                rows[-1]["log_bayes_factor_vs_reference_error"] = float(own)
        return rows

    def _table(self, rows: list[dict[str, Any]]) -> Table:
        header, score, error = ["log Z"], "log_z", "log_z_error"
        if not self.has_log_z and self._reference is None:
            header, score = ["log B vs intercept"], "log_bayes_factor_vs_intercept"
        elif not self.has_log_z:
            header, score = ["B", "log B"], "log_bayes_factor_vs_reference"
            error = f"{score}_error"
        return Table(
            ("model", "probability", *header, "trusted"),
            [
                (
                    row["name"],
                    percent(row["probability"]),
                    *[_factor(row[score])] * ("B" in header),
                    with_error(row[score], row[error] or 0),
                    "yes" if row["trusted"] else "NO",
                )
                for row in rows
            ],
        )

    def _blocks(self, top: int | None, level: float) -> Iterator[Block]:
        rows = self._rows(top)
        if self.fit is not None:
            yield from map(caveat_line, self.fit.caveats(f"The best model, {quoted(self.best)},"))
        yield self._table(rows)
        if self._reference is not None and not self.has_log_z:
            yield f"B is the Bayes factor against {self._name_of(self._reference)}."
        if len(rows) < len(self):
            rest = percent(1 - sum(row["probability"] for row in rows))
            yield f"The other {len(self) - len(rows):,} of {len(self):,} models share {rest}."
        if doubtful := [result for result in self.results.values() if not result.trusted]:
            yield f"The ranking is NOT TRUSTED, because {len(doubtful)} of the evidences are not."
            on = f" on {doubtful[0].name!r}"
            yield from (caveat_line(each, on) for each in doubtful[0].warnings)
        if self.inclusion_probabilities:
            shares = sorted(self.inclusion_probabilities.items(), key=lambda item: -item[1])
            yield Table(("term", "inclusion probability"), [(n, percent(p)) for n, p in shares])
        yield from estimate_blocks(self.best, self._estimates(level), level)
        if self.has_log_z and self.best in self.results:
            yield from prior_blocks(self.results[self.best])
        yield from self.notes


def posterior_shares(scores: Floats, log_prior: Floats) -> Floats:
    return softmax(np.where(np.isnan(scores), -np.inf, scores + log_prior))


def supported_shares(
    name_of: Callable[[int], str], scores: Floats, log_prior: Floats, results: Mapping[str, Result]
) -> Floats:
    """As in a Comparison, NaN where the errors of the runs leave a probability open."""
    if len(results) < len(scores):
        return posterior_shares(scores, log_prior)
    names = list(map(name_of, range(len(scores))))
    shares = Comparison(results, dict(zip(names, np.exp(log_prior), strict=True))).probabilities
    return np.array([shares[name] for name in names])


def _factor(log_factor: float) -> str:
    if not np.isfinite(log_factor):
        return UNKNOWN
    if abs(log_factor) > np.log(1e6):
        power, rest = divmod(log_factor / np.log(10), 1)
        return f"{10**rest:.2f}e{power:.0f}"
    return f"{float(f'{np.exp(log_factor):.4g}'):,g}"
