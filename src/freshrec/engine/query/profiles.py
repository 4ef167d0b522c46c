"""Many users' profiles at once. A kernel sorts out their items, and `Profile.pack` joins them."""

from itertools import repeat

import numpy as np

from freshrec.arrays import Flags, Floats, Longs, Records, Rows, cut
from freshrec.engine.jit.decorators import inlined, kernel, of_fixed_types
from freshrec.engine.model import Model
from freshrec.engine.query.kernels import Personal
from freshrec.engine.state import history_reader
from freshrec.engine.state.recent_items import LENGTH, item_at
from freshrec.ranking.records import DISLIKED, OWN, SEEN, Profile

_LONG_WINDOWS = 4
_FLAGGED_FROM = 256  # items; fewer cost too little to matter
_ROW_BITS = 32


def packed(
    model: Model, window: int, users: Rows, parts: Personal, vectors: Floats, shown: list[bytes]
) -> tuple[list[bytes], list[bytes]]:
    """The profile of each of these slots, and the history before its `recent`.

    A long history runs on into `recent`, to a whole number of windows. New items then change it
    only once a window.
    """
    count, visits = len(users), model.recent_items
    past, ends = history_reader.of_users(model.history, users)
    rows, edges = np.empty(len(past) + count * LENGTH, np.int32), np.zeros(4 * count + 1, np.int64)
    spans, flagged = np.empty((2, 2 * count), np.int64), np.empty(count, np.bool_)
    _sort_out(visits.user_steps, users, past, ends, window, spans, rows, edges, flagged)
    entries, runs = cut(past, spans[0], spans[1]), cut(rows, edges[:-1], edges[1:])
    steps, disliked, staying, seen = (runs[first::4] for first in range(4))
    profiles = map(
        Profile.pack,
        visits.user_last[users].tolist(),
        parts.newcomers.tolist(),
        parts.has_past.tolist(),
        (ends - spans[0, ::2]).tolist(),
        repeat(parts.next.records.itemsize),
        parts.next.packed(),
        parts.later.packed(),
        entries[::2],
        steps,
        map(np.ndarray.tobytes, vectors),
        disliked,
        staying,
        seen,
        flagged.tolist(),
        shown,
    )
    return list(profiles), entries[1::2]


@inlined
def _list(past: Records, start: int, stop: int, standing: int, out: Rows, end: int) -> int:
    """Write the items of one standing from `end` on. Returns the new `end`."""
    for entry in range(start, stop):
        if past[entry]["standing"] == standing:
            out[end] = past[entry]["item"]
            end += 1
    return end


@inlined
def _flag_seen(past: Records, start: int, stop: int, out: Rows, end: int) -> int:
    """Write a bit for every row, as `np.packbits` would, if that is shorter than a long list."""
    count = last = 0
    for entry in range(start, stop if stop - start >= _FLAGGED_FROM else start):
        is_seen = past[entry]["standing"] == SEEN
        count, last = count + is_seen, max(last, past[entry]["item"] * is_seen)
    if count < _FLAGGED_FROM or last >= _ROW_BITS * count:
        return end
    for word in range(last // _ROW_BITS + 1):
        out[end + word] = 0
    for entry in range(start, stop):
        if past[entry]["standing"] == SEEN:
            item = past[entry]["item"]
            out[end + item // _ROW_BITS] |= 1 << (item % _ROW_BITS ^ 7)
    return end + last // _ROW_BITS + 1


@of_fixed_types
@kernel
def _sort_out(
    steps: Floats,
    users: Rows,
    past: Records,
    ends: Longs,
    window: int,
    spans: Longs,
    rows: Rows,
    edges: Longs,
    flagged: Flags,
) -> None:
    """For each user, write two `spans` of `past`, and four runs of `rows` between `edges`."""
    start = end = 0
    for index in range(len(users)):
        stop = ends[index]
        older = max(stop - start - window, 0)
        overlap = -older % window if older > _LONG_WINDOWS * window else 0
        spans[0, 2 * index], spans[1, 2 * index] = start, stop - older
        spans[0, 2 * index + 1], spans[1, 2 * index + 1] = stop - older - overlap, stop
        for step in range(LENGTH):
            rows[end] = item_at(steps, users[index], step)
            end += rows[end] >= 0
        edges[4 * index + 1] = end
        end = edges[4 * index + 2] = _list(past, start, stop, DISLIKED, rows, end)
        end = edges[4 * index + 3] = _list(past, start, stop, OWN, rows, end)
        flags_end = _flag_seen(past, start, stop, rows, end)
        flagged[index] = flags_end > end
        end = flags_end if flagged[index] else _list(past, start, stop, SEEN, rows, end)
        edges[4 * index + 4], start = end, stop
