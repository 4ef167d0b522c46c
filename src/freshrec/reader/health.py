"""The routes for operators, and the watch that keeps a quiet process up to date."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

import orjson
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from freshrec.metrics.reader import ReaderMetrics
from freshrec.reader.access import Access
from freshrec.reader.events import EventWriter
from freshrec.reader.exchange import Refusal, Reply, Request, headers_for
from freshrec.reader.reports import ReportAnswers
from freshrec.shard import Shard
from freshrec.store import Heartbeat, StoreError
from freshrec.store.reader import StoreReader

_WATCH_SECONDS = 1.0
_MIN_JUDGED = 200  # events, at which a hit rate of 20% is known to about 6 points either way
_logger = logging.getLogger("freshrec.reader")


class Health:
    def __init__(
        self,
        reading: StoreReader,
        writer: EventWriter,
        metrics: ReaderMetrics,
        registry: CollectorRegistry | None,
        unready: Callable[[], str | None],
        access: Access,
        reports: ReportAnswers,
    ) -> None:
        self._reading = reading
        self._writer = writer
        self._metrics = metrics
        self._registry = registry
        self._unready = unready
        self._access = access
        self._reports = reports
        self._store_up = True
        self._shards = 1  # of the live workers, or else of the last one
        self._started_at = time.time()

    async def watch(self) -> None:
        while True:
            try:
                with suppress(StoreError):
                    await self._look()
            except Exception:
                _logger.exception("could not read the store")
            await asyncio.sleep(_WATCH_SECONDS)

    async def healthz(self, _: Request) -> Reply:
        return Reply(b'{"status":"ok"}')

    async def readyz(self, _: Request) -> Reply:
        """Ready is able to answer. A reader stays so while the log or every worker is down."""
        if reason := self._unready():
            raise Refusal(503, reason)
        workers = await self._look()
        if await self._reading.awaits_upgrade():
            raise Refusal(503, "workers of this version have yet to write every list")
        newest = self._reading.newest
        return Reply(
            orjson.dumps(
                {
                    "status": "ready",
                    "workers": len(workers),
                    "published_at": newest and newest.viewed.wall_time,
                }
            )
        )

    async def status(self, request: Request) -> Reply:
        workers = await self._look()
        newest = self._reading.newest
        view = newest.view if newest else None
        status: dict[str, object] = {
            "wall_time": time.time(),
            "as_of": view and view.shared.now,
            "published_at": newest and newest.viewed.wall_time,
            "items": view.items if view else 0,
            "accepts_events": self._writer.log is not None,
            "started_at": self._started_at,
            "starting": self._unready() is not None,
            "refused": self._metrics.refusals(),
            "event_weights": self._writer.settings.weights,
            "rating_scale": self._writer.settings.rating_scale,
            "min_judged": _MIN_JUDGED,
            "shards": self._shards,
            "missing_shards": [
                {"shard": index, "shards": self._shards}
                for index in range(self._shards if self._shards > 1 else 0)
                if Shard(self._shards, index).without([each.shard for each in workers])
            ],
            "workers": [
                {**worker.health, "id": f"{worker.lineage:08x}", "wall_time": worker.wall_time}
                for worker in sorted(workers, key=lambda worker: worker.lineage)
            ],
        }
        if self._access.allows("write", request.scope):
            latest = max(workers, key=lambda worker: worker.wall_time, default=None)
            shares = latest.outsize_users if latest else ()
            status["outsize_users"] = [{"user": user, "share": share} for user, share in shares]
        return Reply(orjson.dumps(status))

    async def rejections(self, _: Request) -> Reply:
        rejections = await self._reading.rejections()
        return Reply(orjson.dumps({"rejections": rejections, "refused": self._metrics.refusals()}))

    async def metrics(self, request: Request) -> Reply:
        text = generate_latest(self._metrics)
        if self._store_up and self._access.allows("read", request.scope):
            with suppress(StoreError):
                text += await self._reports.metrics()
        if self._registry:
            text += await asyncio.to_thread(generate_latest, self._registry)
        return Reply(text, headers=headers_for(CONTENT_TYPE_PLAIN_0_0_4))

    async def _look(self) -> list[Heartbeat]:
        """Bring the views and the event settings up to date, and give the live workers."""
        try:
            heartbeats = await self._reading.heartbeats()
            if heartbeats:
                self._writer.adopt(max(heartbeats, key=lambda each: each.wall_time).settings)
            await self._reading.get()
        except StoreError as error:
            if self._store_up:
                _logger.warning("%s", error)
            self._store_up = False
            raise
        else:
            if not self._store_up:
                _logger.info("the store answers again")
            self._store_up = True
        finally:
            newest = self._reading.newest
            self._metrics.beat(self._store_up, newest.viewed.wall_time if newest else 0.0)
        live = [each for each in heartbeats if each.is_live(time.time())]
        latest = live or sorted(heartbeats, key=lambda each: each.wall_time)[-1:]
        self._shards = max((each.shard.count for each in latest), default=self._shards)
        self._writer.topics_read = {topic for each in live if (topic := each.health.get("topic"))}
        return live
