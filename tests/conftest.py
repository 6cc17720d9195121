import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ.setdefault("MPLBACKEND", "Agg")

# A background job inherits an ignored Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)

ROOT = Path(__file__).parent.parent


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """ArviZ writes a stamp on the day's first import, and fails if two workers do so at once."""
    subprocess.run([sys.executable, "-c", "import arviz"], capture_output=True, check=False)


@pytest.fixture(scope="session")
def data_file():
    """Locate a third-party data set, which the project may not ship, or skip the test."""
    folder = Path(os.environ.get("MARGLIK_DATA", ROOT.parent / "shared" / "data"))

    def locate(name):
        if not (folder / name).exists():
            pytest.skip(f"{name} is not in MARGLIK_DATA ({folder})")
        return folder / name

    return locate
