"""When this worker may write, and for which ids.

A list must never lose an event that it has reflected. So after anything that lets another worker
write our ids, or the store forget, we ask for the log's ends and learn up to them first. Whoever
wrote before cannot have known more. The store refuses a write that comes after its lease.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from xxhash import xxh3_64_intdigest

from freshrec.arrays import Flags, Hashes
from freshrec.log import Membership, Position, covers
from freshrec.shard import WHOLE, Shard
from freshrec.store import Guard, Store
from freshrec.worker.clock import Clock
from freshrec.worker.consume.consumer import Consumer
from freshrec.worker.group.layout import Layout

_HANDOVER_SECONDS = 4.0


@dataclass(frozen=True)
class Term:
    """A share that stays the same, of a store that has lost nothing."""

    owned: Mapping[int, float]  # `Share.since`
    count: int
    store_epoch: str
    shard: Shard = WHOLE  # the partitions share out its ids alone

    @property
    def leads(self) -> bool:
        """Whether this is the one worker of all shards that writes the keys that have no id."""
        return 0 in self.owned and self.shard.index == 0

    @property
    def owns_all(self) -> bool:
        return len(self.owned) == self.count and self.shard == WHOLE

    def without(self, other: Self) -> Self:
        """The partitions that this worker has not held without a break since `other`."""
        same = (self.count, self.store_epoch) == (other.count, other.store_epoch)
        return replace(self, owned=dict(self.owned.items() - (other.owned.items() if same else ())))

    def owns(self, name: str) -> bool:
        return xxh3_64_intdigest(name.encode()) % self.count in self.owned and self.shard.owns(name)

    def owns_each(self, names: Sequence[str]) -> Flags:
        if self.owns_all or not self.owned:
            return np.full(len(names), bool(self.owned))
        hashes = np.fromiter(map(xxh3_64_intdigest, map(str.encode, names)), np.uint64, len(names))
        return self.owns_hashes(hashes)

    def owns_hashes(self, hashes: Hashes) -> Flags:
        """`owns` for the `xxh3_64_intdigest` of each id."""
        owned = np.zeros(self.count, np.bool_)
        owned[list(self.owned)] = True
        partitions = (hashes % np.uint64(self.count)).astype(np.intp)
        return owned.take(partitions) & self.shard.owns_hashes(hashes)


NO_TERM = Term({}, 1, "")


class Ownership:
    def __init__(self, store: Store, consumer: Consumer, clock: Clock, shard: Shard) -> None:
        self._shard = shard
        self.term = NO_TERM  # the part of the share that the worker has caught up for
        self.leased = False
        self._began = 0.0
        self._asked_at = math.inf  # the wall time at which it last asked for the log's ends
        self._membership: Membership | None = None
        self._store, self._consumer, self._clock = store, consumer, clock
        self._coming: tuple[Term, Position] | None = None

    @property
    def catching_up(self) -> bool:
        return self.term is NO_TERM or self._coming is not None

    @property
    def awaits_share(self) -> bool:
        """Partitions come only after the last owner's lease, so an empty share may not last."""
        empty = not self.catching_up and not self.term.owned
        return not self.leased or (empty and self._clock.now() < self._began + _HANDOVER_SECONDS)

    def guard(self, membership: Membership | None, layout: Layout) -> Guard | None:
        """The conditions for writing in `term` now, or None. May raise `StoreOutage`."""
        if layout.standing != "writing":
            membership = None
        if membership is not self._membership or layout.others_wrote_since(self._asked_at):
            self._membership, self.leased = membership, False
            self.end_term()
        if membership is None:
            return None
        share = membership.share()
        lease_until = min(share.lease_until, layout.lease_until)
        self.leased = self._clock.now() < lease_until
        if share.count != self.term.count:
            self.term = NO_TERM
        if not self.term.owned.items() <= share.since.items():
            kept = dict(self.term.owned.items() & share.since.items())
            self.term, self._began = replace(self.term, owned=kept), self._clock.now()
        wanted = share.since, share.count
        if self._coming and (self._coming[0].owned, self._coming[0].count) != wanted:
            self._coming = None
        if not self.leased:
            return None
        if not self._coming and (self.term is NO_TERM or self.term.owned != share.since):
            # In this order: the share, the store's epoch, and only then the ends.
            term = Term(*wanted, self._store.epoch(), self._shard)
            if (ends := self._consumer.fetch_ends()) is not None:
                self._coming, self._asked_at = (term, ends), self._clock.wall()
        if self._coming and covers(self._consumer.position, self._coming[1]):
            self.term, self._coming, self._began = self._coming[0], None, self._clock.now()
        return None if self.term is NO_TERM else Guard(self.term.store_epoch, lease_until)

    def end_term(self) -> None:
        self.term, self._coming, self._asked_at = NO_TERM, None, math.inf
