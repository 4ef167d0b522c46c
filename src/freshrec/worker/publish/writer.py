"""Compute users' and items' documents, and send those that the store does not have yet."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise, repeat, starmap
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh32_intdigest

from freshrec.arrays import Doubles, Flags, Rows
from freshrec.engine.engine import Engine
from freshrec.engine.query.documents import IDLE_SECONDS, Publication
from freshrec.engine.state.arrays import with_room
from freshrec.metrics.worker import WorkerMetrics
from freshrec.ranking.documents import without_times
from freshrec.store import Confirm, Guard, Lineage, StoreError
from freshrec.store.lineage import PART
from freshrec.worker.clock import Clock
from freshrec.worker.group.lease import NO_TERM, Term

_ENTRIES = 100_000  # of history in one write, which must reach the store well within its lease
_COMPUTED_AT_ONCE = 4 * PART  # rows
_UNKNOWN = 0
_MENDING_SECONDS = 86_400  # a digest holds for so long, since Redis may have evicted the key
_GOLDEN_RATIO = 0.6180339887

Digests = NDArray[np.uint32]
Values = Sequence[bytes]


class Writer(ABC):
    """It keeps a digest of what each of a row's groups of keys holds."""

    kind: ClassVar[Literal["user", "item"]]
    groups: ClassVar[int]

    def __init__(
        self, publication: Publication, lineage: Lineage, clock: Clock, metrics: WorkerMetrics
    ) -> None:
        self.term = NO_TERM
        self._engine: Engine = publication.engine
        self._publication, self._clock, self._metrics = publication, clock, metrics
        self.use(lineage)

    def use(self, lineage: Lineage) -> None:
        """Go on in another lineage, of which the store has nothing."""
        self._lineage = lineage
        self._stored = np.zeros((0, self.groups), np.uint32)

    @abstractmethod
    def __len__(self) -> int:
        """The number of rows."""

    @abstractmethod
    def owns(self, term: Term, rows: Rows) -> Flags:
        """Whether each row has keys that are the term's to write."""

    def ages(self, rows: Rows) -> Doubles:
        """The event time since each row's last event."""
        return np.maximum(self._engine.now - self._last_times(rows), 0)

    def are_idle(self, rows: Rows) -> Flags:
        return self.ages(rows) > IDLE_SECONDS

    def forget(self, rows: Rows) -> None:
        """The store may hold anything for these."""
        self._stored[rows[rows < len(self._stored)]] = _UNKNOWN

    def send(self, guard: Guard, rows: Rows, hurried: bool = False) -> tuple[int, Confirm]:
        """Begin to write the first of `rows`, at least one, and say how many.

        Many are computed in parts, so that the store works while we do. What is `hurried` may lack
        some of the effect of the last events, and must be written again.
        """
        rows, wall_time = self._first(rows), self._clock.wall()
        self._stored = with_room(self._stored, len(self))
        if guard.when_full:  # only some keys are written then
            self.forget(rows)
        days = (wall_time / _MENDING_SECONDS + rows * _GOLDEN_RATIO % 1).astype(np.uint32)
        digests, changed = self._stored[rows], np.zeros(len(rows), np.bool_)

        def news(part: slice) -> Iterator[Any]:
            documents = self._documents(rows[part], hurried)
            new = np.maximum(self._digests(documents) ^ days[part, None], _UNKNOWN + 1)
            wanted = new != digests[part]
            self._stored[rows[part]] = np.where(wanted, _UNKNOWN, new)  # if the write fails
            digests[part], changed[part] = new, wanted.any(axis=1)
            return self._reduced(documents, wanted)

        confirm_sent = self._send(guard, chain.from_iterable(map(news, _parts(len(rows)))))
        if not guard.when_full:
            self._stored[rows] = digests

        def confirm() -> None:
            try:
                confirm_sent()
            except StoreError:
                self.forget(rows[changed])
                raise
            if not guard.when_full:
                self._metrics.count("written_lists", self.kind, int(changed.sum()))

        return len(rows), confirm

    def _first(self, rows: Rows) -> Rows:
        return rows

    @abstractmethod
    def _last_times(self, rows: Rows) -> Doubles: ...

    @abstractmethod
    def _documents(self, rows: Rows, hurried: bool) -> list[tuple[Any, ...]]:
        """A column for the ids, and one for each kind of key."""

    @abstractmethod
    def _digests(self, documents: list[tuple[Any, ...]]) -> Digests:
        """By row and group."""

    @abstractmethod
    def _reduced(self, documents: list[tuple[Any, ...]], wanted: Flags) -> Iterator[Any]:
        """Each row's documents, with None for those of a group that is not `wanted`."""

    @abstractmethod
    def _send(self, guard: Guard, documents: Iterator[Any]) -> Confirm: ...


