import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import marglik as ml
from marglik.results.build import exact_result
from marglik.text import digits
from tests.results import made

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("exact", [False, True])
def test_information_mock_and_draws_match_the_closed_form(exact):
    result = made.gaussian_result(datum=2.0, noise=1.0, exact=exact)
    sd = np.sqrt(0.5)
    assert result.information == pytest.approx((0.5 + 1 - 1 - np.log(0.5)) / 2, abs=0.05)
    assert result.mean_log_likelihood - result.information == pytest.approx(result.log_z)
    assert (result.mock, result.mock_sd) == pytest.approx((1, sd), abs=0.04)
    assert result.mock_band == pytest.approx(stats.norm.interval(0.95, 1, sd), abs=0.12)
    draws = result.draws(1000, rng=0)["mu"]
    assert stats.kstest(draws, stats.norm(1, sd).cdf).pvalue > 1e-3
    assert np.array_equal(draws, result.draws(1000, rng=0)["mu"])


def test_a_huge_offset_leaves_the_information_alone():
    def run(offset):
        model = ml.Model({"x": ml.Normal(0, 1)}, lambda p: offset - p["x"] ** 2, vectorized=True)
        return made.sampled(model)

    assert run(1e9).information == pytest.approx(run(0).information, abs=1e-5)


def test_a_constraints_normaliser_joins_the_value_and_the_error():
    model = made.gaussian(ml.Normal(0, 1), constraint=lambda p: p["mu"] > 0)
    raw, whole = (made.sampled(model, 1, 0.1, log_prior_mass=m) for m in [(0, 0), (-0.7, 0.03)])
    assert whole.log_z == pytest.approx(raw.log_z + 0.7)
    assert whole.log_z_error == pytest.approx(np.hypot(raw.log_z_error, 0.03))


def test_only_a_grave_caveat_removes_trust():
    result = made.bare(0.0).with_caveats(ml.Caveat("slow", "Slow.", "Wait.", blocks_trust=False))
    assert result.trusted
    doubted = result.with_caveats(ml.Caveat("lost", "A mode is lost.", "Search harder."))
    assert not doubted.trusted
    assert all(part in str(doubted) for part in ("NOT TRUSTED", "lost", "Search harder."))


def test_a_models_own_review_joins_the_verdict():
    model = made.gaussian(ml.Normal(0, 1))
    model.review = lambda result: [ml.Caveat("misfit", f"Mock is {result.mock:.0f}.", "Look.")]
    assert made.sampled(model, 1, 0.1).warnings[0].cause == "Mock is 1."


def test_the_summary_holds_every_part():
    summary = made.mixed_result().summary()
    for part in ("trusted", "Occam", "effect[1]", "gap", "kind: 0 (7", "Data", "Mock", "metres"):
        assert part in summary
    assert max(map(len, summary.splitlines())) <= 88


def test_atoms_give_counts_and_the_range_their_prior_allows():
    result = made.atoms_result()
    exact = {0: 0.1360, 1: 0.2614, 2: 0.2979, 3: 0.3047}
    assert result.count_probabilities("peaks") == pytest.approx(exact, abs=0.012)
    assert "0 to 3 atoms" in result.summary()
    assert result.draws(5, rng=0)["peaks"].count.shape == (5,)
    with pytest.raises(ml.InputError, match="which has 'peaks'"):
        result.count_probabilities("lines")


def test_a_run_with_no_estimate_still_prints():
    result = made.cut_short()
    assert not result.trusted
    assert "no_estimate" in result.summary()
    assert json.loads(json.dumps(result.to_json(), allow_nan=False))["log_z"] is None
    assert result.to_frame().empty
    with pytest.raises(ml.InputError, match="no posterior draws"):
        result.draws()


def test_no_parameters_and_no_draws():
    null = made.null_result()
    assert (null.log_z, null.log_z_error, null.information) == (stats.norm.logpdf(1, 0, 0.1), 0, 0)
    closed = exact_result(
        made.gaussian(ml.Normal(0, 1), exact_log_z=-3.0), np.random.default_rng(0)
    )
    assert closed.trusted
    assert "cannot be split" in closed.summary()


@pytest.mark.parametrize("n", [0, -1, 2.5, "many"])
def test_a_bad_number_of_draws_is_refused(n):
    with pytest.raises(ml.InputError, match="positive integer"):
        made.null_result().draws(n)


def test_a_large_mock_is_summarised_without_holding_its_draws():
    shape = np.linspace(1, 2, 100_000)
    model = made.gaussian(ml.Normal(0, 1))
    model.mock = lambda p: p["mu"][:, None] * shape
    tracemalloc.start()
    result = made.sampled(model, 1, 0.1, n=2000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * shape.nbytes
    assert result.mock / shape == pytest.approx(np.full(len(shape), 0.99), abs=0.03)
    assert result.mock_band[:, 0] == pytest.approx([0.795, 1.185], abs=0.05)


def test_data_are_copied_and_tables_compare_by_content():
    def result(data):
        return exact_result(ml.Model({}, lambda p: 0.0, data=data), np.random.default_rng(0))

    values = np.arange(3.0)
    kept = result(values)
    values[0] = 9
    assert kept.data[0] == 0
    for make in (
        lambda last: pd.DataFrame({"site": ["a", None], "y": [1.0, last]}),
        lambda last: {"x": np.arange(5000), "y": np.insert(np.zeros(5000), 2500, last)},
        lambda last: [[1, 2], [last]],
    ):
        ml.Comparison({"a": result(make(2.0)), "b": result(make(2.0))})
        with pytest.raises(ml.InputError, match="different data"):
            ml.Comparison({"a": result(make(2.0)), "b": result(make(3.0))})


def test_names_stay_text_at_a_terminal_and_in_a_notebook():
    result = made.bare(0.0, name="<script>$x$\x1b[2J")
    assert "\x1b" not in str(result) + repr(result)
    assert "<script>" not in result._repr_html_()
    assert "$x$" not in result._repr_html_()


def test_numbers_are_shown_to_their_precision():
    assert digits.with_error(-3008.15612, 0.0098) == "-3008.156 ± 0.010"
    assert digits.with_error(-1e-9, 1e-12) == "0.0000 ± 0.0001"
    assert digits.to_spread(2450000.123456, 0.0012) == "2450000.1235"
    assert digits.to_spread(3.18412e-21, 2e-23) == "3.184e-21"
    assert digits.percent(1.0) == ">99.9%"
    assert digits.odds(1e4) == "10^4343 to 1"


def test_one_log_density_is_not_split_into_fit_and_penalty():
    model = ml.Model.from_log_density(lambda x: -0.5 * x[:, 0] ** 2, 1, vectorized=True)
    result = ml.evidence(model, tol=0.05, rng=0)
    assert np.isnan([result.mean_log_likelihood, result.information]).all()
    assert "Without a separate prior" in result.explain()
    with pytest.raises(ml.InputError, match="no likelihood"):
        result.best_fit()
