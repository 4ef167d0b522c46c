"""The documents that a worker writes to the store."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from freshrec.arrays import Flags, Rows
from freshrec.engine.query import brief, kernels, pairs_json
from freshrec.engine.query.api import Queries
from freshrec.engine.query.kernels import FOR_STORE, Personal, Table
from freshrec.engine.query.later_parts import LaterParts
from freshrec.engine.query.pairs_json import Digits, Names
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

_SCORES = Digits(2, significant=False)
_WEIGHTS = Digits(4, significant=True)
_USER_WEIGHTS = Digits(6, significant=True)  # the reader computes `user_cf` from these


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
        self._item_names, self._later = Names(), LaterParts()
        self._numbering = engine.learned.numbering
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

    def users(self, rows: Rows, wall_time: float, *, hurried: bool = False) -> list[UserDocuments]:
        """One entry a row. The cost of a user is linear in the length of their history.

        If `hurried`, a user with a long history may keep the last `later` candidates.
        """
        rows, state = np.array(rows, np.int32), self.engine.learned
        self._follow_numbering()
        with state.awake(rows) as slots:
            parts, given = kernels.new_personal(len(rows)), np.zeros(len(rows), np.bool_)
            if hurried:
                self._later.give(state.model, rows, slots, parts, given)
            found = self._users(rows, parts, wall_time)
            self._later.keep(state.model, rows, slots, parts, given)
            return found

    def release(self, rows: Rows) -> None:
        """These users' rows have been given up."""
        self._later.drop(rows)

    def _users(self, rows: Rows, parts: Personal, wall_time: float) -> list[UserDocuments]:
        short = self._are_brief(rows)
        recs = self._recommendations(rows, parts, short, wall_time)
        similar = self._similar_users(rows, short, wall_time)
        bare_parts = brief.without_candidates(parts, short)
        profiles, histories = self._queries.packed_profiles(rows, bare_parts, short)
        if places := np.flatnonzero(short).tolist():
            shared = (self._last_view or self.view()).shared.blend
            filled = brief.profiles([profiles[place] for place in places], parts, short, shared)
            for place, profile in zip(places, filled, strict=True):
                profiles[place] = profile
        names = map(self._public_ids, rows.tolist(), self.engine.users.ids.at(rows))
        return list(map(UserDocuments, names, recs, similar, profiles, histories))

    def _recommendations(
        self, rows: Rows, parts: Personal, short: Flags, wall_time: float
    ) -> list[bytes]:
        """Writes `parts`."""
        settings = self.engine.settings
        items, scores, lengths = self._queries.plain_rows(
            rows, "blend", FOR_STORE, parts, settings.list_size, wall_time
        )
        lengths = np.where(short, np.minimum(lengths, settings.idle_list_size), lengths)
        listed = Table(items, lengths).filled()
        lists = pairs_json.arrays(scores[listed], _SCORES, lengths, self._names(), items[listed])
        return documents.recommendations(lists, self.engine.now, wall_time)

    def _similar_users(self, rows: Rows, short: Flags, wall_time: float) -> list[bytes]:
        settings, near = self.engine.settings, self._queries.user_neighbours(rows)
        size = settings.list_size
        few = min(math.ceil(settings.user_neighbours * settings.idle_list_size / size), size)
        near = near._replace(lengths=np.minimum(near.lengths, np.where(short, few, size)))
        shown = near.filled()
        names = Names(self.engine.users.ids.at(near.records["row"][shown]))
        near.records["row"][shown] = np.arange(len(names))
        counts = self._queries.counted_items(rows)
        return self._neighbours(near, shown, names, counts, _USER_WEIGHTS, wall_time)

    def _are_brief(self, rows: Rows) -> Flags:
        engine = self.engine
        times = engine.last_times(rows)
        idle = (times > 0) & (times < engine.now - IDLE_SECONDS)
        wanted = engine.settings.idle_list_size < engine.settings.list_size
        wanted &= len(engine.users) > brief.FEW_USERS and len(engine.catalogue) > 0
        flags: Flags = idle & wanted
        if flags.any():
            flags &= engine.history_lengths(rows) <= brief.MOST_ITEMS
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
        shown &= shown.cumsum(axis=1) <= self.engine.settings.list_size
        similar = self._neighbours(near, shown, self._names(), counts, _WEIGHTS, wall_time)
        ids = map(catalogue.ids.__getitem__, rows.tolist())
        return list(map(ItemDocuments, ids, similar, records))

    def _follow_numbering(self) -> None:
        if self._numbering != self.engine.learned.numbering:
            self._item_names, self._later = Names(), LaterParts()
            self._numbering = self.engine.learned.numbering

    def _names(self) -> Names:
        """Of all items."""
        self._follow_numbering()
        self._item_names.extend(self.engine.catalogue.ids[len(self._item_names) :])
        return self._item_names

    def _neighbours(
        self,
        near: Table,
        shown: Flags,
        names: Names,
        counts: Rows,
        digits: Digits,
        wall_time: float,
    ) -> list[bytes]:
        """A document for each run, with its `shown` places."""
        rows, weights, pairs = (
            near.records[field][shown] for field in ("row", "similarity", "pairs")
        )
        lengths = shown.sum(axis=1)
        lists = pairs_json.arrays(weights, digits, lengths, names, rows)
        sums = pairs_json.arrays(pairs, _WEIGHTS, lengths)
        fields = zip(lists, counts.tolist(), sums, strict=True)
        return documents.neighbours(fields, self.engine.now, wall_time)
