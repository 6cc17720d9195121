import numpy as np
import pytest


@pytest.fixture
def assert_gradient():
    """Compare a model's gradient, pulled back to its latents, with differences of log L."""

    def check(model):
        latent = 0.5 * model.space.sample(2, np.random.default_rng(0))
        values, pull_back = model.space.values_and_pull_back(latent)
        steps = 1e-5 * np.eye(model.space.ndim)[:, None]
        above, below = (
            model.evaluate((latent + sign * steps).reshape(-1, model.space.ndim))
            for sign in (1, -1)
        )
        differences = (above - below).reshape(-1, 2).T / 2e-5
        assert np.abs(differences).min() > 0
        found = pull_back(model.gradient_of(values))
        np.testing.assert_allclose(found, differences, rtol=1e-3, atol=1e-4)
        values, pull_back = model.space.values_and_pull_back(latent[:1])
        np.testing.assert_allclose(pull_back(model.gradient_of(values)), found[:1], rtol=1e-5)

    return check


@pytest.fixture
def assert_evidence():
    def check(result, exact):
        assert result.trusted
        assert result.log_z == pytest.approx(exact, abs=4 * result.log_z_error + 1e-6)
        assert result.log_z_error < 0.015

    return check


@pytest.fixture
def without_a_compiler():
    """PyTensor takes a minute to compile a small model when its cache is empty."""
    with pytest.importorskip("pytensor").config.change_flags(cxx="", mode="FAST_COMPILE"):
        yield
