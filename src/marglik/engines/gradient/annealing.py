"""Annealed importance sampling (Neal 2001), from a map's draws to the posterior and back.

Forward weights average to the evidence. Backward ones, from posterior draws, show what weights the
forward draws would have had there (Grosse, Ghahramani & Adams 2015).
"""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats
from marglik.engines.gradient.density import Density, Points
from marglik.engines.gradient.hamiltonian import Kernel


@dataclass(frozen=True)
class Run:
    ends: Points
    log_w: Floats
    spreads: Floats  # of the map's log weights, on each stretch of the path


@dataclass(frozen=True)
class Annealer:
    kernel: Kernel
    betas: Floats  # from 0 to 1, with a transition at each of those between

    @property
    def cost(self) -> int:
        """Calls for each draw."""
        return 1 + (len(self.betas) - 2) * self.kernel.steps

    def forward(self, density: Density, n: int, rng: np.random.Generator) -> Run:
        x = rng.standard_normal((n, density.space.ndim))
        start = density.at(self.kernel.transport, x, self.kernel.reach, strict=True)
        return self._along(density, start, self.betas, rng)

    def backward(self, density: Density, start: Points, rng: np.random.Generator) -> Run:
        run = self._along(density, start, self.betas[::-1], rng)
        return Run(run.ends, run.log_w, run.spreads[::-1])

    def _along(
        self, density: Density, points: Points, betas: Floats, rng: np.random.Generator
    ) -> Run:
        heights = [points.log_w]
        for beta in betas[1:-1]:
            points = self.kernel.move(density, points, rng, beta)[0]
            heights.append(points.log_w)
        log_w = np.abs(np.diff(betas)) @ np.array(heights)
        allowed = np.isfinite(log_w)
        spreads = np.ones(len(heights))
        if allowed.sum() > 1:
            spreads = np.subtract(*np.quantile(np.array(heights)[:, allowed], [0.95, 0.05], axis=1))
        return Run(points, np.where(allowed, log_w, -np.inf), spreads)

    def respaced(self, spreads: Floats, transitions: int) -> "Annealer":
        """With steps that each add as much to the variance."""
        lengths = np.append(0, np.cumsum(np.diff(self.betas) * (spreads + 1e-9)))
        even = np.linspace(0, lengths[-1], transitions + 2)
        return Annealer(self.kernel, np.interp(even, lengths, self.betas))
