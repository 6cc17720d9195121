import numpy as np
import pytest
from scipy import stats

import marglik as ml

X = {"x": ml.Uniform(0, 1)}


@pytest.mark.parametrize(
    ("count", "limits", "expected"),
    [
        (2, {}, [0, 0, 1]),
        (range(1, 3), {}, [0, 0.5, 0.5]),
        ({0: 1, 2: 3}, {}, [0.25, 0, 0.75]),
        (stats.poisson(2), {"min_count": 1, "max_count": 3}, [0, 3 / 8, 3 / 8, 2 / 8]),
        (ml.Poisson(2), {"max_count": 1}, [1 / 3, 2 / 3]),
        (stats.rv_discrete(values=([0, 1], [0.1, 0.9])), {}, [0.1, 0.9]),
    ],
)
def test_ways_to_state_the_count(count, limits, expected):
    assert np.exp(ml.Atoms(X, count, **limits).log_count_prior) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((1, 4, 0), stats.randint(1, 5)),
        ((1, 0, 2.5), stats.poisson(2.5, loc=1)),
        ((2, 8, 3), stats.binom(6, 1 / 3, loc=2)),
        ((1, None, -1), stats.geom(0.5)),
    ],
)
def test_bayesys_families(arguments, expected):
    table = np.exp(ml.Atoms(X, ml.Atoms.bayesys_count(*arguments)).log_count_prior)
    assert table == pytest.approx(expected.pmf(np.arange(len(table))))


@pytest.mark.parametrize(
    ("count", "limits", "message"),
    [
        (stats.norm(), {}, "discrete distribution"),
        (stats.poisson, {}, "discrete distribution"),
        (2.5, {}, "discrete distribution"),
        (stats.poisson(-1), {}, "invalid"),
        (range(-1, 3), {}, "negative"),
        (stats.poisson(5000), {}, "Give max_count"),
        (range(3), {"min_count": 5}, "no count"),
        (3, {"max_count": 10**6}, "max_count must be"),
    ],
)
def test_bad_counts(count, limits, message):
    with pytest.raises(ml.PriorError, match=message):
        ml.Atoms(X, count, **limits)


def test_a_bad_attribute_is_named():
    with pytest.raises(ml.PriorError, match=r"lines\.width"):
        ml.Model({"lines": ml.Atoms({"width": ml.Uniform(2, 1)}, 1)}, lambda p: 0.0)


def test_values_are_padded_with_valid_ones_and_do_not_depend_on_capacity():
    attributes = {
        "x": lambda p: ml.Uniform(p["start"], p["start"] + 1),
        "y": lambda p: ml.Normal(p["x"], 0.01),
        "direction": ml.Sphere(3),
    }
    prior = {"start": ml.Normal(0, 10), "atoms": ml.Atoms(attributes, range(4))}
    space = ml.Model(prior, lambda p: 0.0).space
    points = space.sample(200, np.random.default_rng(0))
    values = space.values(points)
    atoms, offsets = values["atoms"], values["atoms"]["x"] - values["start"][:, None]
    assert ((offsets > 0) & (offsets < 1)).all()
    assert atoms["y"] == pytest.approx(atoms["x"], abs=0.06)
    assert atoms["direction"].shape == (200, 3, 3)
    np.testing.assert_array_equal(space.values(space.widened(points, 9))["atoms"]["y"], atoms["y"])
    each = stats.norm.logpdf(atoms["y"], atoms["x"], 0.01) - np.log(4 * np.pi)
    assert space.log_densities(values)["atoms"] == pytest.approx(
        (each * atoms.active).sum(axis=1) - np.log(4)
    )
