"""The posterior of each parameter beside its prior, and of each pair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, ScalarFormatter
from scipy.ndimage import gaussian_filter

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.priors.atoms.entry import Atoms
from marglik.priors.families.continuous import LogUniform
from marglik.priors.families.family import Family
from marglik.priors.spaces.joint import JointPrior
from marglik.report import style
from marglik.report.style import BLUE, LITERAL, ORANGE, PALE_BLUE, SMALL
from marglik.results.posterior import quantiles
from marglik.results.result import Result
from marglik.results.reweighting.row_priors import log_count_prior
from marglik.text.words import listed

MOST_PARAMETERS, MOST_NAMED = 6, 30
BINS = 36
SHOWN = (0.001, 0.999)
CONTOURS = (0.95, 0.68)
SMOOTHING_BINS = 1.2
# A positive parameter whose posterior spans more than this ratio gets a log axis, as does one
# whose prior is log-uniform.
WIDEST_LINEAR_RATIO = 100.0
PRIOR_DRAWS, FEWEST_PRIOR_DRAWS, NUMBERS_AT_ONCE = 20_000, 2000, 2_000_000


class Element(NamedTuple):
    label: str
    draws: np.ndarray
    owner: str
    place: int  # in the flattened parameter


@dataclass(frozen=True)
class Margin:
    """One element of a parameter. On a log axis, `values` and `edges` hold its log to base 10."""

    name: str
    values: Floats
    edges: Floats
    is_log: bool
    is_whole: bool
    element: Element

    def drawn(self, places: Floats) -> Floats:
        return 10**places if self.is_log else places

    @property
    def centres(self) -> Floats:
        return (self.edges[1:] + self.edges[:-1]) / 2


def corner_size(n: int) -> tuple[float, float]:
    side = max(style.WIDTH, 1.25 * n)
    return side, style.HEIGHT if n == 1 else side


def plot_corner(
    result: Result, names: Sequence[str] | None = None, *, figure: Figure | None = None
) -> np.ndarray:
    """A square array of axes: posteriors over their priors (dashed), and 68% and 95% contours.

    `names` picks parameters or elements, such as "effect[2]"; by default six, with every
    scalar before any long array.
    """
    weights = result.posterior.weights
    margins = [_margin(result, element, weights) for element in _chosen(result, names)]
    n = len(margins)
    figure = figure or style.new_figure(*corner_size(n))
    axes: Any = figure.subplots(n, n, squeeze=False)
    prior_draws = cache(lambda: _prior_draws(result, margins))
    for row, column in np.ndindex(n, n):
        ax = axes[row, column]
        if column > row:
            ax.set_visible(False)
            continue
        if column == row:
            _draw_margin(
                ax, margins[row], weights, _prior_density(result, margins[row], prior_draws)
            )
        else:
            _draw_pair(ax, margins[column], margins[row], weights)
        _label(style.dressed(ax), margins, row, column)
    figure.align_labels()
    figure.legend(
        *axes[0, 0].get_legend_handles_labels(), loc="upper right", frameon=False, fontsize=SMALL
    )
    return axes


def _chosen(result: Result, names: Sequence[str] | None) -> list[Element]:
    posterior = result.posterior
    elements = {
        label: Element(label, draws, owner, place)
        for owner in posterior.values
        for place, (label, draws) in enumerate(posterior.elements(owner))
    }
    if names is None:
        names = [label for label, _ in posterior.leading_scalars(MOST_PARAMETERS)]
    chosen = []
    for name in [names] if isinstance(names, str) else names:
        found = [each for each in elements.values() if name in (each.label, each.owner)]
        if elements and not found:
            raise InputError(
                f"{name!r} is not a numeric parameter. There are {listed(list(elements))}."
            )
        chosen += found
    if not chosen:
        raise style.NothingToPlot(f"{result.name!r} has no draws of numeric parameters.")
    if len(chosen) > MOST_NAMED:
        raise InputError(
            f"A corner plot holds at most {MOST_NAMED} parameters, not {len(chosen):,}. Name some "
            "elements, or use plot_array."
        )
    return chosen


def _margin(result: Result, element: Element, weights: Floats) -> Margin:
    name, draws, record = element.label, element.draws, result.priors.get(element.owner)
    is_log_uniform = record is not None and isinstance(
        getattr(record.prior, "base", record.prior), LogUniform
    )
    values = np.nan_to_num(draws.astype(float), posinf=1e300, neginf=-1e300)
    low, high = quantiles(values, weights, SHOWN)
    if draws.dtype.kind != "f" and high - low < 2 * BINS:
        return Margin(name, values, np.arange(low - 1.5, high + 2), False, True, element)
    is_wide = high > WIDEST_LINEAR_RATIO * quantiles(values, weights, 0.25)
    is_log = bool(low > 0 and (is_wide or is_log_uniform))
    if is_log:
        values, (low, high) = np.log10(np.maximum(values, low / 1e6)), np.log10([low, high])
    pad = max(0.1 * (high - low), 1e-9 * abs(high)) or 0.5
    # No padding past the last draw, where a bin half outside the prior would look like a dip.
    ends = max(low - pad, values.min()), min(high + pad, values.max())
    edges = np.linspace(*(ends if ends[1] - ends[0] >= pad else (low - pad, high + pad)), BINS + 1)
    return Margin(name, values, edges, is_log, False, element)


def _draw_margin(ax: Axes, margin: Margin, weights: Floats, prior: Floats | None) -> None:
    density = np.histogram(margin.values, margin.edges, weights=weights)[0] / np.diff(margin.edges)
    ax.stairs(density, margin.drawn(margin.edges), fill=True, color=PALE_BLUE, label="posterior")
    ax.stairs(density, margin.drawn(margin.edges), color=BLUE, lw=1)
    top = density.max()
    if prior is not None:
        marker = "." if margin.is_whole else ""
        ax.plot(
            margin.drawn(margin.centres),
            prior,
            color=ORANGE,
            ls="--",
            lw=1.4,
            marker=marker,
            label="prior",
            zorder=4,
        )
        top = np.clip(prior.max(), top, 2 * top)
    ax.set_ylim(0, 1.08 * top)


def _draw_pair(ax: Axes, across: Margin, up: Margin, weights: Floats) -> None:
    mass = np.histogram2d(up.values, across.values, (up.edges, across.edges), weights=weights)[0]
    if across.is_whole or up.is_whole:
        edges = across.drawn(across.edges), up.drawn(up.edges)
        ax.pcolormesh(*edges, np.ma.masked_equal(mass, 0), cmap="Blues", rasterized=True)
    else:
        mass = gaussian_filter(mass, SMOOTHING_BINS * _thinness(across, up, weights))
        levels = quantiles(mass.ravel(), mass.ravel(), 1 - np.array(CONTOURS))
        levels = np.unique([*levels, 2 * mass.max()])
        centres = across.drawn(across.centres), up.drawn(up.centres)
        ax.contourf(*centres, mass, levels, colors=(PALE_BLUE, BLUE))


def _thinness(across: Margin, up: Margin, weights: Floats) -> float:
    """The width of a tilted ridge against a round blob's, so that smoothing does not fatten it."""
    scaled = [np.interp(m.values, m.edges[[0, -1]], (0, 1)) for m in (across, up)]
    (a, b), (_, c) = np.cov(scaled, aweights=weights, ddof=0)
    return float(np.sqrt(max(1 - b * b / (a * c), 0.1))) if a * c > 0 else 1.0


