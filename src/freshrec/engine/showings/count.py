"""The kernel that notes showings, and counts what their users do afterwards.

An *arm* is one variant of one experiment. Its number divided by `VARIANTS` is the experiment's,
and 0 is no arm.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from freshrec.arrays import Doubles, Flags, Longs, Records, Rows
from freshrec.engine.jit.decorators import inlined, kernel, of_fixed_types
from freshrec.engine.showings import runs
from freshrec.engine.showings.runs import Runs

Marks = NDArray[np.uint32]

VARIANTS = 32
MOST_ITEMS = 256  # that are remembered for a user

ITEM = np.dtype(
    [
        ("mark", "u4"),
        ("time", "u4"),  # of the last showing
        ("counted", "u4"),  # of the last one that added to `ignored`
        ("list", "u2"),  # which of the user's lists in this arm last had it
        ("arm", "u2"),
        ("ignored", "u1"),  # showings in a row without an event; only an item's last record has any
        ("taken", "?"),  # whether an item of that list was
    ]
)
"""An item that a user was shown in one arm, or in none. A user's run is in the order shown."""

TALLY = np.dtype(
    [
        ("since", "f8"),
        ("owner", "u4"),  # the upper half of the hash of the user's id
        ("events", "u4"),
        ("on_shown", "u4"),
        ("arm", "u2"),
        ("kind", "u2"),
    ]
)
"""One user's events of one kind in one arm."""

LISTS, CROSSED = range(2)
"""The kinds before the event types. A user's `LISTS` tally is what puts them in an arm, and its
`on_shown` counts the lists of which an item was taken. `CROSSED` counts lists of other variants."""

USERS, EVENTS, ON_SHOWN = range(3)


class Tables(NamedTuple):
    items: Runs  # of ITEM
    tallies: Runs  # of TALLY
    totals: Longs  # (arm, kind, USERS | EVENTS | ON_SHOWN), over the shard's own users
    scratch: Records  # twice `MOST_ITEMS` of ITEM
    shard_count: int
    shard_index: int
    patience: int  # showings before an item gives way, or 0
    rest: float  # the seconds for which it does, and for which a showing is held against it


class Steps(NamedTuple):
    """A run of events. One of weight 0 is a showing, of `marks[starts[n] : starts[n + 1]]`."""

    users: Rows  # -1 for an event to pass over
    owners: Marks
    weights: Doubles
    times: Doubles
    clocks: Doubles  # the newest time so far
    kinds: Rows
    arms: Rows
    starts: Longs
    marks: Marks  # an interaction has one
    changed: Flags  # written: whether it put its user in an arm, or an item to rest


@inlined
def _tally(tallies: Runs, user: int, arm: int, kind: int) -> int:
    """The place of the user's tally of this kind in the experiment of `arm`, or -1."""
    start = np.int64(tallies.heads[user]["start"])
    for place in range(start, start + tallies.heads[user]["length"]):
        tally = tallies.records[place]
        if tally["kind"] == kind and int(np.int64(tally["arm"])) // VARIANTS == arm // VARIANTS:
            return place
    return -1


@inlined
def _add(
    tables: Tables, steps: Steps, index: int, arm: int, kind: int, events: int, on_shown: int
) -> int:
    """Add to a tally of the event's user. Returns its `events`."""
    tallies, user = tables.tallies, steps.users[index]
    place = _tally(tallies, user, arm, kind)
    is_new = place < 0
    if is_new:
        length = int(np.int64(tallies.heads[user]["length"]))
        place = runs.resize(tallies, user, length + 1) + length
    tally = tallies.records[place]
    if is_new:
        tally["since"], tally["owner"] = steps.times[index], steps.owners[index]
        tally["arm"], tally["kind"] = arm, kind
    tally["events"] += events
    tally["on_shown"] += on_shown
    if np.int64(tally["owner"]) % tables.shard_count == tables.shard_index:
        tables.totals[arm, kind, USERS] += is_new
        tables.totals[arm, kind, EVENTS] += events
        tables.totals[arm, kind, ON_SHOWN] += on_shown
    return int(np.int64(tally["events"]))


