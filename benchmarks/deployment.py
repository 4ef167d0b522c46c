"""A topic, a Redis and real freshrec processes, for one measurement."""

import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Self

from benchmarks.fixtures import OTHER_CORES, Bench, Size, on
from deploy.local import Process, Redis, free_port, program
from deploy.local.process import wait_until
from freshrec import snapshot
from freshrec.engine.engine import Engine
from freshrec.events.batch import Batch
from freshrec.events.encoder import encode
from freshrec.log.kafka import KafkaLog
from freshrec.settings.kafka import KafkaSettings
from freshrec.settings.model import ModelSettings
from freshrec.settings.redis import RedisSettings
from freshrec.store import open_store
from freshrec.worker.checkpoint.folder import Folder
from freshrec.worker.checkpoint.state import State

FRESHREC = [sys.executable, "-m", "freshrec"]
PATIENCE_SECONDS = 600

# A worker's log. Reading it costs the worker nothing, unlike asking its endpoints.
BEGUN = "Learning from the start of the log."
LOADED = "Loaded a snapshot."
READY = "status is ready."
SAVED = "Saved a snapshot."


class Service(Process):
    """A process whose progress is read from its output."""

    def ready(self) -> bool:
        return True

    def start(self, timeout: float = 180) -> Self:
        self.started_at = time.monotonic()
        return super().start(timeout)

    def has_said(self, text: str) -> bool:
        if not self.running:
            raise RuntimeError(self.last_words())
        return text in self.log_file.read_text(errors="replace")

    def until(self, text: str) -> float:
        """Wait for this output. Returns the seconds since the process was started."""
        wait_until(lambda: self.has_said(text), repr(text), PATIENCE_SECONDS)
        return time.monotonic() - self.started_at

    def memory(self) -> tuple[int, bool]:
        """The PSS in bytes of the process and its children, and whether it has any.

        A child that comes or goes between two readings would spoil the sum, so it is read again.
        """
        while True:
            pids = self._family()
            total = sum(map(_proportional_size, pids))
            if pids == self._family():
                return total, len(pids) > 1

    def own_memory(self) -> int:
        """Resident bytes that are no file's. Unlike the PSS, other processes do not move them."""
        return 1024 * int(
            Path(f"/proc/{self.pid}/status").read_text().split("RssAnon:")[1].split()[0]
        )

    def cpu_seconds(self) -> float:
        """Of the live threads of the process and its children."""
        files = (
            each for pid in self._family() for each in Path(f"/proc/{pid}/task").glob("*/schedstat")
        )
        return sum(int(each.read_text().split()[0]) for each in files) / 1e9

    def _family(self) -> list[int]:
        pids = [self.pid]
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):  # it has just ended
                state, parent = stat.read_text().rpartition(")")[2].split()[:2]
                if int(parent) == self.pid and state != "Z":
                    pids.append(int(stat.parent.name))
        return pids


def _proportional_size(pid: int) -> int:
    with suppress(OSError, IndexError):  # it has just ended
        return 1024 * int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
    return 0


class Deployment(ExitStack):
    """Leaving it kills every process that it has started, and removes their files."""

    def __init__(self, bench: Bench) -> None:
        super().__init__()
        self.kafka, self.name = bench.kafka, f"b{secrets.token_hex(4)}"[:8]  # as long as "freshrec"
        self._bench, self._data = bench, bench.folder()

    def __enter__(self) -> Self:
        with ExitStack() as stack, on(OTHER_CORES):
            stack.callback(shutil.rmtree, self._data)
            self.redis = Redis(self._bench.folder()).start()
            stack.callback(self.redis.kill)
            settings = RedisSettings(redis=self.redis.url, name=self.name)
            self.store = stack.enter_context(closing(open_store(settings)))
            self.log = KafkaLog(KafkaSettings(kafka=self.kafka, topic=self.name))
            stack.callback(self.log.close)
            self.log.create()
            self.push(stack.pop_all())
        return self

    def produce(self, batches: Iterable[Batch]) -> None:
        self.produce_messages(message for batch in batches for message in encode(batch))

    def produce_messages(self, messages: Iterable[tuple[bytes, bytes]]) -> None:
        """Through kcat, which is many times quicker than kafka-python."""
        command = [program("kcat"), "-P", "-b", self.kafka, "-t", self.name, "-K", "\t"]
        command += ["-X", "partitioner=murmur2_random", "-X", "enable.idempotence=true"]
        with subprocess.Popen([*command, "-X", "linger.ms=50"], stdin=subprocess.PIPE) as kcat:
            kcat.stdin.writelines(b"%b\t%b\n" % message for message in messages)
        if kcat.returncode:
            raise RuntimeError("kcat could not write the events")

    def import_command(self, path: Path) -> list[str | Path]:
        return [*FRESHREC, "import", path, "--kafka", self.kafka, "--topic", self.name]

    def hand_over(self, size: Size) -> None:
        """Leave a snapshot of the learned stream, which goes on at the start of the topic."""
        saved = snapshot.read(self._bench.model(size).path)
        self.leave_snapshot(Engine.restore(ModelSettings(), *saved))

    def leave_snapshot(self, engine: Engine) -> None:
        state, now = State(engine), time.time()
        path = Folder(self._data / self.name).new_path(now)
        snapshot.write(path, *state.contents(), state.label(now).pack())

    def start(self, command: list[object], cores: list[int], port: int = 0) -> Service:
        service = Service(self._bench.folder(), command, port)
        self.callback(service.kill)
        with on(cores):
            return service.start()

    def worker(
        self,
        cores: list[int],
        *options: object,
        cache: Path | None = None,
        source: Path | None = None,
    ) -> Service:
        """`cache` replaces the usual folder of compiled kernels, and `source` this checkout."""
        variables = {"NUMBA_CACHE_DIR": cache, "PYTHONPATH": source}
        command = ["env", *(f"{name}={path}" for name, path in variables.items() if path)]
        command += [*FRESHREC, "worker", "--kafka", self.kafka, "--topic", self.name]
        command += ["--redis", self.redis.url, "--name", self.name, "--data", self._data]
        return self.start([*command, "--metrics-port", free_port(), *options], cores)

    def reader(self, cores: list[int]) -> Service:
        port = free_port()
        command = [*FRESHREC, "reader", "--redis", self.redis.url, "--name", self.name]
        reader = self.start([*command, "--port", port], cores, port)
        wait_until(lambda: Process.ready(reader), "the reader")
        return reader

    def health(self) -> dict[str, Any]:
        """The worker's, at most about a second old."""
        return max(self.store.heartbeats(), key=lambda beat: beat.wall_time).health

    def drain(self) -> dict[str, Any]:
        """Wait until all that was sent is learned and its lists are written. Returns the health."""
        sent_at = time.time()

        def drained() -> bool:
            beat = max(self.store.heartbeats(), key=lambda beat: beat.wall_time)
            waiting = beat.health["lag"] + beat.health["backlog"]
            return beat.wall_time > sent_at + 1 and beat.health["status"] == "ready" and not waiting

        wait_until(drained, "the worker to catch up", PATIENCE_SECONDS)
        return self.health()

    def order_retrain(self) -> None:
        self.log.append([("", b'{"op":"retrain"}')])
