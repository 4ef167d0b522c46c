"""A run of events as columns, and the events that are not interactions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import reduce
from operator import iadd
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from freshrec.arrays import Doubles, Hashes, Longs
from freshrec.events.schema import ItemUpdate as ItemUpdate
from freshrec.events.transfers import Transfer

TypeCodes = NDArray[np.int32]


@dataclass(frozen=True)
class Unrate:
    """The user no longer has the item."""

    if_single: bool = False  # only where the pair has had one event


@dataclass(frozen=True)
class Merge:
    """The user is the account `into` from now on."""

    into: str


@dataclass(frozen=True)
class Forget:
    """Erase the user. Only an imported one has a key, by which it is applied once."""

    imported: bool = False


@dataclass(frozen=True)
class Retrain:
    """A request for a full retrain."""


class Shown(NamedTuple):
    """A list was on the user's screen. Without a variant it is in no experiment."""

    shelf: str
    variant: str
    items: tuple[str, ...]
    experiment: str = ""


class Rebuild(NamedTuple):
    """Leave out the messages that reached the log from `start` up to `end`, in Unix seconds."""

    id: str
    start: float
    end: float
    undo: bool = False  # take the range back in, after an earlier order left it out


class Rejected(NamedTuple):
    """A message that is counted and set aside."""

    reason: str  # one of `fields.REASONS`
    detail: str


Op = ItemUpdate | Unrate | Merge | Forget | Retrain | Shown | Rebuild | Transfer | Rejected
OpRow = tuple[str, str, Op, float, int]
"""The user, item, operation, time and key of a row that is no interaction."""


@dataclass(frozen=True)
class Batch:
    """One row an event, in order. A row is an interaction unless `ops` names it.

    Every field but `ops` is a column: a list or an array, which the methods treat alike.
    """

    users: list[str]  # "" where the event has none
    items: list[str]
    ratings: Doubles  # NaN where there is none
    weights: Doubles
    times: Doubles  # Unix seconds; a rejected message has its arrival time
    keys: Hashes  # `fields.event_key`, or 0 for an event without an id
    ops: dict[int, Op] = field(default_factory=dict)  # in row order
    # Places in `EventSettings.type_names`. 0, the default, is no type.
    types: TypeCodes = field(default_factory=lambda: np.zeros(0, np.int32))

    def __post_init__(self) -> None:
        if not len(self.types):
            object.__setattr__(self, "types", np.zeros(len(self), np.int32))

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: slice) -> Self:
        start, stop, _ = rows.indices(len(self))
        ops = {row - start: op for row, op in self.ops.items() if start <= row < stop}
        return type(self)(ops=ops, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    def with_ops(self, rows: Mapping[int, OpRow]) -> Self:
        """With operations in these rows. It writes to this batch's arrays."""
        users, items, ops = list(self.users), list(self.items), dict(self.ops)
        for row, values in rows.items():
            users[row], items[row], ops[row], self.times[row], self.keys[row] = values
        places = list(rows)
        self.ratings[places], self.weights[places], self.types[places] = np.nan, 0.0, 0
        return replace(self, users=users, items=items, ops=dict(sorted(ops.items())))

    def take(self, rows: Longs) -> Self:
        """The given rows, in the given order."""
        places = enumerate(rows.tolist()) if self.ops else ()
        ops = {new: self.ops[old] for new, old in places if old in self.ops}

        def taken(column: Any) -> Any:
            if type(column) is list:
                return np.fromiter(column, object, len(column))[rows].tolist()
            return column[rows]

        return type(self)(ops=ops, **{name: taken(getattr(self, name)) for name in _COLUMNS})

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """One or more batches, end to end."""
        ops: dict[int, Op] = {}
        start = 0
        for batch in batches:
            ops.update((start + row, op) for row, op in batch.ops.items())
            start += len(batch)

        def joined(name: str) -> Any:
            parts = [getattr(batch, name) for batch in batches]
            return reduce(iadd, parts, []) if type(parts[0]) is list else np.concatenate(parts)

        return cls(ops=ops, **{name: joined(name) for name in _COLUMNS})


_COLUMNS = [column.name for column in fields(Batch) if column.name != "ops"]
