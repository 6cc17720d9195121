"""The figures of Murray & Ghahramani (2005), and two more for claims that it makes in words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from marglik.arrays import Floats, Ints
from marglik.occam import murray
from marglik.occam.plots import COLOURS, FIGURE_SIZE, log_range, plot_evidence
from marglik.occam.table import EvidenceTable

LECTURE_STYLE: Any = {"font.size": 13, "axes.titlesize": 14, "pdf.fonttype": 42}
DETAIL = 90
HEADROOM = 1.15
LEGENDS = {
    "H0": "H0: uniform",
    "H1": "H1: w₁",
    "H2": "H2: w₁, w₂",
    "H3": "H3: w₀, w₁, w₂",
    "M0": "M0: uniform",
    "M1": "M1: w₀",
    "M2": "M2: w₀, w₁",
    "M3": "M3: w₀, w₁, w₂",
    "eight": "uniform over (a)\N{EN DASH}(h)",
    "count": "uniform over the number of +1s",
}


def all_data_sets(table: EvidenceTable, order: Ints) -> Figure:
    """Figure 2(i)."""
    figure, ax = _panel("All 512 data sets: each curve encloses an area of 1")
    _curves(ax, table, murray.H_MODELS, order)
    return figure


def marked_detail(table: EvidenceTable, order: Ints) -> Figure:
    """Figure 2(ii). Each mark sits on the curve of the model that best predicts its data set."""
    places = np.argsort(order)
    marked = murray.marked_rows()
    # Another prior or distance may move a marked data set out of the published range.
    shown = max(DETAIL, places[list(marked.values())].max() + 1)
    figure, ax = _panel(f"The first {shown} data sets")
    _curves(ax, table, murray.H_MODELS, order[:shown])
    taken: list[tuple[float, float]] = []
    for letter, row in sorted(marked.items(), key=lambda item: places[item[1]]):
        winners = murray.winners(table, row)
        colour = COLOURS[murray.H_MODELS.index(winners[0])]
        point = places[row] + 1, table.evidence[winners[0]][row]
        ax.plot(*point, "o", color=colour, markeredgecolor="white", markersize=9, clip_on=False)
        spot = _free_spot(ax.transLimits.transform(point), taken)
        ax.annotate(
            f"({letter})",
            point,
            spot,
            textcoords="axes fraction",
            color=colour,
            ha="center",
            va="center",
            weight="bold",
            arrowprops={"arrowstyle": "-", "color": colour, "linewidth": 0.6, "shrinkB": 4},
        )
    return figure


def bias_first(table: EvidenceTable, order: Ints) -> Figure:
    """Figure 2(iii)."""
    figure, ax = _panel(f"Models that add the bias first: the first {DETAIL} data sets")
    _curves(ax, table, murray.M_MODELS, order[:DETAIL])
    return figure


def marked_labelings(table: EvidenceTable) -> Figure:
    """Figure 3."""
    figure = Figure(figsize=FIGURE_SIZE, layout="constrained")
    axes = figure.subplots(2, len(murray.MARKED) // 2).ravel()
    for ax, (letter, row) in zip(axes, murray.marked_rows().items(), strict=True):
        crosses = murray.DATA_SETS[row] == 1
        style = {"linestyle": "none", "markersize": 15, "markeredgewidth": 2.5, "color": "black"}
        ax.plot(*murray.FEATURES[crosses, 1:].T, marker="x", **style)
        ax.plot(*murray.FEATURES[~crosses, 1:].T, marker="o", fillstyle="none", **style)
        ax.set(xlim=(-1.6, 1.6), ylim=(-1.6, 1.6), xticks=[], yticks=[], aspect="equal")
        best, *tied = murray.winners(table, row)
        ax.set_title(
            f"({letter}) " + ("a tie" if tied else f"{best} wins"),
            color="black" if tied else COLOURS[murray.H_MODELS.index(best)],
        )
    figure.supxlabel("$x_1$ runs to the right and $x_2$ upwards;  ✕ is $+1$,  ○ is $-1$", size=13)
    return figure


def prior_widths(tables: Mapping[float, EvidenceTable], distance: str) -> Figure:
    """Narrow priors tend to H0; wide ones gather on a few data sets."""
    figure = Figure(figsize=(4 * len(tables), FIGURE_SIZE[1]), layout="constrained")
    axes = figure.subplots(1, len(tables), sharey=True)
    for ax, (prior_sd, table) in zip(axes, sorted(tables.items()), strict=True):
        order = murray.plotted_order(table, murray.H_MODELS, distance)
        _curves(ax, table, murray.H_MODELS, order, log=True)
        ax.set_title(f"Prior sd {prior_sd:g}: H3 has {table.entropy['H3']:.1f} bits")
        ax.label_outer()
        ax.legend([], [], frameon=False)
    labels = [LEGENDS[name] for name in murray.H_MODELS]
    axes[0].legend(axes[0].lines, labels, frameon=False, loc="lower left")
    curves = [table.evidence[name] for table in tables.values() for name in murray.H_MODELS]
    axes[0].set_ylim(log_range(curves))
    return figure


def zero_parameters(table: EvidenceTable) -> Figure:
    """Three models with no parameters, and very different complexities."""
    figure, ax = _panel("Three models with no parameters")
    crosses = murray.DATA_SETS.sum(axis=1)
    order = np.argsort(crosses, kind="stable")
    curves = {
        f"{LEGENDS[name]} ({table.entropy[name]:.1f} bits)": table.evidence[name][order]
        for name in murray.ZERO_PARAMETER_MODELS
    }
    plot_evidence(curves, ax, log=True)
    ax.set(xlabel="Data set $D$, by its number of +1s", ylim=(4e-4, 3))
    return figure


def _panel(title: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=FIGURE_SIZE, layout="constrained")
    return figure, figure.add_subplot(title=title)


def _curves(
    ax: Axes, table: EvidenceTable, names: Sequence[str], rows: Ints, log: bool = False
) -> None:
    plot_evidence({LEGENDS[name]: table.evidence[name][rows] for name in names}, ax, log=log)
    if not log:
        ax.set_ylim(0, HEADROOM * ax.get_ylim()[1])


def _free_spot(point: Floats, taken: list[tuple[float, float]]) -> tuple[float, float]:
    """A place for a label above `point`, in axes fractions, clear of those `taken`."""
    width, height = 0.05, 0.085
    x, y = max(point[0], 0.6 * width), point[1] + height
    while any(abs(x - other_x) < width and abs(y - other_y) < height for other_x, other_y in taken):
        x += width / 4
    taken.append((x, y))
    return x, y
