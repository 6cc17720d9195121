"""Correlated factors, and the gradient of every kind of factor model."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import marglik as ml
from marglik.cli.main import app
from marglik.models import factor_analysis, factor_residuals

GROUPS = [["a", "b", "c"], ["d", "e", "f"]]


def scores(n, correlation=0.6):
    rng = np.random.default_rng(0)
    factors = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], n)
    rows = np.repeat(factors, 3, axis=1) + 0.6 * rng.normal(size=(n, 6))
    return pd.DataFrame(rows * [1, 2, 0.5, 1, 3, 1], columns=list("abcdef"))


def test_the_evidence_is_that_of_a_plain_model():
    rows, noise = scores(80), ml.LogNormal(0, 1, shape=6)
    sums, group = rows.to_numpy().T @ rows.to_numpy(), np.repeat([0, 1], 3)

    def log_likelihood(p):
        v = np.column_stack(
            [p["first"][:, 0], p["rest"][:, :2], p["first"][:, 1], p["rest"][:, 2:]]
        )
        between = np.where(group[:, None] == group, 1, p["r"][:, None, None])
        covariance = v[:, :, None] * v[:, None, :] * between + p["noise"][:, :, None] * np.eye(6)
        misfit = np.einsum("nij,ji->n", np.linalg.inv(covariance), sums)
        return -0.5 * (80 * np.linalg.slogdet(2 * np.pi * covariance).logabsdet + misfit)

    prior = {
        "first": ml.HalfNormal(2, shape=2),
        "rest": ml.Normal(0, 2, shape=4),
        "r": ml.Uniform(-1, 1),
        "noise": noise,
    }
    plain = ml.evidence(ml.Model(prior, log_likelihood, vectorized=True), tol=0.02, rng=0)
    options = {"mean": 0, "loading_sd": 2, "noise": noise, "correlated": True}
    ours = ml.evidence(factor_analysis(rows, loadings=GROUPS, **options), tol=0.02, rng=1)
    assert ours.trusted
    error = np.hypot(ours.log_z_error, plain.log_z_error)
    assert ours.log_z == pytest.approx(plain.log_z, abs=4 * error)
    correlation = ours.draws(2000, rng=0)["factor_correlations"][:, 1, 0].mean()
    assert correlation == pytest.approx(plain.to_frame().loc["r", "mean"], abs=0.02)


@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize(
    "options",
    [
        {"factors": 0},
        {"factors": 2, "mean": 0},
        {"factors": 3, "factor_variance": ml.Gamma(2, rate=1)},
        {"loadings": [["a", "b"], ["c", "d"], ["a", "e", "f"]], "correlated": True},
        {"loadings": [{"a": 1, "b": None}, {"d": 2, "e": None}], "correlated": True, "lkj": 2},
    ],
)
def test_the_gradient_is_the_slope_of_the_likelihood(options, gaps):
    rng = np.random.default_rng(1)
    model = factor_analysis(scores(30).mask(rng.random((30, 6)) < gaps), **options)
    latent, step = rng.normal(size=(2, 4, model.space.ndim))
    values, pull_back = model.space.values_and_pull_back(latent)
    change = model.evaluate(latent + 1e-6 * step) - model.evaluate(latent - 1e-6 * step)
    slopes = pull_back(model.gradient_of(values))
    assert np.vecdot(slopes, step) == pytest.approx(change / 2e-6, rel=1e-4)


def test_the_command_compares_a_structure_with_and_without_correlations(tmp_path):
    scores(200).to_csv(tmp_path / "rows.csv", index=False)
    flags = ["factors", str(tmp_path / "rows.csv"), "--structure", "a,b,c; d,e,f", "--tol", "0.1"]
    done = CliRunner().invoke(app, [*flags, "--seed", "0", "--json", "--out", tmp_path / "a.mlk"])
    assert done.exit_code == 0
    rows = {row["name"]: row for row in json.loads(done.stdout)["models"]}
    best = rows["a,b,c; d,e,f (correlated)"]
    assert best["log_z"] > rows["a,b,c; d,e,f"]["log_z"] + 10
    assert best["factor_correlations"][1][0] == pytest.approx(0.6, abs=0.15)

    saved = ml.load(tmp_path / "a.mlk")
    assert factor_residuals(saved[best["name"]]).gap.abs().max() < 2
    assert factor_residuals(saved["a,b,c; d,e,f"], list("abcdef")).gap["a", "d"] > 4


def test_free_factors_cannot_be_correlated():
    with pytest.raises(ml.InputError, match="need a structure"):
        factor_analysis(scores(30), 2, correlated=True)
