import numpy as np
import pandas as pd
import pytest

from marglik.interop.draws import read_draws

X = np.random.default_rng(0).normal(size=200)
SHAPES = {"x": ()}


@pytest.mark.parametrize(
    "draws",
    [
        {"x": X, "weights": np.full((200, 3), 1 / 3)},
        {"x": X, "weight": X},
        pd.DataFrame({"x": X, "weight": 70 + X, "lp__": -(X**2)}),
        pd.DataFrame({"x": X, "weights": list(np.ones((200, 2)))}),
    ],
)
def test_a_variable_called_weights_is_not_taken_for_them(draws):
    values, log_w = read_draws(draws, SHAPES, None, None)
    np.testing.assert_array_equal(values["x"], X)
    np.testing.assert_array_equal(log_w, 0)


def test_nor_is_one_in_a_markov_chain_or_one_that_the_model_derives():
    xarray = pytest.importorskip("xarray")
    columns = {"x": X, "weights": np.exp(X)}
    chains = xarray.Dataset({k: (("chain", "draw"), v.reshape(2, -1)) for k, v in columns.items()})
    assert not read_draws(chains, SHAPES, None, None)[1].any()
    assert not read_draws(columns, SHAPES, None, None, derived=["weights"])[1].any()
    np.testing.assert_allclose(read_draws(columns, SHAPES, None, None)[1], X - X.max(), atol=1e-12)
