"""The embedded log: one partition in one SQLite file.

A row holds one run of messages: their lengths as little-endian 32-bit integers, then their bytes.
Keys only choose a partition, so they are not stored.
"""

import logging
import math
import os
import sqlite3
import struct
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_digest

from freshrec.log.checks import check_offset, check_start_time, check_topics, cut_short, runs
from freshrec.log.errors import LogError, LogLost, LogOutage
from freshrec.log.identity import Bookmark, Identity, bookmarks, identity_of
from freshrec.log.interface import Chunk, Message, Share
from freshrec.log.position import Partition, Position

FILE_NAME = "log.sqlite"
PARTITION = ("embedded", 0)

_VERSION = 1
_CHUNK_MESSAGES = 16_384
_CHUNK_BYTES = 8 << 20
_PRAGMAS = (
    "locking_mode = EXCLUSIVE",  # held until we close or die, which keeps other processes out
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = ON",
)
_SCHEMA = """
    BEGIN;
    CREATE TABLE log (id TEXT NOT NULL, trimmed INTEGER NOT NULL);
    CREATE TABLE runs (
        stop INTEGER PRIMARY KEY,  -- the offset after the run's last message
        count INTEGER NOT NULL,
        arrival REAL NOT NULL,
        checksum BLOB NOT NULL,
        body BLOB NOT NULL
    );
    INSERT INTO log VALUES ('{id}', 0);
    PRAGMA user_version = {version};
    COMMIT;
"""
_WRITE = "INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?)"
_READ = "SELECT stop, count, arrival, checksum, body FROM runs WHERE stop > ? ORDER BY stop"

_Row = tuple[int, int, float, bytes, bytes]

logger = logging.getLogger(__name__)


class SqliteLog:
    """A `Log` in `folder`, which one process at a time may open. It also has `trim`."""

    topic = PARTITION[0]

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._lock = threading.Lock()
        self._grown = threading.Condition()
        self._files: list[tuple[Path, os.stat_result]] = []  # those that are open
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not self._path.exists():
                self._path.touch(mode=0o600)
        except OSError as error:
            raise LogError(f"Cannot create {self._path}: {error.strerror}.") from error
        with self._explained():
            identity, first, end = self._open()
        self._topic_ids = {self.topic: str(identity)}
        self._first: int = first
        self._end: int = end or first

    def create(self) -> None:
        """Opening has done it."""

    def append(self, messages: Iterable[Message]) -> Position:
        position = {}
        for run in runs(messages):
            values = [value for _, value in run]
            with self._lock, self._explained():
                end = self._end + len(values)
                with self._db:
                    self._db.execute(_WRITE, _pack(end, time.time(), values))
                with self._grown:
                    self._end = position[PARTITION] = end
                    self._grown.notify_all()
                self._keep_on_disk()
        return position

    def partitions_of(self, keys: Sequence[str]) -> list[int]:
        return [0] * len(keys)

    def read(
        self,
        position: Mapping[Partition, int],
        *,
        identity: Mapping[str, str] | None = None,
        sources: Sequence[str] = (),
        start_time: float | None = None,
    ) -> "SqliteFeed":
        if sources:
            raise LogError("Source topics need Kafka: give the brokers' address as well.")
        check_start_time(start_time)
        check_topics(self.topic, identity or {}, self._topic_ids)
        with self._lock, self._explained():
            if (offset := position.get(PARTITION)) is None:
                first = "SELECT stop - count FROM runs WHERE arrival >= ? ORDER BY stop LIMIT 1"
                (offset,) = self._db.execute(first, [start_time or 0]).fetchone() or [self._end]
            check_offset(PARTITION, offset, self._first, self._end)
        marks = bookmarks(identity or {})
        if (mark := marks.get(PARTITION)) and mark.offset >= self._first:
            found = self._chunk(mark.offset, 0, limit=1)
            if not found or found[1] != mark:
                raise cut_short(PARTITION, mark.offset)
        return SqliteFeed(self, offset, mark)

    def fetch_ends(self) -> Position:
        return {PARTITION: self._end}

    def was_read_by(self, name: str) -> bool:
        return self._first > 0  # only a worker trims it

    def join(self, name: str, position: Mapping[Partition, int]) -> "SoleMembership":
        return SoleMembership()

    def trim(self, position: Mapping[Partition, int]) -> None:
        """Delete the messages before `position`, leaving none of their bytes in any file.

        Pass the position of the oldest snapshot that is kept. The time taken grows with the size
        of the file, and appends wait meanwhile.
        """
        with self._lock, self._explained():
            first = max(self._first, min(position.get(PARTITION, 0), self._end))
            with self._db:
                self._db.execute("DELETE FROM runs WHERE stop <= ?", [first])
                if row := self._db.execute(f"{_READ} LIMIT 1", [first]).fetchone():
                    self._db.execute(_WRITE, _pack(row[0], row[2], self._unpack(row, first)))
                self._db.execute("UPDATE log SET trimmed = ?", [first])
            self._first = first
            # secure_delete misses the stale copies that moving a row between pages leaves behind.
            self._db.execute("VACUUM")
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def close(self) -> None:
        with self._lock, self._explained():
            try:
                self._keep_on_disk()
            finally:
                self._db.close()
                self._files = []

    def _open(self) -> Any:
        """Returns the log's id, its first offset and its end, if it holds any message."""
        self._db = sqlite3.connect(self._path, timeout=1, check_same_thread=False)
        try:
            self._prepare()
            row = self._db.execute("SELECT id, trimmed, (SELECT max(stop) FROM runs) FROM log")
            files = self._path, self._path.with_name(f"{FILE_NAME}-wal")
            self._files = [(path, path.stat()) for path in files]
            return row.fetchone()
        except BaseException:
            self._db.close()
            raise

    def _keep_on_disk(self) -> None:
        """SQLite goes on writing to a file that was removed. Write such a log out again."""
        present = [(path.stat(), opened) for path, opened in self._files if path.exists()]
        if not all(os.path.samestat(*pair) for pair in present):
            raise LogError(
                f"{self._path} was replaced while in use, so nothing more can be written to it. "
                "Start again."
            )
        if len(present) == len(self._files):
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_name(f"{FILE_NAME}.new")
        draft.unlink(missing_ok=True)
        draft.touch(mode=0o600)
        with closing(sqlite3.connect(draft)) as copy:
            self._db.backup(copy)
        self._db.close()
        self._files[1][0].unlink(missing_ok=True)
        draft.replace(self._path)
        self._open()
        logger.warning("%s was removed while in use, and has been written again.", self._path)

    def _prepare(self) -> None:
        for pragma in _PRAGMAS:
            self._db.execute(f"PRAGMA {pragma}").fetchall()
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version == 0:
            self._db.executescript(_SCHEMA.format(id=uuid.uuid4().hex, version=_VERSION))
        elif version != _VERSION:
            raise LogError(
                f"{self._path} has format {version}, and this freshrec reads format {_VERSION}. "
                "Use the version that wrote it, or a later one."
            )

    def _chunk(
        self, start: int, timeout: float, limit: int | None = None
    ) -> tuple[Chunk, Bookmark] | None:
        with self._grown:
            if not self._grown.wait_for(lambda: self._end > start, timeout):
                return None
        values: list[bytes | None] = []
        arrivals: list[float] = []
        size = 0
        with self._lock, self._explained(), closing(self._db.execute(_READ, [start])) as rows:
            check_offset(PARTITION, start, self._first, self._end)
            now = time.time()
            for row in rows:
                run = self._unpack(row, start + len(values))[:limit]
                values += run
                arrivals += [min(row[2], now)] * len(run)
                size += len(row[4])
                if len(values) >= (limit or _CHUNK_MESSAGES) or size >= _CHUNK_BYTES:
                    break
            stop = start + len(values)
            columns = values, np.arange(start, stop), np.array(arrivals)
            chunk = Chunk(PARTITION, *columns, stop, self._end)
            return chunk, Bookmark.of(stop - 1, values[-1], row[2])

    def _unpack(self, row: _Row, start: int) -> list[bytes]:
        """The row's messages from offset `start` on."""
        stop, count, arrival, checksum, body = row
        if checksum != _checksum(stop, count, arrival, body) or start < stop - count:
            raise self._damaged(f"message {start:,} fails its checksum")
        edges = accumulate(struct.unpack_from(f"<{count}I", body), initial=4 * count)
        return [body[left:right] for left, right in pairwise(edges)][start - stop :]

    def _damaged(self, how: str) -> LogError:
        return LogLost(
            f"{self._path} is damaged ({how}). Replace it with a backup, or move it and any "
            f"{FILE_NAME}-wal away and run `freshrec restore` on the newest snapshot."
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LogOutage(f"Cannot use {self._path}: {error.strerror}.") from error
        except sqlite3.ProgrammingError as error:
            raise LogError(f"Cannot use {self._path}: {error}") from error
        except sqlite3.DatabaseError as error:
            code = error.sqlite_errorcode & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                raise LogError(
                    f"Another process is using {self._path.parent}. Stop it, or choose another "
                    "data folder."
                ) from error
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise self._damaged(str(error)) from error
            kind = LogOutage if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) else LogError
            raise kind(f"Cannot use {self._path}: {error}.") from error


