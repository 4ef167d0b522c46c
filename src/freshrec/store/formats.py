"""The store's own small records."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import orjson
from xxhash import xxh3_64_intdigest

from freshrec.shard import WHOLE, Shard

LIVE_SECONDS = 10.0
"""A worker that has been silent for longer counts as gone."""

MAX_REJECTIONS = 200
MAX_REJECTED_BYTES = 2000
MERGE_MARKS = 1024

HEADER = struct.Struct("<II")
"""The lineage and the generation, in front of every profile, history and item record."""

_POINTER = HEADER.pack(0, 0)  # no lineage is 0
_SHORT_ID = 3
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


class Progress(NamedTuple):
    """How far a worker's publishing has come."""

    position: str
    """`log.encode_position` of a place such that the view being published, and the stored record
    of every user of `owned`, reflect all events before it. `after=` waits for this."""

    partitions: int = 1  # `Share.count`
    owned: tuple[int, ...] = (0,)  # `Share.owned`

    swept: tuple[int, ...] = ()
    """Those of `owned` in which every user and item has been written in this lineage,
    since the partition was last gained. `Lineage.collect` goes by this."""

    factors_position: str | None = None
    """The place before the first event that the item factors lack, or None if they lack none."""

    items_position: str | None = None
    """The same for the records of the items of `owned`, which are written less often."""

    basis: str = ""
    """A digest of the store's epoch, the log and the rebuilds. Positions hold only within one."""

    shard: Shard = WHOLE
    """The partitions are of this shard's ids."""

    merging: Sequence[int] = ()
    """The `merge_mark` of each id whose record still lacks a history from another shard."""


class Manifest(NamedTuple):
    """What one lineage has in the store. All versions come from one rising count."""

    lineage: int
    version: int
    wall_time: float
    generation: int
    pages: list[int]  # the version of each page of the catalogue
    parts: dict[str, Sequence[int]]  # the shared scores and matrices: version, pages and patches
    progress: Progress

    def pack(self) -> bytes:
        return orjson.dumps(self._asdict() | {"progress": self.progress._asdict()})

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        fields = orjson.loads(data)
        progress = fields["progress"] | {"shard": Shard(**fields["progress"].get("shard", {}))}
        return cls(**fields | {"progress": Progress(**progress)})


def merge_mark(user_id: str) -> int:
    """Many ids have the same, so that a manifest names nobody and stays short."""
    return xxh3_64_intdigest(user_id.encode()) % MERGE_MARKS


def pointer_to(user_id: str) -> bytes:
    """What an alias has in place of a profile."""
    return _POINTER + user_id.encode()


def pointed_at(profile: bytes | None) -> str | None:
    """The id of the account, if a stored profile is a pointer."""
    return profile[HEADER.size :].decode() if profile and profile.startswith(_POINTER) else None


def whole(progresses: Iterable[Progress], *shards: Shard) -> bool:
    """Whether the partitions that some workers own leave out no id of these shards."""
    owned: defaultdict[tuple[Shard, int], set[int]] = defaultdict(set)
    for each in progresses:
        owned[each.shard, each.partitions].update(each.owned)
    latest = dict(sorted(owned.keys()))  # a topic only gains partitions
    covered = {at for at, count in latest.items() if len(owned[at, count]) == count}
    return all(shard in covered or not shard.without(covered) for shard in shards)


class Heartbeat(NamedTuple):
    """One worker's sign of life."""

    lineage: int
    wall_time: float
    health: dict[str, Any]  # any JSON, with "lag" and "events"; `/v1/status` passes it through
    settings: dict[str, Any]  # `ModelSettings.model_dump(mode="json")`; readers check events by it
    stopped: bool = False  # the last heartbeat of a clean shutdown
    outsize_users: Sequence[tuple[str, float]] = ()  # apart from `health`, which is less private
    able: bool = False  # it has caught up, and so could take over from other shards
    writes_until: float = 0.0  # no write of its lands after this wall time

    @property
    def shard(self) -> Shard:
        return Shard(self.health.get("shards", 1), self.health.get("shard", 0))

    def is_live(self, wall_time: float) -> bool:
        return not self.stopped and wall_time - self.wall_time < LIVE_SECONDS

    def pack(self) -> bytes:
        return orjson.dumps(self._asdict(), option=orjson.OPT_SERIALIZE_NUMPY)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        return cls(**orjson.loads(data))


class Rejection(NamedTuple):
    """A message that was set aside."""

    time: float  # its arrival in the log, so that a replay gives an equal record
    reason: str
    detail: str
    topic: str
    partition: int
    offset: int
    message: bytes | None  # only its start is kept

    def pack(self) -> bytes:
        text = (self.message or b"")[:MAX_REJECTED_BYTES].decode(errors="backslashreplace")
        return orjson.dumps(self._asdict() | {"message": text})


def mentions(rejection: bytes, user_ids: Iterable[str]) -> bool:
    """Whether a packed rejection holds one of the ids, as it is or in JSON's escapes."""

    def unescaped(match: re.Match[str]) -> str:
        try:
            return str(orjson.loads(f'"{match[0]}"'))
        except orjson.JSONDecodeError:  # half of a surrogate pair
            return ""

    fields = orjson.loads(rejection)
    text = f"{fields['detail']}\n{fields['message']}"
    text += _ESCAPES.sub(unescaped, text)
    return any(_holds(text, user_id) for user_id in user_ids)


def _holds(text: str, user_id: str) -> bool:
    """A short id counts only as a whole word or number, or nearly every message would hold it."""
    if user_id not in text or len(user_id) > _SHORT_ID:
        return user_id in text
    return bool(re.search(rf"(?<![^\W_]){re.escape(user_id)}(?![^\W_])", text))
