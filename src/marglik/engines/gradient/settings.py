"""The numbers that set the engine's policy: what each effort buys, and when a stage has done."""

from dataclasses import dataclass

from marglik.engines.contract import Effort


@dataclass(frozen=True)
class Sizes:
    starts: int  # walkers that set out from the prior
    tempering: int  # transitions in which they reach the posterior
    passes: int  # how many of them may each lead to a mode of its own


SIZES: dict[Effort, Sizes] = {
    "quick": Sizes(32, 24, 4),
    "normal": Sizes(64, 32, 10),
    "thorough": Sizes(256, 96, 30),
}
CHAINS = 64  # fewer would not repay the fixed cost of a batch

# Searching
TRANSITIONS_AT_ONCE = 4
SETTLING = 8  # transitions at the posterior, after tempering
MOST_STARTS_TRIED = 20_000  # before concluding that nothing is allowed
LONGEST_HOMING = 32  # transitions in which a walker may reach a fitted mode
FEWEST_ARRIVALS = 3  # a mode that fewer walkers found suggests others that none did (Good 1953)
DRY_PASSES = 3  # that find nothing that matters, before the other strays are left
LEAST_SHARE_HOME = 1 / 8  # of the walkers; where fewer reach the mass, the ground is too rugged
NEGLIGIBLE_MODE = 10.0  # nats below the best

# Fitting
MOST_ROUNDS = 24
ADAPTING = 3  # transitions under each new map, before its draws count
CALLS_PER_CHAIN = 64  # in a round
FEWEST_LOOKS, MOST_LOOKS = 8, 16  # draws kept from each chain in a round
SAMPLE_FLOATS = 300_000  # with more than this, a fit costs more than its draws
GOOD_VARIANCE = 0.4  # of the log weights; a better map would save less than its round costs
PROGRESS = 0.7  # a round that keeps more of that variance than this has stalled
FROZEN_SHARE = 0.7  # of a coordinate's variance; with more between chains, they do not mix

# Measuring
ANNEALED_VARIANCE = 0.5  # of the log weights; more saves few calls, and lengthens their tail
FEWEST_TRANSITIONS, MOST_TRANSITIONS = 2, 2000  # some are needed to reach tails that the map lacks
MOST_PILOTS = 4
FEWEST_DRAWS = 1024
AIM = 0.82  # of tol
BLIND_SPOT = 0.45  # of tol: the mass that tails too thin for the test chains may hold
USUAL_TOL = 0.01  # a larger one shortens no check, so it does not widen the blind spot
MOST_DIVERGENT = 0.05  # of the test chains' trajectories; more show a wall that hides mass
MOST_UNSEEN = 0.03  # of the posterior; a rough allowance for more than this is not to be trusted
MOST_RETRIES = 2  # returns to fitting; a posterior that defeats these is reported, not chased
LONGEST_EXTENSION = 4.0  # times its draws
