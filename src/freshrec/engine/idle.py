"""Moving users between their slots and the idle arrays. `state.slots` says what those are.

An idle user keeps the history and what it has added to the shared counts. The working state, such
as the recent items and both vectors, is derived from the history again when the user is wanted.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freshrec.arrays import Rows
from freshrec.engine.jit.decorators import inlined, inner, kernel, of_fixed_types
from freshrec.engine.model import Model
from freshrec.engine.ratings import online
from freshrec.engine.signals import hooks
from freshrec.engine.signals.contract import Waking
from freshrec.engine.state import arrays, liking, recent_items
from freshrec.engine.state import history as histories
from freshrec.engine.state.history import CHUNK, PRESENT, RATED

Twins = list[tuple[NDArray[Any], NDArray[Any]]]


def twins(model: Model) -> Twins:
    """Each array that has a row for a place in the history, and the idle array of that name."""

    def pairs() -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        named = dict(arrays.walk(model))
        yield model.history.entries, model.history.idle_entries
        for name, each in named.items():
            if arrays.kind_of(name) == "entry":
                yield each, named[name.replace(".entry_", ".idle_")]

    return [(arrays.whole_rows(held), arrays.whole_rows(idle)) for held, idle in pairs()]


def move_out(model: Model, pairs: Twins, users: Rows, targets: Rows) -> None:
    """Move the short histories of these slots to idle places, and point their rows there.

    The slots are left without rows. The history's own links and counts are the caller's to mend.
    """
    heads, rows = model.history.user_heads[users], model.slots.user_rows[users] - 1
    lengths, last = heads["length"], heads["chunk"]
    first = np.where(lengths > CHUNK, model.history.links["previous"][last], last)
    places = (CHUNK * np.column_stack((first, last))[:, :, None] + np.arange(CHUNK)).reshape(
        len(users), 2 * CHUNK
    )
    sources = places[np.arange(2 * CHUNK) < lengths[:, None]]
    for held, idle in pairs:
        idle[targets] = held[sources]
        held[sources] = np.zeros(1, held.dtype)
    model.slots.idle_rows[targets] = (rows + 1).repeat(lengths)
    starts = np.append(targets, 0)[lengths.cumsum() - lengths]
    model.slots.row_records["place"][rows] = np.where(lengths, -1 - starts, 0)
    model.slots.user_rows[users] = 0


@inlined
def take_entry(model: Model, user: int, source: int) -> None:
    history, given = model.history, model.history.idle_entries[source]
    place = histories.place_for(history, user, histories.item_of(given))
    history.entries[place] = given
    history.entry_marks[place] = history.idle_marks[source]
    given["time"] = given["code"] = given["value"] = given["lead"] = 0
    history.idle_marks[source] = model.slots.idle_rows[source] = 0
    hooks.wake(model, user, Waking(place, source))
    model.clock[0]["absent_pairs"] -= 1
    model.clock[0]["idle_gaps"] += 1


@inlined
def _recall(model: Model, user: int) -> None:
    """Go through each pair's first event, and then through its last."""
    for is_last in (False, True):
        place = histories.oldest(model.history, user)
        while place >= 0:
            entry = model.history.entries[place]
            item, time = histories.item_of(entry), entry["time"]
            if not is_last and histories.has(entry, RATED):
                online.recall(model.factors, user, item, np.float64(entry["value"]), time)
            if histories.has(entry, PRESENT) and not model.rules.ratings_only:
                liked = liking.of_entry(model.factors, entry)
                if entry["lead"] > 0 or not is_last:
                    time -= 0 if is_last else max(entry["lead"], 0)
                    recent_items.push(model.recent_items, user, item, liked, time)
            place = histories.after(model.history, place)


@inner
def wake(model: Model, row: int) -> None:
    """Give the next slot to a user who has none. Nothing that users share changes."""
    clock, record, owners = model.clock[0], model.slots.row_records[row], model.slots.idle_rows
    user, source = clock["users"], -1 - record["place"]
    clock["users"] += 1
    record["place"], model.slots.user_rows[user] = user + 1, row + 1
    model.user_seeds[user] = record["seed"]
    online.start_user(model.factors, user, record["seed"])
    if source >= 0:
        while source < clock["idle_places"] and owners[source] == row + 1:
            take_entry(model, user, source)
            source += 1
        _recall(model, user)


@of_fixed_types
@kernel
def wake_all(model: Model, rows: Rows) -> None:
    for row in rows:
        if model.slots.row_records[row]["place"] <= 0:
            wake(model, row)
