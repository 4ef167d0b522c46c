"""Each user's items, one entry a (user, item) pair, in the order in which they first came.

Entries lie in chunks of eight that belong to one user and link both ways, so nothing ever moves.
A hash index finds a pair in constant time. An entry costs 21 bytes, 1.5 for its chunk's links and
at most 7 in the index.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from freshrec.arrays import Bytes, Longs, Records
from freshrec.engine.jit.decorators import inlined, inner, kernel, of_fixed_types
from freshrec.engine.jit.intrinsics import CACHE_LINE, below, mix, prefetch
from freshrec.engine.state import arrays

CHUNK = 8

# `code` is item << 7 | repeats << 4 | flags, and 0 in a place that holds no entry.
PRESENT = 1  # the user has the item; an unrated pair keeps its entry without this flag
RATED = 2  # `value` is a rating, not a weight
COUNTED = 4  # the pair is in the shared counts; a present pair without this flag is disliked
TAKEN = 8  # set in every entry
MOST_REPEATS = 7  # events after the first that are not negative. An `unrate` leaves their count.
_REPEAT, _REPEATS = 16, 16 * MOST_REPEATS

# Marks, which most entries lack.
VETOED = 1  # a negative event has followed the rating
STAYS = 2  # no event was of a type in `exclude_seen`
SEVERAL = 4  # more than one event has come since the pair was last absent

ENTRY = np.dtype(
    [
        ("time", "f8"),  # of the pair's newest event, or of its newest rating if it has one
        ("code", "i4"),
        ("value", "f4"),
        ("lead", "f4"),  # seconds from the pair's first counted event to `time`
    ]
)
_LINK = np.dtype([("user", "i4"), ("previous", "i4"), ("next", "i4")])
_USER = np.dtype([("chunk", "i4"), ("length", "i4")])  # the newest chunk; entries in all
_CHUNKS, _ENTRIES = range(2)
_MAX_LOAD, _INDEX_GROWTH = 0.85, 1.4
_FEW_ENTRIES = 300_000  # up to these, the index grows in larger steps
_FEW_CHUNKS = 1 << 21  # and up to these the entries do, whose spare room takes no memory
_RING = 64


class History(NamedTuple):
    entries: Records  # ENTRY; chunk c is entries[8c : 8c + 8]
    entry_marks: Bytes
    idle_entries: Records  # those of users without a slot
    idle_marks: Bytes
    links: Records  # one a chunk
    slots: NDArray[np.uint32]  # the index: spare hash bits above entry + 1; 0 is free
    user_heads: Records
    totals: Longs  # chunks and entries in use
    place_mask: int  # the low bits of a slot. The fewer they are, the rarer is a false match.
    some_stay: bool  # whether `exclude_seen` is set, so that STAYS counts


def create(some_stay: bool) -> History:
    return History(
        arrays.zeros(CHUNK, ENTRY),
        arrays.zeros(CHUNK, np.uint8),
        arrays.zeros(0, ENTRY),
        arrays.zeros(0, np.uint8),
        arrays.zeros(1, _LINK),
        arrays.zeros(16, np.uint32),
        arrays.zeros(0, _USER),
        np.zeros(2, np.int64),
        0,
        some_stay,
    )


def with_room(history: History, more: int) -> History:
    """`history` with room for `more` new entries, whoever they belong to."""
    chunks, entries = history.totals.tolist()
    places = CHUNK * (chunks + more)
    indexed = entries + more <= _MAX_LOAD * len(history.slots) and places <= history.place_mask
    if indexed and chunks + more <= len(history.links):
        return history
    larger = history
    if (needed := chunks + more) > len(history.links):
        room = max(2 * needed, min(8 * needed, _FEW_CHUNKS))
        larger = history._replace(
            entries=arrays.extended(history.entries, CHUNK * room),
            links=arrays.extended(history.links, room),
        )
    if not indexed:
        growth = _INDEX_GROWTH if entries > _FEW_ENTRIES else 2 * _INDEX_GROWTH
        slots = arrays.zeros(int(growth * (entries + more) / _MAX_LOAD) + 16, np.uint32)
        bits = min(int(growth * places).bit_length(), 32)
        larger = larger._replace(slots=slots, place_mask=(1 << bits) - 1)
        _index_all(larger, np.zeros((_RING, 2), np.int64))
    return larger


def stored(history: History) -> History:
    """Only what a snapshot needs: no spare room and no index. `with_room` brings both back."""
    chunks = history.totals[_CHUNKS]
    return history._replace(
        entries=history.entries[: CHUNK * chunks],
        links=history.links[:chunks],
        slots=history.slots[:0],
    )


@inlined
def first_time(entry: Any) -> float:
    """When a counted pair entered the neighbour counters."""
    return float(entry["time"] - entry["lead"])


@inlined
def item_of(entry: Any) -> int:
    return int(entry["code"] >> 7)


@inlined
def repeats(entry: Any) -> int:
    return int(entry["code"] & _REPEATS) // _REPEAT


@inlined
def has(entry: Any, flags: int) -> bool:
    return bool(entry["code"] & flags == flags)


@inlined
def user_of(history: History, place: int) -> int:
    return int(history.links[place // CHUNK]["user"])


@inlined
def places_in_use(history: History) -> int:
    """Every entry's place is below this. Some of those places hold no entry."""
    return int(CHUNK * history.totals[_CHUNKS])


