import pickle

import numpy as np
import pytest
from scipy import stats

import marglik as ml
from tests.results import made
from tests.results.made import gaussian, gaussian_log_z, gaussian_result, sampled

pytestmark = pytest.mark.filterwarnings("error")


def codes(result):
    return {caveat.code for caveat in result.warnings}


def declined(result, priors):
    with pytest.warns(ml.UntrustedResultWarning, match="new run"):
        changed = result.with_prior(priors)
    assert not changed.trusted
    return changed


def assert_agrees(result, exact, most_error=0.05):
    assert result.trusted, result.warnings
    assert abs(result.log_z - exact) < 4 * result.log_z_error < 4 * most_error


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(("mean", "sd"), [(0, 1000), (0, 7), (0, 0.4), (1, 0.05), (1.5, 0.5)])
def test_matches_the_closed_form(mean, sd, exact):
    changed = gaussian_result(exact=exact).with_prior({"mu": ml.Normal(mean, sd)})
    assert_agrees(changed, gaussian_log_z(sd, mean=mean))
    posterior_mean = (100 + mean / sd**2) / (100 + 1 / sd**2)
    assert changed.to_frame().loc["mu", "mean"] == pytest.approx(posterior_mean, abs=0.01)


def test_only_widening_assumes_no_new_mode():
    result = gaussian_result()
    assert codes(result.with_prior({"mu": ml.Normal(0, 5)})) == {"assumes_no_new_mode"}
    assert codes(result.with_prior({"mu": stats.norm(0, 0.8)})) == set()


def test_the_same_prior_changes_nothing():
    result = made.mixed_result()
    same = result.with_prior({name: record.prior for name, record in result.priors.items()})
    assert (same.log_z, same.log_z_error) == pytest.approx((result.log_z, result.log_z_error))
    assert not same.warnings


def test_errors_cover_the_truth():
    scores = []
    for seed in range(60):
        changed = gaussian_result(seed=seed).with_prior({"mu": ml.Normal(1.1, 0.04)})
        scores.append((changed.log_z - gaussian_log_z(0.04, mean=1.1)) / changed.log_z_error)
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.3


@pytest.mark.parametrize("prior", [ml.Normal(-5, 0.1), ml.Normal(1, 1e-5), ml.Uniform(50, 60)])
def test_a_prior_far_from_the_draws_is_declined(prior, tmp_path):
    changed = declined(gaussian_result(), {"mu": prior})
    assert "prior_too_far" in codes(changed)
    changed.save(tmp_path / "run.mlk")
    assert "NOT TRUSTED" in str(ml.load(tmp_path / "run.mlk"))


@pytest.mark.parametrize(
    ("old", "new"),
    [(ml.Uniform(0, 1), ml.Uniform(-1, 1)), (ml.HalfNormal(1), ml.Normal(0, 1))],
)
def test_perfect_weights_do_not_excuse_a_peak_at_the_old_edge(old, new):
    result = sampled(gaussian(old, datum=0.0), centre=-1.3, scale=0.6)
    assert "prior_past_edge" in codes(declined(result, {"mu": new}))


def test_a_wider_support_is_fine_when_the_draws_keep_away_from_the_edge():
    result = sampled(gaussian(ml.Uniform(0, 2)), scale=0.15)
    assert_agrees(result.with_prior({"mu": ml.Uniform(-99, 101)}), -np.log(200))


@pytest.mark.parametrize("exact", [False, True])
def test_widening_is_declined_where_the_prior_held_the_draws_in(exact):
    declined(gaussian_result(noise=5.0, exact=exact), {"mu": ml.Normal(0, 30)})


@pytest.mark.parametrize(
    ("old", "new"),
    [(ml.Normal(0, 1), ml.Normal(0, 1000)), (ml.Uniform(-2, 2), ml.Uniform(-2000, 2000))],
)
def test_a_low_plateau_that_widening_would_promote_is_noticed(old, new):
    def log_likelihood(p):
        return np.logaddexp(stats.norm.logpdf(p["x"], 0, 0.1), np.log(2e-4))

    result = sampled(ml.Model({"x": old}, log_likelihood, vectorized=True), scale=0.5)
    declined(result, {"x": new})


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("new", [ml.Normal(3, 0.7), ml.Normal(0, 1000)])
def test_a_real_run_keeps_the_prior_draws_that_show_a_plateau(new, seed):
    def log_likelihood(p):
        return np.logaddexp(stats.norm.logpdf(p["x"], 0.3, 0.1), np.log(1e-4))

    model = ml.Model({"x": ml.Uniform(-2, 2)}, log_likelihood, vectorized=True)
    declined(ml.evidence(model, rng=seed), {"x": new})


def test_a_plateau_that_only_a_stray_draw_has_seen_is_noticed():
    def log_likelihood(p):
        return np.logaddexp(stats.norm.logpdf(p["x"], 0, 0.1), np.log(1e-3))

    model = ml.Model({"x": ml.Normal(0, 1)}, log_likelihood, vectorized=True)
    points = np.append(np.random.default_rng(0).normal(0, 0.1, 3999), 1.5)
    proposal = 0.999 * stats.norm.pdf(points, 0, 0.1) + 0.001 * stats.norm.pdf(points)
    result = made.weighed(model, points[:, None], np.log(stats.norm.pdf(points) / proposal))
    assert "prior_past_draws" in codes(declined(result, {"x": ml.Normal(0, 1000)}))


