"""What five `shown` events for each interaction cost a worker, in time and in memory."""

import gc
import resource
import subprocess
import time
from collections.abc import Iterator
from itertools import islice, repeat
from pathlib import Path

import numpy as np
import orjson

from benchmarks import table
from benchmarks.deployment import READY, Deployment
from benchmarks.fixtures import MEASURED_CORE, OTHER_CORES, Bench, Size, on
from deploy.local import program
from freshrec import synthetic
from freshrec.engine.engine import Engine
from freshrec.events.batch import Batch
from freshrec.events.decoder import Decoder
from freshrec.settings.model import ModelSettings

_LISTS, _K = 5, 10
_RATE, _SECONDS, _TICK_SECONDS = 1000, 30, 0.01  # interactions a second
_BACKLOG = 100_000  # interactions


def run(bench: Bench) -> None:
    size = Size(100_000, 20_000, 1_000_000).times(bench.scale)
    sample, seconds = Batch.join(list(islice(bench.stream(size), 10))), bench.seconds(_SECONDS)
    table.note(
        f"The CPU time of a worker that starts from {size}, on real Kafka and Redis, until its "
        f"lists are written. Before each interaction its user is shown {_LISTS} lists of {_K} in "
        "an experiment, all with the same items, which therefore give way. Each event is a "
        f"message. Live, {_RATE:,} interactions a second come for {seconds:g} s."
    )
    for name, scattered, count, rate in (
        ("Live, scattered over the users", True, round(_RATE * seconds), _RATE),
        ("Live, in visits", False, round(_RATE * seconds), _RATE),
        ("A backlog, in visits", False, round(_BACKLOG * min(bench.scale, 1)), None),
    ):
        plain, shown = (
            _worker_seconds(bench, size, list(_lines(sample, count, lists, scattered)), rate)
            / count
            for lists in (0, _LISTS)
        )
        figures = f"{table.duration(shown)} an interaction", f"alone: {table.duration(plain)}"
        table.result(name, *figures, shown / plain, table.at_most(shown / plain, 2))
    _memory(round(200_000 * bench.scale))


def _lines(sample: Batch, count: int, lists: int, scattered: bool) -> Iterator[bytes]:
    """For each interaction, its keyed messages as kcat reads them."""
    draws = np.random.default_rng(0).integers(len(sample), size=(count, 1 + _K))
    if not scattered:
        draws[:, 0] = np.arange(count) % len(sample)
    for number, (row, *listed) in enumerate(draws.tolist()):
        user, items = sample.users[row], [sample.items[each] for each in listed]
        own = {"user": user, "ts": synthetic.END + number / _RATE}
        events = [own | _shown(items, "ab"[ord(user[-1]) % 2])] * lists
        events.append(own | {"item": items[0], "type": "click"})
        yield b"".join(b"%b\t%b\n" % (user.encode(), orjson.dumps(each)) for each in events)


def _shown(items: list[str], variant: str) -> dict[str, object]:
    return {"op": "shown", "shelf": "home", "variant": variant, "items": items, "experiment": "1"}


def _worker_seconds(bench: Bench, size: Size, lines: list[bytes], rate: int | None) -> float:
    with Deployment(bench) as deployment:
        deployment.hand_over(size)
        worker = deployment.worker(MEASURED_CORE)
        worker.until(READY)
        events, before = deployment.drain()["events"], worker.cpu_seconds()
        command = [program("kcat"), "-P", "-b", deployment.kafka, "-t", deployment.name, "-K", "\t"]
        command += ["-X", "partitioner=murmur2_random", "-X", "linger.ms=2"]
        with on(OTHER_CORES), subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as kcat:
            began, step = time.monotonic(), round(rate * _TICK_SECONDS) if rate else len(lines)
            for start in range(0, len(lines), step):
                time.sleep(max(began + start / step * _TICK_SECONDS - time.monotonic(), 0))
                kcat.stdin.write(b"".join(lines[start : start + step]))
        if deployment.drain()["events"] != events + len(lines):
            raise RuntimeError("the worker did not learn every interaction")
        return worker.cpu_seconds() - before


def _memory(users: int) -> None:
    table.note(
        f"The resident memory that showings add to an engine that knows {users:,} users. Each "
        f"user of the experiment is shown the same {2 * _K} items again and again."
    )
    settings = ModelSettings()
    Engine.warm_up(settings)
    engine, decoder = Engine(settings), Decoder(settings)

    def learn(count: int, event: dict[str, object], days: int = 0) -> None:
        for start in range(0, count, 2000):
            events = [event | {"user": f"u{n}"} for n in range(start, min(start + 2000, count))]
            engine.learn(decoder.documents(events, repeat(synthetic.END + days * 86_400)))

    def report(work: str, count: int) -> None:
        added = _resident() - before
        table.result(work, f"{added / 1e6:.1f} MB", f"{added / count:,.0f} bytes a user")

    learn(users, {"item": "i0"})
    lists = [_shown([f"i{n}" for n in range(first, first + _K)], "a") for first in (0, _K)]
    learn(users, {"op": "shown", "items": []})  # what the first batches take is no user's
    before = _resident()
    for count, rounds in (users // 10, 1), (users // 10, 10), (users, 1):
        for event in lists * rounds:
            learn(count, event)
        report(f"{count:,} users in the experiment, {2 * rounds} more lists each", count)
    learn(1, {"item": "i0"}, days=31)
    report("Once the experiment has ended", users)


def _resident() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
