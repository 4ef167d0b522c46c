"""Keep this worker's share of the store in step with the model.

`mark` notes what a batch has changed, and `flush` writes for a moment, the most pressing first:
deletions, the queue of users who have just acted, the sweep, and what all lists share.
"""

import math
from collections import Counter, deque
from collections.abc import Callable
from itertools import count

import orjson
from xxhash import xxh3_64_hexdigest

from freshrec.engine.changes import Changes
from freshrec.engine.query.documents import PUBLIC_ALIASES, Publication
from freshrec.log import Position, decode_position, encode_position
from freshrec.metrics.worker import WorkerMetrics
from freshrec.store import Guard, Lineage, Progress, Store, StoreFull
from freshrec.store.lineage import PART
from freshrec.worker.checkpoint.state import State
from freshrec.worker.clock import Allowance, Clock
from freshrec.worker.group.lease import NO_TERM, Term
from freshrec.worker.publish.queue import LOG_START, Journal, Place, Queue, earliest
from freshrec.worker.publish.removals import Removals
from freshrec.worker.publish.shared_data import SharedData
from freshrec.worker.publish.shown import ShownUsers
from freshrec.worker.publish.sweep import Step, Sweep
from freshrec.worker.publish.writer import Writer

_QUEUE_SECONDS = 1.0  # whoever has waited longer is left to the sweep, so the next need not wait
_LONG_HISTORY = 10_000  # so is whoever has more items
_SLICE_SECONDS = 0.03  # for the queue, before the log is read again
_SHORT_SLICE_SECONDS = 0.008  # for other work, which an arriving event may have to wait for
_BUSY_TURNS = 4  # while active users keep coming, the other passes get one turn in so many
_QUIET_SECONDS = 0.25  # without events, after which other work gets whole slices
_FULL_SECONDS = 1.0  # between attempts to add to a full store

# The budget is a share of the time. Some work counts for more, or less, than it takes.
_BUDGET_SHARE = 0.1
_BEHIND_COST = 2.0  # any writing while learning is behind
_REMOVAL_COST = 1 / 3  # a refresh after a retrain, an erasure or an item's closing


