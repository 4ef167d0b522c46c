"""The worker's loop, for one state. A rebuild ends it and begins another."""

import logging
import math
from contextlib import closing, suppress
from dataclasses import replace
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from freshrec.engine.changes import Changes
from freshrec.events.batch import Rebuild
from freshrec.events.decoder import Decoder
from freshrec.log import Feed, Log, covers, encode_position
from freshrec.metrics import memory
from freshrec.metrics.worker import Health, Status, WorkerMetrics
from freshrec.ranking.shelves import Shelves
from freshrec.settings.model import ModelSettings
from freshrec.settings.worker import WorkerSettings
from freshrec.store import LeaseExpired, Store, StoreError, StoreLost, StoreOutage, StoreUnsupported
from freshrec.worker.checkpoint.folder import Folder
from freshrec.worker.checkpoint.saver import Saver
from freshrec.worker.checkpoint.state import State
from freshrec.worker.clock import Clock
from freshrec.worker.consume.consumer import Arrived, Consumer
from freshrec.worker.errors import WorkerError
from freshrec.worker.group.carrier import Carrier
from freshrec.worker.group.lease import NO_TERM, Ownership
from freshrec.worker.group.peers import Group
from freshrec.worker.publish.publisher import Publisher
from freshrec.worker.publish.sweep import Deadlines
from freshrec.worker.retrainer import Retrainer
from freshrec.worker.scoreboard import Scorekeeper

_IDLE_SECONDS = 0.05  # the longest wait for an event
_ANSWER_SECONDS = 0.005  # the same while events flow and there is more to write
_GATHER_SECONDS = 0.008  # between small batches, whose fixed cost would fill a core
_BEHIND_EVENTS = 2000
_BEHIND_SECONDS = 10.0
_HEALTH_SECONDS = 0.2
_MEMORY_SECONDS = 5.0
_IDLE_LIST_SECONDS = 86_400.0
_STORE_RETRY_SECONDS = 0.25, 5.0

logger = logging.getLogger(__name__)


class Surroundings(NamedTuple):
    settings: WorkerSettings
    model: ModelSettings
    log: Log
    store: Store
    folder: Folder
    group: Group
    clock: Clock
    metrics: WorkerMetrics


