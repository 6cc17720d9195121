import numpy as np
import pytest
from scipy import stats

from marglik.numerics import gaussians
from marglik.numerics.clustering import from_shares, grow, moments_by_share
from marglik.numerics.gaussians import Gaussians


@pytest.mark.parametrize("ndim", [1, 10, 200])
def test_a_component_with_its_heavy_share_has_the_textbook_density(ndim):
    rng = np.random.default_rng(ndim)
    mean, root = rng.normal(size=ndim), np.eye(ndim) + rng.normal(size=(ndim, ndim)) / (4 * ndim)
    x = mean + np.geomspace(0.01, 100, 500)[:, None] * rng.normal(size=(500, ndim))
    core = stats.multivariate_normal(mean, root @ root.T).logpdf(x)
    shape = gaussians.HEAVY_SCALE**2 * root @ root.T
    tail = stats.multivariate_t(mean, shape, gaussians.HEAVY_DEGREES).logpdf(x)
    share = gaussians.HEAVY_SHARE
    exact = np.logaddexp(np.log(1 - share) + core, np.log(share) + tail)
    terms = Gaussians.of(np.zeros(1), mean[None], root[None]).log_terms(x)
    np.testing.assert_allclose(terms[0], exact, rtol=0, atol=1e-6)


@pytest.mark.parametrize("size", [100, 10_000])
def test_moments_of_thin_components_far_apart(size):
    rng = np.random.default_rng(0)
    side = rng.random(size) < 0.5
    x = 1e-6 * rng.normal(size=(size, 3)) + 100 * side[:, None]
    means, covariances = moments_by_share(x, np.array([side, ~side]) + 1e-9)
    for rows, mean, covariance in zip((side, ~side), means, covariances, strict=True):
        np.testing.assert_allclose(mean, x[rows].mean(axis=0), atol=1e-10)
        np.testing.assert_allclose(covariance, np.cov(x[rows].T, bias=True), atol=1e-16)


@pytest.mark.parametrize(("share", "distance"), [(0.5, 6), (0.03, 12), (0.03, 1e6), (0.0, 0)])
def test_a_mixture_splits_at_a_gap_and_only_there(share, distance):
    rng, counts = np.random.default_rng(1), np.ones(600)
    x = rng.normal(size=(600, 4))
    x[: int(600 * share)] += distance / 2
    mixture = grow(from_shares(x, counts[None]), x, counts, overlapping=False)
    expected = [share, 1 - share] if share else [1]
    assert np.sort(np.exp(mixture.log_weights)) == pytest.approx(expected, abs=0.01)
