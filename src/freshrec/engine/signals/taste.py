"""Taste: factors P and Q for whether a user would choose an item. `ranking.taste` has the model.

Each new pair moves its two rows by one step. `taste.fit` refits both matrices as the history grows,
and leaves them with diagonal Gram matrices. A step goes by that diagonal, which makes it cheap.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from freshrec.arrays import Doubles, Floats, Longs, Records
from freshrec.engine.blend.scratch import SOURCES, Scratch
from freshrec.engine.jit.decorators import inlined, inner
from freshrec.engine.jit.intrinsics import rough_log2
from freshrec.engine.jit.simd import WIDTH, Lanes, choose, first_equal, least, load16, mask_equal
from freshrec.engine.signals import item_features
from freshrec.engine.signals.contract import LATER, Event, Input, Waking
from freshrec.engine.state import arrays, liking, recent_items
from freshrec.engine.state import history as histories
from freshrec.engine.state.renumbering import Lookup
from freshrec.engine.taste import solve
from freshrec.engine.taste.solve import DIAGONAL, RANK, dot, plus, put, vector
from freshrec.ranking import taste as shared
from freshrec.ranking.records import NO_SOURCE
from freshrec.settings.model import ModelSettings

if TYPE_CHECKING:
    from freshrec.engine.model import Model

INPUTS = (
    Input("taste", next=0.3, later=1.5),  # log of p · q
    Input("taste", next=0.0, later=0.5),  # the cosine of p and q
    Input("taste", next=0.5, later=1.0),  # of q and the recent items; for `later`, p · q itself
)
REMEMBERED = 16_384  # new pairs, for a retrain's gate
RIVAL_LAG = 37  # a new pair's item is compared with that of the pair so many before it
ARRIVALS, NEXT_FIT = range(2)
ONE_USER, _CHANGE, LOADS = range(2, 5)  # further rows of `loads`, and how many it has
GONE = -1  # as `won`, for a pair that has left the history
USER, RECENT = range(2)  # rows of `_Work.vectors`

_SETTLED = 1e-11
_LEAST_TIE = 0.3  # the cosine from which on an item is named as a reason
_ARRIVAL = np.dtype([("place", "i4"), ("won", "i4")])
_confidence = inlined(shared.confidence)


class Factors(NamedTuple):
    user_vectors: Floats
    item_vectors: Floats
    gram: Floats  # QᵀQ + λI; then its diagonal as of the last fit, which was that of PᵀP + λI too
    loads: Floats  # the mean over pairs of e q², and of e p²; ONE_USER's |q|²; the last step


class _Work(NamedTuple):
    vectors: Floats
    pairs: Records
    matrix: Floats


class Taste(NamedTuple):
    factors: Factors
    weighting: Doubles  # for `confidence`, as of the last fit but for NOW
    arrivals: Records  # a ring, with whether the live model ranked each above its rival
    counters: Longs  # ARRIVALS; the number of events at which the NEXT_FIT is due
    scratch: _Work


def create(settings: ModelSettings) -> Taste:
    gram = arrays.zeros((RANK + 1, RANK), np.float32)
    gram[:RANK], gram[DIAGONAL] = np.eye(RANK), 1
    rows = [arrays.zeros((count, RANK), np.float32) for count in (0, 0, LOADS, 2, solve.WORK_ROWS)]
    return Taste(
        Factors(rows[0], rows[1], gram, rows[2]),
        np.array([0, 86_400, 0, 1], np.float64),
        arrays.zeros(REMEMBERED, _ARRIVAL),
        np.array([0, 1], np.int64),
        _Work(rows[3], np.zeros(SOURCES, solve.PAIR), rows[4]),
    )


def renumber_users(state: Taste, users: Lookup, places: Lookup) -> None:
    arrivals = state.arrivals[: state.counters[ARRIVALS]]
    arrivals["place"] = places(arrivals["place"])
    arrivals[arrivals["place"] < 0] = (0, GONE)


@inlined
def confidence_of(entry: Any, weighting: Doubles) -> np.float32:
    rated, disliked = (
        histories.has(entry, histories.RATED),
        not histories.has(entry, histories.COUNTED),
    )
    return np.float32(_confidence(entry["value"], rated, disliked, entry["time"], weighting))


@inlined
def _moved(factors: Factors, side: int, count: int, e: Any, pull: Any, x: Any, v: Any) -> Any:
    """The exact change of a row for one more pair, if its other pairs were of the usual kind."""
    curve = plus(vector(factors.gram, DIAGONAL), count, vector(factors.loads, side))
    towards = v[0] / curve[0], v[1] / curve[1]
    return plus(x, pull / (np.float32(1) + e * dot(v, towards)), towards)


@inlined
def _step_user(factors: Factors, user: int, q: Any, e: np.float32, items: int) -> Any:
    """Returns the pull of the pair."""
    p = vector(factors.user_vectors, user)
    pull = np.float32(1) + e * (np.float32(1) - min(dot(p, q), np.float32(1)))
    put(factors.user_vectors, user, _moved(factors, 0, items, e, pull, p, q))
    return pull


@inlined
def step(factors: Factors, user: int, item: int, e: np.float32, items: int, users: int) -> None:
    """Learn a new pair of a user with so many items and an item with so many users.

    Steps only pull, so all items drift one way. With QᵀQ kept true, a user's solve discounts that.
    """
    q, gram = vector(factors.item_vectors, item), factors.gram
    pull = _step_user(factors, user, q, e, items)
    moved = _moved(factors, 1, users, e, pull, q, vector(factors.user_vectors, user))
    change = plus(moved, -1, q)
    put(factors.loads, _CHANGE, change)
    for k in range(RANK):
        row = plus(vector(gram, k), factors.item_vectors[item, k], change)
        put(gram, k, plus(row, factors.loads[_CHANGE, k], moved))
    put(factors.item_vectors, item, moved)


@inlined
def prefers(factors: Factors, user: int, item: int, other: int) -> bool:
    difference = plus(vector(factors.item_vectors, item), -1, vector(factors.item_vectors, other))
    return bool(dot(vector(factors.user_vectors, user), difference) > 0)


@inlined
def prefetch(model: "Model", user: int, item: int) -> None:
    solve.prefetch_vector(model.signals.taste.factors.user_vectors, user)
    solve.prefetch_vector(model.signals.taste.factors.item_vectors, item)


@inlined
def learn(model: "Model", user: int, event: Event) -> None:
    state, entries = model.signals.taste, model.history.entries
    state.weighting[shared.NOW] = model.clock[0]["now"]
    if not event.is_first or histories.repeats(entries[event.place]):  # toggling teaches nothing
        return
    number = state.counters[ARRIVALS]
    state.counters[ARRIVALS] += 1
    rival = histories.item_of(entries[state.arrivals[(number - RIVAL_LAG) % REMEMBERED]["place"]])
    arrival = state.arrivals[number % REMEMBERED]
    arrival["place"], arrival["won"] = event.place, prefers(state.factors, user, event.item, rival)
    items = model.signals.user_neighbours.user_items[user]
    users = model.signals.item_neighbours.item_users[event.item]
    e = confidence_of(entries[event.place], state.weighting)
    step(state.factors, user, event.item, e, items - 1, users - 1)


@inlined
def wake(model: "Model", user: int, waking: Waking) -> None:
    """The user's half of `step`."""
    state, entry = model.signals.taste, model.history.entries[waking.place]
    if histories.has(entry, histories.COUNTED):
        items, factors = model.signals.user_neighbours.user_items[user], state.factors
        q = vector(factors.item_vectors, histories.item_of(entry))
        _step_user(factors, user, q, confidence_of(entry, state.weighting), items - 1)


