"""Ids and their rows, without a Python object for each, and found many at once.

An id is held as the 64-bit words of its UTF-8, the last of which is padded with at least one NUL.
A NUL within an id is written as the bytes C0 80, which UTF-8 never has.
"""

import secrets
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from freshrec.arrays import Bytes, Flags, Hashes, Longs, Rows
from freshrec.engine.jit.decorators import allocating, inlined, inner, kernel, of_fixed_types
from freshrec.engine.jit.intrinsics import below, lowest_bit, mix, prefetch, word_at
from freshrec.engine.jit.reference import by_reference
from freshrec.engine.state import arrays

_NONE, _LONG, _HALF = np.uint64(0), np.uint64(0xFF << 56), np.uint64(32)
_LOW_HALF, _LAST_BYTE = np.uint64(0xFFFFFFFF), np.uint64(56)
_ONES, _HIGHS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
_ROWS, _IDS, _WORDS, _DEAD_WORDS, _FREE = range(5)
_NUL, _ESCAPED_NUL, _END = b"\0", b"\xc0\x80", bytes(8)  # so that the last word can be read
_AHEAD = 8  # ids between asking for memory and reading it
_AT_ONCE = 8192


@by_reference
class _Table(NamedTuple):
    keys: Hashes  # by row: 0, the word of an id that has only one, or _LONG + where its words are
    words: Hashes
    free: Rows  # to give out before new rows, the last first
    counts: Longs
    slots: Hashes  # the index: 32 bits of the hash above row + 1
    seed: Hashes  # one, and secret, so that nobody can choose ids that collide


STORED = _Table._fields[:4]


