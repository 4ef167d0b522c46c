"""The rules of a list. The reader runs them in numpy, and the engine compiles the same text."""

from typing import Any

import numpy as np

from freshrec.arrays import Doubles, Floats, Longs, Rows
from freshrec.ranking.records import (
    ACTIVE,
    AWAY,
    DISLIKED,
    LATER_VISIT,
    NEW,
    SCORE_STEP,
    SEEN,
    VISIT_SECONDS,
)

BLENDS = ("blend", "next", "later")  # the methods that `plan` knows
_BLEND, _NEXT, _LATER = range(len(BLENDS))

NEWCOMER_PLACE = 9
# Of every ten places, those that `later` gets, as bits.
THREE_PLACES, SIX_PLACES = 0b0101001000, 0b0111011010


def mode_of(last_time: float, now: float) -> int:
    return ACTIVE if now - last_time < VISIT_SECONDS else AWAY


def plan(method: int, mode: int, has_past: bool) -> tuple[int, int]:
    """The mode by which a user's list is ranked, and the places in it that `later` gets."""
    if mode != NEW and (method == _LATER or (method == _BLEND and mode == AWAY)):
        return LATER_VISIT, 0
    return mode, THREE_PLACES if method == _BLEND and has_past else 0


def first_excluded(allow_seen: bool) -> int:
    """The user's items of this standing and above are left out."""
    return DISLIKED if allow_seen else SEEN


def value_of(value: Any, standing: Any) -> Any:
    """The `r` of the neighbour formulas: a low rating speaks for nothing."""
    return value * ((standing != DISLIKED) | (value < 0))


def best_first(scores: Floats) -> Longs:
    """The places of the scores from the highest down, and of equal ones in their own order."""
    return (-scores).argsort(kind="stable")


def merge(
    candidates: Rows, personal: np.ndarray, leaders: Rows, shared: Floats, count: int
) -> tuple[Rows, Floats]:
    """The best `count` of a user's candidates and the leaders that are not among them.

    score = shared[item] + personal, and a leader's personal part is 0.
    """
    rows = np.concatenate((candidates, leaders))
    scores = shared[rows]
    own = scores[: len(candidates)]
    own += personal * SCORE_STEP
    order = best_first(scores)[:count]
    return rows[order], scores[order]


def mixed(rows: Rows, others: Rows, places: int) -> Rows:
    """`rows`, as long, with the best of `others` at these places of every ten.

    One that is listed higher already has had its place.
    """
    out, listed, own, other = rows.copy(), {-1}, 0, 0
    for place in range(len(rows)):
        row = -1
        if places >> place % 10 & 1 and other < len(others):
            row, other = int(others[other]), other + 1
        while row in listed:
            row, own = int(rows[own]), own + 1
        listed.add(row)
        out[place] = row
    return out


def with_newcomer(rows: Rows, scores: Floats, newcomer: int) -> tuple[Rows, Floats]:
    """The list with `newcomer` in tenth place, at that place's score, unless it does better."""
    found = rows == newcomer
    end = found.argmax() if len(rows) else 0
    if len(rows) <= NEWCOMER_PLACE or (end <= NEWCOMER_PLACE and found[end]):
        return rows, scores
    order = np.arange(len(rows))
    moved = order[NEWCOMER_PLACE + 1 : end + 1 if found[end] else len(rows)]
    moved -= 1
    rows = rows[order]
    rows[NEWCOMER_PLACE] = newcomer
    return rows, scores[order]


def neighbour_sum(
    items: Rows, similarity: Floats, values: Floats, times: Doubles, now: float, half_life: float
) -> tuple[Rows, Doubles]:
    """Both neighbour methods: score(j) = Σ over the terms of item j of  W r w(now − t; h).

    Returns the items whose score is positive, in rising order, and their scores.
    """
    sums = np.bincount(items, similarity * (values / (1 + np.maximum(now - times, 0) / half_life)))
    rows = np.flatnonzero(sums > 0).astype(np.int32)
    return rows, sums[rows].astype(np.float64)
