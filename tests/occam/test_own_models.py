import tracemalloc

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import integrate, stats
from scipy.special import betaln, expit, gammaln, log_softmax, ndtr

import marglik as ml
from marglik.occam import (
    BinaryRegression,
    FiniteModel,
    IndependentModel,
    labelings,
    murray,
    tabulate,
)

COUNTS = np.arange(11)


def assert_matches(model, exact, largest_error, **options):
    table = tabulate({"m": model}, effort="quick", **options)
    # Errors come from ten replicates, so their ratio has Student's tails.
    errors = stats.t(9).isf(0.001 / len(exact))
    assert (abs(table.evidence["m"] - exact) <= errors * table.error["m"] + 1e-8 * exact).all()
    assert table.relative_error["m"].max() < largest_error
    assert table.evidence["m"].sum() == pytest.approx(1)
    return table


def binomial(prior):
    return FiniteModel(prior, lambda p, k: stats.binom.logpmf(k, 10, p.get("chance", 0.5)), COUNTS)


def test_a_users_own_likelihood():
    model = FiniteModel(
        {"chance": stats.beta(2, 5)},
        lambda p, k: stats.binom.logpmf(k, 10, p["chance"][:, None]),
        COUNTS,
        vectorized=True,
    )
    assert_matches(model, stats.betabinom.pmf(COUNTS, 10, 2, 5), 1e-5)


def test_three_outcomes_one_point_at_a_time():
    model = IndependentModel({"share": ml.Dirichlet([1, 2, 3])}, lambda p: [p["share"]] * 3)
    counts = (model.data_sets[:, :, None] == np.arange(3)).sum(axis=1)
    exact = (
        (gammaln(counts + np.arange(1, 4)) - gammaln([1, 2, 3])).sum(axis=1)
        + gammaln(6)
        - gammaln(9)
    )
    assert_matches(model, np.exp(exact), 1e-3)


def test_more_parameters_than_a_grid_allows():
    a = np.linspace(0.5, 3, 8)
    model = IndependentModel({"chance": ml.Beta(a, 2)}, lambda p: p["chance"], vectorized=True)
    exact = np.where(model.data_sets, a / (a + 2), 2 / (a + 2)).prod(axis=1)
    assert_matches(model, exact, 0.05)


def test_a_discrete_and_a_dependent_prior():
    prior = {"a": ml.Integer(1, 3), "chance": lambda p: ml.Uniform(0, 1 / p["a"])}
    model = IndependentModel(prior, lambda p: p["chance"][:, None], vectorized=True)
    heads = (1 + 1 / 2 + 1 / 3) / 6
    assert_matches(model, np.array([1 - heads, heads]), 1e-3)


@pytest.mark.parametrize(
    ("link", "chance"),
    [("probit", ndtr), ("cloglog", lambda t: -np.expm1(-np.exp(t))), (ndtr, ndtr)],
)
def test_other_links_and_priors(link, chance):
    x, prior = np.array([-1.0, 0.5, 2.0]), stats.logistic(0.3, 0.5)
    model = BinaryRegression(x, prior, link=link)

    def integrand(w):
        return np.where(model.data_sets, chance(w * x), 1 - chance(w * x)).prod(1) * prior.pdf(w)

    assert_matches(model, integrate.quad_vec(integrand, -20, 20, epsrel=1e-10)[0], 1e-5)


def test_a_huge_prior_resolves_data_sets_from_a_diagonal_sliver():
    """Pairs of equal points disagree only where their activation is small: 1e-6 of the prior."""
    scale, directions = 1e6, np.array([[1, 1], [1, -1]]) / np.sqrt(2)
    model = BinaryRegression(directions.repeat(2, axis=0), ml.Normal(0, scale))
    split = integrate.quad(lambda t: expit(t) * expit(-t) * stats.norm.pdf(t, 0, scale), -50, 50)[0]
    pairs = model.data_sets.reshape(-1, 2, 2).sum(axis=2)
    assert_matches(model, np.where(pairs == 1, split, 0.5 - split).prod(axis=1), 0.02)


def test_a_data_set_that_no_node_reaches_is_not_claimed_to_be_impossible():
    def chance(p):
        return (abs(p["u"] - 0.3) < 1e-9).all(axis=1, keepdims=True)

    model = IndependentModel({"u": ml.Uniform(0, 1, shape=5)}, chance, vectorized=True)
    table = tabulate({"needle": model}, effort="quick")
    assert table.evidence["needle"][1] == 0
    assert 1e-9 < table.error["needle"][1] < 1e-4
    assert [caveat.code for caveat in table.warnings] == ["unresolved_data_sets"]


def test_the_factorised_sum_equals_a_plain_one_in_any_order_of_data_sets():
    features = np.random.default_rng(0).normal(size=(5, 2))
    signs = np.random.default_rng(1).permutation(labelings(5, (-1, 1)))

    def log_likelihood(p, data_sets):
        return log_softmax(p["w"] @ features.T @ data_sets.T / 2, axis=1)

    prior = {"w": ml.Normal([0, 1], 2)}
    plain = FiniteModel(prior, log_likelihood, signs, vectorized=True)
    table = tabulate({"fast": BinaryRegression(features, prior), "plain": plain})
    np.testing.assert_array_equal(table.data_sets, signs)
    np.testing.assert_allclose(table.evidence["fast"], table.evidence["plain"], rtol=1e-4)
    np.testing.assert_allclose(table.recovery.rate, 0.5)
    row = table.row(signs[7])
    assert table.to_frame()["fast"][tuple(signs[7])] == table.evidence["fast"][row]


