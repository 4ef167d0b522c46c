"""Many JSON arrays of [id, number] pairs at once, without a Python object for each pair."""

from typing import NamedTuple

import numpy as np
import orjson

from freshrec.arrays import Bytes, Floats, Longs, Rows, cut
from freshrec.engine.jit.decorators import inlined, kernel, of_fixed_types
from freshrec.engine.state.arrays import with_room

_OPEN, _CLOSE, _COMMA, _MINUS, _POINT, _ZERO, _LINE_END = b"[],-.0\n"
_LARGEST, _MOST_DECIMALS = 1e12, 30
_TEN, _TENS = np.uint64(10), 10.0 ** np.arange(_MOST_DECIMALS + 3)
_PAIR_BYTES = _MOST_DECIMALS + 8  # at most, besides the id


class Digits(NamedTuple):
    kept: int
    significant: bool  # or else they are decimals


class Names:
    """Ids as JSON strings, each on a line with two spaces before it and a comma after it."""

    def __init__(self, ids: list[str] | None = None) -> None:
        self.text, self.edges = np.zeros(0, np.uint8), np.zeros(1, np.int64)
        self._count = 0
        self.extend(ids or [])

    def __len__(self) -> int:
        return self._count

    def extend(self, ids: list[str]) -> None:
        if not ids:
            return
        # No JSON string holds a line break, and indenting puts each on a line.
        lines = orjson.dumps(ids, option=orjson.OPT_INDENT_2)[2:-2] + b",\n"
        text, start = np.frombuffer(lines, np.uint8), self.edges[self._count]
        edges = (text == _LINE_END).nonzero()[0] + (start + 1)
        if not self._count:
            self.text, self.edges = text.copy(), np.append(0, edges)
        else:
            self.text = with_room(self.text, edges[-1])
            self.edges = with_room(self.edges, self._count + 1 + len(ids))
            self.text[start : edges[-1]], self.edges[self._count + 1 :][: len(ids)] = text, edges
        self._count += len(ids)


_NO_NAMES, _NO_ROWS = Names(), np.zeros(0, np.int32)


def arrays(
    numbers: Floats, digits: Digits, lengths: Longs, names: Names = _NO_NAMES, rows: Rows = _NO_ROWS
) -> list[bytes]:
    """An array for each of `lengths`, of pairs with those rows of `names`, or of numbers alone."""
    size = _name_bytes(names.edges, rows) + len(numbers) * _PAIR_BYTES + 2 * len(lengths)
    out, edges = np.empty(size, np.uint8), np.zeros(len(lengths) + 1, np.int64)
    _write(names.text, names.edges, rows, numbers, *digits, lengths, out, edges)
    return cut(out, edges[:-1], edges[1:])


@of_fixed_types
@kernel
def _name_bytes(starts: Longs, rows: Rows) -> int:
    size = 0
    for row in rows:
        size += int(starts[row + 1] - starts[row])
    return size


@inlined
def _write_number(number: float, kept: int, significant: bool, out: Bytes, end: int) -> int:
    """It has a point, and no more zeros than that needs. Returns the new `end`."""
    size = abs(number) if abs(number) < _LARGEST else _LARGEST
    decimals = 0 if significant else kept
    while (
        significant and decimals < _MOST_DECIMALS and 0 < size * _TENS[decimals] < _TENS[kept - 1]
    ):
        decimals += 1
    rest = np.uint64(np.rint(size * _TENS[decimals])) * _TEN
    decimals += 1
    while decimals > 1 and not rest % _TEN:
        rest, decimals = rest // _TEN, decimals - 1
    out[end] = _MINUS
    end += bool(number < 0 and rest > 0)
    length = decimals + 1
    while rest >= _TENS[length]:
        length += 1
    for place in range(length):
        out[end + length - place - (place >= decimals)] = np.uint64(_ZERO) + rest % _TEN
        rest //= _TEN
    out[end + length - decimals] = _POINT
    return end + length + 1


@of_fixed_types
@kernel
def _write(
    text: Bytes,
    starts: Longs,
    rows: Rows,
    numbers: Floats,
    kept: int,
    significant: bool,
    lengths: Longs,
    out: Bytes,
    edges: Longs,
) -> None:
    entry = end = 0
    for index in range(len(lengths)):
        out[end] = _OPEN
        for _ in range(lengths[index]):
            end += 1
            if len(rows):
                out[end] = _OPEN
                for at in range(starts[rows[entry]] + 2, starts[rows[entry] + 1] - 1):
                    end += 1
                    out[end] = text[at]
                end += 1
            end = _write_number(np.float64(numbers[entry]), kept, significant, out, end)
            out[end] = _CLOSE
            end += len(rows) > 0
            out[end] = _COMMA
            entry += 1
        end += lengths[index] == 0
        out[end] = _CLOSE  # over the last comma
        end += 1
        edges[index + 1] = end
