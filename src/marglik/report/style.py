"""What the plots share: colours, new axes, and users' names as plain text."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from marglik.errors import InputError
from marglik.text.blocks import printable

INK, MUTED, FAINT = "#1f2933", "#616e7c", "#e4e7eb"
BLUE, PALE_BLUE, ORANGE, RED = "#1b6ca8", "#a9cbe6", "#d9730d", "#b42318"
# After Okabe & Ito: distinct under the common kinds of colour blindness.
SERIES = (BLUE, ORANGE, "#009e73", "#cc79a7", "#56b4e9", "#8a6d00", "#6f4ca5", INK)

# Narrow enough that its text is still legible when the plot is scaled to a phone.
WIDTH = 4.8
HEIGHT = 3.2
SMALL = 9
# Below this ratio, a tick at each decade would leave an axis almost bare.
NARROW_LOG_RANGE = 100.0

# Keywords for any text that holds a user's name, where $ and _ would otherwise be typeset.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


class NothingToPlot(InputError):
    """A result lacks what a plot shows."""


def new_figure(width: float = WIDTH, height: float = HEIGHT) -> Figure:
    import matplotlib.pyplot as plt  # The page never needs a window, so it never loads pyplot.

    return plt.figure(figsize=(width, height), layout="constrained")


def axes_for(ax: Axes | None, height: float = HEIGHT) -> Axes:
    return dressed(new_figure(height=height).add_subplot() if ax is None else ax)


def dressed(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(MUTED)
    ax.tick_params(color=MUTED, labelcolor=INK, labelsize=SMALL)
    ax.set_axisbelow(True)
    return ax


def shortened(name: str, most: int = 24) -> str:
    """Cut in the middle, since long names tend to differ at their ends."""
    name = printable(name)
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-(most // 2) :]}"


def legend_above(ax: Axes, columns: int = 3) -> None:
    # A multiplier such as 1e-18 takes the top left corner.
    formatter = ax.yaxis.get_major_formatter()
    formatter.set_locs(ax.get_yticks().tolist())
    taken = bool(formatter.get_offset())
    legend = ax.legend(
        loc="lower right" if taken else "lower left",
        bbox_to_anchor=(int(taken), 1),
        ncols=columns,
        frameon=False,
        fontsize=SMALL,
        borderaxespad=0.2,
        borderpad=0,
        columnspacing=1.2,
        handlelength=1.4,
        handletextpad=0.5,
    )
    for text in legend.get_texts():
        text.set(**LITERAL)


def log_x(ax: Axes, prefix: str = "") -> None:
    """Plain labels and no minor ticks: Matplotlib's own treble the time that a plot takes."""
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    subs = (1, 2, 5) if high / low < NARROW_LOG_RANGE else (1,)
    ax.xaxis.set_major_locator(LogLocator(subs=subs, numticks=7))
    ax.xaxis.set_major_formatter(lambda value, _: f"{prefix}{value:g}")
    ax.xaxis.set_minor_locator(NullLocator())


def concise_dates(ax: Axes) -> None:
    ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
