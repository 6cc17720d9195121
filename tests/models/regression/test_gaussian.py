"""Linear models against independent calculations, and the invariances of the default prior."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import marglik as ml
from marglik.models import regression, regressions
from marglik.tables import read_table


def sample(n=30, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n))
    group = np.resize(["a", "b", "c"], n)
    y = 3 + 2 * x + 0.4 * z + 0.6 * (group == "b") + rng.normal(size=n)
    return pd.DataFrame({"y": y, "x": x + 5, "z": z + 0.5 * x, "group": group})


def by_quadrature(y, mean, root, noise):
    """log Z from the full n by n covariance, root root', on a fine grid in log sd."""
    log_sd = np.linspace(*np.log(noise.support()), 50_001)
    axes, spread, _ = np.linalg.svd(root)
    variances = np.pad(spread**2, (0, len(y) - len(spread))) + np.exp(2 * log_sd)[:, None]
    log_l = stats.norm.logpdf(axes.T @ (y - mean), scale=np.sqrt(variances)).sum(axis=1)
    heights = log_l + noise.logpdf(np.exp(log_sd).clip(*noise.support())) + log_sd
    return heights.max() + np.log(integrate.simpson(np.exp(heights - heights.max()), x=log_sd))


def test_the_default_prior_is_the_documented_one():
    table = sample(12)
    y, x = table["y"].to_numpy(), (table[["x", "z"]] - table[["x", "z"]].mean()).to_numpy()
    slopes = x @ np.linalg.cholesky(len(y) * np.linalg.inv(x.T @ x))
    root = y.std() * np.column_stack([np.full(len(y), 2), slopes])
    expected = by_quadrature(y, y.mean(), root, stats.loguniform(1e-9 * y.std(), 10 * y.std()))
    assert regression(table, "y ~ x + z").exact_log_z == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("slope_sd", [3, 0.1, 0.06, 0.05, 0.04, 1e-3])
def test_stated_priors_even_when_they_fight_the_data(slope_sd):
    """A narrow prior gives two peaks: small noise with the slope, or large noise without it."""
    table = sample(20)
    table["y"] = table["x"] + 1e-4 * table["y"]
    noise = stats.loguniform(1e-6, 100)
    prior = {"Intercept": ml.Normal(1, 5), "x": ml.Normal(0, slope_sd), "noise_sd": noise}
    root = np.column_stack([np.full(20, 5), slope_sd * table["x"]])
    expected = by_quadrature(table["y"].to_numpy(), 1, root, noise)
    assert regression(table, "y ~ x", prior=prior).exact_log_z == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("n", [3, 40])
def test_conjugate_priors_give_student_s_t(n):
    table = sample(n)
    prior = {
        "Intercept": ml.Normal(1, 3),
        "slopes": ml.Normal(0.5, 2),
        "noise_variance": ml.InverseGamma(2, scale=3),
    }
    x = table["x"].to_numpy()
    shape = 1.5 * (np.eye(n) + 9 + 4 * np.outer(x, x))
    expected = stats.multivariate_t(1 + 0.5 * x, shape, df=4).logpdf(table["y"])
    model = regression(table, "y ~ x", prior=prior, conjugate=True)
    assert model.exact_log_z == pytest.approx(expected, abs=1e-7)


def test_known_noise_and_no_intercept():
    table = sample()
    model = regression(table, "y ~ 0 + x", prior={"x": ml.Normal(1, 2), "noise_sd": 1.5})
    covariance = 2.25 * np.eye(30) + 4 * np.outer(table["x"], table["x"])
    expected = stats.multivariate_normal(table["x"], covariance).logpdf(table["y"])
    assert model.exact_log_z == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"conjugate": True, "prior": {"noise_variance": ml.InverseGamma(2, scale=3)}},
        {"prior": {"Intercept": ml.Normal(0, 9), "group": ml.Normal(0, 0.3)}, "width": 2},
    ],
)
def test_a_run_on_the_likelihood_agrees_with_the_closed_form(options):
    model = regression(sample(), "y ~ x + group", **options)
    plain = ml.Model(model.prior, model.log_likelihood, vectorized=True, derived=model.derived)
    exact, run = ml.evidence(model, rng=0), ml.evidence(plain, tol=0.02, rng=0)
    assert abs(run.log_z - exact.log_z) < 4 * run.log_z_error
    ours, theirs = exact.to_frame(), run.to_frame().loc[exact.to_frame().index]
    assert (abs(ours["mean"] - theirs["mean"]) < 0.15 * ours["sd"]).all()
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.15)


