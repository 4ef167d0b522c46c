"""A run of events as columns, and the events that are not interactions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import iadd
from typing import NamedTuple, Self

import numpy as np

from freshrec.arrays import Doubles, Hashes, Longs


class ItemUpdate(NamedTuple):
    """A catalogue change. None leaves a field as it is."""

    title: str | None = None
    tags: tuple[str, ...] | None = None
    hidden: bool | None = None
    expires_at: float | None = None  # wall time; infinity clears it
    created_at: float | None = None


@dataclass(frozen=True)
class Unrate:
    """The user no longer has the item."""


@dataclass(frozen=True)
class Merge:
    """The user is the account `into` from now on."""

    into: str


@dataclass(frozen=True)
class Forget:
    """Erase what the user did up to the event's time."""


@dataclass(frozen=True)
class Retrain:
    """A request for a full retrain."""


class Rejected(NamedTuple):
    """A message that is counted and set aside."""

    reason: str  # one of `fields.REASONS`
    detail: str


Op = ItemUpdate | Unrate | Merge | Forget | Retrain | Rejected


@dataclass(frozen=True)
class Batch:
    """One row an event, in order. A row is an interaction unless `ops` names it."""

    users: list[str]  # "" where the event has none
    items: list[str]
    ratings: Doubles  # NaN where there is none
    weights: Doubles
    times: Doubles  # Unix seconds; a rejected message has its arrival time
    keys: Hashes  # `fields.event_key`, or 0 for an event without an id
    ops: dict[int, Op] = field(default_factory=dict)  # in row order

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: slice) -> Self:
        start, stop, _ = rows.indices(len(self))
        ops = {row - start: op for row, op in self.ops.items() if start <= row < stop}
        return self._picked(self.users[rows], self.items[rows], rows, ops)

    def take(self, rows: Longs) -> Self:
        """The given rows, in the given order."""
        picked = rows.tolist()
        places = enumerate(picked) if self.ops else ()
        ops = {new: self.ops[old] for new, old in places if old in self.ops}
        users, items = ([ids[row] for row in picked] for ids in (self.users, self.items))
        return self._picked(users, items, rows, ops)

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """One or more batches, end to end."""
        ops: dict[int, Op] = {}
        start = 0
        for batch in batches:
            ops.update((start + row, op) for row, op in batch.ops.items())
            start += len(batch)
        return cls(
            reduce(iadd, (batch.users for batch in batches), []),
            reduce(iadd, (batch.items for batch in batches), []),
            np.concatenate([batch.ratings for batch in batches]),
            np.concatenate([batch.weights for batch in batches]),
            np.concatenate([batch.times for batch in batches]),
            np.concatenate([batch.keys for batch in batches]),
            ops,
        )

    def _picked(
        self, users: list[str], items: list[str], rows: slice | Longs, ops: dict[int, Op]
    ) -> Self:
        numbers = self.ratings[rows], self.weights[rows], self.times[rows]
        return type(self)(users, items, *numbers, self.keys[rows], ops)
