"""Needs only marglik, pytest and ArviZ, so that it can run against each major version."""

import numpy as np
import pytest
from scipy import stats

import marglik as ml

az = pytest.importorskip("arviz")

DATA = np.array([2.0, -1, 4])
MODEL = ml.Model(
    {"x": ml.Normal(0, 1, shape=3), "rate": ml.Gamma(2, rate=1)},
    lambda p: stats.norm.logpdf(DATA, p["x"]).sum(axis=1) + stats.poisson.logpmf(7, p["rate"]),
    vectorized=True,
    data=DATA,
)


@pytest.fixture(scope="module")
def result():
    return ml.evidence(MODEL, rng=0)


def test_arviz_summarises_the_export(result):
    exported = result.to_arviz()
    summary = az.summary(exported, round_to=6).loc[["x[0]", "x[1]", "x[2]", "rate"]]
    assert (np.abs(summary["mean"] - [1, -0.5, 2, 4.5]) < 5 * summary["mcse_mean"]).all()
    np.testing.assert_allclose(summary["sd"], np.sqrt([0.5, 0.5, 0.5, 2.25]), rtol=0.1)
    assert exported.posterior.attrs["log_z"] == result.log_z
    np.testing.assert_array_equal(exported.observed_data["data"], DATA)


@pytest.mark.parametrize("pick", [lambda each: each, lambda each: each.posterior, az.extract])
def test_an_arviz_object_serves_as_draws(result, pick):
    again = ml.evidence_from_draws(MODEL, pick(result.to_arviz()), rng=0)
    exact = stats.norm.logpdf(DATA, 0, np.sqrt(2)).sum() + stats.nbinom.logpmf(7, 2, 0.5)
    assert again.trusted
    assert again.log_z == pytest.approx(exact, abs=4 * again.log_z_error)


def test_atoms_become_a_count_and_padded_attributes():
    atoms = ml.Atoms({"size": ml.Normal(0, 1)}, count=stats.randint(0, 4))
    model = ml.Model(
        {"parts": atoms},
        lambda p: -0.5 * ((p["parts"]["size"] * p["parts"].active).sum(axis=1) - 2) ** 2,
        vectorized=True,
    )
    posterior = ml.evidence(model, tol=0.1, rng=0).to_arviz().posterior
    present = np.isfinite(posterior["parts_size"].values).sum(axis=-1)
    np.testing.assert_array_equal(present, posterior["parts_count"])
