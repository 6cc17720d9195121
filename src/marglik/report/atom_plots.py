"""For a family of atoms: how many there are, and where."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from marglik.errors import InputError
from marglik.priors.atoms.values import AtomValues
from marglik.report import style
from marglik.report.mock_plot import draw_fit
from marglik.report.style import BLUE, FAINT, INK, LITERAL, ORANGE
from marglik.results.result import Result
from marglik.results.reweighting.row_priors import log_count_prior
from marglik.results.text import comparable_data
from marglik.text.words import listed

POSITION_NAMES = ("x", "position", "centre", "center", "location", "time", "mean")
BINS = 120
DATA_BINS = 40
SHOWN = (0.002, 0.998)
# The atoms' density fills at most this share of the height, so that the data stay in front.
DENSITY_HEIGHT = 0.45


def families_of(result: Result) -> list[str]:
    return [
        name for name, value in result.posterior.values.items() if isinstance(value, AtomValues)
    ]


def plot_counts(result: Result, name: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The probability of each number of atoms, beside its prior."""
    name = _family(result, name)
    shares = result.count_probabilities(name)
    ax = style.axes_for(ax)
    ax.bar(list(shares), list(shares.values()), color=BLUE, width=0.7, label="posterior")
    counts = np.arange(max(min(shares) - 2, 0), max(shares) + 3)
    if name in result.priors and (atoms := result.priors[name].prior) is not None:
        ax.plot(counts, np.exp(log_count_prior(atoms, counts)), ".--", color=ORANGE, label="prior")
    ax.set_xlim(counts[0] - 0.6, counts[-1] + 0.6)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(axis="y", color=FAINT)
    ax.set_xlabel(f"count of {style.shortened(name)}", **LITERAL)
    ax.set_ylabel("probability")
    style.legend_above(ax)
    return ax


def plot_components(
    result: Result,
    name: str | None = None,
    *,
    position: str | None = None,
    x: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The expected number of atoms along their attribute `position`, over the data.

    Data with positions (`x`, or the model's `data_x`) are drawn with their Mock. Data with neither
    positions nor Mock, such as the times of events, are drawn as a histogram.
    """
    name = _family(result, name)
    atoms = result.posterior.values[name]
    position = _position(atoms, position)
    places = atoms[position][atoms.active].astype(float)
    weights = result.posterior.weights[np.nonzero(atoms.active)[0]]
    if not weights.any():
        raise style.NothingToPlot(f"No draw of {name!r} holds an atom.")
    low, high = np.quantile(places, SHOWN, weights=weights, method="inverted_cdf")
    ax = style.axes_for(ax)
    behind = _draw_data(ax, result, result.data_x if x is None else np.ravel(x), (low, high))
    edges = np.histogram_bin_edges([], BINS, behind or (low, high))
    expected = np.histogram(places, edges, weights=weights)[0]
    own = style.dressed(ax.twinx()) if behind else ax
    own.stairs(expected, edges, fill=True, color=ORANGE, alpha=0.75)
    own.set_ylabel("atoms expected in each bin", color=ORANGE)
    if behind:
        own.set_ylim(0, (expected.max() or 1) / DENSITY_HEIGHT)
        own.spines["right"].set_visible(True)
        style.legend_above(ax)
    ax.set_xlabel(style.shortened(f"{position} of {name}", 40), **LITERAL)
    return ax


def _draw_data(
    ax: Axes, result: Result, x: np.ndarray | None, span: tuple[float, float]
) -> tuple[float, float] | None:
    """Draw the data if they share an axis with the atoms, and return their range on it."""
    data = result.data
    if data is None or data.dtype.kind not in "biuf" or np.squeeze(data).ndim != 1:
        return None
    data = data.ravel().astype(float)
    is_events = x is None and result.mock is None
    along = data if is_events else x
    if along is None or along.dtype.kind not in "iuf" or along.size != data.size:
        return None
    low, high = float(np.nanmin(along)), float(np.nanmax(along))
    if not (low < high and span[0] < high and span[1] > low):
        return None
    if is_events:
        ax.stairs(
            *np.histogram(data, DATA_BINS, (low, high)), fill=True, color="#cbd2d9", label="Data"
        )
        ax.set_ylabel("data in each bin")
        return low, high
    if comparable_data(result) is None or result.mock is None or result.mock_band is None:
        ax.plot(along, data, ".", color=INK, ms=3, label="Data", rasterized=True)
    else:
        draw_fit(ax, along.ravel(), data, result.mock.ravel(), result.mock_band.reshape(2, -1))
    bottom, top = ax.get_ylim()
    ax.set(ylim=(bottom - 0.3 * (top - bottom), top), ylabel="data")
    return low, high


def _family(result: Result, name: str | None) -> str:
    families = families_of(result)
    if not families:
        raise style.NothingToPlot(f"{result.name!r} has no draws of atoms.")
    if name not in (None, *families):
        raise InputError(f"{name!r} is not a family of atoms. There are {listed(families)}.")
    return families[0] if name is None else name


def _position(atoms: AtomValues, position: str | None) -> str:
    scalars = [key for key, v in atoms.items() if v.ndim == 2 and v.dtype.kind in "iuf"]
    if not scalars:
        raise style.NothingToPlot("These atoms have no attribute that is a single number.")
    if position not in (None, *scalars):
        raise InputError(f"position must be one of {listed(scalars)}, not {position!r}.")
    return position or next((key for key in POSITION_NAMES if key in scalars), scalars[0])
