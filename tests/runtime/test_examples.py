import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import marglik as ml
from tests.runtime.toys import ROOT, start_python


def log_z_of_the_decay():
    """On a grid that spans ten standard deviations each way."""
    t = np.linspace(0, 5, 200)
    y = 2 * np.exp(-0.8 * t) + np.random.default_rng(0).normal(0, 0.1, t.size)
    height, rate = np.meshgrid(np.linspace(1.6, 2.4, 81), np.linspace(0.6, 1.0, 81))
    log_l = stats.norm.logpdf(y, height[..., None] * np.exp(-rate[..., None] * t), 0.1).sum(axis=-1)
    log_prior = stats.halfnorm.logpdf(height, scale=5) + stats.loguniform.logpdf(rate, 0.01, 10)
    return special.logsumexp(log_l + log_prior) + np.log(0.01 * 0.005)


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_the_accelerator_examples(library):
    if find_spec(library) is None:
        pytest.skip(f"needs {library}")
    out, err = start_python(
        "from marglik.cli.main import main; main()",
        *("run", ROOT / "examples" / f"{library}_likelihood.py", "--json"),
        *("--seed", 0, "--batch-size", 256),
    ).communicate(timeout=300)
    assert out, err
    (row,) = json.loads(out)["models"]
    assert row["trusted"]
    assert abs(row["log_z"] - log_z_of_the_decay()) < 4 * row["log_z_error"] + 1e-4


def test_workers_compute_in_the_precision_that_jax_was_given():
    if find_spec("jax") is None:
        pytest.skip("needs jax")
    code = """
        import jax
        from tests.runtime.toys import *
        jax.config.update("jax_enable_x64", True)
        model = ml.Model(bump().prior, jax.jit(lambda p: -(p["x"] ** 2).sum(-1)), vectorized=True)
        here, there = (bits(sample_prior(model, batch_size=50, workers=n)) for n in (1, 2))
        print(here == there)
    """
    out, err = start_python(code).communicate(timeout=300)
    assert out == "True\n", err


def test_the_slurm_script_runs_under_mpi(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    if not (find_spec("mpi4py") and shutil.which("mpiexec", path=path)):
        pytest.skip("needs mpi4py and mpiexec")
    (tmp_path / "beside.py").write_text("def square(x): return x * x")
    (tmp_path / "models.py").write_text(
        "import marglik as ml\nfrom beside import square\n"
        "m = ml.Model({'x': ml.Normal(0, 1)}, lambda p: -square(p['x']), vectorized=True)"
    )
    done = subprocess.run(
        ["bash", ROOT / "examples" / "slurm.sh", "models.py"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "SLURM_NTASKS": "2"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    result = ml.load(tmp_path / "results.mlk")["m"]
    assert abs(result.log_z + np.log(3) / 2) < 4 * result.log_z_error + 1e-6
    assert done.stdout.count("log Z =") == 1
    assert list((tmp_path / "checkpoints").glob("*.ckpt"))
