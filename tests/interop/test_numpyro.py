import cloudpickle
import numpy as np
import pytest
from scipy import stats

import marglik as ml

numpyro = pytest.importorskip("numpyro")
jnp = pytest.importorskip("jax.numpy")
dist, handlers, sample = numpyro.distributions, numpyro.handlers, numpyro.sample

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def schools(errors, y=None):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("school", 8):
        sample("y", dist.Normal(sample("theta", dist.Normal(mu, tau)), errors), obs=y)


@pytest.mark.parametrize("centred", [True, False])
def test_eight_schools(centred, assert_evidence, assert_gradient):
    forms = {} if centred else {"theta": numpyro.infer.reparam.LocScaleReparam(0)}
    errors, labels = ERRORS.copy(), {"school": list("ABCDEFGH")}
    original = handlers.reparam(schools, forms)
    model = ml.interop.from_numpyro(original, errors, y=EFFECTS, plate_labels=labels)
    errors[:] = 1  # Too late to matter.
    model = cloudpickle.loads(cloudpickle.dumps(model))
    assert_gradient(model)
    result = ml.evidence(model, rng=0)
    assert_evidence(result, -31.31135)  # by quadrature, as in test_pymc.py
    assert result.draws(10)["theta"].shape == (10, 8)
    assert model.labels["theta"] == (tuple("ABCDEFGH"),)
    np.testing.assert_array_equal(result.data, EFFECTS)


def observe_all(values):
    flat = jnp.concatenate([jnp.ravel(each) for each in values])
    sample("y", dist.Normal(jnp.sin(flat + jnp.arange(flat.size)).sum()), obs=1.0)


def test_continuous_priors_are_translated_exactly(assert_gradient):
    """Each is checked against NumPyro's density and draws as it is translated."""

    def original():
        s = sample("s", dist.LogNormal(0, 0.3))
        weights = dist.Categorical(np.array([0.2, 0.8]))
        each = [
            dist.Cauchy(1, s),
            dist.Exponential(s).expand([2]),
            dist.Weibull(2.0, 3.0),
            dist.Pareto(2.0, 3.0),
            dist.TruncatedNormal(1.0, s, low=0.0),
            dist.TruncatedCauchy(1.0, 2.0, low=0.0, high=4.0),
            dist.Kumaraswamy(2.0, 3.0),
            dist.MixtureGeneral(weights, [dist.Laplace(0, s), dist.Normal(3, 1)]),
            dist.GaussianRandomWalk(s, 3).expand([2]),
            dist.ZeroSumNormal(s, (3,)),
            dist.LKJCholesky(3, 2.0),
            dist.TransformedDistribution(
                dist.Normal(0, s).expand([3]), dist.transforms.OrderedTransform()
            ),
        ]
        observe_all([sample(f"x{index}", prior) for index, prior in enumerate(each)])

    model = ml.interop.from_numpyro(original)
    assert model.notes == ()
    assert_gradient(model)


def test_discrete_priors_and_missing_values(assert_evidence):
    def original(y):
        n = sample("n", dist.ZeroInflatedPoisson(0.7, 10.0))
        sample("seen", dist.Binomial(n, 0.5), obs=0)
        label = sample("label", dist.Categorical(logits=np.log([0.25, 0.75])))
        with numpyro.plate("rows", 2):
            sample("y", dist.Normal(jnp.array([0.0, 3])[label]), obs=y, obs_mask=~np.isnan(y))

    exact = np.log((0.7 + 0.3 * np.exp(-5)) * (stats.norm.pdf(1, [0, 3]) @ [0.25, 0.75]))
    model = ml.interop.from_numpyro(original, np.array([1, np.nan]))
    assert_evidence(ml.evidence(model, rng=0), exact)


def test_a_mixture_prior_reaches_its_narrow_far_component(assert_evidence):
    def original():
        parts = dist.Normal(np.array([0.0, 50]), np.array([3, 0.5]))
        m = sample("m", dist.MixtureSameFamily(dist.Categorical(np.array([0.9, 0.1])), parts))
        sample("y", dist.Normal(m, 20), obs=60.0)

    assert_evidence(ml.evidence(ml.interop.from_numpyro(original), rng=0), -6.22638)


