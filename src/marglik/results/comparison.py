"""Posterior model probabilities and Bayes factors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax

from marglik.errors import InputError
from marglik.results import text
from marglik.results.data import check_same_data as check_same_data
from marglik.results.files import export
from marglik.results.files.archive import PathLike
from marglik.results.result import Result
from marglik.text.blocks import as_html, as_text
from marglik.text.plain import plain
from marglik.verdict import Caveat

if TYPE_CHECKING:
    import pandas as pd

    from marglik.results.reweighting.sensitivity import Sensitivity

ModelPrior = Mapping[str, float] | Sequence[float] | None

ERRORS_THAT_SEPARATE = 2.0


class Comparison:
    """Results for the same data, ranked by posterior probability.

    `model_prior` gives each model's prior weight, by name or in order; equal by default.
    """

    def __init__(self, results: Mapping[str, Result], model_prior: ModelPrior = None) -> None:
        if not isinstance(results, Mapping) or not results:
            raise InputError(
                "A comparison needs a mapping from names to results, with at least one."
            )
        for name, result in results.items():
            if not isinstance(name, str):
                raise InputError(f"A model's name must be text, not {name!r}.")
            if not isinstance(result, Result):
                raise InputError(f"{name!r} is a {type(result).__name__}, not a Result.")
        check_same_data(results)
        self._prior = check_model_prior(model_prior, list(results))
        self._results = {
            name: result if result.name == name else replace(result, name=name)
            for name, result in results.items()
        }

    @property
    def results(self) -> Mapping[str, Result]:
        """Name -> Result, in the order given."""
        return MappingProxyType(self._results)

    @property
    def model_prior(self) -> dict[str, float]:
        return dict(self._prior)

    @cached_property
    def ranking(self) -> tuple[str, ...]:
        """The names, most probable first."""
        return tuple(sorted(self._results, key=lambda name: -self._scores[name]))

    @property
    def best(self) -> str:
        return self.ranking[0]

    @cached_property
    def probabilities(self) -> dict[str, float]:
        """A model whose run gave no estimate counts as 0. If none gave one, all are NaN."""
        scores = np.array(list(self._scores.values()))
        shares = softmax(scores) if np.isfinite(scores).any() else np.full(len(scores), np.nan)
        return dict(zip(self._results, shares.tolist(), strict=True))

    @cached_property
    def probability_errors(self) -> dict[str, float]:
        """Standard errors of the probabilities, to first order in the errors of log Z."""
        shares = np.array(list(self.probabilities.values()))
        errors = np.array([result.log_z_error for result in self._results.values()])
        if not np.isfinite(errors).all():
            return dict.fromkeys(self._results, float("nan"))
        own = np.square(shares * errors)
        variance = np.square(1 - shares) * own + np.square(shares) * np.maximum(own.sum() - own, 0)
        return dict(zip(self._results, np.sqrt(variance).tolist(), strict=True))

    @property
    def trusted(self) -> bool:
        """Whether every entry is trusted: an untrusted loser might really be the winner."""
        return all(result.trusted for result in self._results.values())

    @cached_property
    def separated(self) -> bool:
        """Whether the best model leads every other by more than twice the error of the gap."""
        return not self._rivals and bool(np.isfinite(self._scores[self.best]))

    @cached_property
    def warnings(self) -> tuple[Caveat, ...]:
        caveats = []
        if doubtful := [name for name in self.ranking if not self._results[name].trusted]:
            subject = "ranking" if len(self.ranking) > 1 else "answer"
            cause = f"The {subject} is in doubt, as {text.listed(doubtful)} cannot be trusted."
            caveats.append(Caveat("untrusted_entry", cause, "Follow each model's own warning."))
        if self._rivals:
            exact = not any(self._results[n].log_z_error for n in (self.best, *self._rivals))
            cause = f"The error cannot separate {text.listed([self.best, *self._rivals])}."
            remedy = "They are tied." if exact else "Treat them as tied, or run with a smaller tol."
            caveats.append(Caveat("too_close_to_call", cause, remedy, blocks_trust=False))
        return tuple(caveats)

    def log_bayes_factor(self, first: str, second: str) -> tuple[float, float]:
        """log Z of `first` minus log Z of `second`, and its standard error."""
        one, other = self[first], self[second]
        if first == second:
            return 0.0, 0.0
        return one.log_z - other.log_z, float(np.hypot(one.log_z_error, other.log_z_error))

    def split_bayes_factor(self, first: str, second: str) -> tuple[float, float]:
        """The gain in fit and the extra Occam penalty of `first`: log B = gain - penalty."""
        one, other = self[first], self[second]
        return (
            one.mean_log_likelihood - other.mean_log_likelihood,
            one.information - other.information,
        )

    def explain(self, first: str | None = None, second: str | None = None) -> str:
        """Why one model beats another, in plain words; by default, why the best beats the next."""
        first = self.best if first is None else first
        if second is None:
            second = next((name for name in self.ranking if name != first), None)
        return self[first].explain() if second is None else text.explain_pair(self, first, second)

    def sensitivity(
        self,
        parameter: str | None = None,
        *,
        model: str | None = None,
        factors: Sequence[float] | None = None,
    ) -> "Sensitivity":
        """log Z and the Bayes factor against each prior's width, and where the winner changes.

        `factors` are multiples of the stated width; by default they run from 0.01 to 100 as far as
        the draws allow, and further if the winner then changes. Models that give one name the same
        prior have it changed together, unless `model` picks one.
        """
        from marglik.results.reweighting.sensitivity import sensitivity

        return sensitivity(self, parameter, model, factors)

    def summary(self) -> str:
        return as_text(text.comparison_blocks(self))

    def to_json(self) -> dict[str, Any]:
        """Strict JSON values, models in the order given; None stands for a non-finite number."""
        models = [result.to_json() | self._standing(name) for name, result in self._results.items()]
        verdict = {"best": self.best, "trusted": self.trusted, "separated": self.separated}
        return plain(
            {"models": models, **verdict, "explanation": self.explain(), "warnings": self.warnings}
        )

    def to_frame(self) -> "pd.DataFrame":
        """One row a model, best first, indexed by name."""
        import pandas as pd

        return pd.DataFrame(self._rows()).set_index("name")

    def to_csv(self, path: PathLike | None = None) -> str:
        """The table as CSV, written to `path` if given. Names never become spreadsheet formulas."""
        return export.written(export.csv_text(self._rows()), path, encoding="utf-8-sig")

    def to_markdown(self, path: PathLike | None = None) -> str:
        """The table and its explanation as Markdown, written to `path` if given."""
        return export.written(export.markdown_text(text.comparison_blocks(self, most=None)), path)

    def save(self, path: PathLike) -> None:
        """Write every result, and the model prior, to one file that `marglik.load` reads."""
        from marglik.results.files.storage import save

        save(self, path)

    def __getitem__(self, name: str) -> Result:
        if name not in self._results:
            raise InputError(f"No model is named {name!r}. There are {text.listed(self.ranking)}.")
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return as_html(text.comparison_blocks(self))

    @cached_property
    def _scores(self) -> dict[str, float]:
        """Unnormalised log posterior probabilities."""
        return {
            name: result.log_z + float(np.log(self._prior[name]))
            if np.isfinite(result.log_z) and self._prior[name] > 0
            else -np.inf
            for name, result in self._results.items()
        }

    @cached_property
    def _rivals(self) -> list[str]:
        return [
            name
            for name in self.ranking[1:]
            if np.isfinite(self._scores[name])
            and self._scores[self.best] - self._scores[name]
            <= ERRORS_THAT_SEPARATE * self.log_bayes_factor(self.best, name)[1]
        ]

    def _standing(self, name: str) -> dict[str, float]:
        factor, error = self.log_bayes_factor(name, self.best)
        return {
            "probability": self.probabilities[name],
            "probability_error": self.probability_errors[name],
            "prior_probability": self._prior[name],
            "log_bayes_factor": factor,
            "log_bayes_factor_error": error,
        }

    def _rows(self) -> list[dict[str, Any]]:
        before = ("name", "log_z", "log_z_error")
        after = ("mean_log_likelihood", "information", "trusted", "n_calls")
        return [
            {column: getattr(result, column) for column in before}
            | self._standing(result.name)
            | {column: getattr(result, column) for column in after}
            | {"warnings": " ".join(caveat.code for caveat in result.warnings)}
            for result in (self._results[name] for name in self.ranking)
        ]


def check_model_prior(model_prior: ModelPrior, names: Sequence[str]) -> dict[str, float]:
    """Each model's prior probability, normalised."""
    given: Any = [1.0] * len(names) if model_prior is None else model_prior
    if hasattr(given, "keys"):
        if unknown := [str(key) for key in dict(given) if key not in names]:
            raise InputError(f"model_prior names {text.listed(unknown)}, not among the models.")
        if missing := [name for name in names if name not in given]:
            raise InputError(f"model_prior gives no weight for {text.listed(missing)}.")
        given = [given[name] for name in names]
    try:
        weights = np.array(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"model_prior must hold numbers, not {model_prior!r}.") from error
    if weights.shape != (len(names),):
        raise InputError(f"model_prior needs one weight for each of the {len(names)} models.")
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise InputError(
            f"model_prior must be finite, not negative and not all zero: got {model_prior!r}."
        )
    weights /= weights.max()
    return dict(zip(names, (weights / weights.sum()).tolist(), strict=True))
