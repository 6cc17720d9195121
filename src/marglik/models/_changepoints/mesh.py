"""Cells that cover the places where a cut may fall: wide where little happens, narrow elsewhere."""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.models._changepoints.evidence import log_evidences
from marglik.models._changepoints.recursions import Nodes
from marglik.models._changepoints.segments import Segments

# Among events, no cell is less than this share of the gap between two.
FINEST_CELL = 2.0**-30
# The scan tries windows of these many strides, each against FLANK strides on both sides.
FINEST_WINDOWS, WINDOWS, FLANK = (1, 2, 3, 4, 6), (4, 6), 48
# A window gets cells of its own if its Bayes factor exceeds the number of windows divided by
# this. One that holds any posterior mass has a factor of about that number cubed.
SCAN_LENIENCE = 400.0


@dataclass(frozen=True)
class Mesh:
    """Cell i runs from `edges[i]` up to `edges[i + 1]`. Widths are powers of 2, but at the ends."""

    segments: Segments
    edges: Floats

    @classmethod
    def even(cls, segments: Segments, width: float) -> "Mesh":
        first = 0 if segments.continuous else 1
        edges = np.append(np.arange(0.0, segments.end, width), [first, segments.end])
        return cls(segments, np.unique(edges[edges >= first]))

    @classmethod
    def coarse(cls, segments: Segments, cells: int) -> "Mesh":
        """Even cells, which narrow toward the ends, where a cut leaves a short segment."""
        width = 2.0 ** np.floor(np.log2(segments.end / cells))
        mesh = cls.even(segments, width if segments.continuous else max(width, 1))
        return mesh.narrowed(np.array([1.0, segments.end - 1]), np.ones(2))

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def widths(self) -> Floats:
        return np.diff(self.edges)

    @property
    def finest(self) -> float:
        return FINEST_CELL if self.segments.continuous else 1.0

    def places(self, cells: Ints, shares: Floats | float) -> Floats:
        """Places that are these shares of the way through their cells."""
        places = self.edges[cells] + shares * self.widths[cells]
        return places if self.segments.continuous else np.floor(places)

    def node_places(self) -> Floats:
        """The start, the middle of each cell, and the end."""
        middles = self.places(np.arange(len(self)), 0.5)
        return np.concatenate([[0], middles, [self.segments.end]])

    def nodes(self) -> Nodes:
        with np.errstate(divide="ignore"):
            log_widths = np.log(np.diff(self.segments.totals(self.edges)[:, 0]))
        totals = self.segments.totals(self.node_places())
        return Nodes(self.segments.family, totals, np.pad(log_widths, 1))

    def narrowed(self, places: Floats, widths: Floats) -> "Mesh":
        """With cells of at most these widths at these places, and doubling widths around them.

        The gradual change lets the posterior, and the refinement that follows it, climb toward a
        peak that lies in the next cell.
        """
        widths = np.maximum(2.0 ** np.floor(np.log2(widths)), self.finest)
        edges, width, blocks = [self.edges], widths.min(initial=np.inf), np.empty(0)
        while width < self.widths.max():
            blocks = np.unique(np.append(blocks, places[widths == width] // width) // 2)
            edges.append((2 * blocks[:, None] + np.arange(-1, 4)).ravel() * width)
            width *= 2
        merged = np.unique(np.concatenate(edges))
        return Mesh(self.segments, merged[(merged >= self.edges[0]) & (merged <= self.edges[-1])])


def scan(segments: Segments, widest: float) -> tuple[Floats, Floats]:
    """The ends of windows that differ from their flanks, best first, and each one's stride.

    Every place is tried at every scale below `widest`, so no burst can hide inside a cell.
    """
    found, stride = [np.empty((0, 3))], 1
    while stride < widest:
        lattice = np.append(np.arange(0, segments.end, stride), segments.end)
        least = np.log(max(len(lattice) / SCAN_LENIENCE, 1))
        for window in FINEST_WINDOWS if stride == 1 else WINDOWS:
            gains = _gains(segments, lattice, window)
            around = np.pad(gains, 1, constant_values=-np.inf)
            best = np.flatnonzero((gains > least) & (gains >= np.maximum(around[2:], around[:-2])))
            for ends in (lattice[best], lattice[best + window]):
                found.append(np.column_stack([ends, np.full(len(ends), stride), gains[best]]))
        stride *= 2
    places, strides, gains = np.concatenate(found).T
    order = np.argsort(-gains / strides, kind="stable")
    return places[order], strides[order]


def _gains(segments: Segments, lattice: Ints, window: int) -> Floats:
    """The log Bayes factor for cutting each window out of its surroundings."""
    gains = np.empty(len(lattice) - window)
    for first in range(0, len(gains), segments.chunk):
        size = min(segments.chunk, len(gains) - first)
        reach = np.arange(first - FLANK, first + size + window + FLANK)
        totals = segments.totals(lattice.take(reach, mode="clip"))
        a, b, c, d = (totals[at : at + size] for at in np.cumsum([0, FLANK, window, FLANK]))
        left, middle, right, whole = (
            log_evidences(segments.family, sums) for sums in (b - a, c - b, d - c, d - a)
        )
        gains[first : first + size] = left + middle + right - whole
    return gains
