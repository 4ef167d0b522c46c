"""This worker among the others: its heartbeat, their agreement on settings, and its membership."""

import logging
import math
from dataclasses import asdict

import orjson
from xxhash import xxh3_64_hexdigest

from freshrec.log import Log, Membership, Position, decode_position, same_topic
from freshrec.metrics.worker import Health
from freshrec.settings.model import ModelSettings
from freshrec.settings.worker import WorkerSettings
from freshrec.shard import Shard
from freshrec.store import Heartbeat, Store, StoreOutage
from freshrec.store.formats import LIVE_SECONDS
from freshrec.worker.checkpoint.state import State
from freshrec.worker.clock import Clock
from freshrec.worker.errors import WorkerError
from freshrec.worker.group.layout import Layout

_BEAT_SECONDS = 1.0
_CUT_OFF_SECONDS = 30.0

logger = logging.getLogger(__name__)


class Group:
    """Outlives a rebuild. Of two workers with different settings, the younger gives way."""

    def __init__(
        self,
        name: str,
        shard: Shard,
        log: Log,
        store: Store,
        settings: WorkerSettings,
        model: ModelSettings,
        clock: Clock,
    ) -> None:
        self.membership: Membership | None = None
        self.disagreement = ""
        self.name, self.layout = name, Layout(shard, clock)
        self.started_at = clock.wall()
        sources = [sorted(settings.sources.items()), settings.start_seconds]
        self.sources = xxh3_64_hexdigest(orjson.dumps(sources))
        self._shard, self._log, self._store, self._clock = shard, log, store, clock
        self._settings = model.model_dump(mode="json")
        self._alone: bool | None = None  # unknown until the store has answered
        self._own: set[int] = set()  # this process's lineages
        self._last: Heartbeat | None = None
        self._beat_at = -math.inf
        self._disagreeing_since = math.inf

    def beat_if_due(self, lineage: int, health: Health, state: State, *, able: bool) -> None:
        """May raise `StoreOutage`, and `WorkerError` if a disagreement lasts."""
        news = not self._last or self._last.health["status"] != health.status
        news |= self.layout.standing == "writing" and self._clock.now() > self.layout.lease_until
        if self._clock.now() < self._beat_at + _BEAT_SECONDS / (10 if news else 1):
            return
        self._own.add(lineage)
        try:
            others = self._others()
        except StoreOutage:
            if self._clock.now() > self._beat_at + _CUT_OFF_SECONDS:
                self.leave()  # the others may still reach the store
            raise
        self._compare(health, others)
        if not self.disagreement:  # readers take the settings from the heartbeats
            if not self._last:
                self._check_predecessor(health, state.attached_at)
            elif self._last.lineage != lineage:
                self.sign_off()
            beat = Heartbeat(lineage, self._clock.wall(), asdict(health), self._settings, able=able)

            def announce(writes_until: float) -> None:
                self._last = last = beat._replace(writes_until=writes_until)
                self._store.heartbeat(last._replace(outsize_users=state.engine.outsize_users()))

            self.layout.renew(others, announce, self._others, able=able)
        self._beat_at = self._clock.now()

    def take_part(self, position: Position, *, caught_up: bool) -> None:
        """Beside others, join only once caught up, as our share would go stale meanwhile."""
        if self.disagreement:
            self.leave()
        elif self.membership:
            self.membership.commit(position)
        elif self._alone or (self._alone is not None and caught_up):
            self.membership = self._log.join(self._shard.named(self.name), position)

    def leave(self) -> None:
        membership, self.membership = self.membership, None
        if membership:
            membership.close()

    def sign_off(self, health: Health | None = None) -> None:
        if self._last:
            last = asdict(health) if health else self._last.health
            self._store.heartbeat(
                self._last._replace(wall_time=self._clock.wall(), health=last, stopped=True)
            )

    def _others(self) -> list[Heartbeat]:
        return [each for each in self._store.heartbeats() if each.lineage not in self._own]

    def _check_predecessor(self, own: Health, attached_at: float) -> None:
        """The lists of a deployment that has stopped are not ours to replace, unless told so."""
        last = self._store.last_status()
        if (
            last
            and last["items"]
            and last["wall_time"] > attached_at
            and not same_topic(last["topic_id"], own.topic_id)
        ):
            raise WorkerError(
                f"This Redis holds the lists of {self.name} from another log: its topic was "
                f"{last['topic']} ({last['topic_id']}), and ours is {own.topic} ({own.topic_id}). "
                "Nothing was changed. Check the redis, topic and name settings, and give each "
                "deployment a name of its own. To replace those lists with this model's, stop "
                "their workers and then give this model's data folder to `freshrec restore`."
            )

    def _compare(self, own: Health, others: list[Heartbeat]) -> None:
        wall_time = self._clock.wall()
        others = [each for each in others if each.is_live(wall_time)]
        self._alone = not any(each.shard == self._shard for each in others)
        older = (each for each in others if each.health["started_at"] <= self.started_at)
        self.disagreement = next(filter(None, (self._objection(each, own) for each in older)), "")
        now = self._clock.now()
        self._disagreeing_since = (
            min(self._disagreeing_since, now) if self.disagreement else math.inf
        )
        # A worker that was killed looks alive for a while.
        if now > self._disagreeing_since + LIVE_SECONDS + 2 * _BEAT_SECONDS:
            raise WorkerError(self.disagreement)

    def _objection(self, other: Heartbeat, own: Health) -> str:
        if not same_topic(other.health["topic_id"], own.topic_id):
            return (
                f"Another worker of {self.name} writes to this Redis from another log: its topic "
                f"is {other.health['topic']} ({other.health['topic_id']}), and ours is {own.topic} "
                f"({own.topic_id}). Give each deployment a name of its own."
            )
        differences = [
            f"{name} is {value} there and {self._settings[name]} here"
            for name, value in other.settings.items()
            if self._settings.get(name, value) != value
        ]
        if other.health["sources"] != own.sources:
            differences.append("sources or start_time differ")
        if differences:
            return (
                f"Another worker of {self.name} runs with other settings: "
                f"{'; '.join(differences)}. Give this one the same, or stop every worker before "
                "changing them, or choose another name."
            )
        if not other.shard.overlaps(self._shard):
            return ""
        theirs, ours = decode_position(other.health["origin"]), decode_position(own.origin)
        if other.health.get("restored", False) > own.restored or any(
            ours.get(at, 0) > offset for at, offset in theirs.items() if at[0] == self._log.topic
        ):
            return (
                f"Another worker of {self.name} has learned messages that the log does not "
                "hold, and this one's lists would lack them. Give both the same data folder, or "
                "copy the other's newest snapshot into this one's."
            )
        return ""
