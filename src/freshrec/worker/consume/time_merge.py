"""Merge the partitions' events by event time, keeping each partition's own order.

An event may go once no partition with a backlog can still bring an earlier one. Times are not
always in order, and two kinds of disorder would otherwise hold one partition back to the very end:

- A few events dated later than those behind them. Each takes the earliest time in the `_WINDOW`
  that starts with it.
- A step back, as when history is imported after live events. All that reached the log before the
  step goes first, in every partition, and the merge then starts afresh.

A position lies between messages, so a message's events go in one batch. Where the partitions'
messages overlap in time, a batch ends at a moment that no message spans. `import` leaves such
moments. Without one, some events go early, by at most the span of their message.
"""

import math
from collections import deque
from collections.abc import Set
from typing import NamedTuple, Self

import numpy as np

from freshrec.arrays import Doubles, Longs
from freshrec.events.batch import Batch, Rejected, Retrain
from freshrec.log import Partition, Position

_WINDOW = 16  # a power of two
_HELD_BACK = 2 * _WINDOW  # rows that wait for their successors, so that a step among them is seen
_HEAD_ROWS = 1024  # small pieces are joined, or each would take a turn of the loop
_ROWS_BETWEEN_STEPS = 1024  # or a log in falling order would go one event at a time
_ROWS_FOR_A_CUT = 10_000  # within which a moment is sought that no message spans
_BUFFERED_ROWS = 300_000  # at most, for partitions that are ahead and may yet step back
_FLOWING_SHARE = 1 / 16  # of that, for the others, so that rows are learned while they are cached
_LEAST_ROWS_A_PARTITION = 1000


class Piece(NamedTuple):
    """Consecutive events of one partition. Those of one message share its offset."""

    batch: Batch
    offsets: Longs
    arrivals: Doubles

    def part(self, start: int, stop: int | None = None) -> Self:
        rows = slice(start, stop)
        return type(self)(self.batch[rows], self.offsets[rows], self.arrivals[rows])


class Merged(NamedTuple):
    batch: Batch
    first_arrival: float
    last_arrival: float


class _Buffer:
    """One partition's buffer. Only its `head` is ever looked at."""

    def __init__(self, piece: Piece) -> None:
        self.rows = len(piece.offsets)
        self.queued: deque[Piece] = deque()
        self.ahead = False  # the last batch took none of its rows
        self.set_head(piece)

    def set_head(self, head: Piece, first_step: int = _WINDOW) -> None:
        self.head = head
        self.ends_early = False  # before any moment at which a batch could end
        self.arrivals = np.maximum.accumulate(head.arrivals)
        self.keys, self.step = _keys_and_step(head.batch, first_step)
        if self.step is not None:
            self.step = self.whole(self.step)
            self.step = self.step if self.step < len(self.keys) else None

    def refill(self) -> None:
        while self.queued and self.step is None and (len(self.keys) < _HEAD_ROWS or self.short):
            self.extend()

    def extend(self) -> None:
        head, more = self.head, self.queued.popleft()
        offsets = np.concatenate((head.offsets, more.offsets))
        arrivals = np.concatenate((head.arrivals, more.arrivals))
        self.set_head(Piece(Batch.join((head.batch, more.batch)), offsets, arrivals))

    @property
    def free(self) -> int:
        """The rows of the head that need not wait for their successors."""
        return self.within(max(len(self.keys) - _HELD_BACK, 0))

    @property
    def short(self) -> bool:
        return self.ends_early or not self.free

    @property
    def starved(self) -> bool:
        return self.short and not self.queued

    def holds_enough(self, most: float) -> bool:
        limit = max(most * (1 if self.ahead else _FLOWING_SHARE), _LEAST_ROWS_A_PARTITION)
        return self.rows >= limit and not self.starved

    def within(self, rows: int) -> int:
        """`rows`, or as many fewer as it takes to end on a whole message."""
        offsets = self.head.offsets
        return int(offsets.searchsorted(offsets[rows])) if rows < len(offsets) else rows

    def up_to(self, time: float, stop: int) -> int:
        return int(self.keys[:stop].searchsorted(time, "right"))

    def whole(self, rows: int) -> int:
        """`rows`, or as many more as it takes to end on a whole message."""
        return rows and int(self.head.offsets.searchsorted(self.head.offsets[rows - 1], "right"))

    def take(self, rows: int) -> Piece:
        everything = rows == len(self.keys)
        taken = self.head if everything else self.head.part(0, rows)
        self.rows -= rows
        if self.rows:
            self.head = self.head.part(rows)
            self.keys, self.arrivals = self.keys[rows:], self.arrivals[rows:]
            self.step = self.step and self.step - rows
        return taken


