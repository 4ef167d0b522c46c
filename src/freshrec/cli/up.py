"""`freshrec up`: a worker and a reader in one process, with whichever servers are named."""

import signal
import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import orjson

from freshrec.cli import file_options
from freshrec.cli.client import Client
from freshrec.cli.command import Command, UsageError, names_in
from freshrec.cli.import_files import append
from freshrec.cli.services import open_log
from freshrec.cli.terminal import progress, say
from freshrec.log import Position
from freshrec.settings.kafka import KafkaSettings
from freshrec.settings.model import ModelSettings
from freshrec.settings.reader import ReaderSettings
from freshrec.settings.redis import RedisSettings
from freshrec.settings.sources import Given
from freshrec.settings.worker import WorkerSettings

# /metrics is on `port`, and one process holds every user.
_UNUSED = ("processes", "metrics_host", "metrics_port", "metrics_key", "shards", "shard")


class _Settings(NamedTuple):
    worker: WorkerSettings
    model: ModelSettings
    reader: ReaderSettings
    kafka: KafkaSettings
    redis: RedisSettings


def _arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--demo",
        action="store_true",
        help="Run on generated films and users, apart from your data.",
    )
    file_options.add_to(parser, "*")


def _up(arguments: Namespace, given: Given) -> None:
    if arguments.demo and (arguments.files or arguments.items):
        raise UsageError("--demo brings its own events, so it takes no files")
    settings = _Settings(
        given.read(WorkerSettings, metrics_port=0),
        given.read(ModelSettings),
        given.read(ReaderSettings),
        given.read(KafkaSettings),
        given.read(RedisSettings),
    )
    if settings.worker.shards > 1:
        raise UsageError("`up` holds every user; for shards, run `freshrec worker` and `reader`")
    with _until_signal() as stop, ExitStack() as stack:
        if arguments.demo:
            kept = settings.worker.data / "synthetic-demo" if "data" in given else None
            folder = kept or stack.enter_context(TemporaryDirectory(prefix="freshrec-demo-"))
            settings = _set_apart(settings, Path(folder))
        _run(arguments, settings, stack, stop)


def _set_apart(settings: _Settings, folder: Path) -> _Settings:
    """The same servers, but a folder, topic and key prefix that no real deployment has."""
    from freshrec.cli.demo import SHELVES

    worker, _, reader, kafka, redis = settings
    return _Settings(
        worker.model_copy(update={"data": folder, "sources": {}, "start_time": None}),
        settings.model.model_copy(update={"rating_scale": None, "event_weights": {}}),
        reader.model_copy(update={"shelves": reader.shelves | SHELVES}),
        kafka.model_copy(update={"topic": f"{kafka.topic}-demo"}),
        redis.model_copy(update={"name": f"{redis.name}-demo"}),
    )


