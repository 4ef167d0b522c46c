"""Keep this worker's share of the store in step with the model.

`mark` notes what a batch has changed, and `flush` writes for a moment, the most pressing first:
deletions, the queue of users who have just acted, the sweep, and what all lists share.
"""

import math
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from itertools import count

import numpy as np
import orjson
from xxhash import xxh3_64_hexdigest

from freshrec.engine.changes import Changes
from freshrec.engine.query.documents import PUBLIC_ALIASES, Publication
from freshrec.log import Position, decode_position, encode_position
from freshrec.metrics.worker import WorkerMetrics
from freshrec.store import Guard, Lineage, Progress, Store, StoreFull
from freshrec.store.lineage import PART
from freshrec.worker.checkpoint.state import State
from freshrec.worker.clock import Clock
from freshrec.worker.group.lease import NO_TERM, Term
from freshrec.worker.publish.budget import Budget
from freshrec.worker.publish.lap import Lap
from freshrec.worker.publish.queue import LOG_START, Journal, Place, Queue, Touched, earliest
from freshrec.worker.publish.removals import Removals
from freshrec.worker.publish.shared_data import SharedData
from freshrec.worker.publish.shown import ShownUsers
from freshrec.worker.publish.sweep import Deadlines, Step, Sweep
from freshrec.worker.publish.writer import ItemWriter, UserWriter

_QUEUE_SECONDS = 1.0  # whoever has waited longer is left to the sweep, so the next need not wait
_LONG_HISTORY = 10_000  # so is whoever has more items
_SLICE_SECONDS = 0.03  # for the queue, before the log is read again
_SHORT_SLICE_SECONDS = 0.008  # for other work, which an arriving event may have to wait for
_BUSY_TURNS = 4  # while active users keep coming, the other passes get one turn in so many
_FULL_SECONDS = 1.0  # between attempts to add to a full store

