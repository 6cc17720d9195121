"""Compiled loops, for what NumPy would do in many passes or cannot do in batches.

Rows are points. In a sparse triangular matrix, coordinate j's entries lie from `starts[j]` to
`starts[j + 1]`, and `parents` names the later coordinate that each ties it to.
"""

import numpy as np
from numba import njit

from marglik.arrays import Bools, Floats, Ints

compiled = njit(cache=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)

SKEW_WIDTH = 6.0  # the squared distance at which a skew turns from a parabola into a line
FUNNEL_KNOTS = (-3.8, -2.4, -1.2, 0.0, 1.2, 2.4, 3.8)  # in standard deviations


@compiled
def kick_and_turn(
    x: Floats, momenta: Floats, slopes: Floats, kicks: Floats, angles: Floats, moved: Floats
) -> None:
    """The force beside that of the standard normal density, and then that density's rotation."""
    for row in range(len(x)):
        kick, cos, sin = kicks[row], np.cos(angles[row]), np.sin(angles[row])
        for j in range(x.shape[1]):
            momentum = momenta[row, j] + kick * (slopes[row, j] + x[row, j])
            moved[row, j] = cos * x[row, j] + sin * momentum
            momenta[row, j] = cos * momentum - sin * x[row, j]


@compiled
def skew(x: Floats, terms: Floats, values: Floats, slopes: Floats, bends: Floats) -> None:
    """a + b x + c sqrt(SKEW_WIDTH + x^2), its slope, and the slope of the log of that."""
    for row in range(len(x)):
        for j in range(terms.shape[1]):
            at, b, c = x[row, j], terms[1, j], terms[2, j]
            square = SKEW_WIDTH + at * at
            root = np.sqrt(square)
            rate = c / root
            values[row, j] = terms[0, j] + b * at + c * root
            slopes[row, j] = b + rate * at
            bends[row, j] = SKEW_WIDTH * rate / (square * (b + rate * at))


@compiled
def descend(starts: Ints, parents: Ints, links: Floats, values: Floats) -> None:
    """Add to each value its links times its parents' values, once those are complete."""
    for row in range(len(values)):
        link, value = links[row], values[row]
        for j in range(len(value) - 1, -1, -1):
            total = value[j]
            for entry in range(starts[j], starts[j + 1]):
                total += link[entry] * value[parents[entry]]
            value[j] = total


@compiled
def ascend(starts: Ints, parents: Ints, links: Floats, slopes: Floats, values: Floats) -> None:
    """The chain rule back through `descend`. Each link is replaced by the slope along it."""
    for row in range(len(slopes)):
        link, slope, value = links[row], slopes[row], values[row]
        for j in range(len(slope)):
            own = slope[j]
            for entry in range(starts[j], starts[j + 1]):
                slope[parents[entry]] += link[entry] * own
                link[entry] = own * value[parents[entry]]


@compiled
def unlink(starts: Ints, parents: Ints, links: Floats, values: Floats) -> None:
    """The inverse of `descend`."""
    for row in range(len(values)):
        link, value = links[row], values[row]
        for j in range(len(value)):
            for entry in range(starts[j], starts[j + 1]):
                value[j] -= link[entry] * value[parents[entry]]


@compiled
def recover(
    starts: Ints,
    parents: Ints,
    colours: Ints,
    steps: Floats,
    responses: Floats,
    diagonal: Floats,
    entries: Floats,
) -> None:
    """A symmetric matrix, from its products with the steps of each colour (Powell & Toint 1979)."""
    for row in range(len(steps)):
        step, response = steps[row], responses[row]
        for j in range(len(step)):
            diagonal[row, j] = response[colours[j], j] / step[j]
            for entry in range(starts[j], starts[j + 1]):
                parent = parents[entry]
                entries[row, entry] = response[colours[parent], j] / step[parent]
                response[colours[j], parent] -= entries[row, entry] * step[j]


@compiled
def factorise(
    starts: Ints, parents: Ints, floors: Floats, pivots: Floats, links: Floats, definite: Bools
) -> None:
    """Turn a precision's diagonal and entries into those of each coordinate given its parents.

    A pivot under its floor is not `definite`, and gives way to a positive one.
    """
    for row in range(len(pivots)):
        pivot, link = pivots[row], links[row]
        for j in range(len(pivot)):
            if not pivot[j] > floors[row, j]:
                definite[row] = False
                pivot[j] = max(-pivot[j], floors[row, j])
            for entry in range(starts[j], starts[j + 1]):
                parent, ratio = parents[entry], link[entry] / pivot[j]
                pivot[parent] -= ratio * link[entry]
                place = np.int64(starts[parent])
                for later in range(np.int64(entry) + 1, starts[j + 1]):
                    while parents[place] != parents[later]:
                        place += 1
                    link[place] -= ratio * link[later]
                link[entry] = -ratio


@compiled
def funnel_sums(
    terms: Floats, own: Floats, shared: Floats, sums: Floats, by_own: Floats, by_shared: Floats
) -> None:
    """The two sums of each of some `Funnels`, and their slopes. Here columns are points."""
    for child in range(len(own)):
        at = own[child]
        for side in range(2):
            term, total, rate = terms[child, side], sums[side, child], by_own[side, child]
            for n in range(len(at)):
                total[n] = term[0] + term[1] * at[n]
                rate[n] = term[1]
            for index in range(len(FUNNEL_KNOTS)):
                size, knot = term[2 + index], FUNNEL_KNOTS[index]
                for n in range(len(at)):
                    root = np.sqrt(1 + (at[n] - knot) ** 2)
                    total[n] += size * root
                    rate[n] += size * (at[n] - knot) / root
            for index in range(len(shared)):
                first = 2 + len(FUNNEL_KNOTS) + 4 * index
                line, square, lined, hinged = (
                    term[first],
                    term[first + 1],
                    term[first + 2],
                    term[first + 3],
                )
                scale, across = shared[index], by_shared[index, side, child]
                for n in range(len(at)):
                    root = np.sqrt(1 + at[n] ** 2)
                    factor = line + square * scale[n] + lined * at[n] + hinged * root
                    total[n] += factor * scale[n]
                    rate[n] += (lined + hinged * at[n] / root) * scale[n]
                    across[n] = factor + square * scale[n]
