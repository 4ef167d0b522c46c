"""One row of P or Q, given the other matrix. `ranking.taste` has the objective.

A row x solves  (G + Σ e v vᵀ) x = Σ (1 + e) y v,  with the sums over its pairs, where v is the
other side's row, e the confidence, and G the other side's Gram matrix plus λI.
"""

from typing import Any

import numpy as np

from freshrec.arrays import Floats, Records
from freshrec.engine.jit.decorators import inlined, inner
from freshrec.engine.jit.intrinsics import CACHE_LINE, prefetch
from freshrec.engine.jit.simd import WIDTH, Lanes, load16, store, total

RANK = 2 * WIDTH
DIAGONAL = RANK  # the row of a Gram matrix's array that holds its diagonal
WORK_ROWS = RANK + 1
PAIR = np.dtype([("row", "i4"), ("confidence", "f4")])
_AHEAD = 12  # pairs between asking for a row and reading it
_CACHED_PAIRS = 2048  # the rows of up to so many are still in the cache for the next pass

Vector = tuple[Lanes, Lanes]


@inlined
def vector(matrix: Floats, row: int) -> Vector:
    return load16(matrix, row, 0), load16(matrix, row, WIDTH)


@inlined
def prefetch_vector(matrix: Floats, row: int) -> None:
    prefetch(matrix, row, 0)
    prefetch(matrix, row, CACHE_LINE)


@inlined
def put(matrix: Floats, row: int, values: Vector) -> None:
    store(matrix, row, 0, values[0])
    store(matrix, row, WIDTH, values[1])


@inlined
def dot(a: Vector, b: Vector) -> np.float32:
    return total(a[0] * b[0] + a[1] * b[1])


@inlined
def plus(a: Vector, scale: Any, b: Vector) -> Vector:
    return a[0] + b[0] * scale, a[1] + b[1] * scale


@inlined
def _times(matrix: Floats, values: Vector, work: Floats) -> Vector:
    put(work, DIAGONAL, values)
    even = odd = values[0] * 0, values[0] * 0
    for k in range(0, RANK, 2):
        even = plus(even, work[DIAGONAL, k], vector(matrix, k))
        odd = plus(odd, work[DIAGONAL, k + 1], vector(matrix, k + 1))
    return plus(even, 1, odd)


@inlined
def _wanted(confidence: np.float32) -> np.float32:
    return np.float32(1) + confidence if confidence > 0 else np.float32(0)


@inner
def improve(
    gram: Floats, others: Floats, pairs: Records, steps: int, rows: Floats, row: int, work: Floats
) -> None:
    """Steps of conjugate gradients, which are quickest for a row that is nearly right or short."""
    x, diagonal = vector(rows, row), vector(gram, DIAGONAL)
    rest = plus((x[0] * 0, x[0] * 0), -1, _times(gram, x, work))
    for index in range(len(pairs)):
        prefetch_vector(others, pairs[min(index + _AHEAD, len(pairs) - 1)]["row"])
        v, e = vector(others, pairs[index]["row"]), pairs[index]["confidence"]
        rest = plus(rest, _wanted(e) - abs(e) * dot(x, v), v)
        diagonal = plus(diagonal, abs(e), (v[0] * v[0], v[1] * v[1]))
    scale = 1 / diagonal[0], 1 / diagonal[1]
    direction = rest[0] * scale[0], rest[1] * scale[1]
    size = dot(rest, direction)
    for _ in range(min(steps, len(pairs) + 1)):
        if not size > 1e-12:
            break
        moved = _times(gram, direction, work)
        for index in range(len(pairs)):
            if len(pairs) > _CACHED_PAIRS:
                prefetch_vector(others, pairs[min(index + _AHEAD, len(pairs) - 1)]["row"])
            v = vector(others, pairs[index]["row"])
            moved = plus(moved, abs(pairs[index]["confidence"]) * dot(direction, v), v)
        length = size / dot(direction, moved)
        x, rest = plus(x, length, direction), plus(rest, -length, moved)
        scaled, earlier = (rest[0] * scale[0], rest[1] * scale[1]), size
        size = dot(rest, scaled)
        direction = plus(scaled, size / earlier, direction)
    put(rows, row, x)


@inlined
def _pair(others: Floats, pairs: Records, index: int) -> tuple[int, Vector, np.float32]:
    """Its row, that row times |e|, and what it adds to the right side. Past the end, nothing."""
    last = len(pairs) - 1
    prefetch_vector(others, pairs[min(index + _AHEAD, last)]["row"])
    other, e = pairs[min(index, last)]["row"], pairs[min(index, last)]["confidence"]
    e = e if index <= last else np.float32(0)
    v = vector(others, other)
    return other, (v[0] * abs(e), v[1] * abs(e)), _wanted(e)


@inner
def factor_by_factor(
    gram: Floats, others: Floats, pairs: Records, rows: Floats, row: int, work: Floats
) -> None:
    """Element-wise ALS: each factor in turn gets its exact best value, and the residual follows."""
    rest = load16(gram, 0, 0) * 0, load16(gram, 0, 0) * 0
    for index in range(0, len(pairs), 4):  # four pairs share each load and store of the matrix
        a, b = _pair(others, pairs, index), _pair(others, pairs, index + 1)
        c, d = _pair(others, pairs, index + 2), _pair(others, pairs, index + 3)
        for pair in (a, b, c, d):
            rest = plus(rest, pair[2], vector(others, pair[0]))
        matrix = work if index else gram
        for k in range(RANK):
            sums = plus(plus(vector(matrix, k), others[a[0], k], a[1]), others[b[0], k], b[1])
            put(work, k, plus(plus(sums, others[c[0], k], c[1]), others[d[0], k], d[1]))
    rest = plus(rest, -1, _times(work, vector(rows, row), work))
    for k in range(RANK):
        put(work, DIAGONAL, rest)
        change = work[DIAGONAL, k] / work[k, k]
        rows[row, k] += change
        rest = plus(rest, -change, vector(work, k))
