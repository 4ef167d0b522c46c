"""`freshrec restore`."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from freshrec.cli.command import Command, CommandError, UsageError, names_in
from freshrec.cli.services import open_log
from freshrec.cli.terminal import progress, say
from freshrec.events.fields import unix_seconds
from freshrec.settings.kafka import KafkaSettings
from freshrec.settings.model import ModelSettings
from freshrec.settings.redis import RedisSettings
from freshrec.settings.sources import Given
from freshrec.settings.worker import WorkerSettings
from freshrec.shard import WHOLE, Shard

if TYPE_CHECKING:
    from freshrec.worker.checkpoint.sources import Source
    from freshrec.worker.checkpoint.state import State

WORKER_SETTINGS = names_in(KafkaSettings, RedisSettings, WorkerSettings, ModelSettings)
"""All are taken, so that a worker's flags can be given as they are."""


def _arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "snapshot",
        nargs="?",
        type=Path,
        metavar="SNAPSHOT",
        help="A snapshot, a data folder for its newest one, or a file from Recommender.save.",
    )
    add("--empty", action="store_true", help="Start a new model from what the log holds now.")
    add(
        "--from",
        dest="start",
        metavar="TIME",
        help="Where to begin in a topic that the model has not read: Unix time, ISO 8601 or now. "
        "Default: at its oldest message.",
    )
    add("--dry-run", action="store_true", help="Say what would be missed, but write no snapshot.")


def _restore(arguments: Namespace, given: Given) -> None:
    if arguments.empty == (arguments.snapshot is not None):
        raise UsageError("give either a SNAPSHOT or --empty")
    settings, kafka = given.read(WorkerSettings, metrics_port=0), given.read(KafkaSettings)
    if settings.shards > 1 and not kafka.kafka:
        raise UsageError("shards need --kafka")
    start_time = None if arguments.start is None else _start_time(arguments.start)
    name, model = given.read(RedisSettings).name, given.read(ModelSettings)
    every = [Shard(settings.shards, index) for index in range(settings.shards)]
    shards = every if settings.shard is None else [every[settings.shard]]
    paths = [arguments.snapshot and _snapshot_of(each, arguments.snapshot, name) for each in shards]
    from freshrec.cli import compile_notice
    from freshrec.worker.checkpoint.folder import Folder
    from freshrec.worker.checkpoint.restore import Restore, load

    compile_notice.warm_up(model)
    with closing(open_log(kafka, settings.data)) as log:
        place = f"the topic {log.topic}" if kafka.kafka else "the embedded log"
        for shard, path in zip(shards, paths, strict=True):
            with progress("Loading"):
                state = path and load(path, model.model_dump(exclude_unset=True), [shard])
            restore = Restore(Folder(settings.data / name, shard), log, settings, start_time)
            state = restore.attach(state) if state else restore.empty(model)
            _describe(path, state, restore.notes, model)
            if not arguments.dry_run:
                say(f"Attached it to {place}, as {restore.save(state)}.")
            del state  # before the next is loaded
    if arguments.dry_run:
        say("Dry run: no snapshot was written.")
    elif kafka.kafka:
        files = "that file" if len(shards) == 1 else "its shard's file"
        say(f"Start the workers. Copy {files} to any that has a data folder of its own.")
    else:
        say("Start `freshrec up` with the same --data.")


def _describe(path: Path | None, state: "State", notes: list[str], model: ModelSettings) -> None:
    engine, part = state.engine, f", as {state.shard}" * (state.shard != WHOLE)
    say(
        f"{path or 'A new model'}{part}: {engine.counts['events']:,} events, "
        f"{len(engine.users.rows):,} users, {len(engine.catalogue):,} items"
    )
    for note in notes:
        say(note, "yellow" if "Missed:" in note else "")
    if differing := [name for name, value in engine.settings if value != getattr(model, name)]:
        say(f"It was learned with other settings of {', '.join(differing)}; the workers' apply.")


def _snapshot_of(shard: Shard, path: Path, name: str) -> Path:
    first, *others = sources_at([path], name, shard)
    if others:
        count = max(part.count for part in first.shards)
        raise CommandError(
            f"the model at {path} is split into {count} shards, which cannot be joined; give "
            f"--shards {count} or a multiple, or use `freshrec dump` and `import`"
        )
    return first.path


def sources_at(paths: Sequence[Path], name: str, shard: Shard) -> list["Source"]:
    from freshrec.worker.checkpoint.sources import sources

    with progress("Waiting for a snapshot"):
        return sources(paths, name, shard)


def _start_time(text: str) -> float:
    try:
        return time.time() if text == "now" else unix_seconds(text, "--from")
    except ValueError as error:
        raise UsageError(str(error)) from None


COMMANDS = {
    "restore": Command(
        _restore,
        _arguments,
        WORKER_SETTINGS,
        featured=("kafka", "topic", "name", "data", "shards", "shard"),
    )
}