def test_a_bounded_prior_can_be_wider_than_an_unbounded_one():
    changed = declined(gaussian_result(noise=5.0, exact=True), {"mu": ml.Uniform(-6, 6)})
    assert "assumes_no_new_mode" in codes(changed)


def test_many_parameters_can_be_widened_at_once():
    def log_likelihood(p):
        return stats.norm.logpdf(p["x"], 0, 0.1).sum(axis=1)

    result = sampled(
        ml.Model({"x": ml.Normal(0, 1, shape=8)}, log_likelihood, vectorized=True), scale=0.1
    )
    assert_agrees(
        result.with_prior({"x": ml.Normal(0, 1000, shape=8)}), 8 * gaussian_log_z(1000, 0)
    )


def test_a_chain_of_changes_starts_again_from_the_run(tmp_path):
    result = gaussian_result()
    declined(result, {"mu": ml.Uniform(50, 60)}).save(tmp_path / "run.mlk")
    back = ml.load(tmp_path / "run.mlk").with_prior({"mu": ml.Normal(0, 3)})
    direct = result.with_prior({"mu": ml.Normal(0, 3)})
    assert (back.log_z, back.log_z_error, back.warnings) == (
        direct.log_z,
        direct.log_z_error,
        direct.warnings,
    )


def test_small_steps_cannot_creep_past_the_old_edge():
    step = declined(sampled(gaussian(ml.Uniform(0, 1), 0.0), -1.3, 0.6), {"mu": ml.Uniform(-1, 1)})
    assert "prior_past_edge" in codes(declined(step, {"mu": ml.Uniform(-0.9, 1)}))


def hierarchy_log_z(mean_sd, effect_sd):
    covariance = mean_sd**2 + (1 + effect_sd**2) * np.eye(2)
    return stats.multivariate_normal([0, 0], covariance).logpdf([1, 2]) + np.log(2)


def test_parents_and_dependent_priors_can_both_change():
    result = made.mixed_result()
    first = result.with_prior({"mean": ml.Normal(0, 0.7)})
    assert_agrees(first, hierarchy_log_z(0.7, 1))
    second = first.with_prior({"effect": lambda p: ml.Normal(p["mean"], 0.8, shape=2)})
    assert_agrees(second, hierarchy_log_z(0.7, 0.8))


def test_a_prior_that_was_code_cannot_be_checked_after_saving():
    loaded = pickle.loads(pickle.dumps(made.mixed_result()))
    assert_agrees(loaded.with_prior({"mean": ml.Normal(0, 0.7)}), hierarchy_log_z(0.7, 1))
    assert "prior_not_saved" in codes(declined(loaded, {"effect": ml.Normal(0, 1, shape=2)}))


def test_discrete_priors():
    result = made.mixed_result()
    assert_agrees(result.with_prior({"n": ml.Integer(2, 3)}), hierarchy_log_z(1, 1))
    assert "prior_past_edge" in codes(declined(result, {"n": ml.Integer(1, 9)}))
    assert "prior_past_edge" in codes(declined(result, {"kind": ml.Categorical([0.4, 0.4, 0.2])}))
    only_first = result.with_prior({"kind": ml.Categorical([1.0, 0.0])})
    assert_agrees(only_first, hierarchy_log_z(1, 1) + np.log(1.5))


def test_a_constraint_is_renormalised(tmp_path):
    model = gaussian(ml.Normal(0, 1), constraint=lambda p: p["mu"] > 0)
    result = sampled(model, 1, 0.1, log_prior_mass=(np.log(0.5), 0.0))
    assert_agrees(result, gaussian_log_z(1) + np.log(2))
    moved = {"mu": ml.Normal(1, 1)}
    assert_agrees(result.with_prior(moved), gaussian_log_z(1, mean=1) - stats.norm.logcdf(1))
    result.save(tmp_path / "run.mlk")
    assert "constraint_share_unknown" in codes(declined(ml.load(tmp_path / "run.mlk"), moved))


def test_a_closed_form_with_a_constraint_is_renormalised():
    model = gaussian(
        ml.Normal(0, 1),
        constraint=lambda p: p["mu"] > 0,
        exact_log_z=gaussian_log_z(1) + np.log(2),
        exact_draws=lambda n, rng: {"mu": rng.normal(100 / 101, 101**-0.5, n)},
    )
    moved = ml.evidence(model, rng=0).with_prior({"mu": ml.Normal(1, 1)})
    assert_agrees(moved, gaussian_log_z(1, mean=1) - stats.norm.logcdf(1))


