import numpy as np
import pytest
from scipy import stats

import marglik as ml
from tests.results.polynomials import compared, fitted, powers, simulated

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("ready_made", [True, False])
def test_the_best_fit_is_that_of_least_squares(ready_made):
    t, y, errors = data = simulated((1, 2, -1, 0.5, 1), n=40)
    result = fitted(data, 4, ready_made=ready_made)
    exact, (squares,), *_ = np.linalg.lstsq(powers(t, 4) / errors[:, None], y / errors)
    np.testing.assert_allclose(result.best_fit()["c"], exact, atol=1e-4)
    if ready_made:
        assert (result.fit.chi_squared, result.fit.degrees_of_freedom) == pytest.approx(
            (squares, 35)
        )
        assert result.to_json()["fit"]["chi_squared_p_value"] == pytest.approx(
            stats.chi2.sf(squares, 35)
        )
        quoted = result.to_json()["fit"]["best_fit"]
        assert quoted == pytest.approx({f"c[{at}]": c for at, c in enumerate(exact)}, abs=1e-4)
        assert f"The best fit has c[0] = {exact[0]:.4f}" in result.summary()
        assert f"chi-squared is {squares:.1f} on 35" in " ".join(result.summary().split())


@pytest.mark.parametrize("ready_made", [True, False])
def test_the_true_model_passes(ready_made):
    fits = [fitted(simulated(seed=seed), ready_made=ready_made).fit for seed in range(30)]
    assert sum(fit.is_poor for fit in fits) <= 1


def with_outlier(t, y, errors):
    return t, y + 3.0 * (np.arange(len(y)) == 7), errors


@pytest.mark.parametrize("ready_made", [True, False])
@pytest.mark.parametrize(
    ("data", "words"),
    [
        (simulated((1, 2, 1.5), n=60), "pattern along"),
        ((*simulated(sd=0.6)[:2], np.full(30, 0.3)), "times as large as the noise"),
        (with_outlier(*simulated()), "outliers"),
    ],
)
def test_a_wrong_model_fails_and_the_summary_opens_with_it(data, words, ready_made):
    table = compared(data, (0, 1), ready_made=ready_made)
    assert words in " ".join(table[table.best].fit.faults)
    assert table.trusted
    assert str(table).startswith('Warning: [poor_fit] The best model, "degree 1",')
    assert "[poor_fit]" in table[table.best].summary().splitlines()[2]
    assert table.to_json()["fit"]["is_poor"]


def test_a_small_fault_in_many_data_is_no_bad_fit():
    t, y, errors = simulated(n=2500)
    fit = fitted((t, y, errors / 1.09)).fit
    assert fit.p_value < 0.001
    assert not fit.is_poor


@pytest.mark.parametrize(("values", "is_poor"), [(stats.norm(), False), (stats.lognorm(1), True)])
def test_a_model_with_no_mock_is_checked_by_its_distribution(values, is_poor):
    y = values.rvs(200, random_state=0)
    model = ml.Model(
        {"m": ml.Normal(0, 3), "s": ml.HalfNormal(3)},
        lambda p: stats.norm.logpdf(y, p["m"][:, None], p["s"][:, None]).sum(axis=1),
        vectorized=True,
        data=np.sort(y),
        simulate=lambda p, rng: rng.normal(p["m"], p["s"], 200),
    )
    assert ml.evidence(model, tol=0.05, rng=0).fit.is_poor == is_poor


def test_a_model_with_no_parameters_is_checked():
    def coin(heads):
        return ml.Model(
            {},
            lambda p: stats.binom.logpmf(heads, 250, 0.5),
            data=heads,
            mock=lambda p: 125.0,
            simulate=lambda p, rng: rng.binomial(250, 0.5),
        )

    assert [ml.evidence(coin(heads)).fit.is_poor for heads in (130, 180)] == [False, True]


def test_a_broken_simulate_does_not_cost_the_run():
    result = fitted(simulated(), ready_made=False, simulate=lambda p, rng: 1 / 0)
    assert (result.trusted, result.fit) == (True, None)
    assert "ZeroDivisionError" in result.notes[-1]
