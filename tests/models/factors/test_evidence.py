"""Factor models' evidence against references, and the `factors` command."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats
from typer.testing import CliRunner

import marglik as ml
from benchmarks.factors import EXCHANGE_RATES, MACKAY, SUMS, WIDE, exchange_rates, mackay
from marglik.cli.main import app
from marglik.models import factor_analysis

MOCKS = {
    False: [3.184e6, 3.183e6, 3.183e6, 4.525e6, 3.183e6, 1.605e7],
    True: [3.189e6, 2.754e6, 5.385e6, 3.683e6, 4.652e6, 2.033e7],
}


def simulated(n, loadings, seed=0):
    rng, loadings = np.random.default_rng(seed), np.array(loadings, dtype=float)
    rows = rng.normal(size=(n, len(loadings))) @ loadings + rng.normal(size=(n, loadings.shape[1]))
    return pd.DataFrame(rows, columns=list("abcdefgh"[: rows.shape[1]]))


def command(*arguments):
    return CliRunner().invoke(app, ["factors", *map(str, arguments), "--seed", "0"])


@pytest.mark.parametrize(("free", "sd_log"), MACKAY)
def test_mackays_rows(free, sd_log):
    log_z, information = MACKAY[free, sd_log]
    result = ml.evidence(mackay(free, sd_log), rng=0)
    assert result.trusted
    assert result.log_z == pytest.approx(log_z, abs=0.04)
    assert result.information == pytest.approx(information, abs=0.15)
    assert result.data == pytest.approx(SUMS[np.triu_indices(3)])
    if sd_log == 2:
        assert result.mock == pytest.approx(MOCKS[free], rel=0.01)
    (caveat,) = (each for each in result.warnings if each.code == "noise_near_zero")
    assert "for 'column1':" in caveat.cause


def test_a_wrong_fixed_loading_loses_heavily():
    rows = simulated(1000, [[2, 1, 0.5]])
    choices = {"right": [2, 1, 0.5], "wrong": [1, 1, 1], "free": [np.nan] * 3}
    models = {name: factor_analysis(rows, loadings=each, mean=0) for name, each in choices.items()}
    table = ml.compare(models, tol=0.05, rng=0)
    assert table.trusted
    assert table.best == "right"
    assert table.log_bayes_factor("free", "wrong")[0] > 50
    assert not table["right"].warnings


def test_widening_the_prior_on_log_s2_by_e_squared_costs_two_nats():
    rows, fixed = simulated(1000, [[2, 1, 0.5]]), {"loadings": [4, 2, 1], "mean": 0}
    first = ml.evidence(factor_analysis(rows, **fixed), tol=0.05, rng=0)
    centre = np.log(first.to_frame().loc["factor_variance", "median"])
    assert centre == pytest.approx(np.log(0.25), abs=0.2)
    models = {
        name: factor_analysis(rows, **fixed, factor_variance=ml.LogNormal(centre, sd))
        for name, sd in {"narrow": 2, "wide": WIDE}.items()
    }
    cost, _ = ml.compare(models, rng=0).log_bayes_factor("narrow", "wide")
    assert cost == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("noise", [ml.Gamma(2, rate=0.5), stats.gamma(2, scale=2)])
def test_no_factors_with_gamma_noise_priors_matches_quadrature(noise):
    rows = simulated(10, [[1, 1, 1]])

    def joint(variance, column):
        return stats.norm.pdf(column, 0, variance**0.5).prod() * stats.gamma.pdf(variance, 2, 0, 2)

    parts = [integrate.quad(joint, 0, 100, (rows[name],), epsabs=0)[0] for name in rows]
    result = ml.evidence(factor_analysis(rows, 0, mean=0, noise=noise), rng=0)
    assert result.log_z == pytest.approx(np.log(parts).sum(), abs=4 * result.log_z_error)


def test_the_evidence_is_that_of_plain_normal_loadings():
    rows, rng, n = simulated(5, [[2, 1, -1, 0]]), np.random.default_rng(1), 400_000
    model = factor_analysis(rows, 2, loading_sd=[2, 1, 1, 0.5], noise=ml.LogNormal(0, 0.5))
    loadings = rng.normal(size=(n, 4, 2)) * np.array([2, 1, 1, 0.5])[:, None]
    log_l = model.evaluate_values({"loadings": loadings, "noise": rng.lognormal(0, 0.5, (n, 4))})
    plain = special.logsumexp(log_l) - np.log(n)
    result = ml.evidence(model, rng=0)
    error = np.hypot(result.log_z_error, stats.sem(np.exp(log_l - plain)))
    assert error < 0.02
    assert result.log_z == pytest.approx(plain, abs=4 * error)


@pytest.mark.parametrize("k", [1, 2])
def test_exchange_rates(data_file, k):
    result = ml.evidence(exchange_rates(data_file("exchange_rates.csv"), k), rng=0)
    assert result.trusted
    assert result.log_z == pytest.approx(EXCHANGE_RATES[k], abs=0.04)


def test_column_order_and_units_leave_the_bayes_factors_alone():
    rows = simulated(150, [[2, 2, 1, 0, 0, 0], [0, 0, 1, 1, 2, 1]])
    units = np.array([1e-6, 1, 50, 3, 1e8, 0.1])
    other = (rows * units + 1000 * units)[list("dfbaec")]
    for k in range(3):
        a, b = (ml.evidence(factor_analysis(each, k), tol=0.03, rng=k) for each in (rows, other))
        error = np.hypot(a.log_z_error, b.log_z_error)
        assert b.log_z + 150 * np.log(units).sum() == pytest.approx(a.log_z, abs=4 * error)


@pytest.mark.parametrize("truth", [[[2, 1, -1, 1]], [[2, 2, 2, 0, 0, 0], [0, 0, 0, 2, 2, 2]]])
def test_reweighting_saved_loadings_matches_a_new_run(truth, tmp_path):
    rows, k = simulated(100, truth), len(truth)
    ml.evidence(factor_analysis(rows, k, loading_sd=2), tol=0.02, rng=0).save(tmp_path / "a.mlk")
    first = ml.load(tmp_path / "a.mlk")
    moved = first.with_prior({"loadings": ml.Normal(0, 5)})
    fresh = ml.evidence(factor_analysis(rows, k, loading_sd=5), tol=0.02, rng=1)
    error = np.hypot(moved.log_z_error, fresh.log_z_error)
    assert moved.trusted
    assert moved.log_z == pytest.approx(fresh.log_z, abs=4 * error)
    (sweep,) = first.sensitivity("loadings", factors=[2.5])
    assert sweep.log_z[first.name] == pytest.approx(moved.log_z)
    with pytest.raises(ml.PriorError, match="rotations and signs"):
        first.with_prior({"loadings": ml.Normal(1, 2, shape=(len(truth[0]), k))})


def test_the_command_counts_factors_and_recovers_their_loadings(tmp_path):
    truth = np.array([[20, 20, 20, 0, 0, 0], [0, 0, 0, 10, 10, 10]])
    (10 * simulated(400, truth / 10)).to_csv(tmp_path / "rows.csv", index=False)
    done = command(tmp_path / "rows.csv", "--max", 2, "--tol", 0.1, "--json")
    assert done.exit_code == 0
    rows = {row["factors"]: row for row in json.loads(done.stdout)["models"]}
    assert sorted(rows) == [0, 1, 2]
    assert rows[2]["probability"] > 0.99
    assert np.array(rows[2]["loadings"]) == pytest.approx(truth.T, abs=3)
    assert rows[2]["uniqueness"] == pytest.approx([0.2] * 3 + [0.5] * 3, abs=0.15)
    assert "try a --max above 2" in done.stderr


def test_a_limit_below_the_number_of_factors_is_not_trusted(tmp_path):
    simulated(200, np.kron(np.eye(2), [2, 2, 2])).to_csv(tmp_path / "rows.csv", index=False)
    done = command(tmp_path / "rows.csv", "--max", 1, "--tol", 0.1)
    assert done.exit_code == 3
    assert "a rough fit of 2 factors is far better" in " ".join(done.stdout.split())


def test_the_count_goes_on_while_the_largest_wins(tmp_path, monkeypatch):
    monkeypatch.setattr("marglik.models._factors.counts.USUAL_MOST", 1)
    simulated(200, [[2, 2, 2, 0, 0], [0, 0, 2, 2, 2]]).to_csv(tmp_path / "rows.csv", index=False)
    done = command(tmp_path / "rows.csv", "--tol", 0.1, "--json")
    assert done.exit_code == 0
    assert [row["factors"] for row in json.loads(done.stdout)["models"]] == [0, 1, 2]


def test_the_command_states_mackays_comparison(tmp_path):
    pd.DataFrame(SUMS, columns=list("xyz")).to_csv(tmp_path / "sums.csv", index=False)
    done = command(
        *(tmp_path / "sums.csv", "--covariance", "--n", 152, "--divisor", 1, "--mean", "known"),
        *("--structure", "x=1,y=1,z=1", "--structure", "x, y, z", "--loading-sd", 1),
        *("--noise", "LogNormal(0, 2)", "--factor-variance", "LogNormal(0, sd_log=2)"),
    )
    assert done.exit_code == 0
    for text in ("-3008.1", "-3000.4", "noise_near_zero", "uniqueness", "3.2469e+06", "sd_log=2"):
        assert text in done.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max", 4], "0 to 3 factors"),
        (["--min", 2, "--max", 1], "below --min"),
        (["--covariance"], "needs --n"),
        (["--correlated"], "needs a --structure"),
        (["--n", 5], "add --covariance"),
        (["--structure", "a=one"], "at a number"),
        (["--noise", "Gamma(2"], "cannot read"),
        (["--noise", "Gama(2, rate=1)"], "no prior 'Gama'"),
        (["--noise", "Gamma(2, 1)"], "--noise Gamma"),
        (["--noise", "0.5"], "prior of 'noise'"),
    ],
)
def test_the_command_names_bad_flags(tmp_path, flags, message):
    simulated(20, [[1, 1, 1]]).to_csv(tmp_path / "rows.csv", index=False)
    done = command(tmp_path / "rows.csv", *flags)
    assert done.exit_code == 2
    assert message in " ".join(done.stderr.split())
