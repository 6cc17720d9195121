import numpy as np
import pytest

import marglik as ml
from marglik.occam.ordering import DISTANCES, order_data_sets

BETWEEN = {
    "euclidean": lambda a, b: np.sqrt(np.square(a - b).sum(axis=-1)),
    "manhattan": lambda a, b: abs(a - b).sum(axis=-1),
    "chebyshev": lambda a, b: abs(a - b).max(axis=-1),
    "log": lambda a, b: np.sqrt(np.square(np.log(a / b)).sum(axis=-1)),
    "signed": lambda a, b: (a - b).sum(axis=-1),
}


def as_printed(evidence, distance):
    """The appendix, word for word, on a full distance matrix."""
    between = BETWEEN[distance](evidence[:, None], evidence[None])
    np.fill_diagonal(between, np.inf)
    path = [evidence.sum(axis=1).argmin()]
    while len(left := np.setdiff1d(range(len(evidence)), path)):
        last = path[-1]
        rivals = np.append(left, last)
        followers = left[rivals[between[np.ix_(left, rivals)].argmin(axis=1)] == last]
        if len(followers):
            path.append(followers[between[last, followers].argmax()])
        else:
            path.append(left[between[last, left].argmin()])
    return np.array(path[::-1])


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("size", [1, 2, 3, 30, 150])
def test_it_follows_the_appendix(distance, size):
    evidence = np.random.default_rng(size).lognormal(size=(size, 3))
    order = order_data_sets(evidence, distance=distance)
    np.testing.assert_array_equal(order, as_printed(evidence, distance))


@pytest.mark.parametrize("seed", range(5))
def test_merging_ties_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    evidence = rng.random((40, 2))[rng.integers(40, size=70)]
    order = order_data_sets(evidence)
    np.testing.assert_array_equal(evidence[order], evidence[as_printed(evidence, "euclidean")])


@pytest.mark.parametrize("distance", DISTANCES)
def test_rounding_noise_changes_nothing(distance):
    rng = np.random.default_rng(0)
    lattice = rng.integers(1, 7, size=(300, 3)) / 8  # Both the points and their distances tie.
    order = order_data_sets(lattice, distance=distance)
    assert sorted(order) == list(range(300))
    for _ in range(3):
        noisy = lattice * (1 + 1e-13 * rng.normal(size=lattice.shape))
        np.testing.assert_array_equal(order_data_sets(noisy, distance=distance), order)


def test_an_unknown_distance_is_refused():
    with pytest.raises(ml.InputError, match="euclidean"):
        order_data_sets(np.ones((2, 2)), distance="cosine")
