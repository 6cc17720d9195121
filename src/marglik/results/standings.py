"""Posterior model probabilities and Bayes factors, as data. `Comparison` prints and saves them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Generic, TypeVar

import numpy as np
from scipy.special import expit, softmax

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.results.data import check_same_data
from marglik.results.record import ResultRecord
from marglik.text.words import listed, quoted
from marglik.verdict import Caveat

ModelPrior = Mapping[str, float] | Sequence[float] | None
Entry = TypeVar("Entry", bound=ResultRecord, covariant=True)

# The error of an untrusted run is itself a guess, so it is given more room.
ERRORS_THAT_SEPARATE, ERRORS_IF_UNTRUSTED = 2.0, 5.0
# A probability is stated if its log odds lie within this many nats, as with errors of a half each,
# or if it lies within this much whatever they are.
WIDEST_LOG_ODDS, NEAR_CERTAIN = 4.0, 0.01


class Standings(Generic[Entry]):
    """Results for the same data, and what follows from their evidences and the model prior."""

    def __init__(self, results: Mapping[str, Entry], model_prior: ModelPrior = None) -> None:
        if not isinstance(results, Mapping) or not results:
            raise InputError(
                "A comparison needs a mapping from names to results, with at least one."
            )
        for name, result in results.items():
            if not isinstance(name, str):
                raise InputError(f"A model's name must be text, not {name!r}.")
            if not isinstance(result, ResultRecord):
                raise InputError(f"{name!r} is a {type(result).__name__}, not a Result.")
        check_same_data(results)
        self._prior = check_model_prior(model_prior, list(results))
        self._results = {
            name: result if result.name == name else replace(result, name=name)
            for name, result in results.items()
        }

    @property
    def results(self) -> Mapping[str, Entry]:
        """Name -> Result, in the order given."""
        return MappingProxyType(self._results)

    @cached_property
    def model_prior(self) -> dict[str, float]:
        return dict(self._prior)

    @cached_property
    def ranking(self) -> tuple[str, ...]:
        """The names, most probable first."""
        return tuple(sorted(self._results, key=lambda name: -self._scores[name]))

    @property
    def best(self) -> str:
        return self.ranking[0]

    @property
    def winner(self) -> str | None:
        """`best`, or None if the errors leave it open which model leads, and by how much."""
        is_open = not self.separated and math.isnan(self.probabilities[self.best])
        return None if is_open else self.best

    @cached_property
    def probabilities(self) -> dict[str, float]:
        """NaN where the errors leave a probability open: `probability_ranges` then bounds it."""
        low, high = self._log_odds_ranges
        with np.errstate(invalid="ignore"):
            is_known = (high - low <= WIDEST_LOG_ODDS) | (expit(high) - expit(low) <= NEAR_CERTAIN)
        shares = np.where(is_known, self._shares, np.nan)
        return dict(zip(self._results, shares.tolist(), strict=True))

    @cached_property
    def probability_ranges(self) -> dict[str, tuple[float, float]]:
        """The least and the most that each probability can be, within the errors of log Z."""
        low, high = expit(self._log_odds_ranges).tolist()
        return dict(zip(self._results, zip(low, high, strict=True), strict=True))

    @cached_property
    def probability_errors(self) -> dict[str, float]:
        """Standard errors of the probabilities, to first order in the errors of log Z."""
        shares = np.array(list(self.probabilities.values()))
        errors = np.array([result.log_z_error for result in self._results.values()])
        own = np.square(self._shares * np.where(self._shares > 0, errors, 0))
        with np.errstate(invalid="ignore"):  # An infinite error leaves them unknown.
            others = np.maximum(own.sum() - own, 0)
            variance = np.square(1 - shares) * own + np.square(shares) * others
        return dict(zip(self._results, np.sqrt(variance).tolist(), strict=True))

    @property
    def trusted(self) -> bool:
        """Whether every entry is trusted: an untrusted loser might really be the winner."""
        return all(result.trusted for result in self._results.values())

    @cached_property
    def separated(self) -> bool:
        """Whether the best model leads every other by more than the errors allow for."""
        return not self.rivals and bool(np.isfinite(self._scores[self.best]))

    @cached_property
    def warnings(self) -> tuple[Caveat, ...]:
        fit = self[self.best].fit
        subject = f"The best model, {quoted(self.best)}," if len(self) > 1 else "The model"
        caveats = [] if fit is None else fit.caveats(subject)
        if doubtful := [name for name in self.ranking if not self._results[name].trusted]:
            subject = "ranking" if len(self.ranking) > 1 else "answer"
            cause = f"The {subject} is in doubt, as {listed(doubtful)} cannot be trusted."
            caveats.append(Caveat("untrusted_entry", cause, "Follow each model's own warning."))
        if self.rivals:
            exact = not any(self._results[n].log_z_error for n in (self.best, *self.rivals))
            cause = f"The error cannot separate {listed([self.best, *self.rivals])}."
            remedy = "They are tied." if exact else "Treat them as tied, or run with a smaller tol."
            if self.winner is None:
                remedy = "Any of them may be far ahead: let the runs go on, to a smaller error."
            caveats.append(Caveat("too_close_to_call", cause, remedy, blocks_trust=False))
        return tuple(caveats)

    def log_bayes_factor(self, first: str, second: str) -> tuple[float, float]:
        """log Z of `first` minus log Z of `second`, and its standard error."""
        one, other = self[first], self[second]
        if first == second:
            return 0.0, 0.0
        return one.log_z - other.log_z, float(np.hypot(one.log_z_error, other.log_z_error))

    def margin(self, first: str, second: str) -> float:
        """The gap in log Z within which the errors cannot tell two models apart."""
        return float(np.hypot(self._margins[first], self._margins[second]))

    def split_bayes_factor(self, first: str, second: str) -> tuple[float, float]:
        """The gain in fit and the extra Occam penalty of `first`: log B = gain - penalty."""
        one, other = self[first], self[second]
        return (
            one.mean_log_likelihood - other.mean_log_likelihood,
            one.information - other.information,
        )

    def __getitem__(self, name: str) -> Entry:
        if name not in self._results:
            raise InputError(f"No model is named {name!r}. There are {listed(self.ranking)}.")
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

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
    def _shares(self) -> Floats:
        scores = np.array(list(self._scores.values()))
        return softmax(scores) if np.isfinite(scores).any() else np.full(len(scores), np.nan)

    @cached_property
    def _margins(self) -> dict[str, float]:
        """How far each log Z may be from its estimate. One with no estimate may be anything."""
        return {
            name: (ERRORS_THAT_SEPARATE if result.trusted else ERRORS_IF_UNTRUSTED)
            * result.log_z_error
            if np.isfinite([result.log_z, result.log_z_error]).all()
            else np.inf
            for name, result in self._results.items()
        }

    @cached_property
    def _log_odds_ranges(self) -> Floats:
        """(2, models): each against all the rest, when its error and theirs pull apart."""
        counts = np.array([weight > 0 for weight in self._prior.values()])
        scores, margins = (np.array(list(each.values())) for each in (self._scores, self._margins))
        is_unknown = counts & np.isinf(margins)
        margins = np.where(np.isinf(margins), 0, margins)
        least = np.where(is_unknown, -np.inf, scores - margins)
        most = np.where(is_unknown, np.inf, scores + margins)
        with np.errstate(invalid="ignore"):
            ranges = np.array([least - _log_sum_of_rest(most), most - _log_sum_of_rest(least)])
        return np.where(np.isnan(ranges), np.where(counts, [[-np.inf], [np.inf]], -np.inf), ranges)

    @cached_property
    def rivals(self) -> list[str]:
        """The models that the errors cannot separate from the best."""
        return [
            name
            for name in self.ranking[1:]
            if self._prior[name] > 0
            and not self._scores[self.best] - self._scores[name] > self.margin(self.best, name)
        ]


def _log_sum_of_rest(values: Floats) -> Floats:
    before = np.logaddexp.accumulate(np.append(-np.inf, values[:-1]))
    after = np.logaddexp.accumulate(np.append(-np.inf, values[:0:-1]))[::-1]
    return np.logaddexp(before, after)


def check_model_prior(model_prior: ModelPrior, names: Sequence[str]) -> dict[str, float]:
    """Each model's prior probability, normalised."""
    given: Any = [1.0] * len(names) if model_prior is None else model_prior
    if hasattr(given, "keys"):
        if unknown := [str(key) for key in dict(given) if key not in names]:
            raise InputError(f"model_prior names {listed(unknown)}, not among the models.")
        if missing := [name for name in names if name not in given]:
            raise InputError(f"model_prior gives no weight for {listed(missing)}.")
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
