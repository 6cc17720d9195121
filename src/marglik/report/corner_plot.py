"""The posterior of each parameter beside its prior, and of each pair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import gaussian_filter

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.priors.atoms.entry import Atoms
from marglik.priors.families.family import Family
from marglik.priors.spaces.joint import JointPrior
from marglik.report import style
from marglik.report.style import BLUE, LITERAL, ORANGE, PALE_BLUE, SMALL
from marglik.results.posterior import Posterior, element_label, quantiles
from marglik.results.result import Result
from marglik.results.reweighting.row_priors import log_count_prior
from marglik.text.words import listed

MOST_PARAMETERS = 6
BINS = 36
SHOWN = (0.001, 0.999)
CONTOURS = (0.95, 0.68)
SMOOTHING_BINS = 1.2
# A positive parameter whose posterior spans more than this ratio is shown by its logarithm.
WIDEST_LINEAR_RATIO = 100.0
PRIOR_DRAWS = 20_000


@dataclass(frozen=True)
class Margin:
    """One parameter on the scale where it is drawn."""

    name: str
    values: Floats
    edges: Floats
    is_log: bool
    is_whole: bool

    @property
    def label(self) -> str:
        return ("log₁₀ " if self.is_log else "") + style.shortened(self.name, 14)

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

    `names` picks parameters or elements, such as "effect[2]"; by default the first six.
    """
    weights = result.posterior.weights
    margins = [_margin(name, values, weights) for name, values in _chosen(result, names)]
    n = len(margins)
    figure = figure or style.new_figure(*corner_size(n))
    axes: Any = figure.subplots(n, n, squeeze=False)
    prior_draws = cache(lambda: _prior_draws(result))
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


def _chosen(result: Result, names: Sequence[str] | None) -> list[tuple[str, np.ndarray]]:
    if names is None:
        chosen = list(islice(result.posterior.scalars(), MOST_PARAMETERS))
    else:
        scalars, chosen = dict(result.posterior.scalars()), []
        for name in [names] if isinstance(names, str) else names:
            found = [(k, v) for k, v in scalars.items() if k == name or k.startswith(f"{name}[")]
            if scalars and not found:
                raise InputError(
                    f"{name!r} is not a numeric parameter. There are {listed(list(scalars))}."
                )
            chosen += found
    if not chosen:
        raise style.NothingToPlot(f"{result.name!r} has no draws of numeric parameters.")
    return chosen


def _margin(name: str, draws: np.ndarray, weights: Floats) -> Margin:
    values = np.nan_to_num(draws.astype(float), posinf=1e300, neginf=-1e300)
    low, high = quantiles(values, weights, SHOWN)
    if draws.dtype.kind != "f" and high - low < 2 * BINS:
        return Margin(name, values, np.arange(low - 1.5, high + 2), False, True)
    is_log = bool(low > 0 and high > WIDEST_LINEAR_RATIO * quantiles(values, weights, 0.25))
    if is_log:
        values, (low, high) = np.log10(np.maximum(values, low / 1e6)), np.log10([low, high])
    pad = max(0.1 * (high - low), 1e-9 * abs(high)) or 0.5
    # No padding past the last draw, where a bin half outside the prior would look like a dip.
    ends = max(low - pad, values.min()), min(high + pad, values.max())
    edges = np.linspace(*(ends if ends[1] - ends[0] >= pad else (low - pad, high + pad)), BINS + 1)
    return Margin(name, values, edges, is_log, False)


