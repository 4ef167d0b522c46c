"""Reads the batches that kafka-python's consumer gives up on, with the same client's requests.

The consumer decodes every header's name as UTF-8, which brokers do not enforce, and cannot get past
one that is not. We use no headers, so here they are stepped over.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from contextlib import closing
from typing import Any, NamedTuple

from kafka import IsolationLevel, codec, errors
from kafka.protocol.consumer import FetchRequest
from kafka.record import MemoryRecords
from kafka.record.util import decode_varint

from freshrec.log.errors import LogError
from freshrec.log.kafka.clients import Clients
from freshrec.log.kafka.records import OPTIONS, Columns, columns_of
from freshrec.log.position import Partition

_LAST_WITH_TOPIC_NAMES = 12  # of the versions of a fetch request
_CODECS = bytes, codec.gzip_decode, codec.snappy_decode, codec.lz4_decode, codec.zstd_decode

logger = logging.getLogger(__name__)


class Record(NamedTuple):
    offset: int
    timestamp: int
    value: bytes | None
    leader_epoch: int


class PlainFetch:
    """Any error of a partition is raised, for the caller to start again with a consumer."""

    def __init__(self, clients: Clients, position: Mapping[Partition, int]) -> None:
        self._position = dict(position)  # past markers and aborted transactions too
        self._high_water = dict.fromkeys(position, 0)
        self._timeout_ms = clients.timeout_ms
        with closing(clients.admin()) as admin:
            topics = admin.describe_topics(list({topic for topic, _ in position}))
        self._leaders = {
            (topic["name"], each["partition_index"]): each["leader_id"]
            for topic in topics
            for each in topic["partitions"]
        }
        self._network = clients.network()

    def poll(self, timeout: float, paused: Set[Partition]) -> dict[Partition, Columns]:
        return {each: columns_of(records) for each, records in self.fetch(timeout, paused).items()}

    def next_offset(self, partition: Partition) -> int:
        return self._position[partition]

    def high_water(self, partition: Partition) -> int:
        return self._high_water.get(partition, 0)

    def fetch(self, timeout: float, paused: Set[Partition]) -> dict[Partition, list[Record]]:
        network, found = self._network, {}
        by_leader: defaultdict[int, list[Partition]] = defaultdict(list)
        for partition in self._position.keys() - paused:
            if (leader := self._leaders.get(partition, -1)) < 0:
                raise errors.LeaderNotAvailableError(partition)
            by_leader[leader].append(partition)
        if not by_leader:
            time.sleep(timeout)
        for leader, partitions in by_leader.items():
            request = self._request(
                partitions, min(timeout * 1000, OPTIONS["fetch_max_wait_ms"]) / len(by_leader)
            )
            answer = network.send_and_receive(leader, request, self._timeout_ms)
            for topic in answer.responses:
                for data in topic.partitions:
                    partition = topic.topic, data.partition_index
                    if data.error_code:
                        raise errors.for_code(data.error_code)(partition)
                    self._high_water[partition] = data.high_watermark
                    if records := list(self._committed(partition, data)):
                        found[partition] = records
        return found

    def close(self) -> None:
        self._network.close()

    def _request(self, partitions: list[Partition], wait_ms: float) -> Any:
        topics = defaultdict(list)
        for topic, number in partitions:
            wanted = FetchRequest.FetchTopic.FetchPartition(
                partition=number,
                fetch_offset=self._position[topic, number],
                partition_max_bytes=OPTIONS["max_partition_fetch_bytes"],
            )
            topics[topic].append(wanted)
        return FetchRequest(
            max_wait_ms=round(wait_ms),
            min_bytes=1,
            max_bytes=OPTIONS["fetch_max_bytes"],
            isolation_level=IsolationLevel.READ_COMMITTED,
            topics=[FetchRequest.FetchTopic(topic=t, partitions=p) for t, p in topics.items()],
            max_version=_LAST_WITH_TOPIC_NAMES,
        )

    def _committed(self, partition: Partition, data: Any) -> Iterator[Record]:
        begun = sorted(
            (each.first_offset, each.producer_id) for each in data.aborted_transactions or ()
        )
        aborted: set[int] = set()
        rest = memoryview(data.records or b"")
        batches = MemoryRecords(rest)
        while (batch := batches.next_batch()) is not None:
            if not batch.validate_crc():
                raise _damaged(partition, self._position[partition], "it fails its checksum")
            whole, rest = rest[: batch.size_in_bytes], rest[batch.size_in_bytes :]
            records = []
            if batch.magic < 2:  # from before Kafka had headers and transactions
                records = [Record(r.offset, r.timestamp or -1, r.value, -1) for r in batch]
                stop = records[-1].offset + 1
            else:
                while begun and begun[0][0] <= batch.last_offset:
                    aborted.add(begun.pop(0)[1])
                if batch.is_control_batch:
                    aborted.discard(batch.producer_id)
                elif not (batch.is_transactional and batch.producer_id in aborted):
                    records = self._records(partition, batch, whole)
                stop = batch.next_offset
            start = self._position[partition]
            yield from (record for record in records if record.offset >= start)
            self._position[partition] = max(start, stop)

    def _records(self, partition: Partition, batch: Any, whole: memoryview) -> list[Record]:
        try:
            body = _CODECS[batch.compression_type](bytes(whole[batch.HEADER_STRUCT.size :]))
        except Exception as error:  # each codec has errors of its own
            raise _damaged(partition, batch.base_offset, repr(error)) from error
        try:
            return _parsed(batch, body)
        except (ValueError, IndexError):  # its producer wrote it so, and no replica has better
            logger.error(
                "Offsets %d to %d of %s partition %d are malformed, and count as bad messages.",
                *(batch.base_offset, batch.last_offset, *partition),
            )
            offsets = range(batch.base_offset, batch.next_offset)
            return [Record(at, batch.max_timestamp, None, batch.leader_epoch) for at in offsets]


def _parsed(batch: Any, body: bytes) -> list[Record]:
    """A record is its length, attributes, time, offset, key, value and headers."""
    records, at = [], 0
    appended = batch.timestamp_type == batch.LOG_APPEND_TIME
    for _ in range(batch.records_count):
        length, at = decode_varint(body, at)
        end = at + length
        later, at = decode_varint(body, at + 1)
        further, at = decode_varint(body, at)
        size, at = decode_varint(body, at)
        size, at = decode_varint(body, at + max(size, 0))
        if not at + max(size, 0) < end <= len(body):
            raise ValueError("a record overruns")
        timestamp = batch.max_timestamp if appended else batch.first_timestamp + later
        value = None if size < 0 else body[at : at + size]
        records.append(Record(batch.base_offset + further, timestamp, value, batch.leader_epoch))
        at = end
    return records


def _damaged(partition: Partition, offset: int, why: str) -> LogError:
    return LogError(
        f"Cannot unpack {partition[0]} partition {partition[1]} at offset {offset:,}: {why}. If "
        "this broker's copy is damaged, move the partition's leadership to another replica and "
        "start again. If there is no sound copy, delete the partition's records up to there and "
        "run `freshrec restore`."
    )
