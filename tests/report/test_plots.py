import io
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.axes import Axes
from scipy import stats

import marglik as ml
from marglik import report
from tests.report import cases
from tests.results import made

pytestmark = pytest.mark.filterwarnings("error", "ignore:Glyph")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def drawn_text(ax):
    """What a saved figure really shows: typeset mathematics would not come back as written."""
    buffer = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(buffer, format="svg")
    return buffer.getvalue()


def line(ax, label):
    (found,) = (each for each in ax.lines if each.get_label() == label)
    return found.get_xydata().T


def test_probabilities_are_bars_under_literal_names():
    comparison = ml.Comparison(dict(list(cases.fifty().results.items())[:-1]))
    ax = report.plot_probabilities(comparison)
    expected = [comparison.probabilities[name] for name in comparison.ranking[:10]]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(expected)
    text = drawn_text(ax)
    for shown in (*cases.NAMES[1:4], "&lt;script&gt;", "not trusted", "39 more"):
        assert shown in text


def test_a_probability_that_is_open_has_no_bar():
    ax = report.plot_probabilities(ml.Comparison({"a": made.bare(0.0), "b": made.bare(-3.0, 9.0)}))
    assert [bar.get_width() for bar in ax.patches] == [0, 0]
    assert ax.lines[0].get_xdata() == pytest.approx([0, 1], abs=1e-3)


def test_fit_less_penalty_is_log_z():
    comparison = ml.Comparison(
        {"a": made.bare(0.0, penalty=3), "b": made.bare(-1.0), "far": made.bare(-500.0)}
    )
    _, ax = plt.subplots()
    assert report.plot_fit_penalty(comparison, ax=ax) is ax
    assert line(ax, "log Z")[0].tolist() == [0, -1]
    assert line(ax, "fit")[0].tolist() == [3, 1]
    assert "500.0 behind" in drawn_text(ax)


def test_sensitivity_shows_only_what_the_draws_support():
    (sweep,) = made.gaussian_result(noise=5.0).sensitivity()
    factors, change = report.plot_sensitivity(sweep).lines[0].get_xydata().T
    assert np.array_equal(np.isfinite(change), sweep.supported)
    exact = made.gaussian_log_z(factors, noise=5.0) - made.gaussian_log_z(1, noise=5.0)
    assert np.nanmax(np.abs(change - exact) / sweep.log_z_error["gaussian"]) < 4


def test_a_legend_keeps_names_with_underscores_and_dollars():
    text = drawn_text(report.plot_sensitivity(cases.awkward().sensitivity(factors=[0.5, 1, 2])))
    assert "_under_score_" in text
    assert "cost $" in text


def test_the_corner_plot_draws_each_prior():
    axes = report.plot_corner(made.mixed_result(), ["mean", "effect[1]", "n"])
    assert axes.shape == (3, 3)
    x, density = line(axes[0, 0], "prior")
    assert density == pytest.approx(stats.norm.pdf(x))
    x, density = line(axes[1, 1], "prior")
    assert density == pytest.approx(stats.norm.pdf(x, 0, np.sqrt(2)), abs=0.03)
    assert line(axes[2, 2], "prior")[1] == pytest.approx([0, 0.25, 0.25, 0.25, 0.25, 0])


def test_a_parameter_that_spans_decades_is_drawn_by_its_log():
    model = ml.Model({"$s": ml.LogUniform(1e-6, 1e6)}, lambda p: 0 * p["$s"], vectorized=True)
    ((ax,),) = report.plot_corner(made.sampled(model, n=2000))
    assert line(ax, "prior")[1] == pytest.approx(np.full(36, 1 / 12))
    assert ax.get_xscale() == "log"
    assert "$s" in drawn_text(ax)


def test_mock_has_data_a_band_and_residuals():
    result = cases.awkward()
    upper, lower = report.plot_mock(result)
    np.testing.assert_equal(line(upper, "Data"), [result.data_x, result.data])
    assert line(lower, "Data")[1] == pytest.approx(result.data - result.mock)
    assert upper.collections


def test_mock_follows_dates_or_else_itself():
    result = cases.awkward()
    days = np.datetime64("2024-01-01") + np.arange(40)
    assert "Jan" in drawn_text(report.plot_mock(result, days)[1])
    order = np.random.default_rng(0).permutation(40)
    shuffled = replace(result, data_x=None, mock=result.mock[order])
    assert report.plot_mock(shuffled)[1].get_xlabel() == "Mock"


def test_the_path_ends_beside_the_answer_and_the_weights_add_up():
    result = cases.awkward()
    assert line(report.plot_path(result), "answer").ravel().tolist() == [1, result.log_z]
    for steps in report.plot_weights(result).patches:
        assert steps.get_data().values.sum() == pytest.approx(100)


def test_atoms_are_counted_and_placed_over_the_data():
    result = cases.bumps()
    bars = report.plot_counts(result).patches
    assert [bar.get_height() for bar in bars] == list(result.count_probabilities("peaks").values())
    ax = report.plot_components(result)
    assert isinstance(ax, Axes)
    np.testing.assert_equal(line(ax, "Data")[1], result.data)
    expected, edges, _ = ax.figure.axes[1].patches[0].get_data()
    assert expected[np.abs(edges[1:] - 0.3) < 0.1].sum() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    "name", ["corner", "mock", "path", "weights", "counts", "components", "sensitivity"]
)
def test_nothing_to_plot_is_a_clear_error_and_leaves_no_figure(name):
    with pytest.raises(ml.InputError):
        getattr(report, f"plot_{name}")(made.cut_short())
    assert not plt.get_fignums()