# Some work counts for more, or less, of the budget's time than it takes.
_BEHIND_COST = 2.0  # any writing while learning is behind
_REMOVAL_COST = 1 / 3  # a refresh after a retrain, an erasure or an item's closing
_ROW_BYTES = 4000  # about what a user or an item takes of the budget's reserve
_ROWS_A_QUIET_SECOND = 1000  # a lap of this size is finished early after a pause of a second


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
        self._users = Sweep(self._user_writer, deadlines, clock, metrics)
        self._items = Sweep(self._item_writer, deadlines, clock, metrics)
        self._removals = Removals(engine, publication, store, clock)
        self._shared = self._new_shared_data()
        self._queue, self._journal = Queue(), Journal(state.position, clock.now())
        self._shown = ShownUsers(clock)
        self._term, self._basis = NO_TERM, ""
        self._filling = False  # some gained partition may lack any event
        self._renewing = False  # what is gained is only a new lineage's
        self._items_before: Place | None = None  # any gained item may lack the events after it
        self._erasures: deque[float] = deque()  # when those were learned that the store may hold
        # Each generation that a stored record may name, after the time at which it began.
        self._generations = deque([(-math.inf, engine.generation)])
        self._dead_letters_version = -1
        self._turns = count()
        self._busy_turns = 0  # in a row
        self._full_at = -math.inf

    @property
    def _sweeps(self) -> tuple[Sweep, Sweep]:
        return self._users, self._items

    @property
    def _all_written(self) -> bool:
        return not any(len(each.gained) for each in self._sweeps)

    @property
    def refreshed(self) -> bool:
        """Whether this worker has written every list of its share."""
        return self._renewing or self._all_written

    @property
    def backlog(self) -> int:
        waiting = self._queue or any(each.before for each in self._sweeps)
        return self._removals.backlog + sum(each.backlog for each in self._sweeps if waiting)

    @property
    def oldest_list_age(self) -> float:
        return max(each.age for each in self._sweeps)

    @property
    def oldest_idle_list_age(self) -> float:
        return max(each.idle_age for each in self._sweeps)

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
        done = self._removals.done and self._shared.settled and all(x.settled for x in self._sweeps)
        done &= not (self._shown or self._users.before)
        return not self._term.owned or (done and self.published == self._journal.place.position)

    def _position(self, *, items: bool = True) -> Position:
        """Each event before it shows in the scores, its user's lists and maybe its item's."""
        owed = earliest(
            LOG_START if self._filling else None,
            self._queue.before,
            self._users.before,
            earliest(self._items.before, self._items_before) if items else None,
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
        touched, aliases = Touched(), self._displaced_aliases(changes.merged) if changes else []
        if changes:
            users = np.append(changes.users, np.array(changes.shown_to, np.int32))
            touched = Touched(users, changes.items, changes.removed + aliases, changes.renumbered)
        self._journal.add(self._state.position, touched, now)
        self._budget.note_events(len(changes.errors) if changes else 0)
        if not changes:
            return
        if changes.freed:
            self._users.release(np.unique(np.array(changes.freed, np.int32)))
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
        users, items, now = self._users, self._items, self._clock.now()
        self._shared.mark(None if changes.renumbered else changes, before)
        if not changes.renumbered:
            items.defer(items.mark(changes.items, arrival), before)
        rows = users.mark(changes.users, arrival)
        deferred = behind | (self._engine.history_lengths(rows) > _LONG_HISTORY)
        users.defer(rows[deferred], before)
        users.defer(*self._queue.drop_older(now - _QUEUE_SECONDS))
        self._queue.add(rows[~deferred], before, now)

    def _mark_shown(self, before: Place) -> None:
        if self._shown and len(rows := self._shown.take()):
            self._users.defer(self._users.mark(rows, self._clock.wall()), before)

    def mark_all(self) -> None:
        """A retrain has changed every vector. Those who act are still written first."""
        self._generations.append((now := self._clock.now(), self._engine.generation))
        if self._term.owned:
            self._shared.mark(None, self._journal.place)
            self._outdate(now, removal=True)

    def flush(self, guard: Guard, *, behind: bool) -> bool:
        """Write for a moment, and say whether more is waiting. A store's error loses no mark."""
        began = self._clock.now()
        if not self._term.owned:
            self._erasures.clear()
            return False
        if behind and self._budget.seconds.left() <= 0:
            return False
        self._mark_shown(self._journal.place)
        seconds = _SLICE_SECONDS if self._budget.is_quiet() else _SHORT_SLICE_SECONDS
        self._write_removals(guard, seconds)
        more = False
        if began > self._full_at + _FULL_SECONDS:
            try:
                more = self._write_lists(guard, seconds)
            except StoreFull as error:
                self._metrics.count("store_failures", "outage")
                self.full, self._full_at = str(error), began
        self._shared.write_scores(guard, seconds, leads=self._term.leads)
        self._announce(guard)
        if behind:
            self._budget.seconds.spend(_BEHIND_COST * (self._clock.now() - began))
        purging = any(len(each.purge) for each in self._sweeps)
        return more or (purging if self.full else self._shared.running or self._removals.has_work)

    def _write_removals(self, guard: Guard, seconds: float) -> None:
        """What must not wait for room in the store."""
        self._removals.delete(guard, seconds)
        dead_letters = self._state.records.dead_letters
        if self._term.leads and self._dead_letters_version != dead_letters.version:
            self._store.replace_rejections(guard, list(dead_letters.packed))
            self._dead_letters_version = dead_letters.version
        if self._shared.something_expired():
            self._outdate(self._clock.now(), removal=True)
        for each in self._sweeps:
            each.begin_passes(full=bool(self.full))
            if len(each.purge):
                each.write_purge(guard, seconds)
        purged_at = self._users.purged_at if self._removals.all_deleted else -math.inf
        while self._erasures and self._erasures[0] < purged_at:
            self._erasures.popleft()
        while len(self._generations) > 1 and self._generations[1][0] < self._users.current_until:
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
            self._write_active_users(guard, seconds)
            more = self._sweep(guard, seconds) or bool(self._queue or len(self._users.changed))
            self._filling &= not (self._all_written and self._removals.done)
            self._items_before = self._items_before if len(self._items.gained) else None
        self._shared.write_bulk(guard, seconds)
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
        steps: list[Step] = [items.write_changed] * bool(len(items.changed))
        for each in self._sweeps:
            steps += [each.write_gained] * bool(len(each.gained))
            for lap in each.laps:
                if (early := self._may_be_early(each, lap)) or lap.is_due(self._clock.now()):
                    steps.append(partial(self._write_lap, each, lap, early))
        if steps and busy % _BUSY_TURNS == 0:
            steps[next(self._turns) % len(steps)](guard, seconds)
        return bool(steps)

    def _may_be_early(self, sweep: Sweep, lap: Lap) -> bool:
        budget = self._budget
        if lap.stale_since == math.inf or lap not in sweep.short_laps or len(sweep.gained):
            return False
        quiet = budget.is_quiet(lap.size / _ROWS_A_QUIET_SECOND)
        wanted = quiet or lap.stale_since <= sweep.removed_at
        return wanted and budget.seconds.left() > 0 and budget.reserve.left() > 0

    def _write_lap(self, sweep: Sweep, lap: Lap, early: bool, guard: Guard, seconds: float) -> None:
        began, cost = self._clock.now(), _REMOVAL_COST if lap.stale_since <= sweep.removed_at else 1
        rows = sweep.write_lap(lap, guard, seconds, early=early)
        self._budget.seconds.spend(cost * (self._clock.now() - began))
        self._budget.reserve.spend(early * rows * _ROW_BYTES)

    def _announce(self, guard: Guard) -> None:
        if not self._shared.manifest_may_be_due(full=bool(self.full)):
            return
        owned = tuple(sorted(self._term.owned))
        swept = self._all_written and self._removals.done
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
        for each in self._sweeps:
            each.outdate(now, removal=removal)

    def _new_shared_data(self) -> SharedData:
        return SharedData(self._publication, self.lineage, self._store, self._budget, self._clock)

    def _begin_lineage(self, before: Place) -> None:
        """The items have new rows. Readers translate the old records until they are rewritten."""
        self._renewing = self.refreshed
        self._items_before = earliest(self._items_before, self._items.before, before)
        self._shared.close()
        self.lineage = Lineage(self._store, self.lineage)
        self._shared = self._new_shared_data()
        for writer in (self._user_writer, self._item_writer):
            writer.use(self.lineage)
        self._items = Sweep(self._item_writer, self._deadlines, self._clock, self._metrics)
        for each in self._sweeps:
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
        self._term = self._user_writer.term = term
        self._removals.set_share(term, gained)
        if not term.owned:
            self._shared.close()
            self._queue, self._filling, self._items_before, self.full = Queue(), False, None, ""
        elif gained.owned == term.owned:
            self._shared.close()
            self._shared = self._new_shared_data()
        if LOG_START in (users_place, items_place):
            self._filling, users_place, items_place = True, None, None
        self._renewing &= not gained.owned
        for each in self._sweeps:
            each.set_share(term, gained)
        if users_place:
            touched = self._journal.after(users_place)
            self._users.take_over(touched.users, gained, users_place)
            names = list(filter(gained.owns, touched.user_ids))
            unknown = (name for name in names if name not in self._engine.users.rows)
            self._removals.mark(unknown, names, users_place)
        if items_place and (touched := self._journal.after(items_place)).renumbered:
            self._items_before = earliest(self._items_before, items_place)
        elif items_place:
            self._items.take_over(touched.items, gained, items_place)
        if gained.leads:
            self._shared.outdate_rankings()
            self._dead_letters_version = -1


def _serial(place: Place) -> int:
    return place.serial
