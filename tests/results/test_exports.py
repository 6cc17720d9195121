import re

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import marglik as ml
from marglik.cli.main import app
from marglik.text.latex import escaped
from tests.results import made

AWKWARD = r"[β_1] 50% & $\input{x}#!"


def labelled():
    model = ml.Model(
        {AWKWARD: ml.Uniform(0, 2e-9), "effect": ml.Normal(0, 1, shape=2), "s": ml.HalfNormal(1)},
        lambda p: stats.norm.logpdf([1, 2], p["effect"]).sum(axis=1),
        vectorized=True,
        derived=lambda p: {"gap": p["effect"][:, 1] - p["effect"][:, 0]},
        labels={"effect": [["north east", "north-east"]]},
    )
    return made.sampled(model, n=4000)


def test_latex_holds_the_numbers_and_names_stay_text():
    result = labelled()
    lines = result.to_latex(level=0.68).splitlines()
    assert lines[0].startswith("% model: log Z = ")
    assert r"68\% interval" in lines[3]
    name, estimate, *_ = lines[5].split(" & ")
    assert name == r"{[}$\beta$\_1] 50\% \& \$$\backslash$input\{x\}\#!"
    assert re.fullmatch(
        r"\$[\d.]+ \\times 10\^\{-(9|10)\} \\pm 5\.\d \\times 10\^\{-10\}\$", estimate
    )
    numbers = [float(each) for each in re.findall(r"-?\d+\.\d+", lines[6])]
    sd = 0.5**0.5
    assert numbers == pytest.approx([0.5, sd, 0.5, 0.5 - sd, 0.5 + sd], abs=0.08)
    assert escaped("µm\n\N{GREEK CAPITAL LETTER ALPHA}") == r"$\mu$m$\backslash$nA"


def test_a_comparison_in_latex_shows_what_is_not_trusted(tmp_path):
    table = ml.Comparison({"y ~ x": made.bare(0.0), "y ~ 1": made.bare(-9.0)})
    text = table.to_latex(tmp_path / "table.tex")
    assert text == (tmp_path / "table.tex").read_text("utf-8")
    assert r"y $\sim$ x & $>99.9\%$ & $0.000 \pm 0.010$" in text
    assert "trusted" not in text
    assert r"& NO \\" in ml.Comparison({"a": made.bare(0.0), "b": made.cut_short()}).to_latex()
    assert "{Not trusted.}" in made.cut_short().to_latex()


def test_getdist_reads_the_export(tmp_path):
    getdist = pytest.importorskip("getdist")
    result = labelled()
    result.to_getdist(tmp_path / "chains" / "run")
    samples = getdist.loadMCSamples(str(tmp_path / "chains" / "run"), no_cache=True)
    names, frame = samples.paramNames.names, result.to_frame()
    assert [each.name for each in names][1:] == [
        "effect_north_east",
        "effect_north_east_2",
        "s",
        "gap",
    ]
    assert [each.isDerived for each in names] == [False] * 4 + [True]
    np.testing.assert_allclose(samples.getMeans(), frame["mean"], rtol=1e-9)
    np.testing.assert_allclose(np.sqrt(samples.getVars()), frame["sd"], rtol=1e-9)
    ends = [(samples.ranges.getLower(e.name), samples.ranges.getUpper(e.name)) for e in names]
    assert ends[0] == pytest.approx((0, 2e-9), abs=1e-20)
    assert ends[1:4] == [(None, None), (None, None), (pytest.approx(0), None)]
    assert samples.sampler == "uncorrelated"


def test_the_report_command_writes_both(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ml.Comparison({"y ~ a/b": made.gaussian_result(), "null": made.null_result()}).save("a.mlk")
    done = CliRunner().invoke(app, "report a.mlk --latex t.tex --getdist chains --level 0.9")
    assert done.exit_code == 0
    assert (tmp_path / "t.tex").read_text("utf-8").count(r"\begin{tabular}") == 2
    assert r"90\% interval" in (tmp_path / "t.tex").read_text("utf-8")
    assert ">5%<" in (tmp_path / "report.html").read_text("utf-8")
    assert np.loadtxt("chains/y_a_b.txt").shape == (20_000, 3)


def test_arviz_gets_the_labels():
    pytest.importorskip("arviz")
    effect = labelled().to_arviz().posterior["effect"]
    assert float(effect.sel(effect_dim_0="north-east").mean()) == pytest.approx(1, abs=0.1)
