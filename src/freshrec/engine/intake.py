"""From a run of interactions with ids to events with rows, less the resent and the erased."""

from collections.abc import Callable
from itertools import repeat

import numpy as np

from freshrec.arrays import Flags, Rows
from freshrec.engine.changes import Changes
from freshrec.engine.learning import Events
from freshrec.engine.partners import MAX_ITEMS
from freshrec.engine.state import State
from freshrec.events.batch import Batch
from freshrec.ranking.catalogue import PAGE_ITEMS


def events_of(state: State, batch: Batch, start: int, stop: int, changes: Changes) -> Events:
    """Give rows to new ids and make room for these rows of the batch."""
    run = slice(start, stop)
    user_ids, item_ids, times = batch.users[run], batch.items[run], batch.times[run]
    users, catalogue = state.users, state.catalogue
    user_rows = _rows(users.rows, user_ids)
    void = np.zeros(len(user_ids), np.bool_)
    if users.cutoffs:
        doubtful = user_rows < 0
        if users.returned:
            doubtful |= np.fromiter(map(users.returned.__contains__, user_ids), np.bool_)
        for index in np.flatnonzero(doubtful).tolist():
            void[index] = times[index] <= users.cutoff(user_ids[index])
        state.tallies["erased"] += int(void.sum())
    if batch.keys[run].any():
        repeated = state.event_ids.claim(np.where(void, np.uint64(0), batch.keys[run]))
        state.tallies["duplicates"] += int(repeated.sum())
        void |= repeated
    item_rows, known_items = _rows(catalogue.rows, item_ids), len(catalogue)
    _add_missing(user_rows, user_ids, void, users.rows, users.add)
    _add_missing(item_rows, item_ids, void, catalogue.rows, catalogue.add)
    if len(catalogue) > known_items:
        if len(catalogue) > MAX_ITEMS:
            raise OverflowError(f"there are more items than the limit of {MAX_ITEMS:,}")
        changes.pages.update(range(known_items // PAGE_ITEMS, catalogue.pages))
    state.make_room(stop - start)
    changes.touch(user_rows, item_rows)
    numbers = (
        np.require(column[run], np.float64, ["C", "W"])
        for column in (batch.ratings, batch.weights, batch.times)
    )
    ratings, weights, times = numbers
    return Events(user_rows, item_rows, ratings, weights, times, changes.errors[run])


def _rows(known: dict[str, int], ids: list[str]) -> Rows:
    return np.fromiter(map(known.get, ids, repeat(-1)), np.int32, len(ids))


def _add_missing(
    rows: Rows, ids: list[str], void: Flags, known: dict[str, int], add: Callable[[str], int]
) -> None:
    """Fill in the rows of new ids, in order of appearance, and make those of void events -1."""
    rows[void] = -1
    missing = np.flatnonzero((rows < 0) & ~void)
    if len(missing):
        new_ids = list(map(ids.__getitem__, missing.tolist()))
        for new_id in dict.fromkeys(new_ids):
            add(new_id)
        rows[missing] = _rows(known, new_ids)
