"""A keyspace in this process, for a worker thread and an HTTP thread to share."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from freshrec.store.backends.keyspace import (
    Command,
    Confirm,
    Expected,
    Guard,
    LeaseExpired,
    Link,
    StoreLost,
)


class MemoryKeyspace:
    """`values` holds bytes for a string, a dict for a hash or a sorted set, and a list for a list.

    `clock` is the one that leases are on.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.values: dict[bytes, Any] = {}
        self._clock = clock
        self._lock = threading.RLock()
        self._epoch = secrets.token_hex(8)

    def empty(self) -> None:
        """Lose everything, as FLUSHALL does."""
        with self._lock:
            self.values.clear()
            self._epoch = secrets.token_hex(8)

    def epoch(self) -> str:
        return self._epoch

    def write(
        self, guard: Guard, commands: Sequence[Command], expected: Expected | None = None
    ) -> None:
        with self._lock:
            if guard.epoch != self._epoch:
                raise StoreLost("the store has been emptied")
            if self._clock() >= guard.lease_until:
                raise LeaseExpired("the lease ended before the write")
            if expected and self.call("HMGET", expected.key, expected.field) != [expected.value]:
                raise StoreLost("this worker's item data has been dropped from the store")
            for command in commands:
                self.call(*command)

    def send(self, guard: Guard, parts: Iterable[Sequence[Command]]) -> Confirm:
        for commands in parts:
            self.write(guard, commands)
        return lambda: None

    def call(self, *command: Any) -> Any:
        name, key, *rest = command
        values = self.values
        with self._lock:
            match name:
                case "GET":
                    return values.get(key)
                case "SET" if rest[1:] == ["XX"]:
                    if key in values:
                        values[key] = rest[0]
                case "SET" | "MSET":
                    values.update(zip(command[1::2], command[2::2], strict=True))
                case "UNLINK":
                    for each in command[1:]:
                        values.pop(each, None)
                case "RENAME":
                    values[rest[0]] = values.pop(key)
                case "HSET":
                    values.setdefault(key, {})[rest[0]] = rest[1]
                case "HDEL":
                    values.get(key, {}).pop(rest[0], None)
                case "HMGET":
                    return list(map(values.get(key, {}).get, rest))
                case "HVALS":
                    return list(values.get(key, {}).values())
                case "ZADD":
                    scores = map(float, rest[::2])
                    values.setdefault(key, {}).update(zip(rest[1::2], scores, strict=True))
                case "LPUSH":
                    values.setdefault(key, []).insert(0, rest[0])
                case "LRANGE":
                    return values.get(key, [])[rest[0] : rest[1] + 1 or None]
                case "PEXPIRE" | "EXPIRE" | "PERSIST":
                    pass  # only what a dead process has left expires; this store dies with it
                case "TTL":
                    return -1 if key in values else -2
                case _:
                    raise ValueError(f"the store in memory has no command {name}")
        return None

    def memory(self) -> None:
        """It is the worker's own."""

    def scan(self, prefix: bytes) -> Iterator[bytes]:
        with self._lock:
            return iter([key for key in self.values if key.startswith(prefix)])

    def link(self) -> Link:
        return _MemoryLink(self)

    def close(self) -> None:
        pass


class _MemoryLink:
    def __init__(self, keyspace: MemoryKeyspace) -> None:
        self._keyspace = keyspace

    async def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        return list(map(self._keyspace.values.get, keys))

    async def call(self, *command: Any) -> Any:
        return self._keyspace.call(*command)

    async def close(self) -> None:
        pass
