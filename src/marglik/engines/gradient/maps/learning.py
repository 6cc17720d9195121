"""Choose the parts of a map for some draws, and fit each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.gradient.density import Density, Points, Surface
from marglik.engines.gradient.maps import fisher
from marglik.engines.gradient.maps.bends import find_hubs
from marglik.engines.gradient.maps.curvature import Curvature, dense_precision, find_tree
from marglik.engines.gradient.maps.funnels import Funnels, Pairs
from marglik.engines.gradient.maps.hubs import Hubs
from marglik.engines.gradient.maps.image import Identity
from marglik.engines.gradient.maps.laplace import fit_triangular
from marglik.engines.gradient.maps.pairs import find_pairs, probes
from marglik.engines.gradient.maps.sparsity import Tree
from marglik.engines.gradient.maps.spectral import Spectral
from marglik.engines.gradient.maps.transport import ROWS_AT_ONCE, Body, Transport, batches
from marglik.engines.gradient.maps.triangular import Triangular
from marglik.engines.gradient.maps.warps import Skews

POOR_FIT = 0.15  # the squared miss of each coordinate, at which another form is worth a trial
TRIAL_DRAWS = 256
KNOTS = 8
POOR_VARIANCE, MOST_CHOICES = 2.5, 3  # a map so poor may lack a hub, so it gets more chances
UNDERSPREAD = 2.0  # how many times wider than drifting chains the posterior is taken to be
MOST_WIDENING = 6.0
MOST_GROWTH = 2.0  # of a hub's spread, that the next round is expected to repeat
APPROACHES = 5  # steps toward a peak by the old map's curvature, which cost less than a Hessian
LARGEST_NEEDLESSLY_DENSE = 1200  # past this, a sparse Hessian's eigenvectors are not worth a trial
PROBES, PROBE_REACH = 192, 1.0  # how many, and how much further from the centre than the draws
OUTERMOST = 16
WORST_PROBE = 100.0  # its squared miss
COVERED = 3.3  # a triangular map is kept while it spans so many of each hub's standard deviations


@dataclass(frozen=True)
class Draws:
    """They need be fair only given their hubs. `typical` picks rows that are a fair sample."""

    positions: Floats
    slopes: Floats
    log_p: Floats
    weights: Floats
    typical: Ints


@dataclass(frozen=True)
class Learnt:
    """A map, and what the next one can reuse."""

    transport: Transport
    tree: Tree | None = None  # of all the coordinates, if it is sparse
    plain: Transport | None = None  # an earlier map, which holds further out
    is_first: bool = True  # whether it is only a guess, from which nothing was learnt
    is_probed: bool = False  # whether it was also fitted past the draws
    is_settled: bool = False  # whether its hubs and its form are final
    choices: int = 0  # how often those were chosen for chains that had stopped drifting
    variance: float = np.inf  # of the log weights of the draws that it was fitted to


def usual_variance(log_w: Floats) -> float:
    """But for the few log weights that would rule it. It is never quite zero."""
    return float(log_w.clip(*np.quantile(log_w, [0.02, 0.98])).var()) + 1e-12


def learn(
    density: Density,
    draws: Draws,
    old: Learnt,
    reach: float,
    growth: Floats | None,
    rng: np.random.Generator,
) -> Learnt:
    """The choices are made afresh until they have been made for chains that have settled.

    Until they have, `growth` says how many times each coordinate's spread grew in the last round.
    """
    is_moving = growth is not None
    last, surface, tree = old.transport, Surface(density, Identity(), reach), old.tree
    keeps_choices = old.is_settled and not is_moving
    pairs = last.funnels.pairs if last.funnels else None
    if not keeps_choices:
        found = find_pairs(surface, draws.positions, draws.slopes, last.hubs.columns, rng)
        pairs = max(filter(None, [pairs, found]), key=Pairs.extent, default=None)
    lesson = _Lesson(surface, draws, last, pairs, is_moving, rng)
    if keeps_choices:
        hubs = Hubs.fit(lesson.positions, last.hubs.columns, draws.weights)
        transport = lesson.completed(hubs, lesson.extended(hubs) or last.body)[0]
    else:
        if old.is_first or (pairs and not last.funnels):
            tree = find_tree(lesson.surface, lesson.positions[-1], lesson.widths, rng)
        hubs, transport = lesson.afresh(tree, old.is_first)
    if growth is not None:
        transport = _widened(transport, draws, lesson.widths[hubs.columns], growth[hubs.columns])
    is_triangular = isinstance(transport.body, Triangular)
    is_probed = is_triangular or lesson.has_probed or not len(hubs)
    plain = replace(old.plain or last, funnels=lesson.funnels) if lesson.has_probed else None
    choices, variance = old.choices + (not is_moving), lesson.misfit(transport)
    is_settled = not is_moving and (
        keeps_choices or choices >= MOST_CHOICES or variance < POOR_VARIANCE
    )
    return Learnt(transport, tree, plain, False, is_probed, is_settled, choices, variance)


def _widened(transport: Transport, draws: Draws, widths: Floats, growth: Floats) -> Transport:
    """Hubs are at least as wide as their gradients say (the bound of Cramer and Rao)."""
    hubs, rows = transport.hubs, draws.typical[:ROWS_AT_ONCE]
    image = transport.forward(transport.inverse(draws.positions[rows]))
    slopes = image.pull_back(draws.slopes[rows])[:, transport.n_rest :]
    least = np.fmax(1 / slopes.std(axis=0), widths / hubs.spread).clip(max=MOST_WIDENING)
    factors = np.maximum(least, growth.clip(1, MOST_GROWTH))
    return replace(transport, hubs=replace(hubs, spread=hubs.spread * factors))


def _covers(body: Triangular, hubs: Hubs) -> bool:
    low, high = hubs.margins.forward(np.outer([-COVERED, COVERED], np.ones(len(hubs))))[0]
    first, last = hubs.standardised(body.span)
    return bool((first < low).all() and (high < last).all())


class _Lesson:
    """The draws, with any funnels made straight."""

    def __init__(
        self,
        plain: Surface,
        draws: Draws,
        old: Transport,
        pairs: Pairs | None,
        is_moving: bool,
        rng: np.random.Generator,
    ) -> None:
        self.draws, self.old, self.is_moving, self.rng = draws, old, is_moving, rng
        self.has_probed = False
        self.funnels = None
        if pairs is not None:
            far = probes(plain, pairs, draws.positions, draws.slopes, rng)
            self.funnels = Funnels.fit(pairs, draws.positions, draws.slopes, far)
        self.surface = replace(plain, chart=self.funnels or plain.chart)
        self.positions, self.slopes = self._straightened(draws.positions, draws.slopes)
        self.widths = 1 / self.slopes[draws.typical[:TRIAL_DRAWS]].std(axis=0)

    def _straightened(self, positions: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        if self.funnels is None:
            return positions, slopes
        parts = []
        for at in batches(len(positions)):
            straight = self.funnels.inverse(positions[at])
            parts.append([straight, self.funnels.forward(straight).pull_back(slopes[at])])
        return tuple(np.concatenate(parts, axis=1))

    def afresh(self, tree: Tree | None, is_first: bool) -> tuple[Hubs, Transport]:
        """New hubs, and the first form that fits well, or else the best."""
        weights, pairs = self.draws.weights, self.funnels.pairs if self.funnels else None
        centre = weights @ self.positions
        curvature = Curvature(self.surface, centre, self.widths, tree)
        spreads = np.sqrt(weights @ np.square(self.positions - centre))
        spreads *= UNDERSPREAD if self.is_moving else 1
        barred = np.append(pairs.children, pairs.partners) if pairs else np.empty(0, dtype=int)
        columns = find_hubs(
            self.surface, curvature, spreads, self.old.hubs.columns, barred, self.rng
        )
        columns = np.union1d(columns, pairs.shared) if pairs else columns
        hubs, tried = Hubs.fit(self.positions, columns, weights), []
        rest = tree.without(columns) if tree else None
        # Laplace's approximation is a poor guide to a partner, and may be costly.
        is_proven = isinstance(self.old.body, Triangular) or not self.is_moving
        if rest and (pairs or not (is_proven or (is_first and not rest.is_wide))):
            rest = None
        for body in filter(None, self._bodies(hubs, rest, curvature)):
            transport, miss = self.completed(hubs, body)
            # The weights of draws that are still on the move say little.
            tried.append((miss if self.is_moving else self.misfit(transport), transport))
            if miss < POOR_FIT and (self.is_moving or tried[-1][0] < self.misfit(self.old)):
                break
        return hubs, min(tried, key=lambda each: each[0])[1]

    def _bodies(self, hubs: Hubs, rest: Tree | None, curvature: Curvature) -> Iterator[Body | None]:
        if rest is not None:
            yield self._triangular(hubs, rest)
        sample, precision = fisher.Sample.of(self.positions, self.slopes, hubs.columns, 1), None
        if curvature.dense is not None:
            precision, curvature.dense = curvature.dense[np.ix_(*[sample.columns] * 2)], None
        elif len(sample.columns) <= LARGEST_NEEDLESSLY_DENSE:
            precision = dense_precision(self.surface, curvature.centre, self.widths, sample.columns)
        yield fisher.fit_spectral(sample, precision)
        if not self.is_moving:
            yield fisher.from_moments(sample)

    def extended(self, hubs: Hubs) -> Body | None:
        """The old form, made to hold past the draws. None if it does already, or cannot."""
        body = self.old.body
        if isinstance(body, Spectral):
            return self._probed(hubs, body)
        return (
            None if _covers(body, hubs) and not self.funnels else self._triangular(hubs, body.tree)
        )

    def _triangular(self, hubs: Hubs, rest: Tree) -> Triangular | None:
        guess = partial(self._near_the_peak, hubs)
        return fit_triangular(
            self.surface, rest, hubs, guess, self.widths, self.is_moving, self.rng
        )

    def _near_the_peak(self, hubs: Hubs, values: Floats) -> Floats:
        """By a line through the draws, or by the old map where that leads higher."""
        offsets, body = hubs.standardised(self.positions[:, hubs.columns]), self.old.body
        lines = np.linalg.pinv(np.insert(offsets, 0, 1, axis=1)) @ self.positions
        best = self.surface.at(lines[0] + hubs.standardised(values) @ lines[1:])
        if not np.array_equal(hubs.columns, self.old.hubs.columns):
            return best.x
        x = np.zeros((len(values), len(body.columns)))
        for _ in range(APPROACHES):
            given, positions = body.forward(x, values), best.x.copy()
            positions[:, body.columns] = given.values
            points = self.surface.at(positions)
            x = x + 0.8 * given.pull_back(points.slopes.take(body.columns, axis=1))[0]
            best.restore(points.log_p > best.log_p, points)
        return best.x

    def _probed(self, hubs: Hubs, body: Spectral) -> Spectral:
        """With hubs past the draws' too. Chains enter only where the map has already been right."""
        if not len(hubs):
            sample = fisher.Sample.of(self.positions, self.slopes, hubs.columns, 1)
            return fisher.refit_spectral(sample, body)
        self.has_probed = True
        values, old, rng = self.positions[:, hubs.columns], self.old, self.rng
        which, sides = np.divmod(np.arange(PROBES) % (2 * len(hubs)), 2)
        outermost = rng.integers(OUTERMOST, size=PROBES)
        rows = np.argsort(values, axis=0)[np.where(sides, -1 - outermost, outermost), which]
        values, pushed = values[rows], (np.arange(PROBES), which)
        # A form that is inexact among the draws would lose there what it gained far out.
        reach = PROBE_REACH / (1 + min(self.misfit(old), 1.5))
        values[pushed] += reach * rng.random(PROBES) * (values[pushed] - hubs.centre[which])
        x = np.hstack([rng.standard_normal((PROBES, old.n_rest)), old.hubs.inverse(values)])
        mapped, noise, rest = replace(self.surface, chart=old), x.copy(), np.s_[:, : old.n_rest]
        points = mapped.at(x)

        def misses_of(some: Points) -> Floats:
            return np.nan_to_num(np.square(noise + some.slopes)[rest].sum(axis=1), nan=np.inf)

        for _ in range(APPROACHES):  # The old scales hold further out than the old means.
            x = points.x.copy()
            x[rest] += (noise + points.slopes)[rest]
            moved, is_off = mapped.at(x), misses_of(points) > WORST_PROBE
            points.restore(is_off & (misses_of(moved) < misses_of(points)), moved)
        # Where the map is too far out, a step of the fit would not know which way to go.
        misses = misses_of(points)
        points = points[np.isfinite(points.log_p) & (misses < WORST_PROBE + 4 * misses.min())]
        more = self._straightened(points.positions, points.position_slopes)
        positions, slopes = np.vstack([self.positions, more[0]]), np.vstack([self.slopes, more[1]])
        return fisher.refit_spectral(fisher.Sample.of(positions, slopes, hubs.columns, KNOTS), body)

    def completed(self, hubs: Hubs, body: Body) -> tuple[Transport, float]:
        """With its skews. Also the usual squared miss of each coordinate's gradient."""
        parts = []
        for at in batches(len(self.draws.typical)):
            rows = self.draws.typical[at]
            positions, slopes = self.positions[rows], self.slopes[rows].take(body.columns, axis=1)
            given = positions[:, hubs.columns]
            x = body.inverse(positions.take(body.columns, axis=1), given)
            parts.append(np.array([x, body.forward(x, given).pull_back(slopes)[0]], np.float32))
        skews, miss = Skews.fit(*np.concatenate(parts, axis=1))
        return Transport(hubs, body, skews, self.funnels), miss

    def misfit(self, transport: Transport) -> float:
        """The variance of the log weights, which sets the length of the annealing."""
        rows = self.draws.typical[:TRIAL_DRAWS]
        log_w = self.draws.log_p[rows] - transport.log_density(self.draws.positions[rows])
        return float(np.nan_to_num(usual_variance(log_w), nan=np.inf))
