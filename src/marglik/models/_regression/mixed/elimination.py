"""Integrate normal group effects out of a linear model, using the sparsity of its equations.

The equations are Henderson's, as in Bates, Maechler, Bolker & Walker (2015). The effects of one
grouping, with those nested in it, form small blocks that do not touch each other. They are
eliminated together, and alike blocks only once. Effects that cross them leave one dense matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from marglik.arrays import Bools, Floats, Ints
from marglik.errors import InputError
from marglik.models._regression.design import Grouping
from marglik.models._regression.mixed.batches import inverse_root, solved
from marglik.verdict import Caveat

MOST_CELLS = 60_000_000
MOST_CROSSING_EFFECTS = 2500
CHUNK_CELLS = 2**19
# Rounding costs log L about 1e-16 times the variance that the effects explain, summed over the
# rows in units of the noise's. Points beyond this sum are forbidden.
MOST_SIGNAL = 1e12
NEAR_THE_LIMIT = 0.01
TOO_LITTLE_NOISE = Caveat(
    "too_little_noise",
    "The model fits almost exactly, with less noise than the arithmetic can resolve.",
    "Check that no rows are repeated, and that the response varies within the groups.",
)


@dataclass(frozen=True)
class _Blocks:
    """The effects of the groupings `members`, in one block for each group of the outermost."""

    members: dict[int, Ints]  # grouping -> (its groups, q): each effect's place in all the blocks
    spans: dict[int, slice]  # grouping -> its part of a block
    design: sparse.csr_array  # (n, blocks * m)
    grams: Floats  # (kinds, m, m)
    kinds: Ints  # (blocks,)


class Elimination:
    """For V = 1/weights + Z P^-1 Z', gives log det V less that of its first term, and C' V^-1 C.

    Z is the design of the `groupings`, C the `columns`, and P the penalties: for each grouping,
    the (batch, q, q) precision of its effects in units of the noise's.
    """

    def __init__(self, groupings: Sequence[Grouping], weights: Floats, columns: Floats) -> None:
        self.groupings = groupings
        self.signals = [weights @ np.square(each.matrix) for each in groupings]
        self.lengths = np.sqrt(weights @ np.square(columns))
        self.lengths[self.lengths == 0] = 1
        self.blocks = blocks = _cheapest_blocks(groupings, weights, columns.shape[1])
        self.crossing, self.n_crossing, designs = {}, 0, []
        for at, each in enumerate(groupings):
            if at not in blocks.members:
                places = np.arange(each.n_effects).reshape(len(each.labels), -1)
                self.crossing[at] = self.n_crossing + places
                self.n_crossing += each.n_effects
                designs.append(sparse_design(each, places, each.n_effects))
        others = sparse.hstack([*designs, sparse.csr_array(columns / self.lengths)], format="csr")
        weighted = sparse.diags_array(weights) @ others
        (n_kinds, m, _), n_blocks, size = blocks.grams.shape, len(blocks.kinds), others.shape[1]
        self.corner = (others.T @ weighted).toarray()
        self.coupling = (blocks.design.T @ weighted).toarray().reshape(n_blocks, m, size)
        self.counts = np.bincount(blocks.kinds)
        self.n_normals = n_blocks * m + self.n_crossing

        self.products, cells = None, n_blocks * m * max(size, m)
        if _sums_by_kind(n_kinds, n_blocks, m, size):
            flat = self.coupling.reshape(n_blocks, -1)[np.argsort(blocks.kinds)]
            sums = np.array([each.T @ each for each in np.split(flat, self.counts.cumsum()[:-1])])
            sums = sums.reshape(n_kinds, m, size, m, size).transpose(1, 3, 0, 2, 4)
            self.products, cells = sums.reshape(-1, size**2), n_kinds * m**2
        self.chunk = CHUNK_CELLS // (cells + size**2)

    def signal(self, penalties: Sequence[Floats]) -> Floats:
        """How near each point is to the limit of the arithmetic, which is at 1."""
        pairs = zip(penalties, self.signals, strict=True)
        sums = (np.diagonal(np.linalg.inv(each), axis1=1, axis2=2) @ own for each, own in pairs)
        return sum(sums, np.zeros(len(penalties[0]))) / MOST_SIGNAL

    def reduced(self, penalties: Sequence[Floats]) -> tuple[Floats, Floats]:
        """The log determinant, which is infinite past the limit, and the (batch, c, c) products."""
        penalties, usable = self._usable(penalties)
        _, log_det, rest = self._eliminated(penalties)
        n, size = self.n_crossing, len(self.lengths)
        for each, penalty in zip(self.groupings, penalties, strict=True):
            log_det -= len(each.labels) * np.linalg.slogdet(penalty).logabsdet
        if n:
            rest[:, n:, n:] += np.eye(size)  # So that one Cholesky factor serves for both.
            root = np.linalg.cholesky(rest)
            log_det += 2 * np.log(np.diagonal(root, axis1=1, axis2=2)[:, :n]).sum(axis=1)
            rest = root[:, n:, n:] @ root[:, n:, n:].mT - np.eye(size)
        return np.where(usable, log_det, np.inf), rest * np.outer(self.lengths, self.lengths)

    def draws(self, penalties: Sequence[Floats], shares: Floats, noise: Floats) -> list[Floats]:
        """Each grouping's (batch, groups, q) effects, given the residual `columns @ shares`.

        `noise` is (batch, n_normals), normal with the sd of the noise.
        """
        roots, _, rest = self._eliminated(self._usable(penalties)[0])
        n, shares = self.n_crossing, shares * self.lengths
        root = np.linalg.cholesky(rest[:, :n, :n])
        pull = rest[:, :n, n:] @ shares[:, :, None] + root @ noise[:, :n, None]
        crossing = np.linalg.solve(rest[:, :n, :n], pull)[:, :, 0]
        pulls = (self.coupling @ np.hstack([-crossing, shares]).T).transpose(1, 2, 0)
        scatter = noise[:, n:].reshape(len(noise), len(roots), -1).swapaxes(0, 1)
        blocked = solved(roots[..., self.blocks.kinds], pulls, scatter)
        blocked = blocked.transpose(1, 2, 0).reshape(len(noise), -1)
        return [
            crossing[:, self.crossing[at]]
            if at in self.crossing
            else blocked[:, self.blocks.members[at]]
            for at in range(len(self.groupings))
        ]

    def _usable(self, penalties: Sequence[Floats]) -> tuple[list[Floats], Bools]:
        """The penalties with harmless ones in place of those past the limit, and which are not."""

        def kept(usable: Bools) -> list[Floats]:
            pairs = zip(penalties, self.signals, strict=True)
            return [np.where(usable[:, None, None], each, np.diag(own)) for each, own in pairs]

        diagonals = np.hstack([np.diagonal(each, axis1=1, axis2=2) for each in penalties])
        usable = np.asarray(((diagonals > 1e-150) & (diagonals < 1e150)).all(axis=1))
        usable &= self.signal(kept(usable)) < 1
        return kept(usable), usable

    def _eliminated(self, penalties: Sequence[Floats]) -> tuple[Floats, Floats, Floats]:
        """The blocks' inverse roots and log determinant, and what is left of the equations."""
        blocks, n_points = self.blocks, len(penalties[0])
        (n_blocks, m, size), log_det = self.coupling.shape, np.zeros(n_points)
        penalty = np.zeros((n_points, m, m))
        for at, span in blocks.spans.items():
            places = np.arange(m)[span].reshape(-1, penalties[at].shape[1])
            penalty[:, places[:, :, None], places[:, None, :]] = penalties[at][:, None]
            n_empty = n_blocks * len(places) - len(self.groupings[at].labels)
            log_det -= n_empty * np.linalg.slogdet(penalties[at]).logabsdet
        matrices = penalty.transpose(1, 2, 0)[..., None] + blocks.grams.T[:, :, None]
        roots, log_dets = inverse_root(matrices)
        if self.products is None:
            half = roots[..., blocks.kinds].transpose(2, 3, 1, 0) @ self.coupling
            half = half.reshape(n_points, -1, size)
            rest = self.corner - half.mT @ half
        else:
            inverses = np.einsum("acpk,bcpk->pabk", roots, roots).reshape(n_points, -1)
            rest = self.corner - (inverses @ self.products).reshape(n_points, size, size)
        for at, places in self.crossing.items():
            rest[:, places[:, :, None], places[:, None, :]] += penalties[at][:, None]
        return roots, log_det + log_dets @ self.counts, rest


