"""What the models of spectra and time series share: checked input, and checks of the fit."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import stats

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.verdict import Caveat

if TYPE_CHECKING:
    from marglik.results.result import Result

# A fault is reported when it is both this many standard errors from chance and this large.
SIGNIFICANT = 3.0
LEAST_CORRELATION = 0.1
LEAST_EXCESS_VARIANCE = 0.25
# Sums over the first of these lags catch quick correlation; over the second, a slow drift.
LAG_WINDOWS = (1, 8)
# No noise is taken to be less than this share of the data's range.
LEAST_NOISE = 1e-5
# Residuals below this share of the assumed noise, as from noise-free data, cannot raise a count.
NEGLIGIBLE_RESIDUAL = 0.2


def vector(values: Any, name: str, size: int | None = None) -> Floats:
    """Finite numbers in one dimension, `size` of them if that is given."""
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers ({error}).") from error
    if array.ndim != 1 or (size is not None and len(array) != size):
        wanted = "one-dimensional" if size is None else f"{size:,} numbers in one dimension"
        raise InputError(f"{name} must be {wanted}; got shape {array.shape}.")
    if not np.isfinite(array).all():
        at = int(np.isfinite(array).argmin())
        raise InputError(f"{name} must be finite, but element {at} is {array[at]}.")
    return array


def noise_levels(noise: Any, size: int) -> Floats:
    """A known standard deviation for each point, from one number or from one a point."""
    sd = vector([noise] * size if np.ndim(noise) == 0 else noise, "The noise", size)
    if (sd <= 0).any():
        raise InputError(f"The noise must be above 0 everywhere; got {sd.min():g}.")
    return sd


def not_counts(values: Floats) -> Floats:
    return values[(values < 0) | (values % 1 != 0)]


def require_counts(values: Floats) -> None:
    if len(bad := not_counts(values)):
        raise InputError(
            f"Poisson noise needs raw counts, whole and not negative, but the data hold {bad[0]:g}."
        )


def typical_noise(values: Floats, order: int, least_share: float = LEAST_NOISE) -> float:
    """The noise's sd, from differences of this order, which steps and peaks hardly disturb."""
    gain = np.linalg.norm(np.diff(np.eye(2 * order + 1)[order], order))
    differences = np.diff(values, order) / gain
    # Coarse rounding can make most differences equal.
    spread = stats.median_abs_deviation(differences, scale="normal") or differences.std()
    return max(float(spread), least_share * float(np.ptp(values)))


def reached_posterior(result: "Result") -> bool:
    """False for a run cut short while annealing, whose counts and residuals mean nothing."""
    return len(result.posterior) > 0 and result.diagnostics.get("path_beta", [1])[-1] >= 1


def correlated_noise(residuals: Floats, noise: float, things: str, remedy: str) -> list[Caveat]:
    """A caveat if neighbouring residuals agree in sign more than independent `noise` would."""
    power = residuals @ residuals
    if power <= len(residuals) * (NEGLIGIBLE_RESIDUAL * noise) ** 2:
        return []
    totals = np.append(0.0, residuals.cumsum())
    following = np.arange(1, len(residuals) + 1)
    for lags in LAG_WINDOWS:
        products = residuals * (totals[np.minimum(following + lags, len(residuals))] - totals[1:])
        # Scaled by the products themselves, so that uneven noise raises no false alarm.
        chance = SIGNIFICANT * np.linalg.norm(products)
        if products.sum() > max(chance, LEAST_CORRELATION * power):
            caveat = Caveat(
                "correlated_noise",
                "The residuals are correlated (at lag 1, "
                f"{residuals[1:] @ residuals[:-1] / power:.2f}), but the model takes the noise to "
                f"be independent. It explains the wiggles with extra {things}, so their count is "
                "unreliable and probably too high.",
                remedy,
            )
            return [caveat]
    return []


def excess_scatter(
    values: Floats, mock: Floats, sd: Floats | None, things: str, remedy: str
) -> list[Caveat]:
    """A caveat if the data scatter more than the stated noise allows: `sd`, or Poisson if None."""
    squares = (values - mock) ** 2 / (mock if sd is None else sd**2)
    variance_of_square = 2 + np.mean(1 / mock) if sd is None else 2
    chance = SIGNIFICANT * np.sqrt(variance_of_square / len(values))
    if squares.mean() - 1 > max(chance, LEAST_EXCESS_VARIANCE):
        caveat = Caveat(
            "excess_scatter",
            f"The residuals are {np.sqrt(squares.mean()):.3g} times as large as "
            f"{'Poisson noise' if sd is None else 'the stated noise'} allows. The model explains "
            f"some of that with extra {things}, so their count is unreliable.",
            remedy,
        )
        return [caveat]
    return []
