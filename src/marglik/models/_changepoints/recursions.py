"""Forward sums over cuts, and draws backward from them (Fearnhead 2006). Compiled.

Node 0 is the start of the data, the last node is their end, and a cut may fall at any other. A
segment weighs its evidence times its length, and a cut weighs `exp(log_widths[node])`.

Numba's cache watches this file alone: after a change to evidence.py, delete `__pycache__`.
"""

from math import exp, inf, log
from typing import NamedTuple

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.models._changepoints.evidence import (
    LOG_ROUNDING,
    Family,
    compiled,
    inner,
    log_evidence,
)


class Nodes(NamedTuple):
    family: Family
    totals: Floats
    log_widths: Floats


class Table(NamedTuple):
    """For each node, the log sum over ways to reach it in k segments, for a band of k.

    Node t's band begins at k = `lowest[t]` and is `values[offsets[t] : offsets[t + 1]]`.
    """

    values: Floats
    offsets: Ints
    lowest: Ints


@inner
def _log_weight(nodes: Nodes, start: int, stop: int, sums: Floats) -> float:
    for column in range(len(sums)):
        sums[column] = nodes.totals[stop, column] - nodes.totals[start, column]
    return log_evidence(nodes.family, sums) + log(sums[0]) if sums[0] > 0 else -inf


@inner
def _outweighed(
    nodes: Nodes, forward: Floats, old: int, new: int, margin: float, sums: Floats
) -> bool:
    """Whether, at every price, segments from `old` stay `margin` below those from `new`.

    This is the pruning of Killick, Fearnhead & Eckley (2012). What a cut at `new` costs depends on
    the data to come, so it is measured at doubling distances up to the end.
    """
    lead, last, distance = inf, len(forward) - 1, 1
    for price in range(forward.shape[1]):
        lead = min(lead, forward[new, price] - forward[old, price])
    while True:
        stop = min(new + distance, last)
        gain = _log_weight(nodes, new, stop, sums) - _log_weight(nodes, old, stop, sums)
        if not lead + gain > margin:
            return False
        if stop == last:
            return True
        distance *= 2


@compiled
def priced_sums(nodes: Nodes, log_prices: Floats, margin: float) -> tuple[Floats, Ints]:
    """Sums over any number of segments, where each costs a fixed factor: its price.

    Returns the log sums up to each node at each price, and the first node from which a segment
    to each node is worth counting.
    """
    size = len(nodes.totals)
    forward, firsts = np.zeros((size, len(log_prices))), np.zeros(size, np.intp)
    weights, sums = np.empty(size), np.empty(nodes.totals.shape[1])
    top, total = np.empty(len(log_prices)), np.empty(len(log_prices))
    first = 0
    for stop in range(1, size):
        while first < stop - 1 and _outweighed(nodes, forward, first, stop - 1, margin, sums):
            first += 1
        firsts[stop] = first
        top.fill(-inf)
        total.fill(0.0)
        for start in range(first, stop):
            weights[start] = _log_weight(nodes, start, stop, sums)
            for price in range(len(top)):
                top[price] = max(top[price], forward[start, price] + weights[start])
        for start in range(first, stop):
            for price in range(len(top)):
                term = forward[start, price] + weights[start] - top[price]
                if term > LOG_ROUNDING:
                    total[price] += exp(term)
        for price in range(len(top)):
            total[price] = top[price] + log(total[price])
            forward[stop, price] = total[price] + log_prices[price] + nodes.log_widths[stop]
    return forward, firsts


@inner
def _matters(value: float, k: int, priced: Floats, log_prices: Floats, margin: float) -> bool:
    for price in range(len(log_prices)):
        if value + k * log_prices[price] - priced[price] > -margin:
            return True
    return False


@compiled
def counted_sums(
    nodes: Nodes, firsts: Ints, most: int, priced: Floats, log_prices: Floats, margin: float
) -> Table:
    """Sums by the number of segments, up to `most`.

    A number is dropped at a node where it is `margin` below the `priced` sum at every price.
    """
    size = len(nodes.totals)
    values, offsets, lowest = np.zeros(4 * size), np.ones(size + 1, np.intp), np.zeros_like(firsts)
    offsets[0] = 0
    weights, sums = np.empty(size), np.empty(nodes.totals.shape[1])
    top, total = np.empty(most + 2), np.empty(most + 2)
    for stop in range(1, size):
        top.fill(-inf)
        total.fill(0.0)
        for start in range(firsts[stop], stop):
            weight = weights[start] = _log_weight(nodes, start, stop, sums)
            band, tops = values[offsets[start] : offsets[start + 1]], top[lowest[start] + 1 :]
            for k in range(len(band)):
                tops[k] = max(tops[k], band[k] + weight)
        for start in range(firsts[stop], stop):
            at, after, weight = offsets[start], lowest[start] + 1, weights[start]
            for k in range(offsets[start + 1] - at):
                term = values[at + k] + weight - top[after + k]
                if term > LOG_ROUNDING:
                    total[after + k] += exp(term)
        low, high = most + 1, 0
        for k in range(1, most + 1):
            if total[k]:
                top[k] += log(total[k]) + nodes.log_widths[stop]
                if _matters(top[k], k, priced[stop], log_prices, margin):
                    low, high = min(low, k), k
        lowest[stop], offsets[stop + 1] = low, offsets[stop] + max(high + 1 - low, 0)
        while offsets[stop + 1] > len(values):
            values = np.concatenate((values, values))
        for k in range(low, high + 1):
            values[offsets[stop] + k - low] = top[k]
    return Table(values, offsets, lowest)


@compiled
def draw_cuts(nodes: Nodes, firsts: Ints, table: Table, counts: Ints, uniforms: Floats) -> Ints:
    """The nodes of each draw's cuts, in order and padded with the last node."""
    size = len(nodes.totals)
    cuts = np.full(uniforms.shape, size - 1)
    weights, cumulative, sums = np.empty(size), np.empty(size), np.empty(nodes.totals.shape[1])
    stops, left = np.full(len(counts), size - 1), counts.copy()
    reached = np.zeros(size, np.bool_)
    reached[-1] = True
    for stop in range(size - 1, 0, -1):
        if not reached[stop]:
            continue
        first = firsts[stop]
        for start in range(first, stop):
            weights[start] = _log_weight(nodes, start, stop, sums)
        for waiting in range(len(counts)):
            k = left[waiting]
            if stops[waiting] != stop or k == 0:
                continue
            log_total = table.values[table.offsets[stop] + k + 1 - table.lowest[stop]]
            log_total -= nodes.log_widths[stop]
            total = 0.0
            for start in range(first, stop):
                at = table.offsets[start] + k - table.lowest[start]
                if table.offsets[start] <= at < table.offsets[start + 1]:
                    total += exp(table.values[at] + weights[start] - log_total)
                cumulative[start] = total
            # Every draw that has k cuts left to place before this node shares these odds.
            for row in range(waiting, len(counts)):
                if stops[row] == stop and left[row] == k:
                    level = (1 - uniforms[row, k - 1]) * total
                    start = first + np.searchsorted(cumulative[first:stop], level)
                    cuts[row, k - 1], stops[row], left[row] = start, start, k - 1
                    reached[start] = True
    return cuts
