"""The sum over cuts for data of any length.

A short series is cut at every place. Otherwise the middle of a cell stands for all of it, and
cells are split until it makes little difference where in its cell a probable cut falls. What
difference remains is measured, by moving cuts within their cells, and gives log Z its error.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.models._changepoints.mesh import Mesh, scan
from marglik.models._changepoints.partitions import (
    MOST_UNPRUNED_TERMS,
    Partitions,
    TooManyNodesError,
)
from marglik.models._changepoints.segments import Segments

# A series with no more different times is summed exactly, in a few seconds.
LONGEST_EXACT = 3000
FEWEST_CELLS = 512
# Cells are split until moving the cuts within them changes log L by this variance for each cut,
# but by no less and no more than these in all.
VARIANCE_PER_CUT, TARGET_VARIANCES = 0.005, (0.01, 0.1)
# A cell's middle does not stand for it if log L there is this far below that at its edge.
STEEP = 2.0
# One move counts for no more than this, so that the worst cell does not hide the others.
LARGEST_SQUARE = 25.0
MOST_HALVINGS = 3  # of one cell in one round
MOST_ROUNDS = 16
# These two keep a run to about a minute, and to a few hundred megabytes.
MOST_CELLS = 60_000
MOST_SEGMENTS = 1e8
# Trial partitions: as many as hold about TRIAL_CUTS cuts, within these limits.
TRIAL_CUTS, FEWEST_TRIALS, MOST_TRIALS = 200_000, 1000, 20_000


@dataclass(frozen=True)
class Quadrature:
    """`log_total` is the log sum over all cuts, and `error` its standard error.

    `pressed` says that the data call for so many more cuts than the prior allows that the mesh
    had to be kept coarse.
    """

    mesh: Mesh
    partitions: Partitions
    log_total: float
    error: float
    pressed: bool = False

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Each draw's number of cuts, and their places, padded with the end."""
        counts, nodes = self.partitions.draw(size, rng)
        return counts, _anywhere(self.mesh, nodes, rng)


def sum_over_cuts(segments: Segments, log_count_weights: Floats) -> Quadrature:
    if not segments.continuous and segments.end <= LONGEST_EXACT:
        mesh = Mesh.even(segments, 1)
        partitions = Partitions(mesh.nodes(), log_count_weights)
        return Quadrature(mesh, partitions, partitions.log_total, 0.0)
    fewest_cuts = int(np.isfinite(log_count_weights).argmax())
    coarse = Mesh.coarse(segments, max(FEWEST_CELLS, fewest_cuts))
    places, strides = scan(segments, coarse.widths.max())
    used = len(places)
    while len(mesh := coarse.narrowed(places[:used], strides[:used])) > MOST_CELLS:
        used //= 2
    try:
        return _refined(mesh, log_count_weights)
    except TooManyNodesError:
        most = np.sqrt(MOST_UNPRUNED_TERMS / len(log_count_weights)) / 2
        while used and len(mesh := coarse.narrowed(places[:used], strides[:used])) > most:
            used //= 2
        return replace(_refined(mesh if used else coarse, log_count_weights), pressed=True)


