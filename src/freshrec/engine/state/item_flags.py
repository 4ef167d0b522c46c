"""What kernels need of the catalogue: whether an item may be listed, its age, and what is new."""

from typing import NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Flags, Floats, Longs, Records, Rows
from freshrec.engine.jit.decorators import inlined, kernel
from freshrec.engine.state import arrays
from freshrec.engine.state.renumbering import Lookup
from freshrec.events.schema import ITEM_FIELDS

_NEWCOMERS = 1024
_STRAY_SECONDS = 365 * 86_400.0

ITEM = np.dtype(
    [
        ("closes_at", "f8"),  # wall time, 0 for never, and -1 while hidden
        ("expires_at", "f8"),  # wall time, or 0
        ("created_at", "f8"),  # as the catalogue gave it, or 0
        ("first_at", "f8"),  # the earliest time of any user's first event, or 0
        ("born_at", "f8"),  # the earliest that is not in doubt
        ("dated", "i4"),  # whether two users have had a say in `born_at`
        ("embedding_length", "i4"),
        ("described", "i4"),  # whether it has ever had a title, tags or an embedding
        ("last", "u4"),  # as `slots.stamp` gives the time of its newest event or change
        ("seed", "u8"),  # a hash of the id
    ]
)
SOURCE = np.dtype([("set_at", "f8"), ("filed", "u4")])  # `filed` is a hash of a file's value
_NEWCOMER = np.dtype([("since", "f8"), ("item", "i8")])


class ItemFlags(NamedTuple):
    item_records: Records  # ITEM
    item_sources: Records  # (item, field of ITEM_FIELDS): where each field's value came from
    item_embeddings: Floats  # as wide as the longest, in whole vectors
    newcomers: Records  # the items that are on trial, in no order
    newcomer_count: Longs
    any_closing: Flags  # whether any item has had a closing time; else kernels do not look
    max_age: float


def create(max_age: float | None) -> ItemFlags:
    return ItemFlags(
        arrays.zeros(0, ITEM),
        arrays.zeros((0, len(ITEM_FIELDS)), SOURCE),
        arrays.zeros((0, 0), np.float32),
        np.zeros(_NEWCOMERS, _NEWCOMER),
        np.zeros(1, np.int64),
        np.zeros(1, np.bool_),
        np.inf if max_age is None else max_age,
    )


def renumber(flags: ItemFlags, items: Lookup) -> None:
    listed = flags.newcomers[: flags.newcomer_count[0]]
    listed["item"] = items(listed["item"])
    kept = listed[listed["item"] >= 0]
    listed[:] = 0
    listed[: len(kept)], flags.newcomer_count[0] = kept, len(kept)


@inlined
def closes_at(flags: ItemFlags, item: int, now: float) -> float:
    """The wall time from which the item is left out of lists."""
    if not flags.any_closing[0] and flags.max_age == np.inf:
        return np.inf
    record = flags.item_records[item]
    born_at = record["created_at"] or record["born_at"]
    if born_at and now - born_at > flags.max_age:
        return -1.0
    return float(record["closes_at"]) if record["closes_at"] else np.inf


@kernel
def closing_times(flags: ItemFlags, items: Rows, now: float, out: Doubles) -> None:
    for index in range(len(items)):
        out[index] = closes_at(flags, items[index], now)


@inlined
def note_first_event(flags: ItemFlags, item: int, time: float, now: float) -> None:
    """Date an item by a new user's event. One user's word is not taken for a time long past."""
    record = flags.item_records[item]
    first, born = record["first_at"], record["born_at"]
    if not born:
        record["first_at"], record["born_at"] = time, now
    elif time < first:
        record["first_at"], record["born_at"] = time, min(born, first)
    elif time < born or (born == first and time - first > _STRAY_SECONDS and not record["dated"]):
        record["born_at"] = time
    record["dated"] = born != 0
