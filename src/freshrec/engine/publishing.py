"""The documents that a worker writes to the store."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Floats, Records, Rows
from freshrec.engine.asking import Asking
from freshrec.ranking import documents

if TYPE_CHECKING:
    from freshrec.engine.core import Engine

_SCORE_DECIMALS = 2
_DIGITS = 4
_USER_DIGITS = 6  # the reader computes `user_cf` from these similarities


class UserDocuments(NamedTuple):
    ids: list[str]  # the user's id and then its aliases; none for an erased row
    recs: bytes
    similar: bytes
    profile: bytes
    history: bytes  # empty where the profile holds it all


class ItemDocuments(NamedTuple):
    id: str
    similar: bytes
    record: bytes


class Publication:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._asking = Asking(engine.learned)
        self.view, self.item_factors = self._asking.view, self._asking.item_factors

    def users(self, rows: Rows, wall_time: float) -> list[UserDocuments]:
        """One entry a row. The cost of a user is linear in the length of their history."""
        engine, asking, rows = self._engine, self._asking, np.ascontiguousarray(rows, np.int32)
        candidates, stamp = asking.candidates(rows, stored=True), round(wall_time, 3)
        size, now, ids = engine.settings.list_size, engine.now, engine.users.ids
        lists = asking.blended(rows, size, wall_time, candidates, _SCORE_DECIMALS)
        similar = self._neighbours(
            asking.user_neighbours(rows).runs(),
            lambda near: [ids[row] for row in near.tolist()],
            engine.learned.model.audience.user_items[rows],
            _USER_DIGITS,
            wall_time,
        )
        return [
            UserDocuments(
                engine.users.names(row),
                documents.recommendations(listed, now, stamp),
                near,
                profile.pack(),
                past.tobytes(),
            )
            for row, listed, near, (profile, past) in zip(
                rows.tolist(), lists, similar, asking.profiles(rows, candidates), strict=True
            )
        ]

    def items(self, rows: Rows, wall_time: float) -> list[ItemDocuments]:
        engine, asking, rows = self._engine, self._asking, np.ascontiguousarray(rows, np.int32)
        records = asking.item_records(rows)
        runs = [record.neighbours for record in records]
        if asking.any_closing():
            runs = [run[asking.closing_times(run["row"]) > wall_time] for run in runs]
        similar = self._neighbours(
            runs,
            asking.item_ids,
            engine.learned.model.partners.item_users[rows],
            _DIGITS,
            wall_time,
        )
        packed = (record.pack() for record in records)
        return list(map(ItemDocuments, asking.item_ids(rows), similar, packed))

    def _neighbours(
        self,
        runs: list[Records],
        named: Callable[[Rows], list[str]],
        counts: Rows,
        digits: int,
        wall_time: float,
    ) -> list[bytes]:
        if not runs:
            return []
        size, now, stamp = self._engine.settings.list_size, self._engine.now, round(wall_time, 3)
        runs = [run[:size] for run in runs]
        near = np.frombuffer(b"".join(map(np.ndarray.tobytes, runs)), runs[0].dtype)
        items = list(
            zip(named(near["row"]), _shortened(near["similarity"], digits).tolist(), strict=True)
        )
        pairs = _shortened(near["pairs"], _DIGITS).tolist()
        ends = np.cumsum(list(map(len, runs))).tolist()
        return [
            documents.neighbours(
                documents.Neighbours(items[start:end], count, pairs[start:end], now, stamp)
            )
            for start, end, count in zip([0, *ends], ends, counts.tolist(), strict=False)
        ]


def _shortened(values: Floats, digits: int) -> Doubles:
    """Positive values, rounded so that they print briefly."""
    scale = 10.0 ** np.maximum(digits - 1 - np.floor(np.log10(values, dtype=float)), 0)
    shortened: Doubles = np.rint(values * scale) / scale
    return shortened
