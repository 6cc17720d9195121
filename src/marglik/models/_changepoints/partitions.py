"""The sum over every way to cut the data at given places, to a stated bound.

A prior on the number of cuts makes the recursion track that number, which costs a factor of up to
1,000. So a first pass gives each segment a fixed price instead. Z(price) / price^k bounds the sum
over k segments (Chernoff's bound), and that shows which numbers the second pass can leave out.
"""

import numpy as np
from scipy.special import logsumexp

from marglik.arrays import Floats, Ints
from marglik.models._changepoints.recursions import Nodes, counted_sums, draw_cuts, priced_sums

# Numbers of cuts are left out while their bounds sum to less than this share of the evidence.
LOG_TOLERANCE = np.log(1e-6)
# Each dropped term is this many nats below the evidence, so that millions stay within tolerance.
MARGIN = 30.0
# The bound is first taken to exceed the evidence by no more than this many nats.
USUAL_SLACK = 8.0
# Nodes squared, times numbers of cuts, when nothing can be pruned: about ten seconds' worth.
MOST_UNPRUNED_TERMS = 1e10
# Slack beyond this comes from a prior that forbids the cuts that the data call for.
MOST_SLACK = 300.0


class TooManyNodesError(Exception):
    """The prior on the count prevents pruning, and the nodes are too many to do without it."""


class Partitions:
    """`log_count_weights[k]` is the weight of making k cuts, beside those of the nodes."""

    def __init__(self, nodes: Nodes, log_count_weights: Floats) -> None:
        self.nodes = nodes
        weights = log_count_weights[: len(nodes.totals) - 1]
        slack = USUAL_SLACK
        while (excess := self._sum(weights, slack)) > slack:
            slack = excess + USUAL_SLACK
            if slack > MOST_SLACK:
                if len(nodes.totals) ** 2 * len(weights) > MOST_UNPRUNED_TERMS:
                    raise TooManyNodesError
                slack = np.inf
        self.log_total = float(logsumexp(self.log_by_count))

    def _sum(self, weights: Floats, slack: float) -> float:
        """Sum as if the bound were `slack` too high. Returns how much too high it is."""
        anchors, log_prices = _prices(weights)
        margin, counts = MARGIN + slack, np.arange(len(weights))
        priced, self.firsts = priced_sums(self.nodes, log_prices, margin)
        by_price = priced[-1] - np.outer(counts + 1, log_prices)
        bounds = weights + by_price.min(axis=1)
        tails = np.logaddexp.accumulate(bounds[::-1])[::-1]
        most = np.flatnonzero(tails >= tails[0] - slack + LOG_TOLERANCE)[-1]
        used = np.flatnonzero(anchors <= 2 * most + 1)
        self.table = counted_sums(
            self.nodes, self.firsts, most + 1, priced[:, used].copy(), log_prices[used], margin
        )
        values, offsets, lowest = self.table
        band = values[offsets[-2] : offsets[-1]]
        self.log_by_count = np.full(most + 1, -np.inf)
        self.log_by_count[lowest[-1] - 1 :][: len(band)] = band
        self.log_by_count += weights[: most + 1]
        bound = logsumexp((weights + by_price[:, used].min(axis=1))[: most + 1])
        return float(bound - np.logaddexp.reduce(self.log_by_count))

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """Each draw's number of cuts, and their nodes, padded with the last node."""
        # Evenly spaced quantiles keep the shares of the counts exact to 1 / size.
        cumulative = np.exp(self.log_by_count - self.log_total).cumsum()
        quantiles = (rng.permutation(size) + rng.random()) / size
        counts = np.searchsorted(cumulative, quantiles * cumulative[-1], side="right")
        uniforms = rng.random((size, max(counts.max(), 1)))
        return counts, draw_cuts(self.nodes, self.firsts, self.table, counts, uniforms)


def _prices(log_count_weights: Floats) -> tuple[Ints, Floats]:
    """Counts of 0, 1, 3, 7, ..., and the cost of one more cut near each, for a tight bound."""
    allowed = np.flatnonzero(np.isfinite(log_count_weights))
    if len(allowed) == 1:
        return np.zeros(1, np.intp), log_count_weights[allowed] / max(allowed[0], 1)
    slopes = np.diff(log_count_weights[allowed]) / np.diff(allowed)
    at = np.unique(np.minimum(2 ** np.arange(len(slopes).bit_length() + 1), len(slopes))) - 1
    return allowed[at], slopes[at]
