"""Group terms, against dense algebra, brute-force integrals and published values."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import marglik as ml
from marglik.models import all_subsets, regression, regressions
from marglik.models._regression.mixed import quadrature
from marglik.models._regression.mixed.generalised import ORDERS
from marglik.models._regression.mixed.sums import Sums

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({name: RNG.integers(0, k, 70) for name, k in {"a": 9, "b": 5, "c": 2}.items()})
TABLE["x"] = RNG.normal(size=70)
ETA = TABLE["x"] / 2 + RNG.normal(size=9)[TABLE["a"]]
TABLE = TABLE.assign(
    y=ETA + RNG.normal(size=70),
    hit=RNG.binomial(1, special.expit(ETA)),
    count=RNG.poisson(np.exp(ETA)),
    rank=np.digitize(ETA + RNG.logistic(size=70), [-1, 1]),
    se=RNG.uniform(0.8, 1.2, 70),
    row=np.arange(70),
)
LINE = {"Intercept": ml.Normal(0, 2), "x": ml.Normal(0, 1)}
STATED = LINE | {"sd": ml.HalfNormal(1)}


def some_values(model, n=4):
    return model.space.values(0.6 * np.random.default_rng(1).normal(size=(n, model.space.ndim)))


def dense_effects(point):
    """Each effect's name, with its columns and its covariance with every other, at one point."""
    columns, keys = [], []
    for name in (key for key in point if key.startswith("sd(")):
        effect, _, grouping = name[3:-1].rpartition(" | ")
        codes = TABLE.groupby(grouping.split(":")).ngroup().to_numpy()
        values = TABLE["x"].to_numpy() if effect == "x" else np.ones(70)
        for group in range(codes.max() + 1):
            columns.append((codes == group) * values)
            keys.append((grouping, group, effect or "Intercept", point[name]))
    covariance = np.zeros((len(keys), len(keys)))
    for i, (grouping, group, effect, sd) in enumerate(keys):
        for j, other in enumerate(keys):
            if other[:2] == (grouping, group):
                rho = point.get(f"cor(Intercept, x | {grouping})", 0) if effect != other[2] else 1
                covariance[i, j] = rho * sd * other[3]
    return keys, np.column_stack(columns), covariance


def in_user_units(model, values, at):
    everything = values | model.derived_of(values)
    return {name: each[at] for name, each in everything.items() if "level_at_means" not in name}


GAUSSIAN = [
    "(1 | a)",
    "(x | a)",
    "(x || a)",
    "(1 | a) + (0 + x | a)",
    "(1 | a) + (1 | b)",
    "(x | a) + (x | b) + (1 | c)",
    "(1 | a/c)",
    "(x | b/c) + (1 | a)",
]


@pytest.mark.parametrize("terms", GAUSSIAN)
@pytest.mark.parametrize("prior", [None, STATED])
def test_the_gaussian_likelihood_is_the_dense_one(terms, prior):
    model = regression(TABLE, f"y ~ x + {terms}", prior=prior)
    values = some_values(model) | {"noise_sd": np.array([0.1, 0.5, 1.0, 3.0])}
    for at, log_l in enumerate(model.evaluate_values(values)):
        point = in_user_units(model, values, at)
        _, columns, covariance = dense_effects(point)
        total = columns @ covariance @ columns.T + point["noise_sd"] ** 2 * np.eye(70)
        law = stats.multivariate_normal(point["Intercept"] + point["x"] * TABLE["x"], total)
        assert log_l == pytest.approx(law.logpdf(TABLE["y"]), rel=1e-8)


