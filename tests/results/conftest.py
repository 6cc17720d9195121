import sys

import pytest

from tests.results import polynomials


@pytest.fixture
def _polynomials_are_ready_made(monkeypatch):
    """Put the test model where a saved file looks for it."""
    monkeypatch.setitem(sys.modules, "marglik.models._polynomials.predictor", polynomials)
