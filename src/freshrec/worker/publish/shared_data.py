"""What all lists share: the catalogue, the scores, the matrices, the sorted sets, the manifest."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from freshrec.engine.changes import Changes
from freshrec.engine.query.documents import USERS_MATRIX, Publication
from freshrec.ranking import variety
from freshrec.ranking.attributes import Column
from freshrec.ranking.view import View
from freshrec.store import Guard, LeaseExpired, Lineage, Progress, Store, keys
from freshrec.store.backends.keyspace import Command
from freshrec.worker.clock import Clock
from freshrec.worker.publish.budget import Budget
from freshrec.worker.publish.parts import AttributePart, Part, Writes, no_writes
from freshrec.worker.publish.queue import LOG_START, Place

TRENDING_ITEMS = 200

_MANIFEST_SECONDS = 0.02, 1.0  # the shortest and the longest time between two
_COLLECT_SECONDS = 5.0
_NO_VALUES = Column()
_HURRIED_SHARE = 0.2  # of the time, for a job that has no events to hold up
_PAUSE_A_SECOND = 50  # a job is hurried once events have paused for so many times its cost
_SCORES_SECONDS = 120.0  # the age of the scores of an item without events
_RANKING_BYTES_A_SECOND = 10e3


class Job:
    """Keeps one value up to date, with a series of writes that may take many turns of the loop.

    It takes about `share` of the time and sends at most about `rate` bytes a second, though its
    rests stay within `rest_seconds`.
    """

    def __init__(
        self,
        writes: Callable[[], Writes],
        share: float,
        rest_seconds: tuple[float, float],
        budget: Budget,
        clock: Clock,
        rate: float = math.inf,
    ) -> None:
        self.parts: dict[str, Part] = {}  # those that it has sent patches of, or may
        self.before: Place | None = LOG_START  # the place before the first event that it lacks
        self.cost = 0.0  # the seconds that the last value took
        self._next_before: Place | None = None  # the same for the value that is on its way
        self._begin, self._share, self._rest_seconds = writes, share, rest_seconds
        self._budget, self._clock, self._rate = budget, clock, rate
        self._bytes = 0  # of the last value
        self._writes: Writes | None = None
        self._unsent: Sequence[Command] | None = None
        self._ended = -math.inf

    @property
    def running(self) -> bool:
        return self._writes is not None

    @property
    def settled(self) -> bool:
        return not (self.before or self.running) and all(x.exact for x in self.parts.values())

    def outdate(self, before: Place) -> None:
        self.before, self._next_before = self.before or before, self._next_before or before

    def abandon(self) -> None:
        if self._writes:
            self._writes.close()
        self._writes = self._unsent = None

    def close(self) -> None:
        """Its owner is thus freed at once, and not at a full collection, which is rare."""
        self.abandon()
        self._begin = no_writes

    def due(self, *, pressing: bool = False) -> bool:
        if self.running:
            return True
        if not (self.before or any(part.wants_whole for part in self.parts.values())):
            return False
        sending = self._bytes / self._rate
        quiet = self._budget.is_quiet(max(_PAUSE_A_SECOND * self.cost, sending / _PAUSE_A_SECOND))
        hurry = pressing or (quiet and (not sending or self._budget.reserve.left() > 0))
        rest = self.cost / _HURRIED_SHARE if hurry else max(self.cost / self._share, sending)
        least, most = self._rest_seconds
        return self._clock.now() >= self._ended + min(max(rest, least), most)

    def step(self, store: Store, guard: Guard, seconds: float) -> None:
        began = self._clock.now()
        if not self._writes:
            early = self._bytes - (began - self._ended) * self._rate
            self._budget.reserve.spend(early if early > 0 else 0)
            self._writes, self._next_before, self.cost, self._bytes = self._begin(), None, 0.0, 0
        try:
            while commands := self._unsent or next(self._writes, None):
                self._unsent = commands
                if self._clock.now() > began + seconds:
                    return
                store.keyspace.write(guard, commands)
                self._unsent = None
                if self._rate < math.inf:
                    self._bytes += _size(commands)
        except LeaseExpired:
            raise  # nothing was written, so the same write can be made again
        except BaseException:
            self.abandon()
            raise
        finally:
            self.cost += self._clock.now() - began
        self._writes, self.before, self._ended = None, self._next_before, self._clock.now()


def _size(commands: Iterable[Command]) -> int:
    """About what is sent, with the protocol's framing."""
    return sum(6 + len(word) for each in commands for word in each if isinstance(word, bytes))


