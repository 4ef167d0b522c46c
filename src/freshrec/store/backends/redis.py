"""A keyspace in Redis: one server, a Cluster, or the primary that Sentinels name."""

import asyncio
import math
import re
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple

from redis import ResponseError
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from freshrec.settings.redis import RedisSettings
from freshrec.store.backends import redis_client
from freshrec.store.backends.keyspace import (
    Command,
    Confirm,
    Expected,
    Guard,
    Link,
    StoreError,
    StoreOutage,
    StoreUnsupported,
)
from freshrec.store.backends.redis_client import Client
from freshrec.store.backends.redis_script import Server, Turns
from freshrec.store.keys import Keys

_WORDS_A_KEY = {"MSET": 2, "UNLINK": 1}
_CHECK_SECONDS = 1.0  # a write also checks the epoch of each server not heard from for this long
_SURVEY_SECONDS = 5.0  # between looks at a Cluster whose slots are moving
_TAGS = 200_000  # the numbers below this fall into every slot
_PROBED_SLOTS = 16
_COUNT_REFUSED = """
local refused = 0
for _, key in ipairs(ARGV) do
  if type(redis.pcall('EXISTS', key)) == 'table' then refused = refused + 1 end
end
return refused
"""
_EVEN_IF_FULL = "redis.call('PERSIST', KEYS[1]) return redis.call(unpack(ARGV))"


class _Sent(NamedTuple):
    guard: Guard
    servers: list[Server]
    connections: ExitStack  # gives them back
    errors: list[StoreError]


