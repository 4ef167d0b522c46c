"""Remembering event ids, so that a resent event counts once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freshrec.arrays import Flags, Hashes, Longs
from freshrec.engine import tables
from freshrec.engine.compiling import inlined, kernel
from freshrec.engine.machine import below, prefetch

_LIVE, _FILED = range(2)  # the lowest bit of a key
_KIND = np.uint64(1)


class EventIds:
    """Three hash sets of keys: live ones, the previous `horizon` live ones, and imported ones."""

    def __init__(self, horizon: int) -> None:
        self._horizon = horizon
        self._sets = [tables.zeros(16, np.uint64) for _ in range(3)]
        self._sizes: Longs = np.zeros(2, np.int64)

    def claim(self, keys: Hashes) -> Flags:
        """Remember `keys`, and say which were known, as either kind. A key of 0 never is."""
        repeated = np.zeros(len(keys), np.bool_)
        start = 0
        while True:
            limits = np.array([len(keys) * 4 // 5 for keys in self._sets[:2]])
            limits[_LIVE] = min(limits[_LIVE], self._horizon)
            live, filed, previous = self._sets
            start = _claim(live, filed, previous, self._sizes, limits, keys, start, repeated)
            if start == len(keys):
                return repeated
            self._make_room(int(keys[start]) & 1)

    def _make_room(self, kind: int) -> None:
        full = self._sets[kind]
        if kind == _LIVE and self._sizes[kind] >= self._horizon:
            self._sets[kind], self._sets[2] = tables.zeros(len(full), np.uint64), full
            self._sizes[kind] = 0
        else:
            self._sets[kind] = tables.zeros(len(full) * 3 // 2, np.uint64)
            _copy(full, self._sets[kind])

    def arrays(self) -> dict[str, NDArray[Any]]:
        names = ("ids.live", "ids.filed", "ids.previous", "ids.sizes")
        return dict(zip(names, (*self._sets, self._sizes), strict=True))

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        *self._sets, self._sizes = (arrays[name] for name in self.arrays())


@inlined
def _slot(keys: Hashes, key: np.uint64) -> int:
    """Where `key` is, or belongs."""
    slot = below(key, len(keys))
    while keys[slot] and keys[slot] != key:
        slot = slot + 1 if slot + 1 < len(keys) else 0
    return slot


@inlined
def _holds(keys: Hashes, key: np.uint64) -> bool:
    return bool(keys[_slot(keys, key)])


@kernel
def _claim(
    live: Hashes,
    filed: Hashes,
    previous: Hashes,
    sizes: Longs,
    limits: Longs,
    keys: Hashes,
    start: int,
    repeated: Flags,
) -> int:
    """Returns where it stopped: at the end, or at a key whose set is full."""
    for index in range(start, len(keys)):
        ahead = keys[min(index + 16, len(keys) - 1)]
        for held in (live, filed, previous):
            prefetch(held, below(ahead, len(held)), 0)
        key = keys[index]
        if not key:
            continue
        kind = int(np.int64(key & _KIND))
        held, as_live = filed if kind == _FILED else live, key & ~_KIND
        if _holds(filed, key | _KIND) or _holds(live, as_live) or _holds(previous, as_live):
            repeated[index] = True
        elif sizes[kind] >= limits[kind]:
            return index
        else:
            held[_slot(held, key)] = key
            sizes[kind] += 1
    return len(keys)


@kernel
def _copy(source: Hashes, target: Hashes) -> None:
    for slot in range(len(source)):
        if source[slot]:
            target[_slot(target, source[slot])] = source[slot]
