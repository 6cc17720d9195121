"""The evidence under another prior, by importance weighting of the stored draws.

Z' / Z is the posterior mean of the ratio of the new prior to the old.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.errors import InputError, PriorError
from marglik.numerics.weights import effective_size, log_sum, normalised, pareto_k
from marglik.priors.atoms.entry import Atoms
from marglik.priors.base import Prior
from marglik.priors.rows import take_rows
from marglik.results.posterior import Posterior
from marglik.results.prior_record import PriorRecord
from marglik.results.record import ResultRecord
from marglik.results.reweighting import doubts, lookout, new_ground, normaliser, reach
from marglik.results.reweighting.row_priors import RowPrior, log_density, row_priors
from marglik.text.words import listed
from marglik.verdict import Caveat

FEWEST_EFFECTIVE_DRAWS = 100
# Vehtari et al. (2024): past 0.5 the weights' variance is infinite, past 0.7 their mean is lost.
DOUBTFUL_K, HOPELESS_K = 0.5, 0.7
DOUBTFUL_ERROR_FACTOR = 2.0
# Pareto k ignores scale, so it says nothing while no draw's weight has grown this many times.
HARMLESS_GAIN = 4.0
# Annealed particles share ancestors: count this many as one independent draw.
PARTICLES_PER_DRAW = 4.0
PARTICLE_BLOCKS = 16

Record = TypeVar("Record", bound=ResultRecord)


def with_prior(result: Record, priors: Mapping[str, Any], looks: bool = False) -> Record:
    """Always works from the original run, so that a chain of changes equals their union.

    With `looks`, the likelihood may be called on ground that only the new priors allow.
    """
    origin = result.original
    changes = _changes(result, priors)
    if not changes:
        return result
    drawn = origin.posterior
    log_priors, log_ratio = dict(drawn.log_priors), np.zeros(len(drawn))
    weights, before, after = drawn.weights, {}, {}
    for name, record in changes.items():
        after[name] = row_priors(name, record.prior, drawn.values, weights)
        if (old_entry := _old_entry(origin, name)) is not None:
            before[name] = row_priors(name, old_entry, drawn.values, weights)
            _require_same_kind(before[name], after[name])
        log_priors[name] = log_density(record.prior, drawn.values[name], after[name])
        with np.errstate(invalid="ignore"):
            log_ratio += log_priors[name] - drawn.log_priors[name]
    log_weights = np.where(np.isfinite(log_ratio), drawn.log_weights + log_ratio, -np.inf)
    shift = float(log_sum(log_weights))
    log_z, error, posterior, k = -np.inf, np.inf, Posterior(), np.inf
    caveats = [doubts.prior_too_far(list(changes), "none of the stored draws lies inside it")]
    if np.isfinite(shift):
        log_weights -= shift
        (k, caveats), unseen = _judge_weights(drawn, log_weights, changes), 0.0
        posterior = _reweighted(drawn, log_weights, log_priors)
        entries = {name: record.prior for name, record in changes.items()}
        look = partial(lookout.doubt, origin, entries, posterior) if looks else lambda *_: None
        for name, record in changes.items():
            pairs = zip(before.get(name, ()), after[name], strict=False)
            share, more = _judge_reach(origin, name, record.prior, pairs, log_weights, look)
            unseen, caveats = unseen + share, caveats + more
        log_z, error = origin.log_z + shift, float(np.hypot(_error(origin, log_weights, k), unseen))
    records = {**origin.priors, **changes}
    correction, correction_error, more = normaliser.renormalised(origin, records)
    log_z, error = log_z + correction, float(np.hypot(error, correction_error))
    caveats += more
    inherited = [caveat for caveat in result.warnings if caveat.code not in doubts.CODES]
    return replace(
        origin,
        log_z=log_z,
        log_z_error=error,
        name=result.name,
        warnings=tuple(dict.fromkeys((*inherited, *caveats))),
        mean_log_likelihood=posterior.mean_log_likelihood,
        posterior=posterior,
        priors=records,
        mock=None,
        mock_sd=None,
        mock_band=None,
        simulated_fit=None,
        notes=(*origin.notes, *_notes(origin, changes)),
        diagnostics={"effective_size": effective_size(log_weights)},
        origin=origin,
        changed=tuple(changes),
    )


def objections(result: ResultRecord) -> list[Caveat]:
    """What made the change of prior unsound, whatever the verdict on the run behind it."""
    return [each for each in result.warnings if each.blocks_trust and each.code in doubts.CODES]


def why_not(result: ResultRecord) -> str | None:
    """What keeps a result from being reweighted at all."""
    if not len(result.original.posterior):
        return "the result holds no posterior draws"
    if not result.priors:
        return "the model has no named priors (a unit-cube transform or one log density names none)"
    return None


def _changes(result: ResultRecord, priors: Mapping[str, Any]) -> dict[str, PriorRecord]:
    if not isinstance(priors, Mapping):
        raise InputError("with_prior takes names and priors, as in {'x': ml.Normal(0, 1)}.")
    if reason := why_not(result):
        raise InputError(f"{result.name!r} cannot be reweighted: {reason}. {doubts.RUN_AGAIN}")
    changes = {name: result.priors[name] for name in result.changed}
    for name, entry in priors.items():
        if name not in result.priors:
            known = listed(list(result.priors))
            raise PriorError(f"{result.name!r} has no prior named {name!r}. It has {known}.")
        old = result.original.priors[name].prior
        new = old.replaced_by(entry) if isinstance(old, Prior) else entry
        changes[name] = PriorRecord.of(name, new)
    for name, record in changes.items():
        if record.prior is None:
            raise PriorError(
                f"The changed prior of {name!r} was code, and not saved: give it again."
            )
    return changes


def _old_entry(origin: ResultRecord, name: str) -> Any:
    record = origin.priors[name]
    return record.at_draws if record.prior is None else record.prior


def _judge_weights(
    drawn: Posterior, log_weights: Floats, changes: Mapping[str, Any]
) -> tuple[float, list[Caveat]]:
    """The Pareto k that the change is to blame for, and any verdict against it."""
    per_draw = 1 if drawn.independent else PARTICLES_PER_DRAW
    size, size_before = effective_size(log_weights), effective_size(drawn.log_weights)
    if size < min(FEWEST_EFFECTIVE_DRAWS * per_draw, size_before / 2):
        return np.inf, [
            doubts.prior_too_far(
                list(changes), f"they are worth only {size / per_draw:.0f} under it"
            )
        ]
    weights = np.exp(log_weights)
    gained = weights[log_weights - drawn.log_weights > np.log(HARMLESS_GAIN)]
    if gained.max(initial=0) < weights.max() / HARMLESS_GAIN:
        return -np.inf, []
    k = pareto_k(log_weights)
    if k > HOPELESS_K:
        return k, [
            doubts.prior_too_far(list(changes), f"a few dominate the rest (Pareto k = {k:.2f})")
        ]
    return k, []


def _judge_reach(
    origin: ResultRecord,
    name: str,
    entry: Any,
    pairs: Iterable[tuple[RowPrior, RowPrior]],
    log_weights: Floats,
    look: Callable[[str, Bools], str | None],
) -> tuple[float, list[Caveat]]:
    """The nats of evidence that may lie beyond the draws, and any verdict against the change."""
    drawn, old_entry = origin.posterior, _old_entry(origin, name)
    if old_entry is None:
        return 0.0, [doubts.prior_not_saved(name)]
    weights, past_edge, wider, log_unseen = np.exp(log_weights), False, False, -np.inf
    n_draws, log_left_behind = (
        max(effective_size(drawn.log_weights), FEWEST_EFFECTIVE_DRAWS),
        -np.inf,
    )
    reasons = []
    for old, new in pairs:
        log_left_behind = max(
            log_left_behind, reach.log_left_behind_share(old, new, weights, n_draws)
        )
        past_edge |= reach.approaches_old_edge(old, new, weights)
        if reach.reaches_further(old, new):
            wider = True
            if (sides := new_ground.sides_reached(old, new, weights)).any():
                reasons.append(new_ground.doubt(origin, name, sides) or look(name, sides))
            log_unseen = np.logaddexp(
                log_unseen, reach.log_unseen_share(old, new, drawn.weights, log_weights)
            )
    if isinstance(entry, Atoms) and not np.array_equal(
        old_entry.log_count_prior, entry.log_count_prior
    ):
        counts, wider = drawn.values[name].count, True
        if new_ground.has_new_counts(old_entry, entry):
            reasons.append(new_ground.doubt(origin, name))
        past_edge |= reach.approaches_count_limit(old_entry, entry, counts, weights)
        log_unseen = np.logaddexp(
            log_unseen, reach.log_unseen_counts(old_entry, entry, counts, drawn.log_weights)
        )
    unseen = float(np.logaddexp(0, log_unseen))
    caveats = []
    if leaves_draws := log_left_behind > np.log(reach.MOST_UNSEEN_SHARE):
        reasons.append(new_ground.doubt(origin, name))
    if reason := next(filter(None, reasons), None):
        caveats.append(doubts.prior_past_search(name, reason))
    elif wider or leaves_draws:
        caveats.append(doubts.assumes_no_new_mode(name))
    if log_left_behind > 0:
        detail = "they lie far out in its tail, and its bulk was never measured"
        caveats.insert(0, doubts.prior_too_far([name], detail))
    if past_edge:
        return unseen, [doubts.prior_past_edge(name), *caveats]
    if unseen > reach.MOST_UNSEEN_SHARE:
        return unseen, [doubts.prior_past_draws(name), *caveats]
    return unseen, caveats


def _require_same_kind(before: list[RowPrior], after: list[RowPrior]) -> None:
    """Densities can be divided only if they are over the same kind of set."""
    for old, new in zip(before, after, strict=True):
        if len({(each.typical.is_discrete, each.typical.n_latent) for each in (old, new)}) > 1:
            raise PriorError(
                f"{new.typical!r} cannot stand in for {old.typical!r} as the prior of "
                f"{new.label!r}: one is discrete or confined to a surface, and the other is not. "
                f"{doubts.RUN_AGAIN}"
            )


def _error(origin: ResultRecord, log_weights: Floats, k: float) -> float:
    """By the delta method, with the covariance between the shift and the run's own error."""
    before = origin.posterior.weights
    moved = normalised(log_weights) - before
    variance, covariance = float(moved @ moved), max(float(moved @ before), 0.0)
    if not origin.posterior.independent:
        blocks = np.array([block.sum() for block in np.array_split(moved, PARTICLE_BLOCKS)])
        variance, covariance = max(PARTICLES_PER_DRAW * variance, float(blocks @ blocks)), np.inf
    own, added = origin.log_z_error, variance**0.5
    if not np.isfinite(own):
        return own
    if k > DOUBTFUL_K:
        added *= DOUBTFUL_ERROR_FACTOR
    return float(np.sqrt(own**2 + added**2 + 2 * min(covariance, own * added)))


def _reweighted(drawn: Posterior, log_weights: Floats, log_priors: dict[str, Floats]) -> Posterior:
    kept = np.isfinite(log_weights)
    rows = slice(None) if kept.all() else kept
    return Posterior(
        take_rows(drawn.values, rows),
        log_weights[rows],
        drawn.log_likelihoods[rows],
        take_rows(log_priors, rows),
        drawn.independent,
        drawn.labels,
    )


def _notes(origin: ResultRecord, changes: Mapping[str, PriorRecord]) -> Iterator[str]:
    for name, record in changes.items():
        yield (
            f"Reweighted, with no new run: the prior of {name!r} is now {record.description}, "
            f"in place of {origin.priors[name].description}."
        )
