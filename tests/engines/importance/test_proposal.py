"""A fitted proposal is a density, and every move built on it leaves the posterior alone."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import marglik as ml
from marglik.engines.importance.modes.funnel import Funnel
from marglik.engines.importance.moves.chains import Chains
from marglik.engines.importance.moves.local import LocalStep
from marglik.engines.importance.moves.schedule import MOVES
from marglik.engines.importance.proposals.balancing import balanced
from marglik.engines.importance.proposals.descent import trained
from marglik.engines.importance.proposals.fitting import fit_pieces
from marglik.engines.importance.proposals.network import Network
from marglik.engines.importance.proposals.network_piece import NetworkPiece
from marglik.engines.importance.proposals.proposal import Proposal
from marglik.engines.importance.proposals.recipes import best_warps, recipes_for
from marglik.engines.importance.proposals.triangular import causal_order, fit_triangular
from marglik.engines.importance.proposals.warps import Affine, LogOdds
from marglik.engines.importance.samplers.sampler import Sampler
from marglik.engines.importance.samplers.tempering import prior_piece
from marglik.engines.weighted.cloud import Cloud, log_prior
from marglik.engines.weighted.running_estimate import RunningEstimate
from marglik.numerics.clustering import from_shares
from marglik.numerics.gaussians import Gaussians
from tests.engines.importance.parts import Target, log_normal, round_proposal

SIZE = 4000


def log_likelihood(p):
    """Makes the posterior of x a bent funnel, and leaves that of the scale as its prior."""
    scale, x = p["scale"], p["x"]
    return log_normal(x[:, 0], 0, scale) + log_normal(x[:, 1], 0.3 * x[:, 0] ** 2, scale)


MODEL = ml.Model(
    {"scale": ml.Uniform(0, 1), "x": ml.Uniform(-20, 20, shape=2)}, log_likelihood, vectorized=True
)
LOG_Z = -2 * np.log(40)


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def exact_draws(rng):
    scale, noise = rng.random(SIZE), rng.normal(size=(2, SIZE))
    x = np.c_[scale * noise[0], 0.3 * (scale * noise[0]) ** 2 + scale * noise[1]]
    return Cloud.evaluate(MODEL.space.to_latent({"scale": scale, "x": x}, rng), Target(MODEL))


def normal_scores(z):
    p = MODEL.space.values(z)
    x, scale = p["x"], p["scale"]
    return [stats.norm.ppf(scale), x[:, 0] / scale, (x[:, 1] - 0.3 * x[:, 0] ** 2) / scale]


@pytest.fixture(scope="module")
def proposal():
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        pieces = fit_pieces(MODEL.space, exact_draws(rng), [prior_piece(3)], True, True, rng)
    return Proposal.of(pieces, np.full(3, 8.0))


@pytest.fixture(scope="module")
def network_proposal():
    rng = np.random.default_rng(0)
    cloud, frame = exact_draws(rng), prior_piece(3)
    frame = replace(frame, warps=(Affine.of(cloud.z.mean(axis=0), np.diag(cloud.z.std(axis=0))),))
    x, log_jacobian = frame.to_base(MODEL.space, cloud.z)
    log_p = cloud.log_p - log_jacobian - LOG_Z
    network = trained(Network.random(3, 24, rng), x, log_p, np.zeros(SIZE), 800, rng)
    return Proposal.of([NetworkPiece.of(frame, network, 1)], np.full(3, 8.0))


@pytest.fixture(params=["proposal", "network_proposal"])
def any_proposal(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("recipe", recipes_for(3, wide=True))
def test_warps_invert_and_report_their_jacobians(recipe):
    x = exact_draws(np.random.default_rng(1)).z
    for warp in (*best_warps(x, np.ones(SIZE), [recipe])[1], LogOdds(np.array([0, 2]))):
        y, log_jacobian = warp.forward(x)
        np.testing.assert_allclose(warp.inverse(y), x, atol=1e-7)
        steps = 1e-7 * np.diag(x.std(axis=0))
        slopes = [(warp.forward(x + step)[0] - y) / step.sum() for step in steps]
        numeric = np.linalg.slogdet(np.stack(slopes, axis=1))[1]
        assert np.quantile(np.abs(numeric - log_jacobian), 0.98) < 1e-3
        x = y


@pytest.mark.parametrize("moves", [0, 10])
def test_weighted_draws_average_to_the_evidence(any_proposal, moves):
    rng, sampler = np.random.default_rng(2), Sampler(any_proposal, np.full(moves, 0.5))
    estimate = RunningEstimate.empty(3).adding(
        sampler.draw(MODEL.space, Target(MODEL), SIZE, rng), rng
    )
    assert estimate.error < 0.02
    assert abs(estimate.log_z - LOG_Z) < 4 * estimate.error


def test_annealing_rescues_a_poor_proposal():
    model = ml.Model(
        {"x": ml.Normal(0, 1, shape=8)},
        lambda p: log_normal(p["x"], 1, 0.5).sum(1),
        vectorized=True,
    )
    rng, plain = np.random.default_rng(3), Sampler(round_proposal([0] * 8, 1.0))
    annealed, _ = plain.tuned(model.space, Target(model), 200, 150, rng)
    plain, annealed = (
        RunningEstimate.empty(8).adding(sampler.draw(model.space, Target(model), 1000, rng), rng)
        for sampler in (plain, annealed)
    )
    assert annealed.effective_size > 10 * plain.effective_size
    assert abs(annealed.log_z - 8 * log_normal(1, 0, np.hypot(1, 0.5))) < 4 * annealed.error


FUNNEL = Funnel(np.ones(3, bool), np.zeros(3), np.diag([1.0, 1.0, 0.0]), 2, np.array([0, 0, 0.1]))
EVERY_MOVE = [*MOVES, LocalStep(0.6), LocalStep(0.6, drift=False)]


def worst_p_value(proposal, move):
    rng = np.random.default_rng(4)
    chains = Chains(MODEL.space, proposal, Target(MODEL), exact_draws(rng), rng, funnel=FUNNEL)
    assert np.mean([chains.make(move).mean() for _ in range(15)]) > 0.05
    return min(stats.kstest(scores, "norm").pvalue for scores in normal_scores(chains.z))


@pytest.mark.parametrize("move", EVERY_MOVE, ids=lambda move: type(move).__name__)
def test_moves_keep_the_posterior(any_proposal, move):
    assert worst_p_value(any_proposal, move) > 1e-3


@pytest.mark.parametrize("move", EVERY_MOVE, ids=lambda move: type(move).__name__)
def test_that_check_catches_each_move_with_a_wrong_hastings_ratio(proposal, move):
    def propose(chains):
        offer = move.propose(chains)
        return offer._replace(log_ratio=offer.log_ratio + (offer.z - chains.z)[:, 0])

    assert worst_p_value(proposal, SimpleNamespace(propose=propose)) < 1e-6


def test_the_density_is_that_of_the_draws():
    """The prior's mass, by importance sampling, is one."""
    rng, wide = np.random.default_rng(5), round_proposal([0.3, 0, -0.3], 1.2)
    z = wide.draw(MODEL.space, 20_000, rng)
    weights = np.nan_to_num(np.exp(log_prior(z) - wide.log_density(MODEL.space, z)))
    assert weights.mean() == pytest.approx(1, abs=4 * stats.sem(weights))


