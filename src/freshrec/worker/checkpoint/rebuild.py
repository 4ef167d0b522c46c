"""The order to rebuild. It travels through the log, so every worker meets it, now or later."""

import secrets
import time
from collections.abc import Iterable
from typing import Literal

import numpy as np
import orjson

from freshrec.arrays import Doubles, Flags
from freshrec.events.batch import Rebuild
from freshrec.events.operations import as_json
from freshrec.log import Log
from freshrec.store import Store


def rebuild(log: Log, start: float, end: float | None = None, *, undo: bool = False) -> Rebuild:
    """Have every worker replay without the messages that the log stamped from `start` to `end`.

    Times are Unix seconds, and `end` is now at the latest. Returns once the order is in the log.
    """
    now = time.time()
    order = Rebuild(secrets.token_hex(8), start, now if end is None else min(end, now), undo)
    if not order.start < order.end - 0.001:  # Kafka's timestamps are in milliseconds
        raise ValueError("the range must start in the past, and before its end")
    log.append([("", orjson.dumps(as_json(order)))])
    return order


def outcome(order: Rebuild, store: Store) -> Literal["waiting", "replaying", "done", "refused"]:
    """How far the live workers have come. If one refuses, its log says why."""
    now = time.time()
    workers = [each.health for each in store.heartbeats() if each.is_live(now)]
    met = [each for worker in workers for each in worker["rebuilds"] if each["id"] == order.id]
    if any(each["refused"] for each in met):
        return "refused"
    if not met:
        return "waiting"
    ready = all(worker["status"] in ("ready", "waiting", "replaced") for worker in workers)
    return "done" if ready and len(met) == len(workers) else "replaying"


def left_out(orders: Iterable[Rebuild], arrivals: Doubles) -> Flags:
    """Which of these messages the orders leave out. The last order that covers one decides."""
    flags = np.zeros(len(arrivals), np.bool_)
    for order in orders:
        flags[(order.start <= arrivals) & (arrivals < order.end)] = not order.undo
    return flags
