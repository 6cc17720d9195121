"""Published data sets with known evidences. The files are read from MARGLIK_DATA."""

from dataclasses import replace
from functools import cache, partial
from math import log, pi

import numpy as np
from scipy import stats

import marglik as ml
from benchmarks.suite.case import LOG_2PI, Case, Problem, log_normal, read_data

PLANET_PERIODS = [(39.8107, 44.6684), (11.4815, 12.8825)]
KEPLER_TOLERANCE = 1e-13
KEPLER_MAX_STEPS = 30
STEPS_PER_YEAR = 5
LYNX_HARE_GUESS = {
    "a": 0.55,
    "b": 0.028,
    "c": 0.8,
    "d": 0.024,
    "start": [34, 5.9],
    "sd": [0.25] * 2,
}


def radiata(predictor: str) -> "ml.Model":
    """Williams (1959), with the priors of Friel & Wyse (2012)."""
    data = read_data("radiata_pine.csv")
    x, y = data[predictor] - data[predictor].mean(), data["strength"]

    def log_likelihood(p):
        line = p["a"][:, None] + p["b"][:, None] * x
        return log_normal(y, line, np.sqrt(p["v"])[:, None]).sum(1)

    prior = {
        "v": ml.InverseGamma(3, scale=180000),
        "a": lambda p: ml.Normal(3000, np.sqrt(p["v"] / 0.06)),
        "b": lambda p: ml.Normal(185, np.sqrt(p["v"] / 6)),
    }
    return ml.Model(prior, log_likelihood, vectorized=True)


def pima(predictors: list[str], log_z: float) -> Problem:
    """Logistic regression on Ripley's complete cases, as in Friel & Wyse (2012)."""

    @cache
    def signed_design():
        data = read_data("pima.csv")
        columns = [stats.zscore(data[name], ddof=1) for name in predictors]
        return np.array([np.ones(len(data)), *columns]) * (1 - 2 * data["diabetes"])

    def log_likelihood(t, xp=np):
        against = t @ signed_design()
        return -(xp.maximum(against, 0) + xp.log1p(xp.exp(-abs(against)))).sum(1)

    return Problem(("normal", 0.0, 10.0), 1 + len(predictors), log_likelihood, lambda: log_z, 0.001)


def galaxies(k: int, common_variance: bool) -> "ml.Model":
    """Chib's (1995) mixture, with nothing done about its k! labellings."""
    y = read_data("galaxy.csv")["velocity"]

    def log_likelihood(p):
        weight, mean, variance = (p[name][..., None] for name in ("weight", "mean", "variance"))
        terms = np.log(weight) - 0.5 * np.log(2 * pi * variance) - 0.5 / variance * (y - mean) ** 2
        top = terms.max(1)
        return (top + np.log(np.exp(terms - top[:, None]).sum(1))).sum(1)

    prior = {
        "weight": ml.Dirichlet(np.ones(k)),
        "mean": ml.Normal(20, 10, shape=k),
        "variance": ml.InverseGamma(3, scale=20, shape=1 if common_variance else k),
    }
    return ml.Model(prior, log_likelihood, vectorized=True)


def exchange_rates(k: int) -> "ml.Model":
    """The factor model of Lopes & West (2004)."""
    y = np.array(read_data("exchange_rates.csv").tolist())
    (n, m), sums = y.shape, y.T @ y
    rows, columns = np.tril_indices(m, -1, k)

    def log_likelihood(p):
        loading = np.zeros((len(p["noise"]), m, k))
        loading[:, rows, columns] = p["below"]
        loading[:, range(k), range(k)] = p["diagonal"]
        covariance = loading @ loading.mT + p["noise"][:, None] * np.eye(m)
        trace = (np.linalg.inv(covariance) * sums).sum((1, 2))
        return -0.5 * (trace + n * (np.linalg.slogdet(covariance)[1] + m * LOG_2PI))

    prior = {
        "diagonal": ml.HalfNormal(1, shape=k),
        "below": ml.Normal(0, 1, shape=len(rows)),
        "noise": ml.InverseGamma(1.1, scale=0.05, shape=m),
    }
    return ml.Model(prior, log_likelihood, vectorized=True)