def test_many_small_groups_within_many_large_ones():
    """Here the nested effects share blocks, some of which have empty places."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.integers(0, 150, 600), "b": rng.integers(0, 3, 600)})
    table["y"] = rng.normal(size=600)
    model = regression(table, "y ~ (1 | a/b)", prior={"Intercept": ml.Normal(0, 1)})
    assert len(model.log_likelihood.__self__.algebra.blocks.members) == 2
    point = {"Intercept": 0.2, "noise_sd": 0.9, "sd(a)": 0.5, "sd(a:b)": 0.3}
    same = {name: np.equal.outer(table[name].values, table[name].values) for name in "ab"}
    total = 0.81 * np.eye(600) + 0.25 * same["a"] + 0.09 * (same["a"] & same["b"])
    (log_l,) = model.evaluate_values({name: np.array([each]) for name, each in point.items()})
    assert log_l == pytest.approx(stats.multivariate_normal(cov=total).logpdf(table["y"] - 0.2))


@pytest.mark.parametrize("terms", ["(x | a)", "(x | a) + (x | b) + (1 | c)"])
def test_the_effects_are_drawn_from_their_posterior(terms):
    model = regression(TABLE, f"y ~ x + {terms}")
    values = {name: each[:1].repeat(1500, axis=0) for name, each in some_values(model).items()}
    values["noise_sd"] = 1 + 1e-12 * np.arange(1500)
    derived, point = model.derived_of(values), in_user_units(model, values, 0)
    keys, columns, covariance = dense_effects(point)
    posterior = np.linalg.inv(np.linalg.inv(covariance) + columns.T @ columns)
    mean = posterior @ columns.T @ (TABLE["y"] - point["Intercept"] - point["x"] * TABLE["x"])
    drawn = np.array([derived[f"({effect} | {name})"][:, at] for name, at, effect, _ in keys])
    sds = np.sqrt(posterior.diagonal())
    assert (abs(drawn.mean(axis=1) - mean) < 4.5 * sds / np.sqrt(1500)).all()
    np.testing.assert_allclose(drawn.std(axis=1), sds, rtol=0.08)


def test_the_default_prior_is_indifferent_to_units_and_origins():
    changed = TABLE.assign(x=1e4 * TABLE["x"] + 2e7, y=1e-6 * TABLE["y"] + 1, a=8 - TABLE["a"])
    one, other = (regression(table, "y ~ x + (x | a)") for table in (TABLE, changed))
    points = np.random.default_rng(0).normal(size=(5, 6)) / 4 + [0, 0, 1.3, 0, 0, 0]
    np.testing.assert_allclose(
        one.evaluate(points), other.evaluate(points) + 70 * np.log(1e-6), atol=1e-5
    )


def test_a_meta_analysis_against_a_grid():
    prior = {"Intercept": ml.Normal(0, 2), "var(row)": ml.Exponential(mean=1)}
    result = ml.evidence(regression(TABLE, "y ~ (1 | row)", errors="se", prior=prior), rng=0)
    variances, step = np.linspace(0, 6, 121, retstep=True)
    laws = (stats.multivariate_normal(cov=4 + np.diag(TABLE["se"] ** 2 + v)) for v in variances)
    expected = special.logsumexp([law.logpdf(TABLE["y"]) for law in laws] - variances, b=step)
    assert result.trusted
    assert abs(result.log_z - expected) < 4 * result.log_z_error + 1e-3


def log_terms(family, point, eta, y):
    if family == "logistic":
        return stats.bernoulli.logpmf(y, special.expit(eta))
    if family == "poisson":
        return stats.poisson.logpmf(y, np.exp(eta))
    if family == "student-t":
        return stats.t.logpdf(y, point["noise_df"], eta, point["noise_sd"])
    size = 1 / point["dispersion"]
    return stats.nbinom.logpmf(y, size, size / (size + np.exp(eta)))


@pytest.mark.parametrize(
    ("family", "formula"),
    [
        ("logistic", "hit ~ x + (1 | a)"),
        ("logistic", "hit ~ x + (x | a)"),
        ("poisson", "count ~ x + (1 | a)"),
        ("negative-binomial", "count ~ x + (1 | a)"),
        ("student-t", "y ~ x + (1 | a)"),
    ],
)
def test_quadrature_agrees_with_a_fine_grid_over_the_posterior(family, formula):
    model = regression(TABLE, formula, family=family, prior=STATED)
    result = ml.evidence(model, tol=0.1, rng=0)
    assert result.trusted
    draws, axis = result.draws(2, rng=0), np.linspace(-6, 6, 97)
    for at, log_l in enumerate(model.evaluate_values(draws)):
        point = {name: each[at] for name, each in draws.items()}
        _, _, covariance = dense_effects(point)
        root = np.linalg.cholesky(covariance[::9, ::9])
        grid = np.stack(np.meshgrid(*[axis] * len(root)), -1).reshape(-1, len(root))
        log_weights, expected = stats.norm.logpdf(grid).sum(axis=1) + len(root) * np.log(1 / 8), 0
        for _, rows in TABLE.groupby("a"):
            columns = np.array([np.ones(len(rows)), rows["x"]])
            eta = [point["Intercept"], point["x"]] @ columns + grid @ root.T @ columns[: len(root)]
            terms = log_terms(family, point, eta, rows[formula.split()[0]].to_numpy())
            expected += special.logsumexp(terms.sum(axis=1) + log_weights)
        assert log_l == pytest.approx(expected, abs=2e-3)


def test_a_rule_that_is_too_coarse_is_not_trusted():
    rng, group = np.random.default_rng(0), np.repeat(range(60), 2)
    table = {"y": rng.binomial(1, special.expit(rng.normal(0, 4, 60)[group])), "g": group}
    model = regression(table, "y ~ (1 | g)", family="logistic")
    assert model.log_likelihood.order > 12
    model.log_likelihood.order = 2
    with pytest.warns(ml.UntrustedResultWarning, match="quadrature_inexact"):
        ml.evidence(model, tol=0.05, rng=0)


def test_effects_kept_as_parameters_give_the_same_answer(monkeypatch):
    arguments = TABLE, "count ~ x + (1 | b)"
    summed = ml.evidence(regression(*arguments, family="negbin"), rng=0)
    monkeypatch.delitem(ORDERS, 1)
    kept = ml.evidence(regression(*arguments, family="negbin"), rng=0)
    assert abs(summed.log_z - kept.log_z) < 4 * np.hypot(summed.log_z_error, kept.log_z_error)
    one, other = (each.draws(2000, rng=0)["(Intercept | b)"] for each in (summed, kept))
    assert (abs(one.mean(axis=0) - other.mean(axis=0)) < 0.2 * one.std(axis=0)).all()
    np.testing.assert_allclose(one.std(axis=0), other.std(axis=0), rtol=0.2)


@pytest.mark.parametrize(
    ("family", "response"),
    [("probit", "hit"), ("negbin", "count"), ("ordinal", "rank"), ("student-t", "y")],
)
@pytest.mark.parametrize("centred", [False, True])
def test_the_gradient_of_crossed_effects_matches_differences(family, response, centred):
    formula, prior = f"{response} ~ x + (x + se | a) + (1 | b)", {"var(b)": ml.HalfNormal(1)}
    model = regression(TABLE, formula, family=family, prior=prior)
    model = model.reduction.model if centred else model
    points, step = np.random.default_rng(0).normal(size=(2, 3, model.space.ndim)) / 2
    if family == "student-t":
        points[:, 2] = 1.3  # noise of the data's own size
    above, below = (model.space.values(points + each * step) for each in (1e-6, -1e-6))
    gradient = model.gradient_of(model.space.values(points))
    moves = sum((gradient[n] * (above[n] - below[n])).reshape(3, -1).sum(axis=1) for n in above)
    np.testing.assert_allclose(
        moves, model.evaluate_values(above) - model.evaluate_values(below), rtol=1e-5
    )


def test_a_hypothesis_holds_where_the_effects_stay_parameters():
    formula = "count ~ x + (1 | b) + (1 | c)"
    models = regressions(TABLE, [formula, f"{formula} where x > 0"], family="negbin")
    table = ml.compare(models, tol=0.05, rng=0)
    gain, error = table.log_bayes_factor(*reversed(models))
    share = np.mean(table[formula].draws(4000, rng=0)["x"] > 0)
    assert table.trusted
    assert abs(gain - np.log(2 * share)) < 4 * error + 0.01


def test_groups_with_no_noise_inside_them_are_not_trusted():
    table = TABLE.assign(y=np.sin(TABLE["a"]))
    with pytest.warns(ml.UntrustedResultWarning, match="too_little_noise"):
        ml.evidence(regression(table, "y ~ (1 | a)"), tol=0.1, rng=0, max_calls=30_000)


def test_every_subset_keeps_the_group_terms():
    ranking = all_subsets(TABLE[["y", "x", "a"]], "y ~ . + (1 | a)", tol=0.1, rng=0)
    assert set(ranking.results) == {"y ~ (1 | a)", "y ~ x + (1 | a)"}


def test_notes_on_ids_and_on_few_groups():
    table = TABLE.assign(SubjectID=TABLE["a"], tank=np.repeat(range(10), 7))
    for name in ("SubjectID", "tank"):
        assert f"(1 | {name})" in regression(table, f"y ~ {name}").notes[0]
    assert not any("IDs" in note for note in regression(table, "y ~ count + C(tank)").notes)
    assert "'c' has only 2 groups" in regression(table, "y ~ (1 | c)").notes[0]


@pytest.mark.parametrize(
    ("formulas", "options", "message"),
    [
        (["y ~ (1 | herd)"], {}, "no column 'herd'"),
        (["y ~ (1 | same)"], {}, "Too few groups: 'same'"),
        (["y ~ (1 | row)"], {}, "'row' has a group for each row"),
        (["hit ~ (1 | a/row)"], {"family": "logistic"}, "'a:row' has a group for each row"),
        (["y ~ (1 | a) + (x | a)"], {}, "twice"),
        (["y ~ (1 | a/same)"], {}, "the same groups"),
        (["y ~ (1 | log(a))"], {}, "given by columns"),
        (["y ~ x + 1 | a"], {}, "in brackets"),
        (["y ~ (1 | a) + x", "y ~ x + (1|a)"], {}, "same model"),
        (["y ~ (1 | a)"], {"prior": {"sd(b)": ml.HalfNormal(1)}}, "no such"),
        (["y ~ (1 | a)"], {"prior": {"sd(a)": ml.Normal(0, 1)}}, "positive values"),
        (["y ~ (x | a)"], {"prior": {"cor(a)": ml.Uniform(-1, 1)}}, "LKJ"),
    ],
)
def test_the_cause_is_named(formulas, options, message):
    with pytest.raises(ml.MarglikError, match=message):
        regressions(TABLE.assign(same="k"), formulas, **options)


@pytest.mark.parametrize(
    ("family", "formula"),
    [("logistic", "hit ~ x"), ("logistic", "hit ~ c"), ("poisson", "count ~ x")],
)
def test_the_quick_sums_over_rows_are_the_general_ones(family, formula, monkeypatch):
    table = pd.concat([TABLE.assign(x=TABLE["x"] + shift) for shift in range(3)])
    prior = {"slopes": ml.Normal(0, 1 if family == "poisson" else 100)}  # which overflows a product
    model = regression(table, f"{formula} + (1 | b)", family=family, prior=prior)
    values = some_values(model, 12)
    quick = model.evaluate_values(values)
    monkeypatch.setattr(quadrature, "sums_for", Sums)
    np.testing.assert_allclose(quick, model.evaluate_values(values), rtol=1e-7)
