"""The items of each user's last events, newest first and each once, repeats included."""

from typing import NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Floats, Records
from freshrec.engine.jit.decorators import inlined
from freshrec.engine.jit.simd import choose, first_equal, load16, shifted, store
from freshrec.engine.state import arrays
from freshrec.engine.state.renumbering import Past, Renumbering, from_one
from freshrec.ranking.records import VISIT_SECONDS

VERSION = 2
LENGTH = 16
COLUMNS = 3 * LENGTH
ITEM, LIKING, AGE = range(0, COLUMNS, LENGTH)  # where each lies in a row

_VISIT = np.dtype([("began", "f8"), ("pause", "f4"), ("number", "i4")])  # the pause before it


class RecentItems(NamedTuple):
    user_steps: Floats  # item + 1, or 0 past the end; how well it was liked; seconds before `last`
    user_last: Doubles  # the time of the newest event
    user_visits: Records  # the latest


def create() -> RecentItems:
    steps = arrays.zeros((0, COLUMNS), np.float32)
    return RecentItems(steps, arrays.zeros(0, np.float64), arrays.zeros(0, _VISIT))


def renumber_items(state: RecentItems, items: Renumbering, past: Past) -> None:
    steps = state.user_steps[: past.users].reshape(-1, 3, LENGTH)
    had = steps[:, 0] > 0
    from_one(steps[:, 0], items)
    gapped = np.flatnonzero((had & (steps[:, 0] == 0)).any(axis=1))
    kept = steps[gapped, :1] > 0
    order = np.argsort(~kept, axis=2, kind="stable")
    steps[gapped] = np.take_along_axis(np.where(kept, steps[gapped], 0), order, axis=2)


@inlined
def item_at(steps: Floats, row: int, step: int) -> int:
    """The item `step` events back, or -1."""
    return int(steps[row, ITEM + step]) - 1


@inlined
def _step_of(steps: Floats, user: int, item: int) -> int:
    return first_equal(load16(steps, user, ITEM), item + 1)


@inlined
def remove(recent: RecentItems, user: int, item: int) -> None:
    steps = recent.user_steps
    found = _step_of(steps, user, item)
    if found < LENGTH:
        for part in (ITEM, LIKING, AGE):
            for step in range(found, LENGTH - 1):
                steps[user, part + step] = steps[user, part + step + 1]
            steps[user, part + LENGTH - 1] = 0


@inlined
def push(recent: RecentItems, user: int, item: int, liking: float, time: float) -> None:
    """Put an event in its place in time. Of two events on one item, the newer has the place."""
    steps = recent.user_steps
    passed, held = np.float32(time - recent.user_last[user]), _step_of(steps, user, item)
    if passed < 0 and held < LENGTH and steps[user, AGE + held] < -passed:
        steps[user, LIKING + held] = liking
        return
    place, ages = 0, load16(steps, user, AGE)
    if passed >= VISIT_SECONDS:
        visit = recent.user_visits[user]
        visit["began"], visit["pause"] = time, passed
        visit["number"] += 1
    if passed >= 0:
        recent.user_last[user], ages = time, ages + passed
    else:
        while place < LENGTH and steps[user, place] and steps[user, AGE + place] < -passed:
            place += 1
    moving = (2 << held) - (1 << place)  # the steps from `place` to the one that the item leaves
    for part, lanes, value in (
        (ITEM, load16(steps, user, ITEM), np.float32(item + 1)),
        (LIKING, load16(steps, user, LIKING), np.float32(liking)),
        (AGE, ages, -passed if passed < 0 else np.float32(0)),
    ):
        store(steps, user, part, choose(1 << place, value, choose(moving, shifted(lanes), lanes)))
