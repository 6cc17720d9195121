"""A translated model that is large enough to need its gradient."""

import numpy as np
import pytest
from scipy import special, stats

import marglik as ml

Y = np.random.default_rng(0).normal(0, 1.5, size=150)


def in_pymc():
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, pm.HalfStudentT("sd", 4, 1), shape=len(Y))
        pm.Normal("y", effects, 1, observed=Y)
    return ml.interop.from_pymc(model)


def in_numpyro():
    numpyro = pytest.importorskip("numpyro")
    dist = numpyro.distributions

    def model():
        sd = numpyro.sample("sd", dist.FoldedDistribution(dist.StudentT(4.0)))
        with numpyro.plate("groups", len(Y)):
            effects = numpyro.sample("effects", dist.Normal(0, sd))
            numpyro.sample("y", dist.Normal(effects, 1), obs=Y)

    return ml.interop.from_numpyro(model)


@pytest.mark.parametrize("translate", [in_pymc, in_numpyro])
def test_an_effect_for_each_of_many_groups(translate, request):
    if translate is in_pymc:
        request.getfixturevalue("without_a_compiler")
    sd, step = np.linspace(0, 4, 801, retstep=True)
    log_l = stats.norm.logpdf(Y[:, None], 0, np.hypot(1, sd)).sum(axis=0)
    exact = special.logsumexp(log_l, b=2 * stats.t.pdf(sd, 4) * step)
    result = ml.evidence(translate(), tol=0.02, max_calls=300_000, rng=0)
    assert result.trusted
    assert result.log_z_error <= 0.02
    assert result.log_z == pytest.approx(exact, abs=4 * result.log_z_error)
