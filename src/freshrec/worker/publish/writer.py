"""Compute users' and items' documents and send them, so that the store works while we do."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from xxhash import xxh3_64_intdigest

from freshrec.arrays import Flags, Hashes, Rows
from freshrec.engine.engine import Engine
from freshrec.engine.query.documents import Publication
from freshrec.engine.state.arrays import with_room
from freshrec.store import Guard, Lineage
from freshrec.store.lineage import PART, UserDocuments
from freshrec.worker.clock import Clock
from freshrec.worker.group.lease import NO_TERM, Term

_ENTRIES = 100_000  # of history in one write, which must reach the store well within its lease
_UNKNOWN = 0


class Writer:
    """`users` and `items` write the first of their rows, at least one, and say how many."""

    def __init__(
        self, engine: Engine, publication: Publication, lineage: Lineage, clock: Clock
    ) -> None:
        self.term = NO_TERM
        self._engine, self._publication = engine, publication
        self._lineage, self._clock = lineage, clock
        self._stored = np.zeros(0, np.uint64)  # by user row: the digest of the stored history

    def user_rows(self, term: Term) -> Flags:
        """Whether each user has an id with public lists that is the term's."""
        users = self._engine.users
        flags = term.owns_each(users.ids)
        for row in users.aliases if term.owned and not term.owns_all else ():
            flags[row] = any(map(term.owns, self._publication.public_ids(row)))
        return flags

    def resend_histories(self) -> None:
        """A history is otherwise sent only when it has changed."""
        self._stored = np.zeros(0, np.uint64)

    def users(self, guard: Guard, rows: Rows) -> int:
        entries = np.cumsum(self._engine.history_lengths(rows))
        rows = rows[: entries.searchsorted(_ENTRIES) + 1]
        self._stored = with_room(self._stored, len(self._engine.users))
        digests: list[Hashes] = []
        parts = (self._user_documents(part, digests) for part in _parts(rows))
        self._lineage.write(guard, self._engine.generation, users=chain.from_iterable(parts))
        if not guard.when_full:
            self._stored[rows] = np.concatenate(digests)
        return len(rows)

    def items(self, guard: Guard, rows: Rows) -> int:
        parts = (self._publication.items(part, self._clock.wall()) for part in _parts(rows))
        self._lineage.write(guard, self._engine.generation, items=chain.from_iterable(parts))
        return len(rows)

    def _user_documents(self, rows: Rows, digests: list[Hashes]) -> Iterator[UserDocuments]:
        """Appends the histories' digests to `digests`, to be recorded once the write is made."""
        documents, term = self._publication.users(rows, self._clock.wall()), self.term
        ids, recs, similar, profiles, histories = zip(*documents, strict=True)
        digests.append(np.fromiter(map(xxh3_64_intdigest, histories), np.uint64, len(rows)))
        stored = self._stored[rows] == digests[-1]
        self._stored[rows[~stored]] = _UNKNOWN
        wanted = (None if same else own for own, same in zip(histories, stored, strict=True))
        # Each id of an account is written by the owner of that id, so no key has two writers.
        if not term.owns_all:
            ids = tuple([name if term.owns(name) else "" for name in names] for names in ids)
        return zip(ids, recs, similar, profiles, wanted, strict=True)


def _parts(rows: Rows) -> Iterator[Rows]:
    return (rows[start : start + PART] for start in range(0, len(rows), PART))
