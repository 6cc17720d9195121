"""Matched components, and each row's share in them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import marglik as ml
from benchmarks.mixtures import parallel_cigars
from marglik.cli.main import app
from marglik.models import membership, mixture, mixture_components

GROUP = np.arange(120) % 3


@pytest.fixture(scope="module")
def cigars():
    """Long parallel clusters, whose means tie along the direction that orders them."""
    rows = pd.DataFrame(parallel_cigars(len(GROUP)), columns=["x", "y"])
    return rows, ml.evidence(mixture(rows, 3), tol=0.1, rng=0)


def test_parallel_clusters_keep_their_numbers(cigars):
    rows, result = cigars
    assert result.trusted
    shares, estimates = membership(result), mixture_components(result)["mean"]
    assert shares.filter(like="probability").max(axis=1).min() > 0.99
    assert pd.crosstab(GROUP, shares.component).max(axis=1).tolist() == [40, 40, 40]
    for number, members in rows.groupby(shares.component):
        gap = estimates[f"means[{number}, x]"] - estimates[f"means[{number}, y]"]
        assert gap == pytest.approx((members.x - members.y).mean(), abs=0.1)


def test_new_rows_are_placed_by_their_columns_names_after_loading(cigars, tmp_path):
    rows, result = cigars
    result.save(tmp_path / "a.mlk")
    loaded, expected = ml.load(tmp_path / "a.mlk"), membership(result)[:3]
    new = rows[:4].assign(other=[5, 1, 9, 2])[["other", "y", "x"]].set_axis(list("pqpr"))
    new.iloc[3, 1] = np.nan
    shares = membership(loaded, new)
    assert shares.index.tolist() == list("pqpr")
    assert shares.component[:3].tolist() == expected.component.tolist()
    assert shares.iloc[3].isna().all()
    assert membership(loaded, rows.to_numpy()[:3]).component.equals(expected.component)
    with pytest.raises(ml.InputError, match="no column 'y'"):
        membership(loaded, new.drop(columns="y"))


def test_the_shares_are_those_of_bayes_rule_averaged_over_the_posterior():
    y = np.random.default_rng(1).normal(size=200) + 4 * (np.arange(200) % 2)
    result = ml.evidence(mixture(y, 2, variances="common"), tol=0.1, rng=0)
    draws, at = result.draws(4000, rng=0), np.array([1.0, 2.0, 2.5])
    terms = draws["weights"] * stats.norm.pdf(
        at[:, None, None], draws["means"], draws["sds"][:, None]
    )
    exact = (terms / terms.sum(axis=2, keepdims=True)).mean(axis=1)
    assert membership(result, at).to_numpy(float)[:, 1:] == pytest.approx(exact, abs=0.01)


def test_the_command_writes_each_row_beside_its_shares(tmp_path):
    y = np.random.default_rng(2).normal(size=40) + 20 * (np.arange(40) % 2)
    rows = pd.DataFrame({"label": ["=1+1", *"a" * 39], "y": np.where(y == y[5], np.nan, y)})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    flags = ["mixture", str(tmp_path / "rows.csv"), "--max", "2", "--tol", "0.1", "--membership"]
    assert CliRunner().invoke(app, [*flags, tmp_path / "out.csv", "--seed", "0"]).exit_code == 0
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written) == ["label", "y", "component", "probability_1", "probability_2"]
    assert written.label[0] == "'=1+1"
    assert written.component[:7].tolist() == pytest.approx([1, 2, 1, 2, 1, np.nan, 1], nan_ok=True)
    refused = CliRunner().invoke(app, [*flags, tmp_path / "rows.csv"])
    assert "would overwrite the data" in " ".join(refused.stderr.split())


def test_another_kind_of_result_is_refused():
    model = ml.Model({}, lambda p: 0.0)
    with pytest.raises(ml.InputError, match="one finished mixture"):
        membership(ml.evidence(model))
