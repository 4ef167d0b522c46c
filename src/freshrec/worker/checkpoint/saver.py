"""When to take a snapshot, and when files that hold a forgotten user must go."""

import logging
import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from freshrec.log import Log, LogOutage, Position, covers
from freshrec.log.sqlite import SqliteLog
from freshrec.metrics.worker import WorkerMetrics
from freshrec.settings.worker import WorkerSettings
from freshrec.snapshot.fork import ForkedWrite
from freshrec.worker.checkpoint import leftovers
from freshrec.worker.checkpoint.folder import Folder, Saved
from freshrec.worker.checkpoint.requests import Requests
from freshrec.worker.checkpoint.state import Erasure, State
from freshrec.worker.clock import Clock
from freshrec.worker.group.layout import Layout

_LOOK_SECONDS = 1.0
_REST_RATIO = 4  # a snapshot that took a minute is followed by no other for four
_RETRY_SECONDS = 30.0
_TURN_SECONDS = 1.0
_STUCK_SECONDS = 1800.0
_MOST_MARGIN_SECONDS = 3600.0
_ERASURE_GROUPS = 16  # how many groups of erasures one `erasure_period` holds

logger = logging.getLogger(__name__)


class Superseded(Exception):
    """The folder has gained a model that replaces the running one, which must be loaded instead."""


class _Writing(NamedTuple):
    write: ForkedWrite
    began: float
    version: int
    requested: bool


