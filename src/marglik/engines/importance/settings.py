"""What each level of effort buys."""

from dataclasses import dataclass

from marglik.engines.contract import Effort


@dataclass(frozen=True)
class Sizes:
    survey: int  # first draws from the prior
    longest_survey: int  # how many to try before concluding that nothing is allowed
    climbs: int  # optimiser starts in each scouting round
    sweep: int  # scattered points that a scouting round picks its starts from
    scouting_rounds: int
    particles: int
    pilot: int
    witnesses: int
    witness_steps: int
    smallest_measure: int
    always_temper: bool = False


SIZES: dict[Effort, Sizes] = {
    "quick": Sizes(200, 100_000, 4, 0, 4, 300, 500, 60, 8, 1500),
    "normal": Sizes(1000, 1_000_000, 10, 5000, 8, 500, 1000, 200, 12, 4000),
    "thorough": Sizes(10_000, 5_000_000, 40, 150_000, 10, 3000, 3000, 600, 30, 10_000, True),
}
