"""The verdict on made-up runs, and the densities that the bridge relies on."""

import numpy as np
import pytest

import marglik as ml
from marglik.engines.atoms.pooling import Figure, mean_of_runs, pool_runs
from marglik.engines.atoms.references.reference import fit_strata
from marglik.engines.atoms.references.relabelled import fit_relabelled
from marglik.engines.atoms.run_sums import RunSums

SPACE = ml.Model(
    {
        "level": ml.Normal(0, 1),
        "a": ml.Atoms({"x": ml.Normal(0, 1), "y": ml.Normal(0, 1)}, range(6)),
    },
    lambda p: 0.0,
).space
RUNS, PARTICLES, SWEEPS = 32, 8, 30


def verdict(scatter=0.3, bridge=0.0, stuck=0.0, drift=0.0, pilot=0.0, reverse=None, earlier=None):
    """Runs whose Z averages 1. `bridge` is the log Z that bridging should give, or None."""
    rng = np.random.default_rng(0)
    runs = RunSums.empty(SPACE, rng.normal(-(scatter**2) / 2, scatter, RUNS), 10**6)
    n = RUNS * PARTICLES
    for sweep in range(SWEEPS):
        log_l = rng.normal(size=n) + drift * sweep / SWEEPS + stuck * (np.arange(n) < n / 2)
        sides = np.zeros((2, n)) if bridge is None else rng.random((2, n)) * [[1], [np.exp(bridge)]]
        features = np.column_stack([log_l, np.ones(n), *sides])
        runs = runs.added(SPACE, SPACE.sample(n, rng), log_l, features, rng)
    return pool_runs(runs, 0.0, pilot, reverse, earlier)


@pytest.mark.parametrize(
    ("runs", "codes"),
    [
        ({}, []),
        ({"bridge": None}, []),
        ({"scatter": 3.0}, []),
        ({"stuck": 3.0}, []),
        ({"scatter": 3.0, "stuck": 3.0}, ["runs_disagree"]),
        ({"scatter": 3.0, "bridge": None}, ["runs_scattered"]),
        ({"drift": 0.5}, ["still_drifting"]),
        ({"bridge": -0.6}, ["bridge_disagrees"]),
        ({"bridge": 0.6}, ["bridge_disagrees"]),
        ({"bridge": None, "reverse": Figure(2.0, 0.1)}, ["annealing_lags"]),
        ({"pilot": 12.0}, ["evidence_missed"]),
    ],
    ids=str,
)
def test_flaws(runs, codes):
    assert [flaw.code for flaw in verdict(**runs).flaws] == codes


def test_a_bridge_above_annealing_is_believed_once_longer_runs_repeat_it():
    assert not verdict(bridge=0.6, earlier=verdict(bridge=0.6)).flaws
    assert verdict(bridge=0.6, earlier=verdict(bridge=0.3)).flaws


@pytest.mark.parametrize("scatter", [0.2, 0.8, 1.5])
def test_two_errors_cover_the_truth_for_skewed_runs(scatter):
    runs = np.random.default_rng(0).normal(-(scatter**2) / 2, scatter, (1000, RUNS))
    assert np.mean([abs(f.log_z) < 2 * f.error for f in map(mean_of_runs, runs)]) > 0.91


@pytest.mark.parametrize("fit", [fit_strata, fit_relabelled])
def test_a_reference_draws_from_the_density_that_it_reports(fit):
    """Its density over the prior's, averaged over the prior, is the share of its lawful draws."""
    rng = np.random.default_rng(0)
    points = SPACE.sample(4000, rng)
    points[:, 1] = rng.choice([2, 3, 4], len(points), p=[0.5, 0.3, 0.2])
    atoms = SPACE.families[0].atoms(points)
    atoms[:, :2] = 0.4 * atoms[:, :2] + [[-0.8, 0.3], [0.8, 0]]
    reference = fit(SPACE, points, np.arange(4000) < 1000, rng)
    drawn, log_relative, lawful = reference.draw(SPACE, 20_000, rng)
    np.testing.assert_allclose(
        reference.log_relative(SPACE, drawn[lawful]), log_relative[lawful], atol=1e-9
    )
    ratios = np.exp(reference.log_relative(SPACE, SPACE.sample(100_000, rng)))
    error = np.hypot(ratios.std() / np.sqrt(len(ratios)), 0.004)
    assert error < 0.03
    assert ratios.mean() == pytest.approx(lawful.mean(), abs=4 * error)
