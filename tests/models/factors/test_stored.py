"""A run that release 374aac8 paused. Never regenerate that file."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import marglik as ml
from marglik.models import factor_analysis


@pytest.fixture
def rows():
    rows = np.random.default_rng(0).normal(size=(30, 3)) + 6 * (np.arange(30) % 2)[:, None]
    rows[0, 0] = np.nan
    return rows


def test_the_checkpoint_resumes_with_incomplete_rows_dropped(rows, tmp_path):
    path = shutil.copy(Path(__file__).with_name("format_1.ckpt"), tmp_path)
    model = factor_analysis(rows, 1, missing="drop")
    result = ml.evidence(model, checkpoint=path, tol=0.02, effort="quick")
    assert result.trusted
    assert result.seed == 0
    assert result.log_z == pytest.approx(-182.333, abs=0.1)  # The release ends at that, +- 0.014.


def test_with_those_rows_kept_the_run_begins_afresh(rows, tmp_path):
    path = shutil.copy(Path(__file__).with_name("format_1.ckpt"), tmp_path)
    model, options = factor_analysis(rows, 1), {"tol": 0.1, "effort": "quick", "rng": 0}
    result = ml.evidence(model, checkpoint=path, **options)
    assert "checkpoint_superseded" in [each.code for each in result.warnings]
    assert result.log_z == ml.evidence(model, **options).log_z
