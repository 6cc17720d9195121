import csv
import io
import json

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy.special import softmax

import marglik as ml
from tests.results.made import bare, cut_short

pytestmark = pytest.mark.filterwarnings("error")

HOSTILE = ["=1+1", " @sum", "<script>alert(1)</script>", "$x_1$ and _y_", "a|b", "[c](d) *e*"]


def codes(comparison):
    return [caveat.code for caveat in comparison.warnings]


def test_probabilities_and_bayes_factors():
    table = ml.Comparison({"a": bare(-1e9, 0.03), "b": bare(-1e9 + np.log(3), 0.04)})
    assert (table.best, table.trusted, table.separated, codes(table)) == ("b", True, True, [])
    assert table.probabilities == pytest.approx({"a": 0.25, "b": 0.75})
    assert table.log_bayes_factor("a", "b") == pytest.approx((-np.log(3), 0.05))
    assert table.results["a"].name == "a"
    with pytest.raises(ml.InputError, match="No model is named 'c'"):
        table.log_bayes_factor("a", "c")


def test_probability_errors_match_simulation():
    rng = np.random.default_rng(0)
    log_z, errors = rng.normal(size=4), rng.uniform(0.01, 0.05, 4)
    table = ml.Comparison({str(i): bare(log_z[i], errors[i]) for i in range(4)})
    scatter = softmax(rng.normal(log_z, errors, (40_000, 4)), axis=1).std(axis=0)
    assert list(table.probability_errors.values()) == pytest.approx(scatter, rel=0.03)


@pytest.mark.parametrize("prior", [{"b": 1, "a": 9}, [0.9, 0.1]])
def test_a_model_prior_can_overturn_the_data(prior):
    table = ml.Comparison({"a": bare(0.0), "b": bare(np.log(3))}, prior)
    assert table.probabilities["a"] == pytest.approx(0.75)
    assert table.explain().startswith('The data favour "b"')
    assert "model prior outweighs" in table.explain()


@pytest.mark.parametrize(
    "prior", [{"a": 1}, {"a": 1, "b": 1, "c": 1}, [1], [1, -1], [0, 0], [1, np.nan], "ab", 3]
)
def test_a_bad_model_prior_is_refused(prior):
    with pytest.raises(ml.InputError, match="model_prior"):
        ml.Comparison({"a": bare(0.0), "b": bare(0.0)}, prior)


@pytest.mark.parametrize("results", [{}, [bare(0.0)], {"a": 1.0}, {1: bare(0.0)}])
def test_bad_entries_are_refused(results):
    with pytest.raises(ml.InputError):
        ml.Comparison(results)


def test_it_says_when_the_error_cannot_separate_the_leaders():
    table = ml.Comparison({"a": bare(0.0), "b": bare(-0.5), "noisy": bare(-1.0, 0.6)})
    assert (table.trusted, table.separated, codes(table)) == (True, False, ["too_close_to_call"])
    assert 'cannot separate "a" and "noisy"' in str(table)


def test_an_untrusted_loser_makes_the_comparison_untrusted():
    loser = bare(-50.0).with_caveats(ml.Caveat("lost", "A mode is lost.", "Search harder."))
    table = ml.Comparison({"a": bare(0.0), "b": loser})
    assert (table.trusted, codes(table)) == (False, ["untrusted_entry"])
    assert "A mode is lost." in str(table)


@pytest.mark.parametrize(
    ("log_z", "penalty", "words"),
    [
        (-2, 5, "fits 1.00 nats worse, but it is simpler and pays 3.00 nats less"),
        (-2, 4, "fits about as well, and pays 2.00 nats less"),
        (-4, 1, "fits 5.00 nats better, which outweighs paying 1.00 nats more"),
        (-4, 3, "fits 3.00 nats better, and also pays 1.00 nats less"),
    ],
)
def test_the_explanation_splits_the_bayes_factor(log_z, penalty, words):
    table = ml.Comparison({"other": bare(log_z, penalty=penalty), "winner": bare(0.0, penalty=2)})
    assert words in table.explain()
    gain, extra = table.split_bayes_factor("winner", "other")
    assert gain - extra == pytest.approx(-log_z)


@pytest.mark.parametrize("others", [{}, {"a": bare(0.0)}, {"a": bare(-np.inf, np.inf)}])
def test_runs_with_no_estimate_compare_print_and_export(others):
    table = ml.Comparison({"short": cut_short(), **others})
    document = json.loads(json.dumps(table.to_json(), allow_nan=False))
    assert document["models"][0]["log_z"] is None
    assert not document["trusted"]
    for shown in (str(table), table._repr_html_(), table.to_markdown()):
        assert "nan" not in shown


