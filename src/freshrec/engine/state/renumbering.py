"""New numbers for the users, history places or items that remain when others go."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from freshrec.arrays import Flags, Floats, Longs, Rows
from freshrec.engine.state import arrays

Lookup = Callable[[NDArray[Any]], NDArray[Any]]
"""From old numbers to new ones. What has gone becomes -1, and -1 stays."""


@dataclass(frozen=True)
class Renumbering:
    """The last of those that remain fill the gaps, so that few move."""

    numbers: Rows  # by old number, and then -1
    sources: Longs
    targets: Longs
    kept: int

    def __call__(self, old: NDArray[Any]) -> NDArray[Any]:
        return self.numbers.take(old)

    @property
    def gone(self) -> Longs:
        return np.flatnonzero(self.numbers[:-1] < 0)

    def moved(self, array: NDArray[Any]) -> NDArray[Any]:
        """`array` with its rows in their new places, or a copy if that frees much memory."""
        if not array.size:
            return array
        rows, before = arrays.whole_rows(array), len(self.numbers) - 1
        rows[self.targets] = rows[self.sources]
        if 2 * self.kept >= before:
            array[self.kept : before].view(np.uint8)[...] = 0
            return array
        fresh = arrays.zeros(array.shape, array.dtype)
        arrays.whole_rows(fresh)[: self.kept] = rows[: self.kept]
        return fresh


class Past(NamedTuple):
    """What a part may need to know of the model whose items are being renumbered."""

    users: int  # slots in use
    counted: Rows  # by slot, the pairs in the shared counts that remain
    embeddings: Floats  # by old item row


def without_gaps(kept: Flags) -> Renumbering:
    count = int(np.count_nonzero(kept))
    targets, sources = np.flatnonzero(~kept[:count]), count + np.flatnonzero(kept[count:])
    numbers = np.arange(len(kept) + 1, dtype=np.int32)
    numbers[count:] = numbers[targets] = -1
    numbers[sources] = targets
    return Renumbering(numbers, sources, targets, count)


def unchanged(old: NDArray[Any]) -> NDArray[Any]:
    return old


def from_one(held: NDArray[Any], lookup: Lookup) -> None:
    """Renumber values that are a number + 1, or 0 for none."""
    some = held != 0
    held[some] = lookup(held[some].astype(np.int32) - 1) + 1
