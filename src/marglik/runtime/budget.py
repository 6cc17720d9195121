"""How many calls and how much time a run has left."""

import math
import time

from marglik.engines.contract import BudgetSpent

# Start-up and compilation make the first pace far too slow to plan by.
SHARE_OF_TIME_BEFORE_PLANNING = 0.05
# A stage cut off by the clock is lost, so plans leave a margin.
SHARE_OF_TIME_PLANNED = 0.8


class Budget:
    """Counts calls against `max_calls`, less those `reserved`, and the clock against `max_time`."""

    def __init__(self, max_calls: int, max_time: float | None, started: float) -> None:
        self.max_calls, self.max_time = max_calls, math.inf if max_time is None else max_time
        self.n_calls = self.reserved = 0
        self.started = started
        self.plans_by_the_clock = True
        self.start_pace()

    def start_pace(self) -> None:
        self._paced_from, self._paced_calls = time.monotonic(), 0

    def spend(self, calls: int, *, replayed: bool = False) -> None:
        self.n_calls += calls
        self._paced_calls += 0 if replayed else calls

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.max_time - self.elapsed)

    @property
    def seconds_per_call(self) -> float | None:
        """By the wall clock, so with the engine's own time and the workers' help."""
        if self._paced_calls == 0:
            return None
        return max(time.monotonic() - self._paced_from, 1e-9) / self._paced_calls

    @property
    def calls_allowed(self) -> int:
        return max(0, self.max_calls - self.reserved - self.n_calls)

    @property
    def calls_left(self) -> int:
        return int(min(self.calls_allowed, self._calls_in_time()))

    @property
    def tighter_limit(self) -> str:
        return "max_time" if self._calls_in_time() < self.calls_allowed else "max_calls"

    def require(self, calls: int) -> None:
        if calls > self.calls_allowed:
            raise BudgetSpent("max_calls")
        if self.seconds_left == 0:
            raise BudgetSpent("max_time")

    def _calls_in_time(self) -> float:
        pace, paced_for = self.seconds_per_call, time.monotonic() - self._paced_from
        too_soon = paced_for < SHARE_OF_TIME_BEFORE_PLANNING * self.max_time
        if pace is None or too_soon or not self.plans_by_the_clock:
            return math.inf
        return SHARE_OF_TIME_PLANNED * self.seconds_left / pace