def _draw_margin(ax: Axes, margin: Margin, weights: Floats, prior: Floats | None) -> None:
    density = np.histogram(margin.values, margin.edges, weights=weights)[0] / np.diff(margin.edges)
    ax.stairs(density, margin.edges, fill=True, color=PALE_BLUE, label="posterior")
    ax.stairs(density, margin.edges, color=BLUE, lw=1)
    top = density.max()
    if prior is not None:
        marker = "." if margin.is_whole else ""
        ax.plot(
            margin.centres,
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
        ax.pcolormesh(
            across.edges, up.edges, np.ma.masked_equal(mass, 0), cmap="Blues", rasterized=True
        )
    else:
        mass = gaussian_filter(mass, SMOOTHING_BINS * _thinness(across, up, weights))
        levels = quantiles(mass.ravel(), mass.ravel(), 1 - np.array(CONTOURS))
        levels = np.unique([*levels, 2 * mass.max()])
        ax.contourf(across.centres, up.centres, mass, levels, colors=(PALE_BLUE, BLUE))
    ax.set_ylim(up.edges[0], up.edges[-1])


def _thinness(across: Margin, up: Margin, weights: Floats) -> float:
    """The width of a tilted ridge against a round blob's, so that smoothing does not fatten it."""
    scaled = [np.interp(m.values, m.edges[[0, -1]], (0, 1)) for m in (across, up)]
    (a, b), (_, c) = np.cov(scaled, aweights=weights, ddof=0)
    return float(np.sqrt(max(1 - b * b / (a * c), 0.1))) if a * c > 0 else 1.0


def _label(ax: Axes, margins: list[Margin], row: int, column: int) -> None:
    n, across = len(margins), margins[column]
    ax.set_xlim(across.edges[0], across.edges[-1])
    ax.xaxis.set_major_locator(
        MaxNLocator(3 if n > 2 else 5, integer=across.is_whole, prune="both")
    )
    ax.yaxis.set_major_locator(MaxNLocator(3, integer=margins[row].is_whole, prune="both"))
    ax.ticklabel_format(useOffset=False)
    ax.tick_params(labelsize=SMALL - 1, labelbottom=row == n - 1, labelleft=column == 0 and row > 0)
    if row == column:
        ax.set_yticks([])
        ax.spines["left"].set_visible(False)
    if row == n - 1:
        ax.set_xlabel(across.label, size=SMALL, **LITERAL)
        ax.tick_params(axis="x", labelrotation=45 if n > 2 else 0)
    if column == 0 and row > 0:
        ax.set_ylabel(margins[row].label, size=SMALL, **LITERAL)


def _prior_density(result: Result, margin: Margin, prior_draws: Callable[[], Any]) -> Floats | None:
    """The prior's density in each bin, before any constraint; None if it is not known."""
    x = 10**margin.centres if margin.is_log else margin.centres
    for name, record in result.priors.items():
        prior = record.prior
        if isinstance(prior, Atoms) and margin.name == f"count of {name}" and margin.is_whole:
            return np.where(x < 0, 0, np.exp(log_count_prior(prior, np.abs(x).astype(int))))
        if isinstance(prior, Family) and (margin.is_whole or not prior.is_discrete):
            for index in np.ndindex(prior.shape):
                if element_label(name, index) == margin.name:
                    grid = np.multiply.outer(x, np.ones(prior.shape))
                    with np.errstate(all="ignore"):
                        density = np.exp(prior.log_pdf(grid)[(slice(None), *index)])
                    return density * x * np.log(10) if margin.is_log else density
    if margin.name.partition("[")[0] not in result.priors:
        return None
    if (draws := prior_draws().get(margin.name)) is None:
        return None
    with np.errstate(all="ignore"):
        counts = np.histogram(
            np.log10(draws) if margin.is_log else draws.astype(float), margin.edges
        )[0]
    density = counts / (len(draws) * np.diff(margin.edges))
    return density if margin.is_whole else gaussian_filter(density, SMOOTHING_BINS)


def _prior_draws(result: Result) -> dict[str, np.ndarray]:
    """For the margins that have no formula: dependent and multivariate priors."""
    entries = {name: record.prior for name, record in result.priors.items()}
    if any(entry is None for entry in entries.values()):
        return {}
    joint = JointPrior(
        {name: entry for name, entry in entries.items() if not isinstance(entry, Atoms)}
    )
    latent = np.random.default_rng(0).normal(size=(PRIOR_DRAWS, joint.ndim))
    return dict(Posterior(joint.values(latent)).scalars())
