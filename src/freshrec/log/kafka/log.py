"""`KafkaLog`, and the producer behind its `append`."""

import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any

from kafka import KafkaProducer

from freshrec.log.checks import Run, runs
from freshrec.log.errors import LogError, LogOutage
from freshrec.log.interface import Message
from freshrec.log.kafka.clients import Clients
from freshrec.log.kafka.feed import KafkaFeed
from freshrec.log.kafka.membership import KafkaMembership
from freshrec.log.kafka.partitioner import partitions
from freshrec.log.kafka.topics import create_topic, survey
from freshrec.log.position import Partition, Position
from freshrec.settings.kafka import KafkaSettings

_RUNS_IN_FLIGHT = 2  # the client's own buffer has no bound


class KafkaLog:
    """A `Log` in Kafka. It connects at first use, and the first `append` also does `create`."""

    def __init__(self, settings: KafkaSettings, *, compressed: bool = False) -> None:
        """`compressed` is for bulk: the client takes about 5 ns to receive each byte."""
        self._settings, self._codec = settings, "lz4" if compressed else None
        self._clients = Clients(settings)
        self._producer: KafkaProducer | None = None
        self._lock = threading.Lock()

    @property
    def topic(self) -> str:
        return self._settings.topic

    def create(self) -> None:
        create_topic(self._clients)

    def exists(self) -> bool:
        with closing(self._clients.admin()) as admin, self._clients.explained("look at the topic"):
            return bool(survey(admin, [self.topic]).topic_ids)

    def append(self, messages: Iterable[Message]) -> Position:
        position: Position = {}
        waiting: deque[list[Any]] = deque()
        checked = runs(messages)
        producer = self._connected()
        try:
            with self._clients.explained(f"write to {self.topic}"):
                for run in checked:
                    waiting.append(self._send(producer, run))
                    if len(waiting) == _RUNS_IN_FLIGHT:
                        position |= self._acknowledged(waiting.popleft())
                for futures in waiting:
                    position |= self._acknowledged(futures)
        except LogError:
            self._discard(producer)
            raise
        return position

    def partitions_of(self, keys: Sequence[str]) -> list[int]:
        producer = self._connected()
        with self._clients.explained(f"write to {self.topic}"):
            return partitions(list(map(str.encode, keys)), len(producer.partitions_for(self.topic)))

    def read(
        self,
        position: Mapping[Partition, int],
        *,
        identity: Mapping[str, str] | None = None,
        sources: Sequence[str] = (),
        start_time: float | None = None,
    ) -> KafkaFeed:
        return KafkaFeed(self._clients, position, identity or {}, sources, start_time)

    def fetch_ends(self) -> Position:
        with closing(self._clients.admin()) as admin, self._clients.explained("look at the topic"):
            return survey(admin, [self.topic]).ends

    def was_read_by(self, name: str) -> bool:
        with closing(self._clients.admin()) as admin, self._clients.explained("look at the group"):
            return any(topic == self.topic for topic, _ in admin.list_group_offsets(name)[name])

    def join(self, name: str, position: Mapping[Partition, int]) -> KafkaMembership:
        return KafkaMembership(self._clients, name, position)

    def close(self) -> None:
        if producer := self._producer:
            self._discard(producer).join(self._settings.kafka_timeout)

    def _connected(self) -> KafkaProducer:
        if not self._lock.acquire(timeout=self._settings.kafka_timeout):
            raise LogOutage(f"Kafka at {self._settings.kafka} does not answer.")
        try:
            if self._producer is None:
                self.create()
                timeout_ms = self._clients.timeout_ms
                self._producer = self._clients.producer(
                    enable_idempotence=True,
                    acks="all",
                    compression_type=self._codec,
                    batch_size=256 << 10,
                    max_block_ms=timeout_ms,
                    delivery_timeout_ms=timeout_ms,
                    request_timeout_ms=timeout_ms // 2,
                    metadata_max_age_ms=30_000,
                )
            return self._producer
        finally:
            self._lock.release()

    def _discard(self, producer: KafkaProducer) -> threading.Thread:
        """A failed batch leaves a gap in the producer's sequence numbers, so we start a new one."""
        if self._producer is producer:
            self._producer = None
        closer = threading.Thread(target=producer.close, name="freshrec-close", daemon=True)
        closer.start()
        return closer

    def _send(self, producer: KafkaProducer, run: Run) -> list[Any]:
        topic, send = self.topic, producer.send
        numbers = partitions([key for key, _ in run], len(producer.partitions_for(topic)))
        now_ms = int(time.time() * 1000)
        placed = zip(run, numbers, strict=True)
        return [send(topic, value, key, None, number, now_ms) for (key, value), number in placed]

    def _acknowledged(self, futures: list[Any]) -> Position:
        # The producer gives up first. This limit is for the case that its thread has died.
        limit = self._settings.kafka_timeout + 1
        written = [future.value if future.succeeded() else future.get(limit) for future in futures]
        ends = {record.partition: record.offset + 1 for record in written}
        return {(self.topic, number): end for number, end in ends.items()}
