"""The users whose records a `shown` event has changed, written at a rate of their own.

Lists are shown far more often than they are acted on, so these must not crowd out those who act.
"""

from itertools import islice

import numpy as np

from freshrec.arrays import Rows
from freshrec.worker.clock import Allowance, Clock

_USERS_A_SECOND = 200
_AT_ONCE = 2000


class ShownUsers:
    def __init__(self, clock: Clock) -> None:
        self._waiting: dict[int, None] = {}  # rows, the longest waiting first
        self._allowance = Allowance(clock, _USERS_A_SECOND, burst=_AT_ONCE)

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, rows: list[int]) -> None:
        self._waiting.update(dict.fromkeys(rows))

    def drop(self, rows: Rows) -> None:
        """These are being written anyway."""
        for row in rows.tolist() if self._waiting else ():
            self._waiting.pop(row, None)

    def take(self) -> Rows:
        """Those whose turn it is. A long queue goes in parts of a second's worth or more."""
        allowed = int(self._allowance.left())
        if allowed < min(len(self), _USERS_A_SECOND):
            allowed = 0
        rows = list(islice(self._waiting, allowed))
        for row in rows:
            del self._waiting[row]
        self._allowance.spend(len(rows))
        return np.array(rows, np.int32)
