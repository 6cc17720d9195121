import numpy as np
import pytest

import marglik as ml
from marglik.guesses import guesses_from
from tests.engines.importance.parts import assert_right, log_normal

PRIOR = {"a": ml.Normal(0, 1), "b": ml.Normal(0, 1)}
NEEDLE, WIDTH = (1.234, -0.567), 1e-5


def with_needle(a, b, extra=0.0):
    """Half of the mass lies in a needle that no search could find."""
    broad = log_normal(a, 0, np.hypot(0.3, extra)) + log_normal(b, 0, np.hypot(0.3, extra))
    width = np.hypot(WIDTH, extra)
    return np.logaddexp(broad, log_normal(a, NEEDLE[0], width) + log_normal(b, NEEDLE[1], width))


MODEL = ml.Model(PRIOR, lambda p: with_needle(p["a"], p["b"]), vectorized=True)
EXACT = with_needle(0.0, 0.0, extra=1.0)


def test_a_guess_leads_to_a_needle_and_the_search_finds_the_rest():
    result = ml.evidence(MODEL, rng=0, start={"a": NEEDLE[0] + WIDTH, "b": NEEDLE[1]})
    assert_right(result, EXACT)
    assert_right(ml.evidence(MODEL, rng=1, start=result), EXACT)


def test_poor_guesses_do_not_bias_the_evidence():
    model = ml.Model(PRIOR, lambda p: log_normal(p["a"], 1, 0.1), vectorized=True)
    result = ml.evidence(model, rng=0, start=[{"a": -3}, {"b": 2.5}])
    assert_right(result, log_normal(1, 0, np.hypot(1, 0.1)))


def test_a_fit_with_fewer_components_keeps_them_together():
    prior = {"period": ml.Ordered(ml.Uniform(0, 10), 3), "k": ml.Uniform(0, 9, shape=3)}
    space = ml.Model(prior, lambda p: 0.0).space
    (points,) = guesses_from({"period": [2, 7], "k": [1, 5]}, space)
    values = space.values(points)
    for period, k in ((2, 1), (7, 5)):
        np.testing.assert_allclose(values["k"][np.isclose(values["period"], period)], k)
    assert np.isclose(values["period"], 7).any(axis=0).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ({"c": 1}, "'c', but the model's parameters are 'a', 'b'"),
        ({"a": [1, 2]}, "give a list of them"),
        ({"a": "one"}, "needs numbers for 'a'"),
        ({"a": np.nan}, "'a' outside its prior"),
        ([0.5, 2], "not a float"),
    ],
)
def test_a_guess_that_does_not_fit(start, message):
    with pytest.raises(ml.InputError, match=message):
        ml.evidence(MODEL, start=start)
