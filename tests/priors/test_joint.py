"""Dependent priors, charts and the unit cube."""

import math

import cloudpickle
import numpy as np
import pytest
from scipy import stats

import marglik as ml
from marglik.priors.base import as_prior
from marglik.priors.spaces.joint import JointPrior
from marglik.priors.spaces.unit_cube import UnitCube

X = np.arange(12.0).reshape(4, 3)
PARENTS = {"a": ml.Normal(0, 1), "s": ml.Gamma(3, rate=2), "v": ml.Uniform(1, 2, shape=3)}
BATCHED = [
    lambda p: ml.Normal(p["a"], p["s"], shape=3),
    lambda p: ml.Normal(p["a"] + X, np.exp(p["a"] / 2)),
    lambda p: ml.Normal(X @ p["v"], p["v"].sum()),
    lambda p: ml.Normal(p["v"][[0, 0, 2]], p["v"][1]),
    lambda p: ml.Normal([p["a"], 0], np.linalg.norm(p["v"])),
    lambda p: ml.Uniform(p["a"], p["a"] + np.where(p["a"] > 0, p["s"], 1)),
    lambda p: ml.Gamma(p["s"], rate=p["v"]),
    lambda p: ml.StudentT(p["s"], p["a"], shape=2),
    lambda p: ml.TruncatedNormal(p["a"], 1, low=p["s"]),
    lambda p: ml.Poisson(10 * p["s"]),
    lambda p: ml.Dirichlet(p["s"] * np.ones(3), shape=2),
    lambda p: ml.Categorical(p["v"] / np.sum(p["v"]), shape=2),
    lambda p: ml.MultivariateNormal(p["v"], p["s"] * np.eye(3) + 0.5),
    lambda p: ml.Ordered(ml.Normal(p["a"], p["s"]), 4),
    lambda p: ml.Ball(2, p["s"]),
    lambda p: stats.norm(p["a"], p["s"]),
    lambda p: stats.laplace(p["v"], scale=p["s"]),
    lambda p: stats.weibull_min(p["s"]),
    lambda p: stats.binom(10, p["v"][0] - 1),
]
ROW_BY_ROW = [
    lambda p: ml.Normal(0, math.exp(p["a"]), shape=2),
    lambda p: ml.Gamma(float(p["s"]), rate=1),
    lambda p: ml.Normal(p["a"], 1) if p["a"] > 0 else ml.Exponential(mean=p["s"]),
    lambda p: ml.Uniform(0, max(p["a"], 0.5)),
    lambda p: ml.Normal(np.sort(p["v"]), 1),
    lambda p: ml.Dirichlet(np.array([p["s"], 1.0])),
    lambda p: stats.Normal(mu=p["a"], sigma=p["s"]),
    lambda p: stats.laplace(float(p["a"])),
]


def normal(n, ndim):
    return np.random.default_rng(0).normal(size=(n, ndim))


@pytest.mark.parametrize("function", BATCHED + ROW_BY_ROW)
@pytest.mark.parametrize("n", [1, 3, 12])  # 3 is also the length of a parameter.
def test_a_dependent_prior_is_its_function_at_each_point(function, n):
    joint = JointPrior({**PARENTS, "x": function})
    assert joint._dependents["x"].takes_batches == (function in BATCHED)
    z = normal(n, joint.ndim)
    values = joint.values(z)
    densities = joint.log_densities(values)["x"]
    for row in range(n):
        prior = as_prior(function({name: values[name][row] for name in PARENTS}))
        expected = prior.from_latent(z[[row], 5:])
        np.testing.assert_allclose(values["x"][[row]], expected, rtol=1e-7)
        assert densities[row] == pytest.approx(prior.log_density(expected)[0], abs=1e-6)
    back = joint.values(joint.to_latent(values, np.random.default_rng(1)))
    np.testing.assert_allclose(back["x"], values["x"], rtol=1e-6)
    assert not joint.beyond_limit(z).any()


def test_parents_that_overflow_do_not_stop_a_run():
    joint = JointPrior({"v": ml.Normal(0, 30), "x": lambda p: ml.Normal(0, np.exp(p["v"]))})
    assert np.isfinite(joint.values(np.array([[-40.0, 1], [40, 3], [0, 1]]))["x"]).all()


def test_a_prior_undefined_only_far_out_is_a_limit_but_nearby_is_an_error():
    def joint(mean):
        return JointPrior({"s": ml.Normal(mean, 1), "x": lambda p: ml.Normal(0, p["s"])})

    z = np.array([[-11.0, 1], [-5, 1], [12, 1]])
    np.testing.assert_allclose(joint(10).values(z)["x"], [10, 5, 22])
    assert joint(10).beyond_limit(z)[:, 1].tolist() == [True, False, False]
    with pytest.raises(ml.PriorError, match=r"'x' at s=-1\.0.*sd must be above 0"):
        joint(4).values(z)