def sparse_design(grouping: Grouping, places: Ints, size: int) -> sparse.csr_array:
    """The grouping's columns, with each effect of each group at its place among `size`."""
    n, q = grouping.matrix.shape
    entries = grouping.matrix.ravel(), places[grouping.codes].ravel(), q * np.arange(n + 1)
    return sparse.csr_array(entries, shape=(n, size))


def _cheapest_blocks(groupings: Sequence[Grouping], weights: Floats, n_columns: int) -> _Blocks:
    options = []
    for outer, grouping in enumerate(groupings):
        nested = {
            at: parents
            for at, each in enumerate(groupings)
            if (parents := _parents(each, grouping)) is not None
        }
        for members in [{outer: nested[outer]}, nested][: len(nested)]:
            crossing = sum(each.n_effects for at, each in enumerate(groupings) if at not in members)
            m = sum(np.bincount(members[at]).max() * len(groupings[at].effects) for at in members)
            n_blocks, size = len(grouping.labels), crossing + n_columns
            if crossing <= MOST_CROSSING_EFFECTS and n_blocks * m * (m + size) <= MOST_CELLS:
                blocks = _blocks(groupings, members, n_blocks, weights)
                options.append((_nanoseconds(len(blocks.grams), n_blocks, m, size), blocks))
    if not options:
        sizes = ", ".join(f"{each.name!r} {each.n_effects:,}" for each in groupings)
        raise InputError(
            f"There are too many crossed effects ({sizes}). Apart from the largest grouping and "
            f"those within it, the limit is {MOST_CROSSING_EFFECTS:,}; and their number times that "
            f"grouping's may be {MOST_CELLS:,}."
        )
    return min(options, key=lambda option: option[0])[1]


