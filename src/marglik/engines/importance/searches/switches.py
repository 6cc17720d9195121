"""Search the settings of switches stepwise, within Occam's window (Madigan & Raftery 1994).

The other parameters are fitted afresh for each setting. So one predictor can take the place of
its near copy, although no chain could pass between them a coordinate at a time.
"""

from itertools import combinations

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.importance.modes.climbing import Climbers
from marglik.engines.importance.modes.peaks import FIRST_WIDTH, invertible
from marglik.engines.importance.proposals.cells import Cells, Switches
from marglik.engines.importance.searches.ground import Ground
from marglik.engines.weighted.cloud import Cloud, log_prior
from marglik.numerics.gaussians import LOG_2PI, Gaussians
from marglik.priors.spaces.joint import JointPrior

MOST_VALUES = 8  # of a switch
MOST_SWITCHES = 100
CALLS, MOST_CELLS = 200_000, 4000
FEWEST_CELLS = 30  # if no more can be afforded, the search would add nothing to the chains'
WINDOW = 7.0  # nats below the best cell, within which a cell's neighbours are tried
PAIRED = 2  # cells of each step, whose switches are also changed two at a time
PARENTS = 16  # of each step
ITERATIONS = 10
PROBES = np.linspace(-5, 5, 101)


def likely_cells(ground: Ground, walkers: Cloud) -> Cells | None:
    """None if the model has no switches, or too many parameters beside them."""
    space = ground.space
    if not isinstance(space, JointPrior) or not 1 < space.is_discrete.sum() <= MOST_SWITCHES:
        return None
    switches, size = Switches(space), int((~space.is_discrete).sum())
    swept = switches.read(np.outer(PROBES, space.is_discrete))[0]
    choices = [np.unique(column) for column in swept.T]
    calls = min(CALLS * ground.thoroughness, ground.target.calls_left / 4)
    room = min(int(calls / (1 + 12 * size + size**2)), MOST_CELLS)
    few_valued = len(choices) == space.is_discrete.sum() and max(map(len, choices)) <= MOST_VALUES
    if not few_valued or room < FEWEST_CELLS:
        return None
    seen = np.vstack([walkers.z[np.argsort(-walkers.log_l)], ground.peaks.z])
    due, settings = switches.read(seen)[0], np.empty((0, len(choices)))
    first = _new_rows(due, settings)[: min(PARENTS, room)]
    due, starts, parts = due[first], seen[first][:, ~space.is_discrete], []
    opened: list[int] = []
    while len(due) and ground.affords(len(due) * (1 + 12 * size + size**2)):
        parts.append(_laplace(ground, switches, due, starts))
        settings, fits = np.vstack([settings, due]), Gaussians.join(parts)
        masses = fits.log_weights
        waiting = np.setdiff1d(np.flatnonzero(masses > masses.max() - WINDOW), opened)
        due, starts = due[:0], starts[:0]
        for rank, parent in enumerate(waiting[np.argsort(-masses[waiting])]):
            if len(due) and rank >= PARENTS:
                break
            near = _neighbours(settings[parent], choices, rank < PAIRED)
            near = near[_new_rows(near, np.vstack([settings, due]))]
            due = np.vstack([due, near])[: room - len(settings)]
            starts = np.vstack([starts, fits.means[[parent] * len(near)]])[: len(due)]
            opened.append(parent)
    if not parts or not (allowed := np.isfinite(fits.log_weights)).any():
        return None
    return Cells(settings[allowed], fits[allowed], np.zeros(space.ndim, bool), np.zeros(1))


def _neighbours(setting: Floats, choices: list[Floats], in_pairs: bool) -> Floats:
    singles = [(j, value) for j, own in enumerate(choices) for value in own if value != setting[j]]
    changes = [*combinations(singles, 1), *(combinations(singles, 2) if in_pairs else ())]
    near = np.tile(setting, (len(changes), 1))
    for row, change in zip(near, changes, strict=True):
        for j, value in change:
            row[j] = value
    return near


def _new_rows(rows: Floats, known: Floats) -> Ints:
    first = np.unique(np.vstack([known, rows]), axis=0, return_index=True)[1] - len(known)
    return np.sort(first[first >= 0])


class _CellClimbers(Climbers):
    """Each climbs in the latents that are not switches, with its own setting of those that are."""

    def __init__(self, ground: Ground, switches: Switches, settings: Floats, y: Floats) -> None:
        self.switches, self.settings, self.rng = switches, settings, ground.rng
        bases = np.tile(FIRST_WIDTH * np.eye(y.shape[1]), (len(y), 1, 1))
        super().__init__(ground.space, ground.target, np.zeros(y.shape[1], bool), y, bases)

    def height_at(self, y: Floats, rows: Ints) -> Floats:
        cells = np.broadcast_to(rows[:, None], y.shape[:-1]).ravel()
        rest = y.reshape(len(cells), y.shape[-1])
        z = self.switches.latents(self.settings[cells], rest, self.rng)
        cloud = Cloud.evaluate(z, self.target)
        heights = cloud.log_l + self.switches.read(cloud.z)[1] + log_prior(rest)
        return heights.reshape(y.shape[:-1])


def _laplace(ground: Ground, switches: Switches, settings: Floats, starts: Floats) -> Gaussians:
    climbers, size = _CellClimbers(ground, switches, settings, starts), starts.shape[1]
    if size:
        calls = ground.target.calls_left // 2
        climbers.run(ITERATIONS, lambda y, _: np.zeros(len(y), bool), calls)
    fits = Gaussians.of(climbers.heights, climbers.y, invertible(climbers.bases, climbers.y))
    return fits.scaled(fits.log_volumes + size * LOG_2PI / 2)
