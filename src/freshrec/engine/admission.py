"""From a run of interactions with ids to events with rows, less those to pass over."""

from collections.abc import Callable

import numpy as np

from freshrec.arrays import Flags, Rows
from freshrec.engine.changes import Changes
from freshrec.engine.learn import Events
from freshrec.engine.model_state import State
from freshrec.engine.showings.state import Run
from freshrec.events.batch import Batch, Shown
from freshrec.ranking.catalogue import PAGE_ITEMS


def events_of(
    state: State, batch: Batch, start: int, stop: int, changes: Changes
) -> tuple[Events, Run | None]:
    """Give rows to new ids and make room for these rows of the batch.

    The model passes over its `shown` events. They are in the `Run`, if there is any use for one.
    """
    run = slice(start, stop)
    user_ids, item_ids, times = batch.users, batch.items, batch.times[run]
    if stop - start < len(batch):
        user_ids, item_ids = user_ids[run], item_ids[run]
    users, catalogue = state.users, state.catalogue
    void = np.zeros(len(user_ids), np.bool_)
    user_rows, item_rows = users.rows_of(user_ids), state.item_ids.find(item_ids)
    if users.cutoffs:
        doubtful = user_rows < 0
        if users.returned:
            doubtful |= np.fromiter(map(users.returned.__contains__, user_ids), np.bool_)
        for index in np.flatnonzero(doubtful).tolist():
            void[index] = times[index] <= users.cutoff(user_ids[index])
        state.tallies["erased"] += int(void.sum())
    if ignored := state.settings.ignore_users:
        unwanted = np.fromiter(map(set(ignored).__contains__, user_ids), np.bool_) & ~void
        state.tallies["ignored"] += int(unwanted.sum())
        void |= unwanted
    if np.count_nonzero(batch.keys[run]):
        keys = np.where(void, np.uint64(0), batch.keys[run])
        repeated = state.event_ids.claim(keys, batch.types[run])
        state.tallies["duplicates"] += int(repeated.sum())
        void |= repeated
    weightless = ((batch.weights[run] == 0) & ~void).nonzero()[0].tolist()
    shown = {at: op for at in weightless if type(op := batch.ops.get(start + at)) is Shown}
    itemless = np.zeros(len(void), np.bool_)
    if shown:
        itemless[list(shown)] = True
    if len(item_ids) > state.room_for_items:
        void |= _refuse_excess(state, item_ids, void | itemless)
    known_items = len(catalogue)
    _add_new(user_ids, user_rows, void, state.add_users)
    _add_new(item_ids, item_rows, void | itemless, state.add_items)
    if len(catalogue) > known_items:
        changes.pages.update(range(known_items // PAGE_ITEMS, catalogue.pages))
    state.make_room(stop - start, user_rows)
    showings = None
    if weightless or state.showings.active:
        seeds, now = state.model.slots.row_records["seed"][user_rows], state.model.clock[0]["now"]
        showings = state.showings.run_of(batch, run, shown, user_rows, seeds, float(now))
    if shown:
        state.tallies["operations"] += len(shown)
        user_rows = np.where(itemless, np.int32(-1), user_rows)
    changes.touch(user_rows, item_rows)
    ratings, weights, times = np.array((batch.ratings[run], batch.weights[run], times), np.float64)
    types, errors = np.array(batch.types[run], np.int32), changes.errors[run]
    columns = user_rows, item_rows, ratings, weights, times, types, errors
    return Events(*columns, state.stays, False), showings


def _add_new(ids: list[str], rows: Rows, void: Flags, add: Callable[[list[str]], Rows]) -> None:
    """Write the rows of new ids, and -1 where `void`."""
    if len(new := ((rows < 0) & ~void).nonzero()[0]):
        rows[new] = add(list(map(ids.__getitem__, new.tolist())))
    rows[void] = -1


def _refuse_excess(state: State, item_ids: list[str], void: Flags) -> Flags:
    """Count and flag the events whose items the model has no room for."""
    refused = np.zeros(len(void), np.bool_)
    admitted: set[str] = set()
    for index, item_id in enumerate(item_ids):
        if not (void[index] or item_id in state.catalogue.rows or item_id in admitted):
            if len(admitted) < state.room_for_items:
                admitted.add(item_id)
            else:
                refused[index] = True
                state.reject("too_many_items")
    return refused
