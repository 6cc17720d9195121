"""Kinds of input that break evidence samplers, each against its exact answer.

Those that need workers or checkpoints are in tests/runtime/.
"""

import itertools
import math
import random

import numpy as np
import pytest
from scipy import special, stats

import marglik as ml

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

UNIT = {"x": ml.Uniform(0, 1)}
SQUARE = {"x": ml.Uniform(0, 1), "y": ml.Uniform(0, 1)}
FORBIDDEN = [-np.inf, -1e30, -1e300, -1.797e308]


def normal(x, mean=0.0, sd=1.0):
    return -0.5 * ((x - mean) / sd) ** 2 - math.log(sd * math.sqrt(2 * math.pi))


def run(prior, log_likelihood, vectorized=True, constraint=None, **keywords):
    model = ml.Model(prior, log_likelihood, vectorized=vectorized, constraint=constraint)
    return ml.evidence(model, rng=0, **keywords)


def assert_right(result, exact):
    assert result.trusted, result.warnings
    assert result.stop_reason == "tol"
    assert result.log_z_error < 0.013
    assert abs(result.log_z - exact) <= 4 * result.log_z_error + 1e-6


def half(forbidden):
    return UNIT, lambda p: np.where(p["x"] > 0.5, forbidden, 0.0)


def island(forbidden):
    def log_likelihood(p):
        inside = (p["x"] ** 2).sum(axis=1) < 25
        return np.where(inside, normal(p["x"]).sum(axis=1), forbidden)

    return {"x": ml.Uniform(-150, 150, shape=2)}, log_likelihood


KNOWN = {
    "flat": (UNIT, lambda p: 0 * p["x"], 0.0),
    "steps": (UNIT, lambda p: np.floor(10 * p["x"]), 7.156045),
    "forbidden half": (*half(-np.inf), -0.693147),
    "small island": (*island(-np.inf), -11.407569),
    "far prior": ({"x": ml.Normal(0, 0.5)}, lambda p: normal(100, p["x"], 0.5), -10000.572365),
    "wide prior": ({"x": ml.Uniform(-1e6, 1e6)}, lambda p: normal(p["x"]), -14.508658),
    "unbounded": (UNIT, lambda p: -0.5 * np.log(p["x"]), 0.693147),
    "angle": ({"t": ml.Angle()}, lambda p: 50 * np.cos(p["t"]), 47.127576),
    "angle as a uniform": (
        {"t": ml.Uniform(0, 2 * np.pi)},
        lambda p: 50 * np.cos(p["t"]),
        47.127576,
    ),
    "integer": ({"n": ml.Poisson(10)}, lambda p: stats.binom.logpmf(3, p["n"], 0.5), -1.963446),
    "integer from SciPy": (
        {"n": stats.poisson(10)},
        lambda p: stats.binom.logpmf(3, p["n"], 0.5),
        -1.963446,
    ),
    "constraint in the likelihood": (
        SQUARE,
        lambda p: np.where(p["x"] + p["y"] < 1, np.log(p["x"] * p["y"]), -np.inf),
        -3.178054,
    ),
}


@pytest.mark.parametrize("kind", KNOWN)
def test_known_answer(kind):
    prior, log_likelihood, exact = KNOWN[kind]
    assert_right(run(prior, log_likelihood), exact)


def test_a_flat_likelihood_is_still_searched():
    assert run(UNIT, lambda p: 0.0, vectorized=False).n_calls > 500


@pytest.mark.parametrize("vectorized", [False, True])
def test_no_parameters(vectorized):
    result = run({}, lambda p: -3.25, vectorized)
    assert (result.log_z, result.log_z_error, result.trusted) == (-3.25, 0, True)


@pytest.mark.parametrize("vectorized", [False, True])
def test_constraint_in_the_prior(vectorized):
    result = run(
        SQUARE, lambda p: np.log(p["x"] * p["y"]), vectorized, lambda p: p["x"] + p["y"] < 1
    )
    assert_right(result, -2.484907)
    assert 0 < result.diagnostics["log_prior_mass_error"] < result.log_z_error


def test_a_constraint_that_allows_a_small_share_of_the_prior():
    result = run(
        {"x": ml.Uniform(0, 1, shape=5)},
        lambda p: np.log(p["x"][:, 0]),
        constraint=lambda p: (np.diff(p["x"]) > 0).all(axis=1),
    )
    assert_right(result, math.log(1 / 6))


def test_a_constraint_that_allows_nothing():
    with pytest.raises(ml.PriorError, match="constraint allowed none"):
        run(UNIT, lambda p: 0 * p["x"], constraint=lambda p: p["x"] > 2)


@pytest.mark.parametrize("forbidden", FORBIDDEN)
def test_nothing_allowed(forbidden):
    with pytest.raises(ml.ModelError, match=r"\d[\d,]{2,} (\w+ )?points") as caught:
        run(UNIT, lambda p: np.full(len(p["x"]), forbidden))
    assert "-1e30" in str(caught.value)


