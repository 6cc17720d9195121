"""What the runs are given, frozen: the pilot's ladder and tuning, and a fitted reference."""

from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Floats
from marglik.engines.atoms import settings
from marglik.engines.atoms.moves.sweep import Tuning
from marglik.engines.atoms.references.reference import Reference, fit_strata
from marglik.engines.atoms.references.relabelled import fit_relabelled
from marglik.engines.atoms.stages.pilot import ENSEMBLE_NUMBERS, Ladder, Pilot, ensemble_of
from marglik.engines.contract import Target
from marglik.numerics.bridge import bridged
from marglik.priors.atoms.space import AtomSpace


@dataclass(frozen=True)
class Plan:
    """`log_pivot` is the importance weight at which the bridge gives both sides an equal say.

    With `has_added_mode`, the reference holds a mode that the pilot's annealing did not reach.
    """

    ladder: Ladder
    posterior: Tuning
    reference: Reference | None
    log_pivot: float
    overlap: float
    has_added_mode: bool = False


def make_plan(space: AtomSpace, pilot: Pilot, target: Target, rng: np.random.Generator) -> Plan:
    sample = pilot.posterior(space)
    points, log_l = sample.points, sample.log_l
    # Whole chains are held out, since the rows of one chain resemble each other.
    held_out = np.arange(len(points)) % len(pilot.points) < len(pilot.points) // 4
    best: tuple[float, float, Reference | None] = (
        settings.LEAST_OVERLAP,
        pilot.ladder.log_z[-1],
        None,
    )
    for fit in (fit_strata, fit_relabelled):
        if best[0] < settings.AMPLE_OVERLAP and (reference := fit(space, points, held_out, rng)):
            _, _, drawn = weighted_draws(space, reference, settings.TRIAL_DRAWS, target, rng)
            overlap, log_z = bridged(log_l - reference.log_relative(space, points), drawn)
            if overlap > best[0]:
                best = overlap, log_z, reference
    posterior = replace(
        pilot.tuning, ensemble=ensemble_of(space, points, 2 * ENSEMBLE_NUMBERS, rng)
    )
    return Plan(
        pilot.ladder, posterior, best[2], float(best[1] + np.log(settings.DRAW_WORTH)), best[0]
    )


def weighted_draws(
    space: AtomSpace, reference: Reference, n: int, target: Target, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Rows from the reference, their log likelihoods and their log importance weights."""
    points, log_relative, in_order = reference.draw(space, n, rng)
    log_l = np.full(n, -np.inf)
    if in_order.any():
        log_l[in_order] = target(points[in_order])
    return points, log_l, log_l - log_relative
