"""The best fits by least squares, from many starts at once.

Only the nonlinear parameters are climbed, by Levenberg's method, with the linear ones solved for
at every step. Such variable projection has far wider basins than a climb in all the parameters
(Golub & Pereyra 2003).
"""

from collections.abc import Callable, Sequence

import numpy as np

from marglik.arrays import Floats, Values
from marglik.models._curves.curve import Curve, blocks
from marglik.models._curves.linear import LinearPart
from marglik.models._curves.noise import POISSON, STATED, STUDENT

MOST_ROWS = 1000  # A longer table is thinned: the search only guides the run.
TRIALS, MOST_TRIAL_CELLS = 2000, 4_000_000  # trials for each nonlinear parameter
CLIMBERS, FEWEST_CLIMBERS, CLIMBING_CELLS = 48, 12, 40_000
MOST_STEPS = 80
DIFFERENCE_STEP = 1e-7
DAMPINGS = np.array([0.03, 1.0, 30.0])  # tried together, as multiples of the last that served
LONGEST_STEP = 1.0
SETTLED_NATS = 1e-4
RIVAL_DEPTH = 15.0  # nats below the best fit
MOST_FITS = 8
REWEIGHTINGS = 3
ROBUST_DF = 4.0
LEAST_EXPECTED_COUNT = 0.5  # A smaller one would give a single count all the weight.
FARTHEST_LATENT = 4.5


