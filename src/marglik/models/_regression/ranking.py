"""A ranking of regressions that are too many for a Comparison, or that have no log Z."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from marglik.arrays import Floats, Ints
from marglik.models._regression.priors import LEVEL, NOISE, WHITENED
from marglik.results.result import Result
from marglik.results.text import caveat_line, prior_blocks
from marglik.text.blocks import Block, Table, as_html, as_text
from marglik.text.digits import percent, to_spread, with_error
from marglik.text.plain import plain

TOP = 10


@dataclass(frozen=True, repr=False)
class Ranking:
    """Models by posterior probability. Under the g-prior, none has a log Z."""

    _name_of: Callable[[int], str]
    _scores: Floats  # log Z if `has_log_z`, and otherwise log B against the intercept alone
    _log_prior: Floats
    has_log_z: bool
    estimates: pd.DataFrame  # the best model's coefficients, as in Result.to_frame
    notes: Sequence[str]
    inclusion_probabilities: Mapping[str, float] = field(default_factory=dict)
    # Full results by formula: for every model that needed a run, or else for the best few.
    results: Mapping[str, Result] = field(default_factory=dict)
    _null_score: float = 0.0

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

    def to_frame(self, top: int | None = None) -> pd.DataFrame:
        """One row a model, best first: all of them, or the `top` few."""
        frame = pd.DataFrame(self._rows(top)).set_index("name")
        return frame if self.has_log_z else frame.drop(columns=["log_z", "log_z_error"])

    def to_json(self, top: int | None = TOP) -> dict[str, Any]:
        """Strict JSON values. Under the g-prior, `log_z` and `log_z_error` are None."""
        return plain(
            {
                "models": self._rows(top),
                "n_models": len(self),
                "best": self.best,
                "trusted": self.trusted,
                "inclusion_probabilities": dict(self.inclusion_probabilities),
                "estimates": self.estimates.to_dict("index"),
                "notes": list(self.notes),
            }
        )

    def summary(self, top: int | None = TOP) -> str:
        return as_text(self._blocks(top))

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return as_html(self._blocks(TOP))

    @cached_property
    def _probabilities(self) -> Floats:
        return posterior_shares(self._scores, self._log_prior)

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(-(self._scores + self._log_prior), kind="stable")

    def _rows(self, top: int | None) -> list[dict[str, Any]]:
        rows = []
        for at in self._order[:top]:
            name, score = self._name_of(at), float(self._scores[at])
            result = self.results.get(name)
            error = 0.0 if result is None else result.log_z_error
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
        return rows

    def _blocks(self, top: int | None) -> Iterator[Block]:
        rows = self._rows(top)
        header = ("model", "probability", "log Z" if self.has_log_z else "log B vs intercept")
        score = "log_z" if self.has_log_z else "log_bayes_factor_vs_intercept"
        yield Table(
            (*header, "trusted"),
            [
                (
                    row["name"],
                    percent(row["probability"]),
                    with_error(row[score], row["log_z_error"] or 0),
                    "yes" if row["trusted"] else "NO",
                )
                for row in rows
            ],
        )
        if len(rows) < len(self):
            rest = percent(1 - sum(row["probability"] for row in rows))
            yield f"The other {len(self) - len(rows):,} of {len(self):,} models share {rest}."
        if doubtful := [result for result in self.results.values() if not result.trusted]:
            yield f"The ranking is NOT TRUSTED, because {len(doubtful)} of the evidences are not."
            yield from (
                caveat_line(each, f" on {doubtful[0].name!r}") for each in doubtful[0].warnings
            )
        if self.inclusion_probabilities:
            shares = sorted(self.inclusion_probabilities.items(), key=lambda item: -item[1])
            yield Table(("term", "inclusion probability"), [(n, percent(p)) for n, p in shares])
        yield from estimate_blocks(self.best, self.estimates)
        if self.best in self.results:
            yield from prior_blocks(self.results[self.best])
        yield from self.notes


def posterior_shares(scores: Floats, log_prior: Floats) -> Floats:
    return softmax(np.where(np.isnan(scores), -np.inf, scores + log_prior))


def estimates_of(result: Result) -> pd.DataFrame:
    """A result's coefficients and noise, without the parameters that only carry the prior."""
    frame = result.to_frame()
    inner = [name == LEVEL or name.startswith(f"{WHITENED}[") for name in frame.index]
    return frame[~np.array(inner, dtype=bool)].sort_index(
        key=lambda names: names.isin(NOISE), kind="stable"
    )


def estimate_blocks(name: str, estimates: pd.DataFrame) -> Iterator[Block]:
    yield f"Estimates for {name}:"
    yield Table(
        ("coefficient", "mean", "sd", "2.5%", "97.5%"),
        [
            (str(label), *(to_spread(row[key], row["sd"]) for key in ("mean", "sd", "low", "high")))
            for label, row in estimates.iterrows()
        ],
    )
