"""The reading side of a store, for one event loop."""

import asyncio
from collections.abc import Sequence
from typing import Any

import orjson

from freshrec.shard import Shard
from freshrec.store.formats import Heartbeat, Manifest
from freshrec.store.replica import Reload, Replica
from freshrec.store.store import Store

Values = list[bytes | None]

_BEHIND_SECONDS = 5.0  # a worker publishes a manifest at least every two seconds


class StoreReader:
    """Gathers the reads of concurrent requests into one round trip, and keeps item data current.

    Any method may raise `StoreOutage`. When the store is emptied, the last views stay in use.
    """

    def __init__(self, store: Store) -> None:
        self.keys = store.keys
        self.current: dict[int, Replica] = {}  # lineages that are being updated; each has a view
        self.newest: Replica | None = None  # the one of those that serves all other records
        self._link = store.keyspace.link()
        self._replicas: dict[int, Replica] = {}
        self._stamp: bytes | None = None
        self._reload = Reload()
        self._wanted: list[bytes] = []
        self._next: asyncio.Future[Values] | None = None
        self._trips: asyncio.Task[None] | None = None

    async def get(self, keys: Sequence[bytes] = ()) -> Values:
        """The values of `keys`. Afterwards the views are as new as those, unless slow to load."""
        if self._next is None:
            self._next = asyncio.get_running_loop().create_future()
            if self._trips is None:
                self._trips = asyncio.create_task(self._make_trips())
        start = len(self._wanted)
        self._wanted += keys
        return (await self._next)[start : start + len(keys)]

    async def replica(self, lineage: int) -> Replica | None:
        """A lineage with at least its catalogue loaded, unless the store no longer has it."""
        if replica := self.current.get(lineage):
            return replica
        if lineage not in self._replicas:
            await self.get()  # on a Cluster the record may have been read after the stamp
            if self._reload.running:
                await self._reload.wait(briefly=False)
        replica = self._replicas.get(lineage)
        if replica and not replica.has_catalogue:
            await replica.load_catalogue()
        return replica

    def replicas(self) -> list[Replica]:
        """Of every lineage in the store: those being updated first, and then the newest."""
        others = (each for key, each in self._replicas.items() if key not in self.current)
        return [*self.current.values(), *sorted(others, key=lambda each: -each.manifest.wall_time)]

    async def heartbeats(self) -> list[Heartbeat]:
        return list(map(Heartbeat.unpack, await self._link.call("HVALS", self.keys.heartbeats)))

    async def rejections(self) -> list[dict[str, Any]]:
        """The fields of each `Rejection`, newest first, with the message as text."""
        return list(map(orjson.loads, await self._link.call("LRANGE", self.keys.rejections, 0, -1)))

    async def awaits_upgrade(self) -> bool:
        """Whether an earlier format's records have yet to be written in ours."""
        return -1 in [await self._link.call("TTL", each.stamp) for each in self.keys.earlier]

    async def close(self) -> None:
        await self._link.close()

    async def _make_trips(self) -> None:
        """One trip at a time, so that the busier the server is, the more each one carries."""
        while (trip := self._next) is not None:
            keys, self._wanted, self._next = self._wanted, [], None
            try:
                values = await self._link.get([*keys, self.keys.stamp])
                if values[-1] != self._stamp:
                    if not self._reload.running:
                        self._reload.start(self._load(values[-1]))
                    await self._reload.wait(briefly=self.newest is not None)
                if not trip.done():
                    trip.set_result(values)
            except Exception as error:
                if not trip.done():
                    trip.set_exception(error)
        self._trips = None

    async def _load(self, stamp: bytes | None) -> None:
        manifests = list(map(Manifest.unpack, await self._link.call("HVALS", self.keys.manifests)))
        if manifests:
            lineages = {manifest.lineage for manifest in manifests}
            replicas = {}
            for manifest in manifests:
                replicas[manifest.lineage] = replica = self._replicas.get(
                    manifest.lineage
                ) or Replica(self._link, self.keys.lineage(manifest.lineage), manifest)
                replica.note(manifest, lineages)
            self._replicas = replicas
            current = [replicas[manifest.lineage] for manifest in _being_updated(manifests)]
            await asyncio.gather(*(replica.load_view() for replica in current))
            if current := [replica for replica in current if replica.view]:
                self.current = {replica.manifest.lineage: replica for replica in current}
                self.newest = current[0]
        self._stamp = stamp


def _being_updated(manifests: list[Manifest]) -> list[Manifest]:
    """The newest manifest, then each recent one whose partitions no newer one has taken over.

    Ages are counted from the newest, so all is as it was while every worker is down.
    """
    manifests = sorted(manifests, key=lambda manifest: -manifest.wall_time)
    current: list[Manifest] = []
    taken: set[tuple[Shard, int]] = set()
    for manifest in manifests:
        owned = [(manifest.progress.shard, each) for each in manifest.progress.owned]
        recent = manifests[0].wall_time - manifest.wall_time < _BEHIND_SECONDS
        if recent and owned and taken.isdisjoint(owned):
            current.append(manifest)
            taken.update(owned)
    return current or manifests[:1]
