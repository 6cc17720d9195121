"""The package installs whole, and loads nothing that it does not need."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
ON_DEMAND = {
    "numba",
    "pandas",
    "matplotlib",
    "jinja2",
    "formulaic",
    "loky",
    "distributed",
    "mpi4py",
}


def output(*command, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """The working tree as a repository of its own, so that uncommitted work is tested too."""
    pytest.importorskip("hatchling")
    if shutil.which("git") is None:
        pytest.skip("needs git")
    folder = tmp_path / "repository"
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        output(*git, *command, cwd=folder, env=environment)
    return folder


def files_in(package):
    files = (file for file in package.rglob("*") if file.is_file())
    return {file.relative_to(package) for file in files if "__pycache__" not in file.parts}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs(repository, tmp_path, source):
    wanted, site = f"git+{repository.as_uri()}", tmp_path / "site"
    if source == "wheel":
        output(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=repository)
        (wanted,) = (repository / "dist").glob("*.whl")
    output(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, wanted)
    assert files_in(site / "marglik") == files_in(repository / "src" / "marglik")
    (tmp_path / "model.py").write_text(
        "import marglik as ml\n"
        f"assert ml.__file__.startswith({str(site)!r})\n"
        "flat = ml.Model({'x': ml.Uniform(0, 1)}, lambda p: -2.0)"
    )
    command = site / "bin" / "marglik", "run", "model.py", "--json", "--effort=quick", "--seed=0"
    printed = output(*command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    (row,) = json.loads(printed)["models"]
    assert abs(row["log_z"] + 2) <= 4 * row["log_z_error"] + 1e-9


def loaded_by(code):
    return set(output(sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)").split())


def test_importing_loads_nothing():
    assert not loaded_by("import marglik") & {"numpy", "scipy", "typer", "rich", *ON_DEMAND}


def test_help_loads_no_numerics():
    code = (
        "import contextlib, io; from marglik.cli.main import app\n"
        "for command in [[], *([each.callback.__name__] for each in app.registered_commands)]:\n"
        "    with contextlib.redirect_stdout(io.StringIO()):\n"
        "        app([*command, '--help'], standalone_mode=False)"
    )
    assert not loaded_by(code) & {"numpy", "scipy", *ON_DEMAND}


def test_a_plain_run_loads_only_the_core():
    code = (
        "import marglik as ml\n"
        "ml.evidence(ml.Model({'x': ml.Normal(0, 1)}, lambda p: -p['x'] ** 2), effort='quick')"
    )
    assert not loaded_by(code) & {"typer", "filelock", "scipy.stats", *ON_DEMAND}
