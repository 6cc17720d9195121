"""Everything that the atoms engine can say against its own answer."""

from marglik.engines.caveats import MORE_BUDGET
from marglik.verdict import Caveat

SLOWER = 'Try effort="thorough" with a larger budget, or narrower priors on the atoms.'

UNFINISHED = Caveat(
    "runs_unfinished",
    "The budget ran out before independent runs could measure and check the error.",
    MORE_BUDGET,
)
SEARCH_CUT_SHORT = Caveat(
    "search_cut_short",
    "The budget ran out before the search for atoms had reached the likelihood's resolution, and "
    "the runs had used what it found. A narrow peak may have been missed.",
    f"{MORE_BUDGET} Or narrow the prior of the attribute that has many peaks.",
)
RUNS_DISAGREE = Caveat(
    "runs_disagree",
    "Independent runs ended with different atoms, and too few of them carry the weight to say "
    "which are right.",
    SLOWER,
)
STILL_DRIFTING = Caveat(
    "still_drifting",
    "The fit or the number of atoms was still changing when the runs ended.",
    SLOWER,
)
ANNEALING_LAGS = Caveat(
    "annealing_lags",
    "Annealing missed evidence that is found from the posterior's side, as happens at a phase "
    "transition.",
    SLOWER,
)
EVIDENCE_MISSED = Caveat(
    "evidence_missed",
    "An earlier search found more evidence than the final runs did, so they have missed a mode.",
    SLOWER,
)


def runs_scattered(scatter: float) -> Caveat:
    cause = f"The runs' log Z scatter by {scatter:.2g}, so a rare run could outweigh them all."
    return Caveat("runs_scattered", cause, SLOWER)


def bridge_disagrees(annealed: object, bridged: object) -> Caveat:
    cause = f"Annealing gives log Z = {annealed}, but bridge sampling gives {bridged}."
    return Caveat("bridge_disagrees", cause, SLOWER)


def too_many_atoms(name: str, most: int) -> Caveat:
    cause = f"{name!r} reached {most} atoms, the most that marglik can hold."
    return Caveat("too_many_atoms", cause, "Use fewer, larger components.")


def count_at_limit(name: str, most: int, mass: float) -> Caveat:
    cause = f"{mass:.0%} of the posterior has {most} atoms in {name!r}, the most its prior allows."
    remedy = "If there could be more, raise that limit."
    return Caveat("count_at_limit", cause, remedy, blocks_trust=False)
