"""One adaptive annealing run that fixes the plan. Nothing it measures enters the answer."""

from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.atoms import settings
from marglik.engines.atoms.moves.guide import Births
from marglik.engines.atoms.moves.sweep import Mover, Sweep, Tuning
from marglik.engines.atoms.moves.walk import Anchor
from marglik.engines.atoms.stages.population import Population
from marglik.engines.contract import Target
from marglik.errors import ModelError, NothingAllowedError
from marglik.numerics.weights import log_mean, next_beta, resample
from marglik.priors.atoms.space import AtomSpace

PRIOR_DRAWS_AT_ONCE = 20_000
ENSEMBLE_NUMBERS = 6000
ANCHOR_WIDENING = 1.5


@dataclass(frozen=True)
class Pace:
    """Sweeps at each rung; the share of the sample size that a rung keeps; the most particles."""

    sweeps: int
    kept: float
    particles: int


# Only to learn roughly where the noise level ends up.
ROUGH = Pace(1, settings.ROUGH_SAMPLE_SIZE_KEPT, settings.FEWEST_PARTICLES)


@dataclass(frozen=True)
class Ladder:
    """The temperatures from 0 up, and the tuning for the climb to each one after the first."""

    betas: Floats
    log_z: Floats
    mean_log_l: Floats
    tunings: tuple[Tuning, ...]
    anchor: Anchor | None


@dataclass(frozen=True)
class Pilot:
    points: Floats
    log_l: Floats
    ladder: Ladder
    tuning: Tuning
    sweeps_at_rung: int
    snapshots: tuple[tuple[Floats, Floats], ...] = ()

    @property
    def energy(self) -> Floats:
        anchor = self.ladder.anchor
        return self.log_l - anchor.log_pull(self.points) if anchor else self.log_l

    def posterior(self, space: AtomSpace) -> Population:
        """The rows of every snapshot."""
        points, log_l = zip(*self.snapshots, strict=True)
        return Population(space.joined(points), np.concatenate(log_l), self.tuning)

    def proposing(self, births: Births) -> "Pilot":
        """With these births at every rung. The snapshots, taken without them, are dropped."""
        tunings = tuple(replace(tuning, births=births) for tuning in self.ladder.tunings)
        ladder, tuning = replace(self.ladder, tunings=tunings), replace(self.tuning, births=births)
        return replace(self, ladder=ladder, tuning=tuning, snapshots=())


def allowed_draws(
    space: AtomSpace,
    anchor: Anchor | None,
    n: int,
    target: Target,
    rng: np.random.Generator,
    least: int = 0,
    first: bool = False,
) -> tuple[Floats, Floats, Ints]:
    """n starting points that the likelihood allows, and the running count of draws at each.

    With `least`, that many will do once the draws have reached their limit. In the `first` search
    of a run, finding none at all is an error even if it is the budget that ends the search.
    """
    found: list[tuple[Floats, Floats, Ints]] = []
    drawn = kept = 0
    while kept < n:
        room = target.calls_left if first and drawn and not kept else PRIOR_DRAWS_AT_ONCE
        if least and (drawn >= settings.MOST_PRIOR_DRAWS or room < 1):
            if kept >= least:
                break
            raise (ModelError if kept else NothingAllowedError)(
                f"The likelihood allowed {kept} of {drawn:,} points drawn from the prior, too few "
                "to start from. It gave -inf (or -1e30 and less, which counts as -inf) at the rest."
            )
        size = min(int(np.ceil((n - kept) * (drawn + 1) / (kept + 1))), PRIOR_DRAWS_AT_ONCE, room)
        points = space.sample(size, rng)
        if anchor:
            points[:, : space.n_ordinary] = anchor.mean + anchor.sd * points[:, : space.n_ordinary]
        log_l = target(points)
        rows = np.flatnonzero(log_l > -np.inf)[: n - kept]
        found.append((space.trimmed(points[rows]), log_l[rows], drawn + rows + 1))
        drawn, kept = drawn + size, kept + len(rows)
    batches, log_ls, tries = zip(*found, strict=True)
    return space.joined(batches), np.concatenate(log_ls), np.concatenate(tries)


def begin_pilot(
    space: AtomSpace,
    mover: Mover,
    anchor: Anchor | None,
    births: Births,
    target: Target,
    rng: np.random.Generator,
    first: bool = False,
) -> Pilot:
    points, log_l, tries = allowed_draws(
        space,
        anchor,
        settings.PARTICLES,
        target,
        rng,
        least=settings.FEWEST_PARTICLES // 2,
        first=first,
    )
    log_allowed = np.log([len(tries) / tries[-1]])
    ladder = Ladder(np.zeros(1), log_allowed, np.array([log_l.mean()]), (), anchor)
    pilot = Pilot(points, log_l, ladder, Tuning.untuned(mover.moves, points, births), 0)
    return _climbed(space, pilot, Pace(0, settings.SAMPLE_SIZE_KEPT, settings.PARTICLES), rng)


