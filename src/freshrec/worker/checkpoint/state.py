"""Everything that a snapshot holds: the engine, and the place in the log that it stands for."""

import logging
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

import msgspec

from freshrec.engine.changes import Changes
from freshrec.engine.engine import Engine
from freshrec.events.batch import Forget, Rebuild, Retrain
from freshrec.log import Identity, Position, decode_position, encode_position
from freshrec.settings.model import ModelSettings
from freshrec.shard import WHOLE, Shard
from freshrec.snapshot.file import Arrays, Meta
from freshrec.worker.consume.consumer import Arrived
from freshrec.worker.consume.dead_letters import DeadLetters

logger = logging.getLogger(__name__)


class RelearningLog:
    """Logs each tenth of the way."""

    def __init__(self) -> None:
        self._tenths = -1

    def __call__(self, done: int, total: int) -> None:
        if (tenths := 10 * done // max(total, 1)) > self._tenths:
            self._tenths = tenths
            logger.info("Relearning from the histories: %d%% of %d events.", 10 * tenths, total)


class Label(NamedTuple):
    """What is known of a snapshot without loading it."""

    time: float  # when it was taken, on the wall clock
    position: Position
    origin: Position  # where its learning began
    identity: Identity
    last_arrival: float  # of any message that it has learned or left out
    orders: list[str]  # the ids of the orders to rebuild that it has obeyed or refused
    restored_at: float = 0.0  # when `restore` attached the model to this log, if it did
    attached_at: float = 0.0  # the same, also for an empty model that replaced no snapshot
    shard: Shard = WHOLE  # it has all users of this one

    def pack(self) -> Meta:
        places = {name: encode_position(getattr(self, name)) for name in ("position", "origin")}
        return self._asdict() | places | {"shard": asdict(self.shard)}

    @classmethod
    def unpack(cls, packed: Meta) -> Self:
        position, origin = map(decode_position, (packed["position"], packed["origin"]))
        shard = Shard(**packed.get("shard", {}))
        return cls(**packed)._replace(position=position, origin=origin, shard=shard)

    def is_superseded(self, others: Iterable["Label"]) -> bool:
        """Whether another is of a model that was restored later, or began earlier in the log."""
        return any(
            (other.restored_at, _lead(other.origin, self.origin)) > (self.restored_at, 0)
            for other in others
        )

    @property
    def rank(self) -> tuple[int, int, float]:
        """The snapshot that leaves the least to do again ranks highest."""
        return len(self.orders), sum(self.position.values()), self.time


def _lead(origin: Position, other: Position) -> int:
    """How many messages before `other` the `origin` lies, in the partitions that both have."""
    return sum(other[partition] - origin[partition] for partition in origin.keys() & other.keys())


class Erasure(NamedTuple):
    """Files from before `position` may hold a user who asked at `time` to be forgotten."""

    time: float
    position: Position


@dataclass
class Retrains:
    requested_at: float = 0.0  # when the newest request reached the log
    answered_at: float = 0.0  # the same of the newest whose retrain has ended
    last_at: float | None = None  # wall time
    ratings: int = 0  # the events learned by then; format 1 counted ratings alone
    verdict: dict[str, Any] | None = None

    @property
    def requested(self) -> bool:
        return self.requested_at > self.answered_at

    @classmethod
    def unpack(cls, packed: Meta) -> Self:
        requested = {"requested_at": float(packed.get("requested", 0))}  # a flag in format 1
        return msgspec.convert(requested | packed, cls)


@dataclass
class Records:
    """The part of the state that a rebuild does not take back."""

    orders: list[Rebuild] = field(default_factory=list)
    refused: dict[str, Rebuild] = field(default_factory=dict)
    erasures: list[Erasure] = field(default_factory=list)  # oldest first
    dead_letters: DeadLetters = field(default_factory=DeadLetters)
    read_before: Position = field(default_factory=dict)  # where the last rebuild was ordered

    @property
    def order_ids(self) -> list[str]:
        return [*(order.id for order in self.orders), *self.refused]

    def pack(self) -> Meta:
        return {
            "orders": self.orders,
            "refused": list(self.refused.values()),
            "erasures": [(time, encode_position(position)) for time, position in self.erasures],
            "set_aside": [packed.decode() for packed in self.dead_letters.packed],
            "read_before": encode_position(self.read_before),
        }

    @classmethod
    def unpack(cls, packed: Meta) -> Self:
        return cls(
            [Rebuild(*order) for order in packed["orders"]],
            {order[0]: Rebuild(*order) for order in packed["refused"]},
            [Erasure(time, decode_position(position)) for time, position in packed["erasures"]],
            DeadLetters(text.encode() for text in packed["set_aside"]),
            decode_position(packed["read_before"]),
        )


@dataclass
class State:
    engine: Engine
    position: Position = field(default_factory=dict)
    origin: Position = field(default_factory=dict)
    identity: Identity = field(default_factory=dict)
    last_arrival: float = 0.0
    retrains: Retrains = field(default_factory=Retrains)
    records: Records = field(default_factory=Records)
    restored_at: float = 0.0  # as in `Label`
    attached_at: float = 0.0
    version: int = 0  # rises with every change since the start or the load

    @property
    def shard(self) -> Shard:
        return self.engine.learned.shard

    def narrow(self, shard: Shard) -> None:
        """Keep for good only the users of `shard`, which lies within the present one."""
        if shard != self.shard:
            self.engine.narrow(shard)
            self.engine.tidy()
            self.version += 1

    def learn(self, arrived: Arrived, judge_every: int) -> Changes | None:
        """Move to `arrived.position`. Its `removed` then names every id that a `forget` named."""
        records, changes = self.records, None
        self.position = self.position | arrived.position
        self.identity = self.identity | arrived.identity
        self.last_arrival = max(self.last_arrival, arrived.last_arrival)
        self.version += 1
        unread = [
            each
            for each in arrived.rejections
            if each.offset >= records.read_before.get((each.topic, each.partition), 0)
        ]
        records.dead_letters.add(unread, self.engine)
        if arrived.events:
            batch = arrived.events.batch
            changes = self.engine.learn(batch, judge_every)
            if changes.retrain:
                asked = [row for row, op in batch.ops.items() if isinstance(op, Retrain)]
                newest = float(batch.times[asked].max())
                self.retrains.requested_at = max(self.retrains.requested_at, newest)
            named = [batch.users[row] for row, op in batch.ops.items() if isinstance(op, Forget)]
            changes.removed = list(dict.fromkeys(changes.removed + named))
            if changes.removed:
                records.dead_letters.purge(changes.removed)
        return changes

    def label(self, wall_time: float) -> Label:
        places = self.position, self.origin, self.identity
        label = Label(wall_time, *places, self.last_arrival, self.records.order_ids)
        return label._replace(
            restored_at=self.restored_at, attached_at=self.attached_at, shard=self.shard
        )

    def contents(self) -> tuple[Meta, Arrays]:
        meta, arrays = self.engine.state()
        ours = {"retrains": asdict(self.retrains), "records": self.records.pack()}
        return {"engine": meta, **ours}, arrays

    @classmethod
    def restore(cls, settings: ModelSettings, label: Label, meta: Meta, arrays: Arrays) -> Self:
        engine = Engine.restore(settings, meta["engine"], arrays, RelearningLog())
        if engine.relearned:
            logger.info("Relearned from the histories.", extra={"parts": engine.relearned})
        return cls(
            engine,
            label.position,
            label.origin,
            label.identity,
            label.last_arrival,
            Retrains.unpack(meta["retrains"]),
            Records.unpack(meta["records"]),
            label.restored_at,
            label.attached_at,
            version=bool(engine.relearned),  # so that the result is saved
        )
