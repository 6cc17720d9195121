"""A legible order for data sets: the appendix of Murray & Ghahramani (2005)."""

from collections import defaultdict

import numpy as np
from scipy.spatial import KDTree

from marglik.arrays import Floats, Ints
from marglik.errors import InputError

MINKOWSKI_POWERS = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": np.inf, "log": 2.0}
DISTANCES = (*MINKOWSKI_POWERS, "signed")
# Relative differences below this are rounding noise.
ROUNDING = 1e-9
# Estimates are tied within this many standard errors, but never if the gap could be seen in a plot.
TIED_ERRORS, WIDEST_TIE = 10, 1e-2
LISTED_NEIGHBOURS = 12


def check_distance(distance: str) -> None:
    if distance not in DISTANCES:
        raise InputError(f"distance must be one of {', '.join(DISTANCES)}; got {distance!r}.")


def order_data_sets(
    evidence: Floats, error: Floats | float = 0.0, distance: str = "euclidean"
) -> Ints:
    """Rows of (data sets, models) evidences, from left to right of the plot.

    Data sets with tied evidences stay together, in the order given. Tied distances go to the data
    set given first.
    """
    check_distance(distance)
    group, first_rows = merge_ties(evidence, error)
    points = evidence[first_rows]
    if distance == "signed":
        path = _zigzag(points.sum(axis=1))
    else:
        start = _first_of_least(points.sum(axis=1))
        if distance == "log":
            points = np.log(np.maximum(points, np.finfo(float).tiny))
        path = _greedy_path(points, start, np.bincount(group) == 1, MINKOWSKI_POWERS[distance])
    # The appendix fills the plot from right to left.
    return np.argsort(np.argsort(path[::-1])[group], kind="stable")


def merge_ties(evidence: Floats, error: Floats | float = 0.0) -> tuple[Ints, Ints]:
    """Each row's group of equal evidences, numbered by first appearance, and those first rows."""
    slack = np.clip(TIED_ERRORS * error, ROUNDING * evidence, WIDEST_TIE * evidence)
    levels = np.column_stack([_levels(*pair) for pair in zip(evidence.T, slack.T, strict=True)])
    _, first_rows, group = np.unique(levels, axis=0, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_rows))[group.ravel()], np.sort(first_rows)


def _levels(values: Floats, slack: Floats) -> Ints:
    """Number the distinct values. Rounding to digits would split a tie that straddles a digit."""
    levels = np.empty(len(values), int)
    level, lowest, allowed = 0, -np.inf, 0.0
    for row in np.argsort(values).tolist():
        allowed = max(allowed, slack[row])
        if values[row] - lowest > allowed:
            level, lowest, allowed = level + 1, values[row], slack[row]
        levels[row] = level
    return levels


def _first_of_least(values: Floats) -> int:
    least = values.min()
    return int(np.argmax(values <= least + ROUNDING * abs(least)))


def _zigzag(totals: Floats) -> Ints:
    """Under the signed sum that the appendix prints, the largest total is nearest to every point.

    The path then alternates between the smallest and the largest totals that are left.
    """
    rising = np.argsort(_levels(totals, ROUNDING * totals), kind="stable")
    return np.column_stack([rising, rising[::-1]]).ravel()[: len(totals)]


def _greedy_path(points: Floats, start: int, alone: np.ndarray, power: float) -> Ints:
    """Step to the furthest point whose nearest neighbour is the last one, or else to the nearest.

    A merged point is nearest to its own twins, so only those that are `alone` can be followers.
    """
    if len(points) == 1:
        return np.array([start])
    remaining = _Remaining(points, power)
    followers = defaultdict(list)
    for point in np.flatnonzero(alone).tolist():
        followers[remaining.nearest(point)].append(point)
    path = [start]
    while len(path) < len(points):
        last = path[-1]
        remaining.remove(last)
        waiting = sorted(point for point in followers.pop(last, ()) if point in remaining)
        if not waiting:
            path.append(remaining.nearest(last))
            continue
        gaps = np.linalg.norm(points[waiting] - points[last], power, axis=1)
        path.append(waiting.pop(_first_of_least(-gaps)))
        for point in waiting:
            followers[remaining.nearest(point)].append(point)
    return np.array(path)


class _Remaining:
    """Nearest neighbours among points that are taken away one by one, in linear memory."""

    def __init__(self, points: Floats, power: float) -> None:
        self._points, self._power = points, power
        self._present = np.ones(len(points), bool)
        self._count = len(points)
        self._rebuild()
        self._listed = self._tree.query(points, min(LISTED_NEIGHBOURS, len(points)), p=power)

    def __contains__(self, point: int) -> bool:
        return self._present[point]

    def remove(self, point: int) -> None:
        self._present[point] = False
        self._count -= 1

    def nearest(self, point: int) -> int:
        gaps, others = self._listed[0][point], self._listed[1][point]
        complete = len(others) == len(self._points)
        while True:
            usable = self._present[others] & (others != point)
            if usable.any():
                reach = gaps[usable.argmax()] * (1 + ROUNDING)
                if complete or gaps[-1] > reach:
                    return int(others[usable & (gaps <= reach)].min())
            gaps, others = self._search(point, 4 * len(others))
            complete = len(others) == len(self._members)

    def _search(self, point: int, count: int) -> tuple[Floats, Ints]:
        # Rebuild once searches through removed points have cost as much as a new tree does.
        self._searched += count
        if self._searched > 2 * self._count:
            self._rebuild()
        count = min(count, len(self._members))
        gaps, places = self._tree.query(self._points[point], count, p=self._power)
        return np.atleast_1d(gaps), self._members[np.atleast_1d(places)]

    def _rebuild(self) -> None:
        self._members = np.flatnonzero(self._present)
        self._tree = KDTree(self._points[self._members], balanced_tree=False)
        self._searched = 0
