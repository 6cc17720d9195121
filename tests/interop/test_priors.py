"""The priors that only the adapters use. Their densities are checked in each adapter's tests."""

import numpy as np
import pytest

import marglik as ml
from marglik.interop.priors.censored import Censored, hurdle
from marglik.interop.priors.counts import DirichletMultinomial, Multinomial
from marglik.interop.priors.mixtures import Mixture


@pytest.mark.parametrize(
    "components",
    [
        [ml.Normal(0, 3), ml.Normal(50, 1e-4)],
        [ml.Cauchy(0, 1), ml.Uniform(1e3, 1e3 + 1)],
        [ml.Gamma(0.3, rate=1), ml.LogNormal(10, 0.1)],
        [ml.Gamma(0.01, rate=1), ml.Exponential(mean=1)],  # Its mass is too near 0 for a table.
    ],
)
def test_a_mixture_gives_each_value_its_share_far_into_the_tails(components):
    prior, z = Mixture(np.array([0.999, 0.001]), components), np.linspace(-3, 12, 61)[:, None]
    np.testing.assert_allclose(prior.to_latent(prior.from_latent(z)), z, atol=1e-4)


@pytest.mark.parametrize(
    "prior",
    [
        Censored(ml.Normal(0, 1, shape=2), -0.5, np.array([1, np.inf])),
        hurdle(np.array([0.3, 0.7]), ml.Gamma(0.5, rate=1)),
        Multinomial((2, 3), np.array([4, 100]), np.array([0.2, 0.3, 0.5])),
        DirichletMultinomial((3,), np.array(7), np.array([0.5, 2, 1])),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_a_value_with_many_latents_gets_a_fair_one(prior):
    rng = np.random.default_rng(0)
    values = prior.from_latent(rng.normal(size=(1000, prior.n_latent)))
    latent = prior.to_latent(values, rng)
    np.testing.assert_allclose(prior.from_latent(latent), values, rtol=1e-3)
    np.testing.assert_allclose(latent.mean(axis=0), 0, atol=0.13)
    np.testing.assert_allclose(latent.std(axis=0), 1, atol=0.1)
    assert np.isnan(prior.to_latent(values - 200, rng)).all()
