"""marglik beside NumPyro's NUTS followed by bridge sampling, on the same NumPyro models.

    python -m benchmarks.hierarchies.race --seeds 3

NUTS makes four chains of 2,000 draws after 1,000 of warm-up. Half of the draws fit a normal
density, and the rest enter the bridge, as in R's bridgesampling. A full covariance of so few draws
is too noisy here, so its correlations are shrunk by whichever factor gives the bridge most overlap.

Both times include compilation. The model's share of marglik's time is from a run without it.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import initialize_model
from scipy import linalg, stats

import marglik as ml
from benchmarks import records
from benchmarks.hierarchies import tuning
from benchmarks.hierarchies.__main__ import TOL, run
from benchmarks.suite.case import log_normal
from marglik.numerics.bridge import bridged

CHAINS, WARM_UP, DRAWS = 4, 1000, 2000
SHRINKAGES = (0, 0.1, 0.3, 0.6, 0.9)


def standard(name, size):
    return numpyro.sample(name, dist.Normal().expand([size]).to_event(1))


def crossed(y):
    mean = numpyro.sample("mean", dist.Normal(0, 10))
    a, b, noise = (numpyro.sample(name, dist.HalfNormal(5)) for name in ("a", "b", "noise"))
    effects = a * standard("subject", len(y))[:, None] + b * standard("item", y.shape[1])
    numpyro.sample("y", dist.Normal(mean + effects, noise), obs=y)


def logistic(x, y):
    mean, slope = (numpyro.sample(name, dist.Normal(0, 2.5)) for name in ("mean", "slope"))
    effects = numpyro.sample("sd", dist.HalfNormal(2)) * standard("group", y.shape[1])
    numpyro.sample("y", dist.Bernoulli(logits=mean + slope * x + effects), obs=y)


def counts(y):
    mean, sd = numpyro.sample("mean", dist.Normal(0, 3)), numpyro.sample("sd", dist.Exponential(1))
    numpyro.sample("y", dist.Poisson(jnp.exp(mean + sd * standard("rate", len(y)))), obs=y)


def wide_regression(x, y):
    sd, noise = (
        numpyro.sample("sd", dist.HalfNormal(0.2)),
        numpyro.sample("noise", dist.HalfNormal(2)),
    )
    numpyro.sample("y", dist.Normal(x @ (sd * standard("slopes", x.shape[1])), noise), obs=y)


RACES = {
    "crossed": (crossed, [tuning.crossed_data()], tuning.crossed()),
    "logistic": (logistic, tuning.logistic_data(), tuning.logistic()),
    "counts": (counts, [tuning.counts_data(1000)], tuning.counts(1000)),
    "wide_regression": (wide_regression, tuning.wide_data(), tuning.wide_regression()),
}


def by_marglik(model, data, seed):
    result = ml.evidence(ml.interop.from_numpyro(model, *data), tol=TOL, rng=seed, progress=False)
    return result.log_z


def by_nuts(model, data, seed):
    key = jax.random.key(seed)
    start, potential, *_ = initialize_model(key, model, model_args=tuple(data))
    flat, unravel = ravel_pytree(start.z)

    def energy(x):
        return potential(unravel(x))

    # Vectorized chains are compiled once, not once each.
    sampler = MCMC(
        NUTS(potential_fn=energy),
        num_warmup=WARM_UP,
        num_samples=DRAWS,
        num_chains=CHAINS,
        chain_method="vectorized",
        progress_bar=False,
    )
    rng = np.random.default_rng(seed)
    sampler.run(key, init_params=jnp.asarray(rng.uniform(-2, 2, (CHAINS, len(flat)))))
    halves = np.split(np.asarray(sampler.get_samples(group_by_chain=True)), 2, axis=1)
    fitted, held = (half.reshape(-1, len(flat)) for half in halves)
    centre, covariance = fitted.mean(axis=0), np.cov(fitted.T)
    energies, noise = jax.jit(jax.vmap(energy)), rng.standard_normal(held.shape)
    log_p = -np.asarray(energies(held))

    def bridge(shrinkage):
        shrunk = (1 - shrinkage) * covariance + shrinkage * np.diag(np.diag(covariance))
        root = np.linalg.cholesky(shrunk)
        white = linalg.solve_triangular(root, (held - centre).T, lower=True).T
        log_q = [
            log_normal(each, 0, 1).sum(axis=1) - np.log(np.diag(root)).sum()
            for each in (white, noise)
        ]
        return bridged(log_p - log_q[0], -np.asarray(energies(centre + noise @ root.T)) - log_q[1])

    return max(map(bridge, SHRINKAGES))[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("models", nargs="*", help=", ".join(RACES))
    args = parser.parse_args()
    seeds = range(args.seeds)
    jax.config.update("jax_enable_x64", True)
    rows, figures = [], []
    for name in args.models or RACES:
        model, data, case = RACES[name]
        exact = case.exact()
        figures.append([])
        for method in by_marglik, by_nuts:
            start = time.process_time()
            misses = np.array([method(model, data, seed) - exact for seed in seeds])
            figures[-1] += [np.sqrt(np.mean(misses**2)), (time.process_time() - start) / len(seeds)]
        converted = ml.interop.from_numpyro(model, *data)
        ml.evidence(converted, tol=TOL, rng=0, progress=False)
        warm = run(converted, 0, tol=TOL)
        figures[-1].append(warm["model_s"] / warm["cpu_s"])
        rows.append([name, *(f"{each:.3g}" for each in figures[-1])])
        print(*rows[-1], flush=True)
    rows.append(["geometric mean", *(f"{each:.3g}" for each in stats.gmean(figures))])
    header = ["Model", "marglik: miss", "CPU s", "NUTS: miss", "CPU s", "In the model"]
    print(records.markdown(header, rows))


if __name__ == "__main__":
    main()