@inlined
def take_back(model: "Model", user: int, place: int) -> None:
    """The next refit leaves the pair out. An item without users is no part of that."""
    item = histories.item_of(model.history.entries[place])
    for k in range(0 if item_features.users(model.signals.item_features, item) else RANK):
        model.signals.taste.factors.item_vectors[item, k] = 0


@inlined
def inverse_length(factors: Factors, values: Any) -> np.float32:
    """A vector no longer than one user would make it has no direction to speak of."""
    square = dot(values, values) + factors.loads[ONE_USER, 0] + np.float32(1e-12)
    return np.float32(np.float32(1) / np.sqrt(square))


@inlined
def direction(factors: Factors, item: int) -> Any:
    q = vector(factors.item_vectors, item)
    scale = inverse_length(factors, q)
    return q[0] * scale, q[1] * scale


@inner
def solve_user(model: "Model", scratch: Scratch, steps: int, rounds: int) -> None:
    """Write the USER vector that fits the sources of `later`, by rounds of `solve.improve`."""
    state, count = model.signals.taste, scratch.request[0]["sources"]
    work, items = state.scratch, state.factors.item_vectors
    put(work.vectors, USER, plus(vector(items, 0), -1, vector(items, 0)))
    for source in range(count):
        entry = model.history.entries[scratch.places[source]]
        work.pairs[source]["row"] = scratch.sources[source]
        work.pairs[source]["confidence"] = confidence_of(entry, state.weighting)
    pairs = work.pairs[:count]
    for _ in range(rounds):
        before = vector(work.vectors, USER)
        solve.improve(state.factors.gram, items, pairs, steps, work.vectors, USER, work.matrix)
        change = plus(before, -1, vector(work.vectors, USER))
        if dot(change, change) <= _SETTLED * dot(before, before):
            break


