"""Group terms in the families that are not gaussian: how to integrate, and whether that held."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from marglik.arrays import Floats, Values
from marglik.models._regression.design import Design
from marglik.models._regression.glm import Setup
from marglik.models._regression.laplace import laplace
from marglik.models._regression.links import LINKS
from marglik.models._regression.mixed.batches import chunks, joined
from marglik.models._regression.mixed.centring import PartlyCentred
from marglik.models._regression.mixed.elimination import CHUNK_CELLS, sparse_design
from marglik.models._regression.mixed.joint import Joint
from marglik.models._regression.mixed.quadrature import Quadrature
from marglik.models._regression.mixed.spreads import Spread, effect_labels, keeps_effects
from marglik.models._regression.parts import Parts
from marglik.models._regression.priors import Choices
from marglik.models._regression.scatter import Scatter
from marglik.numerics.weights import log_mean
from marglik.priors.spaces.joint import JointPrior
from marglik.verdict import Caveat

# Nodes an axis to try, for one effect a group and for two. The last is only a yardstick.
ORDERS = {
    1: (3, 5, 7, 9, 12, 16, 21, 28, 38, 52, 72, 100, 140, 200),
    2: (3, 5, 7, 9, 12, 16, 21, 28, 38),
}
PILOT_ORDER = {1: 9, 2: 5}
# What the rule may cost log Z: a thirtieth of the default tol.
QUADRATURE_NATS = 3e-4
PROBES, PROBE_WIDTH = 32, 1.3
REVIEW_DRAWS, SHARE_OF_ERROR = 100, 0.5
# For the check of scatter, effects are fitted under a prior this many times the link's scale.
LOOSE_SD = 3.0
FIT_STEPS = 25


def generalised_parts(design: Design, choices: Choices) -> Parts:
    setup = Setup.of(design, choices)
    spreads = [Spread(each, design, choices, setup.link.scale) for each in design.groupings]
    priors = {**setup.coefficients.priors, **setup.link.priors}
    for each in spreads:
        priors |= each.priors
    options: dict[str, Any] = {"labels": effect_labels(design)}
    likelihood: Quadrature | Joint | None = _quadrature(setup, spreads, priors)
    effects: Callable[[Values], list[Floats]]
    reduction = None
    if isinstance(likelihood, Quadrature):
        reviews, effects = [partial(_review, likelihood)], partial(_listed, likelihood.draws)
    else:
        likelihood = Joint(setup, spreads)
        reviews, effects = [], likelihood.effects
        priors |= likelihood.priors
        options["gradient"] = likelihood.gradient
        weights = setup.rows.weights * setup.link.typical_weight(setup.level, setup.rows.y)
        reduction = partial(PartlyCentred, likelihood, priors, weights)
    derived = partial(_derived, setup, spreads, effects if keeps_effects(design) else None)
    return Parts(
        *(priors, likelihood, setup.coefficients, setup.link, derived),
        scatter=_scatter(setup) if choices.family in LINKS else None,
        reviews=reviews,
        other_prior_names=[name for each in spreads for name in each.accepted],
        options=options,
        reduction=reduction,
    )


def _quadrature(
    setup: Setup, spreads: list[Spread], priors: Mapping[str, Any]
) -> Quadrature | None:
    """With the fewest nodes that are exact about the posterior's peak, if any number is."""
    size = len(spreads[0].sd_names)
    if len(spreads) > 1 or size not in ORDERS:
        return None
    likelihood, space = Quadrature(setup, spreads[0], PILOT_ORDER[size]), JointPrior(priors)
    peak, root = laplace(lambda points: likelihood(space.values(points)), space.ndim)
    likelihood.start_from(space.values(peak[None]))
    normals = np.random.default_rng(0).standard_normal((PROBES, space.ndim))
    probes = space.values(peak + PROBE_WIDTH * normals @ root.T)
    coarse = likelihood(probes, ORDERS[size][0])
    for order, finer in zip(ORDERS[size], ORDERS[size][1:], strict=False):
        fine = likelihood(probes, finer)
        with np.errstate(invalid="ignore"):
            if np.nanmean(np.abs(fine - coarse)) < QUADRATURE_NATS:
                likelihood.order = order
                return likelihood
        coarse = fine
    return None


def _review(likelihood: Quadrature, result: Any) -> list[Caveat]:
    """Measure, on the posterior itself, what twice the nodes would do to log Z."""
    draws = result.draws(REVIEW_DRAWS, rng=0)
    shift = log_mean(likelihood(draws, 2 * likelihood.order + 1) - likelihood(draws))
    if abs(shift) <= SHARE_OF_ERROR * result.log_z_error:
        return []
    cause = (
        f"A finer integral over the effects of {likelihood.spread.grouping.name!r} moves log Z by "
        f"{shift:.2g}, which the error does not cover."
    )
    return [Caveat("quadrature_inexact", cause, "Ask for a tol of several times that.")]


def _listed(draws: Callable[[Values], Floats], values: Values) -> list[Floats]:
    return [draws(values)]


def _derived(
    setup: Setup,
    spreads: list[Spread],
    effects: Callable[[Values], list[Floats]] | None,
    values: Values,
) -> Values:
    def of_chunk(chunk: Values) -> Values:
        derived = setup.derived(chunk)
        for at, own in enumerate(effects(chunk) if effects else [None] * len(spreads)):
            derived |= spreads[at].derived(chunk, own)
        return derived

    size = CHUNK_CELLS // sum(each.grouping.n_effects for each in spreads)
    return joined(map(of_chunk, chunks(values, size)))


def _scatter(setup: Setup) -> Scatter | None:
    """What is left within the groups, once their effects are fitted almost freely."""
    design, rows, response = setup.design, setup.rows, setup.design.response
    n_fitted = len(design.names) + sum(each.n_effects for each in design.groupings)
    if n_fitted >= design.n_rows:
        return None
    if setup.link is not LINKS["poisson"] and response.trials is None:
        return Scatter(1.0, 0.0, "trials")
    pieces = [sparse.csr_array(design.matrix / np.sqrt(np.square(design.matrix).mean(axis=0)))]
    for each in design.groupings:
        scaled = replace(each, matrix=each.matrix / np.sqrt(np.square(each.matrix).mean(axis=0)))
        places = np.arange(each.n_effects).reshape(len(each.labels), -1)
        pieces.append(sparse_design(scaled, places, each.n_effects))
    whole = sparse.hstack(pieces, format="csr")
    columns, fit = whole[setup.source], np.zeros(n_fitted)
    penalty = sparse.eye_array(n_fitted) / (LOOSE_SD * setup.link.scale) ** 2
    for _ in range(FIT_STEPS):
        slope, weight = setup.link.slope_and_weight(
            setup.level + rows.offset + columns @ fit, rows.y
        )
        curvature = columns.T @ (sparse.diags_array(weight * rows.weights) @ columns) + penalty
        pull = columns.T @ (slope * rows.weights) - penalty @ fit
        step, _ = sparse.linalg.cg(
            curvature, pull, maxiter=200, M=sparse.diags_array(1 / curvature.diagonal())
        )
        longest = np.abs(columns @ step).max()
        fit += step / max(np.sqrt(longest), longest / 4, 1)
        if longest < 1e-3:
            break
    eta = setup.level + design.offset + whole @ fit
    return Scatter.of_counts(response, setup.link, eta, n_fitted, may_be_low=True)
