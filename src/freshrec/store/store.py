"""A deployment's store, and the writes that do not depend on a numbering of items."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import orjson

from freshrec.arrays import Floats
from freshrec.store.backends.keyspace import Command, Guard, Keyspace
from freshrec.store.formats import MAX_REJECTIONS, Heartbeat, Manifest, Progress, pointer_to
from freshrec.store.keys import Keys, StoredKey

_MEMBERS_A_STEP = 1000  # Redis serves nobody else during a step
_DRAFT_MILLISECONDS = 600_000
_KEPT_HEARTBEAT_SECONDS = 600
_OUTDATED_SECONDS = 86_400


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
        """Remove every key of these ids, in any format."""
        names = self.keys
        of_user, of_item = [names.recs, names.similar_users], [names.similar]
        for each in (names, *names.earlier):
            of_user += each.profile, each.history
            of_item.append(each.item)
        keys = [prefix + user_id.encode() for user_id in users for prefix in of_user]
        keys += [prefix + item_id.encode() for item_id in items for prefix in of_item]
        if keys:
            self.keyspace.write(guard._replace(when_full=True), [("UNLINK", *keys)])

    def expire(self, guard: Guard, keys: Sequence[bytes]) -> None:
        """Leave keys of an earlier format a day for its readers. An earlier expiry stands."""
        if keys:
            commands = [("EXPIRE", key, _OUTDATED_SECONDS) for key in keys]
            self.keyspace.write(guard._replace(when_full=True), commands)

    def check_room(self, guard: Guard) -> None:
        """Raise `StoreFull` if any server is."""
        self.keyspace.write(guard, ())

    def write_aliases(self, guard: Guard, aliases: Iterable[tuple[str, str, bool]]) -> None:
        """Point each alias at its account. Its public keys go, unless its flag is set."""
        names = self.keys
        pointers: list[bytes] = []
        unwanted: list[bytes] = []
        for alias, account, public in aliases:
            pointers += names.profile + alias.encode(), pointer_to(account)
            prefixes = names.history, *(() if public else (names.recs, names.similar_users))
            unwanted += [prefix + alias.encode() for prefix in prefixes]
        if pointers:
            self.keyspace.write(guard, [("MSET", *pointers), ("UNLINK", *unwanted)])

    def replacing_ranking(
        self, ranking: Literal["trending", "popularity"], item_ids: Sequence[str], scores: Floats
    ) -> Iterator[list[Command]]:
        """The writes that replace a sorted set. It is built aside, so nobody sees a part of it.

        Other writes may come between them. After one that fails, the rest must not be made.
        """
        key: bytes = getattr(self.keys, ranking)
        draft = self.keys.draft(key, secrets.token_hex(4))
        commands: list[Command] = []
        for start in range(0, len(scores), _MEMBERS_A_STEP):
            if commands:
                yield commands
            values = scores[start : start + _MEMBERS_A_STEP].tolist()
            members = zip(values, item_ids[start : start + len(values)], strict=True)
            words = [word for score, item in members for word in (b"%.7g" % score, item.encode())]
            commands = [("ZADD", draft, *words), ("PEXPIRE", draft, _DRAFT_MILLISECONDS)]
        # While their slot moves between nodes, RENAME needs both keys to exist.
        swap: list[Command] = [("ZADD", key, 0, b""), ("RENAME", draft, key), ("PERSIST", key)]
        yield [*commands, ("UNLINK", key), *(swap if commands else ())]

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

    def last_status(self) -> dict[str, Any] | None:
        """The health and the `wall_time` of the last heartbeat, of whichever release."""
        stored = self.keyspace.call("GET", self.keys.status)
        return orjson.loads(stored) if stored else None

    def drop_old_heartbeats(self, wall_time: float) -> None:
        for old in self.heartbeats():
            if wall_time - old.wall_time > _KEPT_HEARTBEAT_SECONDS:
                self.keyspace.call("HDEL", self.keys.heartbeats, b"%d" % old.lineage)

    def manifests(self) -> list[Manifest]:
        return list(map(Manifest.unpack, self.keyspace.call("HVALS", self.keys.manifests)))

    def progresses(self) -> list[Progress]:
        """What workers have last said of their partitions, including those they have given up."""
        handed_over = map(Manifest.unpack, self.keyspace.call("HVALS", self.keys.handovers))
        return [manifest.progress for manifest in (*self.manifests(), *handed_over)]

    def replace_rejections(self, guard: Guard, packed: Sequence[bytes]) -> None:
        """Set the list of rejected messages to the last of these `Rejection.pack()` values."""
        key = self.keys.rejections
        pushes = [("LPUSH", key, each) for each in packed[-MAX_REJECTIONS:]]
        self.keyspace.write(guard._replace(when_full=True), [("UNLINK", key), *pushes])

    def scan(self) -> Iterator[StoredKey]:
        """Each user's and item's keys, and those of earlier formats, at least once.

        An earlier format's stamp is left out. `Lineage.collect` sees to it.
        """
        stamps = {each.stamp for each in self.keys.earlier}
        for key in self.keyspace.scan(self.keys.prefix):
            if key not in stamps and (stored := self.keys.parse(key)):
                yield stored

    def user_ids(self) -> set[str]:
        return {each.id for each in self.scan() if each.kind == "user"}

    def close(self) -> None:
        self.keyspace.close()