def _refined(mesh: Mesh, log_count_weights: Floats) -> Quadrature:
    rng = np.random.default_rng(0)  # Fixed, since a model has one log Z.
    partitions, summed = Partitions(mesh.nodes(), log_count_weights), 0
    for rounds_left in reversed(range(MOST_ROUNDS)):
        cuts = int(partitions.log_by_count.argmax())
        size = int(np.clip(TRIAL_CUTS // (1 + cuts), FEWEST_TRIALS, MOST_TRIALS))
        counts, nodes = partitions.draw(size, rng)
        log_ratios, variances = _trial(mesh, counts, nodes, rng)
        hidden = _hidden_shares(mesh, nodes[:FEWEST_TRIALS])
        variances += LARGEST_SQUARE * hidden
        target = float(np.clip(VARIANCE_PER_CUT * cuts, *TARGET_VARIANCES))
        summed += int((np.arange(len(mesh) + 2) - partitions.firsts).sum())
        if variances.sum() < target or summed > MOST_SEGMENTS or not rounds_left:
            break
        finer = _split(mesh, variances, target)
        if not len(mesh) < len(finer) <= MOST_CELLS:
            break
        try:
            mesh, partitions = finer, Partitions(finer.nodes(), log_count_weights)
        except TooManyNodesError:
            break
    ratios = np.exp(log_ratios - log_ratios.max())
    correction = log_ratios.max() + np.log(ratios.mean())
    error = ratios.std() / ratios.mean() / np.sqrt(len(ratios)) + hidden.sum()
    return Quadrature(mesh, partitions, partitions.log_total + correction, float(error))


def _anywhere(mesh: Mesh, nodes: Ints, rng: np.random.Generator) -> Floats:
    places, cut = np.full(nodes.shape, float(mesh.segments.end)), nodes <= len(mesh)
    places[cut] = mesh.places(nodes[cut] - 1, rng.random(cut.sum()))
    return places


def _trial(
    mesh: Mesh, counts: Ints, nodes: Ints, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Move the cuts of many partitions within their cells.

    Returns each partition's change in log weight, and each cell's share of the variance of that.
    """
    segments = mesh.segments
    middles, moved = mesh.node_places()[nodes], _anywhere(mesh, nodes, rng)
    log_ratios = segments.log_products(moved, counts) - segments.log_products(middles, counts)
    cut, weigh = nodes <= len(mesh), _weigher(mesh, nodes)
    squares = np.minimum((weigh(moved[cut]) - weigh(middles[cut])) ** 2, LARGEST_SQUARE)
    return log_ratios, np.bincount(nodes[cut] - 1, squares, len(mesh)) / len(counts)


def _weigher(mesh: Mesh, nodes: Ints) -> Callable[[Floats], Floats]:
    """Gives the log weight of the two segments at each cut, were that cut alone to move."""
    segments, cut = mesh.segments, nodes <= len(mesh)
    edges = np.pad(mesh.node_places()[nodes], ((0, 0), (1, 1)), constant_values=(0, segments.end))
    before, after = edges[:, :-2][cut], edges[:, 2:][cut]

    def weigh(places: Floats) -> Floats:
        places = places.clip(before, after)
        return segments.log_weights(before, places) + segments.log_weights(places, after)

    return weigh


def _hidden_shares(mesh: Mesh, nodes: Ints) -> Floats:
    """The share of the posterior that each cell holds at an edge, where its middle shows none.

    A burst most likely begins at the very end of the long gap before its first event. No trial
    lands in that gap, so it is probed from the cuts in the next cell.
    """
    shares, cells = np.zeros(len(mesh)), nodes[nodes <= len(mesh)] - 1
    if not mesh.segments.continuous or not len(cells):
        return shares
    weigh, log_widths = _weigher(mesh, nodes), mesh.nodes().log_widths[1:-1]
    own = weigh(mesh.places(cells, 0.5)) + log_widths[cells]
    for side in (-1, 1):
        beside = (cells + side).clip(0, len(mesh) - 1)
        edge, middle = (weigh(mesh.places(beside, at)) for at in (0.5 - side * 0.499999, 0.5))
        steep = np.isfinite(middle) & (edge > middle + STEEP)
        log_masses = edge[steep] + log_widths[beside[steep]] - own[steep]
        log_masses -= np.log(2 * (edge[steep] - middle[steep]))
        shares += np.bincount(beside[steep], np.exp(np.minimum(log_masses, 0)), len(mesh))
    return shares / len(nodes)


def _split(mesh: Mesh, variances: Floats, target: float) -> Mesh:
    """Narrow the worst cells, and leave those that together hold half of the target."""
    order = np.argsort(variances)
    cells = order[variances[order].cumsum() > target / 2]
    excess = variances[cells] / variances[cells[0]]
    parts = 2 ** np.clip(np.log2(excess) // 2, 1, MOST_HALVINGS).astype(int)
    shares = np.concatenate([np.arange(0.5, each) / each for each in parts])
    widths = np.repeat(mesh.widths[cells] / parts, parts)
    return mesh.narrowed(mesh.places(np.repeat(cells, parts), shares), widths)