def test_pieces_in_different_charts_keep_their_own_densities():
    z, (piece,) = exact_draws(np.random.default_rng(6)).z, round_proposal([0, 0, 0], 1.0).pieces
    charts = np.array([[1, 1, 0], [0, 1, 0], [0, 0, 0], [1, 0, 0]], bool)
    pieces = tuple(replace(piece, chart=chart) for chart in charts)
    separately = np.vstack([each.log_terms(MODEL.space, z) for each in pieces])
    together = Proposal(pieces, np.full(3, 8.0)).log_terms(MODEL.space, z)
    np.testing.assert_allclose(together, separately)


def test_balancing_keeps_the_spare_that_fills_a_hole_and_drops_the_rest():
    rng = np.random.default_rng(7)
    z = rng.normal(0, 0.3, (SIZE, 3)) + 2.0 * (rng.random((SIZE, 1)) < 0.05)
    near, far = (log_normal(z, centre, 0.3).sum(1) for centre in (0, 2))
    log_p = np.logaddexp(np.log(0.95) + near, np.log(0.05) + far)
    cloud = Cloud(z, log_p - log_prior(z), np.zeros(SIZE))
    fitted = round_proposal([0] * 3, 0.3)
    spares = [round_proposal([centre] * 3, 0.3).pieces[0] for centre in (2, -2)]
    mended = balanced(MODEL.space, fitted, spares, cloud)
    assert np.exp(mended.log_weights) == pytest.approx([0.95, 0.05], abs=0.02)
    before, after = (np.exp(log_p - q.log_density(MODEL.space, z)).mean() for q in (fitted, mended))
    assert before > 10
    assert after < 1.1


def test_points_on_a_line_cannot_make_a_component_singular():
    x = 1 + np.outer(np.linspace(0, 1, 500), np.arange(1.0, 6))
    mixture = Gaussians.standard(5)
    for _ in range(4):
        mixture = from_shares(x, np.ones((1, len(x))), mixture)
    np.testing.assert_allclose(mixture.whiteners[0] @ mixture.roots[0], np.eye(5), atol=1e-3)


def test_a_triangular_map_straightens_what_is_curved_and_leaves_the_rest_linear():
    noise = np.random.default_rng(8).normal(size=(4, SIZE))
    x = np.c_[
        noise[0],
        noise[0] + 0.1 * noise[1],
        noise[0] * (noise[0] + 0.1 * noise[1]) + 0.01 * noise[2],
        np.exp(noise[0]) * noise[3],
    ]
    fitted = fit_triangular(x, np.ones(SIZE), np.arange(4))
    assert [bend is not None for bend in fitted.bends[:3]] == [False, False, True]
    assert [curve is not None for curve in fitted.scale_curves] == [False, False, False, True]
    assert np.std(fitted.forward(x)[0] - noise.T, axis=0).max() < 0.1


@pytest.mark.parametrize("seed", range(10))
def test_the_scale_of_a_deep_funnel_comes_first(seed):
    x = np.random.default_rng(seed).normal(size=(2000, 8))
    x[:, :-1] *= np.exp(1.5 * x[:, -1:])
    assert causal_order(x / x.std(axis=0), np.ones(len(x)))[0] == 7


def test_linear_warps_fold_into_a_plain_mixture_of_the_same_density():
    rng = np.random.default_rng(9)
    z = 1 + rng.normal(size=(SIZE, 3)) @ rng.normal(size=(3, 3))
    frame = Affine.of(z.mean(axis=0), np.diag(z.std(axis=0)))
    straight = fit_triangular(frame.forward(z)[0], np.ones(SIZE), np.array([2, 0, 1]))
    piece = replace(round_proposal([0.3, 0, -0.3], 1.2).pieces[0], warps=(frame, straight))
    assert not piece.simplified().warps
    np.testing.assert_allclose(
        piece.simplified().log_terms(MODEL.space, z), piece.log_terms(MODEL.space, z), atol=1e-6
    )
