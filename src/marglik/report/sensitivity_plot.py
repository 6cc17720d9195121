"""The Bayes factor, or log Z, against the width of each prior."""

import textwrap
from collections.abc import Sequence
from itertools import cycle
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes

from marglik.errors import InputError
from marglik.report import style
from marglik.report.style import FAINT, LITERAL, MUTED, RED, SERIES, SMALL
from marglik.results.comparison import Comparison
from marglik.results.result import Result
from marglik.results.reweighting.sweep import Sweep

NOTE_WIDTH = 72
MOST_REASONS = 2


def plot_sensitivity(
    sweeps: Comparison | Result | Sweep | Sequence[Sweep],
    *,
    show: Literal["bayes_factor", "log_z"] | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """A line for each prior, over the widths that the draws support; rings mark a new winner.

    An arrowhead marks where a line must stop, and a note under the axes says why.

    `show` is "bayes_factor" (the winner against its strongest rival; the default when there is one)
    or "log_z" (its change in the most probable model that has the prior).
    """
    if isinstance(sweeps, Comparison | Result):
        sweeps = sweeps.sensitivity()
    sweeps = [sweeps] if isinstance(sweeps, Sweep) else sweeps
    if not sweeps:
        raise style.NothingToPlot("There is no prior whose width can be swept.")
    choices = ("bayes_factor", "log_z") if sweeps[0].has_rival else ("log_z",)
    show = show or choices[0]  # type: ignore[assignment]
    if show not in choices:
        raise InputError(f"show must be {' or '.join(map(repr, choices))} here, not {show!r}.")
    ax = style.axes_for(ax)
    # Each line is thinner than the last, so that lines which coincide all show.
    thicknesses = np.linspace(1.3, min(0.7 + 0.6 * len(sweeps), 3.5), len(sweeps))[::-1]
    for sweep, colour, thickness in zip(sweeps, cycle(SERIES), thicknesses):
        _draw(ax, sweep, colour, thickness, show == "bayes_factor")
    style.log_x(ax, prefix="\N{MULTIPLICATION SIGN}")
    ax.axvline(1, color=MUTED, lw=0.8, ls=":")
    ax.grid(axis="y", color=FAINT)
    ax.set_xlabel("width of the prior, relative to the one stated")
    if show == "bayes_factor":
        ax.set_ylabel("log B, winner against next")
        _shade_losing_side(ax)
    else:
        ax.set_ylabel("change in log Z")
    if legend:
        style.legend_above(ax, columns=2)
    _say_why_lines_stop(ax, sweeps)
    return ax


def _say_why_lines_stop(ax: Axes, sweeps: Sequence[Sweep]) -> None:
    lines = [
        textwrap.fill(f"{mark} {way} needs a new run: {'; or '.join(reasons)}.", NOTE_WIDTH)
        for mark, way, every in (
            ("◂", "Narrower", [sweep.why_no_narrower for sweep in sweeps]),
            ("▸", "Wider", [sweep.why_no_wider for sweep in sweeps]),
        )
        if (reasons := list(dict.fromkeys(filter(None, every)))[:MOST_REASONS])
    ]
    if lines:
        place: dict[str, Any] = {"xycoords": ax.xaxis.label, "textcoords": "offset points"}
        look: dict[str, Any] = {"ha": "center", "va": "top", "size": SMALL - 1, "color": MUTED}
        ax.annotate("\n".join(lines), (0.5, 0), (0, -4), **place, **look)


def _draw(ax: Axes, sweep: Sweep, colour: str, thickness: float, against_rival: bool) -> None:
    model = sweep.models[0]
    if against_rival:
        values, errors = sweep.log_bayes_factor, sweep.log_bayes_factor_error
    else:
        stated = np.abs(np.log(sweep.factors)).argmin()
        values, errors = sweep.log_z[model] - sweep.log_z[model][stated], sweep.log_z_error[model]
    values = np.where(sweep.supported & np.isfinite(values), values, np.nan)
    errors = np.where(np.isfinite(errors), errors, np.nan)
    where = style.shortened(model, 14) if len(sweep.models) == 1 else f"{len(sweep.models)} models"
    # The space keeps Matplotlib from dropping a label that starts with an underscore.
    label = f" {style.shortened(sweep.parameter, 14)}" + (f" ({where})" if sweep.has_rival else "")
    ax.plot(
        sweep.factors, values, color=colour, lw=thickness, marker=".", ms=2 * thickness, label=label
    )
    ax.fill_between(sweep.factors, values - errors, values + errors, color=colour, alpha=0.2, lw=0)
    if (shown := np.flatnonzero(np.isfinite(values))).size:
        for why, end, mark in ((sweep.why_no_narrower, 0, "<"), (sweep.why_no_wider, -1, ">")):
            if why:
                ax.plot(sweep.factors[shown[end]], values[shown[end]], mark, color=colour, ms=7)
    for turn in sweep.turning_points if against_rival else ():
        ax.plot(
            turn.factor,
            turn.log_bayes_factor,
            "o",
            mfc="white",
            mec=colour,
            mew=1.8,
            ms=8,
            zorder=5,
        )


def _shade_losing_side(ax: Axes) -> None:
    low, high = ax.get_ylim()
    if low > high / 2:
        return  # Zero is so far below that showing it would flatten every line.
    low = min(low, -0.12 * high)
    ax.axhspan(low, 0, color=RED, alpha=0.07, lw=0)
    ax.axhline(0, color=RED, lw=0.8)
    ax.text(
        0.02, 0.02, "data favour a rival", transform=ax.transAxes, color=RED, size=SMALL, **LITERAL
    )
    ax.set_ylim(low, high)
