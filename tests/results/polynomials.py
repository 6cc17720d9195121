"""Polynomials with normal priors and known noise, for which everything has a closed form."""

import numpy as np
from scipy import stats

import marglik as ml
from marglik.results.predictions.predictor import Predictor

PRIOR_SD = 3.0


def powers(t, degree):
    return np.asarray(t, dtype=float)[..., None] ** np.arange(degree + 1)


class Polynomial(Predictor):
    kind, response, free = "polynomials", "height", ("c",)

    def __init__(self, t, errors):
        self.inputs, self.noise_inputs, self.error_bars = {"t": t}, {"dy": errors}, errors

    def __call__(self, p, x):
        return p["c"] @ powers(x["t"], p["c"].shape[1] - 1).T

    def noise(self, p, x, mean):
        return stats.norm(mean, x["dy"])

    def state(self):
        return {"columns": [self.inputs["t"], self.error_bars], "array": np.inf}


def restore(state):
    assert state["array"] == np.inf
    return Polynomial(*state["columns"])


def simulated(coefficients=(1.0, 2.0), n=30, sd=0.3, seed=0):
    t = np.linspace(-1, 1, n)
    mean = powers(t, len(coefficients) - 1) @ coefficients
    return t, np.random.default_rng(seed).normal(mean, sd), np.full(n, sd)


def posterior(t, y, errors, degree):
    matrix = powers(t, degree) / errors[:, None]
    covariance = np.linalg.inv(matrix.T @ matrix + np.eye(degree + 1) / PRIOR_SD**2)
    return covariance @ matrix.T @ (y / errors), covariance


def predicted(data, degree, at):
    """The mean and the sd of the curve."""
    (mean, covariance), rows = posterior(*data, degree), powers(at, degree)
    return rows @ mean, np.sqrt(np.einsum("ij,jk,ik->i", rows, covariance, rows))


def model(t, y, errors, degree=1, ready_made=True, exact=True, **options):
    matrix, (mean, covariance) = powers(t, degree), posterior(t, y, errors, degree)
    prior = ml.Normal(0, PRIOR_SD, shape=degree + 1)

    def log_likelihood(p):
        return stats.norm.logpdf(y, p["c"] @ matrix.T, errors).sum(axis=1)

    def simulate(p, rng, x=t):
        return rng.normal(powers(x, degree) @ p["c"], errors[0])

    if exact:  # Bayes' theorem, at the posterior's mean.
        log_z = log_likelihood({"c": mean[None]})[0] + prior.log_density(mean[None])[0]
        options["exact_log_z"] = log_z - stats.multivariate_normal(mean, covariance).logpdf(mean)
        options["exact_draws"] = lambda n, rng: {"c": rng.multivariate_normal(mean, covariance, n)}
    if ready_made:
        options["predict"] = Polynomial(t, errors)
    else:
        plain = {"predict": lambda p, x: p["c"] @ powers(x, degree).T, "simulate": simulate}
        options = plain | {"data_x": t, "mock": lambda p: p["c"] @ matrix.T} | options
    name = f"degree {degree}"
    return ml.Model({"c": prior}, log_likelihood, vectorized=True, name=name, data=y, **options)


def fitted(data, degree=1, **options):
    return ml.evidence(model(*data, degree, **options), rng=0)


def compared(data, degrees=(1, 2), **options):
    return ml.compare([model(*data, degree, **options) for degree in degrees], rng=0)
