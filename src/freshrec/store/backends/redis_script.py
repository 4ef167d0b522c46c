"""The script that makes every guarded write, and its calls to one Redis server."""

import math
import secrets
import time
from collections import deque
from collections.abc import Sequence
from hashlib import sha1
from itertools import count
from typing import Any

import hiredis
from redis.exceptions import NoScriptError

from freshrec.store.backends.keyspace import Command, Guard, LeaseExpired, StoreLost
from freshrec.store.backends.redis_client import Client

# KEYS: this server's epoch, and this writer's last turn here; or just any key of the commands.
# ARGV: a spare epoch, the writer's epoch, the deadline, the turn, whether to write to a full
# server, the last turn that was confirmed, then the commands, each after its number of words. Their
# keys are not declared, because on a Cluster they lie in many slots of this one server. The reply
# holds those that have left it.
# An epoch starts with the replication id, which a restart or a failover changes. Where INFO is
# not allowed, it ends when a confirmed turn is undone.
# Redis refuses only a script's first write for want of memory, and never a PERSIST.
_SCRIPT = """
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
if KEYS[2] then
  local info = redis.pcall('INFO', 'replication')
  local history = type(info) == 'string' and info:match('master_replid:(%x+)') or ''
  history = history:sub(1, 12)
  local epoch = redis.call('GET', KEYS[1])
  local turn = tonumber(redis.call('GET', KEYS[2]) or 0)
  local undone = history == '' and epoch == ARGV[2] and turn < tonumber(ARGV[6])
  if not epoch or undone or epoch:sub(1, #history) ~= history then
    epoch = history .. ARGV[1]
    redis.call('PERSIST', KEYS[1])
    redis.call('SET', KEYS[1], epoch)
  end
  if epoch ~= ARGV[2] then return {'lost', now, epoch} end
  if turn >= tonumber(ARGV[4]) then return {'done', now, {}, ARGV[2], ARGV[4]} end
end
if now >= tonumber(ARGV[3]) then return {'late', now} end
if ARGV[5] == '1' then redis.call('PERSIST', KEYS[1]) end
local moved = {}
local function run(...)
  local reply = redis.pcall(...)
  local failure = type(reply) == 'table' and reply.err
  if not failure then return reply end
  if not (failure:find('non local key') or failure:find('rehashing')) then error(reply) end
  moved[#moved + 1] = {...}
  return moved
end
local at = 7
while at <= #ARGV do
  local name, key, last = ARGV[at + 1], ARGV[at + 2], at + ARGV[at]
  if name == 'MSET' then
    for i = at + 2, last, 2 do run('SET', ARGV[i], ARGV[i + 1]) end
  elseif name == 'UNLINK' then
    for i = at + 2, last do run('UNLINK', ARGV[i]) end
  elseif name == 'EXPECT' then
    local value = run('HGET', key, ARGV[at + 3])
    if value == moved then moved[#moved] = {unpack(ARGV, at + 1, last)}
    elseif value ~= ARGV[last] then return {'unexpected', now} end
  elseif name ~= 'EXPIRE' or redis.pcall('TTL', key) == -1 then
    run(unpack(ARGV, at + 1, last))
  end
  at = last + 1
end
if KEYS[2] then redis.call('SET', KEYS[2], ARGV[4], 'EX', 3600) end
return {'done', now, moved, ARGV[2], ARGV[4]}
"""
_BY_HASH = "EVALSHA", sha1(_SCRIPT.encode(), usedforsecurity=False).hexdigest()
_CLOCK_SECONDS = 5.0  # how long a reading of a server's clock is used
_CLOCK_MARGIN_SECONDS = 0.02  # more than two clocks drift apart in that time
_NEVER = 2**52
_CONFIRMED_SECONDS = 1800  # well within the life of a turn's key


class Turns:
    """The numbers that put one process's writes in order, and the last confirmed in each epoch."""

    def __init__(self) -> None:
        self.next = count(1).__next__
        self._confirmed: dict[str, tuple[int, float]] = {}

    def confirm(self, epoch: str, turn: int) -> None:
        self._confirmed[epoch] = turn, time.monotonic()

    def confirmed(self, epoch: str) -> int:
        turn, at = self._confirmed.get(epoch, (0, 0.0))
        return turn if time.monotonic() < at + _CONFIRMED_SECONDS else 0


