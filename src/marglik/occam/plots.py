"""Evidence against data sets."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from marglik.arrays import Floats, Ints
from marglik.text.blocks import printable

# Okabe and Ito's colours, with dashes too, for projectors and for print in grey.
COLOURS = ("#555555", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
DASHES = ((0, (1, 1.2)), "solid", (0, (4, 1.5)), "solid", (0, (5, 1.5, 1, 1.5)))
FIGURE_SIZE = (8.0, 4.5)
STRIP_HEIGHT = 0.04
LOG_DECADES, LOG_MARGIN = 15, 2


def plot_evidence(curves: Mapping[str, Floats], ax: Axes | None, *, log: bool = False) -> Axes:
    """One step a data set, so that the area under a whole curve is 1."""
    ax = _steps(curves, ax)
    if log:
        ax.set(yscale="log", ylim=log_range(list(curves.values())))
    else:
        ax.set_ylim(bottom=0)
    ax.set(xlabel="Data set $D$", ylabel=r"Evidence $P(D \mid \mathrm{model})$")
    return ax


def log_range(curves: Sequence[Floats]) -> tuple[float, float]:
    heights = np.concatenate(curves)
    top = heights.max()
    return max(heights[heights > 0].min(), top / 10.0**LOG_DECADES) / LOG_MARGIN, top * LOG_MARGIN


def plot_draws(curves: Mapping[str, Floats], source: Ints, ax: Axes | None, *, log: bool) -> Axes:
    """The curves, over a strip whose colours show which model drew each data set."""
    ax = _steps(curves, ax, outside=True)
    low, high = ax.get_ylim()
    ax.set_ylim(low - STRIP_HEIGHT * (high - low), high)
    ax.bar(
        np.arange(len(source)) + 1,
        STRIP_HEIGHT,
        width=1,
        color=[COLOURS[row % len(COLOURS)] for row in source],
        linewidth=0,
        transform=ax.get_xaxis_transform(),
    )
    ax.set_xlabel("Simulated data set, coloured by the model that drew it")
    ax.set_ylabel("Log evidence" if log else "Evidence ÷ mean over models")
    return ax


def _steps(curves: Mapping[str, Floats], ax: Axes | None, outside: bool = False) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=FIGURE_SIZE, layout="constrained")[1]
    lines = []
    for heights, colour, dashes in zip(curves.values(), cycle(COLOURS), cycle(DASHES)):
        edges = np.arange(len(heights) + 1) + 0.5
        closed = np.append(heights, heights[-1])
        lines += ax.step(edges, closed, where="post", color=colour, linestyle=dashes, linewidth=1.8)
    place: dict[str, Any] = {"loc": "upper right"}
    if outside:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    for text in ax.legend(lines, map(printable, curves), frameon=False, **place).get_texts():
        text.set_parse_math(False)
    ax.set_xlim(0.5 - 0.01 * len(heights), edges[-1])
    ax.spines[["top", "right"]].set_visible(False)
    return ax