def test_a_state_space_model_in_a_scan(assert_evidence, assert_gradient):
    from numpyro.contrib.control_flow import scan

    def step(last, y):
        x = sample("x", dist.Normal(last, 1.0))
        sample("y", dist.Normal(x, 0.5), obs=y)
        return x, None

    y, t = np.array([0.5, 2, 1]), np.arange(1, 4)
    model = ml.interop.from_numpyro(lambda y: scan(step, 0.0, y), y)
    assert_gradient(model)
    exact = stats.multivariate_normal.logpdf(y, cov=np.minimum.outer(t, t) + 0.25 * np.eye(3))
    assert_evidence(ml.evidence(model, rng=0), exact)


def test_the_likelihood_is_exact_for_32_bit_data_and_at_the_limits_of_its_arguments():
    def original(exposure, counts):
        sample("y", dist.Poisson(exposure * sample("rate", dist.Normal())), obs=counts)

    exposure, counts = np.array([0, 1e7]), np.array([0, 10_001_234])
    model = ml.interop.from_numpyro(original, jnp.array(exposure), jnp.array(counts))
    exact = stats.poisson.logpmf(counts, exposure).sum()
    np.testing.assert_allclose(model.evaluate(np.array([[1.0], [-1]])), [exact, -np.inf], atol=1e-5)


def test_a_slip_in_a_translation_is_an_error(monkeypatch):
    from marglik.interop.numpyro.recipes import SCALARS

    monkeypatch.setitem(SCALARS, "Exponential", (lambda rate: ml.Exponential(mean=rate), "rate"))
    with pytest.raises(ml.PriorError, match="'slip' does not match NumPyro's own density"):
        ml.interop.from_numpyro(lambda: observe_all([sample("slip", dist.Exponential(1.1))]))


def subsampled():
    with numpyro.plate("bad", 8, subsample_size=4) as rows:
        sample("part", dist.Normal(), obs=jnp.asarray(EFFECTS)[rows])


def rare_spike():
    parts = [dist.SoftLaplace(sample("a", dist.Normal()), 1.0), dist.SoftLaplace(50.0, 1e-6)]
    sample("bad", dist.MixtureGeneral(dist.Categorical(np.array([0.9999, 1e-4])), parts))


@pytest.mark.parametrize(
    "declare",
    [
        lambda: sample("bad", dist.ImproperUniform(dist.constraints.real, (), ())),
        lambda: sample("bad", dist.Normal().mask(False)),
        lambda: numpyro.factor("bad", -(sample("x", dist.Normal()) ** 2)),
        lambda: sample("bad", dist.Normal(), obs=sample("x", dist.Normal())),
        lambda: numpyro.param("bad", 1.0),
        handlers.scale(lambda: sample("bad", dist.Normal(), obs=1.0), 2.0),
        subsampled,
        rare_spike,
        lambda: sample("bad", dist.SoftLaplace(0, 1e-6 ** sample("rare", dist.Bernoulli(1e-4)))),
    ],
)
def test_what_is_not_normalised_or_is_random_is_refused_by_name(declare):
    def original():
        declare()
        observe_all([sample("m", dist.Normal())])

    with pytest.raises(ml.PriorError, match="'bad'"):
        ml.interop.from_numpyro(original)


def test_a_factor_may_be_declared_a_likelihood():
    def original():
        numpyro.factor("fit", dist.Normal(sample("x", dist.Normal())).log_prob(2.0))

    model = ml.interop.from_numpyro(original, likelihood_factors=["fit"])
    assert model.evaluate(np.ones((1, 1))) == pytest.approx(stats.norm.logpdf(1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "observes nothing"),
        ({"y": np.append(EFFECTS[1:], np.nan)}, "observed for 'y' hold 1 NaN"),
        ({"y": EFFECTS[:, None]}, "each counts several times"),
        ({"y": EFFECTS, "plate_labels": {"school": "AB"}}, "8 members, but 2 labels"),
    ],
)
def test_data_that_cannot_be_used_are_named(options, message):
    with pytest.raises(ml.InputError, match=message):
        ml.interop.from_numpyro(schools, ERRORS, **options)