@pytest.mark.parametrize("problem", [half, island])
def test_sentinels_count_as_forbidden(problem):
    results = [run(*problem(forbidden), tol=0.05) for forbidden in FORBIDDEN]
    assert len({(each.log_z, each.log_z_error, each.n_calls) for each in results}) == 1


def fail(x):
    raise ZeroDivisionError("my own mistake")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda x: np.nan, "NaN"),
        (lambda x: np.inf, r"\+inf"),
        (lambda x: np.array([x, x]), "shape"),
        (lambda x: None, "None"),
        (fail, "my own mistake"),
    ],
)
def test_a_bad_value_in_a_corner_is_an_error_that_shows_the_point(bad, message):
    with pytest.raises(ml.ModelError, match=rf"{message}.*x=0\.99"):
        run(UNIT, lambda p: bad(p["x"]) if p["x"] > 0.99 else 0.0, vectorized=False)


@pytest.mark.parametrize(
    "bad",
    [
        lambda p: np.where(p["x"] > 0.99, np.nan, 0.0),
        lambda p: np.where(p["x"] > 0.99, np.inf, 0.0),
        lambda p: p["x"][:, None],
        lambda p: p["x"].sum(),
        lambda p: fail(p["x"]),
    ],
)
def test_a_bad_batch_is_an_error_that_shows_a_point(bad):
    with pytest.raises(ml.ModelError, match=r"x=0\.\d"):
        run(UNIT, bad)


def test_a_broadcasting_slip_is_caught_before_sampling():
    rows = []

    def log_likelihood(p):
        rows.append(len(p["x"]))
        return normal(p["x"] - p["x"].mean())

    with pytest.raises(ml.ModelError, match="batch"):
        run({"x": ml.Normal(0, 1)}, log_likelihood)
    assert sum(rows) < 100


@pytest.mark.parametrize("offset", [1e9, -1e9])
def test_an_offset_moves_log_z_and_not_its_error(offset):
    prior = {"x": ml.Normal(0, 1, shape=3)}
    plain = run(prior, lambda p: normal(p["x"], 1, 0.1).sum(axis=1))
    moved = run(prior, lambda p: normal(p["x"], 1, 0.1).sum(axis=1) + offset)
    assert_right(moved, 3 * normal(1, 0, math.hypot(1, 0.1)) + offset)
    assert moved.log_z_error == pytest.approx(plain.log_z_error, rel=0.5)


def test_a_far_prior_by_unit_cube_is_not_trusted():
    model = ml.Model.from_unit_cube(
        lambda x: normal(20, x[:, 0]), special.ndtri, 1, vectorized=True
    )
    with pytest.warns(ml.UntrustedResultWarning, match="unit cube"):
        assert not ml.evidence(model, rng=0).trusted


def test_a_divergent_integral_stops_and_is_not_trusted():
    with pytest.warns(ml.UntrustedResultWarning):
        assert not run(UNIT, lambda p: -np.log(p["x"])).trusted


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_noisy_likelihood_stops_and_says_so(vectorized):
    noise = np.random.default_rng(0)
    with pytest.raises(ml.ModelError, match="not deterministic"):
        run(UNIT, lambda p: noise.normal(size=np.shape(p["x"])), vectorized)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ml.Uniform(0, np.inf),
        lambda: ml.Uniform(2, 1),
        lambda: ml.Normal(0, 0),
        lambda: ml.Normal(0, -1),
        lambda: stats.norm(0, -1),
        lambda: stats.uniform(0, np.inf),
    ],
)
def test_an_invalid_prior_names_its_parameter(make):
    with pytest.raises(ml.PriorError, match="'slope'"):
        run({"slope": make()}, lambda p: 0 * p["slope"])


@pytest.mark.parametrize(("vectorized", "by_cube"), [*itertools.product([False, True], repeat=2)])
def test_a_meddling_likelihood_changes_nothing(vectorized, by_cube):
    def polite(x):
        return normal(x, 0.5, 0.2).sum(axis=-1)

    def meddling(x):
        value = polite(x)
        x[...] = 7
        np.random.seed(0)  # noqa: NPY002
        random.seed(0)
        return value

    def result(function):
        if by_cube:
            model = ml.Model.from_unit_cube(function, lambda u: u, 2, vectorized)
        else:
            prior = {"x": ml.Uniform(0, 1, shape=2)}
            model = ml.Model(prior, lambda p: function(p["x"]), vectorized=vectorized)
        return ml.evidence(model, rng=0, tol=0.05, effort="quick")

    first, second = result(polite), result(meddling)
    assert first.log_z == second.log_z
    np.testing.assert_array_equal(first.draws(20, rng=0)["x"], second.draws(20, rng=0)["x"])