class SharedData:
    """For as long as a worker has some share of one epoch of the store."""

    def __init__(
        self, publication: Publication, lineage: Lineage, store: Store, budget: Budget, clock: Clock
    ) -> None:
        engine = self._engine = publication.engine
        self._publication, self._lineage = publication, lineage
        self._store, self._budget, self._clock = store, budget, clock
        period, job = engine.settings.refresh_period, partial(Job, budget=budget, clock=clock)
        ranking = partial(job, rate=_RANKING_BYTES_A_SECOND)
        self.scores = job(self._scores, 0.03, (0.05, min(5, period)))
        self.matrices = job(self._matrices, 0.003, (0.25, min(60, period)))
        self.counts = job(self._counts, 0.02, (0.1, min(5, period)))
        self._trending = ranking(self._trending_set, 0.01, (0.25, min(5, period)))
        self._popularity = ranking(self._popularity_set, 0.005, (1, period / 2))
        age = min(_SCORES_SECONDS, period, engine.settings.trending_half_life / 20)
        self.scores.parts[keys.SHARED] = Part(keys.SHARED, lineage, age, budget, clock)
        self._rankings = self._trending, self._popularity
        self._jobs = self.scores, self.counts, self.matrices, *self._rankings
        self.published: Progress | None = None  # in the last manifest
        self._pages = set(range(engine.catalogue.pages))  # of the catalogue, yet to be sent
        self._columns: dict[str, AttributePart] = {}
        self._edition = publication.edition
        self._view: View | None = None  # the last one sent
        self._generation = -1  # of the last matrices sent
        self._pressing = False  # the scores lack an item, or list one that is hidden
        self._unannounced: set[Job] = set()  # their values go live with the next manifest
        self._names_new = True  # records may name an item or a generation that none does
        self._published_at = self._collected_at = -math.inf
        self._closed_until = clock.wall()  # the lists know of every expiry up to here
        self._next_closing = math.inf

    @property
    def settled(self) -> bool:
        return not self._unannounced and all(job.settled for job in self._jobs)

    @property
    def running(self) -> bool:
        return any(job.running for job in self._jobs)

    @property
    def admits_records(self) -> bool:
        """Records name items by their rows, and a generation. Readers must know of both first."""
        return not self._names_new and self._generation == self._engine.generation

    def mark(self, changes: Changes | None, before: Place) -> None:
        self.scores.outdate(before)
        self.matrices.outdate(before)
        edition, self._edition = self._edition, self._publication.edition
        for part in (*self.scores.parts.values(), *self.matrices.parts.values()):
            if edition != self._edition:
                part.touch_all()
            elif changes:
                part.touch(changes.items)
        if changes:
            self._pages |= changes.pages
            self._names_new |= bool(changes.pages)
            self._pressing |= bool(changes.pages or changes.eligibility)

    def outdate_rankings(self) -> None:
        for job in self._rankings:
            job.outdate(LOG_START)

    def something_expired(self) -> bool:
        """True once for each moment at which an item stops being eligible."""
        if (wall_time := self._clock.wall()) < self._next_closing:
            return False
        self._closed_until = wall_time
        self._find_next_closing()
        self._trending.outdate(LOG_START)
        return True

    def write_scores(self, guard: Guard, seconds: float, *, leads: bool) -> None:
        """Write what takes hidden items out of answers. It goes into a full store too.

        Only the worker that `leads` writes the sorted sets.
        """
        guard = guard._replace(when_full=True)
        if self.scores.due(pressing=self._pressing):
            self.scores.step(self._store, guard, seconds)
        if self.counts.due():
            self.counts.step(self._store, guard, seconds)
        for job in () if leads else self._rankings:
            job.abandon()
            job.before = None
        if self._view and self._trending.due():
            self._trending.step(self._store, guard, seconds)

    def write_bulk(self, guard: Guard, seconds: float) -> None:
        if self._generation != self._engine.generation or self.matrices.due():
            self.matrices.step(self._store, guard, seconds)
        elif self._view and self._popularity.due():
            self._popularity.step(self._store, guard, seconds)

    def manifest_may_be_due(self, *, full: bool) -> bool:
        """The first one waits for the matrices, unless the store has no room for them."""
        since = self._clock.now() - self._published_at
        complete = bool(self._view) and (self._generation >= 0 or full)
        return complete and (self._names_new or since >= _MANIFEST_SECONDS[0])

    def publish(self, guard: Guard, progress: Progress, oldest_generation: int) -> None:
        """Write a manifest, if it has news or the last one is old."""
        if progress.swept and self.published and not self.published.swept:
            self._collected_at = -math.inf
        guard, now = guard._replace(when_full=True), self._clock.now()
        news = self._names_new or self._unannounced or progress != self.published
        if news or now >= self._published_at + _MANIFEST_SECONDS[1]:
            self._lineage.upload_catalogue(guard, self._engine.catalogue, self._pages)
            self._pages = set()
            self._lineage.publish(guard, self._generation, progress, self._clock.wall())
            self.published, self._published_at = progress, self._clock.now()
            for job in self._unannounced:  # its first page went along
                job.cost += self._published_at - now
            self._names_new, self._unannounced = False, set()
        if now >= self._collected_at + _COLLECT_SECONDS:
            self._lineage.collect(guard, self._clock.wall(), oldest_generation)
            self._collected_at = now

    def close(self) -> None:
        for job in self._jobs:
            job.close()

    def _scores(self) -> Writes:
        view, self._pressing = self._publication.view(), False
        for writes in [*self._attributes(), self.scores.parts[keys.SHARED].writes(view.shared)]:
            yield from writes
        self._view = view
        self._unannounced.add(self.scores)
        self._find_next_closing()
        self.outdate_rankings()

    def _counts(self) -> Writes:
        counts = list(map(tuple, self._engine.experiment_counts()))
        yield from self._lineage.part_writes(keys.COUNTS, counts)
        self._unannounced.add(self.counts)

    def _attributes(self) -> Iterable[Writes]:
        """A column that the catalogue has dropped is sent empty."""
        columns = self._engine.catalogue.attributes
        for name in columns.keys() - self._columns.keys():
            self._columns[name] = AttributePart(
                keys.attribute_part(name), self._lineage, math.inf, self._budget, self._clock
            )
        for name, part in self._columns.items():
            yield part.column_writes(name, columns.get(name, _NO_VALUES))

    def _matrices(self) -> Writes:
        generation, parts = self._engine.generation, self.matrices.parts
        period, all_writes = self._engine.settings.refresh_period, []
        for name, matrix in self._publication.matrices.items():
            field = keys.matrix_part(name, generation)
            if name not in parts or parts[name].name != field:
                parts[name] = Part(field, self._lineage, period, self._budget, self._clock)
            all_writes.append(parts[name].writes(matrix()))
        for writes in all_writes:
            yield from writes
        for name in parts.keys() - {USERS_MATRIX} if generation != self._generation else ():
            self._lineage.drop(keys.matrix_part(name, self._generation))
        self._names_new |= generation != self._generation
        self._generation = generation
        self._unannounced.add(self.matrices)

    def _trending_set(self) -> Writes:
        view = self._view
        assert view
        length = max(TRENDING_ITEMS, self._engine.settings.list_size)
        depth = variety.depth(length, view.catalogue.groups)
        rows = view.order("trending", (), self._clock.wall(), depth)
        rows = rows[variety.one_of_each_group(view.catalogue, rows)][:length]
        ids = [view.catalogue.ids[row] for row in rows.tolist()]
        yield from self._store.replacing_ranking("trending", ids, view.shared.trending[rows])

    def _popularity_set(self) -> Writes:
        assert self._view
        ids, scores = self._view.catalogue.ids, self._view.shared.trending
        yield from self._store.replacing_ranking("popularity", ids, scores)

    def _find_next_closing(self) -> None:
        assert self._view
        times = self._view.shared.closes_at
        self._next_closing = float(times[times > self._closed_until].min(initial=math.inf))
