"""How a run went: its annealing path and its weights."""

import numpy as np
from matplotlib.axes import Axes

from marglik.numerics.weights import effective_size
from marglik.report import style
from marglik.report.style import BLUE, FAINT, MUTED, ORANGE, PALE_BLUE, SMALL
from marglik.results.result import Result

WEIGHT_BINS = 40
# Weights further below the mean than this many decades share the lowest bin.
DECADES_SHOWN = 2


def plot_path(result: Result, *, ax: Axes | None = None) -> Axes:
    """log Z as the likelihood is switched on, to the power beta, and the final answer."""
    beta = np.atleast_1d(result.diagnostics.get("path_beta", ()))
    log_z = np.atleast_1d(result.diagnostics.get("path_log_z", ()))
    if len(beta) != len(log_z) or (beta > 0).sum() < 2:
        raise style.NothingToPlot(f"The run for {result.name!r} needed no annealing path.")
    ax = style.axes_for(ax)
    # The engine's path knows nothing of a constraint's normaliser.
    log_z = log_z - result.diagnostics.get("log_prior_mass", 0.0)
    ax.plot(beta[beta > 0], log_z[beta > 0], color=BLUE, marker=".", label="annealing")
    runs = np.atleast_1d(result.diagnostics.get("run_log_z", ()))
    if len(runs):
        runs = runs - result.diagnostics.get("log_prior_mass", 0.0)
        ax.plot(np.ones(len(runs)), runs, "_", color=MUTED, ms=9, label="single runs")
    ax.plot(1, result.log_z, "o", mfc="none", mec=ORANGE, mew=1.8, ms=9, label="answer")
    style.log_x(ax)
    ax.set(xlabel="β, the power of the likelihood", ylabel="log Z")
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.grid(axis="y", color=FAINT)
    style.legend_above(ax)
    return ax


def plot_weights(result: Result, *, ax: Axes | None = None) -> Axes:
    """Where the stored draws and their weight lie. Weight far to the right of the draws is bad."""
    log_weights, weights = result.posterior.log_weights, result.posterior.weights
    if len(weights) < 2 or np.ptp(log_weights) < 1e-9:
        raise style.NothingToPlot(f"{result.name!r} has no unequal weights.")
    ax = style.axes_for(ax)
    relative = np.maximum(weights * len(weights), 10.0**-DECADES_SHOWN)
    edges = np.geomspace(min(relative.min(), 0.1), max(relative.max(), 10), WEIGHT_BINS + 1)
    draws = np.histogram(relative, edges)[0] / len(weights)
    ax.stairs(100 * draws, edges, fill=True, color=PALE_BLUE, label="of the draws")
    share = np.histogram(relative, edges, weights=weights)[0]
    ax.stairs(100 * share, edges, color=BLUE, lw=1.5, label="of the weight")
    facts = [f"{len(weights):,} stored draws", f"worth {effective_size(log_weights):,.0f}"]
    if np.isfinite(k := result.diagnostics.get("pareto_k", np.nan)):
        facts.append(f"Pareto k = {k:.2f}")
    ax.text(0.03, 0.97, "\n".join(facts), transform=ax.transAxes, va="top", size=SMALL, color=MUTED)
    style.log_x(ax)
    ax.set(xlabel="weight, relative to the mean", ylabel="share (%)")
    ax.margins(y=0.3)
    style.legend_above(ax)
    return ax
