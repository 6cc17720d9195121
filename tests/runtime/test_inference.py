import logging
import sys
import time
import warnings

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import marglik as ml
from tests.runtime.toys import EXACT, QUICK, bits, bump, sample_prior

quietly = pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")


@pytest.mark.parametrize("vectorized", [False, True])
def test_the_answer_and_the_count_of_calls(vectorized):
    calls = []
    result = ml.evidence(bump(vectorized, calls.append), **QUICK)
    assert abs(result.log_z - EXACT) < 4 * result.log_z_error + 1e-6
    assert (result.trusted, result.stop_reason, result.n_calls) == (True, "tol", sum(calls))


def test_seeds_follow_spec_7():
    first = sample_prior(bump(), rng=5)
    shared = np.random.default_rng(5)
    assert bits(sample_prior(bump(), rng=shared)) == bits(first)
    assert sample_prior(bump(), rng=shared).log_z != first.log_z
    assert sample_prior(bump(), rng=np.random.SeedSequence(5)).log_z == first.log_z


def test_an_unseeded_run_can_be_repeated_from_its_seed():
    first = sample_prior(bump(), rng=None)
    assert sample_prior(bump(), rng=None).log_z != first.log_z
    assert bits(sample_prior(bump(), rng=first.seed)) == bits(first)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("tol", value) for value in (0, -1, np.nan, np.inf, "0.1", None, True)],
        *[("max_calls", value) for value in (0, 2.5, "many")],
        *[("max_time", value) for value in (0, np.nan, "1h")],
        *[("workers", value) for value in (0, -2, 1.5, "4", True, 10**6)],
        *[("rng", value) for value in (-1, 0.5, "seed")],
        ("effort", "hard"),
        ("batch_size", 0),
        ("checkpoint", True),
        ("callback", 3),
        ("progress", "yes"),
    ],
)
def test_a_bad_argument_is_named_before_any_call(name, value):
    with pytest.raises(ml.InputError, match=name):
        ml.evidence(bump(on_call=pytest.fail), **{name: value})


def test_several_models_are_pointed_to_compare():
    with pytest.raises(ml.InputError, match="compare"):
        ml.evidence({"a": bump()})


@quietly
@pytest.mark.parametrize("max_calls", [1, 30, 200, 3e3, 10_000])
def test_max_calls_is_never_exceeded(max_calls):
    calls = []
    result = ml.evidence(bump(on_call=calls.append), tol=1e-5, rng=0, max_calls=max_calls)
    assert result.n_calls == sum(calls) <= max_calls
    assert result.stop_reason == "max_calls"
    assert not result.trusted or abs(result.log_z - EXACT) < 4 * result.log_z_error + 1e-6


def test_an_untrusted_result_warns_at_the_callers_line():
    with pytest.warns(ml.UntrustedResultWarning, match="'thin' is not trusted") as caught:
        ml.evidence(bump(name="thin"), rng=0, max_calls=10)
    assert [each.filename for each in caught] == [__file__]


def test_max_time_ends_a_run_inside_a_batch(monkeypatch):
    now = [0.0]

    def take_a_second(n):
        now[0] += n

    for clock in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, clock, lambda: now[0])
    result = sample_prior(bump(False, take_a_second), max_time=500)
    assert (result.stop_reason, result.n_calls) == ("max_time", 500)
    assert np.isfinite(result.log_z)


def test_a_callback_sees_each_stage_and_can_stop_the_run():
    seen = []
    whole = ml.evidence(bump(name="bump"), **QUICK, callback=seen.append)
    assert len({each.stage for each in seen}) > 1
    assert [each.n_calls for each in seen] == sorted(each.n_calls for each in seen)
    assert (seen[-1].name, seen[-1].log_z) == ("bump", pytest.approx(whole.log_z))
    with warnings.catch_warnings(action="ignore"):
        stopped = ml.evidence(bump(), **QUICK, callback=lambda progress: True)
    assert stopped.stop_reason == "callback"
    assert stopped.n_calls < whole.n_calls


def test_time_left_is_given_once_the_engine_can_tell():
    seen = []
    sample_prior(bump(), callback=seen.append)
    assert seen[0].time_left > 0
    assert seen[-1].time_left == 0


def test_off_a_terminal_progress_goes_to_logging(capsys, caplog):
    with caplog.at_level(logging.INFO, "marglik"):
        sample_prior(bump(name="bump"))
        assert "bump: sampling" in caplog.text
        caplog.clear()
        sample_prior(bump(), progress=False)
    assert not caplog.text
    assert capsys.readouterr() == ("", "")


