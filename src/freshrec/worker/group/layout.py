"""Which workers write, while those of two numbers of shards run side by side, as in a split.

Their consumer groups know nothing of each other, so they take turns through their heartbeats. A
worker first says until when it may write, and then reads what the others have said. Of two that do
so at once, at least one sees the other. The store refuses a write that comes after that time.
"""

import math
from collections.abc import Callable
from typing import Literal

from freshrec.shard import Shard, missing_shards
from freshrec.store import Heartbeat
from freshrec.worker.clock import Clock

_CLAIM_SECONDS = 5.0
_SKEW_SECONDS = 1.0  # between two machines' clocks

Standing = Literal["writing", "waiting", "replaced"]


class Layout:
    """The larger number of shards is in charge of a shard once all of its parts have caught up."""

    def __init__(self, shard: Shard, clock: Clock) -> None:
        self.standing: Standing = "writing"
        self.lease_until = -math.inf  # on `clock.now`
        self._shard, self._clock = shard, clock
        self._writes_until = 0.0  # the same on the wall clock
        self._others: list[Heartbeat] = []

    def renew(
        self,
        others: list[Heartbeat],
        announce: Callable[[float], None],
        look: Callable[[], list[Heartbeat]],
        *,
        able: bool,
    ) -> None:
        """`announce` stores our heartbeat with a `writes_until`, and `look` reads `others` anew."""
        now, wall_time, self._others = self._clock.now(), self._clock.wall(), others
        self.standing = self._standing(able=able)
        claims = self.standing == "writing"
        announce(wall_time + _CLAIM_SECONDS if claims else self._writes_until)
        if claims and self._clock.now() >= self.lease_until:
            self._others = look()
            self.standing = self._standing(able=able)
        if self.standing == "writing":
            self.lease_until, self._writes_until = now + _CLAIM_SECONDS, wall_time + _CLAIM_SECONDS

    def lapse(self) -> None:
        """The store has lost our claim."""
        self.lease_until = -math.inf

    def others_wrote_since(self, wall_time: float) -> bool:
        return any(each.writes_until > wall_time for each in self._rivals())

    def missing(self) -> list[Shard]:
        return missing_shards([self._shard, *(each.shard for each in self._live())])

    def runs(self, shard: Shard) -> bool:
        return any(each.shard == shard for each in self._live())

    def has_replaced(self, shard: Shard) -> bool:
        """Whether all users of `shard` are in the snapshots of shards that are in charge."""
        heirs = [
            each.shard
            for each in self._live()
            if each.health["partitions"] and each.health["snapshot_age"] is not None
        ]
        in_charge = self.standing == "writing" and self._clock.now() < self.lease_until
        return in_charge and not shard.without([self._shard, *heirs])

    def _standing(self, *, able: bool) -> Standing:
        wall_time, ours = self._clock.wall(), self._shard
        if not (rivals := self._rivals()):
            return "writing"
        ready = {each.shard for each in self._live() if each.able} | ({ours} if able else set())

        def is_replaced(shard: Shard) -> bool:
            return not shard.without([each for each in ready if each.count > shard.count])

        if is_replaced(ours):
            return "replaced"
        blocked = any(
            each.writes_until + _SKEW_SECONDS > wall_time
            or (each.is_live(wall_time) and not able)
            or (each.shard in ready and each.shard < ours and not is_replaced(each.shard))
            for each in rivals
        )
        return "waiting" if blocked else "writing"

    def _rivals(self) -> list[Heartbeat]:
        ours = self._shard
        return [each for each in self._others if each.shard != ours and each.shard.overlaps(ours)]

    def _live(self) -> list[Heartbeat]:
        wall_time = self._clock.wall()
        return [each for each in self._others if each.is_live(wall_time)]