def test_the_largest_space_needs_little_memory():
    model = IndependentModel(
        {"chance": ml.Beta(2, 3.5)}, lambda p: p["chance"][:, None].repeat(16, 1), vectorized=True
    )
    heads = model.data_sets.sum(axis=1)
    tracemalloc.start()
    table = assert_matches(model, np.exp(betaln(2 + heads, 19.5 - heads) - betaln(2, 3.5)), 1e-5)
    order = table.order()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert np.count_nonzero(np.diff(heads[order])) == 16


def test_recovery_of_a_fair_coin():
    table = tabulate({"fair": binomial({}), "any": binomial({"chance": ml.Uniform(0, 1)})})
    fair, flat = stats.binom.pmf(COUNTS, 10, 0.5), np.full(11, 1 / 11)
    lead, recovery = np.log(fair / flat), table.recovery
    assert recovery.rate.loc["fair", "fair"] == pytest.approx(fair[3:8].sum())
    assert recovery.rate.loc["any", "fair"] == pytest.approx(5 / 11)
    assert recovery.margin.loc["any", "fair"] == pytest.approx(lead[3:8].mean(), abs=1e-4)
    assert recovery.log_bayes_factor.loc["fair", "any"] == pytest.approx(fair @ lead, abs=1e-4)
    assert recovery.log_bayes_factor_error.to_numpy().max() < 1e-4
    assert table.entropy["any"] == pytest.approx(np.log2(11))


def test_models_that_forbid_data_sets(table):
    recovery = murray.select(table, ["H0", "eight"]).recovery
    assert recovery.rate.loc["H0", "eight"] == pytest.approx(8 / 512)
    assert recovery.log_bayes_factor.loc["H0", "eight"] == np.inf
    assert recovery.log_bayes_factor.loc["eight", "H0"] == pytest.approx(np.log(64))
    assert np.isnan(recovery.margin.loc["eight", "H0"])


def test_names_stay_text_in_the_picture_and_the_tables():
    names = ["_$\\bad$", "<b>\x1b"]
    table = tabulate(
        {name: BinaryRegression([1, k + 2], ml.Normal(0, 1)) for k, name in enumerate(names)}
    )
    ax = table.plot(Figure().add_subplot(), first=3, log=True)
    ax.figure.draw_without_rendering()
    assert ax.get_legend().get_texts()[0].get_text() == names[0]
    heights = table.evidence[names[1]][table.order()[:3]]
    np.testing.assert_array_equal(ax.lines[1].get_ydata()[:3], heights)
    assert "\x1b" not in repr(table)
    assert "<b>" not in table._repr_html_()


UNIT = {"x": ml.Uniform(0, 1)}


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: labelings(17), "occam.simulate"),
        (lambda: labelings(10**9, ["a", "b"]), "occam.simulate"),
        (lambda: tabulate({"m": BinaryRegression(np.ones(500), ml.Normal(0, 1))}), "simulate"),
        (lambda: FiniteModel({}, np.log, range(10**12)), "occam.simulate"),
        (lambda: FiniteModel({}, np.log, [1, 1]), "twice"),
        (lambda: FiniteModel({}, np.log, [[1], [1, 2]]), "one shape"),
        (lambda: FiniteModel(UNIT, lambda p, k: stats.poisson.logpmf(k, 9), COUNTS), "sums to"),
        (lambda: FiniteModel(UNIT, lambda p, k: 0.0, COUNTS), "each of the 11"),
        (lambda: FiniteModel(UNIT, lambda p, k: k * np.nan, COUNTS), "NaN.*x=0"),
        (lambda: IndependentModel(UNIT, lambda p: [p["x"] + 1]), r"outside \[0, 1\]"),
        (lambda: IndependentModel(UNIT, lambda p: [[0.2, 0.2]]), "sum to 1"),
        (lambda: IndependentModel(UNIT, lambda p: p["y"]), "KeyError"),
        (
            lambda: IndependentModel(UNIT, lambda p: p["x"].cumprod()[:, None], vectorized=True),
            "mixes",
        ),
        (lambda: BinaryRegression([1, np.nan], ml.Normal(0, 1)), "finite"),
        (lambda: BinaryRegression([1, 2], ml.Normal(0, 1), link="tanh"), "probit"),
        (lambda: BinaryRegression([1, 2], ml.Normal(0, 1, shape=3)), "1 columns"),
        (lambda: BinaryRegression([1, 2], ml.Normal(0, 1)).given([0, 2]), "numbered"),
        (lambda: binomial({}).given(11), "not one of"),
        (lambda: tabulate({}), "at least one"),
        (lambda: tabulate({"m": ml.Model(UNIT, lambda p: 0)}), "FiniteModel"),
        (lambda: tabulate({"a": binomial({}), "b": murray.example_models()["H1"]}), "data space"),
        (lambda: tabulate({"a": binomial({})}, tol=0), "tol"),
    ],
)
def test_bad_input_is_refused(attempt, message):
    with pytest.raises(ml.MarglikError, match=message):
        attempt()
