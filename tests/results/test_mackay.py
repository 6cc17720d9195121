"""MacKay's (2004) check on the Occam factor, from one real run of his fixed-loading model."""

import numpy as np
import pytest

import marglik as ml

N = 152
PRODUCTS = np.array(
    [
        [3.2469e6, 2.81641e6, 5.69258e6],
        [2.81641e6, 3.75222e6, 4.88881e6],
        [5.69258e6, 4.88881e6, 2.13158e7],
    ]
)


def log_likelihood(p):
    """x ~ N(0, D + s^2 1 1'), inverted by Sherman and Morrison's formula."""
    with np.errstate(all="ignore"):
        inverse, signal = np.exp(-p["log_d"]), np.exp(p["log_s2"])
        gain = 1 + signal * inverse.sum(axis=1)
        shared = np.einsum("ni,ij,nj->n", inverse, PRODUCTS, inverse)
        misfit = inverse @ np.diag(PRODUCTS) - signal * shared / gain
        log_det = p["log_d"].sum(axis=1) + np.log(gain)
        log_l = -0.5 * (misfit + N * (log_det + 3 * np.log(2 * np.pi)))
    return np.where((misfit > 0) & np.isfinite(log_l), log_l, -np.inf)


def run(centre):
    prior = {"log_d": ml.Normal(0, 2, shape=3), "log_s2": ml.Normal(centre, 2)}
    return ml.evidence(ml.Model(prior, log_likelihood, vectorized=True), rng=0)


def test_widening_a_centred_prior_by_e_squared_costs_two_nats():
    centre = np.log(3.18e6 / N)
    result = run(centre)
    wider = result.with_prior({"log_s2": ml.Normal(centre, 2 * np.e**2)})
    assert wider.trusted
    assert result.log_z - wider.log_z == pytest.approx(2.0, abs=0.05)


def test_widening_a_prior_that_was_far_off_gains_ten():
    result = run(0.0)
    wider = result.with_prior({"log_s2": ml.Normal(0, 2 * np.e**2)})
    assert wider.trusted
    assert wider.log_z == pytest.approx(-2997.984, abs=4 * wider.log_z_error + 0.003)
    assert wider.log_z_error < 0.02
    assert (result.information, wider.information) == pytest.approx((45.86, 35.71), abs=0.15)
