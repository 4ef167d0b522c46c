"""A deployment's store, and the writes that do not depend on a numbering of items."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import orjson

from freshrec.store.formats import MAX_REJECTIONS, Heartbeat, Manifest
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

    def manifests(self) -> list[Manifest]:
        return list(map(Manifest.unpack, self.keyspace.call("HVALS", self.keys.manifests)))

    def replace_rejections(self, guard: Guard, packed: Sequence[bytes]) -> None:
        """Set the list of rejected messages to the last of these `Rejection.pack()` values."""
        key = self.keys.rejections
        pushes = [("LPUSH", key, each) for each in packed[-MAX_REJECTIONS:]]
        self.keyspace.write(guard, [("UNLINK", key), *pushes])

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
