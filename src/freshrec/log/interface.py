"""What both logs do. Every timeout is in seconds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from freshrec.arrays import Doubles, Longs
from freshrec.log.identity import Identity
from freshrec.log.position import Partition, Position

MAX_MESSAGE_BYTES = 1_000_000  # key and value together; just under a default broker's limit

Message = tuple[str, bytes]
"""A key and a value. The key is the user id, or the item id of a catalogue event, or else ""."""


class Chunk(NamedTuple):
    """Consecutive messages of one partition, as columns.

    The columns are empty when only the position moved, as it does past a transaction marker.
    """

    partition: Partition
    values: list[bytes | None]  # None for a null value, or a record that cannot be unpacked
    offsets: Longs  # rising, with gaps where transactions were
    arrivals: Doubles  # Unix seconds: the log's timestamp, but never later than now
    next_offset: int  # where to resume once these messages are learned
    end_offset: int  # the partition's end as last heard; its backlog is end_offset - next_offset

    def split(self, count: int) -> tuple["Chunk", "Chunk"]:
        """The first `count` messages, and the others, of which there must be some."""
        partition, values, offsets, arrivals, stop, end = self
        middle = int(offsets[count])
        return (
            Chunk(partition, values[:count], offsets[:count], arrivals[:count], middle, end),
            Chunk(partition, values[count:], offsets[count:], arrivals[count:], stop, end),
        )


@dataclass(frozen=True)
class Share:
    """What one worker may publish: ids whose hash, modulo `count`, is in `owned`.

    No other worker of the group has these partitions in its share before `lease_until`, so a
    write that lands by then is safe. When a partition's `since` differs from the one last seen,
    another worker may have published it meanwhile: reach `Feed.fetch_ends()` before writing.
    """

    since: Mapping[int, float]  # by owned partition: when this worker's unbroken hold began
    count: int  # partitions of our own topic, at least 1
    lease_until: float  # on `time.monotonic()`; infinite in the embedded log

    @property
    def owned(self) -> frozenset[int]:
        return frozenset(self.since)


class Feed(Protocol):
    """Reads every partition of every topic, added ones too. For one thread."""

    @property
    def identity(self) -> Identity:
        """A copy of the identity of what has been read so far."""

    @property
    def position(self) -> Position:
        """A copy of where the next `poll` continues, for every partition known so far."""

    @property
    def ends(self) -> Position:
        """A copy of each partition's end as last heard. Costs no request."""

    def poll(self, timeout: float) -> list[Chunk]:
        """At most one chunk a partition, as soon as there is any; none after `timeout`.

        An outage looks like silence here, and `fetch_ends` tells them apart. Raises `LogLost`
        when a topic was replaced or cut short, or unread messages were deleted.
        """

    def fetch_ends(self, timeout: float = 5.0) -> Position:
        """Ask for each partition's end now. `position` will come to cover it.

        Raises `LogOutage` if there is no answer within `timeout`.
        """

    def pause(self, partitions: Iterable[Partition]) -> None:
        """Leave these partitions out of `poll` until `resume`."""

    def resume(self, partitions: Iterable[Partition]) -> None:
        """Undo `pause`. Partitions that are not paused are left as they are."""

    def close(self) -> None: ...


class Membership(Protocol):
    """A worker's place in the group that shares out publishing. Only `close` ever blocks."""

    def share(self) -> Share:
        """The share as it is now. Ask again before each write.

        Raises `LogError` if the brokers refuse us as a member.
        """

    def commit(self, position: Mapping[Partition, int]) -> None:
        """Note how far the worker has learned, for lag tools. It is never read back."""

    def close(self) -> None:
        """Leave the group, so that the others take over without waiting for a timeout."""


class Log(Protocol):
    """Our own topic and any read-only source topics. Safe to share between threads."""

    @property
    def topic(self) -> str:
        """The name of our own topic."""

    def create(self) -> None:
        """Create our own topic unless it exists. Source topics are never created or altered."""

    def append(self, messages: Iterable[Message]) -> Position:
        """Write to our own topic; return, once all is durable, the position just past it.

        Messages with one key keep their order. `messages` may be a generator of any length:
        memory stays bounded. After `LogOutage` any of the messages may have been written.
        `MessageTooLarge` comes before anything is written if `messages` is a list.
        """

    def partitions_of(self, keys: Sequence[str]) -> list[int]:
        """The number of the partition that `append` chooses for each key."""

    def read(
        self,
        position: Mapping[Partition, int],
        *,
        identity: Mapping[str, str] | None = None,
        sources: Sequence[str] = (),
        start_time: float | None = None,
    ) -> Feed:
        """Read our own topic and the `sources` from `position`, which was saved with `identity`.

        A partition without a position starts at its oldest message, or at the first one stamped
        `start_time` (Unix seconds, in the past) or later. With `sources`, `start_time` is for them
        alone, since our own topic then holds the backfill. Raises `LogLost` if the log no longer
        continues from `position`.
        """

    def fetch_ends(self) -> Position:
        """Ask where our own topic ends now."""

    def was_read_by(self, name: str) -> bool:
        """Whether a worker of the group `name` is known to have read our own topic."""

    def join(self, name: str, position: Mapping[Partition, int]) -> Membership:
        """Join the group `name` in the background, having learned up to `position`."""

    def close(self) -> None:
        """Release connections and files. Close feeds and memberships first."""