def test_exports_keep_names_as_text(tmp_path):
    table = ml.Comparison({name: bare(-float(i)) for i, name in enumerate(HOSTILE)})
    assert list(table.to_frame().index) == HOSTILE
    table.to_csv(tmp_path / "table.csv")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "table.csv").read_text("utf-8-sig"))))
    assert list(rows[0])[12:] == ["warnings", "probability_low", "probability_high"]
    assert [row["name"] for row in rows] == ["'=1+1", "' @sum", *HOSTILE[2:]]
    assert float(rows[1]["log_z"]) == -1
    tokens = MarkdownIt().enable("table").parse(table.to_markdown())
    pieces = [piece for token in tokens for piece in token.children or ()]
    assert {piece.type for piece in pieces} == {"text"}
    assert {name.strip() for name in HOSTILE} <= {piece.content for piece in pieces}


@pytest.mark.parametrize(("columns", "has_fit"), [(120, True), (80, False), (60, False)])
def test_the_summary_fits_the_terminal(monkeypatch, columns, has_fit):
    monkeypatch.setenv("COLUMNS", str(columns))
    values = {"damped and drifting": -101.5, "steady": -117.6}
    table = ml.compare([ml.Result(name=k, log_z=v, log_z_error=0.004) for k, v in values.items()])
    lines = table.summary().splitlines()
    assert max(map(len, lines)) <= columns
    assert ("penalty" in lines[0], "trusted" in lines[0], len(table)) == (has_fit, True, 2)


def test_a_run_cut_short_claims_no_strength_and_no_precision():
    def sharp(centre):
        return ml.Model({"x": ml.Normal(0, 1)}, lambda p: -1e8 * (p["x"] - centre) ** 2)

    with pytest.warns(ml.UntrustedResultWarning):
        table = ml.compare({"a": sharp(0), "b": sharp(1)}, max_calls=80, rng=0)
    assert "cannot be trusted" in table.explain()
    assert "to 1" not in table.explain()
    assert "too few draws" in table["a"].summary()
    assert "median" not in table["a"].summary()


def cut(log_z, error):
    return bare(log_z, error).with_caveats(ml.Caveat("cut_short", "It was cut short.", "Go on."))


@pytest.mark.parametrize(
    "rival", [cut(-458.0, 146.0), cut(-440.0, 8.0), bare(-413.0, 2.5), cut_short()], ids=repr
)
def test_no_probability_or_winner_is_stated_that_the_errors_leave_open(rival, tmp_path):
    """The first is the third component of a mixture for iris, whose finished run wins."""
    table = ml.Comparison({"one": bare(-600.0), "two": bare(-410.0), "three": rival})
    document = table.to_json()
    assert [row["probability"] for row in document["models"]][1:] == [None, None]
    assert document["models"][0]["probability"] == pytest.approx(0)
    assert (document["best"], table.winner, table.separated) == (None, None, False)
    assert table.to_frame()["probability"].isna().sum() == 2
    assert "favour" not in table.explain()
    ml.report.write_report(table, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "No winner yet" in page
    assert all("99.9%" not in shown for shown in (str(table), table.to_markdown(), page))
    with pytest.raises(ml.InputError, match="cannot be averaged"):
        table.coefficients()


def test_a_large_error_far_behind_leaves_the_answer_standing():
    table = ml.Comparison({"a": bare(0.0), "b": bare(-np.log(3)), "c": cut(-900.0, 100.0)})
    assert table.probabilities == pytest.approx({"a": 0.75, "b": 0.25, "c": 0})
    assert table.winner == "a"


def test_a_rough_probability_is_printed_as_the_range_that_holds_it():
    rng, inside = np.random.default_rng(0), []
    for _ in range(300):
        truth, errors = rng.normal(0, 2, 3), rng.uniform(0, 1, 3)
        table = ml.Comparison(
            {str(i): bare(rng.normal(truth[i], errors[i]), errors[i]) for i in range(3)}
        )
        low, high = np.array(list(table.probability_ranges.values())).T
        inside += list((low <= softmax(truth)) & (softmax(truth) <= high))
    assert np.mean(inside) > 0.95
    assert "45% to 91%" in str(ml.Comparison({"a": bare(1.0, 0.3), "b": bare(0.0, 0.3)}))
