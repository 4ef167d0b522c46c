"""Keep this worker's share of the store in step with the model.

`mark` notes what a batch has changed, and `flush` writes for a moment, the most pressing first:
deletions, the lists that the scheduler chooses, and what all lists share.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import orjson
from xxhash import xxh3_64_hexdigest

from freshrec.engine.changes import Changes
from freshrec.engine.query.documents import PUBLIC_ALIASES, Publication
from freshrec.log import Position, decode_position, encode_position
from freshrec.metrics.worker import WorkerMetrics
from freshrec.store import Guard, Lineage, Progress, Store, StoreFull
from freshrec.worker.checkpoint.state import State
from freshrec.worker.clock import Clock
from freshrec.worker.group.lease import NO_TERM, Term
from freshrec.worker.publish.budget import Budget
from freshrec.worker.publish.handover import published_places
from freshrec.worker.publish.queue import LOG_START, Journal, Place, Queue, Touched, earliest
from freshrec.worker.publish.removals import Removals
from freshrec.worker.publish.scheduler import Scheduler
from freshrec.worker.publish.shared_data import SharedData
from freshrec.worker.publish.shown import ShownUsers
from freshrec.worker.publish.sweep import Deadlines, Sweep
from freshrec.worker.publish.writer import ItemWriter, UserWriter, Writer

_LONG_HISTORY = 10_000  # whoever has more items is left to the sweep, so that others need not wait
_FULL_SECONDS = 1.0  # between attempts to add to a full store
_BEHIND_COST = 2.0  # writing while learning is behind counts for so much more of the budget's time


class Publisher:
    def __init__(
        self, state: State, store: Store, deadlines: Deadlines, clock: Clock, metrics: WorkerMetrics
    ) -> None:
        self.lineage = Lineage(store)
        self.id = self.lineage.id  # which stays when the lineage changes
        self.full = ""  # why the store takes only removals, if it does
        self.merging: Callable[[Position], tuple[int, ...]] = lambda _: ()  # `Progress.merging`
        engine = self._engine = state.engine
        self._state, self._store, self._clock, self._metrics = state, store, clock, metrics
        self._publication = publication = Publication(engine)
        self._deadlines, self._budget = deadlines, Budget(clock)
        outlet = publication, self.lineage, clock, metrics
        self._user_writer, self._item_writer = UserWriter(*outlet), ItemWriter(*outlet)
        sweeps = self._new_sweep(self._user_writer), self._new_sweep(self._item_writer)
        self._lists = Scheduler(*sweeps, self._budget, clock)
        self._removals = Removals(engine, publication, store, clock)
        self._shared = self._new_shared_data()
        self._journal = Journal(state.position, clock.now())
        self._shown = ShownUsers(clock)
        self._term, self._basis = NO_TERM, ""
        self._filling = False  # some gained partition may lack any event
        self._renewing = False  # what is gained is only a new lineage's
        self._items_before: Place | None = None  # any gained item may lack the events after it
        self._erasures: deque[float] = deque()  # when those were learned that the store may hold
        # Each generation that a stored record may name, after the time at which it began.
        self._generations = deque([(-math.inf, engine.generation)])
        self._dead_letters_version = -1
        self._full_at = -math.inf

    @property
    def refreshed(self) -> bool:
        """Whether this worker has written every list of its share."""
        return self._renewing or self._lists.all_written

    @property
    def hurried(self) -> bool:
        return self._lists.hurried

    @property
    def backlog(self) -> int:
        return self._removals.backlog + self._lists.backlog

    @property
    def oldest_list_age(self) -> float:
        return max(each.age for each in self._lists.sweeps)

    @property
    def oldest_idle_list_age(self) -> float:
        return max(each.idle_age for each in self._lists.sweeps)

    @property
    def erasure_age(self) -> float:
        """Seconds since the oldest erasure of which the store may still hold something."""
        return self._clock.now() - self._erasures[0] if self._erasures else 0.0

    @property
    def published(self) -> Position:
        """Readers know that each event before it shows in our share of the lists."""
        if not self._term.owned:
            return self._journal.place.position
        progress = self._shared.published
        return decode_position(progress.items_position or "") if progress else {}

    @property
    def settled(self) -> bool:
        """Whether the store holds what the model would give now, but for very many idle ids."""
        done = (
            self._removals.done
            and self._shared.settled
            and all(x.settled for x in self._lists.sweeps)
        )
        done &= not (self._shown or self._lists.users.before)
        return not self._term.owned or (done and self.published == self._journal.place.position)

    def _position(self, *, items: bool = True) -> Position:
        """Each event before it shows in the scores, its user's lists and maybe its item's."""
        owed = earliest(
            LOG_START if self._filling else None,
            self._lists.queue.before,
            self._lists.users.before,
            earliest(self._lists.items.before, self._items_before) if items else None,
            self._removals.before,
            self._shared.scores.before,
            self._shared.counts.before,
        )
        return (owed or self._journal.place).position

    def set_term(self, term: Term) -> None:
        """Take on a new share. Only what it gains is written anew. May raise `StoreOutage`."""
        if term is self._term:
            return
        gained = term.without(self._term)
        if gained.owned == term.owned and self._term.owned:
            self._set_share(NO_TERM, NO_TERM, None, None)
        if gained.owned:
            records = self._state.records
            basis = term.store_epoch, sorted(self._state.identity.items()), len(records.orders)
            self._basis = xxh3_64_hexdigest(orjson.dumps(basis))
        places = published_places(self._store, self._journal, gained, self._basis)
        self._set_share(term, gained, *places)

    def mark(self, changes: Changes | None, arrival: float, *, behind: bool) -> None:
        """The state has moved to a new position. `arrival` is that of the oldest event."""
        before, now = self._journal.place, self._clock.now()
        touched, aliases = Touched(), self._displaced_aliases(changes.merged) if changes else []
        if changes:
            users = np.append(changes.users, np.array(changes.shown_to, np.int32))
            touched = Touched(users, changes.items, changes.removed + aliases, changes.renumbered)
        self._journal.add(self._state.position, touched, now)
        self._budget.note_events(len(changes.errors) if changes else 0)
        if not changes:
            return
        if changes.freed:
            self._lists.users.release(freed := np.unique(np.array(changes.freed, np.int32)))
            self._publication.release(freed)
        if changes.renumbered:
            self._begin_lineage(before)
        if changes.removed:
            self._erasures.append(now)
        if not self._term.owned:
            return
        if changes.attributes:
            self._shared.scores.outdate(before)
        if changes.counted:
            self._shared.counts.outdate(before)
        self._shown.add(changes.shown_to)
        self._shown.drop(changes.users)
        self._mark_shown(before)
        self._removals.expire(changes.expired, changes.expired_items)
        if len(changes.users) or len(changes.items) or changes.removed or changes.expired:
            self._removals.mark(changes.removed, aliases, before)
            self._outdate(now, removal=changes.eligibility or bool(changes.forgotten))
            self._mark_rows(changes, arrival, before, behind=behind)

    def _mark_rows(self, changes: Changes, arrival: float, before: Place, *, behind: bool) -> None:
        users, items = self._lists.sweeps
        self._shared.mark(None if changes.renumbered else changes, before)
        if not changes.renumbered:
            items.defer(items.mark(changes.items, arrival), before)
        rows = users.mark(changes.users, arrival)
        deferred = behind | (self._engine.history_lengths(rows) > _LONG_HISTORY)
        users.defer(rows[deferred], before)
        self._lists.enqueue(rows[~deferred], before)

    def _mark_shown(self, before: Place) -> None:
        if self._shown and len(rows := self._shown.take()):
            self._lists.users.defer(self._lists.users.mark(rows, self._clock.wall()), before)

    def mark_all(self) -> None:
        """A retrain has changed every vector. Those who act are still written first."""
        self._generations.append((now := self._clock.now(), self._engine.generation))
        if self._term.owned:
            self._shared.mark(None, self._journal.place)
            self._outdate(now, removal=True)

    def flush(self, guard: Guard, *, behind: bool) -> bool:
        """Write for a moment, and say whether more is waiting. A store's error loses no mark.

        The last write may still be on its way. Call `confirm` before this or `set_term` again.
        """
        began = self._clock.now()
        if not self._term.owned:
            self._erasures.clear()
            return False
        if behind and self._budget.seconds.left() <= 0:
            return False
        self._mark_shown(self._journal.place)
        seconds, more = self._lists.slice_seconds, False
        self._write_removals(guard, seconds)
        if began > self._full_at + _FULL_SECONDS:
            with self._noting_full():
                more = self._write_lists(guard, seconds)
        self._shared.write_scores(guard, seconds, leads=self._term.leads)
        self._announce(guard)
        if more and self._shared.admits_records:
            with self._noting_full():
                self._lists.send_queue(guard)
        if behind:
            self._budget.seconds.spend(_BEHIND_COST * (self._clock.now() - began))
        purging = any(len(each.purge) for each in self._lists.sweeps)
        return more or (purging if self.full else self._shared.running or self._removals.has_work)

    def confirm(self) -> None:
        """Wait for the last write of `flush`. May raise what that may."""
        with self._noting_full():
            self._lists.confirm()

    @contextmanager
    def _noting_full(self) -> Iterator[None]:
        try:
            yield
        except StoreFull as error:
            self._metrics.count("store_failures", "outage")
            self.full, self._full_at = str(error), self._clock.now()

    def _write_removals(self, guard: Guard, seconds: float) -> None:
        """What must not wait for room in the store."""
        self._removals.delete(guard, seconds)
        dead_letters = self._state.records.dead_letters
        if self._term.leads and self._dead_letters_version != dead_letters.version:
            self._store.replace_rejections(guard, list(dead_letters.packed))
            self._dead_letters_version = dead_letters.version
        if self._shared.something_expired():
            self._outdate(self._clock.now(), removal=True)
        for each in self._lists.sweeps:
            each.begin_passes(full=bool(self.full))
            if len(each.purge):
                each.write_purge(guard, seconds)
        purged_at = self._lists.users.purged_at if self._removals.all_deleted else -math.inf
        while self._erasures and self._erasures[0] < purged_at:
            self._erasures.popleft()
        while (
            len(self._generations) > 1 and self._generations[1][0] < self._lists.users.current_until
        ):
            self._generations.popleft()

    def _write_lists(self, guard: Guard, seconds: float) -> bool:
        if self.full:
            self._store.check_room(guard)
            self.full = ""
        if not self._shared.admits_records:
            self._announce(guard)
        more = not self._shared.admits_records
        if not more:
            self._removals.write_aliases(guard)
            more = self._lists.write(guard, seconds)
            self._filling &= not (self._lists.all_written and self._removals.done)
            self._items_before = self._items_before if len(self._lists.items.gained) else None
        self._shared.write_bulk(guard, seconds)
        return more

    def _announce(self, guard: Guard) -> None:
        if not self._shared.manifest_may_be_due(full=bool(self.full)):
            return
        owned = tuple(sorted(self._term.owned))
        swept = self._lists.all_written and self._removals.done
        matrices = self._shared.matrices.before
        position = self._position(items=False)
        progress = Progress(
            position=encode_position(position),
            partitions=self._term.count,
            owned=owned,
            swept=owned if swept else (),
            factors_position=matrices and encode_position(matrices.position),
            items_position=encode_position(self._position()),
            basis=self._basis,
            shard=self._term.shard,
            merging=self.merging(position),
        )
        self._shared.publish(guard, progress, self._generations[0][1])

    def _outdate(self, now: float, *, removal: bool) -> None:
        for each in self._lists.sweeps:
            each.outdate(now, removal=removal)

    def _new_sweep(self, writer: Writer) -> Sweep:
        return Sweep(writer, self._deadlines, self._clock, self._metrics)

    def _new_shared_data(self) -> SharedData:
        return SharedData(self._publication, self.lineage, self._store, self._budget, self._clock)

    def _begin_lineage(self, before: Place) -> None:
        """The items have new rows. Readers translate the old records until they are rewritten."""
        self._renewing = self.refreshed
        self._items_before = earliest(self._items_before, self._lists.items.before, before)
        self._shared.close()
        self.lineage = Lineage(self._store, self.lineage)
        self._shared = self._new_shared_data()
        for writer in (self._user_writer, self._item_writer):
            writer.use(self.lineage)
        self._lists.items = self._new_sweep(self._item_writer)
        for each in self._lists.sweeps:
            each.set_share(self._term, self._term)

    def _displaced_aliases(self, merged: list[str]) -> list[str]:
        """The new aliases, and the earlier ones that lose their public lists to them."""
        users = self._engine.users
        accounts = Counter(users.rows[name] for name in merged if name in users.rows)
        return [
            name
            for row, added in accounts.items()
            for name in users.aliases.get(row, [])[-PUBLIC_ALIASES - added :]
        ]

    def _set_share(
        self, term: Term, gained: Term, users_place: Place | None, items_place: Place | None
    ) -> None:
        self._term = self._user_writer.term = term
        self._removals.set_share(term, gained)
        if not term.owned:
            self._shared.close()
            self._lists.queue = Queue()
            self._filling, self._items_before, self.full = False, None, ""
        elif gained.owned == term.owned:
            self._shared.close()
            self._shared = self._new_shared_data()
        if LOG_START in (users_place, items_place):
            self._filling, users_place, items_place = True, None, None
        self._renewing &= not gained.owned
        for each in self._lists.sweeps:
            each.set_share(term, gained)
        if users_place:
            touched = self._journal.after(users_place)
            self._lists.users.take_over(touched.users, gained, users_place)
            names = list(filter(gained.owns, touched.user_ids))
            unknown = (name for name in names if name not in self._engine.users.rows)
            self._removals.mark(unknown, names, users_place)
        if items_place and (touched := self._journal.after(items_place)).renumbered:
            self._items_before = earliest(self._items_before, items_place)
        elif items_place:
            self._lists.items.take_over(touched.items, gained, items_place)
        if gained.leads:
            self._shared.outdate_rankings()
            self._dead_letters_version = -1
