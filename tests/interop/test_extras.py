import importlib
import sys

import pytest

import marglik as ml


@pytest.mark.parametrize(
    ("extra", "use"),
    [
        ("pymc", lambda: ml.interop.from_pymc(None)),
        ("jax", lambda: ml.interop.from_jax({}, None)),
        ("numpyro", lambda: ml.interop.from_numpyro(None)),
        ("arviz", lambda: ml.evidence(ml.Model({}, lambda p: 0.0)).to_arviz()),
        ("bilby", lambda: importlib.import_module("marglik.interop.bilby_sampler")),
    ],
)
def test_a_missing_extra_says_what_to_install(extra, use, monkeypatch):
    monkeypatch.setitem(sys.modules, extra, None)
    monkeypatch.delitem(sys.modules, "marglik.interop.bilby_sampler", raising=False)
    with pytest.raises(ml.MissingExtraError, match=rf"pip install 'marglik\[{extra}\]'"):
        use()