class Server:
    """One primary, or for a single key, whichever node of a Cluster has it now."""

    def __init__(self, client: Client, name: str, keys: Sequence[bytes], turns: Turns) -> None:
        """`name` is its name in an epoch, and `keys` are the script's."""
        self.client, self.name, self._keys, self._turns = client, name, keys, turns
        self._heard_at = -math.inf  # on our clock, after the server's was read
        self._clock = 0.0
        self._connection: Any = None  # held while replies are unread
        self._unread: deque[tuple[Guard, Sequence[Any]]] = deque()

    @property
    def silence(self) -> float:
        return 0.0 if self._unread else time.monotonic() - self._heard_at

    def epoch(self) -> str:
        """Also reads the server's clock."""
        reply = self.client.execute_command(*self._call("", 0, False, ()))
        self._hear(reply)
        return str(reply[-1].decode()) if reply[0] == b"lost" else ""

    def write(self, guard: Guard, words: Sequence[Any]) -> Sequence[Command]:
        """`send` and `finish` through the client, which follows a Cluster's redirections."""
        return self._outcome(self.client.execute_command(*self._guarded(guard, words)))

    def send(self, guard: Guard, words: Sequence[Any]) -> None:
        """Begin a write. `release` must follow."""
        call: Any = *_BY_HASH, *self._guarded(guard, words)[2:]
        self._connection = self._connection or self.client.connection_pool.get_connection()
        self._unread.append((guard, words))
        # The client's own packing looks at each word twice more.
        self._connection.send_packed_command([hiredis.pack_command(call)])

    def finish(self) -> Sequence[Command]:
        """Wait for the writes that were begun. Returns the commands whose keys have moved away."""
        moved: list[Command] = []
        refused = []  # by a server that has forgotten the script
        while self._unread:
            try:
                reply = self._connection.read_response()
            except NoScriptError:
                refused.append(self._unread.popleft())
                continue
            self._unread.popleft()
            moved += self._outcome(reply)
        return moved + [command for each in refused for command in self.write(*each)]

    def release(self) -> None:
        """Give back the connection. It is cut if replies are unread, lest another read them."""
        connection, self._connection = self._connection, None
        if connection:
            if self._unread:
                connection.disconnect()
            self.client.connection_pool.release(connection)
        self._unread.clear()

    def _guarded(self, guard: Guard, words: Sequence[Any]) -> tuple[Any, ...]:
        if self.silence > _CLOCK_SECONDS:
            self.epoch()
        epoch = dict(part.partition("=")[::2] for part in guard.epoch.split(",")).get(self.name, "")
        return self._call(epoch, self._deadline(guard.lease_until), guard.when_full, words)

    def _call(
        self, epoch: str, deadline: int, when_full: bool, words: Sequence[Any]
    ) -> tuple[Any, ...]:
        return (
            *("EVAL", _SCRIPT, len(self._keys), *self._keys),
            *(secrets.token_hex(6), epoch, deadline, self._turns.next(), int(when_full)),
            self._turns.confirmed(epoch),
            *words,
        )

    def _outcome(self, reply: Sequence[Any]) -> Sequence[Command]:
        self._hear(reply)
        match reply[0]:
            case b"lost":
                raise StoreLost("Redis has been emptied, restarted or failed over")
            case b"unexpected":
                raise StoreLost("this worker's item data has been dropped from Redis")
            case b"late":
                raise LeaseExpired("the lease ended before the write reached Redis")
        *_, moved, epoch, turn = reply
        self._turns.confirm(epoch.decode(), int(turn))
        return [(name.decode(), *rest) for name, *rest in moved]

    def _hear(self, reply: Sequence[Any]) -> None:
        self._clock, self._heard_at = reply[1] / 1000, time.monotonic()

    def _deadline(self, lease_until: float) -> int:
        """The end of a lease in the server's milliseconds. Any delay makes it earlier."""
        seconds = self._clock + (lease_until - self._heard_at) - _CLOCK_MARGIN_SECONDS
        return int(min(max(seconds * 1000, 0), _NEVER))
