"""One test for every move: started from exact draws, it must leave their distribution alone.

Exact draws from the posterior come by rejection from the prior.
"""

import pkgutil
from dataclasses import dataclass, is_dataclass, replace
from functools import cache
from importlib import import_module

import numpy as np
import pytest
from scipy import stats

import marglik as ml
from marglik.engines.atoms import moves
from marglik.engines.atoms.compiled.mover import linear_mover
from marglik.engines.atoms.moves.birth import BirthOrDeath
from marglik.engines.atoms.moves.guide import Guide
from marglik.engines.atoms.moves.sweep import GeneralMover
from marglik.engines.atoms.moves.walk import Anchor, Walk
from marglik.numerics.gaussians import Gaussians

# With this many, the control at the end is expected to be 8 standard errors out.
PARTICLES = 24_000
# A linear model's draws cost far more.
LINEAR_PARTICLES = 3000
# Some thousand comparisons are made in all.
LIMIT = 4.5


def general_model():
    def log_likelihood(p):
        lines, spots = p["lines"], p["spots"]
        flux = lines["flux"] * lines.active
        miss = [
            flux.sum(axis=1) - 3,
            (flux * lines["x"]).sum(axis=1) - 1 - p["offset"],
            (spots["size"] * spots.active).sum(axis=1) - p["offset"] - 1,
        ]
        return -0.5 * np.square(miss).sum(axis=0)

    lines = {"x": ml.Uniform(0, 1), "flux": lambda p: ml.Exponential(mean=p["unit"])}
    prior = {
        "unit": ml.LogNormal(0, 0.5),
        "offset": ml.Normal(0, 1),
        "lines": ml.Atoms(lines, stats.poisson(2.5), max_count=7),
        "spots": ml.Atoms({"size": ml.Normal(0.5, 1)}, {0: 0.3, 1: 0.2, 2: 0.2, 5: 0.3}),
    }
    return ml.Model(prior, log_likelihood, vectorized=True)


def scattered(x, y):
    first = int(3 * x)
    return np.array([3, first, 3]), np.array([[y, 1.0, 0.2], [0.1, x, 0.0]])


def linear_model(name):
    x = np.arange(4.0)
    lines = ml.Atoms({"x": ml.Uniform(0, 3), "width": ml.LogUniform(1, 4)}, stats.poisson(2))
    prior = {"unit": ml.LogNormal(0, 0.3), "level": ml.Uniform(0.3, 1), "lines": lines}
    shared = {"constants": x, "flux_unit": "unit", "background": lambda p: p["level"]}
    if name == "poisson":
        return ml.LinearModel(prior, [1, 4, np.nan, 0], "gaussian", noise="poisson", **shared)
    prior |= {"level": ml.Normal([0.5, 0], 0.5), "noise": ml.Uniform(1, 1.5)}
    shared["background"] = lambda p: p["level"] @ np.array([np.ones(4), x / 2 - 0.3])
    shared["noise"] = lambda p: p["noise"][:, None] * [1, 0.8, 1, 1.2]
    if name == "shared width":
        prior |= {
            "width": ml.LogUniform(1, 4),
            "lines": ml.Atoms({"x": ml.Uniform(0, 3)}, range(5)),
        }
        # A coordinate of the background that also shapes the lines must not be integrated out.
        shared["shared"] = lambda p: np.column_stack([p["width"], p["level"][:, 1]])
        return ml.LinearModel(prior, [1, 3, 2, 0], "gaussian", **shared)
    if name == "two fluxes":
        prior["lines"] = ml.Atoms({"x": ml.Uniform(0, 1), "y": ml.Integer(0, 2)}, range(5))
        return ml.LinearModel(prior, [2, 0, 1, 3], scattered, n_fluxes=2, prob_on=0.7, **shared)
    prob_on = 1.0 if name == "exponential" else 0.6
    return ml.LinearModel(prior, [1, 3, 2, 0], "gaussian", flux=name, prob_on=prob_on, **shared)


@cache
def setting(name, beta, anchored=False):
    """A model, exact draws from its tempered posterior, and a guide from other draws."""
    model, rng = (
        general_model() if name == "general" else linear_model(name),
        np.random.default_rng(1),
    )
    n = PARTICLES if name == "general" else LINEAR_PARTICLES
    points = model.space.sample((30 if beta else 2) * n, rng)
    anchor = Anchor(np.array([0.5, 0.0]), np.array([0.6, 1.0])) if anchored else None
    log_l = model.evaluate(points)
    log_chance = beta * log_l + ((1 - beta) * anchor.log_pull(points) if anchor else 0)
    kept = np.flatnonzero(np.log(rng.random(len(points))) < log_chance - log_chance.max())
    assert len(kept) > n / 2
    rows = kept[100:][:n]
    births = (some_peaks(),) if name in ("general", "exponential", "poisson", "two fluxes") else ()
    return model, points[rows], log_l[rows], anchor, Guide(model.space, points[kept[:100]], births)


