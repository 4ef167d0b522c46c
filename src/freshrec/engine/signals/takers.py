"""A sample of each item's users, whose histories show what is taken with it or after it.

Pair counts see only 16 events either way. This also finds the far end of a long order, and what
people come back for days later.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from freshrec.arrays import Records, Rows
from freshrec.engine.blend import evidence
from freshrec.engine.blend.scratch import Scratch
from freshrec.engine.jit.decorators import inlined, inner
from freshrec.engine.jit.intrinsics import below, mix
from freshrec.engine.signals import pair_table
from freshrec.engine.signals.contract import Event
from freshrec.engine.signals.pair_table import BUCKET, SOON, TOGETHER, WAYS
from freshrec.engine.state import arrays, top_k
from freshrec.engine.state import history as histories
from freshrec.engine.state.history import CHUNK
from freshrec.engine.state.renumbering import Lookup, from_one
from freshrec.ranking.records import VISIT_SECONDS
from freshrec.settings.model import ModelSettings

if TYPE_CHECKING:
    from freshrec.engine.model import Model

_SAMPLE = 16
_MEMORY = 1024  # the sample is of about an item's last so many users
_PARTNER = 64  # added to the count of an item that is in the pair table
_REACH = 128  # entries either way
_AFTERWARDS_SECONDS = 30 * 86_400.0


class Takers(NamedTuple):
    item_places: Rows  # place in the history + 1


def create(settings: ModelSettings) -> Takers:
    return Takers(arrays.zeros((0, _SAMPLE), np.int32))


def renumber_users(state: Takers, users: Lookup, places: Lookup) -> None:
    from_one(state.item_places, places)


@inlined
def learn(model: "Model", user: int, event: Event) -> None:
    users = model.signals.item_neighbours.item_users[event.item]
    if event.is_first and not histories.repeats(model.history.entries[event.place]):
        draw = mix(np.int64(user) << 32 | event.item)
        slot = users - 1 if users <= _SAMPLE else below(draw, min(users, _MEMORY))
        if slot < _SAMPLE:
            model.signals.takers.item_places[event.item, slot] = event.place + 1


@inlined
def _count_around(model: "Model", scratch: Scratch, place: int, found: int) -> tuple[int, int]:
    """Count what one user took in the same visit or soon after. Also returns how many that is."""
    history, count = model.history, 0
    time = histories.first_time(history.entries[place])
    for forwards in (False, True):
        near = place
        for _ in range(_REACH):
            near = histories.after(history, near) if forwards else histories.before(history, near)
            if near < 0:
                break
            if near % CHUNK == (0 if forwards else CHUNK - 1):
                link = history.links[near // CHUNK]
                histories.prefetch_chunk(history, link["next"] if forwards else link["previous"])
            entry = history.entries[near]
            gap = abs(histories.first_time(entry) - time)
            if gap > (_AFTERWARDS_SECONDS if forwards else VISIT_SECONDS):
                break
            if histories.has(entry, histories.COUNTED):
                found = evidence.propose(scratch, found, histories.item_of(entry), 1)
                count += 1
    return found, count


@inner
def together(model: "Model", scratch: Scratch, item: int, out: Records) -> int:
    """Write the NEIGHBOURs that the item's users most take with it or after it. Returns how many.

    The sample counts only as far as it is well above what chance would give.
    """
    table, users = (
        model.signals.item_neighbours.item_pairs,
        model.signals.item_neighbours.item_users,
    )
    found = sampled = taken = 0
    for slot in range(_SAMPLE):
        place = model.signals.takers.item_places[item, slot]
        histories.prefetch_chunk(model.history, max(place - 1, 0) // CHUNK)
    for slot in range(_SAMPLE):
        place = model.signals.takers.item_places[item, slot] - 1
        if place >= 0 and histories.has(model.history.entries[place], histories.COUNTED):
            found, count = _count_around(model, scratch, place, found)
            sampled, taken = sampled + 1, taken + count
    for bucket in range(0, table.shape[1], BUCKET):
        for place in range(bucket, bucket + WAYS):
            if table[item, place]:
                found = evidence.propose(scratch, found, int(table[item, place]) - 1, _PARTNER)
    chance, length = taken / max(model.signals.item_features.totals[1], 1), 0
    for index in range(1, found + 1):
        count, other = scratch.promises[index], scratch.found[index]
        if count < 3 or not users[other]:
            continue
        place = pair_table.place_of(table, item, other)
        count -= _PARTNER * (place >= 0)
        expected = min(chance * users[other], 0.5 * sampled)
        surplus = count - expected - 2 * math.sqrt(expected) - 2
        share = 0.5 * max(surplus, 0) / max(sampled, 1)
        if place >= 0:
            share += (table[item, place + TOGETHER] + table[item, place + SOON]) / max(
                users[item], 1
            )
        if share > 0:  # an item that everyone takes says less
            length = top_k.offer(
                scratch.best, length, len(out), other, share / math.sqrt(math.sqrt(users[other]))
            )
    evidence.clear(scratch, found, False)
    return pair_table.write_neighbours(table, item, scratch.best, length, out)