def _sums_by_kind(n_kinds: int, n_blocks: int, m: int, size: int) -> bool:
    """Whether to sum the couplings of alike blocks beforehand."""
    return n_kinds * (m * size) ** 2 <= MOST_CELLS / 4 and n_kinds * m <= 4 * n_blocks


def _nanoseconds(n_kinds: int, n_blocks: int, m: int, size: int) -> float:
    """A rough cost of one point. Matrix products do some twenty operations in the time of one."""
    updates = n_kinds * m**2 if _sums_by_kind(n_kinds, n_blocks, m, size) else n_blocks * m
    return 2.0 * n_kinds * m**3 + updates * size**2 / 10 + size**3 / 40 + 5 * size**2


def _parents(inner: Grouping, outer: Grouping) -> Ints | None:
    """The group of `outer` that holds each group of `inner`, if they are nested."""
    parents = np.zeros(len(inner.labels), dtype=int)
    parents[inner.codes] = outer.codes
    return parents if np.array_equal(parents[inner.codes], outer.codes) else None


def _blocks(
    groupings: Sequence[Grouping], parents: dict[int, Ints], n_blocks: int, weights: Floats
) -> _Blocks:
    slots, spans, m = {}, {}, 0
    for at, own in parents.items():
        order, q = np.argsort(own, kind="stable"), len(groupings[at].effects)
        ranks = np.empty_like(own)
        ranks[order] = np.arange(len(own)) - np.searchsorted(own[order], own[order])
        slots[at] = m + q * ranks[:, None] + np.arange(q)
        spans[at] = slice(m, m := int(slots[at].max()) + 1)
    members = {at: parents[at][:, None] * m + own for at, own in slots.items()}
    first, *others = (sparse_design(groupings[at], members[at], n_blocks * m) for at in members)
    design = sum(others, first)
    gram = (design.T @ (sparse.diags_array(weights) @ design)).tocoo()
    grams = np.zeros((n_blocks, m * m))
    grams[gram.row // m, gram.row % m * m + gram.col % m] = gram.data
    # Sums of the same rows in another order differ in their last bits.
    units = np.maximum(np.abs(grams).max(axis=0), np.finfo(float).tiny)
    keys = np.round(grams / units * 2**48) + 0.0
    _, examples, kinds = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return _Blocks(members, spans, design, grams[examples].reshape(-1, m, m), kinds.ravel())
