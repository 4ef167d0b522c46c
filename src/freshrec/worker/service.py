"""Run a worker until it is told to stop, on the main thread or on one of its own."""

import gc
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from freshrec.engine.engine import Engine
from freshrec.log import Log, Partition, covers
from freshrec.metrics.worker import WorkerMetrics
from freshrec.settings.model import ModelSettings
from freshrec.settings.worker import WorkerSettings
from freshrec.store import Store
from freshrec.worker.clock import Clock
from freshrec.worker.health import endpoints
from freshrec.worker.lifecycle import Worker

# Polls leave cycles behind. Collected often, they make no pause that a list would show.
_GC_THRESHOLDS = 5000, 10, 50


class Running:
    """A worker and the means to stop it."""

    done: Future[Any]  # under `running`: set when the worker ends, with its error if it had one

    def __init__(
        self, settings: WorkerSettings, model: ModelSettings, log: Log, store: Store, name: str
    ) -> None:
        self.metrics = WorkerMetrics()
        self.metrics.periods = {
            "refresh_period": model.refresh_period,
            "snapshot_period": settings.snapshot_period,
        }
        self.stopping = threading.Event()
        self.warm = False
        self._model = model
        self._worker = Worker(settings, model, log, store, name, self.metrics, Clock())

    def run(self) -> None:
        clean, thresholds = False, gc.get_threshold()
        try:
            Engine.warm_up(self._model)  # before joining, so that no share waits for a compiler
            self.warm = True
            gc.freeze()  # the compiler's objects are most of the heap
            gc.set_threshold(*_GC_THRESHOLDS)
            while not self.stopping.is_set():
                self._worker.step()
            clean = True
        finally:
            gc.unfreeze()
            gc.set_threshold(*thresholds)
            self._worker.close(clean=clean)

    def wait_for(self, position: Mapping[Partition, int], timeout: float | None = None) -> bool:
        """Wait until this worker is ready and its lists reflect every event before `position`.

        False after `timeout` or a stop. Raises the worker's error if it has failed.
        """
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not self.done.done() and time.monotonic() < deadline:
            loop = self._worker.loop
            if loop and covers(loop.publisher.published, position) and self.metrics.health.ready:
                return True
            time.sleep(0.01)
        if self.done.done():
            self.done.result()
        return False


def serve(
    settings: WorkerSettings, model: ModelSettings, log: Log, store: Store, name: str
) -> None:
    """Run on the main thread, with the endpoints. A second signal stops it without a snapshot."""
    worker = Running(settings, model, log, store, name)
    signals = signal.SIGINT, signal.SIGTERM

    def stop(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        worker.stopping.set()
        if not worker.warm:
            raise SystemExit(0)  # there is no state yet, and compiling may take a minute

    earlier = {number: signal.signal(number, stop) for number in signals}
    try:
        with endpoints(settings, worker.metrics):
            worker.run()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def running(
    settings: WorkerSettings, model: ModelSettings, log: Log, store: Store, name: str
) -> Iterator[Running]:
    """Run on a thread, without the endpoints. Leaving stops it, and raises its error if any."""
    worker = Running(settings, model, log, store, name)
    worker.done = Clock().background(worker.run)
    try:
        yield worker
    finally:
        worker.stopping.set()
        worker.done.result()
