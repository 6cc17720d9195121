"""Cutting a batch of points into tasks.

A vectorized likelihood's last bits can depend on the size of its batch. So the *chunks* that it
sees depend only on the number of points, and the workers and the clock decide only how many chunks
travel together as one *task*. For a scalar likelihood a chunk is one point.
"""

import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from marglik.arrays import Bools, Floats, Values
from marglik.engines.contract import WithValues
from marglik.priors.rows import count_rows, take_rows
from marglik.priors.spaces.unit_cube import UnitCube

if TYPE_CHECKING:
    from marglik.model import Model

CHUNKS_WANTED = 32
# Below the first, the cost of a call outweighs its rows. The second bounds the memory of a
# likelihood's (rows x data) temporaries.
SMALLEST_CHUNK, LARGEST_CHUNK = 64, 512
# Long enough to repay the trip to a worker; short enough to watch the clock and lose little.
SHORTEST_TASK_SECONDS, LONGEST_TASK_SECONDS = 0.01, 0.2
MOST_CHUNKS_IN_A_TASK = 512
WEIGHT_OF_LATEST_TIMING = 0.3

Inputs = Floats | Values


def chunk_size(n: int, vectorized: bool, batch_size: int | None) -> int:
    if not vectorized:
        return 1
    if batch_size is not None:
        return batch_size
    chunks = max(min(CHUNKS_WANTED, n // SMALLEST_CHUNK), -(-n // LARGEST_CHUNK), 1)
    return max(1, -(-n // chunks))


def inputs_for(model: "Model", points: Floats) -> Inputs:
    """Named priors are mapped here, all at once, as their last bits may depend on the batch too.

    A prior transform is the user's code and may be slow, so it goes with the likelihood.
    """
    if isinstance(model.space, UnitCube):
        return np.ascontiguousarray(points)
    return in_c_order(model.space.values(points))


def in_c_order(values: Values) -> Values:
    """Arrays reach a worker in C order, and the order of a sum can follow the layout."""
    return {
        name: np.ascontiguousarray(batch) if isinstance(batch, np.ndarray) else batch
        for name, batch in values.items()
    }


def runs_of(waiting: Bools) -> list[range]:
    """The stretches of consecutive rows that are waiting."""
    edges = np.flatnonzero(np.diff(waiting, prepend=False, append=False))
    return [range(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def part_of(inputs: Inputs, rows: slice) -> Inputs:
    return take_rows(inputs, rows) if isinstance(inputs, dict) else inputs[rows]


def evaluate_task(model: "Model", task: tuple[Inputs, int, int | None]) -> tuple[Floats, float]:
    """log L for some whole chunks, and the seconds that they took."""
    inputs, chunk, batch_size = task
    started = time.perf_counter()
    if isinstance(inputs, dict) and model.constraint is None and model.has_separate_prior:
        return model.evaluate_chunks(inputs, chunk, batch_size), time.perf_counter() - started
    evaluate: Any = model.evaluate_values if isinstance(inputs, dict) else model.evaluate
    n = count_rows(inputs) if isinstance(inputs, dict) else len(inputs)
    step = chunk if model.vectorized else n
    parts = [
        evaluate(part_of(inputs, slice(start, start + step)), batch_size=batch_size)
        for start in range(0, n, step)
    ]
    return np.concatenate(parts), time.perf_counter() - started


def gradient_task(
    model: "Model", task: tuple[Values, int, int | None, WithValues]
) -> tuple[tuple[Floats, Values], float]:
    """The same with gradients."""
    values, chunk, batch_size, wanted = task
    started, n = time.perf_counter(), count_rows(values)
    step = chunk if model.vectorized else n
    parts = [
        model.stated_with_gradient(
            take_rows(values, slice(start, start + step)), wanted, batch_size
        )
        for start in range(0, n, step)
    ]
    return joined(parts), time.perf_counter() - started


def joined(parts: Sequence[tuple[Floats, Values]]) -> tuple[Floats, Values]:
    if len(parts) == 1:
        return parts[0][0], in_c_order(parts[0][1])
    stated, slopes = zip(*parts, strict=True)
    named = {name: np.concatenate([part[name] for part in slopes]) for name in slopes[0]}
    return np.concatenate(stated), in_c_order(named)


class TaskCutter:
    """Guided self-scheduling (Polychronopoulos & Kuck 1987).

    Tasks shrink towards the end of a batch, so that workers finish together however uneven the
    calls are.
    """

    def __init__(self) -> None:
        self._seconds_per_row: float | None = None

    def observe(self, rows: int, seconds: float) -> None:
        latest = max(seconds, 1e-9) / rows
        earlier = self._seconds_per_row or latest
        self._seconds_per_row = earlier + WEIGHT_OF_LATEST_TIMING * (latest - earlier)

    def cut(self, rows: range, chunk: int, workers: int) -> Iterator[range]:
        """Successive parts of `rows`, which holds whole chunks."""
        total = left = -(-len(rows) // chunk)
        while left:
            count = min(left, self._count(total, left, chunk, workers))
            yield rows[(total - left) * chunk :][: count * chunk]
            left -= count

    def _count(self, total: int, left: int, chunk: int, workers: int) -> int:
        if self._seconds_per_row is None:
            return 1
        seconds = self._seconds_per_row * chunk
        count = min(LONGEST_TASK_SECONDS / seconds, MOST_CHUNKS_IN_A_TASK)
        if workers > 1:
            worth_sending = min(SHORTEST_TASK_SECONDS / seconds, -(-total // workers))
            count = min(count, max(left / (2 * workers), worth_sending))
        return max(1, int(count))
