"""Reads our topic and the source topics, and watches that they stay the ones we started on."""

import logging
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import numpy as np
from kafka import errors

from freshrec.log.checks import check_offset, check_start_time, check_topics, cut_short
from freshrec.log.errors import LogError, LogLost, LogOutage
from freshrec.log.identity import Bookmark, Identity, bookmarks, identity_of
from freshrec.log.interface import Chunk
from freshrec.log.kafka.bookmarks import bookmarks_at
from freshrec.log.kafka.clients import Clients
from freshrec.log.kafka.plain_fetch import PlainFetch
from freshrec.log.kafka.records import Columns, Records, Undecodable
from freshrec.log.kafka.topics import Survey, first_offsets, offsets_at, survey
from freshrec.log.position import Partition, Position

_SURVEY_SECONDS = 1.0
_SILENCE_SECONDS = 3.0  # after so long without a survey, the brokers may have been restored
_WAIT_SECONDS = 0.1  # the longest wait inside the client, which does not return for a marker
_PLAIN_SECONDS = 30.0  # without the consumer, once it has met what it cannot unpack

Reader = Records | PlainFetch

logger = logging.getLogger(__name__)


class KafkaFeed:
    """A `Feed`. A background thread surveys the topics, so `poll` does not wait on an outage."""

    def __init__(
        self,
        clients: Clients,
        position: Mapping[Partition, int],
        identity: Mapping[str, str],
        sources: Sequence[str],
        start_time: float | None,
    ) -> None:
        check_start_time(start_time)
        self._clients = clients
        self._own_topic = clients.settings.topic
        self._topics = list(dict.fromkeys([self._own_topic, *sources]))
        self._admin = clients.admin()
        try:
            self._topic_ids, self._ends = self._survey()
            check_topics(self._own_topic, identity, self._topic_ids)
            for topic in self._topics:
                if topic not in self._topic_ids:
                    if topic in identity:
                        raise _deleted(topic)
                    raise LogError(f"Kafka at {clients.settings.kafka} has no topic {topic}.")
            self._position = self._start(position, sources or [self._own_topic], start_time)
            saved = bookmarks(identity)
            self._bookmarks = {each: saved[each] for each in saved.keys() & self._ends.keys()}
            self._unchecked, self._heard_at = set(self._bookmarks), time.monotonic()
            self._check_bookmarks(self._ends, self._ends)
            # Or a partition would have none until its next message, as after an upgrade.
            unmarked = (position.keys() & self._position.keys()) - saved.keys()
            self._bookmarks |= self._bookmarks_at({each: position[each] - 1 for each in unmarked})
            self._records: Reader | None = Records(clients, self._position)
        except BaseException:
            self._admin.close()
            raise
        self._paused: set[Partition] = set()
        self._plain_until = -math.inf
        self._high_water: Position = {}  # as it was before the running survey
        self._blocked: set[Partition] = set()  # those with an open transaction
        self._surveyor = ThreadPoolExecutor(1, "freshrec-survey")
        self._surveying: Future[Survey] | None = None
        self._surveyed_at = time.monotonic()
        self._unlisted_since: float | None = None

    @property
    def identity(self) -> Identity:
        return identity_of(self._topic_ids, self._bookmarks)

    @property
    def position(self) -> Position:
        return dict(self._position)

    @property
    def ends(self) -> Position:
        return dict(self._ends)

    def poll(self, timeout: float) -> list[Chunk]:
        deadline = time.monotonic() + timeout
        while True:
            wait = min(max(deadline - time.monotonic(), 0), _WAIT_SECONDS)
            try:
                self._watch()
                with self._clients.explained("read the log"):
                    chunks = self._chunks(wait)
            except LogOutage as error:
                logger.debug("%s", error)
                chunks = []
                time.sleep(wait)
            if chunks or time.monotonic() >= deadline:
                return chunks

    def fetch_ends(self, timeout: float = 5.0) -> Position:
        answer = self._begin_survey()
        self._surveying = None
        try:
            found = answer.result(timeout)
        except TimeoutError:
            answer.cancel()
            raise LogOutage(
                f"Kafka at {self._clients.settings.kafka} did not answer within {timeout:g} s."
            ) from None
        self._adopt(found)
        return found.ends

    def pause(self, partitions: Iterable[Partition]) -> None:
        self._paused.update(self._position.keys() & partitions)

    def resume(self, partitions: Iterable[Partition]) -> None:
        self._paused.difference_update(partitions)

    def close(self) -> None:
        self._surveyor.shutdown(wait=False, cancel_futures=True)
        self._disconnect()
        self._admin.close()

    def _check_bookmarks(self, partitions: Iterable[Partition], ends: Position) -> None:
        """After a break, refuse a log that has another message, or none, where we last read one."""
        if time.monotonic() > self._heard_at + _SILENCE_SECONDS:
            self._unchecked, self._heard_at = set(self._bookmarks), math.inf
        marks = {each: self._bookmarks[each] for each in self._unchecked.intersection(partitions)}
        if not marks:
            return
        for partition, mark in marks.items():
            if mark.offset >= ends[partition]:
                raise self._loss(partition, mark.offset)
        offsets = {partition: mark.offset for partition, mark in marks.items()}
        for partition, found in self._bookmarks_at(offsets).items():
            if found != marks[partition]:
                raise self._loss(partition, found.offset)
        self._unchecked -= marks.keys()

    def _loss(self, partition: Partition, offset: int) -> LogError:
        """A recreated topic is named as that, even before the next survey would have found it."""
        with suppress(LogOutage):
            check_topics(self._own_topic, self._topic_ids, self._survey().topic_ids)
        return cut_short(partition, offset)

    def _bookmarks_at(self, offsets: Position) -> dict[Partition, Bookmark]:
        with self._clients.explained("check the log"):
            first = first_offsets(self._admin, offsets)
            kept = {each: offset for each, offset in offsets.items() if offset >= first[each]}
            return bookmarks_at(self._clients, kept)

    def _start(
        self, saved: Mapping[Partition, int], timed: Sequence[str], start_time: float | None
    ) -> Position:
        with self._clients.explained("find where to start"):
            first = first_offsets(self._admin, self._ends)
            start = dict(first)
            if start_time is not None:
                new = [each for each in first if each not in saved and each[0] in timed]
                start |= {partition: self._ends[partition] for partition in new}
                start |= offsets_at(self._admin, new, start_time)
        for partition in first.keys() & saved.keys():
            check_offset(partition, saved[partition], first[partition], self._ends[partition])
            start[partition] = saved[partition]
        return start

    def _chunks(self, wait: float) -> list[Chunk]:
        # After any failure the consumer is replaced, and the new one starts at our own position.
        kind = PlainFetch if time.monotonic() < self._plain_until else Records
        if self._records is None or not isinstance(self._records, kind):
            self._disconnect()
            self._unchecked = set(self._bookmarks)
            self._records = kind(self._clients, self._position)
        records = self._records
        try:
            polled = records.poll(wait, self._paused)
            chunks = [
                chunk
                for partition in self._position
                if partition not in self._paused
                and (chunk := self._chunk(records, partition, polled.get(partition)))
            ]
            self._check_bookmarks((chunk.partition for chunk in chunks), self._ends)
            self._bookmarks |= {partition: columns.last for partition, columns in polled.items()}
        except Undecodable as error:
            logger.info("Reading again, without headers, what could not be unpacked: %s", error)
            self._plain_until = time.monotonic() + _PLAIN_SECONDS
            self._disconnect()
            return []
        except (errors.OffsetOutOfRangeError, errors.LogTruncationError) as error:
            self._disconnect()
            self._diagnose(error)
            return []
        except BaseException:
            self._disconnect()
            raise
        for chunk in chunks:
            self._position[chunk.partition] = chunk.next_offset
        return chunks

    def _chunk(self, records: Reader, partition: Partition, read: Columns | None) -> Chunk | None:
        reached = read.last.offset + 1 if read else self._position[partition]
        mark = records.high_water(partition)
        if reached < mark:
            reached = max(reached, records.next_offset(partition))
        end = max(self._ends[partition], reached, 0 if partition in self._blocked else mark)
        self._ends[partition] = end
        if reached == self._position[partition]:
            return None
        return Chunk(
            partition,
            *(read[:3] if read else ([], np.zeros(0, np.int64), np.zeros(0))),
            reached,
            end,
        )

    def _diagnose(self, error: Exception) -> None:
        """Name why the broker refused our position. Returns if that no longer holds."""
        ends = self.fetch_ends(self._clients.settings.kafka_timeout)
        if isinstance(error, errors.LogTruncationError):
            raise LogLost(
                f"Kafka has lost messages that were already learned ({error}): the log was cut "
                "short, as by an unclean leader election, or restored from a backup."
            )
        for partition, first in first_offsets(self._admin, ends).items():
            check_offset(partition, self._position[partition], first, ends[partition])

    def _watch(self) -> None:
        if self._surveying is None:
            if time.monotonic() >= self._surveyed_at + _SURVEY_SECONDS:
                self._surveying = self._begin_survey()
        elif self._surveying.done():
            answer, self._surveying = self._surveying, None
            with suppress(LogOutage):
                self._adopt(answer.result())

    def _begin_survey(self) -> Future[Survey]:
        self._surveyed_at = time.monotonic()
        self._high_water = dict(self._ends)
        if records := self._records:
            self._high_water = {each: records.high_water(each) for each in self._position}
        return self._surveyor.submit(self._survey)

    def _survey(self) -> Survey:
        with self._clients.explained("look at the topics"):
            return survey(self._admin, self._topics)

    def _adopt(self, found: Survey) -> None:
        check_topics(self._own_topic, self._topic_ids, found.topic_ids)
        if unseen := self._position.keys() - found.ends.keys():
            # One broker's view may lag behind another's for a moment.
            topic = min(unseen)[0]
            self._unlisted_since = self._unlisted_since or time.monotonic()
            if time.monotonic() - self._unlisted_since > self._clients.settings.kafka_timeout:
                raise _deleted(topic)
            raise LogOutage(f"Kafka does not list the topic {topic} just now.")
        self._unlisted_since = None
        self._topic_ids = found.topic_ids
        self._check_bookmarks(found.ends, found.ends)
        self._heard_at = time.monotonic()
        if added := found.ends.keys() - self._position.keys():
            self._position |= dict.fromkeys(sorted(added), 0)
            self._disconnect()
        # Messages behind an open transaction cannot be read yet, and so are no backlog.
        self._blocked = {each for each, mark in self._high_water.items() if found.ends[each] < mark}
        for partition, end in found.ends.items():
            heard = self._position if partition in self._blocked else self._ends
            self._ends[partition] = max(end, heard.get(partition, 0))

    def _disconnect(self) -> None:
        records, self._records = self._records, None
        if records:
            records.close()


def _deleted(topic: str) -> LogError:
    return LogLost(f"The topic {topic} was deleted, or this is another cluster.")
