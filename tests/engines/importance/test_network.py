"""The network is a density, its gradient is right, and a run that trains it can be resumed."""

import numpy as np
import pytest
from scipy import stats

import marglik as ml
from benchmarks.suite import CASES
from marglik.engines.contract import Leads
from marglik.engines.importance.engine import ImportanceEngine
from marglik.engines.importance.families import network as family
from marglik.engines.importance.proposals.descent import ascent
from marglik.engines.importance.proposals.network import Network, as_columns, masks
from tests.engines.importance.parts import Target, assert_right


def bent_network(ndim, rng, units=12):
    layers = zip(Network.random(ndim, units, rng).layers, masks(ndim, units), strict=True)
    return Network(
        tuple(w + 0.1 * mask * rng.standard_normal(w.shape, np.float32) for w, mask in layers)
    )


@pytest.mark.parametrize("width", [1.0, 1.3])
def test_the_density_sums_to_one_and_is_that_of_the_draws(width):
    rng, edges = np.random.default_rng(0), np.linspace(-20, 20, 801)
    network, middles = bent_network(2, rng), (edges[1:] + edges[:-1]) / 2
    grid = np.stack(np.meshgrid(middles, middles, indexing="ij"), axis=-1).reshape(-1, 2)
    masses = np.exp(network.log_densities(grid, (width,))[0]) * (edges[1] - edges[0]) ** 2
    assert masses.sum() == pytest.approx(1, abs=1e-3)

    x = network.unwhiten(width * rng.standard_normal((40_000, 2)), rng)[0]
    seen = np.histogram2d(*x.T, bins=(edges[::20], edges[::20]))[0].ravel()
    expected = len(x) * masses.reshape(40, 20, 40, 20).sum(axis=(1, 3)).ravel()
    full = expected > 20
    assert stats.chi2.sf(((seen - expected)[full] ** 2 / expected[full]).sum(), full.sum()) > 1e-3


@pytest.mark.parametrize("ndim", [2, 5, 30], ids=["two", "five", "more than the units"])
def test_unwhitening_undoes_whitening(ndim):
    rng = np.random.default_rng(ndim)
    network, x = bent_network(ndim, rng), rng.standard_normal((1500, ndim))
    noise, kernels, log_chance = network.whiten(x, np.ones(len(x)), rng)
    again, log_chance_again = network.unwhiten(noise, rng, kernels)
    np.testing.assert_allclose(again, x, atol=1e-2)
    np.testing.assert_allclose(log_chance_again, log_chance, atol=1e-2)


def test_the_gradient_matches_differences():
    rng, step = np.random.default_rng(1), 1e-3
    network, x = bent_network(4, rng), rng.standard_normal((200, 4))
    residuals = rng.uniform(0, 1, len(x))
    slopes = ascent(network, as_columns(x), network.log_densities(x, (1.0,))[0] + residuals)
    for index, mask in enumerate(masks(4, network.units)):
        direction = mask * rng.standard_normal(mask.shape, np.float32)
        heights = []
        for shift in (step, -step):
            layers = list(network.layers)
            layers[index] = layers[index] + shift * direction
            heights.append(Network(tuple(layers)).log_densities(x, (1.0,))[0])
        numeric = np.mean(residuals * (heights[0] - heights[1])) / (2 * step)
        assert np.vdot(slopes[index], direction) == pytest.approx(numeric, rel=0.01, abs=1e-3)


@pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")
def test_a_run_stopped_after_training_resumes_to_the_same_bits(tmp_path, monkeypatch):
    case, rounds = CASES["bananas6_rotated"], []
    whole = ml.evidence(case.model(), rng=0)
    assert_right(whole, case.exact())
    fitted = family.fitted
    monkeypatch.setattr(family, "fitted", lambda *given: rounds.append(1) or fitted(*given))
    path = tmp_path / "run.ckpt"
    first = ml.evidence(case.model(), rng=0, checkpoint=path, callback=lambda _: bool(rounds))
    assert first.stop_reason == "callback"
    resumed = ml.evidence(case.model(), rng=0, checkpoint=path)
    assert (resumed.log_z, resumed.n_calls) == (whole.log_z, whole.n_calls)


@pytest.mark.parametrize("tol", [0.01, 0.1])
def test_a_fit_that_looks_even_goes_on_to_the_end_of_a_ridge(tol):
    """A network trained on part of a ridge has even weights, and yet misses much of the mass."""
    case = CASES["rosenbrock10_reordered"]
    model, exact = case.model(), case.exact()
    for rng in map(np.random.default_rng, range(12)):
        engine, target = ImportanceEngine(model.space, tol, "normal"), Target(model)
        state, pilots = engine.start(Leads()), []
        while not engine.finished(state):
            stage, state = state.stage, engine.step(state, target, rng)
            pilots += [state.fit.pilot] * (stage == "pilot")
        estimate = engine.conclude(state)
        assert not estimate.caveats
        assert abs(estimate.log_z - exact) < 3 * estimate.log_z_error
        if any(exact - pilot.log_z > 3 * pilot.sampling_error for pilot in pilots):
            return
    pytest.fail("No pilot fell short, so these runs did not test what happens when one does.")
