"""`freshrec worker`, `reader` and `rebuild`, and opening the log that the settings name."""

import logging
import time
from argparse import ArgumentParser, Namespace
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from freshrec.cli import logs
from freshrec.cli.command import Command, CommandError, UsageError, names_in
from freshrec.cli.events import require_topic
from freshrec.cli.terminal import progress, say
from freshrec.events.fields import unix_seconds
from freshrec.log import Log
from freshrec.settings.commands import LoggingSettings
from freshrec.settings.events import EventSettings
from freshrec.settings.kafka import KafkaSettings
from freshrec.settings.model import ModelSettings
from freshrec.settings.reader import ReaderSettings
from freshrec.settings.redis import RedisSettings
from freshrec.settings.sources import Given, flag_of
from freshrec.settings.worker import WorkerSettings
from freshrec.shard import missing_shards

if TYPE_CHECKING:
    from freshrec.events.batch import Rebuild
    from freshrec.store import Store

_POLL_SECONDS = 0.25

logger = logging.getLogger(__name__)


def open_log(kafka: KafkaSettings, data: Path) -> Log:
    if kafka.kafka:
        from freshrec.log.kafka import KafkaLog

        return KafkaLog(kafka)
    from freshrec.log.sqlite import SqliteLog

    return SqliteLog(data)


def _require(given: Given, *names: str) -> None:
    if missing := " and ".join(flag_of(name) for name in names if name not in given):
        raise UsageError(f"this needs {missing}; `freshrec up` runs without Kafka or Redis")


def _worker(_: Namespace, given: Given) -> None:
    _require(given, "kafka", "redis")
    settings, model = given.read(WorkerSettings), given.read(ModelSettings)
    kafka, redis = given.read(KafkaSettings), given.read(RedisSettings)
    from freshrec import worker
    from freshrec.cli import compile_notice
    from freshrec.store import open_store

    with (
        closing(open_log(kafka, settings.data)) as log,
        closing(open_store(redis)) as store,
        compile_notice.announced(logger.info),
    ):
        worker.serve(settings, model, log, store, redis.name)


def _reader(_: Namespace, given: Given) -> None:
    _require(given, "redis")
    from freshrec.reader.server import serve

    serve(
        given.read(ReaderSettings),
        given.read(RedisSettings),
        given.read(KafkaSettings),
        given.read(EventSettings),
        prepare=partial(logs.configure, given.read(LoggingSettings)),
    )


def _rebuild_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--from",
        dest="start",
        required=True,
        metavar="TIME",
        help="When the wrong events began to arrive: Unix time, or ISO 8601 (UTC by default).",
    )
    add("--until", dest="end", metavar="TIME", help="When they stopped arriving. Default: now.")
    add("--undo", action="store_true", help="Take back in a range that was left out before.")


def _rebuild(arguments: Namespace, given: Given) -> None:
    kafka, redis = given.read(KafkaSettings), given.read(RedisSettings)
    data = given.read(WorkerSettings, metrics_port=0).data
    from freshrec.log.kafka import KafkaLog
    from freshrec.log.sqlite import FILE_NAME
    from freshrec.store import open_store
    from freshrec.worker import rebuild

    if not (kafka.kafka or (data / FILE_NAME).exists()):
        raise UsageError(f"{data} holds no embedded log; give --kafka, or the folder with --data")
    with closing(open_log(kafka, data)) as log:
        try:
            start = unix_seconds(arguments.start, "--from")
            end = None if arguments.end is None else unix_seconds(arguments.end, "--until")
            if isinstance(log, KafkaLog):
                require_topic(log)
            order = rebuild(log, start, end, undo=arguments.undo)
        except ValueError as error:
            raise UsageError(str(error)) from None
    first, last = (datetime.fromtimestamp(each, UTC).isoformat() for each in order[1:3])
    taking = "with" if order.undo else "without"
    say(f"Ordered a rebuild {taking} what arrived from {first} to {last}.")
    if not kafka.kafka:
        say("It happens when `freshrec up` starts again.")
    elif not redis.redis:
        say("Follow it with `freshrec status`.")
    else:
        with closing(open_store(redis)) as store, progress("Rebuilding"):
            say(_awaited(order, store))


def _awaited(order: "Rebuild", store: "Store") -> str:
    from freshrec.worker import outcome

    while any(each.is_live(time.time()) for each in store.heartbeats()):
        match outcome(order, store):
            case "done":
                live = [each.shard for each in store.heartbeats() if each.is_live(time.time())]
                return "Every worker has rebuilt its model and its lists." + "".join(
                    f" No worker of {shard} is running; it rebuilds when it starts."
                    for shard in missing_shards(live)
                )
            case "refused":
                raise CommandError(
                    "a worker refused: its snapshots and the log do not reach that far back"
                )
        time.sleep(_POLL_SECONDS)
    return "No worker is running. Each rebuilds when it starts."


COMMANDS = {
    "worker": Command(
        _worker,
        lambda _: None,
        settings=names_in(KafkaSettings, RedisSettings, WorkerSettings, ModelSettings),
        featured=(
            "kafka",
            "redis",
            "topic",
            "name",
            "data",
            "metrics_port",
            "sources",
            "shards",
            "shard",
        ),
    ),
    "reader": Command(
        _reader,
        lambda _: None,
        settings=names_in(ReaderSettings, RedisSettings, KafkaSettings, EventSettings),
        featured=("redis", "kafka", "topic", "name", *names_in(ReaderSettings)),
    ),
    "rebuild": Command(
        _rebuild,
        _rebuild_arguments,
        settings=[*names_in(KafkaSettings, RedisSettings), "data"],
        featured=("kafka", "topic", "redis", "name", "data"),
    ),
}
