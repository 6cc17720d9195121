import cloudpickle
import numpy as np
import pytest
from scipy import integrate, stats

import marglik as ml

pm = pytest.importorskip("pymc")
pytensor = pytest.importorskip("pytensor")

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


@pytest.fixture(autouse=True)
def without_a_compiler():
    with pytensor.config.change_flags(cxx=""):
        yield


def assert_evidence(result, exact):
    assert result.trusted
    assert result.log_z == pytest.approx(exact, abs=4 * result.log_z_error + 1e-6)
    assert result.log_z_error < 0.015


def schools(centred):
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, dims="school")
        else:
            theta = pm.Deterministic("theta", mu + tau * pm.Normal("eta", 0, 1, dims="school"))
        pm.Normal("y", theta, pm.Data("errors", ERRORS), observed=EFFECTS)
    return model


def schools_by_quadrature():
    def given(u):
        variances = ERRORS**2 + stats.halfcauchy.ppf(u, scale=5) ** 2
        return 1e13 * stats.multivariate_normal.pdf(EFFECTS, cov=25 + np.diag(variances))

    return np.log(integrate.quad(given, 0, 1)[0] / 1e13)


@pytest.mark.parametrize("centred", [True, False])
def test_eight_schools(centred):
    original = schools(centred)
    model = cloudpickle.loads(cloudpickle.dumps(ml.interop.from_pymc(original)))
    result = ml.evidence(model, rng=0)
    assert_evidence(result, schools_by_quadrature())
    assert result.draws(10)["theta"].shape == (10, 8)
    np.testing.assert_array_equal(result.data, EFFECTS)


def test_later_changes_to_the_data_are_not_seen():
    original = schools(True)
    model, points = ml.interop.from_pymc(original), np.ones((2, 10))
    before = model.evaluate(points)
    pm.set_data({"errors": 2 * ERRORS}, model=original)
    np.testing.assert_array_equal(model.evaluate(points), before)


def test_from_the_draws_of_pymc_itself():
    original = schools(False)
    trace = pm.sample_prior_predictive(4000, model=original, random_seed=0)
    log_weights = stats.norm.logpdf(EFFECTS, trace.prior["theta"], ERRORS).sum(axis=-1)
    model = ml.interop.from_pymc(original)
    result = ml.evidence_from_draws(model, trace.prior, log_weights=log_weights, rng=0)
    assert_evidence(result, schools_by_quadrature())


def test_every_equivalent_prior_passes_the_check_against_logp():
    with pm.Model() as original:
        s = pm.Gamma("s", 4, 3)
        for name in [
            "Normal",
            "Cauchy",
            "Beta",
            "Gamma",
            "InverseGamma",
            "LogNormal",
            "Laplace",
            "Logistic",
        ]:
            getattr(pm, name)(name, 1.5, s, shape=2)
        for name in ["Gumbel", "Weibull", "Pareto", "NegativeBinomial", "Uniform"]:
            getattr(pm, name)(name, 1.5, 2.5)
        for name in ["HalfNormal", "HalfCauchy", "Exponential", "Poisson"]:
            getattr(pm, name)(name, s, shape=(2, 3))
        pm.StudentT("t", nu=3, mu=s, sigma=2)
        pm.SkewNormal("skew", alpha=3, mu=1, sigma=s)
        pm.TruncatedNormal("cut", mu=s, sigma=2, lower=0)
        pm.Triangular("triangle", 0, 3, 1)
        pm.DiscreteUniform("integer", 1, 4)
        pm.Geometric("wait", 0.3)
        weights = pm.Dirichlet("weights", s * np.ones(3))
        pm.Categorical("label", weights, shape=4)
        pm.Binomial("count", 5, weights[0])
        pm.Bernoulli("flag", [0.2, 0.7])
        pm.MvNormal("vectors", weights, s * np.eye(3), shape=(2, 3))
        pm.Normal("ordered", s, 1, shape=3, transform=pm.distributions.transforms.ordered)
    model = ml.interop.from_pymc(original)
    assert model.notes == ()
    assert all(each.takes_batches for each in model.space._dependents.values())