def test_other_priors_are_left_to_the_engine():
    table = sample()
    prior = {"x": ml.Uniform(0, 10), "noise_sd": 2.0}
    result = ml.evidence(regression(table, "y ~ x - 1", prior=prior), rng=0)
    slopes = np.linspace(0, 10, 20_001)
    log_l = stats.norm.logpdf(table["y"], np.outer(slopes, table["x"]), 2).sum(axis=1)
    assert abs(result.log_z - np.log(np.exp(log_l).mean())) < 4 * result.log_z_error + 1e-4


def test_estimates_are_in_the_user_s_units_even_for_precise_data():
    year = np.linspace(1990, 2020, 200)
    y = 4e6 + 3 * year + 1e-4 * np.random.default_rng(1).normal(size=200)
    found = ml.evidence(regression({"year": year, "y": y}, "y ~ year"), rng=0).to_frame()
    for name, truth in {"Intercept": 4e6, "year": 3, "noise_sd": 1e-4}.items():
        assert abs(found.loc[name, "mean"] - truth) < 4 * found.loc[name, "sd"] < 0.3 * truth


@pytest.mark.parametrize("seed", range(5))
def test_units_origins_order_and_labels_do_not_matter(seed):
    table, rng = sample(seed=seed), np.random.default_rng(seed)
    y_unit, x_unit, z_unit = 10 ** rng.uniform(-9, 9, 3)
    changed = table.assign(
        y=(table["y"] - 40) * y_unit,
        x=(table["x"] + 273) * x_unit,
        z=-table["z"] * z_unit,
        group=table["group"].map({"a": "south", "b": "east", "c": "north"}),
    ).iloc[rng.permutation(30), ::-1]
    before = regressions(table, ["y ~ 1", "y ~ x + z", "y ~ x * group", "y ~ poly(x, 2)"])
    after = regressions(changed, ["y ~ 1", "y ~ z + x", "y ~ group * x", "y ~ I(x^2) + x"])
    for one, other in zip(before.values(), after.values(), strict=True):
        assert other.exact_log_z + 30 * np.log(y_unit) == pytest.approx(one.exact_log_z, abs=1e-6)


def test_many_rows_are_reduced_without_loss():
    table = sample(20_000)
    prior = {"Intercept": ml.Normal(0, 10), "x": ml.Normal(0, 10)}
    point = {"Intercept": np.array([-7.0]), "x": np.array([2.1]), "noise_sd": np.array([1.2])}
    expected = stats.norm.logpdf(table["y"], -7 + 2.1 * table["x"], 1.2).sum()
    model = regression(table, "y ~ x", prior=prior)
    assert model.evaluate_values(point)[0] == pytest.approx(expected, rel=1e-12)


def test_an_exact_fit_is_pointed_out():
    table = sample().assign(y=lambda t: 2 * t["x"] + 1)
    models = regressions(table, ["y ~ x", "y ~ x + z", "y ~ z"])
    assert ml.compare(models, rng=0).best == "y ~ x"
    assert any("fits exactly" in note for note in models["y ~ x"].notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": {"slope": ml.Normal(0, 1)}}, "no such coefficient"),
        ({"prior": {"x": ml.Normal(0, -1)}}, "'x'"),
        ({"prior": {"x": 2.0}}, "'x'"),
        ({"prior": {"x": ml.Normal(0, 1, shape=2)}}, "one number"),
        ({"prior": {"noise_sd": ml.Normal(1, 1)}}, "positive values"),
        ({"prior": {"noise_sd": 0}}, "positive"),
        ({"prior": {"noise_sd": 1, "noise_variance": 1}}, "not both"),
        ({"prior": {"x": ml.Cauchy(0, 1)}, "conjugate": True}, "Normal priors"),
        ({"family": "poisson", "conjugate": True}, "no noise"),
        ({"width": 0}, "width"),
    ],
)
def test_a_bad_prior_is_refused(options, message):
    with pytest.raises(ml.PriorError, match=message):
        regression(sample().round().eval("y = abs(y)"), "y ~ x", **options)


@pytest.mark.parametrize(
    ("column", "log_z"), [("density", -310.128286), ("adjusted_density", -301.704602)]
)
def test_radiata_pine(data_file, column, log_z):
    prior = {
        "Intercept": ml.Normal(3000, 0.06**-0.5),
        "slopes": ml.Normal(185, 6**-0.5),
        "noise_variance": ml.InverseGamma(3, scale=180_000),
    }
    pines = read_table(data_file("radiata_pine.csv"))
    model = regression(pines, f"strength ~ center({column})", prior=prior, conjugate=True)
    assert ml.evidence(model, rng=0).log_z == pytest.approx(log_z, abs=1e-6)
