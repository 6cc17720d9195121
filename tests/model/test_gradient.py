"""Gradients: their check, their way back through the priors, and models given as a log density."""

import numpy as np
import pytest
from scipy import stats

import marglik as ml
from marglik.preflight import check_model
from marglik.priors.batched import Batched
from marglik.priors.spaces.joint import JointPrior
from tests.priors.test_families import EVERY

PARENTS = {
    "m": ml.Normal(0, 1),
    "s": ml.LogNormal(0, 0.3),
    "v": lambda p: ml.Normal(p["m"], p["s"], shape=3),
    "sd": ml.HalfNormal(1, shape=3),
    "cor": ml.LKJ(3, 2),
}
MATRIX = np.arange(6.0).reshape(2, 3)


def untraced(value):
    return Batched(value.rows) if isinstance(value, Batched) else value


DEPENDENT = [
    lambda p: ml.Normal(p["v"][[0, 0, 2, 1]], p["s"] ** 1.5),
    lambda p: ml.Normal(np.repeat(p["v"], 2).reshape(3, 2).T, [[p["s"]], [2.0]]),
    lambda p: ml.Normal(MATRIX @ p["v"] + np.cumsum(p["v"])[1:], np.linalg.norm(p["sd"])),
    lambda p: ml.Normal(
        np.concatenate([[0.0, p["m"]], p["v"]]), np.prod(p["sd"]) + np.max(p["sd"])
    ),
    lambda p: ml.Cauchy(p["v"].mean(), np.where(p["m"] > 0, np.sqrt(p["m"]), np.exp(p["m"]))),
    lambda p: ml.Uniform(p["m"], p["m"] + p["sd"] / p["s"]),
    lambda p: ml.Gamma(1 + p["s"], rate=p["sd"]),
    lambda p: ml.Beta(p["s"], 2 * p["s"], shape=2),
    lambda p: ml.StudentT(2 + p["s"], p["v"], p["s"]),
    lambda p: ml.TruncatedNormal(p["m"], p["s"], low=np.tanh(p["v"])),
    lambda p: ml.MultivariateNormal(p["v"], np.outer(p["sd"], p["sd"]) * p["cor"], shape=4),
    lambda p: ml.MultivariateNormal(0, np.diag(p["sd"]) @ p["cor"] @ np.diag(p["sd"])),
    lambda p: ml.Dirichlet(1 + p["sd"]),
    lambda p: ml.Ordered(ml.Normal(p["m"], p["s"]), 3),
    lambda p: ml.LKJ(3, 1 + p["s"]),
    lambda p: ml.Ball(2, p["s"]),
    lambda p: stats.laplace(p["v"][0], p["s"]),
    lambda p: ml.Normal(0, p["s"] if p["m"] > 0 else 2 * p["s"]),
    lambda p: ml.Normal(untraced(p["v"]), p["s"]),
]


@pytest.mark.parametrize("entry", [each for each in EVERY if not each.is_discrete] + DEPENDENT)
def test_a_slope_is_pulled_back_as_differences_say(entry):
    space, rng = JointPrior({**PARENTS, "x": entry}), np.random.default_rng(0)
    z, direction = rng.normal(size=(2, 6, space.ndim))
    values, pull_back = space.values_and_pull_back(z)
    slopes = {name: rng.normal(size=value.shape) for name, value in values.items()}
    ahead, behind = space.values(z + 1e-6 * direction), space.values(z - 1e-6 * direction)
    seen = sum((slopes[k] * (ahead[k] - behind[k])).reshape(6, -1).sum(axis=1) for k in values)
    np.testing.assert_allclose((pull_back(slopes) * direction).sum(axis=1), seen / 2e-6, rtol=1e-5)


PRIOR = {"a": ml.Normal(0, 3), "s": ml.HalfNormal(2), "v": ml.Normal(0, 1, shape=40)}


def log_likelihood(p):
    return -0.5 * ((p["v"] - 1) ** 2).sum(axis=-1) / p["s"] ** 2 + np.sin(p["a"])


def gradient(p):
    s = np.asarray(p["s"])
    squares = ((p["v"] - 1) ** 2).sum(axis=-1)
    return {"a": np.cos(p["a"]), "s": squares / s**3, "v": (1 - p["v"]) / s[..., None] ** 2}


def check(model):
    points = model.space.sample(5, np.random.default_rng(0))
    return check_model(model, points, tol=0.01, at_posterior=False)[1]


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("name", PRIOR)
@pytest.mark.parametrize("factor", [0, 1.05, -1, np.nan])
def test_a_wrong_gradient_names_its_parameter(vectorized, name, factor):
    def wrong(p):
        return gradient(p) | {name: factor * gradient(p)[name]}

    with pytest.raises(ml.ModelError, match=f"gradient for '{name}'"):
        ml.evidence(ml.Model(PRIOR, log_likelihood, gradient=wrong, vectorized=vectorized))


def test_a_right_gradient_passes_in_few_calls_and_in_float32():
    assert check(ml.Model(PRIOR, log_likelihood, gradient=gradient, vectorized=True)) <= 25
    for offset in 0, 1e4, 1e7:
        rounded = lambda p, c=offset: np.float32(log_likelihood(p) - c)  # noqa: E731
        assert check(ml.Model(PRIOR, rounded, gradient=gradient)) > 0


@pytest.mark.parametrize(
    ("output", "message"),
    [({"b": 1.0}, "not a parameter"), ({"v": 1.0}, r"'v' the shape \(\)"), (1.0, "a mapping")],
)
def test_a_gradient_of_the_wrong_form_is_refused(output, message):
    with pytest.raises(ml.ModelError, match=message):
        check(ml.Model(PRIOR, log_likelihood, gradient=lambda p: output))


@pytest.mark.parametrize("names", [None, ["far", "narrow"]])
def test_a_log_density_gives_its_own_normaliser(names):
    centre, sd = np.array([3000.0, -0.2]), np.array([40, 1e-3])
    model = ml.Model.from_log_density(
        lambda x: stats.norm.logpdf(x, centre, sd).sum(axis=1) - 7,
        2,
        gradient=lambda x: (centre - x) / sd**2,
        names=names,
        vectorized=True,
    )
    result = ml.evidence(model, rng=0)
    assert result.trusted
    assert abs(result.log_z + 7) < 4 * result.log_z_error
    with pytest.raises(ml.InputError, match="no named priors"):
        result.with_prior({"x": ml.Normal(0, 1)})
