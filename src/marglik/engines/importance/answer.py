"""The best answer that a state supports, whether or not the run finished."""

from dataclasses import dataclass, replace

import numpy as np

from marglik.engines import caveats
from marglik.engines.importance.checks import audit
from marglik.engines.importance.cloud import Cloud, log_prior
from marglik.engines.importance.running_estimate import Tally
from marglik.engines.importance.state import State
from marglik.priors.spaces.space import LatentSpace
from marglik.verdict import Caveat

FEWEST_GUIDING_DRAWS = 10  # effective; with fewer, weights say nothing of their own error
FAINTEST_FLOOR = 20.0  # nats of likelihood below the evidence


@dataclass(frozen=True)
class Answer:
    log_z: float
    error: float
    posterior: Cloud
    doubts: tuple[Caveat, ...] = ()


@np.errstate(all="ignore")
def answer_of(state: State) -> Answer:
    tally = state.measure
    enough = tally.effective_size >= audit.FEWEST_EFFECTIVE_DRAWS or tally.n >= state.pilot.n
    if state.audit is not None and tally.n_allowed and enough:
        answer = _measured(state, state.audit)
    else:
        answer = replace(_best_guess(state), doubts=(caveats.cut_short(),))
    searched = state.stage not in ("survey", "climb", "temper", "scout")
    if not searched or caveats.search_cut_short() in state.caveats:
        return replace(answer, error=max(answer.error, _unsearched_error(state)))
    return answer


def _measured(state: State, report: audit.Audit) -> Answer:
    tally, survey = state.measure, state.survey
    error, doubts = audit.verdict(tally, report)
    if gap := audit.annealing_excess(state.tempering, tally.log_z, error):
        error, doubts = max(error, gap), [*doubts, caveats.annealing_disagrees(gap)]
    log_l = np.concatenate([survey.kept.log_l, tally.kept.log_l])
    if survey.n_allowed == survey.n > 0 and np.ptp(log_l) == 0:
        # A flat likelihood is its own average, but for a patch too small to have been hit.
        return Answer(float(log_l[0]), min(error, 1 / survey.n), tally.kept, tuple(doubts))
    return Answer(tally.log_z, error, tally.kept, tuple(doubts))


@np.errstate(all="ignore")
def with_survey(space: LatentSpace, state: State, posterior: Cloud) -> Cloud:
    """Join the draws from the prior to measured ones, by the balance heuristic.

    They show any faint floor under the peaks. It adds nothing now, but may under a wider prior.
    """
    survey, sampler = state.survey.kept, state.sampler
    if posterior is not state.measure.kept or sampler is None or len(sampler.steps):
        return posterior
    survey = survey[survey.log_w > state.measure.log_z - FAINTEST_FLOOR]
    if not len(survey):
        return posterior
    both, log_ratio = posterior + survey, np.log(state.survey.n / state.measure.n)
    log_q, from_prior = sampler.proposal.log_density(space, both.z), log_prior(both.z)
    source = np.where(np.arange(len(both)) < len(posterior), log_q, from_prior)
    both = both.weighted(both.log_w + source - np.logaddexp(log_q, from_prior + log_ratio))
    return both.allowed()


def _best_guess(state: State) -> Answer:
    """For a run that ended before it measured: the sharpest of its rough estimates.

    Each can fall far short of the truth but hardly above it, so the error spans up to the highest.
    """
    guesses = [
        _from_tally(tally, state) for tally in (state.survey, state.pilot) if tally.n_allowed
    ]
    if not guesses:
        return Answer(np.nan, np.inf, state.walkers)
    peaks, tempering = state.peaks, state.tempering
    if len(peaks):
        error = 1 + peaks.z.shape[1] / 2 if peaks.converged[0] else _height_to_go(state)
        guesses.append(replace(guesses[-1], log_z=peaks.log_z, error=error))
    if tempering is not None and tempering.beta > 0:
        particles, rest = tempering.particles, 1 - tempering.beta
        log_z = tempering.log_z + rest * particles.log_l.max()
        error = 1 + 3 * np.sqrt(tempering.variance) + rest * np.ptp(particles.log_l)
        guesses.append(Answer(log_z, error, particles.weighted(rest * particles.log_l)))
    best = min(guesses, key=lambda guess: (guess.error, -guess.log_z))
    shortfall = max(guess.log_z - min(guess.error, 1.0) for guess in guesses) - best.log_z
    return replace(best, error=float(max(best.error, shortfall)))


def _from_tally(tally: Tally, state: State) -> Answer:
    error = audit.rough_error(tally)
    if tally.effective_size < FEWEST_GUIDING_DRAWS and not state.peaks.converged.any():
        error = max(error, _height_to_go(state))
    return Answer(tally.log_z, error, tally.kept)


def _height_to_go(state: State) -> float:
    """An unseen peak may top the survey's best point by as much as that tops its median."""
    log_l = state.survey.kept.log_l
    return float(1 + log_l.max() - np.median(log_l)) if len(log_l) > 1 else np.inf


def _unsearched_error(state: State) -> float:
    """A rough allowance for modes that an unfinished search would have found.

    They may be like those found, or higher. A log likelihood ratio of H has a noise of about
    sqrt(2H), which serves as the scale on which rival peaks differ.
    """
    if state.survey.effective_size >= audit.FEWEST_EFFECTIVE_DRAWS:
        return state.survey.error
    peaks, log_l = state.peaks, state.broad_sample.log_l
    if not len(log_l):
        return np.inf
    top = (peaks.log_p - log_prior(peaks.z)).max(initial=log_l.max())
    return max(1 + peaks.z.shape[1] / 10, float(np.sqrt(2 * (top - np.median(log_l)))))
