"""What an idle user costs a worker and Redis, and what a trickle of events costs beside many."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import redis

from benchmarks import table
from benchmarks.deployment import READY, Deployment, Service
from benchmarks.fixtures import ALL_CORES, Bench
from deploy.local.process import wait_until
from freshrec.engine.engine import Engine
from freshrec.events.batch import Batch
from freshrec.events.encoder import encode
from freshrec.settings.model import ModelSettings
from freshrec.synthetic import draws
from freshrec.synthetic.draws import DAY

_IDLE_USERS = 1_000_000, 4_950_000
_ACTIVE_USERS, _ITEMS = 50_000, 20_000
_EVENTS_A_SECOND, _SECONDS = 5, 360  # which take in a snapshot
_USERS_A_BATCH = 50_000
_FILL_SECONDS = 3600


class Sizes(NamedTuple):
    idle: int
    worker: int
    redis: int


def run(bench: Bench) -> None:
    active, items = round(_ACTIVE_USERS * bench.scale), round(_ITEMS * min(10 * bench.scale, 1))
    table.note(
        f"Each user has one visit of one to three events, among {items:,} items, and one in four "
        f"rates them. {active:,} came in the last six days, and the idle ones in the months before "
        "that. A worker starts from a snapshot and fills an empty Redis. The bytes for an idle "
        "user are the difference between two sizes, in Redis's `used_memory` and in the worker's "
        "resident memory without mapped files."
    )
    sizes = []
    for idle in (round(count * bench.scale) for count in _IDLE_USERS):
        table.note(f"### {idle:,} idle users")
        with Deployment(bench) as deployment:
            deployment.leave_snapshot(_learned(idle, active, items))
            worker = deployment.worker(ALL_CORES)
            wait_until(lambda worker=worker: worker.has_said(READY), "the lists", _FILL_SECONDS)
            wait_until(lambda each=deployment: each.health()["settled"], "rest", _FILL_SECONDS)
            used = deployment.redis.call("INFO", "memory")["used_memory"]
            sizes.append(Sizes(idle, worker.own_memory(), used))
            table.result("CPU time until every list is written", table.duration(_cpu(worker)))
            table.result("Worker memory", table.size(sizes[-1].worker))
            table.result("Redis memory", table.size(used))
            _keys(deployment, idle, active)
            if len(sizes) == 1:
                _trickle(deployment, worker, idle, active, items, max(bench.seconds(_SECONDS), 60))
    table.note("### Each idle user")
    users, *grown = (large - small for small, large in zip(*sizes, strict=True))
    for work, growth, bound in zip(("Worker memory", "Redis"), grown, (300, 1500), strict=True):
        target = table.Target(f"at most {bound:,} B", growth / users <= bound)
        table.result(work, f"{growth / users:,.0f} B", target=target)


def _learned(idle: int, active: int, items: int) -> Engine:
    engine, now, rng = Engine(ModelSettings()), time.time(), np.random.default_rng(0)
    for batch in _visits(rng, range(idle), items, now - 120 * DAY, now - 8 * DAY):
        engine.learn(batch)
    for batch in _visits(rng, range(idle, idle + active), items, now - 6 * DAY, now):
        engine.learn(batch)
    return engine


def _visits(
    rng: np.random.Generator, users: range, items: int, start: float, end: float
) -> Iterator[Batch]:
    step = (end - start) / len(users)
    for first in range(0, len(users), _USERS_A_BATCH):
        some = np.array(users[first : first + _USERS_A_BATCH])
        lengths, began = rng.integers(1, 4, len(some)), start + first * step
        visit, times = draws.spread_visits(rng, lengths, began, began + len(some) * step)
        yield _events(rng, some[visit], items, times)


def _events(rng: np.random.Generator, users: np.ndarray, items: int, times: np.ndarray) -> Batch:
    """A user keeps to one subject."""
    subjects = items // 50
    favoured = draws.zipf_ranks(np.random.default_rng(1), 9973, subjects, head=10)[users % 9973]
    chosen = draws.in_group(rng, favoured, subjects, items)
    ratings = np.where(users % 4 == 0, rng.integers(1, 6, len(users)), np.nan)
    user_ids = np.array([f"u{number:07}" for number in users.tolist()], object)
    return draws.interactions(user_ids, draws.names("i", items)[chosen], times, ratings)


def _keys(deployment: Deployment, idle: int, active: int) -> None:
    with redis.Redis.from_url(deployment.redis.url) as client:
        for name, first, count in ("An idle", 0, idle), ("An active", idle, active):
            sample, sizes = range(first, first + count, 1 + count // 1000), {}
            for kind in "recs", "similar_users", "profile":
                pipeline, prefix = client.pipeline(False), getattr(deployment.store.keys, kind)
                for number in sample:
                    pipeline.memory_usage(prefix + b"u%07d" % number)
                sizes[kind] = np.mean(pipeline.execute())
            parts = ", ".join(f"{kind} {size:,.0f}" for kind, size in sizes.items())
            table.result(f"{name} user's keys", f"{sum(sizes.values()):,.0f} B", parts)


def _trickle(
    deployment: Deployment, worker: Service, idle: int, active: int, items: int, seconds: float
) -> None:
    """Events at random moments: half from active users, and half from new ones."""

    def totals() -> np.ndarray:
        received = deployment.redis.call("INFO", "stats")["total_net_input_bytes"]
        return np.array([_cpu(worker), received, time.monotonic()])

    def send(seconds: float) -> None:
        began = time.monotonic()
        for moment in np.sort(rng.uniform(0, seconds, round(seconds * _EVENTS_A_SECOND))):
            time.sleep(max(began + moment - time.monotonic(), 0))
            user = rng.integers(idle, idle + 2 * active, 1)
            ((key, value),) = encode(_events(rng, user, items, np.array([time.time()])))
            deployment.log.append([(key.decode(), value)])

    rng = np.random.default_rng(2)
    send(seconds / 6)  # what the worker had saved up is spent by then
    before = totals()
    send(seconds)
    cpu, sent, elapsed = totals() - before
    work = f"{_EVENTS_A_SECOND} events a second for {elapsed:.0f} s"
    cores, rate = cpu / elapsed, sent / elapsed / 1000
    table.result(f"{work}: CPU", f"{cores:.3f} cores", target=table.Target("0.1", cores <= 0.1))
    table.result(f"{work}: to Redis", f"{rate:,.0f} kB/s", target=table.Target("300", rate <= 300))


def _cpu(worker: Service) -> float:
    """With the threads and the children that have ended, such as a snapshot's."""
    fields = Path(f"/proc/{worker.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
