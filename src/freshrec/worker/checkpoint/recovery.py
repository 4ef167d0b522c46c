"""Find the state to start from, and open the log where that state stands."""

import logging
import secrets
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from freshrec import snapshot
from freshrec.engine.engine import DamagedStateError, Engine
from freshrec.events.batch import Rebuild
from freshrec.log import Feed, Identity, Log, LogLost, Position, covers, decode_position
from freshrec.log.identity import topic_ids
from freshrec.metrics.worker import WorkerMetrics
from freshrec.settings.model import ModelSettings
from freshrec.settings.worker import WorkerSettings
from freshrec.snapshot.file import unless_removed
from freshrec.store import Store
from freshrec.worker.checkpoint.folder import Folder, Saved, lacks_users
from freshrec.worker.checkpoint.state import Label, Records, State
from freshrec.worker.errors import WorkerError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PendingRebuild:
    """What outlives the state that met an order."""

    orders: list[Rebuild]
    label: Label
    records: Records
    erasures: tuple[bytes, dict[int, float]]


class Recovery:
    """Each method may raise `LogOutage` or `StoreOutage`, and can then be called again."""

    def __init__(
        self,
        folder: Folder,
        log: Log,
        store: Store,
        settings: WorkerSettings,
        model: ModelSettings,
        metrics: WorkerMetrics,
    ) -> None:
        self._folder, self._log, self._store, self._metrics = folder, log, store, metrics
        self._settings, self._model = settings, model

    def resume(self) -> tuple[State, Feed]:
        """From the best snapshot that is whole, or else from the start of the log."""
        tried = []
        for saved in self._candidates():
            tried.append(saved.label)
            try:
                if resumed := self._from(saved):
                    return resumed
            except LogLost as error:
                raise LogLost(f"{error} {restore_advice(self._folder)}") from error
        if self._folder.unreadable:
            raise WorkerError(min(self._folder.unreadable.values()))
        if not self._folder.damaged and (lacking := self._lacking()):
            raise WorkerError(lacks_users(lacking.path, lacking.label.shard, self._folder.shard))
        self._log.create()
        if not self._log_suffices(tried):
            raise WorkerError(self._missing_model())
        state, feed = self._from_nothing({}, {})
        if any(state.origin.values()) and self._settings.start_time is None:
            logger.warning("A new model begins, without the messages that the log has deleted.")
        return state, feed

    def rebuild(self, rebuild: PendingRebuild) -> tuple[State, Feed]:
        """From before the range, if snapshots and the log reach that far. Else it is refused."""
        resumed = self._before([*rebuild.records.orders, *rebuild.orders], rebuild.label)
        state, feed = resumed or self.resume()
        found, carried, reached = state.records, rebuild.records, rebuild.label.position
        # Another worker's snapshot may have met these orders already, or have read further.
        new = [order for order in rebuild.orders if order.id not in found.order_ids]
        if resumed is None:
            found.refused |= carried.refused | {order.id: order for order in new}
        else:
            state.engine.adopt_erasures(*rebuild.erasures)
            if new and covers(reached, state.position):
                read = {at: max(n, carried.read_before.get(at, 0)) for at, n in reached.items()}
                state.records = replace(carried, read_before=read)
            state.records.orders = [
                order
                for order in (*carried.orders, *rebuild.orders)
                if order.id not in found.refused
            ]
        state.version += 1
        self._metrics.count("rebuilds", "applied" if resumed else "refused")
        return state, feed

    def _before(self, orders: list[Rebuild], label: Label) -> tuple[State, Feed] | None:
        for saved in self._candidates():
            unknown = [order for order in orders if order.id not in saved.label.orders]
            ahead = set(saved.label.orders) - {order.id for order in orders} - set(label.orders)
            if ahead or any(saved.label.last_arrival >= order.start for order in unknown):
                continue
            try:
                if resumed := self._from(saved):
                    return resumed
            except LogLost:
                continue
        with suppress(LogLost):
            if not label.restored_at:
                return self._from_nothing(label.origin, label.identity)
        return None

    def _candidates(self) -> Iterator[Saved]:
        """Listed anew each time, since other workers add and remove files meanwhile.

        All are of one model, even if its snapshots turn out to be damaged and another's are left.
        Those of a wider shard come last, as they take more memory.
        """
        tried: dict[Path, Label] = {}
        while True:
            found = [*self._folder.snapshots(), *self._folder.inherited()]
            labels = [*tried.values(), *(saved.label for saved in found)]
            left = (each for each in found if each.path not in tried)
            if not (saved := next((x for x in left if not x.label.is_superseded(labels)), None)):
                return
            tried[saved.path] = saved.label
            yield saved

    def _lacking(self) -> Saved | None:
        """A snapshot that was meant for us, but lacks our users. A sibling's own are not."""
        ours = self._folder
        others = (each for shard, each in ours.others().items() if shard.count != ours.shard.count)
        found = (saved for folder in (ours, *others) for saved in folder.labelled())
        return next((each for each in found if not each.label.shard.contains(ours.shard)), None)

    def _from(self, saved: Saved) -> tuple[State, Feed] | None:
        with ExitStack() as stack:
            feed = self._read(saved.label.position, saved.label.identity)
            stack.callback(feed.close)
            try:
                with unless_removed():
                    state = State.restore(self._model, saved.label, *snapshot.read(saved.path))
                    fields = {"snapshot": saved.path.name, "events": state.engine.counts["events"]}
                    logger.info("Loaded a snapshot.", extra=fields)
                    state.narrow(self._folder.shard)
                    stack.pop_all()
                    return _opened(state, feed)
            except (snapshot.SnapshotError, DamagedStateError) as error:
                self._folder.mark_damaged(saved.path, saved.size, error)
        return None

    def _log_suffices(self, damaged: list[Label]) -> bool:
        """Whether the log still holds all that an earlier model of this name had learned.

        A new model would otherwise replace its lists, and delete those of the users it lacks.
        """
        if damaged:
            label = damaged[0]
            return not label.restored_at and self._holds(label.origin, topic_ids(label.identity))
        shard, name = self._folder.shard, self._folder.root.name
        heartbeats = self._store.heartbeats()
        heartbeats.sort(key=lambda each: (each.shard.overlaps(shard), each.wall_time))
        if known := [each.health for each in heartbeats if each.health["items"]]:
            last = known[-1]
            origin, identity = decode_position(last["origin"]), {last["topic"]: last["topic_id"]}
            return not last.get("restored") and self._holds(origin, identity)
        groups = {each.named(name) for each in shard.ancestors()}
        if not (self._folder.damaged or any(map(self._log.was_read_by, groups))):
            return True
        # Where it began is unknown. Nothing is missing if the message before our start is there.
        with closing(self._read({}, {})) as feed:
            return self._holds({at: max(n - 1, 0) for at, n in feed.position.items()}, {})

    def _holds(self, origin: Position, identity: Identity) -> bool:
        try:
            self._read(origin, identity).close()
        except LogLost:
            return False
        return True

    def _missing_model(self) -> str:
        path, name = self._folder.path, self._folder.root.name
        cause = (
            f"Every snapshot in {path} is damaged, and the log does not hold all that they had "
            "learned."
            if self._folder.damaged
            else f"There is no snapshot in {path}, but a model named {name} has run before, "
            "and the log does not hold all that it had learned. Check the data, topic and name "
            "settings, and that the volume is mounted."
        )
        return (
            f"{cause} Nothing was changed. To go on, copy in a snapshot from a backup or another "
            "worker, or give one to `freshrec restore`. To start a new model from what the log "
            "holds, in place of the old one's lists, run `freshrec restore --empty`."
        )

    def _from_nothing(self, origin: Position, identity: Identity) -> tuple[State, Feed]:
        feed = self._read(origin, identity)
        logger.info("Learning from the start of the log.")
        engine = Engine(self._model, secrets.token_bytes(32))
        engine.narrow(self._folder.shard)
        return _opened(State(engine), feed)

    def _read(self, position: Position, identity: Identity) -> Feed:
        settings = self._settings
        return self._log.read(
            position,
            identity=identity,
            sources=list(settings.sources),
            start_time=settings.start_seconds,
        )


def restore_advice(folder: Folder) -> str:
    """The way on after `LogLost`."""
    if not (found := folder.snapshots() or folder.inherited()):
        return "To start a new model from what the log holds, run `freshrec restore --empty`."
    return (
        f"To keep the model and go on, run `freshrec restore {shlex.quote(str(found[0].path))}` "
        "with the same settings. It says what will be missed."
    )


def _opened(state: State, feed: Feed) -> tuple[State, Feed]:
    """A source that is no longer read keeps its place, so that adding it back doubles nothing."""
    state.origin = {at: n for at, n in feed.position.items() if at not in state.position} | (
        state.origin
    )
    state.position = state.position | feed.position
    state.identity = state.identity | feed.identity
    return state, feed
