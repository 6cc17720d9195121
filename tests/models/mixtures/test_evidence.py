"""Mixtures' evidence against exact sums and references, and the `mixture` command."""

import itertools
import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from typer.testing import CliRunner

import marglik as ml
from benchmarks.mixtures import GALAXIES, galaxies
from marglik.cli.main import app
from marglik.models import mixture

FEW = np.array([[-2.1, 0.3], [-1.7, 0.9], [0.2, -1.0], [1.9, 2.2], [2.4, 1.6], [2.2, 2.9]])


def exact_log_z(rows, k, common):
    """Sum over all k^n assignments, with N(0, 2^2) means and a grid over IG(2, 1) variances."""
    variances = np.geomspace(1e-3, 1e4, 400)
    log_mass = stats.invgamma.logpdf(variances, 2) + np.log(variances * np.log(1e7) / 399)

    @cache
    def members(chosen):
        part, m = rows[list(chosen)], len(chosen)
        v = variances[:, None]
        quadratic = ((part**2).sum(axis=0) - 4 * part.sum(axis=0) ** 2 / (v + 4 * m)) / v
        return -0.5 * (m * np.log(2 * np.pi * v) + np.log1p(4 * m / v) + quadratic)

    terms = []
    for labels in map(np.array, itertools.product(range(k), repeat=len(rows))):
        parts = [members(tuple(np.flatnonzero(labels == j))) for j in range(k)]
        parts = [sum(parts)] if common else parts
        log_labels = special.gammaln(1 + np.bincount(labels)).sum() + special.gammaln(k)
        log_rows = special.logsumexp(np.array(parts) + log_mass[:, None], axis=1).sum()
        terms.append(log_rows + log_labels - special.gammaln(k + len(rows)))
    return special.logsumexp(terms)


def blobs(n=120):
    rng = np.random.default_rng(0)
    first = rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 2 * n // 3)
    return pd.DataFrame(
        np.vstack([first, rng.normal([8, -3], size=(n // 3, 2))]), columns=["x", "y"]
    )


def command(*arguments):
    return CliRunner().invoke(app, ["mixture", *map(str, arguments), "--seed", "0"])


@pytest.mark.parametrize(
    ("d", "k", "variances"),
    [(1, 1, "free"), (1, 3, "free"), (1, 3, "common"), (2, 2, "free"), (2, 3, "common")],
)
def test_all_labellings_are_counted(d, k, variances):
    priors = {"mean": ml.Normal(0, 2), "variance": ml.InverseGamma(2, scale=1)}
    model = mixture(FEW[:, :d], k, variances=variances, correlated=False, concentration=1, **priors)
    result = ml.evidence(model, tol=0.02, rng=0)
    assert result.trusted
    exact = exact_log_z(FEW[:, :d], k, variances == "common")
    assert result.log_z == pytest.approx(exact, abs=4 * result.log_z_error)


@pytest.mark.parametrize(("k", "variances"), GALAXIES)
@pytest.mark.slow
def test_galaxies(data_file, k, variances):
    result = ml.evidence(galaxies(data_file("galaxy.csv"), k, variances), rng=0)
    assert result.trusted
    assert result.log_z == pytest.approx(GALAXIES[k, variances], abs=0.04)


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.slow
def test_column_order_and_units_leave_the_bayes_factors_alone(k):
    rows = blobs().assign(z=lambda t: t.x + np.random.default_rng(1).normal(size=120))
    units = np.array([1e-5, 20, 1e7])
    other = ((rows + 50) * units)[["z", "x", "y"]]
    a, b = (ml.evidence(mixture(each, k), tol=0.03, rng=k) for each in (rows, other))
    error = np.hypot(a.log_z_error, b.log_z_error)
    assert b.log_z + 120 * np.log(units).sum() == pytest.approx(a.log_z, abs=4 * error)


def test_the_command_counts_clusters_and_describes_them(tmp_path):
    blobs().assign(label="a").to_csv(tmp_path / "rows.csv", index=False)
    done = command(tmp_path / "rows.csv", "--max", 2, "--variances", "both", "--tol", 0.1, "--json")
    assert done.exit_code == 0
    rows = json.loads(done.stdout)["models"]
    assert len(rows) == 3
    best = max(rows, key=lambda row: row["probability"])
    assert (best["components"], best["variances"]) == (2, "free")
    order = np.argsort(best["weights"])[::-1]
    assert np.array(best["means"])[order] == pytest.approx(np.array([[0, 0], [8, -3]]), abs=0.5)
    assert np.ravel(best["correlations"])[order] == pytest.approx([0.7, 0], abs=0.35)
    assert "Left out 'label'" in done.stderr


def test_a_limit_below_the_number_of_clusters_is_not_trusted(tmp_path):
    rows = np.random.default_rng(0).normal(size=90) + 12 * (np.arange(90) % 3) ** 2
    np.savetxt(tmp_path / "rows.csv", rows)
    done = command(tmp_path / "rows.csv", "--max", 2, "--tol", 0.1)
    assert done.exit_code == 3
    assert "a rough fit of 3 components is far better" in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    "flags", [["--columns", "y"], ["--variances", "common"], ["--uncorrelated"]]
)
def test_the_command_prints_estimates_and_priors(tmp_path, flags):
    blobs().to_csv(tmp_path / "rows.csv", index=False)
    priors = ("--mean-prior", "Normal(1, 9)", "--variance-prior", "InverseGamma(3, scale=2)")
    done = command(tmp_path / "rows.csv", "--max", 2, "--tol", 0.1, *priors, *flags)
    assert done.exit_code == 0
    for text in ("2 components", "mean of y", "sd of y", "Normal(mean=1, sd=9)", "scale=2"):
        assert text in " ".join(done.stdout.split())
