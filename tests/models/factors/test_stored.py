"""A run that release 374aac8 paused. Never regenerate that file."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import marglik as ml
from marglik.models import factor_analysis


def test_the_checkpoint_resumes_with_incomplete_rows_dropped(tmp_path):
    rows = np.random.default_rng(0).normal(size=(30, 3)) + 6 * (np.arange(30) % 2)[:, None]
    rows[0, 0] = np.nan
    path = shutil.copy(Path(__file__).with_name("format_1.ckpt"), tmp_path)
    model = factor_analysis(rows, 1, missing="drop")
    result = ml.evidence(model, checkpoint=path, tol=0.02, effort="quick")
    assert result.trusted
    assert result.seed == 0
    assert result.log_z == pytest.approx(-182.333, abs=0.1)  # The release ends at that, +- 0.014.
