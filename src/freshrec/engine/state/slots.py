"""Where each user is held.

A user's *row* is the place of the id, and is what callers name a user by. Kernels take a *slot*:
the user's place in the `user_` arrays, which they call `user`. An idle user with a short history
has no slot, but only a run of places in the `idle_` arrays.
"""

from typing import NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Records, Rows
from freshrec.engine.jit.decorators import inlined, kernel, of_fixed_types
from freshrec.engine.state import arrays
from freshrec.engine.state.history import CHUNK

MOST_IDLE_ENTRIES = 2 * CHUNK
_LAST_SECOND = 2.0**32 - 2

ROW = np.dtype(
    [
        ("seed", "u8"),  # a hash of the id
        ("place", "i4"),  # slot + 1; or −1 − the first idle place; or 0, with no slot and no entry
        ("last", "u4"),  # as `stamp` gives the time of the newest event, or 0 before the first
    ]
)


class Slots(NamedTuple):
    row_records: Records  # ROW
    user_rows: Rows  # row + 1, or 0 for a slot that was given up
    idle_rows: Rows  # the same for each idle place


def create() -> Slots:
    return Slots(arrays.zeros(0, ROW), arrays.zeros(0, np.int32), arrays.zeros(0, np.int32))


def stamp(time: float) -> int:
    """A time in whole seconds: later than it, and never 0."""
    return int(min(max(time, 0.0), _LAST_SECOND)) + 1


compiled_stamp = inlined(stamp)


def note_times(records: Records, rows: Rows, times: Doubles) -> None:
    """Raise `last` in users' or items' records, for events that the kernel does not see."""
    np.maximum.at(records["last"], rows, times.clip(0, _LAST_SECOND).astype(np.uint32) + 1)


def times(stamps: Rows) -> Doubles:
    """The whole seconds that were stamped, or 0."""
    return np.asarray(np.maximum(stamps - 1.0, 0))


@inlined
def slot_or_first(slots: Slots, row: int) -> int:
    """For prefetching, where any slot will do for a user without one."""
    return int(max(slots.row_records[max(row, 0)]["place"] - 1, 0))


def of_rows(slots: Slots, rows: Rows) -> tuple[Rows, int, int]:
    """Each row's slot, or less than 0. Also how many users have none, and how many are idle."""
    users = np.array(rows, np.int32)
    return users, *_look_up(slots.row_records, users)


@of_fixed_types
@kernel
def _look_up(records: Records, rows: Rows) -> tuple[int, int]:
    lacking = idle = 0
    for index in range(len(rows)):
        if rows[index] >= 0:
            rows[index] = records[rows[index]]["place"] - 1
            lacking, idle = lacking + (rows[index] < 0), idle + (rows[index] < -1)
    return lacking, idle


def idle_places(slots: Slots, rows: Rows) -> tuple[Rows, Rows]:
    """The idle places of these rows, end to end, and how many each has."""
    firsts = -1 - slots.row_records["place"][rows]
    places = firsts[:, None] + np.arange(MOST_IDLE_ENTRIES, dtype=np.int32)
    own = (slots.idle_rows.take(places, mode="clip") == rows[:, None] + 1) & (firsts >= 0)[:, None]
    own &= places < len(slots.idle_rows)
    return places[own], own.sum(axis=1, dtype=np.int32)
