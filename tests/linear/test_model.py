"""The linear path against exact answers, plain formulae and the main engine."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, voigt_profile

import marglik as ml
from marglik.engines.atoms.compiled.attribute_table import tabulate
from marglik.engines.atoms.compiled.baseline import find_baseline, noise_coordinates
from marglik.engines.atoms.compiled.mover import linear_mover
from marglik.priors.atoms.flux import KINDS, Flux
from marglik.priors.atoms.values import AtomValues
from marglik.results.reweighting.widths import widths_of
from tests.engines.atoms import problems
from tests.engines.atoms.problems import assert_close, gaussian_lines

X = np.arange(40.0)
LINES = {"centre": ml.Uniform(0, 40), "width": ml.Uniform(2, 8)}


@pytest.mark.parametrize("ratio", problems.TOY)
def test_bayesys_toy(ratio):
    result = ml.evidence(problems.linear_toy(ratio), rng=0)
    assert result.log_z_error <= 0.01
    assert_close(result, *problems.TOY[ratio], first=1)
    assert result.mock == pytest.approx([40, 12], abs=0.3)


def test_a_small_spectrum_against_fixed_count_runs_of_the_main_engine():
    y = 1 + gaussian_lines(X, [12, 27], [4, 5], [7, 1.7]) + np.random.default_rng(0).normal(size=40)
    ordinary = {"level": ml.Normal(0, 3), "noise": ml.LogUniform(0.3, 5)}

    def fixed(n):
        def log_likelihood(p):
            lines = gaussian_lines(X, p["centre"], p["width"], p["flux"]) if n else 0
            return stats.norm.logpdf(y, p["level"][:, None] + lines, p["noise"][:, None]).sum(
                axis=1
            )

        lines = {
            "centre": ml.Uniform(0, 40, shape=n),
            "width": ml.Uniform(2, 8, shape=n),
            "flux": ml.Exponential(mean=5, shape=n),
        }
        return ml.Model(ordinary | (lines if n else {}), log_likelihood, vectorized=True)

    runs = [ml.evidence(fixed(n), tol=0.02, rng=0) for n in range(3)]
    terms = np.array([run.log_z for run in runs]) - np.log(3)
    model = ml.LinearModel(
        ordinary | {"atoms": ml.Atoms(LINES, range(3))},
        y,
        "gaussian",
        constants=X,
        noise=lambda p: p["noise"],
        background=lambda p: p["level"],
        flux_unit=5,
    )
    result = ml.evidence(model, tol=0.02, rng=0)
    assert result.trusted
    assert abs(result.log_z - logsumexp(terms)) < 4 * np.hypot(result.log_z_error, 0.02)
    assert result.count_probabilities("atoms")[2] == pytest.approx(
        np.exp(terms[2] - logsumexp(terms)), abs=0.03
    )
    strongest = max(result.components("atoms"), key=lambda component: component.mean["flux"])
    assert strongest.probability > 0.95
    assert abs(strongest.mean["centre"] - 12) < 3 * strongest.sd["centre"]


@pytest.mark.parametrize("background", [0.5, 0.0], ids=["compiled", "general moves"])
@pytest.mark.slow
def test_poisson_counts_against_an_average_over_the_prior(background):
    atoms = ml.Atoms({"x": ml.Uniform(0, 1)}, stats.poisson(2))
    options = {"noise": "poisson", "background": background, "flux_unit": "unit", "prob_on": 0.8}
    prior = {"atoms": atoms, "unit": ml.Uniform(1, 3)}
    model = ml.LinearModel(prior, [9, 2], problems.total_and_moment, **options)
    assert (linear_mover(model) is None) == (background == 0)
    rng, n = np.random.default_rng(0), 200_000
    exists = (np.arange(10) < rng.poisson(2, (n, 1))) & (rng.random((n, 10)) < 0.8)
    flux = rng.exponential(rng.uniform(1, 3, (n, 1)), (n, 10)) * exists
    mock = background + np.array([flux.sum(axis=1), (flux * rng.random((n, 10))).sum(axis=1)]).T
    likelihoods = stats.poisson.pmf([9, 2], mock).prod(axis=1)
    result = ml.evidence(model, tol=0.03, rng=0, effort="quick")
    error = np.hypot(result.log_z_error, stats.sem(likelihoods) / likelihoods.mean())
    assert result.trusted
    assert abs(result.log_z - np.log(likelihoods.mean())) < 4 * error


def one_line(shape, x, data=None, noise=1.0, **values):
    attributes = dict.fromkeys(values, ml.Uniform(0, 1))
    data = np.zeros(len(x)) if data is None else data
    model = ml.LinearModel({"a": ml.Atoms(attributes, 1)}, data, shape, constants=x, noise=noise)
    atom = {name: np.array([[value]]) for name, value in (values | {"flux": 1.0}).items()}
    return model, {"a": AtomValues(atom, np.array([[True]]))}


def test_built_in_lines_match_their_formulae():
    x = np.sort(np.random.default_rng(0).uniform(-200, 200, 3000))
    model, point = one_line("gaussian", x, centre=1.0, width=3.0)
    np.testing.assert_allclose(model.mock_of(point)[0], gaussian_lines(x, [1], [3], [1]), atol=2e-8)
    model, point = one_line("lorentzian", x, centre=1.0, width=3.0)
    np.testing.assert_allclose(model.mock_of(point)[0], 1 / (1 + ((x - 1) / 1.5) ** 2), atol=1e-4)
    for share in (0.0, 0.01, 0.5, 0.95, 1.0):
        model, point = one_line("voigt", x, centre=1.0, width=3.0, share=share)
        sd = 3 * np.sqrt(max((1 - 0.5346 * share) ** 2 - 0.2166 * share**2, 0) / (8 * np.log(2)))
        exact = voigt_profile(x - 1, sd, 1.5 * share) / voigt_profile(0, sd, 1.5 * share)
        np.testing.assert_allclose(model.mock_of(point)[0], exact, atol=1.2e-4)


def test_unmeasured_points_drop_out_of_the_normalised_likelihood():
    x, data, noise = np.arange(4.0), [0.3, np.nan, 1e9, -1.0], [0.5, 1.0, np.inf, 2.0]
    model, point = one_line("gaussian", x, data, noise, centre=1.0, width=3.0)
    mock = gaussian_lines(x, [1], [3], [1])[[0, 3]]
    expected = stats.norm.logpdf([0.3, -1.0], mock, [0.5, 2.0]).sum()
    assert model.evaluate_values(point)[0] == pytest.approx(expected)
    one = {"a": point["a"].point(0)}
    assert np.isnan(model.simulate(one, np.random.default_rng(0))).tolist() == [
        False,
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("prob_on", [1.0, 0.4])
@pytest.mark.parametrize("kind", KINDS)
def test_flux_priors(kind, prob_on):
    prior, rng = Flux(2.0, kind, prob_on), np.random.default_rng(0)
    flux = prior.from_latent(rng.standard_normal((20_000, 1)))
    assert np.mean(flux != 0) == pytest.approx(prob_on, abs=0.015)
    if kind == "fixed":
        assert set(flux) <= {0.0, 2.0}
    else:
        exact = {"exponential": stats.expon, "two_sided": stats.laplace, "gaussian": stats.norm}[
            kind
        ](0, 2)
        assert stats.kstest(flux[flux != 0], exact.cdf).pvalue > 1e-3
        assert prior.log_density([0.7])[0] == pytest.approx(exact.logpdf(0.7) + np.log(prob_on))
    latent = prior.to_latent(flux, rng)
    np.testing.assert_allclose(prior.from_latent(latent), flux, atol=1e-9)
    assert stats.kstest(latent[:, 0], "norm").pvalue > 1e-3


def test_only_coordinates_that_are_truly_linear_are_integrated_out():
    prior = {
        "slope": ml.Normal(0, 1),
        "uniform": ml.Uniform(0, 1),
        "clipped": ml.Normal(8, 1),
        "product": ml.Normal(1, 1, shape=2),
        "also_noise": ml.Normal(0, 1),
        "a": ml.Atoms(LINES, range(3)),
    }

    def background(p):
        level = (
            p["uniform"] + np.maximum(p["clipped"], 0) + p["product"].prod(axis=1) + p["also_noise"]
        )
        return p["slope"][:, None] * X + level[:, None]

    options = {"constants": X, "background": background, "noise": lambda p: np.exp(p["also_noise"])}
    model = ml.LinearModel(prior, X, "gaussian", **options)
    baseline = find_baseline(model)
    assert baseline.coordinates.tolist() == [0]
    np.testing.assert_allclose(baseline.basis, [X], atol=1e-12)
    assert noise_coordinates(model).tolist() == [5]


def test_a_prior_with_a_kink_is_not_tabulated():
    assert tabulate([ml.LogUniform(1e-3, 1e3), ml.Cauchy(0, 1), ml.Integer(0, 500)])
    kinked = ml.Model({"x": stats.rv_histogram(([1, 9], [0, 1, 2]))()}, lambda p: 0.0)
    assert tabulate([kinked.space.entries["x"]]) is None


def test_workers_give_the_same_bits():
    y = gaussian_lines(X, [12], [4], [3])
    model = ml.LinearModel({"a": ml.Atoms(LINES, range(3))}, y, "gaussian", constants=X)
    alone, shared = (
        ml.evidence(model, tol=0.3, rng=1, effort="quick", workers=w) for w in (None, 2)
    )
    assert alone.log_z == shared.log_z


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prior": {"x": ml.Normal(0, 1)}}, "exactly one Atoms"),
        ({"prior": {"a": ml.Atoms({**LINES, "flux": ml.Uniform(0, 1)}, 1)}}, "Leave 'flux' out"),
        ({"footprint": "voigt"}, "attributes, in order"),
        ({"footprint": "sinc"}, "one of 'gaussian'"),
        ({"constants": X[::-1]}, "rising order"),
        ({"data": np.ones((40, 2))}, "must be a vector"),
        ({"noise": np.ones(3)}, "each of the 40"),
        ({"noise": 0}, "above 0"),
        ({"noise": "poisson", "data": X / 2}, "whole numbers"),
        ({"noise": "poisson", "flux": "gaussian"}, "not negative"),
        ({"flux": "monkey"}, "'fixed'"),
        ({"flux_unit": "missing"}, "not an ordinary parameter"),
        ({"flux_unit": -1}, "above 0"),
        ({"prob_on": 0}, "prob_on"),
    ],
)
def test_bad_arguments(change, message):
    arguments = {
        "prior": {"a": ml.Atoms(LINES, 1)},
        "data": X,
        "footprint": "gaussian",
        "constants": X,
    }
    with pytest.raises(ml.InputError, match=message):
        ml.LinearModel(**(arguments | change))


@pytest.mark.parametrize(
    ("footprint", "message"),
    [
        (lambda x: (np.array([2]), np.array([x])), "not a position"),
        (lambda x: stats.norm.pdf(x), "could not compile"),
    ],
)
def test_a_broken_footprint(footprint, message):
    model = ml.LinearModel({"a": ml.Atoms({"x": ml.Uniform(0, 1)}, 1)}, [1.0, 2.0], footprint)
    with pytest.raises(ml.ModelError, match=message):
        ml.evidence(model, rng=0)


def test_a_saved_result_can_change_its_priors(tmp_path):
    ml.evidence(problems.linear_toy(), tol=0.1, rng=0).save(tmp_path / "run.mlk")
    loaded = ml.load(tmp_path / "run.mlk")
    attributes = {"x": ml.Uniform(0, 0.75), "flux": ml.Exponential(mean=10)}
    other = loaded.with_prior({"atoms": ml.Atoms(attributes, stats.geom(1 - 0.375))})
    problems.assert_close(other, *problems.TOY[0.375], first=1, within=0.03)
    widths = {width.label: width for width in widths_of(loaded)}
    wider = loaded.with_prior(widths["atoms.flux"].change(1.2))
    attributes["flux"] = ml.Exponential(mean=12)
    stated = loaded.with_prior({"atoms": ml.Atoms(attributes, stats.geom(0.5))})
    assert wider.log_z == pytest.approx(stated.log_z)
    assert "exponential" in widths["atoms.flux"].identity


def spike_of_shared_height(channel, constants):
    return np.array([int(channel)]), constants[:1] * constants[1]


def test_a_footprint_reads_what_atoms_share_before_its_constants():
    prior = {"gain": ml.Uniform(1, 2), "atoms": ml.Atoms({"channel": ml.Integer(0, 2)}, 1)}
    options = {"constants": [10], "shared": lambda p: p["gain"], "flux": "fixed"}
    model = ml.LinearModel(prior, np.zeros(3), spike_of_shared_height, **options)
    p = model.space.values(model.space.sample(5, np.random.default_rng(0)))
    np.testing.assert_allclose(model.mock(p).sum(axis=1), 10 * p["gain"])


@pytest.mark.parametrize(
    ("shared", "message"),
    [
        (2.0, "must be a function"),
        (lambda p: 2.0, "must return shape"),
        (lambda p: np.outer(p["width"], np.ones(4)), "at most 3 numbers"),
        (lambda p: -p["width"], "not above 0"),
    ],
)
def test_a_bad_shared_width_is_named(shared, message):
    prior = {"width": ml.Uniform(1, 2), "lines": ml.Atoms({"centre": ml.Uniform(0, 2)}, 1)}
    options = {"constants": range(3), "shared": shared}
    with pytest.raises(ml.MarglikError, match=message):
        ml.evidence(ml.LinearModel(prior, np.zeros(3), "gaussian", **options), rng=0)
