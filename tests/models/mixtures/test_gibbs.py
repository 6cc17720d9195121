"""The engine for mixtures in several columns."""

import numpy as np
import pytest
from scipy import special, stats

import marglik as ml
from benchmarks.mixtures import parallel_cigars as cigars
from marglik.models import mixture
from marglik.models._mixtures.gibbs.chains import Reference, take
from marglik.models._mixtures.gibbs.measurement import Measurement
from marglik.models._mixtures.gibbs.model import GibbsModel
from marglik.tables import read_table

FEW = np.array([[-2, 0.5, 1], [-1.5, 1, 0], [0, -1, 0.5], [2, 2, 1.5]])
PRIORS = {"mean": ml.Normal(0, 2), "variance": ml.InverseGamma(4, scale=6), "concentration": 1}


@pytest.mark.parametrize(
    ("d", "k", "options"),
    [(3, 2, {"rounding": 0.01}), (2, 3, {"rounding": 0, "variances": "common"})],
)
def test_correlated_components_match_an_average_over_the_prior(d, k, options):
    model = mixture(FEW[:, :d], k, **PRIORS, **options)
    assert isinstance(model, GibbsModel)
    log_l = model.evaluate(np.random.default_rng(1).normal(size=(400_000, model.space.ndim)))
    plain = special.logsumexp(log_l) - np.log(len(log_l))
    result = ml.evidence(model, tol=0.02, effort="quick", rng=0)
    error = np.hypot(result.log_z_error, stats.sem(np.exp(log_l - plain)))
    assert result.trusted
    assert error < 0.06
    assert result.log_z == pytest.approx(plain, abs=4 * error)
    values = {name: result.posterior.values[name][:50] for name in model.space.names}
    assert model.evaluate_values(values) == pytest.approx(result.posterior.log_likelihoods[:50])


@pytest.mark.parametrize("correlated", [True, False])
@pytest.mark.parametrize("variances", ["free", "common"])
def test_the_reference_is_the_density_of_its_own_draws(correlated, variances):
    """Two references, each with the other's draws, must bridge to a ratio of one."""
    posterior = mixture(cigars(24), 3, correlated=correlated, variances=variances).posterior
    family, rng = posterior.family, np.random.default_rng(2)
    labels = rng.choice(3, (400, 24), p=[0.8, 0.15, 0.05])
    halves = [posterior.given(posterior.members(each), rng) for each in np.split(labels, 2)]
    references, sides = [Reference(family, half) for half in halves], []
    for own, half in enumerate(halves):
        points = family.draw(take(half, np.tile(np.arange(200), 20)), rng)
        log_q = [each.log_density(points.weights, family.features(points)) for each in references]
        sides.append(special.expit(log_q[1 - own] - log_q[own]))
    assert sides[0].mean() > 0.1
    assert sides[0].mean() == pytest.approx(sides[1].mean(), abs=4 * np.hypot(*stats.sem(sides, 1)))


@pytest.mark.parametrize(("k", "log_z"), [(2, -304.23), (3, -302.95)])
@pytest.mark.slow
def test_iris_taken_as_exact(data_file, k, log_z):
    model = mixture(read_table(data_file("iris.csv")), k, rounding=0)
    result = ml.evidence(model, rng=0)
    assert result.trusted
    assert result.log_z == pytest.approx(log_z, abs=0.05)


def test_a_run_that_is_paused_gives_the_same_bits(tmp_path):
    model, options = mixture(cigars(12), 2), {"tol": 0.05, "effort": "quick", "rng": 0}
    whole = ml.evidence(model, **options)
    options["checkpoint"] = tmp_path / "run.ckpt"
    with pytest.warns(ml.UntrustedResultWarning, match="rough guesses"):
        paused = ml.evidence(model, max_calls=35_000, **options)
    assert paused.log_z == pytest.approx(whole.log_z, abs=paused.log_z_error)
    assert ml.evidence(model, **options).log_z == whole.log_z


def test_chains_that_do_not_jump_or_that_drift_are_not_trusted():
    own, offered = np.random.default_rng(3).normal(size=(2, 20, 256))
    empty, often = Measurement.empty(0.0, 256), np.full(256, 10)
    assert not empty.adding(own, offered, often).doubts()
    assert empty.adding(own, offered, often * (np.arange(256) > 30)).doubts()
    assert empty.adding(own + np.linspace(0, 1, 20)[:, None], offered, often).doubts()


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (np.round(cigars(90) / 5), {}),
        (np.tile(cigars(90), (30, 1)), {}),
        (cigars(90), {"variance": ml.LogNormal(0, 1)}),
        (cigars(90), {"mean": ml.Normal(0, 0.1)}),
    ],
    ids=["coarse", "repeated", "another variance prior", "a narrow mean prior"],
)
def test_the_general_engine_takes_what_the_conditionals_do_not_suit(rows, options):
    assert not isinstance(mixture(rows, 2, **options), GibbsModel)
