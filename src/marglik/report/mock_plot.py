"""Data against Mock, with residuals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.report import style
from marglik.report.style import BLUE, INK, MUTED, PALE_BLUE
from marglik.results.result import Result
from marglik.results.text import comparable_data

HEIGHT = 3.8
PANELS: dict[str, Any] = {"nrows": 2, "sharex": True, "height_ratios": (3, 1)}
MOST_DRAWN_APART = 20
MOST_VECTOR_POINTS = 500
# Mock data whose neighbours differ by less than this share of their sd follow their index.
SMOOTH_STEP = 0.3


def plot_mock(
    result: Result, x: ArrayLike | None = None, *, axes: Sequence[Axes] | None = None
) -> tuple[Axes, Axes]:
    """Two axes: Data over Mock and its 95% band, and the residuals.

    `x` gives the data's positions, and defaults to the model's `data_x`. Without either, data that
    follow no order are drawn against their Mock.
    """
    data = comparable_data(result)
    if data is None or result.mock is None or result.mock_band is None or not data.size:
        raise style.NothingToPlot(f"{result.name!r} has no data and mock of the same shape.")
    data, mock, band = data.ravel(), result.mock.ravel(), result.mock_band.reshape(2, -1)
    positions, label = _positions(result, x, mock)
    if axes is None:
        axes = style.new_figure(height=HEIGHT).subplots(**PANELS)
    upper, lower = map(style.dressed, axes)
    apart = label == "index" and len(data) <= MOST_DRAWN_APART
    draw_fit(upper, positions, data, mock, band, apart)
    draw_fit(lower, positions, data - mock, np.zeros(len(mock)), band - mock, apart)
    if label == "index":
        lower.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if apart:
        lower.set_xlim(-0.6, len(data) - 0.4)
    upper.set_ylabel("data")
    lower.set(xlabel=label, ylabel="residual")
    style.legend_above(upper)
    return upper, lower


def draw_fit(
    ax: Axes, x: Any, data: Floats, mock: Floats, band: Floats, apart: bool = False
) -> None:
    order, dense = np.argsort(x), len(data) > MOST_VECTOR_POINTS
    size = float(np.clip(30 / np.sqrt(len(data)), 1.2, 4.5))
    colour = MUTED if dense else INK
    ax.plot(
        x,
        data,
        "o",
        color=colour,
        ms=size,
        mew=0,
        zorder=2 if dense else 4,
        label="Data",
        rasterized=dense,
    )
    if apart:
        ax.plot(x, mock, "_", color=BLUE, ms=11, mew=2, zorder=3, label="Mock")
        ax.vlines(x, *band, color=PALE_BLUE, lw=7, label="95% band")
    else:
        ax.plot(x[order], mock[order], color=BLUE, lw=1.5, zorder=3, label="Mock", rasterized=dense)
        ax.fill_between(
            x[order], *band[:, order], color=PALE_BLUE, lw=0, label="95% band", rasterized=dense
        )
    if np.asarray(x).dtype.kind == "M":
        style.concise_dates(ax)


def _positions(result: Result, x: ArrayLike | None, mock: Floats) -> tuple[Any, str]:
    if x is not None:
        if np.size(x) != len(mock):
            raise InputError(f"x has {np.size(x)} positions, but there are {len(mock)} data.")
        return np.ravel(x), "x"
    if result.data_x is not None and result.data_x.size == len(mock):
        return result.data_x.ravel(), "x"
    if len(mock) <= MOST_DRAWN_APART or np.abs(np.diff(mock)).mean() <= SMOOTH_STEP * mock.std():
        return np.arange(len(mock)), "index"
    return mock, "Mock"
