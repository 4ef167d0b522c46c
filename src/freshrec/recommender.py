"""The Python API: the worker's engine and the reader's ranking, in one object."""

import json
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from freshrec import arguments, snapshot
from freshrec.arguments import id_column, number_column, one_id, several
from freshrec.arrays import Rows
from freshrec.batch import every_user
from freshrec.engine.engine import Engine
from freshrec.engine.query.api import COMPILED, Queries
from freshrec.events import fields
from freshrec.events.batch import Batch, Rejected
from freshrec.events.columns import Columns, text_ids
from freshrec.events.decoder import Decoder
from freshrec.events.schema import ITEM_FIELDS
from freshrec.ranking import items, lists, parameters, search, showings
from freshrec.ranking.documents import Listed
from freshrec.ranking.parameters import Parameters
from freshrec.ranking.query import RELATIONS, Answer, Method, Query, Relation, with_rules
from freshrec.ranking.report import Report, Reports
from freshrec.ranking.shelves import ASKABLE, EXTERNAL, Shelf, Shelves, Variant, as_parameters
from freshrec.settings.model import ModelSettings
from freshrec.shard import Shard

if TYPE_CHECKING:
    from freshrec.engine.ratings.retrain import Verdict
    from freshrec.files import Summary

Id = str | int
FilePath = str | os.PathLike[str]

_USERS_A_CHUNK = 1024


