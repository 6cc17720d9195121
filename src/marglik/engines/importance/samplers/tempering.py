"""Explore by adaptive tempered sequential Monte Carlo (Del Moral, Doucet & Jasra 2006)."""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats
from marglik.engines.contract import Target
from marglik.engines.importance.modes.funnel import Funnel
from marglik.engines.importance.modes.peaks import Peaks
from marglik.engines.importance.moves.chains import Chains
from marglik.engines.importance.moves.schedule import mix
from marglik.engines.importance.proposals.fitting import fit_plain, followed
from marglik.engines.importance.proposals.proposal import Piece, Proposal, reach_of
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.gaussians import Gaussians
from marglik.numerics.weights import effective_size, log_mean, next_beta
from marglik.priors.spaces.space import LatentSpace

KEPT_SHARE = 0.45  # of the effective sample size, at each step
MEMORY = 0.35  # how much of their starting points the particles may keep after a step's moves
POOR_JUMP_RATE = 0.3  # below it, fitting more components pays
GOOD_JUMP_RATE = 0.65  # above it, the mixture need only follow the particles
MOST_STEPS = 2000


@dataclass(frozen=True)
class Tempering:
    """`path` has a row (beta, log Z, mean log L) for each step."""

    particles: Cloud
    piece: Piece
    path: Floats
    variance: float
    step: float = 0.5
    jump_rate: float = 1.0
    worst_memory: float = 0.0

    @property
    def beta(self) -> float:
        return float(self.path[-1, 0])

    @property
    def log_z(self) -> float:
        return float(self.path[-1, 1])


def prior_piece(ndim: int) -> Piece:
    return Piece(np.zeros(ndim, bool), (), Gaussians.standard(ndim))


def begin(allowed: Cloud, log_allowed_share: float) -> Tempering:
    """Start from the allowed points among some draws from the prior."""
    path = np.array([[0.0, log_allowed_share, allowed.log_l.mean()]])
    variance = (1 - np.exp(log_allowed_share)) / len(allowed)
    return Tempering(allowed, prior_piece(allowed.z.shape[1]), path, variance)


def advance(
    state: Tempering,
    space: LatentSpace,
    target: Target,
    peaks: Peaks,
    size: int,
    rng: np.random.Generator,
) -> Tempering:
    """Raise beta, reweight, refit, resample and move."""
    cloud = state.particles
    beta = next_beta(cloud.log_l, state.beta, KEPT_SHARE) if len(state.path) < MOST_STEPS else 1.0
    cloud = cloud.weighted((beta - state.beta) * cloud.log_l)
    log_z = state.log_z + log_mean(cloud.log_w)
    variance = 1 / effective_size(cloud.log_w) - 1 / len(cloud)

    sample, funnel = cloud.distinct().counted(), None
    if state.beta > 0 and beta < 1 and state.jump_rate > GOOD_JUMP_RATE:
        piece = followed(space, sample, state.piece)
    else:
        piece = fit_plain(space, sample, [state.piece], state.jump_rate < POOR_JUMP_RATE)
        funnel = Funnel.fit(space, peaks, cloud)
    proposal = Proposal.of([piece], reach_of(cloud.z))
    chains = Chains(space, proposal, target, cloud.resampled(size, rng), rng, beta, funnel)
    step, jump_rate, memory = mix(chains, state.step, MEMORY, 10 + space.ndim // 3)

    path = np.vstack([state.path, [beta, log_z, chains.log_l.mean()]])
    worst = max(memory, state.worst_memory)
    return Tempering(chains.cloud, piece, path, state.variance + variance, step, jump_rate, worst)
