"""Read the log: decode its messages, merge its partitions, and know how far that has come."""

import math
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

import numpy as np

from freshrec.events.batch import Forget, Rebuild, Rejected, Retrain, Shown
from freshrec.events.decoder import Decoder
from freshrec.events.transfers import Transfer
from freshrec.log import Chunk, Feed, Identity, LogOutage, Partition, Position, covers
from freshrec.settings.registry import RegistrySettings
from freshrec.store import Rejection
from freshrec.worker.checkpoint.rebuild import left_out
from freshrec.worker.clock import Clock
from freshrec.worker.consume.registry.frames import Frames
from freshrec.worker.consume.time_merge import Merged, Merger, Piece
from freshrec.worker.consume.unpacker import Unpacker

_PATIENCE_SECONDS = 2.0  # for a partition that has a backlog and yet delivers nothing
_JUST_ARRIVED = 100
_PROBE_SECONDS = 2.0
_MAX_SAMPLES = 3600
_BYTES_AT_ONCE = 1 << 18  # a fetch of compressed arrays may hold millions of events


class _Order(NamedTuple):
    offset: int
    order: Rebuild | Transfer


_Noted = TypeVar("_Noted", Rejection, _Order)


class Arrived(NamedTuple):
    """Everything between the last position and `position`."""

    events: Merged | None
    rejections: list[Rejection]
    orders: list[Rebuild]
    transfers: list[Transfer]
    position: Position
    identity: Identity
    last_arrival: float  # of any message so far that was learned or left out

    @property
    def arrival(self) -> float:
        """That of the oldest event, or 0."""
        return self.events.first_arrival if self.events else 0.0


