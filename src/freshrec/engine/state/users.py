"""User ids and their rows, the aliases of merged visitors, and what remains of erased users."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freshrec.arrays import Rows
from freshrec.engine.state import id_table
from freshrec.engine.state.id_table import IdTable

_CUTOFF = np.dtype([("hash", "u8"), ("time", "f8")])


class Cutoffs:
    """By `erasure_hash`, the time up to which events are void. They are kept for ever."""

    def __init__(self, stored: NDArray[Any]) -> None:
        self._hashes = array("Q", stored["hash"].tobytes())  # in rising order
        self._times = array("d", stored["time"].tobytes())

    def __len__(self) -> int:
        return len(self._hashes)

    def items(self) -> Iterator[tuple[int, float]]:
        return zip(self._hashes, self._times, strict=True)

    def get(self, erasure_hash: int) -> float:
        """-1 if there is none."""
        place = bisect_left(self._hashes, erasure_hash)
        found = place < len(self) and self._hashes[place] == erasure_hash
        return self._times[place] if found else -1.0

    def raise_to(self, erasure_hash: int, time: float) -> None:
        place = bisect_left(self._hashes, erasure_hash)
        if place == len(self) or self._hashes[place] != erasure_hash:
            self._hashes.insert(place, erasure_hash)
            self._times.insert(place, time)
        self._times[place] = max(self._times[place], time)

    def stored(self) -> NDArray[Any]:
        stored = np.empty(len(self), _CUTOFF)
        stored["hash"], stored["time"] = self._hashes, self._times
        return stored


class _Rows(Mapping[str, int]):
    """By id or alias."""

    def __init__(self, users: "Users") -> None:
        self._users = users

    def __len__(self) -> int:
        return self._users.ids.id_count + len(self._users.accounts)

    def __iter__(self) -> Iterator[str]:
        return chain(filter(None, self._users.ids), self._users.accounts)

    def __getitem__(self, user_id: str) -> int:
        row = self._users.ids.find([user_id]).item()
        return row if row >= 0 else self._users.accounts[user_id]


class Users:
    def __init__(self, erasure_key: bytes) -> None:
        self.ids = IdTable()
        self.rows = _Rows(self)
        self.aliases: dict[int, list[str]] = {}
        self.accounts: dict[str, int] = {}  # the row that each alias stands for
        self.erasure_key = erasure_key
        self.cutoffs = Cutoffs(np.empty(0, _CUTOFF))
        self.returned: dict[str, float] = {}  # the cut-offs of erased ids that are in use again

    def __len__(self) -> int:
        return len(self.ids)

    def rows_of(self, user_ids: Sequence[str]) -> Rows:
        """The row of each id or alias, or -1."""
        rows = self.ids.find(user_ids)
        if self.accounts:
            missing = (rows < 0).nonzero()[0]
            rows[missing] = [self.accounts.get(user_ids[index], -1) for index in missing.tolist()]
        return rows

    def add(self, user_ids: Sequence[str]) -> Rows:
        """Give rows to ids that have none. One may come several times."""
        self._note_returns(user_ids)
        return self.ids.add(user_ids)

    def names(self, row: int) -> list[str]:
        """The row's id and then its aliases."""
        return [user_id, *self.aliases.get(row, ())] if (user_id := self.ids[row]) else []

    def drop(self, rows: Rows) -> None:
        """Give up these rows, with all their names."""
        aliases = [name for row in rows.tolist() for name in self.aliases.pop(row, ())]
        for name in aliases:
            del self.accounts[name]
        for name in chain(self.ids.at(rows), aliases) if self.returned else ():
            self.returned.pop(name, None)
        self.ids.drop(rows)

    def add_aliases(self, row: int, names: list[str]) -> None:
        self.aliases.setdefault(row, []).extend(names)
        self.accounts |= dict.fromkeys(names, row)
        self._note_returns(names)

    def erasure_hash(self, user_id: str) -> int:
        digest = blake2b(user_id.encode(), digest_size=8, key=self.erasure_key).digest()
        return int.from_bytes(digest)

    def cutoff(self, user_id: str) -> float:
        """Events of this id up to the time returned are void."""
        return self.cutoffs.get(self.erasure_hash(user_id)) if self.cutoffs else -1.0

    def _note_returns(self, user_ids: Sequence[str]) -> None:
        for user_id in user_ids if self.cutoffs else ():
            if (cutoff := self.cutoff(user_id)) >= 0:
                self.returned[user_id] = cutoff

    def state(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        meta = {
            "aliases": sorted(self.aliases.items()),
            "erasure_key": self.erasure_key.hex(),
            "returned": self.returned,
        }
        stored = self.ids.stored() | {"cutoffs": self.cutoffs.stored()}
        return meta, {f"users.{name}": each for name, each in stored.items()}

    def restore(self, meta: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> bool:
        """Take over what `state` gave. False if its arrays are missing or misshapen."""
        own = {n.removeprefix("users."): a for n, a in arrays.items() if n.startswith("users.")}
        cutoffs = own.get("cutoffs", np.zeros(()))
        if not id_table.fits(own) or (cutoffs.dtype, cutoffs.ndim) != (_CUTOFF, 1):
            return False
        self.ids = IdTable(own)
        for row, names in meta["aliases"]:
            self.add_aliases(row, names)
        self.erasure_key = bytes.fromhex(meta["erasure_key"])
        self.cutoffs, self.returned = Cutoffs(cutoffs), dict(meta["returned"])
        return True
