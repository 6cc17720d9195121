"""The general path against exact answers."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import marglik as ml
from marglik.engines.atoms import settings
from marglik.engines.atoms.stages import batch
from marglik.errors import NothingAllowedError
from tests.engines.atoms import problems
from tests.engines.atoms.problems import assert_close


@pytest.mark.parametrize("ratio", problems.TOY)
def test_bayesys_toy(ratio):
    result = ml.evidence(problems.toy(ratio), rng=0)
    assert result.stop_reason == "tol"
    assert result.log_z_error <= 0.01
    assert_close(result, *problems.TOY[ratio], first=1)


def test_zero_atoms():
    assert_close(ml.evidence(problems.sum_of_normals(), rng=0), *problems.SUM_OF_NORMALS)


@pytest.mark.parametrize("name", ["spike_in_a_slab", "blended_channels"])
@pytest.mark.slow
def test_hard_problems(name):
    model, log_z = problems.EXACT[name]()
    assert_close(ml.evidence(model, tol=0.1, rng=0, effort="quick"), log_z)


def test_a_scalar_likelihood_sees_only_the_atoms_that_exist():
    sizes = set()

    def log_likelihood(p):
        sizes.add(len(p["atoms"]["size"]))
        return -0.5 * (2 - p["atoms"]["size"].sum()) ** 2 - 0.9189385332

    model = ml.Model(problems.sum_of_normals().prior, log_likelihood)
    result = ml.evidence(model, tol=0.1, rng=0, effort="quick")
    assert_close(result, *problems.SUM_OF_NORMALS, within=0.04)
    assert sizes == {0, 1, 2, 3}


def exact_sum_of_normals(table, datum):
    counts = np.array(list(table))
    terms = np.log(list(table.values())) + stats.norm.logpdf(datum, 0, np.sqrt(1 + counts))
    return logsumexp(terms), dict(zip(table, np.exp(terms - logsumexp(terms)), strict=True))


@pytest.mark.parametrize("table", [{0: 0.5, 3: 0.25, 7: 0.25}, {2: 1.0}, {0: 1.0}], ids=str)
def test_any_prior_on_the_count(table):
    log_z, probabilities = exact_sum_of_normals(table, 3.0)
    result = ml.evidence(problems.sum_of_normals(table, 3.0), tol=0.03, rng=0)
    assert_close(result, log_z)
    assert result.count_probabilities("atoms") == pytest.approx(probabilities, abs=0.02)


def test_two_families_beside_ordinary_parameters():
    def log_likelihood(p):
        first = (p["a"]["size"] * p["a"].active).sum(axis=1)
        second = (p["b"]["pair"] * p["b"].active[:, :, None]).sum(axis=(1, 2))
        return -0.5 * (5 - first - second - p["mean"]) ** 2 - 0.5 * np.log(2 * np.pi)

    prior = {
        "mean": ml.Normal(0, 1),
        "a": ml.Atoms({"size": lambda p: ml.Normal(p["mean"], 1)}, range(3)),
        "b": ml.Atoms({"pair": ml.Normal(0, 1, shape=2)}, range(3)),
    }
    a, b = np.mgrid[:3, :3]
    joint = stats.norm.pdf(5, 0, np.sqrt(1 + (a + 1) ** 2 + a + 2 * b)) / 9
    result = ml.evidence(ml.Model(prior, log_likelihood, vectorized=True), tol=0.03, rng=0)
    for name, axis in (("a", 1), ("b", 0)):
        assert_close(
            result, np.log(joint.sum()), joint.sum(axis) / joint.sum(), name=name, within=0.02
        )


def test_forbidding_a_place_does_not_change_the_prior():
    def log_likelihood(p):
        return np.where(((p["atoms"]["x"] > 0.3) & p["atoms"].active).any(axis=1), -np.inf, 0.0)

    prior = {"atoms": ml.Atoms({"x": ml.Uniform(0, 1)}, range(1, 4))}
    result = ml.evidence(ml.Model(prior, log_likelihood, vectorized=True), tol=0.03, rng=0)
    terms = 0.3 ** np.arange(1, 4) / 3
    assert_close(result, np.log(terms.sum()), terms / terms.sum(), first=1, within=0.02)


@pytest.mark.parametrize(("max_calls", "tried"), [(None, "40,256"), (5000, r"[45],\d+")])
def test_nothing_allowed(monkeypatch, max_calls, tried):
    monkeypatch.setattr(settings, "MOST_PRIOR_DRAWS", 30_000)
    model = ml.Model(
        problems.toy().prior, lambda p: np.full(len(p["atoms"].active), -1e300), vectorized=True
    )
    with pytest.raises(NothingAllowedError, match=f"allowed 0 of {tried} points"):
        ml.evidence(model, rng=0, max_calls=max_calls)


def test_a_datum_far_in_the_tail_and_a_huge_offset():
    plain = problems.sum_of_normals(range(1, 3), datum=30.0)
    model = ml.Model(plain.prior, lambda p: plain.log_likelihood(p) + 1e9, vectorized=True)
    log_z, _ = exact_sum_of_normals({1: 0.5, 2: 0.5}, 30.0)
    assert_close(ml.evidence(model, tol=0.03, rng=0), log_z + 1e9)


@pytest.mark.slow
def test_annealing_alone_gives_the_answer_when_no_reference_fits(monkeypatch):
    monkeypatch.setattr(settings, "LEAST_OVERLAP", 1.0)
    result = ml.evidence(problems.toy(), tol=0.04, rng=0)
    assert 0.015 < result.log_z_error <= 0.04
    assert_close(result, *problems.TOY[0.5], first=1, within=0.02)


@pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")
class TestVerdict:
    @pytest.mark.parametrize("max_calls", [3000, 150_000])
    def test_a_run_cut_early_is_not_trusted(self, max_calls):
        result = ml.evidence(problems.toy(), rng=0, max_calls=max_calls)
        assert result.n_calls <= max_calls
        assert not result.trusted
        assert "runs_unfinished" in {warning.code for warning in result.warnings}

    def test_a_run_cut_late_reports_what_it_has(self):
        result = ml.evidence(problems.sum_of_normals(), tol=1e-4, rng=0, max_calls=700_000)
        assert result.stop_reason == "max_calls"
        assert_close(result, problems.SUM_OF_NORMALS[0])

    def test_a_divergent_evidence_is_not_trusted(self):
        prior = {"atoms": ml.Atoms({"x": ml.Uniform(0, 1)}, 1)}
        model = ml.Model(prior, lambda p: -np.log(p["atoms"]["x"][:, 0]), vectorized=True)
        assert not ml.evidence(model, tol=0.3, rng=0, max_calls=1_000_000).trusted

    def test_a_count_that_presses_on_its_limit_is_mentioned(self):
        result = ml.evidence(problems.sum_of_normals(datum=8.0), tol=0.1, rng=0)
        assert result.trusted
        assert "count_at_limit" in {warning.code for warning in result.warnings}


def test_compare_save_and_load(tmp_path):
    models = {"some": problems.sum_of_normals(), "none": problems.sum_of_normals(0)}
    table = ml.compare(models, tol=0.1, rng=0)
    value, error = table.log_bayes_factor("some", "none")
    assert value == pytest.approx(problems.SUM_OF_NORMALS[0] - stats.norm.logpdf(2), abs=4 * error)
    result = table.results["some"]
    assert "0 to 3" in result.summary()
    result.save(tmp_path / "run.mlk")
    loaded = ml.load(tmp_path / "run.mlk")
    assert loaded.count_probabilities("atoms") == pytest.approx(result.count_probabilities("atoms"))


@pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")
@pytest.mark.parametrize("make", [problems.sum_of_normals, problems.linear_toy])
def test_a_resumed_run_gives_the_bits_of_an_unbroken_one(make, tmp_path):
    options = {"tol": 0.1, "rng": 3, "effort": "quick"}
    whole = ml.evidence(make(), **options)
    for share in (0.1, 0.7):
        cut = ml.evidence(
            make(), **options, checkpoint=tmp_path / "run", max_calls=int(share * whole.n_calls)
        )
        assert cut.n_calls <= share * whole.n_calls
    assert ml.evidence(make(), **options, checkpoint=tmp_path / "run").log_z == whole.log_z


def test_the_mixture_likelihood_matches_a_plain_one():
    y = np.array([1.0, 1.3, 4.0, 9.0])
    model = ml.models.mixture_of_unknown_size(y, max_components=5)
    points = model.space.sample(20, np.random.default_rng(0))
    atoms = model.space.values(points)["components"]
    for row, log_l in enumerate(model.evaluate(points)):
        one = atoms.point(row)
        each = stats.norm.logpdf(y[:, None], one["mean"], one["precision"] ** -0.5)
        plain = logsumexp(each, b=one["weight"] / one["weight"].sum(), axis=1)
        assert log_l == pytest.approx(plain.sum()) or max(log_l, plain.sum()) < -500


def test_a_draw_counts_for_the_particle_that_it_was_offered_to(monkeypatch):
    """Otherwise runs share randomness, and their scatter understates the error."""
    space, n = problems.sum_of_normals().space, 5
    rng = np.random.default_rng(0)
    weights = np.full(settings.INDEPENDENCE_STEPS * n, -np.inf)
    weights[3] = 50.0
    draws = space.sample(len(weights), rng), weights, weights
    monkeypatch.setattr(batch, "weighted_draws", lambda *_: draws)
    reference = SimpleNamespace(log_relative=lambda space, points: np.zeros(len(points)))
    plan = SimpleNamespace(reference=reference, log_pivot=0.0)
    _, log_l, sides = batch._independence_steps(
        space, plan, space.sample(n, rng), np.zeros(n), None, rng
    )
    assert np.flatnonzero(log_l.reshape(n, -1).any(axis=1)).tolist() == [3]
    assert np.flatnonzero(sides[1].reshape(n, -1).any(axis=1)).tolist() == [3]


@pytest.mark.parametrize("count", [range(2), range(4), stats.poisson(3)])
def test_a_likelihood_that_forgets_the_mask_is_refused(count):
    prior = {"atoms": ml.Atoms({"size": ml.Normal(0, 1)}, count)}
    model = ml.Model(prior, lambda p: -(p["atoms"]["size"].sum(axis=1) ** 2), vectorized=True)
    with pytest.raises(ml.ModelError, match=r"padding of the atoms.*atoms\.active"):
        ml.evidence(model, tol=0.3, rng=0)


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_likelihood_that_depends_on_the_order_is_refused(vectorized):
    prior = {"atoms": ml.Atoms({"size": ml.Normal(0, 1)}, 3)}
    model = ml.Model(prior, lambda p: -(p["atoms"]["size"][..., 0] ** 2), vectorized=vectorized)
    with pytest.raises(ml.ModelError, match="order of the atoms"):
        ml.evidence(model, tol=0.3, rng=0)


@pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")
def test_a_checkpoint_is_refused_once_the_limit_on_the_count_is_raised(tmp_path):
    def run(most):
        model = problems.sum_of_normals({k: 0.01**k for k in range(most + 1)})
        ml.evidence(model, rng=0, max_calls=3000, checkpoint=tmp_path / "run")

    run(4)
    with pytest.raises(ml.MarglikError, match="count of 'atoms' has changed"):
        run(8)
