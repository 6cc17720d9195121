"""Which model won, and whether by fit or by simplicity."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from marglik.report import style
from marglik.report.style import BLUE, FAINT, INK, LITERAL, MUTED, ORANGE, PALE_BLUE, RED, SMALL
from marglik.results.comparison import Comparison
from marglik.results.text import model_probability
from marglik.text.digits import nats, with_error

MOST_ROWS = 10
NAME_WIDTH = 24
# A model further behind than this many of the leaders' penalties would squash them to a line.
PENALTIES_IN_VIEW = 3.0
FEWEST_NATS_IN_VIEW = 20.0


def rows_height(n_models: int, most: int = MOST_ROWS) -> float:
    return 1.1 + 0.36 * min(n_models, most)


def plot_probabilities(
    comparison: Comparison, *, most: int = MOST_ROWS, ax: Axes | None = None
) -> Axes:
    """The probabilities of the `most` leading models, with one standard error.

    One that the errors leave open has no bar, and its whisker spans all that it could be.
    """
    names = comparison.ranking[:most]
    ax = _rows(ax, names)
    for row, name in enumerate(names):
        share, error = np.nan_to_num(
            [comparison.probabilities[name], comparison.probability_errors[name]]
        )
        trusted = comparison[name].trusted
        colour = BLUE if name == comparison.best else PALE_BLUE
        look: dict[str, Any] = (
            {"color": colour} if trusted else {"color": "white", "edgecolor": RED, "hatch": "////"}
        )
        ax.barh(row, share, height=0.6, **look)
        start, end = max(share - error, 0), min(share + error, 1)
        if np.isnan(comparison.probabilities[name]):
            start, end = comparison.probability_ranges[name]
        ax.plot([start, end], [row, row], color=INK, lw=1.2, marker="|", ms=5)
        label = model_probability(comparison, name) + ("" if trusted else ", not trusted")
        inside = end > 0.5 and (not trusted or share == 0)
        ax.annotate(
            label,
            ((start if share else end) if inside else end, row),
            (-6 if inside else 5, 0),
            textcoords="offset points",
            ha="right" if inside else "left",
            va="center",
            fontsize=SMALL,
            color=INK if trusted else RED,
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
        )
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    hidden = len(comparison.ranking) - len(names)
    ax.set_xlabel("probability" + (f" ({hidden:,} more not shown)" if hidden else ""))
    return ax


def plot_fit_penalty(
    comparison: Comparison, *, most: int = MOST_ROWS, ax: Axes | None = None
) -> Axes:
    """Each leading model's fit (mean log L), and the Occam penalty that takes it down to log Z."""
    results = [comparison[name] for name in comparison.ranking[:most]]
    if not np.isfinite([result.information for result in results]).any():
        raise style.NothingToPlot("No result holds the draws needed to split log Z.")
    ax = _rows(ax, [result.name for result in results])
    top = comparison[comparison.best].log_z
    ends = np.array([(result.log_z - top, result.mean_log_likelihood - top) for result in results])
    reach = max(FEWEST_NATS_IN_VIEW, PENALTIES_IN_VIEW * np.nan_to_num(results[0].information))
    in_view = ends[:, 0] > -reach
    for row, result in enumerate(results):
        note: dict[str, Any] = {"fontsize": SMALL - 1, "textcoords": "offset points"}
        if not in_view[row]:
            behind = -ends[row, 0]
            error = comparison.log_bayes_factor(comparison.best, result.name)[1]
            gap = nats(behind, 1) if error < 1 else with_error(behind, error)
            label = f"← {gap} behind" if np.isfinite(behind) else "no estimate"
            place = ("axes fraction", "data")
            ax.annotate(label, (0, row), (4, 0), xycoords=place, va="center", color=MUTED, **note)
        elif np.isfinite(result.information):
            middle = (ends[row].mean(), row)
            ax.annotate(
                nats(result.information, 1), middle, (0, 5), ha="center", color=ORANGE, **note
            )
    rows, (evidence, fit) = np.flatnonzero(in_view), ends[in_view].T
    ax.axvline(0, color=MUTED, lw=0.8, ls=":")
    ax.plot(evidence, rows, "o", color=BLUE, ms=7, zorder=4, label="log Z")
    ax.hlines(rows, evidence, fit, color=ORANGE, lw=2.5, alpha=0.75, label="penalty")
    ax.plot(fit, rows, "o", mfc="white", mec=INK, ms=7, zorder=3, label="fit")
    ax.margins(x=0.08)
    ax.set_xlabel(f"nats above the {'winner' if comparison.winner else 'first model'}'s log Z")
    style.legend_above(ax)
    return ax


def _rows(ax: Axes | None, names: Sequence[str]) -> Axes:
    ax = style.axes_for(ax, rows_height(len(names), len(names)))
    labels = [
        textwrap.wrap(style.shortened(name, 2 * NAME_WIDTH - 6), NAME_WIDTH) for name in names
    ]
    size = SMALL - 1 if max(map(len, labels)) > 1 else SMALL
    ax.set_yticks(range(len(names)), map("\n".join, labels), size=size, linespacing=1, **LITERAL)
    ax.set_ylim(len(names) - 0.5, -0.65)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.grid(axis="x", color=FAINT)
    return ax
