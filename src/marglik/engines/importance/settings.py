"""The numbers that set the engine's policy: what each effort buys, and when a stage has done."""

from dataclasses import dataclass

from marglik.engines.contract import Effort


@dataclass(frozen=True)
class Sizes:
    survey: int  # first draws from the prior
    longest_survey: int  # how many to try before concluding that nothing is allowed
    climbs: int  # optimiser starts in each round of the search
    sweep: int  # scattered points that a round picks its starts from
    search_rounds: int
    particles: int
    pilot: int
    test_chains: int
    test_steps: int
    smallest_measure: int
    thoroughness: float  # scales the points that the targeted searches try
    always_temper: bool = False


SIZES: dict[Effort, Sizes] = {
    "quick": Sizes(200, 100_000, 4, 0, 4, 300, 500, 60, 8, 1500, 0.4),
    "normal": Sizes(1000, 1_000_000, 10, 5000, 8, 500, 1000, 200, 12, 4000, 1),
    "thorough": Sizes(10_000, 5_000_000, 40, 150_000, 10, 3000, 3000, 600, 30, 10_000, 4, True),
}

# Searching
FEWEST_ALLOWED = 30  # draws from the prior; fewer cannot start tempering
LAPLACE_EFFICIENCY = 0.15  # a peak whose Laplace approximation does this well needs no tempering
MOST_TEMPERED_DIMENSIONS = 30  # beyond it, a lone peak is refined directly however poor its shape
CLIMBING_SHARE = 0.5  # of the calls that are left, so that a search leaves some to measure with
NEGLIGIBLE_MASS = 2e-3  # of the posterior; well under the default tol
RUGGED_ROUNDS = 2  # further rounds that must find nothing, where peaks are many or unlike
TRIALS_PER_ELEMENT = 12  # of a scan; some of these also have the right phase, if there is one
FEWEST_TRIALS_PER_ELEMENT = 4  # a scan that the budget cuts below this is not finished
FINE_SCAN = 100  # elements; once so many are scanned, further rounds of multistart add little
FOREST_PEAK = 1e-4  # of the mass in peaks: the least that counts toward a forest of them
DISCOVERY = 2.0  # nats by which a new peak must outweigh the best, for the searches to be repeated
RIVAL_SHARE = 0.01  # of the mass in peaks
DWARFED = 10.0  # nats; ground with this much less mass than a peak cannot matter
MOST_KEPT_PEAKS = 20  # when a search is made again; each costs a climb
MOST_REPEATS = 6  # of each targeted search, on average

# Fitting
LOOSEST_FIT = 0.01  # a tol; rougher fits miss ground that neither draws nor test chains reveal
PILOT_GROWTH, LARGEST_PILOT = 1.5, 30_000  # a hard posterior needs more draws to learn from
MOST_FITS = 12  # of mixtures; each retry may add two
FOREST_FITS = 3  # the same, where only the floor under a forest of peaks is left to fit
MOST_TRAINING_ROUNDS = 16
PROGRESS = 0.75  # a round that keeps more of the weights' variance than this has stalled
SETTLED_GAIN = 1.5  # of tol: the new mass that a round of training may reach and be the last
ANNEALING_VARIANCE = 300.0  # of the weights; above it, annealed draws are cheaper than plain ones

# Measuring
AIM = 0.72  # of tol: a pilot's variance is uncertain, and the audit adds to the error
FIRST_PLAN = 500_000  # calls, after a scan; if more are needed, these say how many
REACHED_SHARE = 1 / 30  # a weight above this share of the planned total is as good as unreached
MOST_RETRIES = 5  # returns to fitting; a posterior that defeats these is reported, not chased
LONGEST_EXTENSION = 4.0  # a measurement that needs more times its draws needs a better proposal
BLIND_SPOT = 0.55  # of tol: the mass that tails too thin for the test chains may hold
