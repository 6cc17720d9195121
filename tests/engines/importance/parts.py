"""The least that an engine needs around it."""

from contextlib import suppress

import numpy as np

import marglik as ml
from marglik.engines.contract import BudgetSpent
from marglik.engines.importance.proposals.proposal import Piece, Proposal
from marglik.numerics.gaussians import Gaussians


def log_normal(x, mean, sd):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))


def array_model(prior, log_likelihood):
    return ml.Model({"x": prior}, lambda p: log_likelihood(p["x"]), vectorized=True)


class Target:
    def __init__(self, model, max_calls=10**7):
        self.model, self.max_calls, self.n_calls = model, max_calls, 0

    @property
    def calls_left(self):
        return self.max_calls - self.n_calls

    def __call__(self, points):
        if len(points) > self.calls_left:
            raise BudgetSpent
        self.n_calls += len(points)
        return self.model.evaluate(points)


def finish(engine, state, target, rng):
    with suppress(BudgetSpent):
        while not engine.finished(state) and (stepped := engine.step(state, target, rng)):
            state = stepped
    return state


def round_proposal(mean, sd):
    ndim = len(mean)
    gaussians = Gaussians.of(np.zeros(1), np.array([mean], float), sd * np.eye(ndim)[None])
    return Proposal.of([Piece(np.zeros(ndim, bool), (), gaussians)], np.full(ndim, 10.0))


def assert_right(result, exact, reference_error=0.0):
    assert result.trusted, result.warnings
    assert result.log_z_error <= 0.01
    allowed = min(0.04, 4 * np.hypot(result.log_z_error, reference_error))
    assert abs(result.log_z - exact) < allowed
