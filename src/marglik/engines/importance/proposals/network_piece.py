"""The network as a part of a proposal."""

from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Bools, Floats, Ints
from marglik.engines.importance.proposals.network import Network
from marglik.engines.importance.proposals.proposal import Piece, Proposal, shifted
from marglik.priors.spaces.space import LatentSpace

WIDTHS = (1.0, 1.3)  # of the kernels; the second component guards the tails of the first
SHARES = (0.9, 0.1)


@dataclass(frozen=True)
class NetworkPiece:
    """The network takes the place of the Gaussian in `frame`."""

    frame: Piece
    network: Network
    rounds: int  # of training
    log_weights: Floats

    @classmethod
    def of(cls, frame: Piece, network: Network, rounds: int) -> "NetworkPiece":
        return cls(frame, network, rounds, np.log(SHARES))

    @property
    def chart(self) -> Bools:
        return self.frame.chart

    def scaled(self, log_factor: Floats | float) -> "NetworkPiece":
        return replace(self, log_weights=self.log_weights + log_factor)

    def log_terms_in_chart(
        self, space: LatentSpace, points: Floats, log_jacobian: Floats
    ) -> Floats:
        x, log_jacobian = self.frame.warped(points, log_jacobian)
        terms = self.network.log_densities(x, WIDTHS) + log_jacobian + self.log_weights[:, None]
        return np.where(np.isfinite(terms), terms, -np.inf)

    def draw(
        self, space: LatentSpace, noise: Floats, labels: Ints, rng: np.random.Generator
    ) -> Floats:
        noise = rng.standard_normal(noise.shape) * np.take(WIDTHS, labels)[:, None]
        return self.frame.from_base(space, self.network.unwhiten(noise, rng)[0])

    def perturb(
        self,
        space: LatentSpace,
        z: Floats,
        labels: Ints,
        steps: Floats,
        rng: np.random.Generator,
        drift: bool,
    ) -> tuple[Floats, Floats]:
        """Each coordinate keeps its kernel, whose chance changes as the earlier ones move."""
        widths = np.take(WIDTHS, labels)
        noise, kernels, before = self.network.whiten(self.frame.to_base(space, z)[0], widths, rng)
        noise, log_ratio = shifted(noise, widths, steps, rng, drift)
        x, after = self.network.unwhiten(noise, rng, kernels)
        return self.frame.from_base(space, x), log_ratio + after - before


def network_in(proposal: Proposal) -> NetworkPiece | None:
    return next((part for part in proposal.pieces if isinstance(part, NetworkPiece)), None)
