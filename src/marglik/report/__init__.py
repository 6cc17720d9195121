"""Plots, each returning Matplotlib axes, and the HTML page that gathers them."""

from marglik.report.array_plot import plot_array
from marglik.report.atom_plots import plot_components, plot_counts
from marglik.report.comparison_plots import plot_fit_penalty, plot_probabilities
from marglik.report.corner_plot import plot_corner
from marglik.report.fit_plot import plot_fit
from marglik.report.mock_plot import plot_mock
from marglik.report.page import write_report
from marglik.report.run_plots import plot_path, plot_weights
from marglik.report.sensitivity_plot import plot_sensitivity

__all__ = [
    "plot_array",
    "plot_components",
    "plot_corner",
    "plot_counts",
    "plot_fit",
    "plot_fit_penalty",
    "plot_mock",
    "plot_path",
    "plot_probabilities",
    "plot_sensitivity",
    "plot_weights",
    "write_report",
]
