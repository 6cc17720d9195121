import cloudpickle
import numpy as np
import pytest
from scipy import integrate, stats

import marglik as ml

pm = pytest.importorskip("pymc")
pytensor = pytest.importorskip("pytensor")

pytestmark = pytest.mark.usefixtures("without_a_compiler")

TRANSFORMS = pm.distributions.transforms
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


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
def test_eight_schools(centred, assert_evidence):
    original = schools(centred)
    model = cloudpickle.loads(cloudpickle.dumps(ml.interop.from_pymc(original)))
    result = ml.evidence(model, rng=0)
    assert_evidence(result, schools_by_quadrature())
    assert result.draws(10)["theta"].shape == (10, 8)
    np.testing.assert_array_equal(result.data, EFFECTS)
    assert model.labels["theta" if centred else "eta"] == (tuple("ABCDEFGH"),)


def test_later_changes_to_the_data_are_not_seen():
    original = schools(True)
    model, points = ml.interop.from_pymc(original), np.ones((2, 10))
    before = model.evaluate(points)
    pm.set_data({"errors": 2 * ERRORS}, model=original)
    np.testing.assert_array_equal(model.evaluate(points), before)


def test_from_the_draws_of_pymc_itself(assert_evidence):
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
        pm.Normal("ordered", s, 1, shape=3, transform=TRANSFORMS.ordered)
    model = ml.interop.from_pymc(original)
    assert model.notes == ()
    assert all(each.takes_batches for each in model.space._dependents.values())


def test_conjugate_models_with_transformed_and_discrete_priors(assert_evidence):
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


def test_an_ordered_prior_is_normalised(assert_evidence):
    with pm.Model() as original:
        order = TRANSFORMS.ordered
        x = pm.HalfNormal("x", 2, shape=3, transform=order, initval=[1, 2, 3])
        pm.Normal("y", (x**2).sum(), 3, observed=10)
    density = integrate.quad(lambda q: stats.chi2.pdf(q, 3) * stats.norm.pdf(10, 4 * q, 3), 0, 30)
    assert_evidence(ml.evidence(ml.interop.from_pymc(original), rng=0), np.log(density[0]))


def test_a_mixture_prior_reaches_its_narrow_far_component(assert_evidence):
    with pm.Model() as original:
        m = pm.NormalMixture("m", w=[0.9, 0.1], mu=[0, 50], sigma=[3, 0.5])
        pm.Normal("y", m, 20, observed=60)
    assert_evidence(ml.evidence(ml.interop.from_pymc(original), rng=0), -6.22638)


def test_so_does_a_mixture_of_vectors(assert_evidence):
    centres, variances = np.array([[0.0, 0], [40, -40]]), np.array([4, 0.01])
    with pm.Model() as original:
        parts = pm.MvNormal.dist(centres, variances[:, None, None] * np.eye(2))
        pm.Normal("y", pm.Mixture("m", [0.98, 0.02], parts), 15, observed=[45, -30])
    given = stats.norm.pdf([45, -30], centres, np.sqrt(variances + 225)[:, None]).prod(axis=1)
    assert_evidence(
        ml.evidence(ml.interop.from_pymc(original), rng=0), np.log(given @ [0.98, 0.02])
    )


