"""From an event's scheduled send to its user's list in Redis, beside a bare relay."""

import math
import sys
import time

from benchmarks import relay, table, traffic
from benchmarks.deployment import READY, Deployment
from benchmarks.fixtures import MEASURED_CORE, Bench
from benchmarks.traffic import RATE, Sent, Traffic

_SECONDS, _STEP_SECONDS, _WARM_SECONDS = 20, 10, 3
_LIMIT_SECONDS = 1.0
_MOST_RATE = 32 * RATE
_HALVINGS = 2


def run(bench: Bench) -> None:
    loads = [Traffic(bench, bench.large, scattered=scattered) for scattered in (False, True)]
    seconds = bench.seconds(_SECONDS)
    table.note(
        f"The worker starts from {bench.large}. It has one core, as the relay does; Kafka, Redis "
        f"and the sender share the others. {traffic.METHOD} A run lasts {seconds:g} s after a "
        f"warm-up, and one in the search for the highest rate {bench.seconds(_STEP_SECONDS):g} s."
    )

    with Deployment(bench) as bare:
        command = [sys.executable, "-m", "benchmarks.relay", bare.kafka, bare.name, bare.redis.url]
        bare.start(command, MEASURED_CORE).until(relay.LISTENING)
        # The broker's Java takes a while to reach its speed.
        _measure(loads[0], bare, RATE, bench.seconds(4 * _WARM_SECONDS), relay.PREFIX)
        theirs = _measure(loads[0], bare, RATE, seconds, relay.PREFIX)
    with Deployment(bench) as deployment:
        deployment.hand_over(bench.large)
        deployment.worker(MEASURED_CORE).until(READY)
        _measure(loads[0], deployment, RATE, bench.seconds(_WARM_SECONDS))
        for load in loads:
            deployment.drain()
            ours = _measure(load, deployment, RATE, seconds)
            ratio = (p99 := ours.quantile(0.99)) / theirs.quantile(0.99)
            table.result(
                f"Event to list at {table.rate(RATE)}, {load.kind}",
                str(ours),
                f"a bare relay: {theirs}",
                ratio if math.isfinite(ratio) else None,
                table.Target("within 3x", ratio <= 3),
            )
            _search(load, deployment, bench.seconds(_STEP_SECONDS), p99 < _LIMIT_SECONDS)


def _measure(
    load: Traffic, on: Deployment, rate: int, seconds: float, prefix: bytes | None = None
) -> Sent:
    with load.flowing(on, rate, prefix) as sent:
        time.sleep(seconds)
    return sent


def _search(load: Traffic, deployment: Deployment, seconds: float, usual_passed: bool) -> None:
    """Double the rate until p99 passes the limit, and then halve the gap."""
    passed, failed = (RATE, 0) if usual_passed else (0, RATE)
    halvings = 0
    while halvings < _HALVINGS and passed < _MOST_RATE:
        halvings += bool(failed)
        rate = (passed + failed) // 2 if failed else 2 * passed
        deployment.drain()
        sent = _measure(load, deployment, rate, seconds)
        late = f"; the sender was up to {table.duration(sent.most_late)} late"
        table.result(f"At {table.rate(rate)}", f"{sent}{late}")
        if sent.quantile(0.99) < _LIMIT_SECONDS:
            passed = rate
        else:
            failed = rate
    table.result("The highest of these rates with p99 under a second", table.rate(passed))
