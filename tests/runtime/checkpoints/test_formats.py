"""Checkpoints that releases wrote. The sample files are never made again."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import marglik as ml
from marglik.engines.choose import choose_engine
from marglik.runtime.checkpoints.checkpoint import Checkpoint
from tests.engines.atoms.problems import sum_of_normals
from tests.runtime.toys import EXACT, QUICK, bump

pytestmark = pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")
PROBES = 20


def twins():
    return ml.Model(
        {"x": ml.Uniform(-5, 5, shape=2)},
        lambda p: -50 * ((np.abs(p["x"][:, 0]) - 2) ** 2 + p["x"][:, 1] ** 2),
        vectorized=True,
    )


MODELS = {
    "bump": (bump, EXACT),
    "twins": (twins, np.log(2 * np.pi / 50 / 100)),
    "atoms": (lambda: sum_of_normals(range(2)), np.log(stats.norm.pdf(2, 0, [1, 2**0.5]).mean())),
}


def resume(sample, tmp_path, edit=None, **keywords):
    """The result from a copy of a sample, the calls that it took, and the stages that it ran."""
    source, path = Path(__file__).parent / f"{sample}.ckpt", tmp_path / "run.ckpt"
    shutil.copy(source, path)
    if edit is not None:
        with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
            for name in old.namelist():
                content = old.read(name)
                new.writestr(name, content.replace(*edit) if name.endswith(".json") else content)
    make, exact = MODELS[source.stem.split("_")[0]]
    model, calls, stages = make(), [], set()
    likelihood = model.log_likelihood
    model.log_likelihood = lambda p: (log_l := likelihood(p), calls.append(np.size(log_l)))[0]
    keywords |= {"checkpoint": path, "callback": lambda progress: stages.add(progress.stage)}
    result = ml.evidence(model, **QUICK | keywords)
    assert result.trusted
    assert abs(result.log_z - exact) < 4 * result.log_z_error + 1e-6
    return result, sum(calls), stages


@pytest.mark.parametrize("sample", ["format_1/bump_finished", "format_1/atoms_finished"])
def test_a_finished_run_gives_its_answer(sample, tmp_path):
    result, calls, _ = resume(sample, tmp_path)
    assert calls <= PROBES < result.n_calls


def test_a_finished_run_goes_on_to_a_smaller_tol(tmp_path):
    sample = "format_1/bump_finished"
    first, _, _ = resume(sample, tmp_path)
    finer, calls, stages = resume(sample, tmp_path, tol=0.7 * first.log_z_error)
    assert finer.log_z_error < first.log_z_error
    assert calls <= finer.n_calls - first.n_calls + 2 * PROBES
    assert not stages & {"explore", "pilot"}


@pytest.mark.parametrize(
    ("sample", "calls_made", "stages_done"),
    [
        ("format_1/twins_tempering", 1700, set()),
        ("format_1/twins_measuring", 4000, {"explore"}),
        ("format_1/atoms_pilot", 3800, set()),
        ("format_1/atoms_sampling", 50_000, {"pilot"}),
        ("format_2/twins_measuring", 4000, {"explore", "search"}),
        ("format_2/atoms_pilot", 16_000, set()),
    ],
)
def test_an_unfinished_run_carries_on(sample, calls_made, stages_done, tmp_path):
    result, calls, stages = resume(sample, tmp_path)
    assert result.n_calls - calls > calls_made
    assert not stages & stages_done


@pytest.mark.parametrize("sample", ["format_1/twins_measuring", "format_1/atoms_sampling"])
def test_a_state_that_this_engine_cannot_rebuild_is_carried_on_from_its_points(sample, tmp_path):
    result, calls, stages = resume(sample, tmp_path, edit=(b':Tally"', b':Gone"'))
    assert result.n_calls - calls > 4000
    assert "explore" not in stages


def test_a_run_with_atoms_from_before_the_search_is_searched(tmp_path):
    result, _, _ = resume("format_1/atoms_sampling", tmp_path)
    assert result.diagnostics["smallest_basin"] < 0.01


@pytest.mark.parametrize("sample", ["twins_measuring", "atoms_pilot"])
def test_a_state_of_format_2_is_rebuilt_whole(sample):
    checkpoint = Checkpoint(Path(__file__).parent / "format_2" / f"{sample}.ckpt")
    assert checkpoint.load().outcome is None
    engine = choose_engine(MODELS[sample.split("_")[0]][0](), QUICK["tol"], QUICK["effort"])
    assert checkpoint.rebuild(engine.records) is not None


def test_a_state_is_rebuilt_whole_and_searched(tmp_path):
    """Leads alone would not hold the annealing path."""
    result, _, stages = resume("format_1/twins_measuring", tmp_path)
    assert "search" in stages
    assert result.diagnostics["path_beta"][-1] == 1


@pytest.mark.parametrize("tol", [0.05, 0.001])
def test_a_finished_run_from_draws_still_says_that_it_made_no_search(tol, tmp_path):
    path = shutil.copy(Path(__file__).parent / "format_1" / "from_draws_finished.ckpt", tmp_path)
    model = ml.Model({"x": ml.Normal(0, 1)}, lambda p: -((p["x"] - 2) ** 2) / 2, vectorized=True)
    draws = {"x": np.random.default_rng(0).normal(1, 0.7, 200).round(6)}
    result = ml.evidence_from_draws(model, draws, checkpoint=path, tol=tol)
    assert [each.code for each in result.warnings] == ["modes_not_searched"]
    assert abs(result.log_z + 1 + np.log(2) / 2) < 4 * result.log_z_error
