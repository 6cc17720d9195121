"""What a result says of the changes, and of the stretches between the likely ones."""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Bools, Floats, Ints

LIKELY = 0.5


@dataclass(frozen=True)
class Change:
    """The chance that a change exists, and its median time and central 95% given that it does.

    In a series, a change is dated by the first observation after it.
    """

    probability: float
    time: float
    earliest: float
    latest: float


@dataclass(frozen=True)
class Segment:
    """A stretch between likely changes, with its number of rows.

    `level` is the number of events per unit of time, or the average of the values that are not
    outliers. A series' stretch runs from its first observation to its last.
    """

    start: float
    stop: float
    rows: int
    level: float


@dataclass(frozen=True)
class Summary:
    """`outliers` holds the times of the values that are more likely outliers than not."""

    changes: tuple[Change, ...]
    segments: tuple[Segment, ...]
    outliers: Floats


def likely_times(changes: tuple[Change, ...]) -> Floats:
    return np.unique([each.time for each in changes if each.probability >= LIKELY])


def event_segments(events: Floats, edges: Floats) -> tuple[Segment, ...]:
    rows = np.diff([0, *events.searchsorted(edges[1:-1]), len(events)])
    columns = (edges[:-1], edges[1:], rows, rows / np.diff(edges))
    return tuple(map(Segment, *(each.tolist() for each in columns)))


def series_segments(
    times: Floats, values: Floats, firsts: Ints, outliers: Bools
) -> tuple[Segment, ...]:
    """`firsts` holds each stretch's first row, and then the number of rows."""
    segments = []
    for at, own, stray in zip(
        *(np.split(each, firsts[1:-1]) for each in (times, values, outliers)), strict=True
    ):
        level = own.mean() if stray.all() else own[~stray].mean()
        segments.append(Segment(float(at[0]), float(at[-1]), len(own), float(level)))
    return tuple(segments)