def keplerian(mean_anomaly, e, omega):
    """cos(f + omega) + e cos(omega), f the true anomaly; Kepler's equation by Halley's method."""
    # Single precision is ten times as fast, and leaves one step to take.
    rough, rough_e = mean_anomaly.astype(np.float32), e.astype(np.float32)
    sine, cosine = np.sin(rough), np.cos(rough)
    lead = rough_e * sine / np.sqrt(1.0001 - 2 * rough_e * cosine + rough_e**2)
    for _ in range(3):
        sine, slope = rough_e * np.sin(rough + lead), 1.0001 - rough_e * np.cos(rough + lead)
        lead -= (lead - sine) / (slope - 0.5 * (lead - sine) * sine / slope)
    anomaly = mean_anomaly + lead
    for _ in range(KEPLER_MAX_STEPS):
        sine, cosine = np.sin(anomaly), np.cos(anomaly)
        miss, slope = anomaly - e * sine - mean_anomaly, 1 - e * cosine
        step = miss / (slope - 0.5 * miss * e * sine / slope)
        if abs(step).max() ** 2 < KEPLER_TOLERANCE:
            break
        anomaly -= step
    sine, cosine = sine - step * cosine, cosine + step * sine
    root = np.sqrt(1 - e**2)
    return root * (root * cosine * np.cos(omega) - sine * np.sin(omega)) / (1 - e * cosine)


def eprv3(n_planets: int) -> "ml.Model":
    """The first data set of the EPRV3 Evidence Challenge (Nelson et al. 2020)."""
    data = read_data("eprv3_rv1.csv")
    t, lag = data["time_day"], np.subtract.outer(data["time_day"], data["time_day"])
    activity = 3 * np.exp(-0.5 * (np.sin(pi * lag / 20) ** 2 / 0.25 + lag**2 / 2500))
    # Jitter only shifts the eigenvalues, so one decomposition serves every call.
    eigenvalues, basis = np.linalg.eigh(activity + np.diag(data["sigma_ms"] ** 2))

    def log_likelihood(p):
        residual = data["rv_ms"] - p["offset"][:, None]
        for i in range(n_planets):
            period, k, e, omega, phase = (
                p[f"{name}{i}"][:, None] for name in ("period", "one_plus_k", "e", "omega", "phase")
            )
            residual -= (k - 1) * keplerian(2 * pi * t / period + phase, e, omega)
        variance = eigenvalues + (p["one_plus_jitter"][:, None] - 1) ** 2
        return -0.5 * ((residual @ basis) ** 2 / variance + np.log(variance) + LOG_2PI).sum(1)

    prior = {"offset": ml.Uniform(-1000, 1000), "one_plus_jitter": ml.LogUniform(1, 100)}
    scale = 0.2 * 2**0.5  # A Rayleigh law is a Weibull law of shape 2.
    for i in range(n_planets):
        prior |= {
            f"period{i}": ml.LogUniform(*PLANET_PERIODS[i]),
            f"one_plus_k{i}": ml.LogUniform(1, 1000),
            f"e{i}": stats.truncweibull_min(2, 0, 1 / scale, scale=scale),
            f"omega{i}": ml.Uniform(0, 2 * pi),
            f"phase{i}": ml.Uniform(0, 2 * pi),
        }
    return ml.Model(prior, log_likelihood, vectorized=True)


