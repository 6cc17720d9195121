"""Search for modes, fit a reference density to them, and bridge from it to the posterior."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines import caveats
from marglik.engines.contract import Effort, Estimate, Leads, Status, Target
from marglik.models._mixtures.gibbs import tasks
from marglik.models._mixtures.gibbs.chains import Posterior, joined, take
from marglik.models._mixtures.gibbs.conditionals import Conditionals, Points
from marglik.models._mixtures.gibbs.measurement import Measurement
from marglik.models._mixtures.likelihood import Components
from marglik.numerics.bridge import bridged
from marglik.numerics.weights import next_beta, resample

CHAINS, MOST_GUESSES = 256, 64
# Chains in one task, and floats in one of its work arrays.
MOST_IN_GROUP, GROUP_FLOATS = 128, 2**17
# The search ends after this many rounds in a row that gain less than NOTABLE nats.
IDLE_ROUNDS = {"quick": 1, "normal": 2, "thorough": 10}
NOTABLE, MOST_SEARCHES = 2.0, 40
# Scores understate broad modes, so they are tempered until this share of the chains count.
KEPT_BY_SCORE = 0.25
# Early fits also move chains to where the reference is thin, keeping this share of them.
RESAMPLED_FITS, KEPT_BY_WEIGHT = 2, 0.5
FIT_LENGTH, FEWEST_FITS, MOST_FITS = 16, 4, 12
# A fit has settled when log Z moves less than this, and the overlap grows by less than this factor.
SETTLED_NATS, SETTLED_OVERLAP = 0.3, 1.3
# A reference's conditionals that are new, and that outlive a fit in case the chains left a mode.
FRESH, INHERITED = 1800, 300
# A chain's weight is as good as new only after a jump, so the bridge leans on the offers by the
# steps between jumps (Meng & Wong 1996), up to this many.
MOST_LEAN = 20
MEASURE_LENGTH = 16, 100
MOST_DRAWS, DRAW_FLOATS = 20_000, 4_000_000


@dataclass(frozen=True)
class State:
    stage: Literal["search", "fit", "measure"] = "search"
    rounds: int = 0  # of this stage
    idle: int = 0
    guesses: Points | None = None
    found: tasks.Found | None = None
    pivot: Floats | None = None  # the best fit's shares of the rows, which fix the labelling
    chains: Points | None = None
    reference: Conditionals | None = None
    log_z: float = np.nan
    overlap: float = 0.0
    measurement: Measurement | None = None
    draws: Points | None = None
    log_l: Floats | None = None


class Coordinates(Protocol):
    """The map between a model's latents and the mixtures that they stand for."""

    ndim: int

    def components_at(self, latents: Floats) -> Components: ...

    def latents_of(self, components: Components) -> Floats: ...


