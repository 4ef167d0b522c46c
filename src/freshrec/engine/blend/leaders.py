"""The items that lead by the shared score, kept at a cost that does not grow with the catalogue.

An event adds its item at once. A review keeps the best, and lets a few other items try.
"""

from typing import NamedTuple

import numpy as np

from freshrec.arrays import Flags, Records
from freshrec.engine.blend import candidates, scores
from freshrec.engine.blend.scratch import (
    KEPT_LEADERS,
    LEADERS,
    REVIEW_EVENTS,
    REVIEW_SLICE,
    Scratch,
)
from freshrec.engine.blend.state import Blend
from freshrec.engine.jit.decorators import inlined, inner, kernel, of_fixed_types
from freshrec.engine.model import Model
from freshrec.engine.signals import content, pool
from freshrec.engine.state import item_flags, top_k
from freshrec.ranking.records import ACTIVE, AWAY, MODES, NEW


class Orders(NamedTuple):
    """The leaders in each mode's order, for one state of the model. It is filled on demand."""

    ranked: Records  # (mode, LEADERS) of RANKED
    ready: Flags  # by mode


def new_orders() -> Orders:
    return Orders(np.zeros((MODES, LEADERS), top_k.RANKED), np.zeros(MODES, np.bool_))


@inlined
def enter(blend: Blend, item: int) -> None:
    if not blend.item_leading[item] and blend.leader_count[0] < LEADERS:
        blend.item_leading[item] = True
        blend.leaders[blend.leader_count[0]] = item
        blend.leader_count[0] += 1


@of_fixed_types
@kernel
def reconsider(model: Model, item: int) -> None:
    """Let a changed item be found without waiting for an event or its turn, if there is room."""
    pool.offer(model, item)
    if model.blend.leader_count[0] < KEPT_LEADERS:
        enter(model.blend, item)


@inlined
def _describe(model: Model, scratch: Scratch) -> int:
    """Write the leaders to the scratch rows, with their inputs. Returns how many."""
    count = int(model.blend.leader_count[0])
    for row in range(count):
        scratch.items[row] = model.blend.leaders[row]
    candidates.describe_items(model, scratch, 0, count)
    return count


@inner
def rank(model: Model, scratch: Scratch, orders: Orders, mode: int) -> None:
    count, length = _describe(model, scratch), 0
    scores.shared(model, 1 << mode, True, scratch, count)
    for row in range(count):
        item, shared = scratch.items[row], scratch.scores[mode, row]
        length = top_k.offer(orders.ranked[mode], length, LEADERS, item, shared)
    orders.ready[mode] = True


@of_fixed_types
@kernel
def rank_all(model: Model, scratch: Scratch, orders: Orders) -> None:
    for mode in range(MODES):
        rank(model, scratch, orders, mode)


@inner
def review(model: Model, scratch: Scratch) -> None:
    blend, clock, values = model.blend, model.clock[0], scratch.scores
    for turn in range(REVIEW_SLICE):
        item = clock["reviewed"] = (clock["reviewed"] + 1) % clock["items"]
        enter(blend, item)
        if turn % 8 == clock["events"] // REVIEW_EVENTS % 8:
            pool.offer(model, item)
        if not content.is_empty(model.signals.content):
            content.enrol(
                model.signals.content, model.signals.item_neighbours.item_users, item, False
            )
    count = _describe(model, scratch)
    scores.shared(model, scores.NEXT_MODES, True, scratch, count)  # they serve `later` too
    # Each mode's scores have an offset of their own, so they are compared about their means.
    for mode in (ACTIVE, AWAY, NEW):
        mean = np.float32(0)
        for row in range(count):
            mean += values[mode, row] / np.float32(count)
        for row in range(count):
            score = values[mode, row] - mean
            values[0, row] = max(values[0, row], score) if mode else score
    kept = 0
    for row in range(count):
        item = scratch.items[row]
        blend.item_leading[item] = False
        blend.leaders[row] = 0
        if item_flags.closes_at(model.item_flags, item, clock["now"]) > clock["wall_time"]:
            kept = top_k.offer(scratch.best, kept, KEPT_LEADERS, item, values[0, row])
    blend.leader_count[0] = 0
    for place in range(kept):
        enter(blend, scratch.best[place]["row"])


@of_fixed_types
@kernel
def reinstate(model: Model, scratch: Scratch, item: int) -> None:
    """Let an item that was hidden or expired compete with the leaders now."""
    enter(model.blend, item)
    review(model, scratch)
