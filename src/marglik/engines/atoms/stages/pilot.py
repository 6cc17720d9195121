"""One adaptive annealing run that fixes the plan. Nothing it measures enters the answer."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from marglik.arrays import Floats, Ints
from marglik.engines.atoms.moves.sweep import Mover, Sweep, Tuning
from marglik.engines.atoms.moves.walk import Anchor
from marglik.engines.atoms.references.constellation import fit_constellation
from marglik.engines.atoms.references.reference import Reference, fit_strata
from marglik.engines.contract import Target
from marglik.errors import ModelError, NothingAllowedError
from marglik.numerics.weights import log_mean, next_beta, resample
from marglik.priors.atoms.space import AtomSpace

PARTICLES = 256
# With many atoms a particle, fewer particles teach as much: the population holds about this many.
ATOMS = 1500
FEWEST_PARTICLES = 48
SAMPLE_SIZE_KEPT = 0.8
MOST_RUNGS = 3000
MOST_PRIOR_DRAWS = 1_000_000
PRIOR_DRAWS_AT_ONCE = 20_000
ENSEMBLE_NUMBERS = 6000
# The reference is fitted to this many posterior rows, or this many for each of their dimensions.
FIT_ROWS, FIT_ROWS_PER_DIMENSION, MOST_FIT_ROWS = 6000, 100, 20_000
ANCHOR_WIDENING = 1.5
# Draws from the reference are independent, so each is worth about this many rows of a chain.
DRAW_WORTH = 4.0
TRIAL_DRAWS = 1000
LEAST_OVERLAP, AMPLE_OVERLAP = 0.002, 0.35


@dataclass(frozen=True)
class Pace:
    """Sweeps at each rung; the share of the sample size that a rung keeps; the most particles."""

    sweeps: int
    kept: float
    particles: int


# Only to learn roughly where the noise level ends up.
ROUGH = Pace(1, 0.4, FEWEST_PARTICLES)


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


@dataclass(frozen=True)
class Plan:
    """`log_pivot` is the importance weight at which the bridge gives both sides an equal say."""

    ladder: Ladder
    posterior: Tuning
    reference: Reference | None
    log_pivot: float
    overlap: float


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
        if least and (drawn >= MOST_PRIOR_DRAWS or room < 1):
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
    target: Target,
    rng: np.random.Generator,
    first: bool = False,
) -> Pilot:
    points, log_l, tries = allowed_draws(
        space, anchor, PARTICLES, target, rng, least=FEWEST_PARTICLES // 2, first=first
    )
    log_allowed = np.log([len(tries) / tries[-1]])
    ladder = Ladder(np.zeros(1), log_allowed, np.array([log_l.mean()]), (), anchor)
    pilot = Pilot(points, log_l, ladder, Tuning.untuned(mover.moves, points), 0)
    return _climbed(space, pilot, Pace(0, SAMPLE_SIZE_KEPT, PARTICLES), rng)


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
        swept.rates, _ensemble(space, swept.points, ENSEMBLE_NUMBERS, rng)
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
    wanted = min(max(FIT_ROWS, FIT_ROWS_PER_DIMENSION * ndim) * patience, MOST_FIT_ROWS)
    return bool(len(pilot.snapshots) * len(pilot.points) >= wanted)


def anchor_at(space: AtomSpace, pilot: Pilot, coordinates: Ints) -> Anchor:
    mean, sd = np.zeros(space.n_ordinary), np.ones(space.n_ordinary)
    latent = pilot.points[:, coordinates]
    mean[coordinates] = latent.mean(axis=0)
    sd[coordinates] = np.clip(ANCHOR_WIDENING * latent.std(axis=0), 1e-9, 1)
    return Anchor(mean, sd)


def make_plan(space: AtomSpace, pilot: Pilot, target: Target, rng: np.random.Generator) -> Plan:
    points = space.joined([points for points, _ in pilot.snapshots])
    log_l = np.concatenate([log_l for _, log_l in pilot.snapshots])
    # Whole chains are held out, since the rows of one chain resemble each other.
    held_out = np.arange(len(points)) % len(pilot.points) < len(pilot.points) // 4
    best: tuple[float, float, Reference | None] = LEAST_OVERLAP, pilot.ladder.log_z[-1], None
    for fit in (fit_strata, fit_constellation):
        if best[0] < AMPLE_OVERLAP and (reference := fit(space, points, held_out, rng)):
            _, _, drawn = weighted_draws(space, reference, TRIAL_DRAWS, target, rng)
            overlap, log_z = _bridged(log_l - reference.log_relative(space, points), drawn)
            if overlap > best[0]:
                best = overlap, log_z, reference
    posterior = replace(pilot.tuning, ensemble=_ensemble(space, points, 2 * ENSEMBLE_NUMBERS, rng))
    return Plan(pilot.ladder, posterior, best[2], float(best[1] + np.log(DRAW_WORTH)), best[0])


def weighted_draws(
    space: AtomSpace, reference: Reference, n: int, target: Target, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Rows from the reference, their log likelihoods and their log importance weights."""
    points, log_relative, in_order = reference.draw(space, n, rng)
    log_l = np.full(n, -np.inf)
    if in_order.any():
        log_l[in_order] = target(points[in_order])
    return points, log_l, log_l - log_relative


def _bridged(posterior: Floats, drawn: Floats) -> tuple[float, float]:
    """The overlap (1/2 at best) and Meng & Wong's (1996) log Z, given log weights on both sides."""
    if not np.isfinite(drawn).any():
        return 0.0, np.nan
    low, high = min(drawn.max(), posterior.min()) - 20, max(drawn.max(), posterior.min()) + 20
    for _ in range(60):
        log_z = (low + high) / 2
        if expit(drawn - log_z).mean() > expit(log_z - posterior).mean():
            low = log_z
        else:
            high = log_z
    return float(expit(drawn - log_z).mean()), float(log_z)


def _climbed(space: AtomSpace, pilot: Pilot, pace: Pace, rng: np.random.Generator) -> Pilot:
    ladder, energy = pilot.ladder, pilot.energy
    old = float(ladder.betas[-1])
    beta = next_beta(energy, old, pace.kept) if len(ladder.betas) < MOST_RUNGS else 1.0
    log_weights = (beta - old) * energy
    atoms = space.counts(pilot.points).sum(axis=1).mean()
    rows = resample(
        log_weights, int(np.clip(ATOMS / (1 + atoms), FEWEST_PARTICLES, pace.particles)), rng
    )
    ladder = replace(
        ladder,
        betas=np.append(ladder.betas, beta),
        log_z=np.append(ladder.log_z, ladder.log_z[-1] + log_mean(log_weights)),
        mean_log_l=np.append(ladder.mean_log_l, pilot.log_l[rows].mean()),
    )
    return Pilot(pilot.points[rows], pilot.log_l[rows], ladder, pilot.tuning, 0)


def _ensemble(space: AtomSpace, points: Floats, numbers: int, rng: np.random.Generator) -> Floats:
    size = max(FEWEST_PARTICLES, min(numbers // points.shape[1], 2 * PARTICLES))
    return space.trimmed(points[rng.permutation(len(points))[:size]])
