"""When users and items expire, users become idle, and arrays are compacted.

That depends on the events alone, so it happens at the same points however they are batched. It
waits for a retrain, which holds slots and item rows.
"""

import numpy as np

from freshrec.arrays import Doubles, Flags, Rows
from freshrec.engine import compaction
from freshrec.engine.changes import Changes
from freshrec.engine.model_state import State
from freshrec.engine.state import activity, slots

_HOUR, _DAY = 3600.0, 86_400.0

RESIDENT_USERS = 65_536
"""So many of the latest users with short histories keep their slots, however long they are away.

Retrains and user neighbours read only users with slots.
"""

_IDLE_AFTER = _HOUR
_STAY, _LEAST_STAY = 2 * _DAY, _HOUR  # of other shards' users, after their last event
_GUESTS_A_USER, _LEAST_GUESTS = 0.2, 1000  # more of those stay only for the shorter time
_CHECKS_A_TTL = 10
_GAPS = 8  # compaction frees at least one part in so many
_LEAST_EVENTS = 1024


def run_length(state: State, times: Doubles) -> int:
    """How many of these events can be learned before `run_if_due` must be called."""
    if state.retraining:
        return len(times)
    clock, done = state.model.clock[0], _done(state)
    length = min(len(times), clock["next_tidy"] - done)
    if (time := _next_time(state)) < np.inf:
        late = (times[:length] >= time) | (_agreed_time(state) >= time)
        if late.any():
            length = min(length, max(late.argmax() + 1, clock["earliest_tidy"] - done))
    return max(int(length), 1)


def run_if_due(state: State, changes: Changes) -> None:
    if not state.retraining and _is_due(state):
        run(state, changes)


def _is_due(state: State) -> bool:
    clock, done = state.model.clock[0], _done(state)
    if done >= clock["next_tidy"] or _GAPS * clock["slot_gaps"] > clock["users"] + 512:
        return True
    time = _next_time(state)
    return bool(time < np.inf and done >= clock["earliest_tidy"] and _agreed_time(state) >= time)


def run(state: State, changes: Changes) -> None:
    clock, now, ttl = state.model.clock[0], _agreed_time(state), state.settings.item_ttl
    must_close = _expire_users(state, now, changes)
    if len(users := _idle_users(state, now)):
        compaction.park(state, users)
    if must_close or len(users) or _GAPS * clock["slot_gaps"] > clock["users"]:
        compaction.close_slots(state)
    if ttl and now >= clock["items_expired_at"] + ttl / _CHECKS_A_TTL:
        clock["items_expired_at"] = now
        _expire_items(state, now - ttl, changes)
    if _GAPS * clock["idle_gaps"] > clock["idle_places"]:
        compaction.close_idle_places(state)
    state.users.ids.recycle()

    # The work above is about linear in this, so each event pays a bounded share of it.
    size = clock["users"] + state.model.history.totals[1] + 8 * clock["items"]
    size += len(state.users) // 8 if _shortest_life(state) < np.inf else 0
    clock["next_tidy"] = _done(state) + max(size // 4, _LEAST_EVENTS)
    clock["earliest_tidy"] = _done(state) + max(size - 50_000, 0) // 512
    clock["tidied_at"], clock["crowded"] = now, clock["users"] > _resident_users(state)


def _done(state: State) -> int:
    return int(state.model.clock[0]["events"]) + state.tallies["operations"]


def _agreed_time(state: State) -> float:
    return activity.agreed_time(state.model.activity)


def _shortest_life(state: State) -> float:
    settings, stay = state.settings, _STAY if state.shard.count > 1 else np.inf
    return min(settings.user_ttl or np.inf, settings.item_ttl or np.inf, stay)


def _next_time(state: State) -> float:
    clock, period = state.model.clock[0], _shortest_life(state) / _CHECKS_A_TTL
    return float(clock["tidied_at"]) + (min(period, _DAY) if clock["crowded"] else period)


def _resident_users(state: State) -> int:
    return RESIDENT_USERS // state.shard.count


def _idle_users(state: State, now: float) -> Rows:
    """The slots to give up, if they are enough to be worth a compaction."""
    model, count, resident = state.model, state.model.clock[0]["users"], _resident_users(state)
    if count <= resident:
        return np.empty(0, np.int32)
    rows = model.slots.user_rows[:count] - 1
    short = model.history.user_heads["length"][:count] <= slots.MOST_IDLE_ENTRIES
    users = np.flatnonzero(short & (rows >= 0)).astype(np.int32)
    if len(users) > resident:
        last = model.slots.row_records["last"][rows[users]]
        idle = users[_before_latest(last, resident) & (last < now - _IDLE_AFTER)]
        if 4 * len(idle) >= count:
            return idle
    return users[:0]


def _before_latest(stamps: Rows, count: int) -> Flags:
    """All but the `count` latest. Many may share a second, so the order breaks ties."""
    keys = stamps.astype(np.uint64) << np.uint64(32) | np.arange(len(stamps), dtype=np.uint64)
    earlier: Flags = keys <= np.partition(keys, -count - 1)[-count - 1]
    return earlier


def _expire_users(state: State, now: float, changes: Changes) -> bool:
    """Drop the users past `user_ttl`, and other shards' that have left. True if any had a slot."""
    ttl, users = state.settings.user_ttl, state.users
    if not ttl and state.shard.count == 1:
        return False
    records, in_use = state.model.slots.row_records[: len(users)], users.ids.in_use()
    own = state.shard.owns_hashes(records["seed"]) & in_use
    expired = in_use & (records["last"] < now - (ttl or np.inf))
    rows = np.flatnonzero(expired).astype(np.int32)
    reported = rows[own[rows] | _have_aliases(state, rows)]  # an alias may be this shard's
    changes.expired += users.ids.at(reported)
    changes.expired += [name for row in reported.tolist() for name in users.aliases.get(row, ())]
    others = np.flatnonzero(in_use & ~own & ~expired).astype(np.int32)
    # Every shard knows who is who, and who is in which variant, so that all merge them alike.
    lasting = _have_aliases(state, others) | state.showings.in_experiments(others)
    holding = others[~lasting | (records["place"][others] != 0)]
    guests = _departed_guests(state, int(own.sum()), holding, now)
    had_slots = state.release(np.append(rows, guests))
    state.drop(np.append(rows, guests[~np.isin(guests, others[lasting])]), changes)
    return had_slots


def _departed_guests(state: State, own: int, guests: Rows, now: float) -> Rows:
    """Of other shards' users. One with an alias of this shard stays, to take that id's events."""
    records, aliases = state.model.slots.row_records, state.users.aliases
    last = records["last"][guests]
    gone = last < now - _STAY
    if len(guests) > (most := max(int(_GUESTS_A_USER * own), _LEAST_GUESTS)):
        gone |= _before_latest(last, most) & (last < now - _LEAST_STAY)
    for index in np.flatnonzero(gone & _have_aliases(state, guests)).tolist():
        gone[index] = not any(map(state.shard.owns, aliases[guests[index]]))
    departed: Rows = guests[gone]
    return departed


def _have_aliases(state: State, rows: Rows) -> Flags:
    return np.isin(rows, np.fromiter(state.users.aliases, np.int32))


def _expire_items(state: State, before: float, changes: Changes) -> None:
    ids = state.catalogue.ids
    kept = state.model.item_flags.item_records["last"][: len(ids)] >= before
    if not kept.all():
        changes.expired_items += [ids[row] for row in np.flatnonzero(~kept).tolist()]
        changes.renumbered = True
        compaction.remove_items(state, kept)
