"""Many JSON arrays of [id, number] pairs at once, without a Python object for each pair."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import orjson

from freshrec.arrays import Bytes, Floats, Longs, Rows, cut
from freshrec.engine.jit.decorators import inlined, kernel
from freshrec.engine.state.arrays import with_room

_OPEN, _CLOSE, _COMMA, _MINUS, _POINT, _ZERO = b"[],-.0"
_LARGEST, _MOST_DECIMALS = 1e12, 30
_PAIR_BYTES = _MOST_DECIMALS + 8  # at most, besides the id


class Digits(NamedTuple):
    kept: int
    significant: bool  # or else they are decimals


class Names:
    """Ids as JSON strings, end to end."""

    def __init__(self, ids: Sequence[str] = ()) -> None:
        self.text, self.edges = np.zeros(0, np.uint8), np.zeros(1, np.int64)
        self.longest = self._count = 0
        self.extend(ids)

    def __len__(self) -> int:
        return self._count

    def extend(self, ids: Sequence[str]) -> None:
        if not ids:
            return
        texts = list(map(orjson.dumps, ids))
        lengths, start = np.fromiter(map(len, texts), np.int64), self.edges[self._count]
        text, edges = np.frombuffer(b"".join(texts), np.uint8), start + lengths.cumsum()
        if not self._count:
            self.text, self.edges = text.copy(), np.append(0, edges)
        else:
            self.text = with_room(self.text, edges[-1])
            self.edges = with_room(self.edges, self._count + 1 + len(ids))
            self.text[start : edges[-1]], self.edges[self._count + 1 :][: len(ids)] = text, edges
        self.longest, self._count = max(self.longest, int(lengths.max())), self._count + len(ids)


_NO_NAMES, _NO_ROWS = Names(), np.zeros(0, np.int32)


def arrays(
    numbers: Floats, digits: Digits, lengths: Longs, names: Names = _NO_NAMES, rows: Rows = _NO_ROWS
) -> list[orjson.Fragment]:
    """An array for each of `lengths`, of pairs with those rows of `names`, or of numbers alone."""
    out = np.empty(len(numbers) * (names.longest + _PAIR_BYTES) + 2 * len(lengths), np.uint8)
    edges = np.zeros(len(lengths) + 1, np.int64)
    _write(names.text, names.edges, rows, numbers, *digits, lengths, out, edges)
    return list(map(orjson.Fragment, cut(out, edges[:-1], edges[1:])))


@inlined
def _write_number(number: float, kept: int, significant: bool, out: Bytes, end: int) -> int:
    """It has a point, and no more zeros than that needs. Returns the new `end`."""
    size, full = abs(number) if abs(number) < _LARGEST else _LARGEST, 0.1
    scale, decimals = 1.0, 0
    for _ in range(kept):
        full *= 10
    while decimals < _MOST_DECIMALS and (
        0 < size * scale < full if significant else decimals < kept
    ):
        scale, decimals = scale * 10, decimals + 1
    rest = int(np.rint(size * scale)) * 10
    decimals += 1
    while decimals > 1 and rest % 10 == 0:
        rest, decimals = rest // 10, decimals - 1
    out[end] = _MINUS
    end += number < 0 and rest > 0
    length, bound = 1, 10
    while rest >= bound:
        length, bound = length + 1, bound * 10
    length = max(length, decimals + 1)
    for place in range(length):
        out[end + length - place - (place >= decimals)] = _ZERO + rest % 10
        rest //= 10
    out[end + length - decimals] = _POINT
    return end + length + 1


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
                for at in range(starts[rows[entry]], starts[rows[entry] + 1]):
                    end += 1
                    out[end] = text[at]
                out[end + 1] = _COMMA
                end += 2
            end = _write_number(np.float64(numbers[entry]), kept, significant, out, end)
            out[end] = _CLOSE
            end += len(rows) > 0
            out[end] = _COMMA
            entry += 1
        end += lengths[index] == 0
        out[end] = _CLOSE  # over the last comma
        end += 1
        edges[index + 1] = end
