"""Atoms that annealing alone misses, against exact answers."""

import numpy as np
import pytest
from scipy.special import logsumexp, ndtr

import marglik as ml
from benchmarks.searches import atoms as searches
from marglik.engines.atoms.search.climb import climb
from tests.engines.atoms.problems import assert_close


def run(case, **options):
    return ml.evidence(case.model(), **{"tol": 0.1, "rng": 0} | options)


def faint_source(snr=7.0):
    return searches.point_source(np.random.default_rng(0), 300, snr, scale=40.0)


def test_a_faint_point_source():
    case = faint_source()
    assert_close(result := run(case), case.exact())
    assert result.count_probabilities("sources")[1] > 0.99


def test_an_empty_image_is_searched_to_its_resolution():
    case = faint_source(snr=0.0)
    result = run(case)
    assert_close(result, case.exact())
    assert result.diagnostics["n_peaks"] > 20
    assert result.diagnostics["smallest_basin"] < 1e-4


@pytest.mark.parametrize(("seed", "n", "scale"), [(0, 3000, 3.0), (1, 12_000, 30.0)])
def test_a_burst_whose_two_ends_must_be_born_together(seed, n, scale):
    case = searches.raised_stretch(np.random.default_rng(seed), n, 8, rise=3.5, scale=scale)
    result = run(case, rng=seed)
    assert_close(result, case.exact())
    assert result.count_probabilities("changes")[2] > 0.99


def test_atoms_on_plateaus_with_no_slope_toward_them():
    case = searches.hot_channels(1)
    result = run(case, tol=0.3)
    assert_close(result, case.exact())
    assert result.n_calls < 3_000_000


def test_a_first_atom_is_sought_at_other_values_of_what_atoms_share():
    """The needle shows only where the ordinary parameter is in the top sixth of its prior."""

    def log_likelihood(p):
        atoms = p["atoms"]
        needle = 25 - 0.5 * ((atoms["x"][:, 0] - 0.3) / 2e-5) ** 2
        ripples = 2 * np.cos(2 * np.pi * 4000 * atoms["x"][:, 0])
        shown = np.where(p["gain"] > 5 / 6, needle, -np.inf)
        return np.logaddexp(ripples, shown) * atoms.active[:, 0]

    prior = {"gain": ml.Uniform(0, 1), "atoms": ml.Atoms({"x": ml.Uniform(0, 1)}, range(2))}
    terms = [0, np.log(np.i0(2)), 25 + np.log(2e-5 * np.sqrt(2 * np.pi) / 6)]
    result = ml.evidence(ml.Model(prior, log_likelihood, vectorized=True), tol=0.1, rng=0)
    assert_close(result, logsumexp(terms) - np.log(2))


@pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")
def test_a_search_that_outgrows_the_budget_gives_an_untrusted_measurement():
    def log_likelihood(p):
        return 3 * np.cos(2 * np.pi * 2e6 * p["atoms"]["x"][:, 0]) * p["atoms"].active[:, 0]

    prior = {"atoms": ml.Atoms({"x": ml.Uniform(0, 1)}, range(2))}
    model = ml.Model(prior, log_likelihood, vectorized=True)
    result = ml.evidence(model, tol=0.1, rng=0, max_calls=1_200_000)
    assert not result.trusted
    assert "search_cut_short" in {warning.code for warning in result.warnings}
    assert abs(result.log_z - np.log((1 + np.i0(3)) / 2)) < 4 * result.log_z_error < 1


def test_a_climb_measures_a_narrow_correlated_peak():
    root, top = np.array([[1e-3, 0], [2e-2, 1e-2]]), np.array([0.4, -1.0])

    def height(z):
        return -0.5 * np.square(np.linalg.solve(root, (z - top).T)).sum(axis=0)

    starts = top + 3 * np.random.default_rng(0).normal(size=(5, 2)) @ root.T
    ends = climb(height, starts, height(starts))
    assert ends.heights.min() > -0.05
    for frame in ends.frames:
        np.testing.assert_allclose(frame @ frame.T, root @ root.T, rtol=0.05)


def test_a_climb_measures_a_plateau_from_anywhere_on_it():
    def height(z):
        return 9.0 * (np.floor(1000 * ndtr(z[:, 0])) == 700) - z[:, 0] ** 2 / 2

    low, high = 0.524401, 0.527279
    starts = np.linspace(low, high, 9)[1:-1, None]
    ends = climb(height, starts, height(starts))
    np.testing.assert_allclose(ends.points, (low + high) / 2, atol=0.1 * (high - low))
    np.testing.assert_allclose(ends.frames, (high - low) / 4, rtol=0.15)


def test_a_guess_or_an_earlier_result_leads_to_a_needle_beyond_any_search():
    def log_likelihood(p):
        needle = 24 - 0.5 * ((p["atoms"]["x"][:, 0] - 0.3) / 1e-8) ** 2
        return np.logaddexp(0, needle) * p["atoms"].active[:, 0]

    prior = {"atoms": ml.Atoms({"x": ml.Uniform(0, 1)}, range(2))}
    model = ml.Model(prior, log_likelihood, vectorized=True)
    log_z = np.log1p(np.exp(24) * 1e-8 * np.sqrt(2 * np.pi) / 2)
    first = ml.evidence(model, tol=0.1, rng=0, start=[{"atoms": {"x": [x]}} for x in (0.9, 0.3)])
    assert_close(first, log_z)
    assert_close(ml.evidence(model, tol=0.1, rng=1, start=first), log_z)
