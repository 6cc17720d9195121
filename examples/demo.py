"""Is this pendulum losing energy, and is its period drifting? Three models of one noisy record.

marglik run examples/demo.py --seed 0 --report report.html

The data are generated here, from the damped model.
"""

import numpy as np

import marglik as ml

NOISE = 0.25
time = np.linspace(0, 12, 80)


def swing(p):
    """The noise-free angle at each time. A model that lacks a parameter has that effect off."""
    amplitude, period = p["amplitude"][:, None], p["period"][:, None]
    damping = p["damping"][:, None] if "damping" in p else 0.0
    drift = p["drift"][:, None] if "drift" in p else 0.0
    turns = time / period + drift * time**2
    return amplitude * np.exp(-damping * time) * np.cos(2 * np.pi * turns)


truth = {"amplitude": np.array([1.2]), "period": np.array([2.1]), "damping": np.array([0.12])}
angle = swing(truth)[0] + NOISE * np.random.default_rng(1).normal(size=len(time))


def log_likelihood(p):
    misfit = np.square((angle - swing(p)) / NOISE).sum(axis=-1)
    return -0.5 * misfit - len(time) * np.log(NOISE * np.sqrt(2 * np.pi))


def pendulum(name, **extra_priors):
    prior = {"amplitude": ml.HalfNormal(2), "period": ml.Normal(2, 0.2), **extra_priors}
    return ml.Model(
        prior, log_likelihood, vectorized=True, name=name, data=angle, data_x=time, mock=swing
    )


steady = pendulum("steady")
damped = pendulum("damped", damping=ml.HalfNormal(0.3))
drifting = pendulum("damped and drifting", damping=ml.HalfNormal(0.3), drift=ml.Normal(0, 0.02))
