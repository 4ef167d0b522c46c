"""A keyspace in Redis. One script makes every guarded write, with one call for each server."""

import asyncio
import math
import re
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha1
from itertools import count
from typing import Any

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import NoScriptError

from freshrec.settings.redis import RedisSettings
from freshrec.store import connecting
from freshrec.store.connecting import Client
from freshrec.store.keys import Keys
from freshrec.store.keyspace import (
    Command,
    Expected,
    Guard,
    LeaseExpired,
    Link,
    StoreLost,
    StoreOutage,
)

# KEYS: this server's epoch, and this writer's last turn here.
# ARGV: a spare epoch, the writer's epoch, the deadline, the turn, an expected key, field and
# value, then the commands, each after its number of words. Their keys are not declared, because
# on a Cluster they lie in many slots of this one server.
# An epoch starts with the replication id, which a restart or a failover changes.
_SCRIPT = """
local info = redis.pcall('INFO', 'replication')
local history = type(info) == 'string' and info:match('master_replid:(%x+)') or ''
history = history:sub(1, 12)
local epoch = redis.call('GET', KEYS[1])
if not epoch or epoch:sub(1, #history) ~= history then
  epoch = history .. ARGV[1]
  redis.call('SET', KEYS[1], epoch)
end
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
if epoch ~= ARGV[2] then return {'lost', now, epoch} end
if tonumber(redis.call('GET', KEYS[2]) or 0) >= tonumber(ARGV[4]) then return {'done', now} end
if now >= tonumber(ARGV[3]) then return {'late', now} end
if ARGV[5] ~= '' and redis.call('HGET', ARGV[5], ARGV[6]) ~= ARGV[7] then
  return {'unexpected', now}
end
local at = 8
while at <= #ARGV do
  local name, last = ARGV[at + 1], at + ARGV[at]
  if name == 'MSET' then
    for i = at + 2, last, 2 do redis.call('SET', ARGV[i], ARGV[i + 1]) end
  elseif name == 'UNLINK' then
    for i = at + 2, last do redis.call('UNLINK', ARGV[i]) end
  else
    redis.call(unpack(ARGV, at + 1, last))
  end
  at = last + 1
end
redis.call('SET', KEYS[2], ARGV[4], 'EX', 3600)
return {'done', now}
"""
_SCRIPT_NAME = sha1(_SCRIPT.encode(), usedforsecurity=False).hexdigest()
_WORDS_A_KEY = {"MSET": 2, "UNLINK": 1}
_CHECK_SECONDS = 1.0  # a write also checks the epoch of each server not heard from for this long
_CLOCK_SECONDS = 5.0  # how long a reading of a server's clock is used
_CLOCK_MARGIN_SECONDS = 0.02  # more than two clocks drift apart in that time
_NEVER = 2**52


class _Server:
    """One primary. `tag` is the first number whose slot it holds."""

    def __init__(self, client: Client, tag: int) -> None:
        self.client = client
        self.tag = tag
        self.heard_at = -math.inf  # on our clock, after the server's was read
        self.clock = 0.0

    def deadline(self, lease_until: float) -> int:
        """The end of a lease in the server's milliseconds. Any delay makes it earlier."""
        seconds = self.clock + (lease_until - self.heard_at) - _CLOCK_MARGIN_SECONDS
        return int(min(max(seconds * 1000, 0), _NEVER))


