"""The model together with the ids of its rows, and how it grows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
from xxhash import xxh3_64_intdigest

from freshrec.arrays import Hashes, Records, Rows
from freshrec.engine import idle, learn, model
from freshrec.engine.blend import leaders
from freshrec.engine.changes import Changes
from freshrec.engine.ratings import online
from freshrec.engine.showings.state import Showings
from freshrec.engine.signals import content, pair_table, taste
from freshrec.engine.signals.tokens import Vocabulary
from freshrec.engine.state import arrays, history, slots
from freshrec.engine.state.dedup import EventIds
from freshrec.engine.state.id_table import IdTable
from freshrec.engine.state.renumbering import Renumbering
from freshrec.engine.state.users import Users
from freshrec.engine.taste import refit
from freshrec.ranking.attributes import with_room
from freshrec.ranking.catalogue import Catalogue
from freshrec.settings.model import ModelSettings
from freshrec.shard import WHOLE

if TYPE_CHECKING:
    from freshrec.engine.retrain import Retrain


class State:
    def __init__(self, settings: ModelSettings, erasure_key: bytes) -> None:
        self.settings = settings
        self.model = model.create(settings)
        self.scratch = model.new_scratch(settings)
        self.shard = WHOLE  # the users who are kept for good
        self.awaited: dict[str, list[str]] = {}  # by account: as `carry` says
        self.users = Users(erasure_key)
        self.catalogue = Catalogue()
        self.attribute_sources: dict[str, Records] = {}  # by name, an `item_flags.SOURCE` a row
        self.item_ids = IdTable()  # the catalogue's, for finding many at once
        self.numbering = 0  # rises when item rows change; not stored
        self.vocabulary = Vocabulary(self.model.signals.content.token_keys)
        self.event_ids = EventIds(settings.id_horizon, settings.type_names)
        self.showings = Showings(settings)
        self.tallies = dict.fromkeys(("duplicates", "erased", "ignored", "operations"), 0)
        self.rejections: dict[str, int] = {}
        self.generation = 0
        self.retraining: Retrain | None = None
        self.version = 0  # rises at every change; not stored
        self.stays = np.array(settings.types_that_stay)
        self._orders, self._orders_version = leaders.new_orders(), 0
        self.model.clock["dislike_line"] = online.dislike_line(self.model.factors)
        self.use(self.model)

    @property
    def orders(self) -> leaders.Orders:
        if self._orders_version != self.version:
            self._orders.ready[:], self._orders_version = False, self.version
        return self._orders

    @property
    def room_for_items(self) -> int:
        return pair_table.MAX_ITEMS - len(self.catalogue)

    @property
    def sizes(self) -> tuple[int, ...]:
        """How many of each of `arrays.KINDS` are in use."""
        clock, places = self.model.clock[0], history.CHUNK * int(self.model.history.totals[0])
        held = int(clock["users"]), len(self.catalogue), places, len(self.vocabulary) + 1
        return *held, len(self.users), int(clock["idle_places"])

    def reject(self, reason: str) -> None:
        self.rejections[reason] = self.rejections.get(reason, 0) + 1

    def use(self, changed: model.Model, more_users: int = 0) -> None:
        """Go on with this model, which gets room for all that is in use."""
        self.model = changed
        users, items, _, *others = self.sizes
        sizes = [
            max(size, 1)
            for size in (users + more_users, items, len(changed.history.entries), *others)
        ]
        self.model, self.scratch = arrays.grown(changed, *sizes), arrays.grown(self.scratch, *sizes)
        self._room = arrays.room(self.model, self.scratch)
        self._user_arrays = [
            arrays.whole_rows(each)
            for name, each in arrays.walk(self.model)
            if arrays.kind_of(name) == "user" and each.size
        ]
        self.twins = idle.twins(self.model)
        self.version += 1

    def make_room(self, entries: int = 0, rows: Rows | None = None) -> None:
        """Fit the arrays to the ids given out, to so many new entries, and to these users."""
        users = 0
        if rows is not None:
            if len(self.users) > self._room["row"]:  # an interrupt came between ids and their room
                self.use(self.model)
            _, users, returning = slots.of_rows(self.model.slots, rows)
            users = min(users, len(self.users))  # a row may come many times
            entries += slots.MOST_IDLE_ENTRIES * returning
        larger, room = history.with_room(self.model.history, entries), self._room
        if (
            larger is not self.model.history
            or self.model.clock[0]["users"] + users > room["user"]
            or len(self.catalogue) > room["item"]
            or len(self.vocabulary) >= room["token"]
            or len(self.users) > room["row"]
        ):
            self.use(self.model._replace(history=larger), users)

    def add_users(self, user_ids: list[str]) -> Rows:
        """Give rows to ids that have none. One may come several times."""
        rows = self.users.add(user_ids)
        self.make_room()
        seeds, places = self.model.slots.row_records["seed"], np.arange(len(rows), dtype=np.uint64)
        seeds[rows] = places  # so that each id is hashed once
        once = np.flatnonzero(seeds[rows] == places)
        seeds[rows[once]] = _seeds([user_ids[place] for place in once.tolist()])
        return rows

    def add_items(self, item_ids: list[str]) -> Rows:
        """The same for items."""
        rows, known = self.item_ids.add(item_ids), len(self.catalogue)
        # Copies, as the few ids that are kept would leave holes in every later batch's memory.
        new_ids = self.item_ids[known:]
        for item_id in new_ids:
            self.catalogue.row_for(item_id)
        self.make_room()
        self.model.item_flags.item_records["seed"][known : len(self.catalogue)] = _seeds(new_ids)
        return rows

    def renumber_items(self, items: Renumbering) -> None:
        """Do for the catalogue what `compaction` does for the model."""
        catalogue, count = self.catalogue, len(items.numbers) - 1
        order = np.arange(items.kept, dtype=np.int32)
        order[items.targets] = items.sources
        catalogue.keep(order)
        self.item_ids = IdTable()
        self.item_ids.add(catalogue.ids)
        self.attribute_sources = {
            name: with_room(sources, count, 0)[order]
            for name, sources in self.attribute_sources.items()
            if len(sources)
        }
        self.read_vocabulary(self.model)
        self.numbering += 1

    def read_vocabulary(self, source: model.Model) -> None:
        held = source.signals.content
        self.vocabulary = Vocabulary(held.token_keys[: held.totals[content.TOKENS] + 1])

    def slots_of(self, rows: Rows) -> Rows:
        """Negative for a user who has none, and for a row of -1."""
        return slots.of_rows(self.model.slots, rows)[0]

    def wake(self, rows: Rows) -> Rows:
        """The slots of these users, which they get for good."""
        self.make_room(1, rows)
        idle.wake_all(self.model, rows)
        return self.slots_of(rows)

    @contextmanager
    def awake(self, rows: Rows) -> Iterator[Rows]:
        """The slots of these users. Idle ones have theirs only within the block, to be read."""
        users, lacking, _ = slots.of_rows(self.model.slots, rows)
        if not lacking:
            yield users
            return
        wanted = np.unique(rows[(users < 0) & (rows >= 0)]).astype(np.int32)
        self.make_room(0, wanted)
        clock, totals = self.model.clock.copy(), self.model.history.totals.copy()
        places, _ = slots.idle_places(self.model.slots, wanted)
        idle.wake_all(self.model, wanted)
        try:
            yield self.slots_of(rows)
        finally:
            held, first = self.model, int(clock[0]["users"])
            history.unindex_from(held.history, history.CHUNK * int(totals[0]))
            lent = np.arange(first, first + len(wanted), dtype=np.int32)
            idle.move_out(held, self.twins, lent, places)
            self.blank_users(slice(first, first + len(wanted)))
            held.history.links[totals[0] : held.history.totals[0]] = 0
            held.history.totals[:], held.clock[:] = totals, clock

    def release(self, rows: Rows) -> bool:
        """Drop these users' histories, and leave the shared counts. True if any had a slot.

        Then `compaction.close_slots` must follow.
        """
        held, users = self.model.slots, self.slots_of(rows)
        places, _ = slots.idle_places(held, rows[users < -1])
        for _, each in self.twins:
            each[places] = np.zeros(1, each.dtype)
        held.idle_rows[places] = held.user_rows[users[users >= 0]] = 0
        held.row_records["place"][rows] = 0
        self.model.clock["idle_gaps"] += len(places)
        return bool((users >= 0).any())

    def drop(self, rows: Rows, changes: Changes) -> None:
        """Give up the rows of users who hold nothing more."""
        self.users.drop(rows)
        self.showings.set_shard(self.shard)
        self.showings.expire(rows)
        self.model.slots.row_records[rows] = 0
        changes.freed += rows.tolist()
        self.version += 1

    def learn(self, events: learn.Events, start: int, stop: int) -> None:
        done, model = start, self.model
        while done < stop:
            done = learn.learn(model, self.scratch, events, done, stop)
            if model.clock[0]["events"] >= model.signals.taste.counters[taste.NEXT_FIT]:
                refit.run(model)
        self.version += 1
        if self.retraining:
            rated = start + np.flatnonzero(~np.isnan(events.errors[start:stop]))
            users = self.slots_of(events.users[rated])
            self.retraining.ratings.note(
                users, events.items[rated], events.ratings[rated], events.times[rated]
            )

    def blank_users(self, users: int | slice) -> None:
        for each in self._user_arrays:
            each[users] = np.zeros((), each.dtype)

    def seeds(self) -> tuple[Hashes, Hashes]:
        """By slot, and by item row."""
        items = self.model.item_flags.item_records["seed"][: len(self.catalogue)]
        return self.model.user_seeds[: self.sizes[0]], np.ascontiguousarray(items)


def _seeds(ids: list[str]) -> Hashes:
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, ids)), np.uint64, len(ids))
