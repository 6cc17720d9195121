"""The best answer that a state supports, whether or not the run finished."""

from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Floats
from marglik.engines import caveats
from marglik.engines.contract import Estimate, Leads
from marglik.engines.gradient.density import as_latents
from marglik.engines.gradient.settings import MOST_UNSEEN
from marglik.engines.gradient.stages.search import is_unsettled, votes_placed
from marglik.engines.gradient.state import Measurement, Mode, State
from marglik.engines.weighted import audit
from marglik.engines.weighted.cloud import Cloud
from marglik.engines.weighted.given_draws import resembles
from marglik.numerics.weights import log_sum, normalised
from marglik.priors.spaces.space import LatentSpace
from marglik.verdict import Caveat

MISSED_BASIN = 3.0  # over the number of walkers: 19 times in 20, one would land in such a basin


@dataclass(frozen=True)
class Answer:
    log_z: float
    error: float
    doubts: tuple[Caveat, ...] = ()


def verdict_on(trial: Measurement) -> tuple[float, tuple[Caveat, ...]]:
    assert trial.audit is not None
    allowance = np.hypot(trial.audit.blind_spot, trial.unseen)
    error, doubts = audit.verdict(trial.draws, replace(trial.audit, blind_spot=allowance))
    if trial.unseen > MOST_UNSEEN:
        doubts.append(caveats.funnel_not_followed())
    return error, (*trial.caveats, *doubts)


@np.errstate(all="ignore")
def answer_of(state: State) -> Answer:
    parts = [_of_mode(state.modes[index]) for index in state.weighty]
    if not parts:
        log_z = np.nan if state.fit is None or state.fit.last is None else state.fit.rough_log_z
        return Answer(log_z, np.inf, (caveats.cut_short(),))
    log_zs, errors = np.array([(part.log_z, part.error) for part in parts]).T
    error = float(np.linalg.norm(normalised(log_zs) * errors))
    doubts = [doubt for part in parts for doubt in part.doubts]
    if not state.search.is_over or state.fit is not None:
        error, doubts = np.inf, [*doubts, caveats.cut_short()]
    elif is_unsettled(state):
        # Each stray may stand for a mode like those found.
        error = max(error, float(np.log(2 + len(state.search.strays) / len(parts))))
        doubts.append(caveats.modes_unsettled(len(state.modes)))
    return Answer(float(log_sum(log_zs)), error, tuple({d.code: d for d in doubts}.values()))


def _of_mode(mode: Mode) -> Answer:
    trial = mode.measurement
    if trial is not None and trial.draws.n_allowed:
        return Answer(trial.draws.log_z, *verdict_on(trial))
    if trial is not None and np.isfinite(trial.pilot_log_z):
        return Answer(trial.pilot_log_z, 1 + trial.variance, (caveats.cut_short(),))
    return Answer(mode.fit.rough_log_z, 1 + mode.fit.log_w.var() / 2, (caveats.cut_short(),))


def _posterior(space: LatentSpace, state: State) -> Cloud:
    posterior = Cloud.empty(space.ndim)
    for mode in state.modes:
        if mode.measurement is not None and (draws := mode.measurement.draws).n_allowed:
            posterior += draws.kept.weighted(draws.kept.log_w - np.log(draws.n))
    return posterior


def leads_of(space: LatentSpace, state: State) -> Leads:
    fits = [state.modes[index].fit for index in state.weighty]
    if not fits:
        return state.search.leads
    chains = np.concatenate([fit.chains for fit in fits])
    latents = as_latents(space, chains, np.zeros(len(chains)))[0]
    return Leads(draws=latents, searched=state.search.is_over and not is_unsettled(state))


@np.errstate(all="ignore")
def estimate_of(space: LatentSpace, state: State) -> Estimate:
    answer, posterior, leads = answer_of(state), _posterior(space, state), state.search.leads
    doubts = answer.doubts
    if leads.to_confirm and leads.draws is not None and len(posterior):
        blank = np.zeros(len(leads.draws))
        given = Cloud(leads.draws, blank, blank if leads.log_weights is None else leads.log_weights)
        # Chains seldom cross between modes, so the draws need resemble only one.
        parts = [posterior, *(m.measurement.draws.kept for m in state.modes if m.measurement)]
        alike = any(resembles(given, part) for part in parts if len(part))
        doubts += () if alike else (caveats.draws_mismatch(),)
    points = posterior.z, posterior.log_w, posterior.log_l
    return Estimate(answer.log_z, answer.error, *points, doubts, _diagnostics(state))


def _diagnostics(state: State) -> dict[str, float | Floats]:
    found: dict[str, float | Floats] = {"n_peaks": len(state.modes)}
    masses = sorted(mode.fit.rough_log_z for mode in state.modes)
    if len(masses) > 1:
        found["second_peak_drop"] = masses[-1] - masses[-2]
    if state.search.is_over and not state.search.leads.searched:
        found["smallest_basin"] = min(1.0, MISSED_BASIN / votes_placed(state))
    draws = [m.measurement.draws for m in state.modes if m.measurement is not None]
    if draws := [each for each in draws if each.n_allowed]:
        shares = normalised(np.array([each.log_z for each in draws]))
        found["effective_size"] = 1 / (shares**2 @ [1 / each.effective_size for each in draws])
        found["pareto_k"] = max(each.k for each in draws)
    return found
