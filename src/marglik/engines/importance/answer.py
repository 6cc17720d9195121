"""The best answer that a state supports, whether or not the run finished."""

from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Floats
from marglik.engines import caveats
from marglik.engines.contract import Estimate, Leads
from marglik.engines.importance.checks.second_opinions import annealing_excess
from marglik.engines.importance.stages.exploration import given_cloud
from marglik.engines.importance.state import SEARCH_STAGES, State
from marglik.engines.weighted import audit
from marglik.engines.weighted.cloud import Cloud, log_prior
from marglik.engines.weighted.given_draws import resembles
from marglik.engines.weighted.running_estimate import RunningEstimate
from marglik.numerics.gaussians import Gaussians
from marglik.numerics.rows import median
from marglik.priors.spaces.space import LatentSpace
from marglik.verdict import Caveat

FEWEST_GUIDING_DRAWS = 10  # effective; with fewer, weights say nothing of their own error
UNSEEN_HITS = 3.0  # ground that should be hit this often is missed one time in twenty
FAINTEST_FLOOR = 20.0  # nats of likelihood below the evidence


@dataclass(frozen=True)
class Answer:
    log_z: float
    error: float
    posterior: Cloud
    doubts: tuple[Caveat, ...] = ()


@np.errstate(all="ignore")
def answer_of(state: State) -> Answer:
    estimate = state.measurement.draws
    enough = (
        estimate.effective_size >= audit.FEWEST_EFFECTIVE_DRAWS or estimate.n >= state.fit.pilot.n
    )
    if state.measurement.audit is not None and estimate.n_allowed and enough:
        answer = _measured(state, state.measurement.audit)
    else:
        answer = replace(_best_guess(state), doubts=(caveats.cut_short(),))
    search = state.search
    doubts = [*state.measurement.caveats, *answer.doubts]
    doubts += [caveats.search_cut_short()] if search.cut_short else []
    doubts += (
        [caveats.modes_unsettled(len(search.peaks))] if search.unsettled or search.exhausted else []
    )
    answer = replace(answer, doubts=tuple(doubts))
    if state.stage in SEARCH_STAGES or search.cut_short:
        return replace(answer, error=max(answer.error, _unsearched_error(state)))
    return answer


def leads_of(state: State) -> Leads:
    search, fit = state.search, state.fit
    sample = max(state.measurement.draws.kept, fit.pilot.kept, fit.pool, key=len)
    sample, guesses = state.turn.back.cloud(sample), state.turn.back(search.peaks.z)[:, None]
    if not len(sample):
        return replace(search.leads, guesses=(*search.leads.guesses, *guesses))
    searched = state.stage not in SEARCH_STAGES and not (search.cut_short or search.unsettled)
    return Leads(tuple(guesses), sample.z, sample.log_w, searched)


@np.errstate(all="ignore")
def estimate_of(space: LatentSpace, state: State) -> Estimate:
    answer, search, draws = answer_of(state), state.search, state.measurement.draws
    back, doubts = state.turn.back, answer.doubts
    posterior = back.cloud(_with_survey(space, state, answer.posterior))
    if search.leads.to_confirm and len(posterior):
        modes = back.peaks(search.peaks.main(answer.log_z))
        laplace = Gaussians.of(modes.log_masses, modes.z, modes.roots)
        alike = resembles(given_cloud(search.leads), posterior, laplace)
        doubts += () if alike else (caveats.draws_mismatch(),)
    if search.leads.are_informed and not search.tasks and state.stage not in SEARCH_STAGES:
        doubts += () if search.cut_short else (caveats.guess_taken(),)
    diagnostics: dict[str, float | Floats] = {"n_peaks": len(search.peaks)}
    if search.scattered:
        diagnostics["smallest_basin"] = min(1.0, UNSEEN_HITS / search.scattered)
    if draws.n_allowed:
        diagnostics |= {"effective_size": draws.effective_size, "pareto_k": draws.k}
    if search.tempering is not None:
        names = "path_beta", "path_log_z", "path_mean_log_likelihood"
        diagnostics.update(zip(names, search.tempering.path.T, strict=True))
    masses = np.append(search.peaks.log_masses[search.peaks.converged], [-np.inf, -np.inf])
    diagnostics["second_peak_drop"] = masses[0] - masses[1] if np.isfinite(masses[1]) else np.inf
    points = posterior.z, posterior.log_w, posterior.log_l
    return Estimate(answer.log_z, answer.error, *points, doubts, diagnostics)


