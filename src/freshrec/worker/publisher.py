"""Write what has changed to the store, the most pressing first, a short slice at a time."""

from collections.abc import Callable
from functools import partial
from itertools import islice

import numpy as np

from freshrec.arrays import Doubles, Rows
from freshrec.engine.changes import Changes
from freshrec.engine.publishing import Publication
from freshrec.log import Position, encode_position
from freshrec.metrics.worker import WorkerMetrics
from freshrec.store import Guard, Lineage, Progress, Store
from freshrec.worker.clock import Allowance, Clock
from freshrec.worker.item_data import ItemData
from freshrec.worker.lists import Activity, Lists
from freshrec.worker.marks import Place
from freshrec.worker.ownership import Term
from freshrec.worker.state import State
from freshrec.worker.strays import Strays

_SLICE_SECONDS = 0.03  # for users who have just acted, before the log is read again
_ROWS = 256  # of one write
_BUSY_ROWS = 96  # of one write that an arriving event may have to wait for
_LONG_HISTORY = 1000
_SWEEP_SHARE = 0.1  # of the time
_HURRIED_DISCOUNT = 3  # so 30%, after a retrain, an erasure or an item's closing


class Publisher:
    """Marks are dropped with their term, since the next one begins by writing everything."""

    def __init__(
        self, state: State, store: Store, period: float, clock: Clock, metrics: WorkerMetrics
    ) -> None:
        """Every list is refreshed within `period`."""
        self.lineage = Lineage(store)
        self._state, self._engine, self._store = state, state.engine, store
        self._period, self._clock, self._metrics = period, clock, metrics
        self._publication = Publication(state.engine)
        self._item_data = ItemData(state.engine, self._publication, self.lineage, store, clock)
        self._user_activity, self._item_activity = Activity(), Activity()
        self._spare = Allowance(clock, _SWEEP_SHARE, burst=1.0)
        self._place = Place(0, state.position)
        self._term: Term | None = None
        self._turn = 0

    @property
    def refreshed(self) -> bool:
        """Whether everything of this term has been written once."""
        return not self._writing() or all(each.sweep.complete for each in self._kinds)

    @property
    def backlog(self) -> int:
        return sum(each.backlog for each in self._kinds) if self._writing() else 0

    @property
    def oldest_list_age(self) -> float:
        now = self._clock.now()
        return max(each.sweep.age(now) for each in self._kinds) if self._writing() else 0.0

    @property
    def settled(self) -> bool:
        """Whether the store holds exactly what the model would give."""
        if not self._writing():
            return self._term is not None
        tidy = self._strays.done and not self._unwanted_users and not self._unwanted_items
        return tidy and self._item_data.current and not self.oldest_list_age

    def position(self) -> Position:
        """A position before which every event shows in the view and in its user's and item's."""
        if not self._writing() or not self.refreshed:
            return {}
        places = [self._place, *self._users.marks.places(), *self._items.marks.places()]
        places += filter(None, (self._item_data.place, self._unwanted_place))
        return min(places, key=lambda place: place.serial).position

    def mark(self, changes: Changes | None, arrival: float, *, behind: bool) -> None:
        """The state has moved to a new position. `arrival` is that of the oldest event."""
        before, self._place = self._place, Place(self._place.serial + 1, self._state.position)
        if changes is None:
            return
        if not (len(changes.users) or len(changes.items) or changes.removed):
            return
        self._user_activity.note(changes.users, self._place.serial)
        self._item_activity.note(changes.items, self._place.serial)
        self._item_data.mark(changes, before)
        if not self._writing():
            return
        users, items, known = self._users, self._items, self._engine.users.rows
        for each in self._kinds:
            each.changed(hurry=changes.eligibility or bool(changes.forgotten))
        if changes.removed:
            self._unwanted_users.update(filter(self._owns, changes.removed))
            self._unwanted_place = self._unwanted_place or before
        if changes.merged:
            users.claim([known[name] for name in changes.merged if name in known])
        if behind:
            users.mark(changes.users, users.marks.overdue, before, arrival)
            items.mark(changes.items, items.marks.overdue, before, arrival)
            return
        long = self._engine.history_lengths(changes.users) > _LONG_HISTORY
        users.mark(changes.users[~long], users.marks.fresh, before, arrival)
        if long.any():
            users.mark(changes.users[long], users.marks.held, before, arrival)
        items.mark(changes.items, items.marks.held, before, arrival)

    def mark_all(self) -> None:
        """A retrain has changed every vector. Those who act are still written first."""
        self._item_data.mark(None, self._place)
        for each in self._kinds if self._writing() else ():
            each.changed(hurry=True)

    def follow(self, term: Term | None) -> None:
        if term is self._term:
            return
        if self._writing():
            self._strays.cancel()
        self._term = term
        if term is None or not term.owned:
            return
        engine = self._engine
        rest = self._period, engine.generation, self._clock
        users, items = engine.users, engine.catalogue
        self._users = Lists(
            users.ids, list(users.aliases), term, self._user_activity, self._write_users, *rest
        )
        self._items = Lists(items.ids, (), term, self._item_activity, self._write_items, *rest)
        self._kinds = self._users, self._items
        self._strays = Strays(engine, self._store, term, self._clock)
        self._unwanted_users: set[str] = set()
        self._unwanted_items: set[str] = set()
        self._unwanted_place: Place | None = None
        self._set_aside_version = -1
        self._item_data.begin_term()

    def flush(self, guard: Guard, *, quiet: bool) -> bool:
        """Write for a moment, and say whether more is waiting. A store's error loses no mark."""
        if not self._writing():
            return False
        assert self._term is not None
        self._guard, leads = guard, 0 in self._term.owned
        users, items, began = self._users, self._items, self._clock.now()
        expired = self._item_data.something_expired()
        for each in self._kinds:
            if expired:
                each.changed(hurry=True)
            each.marks.advance(began)
            each.begin_pass_if_wanted(self._engine.generation)
        self._item_data.publish_before_records(guard, self._progress)
        self._delete_unwanted()
        while users.marks.fresh:
            self._observe(users.write_from(users.marks.fresh, _ROWS))
            if self._clock.now() > began + _SLICE_SECONDS:
                break
        if items.marks.fresh:
            items.write_from(items.marks.fresh, _ROWS)
        if jobs := self._background_jobs():
            self._turn += 1
            jobs[self._turn % len(jobs)](2 * _ROWS if quiet else _BUSY_ROWS)
        self._item_data.publish_if_due(guard, self._progress, quiet=quiet)
        self._item_data.publish_rankings(guard if leads else None, quiet=quiet)
        if (
            leads
            and self._set_aside_version != (set_aside := self._state.records.set_aside).version
        ):
            self._store.replace_rejections(guard, list(set_aside.packed))
            self._set_aside_version = set_aside.version
        unwanted = self._unwanted_users or self._unwanted_items
        return bool(jobs or unwanted or users.marks.fresh or items.marks.fresh)

    def _writing(self) -> bool:
        return bool(self._term and self._term.owned)

    def _owns(self, name: str) -> bool:
        assert self._term is not None
        return self._term.owns(name)

    def _background_jobs(self) -> list[Callable[[int], None]]:
        jobs: list[Callable[[int], None]] = []
        for each in self._kinds:
            if each.marks.overdue:
                jobs.append(partial(self._catch_up, each))
            pace = each.sweep.pace(self._clock.now())
            if pace == "now" or (pace and self._spare.left() > 0):
                jobs.append(partial(self._sweep, each, _HURRIED_DISCOUNT if pace == "soon" else 1))
        return jobs

    def _catch_up(self, lists: Lists, count: int) -> None:
        arrivals = lists.write_from(lists.marks.overdue, count)
        if lists is self._users:
            self._observe(arrivals)

    def _sweep(self, lists: Lists, discount: float, count: int) -> None:
        began = self._clock.now()
        arrivals = lists.sweep_on(count)
        self._spare.spend((self._clock.now() - began) / discount)
        if lists is self._users:
            self._observe(arrivals)

    def _observe(self, arrivals: Doubles) -> None:
        if len(arrivals):
            self._metrics.observe_latencies(np.maximum(self._clock.wall() - arrivals, 0))

    def _delete_unwanted(self) -> None:
        """An id that is known again is left alone: its new list replaces the old without a gap."""
        stray_users, stray_items = self._strays.take()
        self._unwanted_users |= stray_users
        self._unwanted_items |= stray_items
        users = list(islice(self._unwanted_users, _ROWS))
        items = list(islice(self._unwanted_items, _ROWS))
        self._store.delete(
            self._guard,
            [name for name in users if name not in self._engine.users.rows],
            [name for name in items if name not in self._engine.catalogue.rows],
        )
        self._unwanted_users.difference_update(users)
        self._unwanted_items.difference_update(items)
        if not self._unwanted_users:
            self._unwanted_place = None

    def _write_users(self, rows: Rows) -> None:
        """Each id of an account is written by the owner of that id, so no key has two writers."""
        owns, wall_time = self._owns, self._clock.wall()
        documents = [
            (list(filter(owns, ids)), recs, similar, profile, history)
            for ids, recs, similar, profile, history in self._publication.users(rows, wall_time)
        ]
        self.lineage.write(self._guard, self._engine.generation, users=documents)
        self._metrics.count("written_lists", "user", len(rows))

    def _write_items(self, rows: Rows) -> None:
        documents = self._publication.items(rows, self._clock.wall())
        self.lineage.write(self._guard, self._engine.generation, items=documents)
        self._metrics.count("written_lists", "item", len(rows))

    def _progress(self) -> Progress:
        assert self._term is not None
        owned, generation = tuple(sorted(self._term.owned)), self._engine.generation
        swept = self._strays.done and all(
            each.sweep.swept_generation == generation for each in self._kinds
        )
        position = encode_position(self.position())
        return Progress(position, self._term.count, owned, owned if swept else ())
