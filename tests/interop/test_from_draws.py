import emcee
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import marglik as ml
from benchmarks.from_draws import CASES, emcee_draws
from benchmarks.searches import hidden_modes
from marglik.interop.draws import read_draws

DATA = np.array([[1.0, -2, 0.5], [3, 0, -1]])
MODEL = ml.Model(
    {"rate": ml.Gamma(2, rate=1), "x": ml.Normal(0, 1, shape=(2, 3))},
    lambda p: stats.poisson.logpmf(7, p["rate"]) + stats.norm.logpdf(DATA, p["x"]).sum((1, 2)),
    vectorized=True,
)
EXACT = stats.nbinom.logpmf(7, 2, 0.5) + stats.norm.logpdf(DATA, 0, np.sqrt(2)).sum()


def posterior(n=2000, shift=0.0, stretch=1.0):
    rng = np.random.default_rng(0)
    x = rng.normal(DATA / 2 + shift, stretch * np.sqrt(0.5), size=(n, 2, 3))
    return {"rate": rng.gamma(9, 0.5, size=n), "x": x}


def assert_evidence(result, exact):
    assert result.trusted
    assert result.log_z == pytest.approx(exact, abs=4 * result.log_z_error)


@pytest.mark.parametrize(("effort", "codes"), [("normal", []), ("quick", ["modes_not_searched"])])
def test_exact_draws(effort, codes):
    result = ml.evidence_from_draws(MODEL, posterior(), rng=0, effort=effort)
    assert_evidence(result, EXACT)
    assert [caveat.code for caveat in result.warnings] == codes


def test_draws_from_one_labelling_of_a_mixture():
    rng = np.random.default_rng(0)
    groups = rng.normal([[-8], [0], [9]], 1, (3, 30))

    def log_likelihood(p):
        terms = stats.norm.logpdf(groups.reshape(-1, 1, 1), p["mean"]) - np.log(3)
        return special.logsumexp(terms, axis=2).sum(axis=0)

    model = ml.Model({"mean": ml.Normal(0, 10, shape=3)}, log_likelihood, vectorized=True)
    draws = {"mean": rng.normal(groups.mean(axis=1), 30**-0.5, (2000, 3))}
    apart = stats.multivariate_normal(np.zeros(30), np.eye(30) + 100).logpdf(groups).sum()
    assert_evidence(ml.evidence_from_draws(model, draws, rng=0), apart - 90 * np.log(3) + np.log(6))


def test_draws_with_one_sign_of_a_block():
    case = hidden_modes.mirrored_block(0)
    model = case.model()
    draws = ml.evidence(model, rng=0, tol=0.1).posterior.draws(4000, np.random.default_rng(0))
    positive = draws["x"][:, 0] > 0
    assert 0.05 < positive.mean() < 0.95
    one_sign = {name: values[positive] for name, values in draws.items()}
    assert_evidence(ml.evidence_from_draws(model, one_sign, rng=0), case.exact())


def test_a_log_density_takes_draws_and_guesses():
    model = ml.Model.from_log_density(lambda x: 3 + stats.norm.logpdf(x, 40, 2).sum(), 2)
    draws = np.random.default_rng(0).normal(40, 2, (1000, 2))
    assert_evidence(ml.evidence_from_draws(model, draws, rng=0, effort="quick"), 3)
    assert_evidence(ml.evidence(model, start={"x": [39, 41]}, rng=0, effort="quick"), 3)


def test_a_derived_quantity_called_weights_is_not_taken_for_weights():
    def derived(p):
        return {"weights": np.exp(4 * p["rate"])}

    model = ml.Model(MODEL.space.entries, MODEL.log_likelihood, vectorized=True, derived=derived)
    draws = posterior()
    assert_evidence(ml.evidence_from_draws(model, draws | derived(draws), rng=0), EXACT)


def test_weighted_draws():
    draws = posterior(8000, shift=0.3)
    log_ratio = stats.norm.logpdf(draws["x"], DATA / 2, np.sqrt(0.5)) - stats.norm.logpdf(
        draws["x"], DATA / 2 + 0.3, np.sqrt(0.5)
    )
    weights = np.exp(log_ratio.sum(axis=(1, 2)))
    assert_evidence(ml.evidence_from_draws(MODEL, draws, weights=weights, rng=0), EXACT)


@pytest.mark.parametrize("name", CASES)
def test_real_data_from_emcee(name, data_file):
    file, build, reference = CASES[name]
    data_file(file)
    model = build()
    draws = emcee_draws(model, seed=0)
    for effort in ("normal", "quick"):
        result = ml.evidence_from_draws(model, draws, rng=0, effort=effort)
        assert result.trusted
        assert result.log_z == pytest.approx(reference, abs=4 * result.log_z_error + 0.001)
    assert result.n_calls <= 10_000