def composite_priors():
    """Each is checked against PyMC's density and draws as it is translated."""
    normal, x = pm.Normal.dist, np.linspace(0, 3, 7)
    with pm.Model() as model:
        s = pm.Gamma("s", 4, 3)
        pm.HalfStudentT("half_t", 4, s, shape=2)
        pm.Truncated("cut", pm.Gamma.dist(2, s), lower=0.5, upper=3 + s)
        pm.Mixture("mixed", [0.2, 0.8], [pm.Exponential.dist(s), pm.Uniform.dist(-3, -2)], shape=2)
        pm.ZeroSumNormal("zero_sum", s, shape=(3, 4), n_zerosum_axes=2)
        pm.GaussianRandomWalk("walks", 0.1, s, init_dist=normal(), shape=(2, 4))
        pm.MvGaussianRandomWalk(
            "path",
            np.zeros(2),
            cov=s * np.eye(2),
            init_dist=pm.MvNormal.dist([0, 1], np.eye(2)),
            steps=2,
        )
        pm.AR("series", [1, 0.3 * s, -0.2], s, constant=True, init_dist=normal(), shape=5)
        pm.LKJCorr("correlations", n=4, eta=2)
        pm.LKJCholeskyCov("factor", n=3, eta=1.5, sd_dist=pm.Exponential.dist(s))
        pm.CAR("areas", np.zeros(3), 1 - np.eye(3), 0.5, s)
        pm.Interpolated("table", x, x * (3 - x))
        pm.Wald("wald", 1, 2, shape=2)
        pm.VonMises("angle", 3, 2)
        pm.LogitNormal("share", 1, 2)
        pm.CustomDist("own", logp=lambda v: -2 * pm.math.log(1 + v), transform=TRANSFORMS.log)
        pm.CustomDist("defined", s, dist=lambda s, size: normal(0, s, size=size))
        pm.Normal("thresholds", [-1, 0, 3], [1, 2, 0.5], transform=TRANSFORMS.ordered)
        pm.MvStudentT("stand_in", 5, mu=[0, s], scale=np.eye(2))
        flat = pm.math.concatenate([each.ravel() for each in model.free_RVs])
        pm.Normal("y", (pm.math.sin(flat + pytensor.tensor.arange(flat.size))).sum(), observed=1)
    return model


def test_composite_priors_are_translated_exactly(assert_gradient):
    model = ml.interop.from_pymc(composite_priors())
    assert [note.split()[0] for note in model.notes] == ["stand_in"]
    assert_gradient(model)
    assert all(each.takes_batches for each in model.space._dependents.values())
    latent = model.space.sample(20, rng := np.random.default_rng(1))
    np.testing.assert_allclose(
        model.space.to_latent(model.space.values(latent), rng), latent, atol=1e-4
    )


def test_composite_discrete_priors_are_translated_exactly():
    with pm.Model() as original:
        pm.Categorical("labels", [[0.1, 0.9], [0.6, 0.4]])
        pm.BetaBinomial("spread", n=8, alpha=2, beta=3)
        pm.HyperGeometric("urn", 20, 8, 5)
        pm.DiscreteWeibull("wait", 0.7, 1.2)
        pm.Truncated("cut", pm.Poisson.dist(3), lower=1, upper=5)
        pm.Censored("capped", pm.Poisson.dist(3), lower=None, upper=4)
        pm.HurdlePoisson("visits", 0.4, 2)
        pm.DirichletMultinomial("votes", n=[5, 9], a=[1, 2, 0.5])
        pm.ZeroInflatedPoisson("n", 0.3, 10)
    space = ml.interop.from_pymc(original).space
    draws = space.values(space.sample(2000, np.random.default_rng(0)))
    assert (draws["n"] == 0).mean() == pytest.approx(0.7, abs=0.04)
    assert (draws["votes"].sum(axis=-1) == [5, 9]).all()


def test_point_masses_and_fixed_totals(assert_evidence):
    with pm.Model() as original:
        shares = pm.Dirichlet("shares", [1, 2, 3])
        pm.Binomial("seen", pm.Multinomial("counts", 6, shares)[1], 0.5, observed=2)
        floored = pm.Censored("floored", pm.Normal.dist(), lower=0, upper=None)
        pm.Normal("y", floored, 1, observed=0)
        pm.Poisson("events", 1e-9 + pm.HurdleGamma("rate", 0.3, 2, 1), observed=0)
    n = np.arange(7)
    counts = stats.betabinom.pmf(n, 6, 2, 4) @ stats.binom.pmf(2, n, 0.5)
    floored = 0.5 * (stats.norm.pdf(0) + stats.norm.pdf(0, 0, np.sqrt(2)))
    exact = np.log(counts * floored * (0.7 + 0.3 / 4))
    assert_evidence(ml.evidence(ml.interop.from_pymc(original), rng=0), exact)


