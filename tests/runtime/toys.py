"""Small models, and an engine simple enough that its every call can be foreseen."""

import math
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from types import MappingProxyType

import numpy as np

import marglik as ml
from marglik.engines.contract import Estimate, Leads, Status
from marglik.inference import run_model
from marglik.runtime.options import Options

ROOT = Path(__file__).parent.parent.parent
QUICK = {"tol": 0.05, "effort": "quick", "rng": 3}
EXACT = 2 * (-0.5 / 1.25 - 0.5 * math.log(2 * math.pi * 1.25))


def bump(vectorized=True, on_call=None, datum=1.0, prior_sd=1.0, **keywords):
    """Two normal means with one datum each. `on_call` is given the number of points."""

    def log_likelihood(p):
        if on_call is not None:
            on_call(p["x"].size // 2)
        return -2 * ((p["x"] - datum) ** 2).sum(axis=-1) - math.log(math.pi / 2)

    prior = {"x": ml.Normal(0, prior_sd, shape=2)}
    return ml.Model(prior, log_likelihood, vectorized=vectorized, **keywords)


def bits(result):
    draws = result.draws(50, rng=0)
    return result.log_z, result.log_z_error, result.n_calls, [x.tolist() for x in draws.values()]


def _evaluate(model, points):
    return model.evaluate(points), len(points)


class PriorSampler:
    """Three stages of 300 prior draws: 100 through `map`, then 200 in one batch."""

    def __init__(self, model, tol, effort):
        self.ndim = model.space.ndim

    records = MappingProxyType({})

    def leads(self, state):
        return Leads()

    def start(self, leads):
        return np.empty((0, self.ndim)), np.empty(0)

    def step(self, state, target, rng):
        points = rng.standard_normal((300, self.ndim))
        log_l = [*target.map(_evaluate, np.split(points[:100], 10)), target(points[100:])]
        return np.vstack([state[0], points]), np.concatenate([state[1], *log_l])

    def finished(self, state):
        return len(state[1]) == 900

    def status(self, state):
        return Status("sampling", calls_to_go=900 - len(state[1]))

    def conclude(self, state):
        points, log_l = state
        if len(log_l) == 0:
            return Estimate(np.nan, np.inf, points, log_l, log_l)
        z = np.exp(log_l)
        return Estimate(np.log(z.mean()), z.std() / z.mean() / len(z) ** 0.5, points, log_l, log_l)


def sample_prior(model, rng=0, **keywords):
    return run_model(model, Options(rng=rng, **keywords), PriorSampler)


def start_python(code, *arguments, launcher=(), **keywords):
    return subprocess.Popen(
        [*launcher, sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)])},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **keywords,
    )


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
