"""The users who have just acted and wait to be written, and the recent places in the log."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from freshrec.arrays import Rows
from freshrec.engine.state.arrays import with_room
from freshrec.log import Position, covers

_JOURNAL_SECONDS = 120.0
_JOURNAL_ROWS = 2_000_000
_NO_ROWS = np.zeros(0, np.int32)


class Place(NamedTuple):
    """A position in the log. Of two places, the one with the lower serial came first."""

    serial: int
    position: Position


LOG_START = Place(-1, {})


def earliest(*places: Place | None) -> Place | None:
    return min(filter(None, places), key=lambda place: place.serial, default=None)


class _Entry(NamedTuple):
    before: Place  # where the log stood before the events that touched the rows
    queued_at: float
    rows: Rows


class Queue:
    """Rows, each once, in the order in which they were first added."""

    def __init__(self) -> None:
        self._entries: deque[_Entry] = deque()
        self._queued = np.zeros(0, np.bool_)
        self._length = 0

    def __len__(self) -> int:
        return self._length

    @property
    def before(self) -> Place | None:
        """The place before the first event of any queued row."""
        return self._entries[0].before if self._entries else None

    def add(self, rows: Rows, before: Place, now: float) -> None:
        self._queued = with_room(self._queued, int(rows.max(initial=0)) + 1)
        if len(rows := rows[~self._queued[rows]]):
            self._queued[rows] = True
            self._length += len(rows)
            self._entries.append(_Entry(before, now, rows))

    def first(self, count: int) -> Rows:
        """Up to `count` rows. They stay queued until `drop`, so a failed write loses none."""
        parts = []
        for entry in self._entries:
            parts.append(entry.rows[:count])
            if not (count := count - len(parts[-1])):
                break
        return np.concatenate(parts)

    def drop(self, count: int) -> None:
        self._length -= count
        while count:
            entry = self._entries.popleft()
            self._queued[entry.rows[:count]] = False
            if count < len(entry.rows):
                self._entries.appendleft(entry._replace(rows=entry.rows[count:]))
            count -= min(count, len(entry.rows))

    def drop_older(self, queued_by: float) -> tuple[Rows, Place | None]:
        """Drop what was queued by that time. Returns those rows and their `before`."""
        before, dropped = self.before, [_NO_ROWS]
        while self._entries and self._entries[0].queued_at <= queued_by:
            dropped.append(self._entries[0].rows)
            self.drop(len(dropped[-1]))
        return np.concatenate(dropped), before


class Touched(NamedTuple):
    """What some batches have changed."""

    users: Rows = _NO_ROWS
    items: Rows = _NO_ROWS
    user_ids: Sequence[str] = ()  # forgotten or merged
    renumbered: bool = False  # `items` may be of an earlier numbering

    @property
    def size(self) -> int:
        return len(self.users) + len(self.items)


class Journal:
    """The last two minutes' batches, for taking over where another worker left off."""

    def __init__(self, position: Position, now: float) -> None:
        self.place = Place(0, position)  # where the model stands
        self._batches = deque([(now, self.place, Touched())])
        self._size = 0

    def add(self, position: Position, touched: Touched, now: float) -> None:
        batches = self._batches
        self.place = Place(self.place.serial + 1, position)
        batches.append((now, self.place, touched))
        self._size += touched.size
        while len(batches) > 1 and (
            batches[1][0] < now - _JOURNAL_SECONDS or self._size > _JOURNAL_ROWS
        ):
            self._size -= batches.popleft()[2].size

    def last_within(self, position: Position) -> Place:
        """The last known place that `position` has reached."""
        places = (place for _, place, _ in reversed(self._batches))
        return next((place for place in places if covers(position, place.position)), LOG_START)

    def after(self, place: Place) -> Touched:
        later = [each for _, at, each in self._batches if at.serial > place.serial] or [Touched()]
        users, items, user_ids, renumbered = zip(*later, strict=True)
        return Touched(
            np.unique(np.concatenate(users)),
            np.unique(np.concatenate(items)),
            [name for names in user_ids for name in names],
            any(renumbered),
        )
