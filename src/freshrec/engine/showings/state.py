"""What each user was shown, and what they did in each experiment.

It holds records only for users who are in a running experiment or were shown something lately.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from freshrec.arrays import Doubles, Flags, Hashes, Longs, Records, Rows, cut
from freshrec.engine.changes import Changes
from freshrec.engine.showings import count, merge, runs
from freshrec.engine.showings.count import ITEM, MOST_ITEMS, TALLY, VARIANTS, Steps, Tables
from freshrec.engine.showings.experiments import REFUSED, Experiments
from freshrec.events.batch import Batch, Shown
from freshrec.ranking import showings
from freshrec.ranking.query import item_marks
from freshrec.settings.model import ModelSettings
from freshrec.shard import Shard

_USERS_AT_ONCE = 8192
_STORED = "users", "heads", "records"


class Run(NamedTuple):
    """A run of a batch, as `Showings.learn` takes it."""

    steps: Steps
    rows: Longs  # of the `shown` events that have a variant
    shown: list[Shown]


class Showings:
    def __init__(self, settings: ModelSettings) -> None:
        self.experiments = Experiments(settings)
        self._patience, self._rest = settings.give_way_after, settings.give_way_for
        self._items, self._tallies = runs.create(ITEM), runs.create(TALLY)
        self._scratch = np.zeros(2 * MOST_ITEMS, ITEM)
        self._clock = 0.0  # the newest event time, or 0 before the first showing

    @property
    def active(self) -> bool:
        """Whether anything was ever shown. Until then no event concerns this."""
        return self._clock > 0

    def run_of(
        self,
        batch: Batch,
        run: slice,
        shown: dict[int, Shown],
        users: Rows,
        seeds: Hashes,
        now: float,
    ) -> Run:
        """`shown` is by row of the run. `seeds` are the hashes of the users' own ids."""
        times = np.array(batch.times[run])
        lists: list[tuple[str, ...]] = list(zip(batch.items[run]))
        for row, op in shown.items():
            lists[row] = op.items
        starts = np.zeros(len(lists) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, lists), np.int64, len(lists)), out=starts[1:])
        counted = np.where(users >= 0, times, 0)
        steps = Steps(
            users,
            (seeds >> np.uint64(32)).astype(np.uint32),
            np.array(batch.weights[run]),
            times,
            np.maximum(np.maximum.accumulate(counted), max(self._clock, now, 1.0)),
            self.experiments.kinds_of(batch.types[run], ~np.isnan(batch.ratings[run])),
            np.zeros(len(users), np.int32),
            starts,
            item_marks(chain.from_iterable(lists)),
            np.zeros(len(users), np.bool_),
        )
        rows = [row for row, op in shown.items() if op.variant]
        return Run(steps, np.array(rows, np.int64), list(map(shown.__getitem__, rows)))

    def learn(self, run: Run, start: int, stop: int, changes: Changes) -> int:
        """Apply these of its events. Returns how many lists no experiment had room for."""
        steps, experiments, refused = run.steps, self.experiments, 0
        if not (self.active or ((steps.weights == 0) & (steps.users >= 0))[start:stop].any()):
            return 0
        users = int(steps.users[start:stop].max(initial=-1)) + 1
        self._items = runs.with_users(self._items, users)
        self._tallies = runs.with_users(self._tallies, users)
        rows_asked = slice(start, stop)
        while start < stop:
            self._clock = float(steps.clocks[start])
            self._end(experiments.end(self._clock))
            until = experiments.next_end(self._clock)
            end = min(int(steps.clocks.searchsorted(until, "right")), stop)
            first, last = run.rows.searchsorted((start, end))
            rows = run.rows[first:last]
            times, clocks = steps.times[rows].tolist(), steps.clocks[rows].tolist()
            arms = list(map(experiments.arm, run.shown[first:last], times, clocks))
            refused += arms.count(REFUSED)
            steps.arms[rows] = np.maximum(arms, 0)
            self._count(steps, start, end)
            start, self._clock = end, float(steps.clocks[end - 1])
        changes.shown_to += steps.users[rows_asked][steps.changed[rows_asked]].tolist()
        changes.counted = True
        return refused

    def _count(self, steps: Steps, start: int, stop: int) -> None:
        shard = self.experiments.shard
        rules = shard.count, shard.index, self._patience, float(self._rest)
        while True:
            held = self._items, self._tallies, self.experiments.totals, self._scratch
            start, tallies = count.count(Tables(*held, *rules), steps, start, stop)
            if start == stop:
                return
            if tallies:
                self._tallies = runs.compacted(self._tallies, self._kept_tallies(), tallies)
            else:
                self._items = runs.compacted(self._items, self._kept_items(), MOST_ITEMS)

    def _end(self, numbers: list[int]) -> None:
        """Let go of what was held for these experiments."""
        if numbers:
            for records in runs.in_use(self._items), runs.in_use(self._tallies):
                records["arm"][np.isin(records["arm"] // VARIANTS, numbers)] = 0
            self._tallies = runs.compacted(self._tallies, self._kept_tallies(), 0)
            self._items = runs.compacted(self._items, self._kept_items(), 0)

    def _ignored(self, items: Records) -> NDArray[np.uint8]:
        return np.where(items["counted"] > self._clock - self._rest, items["ignored"], np.uint8(0))

    def _kept_items(self) -> Flags:
        items = runs.in_use(self._items)
        return np.asarray((items["arm"] > 0) | (self._ignored(items) > 0))

    def _kept_tallies(self) -> Flags:
        return np.asarray(runs.in_use(self._tallies)["arm"] > 0)

    def merge(self, visitor: int, account: int, account_id: str) -> None:
        """Give the visitor's records to the account."""
        items = runs.of_user(self._items, visitor), runs.of_user(self._items, account)
        given, own = runs.of_user(self._tallies, visitor), runs.of_user(self._tallies, account)
        if not (len(items[0]) or len(given)):
            return
        owner = xxh3_64_intdigest(account_id.encode()) >> 32
        tallies = merge.tallies(np.concatenate((own, given)), owner)
        merged = merge.items(*items, own, tallies, self._clock - self._rest)
        self.erase(visitor)
        self.erase(account)
        self.experiments.add(tallies, 1)
        self._items = runs.replaced(self._items, account, merged)
        self._tallies = runs.replaced(self._tallies, account, tallies)

    def last_times(self, users: Rows) -> Doubles:
        """For each user, a time that none of their remembered showings is after, or 0."""
        times = np.zeros(len(users))
        for start in range(0, len(users) if self.active else 0, _USERS_AT_ONCE):
            some = users[start : start + _USERS_AT_ONCE]
            items, places = runs.of_users(self._items, some)
            np.maximum.at(times, start + places, items["time"] + 1.0)
            tallies, places = runs.of_users(self._tallies, some)
            np.maximum.at(times, start + places, tallies["since"])
        return np.minimum(times, self._clock)

    def erase(self, user: int) -> None:
        """Take a user out, of the totals too."""
        if self.active:
            self.experiments.add(runs.of_user(self._tallies, user), -1)
            self.expire(np.array([user], np.int32))

    def in_experiments(self, users: Rows) -> Flags:
        """Whether each user is in one that is running."""
        heads, found = self._tallies.heads, np.zeros(len(users), np.bool_)
        known = users < len(heads)
        found[known] = heads["length"][users[known]] > 0
        return found

    def expire(self, users: Rows) -> None:
        """These users are gone, and their rows may be reused. What they did stays in the totals."""
        for table in self._items, self._tallies:
            runs.drop(table, np.asarray(users, np.int32))

    def set_shard(self, shard: Shard) -> None:
        """Count only this shard's users. Call it before those of other shards `expire`."""
        if shard != self.experiments.shard:
            self.experiments.narrow(shard, runs.in_use(self._tallies))

    def resting(self, users: Rows) -> tuple[count.Marks, Longs]:
        """The marks of the items that give way, and for each the place of its user in `users`."""
        if not self.active:
            return showings.NO_MARKS, np.zeros(0, np.int64)
        items, places = runs.of_users(self._items, users)
        resting = self._resting(items)
        return items["mark"][resting], places[resting]

    def _resting(self, items: Records) -> Flags:
        return np.asarray((self._ignored(items) >= self._patience) & (self._patience > 0))

    def packed(self, users: Rows) -> list[bytes]:
        """Each user's `Profile.shown`."""
        if not self.active:
            return [b""] * len(users)
        items, places = runs.of_users(self._items, users)
        ignored, resting = self._ignored(items), self._resting(items)
        rests = np.empty(np.count_nonzero(resting), showings.RESTING)
        rests["mark"], rests["until"] = (
            items["mark"][resting],
            items["counted"][resting] + self._rest,
        )
        kept = (items["arm"] > 0) | (ignored > 0)
        held = np.empty(np.count_nonzero(kept), showings.HELD)
        held["mark"], held["time"] = items["mark"][kept], items["time"][kept]
        held["ignored"] = ignored[kept]
        entries: list[list[showings.Entry]] = [[] for _ in users]
        tallies, owners = runs.of_users(self._tallies, users)
        for place, (since, _, events, on_shown, arm, kind) in zip(
            owners.tolist(), tallies.tolist(), strict=True
        ):
            experiment, *names = self.experiments.names(arm, kind)
            entry = experiment.shelf, experiment.label, *names, since, events, on_shown
            entries[place].append(entry)

        def by_user(records: Records, of: Longs) -> list[bytes]:
            edges = of.searchsorted(np.arange(len(users) + 1))
            return cut(records, edges[:-1], edges[1:])

        parts = by_user(rests, places[resting]), by_user(held, places[kept]), entries
        return list(map(showings.pack, *parts))

    def state(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        stored = {
            "items": runs.stored(self._items, self._kept_items()),
            "tallies": runs.stored(self._tallies, self._kept_tallies()),
        }
        named = {
            f"showings.{table}.{name}": array
            for table, parts in stored.items()
            for name, array in zip(_STORED, parts, strict=True)
        }
        return self.experiments.state() | {"clock": self._clock}, named

    def restore(self, meta: Mapping[str, Any], named: Mapping[str, NDArray[Any]]) -> None:
        """Raises ValueError if the arrays are missing or do not fit together."""
        tables = []
        for table, dtype in ("items", ITEM), ("tallies", TALLY):
            parts = [named.get(f"showings.{table}.{name}", np.zeros(())) for name in _STORED]
            wanted = [(each, 1) for each in (np.dtype(np.int32), runs.HEAD, dtype)]
            if [(each.dtype, each.ndim) for each in parts] != wanted:
                raise ValueError("an array is missing or has the wrong shape")
            tables.append(runs.restored(*parts))
        self._items, self._tallies = tables
        self._clock = meta["clock"]
        self.experiments.restore(meta)