@pytest.mark.parametrize(("what", "check"), [("density", "draws"), ("draws", "densities")])
def test_a_slip_in_a_translation_is_an_error(what, check, monkeypatch):
    from marglik.interop.pymc.recipes import SCALARS
    from marglik.interop.translation.checks import Check

    monkeypatch.setitem(SCALARS, "exponential", lambda scale: ml.Exponential(mean=1 / scale))
    monkeypatch.setattr(Check, check, lambda *arguments: None)  # The other must find it alone.
    with pm.Model() as original:
        pm.Exponential("slip", 3)
    with pytest.raises(ml.PriorError, match=f"'slip' does not match PyMC's own {what}"):
        ml.interop.from_pymc(original)


@pytest.mark.parametrize("is_fixed", [True, False])
def test_unlike_ordered_thresholds_are_normalised(is_fixed, assert_evidence):
    with pm.Model() as original:
        shift = 0.0 if is_fixed else pm.Normal("shift")
        x = pm.Normal("x", shift + np.array([1.0, 0]), [1, 2], transform=TRANSFORMS.ordered)
        pm.Normal("y", x[1] - x[0], 1, observed=3)
    gap = stats.truncnorm(1 / np.sqrt(5), np.inf, -1, np.sqrt(5))
    exact = np.log(gap.expect(lambda d: stats.norm.pdf(3, d)))
    assert_evidence(ml.evidence(ml.interop.from_pymc(original), rng=0), exact)


def test_priors_behind_stand_ins_have_an_evidence_of_one(assert_evidence):
    with pm.Model() as original:
        pm.MvStudentT("x", 5, mu=[0, 100], scale=np.diag([1e-4, 1e4]))
        weights = pm.StickBreakingWeights("weights", alpha=2, K=2)
        pm.Kumaraswamy("share", 1 + weights[0], 2)
        pm.VonMises("angle", 1, 2 * weights[1])
    result = ml.evidence(ml.interop.from_pymc(original), rng=0)
    assert_evidence(result, 0)
    assert {"x", "weights", "share", "angle"} <= result.draws(10).keys()
    assert "stand-in" in result.notes[0]


def test_a_likelihood_that_overflows_far_from_the_data(assert_evidence):
    y = np.array([1.5, 3, 2, 2.2])
    with pm.Model() as original:
        whole = pm.LogNormal.dist(pm.Normal("m"), pm.HalfNormal("s"))
        pm.Truncated("y", whole, lower=1, observed=y)
    m, s = np.linspace(-7, 7, 1401)[:, None], np.linspace(0.005, 6, 1200)
    log_l = sum(
        stats.lognorm.logpdf(each, s, scale=np.exp(m)) - stats.norm.logcdf(m / s) for each in y
    )
    exact = np.log((np.exp(log_l) * stats.norm.pdf(m) * stats.halfnorm.pdf(s)).sum() * 0.01 * 0.005)
    assert_evidence(ml.evidence(ml.interop.from_pymc(original), rng=0), exact)


def test_so_does_that_of_waits_beyond_a_threshold(assert_evidence):
    waits = np.array([0.4, 1.1, 0.2, 2.5])
    with pm.Model() as original:
        whole = pm.Exponential.dist(pm.Exponential("rate", 0.1))
        pm.Truncated("y", whole, lower=30, observed=30 + waits)
    exact = np.log(0.1 * 24 / (0.1 + waits.sum()) ** 5)  # An exponential has no memory.
    assert_evidence(ml.evidence(ml.interop.from_pymc(original), rng=0), exact)


def test_one_that_is_undefined_beside_the_posterior_is_not_trusted():
    with pm.Model() as original:
        pm.Normal("y", pm.math.sqrt(pm.Normal("x")), 1, observed=0.2)
    with pytest.warns(ml.UntrustedResultWarning, match="likelihood_undefined"):
        ml.evidence(ml.interop.from_pymc(original), tol=0.1, effort="quick", rng=0)


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
def test_missing_values_are_summed_out(assert_evidence):
    covariance = np.array([[1, 0.6], [0.6, 2]])
    with pm.Model() as original:
        mean = pm.Normal("mean", 0, 1) * np.ones(2)
        pm.MvNormal("y", mean, covariance, observed=np.array([[1, np.nan], [0.5, 2]]))
        pm.StudentT("yy", nu=3, mu=0, observed=np.array([np.nan, 1.0]))
    seen = 1 + np.kron(np.eye(2), covariance)[np.ix_([0, 2, 3], [0, 2, 3])]
    exact = stats.multivariate_normal.logpdf([1, 0.5, 2], cov=seen) + stats.t.logpdf(1, 3)
    assert_evidence(ml.evidence(ml.interop.from_pymc(original), rng=0), exact)


