"""Results made by plain importance sampling, so that these tests do not depend on the engine."""

import numpy as np
from scipy import stats
from scipy.special import logsumexp

import marglik as ml
from marglik.engines.contract import Estimate
from marglik.results.build import exact_result, result_from_estimate


def wrap(model, estimate, **more):
    more = {"n_calls": len(estimate.points), "stop_reason": "tol", "seed": 0, **more}
    return result_from_estimate(model, estimate, settings={"tol": 0.01}, **more)


def weighed(model, points, log_ratio=0.0, diagnostics=None, **more):
    log_l = model.evaluate(points)
    log_weights = log_l + log_ratio
    log_z = logsumexp(log_weights) - np.log(len(points))
    error = np.exp(log_weights - log_z).std() / np.sqrt(len(points))
    return wrap(
        model, Estimate(log_z, error, points, log_weights, log_l, (), diagnostics or {}), **more
    )


def sampled(model, centre=0.0, scale=1.0, n=20_000, seed=0, **more):
    """From a Student-t in latent space."""
    proposal = stats.t(8, centre, scale)
    points = proposal.rvs((n, model.space.ndim), random_state=np.random.default_rng(seed))
    log_ratio = (stats.norm.logpdf(points) - proposal.logpdf(points)).sum(axis=1)
    return weighed(model, points, log_ratio, **more)


def gaussian(prior, datum=1.0, noise=0.1, name="gaussian", **options):
    return ml.Model(
        {"mu": prior},
        lambda p: stats.norm.logpdf(datum, p["mu"], noise),
        vectorized=True,
        name=name,
        data=datum,
        mock=lambda p: p["mu"],
        **options,
    )


def gaussian_log_z(sd, datum=1.0, noise=0.1, mean=0.0):
    return stats.norm.logpdf(datum, mean, np.hypot(sd, noise))


def gaussian_result(sd=1.0, datum=1.0, noise=0.1, seed=0, exact=False, name="gaussian"):
    """With `exact`, the draws have equal weights and no tails to spare."""
    shrink = sd**2 / (sd**2 + noise**2)
    mean, spread = shrink * datum, noise * np.sqrt(shrink)
    if not exact:
        return sampled(
            gaussian(ml.Normal(0, sd), datum, noise, name), mean / sd, spread / sd, seed=seed
        )
    model = gaussian(
        ml.Normal(0, sd),
        datum,
        noise,
        name,
        exact_log_z=gaussian_log_z(sd, datum, noise),
        exact_draws=lambda n, rng: {"mu": rng.normal(mean, spread, n)},
    )
    return exact_result(model, np.random.default_rng(seed))


def null_result(datum=1.0, noise=0.1):
    model = ml.Model({}, lambda p: stats.norm.logpdf(datum, 0, noise), name="null", data=datum)
    return exact_result(model, np.random.default_rng(0))


def cut_short():
    nothing = np.empty(0)
    estimate = Estimate(np.nan, np.inf, np.empty((0, 1)), nothing, nothing)
    return wrap(gaussian(ml.Normal(0, 1), name="cut short"), estimate, stop_reason="max_calls")


def bare(log_z, error=0.01, penalty=2.0, **fields):
    fields = {"name": "bare", "mean_log_likelihood": log_z + penalty, **fields}
    return ml.Result(log_z=log_z, log_z_error=error, **fields)


def amplitudes(sd=1.0, count=range(4)):
    return ml.Atoms({"x": ml.Uniform(0, 1), "a": ml.Normal(0, sd)}, count)


def amplitudes_log_z(sd=1.0, shares=(0.25,) * 4):
    return np.log(shares @ stats.norm.pdf(2, 0, np.sqrt(1 + sd**2 * np.arange(len(shares)))))


def atoms_result(n=40_000):
    """A datum of 2 is the sum of up to three amplitudes, plus unit noise."""

    def total(p):
        return (p["peaks"]["a"] * p["peaks"].active).sum(axis=1)

    model = ml.Model(
        {"peaks": amplitudes()},
        lambda p: stats.norm.logpdf(2, total(p)),
        vectorized=True,
        name="atoms",
        data=2.0,
        mock=total,
    )
    return weighed(model, model.space.sample(n, np.random.default_rng(0)))


def mixed_result():
    """Every kind of stored value: arrays, a dependent prior, integers, labels and a derived one."""
    model = ml.Model(
        {
            "mean": stats.norm(0, 1),
            "effect": lambda p: ml.Normal(p["mean"], 1, shape=2),
            "n": ml.Integer(1, 4),
            "kind": ml.Categorical([0.5, 0.5]),
        },
        lambda p: (
            stats.norm.logpdf([1, 2], p["effect"]).sum(axis=1)
            + np.where(p["kind"] == 0, np.log(3), 0)
        ),
        vectorized=True,
        name="mixed",
        data=[1, 2],
        mock=lambda p: p["effect"],
        derived=lambda p: {"gap": p["effect"][:, 1] - p["effect"][:, 0]},
        notes=["Effects are in metres."],
    )
    return sampled(model, diagnostics={"pareto_k": 0.2, "path_beta": np.array([0.1, 1.0])})