def nist_gauss3() -> "ml.Model":
    """Two blended peaks on a decaying baseline (Rust, NIST 1996)."""
    data = read_data("nist_gauss3.csv")
    x, y = data["x"], data["y"]

    def log_likelihood(p):
        height, centre, width = (p[name][..., None] for name in ("height", "centre", "width"))
        peaks = (height * np.exp(-(((x - centre) / width) ** 2))).sum(1)
        baseline = p["level"][:, None] * np.exp(-p["decay"][:, None] * x)
        return log_normal(y, baseline + peaks, 2.5).sum(1)

    prior = {
        "level": ml.Uniform(0, 200),
        "decay": ml.Uniform(0, 0.05),
        "height": ml.Uniform(0, 200, shape=2),
        "centre": ml.Uniform(0, 250, shape=2),
        "width": ml.Uniform(2, 50, shape=2),
    }
    return ml.Model(prior, log_likelihood, vectorized=True)


def lynx_hare() -> "ml.Model":
    """Lotka-Volterra equations for the Hudson's Bay pelts, with Carpenter's (2018) priors."""
    data = read_data("lynx_hare.csv")
    observed, h = np.log([data["hare"], data["lynx"]]).T[..., None], 1 / STEPS_PER_YEAR

    def log_likelihood(p):
        growth, meeting = np.array([p["a"], -p["c"]]), np.array([-p["b"], p["d"]])

        def slope(logs):
            return growth + meeting * np.exp(logs[::-1])

        path = [logs := np.log(p["start"].T)]
        with np.errstate(all="ignore"):  # Far out in the prior, the steps overflow.
            for _ in range((len(observed) - 1) * STEPS_PER_YEAR):
                second = slope(logs + h / 2 * (first := slope(logs)))
                fourth = slope(logs + h * (third := slope(logs + h / 2 * second)))
                path.append(logs := logs + h / 6 * (first + 2 * (second + third) + fourth))
            log_l = log_normal(observed, np.array(path[::STEPS_PER_YEAR]), p["sd"].T).sum((0, 1))
        return np.where(np.isnan(log_l), -np.inf, log_l)

    rate, meeting = ml.TruncatedNormal(1, 0.5, low=0), ml.TruncatedNormal(0.05, 0.05, low=0)
    prior = {"a": rate, "b": meeting, "c": rate, "d": meeting}
    prior |= {"start": ml.LogNormal(log(10), 1, shape=2), "sd": ml.LogNormal(-1, 1, shape=2)}
    return ml.Model(prior, log_likelihood, vectorized=True)


def known(log_z: float, reference_error: float, build, *arguments) -> Case:
    return Case(partial(build, *arguments), lambda: log_z, reference_error)


PROBLEMS = {
    "pima": pima(["npreg", "glu", "bmi", "ped"], -257.233),
    "pima_age": pima(["npreg", "glu", "bmi", "ped", "age"], -259.856),
}

# A reference that states no error is given 0.003, or half its gap to a second published value.
CASES = {
    "radiata_density": known(-310.128286, 0.0, radiata, "density"),
    "radiata_adjusted": known(-301.704602, 0.0, radiata, "adjusted_density"),
    "galaxies2_common": known(-239.762, 0.003, galaxies, 2, True),
    "galaxies3_common": known(-226.813, 0.005, galaxies, 3, True),
    "galaxies3_free": known(-226.789, 0.003, galaxies, 3, False),
    "exchange1": known(-1014.271, 0.001, exchange_rates, 1),
    "exchange2": known(-903.210, 0.001, exchange_rates, 2),
    "exchange3": known(-905.36, 0.025, exchange_rates, 3),
    "eprv3_0": known(-211.977 * log(10), 0.001, eprv3, 0),
    "eprv3_1": known(-191.781 * log(10), 0.007, eprv3, 1),
    "eprv3_2": known(-169.708 * log(10), 0.007, eprv3, 2),
    "nist_gauss3": known(-599.222, 0.003, nist_gauss3),
    "lynx_hare": replace(known(-19.62, 0.01, lynx_hare), guess=LYNX_HARE_GUESS),
}