def pace_for(mover: Mover, pilot: Pilot, patience: float) -> Pace:
    """A long ladder has fine rungs, which the particles can follow with fewer sweeps on each."""
    sweeps = round(patience * (2 if len(pilot.ladder.betas) < settings.CLIMB_SWEEPS / 2 else 1))
    particles = settings.PILOT_RUNS * mover.particles_per_run
    return Pace(max(1, sweeps), settings.SAMPLE_SIZE_KEPT, particles)


def advance_pilot(
    space: AtomSpace,
    mover: Mover,
    pilot: Pilot,
    pace: Pace,
    target: Target,
    rng: np.random.Generator,
) -> Pilot:
    """One sweep; then on to the next temperature if it is time, or a snapshot of the posterior."""
    ladder, beta = pilot.ladder, float(pilot.ladder.betas[-1])
    job = Sweep(pilot.points, pilot.log_l, beta, beta, pilot.tuning, ladder.anchor)
    swept = mover(job, target, rng)
    tuning = pilot.tuning.adapted(
        swept.rates, ensemble_of(space, swept.points, ENSEMBLE_NUMBERS, rng)
    )
    pilot = Pilot(
        swept.points, swept.log_l, ladder, tuning, pilot.sweeps_at_rung + 1, pilot.snapshots
    )
    if pilot.sweeps_at_rung == pace.sweeps:
        means = np.append(ladder.mean_log_l[:-1], pilot.log_l.mean())
        pilot = replace(
            pilot, ladder=replace(ladder, mean_log_l=means, tunings=(*ladder.tunings, tuning))
        )
        return _climbed(space, pilot, pace, rng) if beta < 1 else pilot
    if pilot.sweeps_at_rung > 2 * pace.sweeps:
        return replace(pilot, snapshots=(*pilot.snapshots, (pilot.points, pilot.log_l)))
    return pilot


def has_enough_snapshots(space: AtomSpace, pilot: Pilot, patience: float) -> bool:
    ndim = space.n_ordinary + space.counts(pilot.points).mean(axis=0) @ [
        f.ndim for f in space.families
    ]
    wanted = min(
        max(settings.FIT_ROWS, settings.FIT_ROWS_PER_DIMENSION * ndim) * patience,
        settings.MOST_FIT_ROWS,
    )
    return bool(len(pilot.snapshots) * len(pilot.points) >= wanted)


def anchor_at(space: AtomSpace, pilot: Pilot, coordinates: Ints) -> Anchor:
    mean, sd = np.zeros(space.n_ordinary), np.ones(space.n_ordinary)
    latent = pilot.points[:, coordinates]
    mean[coordinates] = latent.mean(axis=0)
    sd[coordinates] = np.clip(ANCHOR_WIDENING * latent.std(axis=0), 1e-9, 1)
    return Anchor(mean, sd)


def _climbed(space: AtomSpace, pilot: Pilot, pace: Pace, rng: np.random.Generator) -> Pilot:
    ladder, energy = pilot.ladder, pilot.energy
    old = float(ladder.betas[-1])
    beta = next_beta(energy, old, pace.kept) if len(ladder.betas) < settings.MOST_RUNGS else 1.0
    log_weights = (beta - old) * energy
    atoms = space.counts(pilot.points).sum(axis=1).mean()
    rows = resample(
        log_weights,
        int(np.clip(settings.PILOT_ATOMS / (1 + atoms), settings.FEWEST_PARTICLES, pace.particles)),
        rng,
    )
    ladder = replace(
        ladder,
        betas=np.append(ladder.betas, beta),
        log_z=np.append(ladder.log_z, ladder.log_z[-1] + log_mean(log_weights)),
        mean_log_l=np.append(ladder.mean_log_l, pilot.log_l[rows].mean()),
    )
    return Pilot(pilot.points[rows], pilot.log_l[rows], ladder, pilot.tuning, 0)


def ensemble_of(space: AtomSpace, points: Floats, numbers: int, rng: np.random.Generator) -> Floats:
    size = max(settings.FEWEST_PARTICLES, min(numbers // points.shape[1], 2 * settings.PARTICLES))
    return space.trimmed(points[rng.permutation(len(points))[:size]])