def test_conjugate_models_with_transformed_and_discrete_priors():
    with pm.Model() as original:
        pm.Multinomial("counts", 10, pm.Dirichlet("w", [1, 2, 3]), observed=[5, 1, 4])
        pm.Binomial("heads", 12, pm.Beta("p", 2, 3), observed=9)
        pm.Poisson("events", pm.Gamma("rate", 3, 2), observed=4)
        pm.Binomial("seen", pm.Poisson("n", 10), 0.5, observed=3)
    exact = (
        stats.dirichlet_multinomial.logpmf([5, 1, 4], [1, 2, 3], 10)
        + stats.betabinom.logpmf(9, 12, 2, 3)
        + stats.nbinom.logpmf(4, 3, 2 / 3)
        + stats.poisson.logpmf(3, 5)
    )
    assert_evidence(ml.evidence(ml.interop.from_pymc(original), rng=0), exact)


def test_an_ordered_prior_is_normalised():
    with pm.Model() as original:
        order = pm.distributions.transforms.ordered
        x = pm.HalfNormal("x", 2, shape=3, transform=order, initval=[1, 2, 3])
        pm.Normal("y", (x**2).sum(), 3, observed=10)
    density = integrate.quad(lambda q: stats.chi2.pdf(q, 3) * stats.norm.pdf(10, 4 * q, 3), 0, 30)
    assert_evidence(ml.evidence(ml.interop.from_pymc(original), rng=0), np.log(density[0]))


@pytest.mark.parametrize(
    "declare",
    [
        lambda: (pm.ZeroSumNormal("x", 2, shape=3), pm.VonMises("angle", 1, 2)),
        lambda: pm.Truncated("x", pm.Laplace.dist(pm.Kumaraswamy("mu", 2, 2), 1), upper=3),
        lambda: pm.GaussianRandomWalk("x", init_dist=pm.Normal.dist(), steps=2),
        lambda: pm.NormalMixture("x", [0.3, 0.7], [-1, 2], sigma=1),
        lambda: pm.MvStudentT("x", 5, mu=[0, 1], scale=np.eye(2)),
        lambda: pm.AR("x", [0.5], init_dist=pm.Normal.dist(), shape=3),
    ],
)
def test_a_prior_behind_a_stand_in_has_an_evidence_of_one(declare):
    with pm.Model() as original:
        declare()
    result = ml.evidence(ml.interop.from_pymc(original), rng=0)
    assert_evidence(result, 0)
    assert "x" in result.draws(10)
    assert "stand-in" in result.notes[0]


def transformed(transform, family="Normal", mu=0, **options):
    return lambda: getattr(pm, family)("bad", mu=mu, transform=transform, **options)


@pytest.mark.parametrize(
    "declare",
    [
        lambda: pm.Flat("bad"),
        lambda: pm.HalfFlat("bad"),
        lambda: pm.Potential("bad", -(pm.Normal("x") ** 2)),
        lambda: pm.CustomDist("bad", logp=lambda value: -(value**2)),
        lambda: pm.GaussianRandomWalk("bad", init_dist=pm.Flat.dist(), steps=2),
        lambda: pm.Censored("bad", pm.Normal.dist(), lower=0, upper=None),
        lambda: pm.Normal("bad", pm.Normal("x"), observed=[1.0], total_size=10),
        lambda: pm.LKJCorr("bad", n=2, eta=2),
        lambda: pm.Wald("bad", 1, 1, shape=2, transform=pm.distributions.transforms.ordered),
        transformed(pm.distributions.transforms.log),
        transformed(pm.distributions.transforms.Interval(-3, 3)),
        transformed(pm.distributions.transforms.ordered, mu=[0, 1]),
        transformed(pm.distributions.transforms.Ordered(positive=True), shape=2),
    ],
)
def test_what_is_not_normalised_is_refused_by_name(declare):
    with pm.Model() as original:
        declare()
    with pytest.raises(ml.PriorError, match="'bad'"):
        ml.interop.from_pymc(original)


def test_a_potential_may_be_declared_a_likelihood():
    with pm.Model() as original:
        pm.Potential("fit", pm.logp(pm.Normal.dist(pm.Normal("x"), 1), 2.0))
    model = ml.interop.from_pymc(original, likelihood_potentials=["fit"])
    assert_evidence(ml.evidence(model, rng=0), stats.norm.logpdf(2, 0, np.sqrt(2)))


def test_an_invalid_argument_forbids_only_its_own_point():
    with pm.Model() as original:
        pm.Normal("y", 0, pm.Normal("sd"), observed=[0.5, 1.0])
    log_l = ml.interop.from_pymc(original).evaluate(np.array([[-1.0], [2.0]]))
    np.testing.assert_allclose(log_l, [-np.inf, stats.norm.logpdf([0.5, 1], 0, 2).sum()])
