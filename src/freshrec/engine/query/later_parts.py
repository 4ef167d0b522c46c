"""The `later` candidates that were last computed for users with long histories.

They are over half of a user's write, and one more item among many barely moves them. So a worker
that is short of time uses them again, and leaves the rest to its sweep.
"""

from typing import NamedTuple

import numpy as np

from freshrec.arrays import Flags, Floats, Longs, Records, Rows
from freshrec.engine.blend.lists import CANDIDATE
from freshrec.engine.blend.scratch import CANDIDATES
from freshrec.engine.jit.decorators import inlined, kernel, of_fixed_types
from freshrec.engine.model import Model
from freshrec.engine.query.kernels import Personal
from freshrec.engine.state import arrays
from freshrec.engine.state.liking import PLAINLY_DISLIKED
from freshrec.engine.state.recent_items import COLUMNS, LENGTH, LIKING, item_at
from freshrec.ranking.records import NO_SOURCE, VISIT_SECONDS

_MOST_USERS = 40_000  # of 1.6 kB each
_LEAST_ENTRIES = 32  # in a history
_ENTRIES_FOR_A_NEW_ONE = 16  # that the candidates may lack

# `row` is the user's + 1. The others are as they were when the candidates were computed.
_HEAD = np.dtype(
    [("time", "f8"), ("row", "i4"), ("entries", "i4"), ("length", "i4"), ("has_past", "i4")]
)


class _Ring(NamedTuple):
    heads: Records
    candidates: Records
    steps: Floats  # the recent items that `why` points into
    added: Longs  # one count
    places: Rows  # by user row; it holds only if the head there names that row


class LaterParts:
    """For one numbering of items. Users are given by their `rows`, and by their `slots`."""

    def __init__(self) -> None:
        self._ring = _Ring(
            arrays.zeros(_MOST_USERS, _HEAD),
            arrays.zeros((_MOST_USERS, CANDIDATES), CANDIDATE),
            arrays.zeros((_MOST_USERS, COLUMNS), np.float32),
            np.zeros(1, np.int64),
            arrays.zeros(0, np.int32),
        )

    def give(self, model: Model, rows: Rows, slots: Rows, parts: Personal, given: Flags) -> None:
        """Write to `parts` those that are still good, and flag them in `given`."""
        _give(model, self._with_room(model), rows, slots, parts, given, np.empty(LENGTH, np.uint8))

    def keep(self, model: Model, rows: Rows, slots: Rows, parts: Personal, given: Flags) -> None:
        """Keep those of `parts` that were not `given`."""
        _keep(model, self._with_room(model), rows, slots, parts, given)

    def drop(self, rows: Rows) -> None:
        """Leave no trace of these users."""
        ring, rows = self._ring, rows[rows < len(self._ring.places)]
        places = ring.places[rows][ring.heads["row"][ring.places[rows]] == rows + 1]
        for each in ring.heads, ring.candidates, ring.steps:
            each[places] = 0

    def _with_room(self, model: Model) -> _Ring:
        if len(self._ring.places) < (rows := len(model.slots.row_records)):
            self._ring = self._ring._replace(places=arrays.with_room(self._ring.places, rows))
        return self._ring


@inlined
def _follow_steps(old: Floats, place: int, new: Floats, user: int, moved: np.ndarray) -> bool:
    """Write the step to which each old one has moved. False if there is a new dislike."""
    for step in range(LENGTH):
        moved[step] = NO_SOURCE
    for step in range(LENGTH):
        item = item_at(new, user, step)
        new_dislike = item >= 0 and new[user, LIKING + step] <= PLAINLY_DISLIKED
        for before in range(LENGTH):
            if item >= 0 and item_at(old, place, before) == item:
                moved[before] = min(step, NO_SOURCE)
                new_dislike &= old[place, LIKING + before] > PLAINLY_DISLIKED
        if new_dislike:
            return False
    moved[NO_SOURCE] = NO_SOURCE
    return True


@of_fixed_types
@kernel
def _give(
    model: Model,
    ring: _Ring,
    rows: Rows,
    slots: Rows,
    parts: Personal,
    given: Flags,
    moved: np.ndarray,
) -> None:
    for index in range(len(rows)):
        place, user = ring.places[rows[index]], slots[index]
        head, entries = ring.heads[place], model.history.user_heads[user]["length"]
        given[index] = (
            head["row"] == rows[index] + 1
            and model.clock[0]["now"] < head["time"] + VISIT_SECONDS
            and abs(entries - head["entries"]) * _ENTRIES_FOR_A_NEW_ONE <= head["entries"]
            and _follow_steps(ring.steps, place, model.recent_items.user_steps, user, moved)
        )
        if given[index]:
            parts.later.lengths[index], parts.has_past[index] = head["length"], head["has_past"]
            for number in range(head["length"]):
                parts.later.records[index, number] = ring.candidates[place, number]
                why = parts.later.records[index, number]["why"]
                first, second = moved[why[0] & 15], moved[why[0] >> 4]
                why[0] = second | NO_SOURCE << 4 if first == NO_SOURCE else first | second << 4


@of_fixed_types
@kernel
def _keep(
    model: Model, ring: _Ring, rows: Rows, slots: Rows, parts: Personal, given: Flags
) -> None:
    for index in range(len(rows)):
        row, user = rows[index], slots[index]
        entries = model.history.user_heads[user]["length"]
        if given[index] or entries < _LEAST_ENTRIES:
            continue
        if ring.heads[ring.places[row]]["row"] != row + 1:
            ring.places[row] = ring.added[0] % len(ring.heads)
            ring.added[0] += 1
        place = ring.places[row]
        head = ring.heads[place]
        head["time"], head["row"], head["entries"] = model.clock[0]["now"], row + 1, entries
        head["length"], head["has_past"] = parts.later.lengths[index], parts.has_past[index]
        for number in range(head["length"]):
            ring.candidates[place, number] = parts.later.records[index, number]
        for column in range(COLUMNS):
            ring.steps[place, column] = model.recent_items.user_steps[user, column]