@inlined
def _enter(tables: Tables, steps: Steps, index: int) -> tuple[int, int]:
    """Count a list, in the arm that its user was first shown. Returns that, and the lists in it."""
    arm = int(np.int64(steps.arms[index]))
    if not arm:
        return 0, 0
    place = _tally(tables.tallies, steps.users[index], arm, LISTS)
    if place < 0:
        steps.changed[index] = True
    elif tables.tallies.records[place]["arm"] != arm:
        arm = int(np.int64(tables.tallies.records[place]["arm"]))
        _add(tables, steps, index, arm, CROSSED, 1, 0)
    return int(arm), _add(tables, steps, index, arm, LISTS, 1, 0)


@inlined
def _show(tables: Tables, steps: Steps, index: int) -> None:
    arm, lists = _enter(tables, steps, index)
    user, held, lapsed = steps.users[index], tables.scratch, steps.clocks[index] - tables.rest
    start, known = np.int64(tables.items.heads[user]["start"]), tables.items.heads[user]["length"]
    for place in range(known):
        held[place] = tables.items.records[start + place]
    length, first = np.int64(known), steps.starts[index]
    for at in range(first, min(steps.starts[index + 1], first + MOST_ITEMS)):
        mark, time, ignored, repeated = steps.marks[at], np.int64(steps.times[index]), 0, False
        for place in range(length):
            if held[place]["mark"] != mark:
                continue
            earlier = held[place]
            if place >= known:
                repeated = True
                break
            if earlier["ignored"] and earlier["counted"] > lapsed:
                ignored, before = int(np.int64(earlier["ignored"])), np.int64(earlier["counted"])
                time = before if ignored >= tables.patience else max(time, before)
            earlier["ignored"] = 0
            if earlier["arm"] == arm:
                earlier["arm"] = 0
        if repeated:
            continue
        if ignored < tables.patience:
            ignored += 1
            steps.changed[index] |= ignored == tables.patience
        item = held[length]
        item["mark"], item["counted"], item["ignored"] = mark, time, ignored
        item["time"] = np.int64(steps.times[index])
        item["arm"], item["list"], item["taken"] = arm, lists, False
        length += 1
    kept = 0
    for place in range(length):
        if held[place]["arm"] or (held[place]["ignored"] and held[place]["counted"] > lapsed):
            held[kept] = held[place]
            kept += 1
    runs.write(tables.items, user, held[max(kept - MOST_ITEMS, 0) :], min(kept, MOST_ITEMS))


@inlined
def _act(tables: Tables, steps: Steps, index: int) -> None:
    user, mark, items = steps.users[index], steps.marks[steps.starts[index]], tables.items.records
    first = np.int64(tables.items.heads[user]["start"])
    last = first + tables.items.heads[user]["length"]
    for place in range(first, last):
        if items[place]["mark"] == mark:
            items[place]["ignored"] = 0
    for number in range(tables.tallies.heads[user]["length"]):
        tally = tables.tallies.records[np.int64(tables.tallies.heads[user]["start"]) + number]
        if tally["kind"] != LISTS or steps.times[index] < tally["since"]:
            continue
        arm, shown = int(np.int64(tally["arm"])), -1
        for place in range(first, last):
            if items[place]["mark"] == mark and items[place]["arm"] == arm:
                shown = place
        _add(tables, steps, index, arm, steps.kinds[index], 1, 1 if shown >= 0 else 0)
        if shown >= 0 and steps.weights[index] > 0 and not items[shown]["taken"]:
            _add(tables, steps, index, arm, LISTS, 0, 1)
            for place in range(first, last):
                if items[place]["arm"] == arm and items[place]["list"] == items[shown]["list"]:
                    items[place]["taken"] = True


@inlined
def _tallies_needed(tallies: Runs, user: int) -> int:
    """An event adds at most a tally for each that the user has, or two, and each may move all."""
    length = int(np.int64(tallies.heads[user]["length"])) + 2
    return int(2 * length * length)


@of_fixed_types
@kernel
def count(tables: Tables, steps: Steps, start: int, stop: int) -> tuple[int, int]:
    """Apply these events in order. Returns where it stopped, which is early if a table is full,
    and then the length that a run of tallies needs room for, or 0 if it is the items."""
    for index in range(start, stop):
        user = steps.users[index]
        if user < 0:
            continue
        if not runs.has_room(tables.items, MOST_ITEMS):
            return index, 0
        needed = _tallies_needed(tables.tallies, user)
        if not runs.has_room(tables.tallies, needed):
            return index, needed
        if steps.weights[index] == 0:
            _show(tables, steps, index)
        else:
            _act(tables, steps, index)
    return stop, 0
