"""Thousands of parameters."""

import numpy as np
import pytest

import marglik as ml
from tests.report import cases

pytestmark = pytest.mark.filterwarnings("error")


def test_the_summary_is_short_and_hides_no_scalar():
    lines = cases.many_groups().summary().splitlines()
    assert len(lines) < 40
    starts = [line.split("  ")[0] for line in lines]
    assert {"effect[site 0]", "rate", "noise"} <= set(starts)
    (overview,) = (line for line in lines if "3,000" in line and "at [" in line)
    assert overview.split()[-4:-1] == ["at", "[site", "17]"]


def test_labels_survive_saving_and_a_new_prior(tmp_path):
    cases.many_groups().save(tmp_path / "run.mlk")
    moved = ml.load(tmp_path / "run.mlk").with_prior({"noise": ml.HalfNormal(0.9)})
    assert moved.to_frame().loc["effect[site 17]", "mean"] == pytest.approx(6, abs=0.15)


def test_the_page_is_small_and_shows_the_whole_array(tmp_path):
    ml.report.write_report(cases.many_groups(), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert len(page) < 500_000
    assert page.count("<tr") < 30
    assert all(words in page for words in ("Each element of effect", "array is long", "rate ~"))


def test_plots_of_a_long_array():
    result = cases.many_groups()
    medians = ml.report.plot_array(result, "effect").lines[0].get_ydata()
    assert (len(medians), medians[-1]) == (3000, pytest.approx(6, abs=0.2))
    assert (np.diff(medians) >= 0).all()
    axes = ml.report.plot_corner(result, ["rate", "effect[site 17]"])
    assert [ax.get_xscale() for ax in axes[1]] == ["log", "linear"]
    # A log-uniform prior is level on its log axis, at one over the number of decades.
    assert np.median(axes[0, 0].lines[0].get_ydata()) == pytest.approx(1 / 4)
    with pytest.raises(ml.InputError, match="plot_array"):
        ml.report.plot_corner(result, "effect")
