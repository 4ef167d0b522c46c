"""The user's own items as candidates: how often and how lately each was taken."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from freshrec.engine.blend import evidence
from freshrec.engine.blend.scratch import LATER_OWN, SOURCES, Scratch
from freshrec.engine.jit.decorators import inlined, inner
from freshrec.engine.jit.intrinsics import rough_log2
from freshrec.engine.jit.simd import first_equal, load16
from freshrec.engine.signals import pool
from freshrec.engine.signals.contract import NEXT, Input
from freshrec.engine.state import history as histories
from freshrec.engine.state import liking, top_k
from freshrec.engine.state.recent_items import ITEM, LENGTH
from freshrec.ranking.taste import MEAN_WEIGHT

if TYPE_CHECKING:
    from freshrec.engine.model import Model

INPUTS = (
    Input("own_items", next=-1.0, later=-1.0, bonuses=(0.0, 0.4)),
    Input("own_items", later=0.5),
    Input("own_items", later=0.5),
    Input("own_items", later=1.5),
    Input("own_items", later=0.5),
    Input("own_items", later=0.0),
)
_OWN, _STEP, _LIKING, _DAYS, _FRESHNESS, _SPAN = range(len(INPUTS))
_FEW_ENTRIES = 128  # the newest of the history, from which a few are chosen


class OwnItems(NamedTuple):
    """It has no state of its own."""


@inlined
def _days(model: "Model", place: int) -> np.float32:
    """On about how many days the user took the item."""
    credit = model.signals.popularity.entry_credits[place]
    weight = max(abs(model.signals.item_features.entry_weights[place]), np.float32(1e-6))
    return np.float32(max((credit["earlier"] + credit["latest"]) / weight, 1))


@inner
def gather(model: "Model", scratch: Scratch, first: int, found: int) -> int:
    """Propose, ahead of all others, the items that the user is likeliest to return to."""
    request, history, length = scratch.request[0], model.history, 0
    is_next = request["ranker"] == NEXT
    limit = request["most_own"] // 3 if is_next else request["most_own"]
    place = histories.newest(history, request["user"]) if request["user"] >= 0 and limit else -1
    for _ in range(SOURCES if limit == LATER_OWN else _FEW_ENTRIES):
        if place < 0:
            break
        histories.prefetch_before(history, place)
        entry = history.entries[place]
        if histories.has(entry, histories.COUNTED) and entry["time"] < request["until"]:
            age = np.float32(model.clock[0]["now"] - entry["time"]) / 86_400
            days = _days(model, place) if histories.repeats(entry) else np.float32(1)
            habit = (days - 0.5) / rough_log2(np.float32((2 if is_next else 16) + age))
            if not is_next:
                habit *= np.sqrt(pool.recent_users(model.signals.pool, histories.item_of(entry)))
            length = top_k.offer(scratch.best, length, limit, histories.item_of(entry), habit)
        place = histories.before(history, place)
    for rank in range(length):
        found = evidence.propose(scratch, found, scratch.best[rank]["row"], 100)
    return found


@inner
def describe(model: "Model", scratch: Scratch, first: int, rows: int) -> int:
    user, inputs = scratch.request[0]["user"], scratch.inputs
    least_age = 0.0
    if scratch.request[0]["ranker"] != NEXT and scratch.request[0]["until"] == np.inf:
        visit = model.recent_items.user_visits[user]  # by the next one, as long may have passed
        least_age = min(visit["pause"], 30 * 86_400.0) if visit["number"] > 1 else 86_400.0
    for row in range(rows):
        if not scratch.standing[row]:
            continue
        item = scratch.items[row]
        place = histories.find(model.history, user, item)
        entry = model.history.entries[place]
        age = np.float32(1 + max(model.clock[0]["now"] - entry["time"], least_age) / 600)
        inputs[row, first + _OWN] = 1
        inputs[row, first + _LIKING] = liking.of_entry(model.factors, entry)
        inputs[row, first + _DAYS] = rough_log2(_days(model, place)) * 0.7
        inputs[row, first + _FRESHNESS] = 2 - rough_log2(age) / 6
        inputs[row, first + _SPAN] = rough_log2(np.float32(1 + abs(entry["lead"]) / 86_400)) / 6
        if scratch.request[0]["ranker"] != NEXT:
            users = model.signals.item_neighbours.item_users[item]
            use = pool.use(model, item)[0] / model.signals.taste.weighting[MEAN_WEIGHT]
            inputs[row, first + _STEP] = rough_log2(np.float32((use + 2) / (users + 4))) / 2
            continue
        step = first_equal(load16(scratch.recent, 0, ITEM), item + 1)
        inputs[row, first + _STEP] = 2 / np.sqrt(1 + step) if step < LENGTH else 0
    return rows