class Publisher:
    def __init__(
        self, state: State, store: Store, period: float, clock: Clock, metrics: WorkerMetrics
    ) -> None:
        """Every list is refreshed within `period`."""
        self.lineage = Lineage(store)
        self.full = ""  # why the store takes only removals, if it does
        self.merging: Callable[[Position], tuple[int, ...]] = lambda _: ()  # `Progress.merging`
        engine = self._engine = state.engine
        self._state, self._store, self._clock, self._metrics = state, store, clock, metrics
        self._publication = publication = Publication(engine)
        writer = self._writer = Writer(engine, publication, self.lineage, clock)
        self._users = Sweep("user", engine.users.ids, writer.users, period, clock, metrics)
        self._items = Sweep("item", engine.catalogue.ids, writer.items, period, clock, metrics)
        self._sweeps = self._users, self._items
        self._removals = Removals(engine, publication, store, clock)
        self._shared = SharedData(engine, publication, self.lineage, store, clock)
        self._queue, self._journal = Queue(), Journal(state.position, clock.now())
        self._shown = ShownUsers(clock)
        self._budget = Allowance(clock, _BUDGET_SHARE, burst=1.0)
        self._term, self._basis = NO_TERM, ""
        self._filling = False  # some gained partition may lack any event
        self._erasures: deque[float] = deque()  # when those were learned that the store may hold
        self._dead_letters_version = -1
        self._turns = count()
        self._busy_turns = 0  # in a row
        self._marked_at = self._full_at = -math.inf

    @property
    def refreshed(self) -> bool:
        """Whether this worker has written every list of its share."""
        return not any(len(each.gained) for each in self._sweeps)

    @property
    def backlog(self) -> int:
        waiting = self._queue or any(each.before for each in self._sweeps)
        return self._removals.backlog + sum(each.backlog for each in self._sweeps if waiting)

    @property
    def oldest_list_age(self) -> float:
        return max(each.age for each in self._sweeps)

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
        """Whether the store holds exactly what the model would give now."""
        done = self._removals.done and self._shared.settled and not self.oldest_list_age
        done &= not (self._shown or self._users.before)
        return not self._term.owned or (done and self.published == self._journal.place.position)

    def _position(self, *, items: bool = True) -> Position:
        """Each event before it shows in the scores, its user's lists and maybe its item's."""
        owed = earliest(
            LOG_START if self._filling else None,
            self._queue.before,
            self._users.before,
            self._items.before if items else None,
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
        self._set_share(term, gained, *self._published_places(gained))

    def mark(self, changes: Changes | None, arrival: float, *, behind: bool) -> None:
        """The state has moved to a new position. `arrival` is that of the oldest event."""
        before, now = self._journal.place, self._clock.now()
        aliases = self._displaced_aliases(changes.merged) if changes and changes.merged else []
        self._journal.add(self._state.position, changes.removed + aliases if changes else [], now)
        self._marked_at = now
        if changes and changes.attributes and self._term.owned:
            self._shared.scores.outdate(before)
        if changes and changes.counted and self._term.owned:
            self._shared.counts.outdate(before)
        if changes and changes.shown_to:
            self._shown.add(changes.shown_to)
            self._mark_shown(before)
        if not changes or not (len(changes.users) or len(changes.items) or changes.removed):
            return
        users, items = self._sweeps
        users.touch(changes.users, self._journal.place.serial)
        items.touch(changes.items, self._journal.place.serial)
        if changes.removed:
            self._erasures.append(now)
        if not self._term.owned:
            return
        self._shared.mark(changes, before)
        self._removals.mark(changes.removed, aliases, before)
        self._outdate(removal=changes.eligibility or bool(changes.forgotten))
        if len(items.mark(changes.items, arrival)):
            items.defer(before)
        rows = users.mark(changes.users, arrival)
        deferred = behind | (self._engine.history_lengths(rows) > _LONG_HISTORY)
        if deferred.any():
            users.defer(before)
        users.defer(self._queue.drop_older(now - _QUEUE_SECONDS))
        self._queue.add(rows[~deferred], before, now)

    def _mark_shown(self, before: Place) -> None:
        if self._shown and len(rows := self._shown.take()):
            self._users.touch(rows, self._journal.place.serial)
            if len(self._users.mark(rows, self._clock.wall())):
                self._users.defer(before)

    def mark_all(self) -> None:
        """A retrain has changed every vector. Those who act are still written first."""
        if self._term.owned:
            self._shared.mark(None, self._journal.place)
            self._outdate(removal=True)

    def flush(self, guard: Guard, *, behind: bool) -> bool:
        """Write for a moment, and say whether more is waiting. A store's error loses no mark."""
        began = self._clock.now()
        if not self._term.owned:
            self._erasures.clear()
            return False
        if behind and self._budget.left() <= 0:
            return False
        self._mark_shown(self._journal.place)
        quiet = began > self._marked_at + _QUIET_SECONDS
        seconds = _SLICE_SECONDS if quiet else _SHORT_SLICE_SECONDS
        self._write_removals(guard, seconds, quiet=quiet)
        more = False
        if began > self._full_at + _FULL_SECONDS:
            try:
                more = self._write_lists(guard, seconds, quiet=quiet)
            except StoreFull as error:
                self._metrics.count("store_failures", "outage")
                self.full, self._full_at = str(error), began
        self._shared.write_scores(guard, seconds, quiet=quiet, leads=self._term.leads)
        self._announce(guard)
        if behind:
            self._budget.spend(_BEHIND_COST * (self._clock.now() - began))
        purging = any(len(each.purge) for each in self._sweeps)
        return more or (purging if self.full else self._shared.running or self._removals.has_work)

    def _write_removals(self, guard: Guard, seconds: float, *, quiet: bool) -> None:
        """What must not wait for room in the store."""
        self._removals.delete(guard)
        dead_letters = self._state.records.dead_letters
        if self._term.leads and self._dead_letters_version != dead_letters.version:
            self._store.replace_rejections(guard, list(dead_letters.packed))
            self._dead_letters_version = dead_letters.version
        if self._shared.something_expired():
            self._outdate(removal=True)
        for each in self._sweeps:
            if each.begin_passes(self._engine.generation, full=bool(self.full)):
                self._writer.resend_histories()  # so a refresh also mends what Redis has evicted
            if len(each.purge):
                each.write_purge(guard, seconds)
        purged_at = self._users.purged_at if self._removals.all_deleted else -math.inf
        while self._erasures and self._erasures[0] < purged_at:
            self._erasures.popleft()

    def _write_lists(self, guard: Guard, seconds: float, *, quiet: bool) -> bool:
        if self.full:
            self._store.check_room(guard)
            self.full = ""
        if not self._shared.admits_records:
            self._announce(guard)
        more = not self._shared.admits_records
        if not more:
            self._removals.write_aliases(guard)
            self._write_active_users(guard, seconds)
            more = self._sweep(guard, seconds) or bool(self._queue or len(self._users.changed))
            self._filling &= not (self.refreshed and self._removals.done)
        self._shared.write_bulk(guard, seconds, quiet=quiet)
        return more

    def _write_active_users(self, guard: Guard, seconds: float) -> None:
        began, queue = self._clock.now(), self._queue
        # A poll brings what the last one asked the broker for. So the last part of a long write
        # is left until after the next, which then asks for all that has arrived meanwhile.
        left = PART if len(queue) > 2 * PART else 0
        while len(queue) > left and self._clock.now() < began + _SLICE_SECONDS:
            rows = queue.first(min(len(queue) - left, self._users.rows_in(_SLICE_SECONDS)))
            queue.drop(self._users.write_waiting(guard, rows))
        if len(self._users.changed):
            self._users.write_changed(guard, seconds)
        busy = queue or self._clock.now() > began + _SHORT_SLICE_SECONDS
        self._busy_turns = self._busy_turns + 1 if busy else 0

    def _sweep(self, guard: Guard, seconds: float) -> bool:
        """Write a slice of one other pass. Returns whether any of them wants more."""
        items, busy = self._items, self._busy_turns
        steps: list[tuple[Step, float]] = [(items.write_changed, 0.0)] * bool(len(items.changed))
        for each in self._sweeps:
            spare = (each.holds_removed or not busy) and self._budget.left() > 0
            if len(each.gained):
                steps.append((each.write_gained, 0.0))
            elif len(each.refresh) and (spare or each.refresh_is_late):
                steps.append((each.write_refresh, _REMOVAL_COST if each.holds_removed else 1.0))
        began = self._clock.now()
        if steps and busy % _BUSY_TURNS == 0:
            step, cost = steps[next(self._turns) % len(steps)]
            step(guard, seconds)
            self._budget.spend(cost * (self._clock.now() - began))
        return bool(steps)

    def _announce(self, guard: Guard) -> None:
        if not self._shared.manifest_may_be_due(full=bool(self.full)):
            return
        owned, generation = tuple(sorted(self._term.owned)), self._engine.generation
        swept = self.refreshed and self._removals.done
        swept &= all(each.generation == generation for each in self._sweeps)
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
        self._shared.publish(guard, progress)

    def _outdate(self, *, removal: bool) -> None:
        for each in self._sweeps:
            each.outdate(removal=removal)

    def _displaced_aliases(self, merged: list[str]) -> list[str]:
        """The new aliases, and the earlier ones that lose their public lists to them."""
        users = self._engine.users
        accounts = Counter(users.rows[name] for name in merged if name in users.rows)
        if self._term.owned:
            self._users.claim(list(accounts))
        return [
            name
            for row, added in accounts.items()
            for name in users.aliases.get(row, [])[-PUBLIC_ALIASES - added :]
        ]

    def _published_places(self, gained: Term) -> tuple[Place | None, Place | None]:
        """How far the earlier owners had written all these partitions' users, and their items."""
        earlier = [
            each
            for each in (self._store.progresses() if gained.owned else ())
            if (each.basis, each.partitions, each.shard)
            == (self._basis, gained.count, gained.shard)
        ]

        def reached(positions: list[str]) -> Place | None:
            places = [self._journal.last_within(decode_position(each)) for each in positions]
            owners = list(zip(places, earlier, strict=True))
            best = (
                max((p for p, each in owners if n in each.owned), key=_serial, default=LOG_START)
                for n in gained.owned
            )
            return earliest(*best)

        users = reached([each.position for each in earlier])
        return users, reached([each.items_position or each.position for each in earlier])

    def _set_share(
        self, term: Term, gained: Term, users_place: Place | None, items_place: Place | None
    ) -> None:
        engine, writer = self._engine, self._writer
        self._term = writer.term = term
        self._removals.set_share(term, gained)
        if not term.owned:
            self._shared.close()
            self._queue, self._filling, self.full = Queue(), False, ""
        elif gained.owned == term.owned:
            self._shared = SharedData(
                engine, self._publication, self.lineage, self._store, self._clock
            )
        if LOG_START in (users_place, items_place):
            self._filling, users_place, items_place = True, None, None
        rows = writer.user_rows(term), writer.user_rows(gained)
        self._users.set_share(term, *rows, users_place)
        item_ids = engine.catalogue.ids
        self._items.set_share(
            term, term.owns_each(item_ids), gained.owns_each(item_ids), items_place
        )
        if users_place:
            names = list(filter(gained.owns, self._journal.user_ids_after(users_place)))
            unknown = (name for name in names if name not in engine.users.rows)
            self._removals.mark(unknown, names, users_place)
        if gained.owned:
            writer.resend_histories()
        if gained.owned and self._erasures:
            self._outdate(removal=True)
        if gained.leads:
            self._shared.outdate_rankings()
            self._dead_letters_version = -1


def _serial(place: Place) -> int:
    return place.serial
