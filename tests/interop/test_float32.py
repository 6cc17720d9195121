"""Data that JAX holds in 32 bits, as `jnp.array` does by default."""

import numpy as np
import pytest
from scipy import stats

import marglik as ml

jax = pytest.importorskip("jax")
jnp = jax.numpy

COUNTS = np.random.default_rng(0).poisson(1e6, 30)
EXACT = stats.poisson.logpmf(COUNTS, 1e6).sum()


def poisson_by_hand(counts, rate):
    def add(total, count):
        return total + count * jnp.log(rate) - rate, None

    factorials = jnp.where(counts > 0, jax.scipy.special.gammaln(counts + 1), 0)
    return jax.lax.scan(add, 0 * rate, counts)[0] - jax.nn.relu(factorials).sum()


@pytest.mark.parametrize("kind", [np.int32, np.float32])
def test_captured_counts_keep_their_factorials(kind):
    counts = jnp.array(COUNTS, kind)
    prior = {"rate": ml.Normal(1e6, 1e3)}
    model = ml.interop.from_jax(prior, lambda p: poisson_by_hand(counts, p["rate"]))
    assert model.evaluate(np.zeros((1, 1))) == pytest.approx(EXACT, abs=1e-5)


def test_so_do_those_in_a_numpyro_factor():
    numpyro, counts = pytest.importorskip("numpyro"), jnp.array(COUNTS)

    def program():
        rate = numpyro.sample("rate", numpyro.distributions.Normal(1e6, 1e3))
        numpyro.factor("y", poisson_by_hand(counts, rate))

    model = ml.interop.from_numpyro(program, likelihood_factors=["y"])
    assert model.evaluate(np.zeros((1, 1))) == pytest.approx(EXACT, abs=1e-5)


def test_data_that_rounding_has_spoilt_are_refused():
    def line_through(y):
        return ml.interop.from_jax(
            {"level": ml.Normal(y[0].item(), 1)},
            lambda p: jax.scipy.stats.norm.logpdf(y, p["level"]).sum(),
        )

    noise = np.random.default_rng(0).normal(size=50)
    with pytest.raises(ml.InputError, match="float32, which has rounded them in steps of 1"):
        line_through(jnp.array(1e7 + noise))
    y = jnp.array(288 + noise)
    exact = stats.norm.logpdf(noise, noise[0]).sum()
    assert line_through(y).evaluate(np.zeros((1, 1))) == pytest.approx(exact, abs=1e-3)
