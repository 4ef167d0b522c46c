"""A worker that catches up from Kafka, beside a plain loop that publishes nothing."""

import subprocess
import time
from collections.abc import Callable
from contextlib import closing

import numpy as np
import orjson

from benchmarks import peers, table
from benchmarks.deployment import BEGUN, READY, Deployment
from benchmarks.fixtures import MEASURED_CORE, Bench, Size, on
from benchmarks.relay import consumer_of

_PEER_SHARE = 0.3

Rates = np.ndarray
"""Events for each second of wall time, and of CPU time."""


def run(bench: Bench) -> None:
    size = bench.large
    table.note(
        f"{size}, on six partitions. Events per second of wall time on one core, with Kafka and "
        "Redis on the others. The worker is timed from its first read until every user's and "
        f"item's list is in Redis. The loops read the first {_PEER_SHARE:.0%} of the topic with an "
        "event a message, and are timed on the later half of that, before and after the workers."
    )
    with Deployment(bench) as single, Deployment(bench) as packed:
        single.produce(bench.stream(size))
        subprocess.run(packed.import_command(bench.csv(size)), check=True, capture_output=True)
        count = round(size.events * _PEER_SHARE)
        before = _loop_rates(single, count)  # first, so that it warms up the broker
        (start, ours), (_, imported) = _worker_rates(single, size), _worker_rates(packed, size)
        plain, ceiling = np.mean([before, _loop_rates(single, count)], axis=0)
    for work, rates, bound, aim in (
        ("Catching up, an event a message", ours, 2, None),
        ("Catching up on an imported history", imported, 3, 4),
    ):
        ratio, by_cpu = rates / plain
        table.result(
            work,
            f"{table.rate(rates[0])} ({table.duration(size.events / rates[0])})",
            f"kafka-python, orjson and River: {table.rate(plain[0])}",
            ratio,
            table.at_least(ratio, bound, aim=aim),
        )
        table.result("The same, in CPU time", table.rate(rates[1]), table.rate(plain[1]), by_cpu)
    beside = f"kafka-python's `poll` alone: {table.rate(ceiling[1])}"
    work = "An event a message, beside the client's ceiling, in CPU time"
    table.result(work, table.rate(ours[1]), beside, ours[1] / ceiling[1])
    table.result("The worker's start, before its first read", table.duration(start))


def _worker_rates(deployment: Deployment, size: Size) -> tuple[float, Rates]:
    """The seconds before its first read, and its rates from then on."""
    worker = deployment.worker(MEASURED_CORE)
    begun = np.array([worker.until(BEGUN), worker.cpu_seconds()])
    ready = np.array([worker.until(READY), worker.cpu_seconds()])
    events = deployment.drain()["events"]
    stored = len(deployment.redis.call("KEYS", deployment.store.keys.recs + b"*"))
    worker.kill()
    if (events, stored) != (size.events, size.users):
        raise RuntimeError(f"the worker learned {events:,} events and stored {stored:,} lists")
    return begun[0], size.events / (ready - begun)


def _loop_rates(deployment: Deployment, count: int) -> tuple[Rates, Rates]:
    """With River, and with nothing but the client."""
    learn_one = peers.river_model().learn_one

    def learn(records: list) -> None:
        for record in records:
            event = orjson.loads(record.value)
            learn_one(event["user"], event["item"], event["rating"])

    return _loop_rate(deployment, count, learn), _loop_rate(deployment, count, len)


def _loop_rate(deployment: Deployment, count: int, handle: Callable[[list], object]) -> Rates:
    def clocks() -> np.ndarray:
        return np.array([time.perf_counter(), time.process_time()])

    with on(MEASURED_CORE), closing(consumer_of(deployment.kafka, deployment.name)) as consumer:
        for _half in range(2):
            began, done = clocks(), 0
            while done < count / 2:
                for records in consumer.poll(1000).values():
                    handle(records)
                    done += len(records)
        return done / (clocks() - began)
