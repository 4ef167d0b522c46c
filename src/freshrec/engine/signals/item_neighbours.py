"""Which items are taken together, and in what order. Each pair of items has three counters.

- `together` is C(i,j) = Σ over users with both of w(|t_ui − t_uj|; item_pair_half_life).
- `next` counts j straight after i.
- `soon` counts j among the events after i, and less so among those before it, by their distance.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from freshrec.arrays import Floats, Longs, Records, Rows
from freshrec.engine.jit.decorators import inlined, inner
from freshrec.engine.jit.intrinsics import prefetch as prefetch_line
from freshrec.engine.signals import pair_table
from freshrec.engine.signals.contract import Event
from freshrec.engine.signals.pair_table import BUCKET, TOGETHER, WAYS
from freshrec.engine.state import arrays, liking, recent_items, top_k
from freshrec.engine.state import history as histories
from freshrec.engine.state.history import COUNTED
from freshrec.engine.state.renumbering import Past, Renumbering
from freshrec.ranking.records import VISIT_SECONDS
from freshrec.settings.model import ModelSettings

if TYPE_CHECKING:
    from freshrec.engine.model import Model

VERSION = 2
SETTINGS = ("window", "item_pair_half_life")

_TOGETHER, _NEXT, _SOON, _BACK = range(4)
_ACROSS_VISITS = 0.3  # what a pair counts, at least, however long the gap
_BACKWARDS = 0.7
_BY_DISTANCE = (1 / (1 + np.arange(recent_items.LENGTH)) ** 0.85).astype(np.float32)


class _Plan(NamedTuple):
    """The pairs of one event. They are planned first, so that their buckets can be prefetched."""

    others: Rows
    adds: Floats  # (other, 4): to `together`, `next` and `soon`, and to `soon` the other way
    length: Longs


class ItemNeighbours(NamedTuple):
    item_pairs: Floats  # a `pair_table`
    item_users: Rows  # N(i)
    scratch: _Plan


def create(settings: ModelSettings) -> ItemNeighbours:
    most = settings.window + recent_items.LENGTH
    plan = _Plan(np.zeros(most, np.int32), np.zeros((most, 4), np.float32), np.zeros(1, np.int64))
    return ItemNeighbours(pair_table.create(settings.neighbours), arrays.zeros(0, np.int32), plan)


def renumber_items(state: ItemNeighbours, items: Renumbering, past: Past) -> None:
    pair_table.renumber(state.item_pairs, items.numbers, np.empty_like(state.item_pairs[0]))


@inlined
def _in_sequence(gap: float) -> float:
    return _ACROSS_VISITS + (1 - _ACROSS_VISITS) * 2 * VISIT_SECONDS / (2 * VISIT_SECONDS + gap)


@inlined
def _together(model: "Model", gap: float) -> float:
    return model.rules.item_pair_half_life / (model.rules.item_pair_half_life + gap)


@inlined
def _plan_sequence(model: "Model", user: int, event: Event) -> int:
    """Plan the pairs with the user's recent items. A user's repeats count less and less."""
    steps, plan, pairs = model.recent_items.user_steps, model.signals.item_neighbours.scratch, 0
    passed = np.float32(event.time - model.recent_items.user_last[user])
    repeats = histories.repeats(model.history.entries[event.place])
    if recent_items.item_at(steps, user, 0) == event.item or repeats == histories.MOST_REPEATS:
        return 0
    for step in range(recent_items.LENGTH):
        other = recent_items.item_at(steps, user, step)
        if other < 0:
            break
        gap = passed + steps[user, recent_items.AGE + step]
        if other != event.item and gap >= 0:
            weight = _in_sequence(gap) / (1 + 0.5 * repeats)
            favoured = steps[user, recent_items.LIKING + step] > liking.DISLIKED
            plan.others[pairs] = other
            plan.adds[pairs, _TOGETHER] = 0
            plan.adds[pairs, _NEXT] = 0 if pairs else weight
            plan.adds[pairs, _SOON] = weight * _BY_DISTANCE[pairs]
            plan.adds[pairs, _BACK] = plan.adds[pairs, _SOON] * _BACKWARDS * favoured
            pairs += 1
    return pairs


@inlined
def _plan_together(model: "Model", user: int, event: Event, pairs: int) -> int:
    """Add a new pair's part of C to the plan. Returns the plan's length."""
    history, plan = model.history, model.signals.item_neighbours.scratch
    earlier, planned, expected = histories.newest(history, user), pairs, 0
    for _ in range(model.rules.window + (earlier == event.place)):
        if earlier < 0:
            break
        other = history.entries[earlier]
        # Without repeats, the recent items are the same ones in the same order.
        is_planned = expected < planned and plan.others[expected] == histories.item_of(other)
        if histories.has(other, COUNTED) and earlier != event.place:
            row = expected if is_planned else pairs
            if not is_planned:
                plan.others[row] = histories.item_of(other)
                plan.adds[row, _NEXT] = plan.adds[row, _SOON] = plan.adds[row, _BACK] = 0
                pairs += 1
            gap = abs(event.time - histories.first_time(other))
            plan.adds[row, _TOGETHER] = _together(model, gap)
        expected += is_planned
        earlier = histories.before(history, earlier)
    return pairs


@inlined
def prefetch(model: "Model", user: int, item: int) -> None:
    prefetch_line(model.signals.item_neighbours.item_users, item, 0)


@inlined
def prepare(model: "Model", user: int, event: Event) -> None:
    state, pairs = model.signals.item_neighbours, _plan_sequence(model, user, event)
    if event.is_first:
        pairs = _plan_together(model, user, event, pairs)
        state.item_users[event.item] += 1
    state.scratch.length[0] = pairs
    for row in range(pairs):
        pair_table.prefetch_pair(state.item_pairs, state.scratch.others[row], event.item)
        pair_table.prefetch_pair(state.item_pairs, event.item, state.scratch.others[row])


@inlined
def learn(model: "Model", user: int, event: Event) -> None:
    table, plan = model.signals.item_neighbours.item_pairs, model.signals.item_neighbours.scratch
    for row in range(plan.length[0]):
        other, adds = plan.others[row], plan.adds[row]
        pair_table.add(table, other, event.item, adds[_TOGETHER], adds[_NEXT], adds[_SOON])
        if adds[_TOGETHER] or adds[_BACK]:
            pair_table.add(table, event.item, other, adds[_TOGETHER], np.float32(0), adds[_BACK])


@inner
def take_back(model: "Model", user: int, place: int) -> None:
    """Take a pair out of N, and out of the counters with the `window` entries on either side."""
    state, history = model.signals.item_neighbours, model.history
    item = histories.item_of(history.entries[place])
    time = histories.first_time(history.entries[place])
    state.item_users[item] = max(state.item_users[item] - 1, 0)
    for forwards in (False, True):
        near = place
        for distance in range(model.rules.window):
            near = histories.after(history, near) if forwards else histories.before(history, near)
            if near < 0:
                break
            entry = history.entries[near]
            if histories.has(entry, COUNTED):
                other, gap = histories.item_of(entry), abs(time - histories.first_time(entry))
                together = _together(model, gap)
                weight = _in_sequence(gap) if distance < recent_items.LENGTH else 0.0
                soon = weight * _BY_DISTANCE[distance % recent_items.LENGTH]
                first, then = (item, other) if forwards else (other, item)
                next_ = 0.0 if distance else weight
                pair_table.subtract(state.item_pairs, first, then, together, next_, soon)
                pair_table.subtract(state.item_pairs, then, first, together, 0.0, soon * _BACKWARDS)


@inner
def neighbours(state: ItemNeighbours, item: int, limit: int, best: Records, out: Records) -> int:
    """Write the NEIGHBOURs with the highest W(i,j) = C(i,j) / √(N(i) N(j)). Returns how many."""
    table, length = state.item_pairs, 0
    for bucket in range(0, table.shape[1], BUCKET):
        for place in range(bucket, bucket + WAYS):
            if table[item, place + TOGETHER] > 0:
                users = float(state.item_users[item])
                users *= state.item_users[int(table[item, place]) - 1]
                if users > 0:
                    similarity = table[item, place + TOGETHER] / math.sqrt(users)
                    other = int(table[item, place]) - 1
                    length = top_k.offer(best, length, limit, other, similarity)
    return pair_table.write_neighbours(table, item, best, length, out)