def test_a_dependent_prior_cannot_edit_its_parents():
    def meddle(p):
        p["v"] *= 2
        return ml.Normal(p["v"], 1)

    z = normal(4, 8)
    values = JointPrior({**PARENTS, "x": meddle}).values(z)
    np.testing.assert_allclose(values["x"], 2 * values["v"] + z[:, 5:])
    assert (values["v"] < 2).all()


MIXED = {
    "a": ml.Uniform(-1, 1),
    "n": ml.Normal(0, 2),
    "s": ml.LogUniform(0.1, 10),
    "b": ml.Uniform([[0, 1], [2, 3]], 5),
    "k": ml.Poisson(3),
    "w": ml.Dirichlet([1, 2, 3]),
    "e": lambda p: ml.Normal(p["a"], p["s"], shape=2),
    "l": lambda p: ml.LogNormal(p["e"][0], 1),
    "u": lambda p: ml.Uniform(0, p["l"]) if p["k"] > 2 else ml.HalfCauchy(p["s"]),
    "v": lambda p: ml.MultivariateNormal(p["a"], p["s"] * np.eye(3) + 0.5, shape=2),
    "g": stats.weibull_min([1.5, 2]),
    "t": ml.StudentT(3),
    "o": ml.Ordered(ml.LogUniform(1, 9), 3, shape=2),
    "d": lambda p: ml.Ordered(ml.Normal(p["t"], p["s"]), 4),
}


@pytest.mark.parametrize("space", [JointPrior(MIXED), UnitCube(lambda u: u, 4, False, None)])
@pytest.mark.parametrize("seed", range(6))
def test_charts_invert_and_report_their_jacobian(space, seed):
    space = cloudpickle.loads(cloudpickle.dumps(space))
    mask = np.random.default_rng(seed).random(space.ndim) < (0.5 if seed else 1)
    z, step = normal(6, space.ndim), 1e-5
    points, log_slope = space.to_chart(z, mask)
    back, same_slope = space.from_chart(points, mask)
    np.testing.assert_allclose(back, z, atol=1e-8)
    np.testing.assert_allclose(same_slope, log_slope, atol=1e-7)
    np.testing.assert_array_equal(points[:, ~mask], z[:, ~mask])
    columns = [
        (space.to_chart(z + shift, mask)[0] - space.to_chart(z - shift, mask)[0]) / (2 * step)
        for shift in step * np.eye(space.ndim)
    ]
    jacobian = np.stack(columns, axis=-1)
    np.testing.assert_allclose(np.log(np.diagonal(jacobian, 0, 1, 2)), log_slope, atol=1e-5)
    assert not np.triu(jacobian, 1).any()


def test_natural_forms():
    joint = JointPrior(MIXED)
    z = normal(3, joint.ndim)
    values, (points, _) = joint.values(z), joint.to_chart(z, joint.has_natural)
    flagged = {joint.label(i) for i in np.flatnonzero(~joint.has_natural)}
    assert flagged == {"n", "k", "w"}
    assert [joint.label(i) for i in np.flatnonzero(joint.is_discrete)] == ["k"]
    assert list(values) == list(MIXED)
    np.testing.assert_allclose(points[:, joint.columns["e"]], values["e"])
    np.testing.assert_allclose(points[:, joint.columns["s"]][:, 0], np.log(values["s"]))
    assert "'b[1, 0]'" in joint.describe_limit(5)


@pytest.mark.parametrize(("column", "value"), [(0, 1.5), (-1, -1e3)])
def test_a_chart_point_outside_the_support_is_nan_and_spares_the_other_rows(column, value):
    joint = JointPrior(MIXED)
    z = normal(3, joint.ndim)
    points, _ = joint.to_chart(z, joint.has_natural)
    points[1, column] = value
    back, _ = joint.from_chart(points, joint.has_natural)
    assert np.isnan(back[1]).all()
    np.testing.assert_allclose(back[[0, 2]], z[[0, 2]], atol=1e-8)


def test_the_unit_cube_names_its_limit():
    cube = UnitCube(lambda u: stats.norm.ppf((1 + u) / 2), 2, True, ["a", "b"])
    z = np.array([[5.0, 30.0]])
    assert np.isfinite(cube.values(z)["b"]).all()
    assert cube.beyond_limit(z).tolist() == [[False, True]]
    assert "'b'" in cube.describe_limit(1)
    assert "unit cube" in cube.describe_limit(1)
