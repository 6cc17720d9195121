"""Mend a fitted proposal where known posterior points would weigh too much.

A fit maximises likelihood, which hardly notices a thin tail that it leaves out, but the variance
of the weights comes mostly from there.
"""

from dataclasses import replace

import numpy as np

from marglik.arrays import Floats
from marglik.engines.importance.proposals.proposal import Part, Piece, Proposal
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.weights import relative_terms
from marglik.priors.spaces.space import LatentSpace

HEAVIEST = 6.0  # log of a weight over the median
FITTED_SHARE = 0.5  # keeps the weights of the fit, whatever these points say
SMALLEST_PIECE = 0.025
SMALLEST_COMPONENT = 1e-3
ITERATIONS = 15


def balanced(space: LatentSpace, fitted: Proposal, spares: list[Piece], cloud: Cloud) -> Proposal:
    """Add those components of the spare pieces that lower the variance of the weights."""
    pieces = [*fitted.pieces, *spares]
    every = Proposal(tuple(pieces), fitted.reach)
    terms = np.maximum(every.log_terms(space, cloud.z) - every.log_weights[:, None], -1e300)
    own = np.zeros(len(terms))
    own[: len(fitted.log_weights)] = FITTED_SHARE * np.exp(fitted.log_weights)
    weights = own + _least_variance(terms, own, cloud)
    kept: list[Part] = []
    edges = np.cumsum([len(piece.log_weights) for piece in pieces])[:-1]
    for index, (piece, shares) in enumerate(zip(pieces, np.split(weights, edges), strict=True)):
        log_weights = np.log(shares + 1e-300)
        if not isinstance(piece, Piece):
            kept.append(piece.scaled(log_weights - piece.log_weights))
            continue
        gaussians = replace(piece.gaussians, log_weights=log_weights)
        if index < len(fitted.pieces):
            kept.append(replace(piece, gaussians=gaussians))
        elif shares[useful := shares > SMALLEST_COMPONENT].sum() > SMALLEST_PIECE:
            kept.append(replace(piece, gaussians=gaussians[useful]))
    return Proposal.of(kept, fitted.reach)


def _least_variance(log_densities: Floats, fixed: Floats, cloud: Cloud) -> Floats:
    """Weights to add to `fixed`, to minimise the mean of p / q. It is convex (He & Owen 2014)."""
    top, ratios = relative_terms(log_densities)
    densities, log_needs = ratios.astype(float), cloud.log_w + cloud.log_p - top
    # A point that no component reaches must not take all the weight.
    ceiling = np.median(cloud.log_p - top) + HEAVIEST
    needs = np.exp(np.minimum(log_needs, cloud.log_w + ceiling) - ceiling)
    spare = 1 - fixed.sum()
    weights = np.full(len(fixed), spare / len(fixed))
    for _ in range(ITERATIONS):
        weights *= densities @ (needs / ((fixed + weights) @ densities) ** 2) + 1e-300
        weights *= spare / weights.sum()
    return weights