def _run(
    arguments: Namespace, settings: _Settings, stack: ExitStack, stop: threading.Event
) -> None:
    from prometheus_client import CollectorRegistry

    from freshrec.cli.demo import SHELF, USER, Demo
    from freshrec.reader.server import check_settings, serving
    from freshrec.store import open_store

    # What can fail quickly comes first, and nothing is created before the files have been read.
    check_settings(settings.reader)
    store = stack.enter_context(closing(open_store(settings.redis)))
    store.heartbeats()
    with ExitStack() as reading:
        rows = None
        if arguments.files or arguments.items:
            rows = reading.enter_context(file_options.opened(arguments, settings.model, say))
        log = stack.enter_context(closing(open_log(settings.kafka, settings.worker.data)))
        log.create()
        # The history is in the log before the port opens, so that no live event precedes it.
        position: Position = append(rows, log, packed=settings.kafka.pack_imports) if rows else {}
    if demo := Demo(log) if arguments.demo else None:
        say(f"The demo runs on {demo.label}.", "yellow")
        position = demo.send_history()

    registry, ready = CollectorRegistry(), threading.Event()
    url = stack.enter_context(
        serving(
            settings.reader,
            store,
            log,
            settings.model,
            registry=registry,
            unready=lambda: None if ready.is_set() else "the worker is starting",
        )
    )

    from freshrec.cli import compile_notice
    from freshrec.engine.engine import Engine
    from freshrec.worker import running
    from freshrec.worker.checkpoint.folder import Folder
    from freshrec.worker.checkpoint.restore import Restore

    with compile_notice.announced(say):
        Engine.warm_up(settings.model)  # on this thread, where Ctrl-C can interrupt it
    name = settings.redis.name
    if demo and not (folder := Folder(settings.worker.data / name)).files():
        restore = Restore(folder, log, settings.worker)  # an earlier demo's lists may go
        restore.save(restore.empty(settings.model))
    worker = stack.enter_context(running(settings.worker, settings.model, log, store, name))
    registry.register(worker.metrics)
    with progress("Learning"):
        while not (stop.is_set() or worker.wait_for(position, 1)):
            pass
    ready.set()
    request = f"/v1/recommendations?user={USER}&k=5" if demo else "/v1/trending?k=5"
    console = f"{url}/#user={USER}" if demo else f"{url}/"
    key = settings.reader.read_key
    client = Client(url, key.get_secret_value() if key else None)
    if demo:
        say(f"Simulated users now try two variants of a shelf: {url}/#experiment={SHELF}", "yellow")
    _welcome(settings, client, console, request if worker.metrics.health.events else None)
    while not (stop.is_set() or wait([worker.done], 1).done):
        if demo:
            demo.send_last_second(client)


def _welcome(settings: _Settings, client: Client, console: str, request: str | None) -> None:
    """Say where everything is, and show a request with its answer if anything has been learned."""
    worker, _, reader, kafka, redis = settings
    url = client.url
    servers = ",".join(f"{host}:{port}" for host, port in redis.redis_addresses)
    events = f"Kafka at {kafka.kafka}, topic {kafka.topic}" if kafka.kafka else "embedded log"
    say()
    say(f"freshrec is ready. The console is at {console}", "bold")
    say(f"  events  {events}")
    say(f"  lists   {f'Redis at {servers}, keys {redis.name}:*' if servers else 'in memory'}")
    say(f"  data    {worker.data}")
    say()
    key = reader.read_key if request else reader.write_key
    variable = "FRESHREC_READ_KEY" if request else "FRESHREC_WRITE_KEY"
    curl = "curl" + (f' -H "Authorization: Bearer ${variable}"' if key else "")
    if request:
        answer = client.get(request)
        say(f"$ {curl} '{url}{request}'", "cyan")
        entries = [orjson.dumps(entry).decode() for entry in answer.pop("items")]
        say('{"items":[')
        for number, entry in enumerate(entries, 1):
            say(f"  {entry}{',' * (number < len(entries))}")
        say("]," + orjson.dumps(answer).decode()[1:])
    else:
        say("Nothing has been learned yet. Send an event:")
        event = """-H 'Content-Type: application/json' -d '{"user": "u1", "item": "i9"}'"""
        say(f"$ {curl} {url}/v1/events {event}", "cyan")
    say()
    say("Ctrl-C stops it.", "dim")


@contextmanager
def _until_signal() -> Iterator[threading.Event]:
    """SIGINT or SIGTERM ends the block in good order. A second one ends the process at once."""
    stop = threading.Event()  # in case the exception is raised in a callback that drops it
    signals = signal.SIGINT, signal.SIGTERM

    def interrupt(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        stop.set()
        raise KeyboardInterrupt

    earlier = {number: signal.signal(number, interrupt) for number in signals}
    try:
        with suppress(KeyboardInterrupt):
            yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


COMMANDS = {
    "up": Command(
        _up,
        _arguments,
        settings=[
            name for name in names_in(*_Settings.__annotations__.values()) if name not in _UNUSED
        ],
        featured=("data", "host", "port", "kafka", "topic", "redis", "read_key", "write_key"),
    )
}