class GibbsEngine:
    """Search until no better mode turns up, fit until log Z settles, then measure to `tol`."""

    records: Mapping[str, type] = {
        "mixture.state": State,
        "mixture.points": Points,
        "mixture.conditionals": Conditionals,
        "mixture.found": tasks.Found,
        "mixture.walk": tasks.Walk,
        "mixture.measurement": Measurement,
    }

    def __init__(
        self, posterior: Posterior, coordinates: Coordinates, tol: float, effort: Effort
    ) -> None:
        self.posterior, self.coordinates, self.tol, self.effort = (
            posterior,
            coordinates,
            tol,
            effort,
        )
        size = np.clip(GROUP_FLOATS // (posterior.k * len(posterior.rows)), 1, MOST_IN_GROUP)
        self.groups: list[Ints] = np.array_split(np.arange(CHAINS), -(-CHAINS // size))

    def start(self, leads: Leads) -> State:
        sets = [*leads.guesses, *([] if leads.draws is None else [leads.draws])]
        if not sets:
            return State()
        latents = np.concatenate(sets)
        latents = latents[:: -(-len(latents) // MOST_GUESSES)]
        return State(guesses=self.posterior.points(self.coordinates.components_at(latents)))

    def leads(self, state: State) -> Leads:
        points = state.chains or (state.found and state.found.points)
        return Leads(guesses=(self._latents(points),)) if points else Leads()

    def step(self, state: State, target: Target, rng: np.random.Generator) -> State | None:
        if state.stage == "search":
            return self._search(state, target, rng)
        if state.stage == "fit":
            return self._fit(state, target, rng)
        return self._measure(state, target, rng)

    def _search(self, state: State, target: Target, rng: np.random.Generator) -> State | None:
        if target.calls_left < (CHAINS + MOST_GUESSES) * (tasks.SEARCH_SWEEPS + 2):
            return None
        jobs: list[tuple[Any, bool]] = [(len(group), False) for group in self.groups]
        if state.found is not None:
            parents = _favoured(state.found, rng)
            jobs = [(take(parents, group), True) for group in self.groups]
        elif state.guesses is not None:
            groups = [group[group < len(state.guesses.weights)] for group in self.groups]
            jobs += [(take(state.guesses, group), False) for group in groups if len(group)]
        every = target.map(tasks.search, [(*job, _seed(rng)) for job in jobs])
        best = -np.inf if state.found is None else state.found.scores.max()
        every += [state.found] if state.found else []
        points, log_l, scores = zip(*every, strict=True)
        found = tasks.Found(joined(points), np.concatenate(log_l), np.concatenate(scores))
        found = found._replace(scores=np.where(np.isnan(found.scores), -np.inf, found.scores))
        idle = state.idle + 1 if found.scores.max() < best + NOTABLE else 0
        state = replace(state, rounds=state.rounds + 1, idle=idle, found=found, guesses=None)
        if idle < IDLE_ROUNDS[self.effort] and state.rounds < MOST_SEARCHES:
            return state
        (pivot,) = target.map(tasks.shares_of, [take(found.points, [found.scores.argmax()])])
        return replace(state, stage="fit", rounds=0, pivot=pivot, chains=_favoured(found, rng))

    def _fit(self, state: State, target: Target, rng: np.random.Generator) -> State | None:
        if (walk := self._walk(state, FIT_LENGTH, target, rng)) is None:
            return None
        assert walk.conditionals is not None
        fresh = _some(walk.conditionals, FRESH, rng)
        after = replace(
            state,
            rounds=state.rounds + 1,
            chains=walk.points,
            reference=fresh,
            draws=walk.draws,
            log_l=walk.log_l,
        )
        if state.reference is None:
            return after
        own, offered = walk.own[FIT_LENGTH // 2 :], walk.offered
        overlap, log_z = bridged(own.ravel(), offered.ravel())
        reference = joined([fresh, _some(state.reference, INHERITED, rng)])
        after = replace(after, log_z=log_z, overlap=overlap, reference=reference)
        if state.rounds <= RESAMPLED_FITS:
            chosen = _tempered_choice(np.median(own, axis=0), KEPT_BY_WEIGHT, rng)
            return replace(after, chains=take(walk.points, chosen))
        settled = abs(log_z - state.log_z) < SETTLED_NATS
        settled &= overlap < SETTLED_OVERLAP * state.overlap
        if after.rounds < (FEWEST_FITS if settled else MOST_FITS):
            return after
        lean = -np.log(max(walk.jumps.mean() / FIT_LENGTH, 1 / MOST_LEAN))
        return replace(after, stage="measure", measurement=Measurement.empty(log_z + lean, CHAINS))

    def _measure(self, state: State, target: Target, rng: np.random.Generator) -> State | None:
        assert state.measurement is not None
        length = int(np.clip(state.measurement.length_to_go(self.tol), *MEASURE_LENGTH))
        if (walk := self._walk(state, length, target, rng)) is None:
            return None
        measurement = state.measurement.adding(walk.own, walk.offered, walk.jumps)
        draws, log_l = walk.draws, walk.log_l
        if state.measurement.length and state.draws is not None and state.log_l is not None:
            draws, log_l = joined([state.draws, draws]), np.concatenate([state.log_l, log_l])
        kept = slice(-min(MOST_DRAWS, DRAW_FLOATS // draws.roots[0].size), None)
        draws, log_l = take(draws, kept), log_l[kept]
        return replace(state, chains=walk.points, measurement=measurement, draws=draws, log_l=log_l)

    def _walk(
        self, state: State, length: int, target: Target, rng: np.random.Generator
    ) -> tasks.Walk | None:
        assert state.chains is not None
        if target.calls_left < CHAINS * (length * tasks.CALLS_A_STEP + 1):
            return None
        gathers = state.stage == "fit"
        shared = state.reference, state.pivot, length, gathers
        jobs = [(take(state.chains, group), *shared, _seed(rng)) for group in self.groups]
        points, own, offered, jumps, conditionals, draws, log_l = zip(
            *target.map(tasks.walk, jobs), strict=True
        )
        return tasks.Walk(
            joined(points),
            np.hstack(own),
            np.hstack(offered),
            np.concatenate(jumps),
            joined(conditionals) if gathers else None,
            joined(draws),
            np.concatenate(log_l),
        )

    def finished(self, state: State) -> bool:
        return state.measurement is not None and state.measurement.length_to_go(self.tol) == 0

    def status(self, state: State) -> Status:
        if state.measurement is None or not state.measurement.length:
            return Status(
                "explore" if state.stage == "search" else state.stage, *self._guess(state)
            )
        to_go = state.measurement.length_to_go(self.tol) * CHAINS * tasks.CALLS_A_STEP
        return Status("measure", *state.measurement.estimate, to_go)

    def _guess(self, state: State) -> tuple[float, float]:
        """A score may fall short by half a nat a parameter, and a better mode may exist."""
        if state.found is None:
            return np.nan, np.inf
        if np.isfinite(state.log_z):
            return state.log_z, 1 + 1 / np.sqrt(CHAINS * FIT_LENGTH * max(state.overlap, 1e-6))
        allowance = 1 + self.coordinates.ndim / 2
        if state.stage == "search":
            allowance += np.sqrt(2 * np.ptp(np.quantile(state.found.log_l, [0.5, 1])))
        return float(state.found.scores.max()), float(allowance)

    def conclude(self, state: State) -> Estimate:
        if state.found is None:
            none, nowhere = np.empty(0), np.empty((0, self.coordinates.ndim))
            return Estimate(np.nan, np.inf, nowhere, none, none, (caveats.cut_short(),))
        points, log_l = state.draws, state.log_l
        if points is None or log_l is None:
            best = np.argsort(-state.found.scores)[: round(KEPT_BY_SCORE * CHAINS)]
            points, log_l = take(state.found.points, best), state.found.log_l[best]
        (log_z, error), doubts = self._guess(state), [caveats.cut_short()]
        diagnostics: dict[str, float | Floats] = {"run_log_z": np.array([log_z])}
        if state.measurement is not None and state.measurement.length:
            (log_z, error), doubts = state.measurement.estimate, state.measurement.doubts()
            diagnostics["run_log_z"] = state.measurement.group_log_z()
        if state.stage != "search" and state.idle < IDLE_ROUNDS[self.effort]:
            doubts.append(caveats.modes_unsettled(len(state.found.scores)))
        latents = self._latents(points)
        log_weights = np.where(np.isfinite(latents).all(axis=1), 0.0, -np.inf)
        return Estimate(log_z, error, latents, log_weights, log_l, tuple(doubts), diagnostics)

    def _latents(self, points: Points) -> Floats:
        return self.coordinates.latents_of(self.posterior.components(points))


def _favoured(found: tasks.Found, rng: np.random.Generator) -> Points:
    return take(found.points, _tempered_choice(found.scores, KEPT_BY_SCORE, rng))


def _tempered_choice(scores: Floats, share: float, rng: np.random.Generator) -> Ints:
    beta = next_beta(scores, 0.0, share * CHAINS / len(scores))
    return rng.permutation(resample(beta * scores, CHAINS, rng))


def _some(conditionals: Conditionals, size: int, rng: np.random.Generator) -> Conditionals:
    return take(conditionals, rng.permutation(len(conditionals.sizes))[:size])


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))
