"""Each worker's CPU time with 1, 2 and 4 shards at one load, and a projection from that."""

import re
import signal
import time
from itertools import islice
from typing import NamedTuple

import httpx
import numpy as np

from benchmarks import table
from benchmarks.deployment import PATIENCE_SECONDS, READY, Deployment, Service
from benchmarks.fixtures import ALL_CORES, Bench, Size
from benchmarks.traffic import Traffic
from deploy.local import free_port
from freshrec import synthetic
from freshrec.events.encoder import encode

_RATE = 1000
_SHARDS = 1, 2, 4
_BURST_EVENTS, _EVENTS_AN_ARRAY = 400_000, 100
_SITE_RATE = 100_000


class Used(NamedTuple):
    """By one worker."""

    cpu_seconds: float
    events: float
    lists: float  # users'


class Worker(NamedTuple):
    service: Service
    port: int

    def used(self) -> np.ndarray:
        text = httpx.get(f"http://127.0.0.1:{self.port}/metrics", trust_env=False).text
        names = "events_total", 'written_lists_total{kind="user"}'
        counts = (re.search(f"\nfreshrec_worker_{re.escape(name)} (.+)", text)[1] for name in names)
        return np.array([self.service.cpu_seconds(), *map(float, counts)])


def run(bench: Bench) -> None:
    size, seconds = bench.large.times(0.2), bench.seconds(20)
    table.note(
        f"{size}. Each shard has one worker, which starts from the whole snapshot. "
        f"{table.rate(_RATE)} then arrive for {seconds:g} s, scattered over the users."
    )
    traffic, loads = Traffic(bench, size, scattered=True), {}
    for count in _SHARDS:
        with Deployment(bench) as deployment:
            deployment.hand_over(size)
            workers = [_started(deployment, count, index) for index in range(count)]
            for worker in workers:
                worker.service.until(READY)
            used, redis_cores = _under_load(deployment, workers, traffic, seconds)
            loads[count] = Used(*used.mean(axis=0))
            table.row(
                {
                    "Shards": count,
                    "Each worker's cores": ", ".join(f"{each:.2f}" for each in used[:, 0]),
                    "Events that each learns": table.rate(loads[count].events),
                    "Lists that each writes": table.rate(loads[count].lists),
                    "Redis's cores": f"{redis_cores:.2f}",
                }
            )
            if count == _SHARDS[-1]:
                for worker in workers[1:]:
                    worker.service.kill()
                bursts = [_burst(deployment, workers[0], size, packed) for packed in (False, True)]
    if min(each.events for each in loads.values()) < 0.95 * _RATE:
        table.note("Some workers fell behind, so these figures are not of one load.")
    one, most = loads[_SHARDS[0]], loads[_SHARDS[-1]]
    a_list = (one.cpu_seconds - most.cpu_seconds) / (one.lists - most.lists)
    table.note(f"With {_SHARDS[-1]} shards, and projected to {table.rate(_SITE_RATE)}:")
    for work, cost, scope in (
        ("Reading and learning an event, one a message", bursts[0], "in every worker"),
        (f"The same, {_EVENTS_AN_ARRAY} a message", bursts[1], "in every worker"),
        ("Writing a list, from the rows above", a_list, "over all workers, at a list an event"),
    ):
        cores = f"{cost * _SITE_RATE:.2f} {scope}"
        table.row({"Work": work, "CPU time": table.duration(cost), "Cores": cores})


def _started(deployment: Deployment, count: int, index: int) -> Worker:
    port = free_port()
    flags = "--shards", count, "--shard", index, "--metrics-port", port
    return Worker(deployment.worker(ALL_CORES, *flags), port)


def _under_load(
    deployment: Deployment, workers: list[Worker], traffic: Traffic, seconds: float
) -> tuple[np.ndarray, float]:
    """Each worker's `Used`, and Redis's CPU time, for a second."""

    def clocks() -> tuple[np.ndarray, float, float]:
        redis = deployment.redis.call("INFO", "cpu")
        spent = redis["used_cpu_sys"] + redis["used_cpu_user"]
        return np.array([each.used() for each in workers]), spent, time.monotonic()

    with traffic.flowing(deployment, _RATE):
        time.sleep(seconds / 4)
        before = clocks()
        time.sleep(seconds)
        used, redis, elapsed = (b - a for a, b in zip(before, clocks(), strict=True))
    return used / elapsed, redis / elapsed


def _burst(deployment: Deployment, worker: Worker, size: Size, packed: bool) -> float:
    """The CPU seconds for each event of a backlog, during which lists get little time."""
    count, start = min(_BURST_EVENTS, size.events), synthetic.END + 3600 * (1 + packed)
    batch = synthetic.skewed(size.users, size.items, count, seed=1, days=0.01, end=start)
    messages = list(encode(batch))
    if packed:
        values = (value for _, value in messages)
        runs = iter(lambda: list(islice(values, _EVENTS_AN_ARRAY)), [])
        messages = [(b"%d" % n, b"[%b]" % b",".join(run)) for n, run in enumerate(runs)]
    deployment.drain()
    before = worker.used()
    worker.service.send(signal.SIGSTOP)
    deployment.produce_messages(messages)
    worker.service.send(signal.SIGCONT)
    give_up = time.monotonic() + PATIENCE_SECONDS
    while (used := worker.used())[1] < before[1] + count and time.monotonic() < give_up:
        time.sleep(0.2)
    spent = Used(*(used - before))
    return spent.cpu_seconds / spent.events
