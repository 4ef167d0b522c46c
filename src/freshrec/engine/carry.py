"""A merged user's history, which one shard reads out and another takes in.

A shard keeps a user for good if one of the user's names falls to it, and so it has all that was
done under that name. A merge may add names of which it has kept nothing. It *awaits* those. It has
counted their events when it read them, so the entries come in without touching the shared counts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from freshrec.arrays import Longs
from freshrec.engine import idle, removal
from freshrec.engine.changes import Changes
from freshrec.engine.jit.decorators import kernel, of_fixed_types
from freshrec.engine.model import Model
from freshrec.engine.model_state import State
from freshrec.engine.ratings import online
from freshrec.engine.state import history as histories
from freshrec.engine.state import liking, recent_items
from freshrec.engine.state.history import CHUNK, PRESENT, RATED, TAKEN
from freshrec.events.fields import MAX_SECONDS_AHEAD
from freshrec.events.transfers import Entry

_FLAGS, _REPEATS = 127, 112  # the bits of an entry's code below its item, and some of those


class Held(NamedTuple):
    account: str
    names: list[str]  # those whose history is whole
    cutoff: float
    entries: list[Entry]


def account_of(state: State, user_id: str) -> str:
    row = state.users.rows.get(user_id)
    return user_id if row is None else state.users.ids[row]


def lacking(state: State, user_id: str) -> list[str]:
    """Before a merge: the user's names whose history may not be here. Pass them to `expect`."""
    if state.shard.count == 1:
        return []
    names = _names(state, user_id)
    awaited = state.awaited.pop(names[0], [])
    return awaited if any(map(state.shard.owns, names)) else names


def expect(state: State, user_id: str, names: list[str]) -> None:
    if names and any(map(state.shard.owns, own := _names(state, user_id))):
        state.awaited[own[0]] = names


def awaited_names(state: State, account: str) -> list[str]:
    """None any more if the user has expired, or has ceased to be this shard's."""
    if account not in state.users.rows or not any(map(state.shard.owns, _names(state, account))):
        state.awaited.pop(account, None)
    return state.awaited.get(account, [])


def held(state: State, user_id: str) -> Held:
    names, row = _names(state, user_id), state.users.rows.get(user_id)
    awaited, entries = set(state.awaited.get(names[0], ())), []
    if row is not None:
        with state.awake(np.array([row], np.int32)) as users:
            entries = _entries(state, int(users[0]))
    whole = [name for name in names if name not in awaited]
    return Held(names[0], whole, max(map(state.users.cutoff, names)), entries)


def adopt(state: State, given: Held, changes: Changes) -> bool:
    """Take in what another shard holds of a user, if it is awaited. A repeat adds nothing."""
    names = _names(state, given.account)
    if not (awaited := awaited_names(state, names[0])):
        return False
    # If the user has been erased and has returned, the other shard may not have known of it.
    cutoff = max(map(state.users.cutoff, names))
    since = cutoff if cutoff > given.cutoff else -np.inf
    until = state.model.clock[0]["now"] + MAX_SECONDS_AHEAD
    rows, row = state.catalogue.rows, state.users.rows[names[0]]
    if entries := [x for x in given.entries if since < x.time <= until and x.item in rows]:
        _add(state, row, entries)
    whole = set(given.names)
    state.awaited[names[0]] = [name for name in awaited if name not in whole]
    if not state.awaited[names[0]]:
        del state.awaited[names[0]]
    state.version += 1
    changes.touch([row], [])
    return True


def _names(state: State, user_id: str) -> list[str]:
    row = state.users.rows.get(user_id)
    return [user_id] if row is None else state.users.names(row)


def _places(history: histories.History, user: int) -> Longs:
    """Those of the user's entries, oldest first."""
    chunk, length = history.user_heads[user].tolist()
    chunks, previous = [], history.links["previous"]
    for _ in range(-(-length // CHUNK)):
        chunks.append(chunk)
        chunk = previous[chunk]
    return (CHUNK * np.array(chunks[::-1], np.int64)[:, None] + np.arange(CHUNK)).ravel()[:length]


def _entries(state: State, user: int) -> list[Entry]:
    history, signals, ids = state.model.history, state.model.signals, state.catalogue.ids
    places = _places(history, user)
    places = places[history.entries["code"][places] & PRESENT != 0]
    columns = (
        history.entries,
        history.entry_marks,
        signals.popularity.entry_credits,
        signals.item_features.entry_weights,
    )
    return [
        Entry(ids[code >> 7], time, lead, value, code & _FLAGS, *rest)
        for (time, code, value, lead), *rest in zip(
            *(each[places].tolist() for each in columns), strict=True
        )
    ]


def _add(state: State, row: int, entries: Sequence[Entry]) -> None:
    """They are laid out past the idle users' entries, and come in as those do."""
    user = int(state.wake(np.array([row], np.int32))[0])
    state.make_room(len(entries))
    before = state.model.clock[0].copy()
    first = int(before["idle_places"])
    spare = slice(first, first + len(entries))
    if spare.stop > len(state.model.history.idle_entries):
        state.model.clock["idle_places"] = spare.stop
        state.use(state.model)
    model, rows = state.model, state.catalogue.rows
    model.history.idle_entries[spare] = [
        (x.time, rows[x.item] << 7 | x.flags | TAKEN | PRESENT, x.value, x.lead) for x in entries
    ]
    model.history.idle_marks[spare] = [x.marks for x in entries]
    model.signals.popularity.idle_credits[spare] = [x.credit for x in entries]
    model.signals.item_features.idle_weights[spare] = [x.weight for x in entries]
    _take(model, user, first, spare.stop)
    for _, each in state.twins:
        each[spare] = np.zeros(1, each.dtype)
    model.clock["idle_places"], model.clock["idle_gaps"] = first, before["idle_gaps"]
    state.scratch.item_faded[[rows[x.item] for x in entries]] = 0


@of_fixed_types
@kernel
def _take(model: Model, user: int, first: int, stop: int) -> None:
    history = model.history
    for source in range(first, stop):
        given, marks = history.idle_entries[source], history.idle_marks[source]
        item, time = histories.item_of(given), given["time"]
        place = histories.find(history, user, item)
        if place < 0:
            idle.take_entry(model, user, source)
            entry = history.entries[histories.newest(history, user)]
            if histories.has(entry, RATED):
                online.recall(model.factors, user, item, np.float64(entry["value"]), time)
            if not model.rules.ratings_only:
                liked = liking.of_entry(model.factors, entry)
                recent_items.push(model.recent_items, user, item, liked, time)
            continue
        # Both shards have the pair, and their events of it may be the same ones.
        entry = history.entries[place]
        repeats = max(entry["code"] & _REPEATS, given["code"] & _REPEATS)
        if entry["time"] != time or entry["value"] != given["value"]:
            removal.join(model, user, place, given, marks)
        entry["code"] = entry["code"] & ~_REPEATS | repeats
