"""What one worker process writes in its own numbering of items."""

import math
import secrets
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count, islice
from typing import Any

from freshrec.ranking.catalogue import Catalogue
from freshrec.ranking.view import pack_fields
from freshrec.shard import WHOLE
from freshrec.store import keys
from freshrec.store.backends.keyspace import Command, Confirm, Expected, Guard, StoreLost
from freshrec.store.formats import HEADER, LIVE_SECONDS, Manifest, Progress, whole
from freshrec.store.store import Store

UserDocuments = tuple[Sequence[str], bytes | None, bytes | None, bytes | None, bytes | None]
"""A user's id and aliases, then the values: recs, similar users, profile and older history.

Aliases get only the first two, and an empty id gets nothing. An empty history is removed from the
store. None leaves the stored value, here and below.
"""

ItemDocuments = tuple[str, bytes | None, bytes | None]
"""An item's id, its public neighbours and its private record."""

PART = 64
"""How many users or items `Lineage.send` sends before it takes more."""

PAGE_BYTES = 1 << 20

_ABANDONED_SECONDS = 3 * LIVE_SECONDS
_UNPUBLISHED_MILLISECONDS = 600_000


class Lineage:
    """Make a new one whenever the rows of items may have changed. For one thread.

    Item data is first uploaded, which may take long, and then published in one step.
    After a `StoreLost` all of it must be uploaded again. Readers prefer the newest lineage,
    so publish only once caught up. Every method may raise a `StoreError`.
    """

    def __init__(self, store: Store, former: "Lineage | None" = None) -> None:
        """`former` is the one that this process has written until now."""
        self.id = 1 + secrets.randbelow(2**32 - 1)
        self._former: set[int] = {former.id, *former._former} if former else set()
        self._store = store
        self._key = store.keys.lineage(self.id)
        self._field = b"%d" % self.id
        self._versions = count(1)
        self._stored: Manifest | None = None
        self._epoch = ""  # of `_stored`
        self._pages: list[int] = []  # this and the next are for the next manifest
        self._parts: dict[str, Sequence[int]] = {}
        self._along: dict[bytes, bytes] = {}  # first pages and patches, which go with it
        self._fields: set[bytes] = set()  # of parts, that the store may have

    def upload_catalogue(self, guard: Guard, catalogue: Catalogue, pages: Iterable[int]) -> None:
        """Send these pages of the catalogue, and those that were never sent."""
        numbers = sorted({*pages, *range(len(self._pages), catalogue.pages)})
        writes = (self._page_write(keys.catalogue_field(n), catalogue.page(n)) for n in numbers)
        if numbers:  # no other worker writes these, so they need no lease
            self._store.keyspace.send(guard._replace(lease_until=math.inf), writes)()
        version = next(self._versions)
        for number in numbers:
            self._pages[number : number + 1] = [version]

    def part_writes(self, part: str, value: Sequence[Any]) -> Generator[list[Command], None, None]:
        """The writes that send a NamedTuple of arrays in pages. Others may come between them.

        Once all are taken, the next `publish` gives readers this version.
        """
        packed, version = pack_fields(value), next(self._versions)
        del value  # it may be large
        starts = range(PAGE_BYTES, len(packed), PAGE_BYTES)
        fields = keys.later_fields(part, version, 1 + len(starts))
        try:
            for field, start in zip(fields, starts, strict=True):
                yield self._page_write(field, packed[start : start + PAGE_BYTES])
        finally:
            self._fields.update(fields, [part.encode()])
        self._parts[part] = version, 1 + len(starts), 0
        self._along[part.encode()] = packed[:PAGE_BYTES]

    def patch(self, part: str, patch: bytes) -> None:
        """Add one of `patches.make` to a part, with the next `publish`."""
        version, pages, count = self._parts[part]
        (field,) = keys.patch_fields(part, version, count + 1, count)
        self._parts[part], self._along[field] = (version, pages, count + 1), patch
        self._fields.add(field)

    def drop(self, part: str) -> None:
        """Delete a part with the next `publish`."""
        self._parts.pop(part, None)

    def publish(self, guard: Guard, generation: int, progress: Progress, wall_time: float) -> None:
        """Write a manifest that names what has been uploaded, and delete what that replaces.

        Call it before the first `write` of a share or a generation, and then at least every two
        seconds.
        """
        contents = list(self._pages), dict(self._parts)
        manifest = Manifest(
            self.id, next(self._versions), wall_time, generation, *contents, progress
        )
        packed, needed = manifest.pack(), set(map(str.encode, self._parts))
        for part, (version, pages, patches) in self._parts.items():
            needed.update(keys.later_fields(part, version, pages))
            needed.update(keys.patch_fields(part, version, patches))
        fields = {field: page for field, page in self._along.items() if field in needed}
        fields |= {keys.ID: self._field, keys.MANIFEST: packed}
        commands: list[Command] = [("HSET", self._key, *each) for each in fields.items()]
        commands += [("HDEL", self._key, field) for field in self._fields - needed]
        commands += [
            ("PERSIST", self._key),
            ("HSET", self._store.keys.manifests, self._field, packed),
            self._new_stamp(),
        ]
        if last := self._stored:
            handed_over = set(last.progress.owned) - set(progress.owned)
            handovers = self._store.keys.handovers
            commands += [
                ("HSET", handovers, progress.shard.named(str(each)).encode(), last.pack())
                for each in handed_over
            ]
        # The others collect a lineage that is silent for long, and it may wake after all.
        published = guard.epoch == self._epoch
        still_there = Expected(self._key, keys.ID, self._field) if published else None
        try:
            self._store.keyspace.write(guard, commands, still_there)
        except StoreLost:
            self._epoch = ""
            raise
        self._stored, self._epoch = manifest, guard.epoch
        self._fields, self._along = needed, {}

    def write(
        self,
        guard: Guard,
        generation: int,
        users: Iterable[UserDocuments] = (),
        items: Iterable[ItemDocuments] = (),
    ) -> None:
        """`send` these, and wait for the store."""
        self.send(guard, generation, users, items)()

    def send(
        self,
        guard: Guard,
        generation: int,
        users: Iterable[UserDocuments] = (),
        items: Iterable[ItemDocuments] = (),
    ) -> Confirm:
        """Begin to set every key of these users and items. They may be computed as they are taken.

        With a guard `when_full`, only replace the public lists that are there.
        """
        parts = self._commands(HEADER.pack(self.id, generation), iter(users), iter(items))
        if guard.when_full:
            parts = map(self._replacing, parts)
        return self._store.keyspace.send(guard, parts)

    def collect(self, guard: Guard, wall_time: float, generation: float = math.inf) -> None:
        """Drop the item data that no record needs. Call it now and then; it is cheap.

        Once the live workers' `Progress.swept` cover a shard, its silent and former lineages
        go. With the next `publish` so do this one's generations before `generation`, the oldest
        that a record may name. Once they cover all, the stamps of earlier formats get an expiry,
        which tells readers that this format is complete.
        """
        store = self._store
        store.drop_old_heartbeats(wall_time)
        packed = store.keyspace.call("HVALS", store.keys.manifests)
        manifests = {data: Manifest.unpack(data) for data in packed}
        self._former &= {each.lineage for each in manifests.values()}
        live = [
            each.progress
            for each in manifests.values()
            if wall_time - each.wall_time < LIVE_SECONDS and each.lineage not in self._former
        ]
        swept = [each._replace(owned=each.swept) for each in live]
        if not self._stored or not whole(swept, self._stored.progress.shard):
            return
        if whole(swept, WHOLE):
            store.expire(guard, [each.stamp for each in store.keys.earlier])
        for part in list(self._parts):
            if float(part.partition(":")[2] or "inf") < min(generation, self._stored.generation):
                self.drop(part)
        for data, manifest in manifests.items():
            silent = wall_time - manifest.wall_time > _ABANDONED_SECONDS
            silent |= manifest.lineage in self._former
            if manifest.lineage != self.id and silent and whole(swept, manifest.progress.shard):
                key, field = store.keys.lineage(manifest.lineage), b"%d" % manifest.lineage
                drop = [("UNLINK", key), ("HDEL", store.keys.manifests, field), self._new_stamp()]
                with suppress(StoreLost):  # it woke, or another worker was quicker
                    store.keyspace.write(guard, drop, Expected(store.keys.manifests, field, data))

    def _page_write(self, field: bytes, page: bytes) -> list[Command]:
        # Nobody would collect the pages of a worker that dies before its first manifest.
        expiry = [] if self._stored else [("PEXPIRE", self._key, _UNPUBLISHED_MILLISECONDS)]
        return [("HSET", self._key, field, page), *expiry]

    def _replacing(self, commands: list[Command]) -> list[Command]:
        names = self._store.keys
        public = names.recs, names.similar_users, names.similar
        words = [word for name, *rest in commands if name == "MSET" for word in rest]
        pairs = zip(words[::2], words[1::2], strict=True)
        return [("SET", key, value, "XX") for key, value in pairs if key.startswith(public)]

    def _commands(
        self, header: bytes, users: Iterator[UserDocuments], items: Iterator[ItemDocuments]
    ) -> Iterator[list[Command]]:
        names = self._store.keys
        while True:
            command: list[str | bytes] = ["MSET"]
            unwanted: list[str | bytes] = ["UNLINK"]
            some_users, some_items = list(islice(users, PART)), list(islice(items, PART))
            if not some_users and not some_items:
                return
            for user_ids, recs, similar, profile, history in some_users:
                for user_id in map(str.encode, filter(None, user_ids)):
                    if recs:
                        command += names.recs + user_id, recs
                    if similar:
                        command += names.similar_users + user_id, similar
                if user_id := user_ids[0].encode():
                    if profile:
                        command += names.profile + user_id, header + profile
                    if history:
                        command += names.history + user_id, header + history
                    elif history is not None:
                        unwanted.append(names.history + user_id)
            for item_id, similar, record in some_items:
                if similar:
                    command += names.similar + item_id.encode(), similar
                if record:
                    command += names.item + item_id.encode(), header + record
            if commands := [each for each in (command, unwanted) if len(each) > 1]:
                yield list(commands)

    def _new_stamp(self) -> Command:
        return "SET", self._store.keys.stamp, secrets.token_bytes(8)
