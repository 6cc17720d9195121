"""Default runs find what has to be searched for. The many-seed study is benchmarks/trust.py."""

import numpy as np
import pytest
from scipy import special

import marglik as ml
from benchmarks.searches import FAMILIES, SETS, planets
from benchmarks.suite import CASES, DataMissing
from benchmarks.suite.case import log_centred_gaussian
from tests.engines.importance.parts import array_model, assert_right, log_normal


@pytest.mark.parametrize("family", SETS["signals"] | SETS["hidden_modes"] | SETS["landscapes"])
def test_an_instance_of_each_family(family):
    case = FAMILIES[family](0)
    assert_right(ml.evidence(case.model(), rng=0), case.exact(), case.reference_error)


@pytest.mark.parametrize(
    ("family", "instance"),
    [
        ("false_summits", 1),  # the true mode's basin is 1.6% of the prior
        ("false_summits", 11),  # and here 0.2%
        ("rippled_bowl", 8),  # the best peaks lie a lattice step apart, along no axis
        ("rippled_bowl", 20),
        ("lopsided_peak", 24),  # a shelf four nats down holds a tenth of the mass
    ],
)
def test_landscapes_that_hide_their_mass(family, instance):
    case = FAMILIES[family](instance)
    assert_right(ml.evidence(case.model(), rng=instance), case.exact())


@pytest.mark.parametrize("seed", range(5))
def test_a_spike_on_the_shoulder_of_a_lone_peak(seed):
    offset = np.full(8, 0.2 / 8**0.5)

    def mixture(x, extra=0.0):
        broad = np.log(0.22) + log_normal(x, 0.5, np.hypot(0.2, extra)).sum(-1)
        spike = np.log(0.78) + log_normal(x, 0.5 + offset, np.hypot(0.2 / 6, extra)).sum(-1)
        return np.logaddexp(broad, spike)

    result = ml.evidence(array_model(ml.Normal(0, 2, shape=8), mixture), rng=seed)
    assert_right(result, mixture(np.zeros(8), 2.0))


@pytest.mark.parametrize("prior", [ml.Angle(shape=6), ml.Uniform(0, 2 * np.pi, shape=6)])
def test_a_peak_across_the_ends_of_six_angles(prior):
    """As stated, the posterior is in 64 pieces."""
    centres = np.array([0.02, -0.05, 0.0, 0.08, -0.01, 0.03])
    model = array_model(prior, lambda x: 100 * (np.cos(x - centres) - 1).sum(1))
    result = ml.evidence(model, rng=0)
    assert_right(result, 6 * np.log(special.i0e(100)))
    directions = np.exp(1j * result.draws(4000, rng=0)["x"]).mean(axis=0)
    np.testing.assert_allclose(np.angle(directions), centres, atol=0.01)


def test_switches_whose_prior_has_a_parameter():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5, 30))
    x[1] = x[0] + 0.02 * x[1]
    y = x[0] + 0.3 * rng.normal(size=30)
    prior = {
        "share": ml.Uniform(0, 1),
        "on": lambda p: ml.Categorical([1 - p["share"], p["share"]], shape=5),
        "slope": ml.Normal(0, 1, shape=5),
    }
    model = ml.Model(
        prior, lambda p: log_normal(y, (p["on"] * p["slope"]) @ x, 0.3).sum(1), vectorized=True
    )
    subsets = np.indices([2] * 5).reshape(5, -1).T
    terms = log_centred_gaussian(y, 0.09 * np.eye(30) + (x.T * subsets[:, None]) @ x)
    terms += special.betaln(1 + subsets.sum(1), 6 - subsets.sum(1))
    assert_right(ml.evidence(model, rng=0), special.logsumexp(terms))


def test_switches_that_help_only_in_pairs():
    """The better setting is two switches away from a broad plateau, across forbidden ones."""

    def log_likelihood(on):
        rest = -8.0 * on[:, 2:].sum(1)
        return rest + np.choose(on[:, :2].sum(1), [0.0, -np.inf, 12.0])

    result = ml.evidence(
        array_model(ml.Categorical([0.998, 0.002], shape=12), log_likelihood), rng=0
    )
    exact = np.log(0.998**2 + 0.002**2 * np.exp(12)) + 10 * np.log(0.998 + 0.002 * np.exp(-8))
    assert_right(result, exact)


def test_a_scan_that_the_budget_cuts_short_is_not_trusted():
    t = np.random.default_rng(0).random(40)
    y = 3 * np.sin(2 * np.pi * 31415.9 * t)
    model = ml.Model(
        {"f": ml.Uniform(1, 1e5), "a": ml.Normal(0, 3)},
        lambda p: log_normal(y, p["a"][:, None] * np.sin(2 * np.pi * np.outer(p["f"], t)), 1).sum(
            1
        ),
        vectorized=True,
    )
    with pytest.warns(ml.UntrustedResultWarning, match="search_cut_short"):
        ml.evidence(model, rng=0, max_calls=200_000, tol=0.1)


def test_a_search_that_was_cut_short_is_made_again_when_the_budget_is_raised(tmp_path):
    case, settings = CASES["eggbox"], {"rng": 0, "checkpoint": tmp_path / "run.ckpt"}
    with pytest.warns(ml.UntrustedResultWarning, match="search_cut_short"):
        ml.evidence(case.model(), max_calls=2000, **settings)
    assert_right(ml.evidence(case.model(), **settings), case.exact())


def test_the_second_planet_of_hd164922():
    case = planets.CASES["hd164922_2"]
    try:
        model = case.model()
    except DataMissing as missing:
        pytest.skip(str(missing))
    result = ml.evidence(model, rng=0, tol=0.05)
    assert result.trusted
    assert abs(result.log_z - case.exact()) < 4 * result.log_z_error
