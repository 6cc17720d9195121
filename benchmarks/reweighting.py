"""Is `with_prior` honest? Every trusted answer is set against quadrature or a closed form.

python -m benchmarks.reweighting [SEEDS]
"""

import sys
import warnings
from collections import defaultdict
from functools import partial

import numpy as np
from scipy import stats
from scipy.special import logsumexp

import marglik as ml

FACTORS = (0.03, 0.1, 0.3, 0.7, 1.5, 3, 10, 100, 1000)
NORMALS = [ml.Normal(mean, sd) for mean in (0, 1, 3) for sd in FACTORS]
UNIFORMS = [ml.Uniform(-2 * factor, 2 * factor) for factor in FACTORS]
# Fine near the likelihoods' features, and long enough for the widest prior.
EDGES = np.sinh(np.linspace(-10, 10, 400_001))


def plateau(x, level):
    return np.logaddexp(stats.norm.logpdf(x, 0.3, 0.1), np.log(level))


def normals(datum, noises):
    return [partial(stats.norm.logpdf, loc=datum, scale=noise) for noise in noises]


# Kind -> the likelihood of one element, and the number of elements.
KINDS = {
    "strong data": (normals(0.5, (0.01, 0.1, 0.3)) + normals(1.8, (0.1,)), 1),
    "weak data": (normals(0.5, (0.7, 1.5, 5)) + normals(3, (1,)), 1),
    "heavy tails": ([partial(stats.t.logpdf, df=df, scale=0.1) for df in (1, 3)], 1),
    "peak on a plateau": ([partial(plateau, level=level) for level in (1e-1, 1e-3, 1e-5)], 1),
    "eight parameters": (normals(0.5, (0.1, 0.7)), 8),
}


def exact_log_z(log_l, prior):
    x = (EDGES[1:] + EDGES[:-1]) / 2
    return logsumexp(log_l(x) + prior.log_density(x) + np.log(np.diff(EDGES)))


def trials(log_l, size, seeds):
    """The miss and the reported error of each answer; NaN where it was declined."""
    exact = {prior: size * exact_log_z(log_l, prior) for prior in NORMALS + UNIFORMS}
    for old in (ml.Normal(0, 1, shape=size), ml.Uniform(-2, 2, shape=size)):
        model = ml.Model({"x": old}, lambda p: log_l(p["x"]).sum(axis=1), vectorized=True)
        for seed in range(seeds):
            result = ml.evidence(model, rng=seed)
            for prior, log_z in exact.items():
                new = result.with_prior({"x": type(prior)(**{**prior.arguments, "shape": size})})
                yield (new.log_z - log_z, new.log_z_error) if new.trusted else (np.nan, np.nan)


def main(seeds=2):
    warnings.simplefilter("ignore", ml.UntrustedResultWarning)
    outcomes = defaultdict(list)
    print(f"{'':18} changes trusted  within 2 errors  beyond 4  worst miss (nats)")
    for kind, (likelihoods, size) in KINDS.items():
        for log_l in likelihoods:
            outcomes[kind] += trials(log_l, size, seeds)
        miss, error = np.abs(outcomes[kind]).T
        scores = (miss / error)[np.isfinite(miss)]
        print(
            f"{kind:18} {len(miss):7} {len(scores):7} {np.mean(scores < 2):16.1%} "
            f"{np.sum(scores > 4):9} {np.nanmax(miss):18.3f}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
