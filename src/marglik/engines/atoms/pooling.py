"""Turn independent runs into log Z, an error and a verdict.

There are two estimates. *Annealing* is the mean of the runs' Z. *Bridging* (Meng & Wong 1996) joins
the runs' posterior rows to draws from the fitted reference, and is far more precise where the
reference fits. Either error is the scatter between runs, and each estimate checks the other.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from marglik.arrays import Floats
from marglik.engines.atoms import caveats, settings
from marglik.engines.atoms.run_sums import COUNT, LOG_L, POSTERIOR_SIDE, REFERENCE_SIDE, RunSums
from marglik.numerics.weights import effective_size, log_mean, normalised
from marglik.verdict import Caveat


@dataclass(frozen=True)
class Figure:
    log_z: float
    error: float

    def __str__(self) -> str:
        return f"{self.log_z:.3f} +- {self.error:.2g}"

    def exceeds(self, other: "Figure", slack: float = 1e-9) -> bool:
        rounding = 1e-14 * abs(self.log_z)
        return (
            self.log_z - other.log_z
            > settings.SIGNIFICANT * np.hypot(self.error, other.error) + slack + rounding
        )


@dataclass(frozen=True)
class Answer:
    """`run_weights` are for each run's rows; `counts` is (families, most atoms + 1).

    `at_least` is a log Z that some search has shown to be there, in this attempt or before.
    """

    best: Figure
    annealed: Figure
    bridged: Figure | None
    run_weights: Floats
    counts: Floats
    count_error: float
    at_least: float
    flaws: tuple[Caveat, ...]

    def shortfall(self, tol: float) -> float:
        """How many times more work the errors ask for."""
        return (max(self.best.error, self.count_error / settings.COUNT_TOLERANCE) / tol) ** 2


def pool_runs(
    runs: RunSums,
    log_pivot: float,
    pilot_log_z: float,
    reverse: Figure | None,
    earlier: Answer | None,
    has_added_mode: bool = False,
) -> Answer:
    """`reverse` is from heating the posterior back up; `earlier` is from shorter runs.

    With `has_added_mode`, annealing is known to miss evidence that the reference holds.
    """
    means = runs.sums / runs.sweeps[:, None]
    agree = _runs_agree(runs, means)
    run_weights = normalised(_softened(runs.log_z) if agree else runs.log_z)
    weights = run_weights * runs.sweeps / (run_weights @ runs.sweeps)
    counts, count_errors = _weighted_mean(runs.counts / runs.sweeps[:, None, None], weights)
    annealed = mean_of_runs(runs.log_z)
    bridged, floor = _bridged(means, weights, runs.sweeps, log_pivot)
    scattered = _upper_scatter(runs.log_z) > settings.WIDEST_SCATTER or annealed.error > 1

    flaws = []
    if not agree and 1 / np.square(weights).sum() < settings.FEWEST_EFFECTIVE_RUNS:
        flaws.append(caveats.RUNS_DISAGREE)
    if _drifts(runs, means):
        flaws.append(caveats.STILL_DRIFTING)
    if bridged is None:
        if scattered:
            flaws.append(caveats.runs_scattered(float(np.std(runs.log_z))))
        if reverse and reverse.exceeds(annealed, settings.REVERSE_SLACK):
            flaws.append(caveats.ANNEALING_LAGS)
    else:
        lag_is_explained = scattered or (agree and (has_added_mode or _confirms(earlier, bridged)))
        if annealed.exceeds(bridged) or (bridged.exceeds(annealed) and not lag_is_explained):
            flaws.append(caveats.bridge_disagrees(annealed, bridged))
    use_bridge = bridged and (
        scattered or bridged.error < annealed.error or bridged.exceeds(annealed)
    )
    best = bridged if bridged and use_bridge else annealed
    at_least = max(pilot_log_z, annealed.log_z) - settings.LUCKIEST
    at_least = max(
        at_least,
        floor.log_z - settings.SIGNIFICANT * floor.error,
        earlier.at_least if earlier else -np.inf,
    )
    if Figure(at_least, 0.0).exceeds(best):
        flaws.append(caveats.EVIDENCE_MISSED)
    count_error = float(count_errors.max())
    return Answer(best, annealed, bridged, run_weights, counts, count_error, at_least, tuple(flaws))


def mean_of_runs(log_z: Floats) -> Figure:
    """The log of the mean Z. A few skewed weights understate their own spread; theory does not."""
    runs = len(log_z)
    seen = np.std(runs * normalised(log_z), ddof=1) / np.sqrt(runs)
    scatter = min(_upper_scatter(log_z), 20.0)
    lognormal = np.sqrt(np.log1p(np.expm1(scatter**2) / runs)) if scatter > 0.5 else 0.0
    # The log of a skewed mean also runs low, by about half its variance.
    error = max(seen, lognormal)
    return Figure(log_mean(log_z), float(np.hypot(error, error**2 / 2)))


def _upper_scatter(log_z: Floats) -> float:
    """The standard deviation, unless runs that fell far short, and weigh nothing, inflate it."""
    reach = (log_z.max() - np.median(log_z)) / ndtri(1 - 0.6 / len(log_z))
    return float(min(np.std(log_z, ddof=1), 1.5 * reach))


def _softened(log_z: Floats) -> Floats:
    """Runs that sample one distribution need no weights, so keep at least half of them in play."""
    power = 1.0
    while effective_size(power * log_z) < len(log_z) / 2:
        power *= 0.8
    return power * log_z


def _weighted_mean(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Over the first axis, with a standard error that allows for each run's pull on the mean."""
    mean = np.tensordot(weights, values, 1)
    leverage = np.square(weights) / np.maximum(1 - weights, 1e-12)
    return mean, np.sqrt(np.tensordot(leverage, np.square(values - mean), 1))


