"""Send a value that has a row for each item: now and then whole, and in between as patches.

Every event moves every item's scores a little, and those of its own item by more. A patch has the
rows that events have touched, so the others are as old as the last whole value.
"""

import math
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Rows
from freshrec.engine.state.arrays import with_room
from freshrec.ranking.attributes import Column
from freshrec.store import Lineage, patches
from freshrec.store.backends.keyspace import Command
from freshrec.store.lineage import PAGE_BYTES
from freshrec.worker.clock import Allowance, Clock
from freshrec.worker.publish.budget import Budget

Writes = Generator[Sequence[Command], None, None]

_MOST_PATCHES = 256  # which a new reader has to apply
_BYTES_A_SECOND, _SAVED_BYTES = 5e3, 2e6  # for whole values, so that a small one is mostly exact
_BYTES_A_QUIET_SECOND = 200e3  # a value of this size is sent whole after a pause of a second


class Part:
    def __init__(
        self, name: str, lineage: Lineage, most_age: float, budget: Budget, clock: Clock
    ) -> None:
        """A row that no patch has brought is at most `most_age` seconds old."""
        self.name = name
        self.exact = True  # False while the store's value has such rows
        self._lineage, self._most_age, self._budget, self._clock = lineage, most_age, budget, clock
        self._saved = Allowance(clock, _BYTES_A_SECOND, _SAVED_BYTES)
        self._touched = np.zeros(0, np.bool_)
        self._sent: patches.Summary | None = None  # None if the next must be whole
        self._whole_at, self._size = -math.inf, 0
        self._patch_sizes: list[int] = []

    @property
    def wants_whole(self) -> bool:
        return not self.exact and (self._is_old or self._may_hurry)

    @property
    def _is_old(self) -> bool:
        return self._clock.now() > self._whole_at + self._most_age

    @property
    def _may_hurry(self) -> bool:
        quiet = self._budget.is_quiet(self._size / _BYTES_A_QUIET_SECOND)
        return quiet and self._budget.reserve.left() > 0

    def touch(self, rows: Rows) -> None:
        self._touched = with_room(self._touched, int(rows.max(initial=0)) + 1)
        self._touched[rows] = True

    def touch_all(self) -> None:
        self._sent = None

    def writes(self, value: Any) -> Writes:
        """Take the touched rows now. Unless the writes are all made, the next value goes whole."""
        rows, sent, summary = np.flatnonzero(self._touched), self._sent, patches.summary(value)
        self._touched[rows] = False
        if summary == sent and not self.wants_whole:
            return no_writes()
        saved = self._saved.left() > self._size
        if sent and not (saved or self._is_old or self._may_hurry):
            patch, sizes = patches.make(value, rows, sent, summary), self._patch_sizes
            # Once the patches add up to the whole, that is no dearer than going on with them.
            if len(sizes) < _MOST_PATCHES and len(patch) < min(self._size - sum(sizes), PAGE_BYTES):
                self._lineage.patch(self.name, patch)
                sizes.append(len(patch))
                self._sent, self.exact = summary, False
                return no_writes()
        self._sent, self._size = None, sum(getattr(field, "nbytes", 0) for field in value)
        (self._budget.reserve if self._may_hurry and not saved else self._saved).spend(self._size)
        return self._whole(self._lineage.part_writes(self.name, value), summary)

    def _whole(self, writes: Writes, summary: patches.Summary) -> Writes:
        began = self._clock.now()
        yield from writes
        self._sent, self.exact, self._whole_at, self._patch_sizes = summary, True, began, []


class _Attribute(NamedTuple):
    name: str
    numbers: Doubles
    codes: Rows
    values: list[Any]


class AttributePart(Part):
    """Its patches leave nothing out, as it finds the changed rows by a copy of the column."""

    _version = 0
    _copy: _Attribute | None = None

    def column_writes(self, name: str, column: Column) -> Writes:
        if self._sent and column.version == self._version:
            return no_writes()
        copy = _Attribute(name, column.numbers.copy(), column.codes.copy(), list(column.values))
        last = self._copy or copy
        pairs: list[tuple[Any, Any]] = [(last.numbers, copy.numbers), (last.codes, copy.codes)]
        for old, new in pairs:
            bits, length = f"u{new.itemsize}", min(len(old), len(new))  # NaN is not equal to itself
            differ = old[:length].view(bits) != new[:length].view(bits)
            self.touch(np.flatnonzero(differ).astype(np.int32))
        self._copy, self._version = copy, column.version
        return self.writes(copy)


def no_writes() -> Writes:
    yield from ()
