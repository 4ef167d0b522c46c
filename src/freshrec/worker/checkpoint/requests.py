"""How another process, such as `freshrec dump`, has a running worker save a snapshot now."""

import fcntl
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from freshrec.worker.checkpoint.folder import Folder

_LOCK, _REQUEST = "workers.lock", "snapshot.request"
_PATIENCE_SECONDS = 60.0  # for a worker to begin


class Requests:
    """The workers' side. Each holds a shared lock, which tells that someone will answer."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock: BinaryIO | None = None

    def waiting(self) -> bool:
        """Call it regularly, since it also takes the lock, and again if its file was removed."""
        if not (self._lock and (self._folder / _LOCK).exists()):
            self.close()
            with suppress(OSError):  # a folder that cannot be written shows in the next save
                self._lock = (self._folder / _LOCK).open("a+b")
                fcntl.flock(self._lock, fcntl.LOCK_SH)
        return (self._folder / _REQUEST).exists()

    def answer(self) -> None:
        with suppress(OSError):
            (self._folder / _REQUEST).unlink()

    def close(self) -> None:
        if self._lock:
            self._lock.close()
        self._lock = None


def request_snapshot(folder: Folder) -> bool:
    """If a worker is running on `folder`, wait until it has tried to save, and say so."""
    request, began = folder.path / _REQUEST, time.time()
    with suppress(OSError):  # no worker has run there, or it is a backup that cannot be written
        if _has_worker(folder.path):
            request.touch()
        while request.exists() and _has_worker(folder.path):
            if folder.is_being_written(since=0):
                began = time.time()
            elif time.time() > began + _PATIENCE_SECONDS:
                break
            time.sleep(0.05)
        request.unlink(missing_ok=True)
        return _has_worker(folder.path)
    return False


def _has_worker(folder: Path) -> bool:
    with (folder / _LOCK).open("r+b") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