class Recommender:
    """Learns from events and gives lists. Safe to share between threads.

    Takes any model setting by name, such as `trending_half_life="1d"`, and `shelves`. Ids are
    text, and the integer 42 is the id "42". A call with bad input raises ValueError and learns
    nothing.
    """

    _shelves = Shelves({})

    def __init__(self, *, shelves: Mapping[str, Any] | None = None, **settings: Any) -> None:
        self._shelves = Shelves(shelves or {})
        self._start(Engine(ModelSettings(**settings), secrets.token_bytes(32)))

    def _start(self, engine: Engine, clock: Callable[[], float] = time.time) -> None:
        self.settings, self._clock = engine.settings, clock
        engine.label_experiments(self._shelves.experiments())
        self._engine, self._queries = engine, Queries(engine.learned)
        self._columns, self._decoder = Columns(self.settings), Decoder(self.settings)
        self._lock, self._retraining = threading.Lock(), threading.Lock()

    def learn(
        self,
        users: Any,
        items: Any,
        ratings: Any = None,
        timestamps: Any = None,
        *,
        types: Any = None,
        ids: Any = None,
    ) -> None:
        """Learn events in the order given. Each argument is one value or a column of them.

        A column is a sequence, or one of NumPy, pandas, polars or Arrow. A null or NaN rating is
        an event without one. Without a timestamp it happens now.
        """
        batch = self._columns.batch(
            id_column(users, "user"),
            id_column(items, "item"),
            number_column(ratings),
            number_column(timestamps),
            id_column(types, "type"),
            id_column(ids, "id"),
            self._clock(),
        )
        with self._lock:
            self._engine.learn(batch)

    def send(self, *events: Mapping[str, Any]) -> None:
        """Learn events written as they would be for Kafka, operations included."""
        batch = self._decoder.documents(map(arguments.as_sent, events), repeat(self._clock()))
        for row, op in batch.ops.items():
            if isinstance(op, Rejected):
                raise fields.InvalidEventError(op.reason, f"event {row}: {op.detail}")
        self._apply(batch)

    def learn_files(
        self, *paths: FilePath, items: FilePath | None = None, **options: Any
    ) -> "Summary":
        """Learn files as `freshrec import` reads them. `options` are those of `files.ReadOptions`.

        Raises `files.FileError` before anything is learned. Bad rows are left out, and the
        summary names them.
        """
        from freshrec.files import ReadOptions, read  # DuckDB is slow to import

        given = ReadOptions(**options)
        with read(
            paths, items=items, options=given, settings=self.settings, now=self._clock()
        ) as log:
            for batch in log.batches():
                self._apply(batch)
            return log.summary

    def _apply(self, batch: Batch) -> None:
        with self._lock:
            changes = self._engine.learn(batch)
        if changes.too_many_attributes:
            raise ValueError(
                f"an item event was left out, as the catalogue is at its limit of "
                f"{fields.MAX_ATTRIBUTES} attributes; clear one on every item first"
            )
        if changes.retrain:
            self.retrain()

    def set_item(self, item: Id, **details: Any) -> None:
        """Change an item's fields, such as `title`, `tags`, `hidden`, `group` or `attrs`."""
        if unknown := details.keys() - ITEM_FIELDS.keys():
            raise TypeError(f"set_item() does not take {', '.join(sorted(unknown))}")
        self.send({"op": "item", "item": item, **details})

    def items(self, ids: Iterable[Id]) -> list[dict[str, Any]]:
        """The catalogue's entry of each id that it knows."""
        item_ids = text_ids(several(ids, "item"), "item")
        with self._lock:
            view = self._queries.view()
            return items.entries(view, items.known_rows(view, item_ids), self._clock())

    def find_items(self, text: str, k: int = 10) -> list[dict[str, Any]]:
        """The entries whose titles have these words, best first."""
        with self._lock:
            view, now = self._queries.view(), self._clock()
            return items.entries(
                view, search.find(view, text, arguments.query(k, "blend").k, now), now
            )

    def unrate(self, user: Id, item: Id) -> None:
        self.send({"op": "unrate", "user": user, "item": item})

    def merge(self, visitor: Id, into: Id) -> None:
        self.send({"op": "merge", "user": visitor, "into": into})

    def forget(self, user: Id) -> None:
        """Erase a user from this object. Files saved earlier still hold them."""
        self.send({"op": "forget", "user": user})

    def recommend(
        self, user: Id | None = None, k: int = 10, method: Method = "blend", **filters: Any
    ) -> Listed:
        """A user's list, best first. `filters` are those of `page`."""
        return self.recommend_many([user], k, method, **filters)[0]

    def recommend_many(
        self, users: Iterable[Id | None], k: int = 10, method: Method = "blend", **filters: Any
    ) -> list[Listed]:
        return self._lists(several(users, "user"), arguments.query(k, method, **filters))

    def _lists(self, users: Sequence[Id | None], query: Query) -> list[Listed]:
        k, method, wall_time = query.k, query.method, self._clock()
        with self._lock:
            rows = self._rows(users)
            if method not in COMPILED or query != Query(k, method):
                return [_listed(self._answer(user, query, wall_time)) for user in users]
            listed = self._queries.plain_lists(rows, k, wall_time, method)
            strangers = np.flatnonzero(rows < 0).tolist()
            if strangers and len(self._queries.trials().newcomers):  # shared out by id
                for index in strangers:
                    listed[index] = _listed(self._answer(users[index], query, wall_time))
            return listed

    def page(
        self, user: Id | None = None, k: int = 10, method: Method = "blend", **filters: Any
    ) -> Answer:
        """A list with its `source`, the `next` cursor and, with `explain=True`, its `reasons`.

        Also takes `tag`, `exclude` and `recent` (one value or several), `allow_seen`,
        `max_per_tag`, `cursor`, and the rules `filter`, `args`, `boost`, `pin`, `half_life` and
        `fields`, which fills `details`.
        """
        query = arguments.query(k, method, **filters)
        with self._lock:
            return self._answer(user, query, self._clock())

    def trending(self, k: int = 10, **filters: Any) -> Listed:
        return self.recommend(None, k, "trending", **filters)

    def similar_items(
        self,
        item: Id,
        k: int = 10,
        method: Relation = "similar",
        user: Id | None = None,
        **filters: Any,
    ) -> Listed:
        """More like this item, or with `method` what goes with it. A `user`'s own are left out."""
        if method not in RELATIONS:
            raise ValueError(f"method must be one of {', '.join(RELATIONS)}")
        query, item_id = arguments.query(k, "item_cf", **filters), one_id(item, "item")
        return _listed(self._similar(user, item_id, method, query))

    def _similar(self, user: Id | None, item_id: str, method: Relation, query: Query) -> Answer:
        with self._lock:
            queries, row = self._queries, self._engine.catalogue.rows.get(item_id)
            record = None if row is None else queries.evidence(None, [row]).items[row]
            request = item_id, record, self._clock(), method, queries.profile(self._row(user))
            return lists.similar(queries.view(), query, *request)

    def shelf(self, name: str, user: Id | None = None, **asked: Any) -> tuple[str | None, Answer]:
        """The user's variant of a shelf, and its list. `asked` is as in the shelf's table."""
        user_id = "" if user is None else one_id(user, "user")
        variant = self._shelves.named(name).variant_for(user_id)
        if (given := variant.request(as_parameters(asked, ASKABLE))) is None:
            return variant.name, Answer([], [], EXTERNAL)
        if "item" in given:
            return variant.name, self._similar(user, *parameters.similar(given))
        with self._lock:
            return variant.name, self._answer(user, parameters.query(given), self._clock())

    def shown(self, user: Id, items: Iterable[Id], shelf: str | None = None) -> None:
        """Say that these items were on the user's screen, in their variant of `shelf`."""
        named = Shelf("", (Variant(None, {}),)) if shelf is None else self._shelves.named(shelf)
        self.send(named.shown(one_id(user, "user"), text_ids(several(items, "item"), "item")))

    def report(self, shelf: str, goal: str | None = None) -> Report:
        """What each variant's users did, and which is better, as `/v1/report` gives it."""
        with self._lock:
            counts = self._engine.experiment_counts()
        return Reports(self._shelves, counts, self.settings.weights).of(shelf, goal)

    def export_shown(self, user: Id) -> dict[str, list[dict[str, Any]]]:
        """The user's `shown` items and `experiments`, as `/v1/export` gives them."""
        with self._lock:
            (packed,) = self._engine.learned.showings.packed(np.array([self._row(user)], np.int32))
            return showings.exported(packed, self._engine.catalogue)

    @property
    def user_count(self) -> int:
        """Merged ids count once."""
        with self._lock:
            return self._engine.own_users()

    def write_lists(
        self,
        path: FilePath,
        shelf: str | None = None,
        *,
        progress: Callable[[int], object] = lambda _: None,
        **asked: Any,
    ) -> int:
        """Write every user's list as CSV, JSON lines or Parquet, and count the users.

        `asked` is as in a shelf's table. `progress` is called with each number of users written.
        """
        ids, shard = self._engine.users.ids, self._engine.learned.shard

        def users() -> Iterator[list[str]]:
            for start in range(0, len(ids), _USERS_A_CHUNK):
                yield list(filter(shard.owns, filter(None, ids[start : start + _USERS_A_CHUNK])))

        def similar(user: str, given: Parameters) -> Listed:
            return _listed(self._similar(user, *parameters.similar(given)))

        def details(item_id: str, names: list[str]) -> dict[str, Any]:
            with self._lock:
                return items.details(self._queries.view(), [item_id], names)[0]

        source = every_user.Source(users(), self._lists, similar, details)
        return every_user.write(Path(path), source, *self._shelves.for_all(shelf, asked), progress)

    def similar_users(self, user: Id, k: int = 10) -> Listed:
        """The user's neighbours with `W`."""
        k = arguments.query(k, "user_cf").k
        with self._lock:
            if (row := self._row(user)) < 0:
                return []
            near = self._queries.user_neighbours(np.array([row], np.int32)).runs()[0][:k]
            return [(self._engine.users.ids[other], weight) for other, weight, _ in near.tolist()]

    def rank(self, user: Id | None, items: Iterable[Id], **rules: Any) -> Listed:
        """The given items in the user's order, less those that are hidden or expired.

        `rules` are `filter`, `args`, `boost` and `pin`.
        """
        query = with_rules(Query(), **rules)
        item_ids = text_ids(several(items, "item"), "item")
        with self._lock:
            profile = self._queries.profile(self._row(user))
            evidence = self._queries.evidence(profile, lists.wanted_for_rank(profile))
            return _listed(
                lists.rank(self._queries.view(), item_ids, evidence, self._clock(), query)
            )

    def predict(self, user: Id, item: Id) -> float:
        """The rating that the user would give now. An unknown user or item counts as average."""
        item_id = one_id(item, "item")
        with self._lock:
            row = self._engine.catalogue.rows.get(item_id, -1)
            return self._queries.predict(self._row(user), row)

    def export(self, user: Id) -> list[dict[str, Any]]:
        """The user's items, newest first, each with its `ts` and its `rating` or `weight`."""
        with self._lock:
            if (row := self._row(user)) < 0:
                return []
            past = self._queries.pasts(np.array([row], np.int32))[0]
            ids = self._engine.catalogue.ids
            values = map(float, past["value"].astype(str))  # 4.1, not float32's 4.0999999
            return [
                {"item": ids[item], "ts": ts, "rating" if rated else "weight": value}
                for (ts, item, _, rated, _), value in zip(past.tolist(), values, strict=True)
            ]

    def retrain(self) -> "Verdict":
        """Retrain the rating and taste models. Each is kept if it is as good as the live one.

        Other threads can learn and ask meanwhile.
        """
        with self._retraining:
            with self._lock:
                retraining = self._engine.begin_retrain()
            try:
                retraining.run()
                with self._lock:
                    return self._engine.finish_retrain()
            finally:
                with self._lock:
                    self._engine.abandon_retrain()

    def save(self, path: FilePath) -> None:
        """Write everything learned, and the settings, to one file, atomically."""
        with self._lock:
            meta, arrays = self._engine.state()
            snapshot.write(path, meta | {"shelves": json.dumps(self._shelves.tables())}, arrays)

    @classmethod
    def load(cls, path: FilePath, *, shard: Shard | None = None, **settings: Any) -> Self:
        """Open what `save` or a worker wrote, or one `shard` of it. `settings` replace its own."""
        meta, arrays = snapshot.read(path)
        meta = meta.get("engine", meta)
        recommender = cls.__new__(cls)
        recommender._shelves = Shelves(
            settings.pop("shelves", json.loads(meta.get("shelves", "{}")))
        )
        engine = Engine.restore(ModelSettings(**meta["settings"] | settings), meta, arrays)
        engine.narrow(shard or engine.learned.shard)
        recommender._start(engine)
        return recommender

    def _answer(self, user: Id | None, query: Query, wall_time: float) -> Answer:
        row = self._row(user)
        if row < 0 and user is not None:
            query = query._replace(user=one_id(user, "user"))
        return self._queries.answer(row, query, wall_time)

    def _row(self, user: Id | None) -> int:
        return int(self._rows([user]).item())

    def _rows(self, users: Sequence[Id | None]) -> Rows:
        """-1 for one who is not known, or None."""
        texts = (u if type(u) is str else "" if u is None else one_id(u, "user") for u in users)
        return self._engine.users.rows_of(list(texts))


def at_event_time(engine: Engine) -> Recommender:
    """For a replayed log: items expire by the engine's newest event, not by today's date."""
    recommender = Recommender.__new__(Recommender)
    recommender._start(engine, lambda: engine.now)
    return recommender


def _listed(answer: Answer) -> Listed:
    return list(zip(answer.items, answer.scores, strict=True))
