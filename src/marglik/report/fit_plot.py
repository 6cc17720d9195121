"""The data, each rival's curve with its band, and the residuals: a figure for a paper."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, ScalarFormatter

from marglik.arrays import Floats
from marglik.errors import InputError, UntrustedResultWarning
from marglik.report import style
from marglik.results import text
from marglik.results.averages import predictor_of
from marglik.results.comparison import Comparison
from marglik.results.files.archive import PathLike, replacing
from marglik.results.posterior import LEVEL, tails_of
from marglik.results.predictions.predictor import Predictor
from marglik.results.result import Result
from marglik.text.blocks import printable
from marglik.text.digits import level_percent

SIZE = (5.2, 4.2)
PANELS: dict[str, Any] = {"nrows": 2, "sharex": True, "height_ratios": (3, 1)}
DASHES = ("-", (0, (5, 2)), (0, (1.2, 1.5)), (0, (6, 1.5, 1, 1.5)))  # for print without colour
GRID_POINTS, MOST_GRID_POINTS = 300, 4800
SHARPEST_BEND = 0.02  # of a curve's height; a larger second difference looks like a corner
MOST_VECTOR_POINTS, MOST_ERROR_BARS = 2000, 500
MOST_ROWS = 20_000  # More are thinned evenly.
# Values that span this ratio, and are spread more evenly in their logs, get a log axis.
WIDE_RANGE = 30.0
# Error bars that differ by more than this ratio cannot share a panel, so residuals are divided.
UNEVEN_ERRORS = 10.0
MOST_OUT_OF_SIGHT = 0.3  # of a rival's curve; any more, and it would only hatch the residuals
LONGEST_LABEL = 48
FILE_DPI = 300
# Journals ask for TrueType text that can be selected.
FILE_SETTINGS: dict[str, Any] = {"pdf.fonttype": 42, "svg.hashsalt": "marglik"}


@dataclass(frozen=True)
class Table:
    """The data of a comparison along its one input."""

    x: np.ndarray
    y: Floats
    errors: Floats | None
    x_name: str
    y_name: str

    def grid(self, size: int, is_log: bool) -> np.ndarray:
        if self.x.dtype.kind == "M":
            start, end = (each.astype("M8[us]") for each in (self.x.min(), self.x.max()))
            return start + (end - start) * np.linspace(0, 1, size)
        return (np.geomspace if is_log else np.linspace)(self.x.min(), self.x.max(), size)


@dataclass(frozen=True)
class Rival:
    result: Result
    median: Floats
    band: Floats


def plot_fit(
    comparison: Comparison | Result,
    *,
    level: float = LEVEL,
    log: str | None = None,
    axes: Sequence[Axes] | None = None,
) -> tuple[Axes, Axes]:
    """Two axes: the data with the four leading models' curves, and the best one's residuals.

    It serves any models that predict from one input. A curve is the posterior median of the mean,
    and its band holds `level` of it. `log` is "x", "y", "xy" or "none"; by default an axis is
    logarithmic if the data are spread that way.
    """
    tails_of(level)
    if isinstance(comparison, Result):
        comparison = Comparison({comparison.name: comparison})
    ranked = [comparison[name] for name in comparison.ranking]
    results = [r for r in ranked if len(r.posterior) and not text.has_too_few_draws(r)]
    if not results or results[0] is not ranked[0]:
        raise style.NothingToPlot(f"The run for {ranked[0].name!r} left too few draws to plot.")
    table = _table_of(results)
    log_x, log_y = _log_axes(table, log)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UntrustedResultWarning)  # The legend says so.
        grid, rivals = _rivals(results, table, level, log_x)
        fitted = _predicted(results[0], table, table.x).median
    if axes is None:
        axes = style.new_figure(*SIZE).subplots(**PANELS)
    upper, lower = map(_framed, axes)
    for ax, name in ((upper, "y"), (upper, "x"), (lower, "x")):
        if log_y if name == "y" else log_x:
            ax.set(**{f"{name}scale": "log"})
    _draw_data(upper, table.x, table.y, table.errors)
    _fix_height(upper, rivals[0].median)
    handles = [_draw_curve(upper, grid, each, at, 0.0) for at, each in enumerate(rivals)]
    _draw_residuals(lower, table, table.y - fitted, grid, rivals, log_y)
    upper.set_ylabel(printable(table.y_name), **style.LITERAL)
    lower.set_xlabel(printable(table.x_name), **style.LITERAL)
    _plain_ticks(upper, lower, table)
    labels = [_label(comparison, each.result) for each in rivals]
    _place_legend(upper, handles, labels, level)
    return upper, lower


def write_fit(
    comparison: Comparison | Result, path: PathLike, level: float = LEVEL, log: str | None = None
) -> None:
    """In the format that the file's suffix names."""
    kind = Path(path).suffix[1:].lower()
    with matplotlib.style.context(FILE_SETTINGS):
        figure = Figure(SIZE, layout="constrained")
        plot_fit(comparison, level=level, log=log, axes=figure.subplots(**PANELS))
        with replacing(path) as file:
            figure.savefig(file, format=kind, dpi=FILE_DPI)


