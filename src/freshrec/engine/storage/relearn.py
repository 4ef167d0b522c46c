"""Learn every part of a model again, from its histories and its catalogue.

A history has one entry for each user and item, with its first and last time and up to seven
repeats. So the events that are replayed are close to the real ones, and not equal to them.
"""

from collections.abc import Callable

import numpy as np

from freshrec.arrays import Longs, Records, Rows
from freshrec.engine import item_updates, learn
from freshrec.engine.jit.decorators import kernel
from freshrec.engine.learn import Events
from freshrec.engine.model_state import State
from freshrec.engine.state import arrays
from freshrec.engine.state import history as histories
from freshrec.engine.state.history import CHUNK, COUNTED, PRESENT, RATED, History
from freshrec.engine.storage import parts
from freshrec.engine.storage.parts import Arrays
from freshrec.events.schema import ItemUpdate

Progress = Callable[[int, int], None]
"""Takes how many events have been replayed, and how many there are."""

_STEP_EVENTS, _STEP_USERS = 32_768, 4096


def from_facts(state: State, progress: Progress) -> Arrays:
    """The arrays of a new model, in the slots, rows and history places of `state`.

    Idle users get their slots back for that, until the model is next tidied.
    """
    idle = np.flatnonzero(state.model.slots.row_records["place"] < 0).astype(np.int32)
    for start in range(0, len(idle), _STEP_USERS):
        state.wake(idle[start : start + _STEP_USERS])
    state.model.clock["next_tidy"] *= not len(idle)
    history, new = state.model.history, _with_catalogue(state)
    places, steps = _replay_order(history.entries[: state.sizes[2]])
    for start in range(0, len(places), _STEP_EVENTS):
        progress(start, len(places))
        run = slice(start, start + _STEP_EVENTS)
        events = _events(state, places[run], steps[run])
        new.make_room(len(events.users))
        new.learn(events, 0, len(events.users))
    progress(len(places), len(places))

    moved = {"user": _slots_in_use(state), "entry": np.zeros(max(new.sizes[2], 1), np.int32)}
    _find_places(new.model.history, history, moved["user"], moved["entry"])
    parts.renumber_users(new.model, moved["user"].take, moved["entry"].take)
    named = arrays.named_arrays(new.model, *new.sizes)
    taken = {
        "user": np.arange(new.sizes[0]),
        "entry": np.flatnonzero(new.model.history.entries["code"][: new.sizes[2]]),
    }
    for name, each in named.items():
        if (kind := arrays.kind_of(name)) in moved:
            size, used = state.sizes[arrays.KINDS.index(kind)], taken[kind]
            named[name] = arrays.zeros((size, *each.shape[1:]), each.dtype)
            named[name][moved[kind][used]] = each[used]
    return named


def _slots_in_use(state: State) -> Rows:
    """The new model has these, in this order."""
    return np.flatnonzero(state.model.slots.user_rows).astype(np.int32)


def _with_catalogue(state: State) -> State:
    new = State(state.settings, b"")
    new.users, rows = state.users, slice(len(state.users))
    new.add_items(state.catalogue.ids)
    learn.admit(new.model, len(new.catalogue) - 1)
    new.model.slots.row_records["seed"][rows] = state.model.slots.row_records["seed"][rows]
    new.wake(state.model.slots.user_rows[_slots_in_use(state)] - 1)
    for row in np.flatnonzero(state.model.item_flags.item_records["described"]).tolist():
        title, tags = state.catalogue.titles.get(row), state.catalogue.tags.get(row)
        embedding = item_updates.embedding_of(state, row) or None
        item_updates.describe(new, row, ItemUpdate(title, tags, embedding=embedding))
    new.model.clock["dislike_line"] = state.model.clock["dislike_line"]
    return new


def _replay_order(entries: Records) -> tuple[Longs, Records]:
    """Each event's place, by time, and how far back it lies from the pair's last to its first."""
    present = np.flatnonzero(entries["code"] & PRESENT)
    codes = entries["code"][present]
    repeats = np.where(codes & COUNTED, codes >> 4 & histories.MOST_REPEATS, 0)
    places = present.repeat(1 + repeats)
    remaining = np.cumsum(1 + repeats).repeat(1 + repeats) - 1 - np.arange(len(places))
    before_last = (remaining / np.maximum(repeats, 1).repeat(1 + repeats)).astype(np.float32)
    order = np.argsort(_times(entries[places], before_last), kind="stable")
    return places[order], before_last[order]


def _times(entries: Records, before_last: Records) -> Records:
    times: Records = entries["time"] - entries["lead"].clip(0) * before_last
    return times


def _events(state: State, places: Longs, before_last: Records) -> Events:
    """A rated pair's last event has the rating, and a negative weight if the pair is disliked."""
    history = state.model.history
    entries = history.entries[places]
    codes, values = entries["code"], entries["value"].astype(np.float64)
    is_rated = codes & RATED != 0
    return Events(
        state.model.slots.user_rows[history.links["user"][places // CHUNK]] - 1,
        codes >> 7,
        np.where(is_rated & (before_last == 0), values, np.nan),
        np.where(is_rated, np.where(codes & COUNTED, 1.0, -1.0), values),
        _times(entries, before_last),
        np.zeros(len(places), np.int32),
        np.empty(len(places)),
        state.stays,
        True,
    )


@kernel
def _find_places(source: History, target: History, users: Rows, out: Rows) -> None:
    """Write where in `target` each pair of `source` is. `users` has their slots there."""
    for place in range(histories.places_in_use(source)):
        if source.entries[place]["code"]:
            user, item = histories.user_of(source, place), histories.item_of(source.entries[place])
            out[place] = histories.find(target, users[user], item)
