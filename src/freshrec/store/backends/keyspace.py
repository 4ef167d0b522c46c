"""The few things that a store needs of Redis, or of its stand-in in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

Command = Sequence[Any]
"""A Redis command: its name as text, a key, then arguments. MSET and UNLINK take many keys.

EXPIRE leaves an earlier expiry as it is.
"""

Confirm = Callable[[], None]
"""Waits for writes that were sent, and raises their error if they had one."""


class StoreError(Exception):
    """The store did not do what was asked. Each message is written for the operator."""


class StoreOutage(StoreError):
    """Redis does not answer now, or refuses. Any part of a write may have been made."""


class StoreFull(StoreOutage):
    """Redis has reached its `maxmemory`. It still takes deletions, and writes `when_full`."""


class StoreUnsupported(StoreError):
    """This kind of server can never take our writes."""


class StoreLost(StoreError):
    """The store was emptied, restarted or failed over since the guard's epoch."""


class LeaseExpired(StoreError):
    """A write reached the store after the end of its lease, and was not made."""


class Guard(NamedTuple):
    """The conditions of a write. The store checks them in the same step as it writes."""

    epoch: str  # what `Store.epoch` gave before the worker last caught up
    lease_until: float  # on `time.monotonic()`, or infinity; the store converts it to Redis's clock
    when_full: bool = False  # write even beyond Redis's `maxmemory`


class Expected(NamedTuple):
    """A further condition of a write: the value of one field of a hash."""

    key: bytes
    field: bytes
    value: bytes


class Link(Protocol):
    """Reads for one event loop. Failures are `StoreOutage`."""

    async def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """The values of string keys, in one round trip."""

    async def call(self, *command: Any) -> Any:
        """The reply to HVALS, HMGET, LRANGE or TTL."""

    async def close(self) -> None: ...


class Keyspace(Protocol):
    """Safe to share between threads. Failures are `StoreOutage`."""

    def epoch(self) -> str:
        """A text that changes whenever anything written may have been lost."""

    def write(
        self, guard: Guard, commands: Sequence[Command], expected: Expected | None = None
    ) -> None:
        """Run `commands` in order, as one step on each server, if the conditions hold.

        Raises `LeaseExpired`, or `StoreLost` for another epoch or an unexpected value. A write
        that was given up as an outage never lands after a later one. Without commands, every
        server is asked whether it would take a write.
        """

    def send(self, guard: Guard, parts: Iterable[Sequence[Command]]) -> Confirm:
        """Begin to `write` each part, and take the next from `parts` while the store works on it.

        Their order must not matter. After an error, here or when they are confirmed, any of them
        may have been written. A later write waits for them.
        """

    def call(self, *command: Any) -> Any:
        """Run one command on one key, without conditions, even if the store is full."""

    def memory(self) -> tuple[int, int] | None:
        """The bytes that the fullest server uses, and that it may. None if it does not tell."""

    def scan(self, prefix: bytes) -> Iterator[bytes]:
        """Every key that starts with `prefix`, at least once."""

    def link(self) -> Link:
        """A new way to read, for the running event loop."""

    def close(self) -> None: ...