def test_data_that_cannot_be_used_are_named():
    with pm.Model() as original:
        pm.Normal("y", pm.Normal("x"), shape=2)
        pm.MvNormal("pairs", original["x"] * np.ones(2), np.eye(2), shape=(2, 2))
    with pytest.raises(ml.InputError, match="observed for 'y' hold 1 NaN"):
        ml.interop.from_pymc(pm.observe(original, {"y": np.array([1, np.nan])}))
    with pytest.raises(ml.InputError, match="observed for 'pairs' hold 2 NaN"):
        ml.interop.from_pymc(pm.observe(original, {"pairs": np.diag([np.nan, np.nan])}))
    for message, declare in {
        "'y' is NaN": lambda x: pm.Normal("y", x * np.array([1, np.nan]), observed=np.ones(2)),
        "'y' is infinite": lambda x: pm.Beta("y", pm.math.exp(x), 1, observed=[0.0, 0.5]),
    }.items():
        with pm.Model() as original:
            declare(pm.Normal("x"))
        with pytest.raises(ml.InputError, match=message):
            ml.interop.from_pymc(original)


def minibatch():
    return pm.Minibatch(np.arange(20.0), batch_size=5)


@pytest.mark.parametrize(
    "declare",
    [
        lambda x: pm.Normal("y", x, observed=minibatch()),
        lambda x: pm.Normal("y", x * minibatch(), observed=np.ones(5)),
        lambda x: pm.Normal("y", x + pm.Normal.dist(), observed=1.0),
        lambda x: pm.Simulator("y", lambda rng, x, size: rng.normal(x, 1, size), x, observed=[1.0]),
    ],
)
def test_a_random_likelihood_is_refused(declare):
    with pm.Model() as original:
        declare(pm.Normal("x"))
    with pytest.raises(ml.PriorError, match=r"'y' is random|Random variables"):
        ml.interop.from_pymc(original)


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
        lambda: pm.Normal("bad", pm.Normal("x"), observed=[1.0], total_size=10),
        lambda: pm.ICAR("bad", W=1 - np.eye(3)),
        lambda: pm.CAR("bad", np.zeros(3), 1 - np.eye(3), 0.5, 1, observed=np.ones(3)),
        lambda: pm.Mixture(
            "bad", [0.9999, 1e-4], [pm.Wald.dist(pm.HalfNormal("x"), 1), pm.Wald.dist(90, 1e9)]
        ),
        lambda: pm.Wald("bad", 90, 1 + 1e12 * pm.Bernoulli("rare", 1e-4)),
        lambda: pm.Dirichlet("bad", np.ones(3), transform=TRANSFORMS.ordered),
        transformed(TRANSFORMS.log),
        transformed(TRANSFORMS.Interval(-3, 3)),
        transformed(TRANSFORMS.Chain([TRANSFORMS.log, TRANSFORMS.ordered]), shape=2),
    ],
)
def test_what_is_not_normalised_is_refused_by_name(declare):
    with pm.Model() as original:
        declare()
    with pytest.raises(ml.PriorError, match="'bad'"):
        ml.interop.from_pymc(original)


def test_a_potential_may_be_declared_a_likelihood(assert_evidence):
    with pm.Model() as original:
        pm.Potential("fit", pm.logp(pm.Normal.dist(pm.Normal("x"), 1), 2.0))
    model = ml.interop.from_pymc(original, likelihood_potentials=["fit"])
    assert_evidence(ml.evidence(model, rng=0), stats.norm.logpdf(2, 0, np.sqrt(2)))


def test_an_invalid_argument_forbids_only_its_own_point():
    with pm.Model() as original:
        pm.Normal("y", 0, pm.Normal("sd"), observed=[0.5, 1.0])
    log_l = ml.interop.from_pymc(original).evaluate(np.array([[-1.0], [2.0]]))
    np.testing.assert_allclose(log_l, [-np.inf, stats.norm.logpdf([0.5, 1], 0, 2).sum()])
