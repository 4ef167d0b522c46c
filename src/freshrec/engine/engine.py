"""The one engine that the worker, the Python API and `evaluate` run."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from freshrec.arrays import Doubles, Hashes, Longs, Rows
from freshrec.engine import admission, item_updates, learn, operations, tidying
from freshrec.engine.blend import weights
from freshrec.engine.changes import Changes
from freshrec.engine.learn import Events
from freshrec.engine.model_state import State
from freshrec.engine.query.scoreboard import Judge, Scoreboard
from freshrec.engine.showings.state import Run
from freshrec.engine.state import activity, slots
from freshrec.engine.storage import stored
from freshrec.engine.storage.relearn import Progress
from freshrec.engine.storage.stored import DamagedStateError
from freshrec.events.batch import (
    Batch,
    Forget,
    ItemUpdate,
    Merge,
    Op,
    Rejected,
    Retrain,
    Shown,
    Unrate,
)
from freshrec.ranking.showings import Count
from freshrec.settings.model import ModelSettings
from freshrec.shard import Shard

if TYPE_CHECKING:
    from freshrec.engine.ratings.retrain import Verdict
    from freshrec.engine.retrain import Retrain as Retraining

__all__ = ["Changes", "DamagedStateError", "Engine"]

_RUN_EVENTS = 32_768  # history reserves a chunk for each event of a run

Watcher = Callable[[int], None]


class Engine:
    """Learns batches of events. The same events give the same state, however they are batched."""

    def __init__(self, settings: ModelSettings, erasure_key: bytes = b"") -> None:
        self.settings = settings
        self.learned = State(settings, erasure_key)
        self.users, self.catalogue = self.learned.users, self.learned.catalogue
        self.judge = Judge(self.learned)
        self.scoreboard = Scoreboard()
        self.relearned: list[str] = []  # the parts that `restore` learned again

    @property
    def now(self) -> float:
        """The newest event time."""
        return float(self.learned.model.clock[0]["now"])

    @property
    def counts(self) -> dict[str, int]:
        """Interactions learned, the ratings among them, and the events that were not learned."""
        clock = self.learned.model.clock[0]
        return {
            "events": int(clock["events"]),
            "ratings": int(clock["ratings"]),
            **self.learned.tallies,
        }

    @property
    def rejections(self) -> dict[str, int]:
        return self.learned.rejections

    @property
    def squared_error(self) -> float:
        return float(self.learned.model.clock[0]["squared_error"])

    @property
    def generation(self) -> int:
        """How many retrains have gone live."""
        return self.learned.generation

    def signal_weights(self) -> dict[str, dict[str, float]]:
        return weights.by_signal(self.learned.model.blend, self.learned.scratch.mask)

    def outsize_users(self) -> list[tuple[str, float]]:
        """The ids that sent far more of the recent events than others, with their shares."""
        model = self.learned.model
        shares = activity.outsize(model.activity)
        rows = ((model.slots.user_rows[user] - 1, share) for user, share in shares)
        return [(self.users.ids[row], share) for row, share in rows if row >= 0]

    def history_lengths(self, rows: Rows) -> Rows:
        model, users = self.learned.model, self.learned.slots_of(rows)
        lengths: Rows = model.history.user_heads["length"][users.clip(0)] * (users >= 0)
        if (is_idle := users < -1).any():
            lengths[is_idle] = slots.idle_places(model.slots, rows[is_idle])[1]
        return lengths

    def last_times(self, rows: Rows) -> Doubles:
        """The time of each user's newest event, in whole seconds, or 0."""
        return slots.times(self.learned.model.slots.row_records["last"][rows])

    def item_last_times(self, rows: Rows) -> Doubles:
        """About the same for items, and 0 for one without events."""
        return np.asarray(self.learned.model.signals.popularity.item_sums[rows, -1])

    def user_hashes(self, rows: Rows) -> Hashes:
        """The XXH3 of each user's id, and 0 for a row that was given up."""
        return self.learned.model.slots.row_records["seed"][rows]

    def own_users(self) -> int:
        """How many users of this shard it has. That takes a few nanoseconds for each row."""
        if self.learned.shard.count == 1:
            return self.users.ids.id_count
        seeds = self.learned.model.slots.row_records["seed"][: len(self.users)]
        return int(np.count_nonzero(self.learned.shard.owns_hashes(seeds) & (seeds != 0)))

    def label_experiments(self, labels: Mapping[str, str]) -> None:
        """By shelf, the experiment of the `shown` events that name none."""
        self.learned.showings.experiments.labels = labels

    def experiment_counts(self) -> list[Count]:
        self.learned.showings.set_shard(self.learned.shard)
        return self.learned.showings.experiments.counts()

    def learn(self, batch: Batch, judge_every: int = 0) -> Changes:
        """Apply a batch. About one liked event in `judge_every` goes on the scoreboard first."""
        return self._apply(
            batch, lambda events, start: self._judged(batch, events, start, judge_every)
        )

    def learn_watched(self, batch: Batch, rows: Longs, watcher: Watcher) -> Changes:
        """Apply a batch, and call `watcher(row)` just before each of these interactions."""

        def stops(events: Events, start: int) -> tuple[Sequence[int], Watcher]:
            within = np.searchsorted(rows, (start, start + len(events.users)))
            return (rows[within[0] : within[1]] - start).tolist(), lambda at: watcher(start + at)

        return self._apply(batch, stops)

    def _apply(
        self, batch: Batch, stops: Callable[[Events, int], tuple[Sequence[int], Watcher]]
    ) -> Changes:
        changes = Changes(np.full(len(batch), np.nan))
        start = 0
        between = [each for each in batch.ops.items() if type(each[1]) is not Shown]
        for end, op in (*between, (len(batch), None)):
            while (first := start) < end:
                times = batch.times[first : min(first + _RUN_EVENTS, end)]
                last = start = first + tidying.run_length(self.learned, times)
                events, run = admission.events_of(self.learned, batch, first, last, changes)
                places, watcher = stops(events, first)
                done = 0
                for place in places:
                    self._learn(events, run, done, place, changes)
                    watcher(place)
                    done = place
                self._learn(events, run, done, last - first, changes)
                tidying.run_if_due(self.learned, changes)
            if op is None:
                break
            if batch.keys[end] and self.learned.event_ids.claim(batch.keys[end : end + 1])[0]:
                self.learned.tallies["duplicates"] += 1
            else:
                self._operate(
                    op, batch.users[end], batch.items[end], float(batch.times[end]), changes
                )
                tidying.run_if_due(self.learned, changes)
            start = end + 1
        return changes

    def _learn(
        self, events: Events, run: Run | None, start: int, stop: int, changes: Changes
    ) -> None:
        self.learned.learn(events, start, stop)
        if run is None:
            return
        for _ in range(self.learned.showings.learn(run, start, stop, changes)):
            self.learned.reject("too_many_experiments")
        shown = start + np.flatnonzero(run.steps.users[start:stop] != events.users[start:stop])
        records = self.learned.model.slots.row_records
        slots.note_times(records, run.steps.users[shown], events.times[shown])

    def tidy(self) -> Changes:
        """Expire and compact now. Learning does so by itself, from time to time."""
        changes = Changes(np.empty(0))
        self.abandon_retrain()
        tidying.run(self.learned, changes)
        return changes

    def _judged(
        self, batch: Batch, events: Events, start: int, every: int
    ) -> tuple[Sequence[int], Watcher]:
        """The sample goes by the event's own ids and time, so it is the same in any order."""

        def judge(place: int) -> None:
            model, weight = self.learned.model, events.weights[place]
            if events.users[place] >= 0 and learn.is_liked(model, events.ratings[place], weight):
                self.scoreboard.record(
                    self.judge, batch.users[start + place], batch.items[start + place]
                )

        if not every:
            return (), judge
        model = self.learned.model
        seeds = self.user_hashes(events.users)
        bits = seeds ^ events.times.view(np.uint64)
        bits ^= model.item_flags.item_records["seed"][events.items] >> np.uint64(1)
        draws = bits * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
        sampled = (draws * np.uint64(every) < 2**32) & self.learned.shard.owns_hashes(seeds)
        return np.flatnonzero(sampled).tolist(), judge

    def _operate(self, op: Op, user_id: str, item_id: str, time: float, changes: Changes) -> None:
        state = self.learned
        if not isinstance(op, Rejected):
            state.model.clock["wall_time"] = max(state.model.clock[0]["wall_time"], time)
        match op:
            case Rejected(reason):
                state.reject(reason)
                return
            case ItemUpdate() | Unrate() if not (
                state.room_for_items or item_id in state.catalogue.rows
            ):
                state.reject("too_many_items")
                return
            case ItemUpdate(attrs=dict(attrs)) if not item_updates.make_room(state, attrs):
                state.reject("too_many_attributes")
                changes.too_many_attributes = True
                return
            case ItemUpdate():
                operations.update_item(state, item_id, op, time, changes)
            case Unrate(if_single):
                operations.unrate(state, user_id, item_id, time, if_single, changes)
            case Merge(into):
                operations.merge(state, user_id, into, time, changes)
            case Forget():
                operations.forget(state, user_id, time, changes)
            case Retrain():
                changes.retrain = True
        state.tallies["operations"] += 1
        state.version += 1

    def narrow(self, shard: Shard) -> None:
        """Keep for good only the users of `shard`, which must lie within the present one."""
        if not self.learned.shard.contains(shard):
            raise ValueError(f"a model of {self.learned.shard} lacks users of {shard}")
        self.learned.shard = shard

    def erasure_hash(self, user_id: str) -> int:
        return self.users.erasure_hash(user_id)

    def is_erased(self, user_id: str, time: float) -> bool:
        return time <= self.users.cutoff(user_id)

    def erasures(self) -> tuple[bytes, dict[int, float]]:
        return self.users.erasure_key, dict(self.users.cutoffs.items())

    def adopt_erasures(self, key: bytes, cutoffs: Mapping[int, float]) -> Changes:
        """Apply the `erasures` of a later state to this one."""
        users, changes = self.users, Changes(np.empty(0))
        if users.cutoffs and key != users.erasure_key:
            raise ValueError("these erasures were recorded under another key")
        users.erasure_key = key
        for user_id in list(users.rows) if cutoffs else ():
            cutoff = cutoffs.get(users.erasure_hash(user_id))
            if cutoff is not None and user_id in users.rows and cutoff > users.cutoff(user_id):
                operations.forget(self.learned, user_id, cutoff, changes)
        for erasure_hash, cutoff in sorted(cutoffs.items()):
            users.cutoffs.raise_to(erasure_hash, cutoff)
        self.learned.version += 1
        return changes

    def begin_retrain(self) -> "Retraining":
        """Copy what a retrain needs. Call its `run` on any thread, then `finish_retrain`."""
        from freshrec.engine import retrain

        state = self.learned
        if state.retraining:
            raise RuntimeError("a retrain is running already")
        state.retraining = retrain.Retrain(state)
        return state.retraining

    def finish_retrain(self) -> "Verdict":
        state = self.learned
        retraining, state.retraining = state.retraining, None
        if retraining is None:
            raise RuntimeError("no retrain is running")
        return retraining.finish(state)

    def abandon_retrain(self) -> None:
        if self.learned.retraining:
            self.learned.retraining.cancel()
        self.learned.retraining = None

    def state(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Everything learned, as JSON values and arrays. They hold until the next change."""
        return stored.write(self.learned)

    @classmethod
    def restore(
        cls,
        settings: ModelSettings,
        meta: Mapping[str, Any],
        arrays: Mapping[str, NDArray[Any]],
        progress: Progress = lambda _done, _total: None,
    ) -> Self:
        """An engine that takes over what `state` gave. May raise DamagedStateError.

        A learned part that is missing, outdated, misshapen or from other settings is relearned.
        """
        engine = cls(settings)
        engine.relearned = stored.read(engine.learned, meta, arrays, progress)
        return engine

    @staticmethod
    def warm_up(settings: ModelSettings) -> None:
        """Compile or load the kernels that learning and publishing use."""
        from freshrec.engine import warm_up

        with warm_up.under_way():
            warm_up.exercise(Engine(settings))