def _pack(stop: int, arrival: float, values: list[bytes]) -> _Row:
    count = len(values)
    body = b"".join([struct.pack(f"<{count}I", *map(len, values)), *values])
    return stop, count, arrival, _checksum(stop, count, arrival, body), body


def _checksum(stop: int, count: int, arrival: float, body: bytes) -> bytes:
    return xxh3_64_digest(struct.pack("<qqd", stop, count, arrival) + body)


class SqliteFeed:
    """A `Feed` that an append in any thread wakes at once."""

    def __init__(self, log: SqliteLog, offset: int, mark: Bookmark | None) -> None:
        self._bookmarks = {PARTITION: mark} if mark else {}
        self._log = log
        self._offset = offset
        self._paused = False

    @property
    def identity(self) -> Identity:
        return identity_of(self._log._topic_ids, self._bookmarks)

    @property
    def position(self) -> Position:
        return {PARTITION: self._offset}

    @property
    def ends(self) -> Position:
        return {PARTITION: self._log._end}

    def poll(self, timeout: float) -> list[Chunk]:
        if self._paused:
            time.sleep(timeout)
        elif found := self._log._chunk(self._offset, timeout):
            chunk, self._bookmarks[PARTITION] = found
            self._offset = chunk.next_offset
            return [chunk]
        return []

    def fetch_ends(self, timeout: float = 5.0) -> Position:
        with self._log._lock, self._log._explained():
            self._log._keep_on_disk()
        return self.ends

    def pause(self, partitions: Iterable[Partition]) -> None:
        self._paused |= PARTITION in partitions

    def resume(self, partitions: Iterable[Partition]) -> None:
        self._paused &= PARTITION not in partitions

    def close(self) -> None:
        """A feed holds nothing of its own."""


class SoleMembership:
    """The `Membership` of the only worker there can be."""

    def share(self) -> Share:
        return Share({0: 0.0}, count=1, lease_until=math.inf)

    def commit(self, position: Mapping[Partition, int]) -> None:
        """No lag tool reads the embedded log."""

    def close(self) -> None:
        """There is no group to leave."""
