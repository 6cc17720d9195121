import matplotlib.pyplot as plt
import numpy as np
import pytest

import marglik as ml
from marglik.errors import InputError
from marglik.report import plot_fit

X = np.geomspace(0.1, 100, 15)
Y = 3 + np.log(X) + 0.2 * np.random.default_rng(0).normal(size=len(X))
DATA = {"dose ($)": X, "y": Y, "z": np.cos(X)}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def table():
    formulas = ["y ~ line(log(dose))", "y ~ constant", "y ~ line(log(dose)) + line(z)"]
    return ml.compare(ml.models.curves(DATA, formulas, errors=0.2), rng=0)


def test_it_draws_the_data_the_rivals_and_the_residuals(table):
    upper, lower = plot_fit(table, level=0.68)
    assert (lower.get_xlabel(), upper.get_ylabel(), upper.get_xscale()) == ("dose ($)", "y", "log")
    labels = [text.get_text().split(":")[0] for text in upper.get_legend().get_texts()]
    assert labels == ["line(log(dose))", "constant"]  # The third needs another column.
    best = table[table.best]
    np.testing.assert_allclose(lower.lines[0].get_ydata(), Y - best.predict().median)
    bars, band = upper.collections[:2]
    np.testing.assert_allclose(np.ptp(bars.get_segments(), axis=1)[:, 1], 0.4)
    lowest = band.get_paths()[0].vertices[:, 1].min()
    assert lowest == pytest.approx(best.predict([0.1]).interval(0.68)[0, 0])


def test_it_says_why_there_is_no_figure(table):
    with pytest.raises(InputError, match="one input"):
        plot_fit(table["y ~ line(log(dose)) + line(z)"])
    below_zero = ml.evidence(ml.models.curve(DATA, "y ~ line(z)", errors=0.2))
    with pytest.raises(InputError, match="would hide"):
        plot_fit(below_zero, log="x")


def test_it_serves_a_regression_and_is_in_the_report(tmp_path):
    days = np.datetime64("2024-01-01") + np.arange(len(X))
    table = ml.compare(ml.models.regressions({"x": X, "y": Y}, ["y ~ 1", "y ~ log(x)"]), rng=0)
    assert plot_fit(table)[1].get_xlabel() == "x"
    ml.report.write_report(table, tmp_path / "report.html")
    assert 'alt="Plot: The fit"' in (tmp_path / "report.html").read_text(encoding="utf-8")
    dated = ml.evidence(ml.models.regression({"day": days, "y": Y}, "y ~ day"))
    assert plot_fit(dated)[1].get_xlabel() == "day"
