"""A family with no free noise is untrusted when the rows scatter otherwise."""

import numpy as np
import pandas as pd
import pytest

import marglik as ml
from marglik.models import all_subsets, regression, regressions
from marglik.tables import read_table

pytestmark = pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")


def with_a_useless_predictor(y, **columns):
    return pd.DataFrame({"y": y, "x": np.random.default_rng(99).normal(size=len(y)), **columns})


def codes(model):
    """For models whose review does not need a run."""
    return [caveat.code for caveat in model.review(None)]


@pytest.mark.parametrize("seed", range(6))
def test_overdispersed_counts(seed):
    table = with_a_useless_predictor(np.random.default_rng(seed).negative_binomial(1, 1 / 41, 200))
    for model in regressions(table, ["y ~ 1", "y ~ x"], family="poisson").values():
        assert codes(model) == ["overdispersed"]


def test_the_verdict_names_the_cause_and_its_remedy_works():
    table = with_a_useless_predictor(np.random.default_rng(0).negative_binomial(1, 1 / 41, 200))
    ranking = all_subsets(table, "y ~ x", family="poisson", tol=0.05, rng=0)
    assert not ranking.trusted
    assert "overdispersion" in ranking.summary()
    both = regressions(table, ["y ~ 1", "y ~ x"], family=["poisson", "negative-binomial"])
    comparison = ml.compare(both, tol=0.05, rng=0)
    assert (comparison.best, comparison.trusted) == ("y ~ 1 [negative-binomial]", True)


def test_other_kinds_of_misfit():
    rng = np.random.default_rng(0)
    clumped = with_a_useless_predictor(rng.binomial(30, rng.beta(2, 3, 60)), n=30)
    assert codes(regression(clumped, "y ~ x", family="binomial", trials="n")) == ["overdispersed"]
    inflated = with_a_useless_predictor(rng.poisson(4, 150) * (rng.random(150) < 0.6))
    assert codes(regression(inflated, "y ~ x", family="poisson")) == ["overdispersed"]
    regular = with_a_useless_predictor(rng.binomial(10, 0.8, 80))
    assert codes(regression(regular, "y ~ x", family="poisson")) == ["underdispersed"]
    measured = with_a_useless_predictor(rng.normal(0, 2, 30), se=1)
    assert codes(regression(measured, "y ~ x", errors="se")) == ["overdispersed"]
    assert codes(regression(measured, "y ~ x", prior={"noise_sd": 1})) == ["overdispersed"]


def test_scatter_within_groups():
    rng, group = np.random.default_rng(0), np.repeat(range(8), 8)
    mean = np.exp(2.5 + rng.normal(size=8)[group])
    for y, trusted in [
        (rng.poisson(mean), True),
        (rng.poisson(mean * rng.gamma(2, 0.5, 64)), False),
    ]:
        model = regression({"y": y, "g": group}, "y ~ (1 | g)", family="poisson")
        assert ml.evidence(model, tol=0.05, rng=0).trusted is trusted


def test_a_model_that_only_lacks_a_real_effect_does_not_spoil_the_ranking():
    x = np.linspace(0, 4, 60)
    table = {"y": np.random.default_rng(0).poisson(np.exp(x)), "x": x}
    models = regressions(table, ["y ~ 1", "y ~ x"], family="poisson")
    assert not any(map(codes, models.values()))
    assert "overdispersion" in models["y ~ 1"].notes[-1]


@pytest.mark.parametrize(("n", "level"), [(12, 2), (60, -1), (400, -3)])
def test_true_poisson_counts_pass(n, level):
    rng = np.random.default_rng(n)
    x = rng.normal(size=n)
    tables = ({"y": rng.poisson(np.exp(level + 1.5 * x)), "x": x} for _ in range(40))
    assert sum(len(codes(regression(each, "y ~ x", family="poisson"))) for each in tables) <= 1


def test_quine(data_file):
    formulas, families = ["Days ~ Eth", "Days ~ Eth + Sex"], "poisson,negative-binomial"
    models = regressions(read_table(data_file("quine.csv")), formulas, family=families)
    comparison = ml.compare(models, tol=0.05, rng=0)
    assert (comparison.best, comparison.trusted) == ("Days ~ Eth [negative-binomial]", True)
