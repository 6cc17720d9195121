"""Integrate each group's effects out by adaptive Gauss-Hermite quadrature (Liu & Pierce 1994)."""

from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np
from scipy import special

from marglik.arrays import Floats, Values
from marglik.models._regression.glm import Setup
from marglik.models._regression.links import Link
from marglik.models._regression.mixed.batches import chunks, inverse_root, normals_for, solved
from marglik.models._regression.mixed.spreads import Spread
from marglik.models._regression.mixed.sums import Bucket, sums_for
from marglik.models._regression.rows import BLOCK_CELLS
from marglik.numerics.weights import log_sum

# Groups share an array, padded with rows of no weight, while their sizes are within this ratio.
SIZE_RATIO = 1.2
MOST_NEWTON_STEPS = 20
# The nodes need only be near the mode: this is in its own sds.
NEAR_ENOUGH = 0.1
# A Newton step moves the linear predictor by at most this many times the link's scale.
LONGEST_STEP = 1.0
METROPOLIS_STEPS, PROPOSAL_WIDTH = 4, 1.25


class Quadrature:
    """The likelihood with one grouping's effects integrated out, on `order` nodes an axis."""

    def __init__(self, setup: Setup, spread: Spread, order: int) -> None:
        self.coefficients, self.link, self.constant = setup.coefficients, setup.link, setup.constant
        self.spread, self.order = spread, order
        self.buckets = list(_buckets(setup, spread))

    def __call__(self, values: Values, order: int | None = None) -> Floats:
        nodes, log_weights = _rule(order or self.order, len(self.spread.sd_names))
        with np.errstate(all="ignore"):
            log_l = sum(
                np.concatenate(
                    [each.log_integral(nodes, log_weights) for each in self._peaks(bucket, values)]
                )
                for bucket in self.buckets
            )
            log_l += self.constant(self.link.at(values))
        return np.where(np.isnan(log_l), -np.inf, log_l)  # Where a parameter leaves the floats.

    def start_from(self, point: Values) -> None:
        """Begin every later search at this point's modes, which saves most of its steps."""
        for bucket in self.buckets:
            (peaks,) = self._peaks(bucket, point)
            bucket.start = peaks.modes[:, 0]

    def draws(self, values: Values) -> Floats:
        """(batch, groups, q) effects, by a few Metropolis steps from each group's own normal."""
        q, n_groups = len(self.spread.sd_names), len(self.spread.grouping.labels)
        normals = normals_for(values, METROPOLIS_STEPS * (q + 1) * n_groups)
        normals = normals.reshape(len(normals), METROPOLIS_STEPS, q + 1, -1).transpose(1, 2, 0, 3)
        effects = np.empty((q, normals.shape[2], n_groups))
        with np.errstate(all="ignore"):
            for bucket in self.buckets:
                start = 0
                for peaks in self._peaks(bucket, values):
                    points = slice(start, start := start + peaks.modes.shape[1])
                    own = normals[:, :, points][..., bucket.groups]
                    effects[:, points][..., bucket.groups] = peaks.draw(own)
        return effects.transpose(1, 2, 0)

    def _peaks(self, bucket: Bucket, values: Values) -> Iterator["_Peaks"]:
        for chunk in chunks(values, 4 * BLOCK_CELLS // bucket.y.size):
            eta = (self.coefficients.stacked(chunk) @ bucket.columns).reshape(-1, *bucket.y.shape)
            yield _Peaks(
                bucket, self.link.at(chunk), eta + bucket.offset, self.spread.precision(chunk)
            )


class _Peaks:
    """Each group's integrand at each point of a batch, with its mode and its width there.

    Effects are (q, batch, groups), and linear predictors (batch, row in group, group).
    """

    def __init__(self, bucket: Bucket, link: Link, eta: Floats, precision: Floats) -> None:
        self.sums = sums_for(bucket, link, eta)
        self.precision = precision.transpose(1, 2, 0)[..., None]
        self.modes = np.repeat(bucket.start[:, None], len(eta), axis=1)
        moving, curvature = np.ones(self.modes.shape[1:], dtype=bool), np.zeros(())
        for _ in range(MOST_NEWTON_STEPS):
            pull, here = self.sums.slope_and_curvature(self.modes)
            pull -= (self.precision * self.modes).sum(axis=1)
            # A group that has arrived stays as it is, so no point depends on the rest of its batch.
            curvature = np.where(moving, here + self.precision, curvature)
            self.root, self.log_det = inverse_root(curvature)
            step = solved(self.root, pull) * moving
            length = (np.abs(step) * bucket.reach[:, None]).sum(axis=0) / (
                LONGEST_STEP * link.scale
            )
            self.modes += step / np.maximum(length, 1)
            moving &= (step * pull).sum(axis=0) > NEAR_ENOUGH**2
            if not moving.any():
                break
        self.log_det -= np.linalg.slogdet(precision).logabsdet[:, None]

    def log_integral(self, nodes: Floats, log_weights: Floats) -> Floats:
        heights = np.array([self._height(self._at(node[:, None, None])) for node in nodes])
        return (log_sum(heights + log_weights[:, None, None], axis=0) - self.log_det / 2).sum(
            axis=1
        )

    def draw(self, normals: Floats) -> Floats:
        effects, log_weight = self.modes, np.full(self.log_det.shape, -np.inf)
        for *normal, chance in normals:
            trial = self._at(PROPOSAL_WIDTH * np.array(normal))
            trial_weight = self._height(trial) + np.square(normal).sum(axis=0) / 2
            moves = special.ndtr(chance) < np.exp(trial_weight - log_weight)
            effects = np.where(moves, trial, effects)
            log_weight = np.where(moves, trial_weight, log_weight)
        return effects

    def _at(self, node: Floats) -> Floats:
        return self.modes + (self.root * node).sum(axis=1)

    def _height(self, effects: Floats) -> Floats:
        penalty = ((self.precision * effects).sum(axis=1) * effects).sum(axis=0)
        return self.sums.log_likelihoods(effects) - penalty / 2


@cache
def _rule(order: int, q: int) -> tuple[Floats, Floats]:
    """Nodes, and log weights that undo the normal density. The grid's corners are left out."""
    points, weights = special.roots_hermitenorm(order)
    grid = np.array(list(product(range(order), repeat=q)))
    squares = np.square(points[grid]).sum(axis=1)
    log_weights = np.log(weights / weights.sum())[grid].sum(axis=1) + squares / 2
    kept = squares <= max(points.max() ** 2, 40)
    return points[grid][kept], log_weights[kept]


def _buckets(setup: Setup, spread: Spread) -> Iterator[Bucket]:
    rows, codes = setup.rows, spread.grouping.codes[setup.source]
    sizes = np.bincount(codes, minlength=len(spread.grouping.labels))
    order, starts = np.argsort(codes, kind="stable"), np.cumsum(sizes) - sizes
    classes = np.ceil(np.log(np.maximum(sizes, 1)) / np.log(SIZE_RATIO))
    for each in np.unique(classes):
        alike = np.flatnonzero(classes == each)
        depth = np.arange(max(sizes[alike].max(), 1))[:, None]
        for groups in np.array_split(
            alike, min(1 + len(alike) * len(depth) // BLOCK_CELLS, len(alike))
        ):
            at = order.take(starts[groups] + np.minimum(depth, sizes[groups] - 1), mode="clip")
            columns = (rows.matrix[at.ravel()] @ setup.coefficients.to_centred).T
            effects = np.ascontiguousarray(np.moveaxis(spread.matrix[setup.source[at]], 2, 0))
            weights = rows.weights[at] * (depth < sizes[groups])
            start = np.zeros((len(effects), len(groups)))
            yield Bucket(groups, columns, rows.offset[at], rows.y[at], weights, effects, start)
