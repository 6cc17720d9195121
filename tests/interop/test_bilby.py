import multiprocessing
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special, stats

import marglik as ml

bilby = pytest.importorskip("bilby")
prior = bilby.core.prior

LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)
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
    child = prior.ConditionalGaussian(condition_func=about_a, mu=0, sigma=1)
    priors = prior.ConditionalPriorDict({"b": child, "a": prior.Normal(0, 1)})
    assert_evidence(run(Custom(lambda p: -0.5 * p["b"] ** 2), priors), -0.5 * np.log(3))


def test_each_equivalent_is_bilbys_prior():
    from marglik.interop.bilby.model import EQUIVALENTS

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


def seen(**data):
    """Each parameter is measured once, with a standard deviation of 1."""
    return Custom(lambda p: sum(-0.5 * (p[k] - y) ** 2 - LOG_ROOT_2PI for k, y in data.items()))


def joint_priors(order, names="ab", **options):
    dist = prior.MultivariateGaussianDist(list(names), **options)
    return {key: prior.MultivariateGaussian(dist, key) for key in order}


def about_a(reference, a):
    return {"mu": a, "sigma": 1.0}


PAIR = {"mus": [0, 3], "covs": [[1, 0.5], [0.5, 1]]}


def test_a_joint_prior_listed_in_another_order(run):
    assert_evidence(run(seen(a=1, b=2), joint_priors("ba", **PAIR)), -3.16542)


def test_two_joint_priors_interleaved(run):
    both = joint_priors("ab", **PAIR) | joint_priors("cd", "cd", mus=[5, -5], sigmas=[1, 1])
    result = run(seen(a=1, b=2, c=4, d=-4), {key: both[key] for key in "dbca"})
    assert_evidence(result, -3.16542 + 2 * stats.norm.logpdf(1, 0, np.sqrt(2)))


@pytest.mark.parametrize("kind", [prior.ConditionalPriorDict, dict])
def test_a_prior_conditional_on_a_joint_one(run, kind):
    child = prior.ConditionalGaussian(condition_func=about_a, mu=0, sigma=1)
    priors = kind({"c": child, **joint_priors("ba", **PAIR)})
    assert_evidence(run(seen(c=2), priors), stats.norm.logpdf(2, 0, np.sqrt(3)))


def test_one_conditional_on_both_of_its_members(run):
    def about_the_gap(reference, a, b):
        return {"mu": b - 2 * a, "sigma": 0.5}

    child = prior.ConditionalGaussian(condition_func=about_the_gap, mu=0, sigma=1)
    pair = joint_priors("ab", **PAIR)
    priors = prior.ConditionalPriorDict({"b": pair["b"], "c": child, "a": pair["a"]})
    assert_evidence(run(seen(c=-1), priors), stats.norm.logpdf(-1, 3, np.sqrt(4.25)))


def test_a_joint_prior_keeps_its_bounds(run):
    priors = joint_priors("ab", mus=[0, 0], bounds=[(0, np.inf), (-np.inf, np.inf)])
    exact = stats.norm.logpdf(-1, 0, np.sqrt(2)) + stats.norm.logsf(0, -0.5, np.sqrt(0.5))
    assert_evidence(run(seen(a=-1), priors), exact + np.log(2))


def test_a_joint_prior_with_weighted_modes(run):
    priors = joint_priors("ab", nmodes=2, mus=[[0, 0], [6, 1]], weights=[9, 1])
    result = run(seen(a=4), priors)
    assert_evidence(result, np.log(stats.norm.pdf(4, [0, 6], np.sqrt(2)) @ [0.9, 0.1]))


class Mismatched(prior.Uniform):
    def rescale(self, val):
        return val**2


class OtherDraws(prior.Uniform):
    def sample(self, size=None):
        return super().sample(size) ** 3