def _label(ax: Axes, margins: list[Margin], row: int, column: int) -> None:
    n, across = len(margins), margins[column]
    ax.set(xscale="log" if across.is_log else "linear", xlim=across.drawn(across.edges[[0, -1]]))
    _mark(ax.xaxis, across, 3 if n > 2 else 5)
    if row > column:
        up = margins[row]
        ax.set(yscale="log" if up.is_log else "linear", ylim=up.drawn(up.edges[[0, -1]]))
        _mark(ax.yaxis, up, 3)
    ax.tick_params(labelsize=SMALL - 1, labelbottom=row == n - 1, labelleft=column == 0 and row > 0)
    if row == column:
        ax.set_yticks([])
        ax.spines["left"].set_visible(False)
    if row == n - 1:
        ax.set_xlabel(style.shortened(across.name, 14), size=SMALL, **LITERAL)
        ax.tick_params(axis="x", labelrotation=45 if n > 2 else 0)
    if column == 0 and row > 0:
        ax.set_ylabel(style.shortened(margins[row].name, 14), size=SMALL, **LITERAL)


def _mark(axis: Axis, margin: Margin, most: int) -> None:
    """Round values in plain digits, however narrow or wide a log axis is."""
    low, high = margin.edges[[0, -1]]
    even = MaxNLocator(most, integer=margin.is_whole, prune="both")
    if not margin.is_log or high - low < 1:
        axis.set_major_locator(even)
        axis.set_major_formatter(ScalarFormatter(useOffset=False))
    else:
        decades = np.arange(np.floor(low), high)
        for subs in ((1, 2, 5), (1, 3), (1,)):
            ticks = np.add.outer(decades, np.log10(subs)).ravel()
            if len(ticks := ticks[(ticks >= low) & (ticks <= high)]) <= most:
                break
        axis.set_ticks(10 ** ticks[:: -(-len(ticks) // most)])
        axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_ticks([], minor=True)


def _prior_density(result: Result, margin: Margin, prior_draws: Callable[[], Any]) -> Floats | None:
    """The prior's density in each bin, before any constraint; None if it is not known."""
    x, record = margin.drawn(margin.centres), result.priors.get(margin.element.owner)
    if record is None:
        return None
    if isinstance(prior := record.prior, Atoms):
        counts = np.abs(x).astype(int)
        return (
            np.where(x < 0, 0, np.exp(log_count_prior(prior, counts))) if margin.is_whole else None
        )
    if isinstance(prior, Family) and (margin.is_whole or not prior.is_discrete):
        with np.errstate(all="ignore"):
            densities = np.exp(prior.log_pdf(np.multiply.outer(x, np.ones(prior.shape))))
        density = densities.reshape(len(x), -1)[:, margin.element.place]
        return density * x * np.log(10) if margin.is_log else density
    if (draws := prior_draws().get(margin.name)) is None:
        return None
    with np.errstate(all="ignore"):
        counts = np.histogram(np.log10(draws) if margin.is_log else draws, margin.edges)[0]
    density = counts / (len(draws) * np.diff(margin.edges))
    return density if margin.is_whole else gaussian_filter(density, SMOOTHING_BINS)


def _prior_draws(result: Result, margins: list[Margin]) -> dict[str, Floats]:
    """For the margins that have no formula: dependent and multivariate priors."""
    entries = {name: record.prior for name, record in result.priors.items()}
    if any(entry is None for entry in entries.values()):
        return {}
    fixed = {name: entry for name, entry in entries.items() if not isinstance(entry, Atoms)}
    joint, rng = JointPrior(fixed), np.random.default_rng(0)
    at_once = int(np.clip(NUMBERS_AT_ONCE // max(joint.ndim, 1), 1, PRIOR_DRAWS))
    elements, parts = [each.element for each in margins if each.element.owner in fixed], []
    for _ in range(0, FEWEST_PRIOR_DRAWS, at_once):
        values = joint.values(rng.normal(size=(at_once, joint.ndim)))
        parts.append(np.array([values[e.owner].reshape(at_once, -1)[:, e.place] for e in elements]))
    return dict(zip((each.label for each in elements), np.hstack(parts, dtype=float), strict=True))
