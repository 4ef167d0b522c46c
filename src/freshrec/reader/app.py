"""The RSGI application: find the route, check access, answer and count."""

import asyncio
import logging
import mimetypes
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import orjson
from prometheus_client import CollectorRegistry

from freshrec.log import Log
from freshrec.metrics.reader import ReaderMetrics
from freshrec.ranking.query import QueryError
from freshrec.ranking.shelves import Shelves
from freshrec.reader import openapi
from freshrec.reader.access import Access, Need
from freshrec.reader.answers import Answers
from freshrec.reader.events import EventWriter
from freshrec.reader.exchange import (
    RETRY,
    Refusal,
    Reply,
    Request,
    Uploads,
    headers_for,
    parameters,
)
from freshrec.reader.health import Health
from freshrec.reader.items import Items
from freshrec.reader.reports import ReportAnswers
from freshrec.reader.routes import ROUTES, Handler, Handlers
from freshrec.reader.shelves import ShelfAnswers
from freshrec.settings.events import EventSettings
from freshrec.settings.reader import ReaderSettings
from freshrec.store import Store, StoreError
from freshrec.store.reader import StoreReader

_CONSOLE = Path(__file__).with_name("console")
_CONSOLE_POLICY = (
    "content-security-policy",
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
)
_STATIC, _OTHER = "static", "other"  # the `route` labels of what is not in `ROUTES`
_logger = logging.getLogger("freshrec.reader")


class _Target(NamedTuple):
    label: str
    methods: tuple[str, ...]
    need: Need
    known: frozenset[str] | None  # its parameters; None if the query is not looked at
    handler: Handler


class App:
    """For one event loop. `folder` is shared by the processes that count their metrics together."""

    def __init__(
        self,
        settings: ReaderSettings,
        store: Store,
        log: Log | None,
        event_settings: EventSettings,
        folder: Path,
        registry: CollectorRegistry | None = None,
        unready: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._access, self._uploads = Access(settings), Uploads()
        self._metrics = ReaderMetrics([*ROUTES, _STATIC, _OTHER], folder)
        self._reading = StoreReader(store)
        answers = Answers(self._reading, self._metrics, settings.after_timeout)
        shelves = Shelves(settings.shelves)
        writer = EventWriter(log, event_settings, self._metrics, shelves.experiments())
        reports = ReportAnswers(shelves, self._reading, writer, settings.after_timeout)
        self._health = health = Health(
            self._reading, writer, self._metrics, registry, unready, self._access, reports
        )
        self._watch: asyncio.Task[None] | None = None
        items = Items(self._reading, settings.after_timeout)
        handlers = Handlers(answers, writer, health, items, ShelfAnswers(shelves, answers), reports)
        self._targets = {path: _static(reply) for path, reply in _files().items()}
        for path, route in ROUTES.items():
            methods = ("POST",) if route.body else ("GET", "HEAD")
            known = None if route.need == "nothing" else frozenset(route.parameters)
            self._targets[path] = _Target(path, methods, route.need, known, route.handler(handlers))

    def start(self, loop: asyncio.AbstractEventLoop) -> None:
        self._watch = loop.create_task(self._health.watch())

    async def close(self) -> None:
        if self._watch:
            self._watch.cancel()
        await self._reading.close()

    async def __call__(self, scope: Any, protocol: Any) -> None:
        started, label = perf_counter(), _OTHER
        try:
            path, targets = scope.path, self._targets
            target = targets.get(path) or targets.get(path.rpartition("/")[0] + "/{name}")
            if target is None:
                raise Refusal(404, "there is no such route; /openapi.json lists them")
            label, methods, need, known, handler = target
            if scope.method not in methods:
                allowed = ", ".join(methods)
                raise Refusal(405, f"this route takes {allowed}", [("allow", allowed)])
            self._access.check(need, scope)
            given = {} if known is None else parameters(scope.query_string, known)
            reply = await handler(Request(given, scope, protocol, self._uploads))
        except Refusal as refusal:
            reply = refusal.reply
        except QueryError as error:
            reply = Refusal(400, str(error)).reply
        except StoreError as error:
            # The cause names hosts, which is not for callers without a key.
            cause = "the store is unavailable" if need == "nothing" else str(error)
            reply = Refusal(503, cause, RETRY).reply
        except Exception:
            _logger.exception("%s failed", label)
            reply = Refusal(500, "the reader failed, and its log says why").reply
        body, status, headers = reply
        # A write wakes the server's thread, which empties the CPU's caches. So the requests of one
        # trip to the store are all computed first.
        await asyncio.sleep(0)
        protocol.write_bytes(status, headers, body)
        self._metrics.request(label, status, perf_counter() - started)


def _files() -> dict[str, Reply]:
    """What is served as it is. No request ever names a path on disk."""
    files = {"/openapi.json": Reply(orjson.dumps(openapi.document()))}
    for file in filter(Path.is_file, _CONSOLE.rglob("*")):
        kind = mimetypes.guess_type(file)[0] or "application/octet-stream"
        kind += "; charset=utf-8" * kind.startswith("text/")
        reply = Reply(file.read_bytes(), headers=[*headers_for(kind), _CONSOLE_POLICY])
        name = file.relative_to(_CONSOLE).as_posix()
        files["/" if name == "index.html" else f"/console/{name}"] = reply
    return files


def _static(reply: Reply) -> _Target:
    async def handler(_: Request) -> Reply:
        return reply

    return _Target(_STATIC, ("GET", "HEAD"), "nothing", None, handler)
