"""A deployment's store, and the writes that do not depend on a numbering of items."""

import secrets
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Literal

import orjson

from freshrec.store.formats import MAX_REJECTIONS, Heartbeat, Manifest, Rejection, mentions
from freshrec.store.keys import Keys
from freshrec.store.keyspace import Command, Guard, Keyspace

_MEMBERS_A_STEP = 2000  # Redis serves nobody else during a step
_DRAFT_MILLISECONDS = 600_000
_KEPT_HEARTBEAT_SECONDS = 600


class Store:
    """Safe to share between threads. Every method may raise `StoreOutage`.

    Those with a guard also raise `StoreLost` and `LeaseExpired`.
    """

    def __init__(self, keyspace: Keyspace, name: str = "freshrec") -> None:
        self.keyspace = keyspace
        self.keys = Keys(name)

    def epoch(self) -> str:
        """A text that changes when a server is emptied, restarted or failed over.

        Ask for it first, then reach freshly fetched end offsets, then write with it.
        """
        return self.keyspace.epoch()

    def delete(self, guard: Guard, users: Iterable[str] = (), items: Iterable[str] = ()) -> None:
        """Remove every key of these ids."""
        names = self.keys
        of_user = names.recs, names.similar_users, names.profile, names.history
        keys = [prefix + user_id.encode() for user_id in users for prefix in of_user]
        keys += [prefix + item.encode() for item in items for prefix in (names.similar, names.item)]
        if keys:
            self.keyspace.write(guard, [("UNLINK", *keys)])

    def replace_ranking(
        self,
        guard: Guard,
        ranking: Literal["trending", "popularity"],
        item_ids: Sequence[str],
        scores: Sequence[float],
    ) -> None:
        """Replace a sorted set. It is built aside, so that nobody sees a part of it."""
        key: bytes = getattr(self.keys, ranking)
        draft = self.keys.draft(key, secrets.token_hex(4))
        members = [
            part
            for item_id, score in zip(item_ids, scores, strict=True)
            for part in (b"%.7g" % score, item_id.encode())
        ]
        commands: list[Command] = []
        for start in range(0, len(members), 2 * _MEMBERS_A_STEP):
            if commands:
                self.keyspace.write(guard, commands)
            commands = [
                ("ZADD", draft, *members[start : start + 2 * _MEMBERS_A_STEP]),
                ("PEXPIRE", draft, _DRAFT_MILLISECONDS),
            ]
        swap: list[Command] = [("RENAME", draft, key), ("PERSIST", key)] if members else []
        self.keyspace.write(guard, [*commands, ("UNLINK", key), *swap])

    def heartbeat(self, heartbeat: Heartbeat) -> None:
        """Record a worker's health and settings, and set the `status` key. Needs no lease."""
        self.keyspace.call(
            "HSET", self.keys.heartbeats, b"%d" % heartbeat.lineage, heartbeat.pack()
        )
        status = {"wall_time": heartbeat.wall_time, **heartbeat.health}
        self.keyspace.call(
            "SET", self.keys.status, orjson.dumps(status, option=orjson.OPT_SERIALIZE_NUMPY)
        )

    def heartbeats(self) -> list[Heartbeat]:
        """The last heartbeat of each recent worker. See `Heartbeat.is_live`."""
        return list(map(Heartbeat.unpack, self.keyspace.call("HVALS", self.keys.heartbeats)))

    def drop_old_heartbeats(self, wall_time: float) -> None:
        for old in self.heartbeats():
            if wall_time - old.wall_time > _KEPT_HEARTBEAT_SECONDS:
                self.keyspace.call("HDEL", self.keys.heartbeats, b"%d" % old.lineage)

    def disagreements(self, own: Heartbeat) -> dict[str, Any]:
        """Each setting in which another live worker differs from `own`, with that worker's value.

        A worker that was killed counts as live for up to `formats.LIVE_SECONDS`.
        """
        settings = Heartbeat.unpack(own.pack()).settings
        return {
            name: value
            for other in self.heartbeats()
            if other.lineage != own.lineage and other.is_live(own.wall_time)
            for name, value in other.settings.items()
            if settings.get(name, value) != value
        }

    def manifests(self) -> list[Manifest]:
        return list(map(Manifest.unpack, self.keyspace.call("HVALS", self.keys.manifests)))

    def set_aside(self, guard: Guard, rejections: Sequence[Rejection]) -> None:
        """Add to the list of the last `MAX_REJECTIONS`, oldest first. An equal one is replaced."""
        key = self.keys.rejections
        commands: list[Command] = []
        for rejection in rejections[-MAX_REJECTIONS:]:
            packed = rejection.pack()
            commands += ("LREM", key, 0, packed), ("LPUSH", key, packed)
        if commands:
            self.keyspace.write(guard, [*commands, ("LTRIM", key, 0, MAX_REJECTIONS - 1)])

    def purge_rejections(self, user_ids: Collection[str]) -> None:
        """Remove the set-aside messages whose text holds one of these ids. Needs no lease."""
        for packed in self.keyspace.call("LRANGE", self.keys.rejections, 0, -1):
            if mentions(packed, user_ids):
                self.keyspace.call("LREM", self.keys.rejections, 0, packed)

    def user_ids(self) -> Iterator[str]:
        """Every id that has a user's keys, at least once. It takes a scan of all keys."""
        return self._ids(self.keys.profile, self.keys.recs)

    def item_ids(self) -> Iterator[str]:
        """Every id that has an item's keys, at least once. It takes a scan of all keys."""
        return self._ids(self.keys.item, self.keys.similar)

    def _ids(self, *prefixes: bytes) -> Iterator[str]:
        # Both kinds, since on a Cluster an interrupted write may have left only one of them.
        for prefix in prefixes:
            for key in self.keyspace.scan(prefix):
                yield key[len(prefix) :].decode()

    def close(self) -> None:
        self.keyspace.close()
