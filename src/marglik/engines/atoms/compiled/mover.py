"""Sweeps of a LinearModel: compiled moves for its atoms, done on the workers."""

from dataclasses import replace
from typing import Any

import numpy as np

from marglik.arrays import Floats
from marglik.engines.atoms.compiled.attribute_table import AttributeTable, tabulate
from marglik.engines.atoms.compiled.baseline import Baseline, find_baseline
from marglik.engines.atoms.compiled.moves import CompiledChain
from marglik.engines.atoms.moves.guide import Guide
from marglik.engines.atoms.moves.sweep import Newborns, Sweep, Swept, moves_for, sweep
from marglik.engines.atoms.moves.walk import Move, Walk
from marglik.engines.contract import BudgetSpent, Target
from marglik.linear.model import LinearModel
from marglik.priors.atoms.family import AtomFamily
from marglik.priors.base import Prior

# Fewer compiled moves than this are not worth a task of their own.
MOVES_PER_TASK = 20_000
LEAST_BACKGROUND = 1e-9


class LinearMover:
    particles_per_run = 8

    def __init__(self, model: LinearModel, table: AttributeTable, baseline: Baseline) -> None:
        self.model, self.tables = model, (tuple(table), baseline)
        self.chain = CompiledChain.of(model, table, baseline)
        self.moves: list[Move] = [
            self.chain,
            *moves_for(model.space, baseline.coordinates.tolist()),
        ]

    def __call__(self, job: Sweep, target: Target, rng: np.random.Generator) -> Swept:
        space, n = self.model.space, len(job.points)
        guide = Guide(space, job.tuning.ensemble)
        work = n * len(self.chain.turns(guide.mean_counts[0]))
        others = sum(np.ceil(move.repeats(guide, job.tuning.rates)) for move in self.moves[1:])
        if work + n * others > target.calls_left:
            raise BudgetSpent
        pieces = min(n, max(work // MOVES_PER_TASK, -(-n // self.model.linear.rows_at_once)))
        tasks = [
            (
                replace(job, points=job.points[rows], log_l=job.log_l[rows]),
                *self.tables,
                int(rng.integers(2**63)),
            )
            for rows in np.array_split(np.arange(n), pieces)
        ]
        parts: list[Swept] = target.map(_sweep_task, tasks)
        return Swept(
            space.joined([part.points for part in parts]),
            np.concatenate([part.log_l for part in parts]),
            np.concatenate([part.log_weights for part in parts]),
            np.ma.masked_invalid([part.rates for part in parts]).mean(axis=0).filled(np.nan),
            sum(part.n_calls for part in parts),
        )

    def searched_ndim(self, family: AtomFamily) -> int:
        return len(self.model.linear.attributes)

    def gains(self, job: Newborns, target: Target) -> Floats:
        if len(job.latent) > target.calls_left:
            raise BudgetSpent
        parts = np.array_split(job.latent, -(-len(job.latent) // MOVES_PER_TASK))
        tasks = [(replace(job, latent=part), *self.tables) for part in parts]
        return np.concatenate(target.map(_gains_task, tasks))

    def completed(self, job: Newborns, target: Target, rng: np.random.Generator) -> Floats:
        flux, (_, fluxes) = self.model.unit_flux, self.births(job, rng)
        flux_latent = flux.to_latent(fluxes.reshape(-1, *flux.shape), rng).reshape(fluxes.shape)
        return replace(job, latent=np.dstack([job.latent, flux_latent])).rows(self.model.space)

    def births(self, job: Newborns, rng: np.random.Generator | None) -> tuple[Floats, Floats]:
        """Gains and fluxes; the fluxes are drawn if there is an `rng`."""
        space, generator = self.model.space, rng or np.random.default_rng(0)
        particle = job.base, np.array([job.log_l])
        walk = Walk(
            space, self.model.evaluate, *particle, 1.0, None, Guide(space, job.base), generator
        )
        return self.chain.births(walk, job.latent, rng is not None)


def _gains_task(
    model: LinearModel, task: tuple[Newborns, tuple[Any, ...], Baseline]
) -> tuple[Floats, int]:
    job, table, baseline = task
    return LinearMover(model, AttributeTable(*table), baseline).births(job, None)[0], len(
        job.latent
    )


def _sweep_task(
    model: LinearModel, task: tuple[Sweep, tuple[Any, ...], Baseline, int]
) -> tuple[Swept, int]:
    job, table, baseline, seed = task
    moves = LinearMover(model, AttributeTable(*table), baseline).moves
    swept = sweep(model.space, moves, model.evaluate, job, np.random.default_rng(seed))
    return swept, swept.n_calls


def linear_mover(model: LinearModel) -> LinearMover | None:
    """None if the compiled moves cannot serve this model, which the general ones then must."""
    linear, family = model.linear, model.space.families[0]
    entries = [family.priors[name] for name in linear.attributes]
    priors = [each for each in entries if isinstance(each, Prior) and each.n_latent == 1]
    has_gaps = np.isinf(family.log_count_prior[family.min_count :]).any()
    if has_gaps or model.constraint or family.max_count == 0 or len(priors) < len(entries):
        return None
    if linear.poisson:  # With no background, rounding would decide whether a count is possible.
        typical = model.space.values(model.space.sample(8, np.random.default_rng(0)))
        if ((linear.table("background", typical) < LEAST_BACKGROUND) & (linear.data > 0)).any():
            return None
    table = tabulate(priors)
    return LinearMover(model, table, find_baseline(model)) if table else None
