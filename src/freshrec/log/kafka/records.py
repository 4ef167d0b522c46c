"""One manually assigned consumer, with kafka-python's sharp edges covered."""

import gc
import time
from collections.abc import Mapping, Set
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from kafka import TopicPartition, errors

from freshrec.arrays import Doubles, Longs
from freshrec.log.identity import Bookmark
from freshrec.log.kafka.clients import Clients
from freshrec.log.position import Partition

OPTIONS = {
    # New messages end this wait at once. It only delays partitions that are resumed meanwhile.
    "fetch_max_wait_ms": 100,
    "max_partition_fetch_bytes": 256 << 10,
    "fetch_max_bytes": 16 << 20,
    # Few enough that the records are still in the processor's cache when they are decoded.
    "max_poll_records": 2048,
    "retry_backoff_ms": 20,
}
_STALE_SECONDS = 0.005  # after which an answer that waits in the client is worth topping up
_TRUSTED_SECONDS = 0.25  # the same if none is expected, since the client does not tell
_VALUE, _OFFSET, _TIMESTAMP = map(attrgetter, ("value", "offset", "timestamp"))


class Columns(NamedTuple):
    values: list[bytes | None]
    offsets: Longs
    arrivals: Doubles
    last: Bookmark


class Undecodable(Exception):
    """The consumer met bytes it cannot unpack. Its next poll would never return: close it."""


class Records:
    """Reads from `position` on. It never resets an offset, and skips aborted transactions.

    A paused partition is read one fetch further, so resuming it costs no wait.
    """

    def __init__(self, clients: Clients, position: Mapping[Partition, int]) -> None:
        self._consumer = clients.consumer(**OPTIONS)
        self._partitions = {partition: TopicPartition(*partition) for partition in position}
        self._paused: Set[Partition] = frozenset()
        self._held: dict[Partition, list[Any]] = {}
        self._stale_at = 0.0
        self._consumer.assign(list(self._partitions.values()))
        for partition, offset in position.items():
            self._consumer.seek(self._partitions[partition], offset)

    def poll(self, timeout: float, paused: Set[Partition]) -> dict[Partition, Columns]:
        # The client makes two containers a record, and all die here. Collections are pure cost.
        collecting = gc.isenabled()
        gc.disable()
        try:
            self._pause(self._held.keys() & paused)
            self._take_newest(timeout, paused)
            return {each: columns_of(self._held.pop(each)) for each in self._held.keys() - paused}
        finally:
            if collecting:
                gc.enable()

    def first_records(self, timeout: float) -> dict[Partition, Any]:
        """In place of any `poll`, the first record of each partition that has more than markers."""
        deadline = time.monotonic() + timeout
        starts = {partition: self.next_offset(partition) for partition in self._partitions}
        waiting = set(starts)
        while waiting:
            if time.monotonic() > deadline:
                raise errors.KafkaTimeoutError(f"no message came within {timeout:g} s")
            self._take(0.1, max_records=1)
            passed = {each for each in waiting if self.next_offset(each) > starts[each]}
            self._consumer.pause(*map(self._partitions.__getitem__, passed))
            waiting -= passed
        return {partition: records[0] for partition, records in self._held.items()}

    def next_offset(self, partition: Partition) -> int:
        """Where an unpaused partition continues. Unlike its last record, this passes markers."""
        return int(self._consumer.position(self._partitions[partition], timeout_ms=0) or 0)

    def high_water(self, partition: Partition) -> int:
        return int(self._consumer.highwater(self._partitions[partition]) or 0)

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)

    def _pause(self, paused: Set[Partition]) -> None:
        if paused == self._paused:
            return
        if newly := paused - self._paused:
            # The client holds back an error when it has records to return, forgets the error if
            # that partition is paused, and then spins. A poll for one record holds nothing back.
            self._take(0, max_records=1)
            self._consumer.pause(*map(self._partitions.__getitem__, newly))
        self._consumer.resume(*map(self._partitions.__getitem__, self._paused - paused))
        # If it was amid the records of one that is now paused, it only puts those aside, and then
        # sleeps for the rest of that poll, although it holds others.
        self._take(0, max_records=1)
        self._paused = frozenset(paused)

    def _take_newest(self, timeout: float, paused: Set[Partition]) -> None:
        """Messages that were waiting in the client lack all that came while the caller worked.

        The client fetches ahead only when it has such messages to return. So one more poll, which
        waits for that fetch, brings the rest, and leaves the next fetch to the next call.
        """
        now = time.monotonic()
        if timeout and now > self._stale_at:
            self._take(0)
            self._stale_at = now + _TRUSTED_SECONDS
            waiting = sum(len(self._held[each]) for each in self._held.keys() - paused)
            if waiting >= OPTIONS["max_poll_records"] // 2:
                return
            timeout = min(timeout, _STALE_SECONDS) if waiting else timeout
        elif not self._held.keys() <= paused:
            timeout = 0
        if not (self._take(timeout) and timeout):  # a fetch is under way
            self._stale_at = time.monotonic() + _STALE_SECONDS

    def _take(self, timeout: float, max_records: int | None = None) -> bool:
        """Says whether any records came."""
        try:
            taken = self._consumer.poll(timeout * 1000, max_records)
        except errors.CorruptRecordError as error:
            raise Undecodable(str(error)) from error
        except errors.KafkaError:
            raise
        except Exception as error:  # each codec has errors of its own
            raise Undecodable(repr(error)) from error
        for (topic, number), records in taken.items():
            self._held.setdefault((topic, number), []).extend(records)
        return bool(taken)


def columns_of(records: list[Any]) -> Columns:
    now, count = time.time(), len(records)
    arrivals = np.fromiter(map(_TIMESTAMP, records), np.int64, count) / 1000
    arrivals[(arrivals < 0) | (arrivals > now)] = now
    offsets = np.arange(count) + records[0].offset
    if offsets[-1] != records[-1].offset:
        offsets = np.fromiter(map(_OFFSET, records), np.int64, count)
    return Columns(list(map(_VALUE, records)), offsets, arrivals, bookmark_of(records[-1]))


def bookmark_of(record: Any) -> Bookmark:
    return Bookmark.of(record.offset, record.value, record.timestamp, record.leader_epoch)