@pytest.mark.parametrize(
    "bad",
    [
        Mismatched(0, 1),
        OtherDraws(0, 1),
        prior.Interped(np.array([0.0, 1]), np.array([0.0, 2])),
        prior.ConditionalDeltaFunction(condition_func=lambda reference, a: {"peak": a}, peak=0),
    ],
    ids=lambda bad: type(bad).__name__,
)
def test_a_prior_at_odds_with_itself_is_refused_by_name(run, bad):
    with pytest.raises(ml.PriorError, match="'bad'"):
        run(seen(a=0), {"a": prior.Normal(0, 1), "bad": bad})


def test_the_check_passes_bilbys_other_priors():
    from marglik.interop.bilby.transform import Transform

    x = np.linspace(0, 1, 100)
    priors = prior.DirichletPriorDict(3)
    for index, each in enumerate(
        [
            prior.PowerLaw(-2, 1, 100),
            prior.SymmetricLogUniform(0.01, 10),
            prior.Cosine(),
            prior.Beta(0.5, 3),
            prior.Logistic(0, 1),
            prior.ChiSquared(3),
            prior.FermiDirac(1, r=5),
            prior.Categorical(4),
            prior.Triangular(1, 0, 3),
            prior.Interped(x, x**2),
            prior.SlabSpikePrior(prior.Uniform(0, 1), 0.5, 0.3),
        ]
    ):
        priors[f"x{index}"] = each
    transform, u = Transform(priors, list(priors), {}), np.full(len(priors), 0.3)
    transform.check()
    np.testing.assert_allclose(transform(u), np.hstack(priors.rescale(list(priors), u)))


@pytest.mark.parametrize(("noise", "use_ratio"), [(-100.0, None), (40.0, True), (-100.0, False)])
def test_the_saved_file_holds_log_z_and_not_the_bayes_factor(run, tmp_path, noise, use_ratio):
    likelihood = Custom(seen(a=2).function, noise)
    theirs = run(likelihood, {"a": prior.Normal(0, 1)}, use_ratio=use_ratio)
    assert_evidence(theirs, stats.norm.logpdf(2, 0, np.sqrt(2)))
    ours = ml.load(tmp_path / "label.mlk")
    assert ours.log_z == pytest.approx(theirs.log_evidence)
    assert ours.information == pytest.approx(theirs.information_gain)
    assert ours.with_prior({"a": ml.Normal(0, 1)}).log_z == pytest.approx(ours.log_z)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("conditional", [False, True])
def test_threads_do_not_share_the_current_point(run, conditional):
    class Stateful(bilby.Likelihood):
        def log_likelihood(self):
            time.sleep(1e-4)
            return -0.5 * (self.parameters["c"] - 2) ** 2

    child = prior.ConditionalGaussian(condition_func=about_a, mu=0, sigma=1)
    priors = {"a": prior.Normal(0, 1), "c": child} if conditional else {"c": prior.Normal(0, 1)}
    options = {"tol": 0.1, "effort": "quick"}
    alone = run(Stateful(), priors, label="alone", **options)
    with ThreadPoolExecutor(4) as pool:
        assert run(Stateful(), priors, pool=pool, **options).log_evidence == alone.log_evidence


@pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")
@pytest.mark.parametrize("max_calls", [1500, 6000], ids=["in the search", "after it"])
def test_a_saved_result_does_not_stand_in_for_a_run(run, max_calls):
    priors = {"a": prior.Normal(0, 1)}
    short = run(seen(a=2), priors, max_calls=max_calls, tol=1e-4, save=True)
    assert short.meta_data["marglik"]["stop_reason"] == "max_calls"
    finished = run(seen(a=2), priors, save=True)
    assert_evidence(finished, stats.norm.logpdf(2, 0, np.sqrt(2)))
    assert run(seen(a=2), priors, save=True).log_evidence == finished.log_evidence
    with pytest.raises(ml.CheckpointError, match="another model"):
        run(seen(a=3), priors, save=True)
    assert_evidence(run(seen(a=3), priors, resume=False), stats.norm.logpdf(3, 0, np.sqrt(2)))
