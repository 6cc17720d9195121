"""Runs of ready-made models that release 374aac8 paused. The sample files are never made again."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import marglik as ml
from marglik import models

SAMPLES = Path(__file__).with_name("stored")
QUICK = {"tol": 0.1, "effort": "quick", "rng": 0}


def logistic():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    rows = {"x": x, "hit": 1 * (x + rng.logistic(size=60) > 0)}
    return models.regression(rows, "hit ~ x", family="logistic")


def spectrum():
    x = np.arange(30.0)
    counts = np.random.default_rng(0).poisson(20 + 60 * np.exp(-(((x - 10) / 2) ** 2)))
    return models.peaks(x, counts, noise="poisson", baseline=0, max_count=8)


def rounded(**options):
    heights = np.random.default_rng(0).normal(size=60) + 6 * (np.arange(60) % 2)
    return models.mixture(heights.round(1), 2, **options)


def copied(sample, folder):
    return Path(shutil.copy(SAMPLES / f"{sample}.ckpt", folder / "run.ckpt"))


def codes(result):
    return [each.code for each in result.warnings]


# Each log Z is the release's, from a run of its own with an error of 0.01 or so.
@pytest.mark.parametrize(
    ("sample", "make", "log_z"),
    [
        ("logistic", logistic, -39.268),
        ("spectrum", spectrum, -102.411),
        ("rounded", lambda: rounded(rounding=0), -130.424),
    ],
)
def test_a_paused_run_resumes(sample, make, log_z, tmp_path):
    result = ml.evidence(make(), checkpoint=copied(sample, tmp_path), **QUICK | {"rng": None})
    assert (result.trusted, result.seed) == (True, 0)
    assert abs(result.log_z - log_z) < 4 * np.hypot(result.log_z_error, 0.01)


def test_a_run_whose_default_model_has_changed_begins_afresh_beside_its_file(tmp_path):
    """That release took rounded values as exact."""
    path = copied("rounded", tmp_path)
    result = ml.evidence(rounded(), checkpoint=path, **QUICK)
    assert (result.trusted, codes(result)) == (True, ["checkpoint_superseded"])
    assert result.log_z == ml.evidence(rounded(), **QUICK).log_z
    assert path.read_bytes() == (SAMPLES / "rounded.ckpt").read_bytes()

    stages = []
    again = ml.evidence(rounded(), checkpoint=path, callback=stages.append, **QUICK)
    assert (again.log_z, stages) == (result.log_z, [])
    path.with_name("run.new.ckpt").replace(path)
    assert codes(ml.evidence(rounded(), checkpoint=path, **QUICK)) == []
    with pytest.raises(ml.CheckpointError, match="another model"):
        ml.evidence(rounded(rounding=0), checkpoint=path, **QUICK)


def test_a_model_that_the_user_wrote_is_still_refused_another_models_run(tmp_path):
    model = ml.Model({"x": ml.Normal(0, 1)}, lambda p: -(p["x"] ** 2))
    with pytest.raises(ml.CheckpointError, match="another model"):
        ml.evidence(model, checkpoint=copied("logistic", tmp_path), **QUICK)
