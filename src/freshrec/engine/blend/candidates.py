"""Choose a user's candidates from what the signals propose, and write each one's inputs."""

import numpy as np

from freshrec.engine.blend import evidence, own
from freshrec.engine.blend.inputs import GAINS, LANE_TABLE, LANES, PROMISES, ROW
from freshrec.engine.blend.scratch import (
    BONUSES,
    GATHERED,
    LATER_GATHERED,
    LATER_LEADING,
    LEADING,
    LEVELS,
    LISTED_MARK,
    Scratch,
)
from freshrec.engine.jit.decorators import inlined, inner
from freshrec.engine.jit.intrinsics import prefetch, rough_log2
from freshrec.engine.jit.simd import WIDTH, load16, log2, store, total
from freshrec.engine.model import Model
from freshrec.engine.signals import hooks, item_features
from freshrec.engine.signals.contract import NEXT
from freshrec.engine.signals.item_features import ItemFeatures
from freshrec.engine.state import activity, item_flags
from freshrec.ranking.records import DISLIKED

_SUITED_LEADERS = 8  # of LEADING: these go to the best leaders that some signal has proposed
_agreed_time = inlined(activity.agreed_time)


@inlined
def start_rows(scratch: Scratch) -> None:
    scratch.request[0]["listed_stamp"] += 1


@inlined
def is_listed(scratch: Scratch, item: int) -> bool:
    return bool(scratch.item_marks[item, LISTED_MARK] == scratch.request[0]["listed_stamp"])


@inlined
def list_item(scratch: Scratch, row: int, item: int) -> int:
    scratch.item_marks[item, LISTED_MARK] = scratch.request[0]["listed_stamp"]
    scratch.items[row] = item
    return row + 1


@inner
def _describe_items(
    state: ItemFeatures, now: float, scratch: Scratch, start: int, stop: int
) -> None:
    for row in range(start, stop):
        item_features.prefetch_item(state, scratch.items[min(row + 8, stop - 1)])
        store(scratch.inputs, row, 0, item_features.features(state, scratch.items[row], now))


@inlined
def describe_items(model: Model, scratch: Scratch, start: int, stop: int) -> None:
    """Write the inputs that do not depend on the user, for these rows."""
    now = _agreed_time(model.activity)
    _describe_items(model.signals.item_features, now, scratch, start, stop)


@inner
def _sort_by_promise(scratch: Scratch, found: int) -> None:
    """Order the places by a counting sort on an eighth of an octave."""
    ranker, levels, order = scratch.request[0]["ranker"], scratch.levels, scratch.order
    for level in range(LEVELS + 1):
        levels[level] = 0
    # As one loop, each count would wait for the long computation of the level before it.
    for lane in range(0, LANES, WIDTH):
        weights = load16(LANE_TABLE, PROMISES, lane) * load16(scratch.mask, ranker, WIDTH + lane)
        for place in range(1, found + 1):
            scratch.promises[place] += total(load16(scratch.sums, place, lane) * weights)
    for place in range(1, found + 1):
        eighths = np.float32(48) - np.float32(8) * rough_log2(scratch.promises[place])
        order[0, place] = min(max(np.int32(eighths), np.int32(0)), np.int32(LEVELS - 1))
    for place in range(1, found + 1):
        levels[order[0, place] + 1] += 1
    for level in range(LEVELS):
        levels[level + 1] += levels[level]
    for place in range(1, found + 1):
        level = order[0, place]
        rank = levels[level]
        order[1, rank], levels[level] = place, rank + 1


@inlined
def _take(model: Model, scratch: Scratch, rows: int, item: int) -> int:
    """List an item if it may be a candidate. Returns the number of rows."""
    clock, request = model.clock[0], scratch.request[0]
    if is_listed(scratch, item):
        return rows
    standing = own.standing(model.history, scratch, item)
    if (
        standing == DISLIKED
        or (standing and request["own_rows"] == request["most_own"])
        or not item_features.users(model.signals.item_features, item)
        or item_flags.closes_at(model.item_flags, item, clock["now"]) <= clock["wall_time"]
    ):
        return rows
    scratch.standing[rows] = standing
    request["own_rows"] += standing > 0
    return list_item(scratch, rows, item)


@inlined
def _choose(model: Model, scratch: Scratch, found: int) -> int:
    """List the most promising items and then a few leaders. Returns the number of rows."""
    request, rows = scratch.request[0], 0
    is_next = request["ranker"] == NEXT
    gathered, leading = (GATHERED, LEADING) if is_next else (LATER_GATHERED, LATER_LEADING)
    for index in range(min(found, gathered + 16)):
        likely = scratch.found[scratch.order[1, index]]
        prefetch(scratch.item_marks, likely, 0)
        item_features.prefetch_item(model.signals.item_features, likely)
        own.prefetch(model.history, scratch, likely)
    start_rows(scratch)
    request["own_rows"] = 0
    for index in range(found):
        if rows - request["own_rows"] == gathered:
            break
        rows = _take(model, scratch, rows, scratch.found[scratch.order[1, index]])
    wanted = rows - request["own_rows"] + leading
    for rank in range(model.blend.leader_count[0]):
        item, missing = model.blend.leaders[rank], wanted - (rows - request["own_rows"])
        if not missing:
            break
        if missing > _SUITED_LEADERS * is_next or scratch.item_places[item]:
            rows = _take(model, scratch, rows, item)
    return rows


@inner
def _finish_inputs(scratch: Scratch, rows: int, found: int) -> None:
    """Turn the evidence into inputs, take the bonuses, apply the mask, and empty the sums."""
    ranker, inputs, mask = scratch.request[0]["ranker"], scratch.inputs, scratch.mask
    for row in range(rows):
        place = scratch.item_places[scratch.items[row]]
        for lane in range(0, LANES, WIDTH):
            sums = load16(scratch.sums, place, lane) * load16(LANE_TABLE, GAINS, lane)
            store(inputs, row, WIDTH + lane, log2(sums + 1) * 0.35)
        for column in range(0, ROW, WIDTH):
            lanes = load16(inputs, row, column)
            store(scratch.bonuses, row, column, lanes * load16(mask, BONUSES + ranker, column))
            store(inputs, row, column, lanes * load16(mask, ranker, column))
    evidence.clear(scratch, found, True)


@inner
def collect(model: Model, scratch: Scratch, most_own: int, needed: int) -> int:
    """Write the candidates and their inputs, once `context` has begun. Returns how many.

    It gives up, and returns -1, as soon as a `needed` item turns out not to be one. -1 needs none.
    """
    scratch.request[0]["most_own"] = most_own
    found, rows = hooks.gather(model, scratch, 0), -1
    if needed < 0 or scratch.item_places[needed]:
        _sort_by_promise(scratch, found)
        rows = _choose(model, scratch, found)
    if rows < 0 or (needed >= 0 and not is_listed(scratch, needed)):
        evidence.clear(scratch, found, True)
        return -1
    describe_items(model, scratch, 0, rows)
    for row in range(rows):
        for column in range(WIDTH + LANES, ROW, WIDTH):
            store(scratch.inputs, row, column, load16(scratch.sums, 0, 0))
    hooks.describe(model, scratch, rows)
    _finish_inputs(scratch, rows, found)
    return rows
