"""Every element of a long array of parameters, such as an effect for each of many groups."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from marglik.errors import InputError
from marglik.report import style
from marglik.report.style import BLUE, FAINT, LITERAL, PALE_BLUE, SMALL
from marglik.results.posterior import LEVEL, tails_of
from marglik.results.result import Result
from marglik.text.digits import level_percent
from marglik.text.words import listed

MOST_NAMED = 30
MOST_VECTOR_ELEMENTS = 300
DRAWS = 1000


def plot_array(result: Result, name: str, *, level: float = LEVEL, ax: Axes | None = None) -> Axes:
    """The median and the central interval of each element of one parameter.

    Elements that have labels are sorted by their medians. Others keep their order, which may be
    that of time.
    """
    posterior, (lower, upper) = result.posterior, tails_of(level)
    if not len(posterior):
        raise style.NothingToPlot(f"{result.name!r} has no draws.")
    if name not in posterior.sizes:
        known = listed(list(posterior.sizes)) if posterior.sizes else "none"
        raise InputError(f"{name!r} is not a numeric parameter. There are {known}.")
    rows = posterior.spread_rows(DRAWS)
    labels, columns = zip(*((k, v[rows]) for k, v in posterior.elements(name)), strict=True)
    low, median, high = np.quantile(np.array(columns, dtype=float), (lower, 0.5, upper), axis=1)
    n, is_sorted = len(labels), name in posterior.labels
    order = np.argsort(median) if is_sorted else np.arange(n)
    ax, places, dense = style.axes_for(ax), np.arange(n), n > MOST_VECTOR_ELEMENTS
    look: dict[str, Any] = {
        "color": PALE_BLUE,
        "label": f"{level_percent(level)} interval",
        "rasterized": dense,
    }
    ax.vlines(places, low[order], high[order], lw=np.clip(150 / n, 0.4, 4), **look)
    size = float(np.clip(25 / np.sqrt(n), 1.2, 5))
    ax.plot(median[order], "o", color=BLUE, ms=size, mew=0, label="median", rasterized=dense)
    if is_sorted and n <= MOST_NAMED:
        shown = [style.shortened(labels[at][len(name) + 1 : -1], 12) for at in order]
        ax.set_xticks(places, shown, rotation=90, size=SMALL - 1, **LITERAL)
    else:
        ax.locator_params(axis="x", integer=True)
        ax.set_xlabel("elements, by rank" if is_sorted else "element")
    ax.set_ylabel(style.shortened(name), **LITERAL)
    ax.grid(axis="y", color=FAINT)
    style.legend_above(ax)
    for line in ax.get_legend().get_lines():  # type: ignore[union-attr]
        line.set(linewidth=4, markersize=5)
    return ax
