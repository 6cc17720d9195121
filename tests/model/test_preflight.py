import numpy as np
import pytest

import marglik as ml
from marglik.engines.choose import choose_engine
from marglik.preflight import check_model

PRIOR = {"a": ml.Normal(0, 1), "v": ml.Normal(0, 1, shape=5)}
POINTS = np.random.default_rng(0).normal(size=(5, 6))  # As many points as "v" has elements.


def sound(p):
    return -((p["v"] - np.asarray(p["a"])[..., None]) ** 2).sum(axis=-1)


def check(function=sound, batch_size=None, vectorized=True, **options):
    model = ml.Model(PRIOR, function, vectorized=vectorized, **options)
    return check_model(model, POINTS, tol=0.01, batch_size=batch_size)


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_sound_model_passes_and_its_calls_are_counted(vectorized):
    seen = []

    def counted(p):
        seen.append(np.size(p["a"]))
        return sound(p)

    options = {"mock": lambda p: p["v"], "constraint": lambda p: p["a"] > 0}
    caveats, calls = check(counted, vectorized=vectorized, **options)
    assert caveats == ()
    assert calls == sum(seen) <= 25


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("batch_size", [None, 8])
@pytest.mark.parametrize(
    "slip",
    [
        lambda p: -((p["v"] - p["a"].mean()) ** 2).sum(axis=-1),
        lambda p: sound(p) - 0.1 * np.sum(p["a"] ** 2),
        lambda p: sound(p) - sound(p).max(),
        lambda p: np.where((p["a"] > 0).any(), -np.inf, sound(p)),
    ],
)
def test_broadcasting_slips(slip, batch_size, offset):
    with pytest.raises(ml.ModelError, match="broadcasting slip") as caught:
        check(lambda p: slip(p) + offset, batch_size)
    assert "deterministic" not in str(caught.value)


def test_a_slip_that_runs_only_because_two_lengths_are_equal():
    with pytest.raises(ml.ModelError, match="broadcasting slip"):
        check(lambda p: -((p["v"] - p["a"]) ** 2).sum(axis=-1))


@pytest.mark.parametrize(
    ("role", "function"),
    [
        ("mock", lambda p: p["v"] * p["a"]),
        ("derived", lambda p: {"share": p["a"] / p["a"].sum()}),
        ("constraint", lambda p: p["a"] >= p["a"].mean()),
    ],
)
def test_slips_in_the_other_functions(role, function):
    with pytest.raises(ml.ModelError, match=f"{role}.*broadcasting slip"):
        check(**{role: function})


def test_a_slip_in_a_prior_transform():
    model = ml.Model.from_unit_cube(lambda x: x.sum(axis=1), lambda u: u / u.sum(), 6, True)
    with pytest.raises(ml.ModelError, match="prior_transform has a broadcasting slip"):
        check_model(model, POINTS, tol=0.01)


@pytest.mark.parametrize("vectorized", [False, True])
def test_noise_is_not_called_a_slip(vectorized):
    rng = np.random.default_rng(0)
    with pytest.raises(ml.ModelError, match="not deterministic"):
        check(lambda p: sound(p) + 0.1 * rng.normal(size=np.shape(p["a"])), vectorized=vectorized)


def test_rounding_that_depends_on_the_batch_is_no_slip():
    assert check(lambda p: 1e9 * sound(p) * (1 + 1e-15 * len(p["a"])))[0] == ()


def test_float32_matters_only_where_it_rounds_by_more_than_tol():
    def single(offset):
        return lambda p: (sound(p) - offset).astype(np.float32).astype(float)

    (caveat,), _ = check(single(1e6))
    assert caveat.code == "float32_rounding"
    assert check(single(100))[0] == ()
    assert check(lambda p: np.floor(p["a"]) + 1e6)[0] == ()
    assert check(lambda p: 0 * p["a"] + 1e9)[0] == ()
    model = ml.Model(PRIOR, single(1e6), vectorized=True)
    assert check_model(model, POINTS, tol=0.01, at_posterior=False)[0] == ()


def test_forbidden_points_are_not_given_to_mock():
    assert check(lambda p: np.full(len(p["a"]), -np.inf), mock=lambda p: 1 / 0)[0] == ()


def test_a_large_model_without_a_gradient_is_told_at_once_what_would_help():
    def model(size):
        return ml.Model({"x": ml.Normal(0, 1, shape=size)}, lambda p: -p["x"] @ p["x"])

    with pytest.raises(ml.InputError, match=r"20,000 parameters.*gradient="):
        ml.evidence(model(20_000))
    with pytest.warns(UserWarning, match="300 parameters.*gradient="):
        choose_engine(model(300), 0.01, "normal")
