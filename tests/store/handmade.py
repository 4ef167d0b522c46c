"""Item data and records with known contents, made without the engine."""

import asyncio
import math
import time

import numpy as np
import orjson

from freshrec.log import encode_position
from freshrec.ranking import documents
from freshrec.ranking.catalogue import Catalogue
from freshrec.ranking.records import MODES, PAST, Profile, candidate
from freshrec.ranking.view import ItemFactors, Shared, View, best
from freshrec.store import Guard, Lineage, Progress, keys
from freshrec.store.reader import StoreReader


def guard_of(store, seconds=math.inf):
    return Guard(store.epoch(), time.monotonic() + seconds)


def read(store, ask):
    """The result of `await ask(reading)` on a new reading side."""

    async def run():
        reading = StoreReader(store)
        try:
            await reading.get()
            return await ask(reading)
        finally:
            await reading.close()

    return asyncio.run(run())


class Publisher:
    """One lineage. Items are in falling order of every shared score."""

    def __init__(self, store, item_ids, owned=(0,), partitions=1):
        self.store, self.lineage, self.catalogue = store, Lineage(store), Catalogue()
        self.owned, self.partitions = owned, partitions
        self.generation = 0
        self.hidden = []
        for item_id in item_ids:
            self.catalogue.row_for(item_id)

    def view(self):
        scores = -np.arange(len(self.catalogue), dtype=np.float32) / 1024
        leaders = best(np.ones(len(scores), np.bool_), scores, 300).astype(np.int32)
        closing = self.catalogue.rows_of(self.hidden)
        shared = Shared(
            *(
                1000.0,
                np.tile(scores, (MODES, 1)),
                np.tile(leaders, (MODES, 1)),
                scores + 9,
                scores + 9,
            ),
            *(closing, np.zeros(len(closing)), 600.0, False, None),
        )
        return View(self.catalogue, shared)

    def factors(self):
        """The vector [1] rates an item at 100 * generation + row, and an unknown user at 0."""
        vectors = 100 * self.generation + np.arange(len(self.catalogue) + 1, dtype=np.float32)
        return ItemFactors(vectors[:, None], np.zeros(1, np.float32), 0.0, 1e6, 1)

    def publish(
        self,
        *,
        guard=None,
        parts=True,
        offset=0,
        items_offset=None,
        swept=(),
        wall_time=None,
        changed_pages=(),
    ):
        position = encode_position({("ratings", 0): offset})
        of_items = items_offset and encode_position({("ratings", 0): items_offset})
        guard, lineage = guard or guard_of(self.store), self.lineage
        if parts:
            lineage.upload_catalogue(guard, self.catalogue, changed_pages)
            self.upload(guard, keys.SHARED, self.view().shared)
            self.upload(guard, keys.matrix_part("factors", self.generation), self.factors())
        progress = Progress(position, self.partitions, self.owned, swept, None, of_items)
        lineage.publish(guard, self.generation, progress, wall_time or time.time())
        return self

    def upload(self, guard, part, value):
        self.store.keyspace.send(guard, self.lineage.part_writes(part, value))()

    def write(self, user_id, *, likes=(), has=(), guard=None):
        """A user whose candidates are `likes`, best first."""
        candidates = np.zeros(len(likes), candidate(0))
        candidates["item"] = self.catalogue.rows_of(likes)
        candidates["scores"] = (125 - 10 * np.arange(len(likes)))[:, None]
        history = np.zeros(len(has), PAST)
        history["item"], history["value"] = self.catalogue.rows_of(has), 1
        short = (
            candidates,
            candidates,
            np.empty(0, PAST),
            np.zeros(1, np.int32),
            np.ones(1, np.float32),
        )
        older = self.catalogue.rows_of(has)
        head = 1000.0, -1, False, len(has), candidates.itemsize
        profile = Profile.pack(*head, *map(np.ndarray.tobytes, short), b"", b"", older.tobytes())
        listed = orjson.dumps([(item_id, 1.0) for item_id in likes])
        (recs,) = documents.recommendations([listed], 1000.0, 1000.0)
        (similar,) = documents.neighbours([(b"[]", 0, b"[]")], 1000.0, 1000.0)
        user = [user_id], recs, similar, profile, history.tobytes()
        self.lineage.write(guard or guard_of(self.store), self.generation, [user])
        return self