def _bridged(
    means: Floats, weights: Floats, sweeps: Floats, log_pivot: float
) -> tuple[Figure | None, Figure]:
    """The bridge estimate, if enough runs met the reference; and its numerator, a floor under Z."""
    shares = sweeps / sweeps.sum()
    above, below = shares * means[:, REFERENCE_SIDE], weights * means[:, POSTERIOR_SIDE]
    if not above.sum() > 0:
        return None, Figure(-np.finfo(float).max, 0.0)
    pulls = above / above.sum() - shares
    floor = Figure(float(log_pivot + np.log(above.sum())), float(np.sqrt(np.square(pulls).sum())))
    with np.errstate(divide="ignore"):
        if (
            min(effective_size(np.log(above)), effective_size(np.log(below)))
            < settings.FEWEST_EFFECTIVE_RUNS / 2
        ):
            return None, floor
    pulls -= below / below.sum() - weights
    error = np.sqrt((np.square(pulls) / (1 - weights)).sum())
    return Figure(float(floor.log_z - np.log(below.sum())), float(error)), floor


def _variances(runs: RunSums, means: Floats) -> Floats:
    """Each feature's posterior variance, plus a floor below which differences do not matter."""
    total = runs.sweeps.sum()
    variances = runs.squares.sum(axis=0) / total - np.square(runs.sums.sum(axis=0) / total)
    return variances + np.array([0.05, 0.02, 1e-3, 1e-3])


def _runs_agree(runs: RunSums, means: Floats) -> bool:
    shares = runs.sweeps / runs.sweeps.sum()
    between = shares @ np.square(means - shares @ means)
    return bool(
        (between < settings.AGREEMENT * _variances(runs, means))[
            [LOG_L, COUNT, POSTERIOR_SIDE]
        ].all()
    )


def _drifts(runs: RunSums, means: Floats) -> bool:
    """Whether the runs share a trend, measured as the change from first sweep to last."""
    sweeps = runs.sweeps[:, None]
    changes = 12 * (runs.trends / sweeps - (sweeps - 1) / 2 * means) / sweeps
    change, error = _weighted_mean(changes, runs.sweeps / runs.sweeps.sum())
    limit = np.maximum(
        settings.SIGNIFICANT * error, settings.HARMLESS_DRIFT * np.sqrt(_variances(runs, means))
    )
    return bool((np.abs(change) > limit)[[LOG_L, COUNT, POSTERIOR_SIDE]].any())


def _confirms(earlier: Answer | None, longer: Figure) -> bool:
    """Annealing runs low at a phase transition. A bridge that longer runs do not move is sound."""
    shorter = earlier.bridged if earlier else None
    return shorter is not None and not (shorter.exceeds(longer) or longer.exceeds(shorter))
