"""Independent draws from the proposal (Tierney 1994)."""

from marglik.engines.importance.moves.chains import Chains, Offer


class Independence:
    def share(self, chains: Chains, guided: bool) -> float:
        return 1 / 2 if guided else 0.0

    def propose(self, chains: Chains) -> Offer:
        return Offer(chains.proposal.draw(chains.space, len(chains.z), chains.rng), 0.0, True)

    def forgetting(self, chains: Chains) -> float:
        return 1.0
