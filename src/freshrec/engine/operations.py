"""The events that are not interactions: catalogue changes, unrate, merge and forget."""

import numpy as np

from freshrec.engine import carry, item_updates, learn, removal
from freshrec.engine.changes import Changes
from freshrec.engine.model_state import State
from freshrec.engine.state import history_reader, slots
from freshrec.events.batch import ItemUpdate
from freshrec.ranking.catalogue import PAGE_ITEMS


def update_item(
    state: State, item_id: str, update: ItemUpdate, time: float, changes: Changes
) -> None:
    if item_id not in state.catalogue.rows:
        changes.touch([], [len(state.catalogue)])
    item_updates.apply(state, _item_row(state, item_id, time, changes), update, time, changes)


def unrate(
    state: State, user_id: str, item_id: str, time: float, if_single: bool, changes: Changes
) -> None:
    """Unknown ids get rows too, as the rating may still be on its way on another partition."""
    if time > state.users.cutoff(user_id):
        row, item = user_row(state, user_id, time), _item_row(state, item_id, time, changes)
        user = slot(state, row)
        removal.unrate(state.model, user, item, time, if_single)
        state.scratch.item_faded[item] = 0
        changes.touch([row], [item])


def merge(state: State, visitor_id: str, account_id: str, time: float, changes: Changes) -> None:
    users = state.users
    if time <= users.cutoff(visitor_id):
        return
    visitor = users.rows.get(visitor_id)
    is_alias = visitor is not None and users.ids[visitor] != visitor_id
    if time <= (cutoff := users.cutoff(account_id)):
        if not is_alias:  # the visitor was that person; an alias stands for someone else by now
            forget(state, visitor_id, cutoff, changes)
        return
    account = user_row(state, account_id, time)
    if users.rows.get(visitor_id) == account:
        return
    names, lacking = [visitor_id], carry.lacking(state, account_id)
    if not is_alias:
        lacking += carry.lacking(state, visitor_id)
    if visitor is not None and is_alias:
        # A shared device: the visitor's past stays with the first account.
        users.aliases[visitor].remove(visitor_id)
    elif visitor is not None:
        names = users.names(visitor)
        source, heir = slot(state, visitor), slot(state, account)
        state.make_room(int(state.model.history.user_heads[source]["length"]))
        removal.move(state.model, source, heir)
        state.showings.merge(visitor, account, users.ids[account])
        _give_up(state, visitor, heir, changes)
    users.add_aliases(account, names)
    carry.expect(state, account_id, lacking)
    changes.merged += names
    changes.touch([account], [])


def forget(state: State, user_id: str, time: float, changes: Changes) -> None:
    """Erase all that is held of a user, under all their ids, whatever `time` says.

    Later messages are void up to `time`, or up to the newest event that was erased.
    """
    users, row = state.users, state.users.rows.get(user_id)
    names = [user_id] if row is None else users.names(row)
    if row is not None:
        user = slot(state, row)
        time = history_reader.of_user(state.model.history, user)["time"].max(initial=time)
        time = max(time, state.model.recent_items.user_last[user])
        time = max(time, state.showings.last_times(np.array([row], np.int32))[0])
        _give_up(state, row, -1, changes)
    elif time <= users.cutoff(user_id):
        return
    for name in names:
        users.cutoffs.raise_to(users.erasure_hash(name), float(time))
    state.awaited.pop(names[0], None)
    changes.removed += names
    changes.forgotten += 1


def user_row(state: State, user_id: str, time: float) -> int:
    """The row of a user whom an operation at `time` names. It is a new one if they have none."""
    row = state.users.rows.get(user_id)
    row = int(state.add_users([user_id])[0]) if row is None else row
    _note_time(state.model.slots.row_records[row], time)
    return row


def slot(state: State, row: int) -> int:
    """The user's slot, which an idle one gets now, with room for one more entry."""
    return int(state.wake(np.array([row], np.int32))[0])


def _give_up(state: State, row: int, heir: int, changes: Changes) -> None:
    """`heir` is the slot that the user is merged into, or -1."""
    user = slot(state, row)
    items = history_reader.of_user(state.model.history, user)["item"]
    removal.erase(state.model, user)
    state.blank_users(user)
    state.model.clock["slot_gaps"] += 1
    state.showings.erase(row)
    changes.counted |= state.showings.active
    state.scratch.item_faded[items] = 0
    state.drop(np.array([row], np.int32), changes)
    if state.retraining:
        state.retraining.ratings.forget(user, heir)
    changes.touch([], items)


def _item_row(state: State, item_id: str, time: float, changes: Changes) -> int:
    row = state.catalogue.rows.get(item_id)
    if row is None:
        row = int(state.add_items([item_id])[0])
        changes.pages.add(row // PAGE_ITEMS)
        learn.admit(state.model, row)
    _note_time(state.model.item_flags.item_records[row], time)
    return row


def _note_time(record: np.void, time: float) -> None:
    record["last"] = max(record["last"], slots.stamp(time))
