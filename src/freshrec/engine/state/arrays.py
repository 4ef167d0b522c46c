"""Growing and listing the arrays of a state tuple.

State is held in NamedTuples of arrays, which may nest. An array whose name starts with one of
`KINDS`, as `item_sums` does, has a row for each user's slot, item, place in the history, content
token, user's row or idle place.
New rows are all zeros, so zeros must mean "nothing yet". A field named `scratch` is never stored.
"""

import math
import mmap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

State = TypeVar("State", bound=tuple[Any, ...])

KINDS = ("user", "item", "entry", "token", "row", "idle")
_FEW_ROWS = 131_072  # up to these, arrays grow in larger steps


def zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Like `np.zeros`, but aligned to a cache line, and resident only where it is written."""
    shape = (shape,) if isinstance(shape, int) else shape
    count = math.prod(shape)
    size = max(count * np.dtype(dtype).itemsize, 1)
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if size >= 1 << 22 and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # a kernel without transparent huge pages
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype, count).reshape(shape)


def with_room(array: NDArray[Any], rows: int) -> NDArray[Any]:
    """`array` if it has `rows` rows, else a copy with room for at least twice those."""
    if rows <= len(array):
        return array
    return extended(array, max(2 * rows, min(8 * rows, _FEW_ROWS), 64))


def extended(array: NDArray[Any], rows: int) -> NDArray[Any]:
    """`array` if it has `rows` rows, else a copy with just those."""
    if rows <= len(array):
        return array
    larger = zeros((rows, *array.shape[1:]), array.dtype)
    if array.view(np.bool_).any():  # one that was never written takes no memory, and need not
        larger[: len(array)].view(np.uint8)[...] = array.view(np.uint8)  # bytes copy fastest
    return larger


def widened(array: NDArray[Any], columns: int) -> NDArray[Any]:
    """`array` if it has that many columns, else a copy that has."""
    if columns <= array.shape[1]:
        return array
    wider = zeros((len(array), columns), array.dtype)
    wider[:, : array.shape[1]] = array
    return wider


def whole_rows(array: NDArray[Any]) -> NDArray[Any]:
    """A view with one opaque element for each row, which numpy copies fastest."""
    return array.reshape(-1).view(np.dtype((np.void, array.itemsize * math.prod(array.shape[1:]))))


@cache
def kind_of(name: str) -> str:
    """Which of `KINDS` an array of this dotted name has a row for, or ""."""
    kind = name.rpartition(".")[2].partition("_")[0]
    return kind if kind in KINDS else ""


def grown(state: State, *sizes: int) -> State:
    """`state` with room for this many of each of `KINDS`. The history plans its own spare room."""
    rows, larger = dict(zip(KINDS, sizes, strict=False)), {}
    for name, each in walk(state):
        grow = extended if kind_of(name) == "entry" else with_room
        larger[name] = grow(each, rows.get(kind_of(name), 0))
    return with_arrays(state, larger)


def walk(state: Any, prefix: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    """Each array in `state`, by its dotted name."""
    for name, part in zip(state._fields, state, strict=True):
        if isinstance(part, np.ndarray):
            yield prefix + name, part
        elif isinstance(part, tuple):
            yield from walk(part, f"{prefix}{name}.")


def named_arrays(state: Any, *sizes: int) -> dict[str, NDArray[Any]]:
    """The arrays to store, cut to this many of each of `KINDS`."""
    rows = dict(zip(KINDS, sizes, strict=False))
    return {
        name: each[: rows.get(kind_of(name))]
        for name, each in walk(state)
        if "scratch" not in name.split(".")
    }


def with_arrays(state: State, arrays: Mapping[str, NDArray[Any]], prefix: str = "") -> State:
    """`state` with these arrays in place of its own. All else stays."""
    parts = []
    for name, part in zip(state._fields, state, strict=True):  # type: ignore[attr-defined]
        if isinstance(part, np.ndarray):
            part = arrays.get(prefix + name, part)
        elif isinstance(part, tuple):
            part = with_arrays(part, arrays, f"{prefix}{name}.")
        parts.append(part)
    return type(state)(*parts)


def room(*states: Any) -> dict[str, int]:
    """How many of each of `KINDS` fit in all of `states`."""
    lengths = [(kind_of(name), len(each)) for state in states for name, each in walk(state)]
    return {kind: min(length for own, length in lengths if own == kind) for kind in KINDS}
