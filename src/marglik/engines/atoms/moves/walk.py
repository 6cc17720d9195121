"""A population on the move, and the Metropolis-Hastings test that every move shares."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.atoms.moves.guide import Guide
from marglik.priors.atoms.space import AtomSpace

# Atoms differ in how tightly the data hold them, so each step's size is drawn around the tuned one.
STEP_SPREAD = 0.8


@dataclass(frozen=True)
class Anchor:
    """A normal distribution of the ordinary latents that annealing starts from, not the prior.

    With a free noise level, each component that is found lowers the noise and so brings on the
    next: an avalanche that annealing cannot follow. Starting with the noise near its final value
    removes it. The path is prior x pull^(1 - beta) x likelihood^beta, and ends where it would have.
    """

    mean: Floats
    sd: Floats

    def log_pull(self, points: Floats) -> Floats:
        """log(anchor density / prior density)."""
        latent = points[:, : len(self.mean)]
        standard = (latent - self.mean) / self.sd
        return 0.5 * (np.square(latent) - np.square(standard)).sum(axis=1) - np.log(self.sd).sum()


@dataclass
class Walk:
    """Particles that moves change in place. `log_l` is always finite."""

    space: AtomSpace
    evaluate: Callable[[Floats], Floats]
    points: Floats
    log_l: Floats
    beta: float
    anchor: Anchor | None
    guide: Guide
    rng: np.random.Generator
    n_calls: int = 0

    def energy(self) -> Floats:
        """The derivative of each particle's log density with respect to beta."""
        return self.log_l - self.anchor.log_pull(self.points) if self.anchor else self.log_l

    def make_room(self, capacity: int) -> None:
        self.points = self.space.widened(self.points, capacity)

    def pick(self, counts: Ints) -> Ints:
        """For each count, a uniform index below it."""
        return (self.rng.random(len(counts)) * counts).astype(np.intp)

    def step_sizes(self, scale: float | Floats, n: int) -> Floats:
        return scale * np.exp(STEP_SPREAD * self.rng.standard_normal((n, 1)))

    def offer(self, rows: Ints, proposed: Floats, log_ratio: Floats) -> float:
        """Accept or refuse new points for `rows`; return the share accepted, or NaN if no rows.

        `log_ratio` is the Hastings ratio for the prior alone, and -inf refuses without a call.
        """
        if not len(rows):
            return np.nan
        offered = len(rows)
        possible = log_ratio > -np.inf
        if not possible.all():
            rows, proposed, log_ratio = rows[possible], proposed[possible], log_ratio[possible]
            if not len(rows):
                return 0.0
        log_l = self.evaluate(proposed)
        self.n_calls += len(rows)
        with np.errstate(invalid="ignore"):  # 0 x -inf is NaN, which is refused as it should be.
            log_ratio = log_ratio + self.beta * (log_l - self.log_l[rows])
        if self.anchor:
            pull = self.anchor.log_pull(proposed) - self.anchor.log_pull(self.points[rows])
            log_ratio += (1 - self.beta) * pull
        accepted = log_ratio > -self.rng.standard_exponential(len(rows))
        self.points[rows[accepted]] = proposed[accepted]
        self.log_l[rows[accepted]] = log_l[accepted]
        return float(accepted.sum() / offered)


class Move(Protocol):
    """One kind of update. The pilot tunes its `n_scales` step sizes from its acceptance rates."""

    @property
    def n_scales(self) -> int: ...

    def repeats(self, guide: Guide, rates: Floats) -> float:
        """How many times a sweep should apply the move."""

    def __call__(self, walk: Walk, scales: Floats) -> Floats | float:
        """Move the particles; return an acceptance rate for each scale (NaN where not tried)."""


def log_prior_change(old: Floats, new: Floats) -> Floats:
    """For rows of standard normal latents."""
    return 0.5 * (np.square(old) - np.square(new)).sum(axis=1)
