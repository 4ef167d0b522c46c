"""Attach a model to a log that does not continue it, on the operator's word."""

import secrets
import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from freshrec import snapshot
from freshrec.engine.engine import Engine
from freshrec.log import Identity, Log, LogLost, Position, covers, same_topic
from freshrec.log.identity import bookmarks, identity_of, topic_ids
from freshrec.settings.model import ModelSettings
from freshrec.settings.worker import WorkerSettings
from freshrec.shard import Shard
from freshrec.worker.checkpoint.folder import Folder, Saved, lacks_users
from freshrec.worker.checkpoint.state import Erasure, Label, RelearningLog, State
from freshrec.worker.errors import WorkerError

_TICK_SECONDS = 0.001  # of Kafka's timestamps


def load(path: Path, overrides: Mapping[str, Any], shards: Iterable[Shard] = ()) -> State:
    """A worker's snapshot or a `Recommender.save` file, under its own settings but for these.

    Raises `WorkerError` unless it has all users of `shards`.
    """
    label, (meta, arrays) = snapshot.read_label(path), snapshot.read(path)
    settings = ModelSettings(**meta.get("engine", meta)["settings"] | overrides)
    if label:
        state = State.restore(settings, Label.unpack(label), meta, arrays)
    else:
        state = State(Engine.restore(settings, meta, arrays, RelearningLog()))
    if lacking := next((each for each in shards if not state.shard.contains(each)), None):
        raise WorkerError(lacks_users(path, state.shard, lacking))
    return state


