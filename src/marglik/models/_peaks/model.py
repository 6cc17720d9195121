"""How many peaks are in a spectrum?"""

from collections.abc import Callable
from numbers import Integral
from typing import Any, Literal

import numpy as np
from scipy import stats

from marglik.arrays import Floats, Values
from marglik.errors import InputError
from marglik.linear.model import LinearModel
from marglik.models import series
from marglik.models._peaks.review import SpectrumReview, is_smoothed
from marglik.priors import LogUniform, Normal, Uniform
from marglik.priors.atoms.entry import Atoms

SHAPES = ("gaussian", "lorentzian", "voigt")
FEWEST_CHANNELS = 10
MOST_CHANNELS = 1_000_000
HIGHEST_DEGREE = 12
# The prior odds of each further peak.
FURTHER_PEAK = 0.75
# A wider peak could not be told from the baseline.
WIDEST_SHARE_OF_SPAN = 1 / 3
# The least noise allowed, as a share of that seen between neighbouring channels.
NOISE_MARGIN = 0.1
# In units of that noise. If typical peaks were invisible, pure noise could hide any number.
LEAST_HEIGHT = 10
LOG_BASELINE_SD = 1.5
# Calls times channels for a spectrum that is not worth counting, unless the user asks for more.
SMOOTH_WORK = 2e9


def peaks(
    x: Any,
    y: Any,
    *,
    shape: Literal["gaussian", "lorentzian", "voigt"] = "gaussian",
    noise: Any = None,
    baseline: int | None = 3,
    widths: tuple[float, float] | None = None,
    height: float | None = None,
    count: Any = None,
    max_count: int = 60,
    name: str = "peaks",
) -> LinearModel:
    """An unknown number of positive peaks on a smooth baseline.

    The peaks are the atoms "peaks", with the attributes "centre", "width" (the full width at half
    maximum) and "height"; a Voigt peak also has the "lorentzian_share" of its width. The result is
    not trusted if its residuals contradict the noise that was assumed.

    Args:
        x, y: the channels' positions, which may be uneven, and their values. They are sorted by x.
        noise: None to infer one sd; the known sd, as one number or one a channel; or "poisson".
        baseline: the degree of a polynomial (of its log, for Poisson noise), or None for none.
        widths: the limits of a log-uniform prior. By default, one channel to a third of the span.
        height: the mean of an exponential prior. By default, half the range of y, and at least
            ten times the noise.
        count: the prior on the number of peaks, as for Atoms. By default each further peak is
            three quarters as likely.
        max_count: where that prior is cut.
    """
    x = series.vector(x, "x")
    y = series.vector(y, "y", len(x))
    _check(x, y, shape, noise, baseline)
    order, poisson = np.argsort(x, kind="stable"), isinstance(noise, str)
    x, y = x[order], y[order]
    sd = None if noise is None or poisson else series.noise_levels(noise, len(x))[order]
    scatter = series.typical_noise(y, order=2)
    if height is None:
        height = max(float(np.ptp(y)) / 2, LEAST_HEIGHT * scatter)
    if not 0 < height < np.inf:
        raise InputError(f"The typical height must be above 0; got {height}.")

    prior: dict[str, Any] = {}
    background = None
    if baseline is not None:
        prior["baseline"], background = _baseline(x, y, baseline, poisson)
    if noise is None:
        most = max(np.ptp(y), abs(y).max() * (baseline is None))
        prior["noise"] = LogUniform(NOISE_MARGIN * scatter, most)
    attributes = {"centre": Uniform(x[0], x[-1]), "width": _width_prior(x, widths)}
    if shape == "voigt":
        attributes["lorentzian_share"] = Uniform(0, 1)
    count = stats.geom(1 - FURTHER_PEAK, loc=-1) if count is None else count
    prior["peaks"] = Atoms(attributes, count, max_count=max_count)
    model = LinearModel(
        prior,
        y,
        shape,
        constants=x,
        noise=(lambda p: p["noise"]) if noise is None else noise if poisson else sd,
        background=background,
        flux="exponential",
        flux_unit=height,
        flux_name="height",
        name=name,
        notes=[_description(shape, height, baseline, poisson)],
        review=SpectrumReview(x, y, sd, poisson, baseline, NOISE_MARGIN * scatter),
    )
    if is_smoothed(y):
        model.default_max_calls = int(SMOOTH_WORK / len(y))
    return model


def _check(x: Floats, y: Floats, shape: str, noise: Any, baseline: int | None) -> None:
    if shape not in SHAPES:
        raise InputError(f"The shape must be one of {', '.join(SHAPES)}; got {shape!r}.")
    if len(x) > MOST_CHANNELS:
        raise InputError(f"{len(x):,} channels are too many: bin them to {MOST_CHANNELS:,}.")
    if (distinct := len(np.unique(x))) < FEWEST_CHANNELS:
        raise InputError(f"At least {FEWEST_CHANNELS} different x are needed; got {distinct}.")
    if np.ptp(y) == 0:
        raise InputError(f"Every y is {y[0]:g}, so there are no peaks.")
    if baseline is not None and not (
        isinstance(baseline, Integral) and 0 <= baseline <= HIGHEST_DEGREE
    ):
        raise InputError(f"The baseline's degree must be 0 to {HIGHEST_DEGREE}; got {baseline!r}.")
    if isinstance(noise, str):
        if noise != "poisson":
            raise InputError(f'The noise must be None, numbers or "poisson"; got {noise!r}.')
        if baseline is None:
            raise InputError("Poisson noise needs a baseline; one of degree 0 is a constant.")
        series.require_counts(y)


def _width_prior(x: Floats, widths: tuple[float, float] | None) -> LogUniform:
    if widths is None:
        return LogUniform(np.median(np.diff(np.unique(x))), WIDEST_SHARE_OF_SPAN * np.ptp(x))
    least, most = series.vector(widths, "The widths", 2)
    if not 0 < least < most:
        raise InputError(f"The widths must be 0 < least < most; got {least:g} and {most:g}.")
    return LogUniform(least, most)


def _baseline(
    x: Floats, y: Floats, degree: int, poisson: bool
) -> tuple[Normal, Callable[[Values], Floats]]:
    """A prior on Legendre coefficients, narrower for higher orders, and the curve they give."""
    basis = np.polynomial.legendre.legvander(2 * (x - x[0]) / np.ptp(x) - 1, degree).T.copy()
    order = np.arange(degree + 1)
    if poisson:
        level = np.log(max(np.median(y), min(y.mean(), 0.5)))
        prior = Normal(np.where(order == 0, level, 0), LOG_BASELINE_SD / (1 + order))
        return prior, lambda p: np.exp(p["baseline"] @ basis)
    prior = Normal(np.where(order == 0, np.median(y), 0), np.ptp(y) / 2 / (1 + order))
    return prior, lambda p: p["baseline"] @ basis


def _description(shape: str, height: float, baseline: int | None, poisson: bool) -> str:
    text = (
        f"The peaks are {shape.title()}, and a width is the full width at half maximum. Heights "
        f"have an exponential prior with mean {height:.4g}."
    )
    if baseline is None:
        return text
    subject = "The log of the baseline" if poisson else "The baseline"
    return f"{text} {subject} is a sum of Legendre polynomials up to degree {baseline}."
