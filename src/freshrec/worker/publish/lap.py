"""A round of some rows at a steady pace, so that each is visited within a given time.

Slice n has the rows n, n + SLICES, n + 2 × SLICES and so on. Each is thus a fair sample of old and
new ids, and a hand that passes them at a constant speed spreads the work evenly.
"""

import math

import numpy as np

from freshrec.arrays import Bytes

SLICES = 1024
NO_ROWS = np.zeros(0, np.int32)

_SAMPLED_ROWS = 16 * SLICES


class Lap:
    """Its rows are those whose marks, under `mask`, equal `wanted`.

    `marks` has a byte a row, and a column for each slice.
    """

    def __init__(self, mask: int, wanted: int, seconds: float) -> None:
        self.seconds = seconds  # for a whole round
        self.size = 0  # about how many rows it has
        self.rows = NO_ROWS  # those that the hand has passed and that are yet to be written
        self._mask, self._wanted = mask, wanted
        self._lacks = np.full(SLICES, math.inf)  # by slice: the time of the first change it lacks
        self._rows_lack = math.inf
        self._hand, self._due_at = 0, -math.inf

    @property
    def stale_since(self) -> float:
        """The time of the oldest change that some row may lack, or infinity."""
        return self._rows_lack if len(self.rows) else float(self._lacks[self._hand])

    def outdate(self, now: float) -> None:
        if self._lacks[self._hand] == math.inf:
            self._due_at = max(self._due_at, now)
        np.minimum(self._lacks, now, out=self._lacks)

    def is_due(self, now: float) -> bool:
        return bool(len(self.rows)) or (now >= self._due_at and self.stale_since < math.inf)

    def measure(self, marks: Bytes) -> None:
        sample = marks[:, : max(_SAMPLED_ROWS // max(len(marks), 1), 1)]
        self.size = self._places(sample)[0].size * SLICES // sample.shape[1]

    def advance(self, marks: Bytes, count: int, now: float) -> None:
        """Pass the next outdated slices, for about `count` rows. `rows` must be empty."""
        first = self._hand
        ahead = self._lacks[first : first + max(count * SLICES // max(self.size, 1), 1)]
        slices = int(np.count_nonzero(ahead < math.inf))
        lines, columns = self._places(marks[:, first : first + slices])
        self.rows = (lines * SLICES + first + columns).astype(np.int32)
        self._rows_lack, ahead[:] = float(ahead[0]), math.inf
        self._hand = (first + slices) % SLICES
        # Time that was lost is made up for, but being early earns no rest.
        began = min(max(self._due_at, now - self.seconds), now)
        self._due_at = began + self.seconds * slices / SLICES

    def _places(self, marks: Bytes) -> tuple[np.ndarray, ...]:
        return np.nonzero(marks & self._mask == self._wanted)
