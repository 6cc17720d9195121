"""The named shapes, each with priors scaled by the data. docs/curves.md tabulates them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.models._curves.expression import Tree
from marglik.priors import HalfNormal, LogUniform, Normal, Uniform
from marglik.priors.families.family import Family

# The prior sd of an amplitude, in sizes of the response. A curve may level off beyond the data.
AMPLITUDE_WIDTH = 2.0
# A rate or a half-way point may lie this many times beyond what the inputs reach.
OVERREACH = 10.0
ORIGIN_DIGITS = 4  # of the span; the formula that is shown is then the one that is used
MOST_COMPONENTS, HIGHEST_DEGREE = 6, 15


@dataclass(frozen=True)
class Call:
    """A shape as the formula names it."""

    name: str
    argument: Tree | None = None
    argument_text: str = ""
    count: int | None = None


@dataclass(frozen=True)
class Scales:
    """The values of a shape's argument, and the size of what the shape has to explain."""

    x: Floats
    size: float

    @cached_property
    def span(self) -> float:
        return float(np.ptp(self.x))

    @cached_property
    def gaps(self) -> Floats:
        return np.diff(np.unique(self.x))

    @property
    def amplitude(self) -> Normal:
        return Normal(0, AMPLITUDE_WIDTH * self.size)

    def rounded(self, origin: float) -> float:
        return round(float(origin), ORIGIN_DIGITS - math.floor(math.log10(self.span)))

    @property
    def middle(self) -> float:
        return self.rounded(self.x.min() + self.span / 2)

    def since(self, origin: float) -> str:
        origin = self.rounded(origin)
        return f"(x {'-' if origin > 0 else '+'} {abs(origin):.15g})" if origin else "x"

    def positive(self) -> Floats:
        if self.x.min() < 0:
            raise InputError(f"it needs values of 0 or more, and the least is {self.x.min():g}")
        return self.x[self.x > 0]


@dataclass(frozen=True)
class Term:
    """An expression in x, the priors of its other names, and quantities derived from them."""

    text: str
    priors: Mapping[str, Family]
    derived: dict[str, str] = field(default_factory=dict)
    ordered: str | None = None  # what tells several such terms apart


def polynomial(scales: Scales, degree: int) -> Term:
    """About the middle of the data, where independent coefficients are a fair belief."""
    x, powers = scales.since(scales.middle), range(1, degree + 1)
    text = " + ".join(f"b{j} * {x}" + (f"^{j}" if j > 1 else "") for j in powers)
    width = AMPLITUDE_WIDTH * scales.size
    return Term(text, {f"b{j}": Normal(0, width / (scales.span / 2) ** j) for j in powers})


def line(scales: Scales) -> Term:
    slope = polynomial(scales, 1).priors["b1"]
    intercept = f"c - slope * ({scales.middle!r})"
    return Term(
        f"slope * {scales.since(scales.middle)}", {"slope": slope}, {"intercept": intercept}
    )


def _rate(scales: Scales, first_gap: float) -> LogUniform:
    """Up to a decay that is all but over by the second point."""
    return LogUniform(1 / (OVERREACH * scales.span), 3 / first_gap)


def exponential(scales: Scales) -> Term:
    priors = {"a": scales.amplitude, "k": _rate(scales, scales.gaps[0])}
    text = f"a * exp(-k * {scales.since(scales.x.min())})"
    return Term(text, priors, {"half_life": "log(2) / k"}, "k")


def growth(scales: Scales) -> Term:
    priors = {"a": scales.amplitude, "k": _rate(scales, scales.gaps[-1])}
    text = f"a * exp(k * {scales.since(scales.x.max())})"
    return Term(text, priors, {"doubling_time": "log(2) / k"})


def saturation(scales: Scales) -> Term:
    x = scales.positive()
    rate = LogUniform(1 / (OVERREACH * x.max()), 3 / x.min())
    return Term("a * (1 - exp(-k * x))", {"a": scales.amplitude, "k": rate}, ordered="k")


def power_law(scales: Scales) -> Term:
    x = scales.positive()
    pivot = f"{math.sqrt(x.min()) * math.sqrt(x.max()):.{ORIGIN_DIGITS}g}"
    exponent = Normal(0, 2) if len(x) == len(scales.x) else HalfNormal(2)
    priors = {"a": scales.amplitude, "exponent": exponent}
    return Term(f"a * (x / {pivot})^exponent", priors, {"prefactor": f"a / {pivot}^exponent"})


def michaelis_menten(scales: Scales) -> Term:
    x = scales.positive()
    half_way = LogUniform(x.min() / OVERREACH, x.max() * OVERREACH)
    return Term("Vmax * x / (K + x)", {"Vmax": scales.amplitude, "K": half_way}, ordered="K")


def hill(scales: Scales) -> Term:
    priors = {**michaelis_menten(scales).priors, "n": LogUniform(0.25, 8)}
    return Term("Vmax / (1 + (K / x)^n)", priors)


def _position(scales: Scales, margin: float) -> Uniform:
    return Uniform(scales.x.min() - margin * scales.span, scales.x.max() + margin * scales.span)


def logistic(scales: Scales) -> Term:
    width = LogUniform(np.median(scales.gaps) / 4, scales.span)
    priors = {"a": scales.amplitude, "midpoint": _position(scales, 0.25), "width": width}
    return Term("a / (1 + exp(-(x - midpoint) / width))", priors, ordered="midpoint")


def gaussian(scales: Scales) -> Term:
    width = LogUniform(np.median(scales.gaps) / 2, scales.span)
    priors = {"a": scales.amplitude, "centre": _position(scales, 0), "width": width}
    derived = {"area": "a * width * sqrt(2 * pi)"}
    return Term("a * exp(-((x - centre) / width)^2 / 2)", priors, derived, "centre")


def sinusoid(scales: Scales) -> Term:
    """A sine and a cosine are linear where a phase is not, and no phase is preferred."""
    angle, half = f"2 * pi * {scales.since(scales.middle)} / period", Normal(0, scales.size / 2)
    period = LogUniform(2 * np.median(scales.gaps), 4 * scales.span)
    derived = {"amplitude": "hypot(a, b)", "phase": "atan2(b, a)"}
    priors = {"a": half, "b": half, "period": period}
    return Term(f"a * sin({angle}) + b * cos({angle})", priors, derived, "period")


@dataclass(frozen=True)
class Shape:
    term: Callable[..., Term] | None
    has_baseline: bool = False  # A formula gets one constant, c, however many shapes bring it.
    counts: range = range(1, 2)

    def usage(self, name: str) -> str:
        if self.term is None:
            return name
        several = f"{name}(x, n), with n from {self.counts[0]} to {self.counts[-1]}"
        if self.term is polynomial:
            return several
        return f"{name}(x)" + (f" or {several}" if len(self.counts) > 1 else "")


_SEVERAL = range(1, MOST_COMPONENTS + 1)
SHAPES = {
    "constant": Shape(None, True),
    "line": Shape(line, True),
    "polynomial": Shape(polynomial, True, range(HIGHEST_DEGREE + 1)),
    "exponential": Shape(exponential, False, _SEVERAL),
    "growth": Shape(growth),
    "saturation": Shape(saturation, False, _SEVERAL),
    "power_law": Shape(power_law),
    "michaelis_menten": Shape(michaelis_menten, False, _SEVERAL),
    "hill": Shape(hill),
    "logistic": Shape(logistic, True, _SEVERAL),
    "gaussian": Shape(gaussian, True, _SEVERAL),
    "sinusoid": Shape(sinusoid, True, _SEVERAL),
}
