"""Many users' best items by taste alone, exactly, without scoring the whole catalogue.

p · q is at most |p| |q|. So items are tried from the longest vector down, until none of the rest
can enter the list. Most items have few users, and so short vectors.
"""

from typing import NamedTuple

import numpy as np

from freshrec.arrays import Floats, Records, Rows
from freshrec.engine.blend import context, lists
from freshrec.engine.blend.scratch import Scratch
from freshrec.engine.jit.decorators import inlined, kernel, of_fixed_types
from freshrec.engine.jit.intrinsics import lowest_bit
from freshrec.engine.jit.simd import WIDTH, mask_above, store
from freshrec.engine.model import Model
from freshrec.engine.query.kernels import Lists
from freshrec.engine.signals import pool, taste
from freshrec.engine.state import arrays, top_k
from freshrec.engine.taste.solve import RANK, dot, vector

_STEPS, _ROUNDS = 12, 100  # of conjugate gradients; they stop once the vector is exact


class Index(NamedTuple):
    items: Rows  # by falling length
    lengths: Floats
    blocks: Floats  # (block of 16 of them, factor × 16)


def index(model: Model) -> Index:
    vectors = model.signals.taste.factors.item_vectors[: model.clock[0]["items"]]
    lengths = np.linalg.norm(vectors, axis=1)
    items = np.argsort(-lengths, kind="stable").astype(np.int32)
    padded = np.zeros((len(items) + -len(items) % WIDTH, RANK), np.float32)
    vectors.take(items, axis=0, out=padded[: len(items)])
    blocks = arrays.zeros((len(padded) // WIDTH, RANK * WIDTH), np.float32)
    blocks.reshape(-1, RANK, WIDTH)[:] = padded.reshape(-1, WIDTH, RANK).transpose(0, 2, 1)
    return Index(items, lengths[items] * np.float32(1.0001), blocks)


@inlined
def _best(model: Model, scratch: Scratch, by_length: Index, wall_time: float, out: Records) -> int:
    """Write the best open items for the vector that `taste.solve_user` has left."""
    work, length = model.signals.taste.scratch, 0
    user = vector(work.vectors, taste.USER)
    size, floor = np.sqrt(dot(user, user)), np.float32(-np.inf)
    for block in range(len(by_length.blocks) if size else 0):
        if size * by_length.lengths[block * WIDTH] <= floor:
            break
        scores = pool.products(by_length.blocks, block, work.vectors, taste.USER)
        above = mask_above(scores, floor)
        store(work.matrix, 0, 0, scores)
        while above:
            lane = lowest_bit(above)
            above &= above - 1
            if block * WIDTH + lane < len(by_length.items):
                item = by_length.items[block * WIDTH + lane]
                if lists.is_open(model, scratch, item, wall_time):
                    length = top_k.offer(out, length, len(out), item, work.matrix[0, lane])
        floor = out[length - 1]["score"] if length == len(out) else floor
    return length


@of_fixed_types
@kernel
def write(
    model: Model,
    scratch: Scratch,
    by_length: Index,
    users: Rows,
    wall_time: float,
    best: Records,
    out: Lists,
) -> None:
    """`best` is as long as a list. That of a user without a taste, or of -1, stays empty."""
    for number in range(len(users) if len(best) else 0):
        if users[number] >= 0:
            context.of_user(model, scratch, users[number])
            context.for_later(model, scratch, model.clock[0]["now"], np.inf)
            taste.solve_user(model, scratch, _STEPS, _ROUNDS)
            out.lengths[number] = _best(model, scratch, by_length, wall_time, best)
        for place in range(out.lengths[number]):
            out.items[number, place] = best[place]["row"]
            out.scores[number, place] = best[place]["score"]
