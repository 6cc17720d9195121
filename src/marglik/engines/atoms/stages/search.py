"""Hold the best state, and scan for an atom to add, an atom to replace, or two to add together.

A better state becomes the one held, and the scans start again from it. Nothing found here enters
the answer: it shapes proposals that are frozen before the runs begin, so it cannot bias log Z.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln

from marglik.arrays import Floats
from marglik.engines.atoms import settings
from marglik.engines.atoms.moves.guide import Births
from marglik.engines.atoms.moves.sweep import Mover
from marglik.engines.atoms.search.peaks import Peaks
from marglik.engines.atoms.search.scan import Scan, scan_further
from marglik.engines.atoms.stages.population import Population, settled
from marglik.engines.contract import Target
from marglik.numerics.gaussians import Gaussians
from marglik.numerics.weights import log_sum
from marglik.priors.atoms.family import AtomFamily
from marglik.priors.atoms.space import AtomSpace

# A round spends up to as much on its climbs as on its draws.
CALLS_PER_DRAW = 2


@dataclass(frozen=True)
class Search:
    """`held` is the population whose best row is scanned, and `improved` whether it beat the pilot.

    `hints` are rows whose atoms each scan climbs from. `modes` are all the populations settled.
    """

    held: Population
    hints: Floats
    patience: float
    reserve: int
    to_do: tuple[Scan, ...] = ()
    done: tuple[Scan, ...] = ()
    guesses: tuple[Floats, ...] = ()
    modes: tuple[Population, ...] = ()
    improved: bool = False
    paused: bool = False

    @property
    def finished(self) -> bool:
        return not (self.to_do or self.guesses)

    @property
    def scans(self) -> tuple[Scan, ...]:
        return self.done + self.to_do

    @property
    def diagnostics(self) -> dict[str, float]:
        full = [scan for scan in self.scans if scan.atoms == 1 and not scan.light] or self.scans
        return {
            "n_peaks": max([1, *(len(scan.peaks) for scan in self.scans)]),
            "smallest_basin": max((scan.smallest_basin for scan in full), default=1.0),
        }

    def ceiling(self, space: AtomSpace) -> float:
        """A population whose typical log L is above this is not at the state that was scanned."""
        return self.held.best(space)[1] + settings.MATERIAL

    def outgrows(self, calls_left: int) -> bool:
        """Whether a scan that has cost about as much as a measurement may not fit the budget."""
        return any(
            scan.draws > self.reserve and CALLS_PER_DRAW * (scan.wanted - scan.draws) > calls_left
            for scan in self.to_do[:1]
        )

    def births(self, space: AtomSpace) -> Births:
        """For each family, half on the peaks for a birth and half on those for a replacement."""
        births = []
        for family in space.families:
            scans = [s for s in self.scans if s.family == family.index and s.atoms == 1]
            replacing = sum(scan.replaces for scan in scans)
            parts = [
                proposal.scaled(-np.log(replacing if scan.replaces else 1))
                for scan in scans
                if (proposal := scan.peaks.proposal())
            ]
            joined = Gaussians.join(parts) if parts else None
            births.append(joined and joined.scaled(-log_sum(joined.log_weights)))
        return tuple(births) if any(births) else ()


def begin_search(
    space: AtomSpace,
    mover: Mover,
    held: Population,
    guesses: tuple[Floats, ...],
    patience: float,
    reserve: int,
    rng: np.random.Generator,
) -> Search:
    search = Search(held, held.points[:0], patience, reserve, guesses=guesses)
    return holding(space, mover, search, held, rng)


def holding(
    space: AtomSpace, mover: Mover, search: Search, held: Population, rng: np.random.Generator
) -> Search:
    """The search with every scan still to do, around the best row of `held`."""
    scans = [
        scan
        for family in space.families
        for scan in _scans(space, family, mover.searched_ndim(family), search, held, rng)
    ]
    to_do = tuple(sorted(scans, key=lambda scan: (scan.atoms, scan.replaces)))
    return replace(search, held=held, to_do=to_do, done=())


def advance_search(
    space: AtomSpace, mover: Mover, search: Search, target: Target, rng: np.random.Generator
) -> Search:
    """The guesses; or one round of a scan, and the settling of any peak that stands out."""
    if search.guesses:
        return _after_guesses(space, mover, search, target, rng)
    scan, *rest = search.to_do
    family = space.families[scan.family]
    count = int(family.counts(scan.base)[0])
    scan = scan_further(mover, scan, _allows(family, count + 1), target, rng)
    peak, log_odds = _standing_out(family, count, scan)
    scan = replace(scan, tried=float(peak.log_masses[0])) if peak else scan
    if scan.draws < scan.wanted:
        search = replace(search, to_do=(scan, *rest))
    else:
        search = replace(search, to_do=tuple(rest), done=(*search.done, scan))
    if not peak:
        return search
    white = rng.standard_normal((settings.FEWEST_PARTICLES, peak.centres.shape[1]))
    points = mover.completed(scan.newborns(peak.centres + white @ peak.frames[0].T), target, rng)
    return _offered(space, mover, search, points, target(points), log_odds > 0, target, rng)


def _after_guesses(
    space: AtomSpace, mover: Mover, search: Search, target: Target, rng: np.random.Generator
) -> Search:
    tried = sorted(((rows, target(rows)) for rows in search.guesses), key=lambda t: -t[1].max())
    hints = space.joined([rows[[log_l.argmax()]] for rows, log_l in tried])
    search = holding(space, mover, replace(search, guesses=(), hints=hints), search.held, rng)
    for rows, log_l in tried[: settings.MOST_GUESSES_SETTLED]:
        search = _offered(space, mover, search, rows, log_l, True, target, rng)
    return search


def _offered(
    space: AtomSpace,
    mover: Mover,
    search: Search,
    points: Floats,
    log_l: Floats,
    may_be_held: bool,
    target: Target,
    rng: np.random.Generator,
) -> Search:
    if not np.isfinite(log_l).any():
        return search
    tuning = replace(search.held.tuning, births=())
    mode = settled(mover, Population(points, log_l, tuning), target, rng)
    search = replace(search, modes=(*search.modes, mode))
    if may_be_held and mode.beats(space, search.held):
        return holding(space, mover, replace(search, improved=True), mode, rng)
    return search


def _standing_out(family: AtomFamily, count: int, scan: Scan) -> tuple[Peaks | None, float]:
    """The heaviest peak, if the state may be better with it; and the log odds on that."""
    if not len(scan.peaks):
        return None, -np.inf
    peak = scan.peaks[np.argsort(-scan.peaks.log_masses)[:1]]
    log_mass, gain, more = peak.log_masses[0], peak.gains[0], count + scan.atoms
    if scan.own:
        # A rival of about the same mass is for the moves to weigh.
        log_odds = log_mass - scan.own.log_masses[0] - 2 * settings.MATERIAL
        gain -= scan.own.gains[0]
    else:
        log_odds = log_mass + family.log_count_prior[more] - family.log_count_prior[count]
        log_odds += gammaln(more + 1) - gammaln(count + 1)
        gain -= settings.MATERIAL
    likely = (
        log_odds > (0 if scan.atoms == 1 else settings.LEAST_PAIR_ODDS) and gain > settings.MATERIAL
    )
    return (peak if likely and log_mass > scan.tried + 1 else None), float(log_odds)


def _allows(family: AtomFamily, count: int) -> bool:
    return count <= family.max_count and bool(np.isfinite(family.log_count_prior[count]))


def _scans(
    space: AtomSpace,
    family: AtomFamily,
    ndim: int,
    search: Search,
    held: Population,
    rng: np.random.Generator,
) -> Iterator[Scan]:
    base, log_l = held.best(space)
    count, index, none = int(family.counts(base)[0]), family.index, Peaks.none(ndim)
    met = [s.peaks.centres for s in search.scans if s.family == index and s.atoms == 1]
    guessed = family.atoms(search.hints)[family.active(search.hints), :ndim]
    hints = np.vstack(
        [guessed[: settings.MOST_GUESSED_ATOMS], *(each[: settings.MOST_HINTS] for each in met[:1])]
    )
    first = int(search.patience * settings.FIRST_DRAWS)

    if can_grow := _allows(family, count + 1):
        yield Scan(base, log_l, index, 1, hints, none, first)
        # With no atom to fix it, a width or a unit that atoms share may be one that hides them.
        for row, its_log_l in [] if count else held.alternatives(space, rng):
            if not family.counts(row)[0]:
                yield Scan(row, its_log_l, index, 1, hints, none, first)
    several = (m for m in range(2, family.max_count + 1) if _allows(family, count + m))
    atoms = next(several, 0)
    if atoms == 2 or (atoms and not can_grow and atoms * ndim <= settings.MOST_JOINT_DIMENSIONS):
        together = Peaks.none(atoms * ndim)
        yield Scan(base, log_l, index, atoms, together.centres, together, first)
    draws = int(search.patience * settings.FIRST_LIGHT_DRAWS) if can_grow else first
    for slot in rng.permutation(count)[: settings.MOST_REPLACED]:
        rest = base.copy()
        atom = family.atoms(base)[:, slot, :ndim]
        family.atoms(rest)[0, slot] = family.atoms(base)[0, count - 1]
        rest[:, family.count_column] -= 1
        starts = atom if can_grow else np.vstack([atom, hints])
        yield Scan(rest, log_l, index, 1, starts, none, draws, replaces=True, light=can_grow)
