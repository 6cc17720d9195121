"""Three mixed models of real data, each written in PyMC and in NumPyro."""

import numpy as np
import pandas as pd
import pytest

import marglik as ml

# From separate calculations, good to about 0.001.
EXACT = {"sleepstudy": -889.512, "turtles": -156.720, "cbpp": -102.201}
GROUPS = {"sleepstudy": "Subject", "turtles": "clutch", "cbpp": "herd"}


def in_pymc(name, data, group, labels):
    pm = pytest.importorskip("pymc")
    with pm.Model(coords={"group": labels, "term": ["intercept", "slope"]}) as model:
        if name == "sleepstudy":
            beta = pm.Normal("beta", [250, 0], [100, 20], dims="term")
            factor, *_ = pm.LKJCholeskyCov("factor", n=2, eta=2, sd_dist=pm.HalfNormal.dist(50))
            effect = pm.MvNormal("effect", beta, chol=factor, dims=("group", "term"))
            mean = effect[group, 0] + effect[group, 1] * data["Days"]
            pm.Normal("y", mean, pm.HalfNormal("sd", 50), observed=data["Reaction"])
        elif name == "turtles":
            beta = pm.Normal("beta", 0, np.sqrt(10), dims="term")
            variance = pm.Pareto("one_more_than_variance", 1, 1) - 1
            effect = pm.Normal("effect", 0, pm.math.sqrt(variance), dims="group")
            chance = pm.math.invprobit(beta[0] + beta[1] * data["x"] + effect[group])
            pm.Bernoulli("y", chance, observed=data["y"])
        else:
            fixed = period_design(data) @ pm.Normal("beta", 0, 2.5, shape=4)
            effect = pm.HalfNormal("sd", 1) * pm.Normal("effect", dims="group")
            pm.Binomial(
                "y", data["size"], logit_p=fixed + effect[group], observed=data["incidence"]
            )
    return ml.interop.from_pymc(model)


def in_numpyro(name, data, group, labels):
    numpyro, jax = pytest.importorskip("numpyro"), pytest.importorskip("jax")
    dist, sample = numpyro.distributions, numpyro.sample

    def effects(prior):
        with numpyro.plate("group", len(labels)):
            return sample("effect", prior)[group]

    def sleepstudy():
        beta = sample("beta", dist.Normal(np.array([250.0, 0]), np.array([100.0, 20])))
        sds = sample("sds", dist.HalfNormal(50).expand([2]))
        factor = sds[:, None] * sample("factor", dist.LKJCholesky(2, 2.0))
        effect = effects(dist.MultivariateNormal(beta, scale_tril=factor))
        mean = effect[:, 0] + effect[:, 1] * data["Days"]
        sample("y", dist.Normal(mean, sample("sd", dist.HalfNormal(50))), obs=data["Reaction"])

    def turtles():
        beta = sample("beta", dist.Normal(0, np.sqrt(10)).expand([2]))
        variance = sample("one_more_than_variance", dist.Pareto(1.0, 1.0)) - 1
        score = beta[0] + beta[1] * data["x"] + effects(dist.Normal(0, variance**0.5))
        sample("y", dist.Bernoulli(jax.scipy.stats.norm.cdf(score)), obs=data["y"])

    def cbpp():
        fixed = period_design(data) @ sample("beta", dist.Normal(0, 2.5).expand([4]))
        logits = fixed + sample("sd", dist.HalfNormal(1)) * effects(dist.Normal())
        sample("y", dist.Binomial(data["size"], logits=logits), obs=data["incidence"])

    model = {"sleepstudy": sleepstudy, "turtles": turtles, "cbpp": cbpp}[name]
    return ml.interop.from_numpyro(model, plate_labels={"group": labels})


def period_design(data):
    return np.column_stack([np.ones(len(data["period"])), data["period"][:, None] == [2, 3, 4]])


def model_of(written_in, name, path):
    table = pd.read_csv(path)
    data = {column: values.to_numpy() for column, values in table.items()}
    return written_in(name, data, *pd.factorize(table[GROUPS[name]]))


@pytest.mark.slow
@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("written_in", [in_pymc, in_numpyro])
def test_mixed_models(written_in, name, data_file):
    model = model_of(written_in, name, data_file(f"{name}.csv"))
    assert model.gradient is not None
    result = ml.evidence(model, rng=0)
    assert result.trusted
    assert result.log_z == pytest.approx(EXACT[name], abs=0.04)
    assert len(model.labels["effect"][0]) == result.draws(1)["effect"].shape[1]