class Saver:
    def __init__(
        self,
        state: State,
        folder: Folder,
        log: Log,
        settings: WorkerSettings,
        layout: Layout,
        clock: Clock,
        metrics: WorkerMetrics,
    ) -> None:
        self._layout = layout
        self._left_over_since = math.inf  # the first erasure that a wider shard's files still lack
        self.newest: Saved | None = next(iter(folder.snapshots()), None)
        self.failures = 0  # in a row
        self.problem = ""
        self.pause_seconds = 0.0
        self._state, self._folder, self._settings = state, folder, settings
        self._clock, self._metrics = clock, metrics
        self._embedded = log if isinstance(log, SqliteLog) else None
        self._writing: _Writing | None = None
        self._saved_version = 0
        self._changed_at: float | None = None  # of the first change that no snapshot holds
        self._due_at = clock.now() + settings.snapshot_period
        self._rest_until = -math.inf  # after a failure
        self._own_turn = False  # another worker's snapshot will not do
        self._last_due: Position = state.position
        self._purged: Erasure | None = None
        self._trimmed: Position = {}
        self._requests, self._requested = Requests(folder.path), False
        self._files: set[Path] | None = None  # at the last look
        self._looked_at = -math.inf

    @property
    def unsaved_seconds(self) -> float:
        return 0.0 if self._changed_at is None else self._clock.now() - self._changed_at

    @property
    def erasure_overdue(self) -> bool:
        oldest = self._clock.wall() - self._settings.erasure_period
        return self._left_over_since < oldest or any(each.time < oldest for each in self._owed())

    def note_erasure(self, arrival: float) -> None:
        """The log up to the present position names a user who is to be forgotten."""
        erasures, position = self._state.records.erasures, self._state.position
        if erasures and covers(erasures[-1].position, position):
            return  # replayed by a rebuild
        if erasures and self._purged is not erasures[-1]:
            last = erasures[-1]
            if arrival < last.time + self._settings.erasure_period / _ERASURE_GROUPS:
                arrival = min(arrival, erasures.pop().time)
        erasures.append(Erasure(arrival, position))

    def note_late_events(self, arrival: float) -> None:
        """An erased user's old events were dropped. They have reached no file but the log."""
        if self._embedded:
            self.note_erasure(arrival)

    def save_soon(self) -> None:
        """The state holds something that a replay of the log would not bring back cheaply."""
        self._due_at, self._own_turn = -math.inf, True

    def save_if_due(self, *, behind: bool) -> None:
        now = self._clock.now()
        if self._changed_at is None and self._state.version != self._saved_version:
            self._changed_at = now
        if now < self._rest_until:
            return
        try:
            if self._writing:
                self._finish(self._writing, wait=False)
                return
            if now > self._looked_at + _LOOK_SECONDS:
                self._look_at_folder()
                self._clear_leftovers()
            if (not behind and self._erasure_needs_snapshot()) or self._is_due(now):
                self._begin()
        except (OSError, LogOutage) as error:
            self._failed(error)

    def close(self, *, save: bool) -> None:
        """With `save`, leave a snapshot of the present state. `failures` tells if that failed."""
        if self._writing and not (save and self._writing.version == self._state.version):
            self._writing.write.cancel()
            self._writing = None
        self.failures, self.problem = 0, ""
        try:
            if save and self._writing:
                with suppress(OSError, LogOutage):  # it is tried again below
                    self._finish(self._writing, wait=True)
            if save:
                with suppress(Superseded):
                    self._look_at_folder()
                    if self._state.version != self._saved_version:
                        self._finish(self._begin(), wait=True)
        except (OSError, LogOutage) as error:
            self._failed(error)
        finally:
            self._requests.close()

    def _look_at_folder(self) -> None:
        """Notice a request, snapshots that were removed, and one that was restored or copied in."""
        self._looked_at, self._requested = self._clock.now(), self._requests.waiting()
        files, lost = self._folder.files(), False
        if files != self._files or self._folder.damaged:
            found, self._files = self._folder.snapshots(), files
            if self._state.label(0).is_superseded(saved.label for saved in found):
                raise Superseded
            last = self.newest
            if lost := bool(last and all(saved.label.rank < last.label.rank for saved in found)):
                logger.warning("The newest snapshot in %s has gone.", self._folder.path)
                self.newest = None
        if lost or self._requested:
            self._saved_version = -1
            self.save_soon()

    def _clear_leftovers(self) -> None:
        if not self.newest:
            return
        erasure = [self._purged, *self._reachable()][-1]
        before = self._clock.wall() - self._settings.snapshot_history
        if leftovers.clear(self._folder, self._layout, before, erasure):
            self._left_over_since = math.inf
        elif erasure:
            self._left_over_since = min(self._left_over_since, erasure.time)

    def _is_due(self, now: float) -> bool:
        """In a shared folder the workers take turns, since any snapshot serves them all."""
        if now < self._due_at:
            return False
        state, recently = self._state, self._clock.wall() - self._settings.snapshot_period
        if not self._own_turn and self._folder.is_being_written(since=recently):
            self._folder.remove_drafts()  # its writer may be dead
            self._due_at = now + min(self._settings.snapshot_period, _TURN_SECONDS)
            return False
        self._due_at = now + self._settings.snapshot_period
        last_due, self._last_due = self._last_due, state.position
        if state.version == self._saved_version:
            return False
        best = next(iter(self._folder.snapshots()), None)
        if (
            best
            and best != self.newest
            and not self._own_turn
            and best.label.time > recently
            and covers(best.label.position, last_due)
            and set(best.label.orders) >= set(state.records.order_ids)
        ):
            self.newest, self._changed_at = best, None
            return False
        return True

    def _begin(self) -> _Writing:
        state, began, wall_time = self._state, self._clock.now(), self._clock.wall()
        path, label = self._folder.new_path(wall_time), state.label(wall_time).pack()
        write = ForkedWrite(path, state.contents, label)
        self._writing = _Writing(write, began, state.version, self._requested)
        self.pause_seconds = self._clock.now() - began
        self._own_turn = False
        return self._writing

    def _finish(self, writing: _Writing, *, wait: bool) -> None:
        self._writing = None
        if not writing.write.finish(wait=wait):
            if self._clock.now() > writing.began + _STUCK_SECONDS:
                writing.write.cancel()
                raise OSError(f"the write did not end within {_STUCK_SECONDS:g} s")
            self._writing = writing
            return
        now = self._clock.now()
        seconds = now - writing.began
        if not self._own_turn:
            self._due_at = writing.began + max(
                self._settings.snapshot_period, _REST_RATIO * seconds
            )
        self._saved_version, self.failures, self.problem = writing.version, 0, ""
        self._changed_at = None if self._state.version == writing.version else writing.began
        self._metrics.count("snapshots", "saved")
        fields = {"snapshot": writing.write.path.name, "seconds": round(seconds, 3)}
        logger.info("Saved a snapshot.", extra=fields)
        self._files = None
        if writing.requested:
            self._requests.answer()
            self._requested = False
        self._folder.thin(self._clock.wall(), self._settings.snapshot_history)
        self._purged = None  # this or a frozen worker may have added a file that must go
        self._purge()
        found = self._folder.snapshots()
        self.newest = found[0] if found else self.newest
        half = self._clock.wall() - self._settings.snapshot_history / 2
        if any(saved.label.time < half for saved in found):
            self._trim()

    def _failed(self, error: Exception) -> None:
        self.failures += 1
        self.problem = f"Cannot save to {self._folder.path}: {error}. Earlier snapshots are intact."
        self._rest_until = self._clock.now() + min(self._settings.snapshot_period, _RETRY_SECONDS)
        self._due_at = self._rest_until
        self._requests.answer()
        self._metrics.count("snapshots", "failed")
        logger.error("%s", self.problem, extra={"failures": self.failures})

    def _owed(self) -> list[Erasure]:
        """The erasures whose files must go now. Until then they serve a rebuild."""
        period = self._settings.erasure_period
        latest = self._clock.wall() - period + min(period / 2, _MOST_MARGIN_SECONDS)
        erasures = self._state.records.erasures
        return [each for each in erasures if each.time <= latest and each is not self._purged]

    def _erasure_needs_snapshot(self) -> bool:
        if not self._state.records.erasures:
            return False
        if self._reachable():
            self._purge()
        return bool(self._reachable())

    def _reachable(self) -> list[Erasure]:
        return [each for each in self._owed() if covers(self._state.position, each.position)]

    def _purge(self) -> None:
        erasures = self._state.records.erasures
        for erasure in reversed(self._reachable()):
            if self._folder.purge(erasure, set(self._state.records.order_ids)):
                self._trim()
                # The last one stays, since a restored backup can bring its files back.
                del erasures[: erasures.index(erasure)]
                self._purged = erasure
                return

    def _trim(self) -> None:
        """Drop from the embedded log what no snapshot needs."""
        if self._embedded and len(found := self._folder.snapshots()) > 1:
            needed = [self._state.position, *(saved.label.position for saved in found)]
            oldest = min(needed, key=lambda position: sum(position.values()))
            if oldest != self._trimmed:
                self._embedded.trim(oldest)
                self._trimmed = oldest
