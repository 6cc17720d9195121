"""CPU time that marglik spends mapping latents to values and calling a scalar likelihood.

python -m benchmarks.prior_speed
"""

import time
import timeit
from functools import partial

import numpy as np
from scipy import stats

import marglik as ml

LARGE, SMALL = 4096, 8
PARENT = {"a": ml.Exponential(mean=1)}
PRIORS = {
    "Normal": {"x": ml.Normal(0, 1)},
    "Uniform": {"x": ml.Uniform(-1, 1)},
    "20 Uniforms": {f"x{i}": ml.Uniform(-1, i) for i in range(20)},
    "Gamma": {"x": ml.Gamma(3, rate=2)},
    "Beta": {"x": ml.Beta(2, 5)},
    "StudentT": {"x": ml.StudentT(4)},
    "TruncatedNormal": {"x": ml.TruncatedNormal(1, 2, low=0)},
    "Poisson": {"x": ml.Poisson(10)},
    "Dirichlet, 4 weights": {"x": ml.Dirichlet([1, 1, 1, 1])},
    "Ordered, 4 values": {"x": ml.Ordered(ml.Normal(0, 1), 4)},
    "SciPy exponnorm": {"x": stats.exponnorm(1.5)},
    "dependent Normal": {**PARENT, "x": lambda p: ml.Normal(0, p["a"])},
    "dependent Gamma shape": {**PARENT, "x": lambda p: ml.Gamma(p["a"], rate=1)},
    "dependent, row by row": {**PARENT, "x": lambda p: ml.Normal(0, float(p["a"]))},
}


def microseconds(function, ndim, rows):
    call = partial(function, np.random.default_rng(0).normal(size=(rows, ndim)))
    return 1e6 * min(timeit.repeat(call, timer=time.process_time, number=3, repeat=5)) / 3


def main():
    print(f"{'':28}{'us a point':>12}{f'us for {SMALL} points':>18}")
    cases = {name: ml.Model(prior, float).space for name, prior in PRIORS.items()}
    timed = {name: (space.values, space.ndim) for name, space in cases.items()}
    scalar = ml.Model({name: ml.Normal(0, 1) for name in "abcde"}, lambda p: 0.0)
    timed["scalar call, 5 parameters"] = scalar.evaluate, 5
    for name, case in timed.items():
        each = microseconds(*case, LARGE) / LARGE
        print(f"{name:28}{each:12.3f}{microseconds(*case, SMALL):18.0f}")


if __name__ == "__main__":
    main()
