"""`freshrec dump`.

Its text is JSON, not CSV: a spreadsheet would run a title as a formula and turn the id 007 into 7,
and any escape against that would come back changed.
"""

import gc
import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain, compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import orjson

from freshrec.arrays import Floats
from freshrec.cli.command import Command, CommandError
from freshrec.cli.restore import WORKER_SETTINGS, sources_at
from freshrec.cli.terminal import progress, say
from freshrec.events.batch import Batch, Merge
from freshrec.events.encoder import encode
from freshrec.events.operations import as_json
from freshrec.settings.events import EventSettings
from freshrec.settings.redis import RedisSettings
from freshrec.settings.sources import Given
from freshrec.settings.worker import WorkerSettings
from freshrec.shard import WHOLE, Shard

if TYPE_CHECKING:
    from freshrec.engine.engine import Engine
    from freshrec.worker.checkpoint.sources import Source

_EVENTS, _ITEMS, _VECTORS = "events.jsonl", "items.jsonl", "vectors"


def _arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "snapshot",
        nargs="*",
        type=Path,
        metavar="SNAPSHOT",
        help="A snapshot, a data folder or a file from Recommender.save, or one for each shard. "
        "Default: the model in --data.",
    )
    parser.add_argument(
        "--out", required=True, type=Path, metavar="DIR", help="A new or empty folder."
    )


def _dump(arguments: Namespace, given: Given) -> None:
    out: Path = arguments.out
    if out.exists() and any(out.iterdir()):
        raise CommandError(f"{out} is not empty; give --out a new or empty folder")
    settings, name = given.read(WorkerSettings, metrics_port=0), given.read(RedisSettings).name
    shard = Shard(*settings.asked_shard)
    sources = sources_at(arguments.snapshot or [settings.data], name, shard)
    from freshrec.cli import compile_notice

    compile_notice.warm_up()
    out.mkdir(mode=0o750, parents=True, exist_ok=True)
    # The files get their names only when all are whole.
    with TemporaryDirectory(prefix=".draft-", dir=out) as temporary:
        draft = _Draft(Path(temporary), several=len(sources) > 1)
        for source in sources:
            draft.add(source)
        for each in list(Path(temporary).iterdir()):
            each.rename(out / each.name)
    counts = f"{draft.entries:,} history entries, {draft.merges:,} merged ids"
    say(f"Wrote {counts} and {draft.items:,} items to {out}.")
    if shard != WHOLE:
        say(f"They hold only the users of {shard}.", "yellow")
    for note in draft.notes:
        say(note)
    words = [str(out / _EVENTS), "--items", str(out / _ITEMS), *draft.flags]
    say(f"To read them: freshrec import {shlex.join(words)}")


class _Draft:
    """The files, to which each shard adds its own users. One model is in memory at a time."""

    def __init__(self, folder: Path, *, several: bool) -> None:
        self.entries = self.merges = self.items = 0
        self.notes: list[str] = []
        self.flags: list[str] = []
        self._folder, self._several = folder, several
        self._types: _Types | None = None

    def add(self, source: "Source") -> None:
        from freshrec.engine import export
        from freshrec.worker.checkpoint.restore import load

        gc.collect()
        with progress("Loading"):
            state = load(source.path, {}, source.shards)
        engine, folder = state.engine, self._folder
        with progress("Writing"):
            if not self._types:  # every shard has the whole catalogue, and the first is the newest
                self._types = _Types(engine.settings)
                catalogue = export.catalogue(engine)
                updates = (as_json(op) | {"item": item, "ts": 0} for item, op in catalogue)
                self.items = _write_lines(folder / _ITEMS, map(orjson.dumps, updates))
            own = (_of_users(batch, source) for batch in export.histories(engine))
            lines = chain.from_iterable(map(self._types.messages, own))
            self.entries += _write_lines(folder / _EVENTS, lines)
            self.merges += _write_lines(folder / _EVENTS, _merges(engine, source))
            part = state.shard.folder_name if self._several else ""
            _write_vectors(folder / _VECTORS / part, export.vectors(engine), source)
        self.flags = self._types.flags()
        self.notes.append(f"They are from {source.path}.")
        if waiting := sum(map(source.gives, engine.learned.awaited)):
            self.notes.append(
                f"{waiting:,} merged users in it still await older entries from another shard, "
                "which are left out. Dump again once `freshrec status` shows none."
            )
        if state.last_arrival:
            when = f"{datetime.fromtimestamp(state.last_arrival, UTC):%Y-%m-%d %H:%M:%S} UTC"
            self.notes.append(f"Its last message reached the log at {when}.")


def _of_users(batch: Batch, source: "Source") -> Batch:
    given = {user_id: source.gives(user_id) for user_id in set(batch.users)}
    if all(given.values()):
        return batch
    return batch.take(np.flatnonzero([given[user_id] for user_id in batch.users]))


class _Types:
    """A history keeps an event's weight, and a file needs a type that has this weight."""

    def __init__(self, settings: EventSettings) -> None:
        self._settings = EventSettings(event_weights=settings.event_weights)

    def messages(self, batch: Batch) -> list[bytes]:
        weights = dict(self._settings.event_weights)
        for weight in sorted(set(batch.weights.tolist()) - set(self._settings.type_weights)):
            weights[f"former{len(weights)}"] = weight  # its type has since got another weight
        self._settings = EventSettings(event_weights=weights)
        return [value for _, value in encode(batch, settings=self._settings)]

    def flags(self) -> list[str]:
        pairs = [f"{name}={weight!r}" for name, weight in self._settings.event_weights.items()]
        return ["--event-weights", ",".join(pairs)] if pairs else []


def _merges(engine: "Engine", source: "Source") -> Iterator[bytes]:
    for row, aliases in engine.users.aliases.items():
        for alias in aliases if source.gives(engine.users.ids[row]) else ():
            yield orjson.dumps(as_json(Merge(engine.users.ids[row])) | {"user": alias})


def _write_lines(path: Path, lines: Iterable[bytes]) -> int:
    """Add them to the file, and count them."""
    with path.open("ab") as file:
        return sum(bool(file.write(line + b"\n")) for line in lines)


def _write_vectors(
    folder: Path, vectors: dict[str, tuple[list[str], Floats]], source: "Source"
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, (ids, matrix) in vectors.items():
        if name.startswith("user_") and not all(own := list(map(source.gives, ids))):
            ids, matrix = list(compress(ids, own)), matrix[own]
        np.save(folder / f"{name}.npy", matrix)
        (folder / f"{name}.ids").write_bytes(orjson.dumps(ids))


COMMANDS = {"dump": Command(_dump, _arguments, WORKER_SETTINGS, featured=("data", "name"))}