@inner
def gather(model: "Model", scratch: Scratch, first: int, found: int) -> int:
    """Propose nothing, but find the user's vector, which `pool` searches with."""
    state, request = model.signals.taste, scratch.request[0]
    work, items = state.scratch, state.factors.item_vectors
    nothing = plus(vector(items, 0), -1, vector(items, 0))
    if request["ranker"] == LATER:
        solve_user(model, scratch, 4, 1)
        return found
    put(work.vectors, USER, nothing)
    if request["user"] >= 0:
        put(work.vectors, USER, vector(state.factors.user_vectors, request["user"]))
    recent, share = nothing, np.float32(1)
    for source in range(min(request["sources"], 8)):
        if scratch.likings[source] > liking.DISLIKED:
            recent = plus(recent, share, direction(state.factors, scratch.sources[source]))
        share *= np.float32(0.7)
    put(work.vectors, RECENT, plus(nothing, 1 / np.sqrt(dot(recent, recent) + 0.01), recent))
    return found


@inner
def describe(model: "Model", scratch: Scratch, first: int, rows: int) -> int:
    state, inputs = model.signals.taste, scratch.inputs
    items, best = state.factors.item_vectors, np.float32(1e-3)
    user, recent = vector(state.scratch.vectors, USER), vector(state.scratch.vectors, RECENT)
    scale = np.float32(1) / np.sqrt(dot(user, user) + np.float32(1e-10))
    for row in range(rows):
        solve.prefetch_vector(items, scratch.items[row])
    for row in range(rows):
        q = vector(items, scratch.items[row])
        score, length = dot(user, q), 1 / inverse_length(state.factors, q)
        inputs[row, first] = max(score, np.float32(0))
        inputs[row, first + 1] = score * scale / length
        inputs[row, first + 2] = dot(recent, q) / length
        best = best if scratch.standing[row] else max(best, score)
    for row in range(rows):
        share = inputs[row, first] / best
        if scratch.request[0]["ranker"] == LATER:
            inputs[row, first + 2] = 2 * min(share, 1.5)
        inputs[row, first] = rough_log2(np.float32(1 + 30 * share)) * math.log(2) / 3
    return rows


@inlined
def prepare_sources(state: Taste, recent: Floats) -> None:
    """Write the directions of the liked recent items, a lane each, for `sources`."""
    work = state.scratch.matrix
    for step_back in range(WIDTH):
        source = recent_items.item_at(recent, 0, step_back)
        liked = (
            step_back < NO_SOURCE
            and source >= 0
            and recent[0, recent_items.LIKING + step_back] >= 0
        )
        scale = liked * inverse_length(
            state.factors, vector(state.factors.item_vectors, max(source, 0))
        )
        for k in range(RANK):
            work[k, step_back] = state.factors.item_vectors[max(source, 0), k] * scale


@inlined
def sources(state: Taste, recent: Floats, item: int) -> tuple[int, int]:
    """The two of those whose factors are most like `item`'s, by step, or NO_SOURCE."""
    work, items = state.scratch.matrix, state.factors.item_vectors
    even = odd = load16(work, 0, 0) * 0
    for k in range(0, RANK, 2):
        even += load16(work, k, 0) * items[item, k]
        odd += load16(work, k + 1, 0) * items[item, k + 1]
    ties = (even + odd) * inverse_length(state.factors, vector(items, item))
    ties = choose(mask_equal(load16(recent, 0, recent_items.ITEM), item + 1), 0, ties)
    first = _highest_step(ties)
    return first, _highest_step(choose(1 << first, 0, ties))


@inlined
def _highest_step(ties: Lanes) -> int:
    highest = max(-least(ties * -1), np.float32(_LEAST_TIE))
    return min(first_equal(ties, highest), NO_SOURCE)
