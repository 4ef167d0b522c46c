"""Watch Redis for the moment at which each sampled event shows, from a process of its own."""

import math
import struct
import time
from multiprocessing.connection import Connection

import redis

from freshrec.store.formats import HEADER

PAUSE_SECONDS = 0.005
_GRACE_SECONDS = 5

# A user's profile is set in the same command as their list. That of an active user begins with a
# zero byte and their newest time.
_NEWEST_TIMES = """
local times = {}
for n, key in ipairs(KEYS) do times[n] = redis.call('GETRANGE', key, ARGV[1], ARGV[1] + 8) end
return times
"""


def watch(url: str, keys: list[bytes], interval: float, sender: Connection) -> None:
    """Probe n is due `n * interval` after the start, and shows in `keys[n % len(keys)]`.

    The sender gives the start and its event time, and later how many probes it has sent. It gets
    their delays, of which those that never showed are infinite.
    """
    newest_times = redis.Redis.from_url(url).register_script(_NEWEST_TIMES)
    newest_times([], [HEADER.size])
    sender.send(None)
    start, first_ts = sender.recv()
    delays: list[float] = []
    waiting: list[int] = []
    total = deadline = math.inf
    while (began := time.monotonic()) < deadline and (waiting or len(delays) < total):
        if sender.poll():
            total, deadline = sender.recv(), began + _GRACE_SECONDS
            waiting = [n for n in waiting if n < total]
        while len(delays) < min((began - start) / interval, total):
            waiting.append(len(delays))
            delays.append(math.inf)
        found = newest_times([keys[n % len(keys)] for n in waiting], [HEADER.size])
        now = time.monotonic()
        for n, data in zip(waiting, found, strict=True):
            if (
                data[:1] == b"\0"
                and struct.unpack("<xd", data)[0] >= first_ts + n * interval - 2e-6
            ):
                delays[n] = now - start - n * interval
        waiting = [n for n in waiting if delays[n] == math.inf]
        # A long wait must not make the probes Redis's main load.
        time.sleep(max(PAUSE_SECONDS, len(waiting) * 5e-5))
    sender.send(delays[:total])
