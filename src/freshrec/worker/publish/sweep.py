"""Passes over a worker's users, or its items, which write whatever the queue does not.

| Pass | Over the rows that | Pace |
|---|---|---|
| `changed` | events have touched | At once, with a rest between passes |
| `gained` | another worker or lineage has written so far | At once, the latest event first |
| `recent` | had an event in the last week: any event changes every list a little | In a period |
| `idle` | had none | The same for a few, and for very many in a day |
| `purge` | may list something hidden or forgotten | At once, and only while the store is full |

A row costs five bytes here, and four more while it waits for a pass.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from freshrec.arrays import Bytes, Flags, Rows
from freshrec.engine.state.arrays import with_room
from freshrec.metrics.worker import WorkerMetrics
from freshrec.store import Confirm, Guard, StoreError
from freshrec.store.lineage import PART
from freshrec.worker.clock import Clock
from freshrec.worker.group.lease import NO_TERM, Term
from freshrec.worker.publish.lap import NO_ROWS, SLICES, Lap
from freshrec.worker.publish.queue import Place, earliest
from freshrec.worker.publish.writer import Writer

IDLE_ROWS_A_PERIOD = 10_000

_LEAST_ROWS, _MOST_ROWS = 32, 1024  # of one write
_ROWS_AT_ONCE = 65_536  # that the engine is asked about
_REST_SECONDS = {"user": 0.04, "item": 1.0}  # between `changed` passes, to gather changes
_MEASURE_SECONDS = 0.5
_LAP_SHARE = 0.92  # of its deadline
_FEW_IDLE_ROWS = 100_000

# A row's marks. RECENT is as of its last write, so that no row slips between the two laps.
_OURS, _GAINED, _RECENT, _WAITING, _DEFERRED = (1 << bit for bit in range(5))

Step = Callable[[Guard, float], object]
"""Writes the next rows of a pass for about so many seconds."""


class Deadlines(NamedTuple):
    """The seconds within which a change reaches the lists of each kind of row."""

    recent: float
    idle: float


class Sweep:
    """`changed`, `gained` and `purge` are arrays of the rows that they have yet to write."""

    def __init__(
        self, writer: Writer, deadlines: Deadlines, clock: Clock, metrics: WorkerMetrics
    ) -> None:
        self.changed = self.gained = self.purge = NO_ROWS
        self.backlog = 0  # rows that wait
        self.removed_at = -math.inf  # when something was last hidden or forgotten
        self.purged_at = -math.inf  # what was removed from the model earlier is in no stored list
        self._writer, self._deadlines = writer, deadlines
        self._clock, self._metrics, self._term = clock, metrics, NO_TERM
        self._known = 0  # rows; the arrays that follow have one value a row, and room for more
        self._marks = np.zeros(0, np.uint8)
        self._arrivals = np.zeros(0, np.uint32)  # of its first unwritten event, in `_ticks`
        self._deferred: list[Rows] = []  # for the next `changed` pass
        self._row_seconds = 1e-4  # what writing one has lately taken
        self._before_changed: Place | None = None  # the place before the events of `changed`
        self._before_next: Place | None = None  # and of the next such pass
        self._changed_at = self._gained_at = self._purge_began = self._measured_at = -math.inf
        self.recent, self.idle = self._new_laps()

    @property
    def before(self) -> Place | None:
        """The place before the first event that waits for a `changed` pass."""
        return earliest(self._before_changed, self._before_next)

    @property
    def laps(self) -> list[Lap]:
        return [self.recent, self.idle]

    @property
    def short_laps(self) -> list[Lap]:
        """Those that are worth finishing early."""
        return self.laps[: 1 + (self.idle.size <= _FEW_IDLE_ROWS)]

    @property
    def age(self) -> float:
        """Seconds since the oldest change that a row may lack, of those due within a period."""
        return self._age([lap for lap in self.laps if lap.seconds <= self.recent.seconds])

    @property
    def idle_age(self) -> float:
        return self._age([self.idle])

    @property
    def settled(self) -> bool:
        return not self._age(self.short_laps)

    @property
    def current_until(self) -> float:
        """Every row has all the changes from before this time."""
        times = (lap.stale_since for lap in self.laps)
        return -math.inf if len(self.gained) else min(self._clock.now(), *times)

    def set_share(self, term: Term, gained: Term) -> None:
        """The rows of `gained` are written anew, whatever is known of their keys."""
        self._term, self._known = term, len(self._writer)
        self._make_room()
        for rows in self._all_rows():
            ours = self._writer.owns(term, rows)
            new = rows[self._writer.owns(gained, rows)]
            self.release(rows[~ours & self._has(_OURS, rows)])
            self._writer.forget(new[self._has(_OURS, new)])
            self._marks[rows[ours]] |= _OURS
            self._marks[new] |= _GAINED
        self.gained, self.purge = self._latest_first(_GAINED), NO_ROWS
        if gained.owned:
            self._gained_at = self._clock.now()
        if not term.owned:
            self.changed, self._deferred = NO_ROWS, []
            self._before_changed = self._before_next = None
            self.recent, self.idle = self._new_laps()

    def take_over(self, rows: Rows, gained: Term, before: Place) -> None:
        """These have had events since `before`, which the last owner had not written."""
        self.defer(self.mark(rows[self._writer.owns(gained, rows)], self._clock.wall()), before)

    def release(self, rows: Rows) -> None:
        """These are no longer ours, or have been given up and may go to other ids."""
        rows = rows[rows < self._known]
        self.backlog -= int(np.count_nonzero(self._has(_WAITING, rows)))
        self._marks[rows] = 0
        self._writer.forget(rows)

    def mark(self, rows: Rows, arrival: float) -> Rows:
        """Note that `rows` wait, and return ours among them. Queue or `defer` those."""
        known, self._known = self._known, len(self._writer)
        self._make_room()
        unclaimed = np.append(np.arange(known, self._known), rows[~self._has(_OURS, rows)])
        if len(unclaimed := unclaimed.astype(np.int32)):
            self._marks[unclaimed[self._writer.owns(self._term, unclaimed)]] |= _OURS
        rows = rows[self._has(_OURS, rows)]
        new = rows[~self._has(_WAITING, rows)]
        self._marks[new] |= _WAITING
        self._arrivals[new] = _ticks(arrival)
        self.backlog += len(new)
        return rows

    def defer(self, rows: Rows, before: Place | None) -> None:
        """Leave these, which wait since `before`, to a `changed` pass."""
        if len(rows := rows[self._has(_WAITING, rows)]):
            self._before_next = earliest(self._before_next, before)
            if len(rows := rows[~self._has(_DEFERRED, rows)]):
                self._marks[rows] |= _DEFERRED
                self._deferred.append(rows)

    def outdate(self, now: float, *, removal: bool) -> None:
        """The model has changed, and so every list may have."""
        for lap in self.laps:
            lap.outdate(now)
        if removal:
            self.removed_at = now

    def begin_passes(self, *, full: bool) -> None:
        now = self._clock.now()
        if not len(self.changed):
            self._before_changed = None
            if self._before_next and now >= self._changed_at + _REST_SECONDS[self._writer.kind]:
                self.changed, self._deferred = np.concatenate([NO_ROWS, *self._deferred]), []
                self._marks[self.changed] &= ~np.uint8(_DEFERRED)
                self._before_changed, self._before_next = self._before_next, None
                self._changed_at = now
        if now >= self._measured_at + _MEASURE_SECONDS:
            self._set_pace(now)
        self.purged_at = max(self.purged_at, self.current_until)
        if full and not len(self.purge) and max(self.removed_at, self._gained_at) >= self.purged_at:
            self.purge, self._purge_began = self._latest_first(_OURS), now

    def rows_in(self, seconds: float) -> int:
        return int(min(max(seconds / max(self._row_seconds, 1e-9), _LEAST_ROWS), _MOST_ROWS))

    def send_waiting(self, guard: Guard, rows: Rows, hurried: bool) -> tuple[int, Confirm]:
        """Begin to write the first of `rows`, at least one, and say how many.

        It skips any that do not wait. After an error the others wait again. A lap completes those
        that were `hurried`.
        """
        if hurried:
            self.recent.outdate(self._clock.now())
        return self._send(guard, rows, _WAITING, hurried)

    def write_changed(self, guard: Guard, seconds: float, hurried: bool = False) -> None:
        count, confirm = self.send_waiting(guard, self.changed[: self.rows_in(seconds)], hurried)
        confirm()
        self.changed = _after(self.changed, count)

    def write_gained(self, guard: Guard, seconds: float) -> None:
        rows = self.gained[: self.rows_in(seconds)]
        self.gained = _after(self.gained, self._write(guard, rows, _GAINED))

    def write_lap(self, lap: Lap, guard: Guard, seconds: float, *, early: bool) -> int:
        """Returns the number of rows."""
        if not len(lap.rows):
            self._set_pace(now := self._clock.now())
            lap.advance(self._table(), self.rows_in(seconds) if early else PART, now)
        count = self._write(guard, lap.rows[: self.rows_in(seconds)], _OURS)
        lap.rows = _after(lap.rows, count)
        return count

    def write_purge(self, guard: Guard, seconds: float) -> None:
        rows = self.purge[: self.rows_in(seconds)]
        count, confirm = self._writer.send(guard._replace(when_full=True), rows)
        confirm()
        self.purge = _after(self.purge, count)
        if not len(self.purge):
            self.purged_at = max(self.purged_at, self._purge_began)

    def _write(self, guard: Guard, rows: Rows, mark: int) -> int:
        count, confirm = self._send(guard, rows, mark, hurried=False)
        confirm()
        return count

    def _send(self, guard: Guard, rows: Rows, mark: int, hurried: bool) -> tuple[int, Confirm]:
        """Send the first of those `rows` that have `mark`. Returns how many are dealt with.

        Their marks go at once, so that an event before the store's answer marks its user anew.
        """
        places = self._has(mark, rows).nonzero()[0]
        if not (count := len(places)):
            return len(rows), lambda: None
        began = self._clock.now()
        try:
            count, confirm_sent = self._writer.send(guard, rows[places], hurried)
        finally:  # a write that outlasted its lease must be followed by a shorter one
            if count >= _LEAST_ROWS / 2:
                self._row_seconds = (self._row_seconds + (self._clock.now() - began) / count) / 2
        sent = rows[places[:count]]
        marks, waited = self._marks[sent], np.unique(sent[self._has(_WAITING, sent)])
        arrivals = self._arrivals[waited]
        recent = np.where(self._writer.are_idle(sent), np.uint8(0), np.uint8(_RECENT))
        self._marks[sent] = marks & (_OURS | _DEFERRED) | recent
        self.backlog -= len(waited)

        def confirm() -> None:
            try:
                confirm_sent()
            except StoreError:
                unmarked = self._has(_OURS, waited) & ~self._has(_WAITING, waited)
                self.backlog += int(np.count_nonzero(unmarked))
                self._marks[sent] |= marks * self._has(_OURS, sent) & (_GAINED | _WAITING | _RECENT)
                self._arrivals[waited] = arrivals
                raise
            if len(waited) and self._writer.kind == "user":
                ticks = (_ticks(self._clock.wall()) - arrivals).view(np.int32)
                self._metrics.observe_latencies(np.maximum(ticks, 0) / 1000)

        return int(places[count]) if count < len(places) else len(rows), confirm

    def _new_laps(self) -> tuple[Lap, Lap]:
        mask, seconds = _OURS | _GAINED | _RECENT, _LAP_SHARE * self._deadlines.recent
        return Lap(mask, _OURS | _RECENT, seconds), Lap(mask, _OURS, seconds)

    def _set_pace(self, now: float) -> None:
        self._measured_at = now
        for lap in self.laps:
            lap.measure(self._table())
        seconds = self._deadlines.recent * max(self.idle.size / IDLE_ROWS_A_PERIOD, 1)
        self.idle.seconds = _LAP_SHARE * min(seconds, self._deadlines.idle)

    def _age(self, laps: list[Lap]) -> float:
        now = self._clock.now()
        since = self._gained_at if len(self.gained) else now
        return now - min(since, *(lap.stale_since for lap in laps))

    def _latest_first(self, mark: int) -> Rows:
        """The rows that have `mark`. Ages are compared to four digits, which sort quickly."""
        parts = [rows[self._has(mark, rows)] for rows in self._all_rows()]
        ages = [(2000 * np.log2(1 + self._writer.ages(rows))).astype(np.uint16) for rows in parts]
        if not any(map(len, parts)):
            return NO_ROWS
        latest: Rows = np.concatenate(parts)[::-1][np.concatenate(ages)[::-1].argsort(stable=True)]
        return latest

    def _all_rows(self) -> Iterator[Rows]:
        for start in range(0, self._known, _ROWS_AT_ONCE):
            yield np.arange(start, min(start + _ROWS_AT_ONCE, self._known), dtype=np.int32)

    def _has(self, mark: int, rows: Rows) -> Flags:
        flags: Flags = self._marks[rows] & mark != 0
        return flags

    def _table(self) -> Bytes:
        return self._marks[: self._known + -self._known % SLICES].reshape(-1, SLICES)

    def _make_room(self) -> None:
        self._marks = with_room(self._marks, self._known + SLICES)
        self._arrivals = with_room(self._arrivals, self._known)


def _ticks(wall_time: float) -> np.uint32:
    """Milliseconds, which wrap around."""
    return np.uint32(int(wall_time * 1000) % 2**32)


def _after(rows: Rows, count: int) -> Rows:
    """An empty slice would keep the whole array in memory."""
    return rows[count:] if count < len(rows) else NO_ROWS
