"""Delete the keys of forgotten and expired ids, and point merged ids at their accounts.

Some stored ids are unknown to the model although no recent event says so: users who were forgotten
while their owner was down, or whose deletion a failover has undone, and those that a rebuild has
taken out. No list of them could be kept, since it would name the very users who asked to be
forgotten. So a worker that gains partitions searches the store for these orphans.
"""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from itertools import islice

from freshrec.engine.engine import Engine
from freshrec.engine.query.documents import Publication
from freshrec.store import Guard, Store, StoreOutage
from freshrec.store.keys import StoredKey
from freshrec.worker.clock import Clock
from freshrec.worker.group.lease import NO_TERM, Term
from freshrec.worker.publish.queue import Place, earliest

_IDS_A_WRITE = 256
_KEYS_BETWEEN_RESTS = 2000
_REST_SECONDS = 0.005  # the search shares the interpreter with the loop
_RETRY_SECONDS = 2.0


class Removals:
    def __init__(
        self, engine: Engine, publication: Publication, store: Store, clock: Clock
    ) -> None:
        self.before: Place | None = None  # the place before the first event that is still owed
        self._engine, self._publication = engine, publication
        self._store, self._clock, self._term = store, clock, NO_TERM
        self._forgotten: set[str] = set()
        self._aliases: set[str] = set()
        self._gained_aliases: list[str] = []
        self._found: list[StoredKey] = []
        self._search: Future[list[StoredKey]] | None = None
        self._cancelled, self._search_began = threading.Event(), 0.0

    @property
    def backlog(self) -> int:
        return len(self._forgotten) + len(self._aliases)

    @property
    def all_deleted(self) -> bool:
        return not (self._forgotten or self._search or self._found)

    @property
    def done(self) -> bool:
        return self.all_deleted and not (self._aliases or self._gained_aliases)

    @property
    def has_work(self) -> bool:
        return bool(self._found or self._gained_aliases)

    def set_share(self, term: Term, gained: Term) -> None:
        self._term = term
        self._forgotten = set(filter(term.owns, self._forgotten))
        self._aliases = set(filter(term.owns, self._aliases))
        self._gained_aliases = list(filter(term.owns, self._gained_aliases))
        if gained.owned:
            aliases = (name for names in self._engine.users.aliases.values() for name in names)
            self._gained_aliases += filter(gained.owns, aliases)
            self._begin_search()
        elif not term.owned:
            self._cancelled.set()
            self._search, self._found, self.before = None, [], None

    def mark(self, forgotten: Iterable[str], aliases: Iterable[str], before: Place) -> None:
        self._forgotten.update(filter(self._term.owns, forgotten))
        self._aliases.update(filter(self._term.owns, aliases))
        if self.backlog:
            self.before = earliest(self.before, before)

    def expire(self, user_ids: Iterable[str], item_ids: Iterable[str]) -> None:
        """These may be very many, and no answer waits for them, so they go as orphans do."""
        self._found += (StoredKey(b"", "user", name, False) for name in user_ids)
        self._found += (StoredKey(b"", "item", name, False) for name in item_ids)

    def delete(self, guard: Guard, seconds: float) -> None:
        """Call it before any list is written, as a forgotten id may be in use again."""
        _drain(self._forgotten, partial(self._store.delete, guard))
        if self._search and self._search.done():
            try:
                self._found += self._search.result()
                self._search = None
            except StoreOutage:
                if self._clock.now() > self._search_began + _RETRY_SECONDS:
                    self._begin_search()
        until = self._clock.now() + seconds
        while (found := self._found[-_IDS_A_WRITE:]) and self._clock.now() < until:
            # An id may have become known, or another worker's, since it was found.
            ours = [each for each in found if self._term.owns(each.id)]
            orphans = list(filter(self._is_orphan, ours))
            users, items = ([x.id for x in orphans if x.kind == kind] for kind in ("user", "item"))
            self._store.delete(guard, users, items)
            self._store.expire(guard, [each.key for each in ours if each.outdated])
            del self._found[-_IDS_A_WRITE:]
        if not self._aliases:
            self.before = None

    def write_aliases(self, guard: Guard) -> None:
        def write(names: list[str]) -> None:
            rows, public_ids = self._engine.users.rows, self._publication.public_ids
            known = ((name, public_ids(rows[name])) for name in names if name in rows)
            aliases = [(name, ids[0], name in ids) for name, ids in known if name != ids[0]]
            self._store.write_aliases(guard, aliases)

        _drain(self._aliases, write)
        self.before = None
        if self._gained_aliases:
            write(self._gained_aliases[-_IDS_A_WRITE:])
            del self._gained_aliases[-_IDS_A_WRITE:]

    def _is_orphan(self, stored: StoredKey) -> bool:
        known = self._engine.users if stored.kind == "user" else self._engine.catalogue
        return stored.kind != "other" and stored.id not in known.rows

    def _begin_search(self) -> None:
        self._cancelled.set()
        self._cancelled, self._search_began = threading.Event(), self._clock.now()
        self._search = self._clock.background(partial(self._find, self._term, self._cancelled))

    def _find(self, term: Term, cancelled: threading.Event) -> list[StoredKey]:
        found = []
        for count, stored in enumerate(self._store.scan(), 1):
            if (stored.outdated or self._is_orphan(stored)) and term.owns(stored.id):
                found.append(stored)
            if count % _KEYS_BETWEEN_RESTS == 0 and cancelled.wait(_REST_SECONDS):
                break
        return found


def _drain(names: set[str], write: Callable[[list[str]], None]) -> None:
    while some := list(islice(names, _IDS_A_WRITE)):
        write(some)
        names.difference_update(some)
