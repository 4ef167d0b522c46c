"""The documents that a worker writes to the store."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Flags, Floats, Longs, Rows
from freshrec.engine.query import brief, kernels, pairs_json
from freshrec.engine.query.api import Queries
from freshrec.engine.query.kernels import FOR_STORE, Table
from freshrec.engine.signals import taste
from freshrec.ranking import documents, variety
from freshrec.ranking.view import View

if TYPE_CHECKING:
    from freshrec.engine.engine import Engine

PUBLIC_ALIASES = 5
"""How many of an account's aliases, the newest, have a copy of its public documents."""

IDLE_SECONDS = 7 * 86_400.0
"""A user or an item is idle after so much event time without an event."""

USERS_MATRIX = "factors"
"""The one of `Publication.matrices` that stored vectors need in their own generation."""

_SCORE_DECIMALS = 2
_DIGITS = 4
_USER_DIGITS = 6  # the reader computes `user_cf` from these similarities


class UserDocuments(NamedTuple):
    ids: list[str]  # `Publication.public_ids`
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
        self.engine = engine
        self._queries = Queries(engine.learned)
        self.item_factors = self._queries.item_factors
        self._last_view: View | None = None
        # By name, what readers multiply users' vectors with: a NamedTuple of arrays and JSON
        # values, of any size. Each is published for every generation. See `Replica.matrix`.
        self.matrices: dict[str, Callable[[], Sequence[Any]]] = {
            USERS_MATRIX: self.item_factors,
            "taste": self._queries.item_taste,
            "trends": self._queries.trends,
        }

    @property
    def edition(self) -> tuple[int, int]:
        """It changes when the matrices change as a whole: at a retrain, or a refit of taste."""
        counters = self.engine.learned.model.signals.taste.counters
        return self.engine.generation, int(counters[taste.NEXT_FIT])

    def view(self) -> View:
        self._last_view = self._queries.view()
        return self._last_view

    def public_ids(self, row: int) -> list[str]:
        """A user's id, which is empty for an erased row, and then its newest aliases."""
        return self._public_ids(row, self.engine.users.ids[row])

    def _public_ids(self, row: int, user_id: str) -> list[str]:
        return [user_id, *self.engine.users.aliases.get(row, ())[-PUBLIC_ALIASES:]]

    def users(self, rows: Rows, wall_time: float) -> list[UserDocuments]:
        """One entry a row. The cost of a user is linear in the length of their history."""
        rows = np.array(rows, np.int32)
        with self.engine.learned.awake(rows):
            return self._users(rows, wall_time)

    def _users(self, rows: Rows, wall_time: float) -> list[UserDocuments]:
        engine, queries = self.engine, self._queries
        parts, stamp = kernels.new_personal(len(rows)), round(wall_time, 3)
        size, now, ids = engine.settings.list_size, engine.now, engine.users.ids
        items, scores, lengths = queries.plain_rows(
            rows, "blend", FOR_STORE, parts, size, wall_time
        )
        short, share = self._are_brief(rows), engine.settings.idle_list_size / size
        lengths = np.where(short, np.minimum(lengths, engine.settings.idle_list_size), lengths)
        listed = Table(items, lengths).filled()
        rounded = scores[listed].astype(np.float64).round(_SCORE_DECIMALS)
        lists = pairs_json.arrays(queries.item_ids(items[listed]), rounded, lengths)
        near = queries.user_neighbours(rows)
        similar = self._neighbours(
            near,
            near.filled(),
            np.where(short, min(math.ceil(engine.settings.user_neighbours * share), size), size),
            ids.at,
            queries.counted_items(rows),
            _USER_DIGITS,
            stamp,
        )
        names = map(self._public_ids, rows.tolist(), ids.at(rows))
        recs = [documents.recommendations(each, now, stamp) for each in lists]
        bare_parts = brief.without_candidates(parts, short)
        profiles, histories = queries.packed_profiles(rows, bare_parts, short)
        if len(places := np.flatnonzero(short)):
            shared = (self._last_view or self.view()).shared.blend
            bare = [profiles[place] for place in places.tolist()]
            for place, each in zip(
                places, brief.profiles(bare, parts, places, shared), strict=True
            ):
                profiles[place] = each
        return list(map(UserDocuments, names, recs, similar, profiles, histories))

    def _are_brief(self, rows: Rows) -> Flags:
        engine = self.engine
        few = engine.history_lengths(rows) <= brief.MOST_ITEMS
        times = engine.last_times(rows)
        idle = (times > 0) & (times < engine.now - IDLE_SECONDS)
        wanted = engine.settings.idle_list_size < engine.settings.list_size
        wanted &= len(engine.users) > brief.FEW_USERS and len(engine.catalogue) > 0
        flags: Flags = few & idle & wanted
        return flags

    def items(self, rows: Rows, wall_time: float) -> list[ItemDocuments]:
        queries, rows = self._queries, np.array(rows, np.int32)
        records, near = queries.packed_items(rows)
        shown = near.filled()
        if queries.any_closing():
            shown[shown] = queries.closing_times(near.records["row"][shown]) > wall_time
        if (catalogue := self.engine.catalogue).groups:
            for index, places in enumerate(map(np.flatnonzero, shown.copy())):
                others = near.records["row"][index, places]
                kept = variety.one_of_each_group(catalogue, others, rows[index : index + 1])
                shown[index, np.delete(places, kept)] = False
        counts = self.engine.learned.model.signals.item_neighbours.item_users[rows]
        stamp = round(wall_time, 3)
        most = np.full(len(rows), self.engine.settings.list_size)
        similar = self._neighbours(near, shown, most, queries.item_ids, counts, _DIGITS, stamp)
        return list(map(ItemDocuments, queries.item_ids(rows), similar, records))

    def _neighbours(
        self,
        near: Table,
        shown: Flags,
        most: Longs,
        named: Callable[[Rows], list[str]],
        counts: Rows,
        digits: int,
        stamp: float,
    ) -> list[bytes]:
        """A document for each run, with the first `most` of its `shown` places."""
        shown = shown & (shown.cumsum(axis=1) <= most[:, None])
        rows, weights, pairs = (
            near.records[field][shown] for field in ("row", "similarity", "pairs")
        )
        lengths, now = shown.sum(axis=1), self.engine.now
        lists = pairs_json.arrays(named(rows), _shortened(weights, digits), lengths)
        sums, ends = _shortened(pairs, _DIGITS).tolist(), lengths.cumsum().tolist()
        return [
            documents.neighbours(items, count, sums[start:end], now, stamp)
            for items, count, start, end in zip(
                lists, counts.tolist(), [0, *ends], ends, strict=False
            )
        ]


def _shortened(values: Floats, digits: int) -> Doubles:
    """Values of 0 or more, rounded so that they print briefly."""
    scale = 10.0 ** np.maximum(digits - 1 - np.floor(np.log10(values.clip(1e-30), dtype=float)), 0)
    shortened: Doubles = np.rint(values * scale) / scale
    return shortened
