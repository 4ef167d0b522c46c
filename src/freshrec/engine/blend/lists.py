"""A user's stored candidates, and the list that they give with the current shared scores."""

import numpy as np
from numba.extending import register_jitable

from freshrec.arrays import Floats, Records, Rows
from freshrec.engine.blend import candidates, leaders, own, scores
from freshrec.engine.blend.inputs import SIGNALS
from freshrec.engine.blend.scratch import CANDIDATES, LEADERS, PERSONAL_SCORES, Scratch
from freshrec.engine.blend.train import first_excluded
from freshrec.engine.jit.decorators import (
    allocating,
    inlined,
    inner,
    kernel,
    of_fixed_types,
    stand_in,
)
from freshrec.engine.model import Model
from freshrec.engine.state import item_flags, top_k
from freshrec.ranking import records, rules
from freshrec.ranking.records import ACTIVE, AWAY, LATER_VISIT, MODES, MOST_STEPS, SCORE_STEP

CANDIDATE = records.candidate(len(SIGNALS) - 1)

# These have no cache of their own, whose name would not cover `top_k`.
stand_in(rules.best_first, top_k.best_first)
merge = register_jitable(rules.merge)
with_newcomer, mixed = allocating(rules.with_newcomer), allocating(rules.mixed)
plan = inlined(rules.plan)


@inlined
def personal_part(model: Model, scratch: Scratch, most_own: int, out: Records) -> int:
    """Write the CANDIDATEs, once `context` has begun. Returns how many."""
    rows = candidates.collect(model, scratch, most_own, -1)
    scores.personal(model.blend, scratch.request[0]["ranker"], True, scratch, rows)
    for row in range(rows):
        out[row]["item"] = scratch.items[row]
        for mode in (ACTIVE, AWAY):
            steps = np.rint(scratch.scores[PERSONAL_SCORES + mode, row] / SCORE_STEP)
            out[row]["scores"][mode] = min(max(steps, -MOST_STEPS), MOST_STEPS)
    return rows


@of_fixed_types
@kernel
def score_catalogue(model: Model, scratch: Scratch, out: Floats) -> None:
    """Write every item's shared score, by mode."""
    for start in range(0, out.shape[1], LEADERS):
        rows = min(LEADERS, out.shape[1] - start)
        for row in range(rows):
            scratch.items[row] = start + row
        candidates.describe_items(model, scratch, 0, rows)
        for modes in (scores.NEXT_MODES, 1 << LATER_VISIT):
            scores.shared(model, modes, True, scratch, rows)
        for mode in range(MODES):
            for row in range(rows):
                out[mode, start + row] = scratch.scores[mode, row]


@inlined
def is_open(model: Model, scratch: Scratch, item: int, wall_time: float) -> bool:
    """Whether the item may be listed for the user of `own.begin`."""
    if item_flags.closes_at(model.item_flags, item, model.clock[0]["now"]) <= wall_time:
        return False
    return own.standing(model.history, scratch, item) < first_excluded(model.rules.allow_seen)


@inner
def _open_rows(
    model: Model,
    scratch: Scratch,
    orders: leaders.Orders,
    kept: Records,
    mode: int,
    count: int,
    wall_time: float,
    personal: np.ndarray,
) -> tuple[int, int]:
    """List the open candidates, and then `count` open leaders. Returns both ends."""
    if not orders.ready[mode]:
        leaders.rank(model, scratch, orders, mode)
    candidates.start_rows(scratch)
    for rank in range(min(2 * count, model.blend.leader_count[0])):
        own.prefetch(model.history, scratch, orders.ranked[mode, rank]["row"])
    rows = 0
    for candidate in range(len(kept)):
        if is_open(model, scratch, kept[candidate]["item"], wall_time):
            personal[rows] = kept[candidate]["scores"][min(mode, AWAY)]
            rows = candidates.list_item(scratch, rows, kept[candidate]["item"])
    candidates.describe_items(model, scratch, 0, rows)
    scores.shared(model, 1 << mode, True, scratch, rows)
    for row in range(rows):
        scratch.item_shared[scratch.items[row]] = scratch.scores[mode, row]
    end = rows
    for rank in range(model.blend.leader_count[0]):
        item = orders.ranked[mode, rank]["row"]
        if end - rows == count:
            break
        if not candidates.is_listed(scratch, item) and is_open(model, scratch, item, wall_time):
            scratch.item_shared[item] = orders.ranked[mode, rank]["score"]
            end = candidates.list_item(scratch, end, item)
    return rows, end


@allocating
def merged(
    model: Model,
    scratch: Scratch,
    orders: leaders.Orders,
    kept: Records,
    mode: int,
    count: int,
    wall_time: float,
) -> tuple[Rows, Floats]:
    """The best of these candidates and the leaders, as the reader merges them."""
    personal, items = np.empty(CANDIDATES, np.int8), scratch.items
    rows, end = _open_rows(model, scratch, orders, kept, mode, count, wall_time, personal)
    best, values = merge(items[:rows], personal[:rows], items[rows:end], scratch.item_shared, count)
    return best, values
