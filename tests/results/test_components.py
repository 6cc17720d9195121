import numpy as np
import pytest

from marglik.priors.atoms.values import AtomValues
from marglik.results.components import summarise_components


def shuffled_draws(n=1500):
    """Two sure lines at one place, one elsewhere, a doubtful one, and a rare stray."""
    rng = np.random.default_rng(0)
    x = rng.normal([10, 10, 50, 30, 0], [0.1, 0.1, 0.3, 0.5, 1], (n, 5))
    x[:, 4] = rng.uniform(0, 100, n)
    flux = rng.normal([3, 20, 8, 2, 0.5], 0.1, (n, 5))
    active = rng.random((n, 5)) < [1, 1, 1, 0.4, 0.03]
    order = np.argsort(~active + 0.9 * rng.random((n, 5)), axis=1)
    x, flux, active = (np.take_along_axis(each, order, 1) for each in (x, flux, active))
    return AtomValues({"x": x, "flux": flux}, active)


def test_components_survive_label_switching():
    found = summarise_components(shuffled_draws(), np.ones(1500))
    found = sorted(found, key=lambda component: component.mean["flux"])
    assert [c.mean["flux"] for c in found] == pytest.approx([2, 3, 8, 20], abs=0.05)
    assert [c.median["x"] for c in found] == pytest.approx([30, 10, 50, 10], abs=0.1)
    assert [c.sd["x"] for c in found] == pytest.approx([0.5, 0.1, 0.3, 0.1], rel=0.15)
    assert [c.probability for c in found] == pytest.approx([0.4, 1, 1, 1], abs=0.04)
    assert (found[2].low["x"], found[2].high["x"]) == pytest.approx((49.41, 50.59), abs=0.1)


def test_weights_count():
    draws = shuffled_draws()
    found = summarise_components(draws, (draws.count == 3).astype(float))
    assert [component.probability for component in found] == [1, 1, 1]


def test_no_atoms_and_constant_array_attributes():
    atoms = {"pair": np.ones((5, 1, 2))}
    assert summarise_components(AtomValues(atoms, np.zeros((5, 1), bool)), np.ones(5)) == ()
    (only,) = summarise_components(AtomValues(atoms, np.ones((5, 1), bool)), np.ones(5))
    assert only.mean["pair"].tolist() == [1, 1]
    assert str(only).startswith("probability 1.00: pair = [1 1]")


@pytest.mark.parametrize("sd", [0.3, 1, 1.5, 4])
@pytest.mark.parametrize(("origin", "step"), [(0, 1), (1.7e15, 0.25)])
def test_a_component_is_not_split_among_the_values_of_a_coarse_attribute(sd, origin, step):
    x = origin + step * np.random.default_rng(0).normal([20, 60], sd, (1000, 2)).round()
    found = summarise_components(AtomValues({"x": x}, np.ones(x.shape, bool)), np.ones(1000))
    assert [c.probability for c in found] == pytest.approx([1, 1], abs=0.02)


def test_neighbouring_channels_stay_apart():
    x = np.random.default_rng(0).permuted(np.tile([5, 6, 7], (500, 1)), axis=1)
    found = summarise_components(AtomValues({"x": x}, np.ones(x.shape, bool)), np.ones(500))
    assert [(c.probability, c.mean["x"]) for c in found] == [(1, 5), (1, 6), (1, 7)]


def test_a_constant_attribute_changes_nothing():
    draws = shuffled_draws()
    more = AtomValues({**draws, "unit": np.full(draws.active.shape, 2.5)}, draws.active)
    plain, found = (summarise_components(each, np.ones(1500)) for each in (draws, more))
    assert [c.probability for c in found] == [c.probability for c in plain]


@pytest.mark.parametrize("channels", [2, 3, 4, 7])
def test_a_component_that_is_flat_over_a_few_channels_is_one(channels):
    x = np.random.default_rng(0).integers(channels, size=(1000, 1))
    (only,) = summarise_components(AtomValues({"x": x}, np.ones(x.shape, bool)), np.ones(1000))
    assert only.probability == 1
