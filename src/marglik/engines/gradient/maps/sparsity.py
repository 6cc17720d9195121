"""Which coordinates the Hessian ties together, in an order that keeps its factor sparse."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from marglik.arrays import Floats, Ints
from marglik.engines.gradient import loops

# Between these, a factor is sparse if it has under this share of a matrix's entries.
FEW_LINKS, MOST_LINKS, DENSE_SHARE = 12_000, 200_000, 0.2
MOST_PARENTS = 200
FEW_COLOURS = 30  # with more, a Hessian is costly
CROWDED = 5.0  # times the root of the size; ordering is slow among coordinates with more ties


@dataclass(frozen=True)
class Tree:
    """Coordinates in the order of their elimination, each with its parents among the later ones.

    Given its parents, a coordinate of a normal density is independent of the other later ones.
    """

    order: Ints
    starts: Ints  # of each coordinate's parents
    parents: Ints  # as places in `order`

    @classmethod
    def of(cls, ties: Ints, size: int) -> "Tree | None":
        """From the pairs at which the Hessian is not zero. None if its factor is not sparse."""
        order = _minimum_degree(ties, size)
        pairs = np.sort(np.argsort(order)[ties], axis=0)
        later: list[set[int]] = [set() for _ in order]
        for child, parent in pairs[:, pairs[0] < pairs[1]].T.tolist():
            later[child].add(parent)
        starts, parents = [0], []
        for own in map(sorted, later):
            parents += own
            starts.append(len(parents))
            if len(own) > MOST_PARENTS or len(parents) > most_links(size):
                return None
            if own:
                later[own[0]].update(own[1:])
        return cls(order, np.array(starts), np.array(parents, dtype=int))

    def __len__(self) -> int:
        return len(self.order)

    def without(self, columns: Ints) -> "Tree":
        stays = ~np.isin(self.order, columns)
        is_kept = stays[self.children] & stays[self.parents]
        counts = np.bincount(self.children[is_kept], minlength=len(self))[stays]
        places = np.cumsum(stays) - 1
        return Tree(self.order[stays], np.append(0, counts.cumsum()), places[self.parents[is_kept]])

    @cached_property
    def layout(self) -> tuple[Ints, Ints]:
        """Unsigned, which spares the compiled loops a test at every index."""
        return self.starts.astype(np.uint32), self.parents.astype(np.uint32)

    @cached_property
    def children(self) -> Ints:
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @cached_property
    def colours(self) -> Ints:
        """Such that each coordinate and its parents all differ."""
        colours, starts, parents = [0] * len(self), self.starts.tolist(), self.parents.tolist()
        for j in reversed(range(len(self))):
            taken = {colours[parent] for parent in parents[starts[j] : starts[j + 1]]}
            colours[j] = min(set(range(len(taken) + 1)) - taken)
        return np.array(colours)

    @property
    def n_colours(self) -> int:
        return int(np.diff(self.starts).max()) + 1

    @property
    def is_wide(self) -> bool:
        return self.n_colours > FEW_COLOURS

    @property
    def calls_per_hessian(self) -> int:
        return self.n_colours * (1 if self.is_wide else 2)

    def descended(self, links: Floats, values: Floats) -> Floats:
        values = np.array(values, order="C")
        loops.descend(*self.layout, links, values)
        return values

    def unlinked(self, links: Floats, values: Floats) -> Floats:
        values = np.array(values, order="C")
        loops.unlink(*self.layout, links, values)
        return values

    def solved(self, links: Floats, log_scales: Floats, slopes: Floats) -> Floats:
        """The covariance times each row."""
        gathered = slopes.copy()
        loops.ascend(*self.layout, links.copy(), gathered, slopes)
        return self.descended(links, gathered * np.exp(2 * log_scales))


def most_links(size: int) -> float:
    return float(np.clip(DENSE_SHARE * size**2, FEW_LINKS, MOST_LINKS))


def _minimum_degree(ties: Ints, size: int) -> Ints:
    """SuperLU is asked only for its order."""
    graph = sparse.csr_array((np.ones(ties.shape[1]), ties), shape=(size, size))
    graph = graph + graph.T
    degrees = np.diff(graph.indptr)
    ranked = np.argsort(degrees, kind="stable")
    light, crowded = np.split(ranked, [max(1, np.sum(degrees < CROWDED * size**0.5))])
    dominant = graph[light][:, light] + 4 * size * sparse.eye_array(len(light))
    options = {"SymmetricMode": True}
    lu = splu(dominant.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)
    return np.concatenate([light[np.argsort(lu.perm_c)], crowded])
