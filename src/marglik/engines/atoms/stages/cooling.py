"""Cool a few particles past beta = 1, to find a narrow mode that annealing walks past.

Back at beta = 1, particles that stay far above the pilot's best fit have found one. It joins the
reference, whose draws then carry the runs to it and back in the right proportion. So does any mode
that the search found and the pilot did not.
"""

from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Floats
from marglik.engines.atoms import settings
from marglik.engines.atoms.moves.sweep import Mover, Sweep, Tuning
from marglik.engines.atoms.references.reference import Blend, fit_strata
from marglik.engines.atoms.stages.pilot import Pilot
from marglik.engines.atoms.stages.plan import Plan, weighted_draws
from marglik.engines.atoms.stages.population import Population
from marglik.engines.contract import Target
from marglik.numerics.weights import log_mean, next_beta, resample
from marglik.priors.atoms.space import AtomSpace


@dataclass(frozen=True)
class Cooling:
    """Rows whose log L is above `bar` are in the mode, and `found` holds those recorded."""

    points: Floats
    log_l: Floats
    tuning: Tuning
    bar: float
    beta: float = 1.0
    sweeps: int = 0
    found: tuple[Floats, ...] = ()


def begin_cooling(pilot: Pilot, rng: np.random.Generator) -> Cooling:
    rows = rng.permutation(len(pilot.points))[: settings.FEWEST_PARTICLES]
    bar = max(log_l.max() for _, log_l in pilot.snapshots)
    return Cooling(pilot.points[rows], pilot.log_l[rows], pilot.tuning, float(bar))


def unreached_modes(
    space: AtomSpace, plan: Plan, pilot: Pilot, modes: tuple[Population, ...]
) -> tuple[Cooling, ...]:
    """The best of `modes` that the reference does not cover, ready to be recorded."""
    sample, waiting = pilot.posterior(space), []
    lowest = sample.log_l.min() + np.log(settings.NEGLIGIBLE_MODE)
    for mode in sorted(modes, key=lambda mode: -np.median(mode.log_l)):
        if plan.reference:
            log_weights = mode.log_l - plan.reference.log_relative(space, mode.points)
            unreached = bool(np.median(log_weights) > plan.log_pivot + 2 * settings.MATERIAL)
        else:
            unreached = mode.beats(space, sample)
        if unreached and np.median(mode.log_l) > lowest:
            bar = float(np.median(mode.log_l) - settings.MATERIAL - 3 * mode.log_l.std())
            sweeps = settings.COOLING_SWEEPS
            waiting.append(Cooling(mode.points, mode.log_l, mode.tuning, bar, sweeps=sweeps))
    return tuple(waiting[: settings.MOST_MODES])


def advance_cooling(
    space: AtomSpace,
    mover: Mover,
    plan: Plan,
    cooling: Cooling,
    target: Target,
    rng: np.random.Generator,
) -> tuple[Plan, Cooling | None]:
    """One sweep. The cooling is None once it is done, and the plan then holds what it found."""
    falling = cooling.sweeps < settings.COOLING_SWEEPS and cooling.beta < settings.COLDEST
    beta, points, log_l = 1.0, cooling.points, cooling.log_l
    if falling:
        beta = next_beta(log_l, cooling.beta, settings.COOLING_SAMPLE_SIZE_KEPT, settings.COLDEST)
        rows = resample((beta - cooling.beta) * (log_l - log_l.max()), len(log_l), rng)
        points, log_l = points[rows], log_l[rows]
    swept = mover(Sweep(points, log_l, beta, beta, cooling.tuning), target, rng)
    above = swept.log_l > cooling.bar
    if not falling and above.mean() < 0.25:
        return plan, None
    sweeps = 1 + (cooling.sweeps if falling else max(cooling.sweeps, settings.COOLING_SWEEPS))
    recording = sweeps > settings.COOLING_SWEEPS + settings.RETURNING_SWEEPS
    found = (*cooling.found, swept.points[above]) if recording else ()
    if len(found) == settings.MODE_SWEEPS:
        return _with_mode(space, plan, found, cooling.bar, target, rng), None
    tuning = cooling.tuning.adapted(swept.rates, swept.points)
    return plan, Cooling(swept.points, swept.log_l, tuning, cooling.bar, beta, sweeps, found)


def _with_mode(
    space: AtomSpace,
    plan: Plan,
    found: tuple[Floats, ...],
    bar: float,
    target: Target,
    rng: np.random.Generator,
) -> Plan:
    points = space.joined(found)
    mode = fit_strata(space, points, np.arange(len(points)) < len(points) // 4, rng)
    if mode is None:
        return plan
    _, log_l, log_weights = weighted_draws(space, mode, settings.TRIAL_DRAWS, target, rng)
    log_pivot = log_mean(np.where(log_l > bar, log_weights, -np.inf)) + np.log(settings.DRAW_WORTH)
    if log_pivot < plan.log_pivot + np.log(settings.NEGLIGIBLE_MODE):
        return plan
    reference = Blend(plan.reference, mode) if plan.reference else mode
    log_pivot = float(np.logaddexp(plan.log_pivot, log_pivot))
    return replace(plan, reference=reference, log_pivot=log_pivot, has_added_mode=True)
