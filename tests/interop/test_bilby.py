import multiprocessing
import signal

import numpy as np
import pytest
from scipy import special, stats

bilby = pytest.importorskip("bilby")
prior = bilby.core.prior

X = np.linspace(0, 1, 20)
Y = 0.5 * X + 0.2 + np.random.default_rng(0).normal(size=20)
DESIGN = np.column_stack([X, np.ones(20)])


def line(x, m, c):
    return m * x + c


def with_difference(parameters):
    return {**parameters, "difference": parameters["m"] - parameters["c"]}


def line_priors(constrained=False):
    entries = {"m": prior.Normal(0, 1), "c": prior.Normal(0, 1), "sigma": 1.0}
    if not constrained:
        return prior.PriorDict(entries)
    entries["difference"] = prior.Constraint(2, np.inf)
    return prior.PriorDict(entries, conversion_function=with_difference)


def exact_for_line(constrained=False):
    log_z = stats.multivariate_normal.logpdf(Y, cov=DESIGN @ DESIGN.T + np.eye(20))
    covariance = np.linalg.inv(DESIGN.T @ DESIGN + np.eye(2))
    mean, contrast = covariance @ DESIGN.T @ Y, np.array([1, -1])
    allowed = stats.norm.logsf(2, contrast @ mean, np.sqrt(contrast @ covariance @ contrast))
    return log_z + constrained * (allowed - stats.norm.logsf(2, 0, np.sqrt(2)))


class Custom(bilby.Likelihood):
    def __init__(self, function, noise=np.nan):
        super().__init__()
        self.function, self.noise = function, noise

    def log_likelihood(self, parameters=None):
        return self.function(parameters)

    def noise_log_likelihood(self):
        return self.noise


@pytest.fixture
def run(tmp_path, monkeypatch):
    # bilby lists every installed package at each run, which takes seconds.
    monkeypatch.setattr(bilby.core.sampler, "env_package_list", lambda **options: [])

    def run(likelihood=None, priors=None, **options):
        likelihood = likelihood or bilby.likelihood.GaussianLikelihood(X, Y, line)
        options = {"sampler": "marglik", "seed": 0, "tol": 0.02, "save": False, **options}
        return bilby.run_sampler(likelihood, priors or line_priors(), outdir=tmp_path, **options)

    return run


def assert_evidence(result, exact):
    assert result.meta_data["marglik"]["trusted"]
    assert result.log_evidence == pytest.approx(exact, abs=4 * result.log_evidence_err + 1e-9)


@pytest.mark.parametrize("constrained", [False, True])
def test_linear_regression_against_the_exact_value(run, constrained, tmp_path):
    ours = run(priors=line_priors(constrained), save=True)
    assert_evidence(ours, exact_for_line(constrained))
    saved = bilby.read_in_result(outdir=tmp_path, label="label")
    assert saved.log_evidence == ours.log_evidence
    assert not constrained or (saved.posterior["m"] - saved.posterior["c"] > 2).all()


@pytest.mark.parametrize("constrained", [False, True])
def test_linear_regression_against_dynesty(run, constrained):
    reason = "needs a dynesty that this bilby can drive (bilby 2.8: dynesty<3.2)"
    pytest.importorskip("bilby.core.sampler.dynesty3_utils", exc_type=ImportError, reason=reason)
    ours = run(priors=line_priors(constrained))
    settings = {"nlive": 150, "sample": "unif", "bound": "multi", "check_point": False}
    theirs = run(priors=line_priors(constrained), sampler="dynesty", label="peer", **settings)
    assert ours.log_evidence == pytest.approx(theirs.log_evidence, abs=4 * theirs.log_evidence_err)
    for key in "mc":
        spread = theirs.posterior[key].std()
        assert ours.posterior[key].mean() == pytest.approx(
            theirs.posterior[key].mean(), abs=spread / 3
        )


def test_a_periodic_peak_across_the_boundary_and_a_noise_evidence(run):
    priors = {"t": prior.Uniform(0, 2 * np.pi, boundary="periodic")}
    result = run(Custom(lambda p: 50 * np.cos(p["t"]), noise=-3.0), priors)
    assert_evidence(result, 50 + np.log(special.i0e(50)))
    assert result.log_bayes_factor == pytest.approx(result.log_evidence + 3)
    assert (result.posterior["t"] < np.pi).mean() == pytest.approx(0.5, abs=0.06)


def test_bilbys_mark_for_a_forbidden_point(run):
    likelihood = Custom(lambda p: 0.0 if p["x"] < 0.5 else np.nan_to_num(-np.inf))
    assert_evidence(run(likelihood, {"x": prior.Uniform(0, 1)}), np.log(0.5))


def test_joint_and_other_priors_go_through_bilbys_own_transform(run):
    joint = prior.MultivariateGaussianDist(["a", "b"], mus=[0, 0], covs=[[1, 0.5], [0.5, 1]])
    priors = {
        "a": prior.MultivariateGaussian(joint, "a"),
        "t": prior.Sine(),
        "b": prior.MultivariateGaussian(joint, "b"),
    }
    result = run(Custom(lambda p: 0.5 * (p["a"] + p["b"]) + np.cos(p["t"])), priors)
    assert_evidence(result, 3 / 8 + np.log(np.sinh(1)))


def test_conditional_priors(run):
    def about_a(reference, a):
        return {"mu": a, "sigma": 1.0}

    child = prior.ConditionalGaussian(condition_func=about_a, mu=0, sigma=1)
    priors = prior.ConditionalPriorDict({"b": child, "a": prior.Normal(0, 1)})
    assert_evidence(run(Custom(lambda p: -0.5 * p["b"] ** 2), priors), -0.5 * np.log(3))


def test_each_equivalent_is_bilbys_prior():
    from marglik.interop.bilby_model import EQUIVALENTS

    u = np.array([0.01, 0.4, 0.9])
    counts = {"Exponential": 1, "HalfGaussian": 1, "HalfNormal": 1, "StudentT": 3}
    for kind, make in EQUIVALENTS.items():
        count = 4 if "Truncated" in kind.__name__ else counts.get(kind.__name__, 2)
        theirs = kind(*[1.5, 2.5, 3.5, 4.5][:count])
        ours = make(theirs).from_latent(special.ndtri(u)[:, None])
        np.testing.assert_allclose(ours, theirs.rescale(u), rtol=1e-8)


def test_pools_give_the_same_bits(run):
    alone = run(label="alone").log_evidence
    assert run(label="count", npool=2).log_evidence == alone
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert run(label="given", pool=pool, save=True).log_evidence == alone


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGALRM])
def test_a_signal_checkpoints_and_exits_and_the_run_resumes(run, number):
    calls = []

    def log_likelihood(p):
        calls.append(1)
        if len(calls) == stop_at:
            signal.raise_signal(number)
        return -2 * (p["m"] - 1) ** 2 - abs(p["c"])

    stop_at = None
    unbroken = run(Custom(log_likelihood), label="unbroken").log_evidence
    needed, stop_at = len(calls), int(1.8 * len(calls))
    with pytest.raises(SystemExit) as caught:
        run(Custom(log_likelihood), exit_code=77)
    assert caught.value.code == 77
    assert run(Custom(log_likelihood)).log_evidence == unbroken
    assert len(calls) - stop_at < 0.7 * needed

    calls.clear()
    stop_at = None
    run(Custom(log_likelihood), resume=False)
    assert len(calls) == needed
