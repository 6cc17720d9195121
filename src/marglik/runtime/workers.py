"""Where tasks run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class Pool:
    def __init__(self, payload: Any) -> None:
        self.payload = payload

    def map(self, function: Callable[[Any, Any], Any], tasks: Sequence[Any]) -> list[Any]:
        return [function(self.payload, task) for task in tasks]


@contextmanager
def open_pool(workers: Any, payload: Any) -> Iterator[Pool]:
    yield Pool(payload)