@inlined
def newest(history: History, user: int) -> int:
    """The place of the user's newest entry, or -1."""
    head = history.user_heads[user]
    return int(CHUNK * head["chunk"] + (head["length"] - 1) % CHUNK) if head["length"] else -1


@inlined
def oldest(history: History, user: int) -> int:
    """The place of the user's first entry, or -1."""
    if not history.user_heads[user]["length"]:
        return -1
    chunk = history.user_heads[user]["chunk"]
    while history.links[chunk]["previous"] >= 0:
        chunk = history.links[chunk]["previous"]
    return int(CHUNK * chunk)


@inlined
def before(history: History, place: int) -> int:
    """The place of the same user's previous entry, or -1."""
    if place % CHUNK:
        return place - 1
    return int(CHUNK * history.links[place // CHUNK]["previous"] + CHUNK - 1)


@inlined
def after(history: History, place: int) -> int:
    """The place of the same user's next entry, or a negative number."""
    if (place + 1) % CHUNK:
        return place + 1 if history.entries[place + 1]["code"] else -1
    return int(CHUNK * history.links[place // CHUNK]["next"])


@inlined
def _pair_hash(user: int, item: int) -> np.uint64:
    return mix(np.int64(user) << 32 | np.int64(item))


@inlined
def _spare(bits: np.uint64, mask: int) -> int:
    return int(np.int64(bits & np.uint64(0xFFFFFFFF))) & ~mask


@inlined
def prefetch_pair(history: History, user: int, item: int) -> None:
    slot = below(_pair_hash(user, item), len(history.slots))
    prefetch(history.slots, slot, 0)
    prefetch(history.slots, slot, CACHE_LINE - 4)  # the search often runs on


@inlined
def prefetch_chunk(history: History, chunk: int) -> None:
    prefetch(history.links, chunk, 0)
    for offset in (0, 64, 128, 159):
        prefetch(history.entries, chunk * CHUNK, offset)


@inlined
def prefetch_recent(history: History, user: int, back: int) -> None:
    """Ask for the chunk that lies `back` before the user's newest."""
    chunk = history.user_heads[user]["chunk"]
    for _ in range(back):
        chunk = max(history.links[chunk]["previous"], 0)
    prefetch_chunk(history, chunk)


@inlined
def prefetch_before(history: History, place: int) -> None:
    """For a walk towards older entries: on entering a chunk, ask for the next."""
    if place % CHUNK == CHUNK - 1:
        prefetch_chunk(history, history.links[place // CHUNK]["previous"])


@inlined
def _probe(history: History, user: int, item: int) -> tuple[int, int, int]:
    """The pair's place or -1, the slot where the search ended, and the pair's spare hash bits."""
    bits, mask = _pair_hash(user, item), history.place_mask
    spare = _spare(bits, mask)
    slot = below(bits, len(history.slots))
    while history.slots[slot]:
        held = int(np.int64(history.slots[slot]))
        if held & ~mask == spare:
            place = (held & mask) - 1
            if item_of(history.entries[place]) == item and user_of(history, place) == user:
                return place, slot, spare
        slot = slot + 1 if slot + 1 < len(history.slots) else 0
    return -1, slot, spare


@inlined
def find(history: History, user: int, item: int) -> int:
    """The place of the pair's entry, or -1."""
    return _probe(history, user, item)[0]


@inner
def place_for(history: History, user: int, item: int) -> int:
    """The place of the pair's entry, which is added, as not present, if there is none."""
    place, slot, spare = _probe(history, user, item)
    if place >= 0:
        return place
    head = history.user_heads[user]
    if head["length"] % CHUNK == 0:
        link = history.links[history.totals[_CHUNKS]]
        link["user"] = user
        link["previous"] = head["chunk"] if head["length"] else -1
        link["next"] = -1
        if head["length"]:
            history.links[head["chunk"]]["next"] = history.totals[_CHUNKS]
        head["chunk"] = history.totals[_CHUNKS]
        history.totals[_CHUNKS] += 1
    head["length"] += 1
    history.totals[_ENTRIES] += 1
    place = newest(history, user)
    history.entries[place]["code"] = item << 7 | TAKEN
    history.entries[place]["time"] = -np.inf
    history.slots[slot] = spare | (place + 1)
    return place


@inlined
def note_type(history: History, place: int, stays: bool) -> None:
    """Before `record`: whether the event's type leaves the item in its user's lists."""
    if not stays:
        history.entry_marks[place] &= VETOED | SEVERAL
    elif not has(history.entries[place], PRESENT):
        history.entry_marks[place] |= STAYS


@inlined
def record(history: History, place: int, rating: float, weight: float, time: float) -> bool:
    """Apply one event to its pair's entry. False if a newer rating or removal outranks it.

    The newest rating stands, and a later negative event vetoes it. Without a rating the strongest
    weight stands, unless the signs differ: then the newer event does, except that a mere view
    never outweighs a dislike.
    """
    entry, rated = history.entries[place], not np.isnan(rating)
    newer, held = time >= entry["time"], entry["value"]
    if has(entry, PRESENT):
        history.entry_marks[place] |= SEVERAL
    if not newer and (not has(entry, PRESENT) or (rated and has(entry, RATED))):
        return False
    if weight > 0 and entry["time"] > -np.inf and not has(entry, _REPEATS):
        entry["code"] += _REPEAT
    if not has(entry, PRESENT):
        entry["code"] |= PRESENT
        entry["value"], entry["time"] = weight, time
    if rated or has(entry, RATED):
        if weight < 0 if newer else not has(entry, RATED) and held < 0:
            history.entry_marks[place] |= VETOED
        elif newer and (rated or weight > 1) and history.entry_marks[place] & VETOED:
            history.entry_marks[place] &= STAYS | SEVERAL
        if not rated:
            return True
        entry["code"] |= RATED
        entry["value"] = rating
    elif (weight < 0) == (held < 0):
        if abs(weight) > abs(held):
            entry["value"] = weight
    elif max(weight, held) <= 1 and min(weight, held) < -1:
        entry["value"] = min(weight, held)
    elif newer:
        entry["value"] = weight
    if newer or rated:
        entry["lead"] += time - entry["time"]
        entry["time"] = time
    return True


@inlined
def clear(history: History, place: int, time: float) -> None:
    """Take the item from its user. Events from before `time` will not bring it back."""
    entry = history.entries[place]
    entry["code"] &= ~(PRESENT | RATED | COUNTED)
    entry["value"] = entry["lead"] = history.entry_marks[place] = 0
    entry["time"] = time


@inner
def erase(history: History, user: int) -> None:
    """Blank all of a user's entries. The index matches no pair to them until it is built again."""
    place = newest(history, user)
    while place >= 0:
        clear(history, place, 0.0)
        history.entries[place]["code"] = 0
        previous = before(history, place)
        if place % CHUNK == 0:
            history.links[place // CHUNK]["user"] = -1
        place = previous
    history.user_heads[user]["chunk"] = history.user_heads[user]["length"] = 0


@of_fixed_types
@kernel
def unindex_from(history: History, first: int) -> None:
    """Take the entries from this place on out of the index. They must be the last that came."""
    for place in range(places_in_use(history) - 1, first - 1, -1):
        if history.entries[place]["code"]:
            item = item_of(history.entries[place])
            history.slots[_probe(history, user_of(history, place), item)[1]] = 0


@kernel
def _index_all(history: History, waiting: Longs) -> None:
    """Fill an empty index. `waiting` is a ring, in which a pair waits while its slot is fetched."""
    slots, mask, count = history.slots, history.place_mask, 0
    for place in range(places_in_use(history)):
        if history.entries[place]["code"]:
            _enter(slots, waiting[count % _RING, 0], waiting[count % _RING, 1])
            bits = _pair_hash(user_of(history, place), item_of(history.entries[place]))
            slot = waiting[count % _RING, 0] = below(bits, len(slots))
            waiting[count % _RING, 1] = _spare(bits, mask) | (place + 1)
            prefetch(slots, slot, 0)
            count += 1
    for turn in range(_RING):
        _enter(slots, waiting[turn, 0], waiting[turn, 1])


@inlined
def _enter(slots: NDArray[np.uint32], slot: int, value: int) -> None:
    while value and slots[slot]:
        slot = slot + 1 if slot + 1 < len(slots) else 0
    slots[slot] |= value
