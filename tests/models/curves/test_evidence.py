"""Against closed forms, and sums over grids that share no code with the models."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import marglik as ml
from benchmarks.curves import distance_from_certified, problem
from marglik.models import curve
from marglik.models._curves import planning

T = np.linspace(0, 5, 25)
NOISE = np.random.default_rng(1).normal(size=len(T))


def assert_agrees(result, expected):
    assert result.trusted
    assert result.log_z_error <= 0.011
    assert abs(result.log_z - expected) < 3.5 * result.log_z_error + 0.002


def middles(low, high, size):
    return low + (high - low) * (np.arange(size) + 0.5) / size


def log_grid(low, high, size):
    return np.exp(middles(np.log(low), np.log(high), size))


def log_mean(log_values):
    return logsumexp(log_values) - np.log(np.size(log_values))


def over_amplitudes(columns, y, sd, width):
    """log p(y) for y ~ N(amplitudes @ columns, sd^2), with amplitudes ~ N(0, width^2)."""
    design = np.stack(np.broadcast_arrays(*columns), axis=-1) * width / sd
    precision = design.mT @ design + np.eye(len(columns))
    pull = design.mT @ (y / sd)
    explained = np.vecdot(pull, np.linalg.solve(precision, pull[..., None])[..., 0])
    return stats.norm.logpdf(y, 0, sd).sum() + (explained - np.linalg.slogdet(precision)[1]) / 2


def test_a_line_with_error_bars_is_exact():
    dy = np.linspace(0.2, 0.6, len(T))
    y = 1 + 2 * T + dy * NOISE
    prior = {"a": ml.Normal(0.5, 3), "b": ml.Normal(1, 2)}
    model = curve({"t": T, "y": y, "dy": dy}, "y ~ a + b * t", prior=prior, errors="dy")
    result = ml.evidence(model, rng=0)
    covariance = 9 + 4 * np.outer(T, T) + np.diag(dy**2)
    assert result.log_z == pytest.approx(stats.multivariate_normal(0.5 + T, covariance).logpdf(y))
    assert result.log_z_error == 0
    slope, intercept = np.polyfit(T, y, 1, w=1 / dy)
    assert result.best_fit() == pytest.approx({"a": intercept, "b": slope}, rel=1e-5)
    chi_squared = np.square((y - intercept - slope * T) / dy).sum()
    assert (result.fit.chi_squared, result.fit.degrees_of_freedom) == pytest.approx(
        (chi_squared, 23)
    )


@pytest.mark.parametrize("height", [0.0, 0.35, 5.0])
def test_a_log_uniform_amplitude_keeps_its_mass_near_zero(height):
    y = height * np.exp(-T) + 0.2 * NOISE
    prior = {"a": ml.LogUniform(1e-8, 100), "k": ml.LogUniform(0.1, 10)}
    result = ml.evidence(
        curve({"t": T, "y": y}, "y ~ a * exp(-k * t)", prior=prior, errors=0.2), rng=0
    )
    a, shapes = log_grid(1e-8, 100, 2000)[:, None], np.exp(-log_grid(0.1, 10, 300)[:, None] * T)
    gain = (a * (shapes @ y) - a**2 * np.square(shapes).sum(axis=1) / 2) / 0.2**2
    assert_agrees(result, log_mean(gain) + stats.norm.logpdf(y, 0, 0.2).sum())


@pytest.mark.parametrize(
    ("second", "term", "height"),
    [
        ((0.05, 20), "b * exp(-m * t)", 3),
        ((0.05, 20), "b * exp(-m * t)", 0),
        ((0.1, 50), "b * exp(-m * t)", 3),
        ((0.05, 20), "exp(-t * m) * b", 3),
    ],
    ids=["like priors", "one is not needed", "unlike priors", "written another way"],
)
def test_two_exponentials_count_both_labellings(second, term, height):
    y = 2 * np.exp(-0.4 * T) + height * np.exp(-4 * T) + 0.05 * NOISE
    prior = {"k": ml.LogUniform(0.05, 20), "m": ml.LogUniform(*second)}
    prior |= dict.fromkeys("ab", ml.Normal(0, 5))
    model = curve({"t": T, "y": y}, f"y ~ a * exp(-k * t) + {term}", prior=prior, errors=0.05)
    result = ml.evidence(model, rng=0)
    k, m = log_grid(0.05, 20, 300)[:, None, None], log_grid(*second, 300)[:, None]
    heights = over_amplitudes([np.exp(-k * T), np.exp(-m * T)], y, 0.05, 5)
    assert_agrees(result, log_mean(heights))
    draws, share = result.draws(4000, rng=0), np.exp(heights - logsumexp(heights))
    assert (draws["k"] < draws["m"]).mean() == pytest.approx(share[(k < m)[..., 0]].sum(), abs=0.04)
    if term.startswith("b"):
        assert (draws["k sorted"] == np.minimum(draws["k"], draws["m"])).all()


def test_labellings_that_cannot_be_folded_are_all_visited():
    y = 2 * np.exp(-0.4 * T) + 3 * np.exp(-4 * T) + 0.05 * NOISE
    prior = {"k": ml.LogUniform(0.05, 20), "m": ml.LogNormal(0, 1.5)}
    prior |= dict.fromkeys("ab", ml.Normal(0, 5))
    model = curve({"t": T, "y": y}, "y ~ a*exp(-k*t) + b*exp(-m*t)", prior=prior, errors=0.05)
    k, m = log_grid(0.05, 20, 300), stats.lognorm.ppf(middles(0, 1, 300), 1.5)
    columns = [np.exp(-k[:, None, None] * T), np.exp(-m[:, None] * T)]
    assert not model.reduction.folds
    assert_agrees(ml.evidence(model, rng=0), log_mean(over_amplitudes(columns, y, 0.05, 5)))


def test_too_many_labellings_are_not_trusted():
    formula = "y ~ " + " + ".join(f"exp(-(t - c{i})^2 * 20)" for i in range(6))
    prior = {f"c{i}": ml.Uniform(0, 5 + i / 10) for i in range(6)}
    model = curve({"t": T, "y": 1 + np.sin(8 * T)}, formula, prior=prior, errors=0.5)
    with pytest.warns(ml.UntrustedResultWarning, match="labellings_not_counted"):
        ml.evidence(model, max_calls=2000, rng=0)


def test_a_blind_sinusoid_counts_both_signs_of_its_amplitude():
    rng = np.random.default_rng(2)
    t = np.sort(rng.uniform(-20, 20, 30))
    y = 1.5 * np.sin(7.3 * t + 1) + 0.7 * rng.normal(size=30)
    prior = {"a": ml.Normal(0, 2), "w": ml.Uniform(0.1, 30), "phi": ml.Uniform(0, 2 * np.pi)}
    model = curve({"t": t, "y": y}, "y ~ a * sin(w * t + phi)", prior=prior, errors=0.7)
    w = middles(0.1, 30, 4000)[:, None]
    heights = [over_amplitudes([np.sin(w * t + phi)], y, 0.7, 2) for phi in middles(0, np.pi, 24)]
    assert_agrees(ml.evidence(model, rng=0), log_mean(heights))


def test_two_peaks_of_a_named_shape_count_both_labellings():
    y = 2 * np.exp(-2 * (T - 1.2) ** 2) + np.exp(-2 * (T - 3.5) ** 2) + 0.1 * NOISE
    prior = {"width": 0.5, "c": 0, "a": ml.Normal(0, 3)}
    result = ml.evidence(
        curve({"t": T, "y": y}, "y ~ gaussian(t, 2)", prior=prior, errors=0.1), rng=0
    )
    peaks = np.exp(-2 * (T - middles(0, 5, 300)[:, None]) ** 2)
    assert_agrees(result, log_mean(over_amplitudes([peaks[:, None], peaks], y, 0.1, 3)))
    assert result.to_frame()["mean"][["centre[1]", "centre[2]"]].tolist() == pytest.approx(
        [1.2, 3.5], abs=0.15
    )


@pytest.mark.parametrize(
    ("noise", "height"), [("poisson", 200), ("poisson", 4), ("scatter", 200), ("student-t", 200)]
)
def test_each_noise_model(noise, height):
    y = np.random.default_rng(3).poisson(height * np.exp(-0.5 * T)).astype(float)
    prior = {"a": ml.Uniform(0, 2 * height), "k": 0.5}
    mean, other = middles(0, 2 * height, 1000)[:, None] * np.exp(-0.5 * T), log_grid(1, 50, 100)
    if noise == "poisson":
        log_l = stats.poisson.logpmf(y, mean)
    elif noise == "scatter":
        prior["scatter_sd"] = ml.LogUniform(1, 50)
        log_l = stats.norm.logpdf(y, mean, np.hypot(4, other)[:, None, None])
    else:
        prior["noise_df"] = ml.LogUniform(1, 50)
        log_l = stats.t.logpdf(y, other[:, None, None], mean, 4)
    errors = None if noise == "poisson" else 4
    model = curve({"t": T, "y": y}, "y ~ a * exp(-k * t)", prior=prior, errors=errors, noise=noise)
    assert_agrees(ml.evidence(model, rng=0), log_mean(log_l.sum(axis=-1)))


def test_undefined_points_are_forbidden_and_their_cost_is_told():
    data = {"t": T, "y": 2 * T + NOISE}
    whole, half = (
        ml.evidence(curve(data, "y ~ sqrt(g) * t", prior={"g": prior}, errors=1), rng=0)
        for prior in (ml.Uniform(-10, 10), ml.Uniform(0, 10))
    )
    assert whole.log_z - half.log_z == pytest.approx(-np.log(2), abs=0.03)
    (caveat,) = whole.warnings
    assert caveat.code == "undefined_in_prior"
    assert "50% of the prior" in caveat.cause
    assert half.warnings == ()


@pytest.mark.parametrize(
    "amplitudes",
    [
        (ml.Normal(0, 1), ml.Normal(0.5, 0.7)),
        (ml.Uniform(0, 2), ml.Uniform(0.3, 3)),
        (ml.HalfNormal(1), ml.HalfNormal(1)),
        (ml.Gamma(3, rate=2), stats.laplace(0, 1)),
    ],
)
def test_the_reduction_keeps_the_evidence_and_the_posterior(amplitudes, monkeypatch):
    """The data are so few that draws from the prior suffice for both models."""
    monkeypatch.setattr(planning, "_worth_taking", lambda search, *_: search.part.names)
    prior = {"k": ml.LogUniform(0.1, 5), "m": ml.LogUniform(0.3, 9), "c": ml.Normal(0, 1)}
    prior |= {"a": amplitudes[0], "b": amplitudes[1], "noise_sd": ml.Uniform(0.4, 1)}
    data = {"t": [0, 0.3, 1, 3], "y": [2.6, 1.5, 1.1, 0.2]}
    model = curve(data, "y ~ c + a * exp(-k * t) + b * exp(-m * t)", prior=prior)
    rng, size, found = np.random.default_rng(0), 100_000, []
    for each in (model, model.reduction.model):
        values = each.space.values(each.space.sample(size, rng))
        weights = np.exp(each.evaluate_values(values))
        if each is not model:
            values, log_l = model.reduction.lifted(values, size, rng)
            np.testing.assert_allclose(log_l[:50], model.evaluate_values(values)[:50])
        moments = weights * np.array([np.ones(size), *(values[name] for name in prior)])
        found.append((moments.mean(axis=1), moments.std(axis=1) / np.sqrt(size)))
    assert len(model.reduction.part.names) == 3
    assert (np.abs(found[0][0] - found[1][0]) < 4 * np.hypot(found[0][1], found[1][1])).all()


def test_a_summed_out_parameter_can_still_have_its_prior_changed():
    data, formula = {"t": T, "y": 2 * np.exp(-T) + 0.1 * NOISE}, "y ~ a * exp(-k * t)"
    first, second = (
        ml.evidence(curve(data, formula, prior={"a": a, "k": ml.LogUniform(0.1, 10)}), rng=0)
        for a in (ml.Normal(0, 5), ml.Uniform(0, 3))
    )
    assert first.with_prior({"a": ml.Uniform(0, 3)}).log_z == pytest.approx(second.log_z, abs=0.04)


def test_puromycin(data_file):
    prior = {"Vmax": ml.LogUniform(10, 1000), "K": ml.LogUniform(0.001, 10)}
    prior["noise_sd"] = ml.LogUniform(1, 100)
    data = pd.read_csv(data_file("puromycin.csv"))
    model = curve(data, "rate ~ Vmax * conc / (K + conc)", prior=prior)
    assert_agrees(ml.evidence(model, rng=0), -54.583)


def test_two_blended_peaks_on_a_decay(data_file):
    data = pd.read_csv(data_file("nist_gauss3.csv"))
    formula = "y ~ a*exp(-k*x) + h1*exp(-(x-c1)^2/w1^2) + h2*exp(-(x-c2)^2/w2^2)"
    with pytest.raises(ml.PriorError, match=r'"k=.*best fit 0\.01094'):
        curve(data, formula)
    prior = dict.fromkeys(["a", "h1", "h2"], ml.Uniform(0, 200)) | {"k": ml.Uniform(0, 0.05)}
    for i in "12":
        prior |= {f"c{i}": ml.Uniform(0, 250), f"w{i}": ml.Uniform(2, 50)}
    assert_agrees(ml.evidence(curve(data, formula, prior=prior, errors=2.5), rng=0), -599.222)


def test_misra1a(data_file):
    model, certified, _ = problem(data_file("nist/Misra1a.dat"))
    result = ml.evidence(model, rng=0)
    assert_agrees(result, -3.761)
    assert distance_from_certified(result, certified) < 0.001