class RedisKeyspace:
    def __init__(self, settings: RedisSettings) -> None:
        self._settings = settings
        self._keys = Keys(settings.name)
        self._writer = secrets.token_hex(6)
        self._turns = count(1)
        self._lock = threading.RLock()
        self._client: Client = None
        self._servers: list[_Server] = []
        self._slots: list[_Server] = []  # empty unless it is a Cluster

    def epoch(self) -> str:
        with self._connected():
            return ",".join(f"{each.tag}={self._run(each)[2].decode()}" for each in self._servers)

    def write(
        self, guard: Guard, commands: Sequence[Command], expected: Expected | None = None
    ) -> None:
        epochs = dict(part.partition("=")[::2] for part in guard.epoch.split(","))
        with self._connected():
            words = self._words_by_server(commands)
            for server in self._servers:
                silence = time.monotonic() - server.heard_at
                if server not in words and silence < _CHECK_SECONDS:
                    continue
                if silence > _CLOCK_SECONDS:
                    self._run(server)
                here = expected if expected and self._server_of(expected.key) is server else None
                epoch, deadline = (
                    epochs.get(str(server.tag), ""),
                    server.deadline(guard.lease_until),
                )
                match self._run(server, epoch, deadline, here, words.get(server, ()))[0]:
                    case b"lost":
                        raise StoreLost("Redis has been emptied, restarted or failed over")
                    case b"unexpected":
                        raise StoreLost("this worker's item data has been dropped from Redis")
                    case b"late":
                        raise LeaseExpired("the lease ended before the write reached Redis")

    def call(self, *command: Any) -> Any:
        with self._connected():
            return self._client.execute_command(*command)

    def scan(self, prefix: bytes) -> Iterator[bytes]:
        pattern = re.sub(rb"[][*?\\]", rb"\\\g<0>", prefix) + b"*"
        with self._connected():
            servers = self._servers
        for server in servers:
            with connecting.reporting_outages(self._settings):
                yield from server.client.scan_iter(pattern, count=2000)

    def link(self) -> Link:
        return _RedisLink(self._settings)

    def close(self) -> None:
        with self._lock:
            if self._client:
                self._client.close()
            self._client = None

    @contextmanager
    def _connected(self) -> Iterator[None]:
        """After any failure the servers are looked up anew, in case slots have moved."""
        with self._lock:
            try:
                with connecting.reporting_outages(self._settings):
                    if not self._client:
                        self._connect()
                    yield
            except StoreOutage:
                self.close()
                raise

    def _connect(self) -> None:
        cluster = connecting.is_cluster(self._settings)
        client = self._client = connecting.client(self._settings, cluster=cluster)
        if not cluster:
            self._servers, self._slots = [_Server(client, 0)], []
            return
        owners = [
            client.nodes_manager.get_node_from_slot(n) for n in range(REDIS_CLUSTER_HASH_SLOTS)
        ]
        servers = {}
        for name, node in {node.name: node for node in owners}.items():
            tag = next(n for n in count() if owners[key_slot(b"%d" % n)].name == name)
            servers[name] = _Server(client.get_redis_connection(node), tag)
        self._servers = list(servers.values())
        self._slots = [servers[node.name] for node in owners]

    def _server_of(self, key: bytes) -> _Server:
        return self._slots[key_slot(key)] if self._slots else self._servers[0]

    def _words_by_server(self, commands: Sequence[Command]) -> dict[_Server, list[Any]]:
        words: dict[_Server, list[Any]] = defaultdict(list)
        slots = self._slots
        for name, *arguments in commands:
            if slots and (step := _WORDS_A_KEY.get(name)):
                parts: dict[_Server, list[Any]] = defaultdict(list)
                for at in range(0, len(arguments), step):
                    parts[slots[key_slot(arguments[at])]] += arguments[at : at + step]
            else:
                parts = {self._server_of(arguments[0]): arguments}
            for server, part in parts.items():
                words[server] += (len(part) + 1, name, *part)
        return words

    def _run(
        self,
        server: _Server,
        epoch: str = "",
        deadline: int = 0,
        expected: Expected | None = None,
        words: Sequence[Any] = (),
    ) -> list[Any]:
        """Call the script. Without an epoch it only reports the epoch and the time."""
        arguments = (
            *(2, self._keys.epoch(server.tag), self._keys.turn(server.tag, self._writer)),
            *(secrets.token_hex(6), epoch, deadline, next(self._turns)),
            *(expected or ("", "", "")),
            *words,
        )
        try:
            reply: list[Any] = server.client.execute_command("EVALSHA", _SCRIPT_NAME, *arguments)
        except NoScriptError:
            reply = server.client.execute_command("EVAL", _SCRIPT, *arguments)
        server.clock, server.heard_at = reply[1] / 1000, time.monotonic()
        return list(reply)


class _RedisLink:
    def __init__(self, settings: RedisSettings) -> None:
        self._settings = settings
        self._client: Client = None
        self._cluster = False
        self._calls = asyncio.Semaphore(8)  # so that a flood of probes leaves connections for lists

    async def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        with connecting.reporting_outages(self._settings):
            client = self._client or await self._connect()
            values: list[bytes | None] = await (
                client.mget_nonatomic(keys)
                if self._cluster
                else client.execute_command("MGET", *keys)
            )
            return values

    async def call(self, *command: Any) -> Any:
        with connecting.reporting_outages(self._settings):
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
        self._cluster = await asyncio.to_thread(connecting.is_cluster, self._settings)
        self._client = self._client or connecting.client(
            self._settings, cluster=self._cluster, asynchronous=True
        )
        return self._client