class RedisKeyspace:
    def __init__(self, settings: RedisSettings) -> None:
        self._settings = settings
        self._keys = Keys(settings.name)
        self._name, self._turns = secrets.token_hex(6), Turns()
        self._lock = threading.RLock()
        self._client: Client = None
        self._servers: list[Server] = []
        self._slots: list[Server] = []  # empty unless it is a Cluster
        self._nodes: list[tuple[str, int]] = []  # of a Cluster, as last seen, with the replicas
        self._surveyed_at = -math.inf
        self._sent: _Sent | None = None  # whose replies are unread

    def epoch(self) -> str:
        with self._connected():
            self._check_scripts(self._servers[0])
            return ",".join(f"{each.name}={each.epoch()}" for each in self._servers)

    def write(
        self, guard: Guard, commands: Sequence[Command], expected: Expected | None = None
    ) -> None:
        self.send(guard, [[("EXPECT", *expected), *commands] if expected else commands])()

    def send(self, guard: Guard, parts: Iterable[Sequence[Command]]) -> Confirm:
        with self._lock:
            self._finish()
            with self._connected(), ExitStack() as connections:
                for server in self._servers:
                    connections.callback(server.release)
                for commands in parts:
                    words = self._words_by_server(commands)
                    for server in self._servers:
                        if server in words or not commands or server.silence >= _CHECK_SECONDS:
                            server.send(guard, words.get(server, ()))
                sent = self._sent = _Sent(guard, self._servers, connections.pop_all(), [])

        def confirm() -> None:
            with self._lock:
                if self._sent is sent:
                    self._finish()
            if sent.errors:
                raise sent.errors.pop()

        return confirm

    def call(self, *command: Any) -> Any:
        if command[0] in ("SET", "HSET"):
            command = "EVAL", _EVEN_IF_FULL, 1, command[1], *command
        with self._connected():
            return self._client.execute_command(*command)

    def memory(self) -> tuple[int, int] | None:
        with self._connected(), suppress(ResponseError, KeyError):  # INFO may be denied, or cut
            infos = [server.client.info("memory") for server in self._servers]
            uses = [(x["used_memory"], x["maxmemory"] or x["total_system_memory"]) for x in infos]
            return max((x for x in uses if x[1]), key=lambda x: x[0] / x[1], default=None)
        return None

    def scan(self, prefix: bytes) -> Iterator[bytes]:
        pattern = re.sub(rb"[][*?\\]", rb"\\\g<0>", prefix) + b"*"
        with self._connected():
            servers = self._servers
        for server in servers:
            with redis_client.reporting_outages(self._settings):
                yield from server.client.scan_iter(pattern, count=2000)

    def link(self) -> Link:
        return _RedisLink(self._settings)

    def close(self) -> None:
        with self._lock:
            if self._client:
                self._client.close()
            self._client = None

    def _finish(self) -> None:
        """Read the replies to what was last sent, and keep any error for its sender."""
        sent, self._sent = self._sent, None
        if not sent:
            return
        try:
            with self._connected(), sent.connections:
                if moved := [command for each in sent.servers for command in each.finish()]:
                    self._write_moved(sent.guard, moved)
        except StoreError as error:
            sent.errors.append(error)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        """After any failure the servers are looked up anew, in case slots have moved."""
        with self._lock:
            try:
                with redis_client.reporting_outages(self._settings):
                    if not self._client:
                        self._connect()
                    yield
            except StoreOutage:
                self.close()
                raise

    def _connect(self) -> None:
        cluster = bool(self._nodes) or redis_client.is_cluster(self._settings)
        client = redis_client.client(self._settings, cluster=cluster, nodes=self._nodes)
        self._client, self._surveyed_at = client, time.monotonic()
        if not cluster:
            self._servers, self._slots = [self._server(client, 0)], []
            return
        self._nodes = [(node.host, node.port) for node in client.get_nodes()]
        owners = [
            client.nodes_manager.get_node_from_slot(n) for n in range(REDIS_CLUSTER_HASH_SLOTS)
        ]
        servers = {}
        for name, node in {node.name: node for node in owners}.items():
            own = client.get_redis_connection(node)
            tags = (n for n in range(_TAGS) if owners[key_slot(b"%d" % n)].name == name)
            tag = next((each for each in tags if self._stays(own, each)), None)
            if tag is None:
                raise StoreOutage(f"the last slots of the Redis node {name} are moving")
            servers[name] = self._server(own, tag)
        self._servers = list(servers.values())
        self._slots = [servers[node.name] for node in owners]

    def _server(self, client: Client, tag: int) -> Server:
        keys = self._keys.epoch(tag), self._keys.turn(tag, self._name)
        return Server(client, str(tag), keys, self._turns)

    def _stays(self, client: Client, tag: int) -> bool:
        """A node answers for a missing key only if its slot is not on its way to another."""
        with suppress(ResponseError):
            return not client.exists(self._keys.turn(tag, "nobody"))
        return False

    def _check_scripts(self, server: Server) -> None:
        keys = (self._keys.epoch(tag) for tag in range(_TAGS))
        own = list(islice((key for key in keys if self._server_of(key) is server), _PROBED_SLOTS))
        try:
            refused = server.client.eval(
                _COUNT_REFUSED, 1, self._keys.epoch(int(server.name)), *own
            )
        except ResponseError as error:
            if not re.search("same (hash )?slot|hash slots|non local", str(error)):
                raise
            refused = len(own)
        if refused > _PROBED_SLOTS / 4:  # one or two may just be moving
            raise StoreUnsupported(
                "This Redis allows a script only one hash slot, as Redis Software, Redis Cloud and "
                "Azure Managed Redis do when a database is clustered, and freshrec writes many. "
                "Use a database with one shard and no clustering, or a Redis or Valkey Cluster."
            )

    def _write_moved(self, guard: Guard, commands: Sequence[Command]) -> None:
        """Follow keys that have left their node. Only the guard's lease is checked there."""
        by_slot: dict[int, list[Command]] = defaultdict(list)
        for command in commands:
            by_slot[key_slot(command[1])].append(command)
        for group in by_slot.values():
            words = [word for command in group for word in (len(command), *command)]
            if Server(self._client, "", [group[0][1]], self._turns).write(guard, words):
                raise StoreOutage("a slot of the Redis Cluster moved during a write")
        if time.monotonic() > self._surveyed_at + _SURVEY_SECONDS:
            self.close()

    def _server_of(self, key: bytes) -> Server:
        return self._slots[key_slot(key)] if self._slots else self._servers[0]

    def _words_by_server(self, commands: Sequence[Command]) -> dict[Server, list[Any]]:
        words: dict[Server, list[Any]] = defaultdict(list)
        slots = self._slots
        for name, *arguments in commands:
            if slots and (step := _WORDS_A_KEY.get(name)):
                parts: dict[Server, list[Any]] = defaultdict(list)
                for at in range(0, len(arguments), step):
                    parts[slots[key_slot(arguments[at])]] += arguments[at : at + step]
            else:
                parts = {self._server_of(arguments[0]): arguments}
            for server, part in parts.items():
                words[server] += (len(part) + 1, name, *part)
        return words


class _RedisLink:
    def __init__(self, settings: RedisSettings) -> None:
        self._settings = settings
        self._client: Client = None
        self._cluster = False
        self._calls = asyncio.Semaphore(8)  # so that a flood of probes leaves connections for lists

    async def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        with redis_client.reporting_outages(self._settings):
            client = self._client or await self._connect()
            values: list[bytes | None] = await (
                client.mget_nonatomic(keys)
                if self._cluster
                else client.execute_command("MGET", *keys)
            )
            return values

    async def call(self, *command: Any) -> Any:
        with redis_client.reporting_outages(self._settings):
            async with asyncio.timeout(2 * self._settings.redis_timeout):
                await self._calls.acquire()
            try:
                return await (self._client or await self._connect()).execute_command(*command)
            finally:
                self._calls.release()

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def _connect(self) -> Client:
        self._cluster = await asyncio.to_thread(redis_client.is_cluster, self._settings)
        self._client = self._client or redis_client.client(
            self._settings, cluster=self._cluster, asynchronous=True
        )
        return self._client
