from pathlib import Path

import pandas as pd
import pytest

from marglik.occam import murray


@pytest.fixture(scope="session")
def reference_folder():
    """Evidences good to 1e-8 from a plain trapezoid rule, and curves read from the report."""
    return Path(__file__).parent / "reference"


@pytest.fixture(scope="session")
def exact(reference_folder):
    frame = pd.read_csv(reference_folder / "evidence.csv", index_col=0)
    return frame.loc[list(murray.spellings())].assign(H0=1 / 512, M0=1 / 512, M3=frame["H3"])


@pytest.fixture(scope="session")
def table():
    return murray.example_table()