class Restore:
    """Call `attach` or `empty`, show the `notes`, and `save`. A missing log is created."""

    def __init__(
        self, folder: Folder, log: Log, settings: WorkerSettings, start_time: float | None = None
    ) -> None:
        """`start_time` is where to begin in a topic that the model has not read."""
        self.notes: list[str] = []  # what will be learned and what will be missed
        self._folder, self._log, self._settings = folder, log, settings
        self._start_time = start_time

    def empty(self, model: ModelSettings) -> State:
        state = State(Engine(model, secrets.token_bytes(32)))
        state.narrow(self._folder.shard)
        self._move(state)
        state.origin = state.position
        if self._current():
            state.restored_at = time.time()
            self._carry_erasures(state)
        return state

    def attach(self, state: State) -> State:
        """`state` must have all users of the folder's shard."""
        before = state.label(0)
        state.narrow(self._folder.shard)
        self._move(state)
        # What the model holds can no longer be learned again from a place in this log.
        state.origin, state.restored_at = {}, time.time()
        if (current := self._current()) and current.label._replace(time=0) != before:
            self._carry_erasures(state)
        return state

    def save(self, state: State) -> Path:
        now, records = time.time(), state.records
        if records.erasures:  # other files may still hold those users
            records.erasures = [Erasure(now, state.position)]
        records.read_before = {}
        state.attached_at = now
        if current := self._current():  # another machine's clock may be ahead
            state.restored_at = max(state.restored_at, current.label.restored_at + 1)
        self._folder.create()
        path = self._folder.new_path(now)
        snapshot.write(path, *state.contents(), state.label(now).pack())
        return path

    def _current(self) -> Saved | None:
        """The best snapshot of the model that has our users now, under any number of shards."""
        ours = self._folder
        folders = [ours, *(each for at, each in ours.others().items() if at.overlaps(ours.shard))]
        found = [saved for folder in folders for saved in folder.snapshots()[:1]]
        return max(found, key=lambda each: (each.label.restored_at, each.label.rank), default=None)

    def _move(self, state: State) -> None:
        """Move `state` to a place from which the log can be read."""
        self._log.create()
        with closing(self._log.read({}, sources=list(self._settings.sources))) as feed:
            first, ends, found = feed.position, feed.ends, topic_ids(feed.identity)
        saved, marks = topic_ids(state.identity), bookmarks(state.identity)
        known = {topic for topic in found if same_topic(saved.get(topic, ""), found[topic])}
        new = found.keys() - known
        position = {at: n for at, n in state.position.items() if at[0] not in new}
        marks = {at: mark for at, mark in marks.items() if at[0] not in new}
        for partition in sorted(at for at in first if at[0] in known):
            where, offset = "{} partition {}".format(*partition), position.get(partition, 0)
            mark = {partition: marks[partition]} if partition in marks else {}
            if offset < first[partition]:
                self.notes.append(
                    f"Missed: {first[partition] - offset:,} messages of {where}, which the log "
                    "deleted before the model had learned them."
                )
                offset = first[partition]
                marks.pop(partition, None)
            elif not self._continues({partition: offset}, identity_of(found, mark)):
                later = self._offsets_at(min(state.last_arrival + _TICK_SECONDS, time.time()))
                offset = min(offset, later[partition])
                marks.pop(partition, None)
                self.notes.append(
                    f"{where} was cut short. The model keeps what it had learned there, and goes "
                    f"on at offset {offset:,}. Missed: whatever else the log has lost."
                )
            position[partition] = offset
        if new:
            position |= self._begin_in(new, first, ends, state)
        state.position, state.identity = position, identity_of(saved | found, marks)
        if not any("Missed:" in note for note in self.notes) and not new:
            self.notes.append("The log continues from this snapshot, so nothing is missed.")
        waiting = sum(end - position[partition] for partition, end in ends.items())
        self.notes.append(f"{waiting:,} messages in the log will be learned next.")

    def _begin_in(
        self, topics: set[str], first: Position, ends: Position, state: State
    ) -> Position:
        """Where to start in topics that the model has not read."""
        sources, configured = self._settings.sources, self._settings.start_seconds
        if self._start_time is not None:
            start = self._offsets_at(self._start_time)
        else:
            with closing(self._log.read({}, sources=list(sources), start_time=configured)) as feed:
                start = feed.position
        if state.identity:
            self.notes.append(
                f"The model has not read this log ({', '.join(sorted(topics))}) before. Missed: "
                f"whatever reached its earlier log after {_utc(state.last_arrival)}."
            )
        for topic in sorted(topics):
            partitions = [at for at in first if at[0] == topic]
            if passed := sum(start[at] for at in partitions):
                self.notes.append(f"Missed: the first {passed:,} messages of {topic}.")
            if state.engine.counts["events"] and not covers(
                start, {p: ends[p] for p in partitions}
            ):
                self.notes.append(
                    f"Events in {topic} that the model already has count twice, unless they have "
                    "an id or were imported. --from TIME begins after them."
                )
        return {at: offset for at, offset in start.items() if at[0] in topics}

    def _continues(self, position: Position, identity: Identity) -> bool:
        try:
            self._log.read(position, identity=identity, sources=[*self._settings.sources]).close()
        except LogLost:
            return False
        return True

    def _offsets_at(self, when: float) -> Position:
        """In every topic, the first message from `when` on. One `read` does ours or the sources."""
        offsets: Position = {}
        for sources in dict.fromkeys((tuple(self._settings.sources), ())):
            with closing(self._log.read({}, sources=sources, start_time=when)) as feed:
                offsets |= feed.position
        return offsets

    def _carry_erasures(self, state: State) -> None:
        """Users whom the folder's present model has forgotten must not come back."""
        current = self._current()
        assert current
        path = current.path
        try:
            present = load(path, {})
            key, cutoffs = present.engine.erasures()
            if cutoffs:
                removed = state.engine.adopt_erasures(key, cutoffs).removed
                state.records.dead_letters.purge(removed)
                state.records.erasures += present.records.erasures
        except ValueError as error:
            self.notes.append(
                f"Missed: the erasures that only {path.name} knows of ({error}). Repeat them."
            )
        self.notes.append(
            f"It replaces the model in {self._folder.path}. Those snapshots stay for "
            "snapshot_history, or until an erasure is due, so that you can restore one of them."
        )


def _utc(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
