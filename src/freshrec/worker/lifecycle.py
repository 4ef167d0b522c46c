"""A worker from its start to its stop: recover a state, run the loop on it, rebuild on order."""

import gc
import logging
from contextlib import suppress
from dataclasses import replace

from freshrec.events.batch import Rebuild
from freshrec.log import Log, LogLost, LogOutage
from freshrec.metrics.worker import Status, WorkerMetrics
from freshrec.settings.model import ModelSettings
from freshrec.settings.worker import WorkerSettings
from freshrec.shard import Shard
from freshrec.store import Store, StoreOutage
from freshrec.worker.checkpoint.folder import Folder
from freshrec.worker.checkpoint.recovery import PendingRebuild, Recovery, restore_advice
from freshrec.worker.checkpoint.saver import Superseded
from freshrec.worker.clock import Clock
from freshrec.worker.errors import WorkerError
from freshrec.worker.group.peers import Group
from freshrec.worker.loop import Loop, Surroundings

_RETRY_SECONDS = 1.0
_LAST_WRITES_SECONDS = 2.0

logger = logging.getLogger(__name__)


class Worker:
    """Call `step` again and again, then `close`, all on one thread."""

    def __init__(
        self,
        settings: WorkerSettings,
        model: ModelSettings,
        log: Log,
        store: Store,
        name: str,
        metrics: WorkerMetrics,
        clock: Clock,
    ) -> None:
        if log.topic in settings.sources:
            raise WorkerError(f"{log.topic} is our own topic, so it cannot be one of the sources.")
        if settings.shard is None and settings.shards > 1:
            raise WorkerError(
                f"With {settings.shards} shards, each worker needs its own shard setting, from 0 "
                f"to {settings.shards - 1}."
            )
        self.loop: Loop | None = None
        shard = Shard(*settings.asked_shard)
        metrics.health = replace(metrics.health, shard=shard.index, shards=shard.count)
        folder = Folder(settings.data / name, shard)
        folder.create()
        self._group = Group(name, shard, log, store, settings, model, clock)
        self._around = Surroundings(
            settings, model, log, store, folder, self._group, clock, metrics
        )
        self._recovery = Recovery(folder, log, store, settings, model, metrics)
        self._rebuild: PendingRebuild | None = None
        self._ended = False

    def step(self) -> None:
        """Raises `WorkerError` or `LogError` when it cannot go on."""
        if self.loop is None:
            self._begin()
            return
        try:
            if orders := self.loop.step():
                self._end_for_rebuild(self.loop, orders)
        except Superseded:
            logger.warning("Changing to the model that was put in %s.", self._around.folder.path)
            self._end(self.loop, save=False)
        except LogLost as error:  # between batches, and no replay can bring the last ones back
            self._group.leave()
            self._end(self.loop, save=True)
            raise LogLost(f"{error} {restore_advice(self._around.folder)}") from error

    def close(self, *, clean: bool) -> None:
        """After a `clean` run, write the last lists and a snapshot, or raise `WorkerError`.

        After an error the state may be half way through a batch, and is not saved.
        """
        loop, self.loop, metrics = self.loop, None, self._around.metrics
        try:
            if loop and clean:
                loop.finish_writing(_LAST_WRITES_SECONDS)
        finally:
            metrics.stepped_at = None
            self._group.leave()  # first, so that the others do not wait for our snapshot
            if loop:
                loop.close(save=clean)
            metrics.health = replace(metrics.health, status="stopped", partitions=[])
            with suppress(StoreOutage):
                self._group.sign_off(metrics.health)
        if loop and metrics.health.snapshot_failures:
            raise WorkerError(f"The last snapshot failed. {' '.join(metrics.health.problems)}")

    def _begin(self) -> None:
        recovery, metrics, folder = self._recovery, self._around.metrics, self._around.folder
        damaged = len(folder.damaged)
        if self._ended:
            gc.collect()  # the old loop's parts refer to each other
        try:
            state, feed = recovery.rebuild(self._rebuild) if self._rebuild else recovery.resume()
        except (LogOutage, StoreOutage) as error:
            status: Status = "log_outage" if isinstance(error, LogOutage) else "store_outage"
            if metrics.health.status != status:
                logger.warning("Waiting to start: %s", error, extra={"status": status})
            metrics.health = replace(metrics.health, status=status, problems=[str(error)])
            self._around.clock.sleep(_RETRY_SECONDS)
            return
        except OSError as error:
            raise WorkerError(f"Cannot read the snapshots in {folder.path}: {error}.") from error
        finally:
            metrics.count("damaged_snapshots", amount=max(len(folder.damaged) - damaged, 0))
        if self._rebuild and self._rebuild.orders[0].id in state.records.refused:
            logger.error(
                "Cannot rebuild: no snapshot from before the range is left, and the log no longer "
                "reaches back to the first start. The model stays as it is. To go back further, "
                "give `freshrec restore` a backup from before the range.",
                extra={"folder": str(folder.path)},
            )
        self.loop, self._rebuild = Loop(state, feed, self._around), None

    def _end_for_rebuild(self, loop: Loop, orders: list[Rebuild]) -> None:
        """The old state goes before the earlier one is loaded, so memory never holds both."""
        for order in orders:
            fields = {"order": order.id, "start": order.start, "end": order.end, "undo": order.undo}
            logger.warning("Rebuilding.", extra=fields)
        self._end(loop, save=False)
        state = loop.state
        label = state.label(self._around.clock.wall())
        self._rebuild = PendingRebuild(orders, label, state.records, state.engine.erasures())

    def _end(self, loop: Loop, *, save: bool) -> None:
        self.loop, self._ended, self._around.metrics.stepped_at = None, True, None
        loop.close(save=save)
