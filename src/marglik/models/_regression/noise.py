"""The noise of a linear model: its prior, and the one integral that has to be numerical."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy.special import logsumexp

from marglik.arrays import Floats, Ints, Values
from marglik.errors import PriorError
from marglik.models._regression.priors import LATENT_REACH, NOISE_SD, NOISE_VARIANCE, Choices
from marglik.priors import LogUniform
from marglik.priors.base import Prior

# The default range of the noise sd, in units of the response's sd.
LEAST_NOISE, MOST_NOISE = 1e-9, 10.0

# A lone model can afford a fine grid, which finds both peaks when its priors fight the data.
GRID_POINTS, GRID_POINTS_ALONE = 65, 2049
MOST_GRID_POINTS = 20_000
MOST_PASSES = 40
NEGLIGIBLE_NATS = 30.0
# The trapezoid rule converges geometrically, so the finer of two grids is far closer than this.
GRID_AGREEMENT = 1e-4

# Takes the numbers of m models and (m, points) variances, and gives log p(y | variance).
LogMarginal = Callable[[Ints, Floats], Floats]


@dataclass(frozen=True)
class Noise:
    """A prior on the sd or on the variance, or a known variance."""

    name: str
    prior: Prior | None
    known_variance: float = np.nan

    @classmethod
    def chosen(cls, choices: Choices, spread: float) -> "Noise":
        name = NOISE_VARIANCE if NOISE_VARIANCE in choices.prior else NOISE_SD
        if isinstance(known := choices.prior.get(name), Real):
            if not 0 < float(known) < np.inf:
                raise PriorError(f"A known {name} must be positive, not {known}.")
            return cls(name, None, float(known) ** (2 if name == NOISE_SD else 1))
        default = LogUniform(LEAST_NOISE * spread, MOST_NOISE * spread)
        return cls(name, choices.positive(name) or default)

    @property
    def priors(self) -> dict[str, Prior]:
        return {} if self.prior is None else {self.name: self.prior}

    def derived(self, values: Values) -> Values:
        if self.prior is None or self.name == NOISE_SD:
            return {}
        return {NOISE_SD: np.sqrt(self.variance(values))}

    def gradient(self, values: Values, by_log_sd: Floats) -> Values:
        """From the derivative in the log of the sd."""
        power = 1 if self.name == NOISE_SD else 2
        return {name: by_log_sd / (power * values[name]) for name in self.priors}

    def variance(self, values: Values) -> Floats:
        if self.prior is None:
            return np.array(self.known_variance)
        return np.square(values[self.name]) if self.name == NOISE_SD else values[self.name]

    def integrate(self, log_marginal: LogMarginal, n_models: int) -> tuple[Floats, Floats]:
        """Each model's log Z, NaN where the grid fails; and the latent range that holds its mass.

        The grid lies in the prior's latent, which has no edges whatever the prior's support, and
        closes in on the mass until it resolves it.
        """
        spans = np.tile([-LATENT_REACH, LATENT_REACH], (n_models, 1))
        pending = np.arange(n_models)
        if self.prior is None:
            return log_marginal(pending, np.full((n_models, 1), self.known_variance))[:, 0], spans
        log_z = np.full(n_models, np.nan)
        n_points = GRID_POINTS_ALONE if n_models == 1 else GRID_POINTS
        for _ in range(MOST_PASSES):
            grid = np.linspace(spans[pending, 0], spans[pending, 1], n_points, axis=1)
            heights = self._heights(log_marginal, pending, grid)
            step = grid[:, 1] - grid[:, 0]
            first, last = _range_with_mass(heights)
            rows = np.arange(len(pending))
            spans[pending] = np.column_stack([grid[rows, first], grid[rows, last]])
            filled = last - first > n_points // 2
            fine = logsumexp(heights[filled], axis=1)
            coarse = logsumexp(heights[filled, ::2], axis=1) + np.log(2)
            agree = np.abs(fine - coarse) < GRID_AGREEMENT
            done = rows[filled][agree]
            contained = heights[done][:, [0, -1]].max(axis=1) < fine[agree] - NEGLIGIBLE_NATS / 2
            log_z[pending[done]] = np.where(contained, fine[agree] + np.log(step[done]), np.nan)
            pending = np.delete(pending, done)
            if filled.all():
                n_points = 2 * n_points - 1
            if not len(pending) or n_points > MOST_GRID_POINTS:
                break
        return log_z, spans

    def log_integrals(self, log_marginal: LogMarginal, n_models: int) -> Floats:
        return self.integrate(log_marginal, n_models)[0]

    def one_draw_each(
        self, log_marginal: LogMarginal, n_models: int, rng: np.random.Generator
    ) -> Floats:
        """A posterior draw of the variance from each model."""
        if self.prior is None:
            return np.full(n_models, self.known_variance)
        spans = self.integrate(log_marginal, n_models)[1]
        grid, step = np.linspace(spans[:, 0], spans[:, 1], 4 * GRID_POINTS, retstep=True, axis=1)
        models = np.arange(n_models)
        heights = self._heights(log_marginal, models, grid)
        latent = grid[models, (heights + rng.gumbel(size=grid.shape)).argmax(axis=1)]
        latent += step * rng.uniform(-0.5, 0.5, n_models)
        return self.variance({self.name: self.prior.from_latent(latent[:, None])})

    def draws(
        self, log_marginal: LogMarginal, span: Floats, n: int, rng: np.random.Generator
    ) -> Values:
        """Posterior draws for one model, from a fine grid over the range that holds its mass."""
        if self.prior is None:
            return {}
        grid, step = np.linspace(span[0], span[1], MOST_GRID_POINTS, retstep=True)
        heights = self._heights(log_marginal, np.zeros(1, dtype=int), grid[None])[0]
        shares = np.exp(heights - heights.max())
        latent = rng.choice(grid, n, p=shares / shares.sum()) + step * rng.uniform(-0.5, 0.5, n)
        return {self.name: self.prior.from_latent(latent[:, None])}

    def _heights(self, log_marginal: LogMarginal, models: Ints, grid: Floats) -> Floats:
        assert self.prior is not None
        with np.errstate(all="ignore"):
            values = self.prior.from_latent(grid.reshape(-1, 1)).reshape(grid.shape)
            heights = log_marginal(models, self.variance({self.name: values}))
        return np.where(np.isnan(heights), -np.inf, heights) - (grid**2 + np.log(2 * np.pi)) / 2


def _range_with_mass(heights: Floats) -> tuple[Ints, Ints]:
    """The first and last grid point of each row between which the integrand may matter."""
    left, middle, right = heights[:, :-2], heights[:, 1:-1], heights[:, 2:]
    # Near a local maximum, a narrow peak can hide between points, as high again as the drop.
    ceiling = heights.copy()
    with np.errstate(invalid="ignore", over="ignore"):
        hidden = 2 * middle - np.minimum(left, right)
    ceiling[:, 1:-1] = np.where((middle > left) & (middle >= right), hidden, middle)
    matters = ceiling >= heights.max(axis=1, keepdims=True) - NEGLIGIBLE_NATS
    end = heights.shape[1] - 1
    first, last = matters.argmax(axis=1), end - matters[:, ::-1].argmax(axis=1)
    return np.maximum(first - 1, 0), np.minimum(last + 1, end)
