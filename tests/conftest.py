import os
import signal
from pathlib import Path

import pytest

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ.setdefault("MPLBACKEND", "Agg")

# A background job inherits an ignored Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def data_file():
    """Locate a third-party data set, which the project may not ship, or skip the test."""
    folder = Path(os.environ.get("MARGLIK_DATA", ROOT.parent / "shared" / "data"))

    def locate(name):
        if not (folder / name).exists():
            pytest.skip(f"{name} is not in MARGLIK_DATA ({folder})")
        return folder / name

    return locate
