import numpy as np
import pytest
from scipy import stats

import marglik as ml

jax = pytest.importorskip("jax")
jnp = jax.numpy

X = np.linspace(0, 1, 20)
Y = 0.5 * X + 0.2 + np.random.default_rng(0).normal(size=20)


def line(p, x=X):
    return p["line"][0] * x + p["line"][1]


def test_a_line_with_all_its_functions_written_for_one_point(assert_evidence, assert_gradient):
    offset = 1e7  # In float32, this would round log L to whole numbers.
    model = ml.interop.from_jax(
        {"line": ml.Normal(0, 1, shape=2)},
        lambda p: jax.scipy.stats.norm.logpdf(Y, line(p)).sum() - offset,
        data=Y,
        mock=line,
        derived=lambda p: {"end": p["line"].sum()},
        predict=line,
    )
    assert_gradient(model)
    result = ml.evidence(model, rng=0)
    covariance = np.outer(X, X) + 1 + np.eye(20)
    assert_evidence(result, stats.multivariate_normal.logpdf(Y, cov=covariance) - offset)
    end = (X + 1) @ np.linalg.solve(covariance, Y)
    assert result.draws(2000, 0)["end"].mean() == pytest.approx(end, abs=0.04)
    assert result.predict(np.array([1.0])).mean == pytest.approx([end], abs=0.04)
    assert not jax.config.jax_enable_x64


def root_above_zero(p):
    return -jnp.where(p["x"] > 0, jnp.sqrt(p["x"]), 0.0).sum()


def test_a_gradient_of_nan_stops_only_a_model_that_needs_it(assert_evidence):
    small = ml.interop.from_jax({"x": ml.Uniform(-1, 1)}, root_above_zero)
    assert_evidence(ml.evidence(small, rng=0), np.log(1.5 - 2 / np.e))
    large = ml.interop.from_jax({"x": ml.Uniform(-1, 1, shape=200)}, root_above_zero)
    with pytest.raises(ml.ModelError, match="gradient for 'x' is not finite"):
        ml.evidence(large, rng=0)


def test_a_discrete_parameter_may_be_an_index(assert_evidence):
    model = ml.interop.from_jax({"k": ml.Integer(0, 2)}, lambda p: jnp.array([0.0, -1, -3])[p["k"]])
    assert_evidence(ml.evidence(model, rng=0), np.log(np.exp([0, -1, -3]).mean()))


@pytest.mark.parametrize(
    ("log_likelihood", "message"),
    [
        (lambda p: np.exp(p["x"]), "jax.numpy in place of NumPy"),
        (lambda p: 0.0 if p["x"] > 0 else -1.0, "jnp.where in place of `if`"),
        (lambda p: p["x"] * X, r"the shape \(20,\) instead of one number"),
        (lambda p: p["z"], "KeyError: 'z'"),
    ],
)
def test_a_likelihood_that_jax_cannot_run_is_explained(log_likelihood, message):
    with pytest.raises(ml.ModelError, match=message):
        ml.interop.from_jax({"x": ml.Normal(0, 1)}, log_likelihood)
