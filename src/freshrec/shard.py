"""Which users a worker keeps for good, when they are split among several."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
from xxhash import xxh3_64_intdigest

from freshrec.arrays import Flags, Hashes

# A group shares out its publishing by the whole hash, so shards go by the upper half alone.
_SHIFT = 32


@dataclass(frozen=True, order=True, slots=True)
class Shard:
    """Shard K of N splits into K and K + N of 2N, and likewise for any multiple of N."""

    count: int = 1
    index: int = 0

    def __str__(self) -> str:
        return f"shard {self.index} of {self.count}"

    @classmethod
    def of(cls, user_id: str, count: int) -> Self:
        return cls(count, (xxh3_64_intdigest(user_id.encode()) >> _SHIFT) % count)

    def owns(self, user_id: str) -> bool:
        return self.count == 1 or self == self.of(user_id, self.count)

    def owns_hashes(self, hashes: Hashes) -> Flags:
        """`owns` for the `xxh3_64_intdigest` of each id."""
        indexes = (hashes >> np.uint64(_SHIFT)) % np.uint64(self.count)
        return np.asarray(indexes == self.index)

    def contains(self, other: Self) -> bool:
        """Whether every user of `other` is one of this shard's."""
        return other.count % self.count == 0 and other.index % self.count == self.index

    def ancestors(self) -> list[Self]:
        """The shards that contain this one, itself included."""
        counts = (count for count in range(1, self.count + 1) if self.count % count == 0)
        return [type(self)(count, self.index % count) for count in counts]

    def overlaps(self, other: Self) -> bool:
        return (self.index - other.index) % math.gcd(self.count, other.count) == 0

    def parts(self, others: Collection[Self]) -> list[Self]:
        """This shard, cut so finely that each of `others` has all of a part or none of it."""
        count = math.lcm(self.count, *(each.count for each in others))
        return [type(self)(count, index) for index in range(self.index, count, self.count)]

    def without(self, others: Collection[Self]) -> list[Self]:
        """The parts of this shard that are in none of `others`."""
        near = {each for each in others if each.overlaps(self)}
        counts = {each.count for each in near}
        return [
            part
            for part in self.parts(near)
            if not any(type(self)(count, part.index % count) in near for count in counts)
        ]

    @property
    def folder_name(self) -> str:
        return f"shard-{self.index}-of-{self.count}"

    def named(self, name: str) -> str:
        """The consumer group of this shard of the deployment `name`."""
        return name if self.count == 1 else f"{name}-{self.folder_name}"


WHOLE = Shard()


def missing_shards(present: Collection[Shard]) -> list[Shard]:
    """By the largest count among `present`, the shards that have users whom none of them has."""
    count = max((each.count for each in present), default=0)
    return [shard for index in range(count) if (shard := Shard(count, index)).without(present)]
