"""A blind search for the planets of HD 164922, in the velocities of Fulton et al. (2016)."""

from functools import partial
from math import pi

import numba
import numpy as np

import marglik as ml
from benchmarks.suite.case import LOG_2PI, Case, read_data

EPOCH = 2455500
FAST = {"fastmath": True, "error_model": "numpy", "cache": True}


@numba.njit(inline="always", **FAST)
def sine_and_cosine(angle):
    """By series in half the angle, which unlike the library's functions can be vectorised."""
    half = pi * (angle / (2 * pi) - np.floor(angle / (2 * pi) + 0.5))
    sine = cosine = 1.0
    for n in range(14, 0, -2):
        sine, cosine = 1 - sine * half**2 / (n * (n + 1)), 1 - cosine * half**2 / (n * (n - 1))
    return 2 * half * sine * cosine, 2 * cosine**2 - 1


@numba.njit(**FAST)
def subtract_planets(residuals, t, period, k, e, omega, longitude):
    """Kepler's equation is solved by Halley's method, for all the times at once."""
    mean, anomaly = np.empty_like(t), np.empty_like(t)
    for at in np.ndindex(period.shape):
        rate, lead, ecc = 2 * pi / period[at], longitude[at] - omega[at], min(e[at], 0.999999)
        for j in range(len(t)):
            mean[j] = rate * t[j] + lead
            sine, cosine = sine_and_cosine(mean[j])
            anomaly[j] = mean[j] + ecc * sine / np.sqrt(1.0001 - 2 * ecc * cosine + ecc**2)
        for _ in range(2 if ecc < 0.7 else 5):
            for j in range(len(t)):
                sine, cosine = sine_and_cosine(anomaly[j])
                miss, slope = anomaly[j] - ecc * sine - mean[j], 1 - ecc * cosine
                anomaly[j] -= miss * slope / (slope**2 - 0.5 * miss * ecc * sine)
        root, row = np.sqrt(1 - ecc**2), residuals[at[0]]
        along, across = k[at] * root**2 * np.cos(omega[at]), k[at] * root * np.sin(omega[at])
        for j in range(len(t)):
            sine, cosine = sine_and_cosine(anomaly[j])
            row[j] -= (along * cosine - across * sine) / (1 - ecc * cosine)


def hd164922(count: int) -> "ml.Model":
    data = read_data("hd164922.csv", dtype=None, encoding="utf-8")
    t, rv, error = data["time"] - EPOCH, data["rv"].copy(), data["error"] ** 2
    instrument = np.unique(data["instrument"], return_inverse=True)[1]

    def log_likelihood(p):
        residuals = rv - p["offset"].take(instrument, axis=1)
        orbits = (
            np.array(p[name], order="C") for name in ("period", "k", "e", "omega", "longitude")
        )
        subtract_planets(residuals, t, *orbits)
        variance = error + (p["jitter"] ** 2).take(instrument, axis=1)
        return -0.5 * ((residuals**2 / variance + np.log(variance)).sum(axis=1) + len(t) * LOG_2PI)

    prior = {
        "offset": ml.Uniform(-20, 20, shape=3),
        "jitter": ml.LogUniform(0.1, 20, shape=3),
        "period": ml.Ordered(ml.LogUniform(2, 1e4), count),
        "k": ml.LogUniform(0.1, 100, shape=count),
        "e": ml.Beta(0.867, 3.03, shape=count),
        "omega": ml.Angle(shape=count),
        "longitude": ml.Angle(shape=count),
    }
    return ml.Model(prior, log_likelihood, vectorized=True)


# From narrow priors on the periods, corrected for their volume. With three planets that leaves out
# the third one's rival periods, so a blind search finds more.
CASES = {
    "hd164922_2": Case(partial(hd164922, 2), lambda: -1049.05, 0.01),
    "hd164922_3": Case(partial(hd164922, 3), lambda: -1040.12, 0.02, is_lower_bound=True),
}
