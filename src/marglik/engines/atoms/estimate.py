"""Package what the runs found as an Estimate."""

from collections.abc import Iterator

import numpy as np

from marglik.arrays import Floats
from marglik.engines.atoms import caveats
from marglik.engines.atoms.stages.pilot import Ladder, Pilot
from marglik.engines.atoms.state import Findings
from marglik.engines.caveats import LIMIT_MARGIN, float_limit
from marglik.engines.contract import Estimate
from marglik.numerics.weights import log_mean
from marglik.priors.atoms.entry import MOST_ATOMS
from marglik.priors.atoms.space import AtomSpace
from marglik.priors.base import Prior
from marglik.priors.spaces.joint import FAR_OUT
from marglik.verdict import Caveat

# Posterior mass that is worth a word: at the largest count allowed, and where floats have run out.
CROWDED, CLAMPED = 0.05, 0.001


def estimate_from_runs(
    space: AtomSpace, findings: Findings, checked: bool, coverage: dict[str, float]
) -> Estimate:
    runs, answer = findings.sums, findings.answer
    rows = np.argsort(runs.run_of_point, kind="stable")
    weights = answer.run_weights[runs.run_of_point[rows]]
    rows, weights = rows[weights > 1e-200], weights[weights > 1e-200]
    points = space.trimmed(runs.points[rows])
    # The rows are a thin sample of all that were visited, so give each count its measured share.
    for counts, wanted in zip(space.counts(points).T, answer.counts, strict=True):
        weights = weights * wanted[counts] / np.bincount(counts, weights)[counts]
    found = (
        *answer.flaws,
        *(() if checked else (caveats.UNFINISHED,)),
        *_count_limits(space, answer.counts),
        *_float_limits(space, points, weights),
    )
    log_weights, log_l = np.log(np.maximum(weights, 1e-300)), runs.log_l[rows]
    diagnostics = {**_path(findings.plan.ladder), "run_log_z": runs.log_z, **coverage}
    log_z, error = answer.best.log_z, answer.best.error
    return Estimate(log_z, error, points, log_weights, log_l, found, diagnostics)


def estimate_from_pilot(space: AtomSpace, pilot: Pilot | None) -> Estimate:
    """A guess with no error bar: the pilot's particles, reweighted the rest of the way."""
    found = (caveats.UNFINISHED,)
    if pilot is None:
        points = np.zeros((0, space.header + space.slot_size))
        return Estimate(np.nan, np.inf, points, np.zeros(0), np.zeros(0), found)
    log_weights = (1 - pilot.ladder.betas[-1]) * pilot.energy
    log_z = float(pilot.ladder.log_z[-1]) + log_mean(log_weights)
    path = _path(pilot.ladder)
    return Estimate(log_z, np.inf, pilot.points, log_weights, pilot.log_l, found, path)


def _path(ladder: Ladder) -> dict[str, float | Floats]:
    return {
        "path_beta": ladder.betas,
        "path_log_z": ladder.log_z,
        "path_mean_log_likelihood": ladder.mean_log_l,
    }


def _count_limits(space: AtomSpace, probabilities: Floats) -> Iterator[Caveat]:
    for family, table in zip(space.families, probabilities, strict=True):
        most = family.max_count
        mass = table[most] if family.min_count < most < len(table) else 0.0
        if most == MOST_ATOMS and mass > 2 * np.exp(family.log_count_prior[most]):
            yield caveats.too_many_atoms(family.name, most)
        elif mass > max(CROWDED, np.exp(family.log_count_prior[most])):
            yield caveats.count_at_limit(family.name, most, float(mass))


def _outward(latent: Floats) -> Floats:
    return latent + LIMIT_MARGIN * np.sign(latent)


def _float_limits(space: AtomSpace, points: Floats, weights: Floats) -> Iterator[Caveat]:
    """Only the likelihood can hold mass this far into a prior's tail, so it is not flat there."""
    latent = points[:, : space.n_ordinary]
    shares = weights @ (space.ordinary.beyond_limit(_outward(latent)) & (np.abs(latent) > FAR_OUT))
    if shares.max(initial=0) > CLAMPED:
        yield float_limit(space.ordinary.describe_limit(int(shares.argmax())))
        return
    for family in space.families:
        rows, slots = np.nonzero(family.active(points))
        for name, prior in family.priors.items():
            latent = family.atoms(points)[rows, slots, family.columns[name]]
            far = (np.abs(latent) > FAR_OUT).any(axis=1)
            if isinstance(prior, Prior) and far.any():
                clamped = prior.beyond_limit(_outward(latent[far])).any(axis=1)
                if weights[rows[far][clamped]].sum() > CLAMPED:
                    yield float_limit(f"{name!r} of {family.name!r} is far into its prior's tail")
                    return