class Search:
    """Points are rows of coordinates, one for each nonlinear parameter; by default, its latent."""

    def __init__(
        self,
        curve: Curve,
        linear: Sequence[str],
        value_of: Callable[[str, Floats], Floats] | None = None,
        sds: Floats | None = None,
    ) -> None:
        self.curve, self.part = curve, LinearPart(curve, linear)
        self.names = [name for name in curve.parameters if name not in linear]
        self.value_of = value_of or self._quantile
        self.sds = _first_sds(curve) if sds is None else sds
        self.knows_noise = curve.noise.kind in (STATED, POISSON)

    def values(self, points: Floats) -> Values:
        """Every parameter of the expression."""
        with np.errstate(all="ignore"):
            found = [p | self._solved(p)[0] for p in self._blocks(points)]
        return {name: np.concatenate([p[name] for p in found]) for name in self.curve.parameters}

    @np.errstate(all="ignore")
    def heights(self, points: Floats) -> Floats:
        """log L under normal noise, but for a constant."""
        if not len(points):
            return np.empty(0)
        return self._height(np.concatenate([self._solved(p)[1] for p in self._blocks(points)]))

    @np.errstate(all="ignore")
    def reach(self, point: Floats, name: str) -> Floats:
        """Values of a linear parameter two sds either side of its fit at this point."""
        (p,) = self._blocks(point)
        return np.concatenate([self._solved(p, {name: z})[0][name] for z in ([-2.0], [2.0])])

    def fits(self, trials: Floats, rng: np.random.Generator) -> Floats:
        """Climb from the best trials and from some fair ones. Gives the summits, best first."""
        if not self.names:
            return trials[:1]
        heights = self.heights(trials)
        ranked = trials[np.argsort(-heights)[: np.isfinite(heights).sum()]]
        cells = len(self.curve.y) * len(self.names)
        half = int(np.clip(CLIMBING_CELLS // cells, FEWEST_CLIMBERS, CLIMBERS)) // 2
        fair = rng.permutation(ranked[half : len(ranked) // 4])
        return self.climbed(np.vstack([ranked[:half], fair[:half]]))

    def trials(self, rng: np.random.Generator) -> Floats:
        count = min(TRIALS * len(self.names), MOST_TRIAL_CELLS // len(self.curve.y))
        return rng.standard_normal((count + 1, len(self.names)))

    @np.errstate(all="ignore")
    def climbed(self, starts: Floats) -> Floats:
        """Best first."""
        if not starts.size:
            return starts
        points, heights, size = starts.copy(), self.heights(starts), len(self.names)
        damping, rows = np.full(len(points), 1e-3), np.flatnonzero(np.isfinite(heights))
        offsets = DIFFERENCE_STEP * np.eye(size + 1, size, -1)
        for _ in range(MOST_STEPS):
            if not len(rows):
                break
            around = self._residuals((points[rows, None] + offsets).reshape(-1, size))
            around = around.reshape(len(rows), size + 1, -1)
            slopes = (around[:, 1:] - around[:, :1]) / DIFFERENCE_STEP
            slopes[~(np.abs(slopes) < 1e150)] = 0
            axes, gains, outputs = np.linalg.svd(slopes, full_matrices=False)
            pulls = gains * np.vecdot(outputs, around[:, :1])
            extra = damping[rows, None] * DAMPINGS * gains[:, :1] ** 2 + 1e-300
            steps = -(pulls[:, None] / (gains[:, None] ** 2 + extra[:, :, None])) @ axes.mT
            steps /= np.maximum(np.abs(steps).max(axis=2, keepdims=True) / LONGEST_STEP, 1)
            tried = points[rows, None] + steps
            reached = self.heights(tried.reshape(-1, size)).reshape(len(rows), -1)
            best = np.arange(len(rows)), reached.argmax(axis=1)
            gain = reached[best] - heights[rows]
            moved = rows[gain > 0]
            points[moved], heights[moved] = tried[best][gain > 0], reached[best][gain > 0]
            # A small gain means the top only if less damping would not have gained more.
            is_settled = (gain < SETTLED_NATS) & (gain >= 0) & (damping[rows] < 1e-12)
            damping[rows] *= np.where(gain > 0, DAMPINGS[best[1]], DAMPINGS[-1] ** 2)
            damping[rows[(gain >= 0) & (gain < SETTLED_NATS)]] *= DAMPINGS[0]
            rows = rows[~is_settled & (damping[rows] < 1e6) & (gain != 0)]
        return points[np.argsort(-heights)]

    def ranked(self, points: Floats) -> Floats:
        return points[np.argsort(-self.heights(points))]

    def apart(self, summits: Floats) -> Floats:
        """The best few that have a valley between them."""
        if not self.names:
            return summits[:1]
        heights = self.heights(summits)
        rows, kept = np.flatnonzero(heights >= heights.max() - RIVAL_DEPTH), list[int]()
        while len(rows) and len(kept) < MOST_FITS:
            kept.append(rows[0])
            rows = rows[self.heights((summits[rows] + summits[rows[0]]) / 2) < heights[rows] - 1]
        return summits[kept]

    def reweighted(self, summits: Floats) -> tuple["Search", Floats]:
        """For noise that is not normal, go on under the weights that the best fit implies."""
        search = self
        for _ in range(0 if self.curve.noise.is_normal or not len(summits) else REWEIGHTINGS):
            sds = sds_at(self.curve, self.curve.mean(search.values(summits[:1]))[0])
            search = Search(self.curve, self.part.names, self.value_of, sds)
            summits = search.climbed(summits)
        return search, summits

    def _quantile(self, name: str, z: Floats) -> Floats:
        return self.curve.priors[name].quantile(np.clip(z, -FARTHEST_LATENT, FARTHEST_LATENT))

    def _blocks(self, points: Floats) -> list[Values]:
        p = {name: self.value_of(name, z) for name, z in zip(self.names, points.T, strict=True)}
        return list(blocks(p, len(self.curve.y)))

    def _solved(self, p: Values, latents: Values | None = None) -> tuple[Values, Floats]:
        triangle, sd = self.part.triangle(p, self.sds[None]), np.ones((1, 1, 1))
        if not self.knows_noise:
            sd = np.maximum(triangle[:, -1:, -1:], self._rounding) / np.sqrt(len(self.curve.y))
        draw = self.part.draw(triangle / sd, latents or {})
        return draw.values, draw.chi_squared * sd[:, 0, 0] ** 2

    def _residuals(self, points: Floats) -> Floats:
        means = [self.curve.mean(p | self._solved(p)[0]) for p in self._blocks(points)]
        return (np.concatenate(means) - self.curve.y) / self.sds

    @property
    def _rounding(self) -> float:
        return 1e-13 * float(np.linalg.norm(self.curve.y / self.sds))

    def _height(self, squares: Floats) -> Floats:
        if not self.knows_noise:
            squares = len(self.curve.y) * np.log(squares + self._rounding**2)
        return np.where(np.isnan(squares), -np.inf, -squares / 2)


def _first_sds(curve: Curve) -> Floats:
    if curve.noise.kind == POISSON:
        return np.sqrt(curve.y + 1)
    return np.ones(len(curve.y)) * (1 if curve.noise.errors is None else curve.noise.errors)


def sds_at(curve: Curve, mean: Floats) -> Floats:
    """The weights, as sds, under which least squares has the likelihood's slope at this mean."""
    if curve.noise.kind == POISSON:
        return np.sqrt(np.fmax(mean, LEAST_EXPECTED_COUNT))
    sds = _first_sds(curve)
    if curve.noise.kind != STUDENT:
        return sds
    sizes = np.abs(curve.y - mean) / sds
    return sds * np.sqrt(1 + np.square(sizes / (1.5 * np.median(sizes) or 1)) / ROBUST_DF)