def _table_of(results: list[Result]) -> Table:
    """The best model's input or, if it has none, that of the next one that has."""
    best = results[0]
    predictors = [each.predictor for each in results if each.predictor is not None]
    inputs = next((each.inputs for each in predictors if each.inputs), {})
    if best.predictor is None:
        inputs = {"x": best.data_x} if predictor_of(best) and best.data_x is not None else {}
    name, x = next(iter(inputs.items()), ("", np.empty(0)))
    y = np.squeeze(best.data if best.data is not None else np.nan)
    is_curve = len(inputs) == 1 and x.dtype.kind in "iufM" and y.dtype.kind in "biuf"
    if not is_curve or x.shape != y.shape or x.ndim != 1 or x.min() == x.max():
        raise style.NothingToPlot(
            f"A fit is drawn along one input of numbers or dates, and {best.name!r} does not "
            "predict its data from just one."
        )
    rows = np.argsort(x, kind="stable")[:: -(-len(x) // MOST_ROWS)]
    errors = next(
        (each.error_bars[rows] for each in predictors if each.error_bars is not None), None
    )
    response = best.predictor.response if best.predictor else "y"
    return Table(x[rows], y[rows].astype(float), errors, name, response)


def _log_axes(table: Table, log: str | None) -> tuple[bool, bool]:
    def is_positive(values: np.ndarray) -> bool:
        return values.dtype.kind != "M" and values.min() > 0

    def is_geometric(values: np.ndarray) -> bool:
        if not is_positive(values) or (ratio := values.max() / values.min()) < WIDE_RANGE:
            return False
        return np.median(np.unique(values)) < values.min() * ratio**0.65

    if log is None:
        return is_geometric(table.x), is_geometric(table.x) and is_geometric(table.y)
    if log not in ("x", "y", "xy", "none"):
        raise InputError(f"log must be 'x', 'y', 'xy' or 'none', not {log!r}.")
    for axis, values, name in (("x", table.x, table.x_name), ("y", table.y, table.y_name)):
        if axis in log and not is_positive(values):
            raise InputError(f"{name!r} is not always above 0, so a log axis would hide some data.")
    return "x" in log, "y" in log


def _predicted(result: Result, table: Table, x: np.ndarray) -> Any:
    return result.predict({table.x_name: x} if isinstance(result.predictor, Predictor) else x)


def _rivals(
    results: list[Result], table: Table, level: float, log_x: bool
) -> tuple[np.ndarray, list[Rival]]:
    """A grid that is fine enough for the best curve, and the leading models that lie along it."""

    def rival(result: Result) -> Rival:
        prediction = _predicted(result, table, grid)
        return Rival(result, prediction.median, prediction.interval(level))

    grid = table.grid(GRID_POINTS, log_x)
    try:
        best = rival(results[0])
    except InputError as error:  # Such as numbers that stand for categories.
        raise style.NothingToPlot(f"{results[0].name!r} has no curve: {error}") from error
    while len(grid) < MOST_GRID_POINTS and _has_corners(best.median):
        grid = table.grid(4 * len(grid), log_x)
        best = rival(results[0])
    rivals = [best]
    for result in results[1:]:
        if len(rivals) < len(DASHES):
            with suppress(InputError):  # It needs other columns too.
                rivals.append(rival(result))
    return grid, rivals


def _has_corners(curve: Floats) -> bool:
    """More than a step or a kink would make, which no finer grid can smooth."""
    curve = curve[np.isfinite(curve)]
    return len(curve) > 2 and (np.abs(np.diff(curve, 2)) > SHARPEST_BEND * np.ptp(curve)).sum() > 2


def _framed(ax: Axes) -> Axes:
    ax.spines[:].set(color=style.INK, linewidth=0.7)
    ax.tick_params(which="both", direction="in", top=True, right=True, color=style.INK, width=0.7)
    ax.tick_params(labelcolor=style.INK, labelsize=style.SMALL)
    ax.margins(x=0.03)
    return ax


def _draw_data(ax: Axes, x: np.ndarray, y: Floats, errors: Floats | None) -> None:
    is_crowded = len(x) > MOST_ERROR_BARS
    ax.errorbar(
        x,
        y,
        None if is_crowded else errors,
        fmt="o",
        color=style.MUTED if is_crowded else style.INK,
        ms=float(np.clip(24 / np.sqrt(len(x)), 1.2, 4)),
        mew=0,
        elinewidth=float(np.clip(6 / np.sqrt(len(x)), 0.3, 0.9)),
        zorder=1.5 if is_crowded else 4,
        rasterized=len(x) > MOST_VECTOR_POINTS,
    )


def _fix_height(ax: Axes, best: Floats) -> None:
    """The data set the range. The best curve may widen it a little, but no pole or rival may."""
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(np.array(ax.get_ylim()))
    height = high - low
    if len(shown := scale.transform(best[np.isfinite(best)])):
        low = np.clip(shown.min() - height / 25, low - height / 4, low)
        high = np.clip(shown.max() + height / 25, high, high + height / 4)
    ax.set_ylim(*scale.inverted().transform(np.array([low, high])))


def _draw_curve(ax: Axes, grid: np.ndarray, rival: Rival, place: int, base: Any) -> tuple[Any, Any]:
    colour, depth = style.SERIES[place], 3 - place / 10
    band = ax.fill_between(
        grid, *(rival.band - base), color=colour, alpha=0.2, lw=0, zorder=depth - 1
    )
    (line,) = ax.plot(
        grid, rival.median - base, color=colour, ls=DASHES[place], lw=1.4, zorder=depth
    )
    return band, line


def _draw_residuals(
    ax: Axes, table: Table, residuals: Floats, grid: np.ndarray, rivals: list[Rival], log_y: bool
) -> None:
    """The rivals' curves are drawn too, less the best one, to show where they part from it."""
    errors, label = table.errors, "residual"
    is_divided = errors is not None and (log_y or errors.max() > UNEVEN_ERRORS * errors.min())
    if errors is not None and is_divided:
        residuals, errors, label = (
            residuals / errors,
            np.ones(len(errors)),
            "residual / \N{GREEK SMALL LETTER SIGMA}",
        )
    _draw_data(ax, table.x, residuals, errors)
    reach = 1.12 * np.nanmax(np.abs(residuals) + (0 if errors is None else errors))
    ax.set_ylim(-reach or -1, reach or 1)
    if is_divided:
        ax.axhline(0, color=style.SERIES[0], lw=1.4, zorder=3)
    for place, rival in enumerate(() if is_divided else rivals):
        if (np.abs(rival.median - rivals[0].median) > reach).mean() < MOST_OUT_OF_SIGHT:
            band, _ = _draw_curve(ax, grid, rival, place, rivals[0].median)
            band.set_visible(place == 0)
    ax.yaxis.set_major_locator(MaxNLocator(4, steps=(1, 2, 5, 10), symmetric=True))
    ax.set_ylabel(label)


def _plain_ticks(upper: Axes, lower: Axes, table: Table) -> None:
    for axis in (lower.xaxis, upper.yaxis):
        low, high = axis.get_view_interval()
        if axis.get_scale() == "log" and low >= 1e-4 and high < 1e5:
            subs = (1, 2, 5) if high / low < style.NARROW_LOG_RANGE else (1,)
            axis.set_major_locator(LogLocator(subs=subs))
            axis.set_major_formatter(lambda value, _: f"{value:g}")
            axis.set_minor_formatter(NullFormatter())
    for axis in (lower.xaxis, lower.yaxis, upper.yaxis):
        if isinstance(formatter := axis.get_major_formatter(), ScalarFormatter):
            formatter.set_useMathText(True)
        axis.get_offset_text().set(color=style.INK, size=style.SMALL)
    if table.x.dtype.kind == "M":
        style.concise_dates(lower)
    for label in (upper.yaxis.label, lower.yaxis.label, lower.xaxis.label):
        label.set(color=style.INK, size=style.SMALL + 1)
    upper.figure.align_ylabels([upper, lower])


def _label(comparison: Comparison, result: Result) -> str:
    # The axis names the response, but a regression's "1" or "x" would mean little without it.
    curve = result.name.partition("~")[2].strip()
    is_curve = result.predictor is not None and result.predictor.kind == "curves"
    name = style.shortened(curve if curve and is_curve else result.name, LONGEST_LABEL)
    if not result.trusted:
        return f"{name}: not trusted"
    is_alone = len(comparison.results) == 1
    return name if is_alone else f"{name}: {text.model_probability(comparison, result.name)}"


def _place_legend(ax: Axes, handles: list[Any], labels: list[str], level: float) -> None:
    """Inside the axes if there is room, and otherwise above them."""
    what = "band" if len(labels) == 1 else "bands, and each model's probability"
    title = f"{level_percent(level)} {what}"

    def legend(**where: Any) -> Legend:
        made = ax.legend(
            handles,
            labels,
            title=title,
            alignment="left",
            frameon=False,
            fontsize=style.SMALL,
            title_fontsize=style.SMALL - 1,
            handlelength=2.4,
            labelspacing=0.35,
            **where,
        )
        made.get_title().set_color(style.MUTED)
        for each in made.get_texts():
            each.set(color=style.INK, **style.LITERAL)
        return made

    inside = legend(loc="best")
    inside.set_in_layout(False)
    ax.figure.figure.draw_without_rendering()  # The outer one, if this is a subfigure.
    box, frame = inside.get_window_extent(), ax.get_window_extent()
    marks = np.vstack([ax.transData.transform(line.get_xydata()) for line in ax.lines])
    if box.count_contains(marks) or box.width > frame.width:
        side = "right" if ax.yaxis.get_offset_text().get_text() else "left"  # Clear of a 1e-15.
        corner = int(side == "right"), 1
        legend(loc=f"lower {side}", bbox_to_anchor=corner, borderaxespad=0.3, borderpad=0)