class Loop:
    def __init__(self, state: State, feed: Feed, surroundings: Surroundings) -> None:
        settings, model, log, store, folder, self._group, clock, metrics = surroundings
        self.state = state
        state.engine.label_experiments(Shelves(settings.shelves).experiments())
        self._erasure_period = settings.erasure_period
        self._clock, self._metrics, self._topic = clock, metrics, log.topic
        self._consumer = Consumer(
            feed, Decoder(model), settings.sources, state.records.orders, clock, settings
        )
        self._ownership = Ownership(store, self._consumer, clock, state.shard)
        periods = model.refresh_period, max(model.refresh_period, _IDLE_LIST_SECONDS)
        deadlines = Deadlines(*(min(each, settings.erasure_period) for each in periods))
        self.publisher = Publisher(state, store, deadlines, clock, metrics)
        self._carrier = Carrier(state, log, self._group.name, self._group.layout, clock)
        self.publisher.merging = self._carrier.merging
        self._saver = Saver(state, folder, log, settings, self._group.layout, clock, metrics)
        self._retrainer = Retrainer(state, settings.retrain_period, clock, metrics, folder.path)
        self._scores = Scorekeeper(state.engine, settings.judge_every, clock, metrics)
        self._first_ends = feed.ends
        self._more_to_write = self._able = False
        self._read_at = self._learned_at = self._reported_at = self._store_retry_at = -math.inf
        self._store, self._store_outage = store, ""
        self._room, self._measured_at = memory.room(), -math.inf
        self._store_memory: tuple[int, int] | None = None
        if state.version:  # as after a rebuild
            self._saver.save_soon()
        self._report()

    def step(self) -> list[Rebuild]:
        """Go round once. Returns new orders to rebuild, after which this loop must be closed."""
        if arrived := self._read():
            changes = self._carrier.receive(arrived.transfers, self._learn(arrived))
            self.publisher.mark(changes, arrived.arrival, behind=self._behind)
            known = self.state.records.order_ids
            if orders := {order.id: order for order in arrived.orders if order.id not in known}:
                return list(orders.values())
        if covers(position := self._consumer.position, self._first_ends):
            self._carrier.send(position, self._group.membership, behind=self._behind)
        self._retrain_if_due()
        self._flush()
        if not self._group.disagreement:
            self._saver.save_if_due(behind=self._behind)
        self._report()
        return []

    def finish_writing(self, seconds: float) -> None:
        """Before a clean stop, write the lists of those who have acted."""
        deadline = self._clock.now() + seconds
        while not covers(self.publisher.published, self.state.position):
            self._flush()
            if not self._more_to_write:
                self._clock.sleep(_IDLE_SECONDS / 5)
            if self._store_problem or not self._ownership.leased or self._clock.now() > deadline:
                return

    def close(self, *, save: bool) -> None:
        with closing(self._consumer.feed):
            with suppress(StoreError):
                self.publisher.confirm()
            self.publisher.set_term(NO_TERM)
            self._saver.close(save=save and not self._group.disagreement)
            self._retrainer.close()
            self._scores.update()
            self._metrics.health = replace(self._health(), status="starting")

    @property
    def _behind(self) -> bool:
        return self._consumer.events_behind() > _BEHIND_EVENTS

    @property
    def _store_problem(self) -> str:
        return self._store_outage or self.publisher.full

    def _read(self) -> Arrived | None:
        flowing = self._learned_at >= self._read_at
        if flowing and not (self._more_to_write or self._consumer.lag):
            self._clock.sleep(max(self._read_at + _GATHER_SECONDS - self._clock.now(), 0))
        wait = _ANSWER_SECONDS * flowing if self._more_to_write else _IDLE_SECONDS
        arrived = self._consumer.next(wait)
        self._read_at = self._clock.now()
        return arrived

    def _learn(self, arrived: Arrived) -> Changes | None:
        engine, events = self.state.engine, arrived.events
        erased = engine.counts["erased"]
        pressed = self._behind or self.publisher.hurried
        judge_every = self._scores.judge_every(len(events.batch), behind=pressed) if events else 0
        changes = self.state.learn(arrived, judge_every)
        self._learned_at = self._clock.now()
        if changes and changes.removed:
            self._saver.note_erasure(arrived.arrival)
        elif engine.counts["erased"] > erased:
            self._saver.note_late_events(arrived.arrival)
        return changes

    def _retrain_if_due(self) -> None:
        if not self._retrainer.step(behind=self._behind):
            return
        verdict = self.state.retrains.verdict
        if verdict and verdict["accepted"]:
            self.publisher.mark_all()
            self._saver.save_soon()

    def _flush(self) -> None:
        """Everything that needs the store. An outage costs learning a fifth of its time at most."""
        self._more_to_write, began = False, self._clock.now()
        if began < self._store_retry_at:
            return
        try:
            self.publisher.confirm()
            if began >= self._measured_at + _MEMORY_SECONDS:
                self._room, self._measured_at = memory.room(), began
                self._store_memory = self._store.keyspace.memory()
            position = self._consumer.position
            caught_up = covers(position, self._first_ends)
            self._able |= caught_up and not self._behind
            self._group.beat_if_due(
                self.publisher.id, self._metrics.health, self.state, able=self._able
            )
            self._group.take_part(position, caught_up=caught_up)
            guard = self._ownership.guard(self._group.membership, self._group.layout)
            self.publisher.set_term(self._ownership.term)
            self._more_to_write = bool(guard and self.publisher.flush(guard, behind=self._behind))
            self._store_outage = ""
        except LeaseExpired:
            self._metrics.count("store_failures", "lease")
        except StoreLost as error:
            self._metrics.count("store_failures", "lost")
            logger.warning("Filling the store again: %s.", str(error).rstrip("."))
            self._group.layout.lapse()
            self._ownership.end_term()
            self.publisher.set_term(NO_TERM)
        except StoreOutage as error:
            self._metrics.count("store_failures", "outage")
            self._store_outage, now = str(error), self._clock.now()
            least, most = _STORE_RETRY_SECONDS
            self._store_retry_at = now + min(max(4 * (now - began), least), 4 * most)
        except StoreUnsupported as error:
            raise WorkerError(str(error)) from None

    def _report(self) -> None:
        now = self._metrics.stepped_at = self._clock.now()
        if now < self._reported_at + _HEALTH_SECONDS:
            return
        self._reported_at = now
        self._scores.update()
        skipped, self._consumer.skipped = self._consumer.skipped, 0
        self._metrics.count("dropped_events", "skipped", skipped)
        before, health = self._metrics.health, self._health()
        self._metrics.health = health
        if health.status != before.status:
            trouble = health.status in ("behind", "log_outage", "store_outage", "disagreeing")
            logger.log(
                logging.WARNING if trouble else logging.INFO,
                " ".join(["The worker's status is %s.", *(["%s"] * len(health.problems))]),
                *(health.status, *health.problems),
                extra={"status": health.status, "lag": health.lag, "partitions": health.partitions},
            )

    def _status(self, lag_seconds: float) -> Status:
        if self._group.disagreement:
            return "disagreeing"
        if self._consumer.outage or self._consumer.frames.outage:
            return "log_outage"
        if self._store_problem:
            return "store_outage"
        if not covers(self._consumer.position, self._first_ends):
            return "catching_up"
        if (standing := self._group.layout.standing) != "writing":
            return standing
        if not self._group.membership or self._ownership.awaits_share:
            return "joining"
        if self._ownership.catching_up:
            return "catching_up"
        if lag_seconds > _BEHIND_SECONDS:
            return "behind"
        return "ready" if self.publisher.refreshed else "refreshing"

    def _health(self) -> Health:
        state, saver, scores, term = self.state, self._saver, self._scores, self._ownership.term
        engine, records, lag_seconds = state.engine, state.records, self._consumer.lag_seconds()
        status, publisher = self._status(lag_seconds), self.publisher
        problems = [
            self._group.disagreement,
            self._consumer.outage,
            self._consumer.frames.outage,
            *(source.problem for source in self._consumer.sources.values()),
            self._store_problem,
            saver.problem,
            self._carrier.problem,
        ]
        if status == "behind":
            problems.append("Events arrive faster than they are learned, so lists are late.")
        return Health(
            status=status,
            problems=list(filter(None, problems)),
            started_at=self._group.started_at,
            partitions=sorted(term.owned)
            if self._group.membership and self._ownership.leased
            else [],
            shard=state.shard.index,
            shards=state.shard.count,
            missing_shards=[each.index for each in self._group.layout.missing()],
            merging=len(engine.learned.awaited),
            merge_wait=self._carrier.wait_seconds,
            store_epoch=xxh3_64_hexdigest(term.store_epoch.encode()),
            events=engine.counts["events"],
            events_per_second=scores.events_per_second(),
            rejections=dict(engine.rejections),
            users=len(engine.users.rows),
            items=len(engine.catalogue),
            lag=self._consumer.lag,
            lag_seconds=lag_seconds,
            backlog=publisher.backlog,
            oldest_list_age=publisher.oldest_list_age,
            oldest_idle_list_age=publisher.oldest_idle_list_age,
            settled=status == "ready" and not self._consumer.lag and publisher.settled,
            latency_p99=scores.latency_p99(),
            rmse=scores.rmse(),
            rating_range=scores.rating_range(),
            hit_rate=scores.hit_rates(),
            judged=engine.scoreboard.judged,
            blend_weights=engine.signal_weights(),
            generation=engine.generation,
            retraining=self._retrainer.running,
            last_retrain=state.retrains.verdict,
            snapshot_age=saver.newest and self._clock.wall() - saver.newest.label.time,
            unsaved_seconds=saver.unsaved_seconds,
            snapshot_failures=saver.failures,
            snapshot_bytes=saver.newest.size if saver.newest else 0,
            snapshot_pause=saver.pause_seconds,
            erasure_overdue=saver.erasure_overdue or publisher.erasure_age > self._erasure_period,
            rebuilds=[
                order._asdict() | {"refused": order.id in records.refused}
                for order in (*records.orders, *records.refused.values())
            ],
            memory_bytes=self._metrics.memory_bytes(),
            memory_available_bytes=self._room.available if self._room else None,
            memory_limit_bytes=self._room.limit if self._room else None,
            redis_memory_bytes=self._store_memory[0] if self._store_memory else None,
            redis_memory_limit_bytes=self._store_memory[1] if self._store_memory else None,
            topic=self._topic,
            topic_id=state.identity.get(self._topic, ""),
            sources=self._group.sources,
            source_topics={
                topic: source.counts | {"failing": bool(source.problem)}
                for topic, source in self._consumer.sources.items()
            },
            origin=encode_position(state.origin),
            restored=bool(state.restored_at),
        )