class Consumer:
    def __init__(
        self,
        feed: Feed,
        decoder: Decoder,
        sources: Mapping[str, str],
        orders: Sequence[Rebuild],
        clock: Clock,
        registry: RegistrySettings | None = None,
    ) -> None:
        self.feed = feed
        self.position = feed.position  # just past all that `next` has returned
        self._identity = feed.identity
        self.lag = self._count_lag()
        self.skipped = 0  # events that `orders` left out
        self.outage = ""
        self._orders, self._clock = orders, clock
        self.frames = Frames(registry or RegistrySettings(), clock)
        self._unpacker = Unpacker(decoder, sources, self.frames)
        self.sources = self._unpacker.sources
        self._stuck: set[Partition] = set()  # those whose next message waits for its schema
        self._unread: dict[Partition, Chunk] = {}  # fetched, but not unpacked yet
        self._events_a_message: dict[Partition, float] = {}  # of the last that were unpacked
        self._merger = Merger()
        # These are reported only once the position has passed them.
        self._rejections: defaultdict[Partition, deque[Rejection]] = defaultdict(deque)
        self._new_orders: defaultdict[Partition, deque[_Order]] = defaultdict(deque)
        self._paused: set[Partition] = set()
        self._starved_since: dict[Partition, float] = {}
        self._buffered = False  # whether the merge may have more to give without a fetch
        self._heard_at = clock.now()
        self._last_arrival = 0.0
        self._ends_seen: deque[tuple[float, Position]] = deque()

    def next(self, timeout: float) -> Arrived | None:
        """Wait up to `timeout` for the position to move."""
        known_ends = self.feed.ends
        chunks = self.feed.poll(0 if self._buffered else timeout)
        for chunk in chunks:
            self._starved_since.pop(chunk.partition, None)
            if chunk.values:
                self._unread[chunk.partition] = chunk
        self._unpack_some()
        if chunks:
            self._heard_at, self.outage = self._clock.now(), ""
        elif not self._buffered and self._clock.now() > self._heard_at + _PROBE_SECONDS:
            self.fetch_ends()  # an outage is as silent as an idle topic
        unread = {at: int(chunk.offsets[0]) for at, chunk in self._unread.items()}
        fetched = self.feed.position | unread
        events = self._merger.release(self._backlogged(fetched, known_ends))
        self._last_arrival = max(self._last_arrival, events.last_arrival if events else 0)
        self._buffered = bool(events and self._merger.first_offsets())
        full = self._merger.full()
        self._buffered |= bool(self._unread.keys() - full - self._stuck)
        self._pause(full | self._unread.keys())
        before, self.position = self.position, fetched | self._merger.first_offsets()
        self.lag = self._count_lag()
        known, self._identity = self._identity, self.feed.identity
        if self.position == before and self._identity == known:
            return None
        rejections = sorted(self._passed(self._rejections), key=lambda rejection: rejection.time)
        noted = [each.order for each in self._passed(self._new_orders)]
        orders = [each for each in noted if isinstance(each, Rebuild)]
        transfers = [each for each in noted if not isinstance(each, Rebuild)]
        places = self.position, self._identity, self._last_arrival
        return Arrived(events, rejections, orders, transfers, *places)

    def fetch_ends(self) -> Position | None:
        """Each partition's end, asked for now. None in an outage."""
        if self.outage and self._clock.now() < self._heard_at + _PROBE_SECONDS / 4:
            return None
        try:
            ends, self.outage = self.feed.fetch_ends(_PROBE_SECONDS), ""
        except LogOutage as error:
            ends, self.outage = None, str(error)
        self._heard_at = self._clock.now()
        return ends

    def lag_seconds(self) -> float:
        """How long ago the log had a message that is still unread. Call it regularly."""
        now, seen = self._clock.now(), self._ends_seen
        while seen and covers(self.position, seen[0][1]):
            seen.popleft()
        if self.lag and len(seen) < _MAX_SAMPLES and (not seen or now > seen[-1][0] + 1):
            seen.append((now, self.feed.ends))
        return now - seen[0][0] if seen else 0.0

    def events_behind(self) -> float:
        """The lag in events, if the messages to come hold as many as the last ones did.

        Those that wait for the registry are no work that could be done now.
        """
        position, sizes = self.position, self._events_a_message
        return sum(
            max(end - position.get(each, 0), 0) * sizes.get(each, 1)
            for each, end in self.feed.ends.items()
            if each not in self._stuck
        )

    def _count_lag(self) -> int:
        position = self.position
        return sum(max(end - position.get(each, 0), 0) for each, end in self.feed.ends.items())

    def _backlogged(self, fetched: Position, known_ends: Position) -> set[Partition]:
        """The partitions with more to fetch, without those that were waited for in vain.

        A few messages that came in during the poll are no backlog, as a live topic always has some.
        """
        now = self._clock.now()
        backlogged = self._unread.keys() | {
            each
            for each, end in self.feed.ends.items()
            if max(known_ends.get(each, 0), end - _JUST_ARRIVED) > fetched.get(each, 0)
        }
        since = {
            each: self._starved_since.get(each, now) for each in self._merger.starved(backlogged)
        }
        self._starved_since = since
        return {each for each in backlogged if now - since.get(each, math.inf) < _PATIENCE_SECONDS}

    def _pause(self, full: set[Partition]) -> None:
        if full != self._paused:
            self.feed.pause(full - self._paused)
            self.feed.resume(self._paused - full)
            self._paused = full

    def _passed(self, noted: Mapping[Partition, deque[_Noted]]) -> Iterator[_Noted]:
        for partition, notes in noted.items():
            while notes and notes[0].offset < self.position[partition]:
                yield notes.popleft()

    def _unpack_some(self) -> None:
        """Move messages on to the merge, a bounded number of bytes for each partition."""
        for partition in sorted(self._unread.keys() - self._merger.full()):
            chunk = self._unread[partition]
            count = _within(chunk.values, _BYTES_AT_ONCE)
            if not (count := self.frames.ready(chunk.values[:count], chunk.arrivals)):
                self._stuck.add(partition)
                continue
            self._stuck.discard(partition)
            del self._unread[partition]
            if count < len(chunk.values):
                chunk, self._unread[partition] = chunk.split(count)
            piece, rejections = self._unpacker.unpack(chunk)
            self._events_a_message[partition] = max(len(piece.offsets) / count, 1)
            self._starved_since.pop(partition, None)
            self._rejections[partition].extend(rejections)
            self._merger.add(partition, self._without_orders(partition, piece))

    def _without_orders(self, partition: Partition, piece: Piece) -> Piece:
        """Without orders to rebuild and transfers, which are noted, and what orders leave out."""
        batch, offsets, arrivals = piece
        if not batch.ops and not self._orders:
            return piece
        dropped = left_out(self._orders, arrivals)
        orders = []
        for row, op in batch.ops.items():
            if type(op) is Shown:
                continue
            if isinstance(op, Forget | Rejected | Rebuild | Transfer):
                dropped[row] = False  # these hold, even inside a range that is left out
            if isinstance(op, Retrain) or op == Forget(imported=False):
                batch.times[row] = arrivals[row]  # whatever the sender's clock said
            elif isinstance(op, Rebuild | Transfer):
                orders.append(row)
                self._new_orders[partition].append(_Order(int(offsets[row]), op))
        self.skipped += int(dropped.sum())
        self._last_arrival = float(arrivals[dropped].max(initial=self._last_arrival))
        dropped[orders] = True
        if not dropped.any():
            return piece
        kept = np.flatnonzero(~dropped)
        return Piece(batch.take(kept), offsets[kept], arrivals[kept])


def _within(values: list[bytes | None], limit: int) -> int:
    """How many of the first messages it takes to reach `limit` bytes, or else all."""
    if sum(map(len, filter(None, values))) <= limit:
        return len(values)
    return bisect_left(list(accumulate(len(value or b"") for value in values)), limit) + 1
