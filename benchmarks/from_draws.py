"""Error and likelihood calls of `evidence_from_draws`, given emcee's draws for real data.

python -m benchmarks.from_draws [SEEDS]
"""

import sys
from functools import partial

import emcee
import numpy as np
from scipy import optimize

import marglik as ml
from benchmarks.suite import real

WALKERS, STEPS, DISCARD, THIN = 32, 1500, 500, 8
PIMA = ["npreg", "glu", "bmi", "ped"]


def pima(predictors):
    problem = real.pima(predictors, np.nan)
    prior = {"b": ml.Normal(0, 10, shape=1 + len(predictors))}
    return ml.Model(prior, lambda p: problem.log_likelihood(p["b"]), vectorized=True)


# Name -> the data file, the model, and the reference log Z.
CASES = {
    "radiata1": ("radiata_pine.csv", partial(real.radiata, "density"), -310.128286),
    "radiata2": ("radiata_pine.csv", partial(real.radiata, "adjusted_density"), -301.704602),
    "pima1": ("pima.csv", partial(pima, PIMA), -257.233),
    "pima2": ("pima.csv", partial(pima, [*PIMA, "age"]), -259.856),
}


def emcee_draws(model, seed):
    """Name -> draws, from emcee run on the model's latents."""

    def log_posterior(z):
        return model.evaluate(z) - 0.5 * (z**2).sum(axis=1)

    ndim = model.space.ndim
    peak = optimize.minimize(lambda z: -log_posterior(z[None])[0], np.zeros(ndim)).x
    sampler = emcee.EnsembleSampler(WALKERS, ndim, log_posterior, vectorize=True)
    sampler.random_state = np.random.RandomState(seed).get_state()
    sampler.run_mcmc(np.random.default_rng(seed).normal(peak, 1e-3, (WALKERS, ndim)), STEPS)
    return model.space.values(sampler.get_chain(discard=DISCARD, thin=THIN, flat=True))


def main(seeds=5):
    print(f"{'':10}{'largest miss':>14}{'reported':>10}{'most calls':>12}{'trusted':>9}")
    for name, (_, build, reference) in CASES.items():
        model = build()
        runs = [ml.evidence_from_draws(model, emcee_draws(model, s), rng=s) for s in range(seeds)]
        miss = max(abs(run.log_z - reference) for run in runs)
        error, calls = max(run.log_z_error for run in runs), max(run.n_calls for run in runs)
        print(f"{name:10}{miss:14.4f}{error:10.4f}{calls:12}{sum(r.trusted for r in runs):9}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
