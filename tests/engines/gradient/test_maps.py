"""A map must report its own Jacobian, since the weights rest on it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from marglik.engines.gradient.maps import roots
from marglik.engines.gradient.maps.transport import Hubs, Transport
from marglik.engines.gradient.maps.warps import Skews

REST, HUBS = 7, 2


@pytest.mark.parametrize("kind", ["spectral", "few axes", "many axes"])
def test_a_map_agrees_with_its_differences_and_its_inverse(kind, monkeypatch):
    rng, ndim = np.random.default_rng(0), REST + HUBS
    draws = rng.gamma(3, size=(600, HUBS)) @ [[1, 0.3], [0, 1]]
    hubs = Hubs.fit(draws, np.full(600, 1 / 600), 3, draws[:0])
    n_features = hubs.features.at(draws[:1]).size

    def coefficients(columns):
        return 0.05 * rng.normal(size=(n_features, columns))

    root = roots.SpectralRoot(np.linalg.qr(rng.normal(size=(REST, 3)))[0].T, coefficients(3))
    if kind != "spectral":
        monkeypatch.setattr(roots, "FEW_AXES", REST if kind == "few axes" else 0)
        factor = (
            2 * np.eye(REST)
            + np.tril(rng.normal(size=(REST, REST)), -1) * (np.arange(REST) > 3)[:, None]
        )
        root = roots.SparseRoot.of(sparse.csc_array(factor))
        root = replace(root, log_scales=coefficients(len(root.axes)))
    skews = Skews(rng.uniform(-0.5, 0.5, REST))
    transport = Transport(
        rng.permutation(ndim), hubs, coefficients(REST), coefficients(REST), root, skews
    )

    x, slope, steps = rng.normal(size=(1, ndim)), rng.normal(size=(1, ndim)), 1e-6 * np.eye(ndim)
    image, ahead, behind = (transport.forward(at) for at in (x, x + steps, x - steps))
    jacobian = (ahead.positions - behind.positions) / 2e-6
    np.testing.assert_allclose(image.log_det(), np.linalg.slogdet(jacobian)[1], atol=1e-6)
    expected = slope @ jacobian.T + (ahead.log_det() - behind.log_det()) / 2e-6
    np.testing.assert_allclose(image.pull_back(slope), expected, atol=1e-6)
    np.testing.assert_allclose(transport.inverse(image.positions), x, atol=1e-8)