def test_an_emcee_chain_as_it_comes():
    model = ml.Model({"x": ml.Normal(0, 1)}, lambda p: -0.5 * (p["x"] - 2) ** 2)
    sampler = emcee.EnsembleSampler(16, 1, lambda x: -((x[0] - 1) ** 2))
    sampler.random_state = np.random.RandomState(0).get_state()
    sampler.run_mcmc(np.linspace(0, 2, 16)[:, None], 400)
    result = ml.evidence_from_draws(model, sampler.get_chain(discard=100), rng=0)
    assert_evidence(result, -1 - 0.5 * np.log(2))


@pytest.mark.parametrize("change", [{"shift": 1.0}, {"stretch": 0.4}, {"stretch": 2.5}])
def test_draws_from_another_model_warn(change):
    with pytest.warns(ml.UntrustedResultWarning, match="draws_mismatch"):
        ml.evidence_from_draws(MODEL, posterior(**change), rng=0)


def test_draws_outside_the_prior_warn_and_name_the_parameter():
    draws = posterior()
    draws["rate"][:50] *= -1
    with pytest.warns(ml.UntrustedResultWarning, match="50 of the 2,000 .* 'rate'"):
        ml.evidence_from_draws(MODEL, draws, rng=0)


def table(draws, label):
    columns = {label(i, j): draws["x"][:, i, j] for j in range(3) for i in range(2)}
    return pd.DataFrame({"lp__": 0.0, **columns, "rate": draws["rate"]})


@pytest.mark.parametrize(
    "form",
    [
        lambda d: {name: each.reshape(4, 10, *each.shape[1:]) for name, each in d.items()},
        lambda d: {name: each.tolist() for name, each in d.items()},
        lambda d: table(d, lambda i, j: f"x[{i}, {j}]"),
        lambda d: table(d, lambda i, j: f"x[{i + 1},{j + 1}]"),
        lambda d: table(d, lambda i, j: f"x.{i + 1}.{j + 1}"),
        lambda d: pd.DataFrame({"rate": d["rate"], "x": list(d["x"])}),
        lambda d: np.column_stack([d["rate"], d["x"].reshape(40, 6)]),
        lambda d: np.column_stack([d["rate"], d["x"].reshape(40, 6)]).reshape(10, 4, 7),
    ],
)
def test_every_form_reads_the_same(form):
    draws = posterior(40)
    values, log_weights = read_draws(form(draws), MODEL.space.shapes, None, None)
    np.testing.assert_equal(values, draws)
    assert not log_weights.any()


def test_a_column_of_weights_is_used():
    frame = pd.DataFrame({"a": [1.0, 2, np.nan], "weights": [1, 2, 0]})
    values, log_weights = read_draws(frame, {"a": ()}, None, None)
    assert values["a"].tolist() == [1, 2]
    np.testing.assert_allclose(np.exp(log_weights), [0.5, 1])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: {"x": d["x"]}, {}, "no 'rate'"),
        (lambda d: {**d, "x": d["x"].T}, {}, "'x' have the shape"),
        (lambda d: {**d, "rate": d["rate"][1:]}, {}, "different numbers"),
        (lambda d: {**d, "rate": -d["rate"]}, {}, "outside the prior.*'rate'"),
        (lambda d: {**d, "rate": np.nan * d["rate"]}, {}, "'rate' hold NaN"),
        (lambda d: {**d, "rate": 1 + 0 * d["rate"]}, {}, "'rate' is the same"),
        (lambda d: {name: each[:5] for name, each in d.items()}, {}, "at least 20"),
        (lambda d: {name: each[:0] for name, each in d.items()}, {}, "no draws"),
        (lambda d: table(d, lambda i, j: f"x[{i}, {j % 2}]"), {}, "do not fill"),
        (lambda d: np.ones((100, 3)), {}, "7 numbers"),
        (lambda d: "chain.csv", {}, "not a str"),
        (dict, {"weights": np.ones(3)}, "3 weights"),
        (dict, {"weights": -np.ones(100)}, "0 or more"),
    ],
)
def test_bad_draws(change, options, message):
    with pytest.raises(ml.InputError, match=message):
        ml.evidence_from_draws(MODEL, change(posterior(100)), **options)


def test_a_unit_cube_model_is_refused():
    with pytest.raises(ml.InputError, match="unit-cube"):
        ml.evidence_from_draws(ml.Model.from_unit_cube(np.sum, np.sqrt, 2), np.ones((100, 2)))


def test_a_checkpoint_belongs_to_its_draws(tmp_path):
    options = {"rng": 0, "checkpoint": tmp_path / "run.ckpt"}
    first = ml.evidence_from_draws(MODEL, posterior(), **options)
    assert ml.evidence_from_draws(MODEL, posterior(), **options).log_z == first.log_z
    with pytest.raises(ml.CheckpointError, match="from given draws"):
        ml.evidence(MODEL, **options)
    with pytest.raises(ml.CheckpointError, match="without these draws"):
        ml.evidence_from_draws(MODEL, posterior(3000), **options)
