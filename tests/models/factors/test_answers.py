"""Rows with missing answers, and rows that no normal factors describe."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import marglik as ml
from marglik.models import factor_analysis


def answers(n, gaps=0.0, p=4):
    rng = np.random.default_rng(0)
    rows = 3 + (rng.normal(size=(n, 1)) + rng.normal(size=(n, p))) * np.geomspace(0.1, 30, p)
    return pd.DataFrame(rows, columns=list("abcdef"[:p])).mask(rng.random((n, p)) < gaps)


@pytest.mark.parametrize("mean", [3, None, ml.Normal([1, 2, 3, 4], 5)])
@pytest.mark.parametrize(("n", "gaps"), [(12, 0.4), (90, 0.15)])
def test_the_likelihood_is_the_joint_density_of_the_answers_given(mean, n, gaps):
    rows = answers(n, gaps)
    model = factor_analysis(rows, 2, mean=mean)
    centre, sd = (3, 0) if mean == 3 else mean.parameters if mean else (rows.mean(), rows.std())
    centre, sd = (np.broadcast_to(each, 4) for each in (centre, sd))
    flat = rows.to_numpy().ravel()
    seen = ~np.isnan(flat)
    latent = np.random.default_rng(1).normal(size=(2, model.space.ndim))
    values = model.space.values(latent)
    for log_l, v, noise in zip(model.evaluate(latent), *values.values(), strict=True):
        joint = np.kron(np.eye(n), v @ v.T + np.diag(noise))
        joint += np.kron(np.ones((n, n)), np.diag(sd**2))
        root = stats.Covariance.from_cholesky(np.linalg.cholesky(joint[seen][:, seen]))
        plain = stats.multivariate_normal(np.tile(centre, n)[seen], root)
        assert log_l == pytest.approx(plain.logpdf(flat[seen]), abs=1e-6)


@pytest.mark.parametrize("width", [10, 100, 10_000])
def test_far_out_draws_never_fit_well(width):
    model = factor_analysis(answers(40, 0.2), 2, noise=ml.Gamma(0.1, rate=1))
    latent = width * np.random.default_rng(2).normal(size=(2000, model.space.ndim))
    assert (model.evaluate(latent) < 0).all()


def test_answers_that_are_skipped_when_another_is_high_bias_nothing():
    whole = answers(1000)
    rows = whole.assign(b=whole.b.where(whole.a < 3))
    result = ml.evidence(factor_analysis(rows, 1), tol=0.1, rng=0)
    assert result.trusted
    loadings = result.draws(500, rng=0)["standardised_loadings"].mean(axis=0)
    assert loadings == pytest.approx(np.sqrt(0.5), abs=0.1)


def test_the_notes_say_what_became_of_the_rows():
    rows = answers(50).assign(label="x")
    rows.loc[0, "a"], rows.loc[1, list("abcd")] = np.nan, np.nan
    kept = " ".join(factor_analysis(rows, 1).notes)
    for text in ("Left out 'label'", "1 of 50 rows as empty", "1 of 49 rows lack"):
        assert text in kept
    assert "for missing values" not in kept
    dropped = factor_analysis(rows, 1, missing="drop")
    assert dropped.data == pytest.approx(factor_analysis(rows.dropna(), 1).data)


def test_no_row_need_be_complete():
    rows = answers(60, p=6).mask(np.arange(60)[:, None] % 3 == np.arange(6) % 3)
    model = factor_analysis(rows, 1)
    assert np.isfinite(model.evaluate(np.zeros((1, model.space.ndim)))).all()


def test_a_code_for_missing_answers_is_not_trusted_as_a_factor():
    rows = pd.DataFrame(np.random.default_rng(3).integers(1, 6, (200, 4)), columns=list("abcd"))
    rows.loc[:2] = 99
    with pytest.warns(ml.UntrustedResultWarning, match="3 of 200 rows decide.* such as 99"):
        ml.evidence(factor_analysis(rows, 0), tol=0.1, rng=0)


@pytest.mark.parametrize(
    ("rows", "missing", "message"),
    [
        (answers(30, 0.1), "impute", '"keep" or "drop"'),
        (answers(30).assign(d=[1.0] * 29 + [np.nan]), "keep", "'d' is constant"),
        (answers(30).assign(d=[1.0, 2.0] + [np.nan] * 28), "keep", "'d'"),
        (answers(60, 0.05).assign(total=lambda t: t.c + t.d), "keep", "exactly dependent"),
    ],
)
def test_bad_input_names_its_cause(rows, missing, message):
    with pytest.raises(ml.InputError, match=message):
        factor_analysis(rows, 1, missing=missing)
