"""Time and threads, which a simulation replaces, and two ways to pace work by its cost."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, NamedTuple


def _on_thread(job: Callable[[], Any]) -> Future[Any]:
    """Unlike an executor's thread, this one does not hold up the exit of the process."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="freshrec-worker", daemon=True).start()
    return future


class Clock(NamedTuple):
    now: Callable[[], float] = time.monotonic
    wall: Callable[[], float] = time.time
    sleep: Callable[[float], None] = time.sleep
    background: Callable[[Callable[[], Any]], Future[Any]] = _on_thread


class Cadence:
    """A recurring job that rests `ratio` times as long as it ran, within bounds."""

    _QUIET_RATIO = 4  # with no events to hold up, a job may take more of the time

    def __init__(self, clock: Clock, ratio: float, least: float, most: float) -> None:
        self._clock, self._ratio, self._least, self._most = clock, ratio, least, most
        self._ended, self._cost = -math.inf, 0.0

    def due(self, *, hurry: bool = False) -> bool:
        rest = max(self._cost * (self._QUIET_RATIO if hurry else self._ratio), self._least)
        return self._clock.now() >= self._ended + min(rest, self._most)

    @contextmanager
    def timed(self, *, going_on: bool = False) -> Iterator[None]:
        """A job that raises is still due. With `going_on`, this is a further part of the last."""
        began = self._clock.now()
        yield
        self._ended = self._clock.now()
        self._cost = self._ended - began + (self._cost if going_on else 0)


class Allowance:
    """A share of the passing time, of which up to `burst` seconds can be saved up."""

    def __init__(self, clock: Clock, share: float, burst: float) -> None:
        self._clock, self._share, self._burst = clock, share, burst
        self._seconds, self._at = burst, clock.now()

    def left(self) -> float:
        now = self._clock.now()
        self._seconds = min(self._seconds + (now - self._at) * self._share, self._burst)
        self._at = now
        return self._seconds

    def spend(self, seconds: float) -> None:
        self._seconds = max(self.left() - seconds, -self._burst)  # a frozen process owes little
