"""The pruned and the gridded sums, against a plain recursion over every cut."""

import numpy as np
import pytest
from scipy import special, stats

import marglik as ml
from marglik.models._changepoints import quadrature
from marglik.models._changepoints.count_prior import DefaultCount
from marglik.models._changepoints.kinds import fit_series
from marglik.models._changepoints.mesh import Mesh
from marglik.models._changepoints.partitions import Partitions
from marglik.models._changepoints.placement import BetweenValues


def random_series(rng, n):
    """Steps of every size and length, with spikes, as levels, counts or yes/no."""
    cuts = np.sort(rng.choice(n, rng.integers(0, 12)))
    level = rng.normal(0, 10 ** rng.uniform(-1, 1), len(cuts) + 1)[cuts.searchsorted(range(n))]
    kind = rng.choice(["levels", "counts", "categories"])
    if kind == "levels":
        return level + rng.standard_t(4, n), kind
    chance = special.expit(level)
    return (rng.poisson(20 * chance) if kind == "counts" else rng.random(n) < chance) * 1.0, kind


def plain_sums(segments, most):
    n = segments.end
    forward = np.full((most + 2, n + 1), -np.inf)
    forward[0, 0] = 0
    for stop in range(1, n + 1):
        weights = segments.log_weights(np.arange(stop), np.full(stop, stop))
        forward[1:, stop] = np.logaddexp.reduce(forward[:-1, :stop] + weights, axis=1)
    return forward[1:, n]


@pytest.mark.parametrize("seed", range(12))
def test_pruning_loses_nothing_under_any_prior_on_the_count(seed):
    rng, n = np.random.default_rng(seed), 90
    values, kind = random_series(rng, n)
    segments = fit_series(values, np.arange(n + 1), kind, None, None, True).segments
    exact, k = plain_sums(segments, n - 1), np.arange(n)
    normalisers = BetweenValues(np.arange(n)).log_normalisers(k)
    allowed = [k >= 0, k < 2, k == 3, k > 40, k % 7 == 0]
    for prior in [DefaultCount().logpmf(k), *(np.where(each, 0, -np.inf) for each in allowed)]:
        found = Partitions(Mesh.even(segments, 1).nodes(), prior + normalisers)
        assert found.log_total == pytest.approx(
            special.logsumexp(exact + prior + normalisers), abs=1e-5
        )


def test_draws_follow_the_posterior():
    values = np.array([0.0, 0.3, 1.4, 0.9, 2.2, 1.0, 0.1])
    segments = fit_series(values, np.arange(8), "levels", None, None, True).segments
    partitions = Partitions(Mesh.even(segments, 1).nodes(), np.array([-np.inf, -np.inf, 0]))
    counts, cuts = partitions.draw(20_000, np.random.default_rng(0))
    pairs, sizes = np.unique(cuts, axis=0, return_counts=True)
    shares = np.exp(segments.log_products(pairs, counts[: len(pairs)]) - partitions.log_total)
    assert shares.sum() == pytest.approx(1)
    assert stats.chisquare(sizes, 20_000 * shares).pvalue > 1e-3


@pytest.mark.parametrize("seed", range(5))
def test_cells_give_the_exact_sum_within_their_error(seed, monkeypatch):
    values, kind = random_series(np.random.default_rng(seed), 1000)
    exact = ml.models.changepoints(values=values, kind=kind)
    monkeypatch.setattr(quadrature, "LONGEST_EXACT", 0)
    monkeypatch.setattr(quadrature, "FEWEST_CELLS", 32)
    gridded = ml.models.changepoints(values=values, kind=kind)
    assert exact.exact_log_z_error == 0
    assert gridded.exact_log_z_error < 0.003
    assert gridded.exact_log_z == pytest.approx(
        exact.exact_log_z, abs=4 * gridded.exact_log_z_error + 1e-4
    )


def test_a_burst_of_events_against_a_fine_grid():
    rng = np.random.default_rng(2)
    events = np.sort(np.append(rng.random(20_000), 0.4 + rng.random(100) * 1e-4))
    model = ml.models.changepoints(events, window=(0, 1), count=2)

    def segment(start, stop):
        n, wait = events.searchsorted(stop) - events.searchsorted(start), 1 / len(events)
        length = stop - start
        return np.log(wait * length) + special.gammaln(n + 1) - (n + 1) * np.log(wait + length)

    def gauss_legendre(low, high):
        """The integrand is smooth between events."""
        knots = np.concatenate([[low], events[(events > low) & (events < high)], [high]])
        (nodes, weights), half = special.roots_legendre(24), np.diff(knots)[:, None] / 2
        return (knots[:-1, None] + half * (nodes + 1)).ravel(), (half * weights).ravel()

    first, first_weights = gauss_legendre(0.39995, 0.40003)
    second, second_weights = gauss_legendre(0.40007, 0.40015)
    terms = segment(0, first[:, None]) + segment(first[:, None], second) + segment(second, 1)
    exact = special.logsumexp(terms, b=120 * np.outer(first_weights, second_weights))
    result = ml.evidence(model, rng=0)
    assert 0 < result.log_z_error < 0.003
    assert result.log_z == pytest.approx(exact, abs=4 * result.log_z_error)
