"""Read files, and hand out their events as batches or as messages."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice, repeat
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np

from freshrec.events import fields
from freshrec.events.batch import Batch
from freshrec.events.decoder import Decoder
from freshrec.events.encoder import Message, Partitioner, encode
from freshrec.files.database import Database, connect, one_row
from freshrec.files.options import ReadOptions
from freshrec.files.pipeline import Pipeline, decode_operations
from freshrec.files.summary import BadRow, Summary
from freshrec.settings.events import EventSettings

_EXAMPLES = 10
_ROWS_AT_ONCE = 100_000


def read(
    paths: Sequence[str | PathLike[str]],
    *,
    items: str | PathLike[str] | None = None,
    options: ReadOptions | None = None,
    settings: EventSettings | None = None,
    now: float | None = None,
) -> "FileLog":
    """Read, check and sort event files and a catalogue. Close the result, or use it in `with`.

    Any `FileError` is raised here, before a single event is handed out. `now` is the arrival time.
    """
    options, settings = options or ReadOptions(), settings or EventSettings()
    with ExitStack() as resources:
        scratch = Path(resources.enter_context(TemporaryDirectory(prefix="freshrec-")))
        database = resources.enter_context(connect(scratch, options.timezone))
        arrival = time.time() if now is None else now
        pipeline = Pipeline(database, scratch, options, settings, arrival)
        pipeline.add(list(map(Path, paths)), None if items is None else Path(items))
        log = FileLog(database, pipeline, settings)
        log.resources = resources.pop_all()
        return log


class FileLog:
    """The good rows of some files, to be read at will: the catalogue, then events by time."""

    def __init__(self, database: Database, pipeline: Pipeline, settings: EventSettings) -> None:
        self.resources = ExitStack()
        self._database = database
        self._settings, self._decoder = settings, Decoder(settings)
        self._codes = pipeline.finish()
        self._reports = pipeline.reports
        self.summary = self._summarise(pipeline)

    def __len__(self) -> int:
        """The number of rows that `batches` and `messages` give."""
        return self.summary.catalogue + self.summary.events + self.summary.operations

    def batches(self, size: int = 100_000) -> Iterator[Batch]:
        """What the decoder would make of `messages`, keys included, at most `size` at a time."""
        for batch, ids in self._pieces(size):
            keys = map(fields.event_key, ids, batch.users, batch.items)
            batch.keys[:] = np.fromiter(keys, np.uint64, len(ids))
            yield batch

    def messages(
        self, size: int = 10_000, packed_by: Partitioner | None = None
    ) -> Iterator[list[Message]]:
        """Lists of (key, JSON) pairs, each list for the next `size` rows or the last few."""
        for batch, ids in self._pieces(size):
            yield encode(batch, ids=ids, settings=self._settings, packed_by=packed_by)

    def rejections(self) -> Iterator[BadRow]:
        """Every rejected row, by file and line."""
        with self._database.cursor() as cursor:
            cursor.execute("FROM rejected")
            while found := cursor.fetchmany(_ROWS_AT_ONCE):
                for file, line, *fault in found:
                    yield BadRow(*self._reports[file].place(line), *fault)

    def close(self) -> None:
        self.resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _pieces(self, size: int) -> Iterator[tuple[Batch, list[str]]]:
        """Batches without keys, with each row's id."""
        step = size * max(1, _ROWS_AT_ONCE // size)
        for first in range(0, len(self), step):
            batch, ids = self._fetch(first, first + step)
            for start in range(0, len(batch), size):
                rows = slice(start, start + size)
                yield batch[rows], ids[rows]

    def _fetch(self, first: int, end: int) -> tuple[Batch, list[str]]:
        with self._database.cursor() as cursor:
            found = cursor.execute(
                f"FROM ordered WHERE rowid >= {first} AND rowid < {end}"
            ).fetchnumpy()
        users, items, ids, types, documents = (
            found[name].tolist() for name in ("user_id", "item_id", "id", "kind", "document")
        )
        codes = np.fromiter(map(self._codes.get, types, repeat(0)), np.int32, len(types))
        weights = np.array(self._settings.type_weights)[codes]
        ratings, times = np.array(found["rating"]), np.array(found["time"])
        keys = np.zeros(len(users), np.uint64)
        batch = Batch(users, items, ratings, weights, times, keys, types=codes)
        if any(documents):
            rows = [row for row, document in enumerate(documents) if document]
            decoded = decode_operations(
                self._decoder, [documents[row] for row in rows], [ids[row] for row in rows]
            )
            for at, row in enumerate(rows):
                users[row], items[row] = decoded.users[at], decoded.items[at]
                batch.ops[row] = decoded.ops[at]
            ratings[rows], weights[rows], codes[rows] = np.nan, 0.0, 0
        return batch, ids

    def _summarise(self, pipeline: Pipeline) -> Summary:
        database = self._database
        interactions = one_row(
            database,
            """SELECT count(*), count(*) FILTER (NOT isnan(rating)), count(DISTINCT user_id),
                count(DISTINCT item_id), min(time), max(time) FROM ordered WHERE document = ''""",
        )
        others = one_row(
            database,
            """SELECT count(*) FILTER (NOT in_catalogue), count(*) FILTER (in_catalogue)
            FROM ordered WHERE document <> ''""",
        )
        reasons = database.execute("SELECT reason, count(*) FROM rejected GROUP BY 1 ORDER BY 1")
        by_reason = dict(reasons.fetchall())
        examples = list(islice(self.rejections(), _EXAMPLES))
        counts: tuple[Any, ...] = (
            *interactions,
            *others,
            pipeline.after_until,
            by_reason,
            examples,
            pipeline.notes,
        )
        return Summary(self._reports, *counts)
