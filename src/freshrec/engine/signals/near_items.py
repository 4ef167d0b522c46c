"""Evidence from the item neighbours of a user's last items.

`later` reads only the sums in which all of those items count alike.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from freshrec.arrays import Floats
from freshrec.engine.blend import evidence
from freshrec.engine.blend.scratch import Scratch
from freshrec.engine.jit.decorators import inlined, inner
from freshrec.engine.jit.intrinsics import float_bits, lowest_bit, prefetch_row
from freshrec.engine.jit.intrinsics import prefetch as prefetch_line
from freshrec.engine.jit.simd import WIDTH, Lanes, first_equal, load8, load16, mask_above, total
from freshrec.engine.signals import contract, pair_table
from freshrec.engine.signals.contract import Evidence
from freshrec.engine.signals.item_neighbours import ItemNeighbours
from freshrec.engine.signals.pair_table import BUCKET, NEXT, SOON, TOGETHER, WAYS
from freshrec.engine.state import liking
from freshrec.engine.state.recent_items import AGE, LENGTH
from freshrec.ranking.records import NO_SOURCE, VISIT_SECONDS

if TYPE_CHECKING:
    from freshrec.engine.model import Model


class NearItems(NamedTuple):
    """It has no state of its own."""


_LANES = {
    "next_from_last": Evidence("came_next"),  # the share of the last item's `next`
    "next_count": Evidence("came_next", gain=2),  # the same as a count: how far to trust it
    "next_from_second": Evidence("came_next"),
    "next_from_few": Evidence("came_next", promise=1),
    "soon_from_last": Evidence("came_next"),
    "soon_from_few": Evidence("came_next", promise=2),
    "soon_from_visit": Evidence("came_next", promise=1),
    "soon_from_all": Evidence("came_next", gain=10, promise=0.03, later=0.25),
    "together_with_last": Evidence("item_neighbours", gain=30),
    "together_with_visit": Evidence("item_neighbours", gain=10, promise=0.02, later=0.25),
    "near_liked": Evidence("item_neighbours", next=1.5, later=0.5),
    "sources": Evidence(
        "item_neighbours", gain=1, later=0.25
    ),  # how many recent items have it as a partner
    "near_disliked": Evidence("dislikes", next=None, bonuses=(-1.0, -1.0)),
}
EVIDENCE = tuple(_LANES.values())

_AHEAD = 3  # steps between asking for an item's partners and reading them
_CACHED_ITEMS = 50_000  # for up to so many, `scratch.item_places` stays in the processor's cache


def _by_step(**decays: float) -> Floats:
    """For each step back, how much it adds to each of these lanes."""
    table = np.zeros((LENGTH, WIDTH), np.float32)
    for lane, decay in decays.items():
        table[:, list(_LANES).index(lane)] = decay ** np.arange(LENGTH)
    return table


_NEXT_SHARES = _by_step(next_from_last=0, next_from_few=0.6)
_NEXT_SHARES[1] += _by_step(next_from_second=1)[1]
_NEXT_COUNTS = _by_step(next_count=0)
_SOON_SHARES = _by_step(soon_from_last=0, soon_from_few=0.65)
_SOON_VISIT, _SOON_ALL = _by_step(soon_from_visit=0.9), _by_step(soon_from_all=1)
_TOGETHER_LAST, _TOGETHER_VISIT = _by_step(together_with_last=0.3), _by_step(together_with_visit=1)
_LIKED, _DISLIKED = _by_step(near_liked=1), _by_step(near_disliked=1)
_SOURCES = _by_step(sources=1)


@inlined
def _weights(
    scratch: Scratch, step: int, nexts: np.float32, soons: np.float32, users: int
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """What a recent item's partner gets for being one, and for each unit of the three counters."""
    liked, is_next = scratch.likings[step], scratch.request[0]["ranker"] == contract.NEXT
    if liked <= liking.PLAINLY_DISLIKED:
        nothing = load16(_SOURCES, 0, 0) * 0
        return nothing, nothing, load16(_DISLIKED, step, 0) * -liked / (soons + 4), nothing
    in_visit = 1 / (1 + is_next * scratch.recent[0, AGE + step] / VISIT_SECONDS)
    by_next = load16(_NEXT_SHARES, step, 0) / (nexts + 1) + load16(_NEXT_COUNTS, step, 0)
    by_soon = (
        load16(_SOON_SHARES, step, 0)
        + load16(_SOON_VISIT, step, 0) * in_visit
        + load16(_SOON_ALL, step, 0) * math.sqrt(soons + 4)
        + load16(_LIKED, step, 0) * max(liked, 0)
    ) / (soons + 4)
    by_together = load16(_TOGETHER_LAST, step, 0) + load16(_TOGETHER_VISIT, step, 0) * in_visit
    return load16(_SOURCES, step, 0), by_next, by_soon, by_together / (users + 2)


