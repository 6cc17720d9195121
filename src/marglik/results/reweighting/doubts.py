"""The caveats that a change of prior can earn."""

from marglik.text.words import listed
from marglik.verdict import Caveat

MANY_PEAKS, NOT_FALLING, UNKNOWN_SHAPE = (
    "prior_past_peaks",
    "prior_past_plateau",
    "prior_past_search",
)
PAST_SEARCH = {
    MANY_PEAKS: "the likelihood has more than one peak",
    NOT_FALLING: "the likelihood was not falling toward it",
    UNKNOWN_SHAPE: "the shape of the likelihood out there is not known",
}
IN_BRIEF = {
    "prior_too_far": "too few of the draws lie under such a prior",
    "prior_past_edge": "the posterior reaches the edge of the stated prior",
    "prior_past_draws": "the likelihood has not died away where the draws end",
    "prior_not_saved": "the stated prior was code, which is not saved",
    "constraint_share_unknown": "the share that the constraint allows is not known",
    **{code: f"that ground was never searched, and {why}" for code, why in PAST_SEARCH.items()},
}
CODES = (*IN_BRIEF, "assumes_no_new_mode")
RUN_AGAIN = "A new run is needed, under the new prior."
BEFORE_SAVING = "Reweight the result before saving it, or make a new run."


def prior_too_far(names: list[str], detail: str) -> Caveat:
    cause = f"The draws cannot support the new prior of {listed(names)}: {detail}."
    return Caveat("prior_too_far", cause, RUN_AGAIN)


def prior_past_edge(name: str) -> Caveat:
    cause = (
        f"The new prior of {name!r} allows values that the old one did not, and the draws "
        "approach the old edge: the posterior may go on beyond it."
    )
    return Caveat("prior_past_edge", cause, RUN_AGAIN)


def prior_past_draws(name: str) -> Caveat:
    cause = (
        f"The new prior of {name!r} reaches past the outermost draws, where the likelihood has "
        "not died away."
    )
    return Caveat("prior_past_draws", cause, RUN_AGAIN)


def prior_past_search(name: str, code: str) -> Caveat:
    cause = (
        f"The new prior of {name!r} puts mass on ground that the run never searched, and "
        f"{PAST_SEARCH[code]}. A higher peak may lie there."
    )
    return Caveat(code, cause, RUN_AGAIN)


def prior_not_saved(name: str) -> Caveat:
    cause = (
        f"The old prior of {name!r} was code, which is not saved, so there is no telling whether "
        "the new one reaches past it."
    )
    return Caveat("prior_not_saved", cause, BEFORE_SAVING)


def constraint_not_saved() -> Caveat:
    cause = "The constraint was code, which is not saved, so the new prior cannot be normalised."
    return Caveat("constraint_share_unknown", cause, BEFORE_SAVING)


def constraint_too_tight(allowed: int, tried: int) -> Caveat:
    cause = f"The constraint allowed only {allowed} of {tried:,} draws from the new prior."
    return Caveat("constraint_share_unknown", cause, RUN_AGAIN)


def assumes_no_new_mode(name: str) -> Caveat:
    cause = (
        f"The new prior of {name!r} gives more weight to places that the draws do not reach. This "
        "answer assumes that the likelihood, which has shown only one peak, has none out there."
    )
    return Caveat("assumes_no_new_mode", cause, "If it might, make a new run.", blocks_trust=False)


def in_brief(caveats: list[Caveat]) -> str:
    """Why a sweep stops, as a clause."""
    codes = [caveat.code for caveat in caveats]
    return IN_BRIEF[next((code for code in codes if code in PAST_SEARCH), codes[0])]
