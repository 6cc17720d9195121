"""Areas, widths that lines share, and predictions."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import marglik as ml
from benchmarks.searches.atoms import log_exponential_flux
from benchmarks.suite.case import midpoints
from marglik.models._peaks.line_checks import check_lines
from marglik.models._peaks.lines import measure_lines
from marglik.priors.atoms.values import AtomValues
from marglik.results.components import Component
from tests.models.peaks.test_model import X, command, gaussian, likely, noise

GAUSSIAN_AREA = np.sqrt(np.pi / np.log(16))


def test_one_line_of_a_shared_width_against_a_grid(tmp_path):
    y = 6 * gaussian(X, 4, 1.2) + noise()
    options = {"noise": 1, "baseline": None, "widths": (0.3, 3), "height": 5, "count": range(2)}
    model = ml.models.peaks(pd.Series(X, name="nm"), y, width_law="shared", **options)
    result = ml.evidence(model, tol=0.2, rng=0)

    widths = np.exp(midpoints(np.log(0.3), np.log(3), 100))[:, None]
    shapes = gaussian(X, midpoints(0, 10, 400)[:, None], widths[..., None])
    slope, curvature = shapes @ y, np.square(shapes).sum(axis=2)
    terms = log_exponential_flux(slope, curvature, 5)
    log_z = np.logaddexp(0, special.logsumexp(terms) - np.log(terms.size)) - np.log(2)
    assert result.trusted
    assert abs(result.log_z - log_z - stats.norm.logpdf(y).sum()) < 4 * result.log_z_error

    heights = special.softmax(terms) * (slope - 1 / 5) / curvature
    result.save(tmp_path / "run.mlk")
    for each in (result, ml.load(tmp_path / "run.mlk")):
        (line,) = likely(each)
        area = GAUSSIAN_AREA * (heights * widths).sum()
        assert line.mean["area"] == pytest.approx(area, abs=0.15 * line.sd["area"])
        curve = each.predict({"nm": X})
        np.testing.assert_allclose(curve.mean, np.tensordot(heights, shapes), atol=0.08)
        new = each.predict([4.0, 50.0], observations=True)
        assert new.sd[0] == pytest.approx(np.hypot(1, each.predict([4.0]).sd[0]), rel=0.1)
        assert np.isnan(new.mean[1])


@pytest.mark.parametrize("law", ["free", "shared", "smooth"])
@pytest.mark.parametrize("shape", ["gaussian", "lorentzian", "voigt"])
def test_predictions_agree_with_the_likelihood(shape, law):
    y, kind = np.random.default_rng(0).poisson(9, 60), "poisson" if law == "smooth" else None
    model = ml.models.peaks(X**1.5, y, shape=shape, width_law=law, noise=kind, height=1)
    p = model.space.values(model.space.sample(20, np.random.default_rng(0)))
    np.testing.assert_allclose(model.predict(p, {"x": X**1.5}), model.mock(p), atol=2e-3)


@pytest.mark.parametrize("shape", ["gaussian", "lorentzian", "voigt"])
def test_an_area_is_the_integral_of_its_line_even_if_draws_split_it(shape):
    rng, n = np.random.default_rng(0), 1000
    part = np.where(np.arange(n) % 4 == 0, rng.uniform(0.2, 0.8, n), 1.0)
    values = {
        "centre": rng.normal(0, 1e-3, (n, 2)),
        "width": rng.normal(2, 1e-3, (n, 2)),
        "height": rng.normal(5, 1e-3, (n, 1)) * np.column_stack([part, 1 - part]),
    } | ({"lorentzian_share": np.full((n, 2), 0.4)} if shape == "voigt" else {})
    atoms = AtomValues(values, np.column_stack([part > 0, part < 1]))
    (line,) = measure_lines(atoms, np.full((n, 2), 0.5), np.ones(n), shape, rough=True)

    x = np.linspace(-2000, 2000, 40_001)
    predictor = ml.models.peaks(x, noise(size=len(x)), shape=shape, baseline=None).predict
    area = np.trapezoid(predictor({"peaks": atoms.take([0])}, {"x": x})[0], x)
    assert line.probability > 0.99
    assert (line.mean["area"], line.mean["counts"]) == pytest.approx((area, 2 * area), rel=2e-3)
    assert line.mean["height"] == pytest.approx(5, rel=1e-3)


def line(centre, width, width_sd=0.1, probability=1.0):
    mean = {"centre": centre, "width": width}
    return Component(probability, mean, {"width": width_sd}, mean, mean, mean)


@pytest.mark.parametrize(
    ("lines", "codes"),
    [
        ([line(20, 3), line(50, 9), line(52, 8)], []),
        ([line(20, 1.02, 0.02)], ["width_at_limit"]),
        ([line(50, 32.5, 0.5)], ["peak_like_baseline"]),
        ([line(3, 20)], ["peak_like_baseline"]),
        ([line(50, 3), line(50.2, 9)], ["line_shape"]),
        ([line(20, 2), line(70, 2.2), line(40, 20, 6, 0.7)], ["broad_peak"]),
    ],
)
def test_lines_that_are_signs_of_a_fault(lines, codes):
    found = check_lines(lines, np.arange(100.0), "gaussian", (1, 33))
    assert [caveat.code for caveat in found] == codes


@pytest.mark.slow
def test_a_width_that_varies_smoothly_is_recovered():
    x, centres = np.linspace(0, 10, 150), np.array([1, 3, 5, 7, 9])
    widths = 0.4 * np.exp(0.5 * (centres / 5 - 1))
    y = 20 * gaussian(x[:, None], centres, widths).sum(axis=1) + noise(size=150)
    model = ml.models.peaks(x, y, noise=1, baseline=None, width_law="smooth")
    result = ml.evidence(model, tol=0.3, rng=0)
    assert result.trusted
    for found, width in zip(likely(result), widths, strict=True):
        assert abs(found.mean["width"] - width) < 4 * found.sd["width"] < 0.4 * width
        assert abs(found.mean["area"] - 20 * GAUSSIAN_AREA * width) < 4 * found.sd["area"]


@pytest.mark.slow
def test_the_command_measures_the_lines_of_a_gamma_spectrum(data_file, tmp_path):
    flags = "--range", "570", "680", "--noise=poisson", "--width-law=shared", "--json"
    done = command(data_file("gamma_hpge.csv"), *flags, f"--predict={tmp_path / 'curve.csv'}")
    assert done.returncode == 0, done.stderr
    (model,) = json.loads(done.stdout)["models"]
    lines = [each for each in model["components"] if each["probability"] > 0.99]
    assert [each["centre"] for each in lines] == pytest.approx([583.2, 609.3, 661.7], abs=0.1)
    assert max(each["width"] for each in model["components"]) < 1.5
    keV, counts = np.loadtxt(data_file("gamma_hpge.csv"), delimiter=",", skiprows=1).T
    for each in lines:
        distance = np.abs(keV - each["centre"])
        gross, level = counts[distance < 2], np.median(counts[(distance > 2) & (distance < 12)])
        assert abs(each["counts"] - (gross - level).sum()) < 3 * np.sqrt(gross.sum())
    curve = pd.read_csv(tmp_path / "curve.csv")
    assert curve["keV"][curve["mean"].idxmax()] == pytest.approx(609.3, abs=0.2)
