"""The model together with the ids of its rows, and how it grows."""

from typing import TYPE_CHECKING

import numpy as np
from xxhash import xxh3_64_intdigest

from freshrec.arrays import Hashes, Records
from freshrec.engine import learn, model
from freshrec.engine.blend import leaders
from freshrec.engine.ratings import online
from freshrec.engine.showings.state import Showings
from freshrec.engine.signals import pair_table, taste
from freshrec.engine.signals.tokens import Vocabulary
from freshrec.engine.state import arrays, history
from freshrec.engine.state.dedup import EventIds
from freshrec.engine.state.id_index import IdIndex
from freshrec.engine.state.users import Users
from freshrec.engine.taste import refit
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
        self.users = Users(erasure_key)
        self.catalogue = Catalogue()
        self.attribute_sources: dict[str, Records] = {}  # by name, an `item_flags.SOURCE` a row
        self.item_index = IdIndex()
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
        self._seeded = (0, 0)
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
    def sizes(self) -> tuple[int, int, int, int]:
        """How many of each of `arrays.KINDS` are in use."""
        places = history.CHUNK * int(self.model.history.totals[0])
        return len(self.users), len(self.catalogue), places, len(self.vocabulary) + 1

    def reject(self, reason: str) -> None:
        self.rejections[reason] = self.rejections.get(reason, 0) + 1

    def use(self, changed: model.Model) -> None:
        """Go on with this model, which gets room for all that is in use."""
        users, items, _, tokens = self.sizes
        sizes = max(users, 1), max(items, 1), max(len(changed.history.entries), 1), tokens
        self.model, self.scratch = arrays.grown(changed, *sizes), arrays.grown(self.scratch, *sizes)
        self._room = arrays.room(self.model, self.scratch)
        self._user_arrays = [
            each for name, each in arrays.walk(self.model) if arrays.kind_of(name) == "user"
        ]
        self.version += 1

    def make_room(self, events: int) -> None:
        """Fit the arrays to the ids given out so far, and to this many new history entries."""
        users, items, room = len(self.users), len(self.catalogue), self._room
        larger = history.with_room(self.model.history, events)
        full = users > room[0] or items > room[1] or len(self.vocabulary) >= room[3]
        if full or larger is not self.model.history:
            self.use(self.model._replace(history=larger))
        old_users, old_items = self._seeded
        if users > old_users:
            self.model.user_seeds[old_users:users] = _seeds(self.users.ids[old_users:])
        if items > old_items:
            seeds = self.model.item_flags.item_records["seed"]
            seeds[old_items:items] = _seeds(self.catalogue.ids[old_items:])
        self._seeded = users, items

    def admit_all(self) -> None:
        """Start every row that has an id, as an operation needs before it touches one."""
        self.make_room(1)
        learn.admit(self.model, len(self.users) - 1, len(self.catalogue) - 1)

    def learn(self, events: learn.Events, start: int, stop: int) -> None:
        done, model = start, self.model
        while done < stop:
            done = learn.learn(model, self.scratch, events, done, stop)
            if model.clock[0]["events"] >= model.signals.taste.counters[taste.NEXT_FIT]:
                refit.run(model)
        self.version += 1
        if self.retraining:
            rated = start + np.flatnonzero(~np.isnan(events.errors[start:stop]))
            self.retraining.ratings.note(
                events.users[rated], events.items[rated], events.ratings[rated], events.times[rated]
            )

    def blank_user(self, row: int) -> None:
        for each in self._user_arrays:
            each[row] = 0

    def seeds(self) -> tuple[Hashes, Hashes]:
        items = self.model.item_flags.item_records["seed"][: len(self.catalogue)]
        return self.model.user_seeds[: len(self.users)], np.ascontiguousarray(items)


def _seeds(ids: list[str]) -> Hashes:
    """0 for a row that was given up."""
    seeds = np.fromiter(map(xxh3_64_intdigest, map(str.encode, ids)), np.uint64, len(ids))
    return np.where(seeds == xxh3_64_intdigest(b""), np.uint64(0), seeds)
