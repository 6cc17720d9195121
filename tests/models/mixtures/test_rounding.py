"""Rounded values, heaps of ties, and clusters far tighter than their column."""

import itertools
import json

import numpy as np
import pytest
from scipy import special, stats
from typer.testing import CliRunner

import marglik as ml
from marglik.cli.main import app
from marglik.models import mixture, mixture_of_unknown_size
from marglik.models._mixtures.likelihood import SERIES_ERROR, Components, MixtureData
from marglik.models._mixtures.rounding import Rounding, grid_step
from marglik.models._mixtures.widths import steps_and_scales

Z = np.random.default_rng(0).normal(size=300)
RATINGS = np.clip(np.round(3 + Z), 1, 5)


def counts_compared(rows, counts, **options):
    return ml.compare({str(k): mixture(rows, k, **options) for k in counts}, tol=0.1, rng=0)


def one_gaussian(rows, rounding, mean, covariance):
    """The log density of each distinct row, and the data that hold them."""
    data, sds = MixtureData(rows, rounding), np.sqrt(np.diag(covariance))
    root = np.linalg.cholesky(covariance / np.outer(sds, sds))
    gaussian = Components(np.ones((1, 1)), mean[None, None], sds[None, None] ** 2, root[None, None])
    ((_, terms),) = data.log_terms(gaussian)
    return terms[0, 0] - np.log(data.spread).sum(), data


@pytest.mark.parametrize("unit", [1, 250])
def test_ratings_have_the_evidence_of_their_cells(unit):
    y = unit * RATINGS
    values, counts = np.unique(y, return_counts=True)
    means = y.mean() + unit * np.linspace(-0.5, 0.5, 200)[:, None]
    variances = unit**2 * np.linspace(0.5, 1.8, 200)
    low, high = (
        stats.norm.cdf(values[:, None, None] + side, means, variances**0.5)
        for side in (-unit / 2, unit / 2)
    )
    low[0], high[-1] = 0, 1
    joint = np.tensordot(counts, np.log((high - low) / unit), 1)
    joint += stats.norm.logpdf(means, y.mean(), 2 * y.std(ddof=1))
    joint += stats.invgamma.logpdf(variances, 1, scale=min(unit**3 / y.std(ddof=1), y.var(ddof=1)))
    exact = special.logsumexp(joint) + np.log(unit**3 * 1.3 / 199**2)
    result = ml.evidence(mixture(y, 1), rng=0)
    assert result.log_z == pytest.approx(exact, abs=4 * result.log_z_error)
    assert f"steps of {unit}" in result.notes[0]


@pytest.mark.parametrize(
    "rows",
    [
        np.clip(np.round(4 + 1.2 * Z), 1, 5),
        pytest.param(np.round(4 * Z).reshape(-1, 2), marks=pytest.mark.slow),
    ],
    ids=["ceiling", "two columns"],
)
def test_one_rounded_gaussian_is_one_component(rows):
    table = counts_compared(rows, (1, 2))
    assert table.trusted
    assert table.best == "1"


def test_two_rounded_gaussians_are_two_components():
    table = counts_compared(np.round(0.7 * Z + 4 * (np.arange(300) < 100)), (1, 2))
    assert table.trusted
    assert table.log_bayes_factor("2", "1")[0] > 50


def test_an_unknown_number_of_components_allows_for_rounding_too():
    model = mixture_of_unknown_size(5 * RATINGS, max_components=4)
    points = model.space.sample(10, np.random.default_rng(0))
    atoms = model.space.values(points)["components"]
    for row, log_l in enumerate(model.evaluate(points)):
        one = atoms.point(row)
        each = stats.norm(one["mean"], one["precision"] ** -0.5)
        cells = each.cdf(5 * RATINGS[:, None] + 2.5) - each.cdf(5 * RATINGS[:, None] - 2.5)
        cells[RATINGS == 1], cells[RATINGS == 5] = each.cdf(7.5), each.sf(22.5)
        if cells.max(axis=1).min() > 1e-8:
            plain = np.log(cells @ one["weight"] / one["weight"].sum() / 5).sum()
            assert log_l == pytest.approx(plain)


def test_a_fine_step_is_ignored_until_its_ties_could_hold_a_component():
    many = np.random.default_rng(2).normal(size=(30_000, 1)).round(2)
    assert steps_and_scales(many[:300], None)[0] == 0
    assert steps_and_scales(many, None)[0] == pytest.approx(0.01)
    assert "steps of 0.001" in mixture_of_unknown_size(np.tile(Z.round(3), 3)).notes[0]


@pytest.mark.slow
def test_an_unknown_number_of_components_finds_one_in_ratings():
    ratings = np.repeat([1, 2, 3, 4, 5], [4, 15, 22, 15, 4])
    model = mixture_of_unknown_size(ratings, max_components=3)
    counts = ml.evidence(model, tol=0.3, rng=0).count_probabilities("components")
    assert max(counts, key=counts.get) == 1