def test_a_notebook_gets_one_line_that_is_cleared_at_the_end(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    monkeypatch.setattr("marglik.runtime.progress.SECONDS_BEFORE_NOTEBOOK_LINE", 0)
    sample_prior(bump(name="bump"))
    written = capsys.readouterr().err
    assert "\rbump: sampling" in written
    assert "\n" not in written
    assert written.rsplit("\r")[-1].isspace()


@pytest.mark.parametrize("batch_size", [1, 7, 256])
def test_batch_size_is_the_only_size_that_the_likelihood_sees(batch_size):
    sizes = set()
    result = ml.evidence(bump(on_call=sizes.add), **QUICK, batch_size=batch_size)
    assert sizes == {batch_size}
    assert abs(result.log_z - EXACT) < 4 * result.log_z_error + 1e-6


def test_blas_has_one_thread_during_a_run_and_its_own_number_after():
    def threads():
        return {library["num_threads"] for library in threadpool_info()}

    seen = set()
    with threadpool_limits(2):
        before = threads()
        sample_prior(bump(), callback=lambda progress: seen.update(threads()))
        assert (seen, threads()) == ({1}, before)


def test_compare_takes_models_and_results():
    done = ml.evidence(bump(prior_sd=30), **QUICK)
    table = ml.compare(
        {"narrow": bump(), "wide": done}, **QUICK, model_prior={"narrow": 1, "wide": 2}
    )
    assert table.best == "narrow"
    assert table.results["wide"].log_z == done.log_z
    odds = table.probabilities["narrow"] / table.probabilities["wide"]
    assert np.log(2 * odds) == pytest.approx(table.log_bayes_factor("narrow", "wide")[0])


def test_each_model_has_its_own_seed_which_other_models_do_not_move():
    both = ml.compare([bump(name="a"), bump(name="b")], **QUICK).results
    assert both["a"].draws(5, rng=0)["x"].tolist() != both["b"].draws(5, rng=0)["x"].tolist()
    assert bits(ml.compare({"b": bump()}, **QUICK).results["b"]) == bits(both["b"])
    assert bits(ml.evidence(bump(), **QUICK | {"rng": both["b"].seed})) == bits(both["b"])


def test_an_unseeded_comparison_can_be_repeated():
    first = ml.compare({"a": bump()}, **QUICK | {"rng": None})["a"]
    again = ml.compare({"a": bump()}, **QUICK | {"rng": first.settings["compare_seed"]})["a"]
    assert bits(again) == bits(first)


def unused(**keywords):
    return bump(on_call=pytest.fail, **keywords)


@pytest.mark.parametrize(
    ("models", "model_prior", "message"),
    [
        ({}, None, "at least one"),
        (unused(), None, "mapping"),
        ({"a": unused(), "b": 3.0}, None, "not a float"),
        ([unused(), unused()], None, "name of its own"),
        ([unused(name="a"), unused(name="a")], None, "name of its own"),
        ({"a": unused(data=[1]), "b": unused(data=[2])}, None, "different data"),
        ({"a": unused()}, {"b": 1}, "'?b'?"),
    ],
)
def test_compare_refuses_before_it_runs(models, model_prior, message):
    with pytest.raises(ml.InputError, match=message):
        ml.compare(models, model_prior=model_prior)


@pytest.mark.filterwarnings("ignore")
def test_a_jitted_jax_likelihood_compiles_once_and_float32_rounding_is_reported():
    jax = pytest.importorskip("jax")
    traces = []

    def model(offset):
        @jax.jit
        def log_likelihood(p):
            traces.append(p["x"].shape)
            return -2 * ((p["x"] - 1) ** 2).sum(axis=-1) - np.log(np.pi / 2) + offset

        return ml.Model({"x": ml.Normal(0, 1, shape=2)}, log_likelihood, vectorized=True)

    fine = ml.evidence(model(0.0), **QUICK, batch_size=256)
    assert traces == [(256, 2)]
    assert not fine.warnings
    assert abs(fine.log_z - EXACT) < 4 * fine.log_z_error + 1e-5
    coarse = ml.evidence(model(-3e6), **QUICK, batch_size=256, max_calls=100_000)
    assert any("float32" in str(caveat) for caveat in coarse.warnings)
