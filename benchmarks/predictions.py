"""Do intervals cover, does the check of fit fire when it should, and are tension's errors honest?

python -m benchmarks.predictions [DATA SETS]
"""

import sys

import numpy as np
from scipy import stats

import marglik as ml
from tests.results.test_tension import compared

T, NEW = np.linspace(0, 5, 40), np.array([0.3, 2.5, 7.0])
PRIOR = {"a": ml.Normal(3, 0.5), "k": ml.LogUniform(0.3, 2), "sd": ml.LogUniform(0.03, 0.2)}
LEVELS = (0.68, 0.95)


def decay(p, t):
    return np.asarray(p["a"])[..., None] * np.exp(-np.multiply.outer(p["k"], t))


# What is added to the curve, given the noise sd and a generator.
NOISES = {
    "the true model": lambda sd, rng: rng.normal(0, sd, len(T)),
    "a ripple of 2 sd": lambda sd, rng: rng.normal(2 * sd * np.sin(3 * T), sd),
    "a constant of 3 sd": lambda sd, rng: rng.normal(3 * sd, sd, len(T)),
    "one outlier of 8 sd": lambda sd, rng: rng.normal(8 * sd * (rng.choice(T) == T), sd),
    "noise that falls 10-fold": lambda sd, rng: rng.normal(0, sd * np.geomspace(2, 0.2, len(T))),
}


def fitted(noise, seed):
    rng = np.random.default_rng(seed)
    truth = {name: each.from_latent(rng.normal(size=(1, 1)))[0] for name, each in PRIOR.items()}
    y = decay(truth, T) + noise(truth["sd"], rng)
    model = ml.Model(
        PRIOR,
        lambda p: stats.norm.logpdf(y, decay(p, T), p["sd"][:, None]).sum(axis=1),
        vectorized=True,
        data=y,
        data_x=T,
        mock=lambda p: decay(p, T),
        predict=decay,
        simulate=lambda p, rng, x=T: rng.normal(decay(p, x), p["sd"]),
    )
    return ml.evidence(model, tol=0.03, rng=seed), truth, rng


def coverage(n):
    inside, poor = [], []
    for seed in range(n):
        result, truth, rng = fitted(NOISES["the true model"], seed)
        mean = decay(truth, NEW)
        for value, observations in ((mean, False), (rng.normal(mean, truth["sd"]), True)):
            prediction = result.predict(NEW, observations=observations)
            inside += [(lo < value) & (value < hi) for lo, hi in map(prediction.interval, LEVELS)]
        poor.append(result.fit is not None and result.fit.is_poor)
    shares = np.reshape(inside, (n, 2, len(LEVELS), -1)).mean(axis=(0, 3))
    for what, (narrow, wide) in zip(("the mean", "a new observation"), shares, strict=True):
        print(f"68% and 95% intervals for {what} cover {narrow:.1%} and {wide:.1%}")
    print(f"The check of fit fires on the true model in {sum(poor)} of {n}")


def power(n):
    for name, noise in list(NOISES.items())[1:]:
        fits = [fitted(noise, seed)[0].fit for seed in range(n)]
        print(f"It fires on {name} in {sum(bool(fit and fit.is_poor) for fit in fits)} of {n}")


def tension_errors(n):
    scores = []
    for seed in range(n):
        first, second = np.random.default_rng(seed).normal(0, 2, (2, 1 + seed % 4))
        found, exact = compared(first, second, seed)
        names = ("log_ratio", "log_suspiciousness", "dimensionality")
        values, errors = ([getattr(found, name + end) for name in names] for end in ("", "_error"))
        scores.append((values - exact) / errors)
    rms = np.sqrt(np.square(scores).mean(axis=0))
    print("Tension's rms miss, in errors: log R {:.2f}, log S {:.2f}, d {:.2f}".format(*rms))


def main(n=200):
    coverage(n)
    power(n // 8)
    tension_errors(n // 4)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
