"""A reader's copy of one lineage's item data, which reloads only the parts that changed."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from freshrec.arrays import Rows
from freshrec.ranking.attributes import Column
from freshrec.ranking.catalogue import Catalogue
from freshrec.ranking.view import Shared, View, unpack_fields
from freshrec.store import keys, patches
from freshrec.store.backends.keyspace import Link, StoreError
from freshrec.store.formats import Manifest

Matrix = TypeVar("Matrix")

PATIENCE_SECONDS = 0.25
"""How long a request waits for newer item data before it makes do with what is loaded."""

_PAGES_A_READ = 16


class Reload:
    """One load at a time, which goes on in the background when it takes too long."""

    def __init__(self) -> None:
        self._task: asyncio.Future[None] | None = None
        self._patience_ends = 0.0

    @property
    def running(self) -> bool:
        return self._task is not None and not self._task.done()

    def start(self, load: Awaitable[None]) -> None:
        self._task = asyncio.ensure_future(load)
        self._task.add_done_callback(_overlook_outage)
        self._patience_ends = asyncio.get_running_loop().time() + PATIENCE_SECONDS

    async def wait(self, *, briefly: bool) -> None:
        if self._task is None:
            return
        if not briefly:
            await self._task
        elif (left := self._patience_ends - asyncio.get_running_loop().time()) > 0:
            await asyncio.wait([self._task], timeout=left)


def _overlook_outage(task: asyncio.Future[None]) -> None:
    """The next request tries again, and reports the outage if it lasts."""
    if not task.cancelled() and not isinstance(task.exception(), StoreError):
        task.result()


class _Loaded(NamedTuple):
    version: Sequence[int]  # as in `Manifest.parts`; a later one is greater
    fields: list[Any]


class Replica:
    def __init__(self, link: Link, key: bytes, manifest: Manifest) -> None:
        self.manifest = manifest  # the latest that was seen
        self.catalogue = Catalogue()
        self.view: View | None = None
        self.viewed = manifest  # the manifest that `view` goes with
        self._link = link
        self._key = key
        self._lock = asyncio.Lock()
        self._pages: list[int] = []  # their versions
        self._parts: dict[str, _Loaded] = {}
        self._catalogued = 0  # the version of the last manifest whose pages were all loaded
        self._matrices: dict[str, Any] = {}  # by part
        self._reloads: dict[str, Reload] = {}  # of those
        self._rows: dict[int, tuple[int, Rows]] = {}

    @property
    def has_catalogue(self) -> bool:
        return self._catalogued >= self.manifest.version

    def note(self, manifest: Manifest, lineages: set[int]) -> None:
        """Take note of a manifest, and let go of what the store has let go of."""
        if manifest.version > self.manifest.version:  # a failover may bring back an older one
            self.manifest = manifest
        for part in self._reloads.keys() - self.manifest.parts.keys():
            del self._reloads[part]
            self._matrices.pop(part, None)
            self._parts.pop(part, None)
        for lineage in self._rows.keys() - lineages:
            del self._rows[lineage]

    async def load_view(self) -> None:
        async with self._lock:
            manifest, shared = self.manifest, self.view.shared if self.view else None
            if shared is None or manifest.parts[keys.SHARED] != self.viewed.parts[keys.SHARED]:
                # Scores must not run ahead of the catalogue, so they come with their manifest.
                if not (found := await self._read_part(keys.SHARED)):
                    return
                manifest, shared = found[0], Shared(*found[1])
            attributes = (part for part in manifest.parts if part.startswith(keys.ATTRIBUTE))
            stale = [part for part in attributes if self._lacks(part, manifest)]
            for part in stale:
                if not (found := await self._read_part(part)):
                    return
                self.catalogue.attributes[found[1][0]] = Column(*found[1][1:])
            changed = bool(stale) or manifest.pages != self._pages
            if not await self._load_pages(manifest):
                return
            if changed or not self.view or shared is not self.view.shared:
                self.view = View(self.catalogue, shared)
            self.viewed = manifest

    async def load_catalogue(self) -> None:
        async with self._lock:
            await self._load_pages(self.manifest)

    async def matrix(
        self, name: str, kind: Callable[..., Matrix], generation: int, *, fresh: bool = True
    ) -> Matrix | None:
        """One of `Publication.matrices` as a `kind`, unless the store lacks that generation's."""
        return await self.part(keys.matrix_part(name, generation), kind, fresh=fresh)

    async def part(
        self, part: str, kind: Callable[..., Matrix], *, fresh: bool = True
    ) -> Matrix | None:
        """A part as a `kind`, unless the store lacks it.

        It is loaded at its first use. With `fresh`, a newer version is briefly waited for, and
        otherwise that loads in the background.
        """
        if part not in self.manifest.parts:
            return None
        loaded = self._matrices.get(part)
        if loaded is None or self._lacks(part, self.manifest):
            reload = self._reloads.setdefault(part, Reload())
            if not reload.running:
                reload.start(self._load_matrix(part, kind))
            if fresh or loaded is None:
                await reload.wait(briefly=loaded is not None)
                loaded = self._matrices.get(part)
        return loaded

    def rows_from(self, other: Self) -> Rows:
        """As `View.rows_from`. Rows never change, so only those still missing are looked up."""
        size, rows = self._rows.get(other.manifest.lineage, (0, np.full(1, -1, np.int32)))
        ids = other.catalogue.ids
        if size != len(self.catalogue) or len(rows) <= len(ids):
            rows = np.pad(rows, (0, len(ids) + 1 - len(rows)), constant_values=-1)
            missing = np.flatnonzero(rows[:-1] < 0)
            rows[missing] = self.catalogue.rows_of(map(ids.__getitem__, missing.tolist()))
            self._rows[other.manifest.lineage] = len(self.catalogue), rows
        return rows

    async def _load_pages(self, manifest: Manifest) -> bool:
        """False if the store has lost them."""
        numbers = [
            number
            for number, version in enumerate(manifest.pages)
            if number >= len(self._pages) or version > self._pages[number]
        ]
        for start in range(0, len(numbers), _PAGES_A_READ):
            some = numbers[start : start + _PAGES_A_READ]
            pages = await self._read(*map(keys.catalogue_field, some))
            for number, page in zip(some, pages, strict=True):
                if page is None:
                    return False
                self.catalogue.load_page(number, page)
                self._pages[number : number + 1] = [manifest.pages[number]]
                await asyncio.sleep(0)  # a page takes a millisecond or two
        self._catalogued = manifest.version
        return True

    async def _load_matrix(self, part: str, kind: Callable[..., object]) -> None:
        if (found := await self._read_part(part)) and part in self._reloads:
            self._matrices[part] = kind(*found[1])
        elif part not in self._reloads:
            self._parts.pop(part, None)

    def _lacks(self, part: str, manifest: Manifest) -> bool:
        return part not in self._parts or list(self._parts[part].version) < [*manifest.parts[part]]

    async def _read_part(self, part: str) -> tuple[Manifest, list[Any]] | None:
        """The fields of the newest version, with its manifest. None if the store has lost it."""
        manifest, broken = self.manifest, None
        fields = await self._patched(part, manifest, self._parts.get(part))
        while fields is None:  # again if a newer version replaces this one meanwhile
            packed, first = await self._read(keys.MANIFEST, part.encode())
            if packed is None or first is None:
                return None
            manifest = Manifest.unpack(packed)
            if manifest.parts.get(part) in (None, broken):
                return None
            broken = manifest.parts[part]
            fields = await self._patched(part, manifest, await self._whole(part, manifest, first))
        self._parts[part] = _Loaded(manifest.parts[part], fields)
        return manifest, fields

    async def _whole(self, part: str, manifest: Manifest, first: bytes) -> _Loaded | None:
        (version, count, _), pages = manifest.parts[part], [first]
        for field in keys.later_fields(part, version, count):
            if (page := (await self._read(field))[0]) is None:
                return None
            pages.append(page)
        packed, pages = b"".join(pages), []
        return _Loaded((version, count, 0), unpack_fields(packed))

    async def _patched(
        self, part: str, manifest: Manifest, held: _Loaded | None
    ) -> list[Any] | None:
        """What the manifest names, if the store has patches that lead there from `held`."""
        version, _, count = manifest.parts.get(part, (0, 0, 0))
        if not held or held.version[0] != version or held.version[2] > count:
            return None
        wanted = keys.patch_fields(part, version, count, held.version[2])
        found = await self._read(*wanted) if wanted else []
        return None if None in found else patches.applied(held.fields, filter(None, found))

    async def _read(self, *fields: bytes) -> list[bytes | None]:
        values: list[bytes | None] = await self._link.call("HMGET", self._key, *fields)
        return values
