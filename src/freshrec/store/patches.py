"""The difference between two values of a NamedTuple, some of whose arrays have a row an item."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import orjson
from xxhash import xxh3_64_intdigest

from freshrec.arrays import Longs
from freshrec.ranking.view import pack_fields, unpack_fields

Summary = list[tuple[int, int]]
"""For each field, its digest and how many rows it has."""

# The fields that are patched by row, with the items' axis. Any other is replaced when it changes.
_AXES = {"blend": 1} | dict.fromkeys(
    ("trending", "popular", "top_rated", "born", "vectors", "sums", "times", "numbers", "codes"), 0
)


def summary(value: Any) -> Summary:
    return [
        (_digest(field), field.shape[_AXES[name]] if name in _AXES else 0)
        for name, field in zip(value._fields, value, strict=True)
    ]


def make(value: Any, rows: Longs, old: Summary, new: Summary) -> bytes:
    """A patch with these rows and the new ones, and with the other fields that have changed."""
    entries: list[Any] = []
    for place, (name, field) in enumerate(zip(value._fields, value, strict=True)):
        if old[place] == new[place]:
            continue
        if name not in _AXES:
            entries += [place], field
            continue
        length, axis = new[place][1], _AXES[name]
        first_new = max(min(old[place][1], length) - 1, 0)  # a last row may stand for any other
        taken = np.append(rows[rows < first_new], np.arange(first_new, length)).astype(np.int32)
        entries += [place, axis, length, taken.tolist()], field.take(taken, axis)
    return pack_fields(entries)


def applied(fields: list[Any], patches: Iterable[bytes]) -> list[Any]:
    """New fields. The arrays that are given stay as they are, as requests may be using them."""
    fields, copied = list(fields), set()
    for entries in map(unpack_fields, patches):
        for (place, *by_row), values in zip(entries[::2], entries[1::2], strict=True):
            if not by_row:
                fields[place] = values
                continue
            axis, length, rows = by_row
            if place not in copied or fields[place].shape[axis] != length:
                fields[place] = _resized(fields[place], axis, length)
                copied.add(place)
            fields[place].swapaxes(0, axis)[rows] = values.swapaxes(0, axis)
    return fields


def _resized(array: Any, axis: int, length: int) -> Any:
    copy = np.empty((*array.shape[:axis], length, *array.shape[axis + 1 :]), array.dtype)
    kept = min(length, array.shape[axis])
    copy.swapaxes(0, axis)[:kept] = array.swapaxes(0, axis)[:kept]
    return copy


def _digest(field: Any) -> int:
    is_array = isinstance(field, np.ndarray)
    return xxh3_64_intdigest(np.ascontiguousarray(field).data if is_array else orjson.dumps(field))