def _measured(state: State, report: audit.Audit) -> Answer:
    estimate, survey = state.measurement.draws, state.search.survey
    error, doubts = audit.verdict(estimate, report)
    # One particle that hits a narrow peak by luck makes tempering's estimate far too high. So the
    # excess says nothing of a single peak, or of one among thousands that were scanned.
    is_lucky = state.search.is_scanned or len(state.search.peaks.main(estimate.log_z)) == 1
    if not is_lucky and (gap := annealing_excess(state.search.tempering, estimate.log_z, error)):
        error, doubts = max(error, gap), [*doubts, caveats.annealing_disagrees(gap)]
    log_l = np.concatenate([survey.kept.log_l, estimate.kept.log_l])
    if survey.n_allowed == survey.n > 0 and np.ptp(log_l) == 0:
        # A flat likelihood is its own average, but for a patch too small to have been hit.
        return Answer(float(log_l[0]), min(error, 1 / survey.n), estimate.kept, tuple(doubts))
    return Answer(estimate.log_z, error, estimate.kept, tuple(doubts))


@np.errstate(all="ignore")
def _with_survey(space: LatentSpace, state: State, posterior: Cloud) -> Cloud:
    """Join the draws from the prior to measured ones, by the balance heuristic.

    They show any faint floor under the peaks. It adds nothing now, but may under a wider prior.
    """
    survey, sampler = state.search.survey.kept, state.fit.sampler
    if posterior is not state.measurement.draws.kept or sampler is None or len(sampler.steps):
        return posterior
    survey = survey[survey.log_w > state.measurement.draws.log_z - FAINTEST_FLOOR]
    if not len(survey):
        return posterior
    both, log_ratio = posterior + survey, np.log(state.search.survey.n / state.measurement.draws.n)
    log_q, from_prior = sampler.proposal.log_density(space, both.z), log_prior(both.z)
    source = np.where(np.arange(len(both)) < len(posterior), log_q, from_prior)
    both = both.weighted(both.log_w + source - np.logaddexp(log_q, from_prior + log_ratio))
    return both.allowed()


def _best_guess(state: State) -> Answer:
    """For a run that ended before it measured: the sharpest of its rough estimates.

    Each can fall far short of the truth but hardly above it, so the error spans up to the highest.
    """
    guesses = [
        _from_tally(estimate, state)
        for estimate in (state.search.survey, state.fit.pilot)
        if estimate.n_allowed
    ]
    if not guesses:
        return Answer(np.nan, np.inf, state.fit.walkers)
    peaks, tempering = state.search.peaks, state.search.tempering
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


def _from_tally(estimate: RunningEstimate, state: State) -> Answer:
    error = audit.rough_error(estimate)
    if estimate.effective_size < FEWEST_GUIDING_DRAWS and not state.search.peaks.converged.any():
        error = max(error, _height_to_go(state))
    return Answer(estimate.log_z, error, estimate.kept)


def _height_to_go(state: State) -> float:
    """An unseen peak may top the survey's best point by as much as that tops its median."""
    log_l = state.search.survey.kept.log_l
    return float(1 + log_l.max() - median(log_l)) if len(log_l) > 1 else np.inf


def _unsearched_error(state: State) -> float:
    """A rough allowance for modes that an unfinished search would have found.

    They may be like those found, or higher. A log likelihood ratio of H has a noise of about
    sqrt(2H), which serves as the scale on which rival peaks differ.
    """
    if state.search.survey.effective_size >= audit.FEWEST_EFFECTIVE_DRAWS:
        return state.search.survey.error
    peaks, log_l = state.search.peaks, state.search.broad_sample.log_l
    if not len(log_l):
        return np.inf
    top = peaks.log_l.max(initial=log_l.max())
    return max(1 + peaks.z.shape[1] / 10, float(np.sqrt(2 * (top - median(log_l)))))