class IdTable(Sequence[str]):
    """By row, an id, or "" once it is dropped. Such rows are given out again after `recycle`.

    Another thread may call `find`.
    """

    def __init__(self, stored: Mapping[str, NDArray[Any]] | None = None) -> None:
        empty = np.zeros(0, np.uint64), np.zeros(0, np.uint64), np.zeros(0, np.int32)
        held = [stored[name] for name in STORED] if stored else [*empty, np.zeros(5, np.int64)]
        seed = np.array([secrets.randbits(64)], np.uint64)
        self._table = _Table(*held, np.zeros(0, np.uint64), seed)  # type: ignore[call-arg]
        self._lock = threading.Lock()
        self._make_room(1, 1)

    def __len__(self) -> int:
        return int(self._table.counts.item(_ROWS))

    @property
    def id_count(self) -> int:
        return int(self._table.counts.item(_IDS))

    @overload
    def __getitem__(self, rows: int) -> str: ...

    @overload
    def __getitem__(self, rows: slice) -> list[str]: ...

    def __getitem__(self, rows: int | slice) -> str | list[str]:
        chosen = range(len(self))[rows]
        if isinstance(chosen, range):
            return self.at(np.arange(chosen.start, chosen.stop, chosen.step))
        return self.at([chosen])[0]

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), _AT_ONCE):
            yield from self[start : start + _AT_ONCE]

    def at(self, rows: NDArray[Any] | list[int]) -> list[str]:
        """The ids of these rows."""
        text = _spell(self._table, np.array(rows, np.int32)).tobytes()
        if _ESCAPED_NUL not in text:
            return text.decode().split("\0")[:-1]
        return [each.replace(_ESCAPED_NUL, _NUL).decode() for each in text.split(_NUL)[:-1]]

    def in_use(self) -> Flags:
        """Which rows have an id."""
        flags: Flags = self._table.keys[: len(self)] != 0
        return flags

    def find(self, ids: Sequence[str]) -> Rows:
        """Each id's row, or -1."""
        rows = np.empty(len(ids), np.int32)
        with self._lock:
            _find(self._table, _text(ids), rows)
        return rows

    def add(self, ids: Sequence[str]) -> Rows:
        """Each id's row, which is a new one if it has none."""
        text, rows = _text(ids), np.empty(len(ids), np.int32)
        with self._lock:
            self._make_room(len(ids), len(text) // 8 + len(ids))
            _add(self._table, text, rows)
        return rows

    def drop(self, rows: NDArray[Any] | list[int]) -> None:
        """Leave no trace of these rows' ids."""
        with self._lock:
            _drop(self._table, np.array(rows, np.int32))

    def recycle(self) -> None:
        """Let new ids have the rows and the words of those that were dropped."""
        table = self._table
        if table.counts[_ROWS] > table.counts[_IDS] + table.counts[_FREE]:
            free = np.flatnonzero(~self.in_use())[::-1].astype(np.int32)
            table = self._table = table._replace(free=free)
            table.counts[_FREE] = len(free)
        if 8 * table.counts[_DEAD_WORDS] > table.counts[_WORDS]:
            words = arrays.zeros(len(table.words), np.uint64)
            with self._lock:
                _pack_words(table, words)
                self._table = table._replace(words=words)

    def stored(self) -> dict[str, NDArray[Any]]:
        table = self._table
        lengths = (*table.counts[[_ROWS, _WORDS, _FREE]], len(table.counts))
        return {name: table[n][: lengths[n]] for n, name in enumerate(STORED)}

    def _make_room(self, ids: int, words: int) -> None:
        table = self._table
        rows, held, used = table.counts[:3].tolist()
        crowded = 3 * (held + ids) > 2 * len(table.slots)
        if crowded or rows + ids > len(table.keys) or used + words > len(table.words):
            table = table._replace(
                keys=arrays.with_room(table.keys, rows + ids),
                words=arrays.with_room(table.words, used + words),
            )
            if crowded:
                table = table._replace(slots=arrays.zeros(5 * (held + ids) // 2 + 2, np.uint64))
                _index_all(table, np.zeros(4 * _AHEAD, np.uint64))
            self._table = table


def fits(stored: Mapping[str, NDArray[Any]]) -> bool:
    """Whether these arrays are such as `IdTable.stored` gives."""
    empty = IdTable().stored()
    for name, blank in empty.items():
        if name not in stored or (stored[name].dtype, stored[name].ndim) != (blank.dtype, 1):
            return False
    counts, lengths = stored["counts"], [len(stored[name]) for name in STORED]
    return len(counts) == len(empty["counts"]) and lengths[:3] == [*counts[[_ROWS, _WORDS, _FREE]]]


def _text(ids: Sequence[str]) -> Bytes:
    text = np.frombuffer("\0".join(ids).encode(errors="surrogatepass") + _END, np.uint8)
    if len(text) - np.count_nonzero(text) < len(ids) + len(_END):
        return text
    encoded = (each.encode(errors="surrogatepass").replace(_NUL, _ESCAPED_NUL) for each in ids)
    return np.frombuffer(_NUL.join(encoded) + _END, np.uint8)


@inlined
def _word(text: Bytes, at: int) -> tuple[np.uint64, int]:
    """The word from `at` on, less what follows a NUL, and how many bytes that takes up."""
    word = word_at(text, at)
    ends = (word - _ONES) & ~word & _HIGHS  # its lowest bit is in the first NUL
    return word & (ends ^ (ends - np.uint64(1))), (lowest_bit(np.int64(ends)) >> 3) + (ends != 0)


@inlined
def _is_last(word: np.uint64) -> bool:
    return not word >> _LAST_BYTE


@inlined
def _hash_of_text(table: _Table, text: Bytes, at: int) -> tuple[np.uint64, int]:
    """Also returns where the next id begins."""
    bits = table.seed[0]
    while True:
        word, length = _word(text, at)
        bits, at = mix(bits ^ word), at + length
        if _is_last(word):
            return bits >> _HALF, at


@inlined
def _hash_of_row(table: _Table, row: int) -> np.uint64:
    key, bits = table.keys[row], table.seed[0]
    if key < _LONG:
        return mix(bits ^ key) >> _HALF
    place = np.int64(key - _LONG)
    while not _is_last(table.words[place]):
        bits, place = mix(bits ^ table.words[place]), place + 1
    return mix(bits ^ table.words[place]) >> _HALF


@inlined
def _home(table: _Table, hash_: np.uint64) -> int:
    return below(hash_ << _HALF, len(table.slots))


@inlined
def _next(table: _Table, slot: int) -> int:
    return slot + 1 if slot + 1 < len(table.slots) else 0


@inlined
def _row(table: _Table, slot: int) -> int:
    return int(np.int64(table.slots[slot] & _LOW_HALF)) - 1


@inlined
def _matches(table: _Table, key: np.uint64, text: Bytes, at: int) -> bool:
    word = _word(text, at)[0]
    if key < _LONG:
        return bool(key == word)
    place = np.int64(key - _LONG)
    while table.words[place] == word and not _is_last(word):
        place, at = place + 1, at + 8
        word = _word(text, at)[0]
    return bool(table.words[place] == word)


@inner
def _slot(table: _Table, hash_: np.uint64, text: Bytes, at: int) -> int:
    """Where the id from `at` on is, or belongs."""
    slot = _home(table, hash_)
    while table.slots[slot]:
        if table.slots[slot] >> _HALF == hash_:  # noqa: SIM102
            if _matches(table, table.keys[_row(table, slot)], text, at):
                break
        slot = _next(table, slot)
    return slot


@of_fixed_types
@kernel
def _find(table: _Table, text: Bytes, rows: Rows) -> None:
    """`rows` holds each hash at first. An id's slot, key and words are asked for in turn."""
    at, last = 0, len(rows) - 1
    for index in range(len(rows)):
        rows[index], at = _hash_of_text(table, text, at)
    at = 0
    for index in range(len(rows)):
        prefetch(table.slots, _home_of(table, rows[min(index + 3 * _AHEAD, last)]), 0)
        soon = _row(table, _home_of(table, rows[min(index + 2 * _AHEAD, last)]))
        prefetch(table.keys, max(soon, 0), 0)
        key = table.keys[max(_row(table, _home_of(table, rows[min(index + _AHEAD, last)])), 0)]
        prefetch(table.words, np.int64(key - _LONG) if key >= _LONG else 0, 0)
        hash_, end = _hash_of_text(table, text, at)
        rows[index], at = _row(table, _slot(table, hash_, text, at)), end


@inlined
def _home_of(table: _Table, hash_: np.int32) -> int:
    return _home(table, np.uint64(np.uint32(hash_)))


@of_fixed_types
@kernel
def _add(table: _Table, text: Bytes, rows: Rows) -> None:
    at, counts = 0, table.counts
    for index in range(len(rows)):
        hash_, end = _hash_of_text(table, text, at)
        slot = _slot(table, hash_, text, at)
        if not table.slots[slot]:
            row = table.free[counts[_FREE] - 1] if counts[_FREE] else counts[_ROWS]
            counts[_ROWS] += not counts[_FREE]
            counts[_FREE] = max(counts[_FREE] - 1, 0)
            counts[_IDS] += 1
            table.slots[slot] = hash_ << _HALF | np.uint64(row + 1)
            table.keys[row] = _word(text, at)[0]
            if end - at > 8:
                table.keys[row] = _LONG + np.uint64(counts[_WORDS])
                for start in range(at, end, 8):
                    table.words[counts[_WORDS]] = _word(text, start)[0]
                    counts[_WORDS] += 1
        rows[index], at = _row(table, slot), end


@inlined
def _word_count(table: _Table, key: np.uint64) -> int:
    """How many of `words` the key has."""
    count = 0
    if key >= _LONG:
        count = 2
        while not _is_last(table.words[np.int64(key - _LONG) + count - 1]):
            count += 1
    return count


@of_fixed_types
@kernel
def _drop(table: _Table, rows: Rows) -> None:
    slots = table.slots
    for row in rows:
        key, gap = table.keys[row], _home(table, _hash_of_row(table, row))
        if not key:
            continue
        while _row(table, gap) != row:
            gap = _next(table, gap)
        slot = _next(table, gap)
        while slots[slot]:  # move up each later one whose search would stop at the gap
            home = _home(table, slots[slot] >> _HALF)
            if (slot - home) % len(slots) >= (slot - gap) % len(slots):
                slots[gap], gap = slots[slot], slot
            slot = _next(table, slot)
        count = _word_count(table, key)
        for word in range(count):
            table.words[np.int64(key - _LONG) + word] = _NONE
        slots[gap] = table.keys[row] = _NONE
        table.counts[_IDS] -= 1
        table.counts[_DEAD_WORDS] += count


@of_fixed_types
@kernel
def _index_all(table: _Table, waiting: Hashes) -> None:
    """Fill an empty index. `waiting` is a ring, in which an id waits while its slot is fetched."""
    for row in range(table.counts[_ROWS] + len(waiting)):
        value, waiting[row % len(waiting)] = waiting[row % len(waiting)], _NONE
        slot = _home(table, value >> _HALF)
        while value and table.slots[slot]:
            slot = _next(table, slot)
        table.slots[slot] |= value
        if row < table.counts[_ROWS] and table.keys[row]:
            hash_ = _hash_of_row(table, row)
            waiting[row % len(waiting)] = hash_ << _HALF | np.uint64(row + 1)
            prefetch(table.slots, _home(table, hash_), 0)


@of_fixed_types
@kernel
def _pack_words(table: _Table, words: Hashes) -> None:
    length = 0
    for row in range(table.counts[_ROWS]):
        key = table.keys[row]
        count = _word_count(table, key)
        for word in range(count):
            words[length + word] = table.words[np.int64(key - _LONG) + word]
        if count:
            table.keys[row], length = _LONG + np.uint64(length), length + count
    table.counts[_WORDS], table.counts[_DEAD_WORDS] = length, 0


@of_fixed_types
@allocating
def _spell(table: _Table, rows: Rows) -> Bytes:
    """The rows' ids, each ended by a NUL."""
    words = length = 0
    for row in rows:
        words += max(_word_count(table, table.keys[row]), 1)
    text = np.empty(8 * words, np.uint8)
    for row in rows:
        key = table.keys[row]
        for number in range(max(_word_count(table, key), 1)):
            word = key if key < _LONG else table.words[np.int64(key - _LONG) + number]
            while word:
                text[length], length, word = word, length + 1, word >> np.uint64(8)
        text[length], length = 0, length + 1
    return text[:length]
