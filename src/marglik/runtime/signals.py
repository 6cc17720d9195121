"""Ctrl-C and SIGTERM as exceptions that a likelihood cannot swallow."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Launchers often deliver one signal twice, and the second must not break off the save.
SECONDS_DEAF_TO_REPEATS = 5.0
UNTOUCHED: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}


class Terminated(SystemExit):
    """SIGTERM arrived. Python leaves quietly, with the status that a shell would report."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


class Interruption:
    """Remembers a signal.

    A likelihood with a bare `except:` turns Ctrl-C into a wrong value, so call `check` before
    using whatever it returned.
    """

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._kind: type[BaseException] | None = None
        self._when = -float("inf")

    def check(self) -> None:
        if self._kind is not None:
            raise self._kind

    def _handle(self, number: int, frame: Any) -> None:
        if os.getpid() != self._pid:  # A forked worker inherited this handler.
            signal.signal(number, UNTOUCHED[number])
            signal.raise_signal(number)
        elif time.monotonic() > self._when + SECONDS_DEAF_TO_REPEATS:
            self._kind = KeyboardInterrupt if number == signal.SIGINT else Terminated
            self._when = time.monotonic()
            self.check()


@contextmanager
def interruptible(*, sigterm: bool) -> Iterator[Interruption]:
    """Handlers that the user's program has set are left alone."""
    interruption = Interruption()
    wanted = [signal.SIGINT, signal.SIGTERM] if sigterm else [signal.SIGINT]
    is_main = threading.current_thread() is threading.main_thread()
    taken = [each for each in wanted if is_main and signal.getsignal(each) == UNTOUCHED[each]]
    try:
        for number in taken:
            signal.signal(number, interruption._handle)
        yield interruption
    finally:
        for number in taken:
            signal.signal(number, UNTOUCHED[number])
