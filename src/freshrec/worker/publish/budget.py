"""What the publisher may spend on writing sooner than it must."""

import math

from freshrec.worker.clock import Allowance, Clock

QUIET_SECONDS = 0.25

_TIME_SHARE = 0.1
_RESERVE_BYTES, _BYTES_A_SECOND, _BYTES_AN_EVENT = 500e6, 25e3, 8e3
_LONGEST_WAIT_SECONDS = 3.0


class Budget:
    """Once events pause, or something is removed, the store is brought up to date at once.

    That is paid from a reserve, so that a site with many pauses or removals sends little more.
    """

    def __init__(self, clock: Clock) -> None:
        self.seconds = Allowance(clock, _TIME_SHARE, burst=1.0)
        self.reserve = Allowance(clock, _BYTES_A_SECOND, _RESERVE_BYTES)
        self.event_at = -math.inf
        self._clock = clock

    def note_events(self, count: int) -> None:
        self.event_at = self._clock.now()
        self.reserve.spend(-count * _BYTES_AN_EVENT)

    def is_quiet(self, seconds: float = 0.0) -> bool:
        """Whether events have paused for about so long. Larger work asks for a longer pause."""
        wait = min(max(seconds, QUIET_SECONDS), _LONGEST_WAIT_SECONDS)
        return self._clock.now() > self.event_at + wait