class Merger:
    def __init__(self) -> None:
        self._buffers: dict[Partition, _Buffer] = {}

    def add(self, partition: Partition, piece: Piece) -> None:
        if buffer := self._buffers.get(partition):
            buffer.queued.append(piece)
            buffer.rows += len(piece.offsets)
            buffer.refill()
        elif len(piece.offsets):
            self._buffers[partition] = _Buffer(piece)

    def first_offsets(self) -> Position:
        """For each partition with buffered events, the offset of the next one to go."""
        return {each: int(buffer.head.offsets[0]) for each, buffer in self._buffers.items()}

    def full(self) -> set[Partition]:
        """The partitions to stop fetching for now."""
        most = _BUFFERED_ROWS / max(len(self._buffers), 6)
        return {each for each, buffer in self._buffers.items() if buffer.holds_enough(most)}

    def starved(self, backlogged: Set[Partition]) -> set[Partition]:
        """Those of `backlogged` that the merge is waiting for."""
        buffers = self._buffers
        return {each for each in backlogged if each not in buffers or buffers[each].starved}

    def release(self, backlogged: Set[Partition]) -> Merged | None:
        """The events that may go, in order. `backlogged` partitions have more to come."""
        while self._buffers and not self.starved(backlogged):
            if cut := self._next_cut(backlogged):
                return self._take(cut)
        return None

    def _next_cut(self, backlogged: Set[Partition]) -> dict[Partition, int] | None:
        """How many rows of each head go now. None after changing a head that stood in the way."""
        stops, stepping = self._before_next_step()
        if stepping and not any(stops.values()):
            stepping.set_head(stepping.head, _ROWS_BETWEEN_STEPS)
            stepping.refill()
            return None
        horizon, shortest = math.inf, None
        for partition, buffer in self._buffers.items():
            more = buffer.queued or partition in backlogged
            if more and buffer.step is None and stops[partition] >= (free := buffer.free):
                stops[partition] = free
                if buffer.keys[free] < horizon:
                    horizon, shortest = buffer.keys[free], buffer
        due = {each: self._buffers[each].up_to(horizon, stop) for each, stop in stops.items()}
        if any((cut := self._clean_cut(due)).values()):
            return cut
        if shortest and sum(due.values()) < _ROWS_FOR_A_CUT:
            shortest.ends_early = True
            shortest.refill()
            return None
        return {each: self._buffers[each].whole(rows) for each, rows in due.items()}

    def _take(self, cut: dict[Partition, int]) -> Merged:
        pieces, keys, arrivals = [], [], []
        for partition, rows in sorted(cut.items()):
            buffer = self._buffers[partition]
            buffer.ahead = not rows
            if rows:
                keys.append(buffer.keys[:rows])
                arrivals.append(buffer.arrivals[:rows])
                pieces.append(buffer.take(rows))
                if buffer.rows:
                    buffer.refill()
                else:
                    del self._buffers[partition]
            elif buffer.queued and buffer.step is None:
                buffer.extend()  # it may be ahead only until a step that is further back
        return _in_order(pieces, keys, arrivals)

    def _clean_cut(self, rows: dict[Partition, int]) -> dict[Partition, int]:
        """The most of these `rows` that are whole messages and leave no earlier row behind."""
        buffers = self._buffers
        while (whole := {each: buffers[each].within(n) for each, n in rows.items()}) != rows:
            first_left = min(buffers[each].keys[n] for each, n in whole.items() if n < rows[each])
            rows = {each: buffers[each].up_to(first_left, n) for each, n in whole.items()}
        return rows

    def _before_next_step(self) -> tuple[dict[Partition, int], _Buffer | None]:
        """How many rows of each head reached the log before the earliest step, and its buffer."""
        stops, stepping, barrier = {}, None, math.inf
        for partition, buffer in self._buffers.items():
            stops[partition] = len(buffer.keys) if buffer.step is None else buffer.step
            if buffer.step is not None and buffer.arrivals[buffer.step] < barrier:
                stepping, barrier = buffer, buffer.arrivals[buffer.step]
        for partition, buffer in self._buffers.items() if stepping else ():
            if buffer is not stepping:
                stops[partition] = min(stops[partition], int(buffer.arrivals.searchsorted(barrier)))
        return stops, stepping


def _in_order(pieces: list[Piece], keys: list[Doubles], arrivals: list[Doubles]) -> Merged:
    """Equal times go by arrival, and then by offset, which undoes a producer's round robin."""
    batch, arrived = pieces[0].batch, np.concatenate(arrivals)
    if len(pieces) > 1:
        times = np.concatenate(keys)
        order = times.argsort(stable=True)  # which merges the sorted runs
        if ((ordered := times[order])[1:] == ordered[:-1]).any():
            order = np.lexsort((np.concatenate([each.offsets for each in pieces]), arrived, times))
        batch = Batch.join([piece.batch for piece in pieces]).take(order)
    return Merged(batch, float(arrived.min()), float(arrived.max()))


def _keys_and_step(batch: Batch, first_step: int) -> tuple[Doubles, int | None]:
    """A time for each row that never falls, and the first step back from row `first_step` on."""
    times = batch.times
    undated = [row for row, op in batch.ops.items() if isinstance(op, Rejected | Retrain)]
    if not undated and (len(times) == 1 or (times[:-1] <= times[1:]).all()):
        return times, None
    earliest = times.copy()
    earliest[undated] = math.nan
    latest = earliest.copy()
    for shift in (1 << n for n in range(_WINDOW.bit_length() - 1)):
        np.fmin(earliest[:-shift], earliest[shift:], out=earliest[:-shift])
        np.fmax(latest[:-shift], latest[shift:], out=latest[:-shift])
    places = np.arange(first_step, len(times) - _WINDOW + 1)
    steps = places[latest[places] < earliest[places - _WINDOW]]
    earliest[undated] = -math.inf
    return np.maximum.accumulate(earliest), int(steps[0]) if len(steps) else None
