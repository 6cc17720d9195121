"""A constraint allows a different share of each prior, so reweighting must measure it again."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from marglik.model import Model
from marglik.results.prior_record import PriorRecord
from marglik.results.record import ResultRecord
from marglik.results.reweighting import doubts
from marglik.verdict import Caveat

BATCH = 4000
TARGET_ERROR = 0.005
MOST_DRAWS_VECTORIZED, MOST_DRAWS_ONE_BY_ONE = 400_000, 40_000
FEWEST_ALLOWED = 100


def renormalised(
    origin: ResultRecord, priors: Mapping[str, PriorRecord]
) -> tuple[float, float, list[Caveat]]:
    """What to add to log Z, its error, and any verdict against it."""
    if origin.constraint is None:
        return 0.0, 0.0, []
    if origin.constraint.source is None:
        return 0.0, 0.0, [doubts.constraint_not_saved()]
    allowed, tried = _count_allowed(priors, origin.constraint.source)
    caveats = [doubts.constraint_too_tight(allowed, tried)] if allowed < FEWEST_ALLOWED else []
    log_mass_before, error = origin.diagnostics.get("log_prior_mass"), _error(allowed, tried)
    if log_mass_before is None:  # A closed form never measured it.
        before = _count_allowed(origin.priors, origin.constraint.source)
        log_mass_before, error = _log_share(*before), float(np.hypot(error, _error(*before)))
    return log_mass_before - _log_share(allowed, tried), error, caveats


def _log_share(allowed: int, tried: int) -> float:
    return float(np.log(max(allowed, 1) / tried))


def _count_allowed(priors: Mapping[str, PriorRecord], rule: dict[str, Any]) -> tuple[int, int]:
    model = Model({name: record.prior for name, record in priors.items()}, lambda _: 0.0, **rule)
    rng, allowed, tried = np.random.default_rng(0), 0, 0
    most = MOST_DRAWS_VECTORIZED if model.vectorized else MOST_DRAWS_ONE_BY_ONE
    while tried < most and _error(allowed, tried) > TARGET_ERROR:
        points = model.space.sample(BATCH, rng)
        allowed, tried = allowed + int(model.allows(points).sum()), tried + BATCH
    return allowed, tried


def _error(allowed: int, tried: int) -> float:
    """Of the log of a binomial share, with one more failure so that it is never zero."""
    return float(np.sqrt((tried - allowed + 1) / (tried * allowed))) if allowed else np.inf
