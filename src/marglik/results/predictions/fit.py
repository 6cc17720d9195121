"""Does a model fit its data? The evidence cannot say: the best of several may still be bad."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from marglik.arrays import Floats, Values
from marglik.model import Model
from marglik.priors.rows import take_rows
from marglik.results.posterior import Posterior, is_numeric
from marglik.results.predictions import best_fit, discrepancies
from marglik.results.predictions.predictor import Predictor, data_rows, means_at
from marglik.results.predictions.sources import call
from marglik.verdict import Caveat

MOST_DRAWS, MOST_SIMULATIONS, FEWEST_DRAWS = 1000, 400, 100
NUMBERS_CHECKED = 1_000_000
MOST_DATA = NUMBERS_CHECKED // FEWEST_DRAWS  # More are thinned evenly.
# The user's `simulate` runs in this process, however many workers the likelihood needed.
SLOWEST_SIMULATION_SECONDS = 0.25
# Below this mean, Pearson's statistic for counts is far from its chi-squared distribution.
FEWEST_EXPECTED_COUNTS = 5.0
FITTED = "the fitted value"
POOR_FIT = "poor_fit"


@dataclass(frozen=True)
class FitCheck:
    """The outcome of a posterior predictive check, and chi-squared at the best fit if it applies.

    `p_value` is the smallest among the statistics tried, corrected for their number. `faults`
    describes those that are both significant and large.
    """

    p_value: float
    faults: tuple[str, ...]
    chi_squared: float | None = None
    degrees_of_freedom: int | None = None

    @property
    def is_poor(self) -> bool:
        return bool(self.faults)

    @property
    def chi_squared_p_value(self) -> float | None:
        if self.chi_squared is None:
            return None
        return float(chdtrc(self.degrees_of_freedom, self.chi_squared))

    def caveats(self, subject: str) -> list[Caveat]:
        """It does not block trust, since log Z is right for the model as it is stated."""
        if not self.faults:
            return []
        cause = f"{subject} fits the data badly: {', and '.join(self.faults[:2])}."
        remedy = "Its estimates and Bayes factors may mislead. Try another form, or other noise."
        return [Caveat(POOR_FIT, cause, remedy, blocks_trust=False)]


def check_predictor(predictor: Predictor, posterior: Posterior, data: Floats) -> FitCheck:
    rows = _thinned(len(data))
    if predictor.repeats is not None:
        ends = np.cumsum(predictor.repeats)
        rows = np.searchsorted(ends, _thinned(int(ends[-1])), side="right")
    x = {name: column[rows] for name, column in data_rows(predictor).items()}
    n_draws = min(NUMBERS_CHECKED // len(rows), MOST_DRAWS)
    p = posterior.spread_draws(n_draws)
    means = means_at(predictor, p, x, (n_draws, len(rows)))
    replicates = predictor.observe(p, x, means, np.random.default_rng(0))
    inputs = {name: x[name] for name in predictor.inputs}
    check = _of_residuals(data[rows], means, replicates, inputs)
    noise = predictor.noise(p, x, means)
    family = noise.dist.name
    has_known_noise = family == "norm" and not np.ptp(_sds(noise, means), axis=0).any()
    has_many_counts = family == "poisson" and np.median(means) >= FEWEST_EXPECTED_COUNTS
    if not (has_known_noise or has_many_counts) or not predictor.free:
        return check
    point = best_fit.of_predictor(predictor, posterior, data)
    freedom = len(data) - sum(point[name].size for name in predictor.free)
    if freedom < 1:
        return check
    point, x = best_fit.best_draw(posterior) | point, dict(data_rows(predictor))
    mean = means_at(predictor, point, x, (1, len(data)))
    sds = _sds(predictor.noise(point, x, mean), mean)
    chi_squared = float(np.square((data - mean) / np.where(sds > 0, sds, 1)).sum())
    return replace(check, chi_squared=chi_squared, degrees_of_freedom=freedom)


def check_simulations(
    model: Model, posterior: Posterior, data: np.ndarray, data_x: np.ndarray | None
) -> FitCheck | None:
    """None if `simulate` is too slow, or if its data sets are not numbers shaped as the data."""
    simulate, rng = model.simulate, np.random.default_rng(0)
    if simulate is None or not is_numeric(data) or not data.size:
        return None

    def simulated(p: Values) -> Floats:
        return call(model, "simulate", lambda point: simulate(point, rng), p, False)

    def own(values: Values) -> Values:
        return {name: values[name] for name in values if name in model.space.names} or values

    first = own(posterior.spread_draws(1))
    if np.squeeze(simulated(first)).shape != np.squeeze(data).shape:
        return None
    started = time.monotonic()  # The first call may have had to compile.
    simulated(first)
    if time.monotonic() - started > SLOWEST_SIMULATION_SECONDS:
        return None
    n_draws = int(np.clip(NUMBERS_CHECKED // data.size, FEWEST_DRAWS, MOST_SIMULATIONS))
    draws, flat = own(posterior.spread_draws(n_draws)), data.ravel().astype(float)
    step = max(NUMBERS_CHECKED // data.size, 1) if draws else 1
    batches = [take_rows(draws, slice(at, at + step)) for at in range(0, n_draws, step)]
    if model.mock is None:
        table = flat.reshape(len(np.atleast_1d(data)), -1)
        rows = np.flatnonzero(np.isfinite(table).all(axis=1))
        rows, columns = rows[_thinned(len(rows))], slice(discrepancies.MOST_COLUMNS)
        parts = [simulated(p).reshape(-1, *table.shape)[:, rows, columns] for p in batches]
        if not len(rows):
            return None
        found = discrepancies.of_samples(table[rows, columns], np.concatenate(parts))
        return FitCheck(*discrepancies.judged(list(found)))
    rows = np.flatnonzero(np.isfinite(flat))
    rows = rows[_thinned(len(rows))]
    mock_of: Any = model.mock_of
    if not len(rows) or mock_of(first).size != data.size:
        return None
    means, replicates = (
        np.concatenate([np.reshape(make(p), (-1, data.size))[:, rows] for p in batches])
        for make in (mock_of, simulated)
    )
    inputs = {"x": data_x.ravel()[rows]} if data_x is not None and data_x.size == data.size else {}
    return _of_residuals(flat[rows], means, replicates, inputs)


def _of_residuals(
    data: Floats, means: Floats, replicates: Floats, inputs: dict[str, np.ndarray]
) -> FitCheck:
    along = {
        name: column.astype(float)
        for name, column in inputs.items()
        if column.dtype.kind in "biufM"
    }
    if len(along) != 1 or len(inputs) != 1:
        along = {FITTED: means.mean(axis=0), **along}
    with np.errstate(all="ignore"):
        found = list(discrepancies.of_residuals(data - means, replicates - means, along))
        return FitCheck(*discrepancies.judged(found))


def _sds(noise: Any, means: Floats) -> Floats:
    return np.broadcast_to(noise.std(), means.shape)


def _thinned(n: int) -> np.ndarray:
    return np.arange(n) if n <= MOST_DATA else np.linspace(0, n - 1, MOST_DATA).astype(int)
