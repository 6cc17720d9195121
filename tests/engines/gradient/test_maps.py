"""A map must report its own Jacobian, since the weights rest on it."""

import numpy as np
import pytest

from marglik.engines.gradient.maps.curvature import factorised, find_tree, sparse_precisions
from marglik.engines.gradient.maps.features import Features
from marglik.engines.gradient.maps.funnels import Funnels, Pairs
from marglik.engines.gradient.maps.hubs import Hubs
from marglik.engines.gradient.maps.sparsity import Tree
from marglik.engines.gradient.maps.spectral import Spectral
from marglik.engines.gradient.maps.transport import Transport
from marglik.engines.gradient.maps.triangular import Triangular
from marglik.engines.gradient.maps.warps import Skews

NDIM, HUBS = 9, np.array([2, 5])


@pytest.mark.parametrize("kind", ["spectral", "triangular", "funnels"])
def test_a_map_agrees_with_its_differences_and_its_inverse(kind):
    rng = np.random.default_rng(0)
    draws = rng.gamma(3, size=(600, NDIM)).cumsum(axis=1) / 5
    hubs = Hubs.fit(draws, HUBS, np.full(600, 1 / 600))
    tree = Tree.of(rng.integers(NDIM, size=(2, 20)), NDIM).without(HUBS)
    features = Features.dictionary(draws[:, HUBS])
    features = features.only(np.arange(0, len(features), 3))

    def coefficients(columns):
        return 0.02 * rng.normal(size=(len(features), columns))

    means, log_scales, funnels = coefficients(len(tree)), coefficients(len(tree)), None
    body = Triangular(tree, features, means, log_scales, coefficients(len(tree.parents)), None)
    if kind == "spectral":
        axes = np.linalg.qr(rng.normal(size=(len(tree), 3)))[0].T
        body = Spectral(tree.order, features, means, log_scales, axes, coefficients(3))
    if kind == "funnels":
        pairs, terms = Pairs(np.array([0, 7]), np.array([3, 1]), HUBS), rng.normal(size=(2, 2, 17))
        funnels = Funnels(pairs, draws.mean(axis=0), draws.std(axis=0), np.ones(2), 0.02 * terms)
    shifts, log_sizes, bends = rng.uniform(-0.5, 0.5, (3, len(tree)))
    transport = Transport(hubs, body, Skews(shifts, np.exp(log_sizes), bends), funnels)

    x, slope, steps = rng.normal(size=(1, NDIM)), rng.normal(size=(1, NDIM)), 1e-6 * np.eye(NDIM)
    image, ahead, behind = (transport.forward(at) for at in (x, x + steps, x - steps))
    jacobian = (ahead.positions - behind.positions) / 2e-6
    np.testing.assert_allclose(image.log_det(), np.linalg.slogdet(jacobian)[1], atol=1e-6)
    expected = slope @ jacobian.T + (ahead.log_det() - behind.log_det()) / 2e-6
    np.testing.assert_allclose(image.pull_back(slope), expected, atol=1e-6)
    np.testing.assert_allclose(transport.inverse(image.positions), x, atol=1e-8)


@pytest.mark.parametrize(("size", "share"), [(200, 0.004), (200, 0.01), (50, 1)])
def test_a_few_gradients_give_a_whole_hessian_and_its_factor(size, share):
    rng = np.random.default_rng(size)
    design = rng.normal(size=(size, size)) * (rng.random((size, size)) < share)
    design[:, 0] = 1  # an intercept
    precision = np.eye(size) + design.T @ design

    class Normal:
        def slopes(self, x):
            return -x @ precision

    centre, widths = rng.normal(size=(1, size)), np.diag(precision)[None] ** -0.5
    tree = find_tree(Normal(), centre[0], widths[0], rng)
    assert tree.n_colours <= 50
    parts = sparse_precisions(Normal(), centre, Normal().slopes(centre), widths, tree)
    links, log_scales, is_definite = factorised(tree, *parts)
    assert is_definite.all()
    assert -2 * log_scales.sum() == pytest.approx(np.linalg.slogdet(precision)[1], abs=1e-5)
    solved = tree.solved(links, log_scales, (centre @ precision)[:, tree.order])
    np.testing.assert_allclose(solved, centre[:, tree.order], atol=1e-5)
