"""Batched local optimisation of the latent posterior, from differences alone.

Each climber keeps a basis whose columns are about one standard deviation long, and differences
along it, so neither the scales nor the conditioning of a problem matter. The basis is renewed from
a full Hessian now and then, and by BFGS in product form between (Powell 1987; Coope 1989).
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from marglik.arrays import Bools, Floats, Ints
from marglik.engines.contract import Target
from marglik.engines.importance.proposals.charts import from_chart, to_chart
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.gaussians import squared_norm
from marglik.priors.spaces.space import LatentSpace

DIFFERENCE_STEP = 0.1  # in standard deviations
LINE_STEPS = np.array([0.06, 0.3, 1.0, 2.5])
CONVERGED_GAIN = 0.005  # nats that a Newton step may still promise
LARGEST_GROWTH = 30.0  # of a basis vector, in one iteration
LONGEST_VECTOR = 2.0  # in prior standard deviations
MOST_FAILURES = 3
STALLED_GAIN = 0.05  # nats in two renewals of the Hessian, or six steps: a crawl along a ridge
STENCIL_FLOATS = 2_000_000


class Climbers:
    """Points in one chart, each with its basis. Heights are log densities over the latents."""

    def __init__(
        self, space: LatentSpace, target: Target, chart: Bools, y: Floats, bases: Floats
    ) -> None:
        self.space, self.target, self.chart = space, target, chart
        self.y, self.bases = y.copy(), bases.copy()
        self.heights = self.height_at(y[:, None], np.arange(len(y)))[:, 0]
        ends = to_chart(space, np.outer([-8.0, 8.0, -1.0, 1.0], np.ones(len(chart))), chart)[0]
        self.low = np.where(chart, ends[:2].min(axis=0), -np.inf)
        self.high = np.where(chart, ends[:2].max(axis=0), np.inf)
        self.unit = np.where(chart, np.abs(ends[3] - ends[2]) / 1.7, 1.0)
        self.converged, self.failures = np.zeros(len(y), bool), np.zeros(len(y), int)
        self.nearly, self.ran_out = np.zeros(len(y), bool), False
        self._pairs = np.tri(len(chart), k=-1, dtype=bool).T.nonzero()
        self.last_step, self.last_gradient = np.zeros_like(y), np.zeros_like(y)

    def height_at(self, y: Floats, rows: Ints) -> Floats:
        """`y` has the shape (..., climbers, points, ndim), and `rows` says which climbers."""
        z = from_chart(self.space, y.reshape(-1, y.shape[-1]), self.chart)
        return Cloud.evaluate(z, self.target).log_p.reshape(y.shape[:-1])

    def run(
        self, iterations: int, has_arrived: Callable[[Floats, Floats], Bools], calls: int
    ) -> Bools:
        """Climb; returns which climbers were stopped because `has_arrived` at a known peak."""
        arrived, limit = np.zeros(len(self.y), bool), self.target.n_calls + calls
        ndim = len(self.chart)
        period, pairs = 1 + ndim // 4, ndim * (ndim - 1) // 2
        earlier = deque([np.full(len(self.y), -np.inf)], maxlen=max(2 * period, 6))
        for iteration in range(iterations):
            arrived |= has_arrived(self.y, self.heights)
            active = ~arrived & ~self.converged & (self.failures < MOST_FAILURES)
            active &= self.heights - earlier[0] > STALLED_GAIN
            earlier.append(self.heights.copy())
            rows = active.nonzero()[0]
            newton = self.nearly[rows] | (iteration % period == min(2, period - 1))
            cost = len(rows) * (2 * ndim + len(LINE_STEPS)) + np.count_nonzero(newton) * pairs
            self.ran_out = bool(self.target.n_calls + cost > limit)
            if not len(rows) or self.ran_out:
                break
            self._line_search(rows, self._renew_bases(rows, newton))
        return arrived

    def settle(self, iterations: int) -> None:
        """Fit the bases to the curvature where the climbers stand, without moving them."""
        rows = np.flatnonzero(np.isfinite(self.heights))
        for _ in range(iterations if len(rows) else 0):
            self._renew_bases(rows, np.ones(len(rows), bool))

    def _renew_bases(self, rows: Ints, newton: Bools) -> Floats:
        """Returns the gradient along the new bases."""
        y, heights, bases = self.y[rows], self.heights[rows][:, None], self.bases[rows]
        # Large heights are coarsely rounded, so they need longer differences.
        h = np.maximum(DIFFERENCE_STEP, 1e-6 * np.sqrt(np.abs(heights)))
        offsets = h[:, :, None] * bases.swapaxes(1, 2)
        sides = np.array([y[:, None] + offsets, y[:, None] - offsets])
        up, down = self.height_at(sides, rows) - heights
        inside = np.isfinite(up) & np.isfinite(down)
        gradient, curvature, is_inside = (
            (up - down) / (2 * h),
            (up + down) / -(h**2),
            inside.all(axis=1),
        )
        if np.count_nonzero(is_inside) < len(rows):
            uphill = np.where(up > 0, up, np.where(down > 0, -down, 0.0))
            gradient, curvature = (
                np.where(inside, gradient, uphill / h),
                np.where(inside, curvature, 25.0),
            )

        newton, settled = (newton & is_inside).nonzero()[0], np.zeros(len(rows), bool)
        change: Floats = np.empty(bases.shape)
        if len(newton) < len(rows):
            change = self._quasi_newton(rows, gradient, curvature)
        if len(newton):
            pairs = self._pair_heights(rows[newton], offsets[newton]) - heights[newton, :, None]
            hessian = (up[newton, :, None] + up[newton, None, :] - pairs) / h[newton, :, None] ** 2
            hessian = np.where(np.isfinite(hessian), hessian, 0.0)
            np.einsum("kii->ki", hessian)[:] = curvature[newton]
            change[newton], settled[newton] = _newton_change(hessian)

        bases = bases @ change
        excess = np.maximum(
            1.0, np.sqrt(squared_norm(bases.swapaxes(1, 2) / (LONGEST_VECTOR * self.unit)))
        )
        self.bases[rows] = bases / excess[:, None]
        gradient = (gradient[:, None] @ change)[:, 0] / excess
        nearly = squared_norm(gradient) < 2 * CONVERGED_GAIN * (1 + y.shape[1] / 10)
        self.nearly[rows], self.converged[rows] = nearly, nearly & settled
        self.failures[rows] += nearly & ~is_inside
        return gradient

    def _quasi_newton(self, rows: Ints, gradient: Floats, curvature: Floats) -> Floats:
        """The matrix to multiply each basis by: rescale its columns, then a BFGS update."""
        scale = 1 / np.sqrt(np.maximum(np.abs(curvature), LARGEST_GROWTH**-2))
        step, fall = self.last_step[rows] / scale, (self.last_gradient[rows] - gradient) * scale
        bend, square = np.vecdot(step, fall), np.vecdot(step, step)
        usable = (bend > 1e-3 * square) & (bend**2 > 1e-4 * square * np.vecdot(fall, fall))
        update = step / np.sqrt(bend * square)[:, None] - fall / bend[:, None]
        update = np.where(usable[:, None], update, 0.0)
        return scale[:, :, None] * (np.eye(step.shape[1]) + step[:, :, None] * update[:, None, :])

    def _pair_heights(self, rows: Ints, offsets: Floats) -> Floats:
        y, (count, ndim) = self.y[rows], offsets.shape[:2]
        first, second = self._pairs
        heights, size = np.zeros((count, ndim, ndim)), max(1, STENCIL_FLOATS // (count * ndim))
        for start in range(0, len(first), size):
            i, j = first[start : start + size], second[start : start + size]
            points = (y[:, None] + offsets).take(i, axis=1)
            points += offsets.take(j, axis=1)
            heights[:, i, j] = self.height_at(points, rows)
        return heights + heights.swapaxes(1, 2)

    def _line_search(self, rows: Ints, gradient: Floats) -> None:
        y, direction = self.y[rows], (self.bases[rows] @ gradient[:, :, None])[:, :, 0]
        walls = 0.97 * np.where(direction > 0, self.high - y, y - self.low)
        room = np.where(self.chart & (walls > 0), walls, self.unit * 2 + 0.5 * np.abs(y))
        longest = (room / (np.abs(direction) + 1e-300)).min(axis=1)[:, None]
        full = np.minimum(1.0, 0.7 * longest) * 0.03 ** self.failures[rows, None]
        steps = np.minimum(full * LINE_STEPS, longest)
        points = y[:, None] + steps[:, :, None] * direction[:, None]
        heights = self.height_at(points, rows)
        each, best = np.arange(len(rows)), heights.argmax(axis=1)
        better = heights[each, best] > self.heights[rows]
        self.y[rows] = np.where(better[:, None], points[each, best], y)
        self.heights[rows] = np.fmax(heights[each, best], self.heights[rows])
        self.failures[rows] = ~better * (self.failures[rows] + 1)
        self.last_step[rows] = np.where(better, steps[each, best], 0.0)[:, None] * gradient
        self.last_gradient[rows] = gradient


def _newton_change(hessian: Floats) -> tuple[Floats, Bools]:
    """Matrices that whiten the Hessians, and whether each is a peak's, at about the right scale."""
    scale = 1 / np.sqrt(np.maximum(np.abs(np.einsum("kii->ki", hessian)), 1.0))
    spectrum, axes = np.linalg.eigh(hessian * scale[:, :, None] * scale[:, None, :])
    settled = (spectrum[:, 0] > 0.05) & (scale.min(axis=1) > 0.2)
    stretch = 1 / np.sqrt(np.maximum(np.abs(spectrum), LARGEST_GROWTH**-2))
    return scale[:, :, None] * axes * stretch[:, None, :], settled