class UserWriter(Writer):
    """The groups are the list with the profile, the similar users, and the older history."""

    kind, groups = "user", 3

    def __len__(self) -> int:
        return len(self._engine.users)

    def owns(self, term: Term, rows: Rows) -> Flags:
        """Any id with public lists counts, so an account may have several owners."""
        hashes = self._engine.user_hashes(rows)
        flags: Flags = term.owns_hashes(hashes) & (hashes != 0)
        if term.owned and not term.owns_all and (aliases := self._engine.users.aliases):
            others = np.flatnonzero(~flags)
            for place, row in zip(others.tolist(), rows[others].tolist(), strict=True):
                if row in aliases:
                    flags[place] = any(map(term.owns, self._publication.public_ids(row)))
        return flags

    def _first(self, rows: Rows) -> Rows:
        return rows[: np.cumsum(self._engine.history_lengths(rows)).searchsorted(_ENTRIES) + 1]

    def _last_times(self, rows: Rows) -> Doubles:
        return self._engine.last_times(rows)

    def _documents(self, rows: Rows, hurried: bool) -> list[tuple[Any, ...]]:
        found = self._publication.users(rows, self._clock.wall(), hurried=hurried)
        return list(zip(*found, strict=True))

    def _digests(self, documents: list[tuple[Any, ...]]) -> Digests:
        ids, recs, similar, profiles, histories = documents
        names = [xxh32_intdigest(repr(each).encode()) if each[1:] else 0 for each in ids]
        generation = self._engine.generation
        private = map(xxh32_intdigest, profiles, (name ^ generation for name in names))
        lists = map(xxh32_intdigest, map(without_times, recs), private)
        near = map(xxh32_intdigest, map(without_times, similar), names)
        return np.array([list(lists), list(near), list(map(xxh32_intdigest, histories))], "u4").T

    def _reduced(self, documents: list[tuple[Any, ...]], wanted: Flags) -> Iterator[Any]:
        (ids, *values), term = documents, self.term
        # Each id of an account is written by the owner of that id, so no key has two writers.
        if not term.owns_all:
            ids = tuple([name if term.owns(name) else "" for name in names] for names in ids)
        return zip(ids, *map(_only, values, wanted.T[[0, 1, 0, 2]]), strict=True)

    def _send(self, guard: Guard, documents: Iterator[Any]) -> Confirm:
        return self._lineage.send(guard, self._engine.generation, users=documents)


class ItemWriter(Writer):
    """The groups are the similar items and the record."""

    kind, groups = "item", 2

    def __len__(self) -> int:
        return len(self._engine.catalogue)

    def owns(self, term: Term, rows: Rows) -> Flags:
        return term.owns_each(list(map(self._engine.catalogue.ids.__getitem__, rows.tolist())))

    def _last_times(self, rows: Rows) -> Doubles:
        return self._engine.item_last_times(rows)

    def _documents(self, rows: Rows, hurried: bool) -> list[tuple[Any, ...]]:
        return list(zip(*self._publication.items(rows, self._clock.wall()), strict=True))

    def _digests(self, documents: list[tuple[Any, ...]]) -> Digests:
        _, similar, records = documents
        near = map(xxh32_intdigest, map(without_times, similar))
        private = map(xxh32_intdigest, records, repeat(self._engine.generation))
        return np.array([list(near), list(private)], "u4").T

    def _reduced(self, documents: list[tuple[Any, ...]], wanted: Flags) -> Iterator[Any]:
        return zip(documents[0], *map(_only, documents[1:], wanted.T), strict=True)

    def _send(self, guard: Guard, documents: Iterator[Any]) -> Confirm:
        return self._lineage.send(guard, self._engine.generation, items=documents)


def _parts(rows: int) -> Iterator[slice]:
    """Each part has a fixed cost. But the last of many is short, since the store is waited for."""
    last = (rows - 1) // PART * PART if rows > _COMPUTED_AT_ONCE else 0
    return starmap(slice, pairwise([*range(0, last, _COMPUTED_AT_ONCE), last, rows]))


def _only(values: Values, wanted: Flags) -> list[bytes | None]:
    return [value if flag else None for value, flag in zip(values, wanted.tolist(), strict=True)]
