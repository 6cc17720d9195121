"""The numbers that set the engine's policy: what each effort buys, and when a stage has done."""

from dataclasses import dataclass

from marglik.engines.contract import Effort


@dataclass(frozen=True)
class Sizes:
    survey: int = 1000  # first draws from the prior
    longest_survey: int = 1_000_000  # how many to try before concluding that nothing is allowed
    climbs: int = 10  # optimiser starts in each round of the search
    sweep: int = 5000  # scattered points that a round picks its starts from
    search_rounds: int = 8
    thoroughness: float = 1  # scales the points that the targeted searches try
    rays: int = 8  # along which a broad base under the peak is looked for
    laplace_trial: int = 256
    laplace_miss: float = (
        1.2  # nats by which its typical and its heavy draws may differ from a Gaussian
    )
    particles: int = 500
    pilot: int = 1000
    followed: int = 8  # heavy points, uphill
    test_chains: int = 200
    test_steps: int = 12
    smallest_measure: int = 2500
    always_temper: bool = False
    is_brief: bool = (
        False  # whether a full guess, or a lone Gaussian peak, may cut the search short
    )


SIZES: dict[Effort, Sizes] = {
    # Its batches are multiples of 32, to keep as many workers busy.
    "quick": Sizes(
        survey=64,
        longest_survey=100_000,
        climbs=4,
        sweep=1200,
        search_rounds=4,
        thoroughness=0.4,
        rays=4,
        laplace_trial=64,
        laplace_miss=2.0,
        particles=300,
        pilot=64,
        followed=1,
        test_chains=32,
        test_steps=8,
        smallest_measure=192,
        is_brief=True,
    ),
    "normal": Sizes(),
    "thorough": Sizes(
        survey=10_000,
        longest_survey=5_000_000,
        climbs=40,
        sweep=150_000,
        search_rounds=10,
        thoroughness=4,
        particles=3000,
        pilot=3000,
        test_chains=600,
        test_steps=30,
        smallest_measure=10_000,
        always_temper=True,
    ),
}

# Searching
FEWEST_ALLOWED = 30  # draws from the prior; fewer cannot start tempering
FEW_PEAKS = 6  # with more, climbers are not trusted to have met the best
SWEPT_DIMENSIONS = 3  # in so few, a sweep sees all that tempering would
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
FEWEST_DRAWS = 192  # for each unit of the weights' mean square, however large tol is
AIM = 0.72  # of tol: a pilot's variance is uncertain, and the audit adds to the error
FIRST_PLAN = 500_000  # calls, after a scan; if more are needed, these say how many
REACHED_SHARE = 1 / 30  # a weight above this share of the planned total is as good as unreached
MOST_RETRIES = 5  # returns to fitting; a posterior that defeats these is reported, not chased
LONGEST_EXTENSION = 4.0  # a measurement that needs more times its draws needs a better proposal
BLIND_SPOT = 0.55  # of tol: the mass that tails too thin for the test chains may hold