def some_peaks():
    """As a search might hand them to the births of the first family."""
    roots = [[[0.2, 0], [0.15, 0.1]], [[0.05, 0.02], [0, 0.6]], [[0.7, 0], [-0.3, 0.5]]]
    means = [[0.5, -0.3], [-1, 0.4], [0, 1]]
    return Gaussians.of(np.log([0.5, 0.2, 0.3]), np.array(means), np.array(roots))


def features(walk):
    space, points = walk.space, walk.points
    ordinary = points[:, : space.n_ordinary]
    columns = [walk.log_l, *ordinary.T, *np.square(ordinary).T]
    for family in space.families:
        counts, active = family.counts(points), family.active(points)
        columns += [counts, counts**2, counts == 1]
        for latent in np.moveaxis(family.atoms(points), 2, 0) * active:
            columns += [latent.sum(axis=1), np.square(latent).sum(axis=1), latent.sum(axis=1) ** 2]
    return np.array(columns, dtype=float)


def largest_shift(move, name, beta, rounds, anchored=False, seed=2):
    """In standard errors of the change in each feature's mean."""
    model, points, log_l, anchor, guide = setting(name, beta, anchored)
    rng = np.random.default_rng(seed)
    walk = Walk(model.space, model.evaluate, points.copy(), log_l.copy(), beta, anchor, guide, rng)
    before = features(walk)
    for _ in range(rounds):
        move(walk, np.full(move.n_scales, 0.6))
    np.testing.assert_allclose(walk.log_l, model.evaluate(walk.points), atol=1e-6)
    change = features(walk) - before
    assert (np.abs(change) > 1e-6).any(axis=0).mean() > 0.05, "the move hardly moved"
    errors = change.std(axis=1) / np.sqrt(change.shape[1]) + 1e-7
    return np.abs(change.mean(axis=1) / errors).max()


MOVES = GeneralMover(general_model().space).moves


def test_every_move_that_is_written_is_listed_and_so_tested():
    written = {
        kind
        for module in pkgutil.iter_modules(moves.__path__, f"{moves.__name__}.")
        for kind in vars(import_module(module.name)).values()
        if is_dataclass(kind) and hasattr(kind, "repeats")
    }
    assert written == set(map(type, MOVES))


@pytest.mark.parametrize("beta", [0.0, 1.0])
@pytest.mark.parametrize("move", MOVES, ids=lambda move: type(move).__name__)
def test_a_move_leaves_the_prior_and_the_posterior_unchanged(move, beta):
    assert largest_shift(move, "general", beta, rounds=12) < LIMIT


@pytest.mark.parametrize(
    "move", [m for m in MOVES if not hasattr(m, "family")], ids=lambda m: type(m).__name__
)
def test_a_move_leaves_an_anchored_distribution_unchanged(move):
    assert largest_shift(move, "general", 0.4, rounds=8, anchored=True) < LIMIT


@pytest.mark.parametrize("beta", [0.0, 1.0])
@pytest.mark.parametrize(
    "name",
    ["exponential", "fixed", "two_sided", "gaussian", "poisson", "two fluxes", "shared width"],
)
def test_each_compiled_move_leaves_the_prior_and_the_posterior_unchanged(name, beta):
    mover = linear_mover(setting(name, beta)[0])
    for only in np.eye(mover.chain.n_scales):
        assert largest_shift(replace(mover.chain, menu=3 * only), name, beta, rounds=1) < LIMIT, (
            only
        )
    assert (
        largest_shift(mover.moves[-1], name if name != "fixed" else "gaussian", beta, rounds=3)
        < LIMIT
    )


@dataclass(frozen=True)
class CarelessBirth(BirthOrDeath):
    def __call__(self, walk, scales):
        offer = walk.offer
        walk.offer = lambda rows, proposed, log_ratio: offer(rows, proposed, 0.8 * log_ratio)
        rate = super().__call__(walk, scales)
        del walk.offer
        return rate


@pytest.mark.parametrize("seed", range(5))
def test_the_test_catches_a_slightly_wrong_move(seed):
    careless = CarelessBirth(MOVES[0].family)
    assert largest_shift(careless, "general", 0.0, rounds=12, seed=seed) > LIMIT
