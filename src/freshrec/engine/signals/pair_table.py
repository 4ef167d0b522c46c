"""A table of each item's heaviest partners, with three counters a pair.

A partner can lie only in the bucket of its row number, so an update touches two cache lines. In a
full bucket a new partner replaces the lightest, and the others' `next` and `soon` fade a little,
so that old pairs give way to new ones.
"""

from typing import Any

import numpy as np

from freshrec.arrays import Floats, Records, Rows
from freshrec.engine.jit.decorators import inlined, kernel
from freshrec.engine.jit.intrinsics import lowest_bit, prefetch
from freshrec.engine.jit.simd import choose, first_equal, least, load8, mask_equal, store
from freshrec.engine.state import arrays

WAYS = 8
PARTNER, TOGETHER, NEXT, SOON = range(0, 4 * WAYS, WAYS)  # where each lies in a bucket
BUCKET = 4 * WAYS
MAX_ITEMS = 2**24 - 1  # a partner is its row + 1, as a float32; 0 is a free place
_LEAST_PARTNERS = 128

# What remains of the chosen way's counters, and of the others' `next` and `soon`, if the partner
# was there already, takes a free place, or replaces the lightest.
_REMAINS = np.array([[1, 1], [0, 1], [0, 0.98]], np.float32)


def places(neighbours: int) -> int:
    """How many partners an item keeps: a power of two."""
    return 1 << (max(neighbours, _LEAST_PARTNERS) - 1).bit_length()


def create(neighbours: int) -> Floats:
    return arrays.zeros((0, places(neighbours) // WAYS * BUCKET), np.float32)


@inlined
def bucket_of(table: Floats, other: int) -> int:
    return int(other * BUCKET & table.shape[1] - 1)


@inlined
def prefetch_pair(table: Floats, item: int, other: int) -> None:
    offset = 4 * bucket_of(table, other)
    prefetch(table, item, offset)
    prefetch(table, item, offset + 64)


@inlined
def place_of(table: Floats, item: int, other: int) -> int:
    """The column of `other` in the row of `item`, to which a counter's offset is added, or -1."""
    bucket = bucket_of(table, other)
    way = first_equal(load8(table, item, bucket), other + 1)
    return bucket + way if way < WAYS else -1


@inlined
def add(table: Floats, item: int, other: int, together: Any, next_: Any, soon: Any) -> None:
    """It has no branch, since the processor could not guess which of the three cases comes."""
    bucket = bucket_of(table, other)
    partners, togethers = load8(table, item, bucket), load8(table, item, bucket + TOGETHER)
    nexts, soons = load8(table, item, bucket + NEXT), load8(table, item, bucket + SOON)
    heaviness = soons + nexts + togethers * 0.02
    ways = mask_equal(partners, other + 1) | mask_equal(partners, 0) << WAYS
    first = lowest_bit(ways | mask_equal(heaviness, least(heaviness)) << 2 * WAYS)
    way, own, rest = 1 << first % WAYS, _REMAINS[first // WAYS, 0], _REMAINS[first // WAYS, 1]
    store(table, item, bucket + PARTNER, choose(way, other + 1, partners))
    store(table, item, bucket + TOGETHER, choose(way, togethers * own + together, togethers))
    store(table, item, bucket + NEXT, choose(way, nexts * own + next_, nexts * rest))
    store(table, item, bucket + SOON, choose(way, soons * own + soon, soons * rest))


@inlined
def subtract(table: Floats, item: int, other: int, together: Any, next_: Any, soon: Any) -> None:
    """Take back an addition, as far as the table still holds it."""
    place = place_of(table, item, other)
    if place >= 0:
        for column, amount in (
            (place + TOGETHER, np.float64(together)),
            (place + NEXT, np.float64(next_)),
            (place + SOON, np.float64(soon)),
        ):
            rest = table[item, column] - amount
            table[item, column] = rest if rest > 1e-4 * table[item, column] else 0


@kernel
def renumber(table: Floats, numbers: Rows, spare: Floats) -> None:
    """Give partners their new `numbers`, and with those their buckets. `spare` is as a row."""
    for item in range(len(numbers) - 1):
        moved = 0
        for bucket in range(0, table.shape[1] if numbers[item] >= 0 else 0, BUCKET):
            for place in range(bucket, bucket + WAYS):
                other = int(table[item, place]) - 1
                if other >= 0 and numbers[other] != other:
                    for column in range(4):
                        spare[moved + column] = table[item, place + column * WAYS]
                        table[item, place + column * WAYS] = 0
                    spare[moved] = numbers[other]
                    moved += 4 * (numbers[other] >= 0)
        for at in range(0, moved, 4):
            add(table, item, int(spare[at]), spare[at + 1], spare[at + 2], spare[at + 3])


@inlined
def write_neighbours(table: Floats, item: int, best: Records, length: int, out: Records) -> int:
    """Turn RANKED items into NEIGHBOURs of `item`. Returns `length`."""
    for rank in range(length):
        place = place_of(table, item, best[rank]["row"])
        out[rank]["row"], out[rank]["similarity"] = best[rank]["row"], best[rank]["score"]
        out[rank]["pairs"] = table[item, place + TOGETHER] if place >= 0 else 0
    return length
