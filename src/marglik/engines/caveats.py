"""What an engine can say against its own answer."""

from marglik.verdict import Caveat

SIMPLIFY = (
    'Try effort="thorough", or restate the model so that its posterior is simpler: order '
    "interchangeable components, and remove parameters that the data cannot tell apart."
)
MORE_BUDGET = "Raise max_calls or max_time."
LIMIT_MARGIN = 0.5  # prior standard deviations: a posterior this near the floats' end presses on it


def cut_short() -> Caveat:
    cause = "The run ended before it could measure, so log Z and its error are rough guesses."
    return Caveat("cut_short", cause, MORE_BUDGET)


def search_cut_short() -> Caveat:
    cause = (
        "The budget was too small for the usual search, so a higher mode may have been missed. "
        "The error is widened to allow for one."
    )
    return Caveat("search_cut_short", cause, MORE_BUDGET)


def guess_taken() -> Caveat:
    cause = 'With effort="quick" the run went straight from `start` to a peak, and sought no other.'
    remedy = "If there may be other modes, leave out `start` or use the default effort."
    return Caveat("modes_not_searched", cause, remedy, blocks_trust=False)


def modes_unsettled(count: int) -> Caveat:
    cause = f"The search was still finding modes that matter when it stopped, with {count} found."
    return Caveat("modes_unsettled", cause, SIMPLIFY)


def chains_disagree(name: str) -> Caveat:
    cause = f"The chains disagree about {name!r}: they do not move between its values."
    return Caveat("chains_disagree", cause, SIMPLIFY)


def few_draws(effective: float) -> Caveat:
    cause = (
        f"The estimate rests on about {effective:.0f} effective draws, too few to know its error."
    )
    return Caveat("few_effective_draws", cause, f"{MORE_BUDGET} {SIMPLIFY}")


def heavy_tail(k: float) -> Caveat:
    cause = (
        f"A few huge importance weights decide log Z (Pareto k = {k:.2f}), so it may be too low."
    )
    return Caveat("heavy_tailed_weights", cause, f"Check that the evidence is finite. {SIMPLIFY}")


def unreached(share: float) -> Caveat:
    cause = f"{share:.0%} of the test chains lie where the draws did not reach."
    return Caveat("posterior_not_covered", cause, SIMPLIFY)


def funnel_not_followed() -> Caveat:
    return Caveat(
        "posterior_not_covered",
        "The posterior has a tail, such as the neck of a funnel, that the draws could not follow.",
        "Write effects with a weakly known scale as that scale times standard normal variables.",
    )


def divergences(share: float) -> Caveat:
    return Caveat(
        "posterior_not_covered",
        f"{share:.0%} of the test chains' trajectories broke down, so part of the posterior is too "
        "narrow for the draws to enter.",
        "Sum out any parameters that have a scale each, as under a horseshoe prior.",
    )


def wraps_around() -> Caveat:
    return Caveat(
        "posterior_not_covered",
        "The posterior runs off one end of a prior and returns at the other, where the draws did "
        "not reach.",
        f"If that parameter is an angle, centre its range on the posterior. {MORE_BUDGET}",
    )


def bridge_disagrees(gap: float) -> Caveat:
    cause = f"A bridge sampling estimate is {gap:.2f} nats higher, so the draws miss some mass."
    return Caveat("bridge_disagrees", cause, SIMPLIFY)


def annealing_disagrees(gap: float) -> Caveat:
    cause = f"Annealing from the prior gave {gap:.2f} nats more, so some modes were probably lost."
    return Caveat("annealing_disagrees", cause, SIMPLIFY)


def float_limit(description: str) -> Caveat:
    return Caveat(
        "prior_limit",
        f"The posterior presses on the end of what floats can hold: {description}.",
        "State the prior with marglik's own priors if it is a unit cube, or move it nearer the "
        "data; and check that the evidence is finite.",
    )


def draws_mismatch() -> Caveat:
    return Caveat(
        "draws_mismatch",
        "The draws do not look like this model's posterior.",
        "Check that they come from the same data, prior and likelihood, and that the chains "
        "converged; or call evidence(), which needs no draws.",
    )
