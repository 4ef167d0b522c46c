"""How long the command takes to start and to import, and a worker to be ready."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import table
from benchmarks.deployment import LOADED, PATIENCE_SECONDS, READY, Deployment
from benchmarks.fixtures import MEASURED_CORE, Bench, Size, on
from deploy.local import program


def run(bench: Bench) -> None:
    table.note("Wall time of new processes on one core. The quick ones are the best of three.")
    for work, arguments, light in (
        ("`freshrec --help`", ["-m", "freshrec", "--help"], True),
        ("Importing the reader", ["-c", "import freshrec.reader.server"], True),
        ("`from freshrec import Recommender`", ["-c", "from freshrec import Recommender"], False),
    ):
        seconds = min(_finish([sys.executable, *arguments])[0] for _ in range(3))
        imports = _finish([sys.executable, "-X", "importtime", *arguments])[1]
        target = table.Target("loads no numba", " numba" not in imports) if light else None
        table.result(work, table.duration(seconds), target=target)
    for size in bench.small, bench.large.times(0.2):
        _import(bench, size)

    with Deployment(bench) as deployment:
        ready = deployment.worker(MEASURED_CORE).until(READY)
    table.result("A worker's later start; an empty topic", f"ready after {table.duration(ready)}")
    for size in bench.small, bench.large:
        with Deployment(bench) as deployment:
            deployment.hand_over(size)
            worker = deployment.worker(MEASURED_CORE)
            loaded, ready = map(table.duration, map(worker.until, (LOADED, READY)))
        figures = f"loaded after {loaded}, every list written after {ready}"
        table.result(f"A later start; {size}", figures)


def _finish(command: list[str | Path]) -> tuple[float, str]:
    """The seconds, and the standard error."""
    with on(MEASURED_CORE):
        began = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    return time.perf_counter() - began, done.stderr


def _import(bench: Bench, size: Size) -> None:
    path = bench.csv(size)

    def rates(command: Callable[[Deployment], list[str | Path]]) -> tuple[float, float]:
        """Rows for each second of wall time, and of CPU time."""
        with Deployment(bench) as deployment:
            before = sum(os.times()[2:4])
            seconds = _finish(command(deployment))[0]
            busy = sum(os.times()[2:4]) - before
            if (written := _rows_in(deployment)) != size.events:
                raise RuntimeError(f"the topic has {written:,} of {size.events:,} events")
        return size.events / seconds, size.events / busy

    module = [sys.executable, "-m", "benchmarks.bare_producer"]
    bare = rates(lambda deployment: [*module, deployment.kafka, deployment.name, path])
    for how, flags in ("many a message", []), ("one a message", ["--no-pack-imports"]):
        ours = rates(lambda deployment, flags=flags: deployment.import_command(path) + flags)
        ratio = ours[0] / bare[0]
        table.result(
            f"`freshrec import` of {size.events:,} CSV rows to Kafka, {how}",
            f"{table.duration(size.events / ours[0])} ({table.rate(ours[0])})",
            f"a bare producer: {table.rate(bare[0])}",
            ratio,
            None if flags else table.at_least(ratio, 3),
        )
        figures = table.rate(ours[1]), table.rate(bare[1])
        table.result("The same, in CPU time", *figures, ours[1] / bare[1])


def _rows_in(deployment: Deployment) -> int:
    """Counted through kcat, which is quick. Each row is one object."""
    command = [program("kcat"), "-C", "-e", "-q", "-b", deployment.kafka, "-t", deployment.name]
    return subprocess.run(command, check=True, capture_output=True).stdout.count(b"{")
