import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import marglik as ml

bambi = pytest.importorskip("bambi")

pytestmark = pytest.mark.usefixtures("without_a_compiler")


def test_a_mixed_model_keeps_its_priors_and_labels(assert_evidence, assert_gradient):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": 3 + rng.normal(size=12), "site": np.repeat(list("abc"), 4)})
    data["y"] = data["x"] + np.repeat([1, -1, 0], 4) + rng.normal(size=12)
    priors = {
        "Intercept": bambi.Prior("Normal", mu=0, sigma=5),
        "x": bambi.Prior("Normal", mu=0, sigma=2),
        "1|site": bambi.Prior("Normal", mu=0, sigma=bambi.Prior("HalfNormal", sigma=1)),
        "sigma": 1.0,
    }
    model = ml.interop.from_pymc(bambi.Model("y ~ x + (1|site)", data, priors=priors))
    assert model.name == "y ~ x + (1|site)"
    assert model.labels["1|site"] == (tuple("abc"),)
    assert_gradient(model)

    x, same = data["x"] - data["x"].mean(), np.kron(np.eye(3), np.ones((4, 4)))
    fixed = 25 + 4 * np.outer(x, x) + np.eye(12)
    exact = stats.halfnorm.expect(
        lambda sd: 1e10 * stats.multivariate_normal.pdf(data["y"], cov=fixed + sd**2 * same), ub=8
    )
    result = ml.evidence(model, rng=0)
    assert_evidence(result, np.log(exact / 1e10))
    assert "mu" not in result.draws(1)


def test_an_ordered_response_under_the_default_priors(assert_evidence):
    counts = np.array([5, 2, 9])
    data = pd.DataFrame({"y": pd.Categorical(np.repeat(range(3), counts), ordered=True)})
    original = bambi.Model("y ~ 1", data, family="cumulative")
    result = ml.evidence(ml.interop.from_pymc(original), rng=0)

    stated = original.components["threshold"].prior.args
    grid = np.linspace(-8, 8, 801)
    first, second = (grid[each] for each in np.triu_indices(len(grid), 1))
    prior = stats.norm.pdf(np.column_stack([first, second]), stated["mu"], stated["sigma"]).prod(1)
    chances = np.diff(special.expit([first, second]).T, prepend=0, append=1)
    assert_evidence(result, np.log(np.average((chances**counts).prod(axis=1), weights=prior)))
