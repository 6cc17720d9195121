"""How many peaks are in a spectrum?"""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from numbers import Integral
from typing import Any, Literal

import numpy as np
from scipy import stats

from marglik.arrays import Floats, Values
from marglik.errors import InputError
from marglik.linear.model import LinearModel
from marglik.models import series
from marglik.models._peaks.predictor import SpectrumPredictor
from marglik.models._peaks.review import SpectrumReview, is_smoothed
from marglik.models._peaks.spectrum import prepare
from marglik.priors import LogUniform, Normal, Uniform
from marglik.priors.atoms.entry import MOST_ATOMS, Atoms

SHAPES = ("gaussian", "lorentzian", "voigt")
WIDTH_LAWS = ("free", "shared", "smooth")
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
# The prior sds of the slope and curvature of log width: a factor of 3 from end to end is usual.
WIDTH_TREND_SD = (0.5, 0.2)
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
    width_law: Literal["free", "shared", "smooth"] = "free",
    height: float | None = None,
    count: Any = None,
    max_count: int = 60,
    x_range: tuple[float, float] | None = None,
    bin_size: int = 1,
    dips: bool = False,
    names: Sequence[str | None] = (),
    name: str = "peaks",
) -> LinearModel:
    """An unknown number of positive peaks on a smooth baseline.

    The peaks are the atoms "peaks", with the attributes "centre", "width" (the full width at half
    maximum) and "height"; a Voigt peak also has the "lorentzian_share" of its width.
    `result.components("peaks")` adds each one's "area" and, with Poisson noise, the "counts" in it.
    The result is not trusted if it shows that the model cannot describe the data.

    Args:
        x, y: the channels' positions, which may be uneven, and their values. They are sorted by x.
        noise: None to infer one sd; the known sd, as one number or one a channel; or "poisson".
        baseline: the degree of a polynomial (of its log, for Poisson noise), or None for none.
        widths: the limits of a log-uniform prior. By default, one channel to a third of the span.
        width_law: "free" gives each line its own width. "shared" gives all the one parameter
            "width". "smooth" makes that the width at the middle of x, and adds "width_trend": the
            slope and curvature of log width as x runs from -1 to 1.
        height: the mean of an exponential prior. By default, half the range of y, and at least
            ten times the noise.
        count: the prior on the number of peaks, as for Atoms. By default each further peak is
            three quarters as likely.
        max_count: where that prior is cut.
        x_range: use only the channels between these two positions.
        bin_size: merge this many neighbouring channels. Values are averaged, and counts summed.
        dips: count absorption lines, by fitting minus y.
        names: of x, y and the errors, for predictions and plots. By default a pandas column's own
            name, or "x", "y" and "error".
    """
    names = _names(names, (x, y, noise), dips)
    spectrum = prepare(x, y, noise, x_range, bin_size, dips)
    x, y, poisson = spectrum.x, spectrum.y, spectrum.poisson
    _check(shape, width_law, poisson, baseline)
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
    widths = _width_limits(x, widths)
    attributes: dict[str, Any] = {"centre": Uniform(x[0], x[-1]), "width": LogUniform(*widths)}
    if width_law != "free":
        prior["width"] = attributes.pop("width")
    if width_law == "smooth":
        prior["width_trend"] = Normal(0, WIDTH_TREND_SD)
    if shape == "voigt":
        attributes["lorentzian_share"] = Uniform(0, 1)
    count = stats.geom(1 - FURTHER_PEAK, loc=-1) if count is None else count
    prior["peaks"] = Atoms(attributes, count, max_count=max_count)
    # Whether it is max_count that ends the prior, and not the user's own choice of counts.
    most_peaks = prior["peaks"].max_count
    is_cut = (
        Atoms(attributes, count, max_count=min(max_count + 1, MOST_ATOMS)).max_count > most_peaks
    )
    predictor = SpectrumPredictor(x, spectrum.sd, poisson, shape, names)
    review = SpectrumReview(
        spectrum, predictor, baseline, NOISE_MARGIN * scatter, widths, most_peaks, is_cut
    )
    model = LinearModel(
        prior,
        y,
        shape,
        constants=x,
        shared=None if width_law == "free" else _width_terms,
        noise=(lambda p: p["noise"]) if noise is None else noise if poisson else spectrum.sd,
        background=background,
        flux="exponential",
        flux_unit=height,
        flux_name="height",
        name=name,
        notes=[_description(shape, height, baseline, poisson), *spectrum.notes],
        predict=predictor,
        review=review,
    )
    if is_smoothed(y):
        model.default_max_calls = int(SMOOTH_WORK / len(y))
    return model


def _check(shape: str, width_law: str, poisson: bool, baseline: int | None) -> None:
    if shape not in SHAPES:
        raise InputError(f"The shape must be one of {', '.join(SHAPES)}; got {shape!r}.")
    if width_law not in WIDTH_LAWS:
        raise InputError(
            f"The width law must be one of {', '.join(WIDTH_LAWS)}; got {width_law!r}."
        )
    if baseline is not None and not (
        isinstance(baseline, Integral) and 0 <= baseline <= HIGHEST_DEGREE
    ):
        raise InputError(f"The baseline's degree must be 0 to {HIGHEST_DEGREE}; got {baseline!r}.")
    if poisson and baseline is None:
        raise InputError("Poisson noise needs a baseline; one of degree 0 is a constant.")


def _width_limits(x: Floats, widths: tuple[float, float] | None) -> tuple[float, float]:
    if widths is None:
        return float(np.median(np.diff(np.unique(x)))), WIDEST_SHARE_OF_SPAN * float(np.ptp(x))
    least, most = series.vector(widths, "The widths", 2)
    if not 0 < least < most:
        raise InputError(f"The widths must be 0 < least < most; got {least:g} and {most:g}.")
    return least, most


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


def _width_terms(p: Values) -> Floats:
    return np.column_stack([p[name] for name in ("width", "width_trend") if name in p])


def _names(given: Sequence[str | None], columns: tuple[Any, ...], dips: bool) -> list[str]:
    if isinstance(given, str) or len(given) > len(columns):
        raise InputError(f"names must list those of x, y and the errors; got {given!r}.")
    x, y, errors = (
        str(name or getattr(column, "name", None) or default)
        for name, column, default in zip_longest(given, columns, ("x", "y", "error"))
    )
    return [x, f"minus {y}" if dips else y, f"{errors} (error)" if errors == x else errors]


def _description(shape: str, height: float, baseline: int | None, poisson: bool) -> str:
    text = (
        f"The peaks are {shape.title()}, and a width is the full width at half maximum. Heights "
        f"have an exponential prior with mean {height:.4g}."
    )
    if baseline is None:
        return text
    subject = "The log of the baseline" if poisson else "The baseline"
    return f"{text} {subject} is a sum of Legendre polynomials up to degree {baseline}."
