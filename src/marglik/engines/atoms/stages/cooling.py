"""Cool a few particles past beta = 1, to find a narrow mode that annealing walks past.

Back at beta = 1, particles that stay far above the pilot's best fit have found one. It joins the
reference, whose draws then carry the runs to it and back in the right proportion.
"""

from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Floats
from marglik.engines.atoms.moves.sweep import Mover, Sweep, Tuning
from marglik.engines.atoms.references.reference import Blend, fit_strata
from marglik.engines.atoms.stages.pilot import (
    DRAW_WORTH,
    FEWEST_PARTICLES,
    TRIAL_DRAWS,
    Pilot,
    Plan,
    weighted_draws,
)
from marglik.engines.contract import Target
from marglik.numerics.weights import log_mean, next_beta, resample
from marglik.priors.atoms.space import AtomSpace

COOLING_SWEEPS, RETURNING_SWEEPS, RECORDED_SWEEPS = 20, 8, 60
SAMPLE_SIZE_KEPT = 0.5
COLDEST = 300.0
# A mode with less than this share of the evidence is left out.
NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Scout:
    """`bar` is the best log L of the pilot's posterior rows; `found` holds rows above it."""

    points: Floats
    log_l: Floats
    tuning: Tuning
    bar: float
    beta: float = 1.0
    sweeps: int = 0
    found: tuple[Floats, ...] = ()


def begin_scout(pilot: Pilot, rng: np.random.Generator) -> Scout:
    rows = rng.permutation(len(pilot.points))[:FEWEST_PARTICLES]
    bar = max(log_l.max() for _, log_l in pilot.snapshots)
    return Scout(pilot.points[rows], pilot.log_l[rows], pilot.tuning, float(bar))


def advance_scout(
    space: AtomSpace,
    mover: Mover,
    plan: Plan,
    scout: Scout,
    target: Target,
    rng: np.random.Generator,
) -> tuple[Plan, Scout | None]:
    """One sweep. The scout is None once it is done, and the plan then holds what it found."""
    cooling = scout.sweeps < COOLING_SWEEPS and scout.beta < COLDEST
    beta, points, log_l = 1.0, scout.points, scout.log_l
    if cooling:
        beta = next_beta(log_l, scout.beta, SAMPLE_SIZE_KEPT, COLDEST)
        rows = resample((beta - scout.beta) * (log_l - log_l.max()), len(log_l), rng)
        points, log_l = points[rows], log_l[rows]
    swept = mover(Sweep(points, log_l, beta, beta, scout.tuning), target, rng)
    above = swept.log_l > scout.bar
    if not cooling and above.mean() < 0.25:
        return plan, None
    sweeps = 1 + (scout.sweeps if cooling else max(scout.sweeps, COOLING_SWEEPS))
    recording = sweeps > COOLING_SWEEPS + RETURNING_SWEEPS
    found = (*scout.found, swept.points[above]) if recording else ()
    if len(found) == RECORDED_SWEEPS:
        return _with_mode(space, plan, found, scout.bar, target, rng), None
    tuning = scout.tuning.adapted(swept.rates, swept.points)
    return plan, Scout(swept.points, swept.log_l, tuning, scout.bar, beta, sweeps, found)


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
    _, log_l, log_weights = weighted_draws(space, mode, TRIAL_DRAWS, target, rng)
    log_pivot = log_mean(np.where(log_l > bar, log_weights, -np.inf)) + np.log(DRAW_WORTH)
    if log_pivot < plan.log_pivot + np.log(NEGLIGIBLE):
        return plan
    reference = Blend(plan.reference, mode) if plan.reference else mode
    return replace(
        plan, reference=reference, log_pivot=float(np.logaddexp(plan.log_pivot, log_pivot))
    )