@inlined
def _prefetch_partners(table: Floats, item: int, scratch: Scratch) -> None:
    for bucket in range(0, table.shape[1], BUCKET):
        for place in range(bucket, bucket + WAYS):
            prefetch_line(scratch.item_places, np.int32(table[item, place]), 0)


@inner
def gather(model: "Model", scratch: Scratch, first: int, found: int) -> int:
    state, request = model.signals.item_neighbours, scratch.request[0]
    table, steps = state.item_pairs, min(request["sources"], LENGTH)
    for step in range(steps):
        prefetch_line(state.item_users, scratch.sources[step], 0)
    for step in range(min(steps, _AHEAD)):
        prefetch_row(table, scratch.sources[step])
    for step in range(steps):
        source, following = scratch.sources[step], scratch.sources[min(step + _AHEAD, steps - 1)]
        if model.clock[0]["items"] > _CACHED_ITEMS:
            _prefetch_partners(table, scratch.sources[min(step + 1, steps - 1)], scratch)
        nexts = soons = load8(_SOURCES, 0, 0) * 0
        for bucket in range(0, table.shape[1], BUCKET):
            nexts += load8(table, source, bucket + NEXT)
            soons += load8(table, source, bucket + SOON)
        once, by_next, by_soon, by_together = _weights(
            scratch, step, total(nexts), total(soons), state.item_users[source]
        )
        # The older the step, the heavier a partner must be to matter. Marking them all first
        # leaves one branch to mispredict for each 64 places.
        floor = total(soons) * (min(step, 4) if request["ranker"] == contract.NEXT else 4) * 0.0015
        for start in range(0, table.shape[1], 8 * BUCKET):
            heavy = 0
            for bucket in range(8):
                column = start + bucket * BUCKET
                prefetch_line(table, following, 4 * column)
                prefetch_line(table, following, 4 * column + 64)
                heavy |= mask_above(load8(table, source, column + SOON), floor) << bucket * WAYS
            while heavy:
                way = lowest_bit(heavy)
                heavy &= heavy - 1
                place = start + (way >> 3) * BUCKET + (way & 7)
                lanes = once + by_next * table[source, place + NEXT]
                lanes += by_soon * table[source, place + SOON]
                lanes += by_together * table[source, place + TOGETHER]
                found = evidence.add(scratch, found, int(table[source, place]) - 1, first, lanes)
    return found


@inlined
def prepare_sources(state: ItemNeighbours, scratch: Scratch) -> None:
    """Write to the second row of `scratch.slopes` what a tie to each recent item counts."""
    for step in range(scratch.request[0]["sources"]):
        users, liked = state.item_users[scratch.sources[step]], scratch.likings[step] > -0.5
        scratch.slopes[1, step] = liked / ((users + 2) * (step + 2))


@inlined
def sources(state: ItemNeighbours, scratch: Scratch, item: int) -> tuple[int, int]:
    """The two liked recent items that are tied most closely to `item`, by step, or NO_SOURCE."""
    table, best, second = state.item_pairs, NO_SOURCE, NO_SOURCE
    bucket = pair_table.bucket_of(table, item)
    for step in range(min(scratch.request[0]["sources"], NO_SOURCE)):
        source, share = scratch.sources[step], scratch.slopes[1, step]
        way = first_equal(load8(table, source, bucket), item + 1)
        tie = table[source, bucket + SOON + (way & WAYS - 1)] * share
        # A positive float's bits sort as it does, and the lowest four can carry the step.
        key = (int(float_bits(tie)) & ~15 | step) * ((way < WAYS) & (share > 0))
        best, second = max(best, key), max(second, min(best, key))
    return best & 15, second & 15