def test_atoms(tmp_path):
    made.atoms_result().save(tmp_path / "run.mlk")
    result = ml.load(tmp_path / "run.mlk")
    assert result.with_prior({"peaks": made.amplitudes()}).log_z == pytest.approx(result.log_z)
    shares = np.array([0.1, 0.6, 0.3])
    changed = result.with_prior({"peaks": made.amplitudes(0.8, dict(enumerate(shares)))})
    assert_agrees(changed, made.amplitudes_log_z(0.8, shares))
    assert "prior_past_edge" in codes(declined(result, {"peaks": made.amplitudes(1, range(9))}))
    declined(result, {"peaks": made.amplitudes(20)})


def test_an_untrusted_run_stays_untrusted():
    result = gaussian_result().with_caveats(ml.Caveat("lost", "A mode is lost.", "Make a new run."))
    assert "lost" in codes(declined(result, {"mu": ml.Normal(0, 2)}))


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"nu": ml.Normal(0, 1)}, "no prior named 'nu'"),
        ({"mu": ml.Normal(0, -1)}, "'mu'"),
        ({"mu": ml.Normal(0, 1, shape=3)}, "shape"),
        ({"mu": ml.Integer(0, 3)}, "discrete"),
        ({"mu": made.amplitudes()}, "Atoms"),
        (ml.Normal(0, 1), "names and priors"),
    ],
)
def test_bad_changes_are_refused(priors, message):
    with pytest.raises(ml.InputError, match=message):
        gaussian_result().with_prior(priors)


def test_results_without_priors_or_draws_say_why():
    cube = sampled(ml.Model.from_unit_cube(lambda x: 0.0, lambda u: u, 1), n=200)
    with pytest.raises(ml.InputError, match="unit-cube"):
        cube.with_prior({"x": ml.Normal(0, 1)})
    with pytest.raises(ml.InputError, match="no posterior draws"):
        made.cut_short().with_prior({"mu": ml.Normal(0, 1)})


@pytest.mark.parametrize(
    "effect",
    [
        lambda p: ml.Normal(p["mean"], 1, shape=2),
        lambda p: stats.norm(p["mean"] * np.ones(2), 1),
        lambda p: ml.Normal(float(p["mean"]), 1, shape=2),
    ],
)
def test_a_dependent_prior_can_be_replaced_after_loading(effect, tmp_path):
    model = ml.Model(
        {"mean": ml.Normal(0, 1), "effect": effect},
        lambda p: stats.norm.logpdf([1, 2], p["effect"]).sum(axis=-1),
        vectorized=True,
    )
    live, path = sampled(model, 0.5, n=3000), tmp_path / "run.mlk"
    live.save(path)
    ml.load(path).save(path)
    loaded, new = ml.load(path), {"effect": lambda p: ml.Normal(p["mean"], 1.2, shape=2)}
    assert_agrees(loaded.with_prior(new), hierarchy_log_z(1, 1.2) - np.log(2))
    assert loaded.with_prior(new).warnings == live.with_prior(new).warnings


def test_a_loaded_dependent_prior_still_knows_its_edge(tmp_path):
    prior = {"top": ml.Uniform(1, 2), "x": lambda p: ml.Uniform(0, p["top"])}
    model = ml.Model(prior, lambda p: -0.5 * (p["x"] / 0.3) ** 2, vectorized=True)
    sampled(model).save(tmp_path / "run.mlk")
    wider = {"x": lambda p: ml.Uniform(-1, p["top"])}
    assert "prior_past_edge" in codes(declined(ml.load(tmp_path / "run.mlk"), wider))


def test_a_function_that_has_changed_since_the_run_is_not_saved(tmp_path):
    sd = [1.0]
    prior = {"mean": ml.Normal(0, 1), "x": lambda p: ml.Normal(p["mean"], sd[0])}
    result = sampled(ml.Model(prior, lambda p: -(p["x"] ** 2), vectorized=True))
    sd[0] = 9.0
    result.save(tmp_path / "run.mlk")
    changed = declined(ml.load(tmp_path / "run.mlk"), {"x": ml.Normal(0, 1)})
    assert "prior_not_saved" in codes(changed)


def test_a_prior_that_leaves_the_draws_in_its_tail_is_declined():
    """Under N(0, 1) the floor holds more than the peak, which the weights cannot show."""

    def log_likelihood(p):
        return np.logaddexp(stats.norm.logpdf(p["x"], 5, 0.1), -13)

    result = sampled(ml.Model({"x": ml.Normal(0, 10)}, log_likelihood, vectorized=True), 0.5, 0.01)
    assert "prior_too_far" in codes(declined(result, {"x": ml.Normal(0, 1)}))
    assert codes(result.with_prior({"x": ml.Normal(0, 1.3)})) == {"assumes_no_new_mode"}
    assert codes(result.with_prior({"x": ml.Normal(0, 3)})) == set()


@pytest.mark.parametrize(
    ("new", "exact"),
    [(ml.Uniform(0, 1e7), -np.log(1e7)), (ml.LogUniform(1e-30, 10), np.log(1.0103 / np.log(1e31)))],
)
def test_a_vague_prior_does_not_leave_the_draws_behind(new, exact):
    result = sampled(gaussian(ml.Uniform(0, 10)), -1.28, 0.06, n=4000)
    assert_agrees(result.with_prior({"mu": new}), exact)


def test_no_change_gives_the_same_result():
    result = gaussian_result()
    assert result.with_prior({}) is result
