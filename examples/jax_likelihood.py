"""A jitted JAX likelihood, used as it is. Run with: python examples/jax_likelihood.py

Or from the command line: marglik run examples/jax_likelihood.py --batch-size 256
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

import marglik as ml

# float32 rounds a log likelihood near 100,000 in steps of about 0.01.
jax.config.update("jax_enable_x64", True)

NOISE = 0.1
t = np.linspace(0, 5, 200)
y = 2 * np.exp(-0.8 * t) + np.random.default_rng(0).normal(0, NOISE, t.size)


def log_likelihood(p):
    """Written for one point; jax.vmap adds the batch axis."""
    return norm.logpdf(y, p["height"] * jnp.exp(-p["rate"] * t), NOISE).sum()


decay = ml.Model(
    prior={"height": ml.HalfNormal(5), "rate": ml.LogUniform(0.01, 10)},
    log_likelihood=jax.jit(jax.vmap(log_likelihood)),
    vectorized=True,
    name="decay",
)

if __name__ == "__main__":
    # Every call gets exactly 256 points, so JAX compiles once.
    print(ml.evidence(decay, batch_size=256, rng=0))
