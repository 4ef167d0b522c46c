"""Closing the gaps that users and items leave in a model's arrays.

A learned part that holds slots, history places or item rows mends them in its `renumber_users` and
`renumber_items`. All arrays that have a row for each are moved here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freshrec.arrays import Bytes, Flags, Rows
from freshrec.engine import idle
from freshrec.engine.jit.decorators import kernel
from freshrec.engine.jit.intrinsics import prefetch
from freshrec.engine.model import Model
from freshrec.engine.model_state import State
from freshrec.engine.signals import pool
from freshrec.engine.state import arrays, item_flags, renumbering
from freshrec.engine.state import history as histories
from freshrec.engine.state.history import CHUNK, COUNTED, History
from freshrec.engine.state.renumbering import Past, Renumbering
from freshrec.engine.storage import parts


def park(state: State, users: Rows) -> None:
    """Make idle the users in these slots. `close_slots` must follow."""
    clock = state.model.clock[0]
    first = int(clock["idle_places"])
    clock["idle_places"] += state.model.history.user_heads["length"][users].sum()
    state.use(state.model)
    targets = np.arange(first, clock["idle_places"], dtype=np.int32)
    idle.move_out(state.model, idle.twins(state.model), users, targets)


def close_slots(state: State) -> None:
    """Free the slots that have no row, and the chunks of the history that have no slot."""
    model = state.model
    history, clock = model.history, model.clock[0]
    users = renumbering.without_gaps(model.slots.user_rows[: clock["users"]] > 0)
    links = history.links[: history.totals[0]]
    links["user"] = users(links["user"])
    chunks = renumbering.without_gaps(links["user"] >= 0)
    for field in ("previous", "next"):
        links[field] = chunks(links[field])
    heads = history.user_heads[: clock["users"]]
    heads["chunk"] = np.where(heads["length"], chunks(heads["chunk"]), 0)

    def places(old: NDArray[Any]) -> NDArray[Any]:
        chunk = chunks(old // CHUNK)
        return np.where(chunk < 0, -1, CHUNK * chunk + old % CHUNK)

    def by_chunk(array: NDArray[Any]) -> NDArray[Any]:
        whole = array[: len(history.entries)].reshape(-1, CHUNK, *array.shape[1:])
        return chunks.moved(whole).reshape(-1, *array.shape[1:])

    parts.renumber_users(model, users, places)
    history = history._replace(entries=by_chunk(history.entries), links=chunks.moved(history.links))
    model = _moved(model._replace(history=history), user=users.moved, entry=by_chunk)
    pairs = model.history.user_heads["length"][: users.kept].sum()
    clock["absent_pairs"] += history.totals[1] - pairs
    clock["users"], clock["slot_gaps"], history.totals[:] = users.kept, 0, (chunks.kept, pairs)
    moved_rows = model.slots.user_rows[users.targets] - 1
    model.slots.row_records["place"][moved_rows] = users.targets + 1
    unindexed = model.history._replace(slots=history.slots[:0])
    state.use(model._replace(history=histories.with_room(unindexed, 1)))


def close_idle_places(state: State) -> None:
    """Free the idle places that have no row."""
    model = state.model
    clock, owners = model.clock[0], model.slots.idle_rows
    kept = owners[: clock["idle_places"]] > 0
    count = int(np.count_nonzero(kept))

    def packed(array: NDArray[Any]) -> NDArray[Any]:
        fresh = arrays.zeros(array.shape, array.dtype)
        rows = arrays.whole_rows(array)[: len(kept)]
        np.compress(kept, rows, out=arrays.whole_rows(fresh)[:count])
        return fresh

    model = _moved(model, idle=packed)
    owners = model.slots.idle_rows[:count]
    starts = np.flatnonzero(np.diff(owners, prepend=0))
    model.slots.row_records["place"][owners[starts] - 1] = -1 - starts
    clock["idle_places"], clock["idle_gaps"] = count, 0
    state.use(model)


def remove_items(state: State, kept: Flags) -> None:
    """Take the other items out of everything, and renumber these."""
    model, items = state.model, renumbering.without_gaps(kept)
    counted = _remove_entries(model, items)
    _remove_idle_entries(model, items)
    item_flags.renumber(model.item_flags, items)
    parts.renumber_items(
        model, items, Past(len(counted), counted, model.item_flags.item_embeddings)
    )
    model.clock["items"], model.clock["reviewed"] = items.kept, 0
    state.renumber_items(items)
    state.scratch = _moved(state.scratch, item=items.moved)
    state.use(_moved(model, item=items.moved))
    close_slots(state)
    close_idle_places(state)
    if not model.rules.ratings_only:
        pool.refill(state.model)


def _moved(held: arrays.State, **by_kind: Callable[[NDArray[Any]], NDArray[Any]]) -> arrays.State:
    named = ((name, arrays.kind_of(name), each) for name, each in arrays.walk(held))
    moved = {name: by_kind[kind](each) for name, kind, each in named if kind in by_kind}
    return arrays.with_arrays(held, moved)


def _remove_entries(model: Model, items: Renumbering) -> Rows:
    """Returns how many counted pairs each slot has left."""
    history, counted = model.history, np.zeros(model.clock[0]["users"], np.int32)
    places = np.full(CHUNK * history.totals[0] + 1, -1, np.int32)
    leaving = np.empty(len(places), np.int32)
    leaving = leaving[: _squeeze(history, items.numbers, places, leaving, counted)]
    for held, _ in idle.twins(model):
        _move(held.view(np.uint8).reshape(len(held), -1), leaving, places)
    parts.renumber_users(model, renumbering.unchanged, places.take)
    return counted


def _remove_idle_entries(model: Model, items: Renumbering) -> None:
    count, owners = model.clock[0]["idle_places"], model.slots.idle_rows
    codes = model.history.idle_entries["code"][:count]
    codes[:] = np.where(codes, items(codes >> 7) << 7 | codes & 127, 0)
    gone = np.flatnonzero(codes < 0)
    model.slots.row_records["place"][owners[gone] - 1] = 0  # unless some of their places remain
    owners[gone] = 0


@kernel
def _squeeze(history: History, items: Rows, places: Rows, leaving: Rows, counted: Rows) -> int:
    """Renumber each history's items, and shorten it to those that remain. No entry moves yet.

    Writes where each entry must go, and in turn the places to leave. Returns how many those are.
    """
    count = 0
    for user in range(len(counted)):
        histories.prefetch_recent(history, min(user + 8, len(counted) - 1), 0)
        histories.prefetch_recent(history, min(user + 4, len(counted) - 1), 1)
        head, last = history.user_heads[user], -1
        place = free = histories.oldest(history, user)
        head["length"] = 0
        while place >= 0:
            entry = history.entries[place]
            item = items[histories.item_of(entry)]
            if item >= 0:
                entry["code"] = item << 7 | entry["code"] & 127
                counted[user] += histories.has(entry, COUNTED)
                places[place] = last = free
                free = histories.after(history, free)
                head["length"] += 1
            leaving[count] = place
            count += last != place
            place = histories.after(history, place)
        while free >= 0:
            if free % CHUNK == 0:
                history.links[free // CHUNK]["user"] = -1
            free = histories.after(history, free)
        head["chunk"] = max(last, 0) // CHUNK
        if last >= 0:
            history.links[last // CHUNK]["next"] = -1
    return count


@kernel
def _move(rows: Bytes, leaving: Rows, places: Rows) -> None:
    for index in range(len(leaving)):
        prefetch(rows, leaving[min(index + 32, len(leaving) - 1)], 0)
        source, target = leaving[index], places[leaving[index]]
        for column in range(rows.shape[1] if target >= 0 else 0):
            rows[target, column] = rows[source, column]
        for column in range(rows.shape[1]):
            rows[source, column] = 0