@pytest.mark.slow
def test_an_unknown_number_at_its_limit_is_not_trusted():
    model = mixture_of_unknown_size(Z[:45] + 12 * (np.arange(45) % 3), max_components=2)
    with pytest.warns(ml.UntrustedResultWarning, match="Raise max_components"):
        ml.evidence(model, tol=0.3, rng=0)


@pytest.mark.parametrize(("sd", "correlation"), [(3, 0.8), (1, 0.3), (1, 0.8), (0.4, 0.8)])
def test_correlated_cells_have_their_rectangles_probability(sd, correlation):
    mean, covariance = np.array([0.2, 0.1]), sd**2 * np.array([[1, correlation], [correlation, 1]])
    normal = stats.multivariate_normal(mean, covariance, seed=0)
    rows, unbounded = normal.rvs(300).round(), np.full(2, np.inf)
    ours, data = one_gaussian(rows, Rounding(np.ones(2), -unbounded, unbounded), mean, covariance)
    exact = np.log([normal.cdf(row + 0.5, lower_limit=row - 0.5) for row in data.distinct])
    assert ours @ data.counts == pytest.approx(exact @ data.counts, abs=0.01)


@pytest.mark.parametrize("d", [1, 2, 3, 4])
@pytest.mark.parametrize("sd", [0.01, 0.3, 2])
def test_the_cells_of_a_bounded_scale_sum_to_one(d, sd):
    rng = np.random.default_rng(d)
    root, rows = sd * rng.normal(size=(d, d)), np.array([*itertools.product(range(5), repeat=d)])
    rounding = Rounding(np.ones(d), np.zeros(d), np.full(d, 4))
    ours, _ = one_gaussian(rows, rounding, rng.uniform(0, 4, d), root @ root.T)
    assert abs(len(rows) * special.logsumexp(ours)) < SERIES_ERROR


@pytest.mark.parametrize(
    ("column", "step"),
    [
        (Z, 0),
        (RATINGS / 7 - 3, 1 / 7),
        (np.round(2.54 * np.round(68 + 3 * Z), 1), 2.54),
        (np.round(np.round(3 * Z) / 3, 2), 1 / 3),
        (np.append(np.round(2 * Z), [0.137] * 9), 1),
        (np.repeat([10, 11, 50, 51, 90], [48, 2, 48, 2, 50]), 1),
        (np.round(Z, 2), 0.01),
        (np.log(RATINGS), 0),
    ],
    ids=["exact", "rescaled", "inches", "thirds", "imputed", "tight", "fine", "uneven"],
)
def test_steps_are_read_from_the_values(column, step):
    assert grid_step(column) == pytest.approx(step, rel=0.01)


@pytest.mark.parametrize(
    "rows",
    [
        np.append(5 + Z, np.zeros(40)),
        np.append(5 + Z, np.zeros(40)).round(2),
        np.append(np.round(30 + 4 * Z), np.full(90, 30)),
    ],
    ids=["zeros", "rounded zeros", "a favourite number"],
)
def test_a_component_on_a_heap_of_ties_is_not_trusted(rows):
    with pytest.warns(ml.UntrustedResultWarning, match=f"repeated value \\({rows[-1]:g} in"):
        ml.evidence(mixture(rows, 2), tol=0.1, rng=0)


def test_a_far_cluster_does_not_hide_two_near_ones():
    table = counts_compared(Z[:150] + np.repeat([0, 6, 1000], 50), (2, 3))
    assert table.trusted
    assert table.log_bayes_factor("3", "2")[0] > 10


def test_an_outlier_leaves_the_variance_prior_on_the_scale_of_the_rest():
    assert 0.05 < steps_and_scales(np.append(Z, 9999)[:, None], None)[1] < 1


def test_the_command_finds_one_component_in_ratings(tmp_path):
    np.savetxt(tmp_path / "ratings.csv", RATINGS, "%d", header="rating", comments="")
    flags = ["mixture", str(tmp_path / "ratings.csv"), "--max", "3", "--tol", "0.05", "--json"]
    done = CliRunner().invoke(app, [*flags, "--seed", "0"])
    assert done.exit_code == 0
    rows = json.loads(done.stdout)["models"]
    assert max(rows, key=lambda row: row["log_z"])["components"] == 1


@pytest.mark.parametrize("n", [10, 100, 3000])
def test_a_plain_gaussian_keeps_the_usual_scale(n):
    rows = np.random.default_rng(n).normal(size=(n, 20))
    assert steps_and_scales(rows, None)[1] == pytest.approx(0.02 * rows.var(axis=0, ddof=1))
