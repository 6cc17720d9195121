"""A run that release 374aac8 paused, and its result. Never regenerate those files."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import marglik as ml
from marglik.models import membership, mixture

STORED = Path(__file__).with_name("format_1")
ROWS = (np.random.default_rng(0).normal(size=(30, 3)) + 6 * (np.arange(30) % 2)[:, None])[:, :2]


def test_the_checkpoint_resumes(tmp_path):
    path = shutil.copy(STORED.with_suffix(".ckpt"), tmp_path)
    result = ml.evidence(mixture(ROWS, 2), checkpoint=path, tol=0.1, effort="quick")
    assert result.trusted
    assert result.seed == 0
    assert result.log_z == pytest.approx(-121.94, abs=0.1)  # The release ends at that, +- 0.026.


def test_the_result_has_a_membership():
    shares = membership(ml.load(STORED.with_suffix(".mlk")), ROWS)
    assert shares.filter(like="probability").sum(axis=1).tolist() == pytest.approx([1] * 30)
